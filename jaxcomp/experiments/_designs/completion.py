"""Experiments 1a and 1b: choose among the families' completions of a function."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import softmax

import jaxcomp as jc
from jaxcomp.experiments._choice import choose, luce
from jaxcomp.experiments._comparison import choice_likelihood, folds
from jaxcomp.experiments._designs import partial
from jaxcomp.experiments._families import FAMILIES
from jaxcomp.experiments._observers import Observers
from jaxcomp.experiments._prior import draw
from jaxcomp.experiments._stimuli import Stimuli
from jaxcomp.experiments._study import (
    Names,
    Plan,
    Predictions,
    Summary,
    lead,
    per_family,
    trial_table,
)
from jaxcomp.experiments._tables import positions

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Completion(partial.Completing):
    title = "Choosing a completion of compositional functions"
    participants = 52
    noise = 0.2
    most_noise = 1.0
    response_model = (
        "Luce's rule on the observer's posterior over the completions; noise is the lapse rate."
    )
    offered: tuple[str, ...] = FAMILIES[:3]
    kernels: tuple[Any, ...] = jc.COMPOSITIONS
    published = per_family("chosen", [0.69, 0.17, 0.14], offered)
    claims = {"The compositional completion is chosen most.": lambda f: lead(f, "chosen")}
    by_construction = tuple(claims)
    shares = ("chosen_",)
    columns = {"stimulus": str, "shown_until": float, "choice": offered}

    def design(self, plan: Plan) -> tuple[pd.DataFrame, Stimuli]:
        stimuli = plan.stimuli or draw(
            self.kernels, partial.inputs(plan), 8 if plan.quick else 20, plan.prior, seed=plan.rng
        )
        rows = plan.shuffled(len(stimuli))
        until = partial.shown_until(stimuli, 0.7)
        return trial_table(stimuli, rows, shown_until=until[rows]), stimuli

    def judge(
        self,
        trials: pd.DataFrame,
        stimuli: Stimuli,
        observers: Observers,
        offered: pd.DataFrame | None,
    ) -> Predictions:
        displays = partial.cut(trials, stimuli, observers.baseline)
        percept = displays.seen_by(observers)
        if offered is None:
            curves = percept.complete(displays.hidden_x)[:, : len(self.offered)]
        else:
            curves = displays.offered(offered, self.offered)
        belief = displays.judged(percept, curves)
        return Predictions(belief[displays.trial], displays.table(curves, self.offered))

    def respond(
        self, trials: pd.DataFrame, own: np.ndarray, noise: float, rng: np.random.Generator
    ) -> pd.DataFrame:
        return trials.assign(choice=np.array(self.offered)[choose(luce(own, noise), rng)])

    def likelihood(self, trials: pd.DataFrame, values: np.ndarray) -> np.ndarray:
        return choice_likelihood(values, self._chosen(trials), folds(trials["participant"]))

    def annotate(self, trials: pd.DataFrame, values: np.ndarray, names: Names) -> dict[str, Any]:
        of_choice = softmax(values, -1)[np.arange(len(trials)), :, self._chosen(trials)]
        return per_family("p_choice", of_choice, names)

    def summarise(self, trials: pd.DataFrame, values: np.ndarray) -> Summary:
        shares = np.bincount(self._chosen(trials), minlength=len(self.offered)) / len(trials)
        return Summary(per_family("chosen", shares, self.offered))

    def plot(
        self, ax: "Axes", trials: pd.DataFrame, stimuli: Stimuli, predictions: Predictions
    ) -> None:
        name = trials["stimulus"].iloc[0]
        partial.plot_completions(ax, name, stimuli, predictions.completions, self.offered)

    def _chosen(self, trials: pd.DataFrame) -> np.ndarray:
        return positions(trials["choice"], self.offered, "a completion")


class SpectralCompletion(Completion):
    title = "Choosing a completion of spectral functions"
    participants = 65
    offered = FAMILIES[:2]
    kernels = jc.SPECTRAL_MIXTURES[1:5]
    published = per_family("chosen", [0.68, 0.32], offered)
    columns = Completion.columns | {"choice": offered}
