"""Experiments 2a and 2b: Markov chain Monte Carlo with people, over completions."""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import softmax

import jaxcomp as jc
from jaxcomp.experiments._choice import barker_chain
from jaxcomp.experiments._comparison import choice_likelihood, folds
from jaxcomp.experiments._designs import partial
from jaxcomp.experiments._observers import Observers
from jaxcomp.experiments._panels import COLOURS
from jaxcomp.experiments._prior import draw
from jaxcomp.experiments._statistics import rank_correlation
from jaxcomp.experiments._stimuli import Stimuli
from jaxcomp.experiments._study import (
    Names,
    Plan,
    Predictions,
    Summary,
    per_family,
    trial_table,
)
from jaxcomp.experiments._tables import positions, refuse_rows

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_STEPS, _COUNTED = 30, 5
_TRUE_KERNELS = "LIN PER LIN+PER LIN+PER LIN*PER LIN*PER LIN+RBF+PER LIN+RBF*PER".split()  # noqa: SIM905
# RBF*PER in place of PER. As RBF*RBF is an RBF, three of the 13 then repeat others.
_DRIFTING = tuple(
    dict.fromkeys(
        jc.parse(str(k) if "RBF*PER" in str(k) else str(k).replace("PER", "RBF*PER"))
        for k in jc.COMPOSITIONS
    )
)


def _columns(kernels: tuple[Any, ...]) -> dict[str, Any]:
    options = dict.fromkeys(["current", "proposed", "choice"], tuple(map(str, kernels)))
    return {"stimulus": str, "shown_until": float, "step": float, **options}


class Chains(partial.Completing):
    title = "Markov chain Monte Carlo with people, on compositional functions"
    participants = 51
    noise = 0.2
    most_noise = 1.0
    response_model = (
        "Barker's rule on the observer's posterior over the completions; noise is the lapse rate."
    )
    kernels: tuple[Any, ...] = jc.COMPOSITIONS
    shown = 0.7
    published = {"rank_correlation": 0.91}
    claims = {
        "Choices follow the posterior.": lambda f: f["rank_correlation"],
        "The true kernel gets most mass.": lambda f: f["share_true"] - f["share_best_other"],
    }
    by_construction = ("Choices follow the posterior.",)
    shares = ("share_",)
    columns = _columns(kernels)

    def functions(self, plan: Plan) -> Stimuli:
        kernels = [jc.parse(text) for text in _TRUE_KERNELS]
        return plan.stimuli or draw(kernels, partial.inputs(plan), prior=plan.prior, seed=plan.rng)

    def design(self, plan: Plan) -> tuple[pd.DataFrame, Stimuli]:
        stimuli = self.functions(plan)
        rows = plan.shuffled(len(stimuli)).repeat(_STEPS, axis=1)
        until = partial.shown_until(stimuli, self.shown)[rows]
        step = np.arange(rows.shape[1]) % _STEPS + 1
        return trial_table(stimuli, rows, shown_until=until, step=step), stimuli

    def planned(self, trials: pd.DataFrame, designed: Sequence[str]) -> pd.DataFrame:
        """Proposals are random. After the first step, the current completion is the last choice."""
        first = trials["current"].where(trials["step"] == 1)
        return trials[list(designed)].assign(current=first, proposed=trials["proposed"])

    def judge(
        self,
        trials: pd.DataFrame,
        stimuli: Stimuli,
        observers: Observers,
        offered: pd.DataFrame | None,
    ) -> Predictions:
        displays = partial.cut(trials, stimuli, None if self.centred else observers.baseline)
        percept = displays.seen_by(dataclasses.replace(observers, compositions=self.kernels))
        if offered is None:
            curves = percept.complete_each(displays.hidden_x)
        else:
            curves = displays.offered(offered, self._names)
        belief = displays.judged(percept, curves)
        belief[:, 0] = percept.log_posterior  # The paper's model of the compositional observer.
        return Predictions(belief[displays.trial], displays.table(curves, self._names))

    def respond(
        self, trials: pd.DataFrame, own: np.ndarray, noise: float, rng: np.random.Generator
    ) -> pd.DataFrame:
        chain = trials.groupby(["participant", "stimulus"]).ngroup().to_numpy()
        step = trials["step"].to_numpy(int) - 1
        run = barker_chain(own[np.unique(chain, return_index=True)[1]], _STEPS, noise, rng)
        current, proposed, choice = (np.array(self._names)[part[chain, step]] for part in run)
        return trials.assign(current=current, proposed=proposed, choice=choice)

    def likelihood(self, trials: pd.DataFrame, values: np.ndarray) -> np.ndarray:
        first, train = np.zeros(len(trials), int), folds(trials["participant"])
        return choice_likelihood(self._pair(trials, values), first, train)

    def annotate(self, trials: pd.DataFrame, values: np.ndarray, names: Names) -> dict[str, Any]:
        return per_family("p_choice", softmax(self._pair(trials, values), -1)[..., 0], names)

    def summarise(self, trials: pd.DataFrame, values: np.ndarray) -> Summary:
        shares, posterior = self._distributions(trials, values)
        ranks = [rank_correlation(*pair) for pair in zip(shares.to_numpy(), posterior, strict=True)]
        figures = {"rank_correlation": pd.Series(ranks).mean()}
        if "kernel" in trials:
            kernel = trials.groupby("stimulus")["kernel"].first().to_numpy(object)
            true = kernel[:, None] == np.array(self._names, object)
            shares, true = shares[true.any(1)], true[true.any(1)]
            figures["share_true"] = shares.where(true).max(axis=1).mean()
            figures["share_best_other"] = shares.mask(true).max(axis=1).mean()
        return Summary(figures)

    def plot(
        self, ax: "Axes", trials: pd.DataFrame, stimuli: Stimuli, predictions: Predictions
    ) -> None:
        shares, posterior = self._distributions(trials, predictions.values)
        place = np.arange(len(self._names))
        ax.barh(place - 0.2, shares.mean(), 0.4, color="0.35", label="choices")
        belief = np.exp(posterior).mean(0)
        ax.barh(place + 0.2, belief, 0.4, color=COLOURS["compositional"], label="posterior")
        ax.set_yticks(place, self._names)
        ax.set(title=f"The last {_COUNTED} trials of the chains", xlabel="share")
        ax.locator_params("x", nbins=5)
        ax.invert_yaxis()
        ax.legend()

    @property
    def _names(self) -> list[str]:
        return [str(kernel) for kernel in self.kernels]

    def _pair(self, trials: pd.DataFrame, values: np.ndarray) -> np.ndarray:
        """The beliefs in the chosen and in the refused completion: (trials, families, 2)."""
        current, proposed, chosen = (
            positions(trials[name], self._names, "a composition")
            for name in ("current", "proposed", "choice")
        )
        foreign = (chosen != current) & (chosen != proposed)
        refuse_rows(foreign, trials["choice"], "responses", "the current or the proposed kernel")
        pair = np.column_stack([chosen, current + proposed - chosen])
        return np.take_along_axis(values, pair[:, None], -1)

    def _distributions(
        self, trials: pd.DataFrame, values: np.ndarray
    ) -> tuple[pd.DataFrame, np.ndarray]:
        """For each function, the shares of the late choices and the log posterior."""
        late = trials.sort_values("step").groupby(["participant", "stimulus"]).tail(_COUNTED)
        shares = pd.crosstab(late["stimulus"], late["choice"], normalize="index")
        posterior = pd.DataFrame(values[:, 0]).groupby(trials["stimulus"]).first()
        return shares.reindex(columns=self._names, fill_value=0), posterior.to_numpy()


class RealChains(Chains):
    title = "Markov chain Monte Carlo with people, on real series"
    kernels = _DRIFTING
    shown = 0.75
    centred = True  # Real series are no draws from a process of zero mean.
    published = {"rank_correlation": 0.83}
    claims = {"Choices follow the posterior.": lambda f: f["rank_correlation"]}
    columns = _columns(kernels)

    def functions(self, plan: Plan) -> Stimuli:
        months = slice(64 if plan.quick else None)
        parts = []
        for name in ("airline", "mauna-loa"):
            x, y = jc.load_example(name)
            parts.append(Stimuli.from_arrays(x[months], y[months], [name]))
        return Stimuli.concatenate(parts + ([plan.stimuli] if plan.stimuli else []))
