"""Experiment 4: rate how predictable a function is, alone and against another."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jaxcomp.experiments._comparison import folds, rating_likelihood
from jaxcomp.experiments._nulls import null_errors
from jaxcomp.experiments._observers import Observers
from jaxcomp.experiments._panels import lines_by_kind
from jaxcomp.experiments._statistics import rank_correlation
from jaxcomp.experiments._stimuli import Stimuli, rows_of, stack_ragged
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
    standardised,
    trial_table,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_POINTS_PER_DEVIATION = 20


class Predictability(Experiment):
    title = "Judging predictability"
    participants = 50
    noise = 0.5
    response_model = (
        "A rating falls by 20 points for each standard deviation of the observer's log "
        "generalisation error; noise is in those standard deviations."
    )
    published = per_family("rating", [55.92, 37.88], KINDS) | {
        "slope_compositional": 17.44,
        "slope_n": 0.34,
    }
    claims = {
        "Compositional functions are rated more predictable.": lambda f: lead(f, "rating"),
        "Ratings rise with the number of dots.": lambda f: f["slope_n"],
        "The compositional error follows ratings best.": lambda f: lead(f, "correlation"),
    }
    by_construction = ("The compositional error follows ratings best.",)
    items = ("function", "stimulus")
    columns = {
        "task": ("rate", "compare"),
        "stimulus": str,
        "kind": KINDS,
        "n": float,
        "response": float,
    }
    has_lists = True

    def design(self, plan: Plan) -> tuple[pd.DataFrame, Stimuli]:
        functions, rng = plan.matched(), plan.rng
        count, length = functions.y.shape
        sizes = np.array([12, 16]) if plan.quick else np.arange(5, 11) * length // 10
        # A list holds one subsample of each function at each size.
        version, function, size = np.indices((plan.lists, count, len(sizes))).reshape(3, -1)
        kept = [np.sort(rng.permutation(length)[:n]) for n in sizes[size]]
        labels = functions.labels.iloc[function].reset_index(drop=True)
        names = zip(labels["stimulus"], sizes[size], version + 1, strict=True)
        stimuli = Stimuli(
            stack_ragged([functions.x[0, points] for points in kept]),
            stack_ragged([functions.y[f, p] for f, p in zip(function, kept, strict=True)]),
            labels.assign(stimulus=["{}-n{}-{}".format(*name) for name in names]),
        )
        # Every function is rated. Then pairs of unlike kind are compared, on either side.
        kinds = [np.flatnonzero(functions.labels["kind"] == kind) for kind in KINDS]
        pairs = min(map(len, kinds))
        sides = rng.permuted([kind[plan.shuffled(len(kind))[:, :pairs]] for kind in kinds], axis=0)
        rated = plan.shuffled(count)
        first, second = (np.hstack([rated, side]) * len(sizes) for side in sides)
        size = rng.integers(len(sizes), size=first.shape)
        offset = size + plan.list_offsets(count * len(sizes))
        task = np.repeat(["rate", "compare"], [count, pairs])
        versus = np.where(task == "compare", stimuli.names[second + offset], None)
        trials = trial_table(stimuli, first + offset, task=task, n=sizes[size], versus=versus)
        return trials.assign(
            function=labels["stimulus"].to_numpy()[first + offset].ravel()
        ), stimuli

    def predict(self, trials: pd.DataFrame, stimuli: Stimuli, observers: Observers) -> Predictions:
        first = rows_of(stimuli, trials["stimulus"])
        paired = (trials["task"] == "compare").to_numpy()
        second = first.copy()
        if paired.any():
            second[paired] = rows_of(stimuli, trials.reindex(columns=["versus"])["versus"][paired])
        rows, trial = np.unique([first, second], return_inverse=True)
        shown = stimuli[rows]
        x_new = np.linspace(np.nanmin(shown.x), np.nanmax(shown.x), min(200, 2 * shown.x.shape[1]))
        expected = observers.fit(shown.x, shown.y).generalisation_error(x_new)
        # A null can be exact, but no dot is held more finely than the memory noise.
        nulls = null_errors(shown.x, shown.y) + observers.memory_noise**2 + np.finfo(float).tiny
        ease = -np.log(np.hstack([expected, nulls]))
        own, other = ease[trial.reshape(2, -1)]
        return Predictions(own - paired[:, None] * other)

    def respond(
        self, trials: pd.DataFrame, own: np.ndarray, noise: float, rng: np.random.Generator
    ) -> pd.DataFrame:
        rated = (trials["task"] == "rate").to_numpy()
        signal = own / (own[rated].std() or 1)
        signal[rated] = standardised(own[rated])
        points = _POINTS_PER_DEVIATION * rng.normal(signal, noise)
        response = np.where(rated, np.clip(50 + points, 0, 100), np.clip(points, -100, 100))
        return trials.assign(response=response.round().astype(int))

    def likelihood(self, trials: pd.DataFrame, values: np.ndarray) -> np.ndarray:
        likelihood = np.empty_like(values)
        response, rater = trials["response"].to_numpy(), trials["participant"].to_numpy()
        for rows in trials.groupby("task").indices.values():
            train = folds(trials["participant"].iloc[rows])
            likelihood[rows] = rating_likelihood(values[rows], response[rows], rater[rows], train)
        return likelihood

    def annotate(self, trials: pd.DataFrame, values: np.ndarray, names: Names) -> dict[str, Any]:
        return per_family("predictability", values, names)

    def summarise(self, trials: pd.DataFrame, values: np.ndarray) -> Summary:
        rated = (trials["task"] == "rate").to_numpy()
        ratings, pairs = trials[rated], trials[~rated]
        regression = regress_on_kind(ratings, ratings["response"], ["compositional", "n"])
        ranks = [rank_correlation(ratings["response"], v) for v in values[rated].T]
        favour = pairs["response"].where(pairs["kind"] == "compositional", -pairs["response"])
        figures = per_kind("rating", ratings["response"], ratings["kind"]) | slopes(regression)
        figures |= per_family("correlation", ranks) | {"pairs_for_compositional": favour.mean()}
        return Summary(figures, {"rating": regression})

    def plot(
        self, ax: "Axes", trials: pd.DataFrame, stimuli: Stimuli, predictions: Predictions
    ) -> None:
        ratings = trials[trials["task"] == "rate"]
        lines_by_kind(ax, ratings, ratings["n"], ratings["response"])
        ax.set(title="Ratings of predictability", xlabel="dots shown", ylabel="rating")
