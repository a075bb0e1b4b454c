"""Fitting people's priors to their drawings, and testing them on other drawings."""

import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from scipy.special import softmax
from scipy.stats import norm

from jaxcomp import COMPOSITIONS, MAT12, MAT32, RBF, SPECTRAL_MIXTURES, Kernel
from jaxcomp._runtime.devices import computing
from jaxcomp._support.numerics import slices
from jaxcomp._support.text import printable
from jaxcomp.experiments._comparison import Comparison, compare
from jaxcomp.experiments._families import NULLS, as_tree
from jaxcomp.experiments._panels import new_figure
from jaxcomp.experiments._people import population as model
from jaxcomp.experiments._people.evidence import PARTS, PERIODS, Evidence, Grid, grid_of, weigh
from jaxcomp.experiments._people.population import TRAITS, Cells, Population, Posterior, Trials
from jaxcomp.experiments._people.sketches import Canvas, Sketch, read
from jaxcomp.experiments._tables import positions

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_KINDS = ("LIN", "RBF", "PER", "MAT12", "MAT32", "MAT52")
_RIVALS = {"rbf": (RBF,), "spectral": SPECTRAL_MIXTURES}
_ERRORS = (MAT12, MAT32)  # How a drawing may wander from a null model's curve.
_PEOPLE, _AT_ONCE, _POPULATIONS = 4096, 512, 16
_MOST_CONDITIONS = 24
_QUANTILES = {"estimate": 0.5, "lower": 0.025, "upper": 0.975}


class HeldOut(NamedTuple):
    """How well drawings were predicted without being fitted.

    `trials` has each model's `log_likelihood_*` of each drawing, and the root mean squared
    `distance_*` from its mean. `comparison` sets the person's prior against the rivals and nulls.
    """

    trials: pd.DataFrame
    comparison: Comparison


@dataclass(frozen=True, eq=False)
class _Data:
    """Drawings, with their evidence under some trees."""

    sketches: Sequence[Sketch]
    person: np.ndarray
    condition: np.ndarray
    shape: tuple[int, int]  # the numbers of participants and of conditions
    cells: Cells
    evidence: Evidence
    stray: np.ndarray

    def _arranged(self, rows: np.ndarray) -> tuple[np.ndarray, Trials]:
        """Some drawings as the model's arrays, and the place of each within its condition."""
        condition, some = self.condition[rows], [self.sketches[row] for row in rows]
        place = pd.Series(condition).groupby(condition).cumcount().to_numpy()
        dots = np.array([s.x[: s.shown].tobytes() + s.y[: s.shown].tobytes() for s in some], object)
        display = (
            pd.Series(pd.factorize(dots)[0]).groupby(condition).rank("dense").to_numpy(int) - 1
        )

        def table(values: np.ndarray, at: np.ndarray = place, fill: int = 0) -> np.ndarray:
            length = at.max() + 1 + (-at.max() - 1) % 16  # So that halves share a program.
            whole = np.full((self.shape[1], length, *values.shape[1:]), fill, values.dtype)
            whole[condition, at] = values
            return whole

        joint, alone, shift = (part[rows] for part in self.evidence[:3])
        rest = table(display), table(shift), table(self.stray[rows])
        return place, Trials(
            table(joint), table(alone, display), *rest, table(self.person[rows], fill=-1)
        )

    def fit(self, used: Any = True) -> Posterior:
        rows = np.flatnonzero(np.broadcast_to(used, len(self.person)))
        return model.fit(self.cells, self._arranged(rows)[1], self.shape[0])

    def terms(self, population: Population) -> np.ndarray:
        """Each drawing's log likelihood for each possible person."""
        place, trials = jax.device_put(self._arranged(np.arange(len(self.person))))
        people, at = model.possible_people(_PEOPLE), (self.condition, np.asarray(place))
        parts = (
            model.log_likelihoods(population, self.cells, trials, people[some])
            for some in slices(_PEOPLE, _AT_ONCE)
        )
        return np.hstack([np.asarray(part)[at] for part in parts])

    def beliefs(self, terms: np.ndarray, used: Any = True) -> np.ndarray:
        """The posterior over possible people: (participants, possible people)."""
        return softmax(((np.arange(self.shape[0])[:, None] == self.person) & used) @ terms, 1)

    def score(self, population: Population, terms: np.ndarray, beliefs: np.ndarray) -> np.ndarray:
        """The log likelihood and the distance (2, drawings), given beliefs about each person."""
        people = model.possible_people(_PEOPLE)
        prior = np.asarray(model.expected_prior(population, self.cells, people, beliefs))
        prior = prior[self.condition, self.person]
        weights = prior * self.evidence.dots.sum(1) + 1e-300
        errors = [
            means @ weight / weight.sum() - sketch.y[sketch.given :]
            for means, weight, sketch in zip(
                self.evidence.means, weights, self.sketches, strict=True
            )
        ]
        distance = [np.sqrt(np.mean(error**2)) for error in errors]
        top = terms.max(1, keepdims=True)
        density = np.einsum("tp,tp->t", np.exp(terms - top), beliefs[self.person])
        return np.array([top[:, 0] + np.log(density + 1e-300), distance])

    def predict(self, population: Population, new: "_Data") -> list[np.ndarray]:
        """The `score` of new drawings by each person's prior, and by the population's."""
        anyone, terms = np.full((new.shape[0], _PEOPLE), 1 / _PEOPLE), new.terms(population)
        known = np.vstack([self.beliefs(self.terms(population)), anyone])[: len(anyone)]
        return [new.score(population, terms, beliefs) for beliefs in (known, anyone)]

    def cross_validated(self) -> np.ndarray:
        """Half of each person's drawings from the other half: (person and population, 2, ...)."""
        if len(self.person) < 2:
            raise ValueError("Holding drawings out takes at least two. Bring more.")
        order = np.random.default_rng(0).permutation(len(self.person))
        turn = pd.Series(self.person[order]).groupby(self.person[order]).cumcount().to_numpy()
        half = (turn[order.argsort()] + self.person) % 2
        half = half if np.ptp(half) else np.arange(len(half)) % 2
        found = np.empty((2, 2, len(half)))
        for out in (half == 0, half == 1):
            population = self.fit(~out).mode
            terms = self.terms(population)
            for scores, used in zip(found, (~out, False), strict=True):
                scores[:, out] = self.score(population, terms, self.beliefs(terms, used))[:, out]
        return found


@dataclass(frozen=True, eq=False, repr=False)
class People:
    """The priors over functions that best explain some people's drawings. See `fit_people`.

    Examples:
        >>> people
        <People: 12 participants, 72 drawings, 1 condition>
    """

    trees: tuple[Kernel, ...]
    _names: pd.Index
    _conditions: pd.Index
    _canvas: Canvas
    _keys: pd.DataFrame
    _data: _Data
    _posterior: Posterior

    @cached_property
    def population(self) -> pd.DataFrame:
        """For each condition and quantity, an `estimate` and its 95% interval (`lower`, `upper`).

        The quantities are the probabilities of a `trend`, a `curve` and a `cycle`, and of each
        tree, over all people; the typical `lengthscale`, `noise` and `lapse` rate; and the
        likeliest `period`. Lengths are in the units of x, and the noise in those of y.
        """
        people = model.possible_people(_AT_ONCE)

        def quantities(population: Population) -> dict[str, Any]:
            each = model.traits(population, self._data.cells, people)
            found = {name: each[name].mean(1) for name in PARTS}
            typical = model.traits(population, self._data.cells, 0 * people[:1])
            found |= {name: typical[name][:, 0] for name in TRAITS[len(PARTS) :]}
            found["period"] = jax.numpy.asarray(model.log_centres(PERIODS))[
                population.periods.argmax(1)
            ]
            return found | dict(zip(map(str, self.trees), each["trees"].mean(1).T, strict=True))

        with computing("float64"):
            mode = quantities(self._posterior.mode)
            draws = jax.lax.map(quantities, self._posterior.draws(400))
        tables = {}
        for name, estimate in mode.items():
            values = [estimate, *np.quantile(draws[name], [0.025, 0.975], 0, method="nearest")]
            band = np.log(PERIODS[1] / PERIODS[0]) / 2 * (name == "period")  # Out to its edges.
            edges = np.array(values) + np.array([[0], [-band], [band]])
            tables[name] = self._table(name, edges, self._conditions)
        return pd.concat(tables, names=["quantity"]).swaplevel().loc[self._conditions]

    @cached_property
    def participants(self) -> pd.DataFrame:
        """The same for each participant's six traits, averaged over the conditions."""
        data, people, each, beliefs = self._data, model.possible_people(_PEOPLE), [], []
        with computing("float64"):
            # A person is judged beside the population, which is itself in doubt.
            for parts in zip(*self._posterior.draws(_POPULATIONS), strict=True):
                each.append(model.traits(population := Population(*parts), data.cells, people))
                beliefs.append(data.beliefs(data.terms(population)))
        tables, levels, weights = {}, list(_QUANTILES.values()), np.hstack(beliefs)
        for name in TRAITS:
            values = np.hstack([np.asarray(own[name]).mean(0) for own in each])
            found = [np.quantile(values, levels, weights=w, method="inverted_cdf") for w in weights]
            tables[name] = self._table(name, np.transpose(found), self._names)
        return pd.concat(tables, names=["quantity"]).swaplevel().loc[self._names]

    def held_out(self, drawings: pd.DataFrame | None = None, rivals: bool = True) -> HeldOut:
        """Predict other `drawings`, or else half of each person's own from the other half.

        The models are each `person`'s prior, the `population`'s, the `rivals` and the nulls. The
        rivals are people with `rbf` and with `spectral` priors, fitted in the same way. A null
        draws its curve with errors that wander, and those are always fitted to one half of the
        drawings and tested on the other. With new drawings, `refitted` is the person's prior
        treated so.

        Returns:
            `trials`, a DataFrame with a row for each drawing, and a `comparison`.

        Examples:
            >>> found = people.held_out()
            >>> found.comparison.winner, len(found.trials)
            ('person', 72)
        """
        keys, data = self._keys, self._data
        grid = grid_of(self.trees)
        # More draws fit more finely, so each rival has as many.
        grids = {name: grid_of(own, len(grid.cell)) for name, own in _RIVALS.items() if rivals}
        others = {name: self._with(own) for name, own in grids.items()}
        with computing("float64"):
            if drawings is None:
                scores = dict(zip(("person", "population"), data.cross_validated(), strict=True))
                scores |= {name: own.cross_validated()[0] for name, own in others.items()}
            else:
                keys, sketches, _ = read(drawings, self._canvas)
                names = self._names.append(pd.Index(keys["participant"])).unique()
                new = keys, sketches, names, self._conditions
                data = _data(grid, *new)
                both = self._data.predict(self._posterior.mode, data)
                scores = dict(zip(("person", "population"), both, strict=True))
                scores["refitted"] = data.cross_validated()[0]
                for name, own in others.items():
                    scores[name] = own.predict(own.fit().mode, _data(grids[name], *new))[0]
            for null, name in enumerate(NULLS):
                errors = [sketch.about(null) for sketch in data.sketches]
                grid = grid_of(_ERRORS)
                about = dataclasses.replace(
                    data, sketches=errors, cells=Cells.of(grid), evidence=weigh(grid, errors, True)
                )
                scores[name] = about.cross_validated()[0]
        points, height = np.array([len(s.x) - s.given for s in data.sketches]), self._canvas.height
        likelihood = {name: score[0] - points * np.log(height) for name, score in scores.items()}
        trials = keys.assign(
            points=points,
            **{f"log_likelihood_{name}": values for name, values in likelihood.items()},
            **{f"distance_{name}": score[1] * height for name, score in scores.items()},
        )
        models = ("person", *others, *NULLS)
        table = np.transpose([likelihood[name] for name in models])
        return HeldOut(trials, compare(table, keys["participant"].to_numpy(), models))

    def plot(self) -> "Figure":
        """The prior of each condition, with 95% intervals.

        Returns:
            A matplotlib figure.

        Examples:
            >>> people.plot().savefig("priors.png")
        """
        figure = new_figure(12, 1.3 + 0.35 * len(self._conditions))
        shown = [*PARTS, "lengthscale", "period", "noise"]
        axes, place = figure.subplots(1, len(shown), sharey=True), range(len(self._conditions))
        for ax, name in zip(axes, shown, strict=True):
            rows = self.population.xs(name, level="quantity")
            ax.hlines(place, rows["lower"], rows["upper"], color="0.5")
            ax.plot(rows["estimate"], place, "o", color="#0072B2")
            ax.set(
                title=f"P({name})" if name in PARTS else name,
                xlim=(0, 1 if name in PARTS else None),
            )
        axes[0].set_yticks(place, map(printable, self._conditions), parse_math=False)
        axes[0].set_ylim(len(place) - 0.5, -0.5)
        return figure

    def __repr__(self) -> str:
        people, conditions = self._data.shape
        counts = f"{people} participants, {len(self._keys):,} drawings, {conditions} condition"
        return f"<People: {counts}{'s' * (conditions > 1)}>"

    def _with(self, grid: Grid) -> _Data:
        """The fitted drawings, under another prior."""
        return _data(grid, self._keys, self._data.sketches, self._names, self._conditions)

    def _table(self, name: str, values: np.ndarray, index: pd.Index) -> pd.DataFrame:
        width, height = self._canvas.width, self._canvas.height
        unit = {"lengthscale": width, "period": width, "noise": height}.get(name)
        return pd.DataFrame((unit * np.exp(values) if unit else values).T, index, list(_QUANTILES))


def fit_people(drawings: pd.DataFrame, trees: Iterable[Kernel | str] = COMPOSITIONS) -> People:
    """Fit each person's prior over functions, response noise and lapses, pooled across people.

    A drawing is taken as a draw from the person's posterior given the dots or, on a blank chart,
    from their prior. `drawings` has a row for each point: `participant`, `trial`, `point` ("shown"
    or "drawn"), `x` and `y`. Each value of an optional `condition` evokes a prior of its own.

    Returns:
        `People`, with `population`, `participants`, `held_out()` and `plot()`.

    Examples:
        >>> found = ex.fit_people(drawings, [LIN, RBF, PER])
        >>> found.participants.loc["1"].index.tolist()
        ['trend', 'curve', 'cycle', 'lengthscale', 'noise', 'lapse']
    """
    listed = checked_trees(trees)
    keys, sketches, canvas = read(drawings)
    names, conditions = (pd.Index(keys[c].unique(), name=c) for c in ("participant", "condition"))
    if len(conditions) > _MOST_CONDITIONS:
        raise ValueError(f"{len(conditions)} conditions are over {_MOST_CONDITIONS}. Merge some.")
    data = _data(grid_of(listed), keys, sketches, names, conditions)
    with computing("float64"):
        return People(listed, names, conditions, canvas, keys, data, data.fit())


def checked_trees(trees: Iterable[Kernel | str]) -> tuple[Kernel, ...]:
    listed = tuple(map(as_tree, [trees] if isinstance(trees, str | Kernel) else trees))
    if not listed or len(set(listed)) < len(listed):
        raise ValueError("Give one or more trees, and each of them once.")
    for leaf in (leaf for tree in listed for leaf in tree.leaves):
        if str(leaf) not in _KINDS:
            raise ValueError(f"A person's prior is made of plain {', '.join(_KINDS)}, not {leaf}.")
    return listed


def _data(
    grid: Grid,
    keys: pd.DataFrame,
    sketches: Sequence[Sketch],
    names: pd.Index,
    conditions: pd.Index,
) -> _Data:
    condition = positions(keys["condition"], conditions, "a condition that was fitted")
    # In a lapse, points are scattered as all points are.
    stray = np.array([norm.logpdf(sketch.y[sketch.given :]).sum() for sketch in sketches])
    shape = len(names), len(conditions)
    person = names.get_indexer(keys["participant"])
    return _Data(sketches, person, condition, shape, Cells.of(grid), weigh(grid, sketches), stray)
