"""The dense solver: any kernel at any x, in O(n³), with the gradient in closed form."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxcomp._kernels.covariance import Covariance
from jaxcomp._solvers.cholesky import CholeskySolver, Rooted, cached_lanes
from jaxcomp._solvers.interface import Case, Cost, Points
from jaxcomp._solvers.phased import Derivatives
from jaxcomp._support.compiler import matmul


class Pairs(NamedTuple):
    covariance: Covariance
    leaves: list[Array]  # each (n, n)
    directions: Array | None


class Dense(CholeskySolver[Pairs]):
    name = "dense"

    def suited(self, case: Case) -> "Dense":
        return self

    def cost(self, case: Case) -> Cost:
        n, layout = case.n, case.layout
        return Cost(
            bytes=8 * n**2 * (5 + 2 * len(layout.sockets) + len(layout.index)),
            lanes=cached_lanes(case),
            matrix_free=False,
            flops=(20 * n**2, 2 * n**3 / 3, 2 * n**2, n**3 / 3 + 40 * n**2),
        )

    def gram(self, covariance: Covariance, points: Points, directions: Array | None) -> Pairs:
        return Pairs(covariance, covariance.leaves(points.x[:, None], points.x[None]), directions)

    def matrix(self, gram: Pairs, points: Points) -> Array:
        seen, noise = points.seen, gram.covariance.noise(points.x) + points.known_noise
        kept = jnp.where(seen[:, None] & seen, gram.covariance.combine(gram.leaves), 0)
        return jnp.where(jnp.eye(len(seen), dtype=bool), kept + jnp.where(seen, noise, 1), kept)

    def differentiate(self, gram: Pairs, solution: Rooted, points: Points) -> Derivatives:
        (covariance, leaves, directions), x = gram, points.x
        assert directions is not None
        index, sensitivity = covariance.layout.index, solution.sensitivity(points.seen)
        # Everything is elementwise, so one reverse pass gives what multiplies each leaf.
        signal, back = jax.vjp(covariance.combine, leaves)
        (cofactors,) = back(jnp.ones_like(signal))
        units = covariance.terms(jnp.asarray(covariance.is_signal, x.dtype), leaves)
        changes = dict(zip(index.variances, units, strict=True))
        for socket, cofactor in enumerate(cofactors):
            for place in index.of(leaves=[socket]):
                changes[place] = cofactor * _leaf_slope(covariance, place, x)
        into = jnp.stack([directions[:, place] for place in changes], 1)
        noise = jax.vmap(jax.linearize(lambda v: covariance.at(v).noise(x), covariance.values)[1])(
            directions
        )
        traces = jnp.stack([jnp.sum(change * sensitivity) for change in changes.values()])
        rows = jnp.stack([matmul(change, solution.alpha) for change in changes.values()])
        level = index.level(directions)
        return Derivatives(
            matmul(into, traces)
            + matmul(noise, jnp.diagonal(sensitivity))
            + level * sensitivity.sum(),
            matmul(into, rows) + noise * solution.alpha + level[:, None] * solution.alpha.sum(),
        )


def _leaf_slope(covariance: Covariance, place: int, x: Array) -> Array:
    """The derivative of a leaf in one of its parameters."""
    entry = covariance.layout.index.entries[place]
    factor = covariance.params.factors[entry.leaf]
    own = factor[entry.name]

    def leaf(value: Array) -> Array:
        return covariance.leaf(entry.leaf, factor | {entry.name: value}, x[:, None], x[None])

    unit = jnp.ones_like(own) if not own.ndim else jnp.zeros_like(own).at[entry.column].set(1)
    return jax.jvp(leaf, (own,), (unit,))[1]
