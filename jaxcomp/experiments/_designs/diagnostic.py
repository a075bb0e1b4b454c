"""For the experimenter: the stimuli that best tell two observers apart, against random ones."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jaxcomp.experiments._comparison import distance_likelihood, folds
from jaxcomp.experiments._nulls import null_curves
from jaxcomp.experiments._observers import Observers
from jaxcomp.experiments._stimuli import Stimuli, rows_of
from jaxcomp.experiments._study import (
    Experiment,
    Names,
    Plan,
    Predictions,
    Summary,
    per_family,
    trial_table,
)
from jaxcomp.experiments._tables import positions

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_ORDERS = ("chosen", "random")
_DOTS, _PROBES = 8, 24
_DECIDED = np.log(19)  # A posterior of 95%.


class Diagnostic(Experiment):
    """Under normal errors a trial's information grows with the gap between the two predictions,
    whatever was answered before. So the best next stimulus is the unused one of the widest gap."""

    title = "Stimuli that tell two observers apart"
    participants = 40
    noise = 0.5
    response_model = (
        "The observer's prediction at one x; noise is the standard deviation of a response, as a "
        "share of that of y."
    )
    published: dict[str, float] = {}
    claims = {"Chosen stimuli save trials.": lambda f: f["trials_saved"]}
    by_construction = tuple(claims)
    shares = ("decided_", "for_first_")
    columns = {
        "stimulus": str,
        "x": float,
        "order": _ORDERS,
        "step": float,
        "first": str,
        "second": str,
        "response": float,
    }

    def design(self, plan: Plan) -> tuple[pd.DataFrame, Stimuli]:
        functions, rng = plan.matched(), plan.rng
        count, steps = (16, 8) if plan.quick else (120, 80)
        source, grid = np.arange(count) % len(functions), functions.x[0]
        dots = np.sort(rng.random((count, len(grid))).argsort()[:, :_DOTS])
        labels = functions.labels.iloc[source].reset_index(drop=True)
        names = [f"{name}-{number}" for number, name in enumerate(labels["stimulus"], 1)]
        y = functions.y[source[:, None], dots]
        stimuli = Stimuli(grid[dots], y, labels.assign(stimulus=names))
        probes = np.linspace(0, len(grid) - 1, _PROBES).round().astype(int)
        percept = plan.observers(stimuli).fit(stimuli.x, stimuli.y)
        gap = percept.disagreement(grid[probes], plan.rivals)
        best = np.tile(np.argsort(-gap.max(1))[:steps], (plan.participants, 1))
        rows = np.hstack([best, plan.shuffled(count)[:, :steps]])
        asked = probes[np.hstack([gap.argmax(1)[best], rng.integers(_PROBES, size=best.shape)])]
        trials = trial_table(
            stimuli,
            rows,
            order=np.repeat(_ORDERS, steps),
            step=np.tile(np.arange(steps), 2) + 1,
            first=plan.rivals[0],
            second=plan.rivals[1],
            x=grid[asked],
            y=functions.y[source[rows], asked],
        )
        return trials, stimuli

    def predict(self, trials: pd.DataFrame, stimuli: Stimuli, observers: Observers) -> Predictions:
        row = rows_of(stimuli, trials["stimulus"])
        column = trials.groupby("stimulus")["x"].rank(method="dense").to_numpy(int) - 1
        x_new = np.full((len(stimuli), column.max() + 1), np.nan)
        x_new[row, column] = trials["x"]
        curves = observers.fit(stimuli.x, stimuli.y).complete(x_new)
        return Predictions(
            np.hstack([curves, null_curves(stimuli.x, stimuli.y, x_new)])[row, :, column]
        )

    def respond(
        self, trials: pd.DataFrame, own: np.ndarray, noise: float, rng: np.random.Generator
    ) -> pd.DataFrame:
        return trials.assign(response=rng.normal(own, noise * trials["y"].std(ddof=0)))

    def likelihood(self, trials: pd.DataFrame, values: np.ndarray) -> np.ndarray:
        distance = np.abs(trials[["response"]].to_numpy() - values)
        return distance_likelihood(distance, folds(trials["participant"]))

    def annotate(self, trials: pd.DataFrame, values: np.ndarray, names: Names) -> dict[str, Any]:
        squares = (trials[["response"]].to_numpy() - values) ** 2
        first, second = (
            squares[range(len(trials)), positions(trials[rival], names, "a family")]
            for rival in ("first", "second")
        )
        variance = max(min(first.mean(), second.mean()), 1e-12 * squares.mean())
        evidence = (second - first) / (2 * variance or 1)
        return {"evidence": evidence, **per_family("prediction", values, names)}

    def summarise(self, trials: pd.DataFrame, values: np.ndarray) -> Summary:
        table = _running(trials)
        decided = table["total"].abs() >= _DECIDED
        # A run that never decides counts at its full length.
        stops = table[decided | table["last"]].groupby(["participant", "order"]).head(1)
        stops = stops.assign(decided=decided, first=stops["total"] > 0)
        mean = stops.groupby("order")[["count", "decided", "first"]].mean().reindex(_ORDERS)
        figures = per_family("trials", mean["count"], _ORDERS)
        figures["trials_saved"] = figures["trials_random"] - figures["trials_chosen"]
        figures |= per_family("decided", mean["decided"], _ORDERS)
        return Summary(figures | per_family("for_first", mean["first"], _ORDERS))

    def plot(
        self, ax: "Axes", trials: pd.DataFrame, stimuli: Stimuli, predictions: Predictions
    ) -> None:
        for order, rows in _running(trials).groupby("order"):
            ax.plot(rows.groupby("count")["total"].mean(), label=f"{order} stimuli")
        for side in (-1, 1):
            ax.axhline(side * _DECIDED, color="black", linewidth=0.6, linestyle=":")
        ax.set(title="Evidence, and 95%", xlabel="trials", ylabel="log odds for the first rival")
        ax.legend()


def _running(trials: pd.DataFrame) -> pd.DataFrame:
    """The evidence so far in each participant's run of each order."""
    table = trials[["participant", "order", "step", "evidence"]].sort_values("step")
    runs = table.groupby(["participant", "order"])
    last = runs.cumcount(ascending=False) == 0
    return table.assign(total=runs["evidence"].cumsum(), count=runs.cumcount() + 1, last=last)
