"""Posteriors of whole batches of fits, in the data's units."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxcomp._fitting.objective import Objective
from jaxcomp._records.fits import Fits
from jaxcomp._runtime import devices
from jaxcomp._search.chunks import Chunk, Job, cut
from jaxcomp._search.placing import as_tasks
from jaxcomp._search.tasks import Lane, Task, run
from jaxcomp._solvers.conditioning import Posterior
from jaxcomp._support.numerics import power_of_two, slices

_MOST_SKEW = 2  # A mean over its median.


class Prediction(NamedTuple):
    """The posterior at some points.

    Attributes:
        mean: of the function, and so of a new observation.
        std: of a new observation.
        function_std: of the function itself, without the noise.

    Examples:
        >>> mean, std, function_std = result.predict([1961.0, 1961.5])
        >>> std > function_std
        array([ True,  True])
    """

    mean: np.ndarray
    std: np.ndarray
    function_std: np.ndarray

    @property
    def variance(self) -> np.ndarray:
        """The variance of a new observation.

        Examples:
            >>> jc.Prediction(mean=0.0, std=5.0, function_std=3.0).variance
            25.0
        """
        return self.std**2

    @property
    def function_variance(self) -> np.ndarray:
        """The variance of the function itself, without the noise.

        Examples:
            >>> jc.Prediction(mean=0.0, std=5.0, function_std=3.0).function_variance
            9.0
        """
        return self.function_std**2


def predict_each(fits: Fits, x_new: np.ndarray, wanted: np.ndarray | None = None) -> Prediction:
    """Each slot's posterior (batch, slots, m) at x_new (batch, m, columns).

    It is NaN where there is no fit, and where `wanted` (batch, slots) is false.
    """
    live = np.isfinite(fits.log_likelihood) & (True if wanted is None else wanted)
    m = x_new.shape[1]
    result = np.full((3, *live.shape, m), np.nan)
    settings = replace(fits.settings, dtype=devices.widest_dtype())
    with devices.computing(settings.dtype):
        for chunk in cut(Job(fits.trees, settings, fits.columns), fits.modelled, grids=False):
            found = as_tasks(chunk, fits, live)
            if settings.criterion == "evidence":
                found = [(_with_doubt(chunk, fits, task, slots), slots) for task, slots in found]
            # Each slice factorises again, which costs less than its solves once it has n points.
            size = 32 if m <= 32 else max(256, min(chunk.shape.n, max(1024, 2 * power_of_two(m))))
            shift, scale = (part[:, None] for part in chunk.series.frame)
            for part in slices(m, size):
                new = (x_new[chunk.places, part] - shift) / scale
                blank = Posterior(*np.full((3, new.shape[1]), np.nan))
                new = np.pad(new, [(0, 0), (0, size - new.shape[1]), (0, 0)], mode="edge")
                outputs = run(_posterior, chunk, [task for task, _ in found], blank, new)
                for (task, slots), output in zip(found, outputs, strict=True):
                    mean, function, total = _over_parameters(output)
                    scaled = np.stack([mean, np.sqrt(total), np.sqrt(function)])
                    scaled *= chunk.heights.scale[task.rows, None]
                    result[:, chunk.places[task.rows], slots, part] = scaled
    result[0] += fits.mean[:, None, None]
    return Prediction(*result)


def predict(fits: Fits, x_new: np.ndarray, weights: np.ndarray) -> Prediction:
    """The mean and spread (batch, m) of the mixture of the slots, under `weights`."""
    result = np.full((3, *x_new.shape[:2]), np.nan)
    per_series = max(1, weights.shape[1] * x_new.shape[1])
    for rows in slices(len(fits), max(1, (1 << 24) // per_series)):
        some = fits.rows(rows)
        each = predict_each(some, x_new[rows], worthwhile(some, weights[rows]))
        result[:, rows] = mix(in_users_units(some, each), weights[rows])
    return Prediction(*result)


def worthwhile(fits: Fits, weights: np.ndarray, least: float = 1e-12) -> np.ndarray:
    """The slots that have enough weight to be in an average."""
    if fits.settings.criterion == "evidence":  # There each takes many lanes.
        return weights > 1e-4
    # On a log scale, less weight than this could still run away with the mean.
    return weights > np.where(fits.logs, 1e-6, least)[:, None]


def in_users_units(fits: Fits, each: Prediction) -> Prediction:
    """The moments (batch, slots, m) of y, where the fits are of its logarithm.

    The function is then the level about which observations scatter. A wide log-normal's mean is set
    by a tail that no data have shown, so it is held in where the search itself chose the logarithm.
    """
    if not fits.logs.any():
        return each
    with np.errstate(over="ignore", invalid="ignore"):
        level = np.exp(each.mean + each.variance / 2)
        stds = [level * np.sqrt(np.expm1(std**2)) for std in each[1:]]
        chosen = ~np.isnan(fits.shift)[:, None, None]
        level = np.where(chosen, np.minimum(level, _MOST_SKEW * np.exp(each.mean)), level)
        mean = level - np.nan_to_num(fits.shift)[:, None, None]
    return Prediction(*np.where(fits.logs[:, None, None], [mean, *stds], each))


def mix(each: Prediction, weights: np.ndarray) -> Prediction:
    """The moments of a mixture, from its parts (..., slots, m). Parts that are NaN are left out."""
    share = np.where(np.isnan(each.mean), 0, weights[..., None])
    total = share.sum(-2, keepdims=True)
    share = share / np.where(total > 0, total, np.nan)
    mean = (share * np.nan_to_num(each.mean)).sum(-2)
    spread = (each.mean - mean[..., None, :]) ** 2
    stds = (np.sqrt((share * np.nan_to_num(spread + std**2)).sum(-2)) for std in each[1:])
    return Prediction(mean, *stds)


def _with_doubt(chunk: Chunk, fits: Fits, task: Task, slots: np.ndarray) -> Task:
    """The mode, then a standard deviation forward along each axis of the doubt, then back."""
    size = task.theta.shape[-1]
    axes = fits.spread[chunk.places[task.rows], slots, :size, :size].transpose(0, 2, 1)
    moves = np.where(axes.any(-1, keepdims=True), axes, np.nan)
    sides = chunk.within_limits(
        task.tree, task.rows, task.theta, np.concatenate([moves, -moves], 1)
    )
    return task._replace(theta=np.concatenate([task.theta, sides], 1))


def _over_parameters(each: Posterior) -> tuple[np.ndarray, ...]:
    """The mode's mean, and its variances with the doubt, from the starts of `_with_doubt`.

    Along each axis the mean is taken as linear, and the logarithm of a variance as a parabola.
    """
    mean, *variances = map(np.asarray, each)
    # The mode's mean is what is reported, so the spread is measured about it.
    spread = np.nansum((mean[:, 1:] - mean[:, :1]) ** 2, 1) / 2
    with np.errstate(invalid="ignore", divide="ignore"):
        ratios = [sum(np.split(v[:, 1:] / v[:, :1], 2, 1)) / 2 for v in variances]
        growths = [np.exp(np.nansum(np.log(np.clip(r, 0.5, 2)), 1)) for r in ratios]
    function, noise = variances[0][:, 0] * growths[0], (variances[1] - variances[0])[:, 0]
    total = np.maximum(variances[1][:, 0] * growths[1], function + noise)
    return mean[:, 0], function + spread, total + spread


def _posterior(objective: Objective, lane: Lane) -> Posterior:
    known = objective.solver.condition(objective.covariance(lane.theta), objective.points)
    return known.predict(objective.inputs(lane.extra))
