"""Experiment 8: see a few functions, then call a probe old or new."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jaxcomp.experiments._designs.detection import CLAIMS, Detection, of_the_models
from jaxcomp.experiments._nulls import null_distances
from jaxcomp.experiments._observers import Observers
from jaxcomp.experiments._panels import lines_by_kind
from jaxcomp.experiments._stimuli import Stimuli, rows_of, shared_inputs
from jaxcomp.experiments._study import (
    KINDS,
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

_SET_SIZES = np.repeat(np.arange(2, 7), 3)


class Recognition(Detection):
    title = "Recognising a function"
    participants = 110  # The paper's 133, less the 23 that it excluded.
    storage_noise = 2.0
    answers = ("new", "old")
    published = (
        per_family("correct", [0.778, 0.667], KINDS)
        | {"slope_set_size": -0.22, "slope_compositional": 1.24, "slope_interaction": -0.18}
        | of_the_models([0.35, 0.09], [0.054, 0.01])
    )
    claims = {
        "Compositional probes are judged more accurately.": lambda f: lead(f, "correct"),
        "Accuracy falls with the set size.": lambda f: -f["slope_set_size"],
        **CLAIMS,
    }
    built_in = ("Accuracy falls with the set size.",)
    items = ("probe",)
    columns = {
        "studied": list[str],
        "probe": str,
        "kind": KINDS,
        "truth": answers,
        "response": answers,
    }

    def design(self, plan: Plan) -> tuple[pd.DataFrame, Stimuli]:
        stimuli, rng = plan.matched(), plan.rng
        if len(stimuli) <= _SET_SIZES.max():
            raise ValueError(f"Six functions and a new probe take 7 stimuli, not {len(stimuli)}.")
        size = _SET_SIZES[plan.shuffled(len(_SET_SIZES))]
        # With an odd number of trials, participants take turns to have one more old than new.
        old = (plan.shuffled(size.shape[1]) + np.arange(plan.participants)[:, None]) % 2
        order = rng.random((*size.shape, len(stimuli))).argsort()  # Its start is the studied set.
        probe = np.take_along_axis(order, np.where(old, rng.integers(size), size)[..., None], -1)
        trials = trial_table(stimuli, probe[..., 0], truth=np.array(self.answers)[old])
        sets = zip(order.reshape(size.size, -1), size.flat, strict=True)
        studied = [stimuli.names[functions[:count]].tolist() for functions, count in sets]
        return trials.rename(columns={"stimulus": "probe"}).assign(studied=studied), stimuli

    def log_odds(
        self, trials: pd.DataFrame, stimuli: Stimuli, observer: Observers, rng: np.random.Generator
    ) -> np.ndarray:
        studied, probe = _displays(trials, stimuli)
        traces = observer.store(studied, trials[["studied"]].map(len), rng)
        return observer.recognise(shared_inputs(stimuli), traces, probe).log_odds

    def null_evidence(
        self, trials: pd.DataFrame, stimuli: Stimuli, observers: Observers, rng: np.random.Generator
    ) -> np.ndarray:
        studied, probe = _displays(trials, stimuli)
        held = trials["studied"].map(len)
        traces = observers.store(studied, held.to_frame(), rng)
        nearest = pd.DataFrame(np.nanmin(null_distances(traces, probe[:, None]), 1))
        # Larger sets are held more noisily, so each size has a criterion of its own.
        return (nearest.groupby(held.to_numpy()).transform("median") - nearest).to_numpy()

    def predict(self, trials: pd.DataFrame, stimuli: Stimuli, observers: Observers) -> Predictions:
        """Nobody sees a person's traces. The log odds are nearly linear in their noise, so the
        displays themselves stand for the average."""
        studied, probe = _displays(trials, stimuli)
        families = observers.recognise(shared_inputs(stimuli), studied, probe).log_odds
        nearest = np.nanmin(null_distances(studied, probe[:, None]), 1)
        return Predictions(np.hstack([families, -nearest / observers.memory_noise]))

    def annotate(self, trials: pd.DataFrame, values: np.ndarray, names: Names) -> dict[str, Any]:
        return {"set_size": trials["studied"].map(len)} | super().annotate(trials, values, names)

    def summarise(self, trials: pd.DataFrame, values: np.ndarray) -> Summary:
        terms = ["set_size", "compositional", "set_size:compositional"]
        regression = regress_on_kind(trials, trials["correct"], terms, logistic=True)
        figures = per_kind("correct", trials["correct"], trials["kind"]) | slopes(regression)
        families = self.against_families(trials, values)
        regressions = {"accuracy": regression} | families.regressions
        return Summary(figures | families.figures, regressions, (regression,))

    def plot(
        self, ax: "Axes", trials: pd.DataFrame, stimuli: Stimuli, predictions: Predictions
    ) -> None:
        lines_by_kind(ax, trials, trials["set_size"], trials["correct"])
        ax.set(title="Recognition", xlabel="functions studied", ylabel="share correct")


def _displays(trials: pd.DataFrame, stimuli: Stimuli) -> tuple[np.ndarray, np.ndarray]:
    """The studied sets (trials, items, n), filled up with NaN, and the probes."""
    items = trials["studied"].explode()
    place = items.groupby(level=0).cumcount().to_numpy()
    studied = np.full((len(trials), place.max() + 1, stimuli.y.shape[1]), np.nan)
    studied[items.index, place] = stimuli.y[rows_of(stimuli, items)]
    return studied, stimuli.y[rows_of(stimuli, trials["probe"])]
