"""Choosing where to look next: to learn a function, or to earn from it."""

from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from jaxcomp.experiments._comparison import choice_likelihood, folds
from jaxcomp.experiments._nulls import null_trials
from jaxcomp.experiments._observers import Observers
from jaxcomp.experiments._panels import lines_by_kind
from jaxcomp.experiments._stimuli import Stimuli, rows_of, shared_inputs
from jaxcomp.experiments._study import (
    KINDS,
    Experiment,
    Names,
    Plan,
    Predictions,
    Summary,
    blocks_of,
    per_family,
    per_kind,
    regress_on_kind,
    slopes,
    trial_table,
)
from jaxcomp.experiments._tables import refuse_rows

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_OPTIONS, _MOST_OPTIONS = 34, 128


class _Blocks(NamedTuple):
    """Where each trial stands in arrays of (blocks, steps), and the heights of its options."""

    place: tuple[np.ndarray, np.ndarray]
    x: np.ndarray
    heights: np.ndarray  # (blocks, steps, options)

    @classmethod
    def of(cls, trials: pd.DataFrame, stimuli: Stimuli) -> "_Blocks":
        x, place = shared_inputs(stimuli), blocks_of(trials)
        if len(x) > _MOST_OPTIONS:
            raise ValueError(
                f"Each point of a stimulus is an option, and {len(x)} are over {_MOST_OPTIONS}. "
                "Keep only the points that could be chosen."
            )
        heights = np.zeros((*(axis.max() + 1 for axis in place), len(x)))
        heights[place] = stimuli.y[rows_of(stimuli, trials["stimulus"])]
        return cls(place, x, heights)


class Active(Experiment):
    title = "Choosing where to look, to learn a function"
    participants = 40
    noise = 0.05
    response_model = (
        "A softmax of the observer's standard deviation of the function; noise is the temperature, "
        "as a share of the standard deviation of y."
    )
    greed: ClassVar[float] = 0.0  # The weight of the mean in an option's score.
    cost = "error"
    label = "error of the compositional family's mean"
    published: dict[str, float] = {}
    claims = {
        "Errors fall within a block.": lambda f: -f["slope_step"],
        "Errors are smaller on compositional functions.": lambda f: -f["slope_compositional"],
    }
    by_construction = ("Errors fall within a block.",)
    columns = {"stimulus": str, "block": str, "step": float, "kind": KINDS, "x": float, "y": float}
    is_process = True
    is_interactive = True

    def design(self, plan: Plan) -> tuple[pd.DataFrame, Stimuli]:
        functions = plan.matched()
        kept = slice(None, None, -(-functions.x.shape[1] // _OPTIONS))
        stimuli = Stimuli(functions.x[:, kept], functions.y[:, kept], functions.labels)
        rows, block, step = plan.blocks(stimuli, 6 if plan.quick else 15)
        return trial_table(stimuli, rows, block=block, step=step), stimuli

    def play(
        self,
        trials: pd.DataFrame,
        stimuli: Stimuli,
        observer: Observers,
        noise: float,
        rng: np.random.Generator,
    ) -> pd.DataFrame:
        place, x, heights = _Blocks.of(trials, stimuli)
        push = noise * self.spread(trials, stimuli) * rng.gumbel(size=heights.shape)
        chosen = observer._explore(x, heights, push, self.greed).chosen[place]
        return trials.assign(x=x[chosen], y=heights[*place, chosen])

    def predict(self, trials: pd.DataFrame, stimuli: Stimuli, observers: Observers) -> Predictions:
        place, x, heights = _Blocks.of(trials, stimuli)
        gaps = np.abs(trials[["x"]].to_numpy() - x)
        refuse_rows(gaps.min(1) > 1e-3 * np.ptp(x), trials["x"], "responses", "a stimulus's x")
        option, y = np.zeros(heights.shape[:2], int), np.zeros(heights.shape[:2])
        option[place], y[place] = gaps.argmin(1), trials["y"]
        push = np.where(option[..., None] == np.arange(len(x)), np.inf, 0)
        walk = observers._explore(x, np.broadcast_to(y[..., None], push.shape), push, self.greed)
        curves = null_trials(x[option], y, np.broadcast_to(x, push.shape), observers.baseline)
        mean = np.concatenate([walk.mean, curves], 2)[place]
        spread = self.spread(trials, stimuli) or 1
        doubt = np.concatenate([walk.sd / spread, _null_doubt(x, option)], 2)[place]
        truth = heights[place]
        errors = np.sqrt(np.mean((mean - truth[:, None]) ** 2, -1))
        columns = {
            "option": option[place],
            "regret": truth.max(1) - heights[*place, option[place]],
            "error": errors[:, 0],
            **per_family("error", errors, observers.names),
        }
        # In hundredths of the spread, so that the fitted exponent reaches any likely temperature.
        return Predictions(100 * (self.greed * mean / spread + doubt), columns=columns)

    def likelihood(self, trials: pd.DataFrame, values: np.ndarray) -> np.ndarray:
        return choice_likelihood(values, trials["option"].to_numpy(), folds(trials["participant"]))

    def annotate(self, trials: pd.DataFrame, values: np.ndarray, names: Names) -> dict[str, Any]:
        own = values[np.arange(len(trials)), :, trials["option"]]
        return per_family("shortfall", (values.max(-1) - own) / 100, names)

    def summarise(self, trials: pd.DataFrame, values: np.ndarray) -> Summary:
        cost, last = trials[self.cost], trials["step"] == trials["step"].max()
        regression = regress_on_kind(trials, cost, ["compositional", "step"])
        figures = per_kind(self.cost, cost, trials["kind"])
        figures |= per_kind(f"last_{self.cost}", cost[last], trials["kind"])
        return Summary(figures | slopes(regression), {self.cost: regression})

    def plot(
        self, ax: "Axes", trials: pd.DataFrame, stimuli: Stimuli, predictions: Predictions
    ) -> None:
        lines_by_kind(ax, trials, trials["step"], trials[self.cost])
        ax.set(title="Learning curves", xlabel="trial of the block", ylabel=self.label)


class Bandit(Active):
    title = "Choosing an input, to earn its output"
    response_model = (
        "A softmax of the observer's mean plus its standard deviation of the function; noise is "
        "the temperature, as a share of the standard deviation of y."
    )
    greed = 1.0
    cost = "regret"
    label = "regret"
    claims = {
        "Regret falls within a block.": lambda f: -f["slope_step"],
        "Regret is smaller on compositional functions.": lambda f: -f["slope_compositional"],
    }
    by_construction = ("Regret falls within a block.",)


def _null_doubt(x: np.ndarray, option: np.ndarray) -> np.ndarray:
    """(blocks, steps, nulls, options): it grows from the last dot, not at all, or from any dot."""
    away = np.sqrt(np.abs(x[option][..., None] - x) / np.ptp(x))
    after = np.stack([away, 0 * away, np.minimum.accumulate(away, 1)], 2)
    return np.pad(after[:, :-1], [(0, 0), (1, 0), (0, 0), (0, 0)])
