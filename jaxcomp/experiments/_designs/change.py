"""Experiment 7: say whether two displays of a function differ."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.special import log_expit, logsumexp

from jaxcomp.experiments._designs.detection import CLAIMS, Detection, of_the_models
from jaxcomp.experiments._memory import distinct
from jaxcomp.experiments._nulls import null_distances
from jaxcomp.experiments._observers import Observers
from jaxcomp.experiments._panels import lines_by_kind
from jaxcomp.experiments._stimuli import Stimuli, rows_of, shared_inputs
from jaxcomp.experiments._study import (
    KINDS,
    Plan,
    Predictions,
    Summary,
    lead,
    per_family,
    per_kind,
    trial_table,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_ROUNDS, _TRACES = 4, 8


class Change(Detection):
    title = "Detecting a change"
    participants = 80
    storage_noise = 1.0
    answers = ("same", "changed")
    published = (
        per_family("hits", [0.77, 0.67], KINDS)
        | per_family("correct_rejections", [0.82, 0.81], KINDS)
        | of_the_models([0.68, 0.15], [0.0122, 0.0012])
    )
    claims = {
        "Changes are seen more often in compositional functions.": lambda f: lead(f, "hits"),
        **CLAIMS,
    }
    columns = {"stimulus": str, "probe": str, "kind": KINDS, "truth": answers, "response": answers}

    def design(self, plan: Plan) -> tuple[pd.DataFrame, Stimuli]:
        functions, rng = plan.matched(), plan.rng
        rows = plan.shuffled(len(functions))
        changed = plan.shuffled(len(functions)) % 2 == 1
        swaps = changed * rng.integers(2, 6, rows.shape)
        trials = trial_table(
            functions, rows, truth=np.array(self.answers)[1 * changed], swaps=swaps
        )
        altered = functions[rows[changed]]
        y = [_swap(y, count, rng) for y, count in zip(altered.y, swaps[changed], strict=True)]
        names = [f"{name}-changed-{i}" for i, name in enumerate(altered.names, 1)]
        trials["probe"] = trials["stimulus"]
        trials.loc[changed.ravel(), "probe"] = names
        probes = Stimuli(altered.x, np.array(y), altered.labels.assign(stimulus=names))
        return trials, Stimuli.concatenate([functions, probes])

    def log_odds(
        self, trials: pd.DataFrame, stimuli: Stimuli, observer: Observers, rng: np.random.Generator
    ) -> np.ndarray:
        first, second = _displays(trials, stimuli)
        return observer._moved(shared_inputs(stimuli), observer.store(first, seed=rng), second)

    def null_evidence(
        self, trials: pd.DataFrame, stimuli: Stimuli, observers: Observers, rng: np.random.Generator
    ) -> np.ndarray:
        first, second = _displays(trials, stimuli)
        return null_distances(observers.store(first, seed=rng), second)

    def predict(self, trials: pd.DataFrame, stimuli: Stimuli, observers: Observers) -> Predictions:
        """Nobody sees a person's traces, so each family's answer is averaged over some."""
        x, (first, second) = shared_inputs(stimuli), _displays(trials, stimuli)
        pairs, trial = distinct(np.hstack([first, second]))
        (shown, which), rng, found = distinct(first[pairs]), np.random.default_rng(0), []
        for _ in range(_ROUNDS):
            traces = observers.store(np.tile(first[pairs][shown], (_TRACES, 1, 1)), seed=rng)
            probes = np.tile(second[pairs], (_TRACES, 1))
            found += np.split(
                observers._moved(x, np.vstack(list(traces[:, which])), probes), _TRACES
            )
        yes, no = (logsumexp(log_expit(sign * np.array(found)), 0) for sign in (1, -1))
        nulls = null_distances(first, second) / observers.memory_noise
        return Predictions(np.hstack([(yes - no)[trial], nulls]))

    def summarise(self, trials: pd.DataFrame, values: np.ndarray) -> Summary:
        correct, changed = trials["correct"], trials["truth"] == "changed"
        figures = per_kind("hits", correct[changed], trials["kind"])
        figures |= per_kind("correct_rejections", correct[~changed], trials["kind"])
        families = self.against_families(trials, values)
        return Summary(figures | families.figures, families.regressions)

    def plot(
        self, ax: "Axes", trials: pd.DataFrame, stimuli: Stimuli, predictions: Predictions
    ) -> None:
        first, second = _displays(trials, stimuli)
        lines_by_kind(ax, trials, (first != second).sum(1), trials["response"] == "changed")
        ax.set(title="Detection", xlabel="dots that moved", ylabel='share of "changed"')
        ax.set_ylim(-0.02, 1.02)


def _displays(trials: pd.DataFrame, stimuli: Stimuli) -> list[np.ndarray]:
    return [stimuli.y[rows_of(stimuli, trials[name])] for name in ("stimulus", "probe")]


def _swap(y: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """`count` dots trade heights, in any arrangement that leaves none its own."""
    dots = order = rng.choice(len(y), count, replace=False)
    while (order == dots).any():
        order = rng.permutation(dots)
    swapped = y.copy()
    swapped[dots] = y[order]
    return swapped
