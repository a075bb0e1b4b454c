"""Experiment 6: estimate how many of a function's dots were red. It has no process model."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jaxcomp.experiments._observers import Observers
from jaxcomp.experiments._panels import lines_by_kind
from jaxcomp.experiments._stimuli import Stimuli
from jaxcomp.experiments._study import (
    KINDS,
    Experiment,
    Names,
    Plan,
    Predictions,
    Summary,
    lead,
    per_family,
    per_kind,
    regress_on_kind,
    slopes,
    trial_table,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Numerosity(Experiment):
    title = "Estimating the number of red dots"
    participants = 91
    noise = 0.15
    response_model = (
        "An assumption, as the paper has no process model: an unbiased estimate that ignores the "
        "function; noise is its standard deviation, as a share of the number."
    )
    published = per_family("error", [-0.74, -0.53], KINDS) | {
        "slope_number": -0.39,
        "slope_compositional": -0.17,
        "slope_interaction": -0.02,
    }
    claims = {
        "Larger numbers are underestimated more.": lambda f: -f["slope_number"],
        "Estimates are lower on compositional functions.": lambda f: lead(f, "error", -1),
    }
    columns = {"kind": KINDS, "number": float, "response": float}
    needs_stimuli = False
    has_observers = False

    def design(self, plan: Plan) -> tuple[pd.DataFrame, Stimuli]:
        stimuli = plan.matched()
        if (dots := stimuli.y.shape[1]) < 15:
            raise ValueError(f"Up to 15 dots are red, but the stimuli have only {dots}.")
        rows = plan.shuffled(len(stimuli))
        trials = trial_table(stimuli, rows, number=plan.rng.integers(5, 16, rows.shape))
        red = [sorted(plan.rng.permutation(dots)[:n].tolist()) for n in trials["number"]]
        return trials.assign(red=red), stimuli

    def spread(self, trials: pd.DataFrame, stimuli: Stimuli) -> float:
        return 1.0

    def predict(self, trials: pd.DataFrame, stimuli: Stimuli, observers: Observers) -> Predictions:
        return Predictions(trials[["number"] * len(observers.names)].to_numpy(float))

    def respond(
        self, trials: pd.DataFrame, own: np.ndarray, noise: float, rng: np.random.Generator
    ) -> pd.DataFrame:
        return trials.assign(response=rng.normal(own, noise * own).clip(0).round().astype(int))

    def likelihood(self, trials: pd.DataFrame, values: np.ndarray) -> np.ndarray:
        raise ValueError("Experiment 6 has no process model, so no families to tell apart.")

    def annotate(self, trials: pd.DataFrame, values: np.ndarray, names: Names) -> dict[str, Any]:
        return {"error": trials["response"] - trials["number"]}

    def summarise(self, trials: pd.DataFrame, values: np.ndarray) -> Summary:
        error = trials["error"]
        centred = trials.assign(number=trials["number"] - trials["number"].mean())
        terms = ["number", "compositional", "number:compositional"]
        regression = regress_on_kind(centred, error, terms)
        figures = per_kind("error", error, trials["kind"]) | slopes(regression)
        return Summary(figures, {"error": regression})

    def plot(
        self, ax: "Axes", trials: pd.DataFrame, stimuli: Stimuli, predictions: Predictions
    ) -> None:
        lines_by_kind(ax, trials, trials["number"], trials["error"])
        ax.set(title="Errors of estimation", xlabel="red dots", ylabel="estimate − number")
