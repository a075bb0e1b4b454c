"""What given parameters make of each point of a sequence, from the points before it.

With the points in the order seen, one Cholesky factor has it all: row t of L⁻¹y is the standardised
error at trial t, and the diagonal of L is its standard deviation.
"""

import math
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcomp._data.series import Series
from jaxcomp._fitting.objective import Objective
from jaxcomp._kernels.covariance import Covariance
from jaxcomp._kernels.layout import Layout, Structure
from jaxcomp._native.call import Request
from jaxcomp._solvers.dense import Dense
from jaxcomp._solvers.interface import Points
from jaxcomp._solvers.native import Native
from jaxcomp._solvers.triangular import inverse_root
from jaxcomp._support.compiler import matmul
from jaxcomp._support.numerics import Pytree

_ENTRIES = 1 << 18  # Of the matrices that JAX factorises at once.
_FAILED = 1e30


class Steps(NamedTuple):
    """Arrays are (draws, trials). A point that is not seen is predicted, and teaches nothing."""

    error: Array  # y less its predicted mean, with y taken as 0 where it is not seen
    variance: Array
    log_likelihood: Array  # of the points up to this one; very low if the factorisation failed


def steps_of(
    native: Native | None, layout: Layout, structure: Structure, series: Series, theta: Array
) -> Steps:
    """For one tree's draws (count, P). With no native core, it can be differentiated."""
    found = _of_many(native, layout, structure, series, theta, series.y[None])
    return Steps(*(part[0] for part in found))


def shared_steps_of(
    native: Native | None, layout: Layout, structures: Structure, series: Series, theta: Array
) -> Steps:
    """For each tree's draws. Under `vmap`, learners who differ only in y share the factors."""

    def each_tree(structures: Structure, series: Series, theta: Array, y: Array) -> Steps:
        one = partial(_of_many, native, layout)
        return jax.vmap(one, (0, None, 0, None))(structures, series._replace(y=y[0]), theta, y)

    def alone(structures: Structure, series: Series, theta: Array, y: Array) -> Steps:
        return Steps(*(part[:, 0] for part in each_tree(structures, series, theta, y[None])))

    mapped = jax.custom_batching.custom_vmap(alone)

    @mapped.def_vmap
    def _(size: int, batched: Pytree, *arguments: Pytree) -> Pytree:
        def apart() -> Steps:
            axes = jax.tree.map(lambda has_axis: 0 if has_axis else None, tuple(batched))
            return jax.vmap(alone, axes, axis_size=size)(*arguments)

        def together() -> Steps:
            return Steps(*(part.swapaxes(0, 1) for part in each_tree(*arguments)))

        if any(jax.tree.leaves(batched[:-1])) or not batched[-1]:
            return apart(), Steps._make([True] * 3)
        unseen = jnp.isnan(arguments[-1])
        return lax.cond((unseen == unseen[0]).all(), together, apart), Steps._make([True] * 3)

    arrays = jax.tree.map(jnp.asarray, (structures, series._replace(y=None), theta, series.y))
    return mapped(*arrays)


def _of_many(
    native: Native | None,
    layout: Layout,
    structure: Structure,
    series: Series,
    theta: Array,
    rows: Array,
) -> Steps:
    """With a first axis for the rows of y. They are sequences that lack the same points."""
    objective = Objective(layout, Dense(), 0, structure, series, None)  # type: ignore[arg-type]
    points, rows = objective.points, jnp.nan_to_num(rows)

    def one(theta: Array, natively: bool) -> tuple[Array, ...]:
        covariance = objective.covariance(objective.tied(theta))
        # So much noise that a point teaches nothing, and so little that its variance survives.
        size = lax.stop_gradient(jnp.sum(covariance.params.variances) + covariance.values[0])
        deafening = ~points.seen * size * jnp.finfo(size.dtype).eps ** -0.5
        own = Points(
            points.x, points.y, jnp.ones(len(points.y), bool), points.known_noise + deafening
        )
        if native and natively:
            found = native.call(covariance, own, Request(rows=rows, precisions=True))
            white, precisions = found.whitened, found.precisions
        else:
            white, precisions = _in_jax(covariance, own, rows)
        return white, precisions, deafening

    def in_jax(_: object = None) -> tuple[Array, ...]:
        together = min(max(_ENTRIES // len(points.y) ** 2, 1), len(theta))
        each = jax.checkpoint(partial(one, natively=False))
        return lax.map(each, theta, batch_size=1 << together.bit_length() - 1)

    natively = partial(jax.vmap(partial(one, natively=True)), theta)
    found = native.on_a_cpu(natively, in_jax) if native else in_jax()
    white, precisions, deafening = found[0].swapaxes(0, 1), *found[1:]
    sound = precisions[:, -1:] > 0
    white, variance = jnp.where(sound, white, 0), 1 / jnp.where(sound, precisions, 1)
    # A product is faster than a `cumsum`.
    totals = jnp.tri(len(points.y), dtype=white.dtype).T * points.seen[:, None]
    surprise = matmul(white**2 + jnp.log(2 * math.pi * variance), totals) / 2
    return Steps(
        white * jnp.sqrt(variance),
        jnp.broadcast_to(jnp.maximum(variance - deafening, 0), white.shape),
        jnp.where(sound, -surprise, -_FAILED),
    )


def _in_jax(covariance: Covariance, points: Points, rows: Array) -> tuple[Array, Array]:
    x = points.x
    matrix = covariance.signal(x[:, None], x[None]) + jnp.diag(
        covariance.noise(x) + points.known_noise
    )
    root = inverse_root(matrix)
    return matmul(rows, root), jnp.diagonal(root) ** 2
