"""Posteriors of whole batches of fits, in the data's units."""

from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import sequential_vmap

from jaxcomp._fits import Fits
from jaxcomp._fitting import batch, chunks, devices, programs
from jaxcomp._fitting.programs import Lanes, Program
from jaxcomp._fitting.runner import Job, Runner
from jaxcomp._likelihood import dense
from jaxcomp._numerics import stored
from jaxcomp._process import Posterior, condition
from jaxcomp._search import as_jobs

_NEGLIGIBLE = 1e-12  # A candidate of less weight is left out of an average.


class Prediction(NamedTuple):
    """The posterior at some points."""

    mean: np.ndarray
    std: np.ndarray  # of a new observation
    function_std: np.ndarray  # of the function itself, without the noise

    @property
    def variance(self) -> np.ndarray:
        return self.std**2

    @property
    def function_variance(self) -> np.ndarray:
        return self.function_std**2


def predict_each(fits: Fits, x_new: np.ndarray, wanted: np.ndarray | None = None) -> Prediction:
    """Each slot's posterior (batch, slots, m) at x_new (batch, m, columns).

    It is NaN where there is no fit, and where `wanted` (batch, slots) is false.
    """
    live = np.isfinite(fits.log_likelihood) & (True if wanted is None else wanted)
    m = x_new.shape[1]
    result = np.full((3, *live.shape, m), np.nan)
    dtype = devices.widest_dtype()
    layouts = fits.layouts
    with devices.computing(dtype):
        for piece in batch.pieces(chunks.survey(fits.data, grids=False)):
            data = fits.data.rows(piece.rows)
            chunk = chunks.prepare(data, piece.shape, fits.settings.center, dtype, False)
            runner = Runner(chunk, layouts, dtype, piece.size)
            found = as_jobs(fits, chunk, piece.rows, live[piece.rows])
            jobs, slots = [job for job, _ in found], [where for _, where in found]
            # Each block factorises again, which costs less than its solves once it has n points.
            block = 32 if m <= 32 else max(256, piece.shape.n)
            shift, scale = (part[:, None] for part in chunk.table.frame)
            for part in chunks.blocks(m, block):
                new = (x_new[piece.rows, part] - shift) / scale
                new = np.pad(new, [(0, 0), (0, block - new.shape[1]), (0, 0)], mode="edge")
                blank = Posterior(*np.full((3, part.stop - part.start), np.nan))
                blanks = partial(_whatever_the_job, blank)
                outputs = runner.run(_posteriors, jobs, runner.program, blanks, new)
                for job, where, (mean, function, total) in zip(jobs, slots, outputs, strict=True):
                    scaled = np.stack([mean, np.sqrt(total), np.sqrt(function)])[:, :, 0]
                    scaled *= chunk.y_scale[job.rows, None]
                    result[:, piece.rows[job.rows], where, part] = scaled
    result[0] += fits.mean[:, None, None]
    return Prediction(*result)


def predict(fits: Fits, x_new: np.ndarray, weights: np.ndarray) -> Prediction:
    """The mean and spread (batch, m) of the mixture of the slots, under `weights`."""
    result = np.full((3, *x_new.shape[:2]), np.nan)
    per_series = max(1, weights.shape[1] * x_new.shape[1])
    for rows in chunks.blocks(len(fits), max(1, (1 << 24) // per_series)):
        wanted = weights[rows] > _NEGLIGIBLE
        each = predict_each(fits.rows(np.arange(len(fits))[rows]), x_new[rows], wanted)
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


def _whatever_the_job(blank: Posterior, job: Job) -> Posterior:
    return blank


def _solve(matrix: Array, y: Array, cross: Array, prior: Array, noise: Array) -> Posterior:
    return condition(matrix, y).predict(cross, prior, noise)


def _posteriors(program: Program, tables: Any, lanes: Lanes, count: Array) -> Posterior:
    table, points = tables

    def one(lane: Lanes) -> Posterior:
        model, theta = program.model(table, lane)._replace(jitter=0.0), lane.theta
        x, y, n = model.series.x, model.series.y, len(model.series.y)
        # Old and new points go through the kernels together, which halves what is compiled.
        both = jnp.concatenate([x, points[lane.series]])
        rows = stored(model.signal(theta, model.leaves(theta, x[:, None], both[None])))
        prior = model.signal(theta, model.leaves(theta, both, both))
        noise = stored(model.noise(theta, both))
        matrix = dense.assemble(rows[:, :n], noise[:n] + model.series.known_noise, ~jnp.isnan(y))
        parts = matrix, y, rows[:, n:], prior[n:], noise[n:]
        # One matrix at a time on a CPU, where batched LAPACK calls can deadlock.
        return lax.platform_dependent(*parts, cpu=sequential_vmap(_solve), default=_solve)

    return programs.in_blocks(one, lanes, count, program.width)
