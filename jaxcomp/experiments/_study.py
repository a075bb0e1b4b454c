"""What every experiment provides: a design, predictions, a response model and an analysis."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from jaxcomp.experiments._comparison import FAMILIES
from jaxcomp.experiments._observers import Observers
from jaxcomp.experiments._prior import Prior, matched_set
from jaxcomp.experiments._statistics import regress
from jaxcomp.experiments._stimuli import Stimuli, shared_inputs
from jaxcomp.experiments._tables import Columns, checked

if TYPE_CHECKING:
    from matplotlib.axes import Axes

KINDS = ("compositional", "spectral")

Figures = Mapping[str, float]


@dataclass(frozen=True)
class Plan:
    """The choices from which a design is made."""

    participants: int
    quick: bool
    prior: Prior
    stimuli: Stimuli | None
    lists: int
    rng: np.random.Generator

    def matched(self) -> Stimuli:
        """The researcher's own functions, or else a fresh matched set."""
        if self.stimuli is None:
            size: dict[str, Any] = {"x": np.arange(50) / 5, "count": 4, "pool": 50}
            return matched_set(prior=self.prior, seed=self.rng, **(size if self.quick else {}))
        shared_inputs(self.stimuli)
        labels = checked(self.stimuli.labels, {"kind": KINDS}, "stimuli")
        if labels["kind"].nunique() < len(KINDS):
            raise ValueError("The stimuli need functions of each kind: compositional and spectral.")
        return Stimuli(self.stimuli.x, self.stimuli.y, labels)

    def shuffled(self, count: int) -> np.ndarray:
        """Each participant's own order of `count` things, as (participants, count)."""
        return self.rng.permuted(np.tile(np.arange(count), (self.participants, 1)), axis=1)

    def list_offsets(self, size: int) -> np.ndarray:
        """Where each participant's list starts, in lists of `size` stimuli laid end to end."""
        return (np.arange(self.participants) % self.lists * size)[:, None]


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

    `values` is (trials, families, ...). `completions` is a tidy table of the curves offered, in
    experiments that offer some.
    """

    values: np.ndarray
    completions: pd.DataFrame | None = None


@dataclass(frozen=True, eq=False)
class Summary:
    """The paper's analysis of a table."""

    figures: dict[str, float]
    regressions: dict[str, pd.DataFrame] = field(default_factory=dict)


class Experiment(ABC):
    """One design. Only `respond` is particular to simulation: the rest serves real data too."""

    title: str
    participants: int
    noise: float  # The default, in the unit that `response_model` gives.
    response_model: str
    published: Figures
    # The paper's findings, each as a contrast of figures that is positive if the finding holds.
    claims: Mapping[str, Callable[[Figures], float]]
    columns: Columns  # What the analysis reads, besides `participant`.

    needs_stimuli: ClassVar[bool] = True
    has_lists: ClassVar[bool] = False
    has_observers: ClassVar[bool] = True
    same_units: ClassVar[bool] = True  # Whether the figures are in the units of the published ones.
    baseline: ClassVar[float] = 0.0
    most_noise: ClassVar[float] = 100.0

    @abstractmethod
    def design(self, plan: Plan) -> tuple[pd.DataFrame, Stimuli]:
        """The trials, without responses, and the stimuli that they name."""

    def spread(self, trials: pd.DataFrame, stimuli: Stimuli) -> float:
        """The unit of the memory noise. One serves all displays, so no trial is rescaled."""
        return float(np.sqrt(np.nanvar(stimuli.y, axis=1).mean()))

    @abstractmethod
    def predict(self, trials: pd.DataFrame, stimuli: Stimuli, observers: Observers) -> Predictions:
        """Fit the observers. This is the only costly step, and it reads no response."""

    @abstractmethod
    def respond(
        self, trials: pd.DataFrame, own: np.ndarray, noise: float, rng: np.random.Generator
    ) -> pd.DataFrame:
        """The trials with simulated responses, from one family's `own` predictions."""

    @abstractmethod
    def likelihood(self, trials: pd.DataFrame, values: np.ndarray) -> np.ndarray:
        """The log likelihood of each response under each family: (trials, families)."""

    @abstractmethod
    def annotate(self, trials: pd.DataFrame, values: np.ndarray) -> dict[str, Any]:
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
    """Name the last axis of `values`, as `prefix_compositional` and so on."""
    by_family = np.moveaxis(np.asarray(values), -1, 0)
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


def slopes(regression: pd.DataFrame) -> dict[str, float]:
    """A regression's estimates as figures."""
    estimates = regression["estimate"].drop("intercept")
    return {f"slope_{'interaction' if ':' in str(t) else t}": v for t, v in estimates.items()}


def lead(figures: Figures, prefix: str, sign: int = 1) -> float:
    """How far `prefix_compositional` lies above (or below) all the other families' figures."""
    rivals = sign * pd.Series([figures.get(f"{prefix}_{name}", np.nan) for name in FAMILIES[1:]])
    return float(sign * figures[f"{prefix}_compositional"] - rivals.max())


def means(trials: pd.DataFrame, prefix: str) -> dict[str, float]:
    """The mean of each family's column."""
    return per_family(prefix, trials[[f"{prefix}_{name}" for name in FAMILIES]].mean())


def standardised(values: np.ndarray) -> np.ndarray:
    """With mean 0 and standard deviation 1, or all 0 if they are equal."""
    return (values - values.mean()) / (values.std() or 1)
