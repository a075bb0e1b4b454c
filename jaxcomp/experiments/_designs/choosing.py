"""Choosing where to look next: to learn a function, or to earn from it."""

from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from jaxcomp.experiments import _softmax
from jaxcomp.experiments._families import INDEPENDENT, NULLS
from jaxcomp.experiments._nulls import null_trials
from jaxcomp.experiments._observers import Observers
from jaxcomp.experiments._panels import lines_by_kind
from jaxcomp.experiments._statistics import regress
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
_FOLDS = 5


class _Rounds(NamedTuple):
    """Where each trial stands in arrays of (people, rounds, steps), and the options."""

    place: tuple[np.ndarray, np.ndarray, np.ndarray]
    x: np.ndarray

    @classmethod
    def of(cls, trials: pd.DataFrame, x: np.ndarray) -> "_Rounds":
        if not 2 <= len(x) <= _MOST_OPTIONS:
            raise ValueError(
                f"Each x is an option, and there may be 2 to {_MOST_OPTIONS}, not {len(x)}. Keep "
                "only the points that could be chosen."
            )
        return cls(_places(trials), x)

    def spread_out(self, values: np.ndarray, blank: float) -> np.ndarray:
        """From a row for each trial."""
        whole = np.full((*(axis.max() + 1 for axis in self.place), *values.shape[1:]), blank)
        whole[self.place] = values
        return whole


def _places(trials: pd.DataFrame) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rounds are in the order of their numbers or, if they have names, of the table."""
    person, number = (
        pd.factorize(trials["participant"])[0],
        pd.to_numeric(trials["block"], "coerce"),
    )
    block, step = blocks_of(trials)
    order = pd.Series(pd.factorize(block)[0] if number.isna().any() else number.to_numpy())
    return person, order.groupby(person).rank("dense").to_numpy(int) - 1, step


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
    nulls = (INDEPENDENT, *NULLS)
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
        observers: Observers,
        model: str,
        noise: float,
        rng: np.random.Generator,
    ) -> pd.DataFrame:
        rounds = _Rounds.of(trials, shared_inputs(stimuli))
        truth, spread = _heights(trials, stimuli), self.spread(trials, stimuli)
        heights = rounds.spread_out(truth, np.nan)
        push = noise * spread * rng.gumbel(size=heights.shape)
        if model in NULLS:
            chosen = np.zeros(heights.shape[:-1], int)
            for step in range(heights.shape[2]):
                y = np.take_along_axis(heights, chosen[..., None], -1)[..., : step + 1, 0]
                beliefs = _of_nulls(rounds.x, chosen[..., : step + 1], y, observers.baseline)
                mean, doubt = (part[..., -1, NULLS.index(model), :] for part in beliefs)
                chosen[..., step] = (self.greed * mean + spread * doubt + push[:, :, step]).argmax(
                    -1
                )
        else:
            chosen = observers._explore(model, rounds.x, heights, push, self.greed).chosen
        chosen = chosen[rounds.place]
        return trials.assign(x=rounds.x[chosen], y=truth[np.arange(len(truth)), chosen])

    def predict(self, trials: pd.DataFrame, stimuli: Stimuli, observers: Observers) -> Predictions:
        option, mean, values = self._replay(trials, shared_inputs(stimuli), observers)
        truth = _heights(trials, stimuli)
        errors = np.sqrt(np.mean((mean - truth[:, None]) ** 2, -1))
        columns = {
            "option": option,
            "regret": truth.max(1) - truth[np.arange(len(truth)), option],
            "error": errors[:, 0],
            **per_family("error", errors, observers.names),
        }
        return Predictions(values, columns=columns)

    def _replay(
        self, trials: pd.DataFrame, x: np.ndarray, observers: Observers
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each trial's option, then each model's means, and its features of the options.

        Those are (trials, models, options, 2): the mean and the doubt, over the scale.
        """
        rounds, gaps = _Rounds.of(trials, x), np.abs(trials[["x"]].to_numpy() - x)
        refuse_rows(gaps.min(1) > 1e-3 * np.ptp(x), trials["x"], "responses", "a stimulus's x")
        option, scale = rounds.spread_out(gaps.argmin(1), 0), observers.scale or 1
        y = rounds.spread_out(trials["y"].to_numpy(), np.nan)
        push = np.where(option[..., None] == np.arange(len(x)), np.inf, 0)
        feedback = np.broadcast_to(y[..., None], push.shape)
        learners = (*observers.names, INDEPENDENT)
        walks = [observers._explore(model, x, feedback, push, self.greed) for model in learners]
        null_means, null_doubts = _of_nulls(x, option, y, observers.baseline)
        mean = np.concatenate([*(w.mean[..., None, :] for w in walks), null_means], -2)[
            rounds.place
        ]
        doubt = np.concatenate([*(w.sd[..., None, :] / scale for w in walks), null_doubts], -2)
        values = np.stack([(mean - observers.baseline) / scale, doubt[rounds.place]], -1)
        return option[rounds.place], mean, values

    def options(self, values: np.ndarray) -> int:
        return values.shape[2]

    def likelihood(self, trials: pd.DataFrame, values: np.ndarray) -> np.ndarray:
        """Each person's rounds are dealt into folds or, if nobody has two, their trials are."""
        (person, block, step), option = _places(trials), trials["option"].to_numpy()
        fold = (block if block.any() else step) % _FOLDS
        train = np.unique(fold)[:, None] != fold
        chosen = np.zeros((person.max() + 1, block.max() + 1, step.max() + 1, values.shape[2]))
        chosen[person, block, step, option] = 1
        repeats = chosen[person, block, step - 1] * (step > 0)[:, None]
        # The share of a person's earlier rounds in which they chose each option at this step.
        habits = (chosen.cumsum(1) - chosen)[person, block, step] / (block[:, None] + 1)
        each = (np.dstack([own, repeats, habits]) for own in values.swapaxes(0, 1))
        return np.transpose([_softmax.held_out(own, option, person, train) for own in each])

    def annotate(self, trials: pd.DataFrame, values: np.ndarray, names: Names) -> dict[str, Any]:
        scores = values @ [self.greed, 1]
        own = scores[np.arange(len(trials)), :, trials["option"]]
        return per_family("shortfall", scores.max(-1) - own, names)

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

    def without_stimuli(self) -> Experiment:
        return Arms()


class Arms(Bandit):
    """People's choices among options in a row, with only the rewards that they got."""

    cost = "y"
    label = "reward"
    claims = {"Rewards rise within a block.": lambda f: f["slope_step"]}
    columns = {"block": str, "step": float, "x": float, "y": float}
    needs_stimuli = False

    def level(self, trials: pd.DataFrame) -> float:
        """Later rewards are those of options that were chosen for paying well."""
        return float(trials["y"][blocks_of(trials)[1] == 0].mean())

    def spread(self, trials: pd.DataFrame, stimuli: Stimuli) -> float:
        return float(trials["y"].std(ddof=0))

    def play(self, *_: Any, **__: Any) -> pd.DataFrame:
        raise ValueError("What the other options would have paid is not known. Give the stimuli.")

    def predict(self, trials: pd.DataFrame, stimuli: Stimuli, observers: Observers) -> Predictions:
        x = np.unique(trials["x"])
        steps = (x - x[0]) / np.diff(x).min(initial=np.inf)
        if 0 < steps[-1] < _MOST_OPTIONS and np.allclose(steps, steps.round()):
            x = np.linspace(x[0], x[-1], round(steps[-1]) + 1)  # With any that nobody chose.
        option, _, values = self._replay(trials, x, observers)
        return Predictions(values, columns={"option": option})

    def summarise(self, trials: pd.DataFrame, values: np.ndarray) -> Summary:
        regression = regress(trials[["participant", "step", "y"]], "y", ["step"])
        return Summary({"reward": trials["y"].mean()} | slopes(regression), {"reward": regression})


def _heights(trials: pd.DataFrame, stimuli: Stimuli) -> np.ndarray:
    return stimuli.y[rows_of(stimuli, trials["stimulus"])]


def _of_nulls(
    x: np.ndarray, option: np.ndarray, y: np.ndarray, baseline: float
) -> tuple[np.ndarray, np.ndarray]:
    """Their means and their doubts (people, rounds, steps, nulls, options), before each step.

    The doubt grows from the last dot, not at all, or from any dot.
    """
    shape, steps = (*y.shape, len(NULLS), len(x)), y.shape[-1]
    dots, y = x[option].reshape(-1, steps), np.nan_to_num(y).reshape(-1, steps)
    means = null_trials(dots, y, np.broadcast_to(x, (*y.shape, len(x))), baseline)
    away = np.sqrt(np.abs(dots[..., None] - x) / np.ptp(x))
    after = np.stack([away, 0 * away, np.minimum.accumulate(away, 1)], 2)
    doubts = np.pad(after[:, :-1], [(0, 0), (1, 0), (0, 0), (0, 0)])
    return means.reshape(shape), doubts.reshape(shape)
