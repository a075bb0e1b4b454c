"""Experiment 5: predict y from x trial by trial, with feedback."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jaxcomp.experiments._comparison import distance_likelihood, folds
from jaxcomp.experiments._families import FAMILIES
from jaxcomp.experiments._nulls import null_trials
from jaxcomp.experiments._observers import Observers
from jaxcomp.experiments._panels import lines_by_kind
from jaxcomp.experiments._statistics import correlations
from jaxcomp.experiments._stimuli import Stimuli
from jaxcomp.experiments._study import (
    KINDS,
    Experiment,
    Names,
    Plan,
    Predictions,
    Summary,
    blocks_of,
    lead,
    per_family,
    regress_on_kind,
    slopes,
    trial_table,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Learning(Experiment):
    title = "Learning a function trial by trial"
    participants = 46
    noise = 0.5
    response_model = (
        "The observer's prediction, kept on the scale; noise is the standard deviation of a "
        "response, as a share of that of y."
    )
    published = per_family("correlation", [0.54, 0.04, 0.03, 0.21]) | {
        "slope_compositional": -1.56,
        "slope_step": -0.30,
    }
    claims = {
        "Responses correlate best with the compositional family.": (
            lambda f: lead(f, "correlation")
        ),
        "Errors are smaller on compositional functions.": lambda f: -f["slope_compositional"],
        "Errors fall within a block.": lambda f: -f["slope_step"],
    }
    by_construction = ("Responses correlate best with the compositional family.",)
    columns = {
        "block": str,
        "step": float,
        "kind": KINDS,
        "x": float,
        "y": float,
        "response": float,
    }
    needs_stimuli = False
    baseline = 50.0

    def design(self, plan: Plan) -> tuple[pd.DataFrame, Stimuli]:
        functions = plan.matched()
        x, y = functions.x, functions.y
        stimuli = Stimuli(  # Zero goes to the middle of the scale, where observers expect it.
            100 * (x - x.min()) / np.ptp(x),
            self.baseline + 50 * y / np.abs(y).max(1, keepdims=True),
            functions.labels,
        )
        steps = min(6 if plan.quick else 20, x.shape[1])
        rows, block, step = plan.blocks(stimuli, steps)
        points = np.hstack([plan.shuffled(x.shape[1])[:, :steps] for _ in range(block.max())])
        shown = {"x": stimuli.x[rows, points], "y": stimuli.y[rows, points]}
        return trial_table(stimuli, rows, block=block, step=step, **shown), stimuli

    def spread(self, trials: pd.DataFrame, stimuli: Stimuli) -> float:
        return float(trials["y"].std(ddof=0))

    def predict(self, trials: pd.DataFrame, stimuli: Stimuli, observers: Observers) -> Predictions:
        block, step = blocks_of(trials)
        x, y = np.full((2, block.max() + 1, step.max() + 1), np.nan)
        x[block, step], y[block, step] = trials["x"], trials["y"]
        predicted = observers.predict_trials(x, y)[block, :, step]
        nulls = null_trials(x, y, x[..., None], observers.baseline)[block, step, :, 0]
        return Predictions(_on_scale(np.hstack([predicted, nulls]), trials))

    def respond(
        self, trials: pd.DataFrame, own: np.ndarray, noise: float, rng: np.random.Generator
    ) -> pd.DataFrame:
        return trials.assign(response=_on_scale(rng.normal(own, noise * trials["y"].std()), trials))

    def likelihood(self, trials: pd.DataFrame, values: np.ndarray) -> np.ndarray:
        distance = np.abs(trials[["response"]].to_numpy() - values)
        return distance_likelihood(distance, folds(trials["participant"]))

    def annotate(self, trials: pd.DataFrame, values: np.ndarray, names: Names) -> dict[str, Any]:
        return per_family("prediction", values, names)

    def summarise(self, trials: pd.DataFrame, values: np.ndarray) -> Summary:
        each = correlations(trials["response"], values[:, : len(FAMILIES)], trials["participant"])
        regression = regress_on_kind(trials, _error(trials), ["compositional", "step"])
        figures = per_family("correlation", each.mean()) | slopes(regression)
        return Summary(figures, {"absolute error": regression})

    def plot(
        self, ax: "Axes", trials: pd.DataFrame, stimuli: Stimuli, predictions: Predictions
    ) -> None:
        lines_by_kind(ax, trials, trials["step"], _error(trials))
        ax.set(title="Learning curves", xlabel="trial of the block", ylabel="absolute error")


def _on_scale(values: np.ndarray, trials: pd.DataFrame) -> np.ndarray:
    """Nobody can answer off the scale, which is 0 to 100 unless the feedback goes further."""
    return np.clip(values, min(0, trials["y"].min()), max(100, trials["y"].max()))


def _error(trials: pd.DataFrame) -> pd.Series:
    return (trials["response"] - trials["y"]).abs()
