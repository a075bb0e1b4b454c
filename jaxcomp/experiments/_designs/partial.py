"""What experiments 1 and 2 share: a function is shown up to a point, and then completed."""

import dataclasses
from abc import abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from jaxcomp._support.text import printable
from jaxcomp.experiments._nulls import null_curves
from jaxcomp.experiments._observers import Observers
from jaxcomp.experiments._panels import COLOURS
from jaxcomp.experiments._percept import Percept, favour
from jaxcomp.experiments._stimuli import Stimuli, rows_of, stack_ragged
from jaxcomp.experiments._study import Experiment, Plan, Predictions
from jaxcomp.experiments._tables import checked, refuse_rows

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Completing(Experiment):
    """A design whose participants choose among completions."""

    def spread(self, trials: pd.DataFrame, stimuli: Stimuli) -> float:
        return 1.0  # The displays are standardised.

    def predict(self, trials: pd.DataFrame, stimuli: Stimuli, observers: Observers) -> Predictions:
        return self.judge(trials, stimuli, observers, None)

    @abstractmethod
    def judge(
        self,
        trials: pd.DataFrame,
        stimuli: Stimuli,
        observers: Observers,
        offered: pd.DataFrame | None,
    ) -> Predictions:
        """With none `offered`, the completions are the observers' own."""


def inputs(plan: Plan) -> np.ndarray:
    """0, 0.1, ..., 10."""
    return np.arange(51) / 5 if plan.quick else np.arange(101) / 10


def shown_until(stimuli: Stimuli, share: float) -> np.ndarray:
    """The last x within the first `share` of each function's span."""
    first, last = np.nanmin(stimuli.x, 1, keepdims=True), np.nanmax(stimuli.x, 1, keepdims=True)
    within = (stimuli.x - first) / (last - first) <= share + 1e-9
    return np.max(stimuli.x, 1, where=within, initial=-np.inf)


class Displays(NamedTuple):
    """The functions in a table, cut where their display ends. `trial` gives each trial's row."""

    names: np.ndarray
    x: np.ndarray
    y: np.ndarray
    hidden_x: np.ndarray
    trial: np.ndarray
    level: np.ndarray  # (displays, 1): the height that observers expect

    @property
    def scale(self) -> np.ndarray:
        """Each display has its own, so that its completions do not depend on the others."""
        spread = np.nanstd(self.y, 1, keepdims=True)
        return np.where(spread > 0, spread, 1)

    def seen_by(self, observers: Observers) -> Percept:
        """The fits to the standardised displays."""
        observers = dataclasses.replace(observers, baseline=0.0, scale=1.0)
        return observers.fit(self.x, (self.y - self.level) / self.scale)

    def judged(self, percept: Percept, curves: np.ndarray) -> np.ndarray:
        """Each model's log belief in standardised `curves`: (displays, models, completions)."""
        nulls = null_curves(self.x, (self.y - self.level) / self.scale, self.hidden_x)
        beliefs = percept.judge(self.hidden_x, curves), favour(curves, nulls, np.ones_like(nulls))
        return np.hstack(beliefs)

    def offered(self, completions: pd.DataFrame, labels: Sequence[str]) -> np.ndarray:
        """The inverse of `table`. A curve that is given at other x is read by straight lines."""
        columns = {"stimulus": str, "completion": tuple(labels), "x": float, "y": float}
        table = checked(completions, columns, "completions").sort_values("x")
        points, where = table[["x", "y"]].to_numpy(), table.groupby(list(columns)[:2]).indices
        curves = np.empty((len(self.names), len(labels), self.hidden_x.shape[1]))
        for display, curve in np.ndindex(curves.shape[:2]):
            name, label = self.names[display], labels[curve]
            if (name, label) not in where:
                raise ValueError(
                    f"The completions have no {label} one for stimulus {name!r}. Give those that "
                    "were exported with these stimuli."
                )
            curves[display, curve] = np.interp(
                self.hidden_x[display], *points[where[name, label]].T
            )
        return (curves - self.level[..., None]) / self.scale[..., None]

    def table(self, curves: np.ndarray, labels: Sequence[str]) -> pd.DataFrame:
        """Standardised `curves` (displays, completions, hidden points), tidy and in y's units."""
        curves = curves * self.scale[..., None] + self.level[..., None]
        display, curve, point = np.nonzero(~np.isnan(curves))
        return pd.DataFrame(
            {
                "stimulus": self.names[display],
                "completion": np.array(labels)[curve],
                "x": self.hidden_x[display, point],
                "y": curves[display, curve, point],
            }
        )


def cut(trials: pd.DataFrame, stimuli: Stimuli, baseline: float | None) -> Displays:
    """Split each function at the trials' `shown_until`. With no baseline, each has its mean."""
    rows, first, trial = np.unique(
        rows_of(stimuli, trials["stimulus"]), return_index=True, return_inverse=True
    )
    cells = trials["shown_until"]
    until = cells.to_numpy()[first, None]
    refuse_rows(until[trial, 0] != cells, cells, "responses", "the one value of its stimulus")
    x, y = stimuli.x[rows], stimuli.y[rows]
    shown, hidden = x <= until, x > until
    whole = ~(shown.any(1) & hidden.any(1))
    refuse_rows(whole[trial], cells, "responses", "an x with points of the stimulus on each side")

    def part(values: np.ndarray, keep: np.ndarray) -> np.ndarray:
        return stack_ragged([row[mask] for row, mask in zip(values, keep, strict=True)])

    y = part(y, shown)
    level = np.nanmean(y, 1, keepdims=True) if baseline is None else np.full((len(y), 1), baseline)
    return Displays(stimuli.names[rows], part(x, shown), y, part(x, hidden), trial, level)


def plot_completions(
    ax: "Axes", name: str, stimuli: Stimuli, completions: pd.DataFrame, labels: Sequence[str]
) -> None:
    """One function and some of its completions."""
    function = stimuli[stimuli.names == name]
    curves = completions[completions["stimulus"] == name]
    x, y = function.x[0], function.y[0]
    shown = x < curves["x"].min()
    ax.plot(x[shown], y[shown], ".", color="0.2", markersize=4, label="shown")
    ax.plot(x[~shown], y[~shown], ".", color="0.75", markersize=4, label="hidden")
    for label, colour in zip(labels, COLOURS.values(), strict=False):
        curve = curves[curves["completion"] == label]
        ax.plot(curve["x"], curve["y"], color=colour, label=label)
    ax.set(xlabel="x", ylabel="y")
    ax.set_title(f"Completions of stimulus {printable(name)}", parse_math=False)
    ax.legend()
