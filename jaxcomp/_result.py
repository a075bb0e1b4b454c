"""What a search returns."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from jaxcomp._analysis import checks, choosing, drawn, driven, forecast, parts, prediction
from jaxcomp._analysis.backtest import Backtest, backtest
from jaxcomp._analysis.changes import Change, changes
from jaxcomp._analysis.checks import Checks
from jaxcomp._analysis.cycles import Cycle, cycles
from jaxcomp._analysis.effects import Effect, effects
from jaxcomp._analysis.fitted import Fitted
from jaxcomp._analysis.parts import Decomposition
from jaxcomp._analysis.prediction import Prediction
from jaxcomp._analysis.update import extend
from jaxcomp._data.inputs import Inputs
from jaxcomp._data.validation import check_new_points
from jaxcomp._grammar.parsing import as_tree
from jaxcomp._grammar.trees import Kernel, is_spectral
from jaxcomp._kernels.base import LIN, RBF
from jaxcomp._kernels.params import Params
from jaxcomp._present import words
from jaxcomp._records import saving
from jaxcomp._records.fits import Fits
from jaxcomp._search.labelled import refit
from jaxcomp._support.status import Status

if TYPE_CHECKING:
    import pandas as pd

_FAMILIES = ("compositional", "spectral", "rbf", "linear")


@dataclass(frozen=True)
class Candidate:
    """One tree fitted to one series, in the data's units.

    Attributes:
        kernel: the tree.
        params: its fitted parameters.
        log_likelihood: the log density of y − mean; −inf if the fit failed.
        bic: −2 log likelihood + parameters × log n.
        weight: its share of an averaged prediction.
        n_params: its free parameters, noise included.
        status: how the fit ended.

    Examples:
        >>> line, cycle = result.best.params.factors
        >>> print(f"{result.best.kernel}, with a period of {cycle['period']:.1f} years")
        LIN+PER, with a period of 1.0 years
    """

    kernel: Kernel
    params: Params
    log_likelihood: float
    bic: float
    weight: float
    n_params: int
    status: Status
    log_evidence: float = math.nan  # NaN unless that is the criterion
    effective_draws: float = math.nan  # see `Result.effective_draws`
    _interval: Callable[[], tuple[Params, Params] | None] | None = field(
        default=None, repr=False, compare=False
    )

    @property
    def interval(self) -> tuple[Params, Params] | None:
        """Each parameter's 95% interval.

        Returns:
            The lower ends and the upper ends, or None for a failed fit.

        Examples:
            >>> low, high = result.best.interval
            >>> print(low.noise_variance < result.best.params.noise_variance < high.noise_variance)
            True
        """
        return self._interval() if self._interval else None

    def to_dict(self) -> dict[str, Any]:
        """Plain data, with the kernel as a sum of products. A failed fit's numbers are None.

        Returns:
            The fields of the candidate, with `description`, `noise_variance` and `terms` in place
            of `params`. Each term is a `variance` and a list of `factors`.

        Examples:
            >>> [term["factors"][0]["kind"] for term in result.best.to_dict()["terms"]]
            ['LIN', 'PER']
        """
        ends = self.interval or ()
        return {
            "kernel": str(self.kernel),
            "description": self.kernel.describe(),
            "status": self.status.name.lower(),
            "log_likelihood": _plain(self.log_likelihood),
            "bic": _plain(self.bic),
            "weight": self.weight,
            "n_params": self.n_params,
            **self._parameters(self.params),
            "log_evidence": _plain(self.log_evidence),
            "effective_draws": _plain(self.effective_draws),
            "interval": [self._parameters(end) for end in ends] or None,
        }

    def _parameters(self, params: Params) -> dict[str, Any]:
        factors = [
            {"kind": leaf.kind.name}
            | ({} if leaf.column is None else {"column": leaf.column})
            | {name: _plain(value) for name, value in factor.items()}
            for leaf, factor in zip(self.kernel.leaves, params.factors, strict=True)
        ]
        terms = [
            {"variance": _plain(variance), "factors": [dict(factors[i]) for i in term]}
            for term, variance in zip(self.kernel.terms, params.variances, strict=True)
        ]
        return {"noise_variance": _plain(params.noise_variance), "terms": terms}


class Result:
    """Fitted candidates for one series or a batch. `search` and `discover` make it.

    Arrays are (candidates,) for one series and (batch, candidates) for a batch, in the order of
    ``candidates``. ``result[i]`` is series i of a batch.

    Examples:
        >>> batch = jc.search(x, np.stack([y, y[::-1]]), [LIN, LIN + PER])
        >>> len(batch), batch.bic.shape, batch[1].best.kernel
        (2, (2, 2), LIN+PER)
    """

    def __init__(self, fits: Fits) -> None:
        self._fits = fits
        self._backtests: dict[tuple[Fits, int, int, float], Backtest] = {}

    @property
    def ids(self) -> tuple[str, ...] | None:
        """The names of a batch's series, if they came with names. `result[name]` selects one.

        Examples:
            >>> import pandas as pd
            >>> table = pd.DataFrame({"up": y, "down": y[::-1]}, index=x)
            >>> jc.search(table, candidates=[LIN, LIN + PER]).ids
            ('up', 'down')
        """
        return self._fits.labels.ids

    @property
    def candidates(self) -> tuple[Kernel, ...]:
        """The trees, in the order given.

        Examples:
            >>> result.candidates
            (LIN, LIN+PER)
        """
        return self._fits.trees

    @property
    def criterion(self) -> str:
        """What ranks and weights the candidates: "bic", "lml" or "evidence".

        Examples:
            >>> result.criterion
            'evidence'
        """
        return self._fits.settings.criterion

    @property
    def n(self) -> Any:
        """The number of points that were not missing.

        Examples:
            >>> print(result.n)
            144
        """
        return self._per_series(self._fits.n)

    @property
    def mean(self) -> Any:
        """What was subtracted from y before fitting, and is added back to predictions.

        Examples:
            >>> print(result.mean.round(1))
            280.3
        """
        return self._per_series(self._fits.mean)

    @property
    def log_likelihood(self) -> np.ndarray:
        """The log density of y − mean, in y's own units; −inf where there is no fit.

        Examples:
            >>> print(result.log_likelihood[1] > result.log_likelihood[0])
            True
        """
        return self._per_candidate(self._fits.log_likelihood, -np.inf)

    @property
    def log_evidence(self) -> np.ndarray:
        """The log density of y with the parameters and the mean integrated out.

        Returns:
            An array like `log_likelihood`, which is NaN unless the criterion is "evidence".

        Examples:
            >>> jc.search(x, y, ["LIN", "LIN+PER"]).log_evidence.argmax()
            np.int64(1)
        """
        return self._per_candidate(self._fits.log_evidence, -np.inf)

    @property
    def effective_draws(self) -> np.ndarray:
        """How many independent draws each candidate's posterior is worth.

        Its log evidence is good to about 1 / √that. Under 10, compare another `seed`.

        Returns:
            An array like `log_likelihood`, with NaN where the evidence is not from draws.

        Examples:
            >>> print(result.effective_draws[1] > 10)
            True
        """
        return self._per_candidate(self._fits.effective_draws, np.nan)

    @property
    def cycles(self) -> tuple[Cycle, ...]:
        """The cycles of a single series, over all the candidates by weight.

        Returns:
            Each cycle once, the most probable first, with its `period`, a 95% `interval` and its
            `probability` against a rough function with no cycle. Those under 25% are left out.
            Without the evidence the probability is NaN, and they are those of most of the weight.

        Examples:
            >>> round(result.cycles[0].period, 1)
            1.0
        """
        self._single("cycles")
        return cycles(self._fits)

    @property
    def changes(self) -> tuple[Change, ...]:
        """What changed in a single series, over all the candidates by weight.

        Returns:
            Each change that is more likely than not, in order of x. It has a `kind` ("step",
            "slope", "episode", "noise" or "pattern"), the x that it is `at`, a `size` with its 95%
            `interval`, and a `probability`.

        Examples:
            >>> (step,) = jc.discover(x, np.log(y) + (x > 1955)).changes
            >>> step.kind, round(step.at), round(step.size)
            ('step', 1955, 1)
        """
        self._single("changes")
        return changes(self._fits)

    @property
    def effects(self) -> dict[str, Effect]:
        """What each covariate does to a single series, over all the candidates by weight.

        Returns:
            By the column's name, or by "column=level": the `size` of the change in y for one unit
            of it, a 95% `interval`, the `probability` that it matters, and that it is `curved`.

        Examples:
            >>> offer = np.arange(144) % 5 == 0
            >>> sales = jc.search(x, y + 100 * offer, [LIN, LIN + PER], covariates={"offer": offer})
            >>> round(sales.effects["offer"].size, -1)
            100.0
        """
        self._single("effects")
        return effects(self._fits)

    @property
    def cut_short(self) -> Any:
        """Whether a time budget or an interrupt ended the search of each series early.

        Examples:
            >>> bool(result.cut_short)
            False
        """
        return self._per_series(self._fits.cut_short.copy())

    @property
    def odd(self) -> np.ndarray:
        """Which points were found to be odd, and left out of the fits.

        Returns:
            Booleans in the shape and the order of y.

        Examples:
            >>> bool(result.odd.any())
            False
        """
        return self._per_series(self._fits.odd.copy())

    @property
    def log_shift(self) -> Any:
        """Whether the kernels describe a logarithm.

        Returns:
            For each series, s if its fits are of log(y + s), and NaN if they are of y. Under an
            upper bound they are of that less log(c − y), and `to_dict` has c as `ceiling`.

        Examples:
            >>> float(jc.search(x, y, ["LIN", "LIN+PER"], log=True).log_shift)
            0.0
        """
        return self._per_series(np.where(self._fits.labels.log, 0, self._fits.shift))

    @property
    def bic(self) -> np.ndarray:
        """−2 log likelihood + parameters × log n.

        Examples:
            >>> result.candidates[result.bic.argmin()]
            LIN+PER
        """
        return self._per_candidate(self._fits.bic, np.inf)

    @property
    def weights(self) -> np.ndarray:
        """Each candidate's share of an averaged prediction.

        Examples:
            >>> result.weights.round(2)
            array([0., 1.])
        """
        return self._per_candidate(self._fits.weights, 0.0)

    @property
    def status(self) -> np.ndarray:
        """How each fit ended, as values of `Status`.

        Examples:
            >>> [jc.Status(status).name for status in result.status]
            ['CONVERGED', 'CONVERGED']
        """
        return self._per_candidate(self._fits.status, Status.NOT_FITTED)

    @property
    def converged(self) -> np.ndarray:
        """Whether each fit stopped because it had nothing more to gain.

        Examples:
            >>> result.converged
            array([ True,  True])
        """
        return np.asarray(self.status == Status.CONVERGED)

    @property
    def path(self) -> tuple[tuple[str, float], ...]:
        """The trees that led `discover` to the winner of a single series, each with its BIC.

        It is empty after `search`.

        Examples:
            >>> found = jc.discover(x, y)
            >>> found.path[-1][0] == str(found.best.kernel)
            True
        """
        self._single("path")
        return self._fits.paths[0] if self._fits.paths else ()

    @property
    def ranking(self) -> tuple[Candidate, ...]:
        """The candidates of a single series, best first.

        Examples:
            >>> [candidate.kernel for candidate in result.ranking]
            [LIN+PER, LIN]
        """
        self._single("ranking")
        return tuple(map(self._candidate, self._fits.ranked(0)))

    @property
    def best(self) -> Candidate:
        """The winner for a single series.

        Examples:
            >>> result.best.kernel
            LIN+PER
        """
        self._single("best")
        return self._candidate(int(self._fits.score[0].argmax()))

    def candidate(self, kernel: Kernel | str) -> Candidate:
        """The fit of one tree to a single series.

        Returns:
            The `Candidate` of that tree.

        Examples:
            >>> result.candidate("LIN").n_params
            3
        """
        self._single("candidate")
        return self._candidate(int(self._slots_of(kernel)[0].argmax()))

    def families(self) -> dict[str, Candidate]:
        """The best "compositional", "spectral", "rbf" and "linear" candidate of a single series.

        Returns:
            A `Candidate` by the name of each family that has one.

        Examples:
            >>> {family: best.kernel for family, best in result.families().items()}
            {'compositional': LIN+PER, 'linear': LIN}
        """
        self._single("families()")
        best: dict[str, Candidate] = {}
        for candidate in self.ranking:
            tree = candidate.kernel
            spectral = is_spectral(tree)
            members = (not spectral, spectral, tree == RBF, tree == LIN)
            for family in np.compress(members, _FAMILIES).tolist():
                best.setdefault(family, candidate)
        return {family: best[family] for family in _FAMILIES if family in best}

    def predict(
        self, x_new: ArrayLike, candidate: Kernel | str | None = None, *, covariates: Inputs = None
    ) -> Prediction:
        """The posterior at x_new, averaged over the candidates by weight, or from one of them.

        Returns:
            A `Prediction` of arrays (m,), or (batch, m), in the units of y.

        Examples:
            >>> january, july = result.predict([1961.0, 1961.5]).mean
            >>> print(july > january)
            True
        """
        weights = self._fits.weights if candidate is None else 1.0 * self._slots_of(candidate)
        x = self._points(x_new)
        mixed = prediction.predict(driven.given(self._fits, x, covariates), x, weights)
        return Prediction(*map(self._per_series, mixed))

    def predict_each(self, x_new: ArrayLike, *, covariates: Inputs = None) -> Prediction:
        """Every candidate's posterior: (candidates, m), or (batch, candidates, m).

        Returns:
            A `Prediction` in the order of `candidates`, with NaN where there is no fit.

        Examples:
            >>> result.predict_each([1961.0, 1961.5, 1962.0]).mean.shape
            (2, 3)
        """
        x = self._points(x_new)
        each = prediction.predict_each(driven.given(self._fits, x, covariates), x)
        each = prediction.in_users_units(self._fits, x, each)
        return Prediction(*(self._per_candidate(part, np.nan) for part in each))

    def next_point(self, x_new: ArrayLike, goal: str = "function") -> Any:
        """Where to measure next, among the points x_new.

        Args:
            x_new: the points that could be measured, as for `predict`.
            goal: "function" picks where the function is least certain; "structure", where a
                measurement tells most about which candidate is right; "maximum" or "minimum",
                where the expected improvement on the best so far is greatest.

        Returns:
            One of x_new or, for a batch, one for each series.

        Examples:
            >>> print(result.next_point([1961.0, 1961.25, 1961.5], goal="maximum"))
            1961.5
        """
        chosen = choosing.choose(self._fits, np.asarray(x_new), self._points(x_new), goal)
        return self._per_series(chosen)

    def forecast(
        self,
        horizon: int | None = None,
        *,
        x_new: ArrayLike | None = None,
        level: float = 0.95,
        quantiles: Sequence[float] = (),
        samples: int = 0,
        seed: int = 0,
        covariates: Inputs = None,
    ) -> "pd.DataFrame":
        """New observations, `horizon` steps on or at `x_new`, averaged over the candidates.

        Covariates take their values from the data's rows at those x, unless `covariates` has them.

        Returns:
            A DataFrame of x, mean, lower and upper (after id, for a batch), then a column for each
            of the `quantiles` and for each of `samples` whole paths.

        Examples:
            >>> table = result.forecast(12, level=0.8)
            >>> len(table), list(table)
            (12, ['x', 'mean', 'lower', 'upper'])
        """
        level = forecast.check_level(level)
        if horizon is not None and x_new is None:
            x = forecast.future(self._fits, horizon)
        elif x_new is not None and horizon is None:
            x = self._points(x_new)
        else:
            raise ValueError("Give either a horizon or x_new.")
        fits = driven.given(self._fits, x, covariates)
        return forecast.forecast_table(fits, x, level, quantiles, samples, seed)

    def decompose(
        self, x_new: ArrayLike | None = None, candidate: Kernel | str | None = None
    ) -> Decomposition:
        """The additive parts of the best candidate, or of another, at the data or at `x_new`.

        Returns:
            A `Decomposition`, with each part's posterior and its share of the variance.

        Examples:
            >>> [(part.kernel, round(part.share, 1)) for part in result.decompose().parts]
            [(LIN, 0.9), (PER, 0.1)]
        """
        slot = self._slot("decompose()", candidate)
        return parts.decompose(self._fits, slot, None if x_new is None else self._points(x_new)[0])

    def describe(self) -> str:
        """What the candidates agree on, in sentences with numbers and their 95% intervals.

        Returns:
            The lines as one string.

        Examples:
            >>> print(result.describe())
            y rises by 31.9 per year (30.7 to 33.2).
            It has a cycle of 1 year (12 months), ...
        """
        self._single("describe()")
        return "\n".join(words.describe(self._fits))

    def check(self, level: float = 0.95, candidate: Kernel | str | None = None) -> Checks:
        """Residuals, their autocorrelation, coverage and `warnings`, of the best fit or another.

        Returns:
            The `Checks` of that fit.

        Examples:
            >>> print(result.check().warnings[0])  # LIN+PER misses that the cycle grows.
            No candidate fits well: the best leaves a pattern in its errors ...
        """
        fitted = Fitted.of(self._fits, 0, self._slot("check()", candidate))
        return checks.check(fitted, self._fits.fitted_labels, forecast.check_level(level))

    def backtest(
        self, horizon: int, folds: int = 3, *, level: float = 0.95, progress: bool | None = None
    ) -> Backtest:
        """Repeat the search without the last 1, 2, ... `folds` horizons, and forecast each.

        Returns:
            A `Backtest`, with the forecasts beside what happened, and their scores.

        Examples:
            >>> test = result.backtest(12, folds=2)
            >>> len(test.table), test.mae < test.naive_mae
            (24, True)
        """
        return self._backtest(self._fits, horizon, folds, forecast.check_level(level), progress)

    def update(
        self,
        x: Inputs,
        y: ArrayLike | None = None,
        *,
        y_error: ArrayLike | None = None,
        covariates: Inputs = None,
        progress: bool | None = None,
    ) -> Self:
        """A new result with these points added, whose fits start from the present parameters.

        Returns:
            A `Result` for the old and the new points together. This one does not change.

        Examples:
            >>> print(result.update([1961.0], [450.0]).n)
            145
        """
        new = driven.as_dataset(self._fits, x, y, y_error, covariates)
        data, labels = extend(self._fits.data, self._fits.labels, new)
        fits = replace(self._fits, labels=labels)
        values = driven.grown(fits, data, new) if fits.driven else None
        return type(self)(refit(fits, data, values, warm=True, progress=progress))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the result and its data to one file, for `jaxcomp.load`.

        Examples:
            >>> result.save("airline.npz")
            >>> jc.load("airline.npz").best.kernel
            LIN+PER
        """
        saving.save(path, self._fits)

    def report(
        self,
        path: str | os.PathLike[str],
        *,
        horizon: int | None = None,
        level: float = 0.95,
        folds: int = 3,
        progress: bool | None = None,
    ) -> None:
        """Write one self-contained HTML page. Its backtest costs `folds` more fits; 0 omits it.

        Examples:
            >>> from pathlib import Path
            >>> result.report("airline.html", horizon=12, folds=0)
            >>> "LIN+PER" in Path("airline.html").read_text("utf-8")
            True
        """
        from jaxcomp._present.report import write_report

        level = forecast.check_level(level)
        test = partial(self._backtest, level=level, progress=progress)
        write_report(path, self._fits, horizon, level, folds, test)

    def to_frame(self) -> "pd.DataFrame":
        """The ranking as a DataFrame: a row for each candidate of each series, best first.

        Returns:
            The columns rank, kernel, weight, bic, log_likelihood, n_params and status (after id,
            for a batch). Under the evidence, log_evidence follows.

        Examples:
            >>> result.to_frame()[["rank", "kernel", "n_params"]]
               rank   kernel  n_params
            0     1  LIN+PER         6
            1     2      LIN         3
        """
        import pandas as pd

        fits = self._fits
        order = np.argsort(-fits.score, 1, kind="stable")
        rows, ranks = np.nonzero(np.take_along_axis(fits.tree_index, order, 1) >= 0)
        chosen = rows, order[rows, ranks]
        columns = {"id": np.array(self.ids or range(len(fits)))[rows]} if self._fits.batched else {}
        columns |= {
            "rank": ranks + 1,
            "kernel": np.array([str(tree) for tree in fits.trees])[fits.tree_index[chosen]],
            "weight": fits.weights[chosen],
            "bic": fits.bic[chosen],
            "log_likelihood": fits.log_likelihood[chosen],
            "n_params": fits.n_params[chosen],
            "status": np.array([status.name.lower() for status in Status])[fits.status[chosen]],
        }
        if self.criterion == "evidence":
            columns["log_evidence"] = fits.log_evidence[chosen]
        return pd.DataFrame(columns)

    def to_dict(self) -> dict[str, Any]:
        """A single series' result as plain data for JSON, with the candidates best first.

        Returns:
            `n`, `mean`, `criterion`, the `cycles`, `changes` and `effects`, and the `candidates`,
            each as `Candidate.to_dict` gives it. After `discover` there is also `path`.

        Examples:
            >>> [candidate["kernel"] for candidate in result.to_dict()["candidates"]]
            ['LIN+PER', 'LIN']
        """
        self._single("to_dict()")
        head = {"n": int(self.n), "mean": _plain(self.mean), "criterion": self.criterion}
        path = {"path": [{"kernel": k, "bic": bic} for k, bic in self.path]} if self.path else {}
        fits, odd = self._fits, self._fits.odd[0]
        head |= fits.fitted_labels.to_dict()
        if fits.logs[0] and not fits.relative:
            ends = {"shift": fits.shift[0], "ceiling": fits.ceiling[0]}
            head |= {name: float(end) for name, end in ends.items() if not np.isnan(end)}
        head["cycles"] = list(map(_fields, self.cycles))
        head["changes"] = [_fields(c) | words.dates(fits, c) for c in self.changes]
        head["effects"] = {name: _fields(effect) for name, effect in self.effects.items()}
        head["cut_short"] = bool(self.cut_short)
        head["odd"] = _plain(fits.data.x[0, odd] if fits.columns > 1 else fits.data.x[0, odd, 0])
        slots = list(fits.ranked(0))
        intervals = drawn.intervals(fits, slots)
        ranking = (replace(self._candidate(s), _interval=partial(intervals.get, s)) for s in slots)
        return head | {"candidates": [c.to_dict() for c in ranking]} | path

    def __len__(self) -> int:
        return len(self._fits)

    def __getitem__(self, index: int | str | slice | np.ndarray) -> "Result":
        if not self._fits.batched:
            raise TypeError(
                "This result is for a single series. Use .best, .ranking or .candidate()."
            )
        if isinstance(index, str):
            if index not in (self.ids or ()):
                raise KeyError(f"There is no series {index!r}. result.ids lists their names.")
            index = (self.ids or ()).index(index)
        return type(self)(self._fits.rows(index))

    def __iter__(self) -> Iterator["Result"]:
        return (self[i] for i in range(len(self)))

    def __repr__(self) -> str:
        count = f"{len(self.candidates)} candidates" + ", cut short" * any(self._fits.cut_short)
        if self._fits.batched:
            return f"<Result: {len(self)} series, {count}>"
        return f"<Result: {self.best.kernel} wins, of {count}>"

    def _repr_html_(self) -> str:
        from jaxcomp._present.page import notebook_html

        return notebook_html(self._fits)

    def _points(self, x_new: ArrayLike) -> np.ndarray:
        return check_new_points(
            self._fits.labels.to_numbers(x_new), self._fits.data, self._fits.batched
        )

    def _single(self, name: str) -> None:
        if self._fits.batched:
            raise ValueError(f"This result holds a batch. Pick a series first: result[i].{name}")

    def _slots_of(self, kernel: Kernel | str) -> np.ndarray:
        trees = self._fits.trees
        if (tree := as_tree(kernel)) not in trees:
            names = ", ".join(map(str, trees[:20]))
            raise ValueError(f"{tree} was not fitted. Choose among the candidates: {names}.")
        return np.asarray(self._fits.tree_index == trees.index(tree))

    def _slot(self, name: str, candidate: Kernel | str | None) -> int:
        self._single(name)
        return int(
            (self._fits.score if candidate is None else self._slots_of(candidate))[0].argmax()
        )

    def _backtest(
        self, fits: Fits, horizon: int, folds: int, level: float, progress: bool | None
    ) -> Backtest:
        asked = fits, horizon, folds, level
        if asked not in self._backtests:  # A report asks again for what a command has printed.
            self._backtests[asked] = backtest(*asked, progress)
        return self._backtests[asked]

    def _per_series(self, array: np.ndarray) -> Any:
        return array if self._fits.batched else array[0]

    def _per_candidate(self, array: np.ndarray, absent: float) -> np.ndarray:
        if self._fits.settings.method != "search":
            rows, slots = np.nonzero(self._fits.tree_index >= 0)
            spread = np.full(
                (len(self), len(self.candidates), *array.shape[2:]), absent, array.dtype
            )
            spread[rows, self._fits.tree_index[rows, slots]] = array[rows, slots]
            array = spread
        view = self._per_series(array).view()
        view.flags.writeable = False
        return view

    def _candidate(self, slot: int) -> Candidate:
        fits = self._fits
        return Candidate(
            kernel=fits.tree(0, slot),
            params=fits.params(0, slot),
            log_likelihood=float(fits.log_likelihood[0, slot]),
            bic=float(fits.bic[0, slot]),
            weight=float(fits.weights[0, slot]),
            n_params=int(fits.n_params[0, slot]),
            status=Status(fits.status[0, slot]),
            log_evidence=float(fits.log_evidence[0, slot]),
            effective_draws=float(fits.effective_draws[0, slot]),
            _interval=partial(drawn.interval, fits, slot),
        )


def load(path: str | os.PathLike[str]) -> Result:
    """Read a result that `Result.save` or a command wrote.

    Returns:
        The `Result`, with its data, ready to predict and to update.

    Examples:
        >>> result.save("airline.npz")
        >>> jc.load("airline.npz")
        <Result: LIN+PER wins, of 2 candidates>
    """
    return Result(saving.load(path))


def _fields(finding: Cycle | Change | Effect) -> dict[str, Any]:
    fields = asdict(finding).items()
    return {k: v if v is None or isinstance(v, str) else _plain(v) for k, v in fields}


def _plain(value: Any) -> Any:
    if np.ndim(value):
        return [_plain(part) for part in value]
    return float(value) if math.isfinite(value) else None
