"""Posteriors of whole batches of fits, in the data's units."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxcomp._gp.conditioning import Conditioned, Posterior
from jaxcomp._records.fits import Fits
from jaxcomp._runtime import devices
from jaxcomp._search import chunks
from jaxcomp._search.placing import as_tasks
from jaxcomp._search.programs import Lane, Plan, lanewise
from jaxcomp._search.repeat import layouts_of
from jaxcomp._search.runner import Runner
from jaxcomp._support.numerics import slices

_NEGLIGIBLE = 1e-12  # A candidate of less weight is left out of an average.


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
    settings, layouts = replace(fits.settings, dtype=devices.widest_dtype()), layouts_of(fits)
    with devices.computing(settings.dtype):
        for chunk in chunks.cut(fits.data, chunks.survey(fits.data, grids=False), settings.center):
            runner = Runner(chunk, layouts, settings)
            found = as_tasks(runner, fits, live)
            # Each slice factorises again, which costs less than its solves once it has n points.
            size = 32 if m <= 32 else max(256, chunk.shape.n)
            shift, scale = (part[:, None] for part in chunk.series.frame)
            for part in slices(m, size):
                new = (x_new[chunk.rows, part] - shift) / scale
                blank = Posterior(*np.full((3, new.shape[1]), np.nan))
                new = np.pad(new, [(0, 0), (0, size - new.shape[1]), (0, 0)], mode="edge")
                outputs = runner.run(
                    posteriors, [t for t, _ in found], blank, extra=new, whitens=True
                )
                for (task, slots), (mean, function, total) in zip(found, outputs, strict=True):
                    scaled = np.stack([mean, np.sqrt(total), np.sqrt(function)])[:, :, 0]
                    scaled *= chunk.heights.scale[task.rows, None]
                    result[:, chunk.rows[task.rows], slots, part] = scaled
    result[0] += fits.mean[:, None, None]
    return Prediction(*result)


def predict(fits: Fits, x_new: np.ndarray, weights: np.ndarray) -> Prediction:
    """The mean and spread (batch, m) of the mixture of the slots, under `weights`."""
    result = np.full((3, *x_new.shape[:2]), np.nan)
    per_series = max(1, weights.shape[1] * x_new.shape[1])
    for rows in slices(len(fits), max(1, (1 << 24) // per_series)):
        wanted = weights[rows] > _NEGLIGIBLE
        each = predict_each(fits.rows(rows), x_new[rows], wanted)
        result[:, rows] = mix(each, weights[rows])
    return Prediction(*result)


def mix(each: Prediction, weights: np.ndarray) -> Prediction:
    """The moments of a mixture, from its parts (..., slots, m). Parts that are NaN are left out."""
    share = np.where(np.isnan(each.mean), 0, weights[..., None])
    total = share.sum(-2, keepdims=True)
    share = share / np.where(total > 0, total, np.nan)
    mean = (share * np.nan_to_num(each.mean)).sum(-2)
    spread = (each.mean - mean[..., None, :]) ** 2
    stds = (np.sqrt((share * np.nan_to_num(spread + std**2)).sum(-2)) for std in each[1:])
    return Prediction(mean, *stds)


@lanewise
def posteriors(plan: Plan, lane: Lane) -> Posterior:
    objective = plan.objective(lane)
    known = Conditioned.by(plan.solver, objective.covariance(lane.theta), objective.points)
    return known.predict(objective.inputs(lane.extra))
