"""What every experiment provides: a design, predictions, a response model and an analysis."""

import copy
import dataclasses
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from jaxcomp import Prior
from jaxcomp.experiments._families import FAMILIES, NULLS
from jaxcomp.experiments._observers import Observers
from jaxcomp.experiments._prior import Ranges, matched_set
from jaxcomp.experiments._statistics import regress
from jaxcomp.experiments._stimuli import Stimuli, shared_inputs
from jaxcomp.experiments._tables import Columns, checked, refuse_rows

if TYPE_CHECKING:
    from matplotlib.axes import Axes

KINDS = ("compositional", "spectral")

Figures = Mapping[str, float]
Names = Sequence[str]  # Of the models: the families, then the nulls.


@dataclass(frozen=True)
class Plan:
    """The choices from which a design is made."""

    participants: int
    quick: bool
    prior: Prior | Ranges
    stimuli: Stimuli | None
    lists: int
    rng: np.random.Generator
    model: Observers = field(default_factory=Observers)  # Its noises are shares of the spread.
    rivals: Sequence[str] = KINDS

    def observers(self, stimuli: Stimuli) -> Observers:
        """For a design that depends on what they believe."""
        return _in_units(self.model, _spread(stimuli))

    def matched(self) -> Stimuli:
        """The researcher's own functions, or else a fresh matched set."""
        if self.stimuli is None:
            return copy.deepcopy(_matched(self.prior, self.quick, int(self.rng.integers(1 << 32))))
        shared_inputs(self.stimuli)
        labels = checked(self.stimuli.labels, {"kind": KINDS}, "stimuli")
        if labels["kind"].nunique() < len(KINDS):
            raise ValueError("The stimuli need functions of each kind: compositional and spectral.")
        return Stimuli(self.stimuli.x, self.stimuli.y, labels)

    def shuffled(self, count: int) -> np.ndarray:
        """Each participant's own order of `count` things, as (participants, count)."""
        return self.rng.permuted(np.tile(np.arange(count), (self.participants, 1)), axis=1)

    def blocks(self, stimuli: Stimuli, steps: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Two blocks on each kind: each trial's stimulus (participants, trials), block and step."""
        kinds = [np.flatnonzero(stimuli.labels["kind"] == kind) for kind in KINDS]
        each = 1 if self.quick else 2
        blocks = np.hstack([kind[self.shuffled(len(kind))[:, :each]] for kind in kinds])
        rows = self.rng.permuted(blocks, axis=1).repeat(steps, axis=1)
        block, step = np.divmod(np.arange(rows.shape[1]), steps)
        return rows, block + 1, step + 1

    def list_offsets(self, size: int) -> np.ndarray:
        """Where each participant's list starts, in lists of `size` stimuli laid end to end."""
        return (np.arange(self.participants) % self.lists * size)[:, None]


@lru_cache(maxsize=4)
def _matched(prior: Prior | Ranges, quick: bool, seed: int) -> Stimuli:
    """Most designs start from the same set."""
    size: dict[str, Any] = {"x": np.arange(50) / 5, "count": 4, "pool": 50}
    return matched_set(prior=prior, seed=seed, **(size if quick else {}))


def _spread(stimuli: Stimuli) -> float:
    return float(np.sqrt(np.nanvar(stimuli.y, axis=1).mean()))


def _in_units(model: Observers, spread: float) -> Observers:
    memory, storage = model.memory_noise * spread, model.storage_noise * spread
    return dataclasses.replace(
        model, memory_noise=memory, storage_noise=storage, scale=spread or None
    )


def blocks_of(trials: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Each trial's place in an array of (blocks, steps)."""
    twice = trials.duplicated(["participant", "block", "step"])
    refuse_rows(twice, trials["step"], "responses", "a step that is new to its block")
    blocks = trials.groupby(["participant", "block"])
    return blocks.ngroup().to_numpy(), blocks["step"].rank().to_numpy(int) - 1


def trial_table(stimuli: Stimuli, rows: np.ndarray, **columns: Any) -> pd.DataFrame:
    """A row per trial, from the row of `stimuli` (participants, trials) that each one shows."""
    participant, trial = np.indices(rows.shape).reshape(2, -1) + 1
    labels = stimuli.labels.filter(["stimulus", "kind", "kernel"])
    table = labels.iloc[rows.ravel()].reset_index(drop=True)
    table.insert(0, "participant", participant)
    table.insert(1, "trial", trial)
    return table.assign(
        **{name: np.broadcast_to(v, rows.shape).ravel() for name, v in columns.items()}
    )


@dataclass(frozen=True, eq=False)
class Predictions:
    """What the observers make of the trials.

    `values` is (trials, models, ...), with the nulls after the families. `completions` is a tidy
    table of the curves offered, in experiments that offer some. `columns` join the trials.
    `held` is `values` under each simulated participant's own prior, where those differ.
    """

    values: np.ndarray
    completions: pd.DataFrame | None = None
    columns: dict[str, Any] = field(default_factory=dict)
    held: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Summary:
    """The paper's analysis of a table."""

    figures: dict[str, float]
    regressions: dict[str, pd.DataFrame] = field(default_factory=dict)
    logistic: tuple[pd.DataFrame, ...] = ()  # The logistic ones whose `slopes` are figures.


class Experiment(ABC):
    """One design. Only `respond` or `play` is particular to simulation: the rest serves people."""

    title: str
    participants: int
    noise: float  # The default, in the unit that `response_model` gives.
    response_model: str
    published: Figures
    # The paper's findings, each as a contrast of figures that is positive if the finding holds.
    claims: Mapping[str, Callable[[Figures], float]]
    # Those of them that the compositional observer is built to show, and that every observer is.
    by_construction: tuple[str, ...] = ()
    built_in: tuple[str, ...] = ()
    shares: tuple[str, ...] = ()  # How the names of the figures that are proportions begin.
    nulls: tuple[str, ...] = NULLS
    # The first of these columns that the trials have names the function that each one shows.
    items: tuple[str, ...] = ("stimulus",)
    columns: Columns  # What the analysis reads, besides `participant`.

    needs_stimuli: ClassVar[bool] = True
    has_lists: ClassVar[bool] = False
    has_observers: ClassVar[bool] = True
    same_units: ClassVar[bool] = True  # Whether the figures are in the units of the published ones.
    baseline: ClassVar[float] = 0.0
    centred: ClassVar[bool] = False  # Whether each function is taken about its own mean instead.
    most_noise: ClassVar[float] = 100.0
    storage_noise: ClassVar[float] = 0.0
    is_process: ClassVar[bool] = False  # Whether it has `play` in place of `respond`,
    is_interactive: ClassVar[bool] = False  # and whether predictions depend on the responses.

    @abstractmethod
    def design(self, plan: Plan) -> tuple[pd.DataFrame, Stimuli]:
        """The trials, without responses, and the stimuli that they name."""

    def without_stimuli(self) -> "Experiment | None":
        """The design for responses that come with no stimuli, if they can be analysed."""
        return None if self.needs_stimuli else self

    def planned(self, trials: pd.DataFrame, designed: Sequence[str]) -> pd.DataFrame:
        """What is settled before anyone responds, of simulated trials that began as `designed`."""
        return trials[list(designed)]

    def level(self, trials: pd.DataFrame) -> float:
        """The height that observers expect before any data."""
        return self.baseline

    def options(self, values: np.ndarray) -> int:
        """How many there are on each trial, where the field reports a pseudo-R²."""
        return 0

    def spread(self, trials: pd.DataFrame, stimuli: Stimuli) -> float:
        """The unit of the memory noise. One serves all displays, so no trial is rescaled."""
        return _spread(stimuli)

    def in_units(self, model: Observers, trials: pd.DataFrame, stimuli: Any) -> Observers:
        """Observers for these trials, from ones whose noises are shares of the spread."""
        if self.needs_stimuli and not self.centred:
            level, spread = np.nanmean(stimuli.y), np.nanstd(stimuli.y)
            if abs(level - model.baseline) > 3 * spread:
                warnings.warn(
                    f"The stimuli lie about {level:.3g}, but observers expect {model.baseline:g}. "
                    "Standardise the stimuli, or give `analyse` their level as the baseline.",
                    stacklevel=3,
                )
        return _in_units(model, self.spread(trials, stimuli))

    def checked_noise(self, noise: float | None) -> float:
        """The response noise, or the default."""
        if noise is not None and not 0 <= noise <= self.most_noise:
            raise ValueError(f"The noise must be from 0 to {self.most_noise:g}, not {noise}.")
        return self.noise if noise is None else noise

    @abstractmethod
    def predict(self, trials: pd.DataFrame, stimuli: Stimuli, observers: Observers) -> Predictions:
        """Fit the observers and the nulls. This is the costly step."""

    def judge(
        self, trials: pd.DataFrame, stimuli: Stimuli, observers: Observers, offered: pd.DataFrame
    ) -> Predictions:
        """The same, for people who were `offered` these completions."""
        raise ValueError("Only experiments 1 and 2 offer completions. Leave them out.")

    def respond(
        self, trials: pd.DataFrame, own: np.ndarray, noise: float, rng: np.random.Generator
    ) -> pd.DataFrame:
        """The trials with simulated responses, from one family's `own` predictions."""
        raise NotImplementedError

    def play(
        self,
        trials: pd.DataFrame,
        stimuli: Stimuli,
        observers: Observers,
        model: str,
        noise: float,
        rng: np.random.Generator,
    ) -> pd.DataFrame:
        """The same, where a family or a null has to live through the trials."""
        raise NotImplementedError

    @abstractmethod
    def likelihood(self, trials: pd.DataFrame, values: np.ndarray) -> np.ndarray:
        """The held-out log likelihood of each response under each model: (trials, models)."""

    @abstractmethod
    def annotate(self, trials: pd.DataFrame, values: np.ndarray, names: Names) -> dict[str, Any]:
        """New columns for the table: what each family makes of each trial."""

    @abstractmethod
    def summarise(self, trials: pd.DataFrame, values: np.ndarray) -> Summary:
        """The analysis that the paper reports, on any rows of the annotated table."""

    @abstractmethod
    def plot(
        self, ax: "Axes", trials: pd.DataFrame, stimuli: Stimuli, predictions: Predictions
    ) -> None:
        """Draw the panel that is particular to this experiment."""


def per_family(prefix: str, values: Any, families: Sequence[str] = FAMILIES) -> dict[str, Any]:
    """Name the start of the last axis of `values`, as `prefix_compositional` and so on."""
    by_family = np.moveaxis(np.asarray(values), -1, 0)[: len(families)]
    return {f"{prefix}_{name}": value for name, value in zip(families, by_family, strict=True)}


def per_kind(prefix: str, values: pd.Series, kind: pd.Series) -> dict[str, float]:
    """The mean of `values` on compositional and on spectral stimuli."""
    return per_family(prefix, values.groupby(kind).mean().reindex(KINDS), KINDS)


def regress_on_kind(
    trials: pd.DataFrame, outcome: pd.Series, terms: Sequence[str], logistic: bool = False
) -> pd.DataFrame:
    """A regression in which the term `compositional` is 1 on compositional stimuli."""
    table = trials.assign(outcome=outcome, compositional=trials["kind"] == "compositional")
    return regress(table, "outcome", terms, logistic=logistic)


def slopes(regression: pd.DataFrame, column: str = "estimate") -> dict[str, float]:
    """A regression's estimates as figures."""
    estimates = regression[column].drop("intercept")
    return {f"slope_{'interaction' if ':' in str(t) else t}": v for t, v in estimates.items()}


def lead(figures: Figures, prefix: str, sign: int = 1) -> float:
    """How far `prefix_compositional` lies above (or below) all the other families' figures."""
    rivals = sign * pd.Series([figures.get(f"{prefix}_{name}", np.nan) for name in FAMILIES[1:]])
    return float(sign * figures[f"{prefix}_compositional"] - rivals.max())


def means(trials: pd.DataFrame, prefix: str) -> dict[str, float]:
    """The mean of the column of each of the paper's families, and of each null."""
    names = FAMILIES + NULLS
    return per_family(prefix, trials[[f"{prefix}_{name}" for name in names]].mean(), names)


def standardised(values: np.ndarray) -> np.ndarray:
    """With mean 0 and standard deviation 1, or all 0 if they are equal."""
    return (values - values.mean()) / (values.std() or 1)
