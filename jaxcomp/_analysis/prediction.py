"""Posteriors of whole batches of fits, in the data's units."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxcomp._analysis.bounds import bounds
from jaxcomp._analysis.drawn import Drawn, predicting
from jaxcomp._analysis.driven import columns_at, required_at
from jaxcomp._fitting.objective import Objective
from jaxcomp._records.fits import Fits
from jaxcomp._runtime import devices
from jaxcomp._search.chunks import Job, cut
from jaxcomp._search.placing import as_tasks
from jaxcomp._search.tasks import Lane, run
from jaxcomp._solvers.conditioning import Posterior
from jaxcomp._support.numerics import power_of_two, slices

_MOST_SKEW = 2  # A mean over its median.
_NODES = 48
_NEVER = 2  # Standard deviations from which a bound would move a mean by under 0.01 of one.
_SERIES, _POINTS = 256, 1 << 14  # The most in a piece: series, and points over all of them.


class Prediction(NamedTuple):
    """The posterior at some points.

    Attributes:
        mean: of the function, and so of a new observation.
        std: of a new observation, with a typical error bar if the data had those.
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


class Piece(NamedTuple):
    """What each draw predicts, for some series at some of the points."""

    rows: slice
    points: slice
    drawn: Drawn
    each: Prediction  # (series, draws, points)

    def pooled(self, slots: int) -> Prediction:
        """The moments (series, slots, points) of each slot's draws."""
        owned = self.drawn.shares[:, None] * (
            self.drawn.slots[:, None] == np.arange(slots)[:, None]
        )
        owned = owned * ~np.isnan(self.each.mean).any(2)[:, None]
        total = owned.sum(2, keepdims=True)
        owned, each = owned / np.where(total > 0, total, 1), np.nan_to_num(self.each)
        mean = owned @ each[0]
        gaps = each[0] - np.take_along_axis(mean, self.drawn.slots[..., None], 1)
        stds = np.sqrt(owned @ (each[1:] ** 2 + gaps**2))
        return Prediction(*np.where(total > 0, [mean, *stds], np.nan))


def in_pieces(
    fits: Fits, x_new: np.ndarray, wanted: np.ndarray | None = None, drivers: bool = True
) -> Iterator[Piece]:
    """For x_new (batch, m, columns) and the `wanted` (batch, slots), in bounded memory.

    Without the `drivers`, those are at their averages.
    """
    wanted = np.ones_like(fits.status, bool) if wanted is None else wanted
    if drivers and fits.driven:
        required_at(fits, x_new)
    for rows in slices(len(fits), max(1, min(_SERIES, _POINTS // max(x_new.shape[1], 1)))):
        some, new = fits.rows(rows), x_new[rows]
        drawn = predicting(some, wanted[rows])
        new = np.concatenate([new, columns_at(some, new)], -1) if drivers else new
        for points in slices(x_new.shape[1], _POINTS):
            yield Piece(rows, points, drawn, _at_parameters(drawn.fits, new[:, points]))


def predict_each(
    fits: Fits, x_new: np.ndarray, wanted: np.ndarray | None = None, drivers: bool = True
) -> Prediction:
    """Each slot's posterior (batch, slots, m). It is NaN where no fit is there or wanted."""
    result = np.full((3, *fits.status.shape, x_new.shape[1]), np.nan)
    for piece in in_pieces(fits, x_new, wanted, drivers):
        result[:, piece.rows, :, piece.points] = piece.pooled(fits.status.shape[1])
    return Prediction(*result)


def typical_error(fits: Fits) -> np.ndarray:
    """The error bar (batch,) that a new observation is taken to have, on the modelled scale."""
    _, y, errors, *_ = fits.modelled
    if errors is None:
        return np.zeros(len(fits))
    return np.ma.median(np.ma.array(errors, mask=np.isnan(y)), 1).filled(0)


def _at_parameters(fits: Fits, x_new: np.ndarray) -> Prediction:
    """The same for the parameters in each slot, taken as known. Basis columns follow those of x."""
    live, m = np.isfinite(fits.log_likelihood), x_new.shape[1]
    result = np.full((3, *live.shape, m), np.nan)
    settings = replace(fits.settings, dtype=devices.widest_dtype())
    with devices.computing(settings.dtype):
        for chunk in cut(Job(fits.trees, settings, fits.columns), fits.modelled, grids=False):
            found = as_tasks(chunk, fits, live)
            # Each slice factorises again, which costs less than its solves once it has n points.
            size = 32 if m <= 32 else max(256, min(chunk.shape.n, max(1024, 2 * power_of_two(m))))
            shift, scale = (part[:, None] for part in chunk.series.frame)
            for part in slices(m, size):
                new, basis = np.split(x_new[chunk.places, part], [fits.columns], -1)
                new = np.concatenate([(new - shift) / scale, basis], -1)
                blank = Posterior(*np.full((3, new.shape[1]), np.nan))
                new = np.pad(new, [(0, 0), (0, size - new.shape[1]), (0, 0)], mode="edge")
                outputs = run(_posterior, chunk, [task for task, _ in found], blank, new)
                for (task, slots), output in zip(found, outputs, strict=True):
                    mean, function, total = np.asarray(output)[:, :, 0]
                    scaled = np.stack([mean, np.sqrt(total), np.sqrt(function)])
                    scaled *= chunk.heights.scale[task.rows, None]
                    result[:, chunk.places[task.rows], slots, part] = scaled
    result[0] += fits.mean[:, None, None]
    result[1] = np.hypot(result[1], typical_error(fits)[:, None, None])
    return Prediction(*result)


def predict(fits: Fits, x_new: np.ndarray, weights: np.ndarray) -> Prediction:
    """The mean and spread (batch, m) of the mixture of the slots, under `weights`."""
    result = np.full((3, *x_new.shape[:2]), np.nan)
    per_series = max(1, weights.shape[1] * x_new.shape[1])
    for rows in slices(len(fits), max(1, (1 << 24) // per_series)):
        some = fits.rows(rows)
        each = predict_each(some, x_new[rows], worthwhile(some, weights[rows]))
        result[:, rows] = mix(in_users_units(some, x_new[rows], each), weights[rows])
    return Prediction(*result)


def worthwhile(fits: Fits, weights: np.ndarray, least: float = 1e-12) -> np.ndarray:
    """The slots that have enough weight to be in an average."""
    if fits.settings.criterion == "evidence":  # There each takes many lanes.
        return weights > 1e-4
    # On a log scale, less weight than this could still run away with the mean.
    return weights > np.where(fits.logs, 1e-6, least)[:, None]


def in_users_units(fits: Fits, x_new: np.ndarray, each: Prediction) -> Prediction:
    """The moments (batch, slots, m) of y itself within its bounds, by Gauss–Hermite quadrature.

    Under a logarithm the function is the level about which observations scatter. A wide
    log-normal's mean is set by a tail that no data have shown, so it is held in where the search
    itself chose the logarithm.
    """
    low, high = bounds(fits, x_new)[:, :, None]
    reach = _NEVER * each.std
    moved = fits.logs[:, None, None] | (each.mean - reach < low) | (each.mean + reach > high)
    moved &= (fits.logs | np.nan_to_num(fits.data.y).any(1))[:, None, None]  # 0 alone predicts 0.
    if not moved.any():
        return each
    nodes, shares = np.polynomial.hermite_e.hermegauss(_NODES)
    median, shares = np.clip(fits.to_y(each.mean), low, high), shares / shares.sum()

    def moments(mean: np.ndarray, std: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        first, second = np.zeros((2, *mean.shape))
        for node, share in zip(nodes, shares, strict=True):
            gap = np.clip(fits.to_y(mean + std * node), low, high) - median
            first, second = first + share * gap, second + share * gap**2
        return median + first, np.sqrt(np.maximum(second - first**2, 0))

    floor, ceiling = fits.edges.T[..., None, None]
    logs = ~np.isnan(floor) & np.isnan(ceiling)
    mean, std = moments(each.mean, each.std)
    level = each.mean + logs * (each.variance - each.function_variance) / 2
    most = np.where(logs & (not fits.labels.log), floor + _MOST_SKEW * (median - floor), np.inf)
    found = np.minimum(mean, most), std, moments(level, each.function_std)[1]
    return Prediction(*np.where(moved, found, each))


def mix(each: Prediction, weights: np.ndarray) -> Prediction:
    """The moments of a mixture, from its parts (..., slots, m). Parts that are NaN are left out."""
    share = np.where(np.isnan(each.mean), 0, weights[..., None])
    total = share.sum(-2, keepdims=True)
    share = share / np.where(total > 0, total, np.nan)
    mean = (share * np.nan_to_num(each.mean)).sum(-2)
    spread = (each.mean - mean[..., None, :]) ** 2
    stds = (np.sqrt((share * np.nan_to_num(spread + std**2)).sum(-2)) for std in each[1:])
    return Prediction(mean, *stds)


def _posterior(objective: Objective, lane: Lane) -> Posterior:
    known = objective.solver.condition(objective.covariance(lane.theta), objective.points)
    new, basis = jnp.split(lane.extra, [objective.layout.columns], 1)
    return known.predict(objective.inputs(new), basis.T if basis.size else None)
