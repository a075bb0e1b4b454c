"""Experiment 3: draw a function through noisy dots, and on beyond them."""

from collections import defaultdict
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

import jaxcomp as jc
from jaxcomp.experiments._comparison import distance_likelihood, folds
from jaxcomp.experiments._drawings import bezier, drawing_distance
from jaxcomp.experiments._families import FAMILIES
from jaxcomp.experiments._nulls import null_curves
from jaxcomp.experiments._observers import Observers
from jaxcomp.experiments._panels import COLOURS
from jaxcomp.experiments._prior import draw
from jaxcomp.experiments._stimuli import Stimuli, rows_of, stack_ragged
from jaxcomp.experiments._study import (
    Experiment,
    Names,
    Plan,
    Predictions,
    Summary,
    lead,
    means,
    per_family,
    trial_table,
)
from jaxcomp.experiments._tables import refuse_rows

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_WIDTH, _HEIGHT = 100.0, 25.0  # The canvas, and the typical size of a function on it.
_POINTS = 201  # Curves are compared at this many x across the canvas.
_CLICKS = slice(None, None, 2)  # Enough for four clicks in the shortest cycle of the prior.
_PUBLISHED = ("compositional", "spectral", "rbf")


class Drawing(Experiment):
    title = "Drawing a function through dots"
    participants = 36
    noise = 0.2
    response_model = (
        "101 clicks along the observer's mean; noise is the standard deviation of a click, as a "
        "share of the means' typical spread."
    )
    published = per_family("seen", [58.33, 86.96, 55.8], _PUBLISHED) | per_family(
        "unseen", [83.91, 110.45, 97.9], _PUBLISHED
    )
    claims = {
        "Among the dots, drawings are nearer the compositional mean than the spectral.": (
            lambda f: f["seen_spectral"] - f["seen_compositional"]
        ),
        "Beyond the dots, drawings are nearest the compositional mean.": (
            lambda f: lead(f, "unseen", -1)
        ),
    }
    by_construction = tuple(claims)
    columns = {
        "stimulus": str,
        "left": float,
        "right": float,
        "drawn_x": list[float],
        "drawn_y": list[float],
    }
    has_lists = True
    same_units = False

    def design(self, plan: Plan) -> tuple[pd.DataFrame, Stimuli]:
        if stimuli := plan.stimuli:
            rows = plan.shuffled(len(stimuli))
            left, last = np.nanmin(stimuli.x, 1), np.nanmax(stimuli.x, 1)
            right = left + (last - left) / (1 - plan.rng.uniform(0.05, 0.5, len(stimuli)))
            return trial_table(stimuli, rows, left=left[rows], right=right[rows]), stimuli
        size, fewest, most = (8, 40, 60) if plan.quick else (50, 100, 200)
        count = size * plan.lists
        dots, unseen = plan.rng.integers(fewest, most + 1, count), plan.rng.uniform(5, 50, count)
        x = stack_ragged([np.linspace(0, _WIDTH - u, n) for u, n in zip(unseen, dots, strict=True)])
        noise = np.sqrt(plan.rng.uniform(0, 25, count)) / _HEIGHT
        drawn = draw(jc.COMPOSITIONS, x, count, plan.prior, noise, plan.rng)
        stimuli = Stimuli(drawn.x, _HEIGHT * drawn.y, drawn.labels)
        rows = plan.shuffled(size) + plan.list_offsets(size)
        return trial_table(stimuli, rows, left=0.0, right=_WIDTH), stimuli

    def predict(self, trials: pd.DataFrame, stimuli: Stimuli, observers: Observers) -> Predictions:
        right = trials["right"]
        refuse_rows(right <= trials["left"], right, "responses", "a number above `left`")
        keys = np.column_stack([rows_of(stimuli, trials["stimulus"]), trials["left"], right])
        _, first, trial = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        shown, x = stimuli[keys[first, 0].astype(int)], _canvas(trials)[first]
        curves = observers.fit(shown.x, shown.y).complete(x)
        curves = np.hstack([curves, null_curves(shown.x, shown.y, x)])
        seen = (x >= np.nanmin(shown.x, 1)[:, None]) & (x <= np.nanmax(shown.x, 1)[:, None])
        # The last axis holds the mean, and whether that x lies among the dots.
        return Predictions(np.stack(np.broadcast_arrays(curves, seen[:, None]), -1)[trial])

    def respond(
        self, trials: pd.DataFrame, own: np.ndarray, noise: float, rng: np.random.Generator
    ) -> pd.DataFrame:
        mean = own[..., 0]
        spread = mean.std(1).mean() or 1
        clicks = rng.normal(mean[:, _CLICKS], noise * spread).round(4 - int(np.log10(spread)))
        return trials.assign(drawn_x=_canvas(trials)[:, _CLICKS].tolist(), drawn_y=clicks.tolist())

    def likelihood(self, trials: pd.DataFrame, values: np.ndarray) -> np.ndarray:
        distance = drawing_distance(_curves(trials)[:, None], values[..., 0])
        return distance_likelihood(distance, folds(trials["participant"]))

    def annotate(self, trials: pd.DataFrame, values: np.ndarray, names: Names) -> dict[str, Any]:
        curves, (mean, seen) = _curves(trials)[:, None], np.moveaxis(values, -1, 0)
        inside, outside = (drawing_distance(curves, mean, seen == part) for part in (1, 0))
        return per_family("seen", inside, names) | per_family("unseen", outside, names)

    def summarise(self, trials: pd.DataFrame, values: np.ndarray) -> Summary:
        return Summary(means(trials, "seen") | means(trials, "unseen"))

    def plot(
        self, ax: "Axes", trials: pd.DataFrame, stimuli: Stimuli, predictions: Predictions
    ) -> None:
        first = trials.iloc[:1]
        dots, x = stimuli[rows_of(stimuli, first["stimulus"])], _canvas(first)[0]
        ax.plot(dots.x[0], dots.y[0], ".", color="0.6", label="dots")
        for family, mean in zip(FAMILIES, predictions.values[0, ..., 0], strict=False):
            ax.plot(x, mean, color=COLOURS[family], label=family)
        ax.plot(x, _curves(first)[0], "k--", linewidth=1, label="drawing")
        ax.set(title="The first trial", xlabel="x", ylabel="y")
        ax.legend(ncols=2)


def _canvas(trials: pd.DataFrame) -> np.ndarray:
    return np.linspace(trials["left"], trials["right"], _POINTS, axis=1)


def _curves(trials: pd.DataFrame) -> np.ndarray:
    """Each drawing across its canvas."""
    curves, strokes, alike = _canvas(trials), trials["drawn_y"].to_numpy(), defaultdict(list)
    uneven = trials["drawn_x"].map(len) != trials["drawn_y"].map(len)
    refuse_rows(uneven, trials["drawn_y"], "responses", "one y for each of `drawn_x`")
    for row, (x, *canvas) in enumerate(trials[["drawn_x", "left", "right"]].to_numpy()):
        alike[tuple(x), *canvas].append(row)
    for (x, *_), rows in alike.items():
        if len(set(x)) > 1:
            curves[rows] = bezier(x, strokes[rows].tolist(), curves[rows[0]])
        else:
            curves[rows] = np.nan
    empty = np.isnan(curves).all(1)
    refuse_rows(empty, trials["drawn_x"], "responses", "a stroke between `left` and `right`")
    return curves
