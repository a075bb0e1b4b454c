"""All that the solvers which form C make of its Cholesky factor."""

from abc import abstractmethod
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxcomp._solvers import triangular
from jaxcomp._solvers.interface import Case, Points, Score
from jaxcomp._solvers.phased import Gram, Phased
from jaxcomp._support.compiler import matmul
from jaxcomp._support.numerics import fold, power_of_two


class Rooted(NamedTuple):
    """A `Solution` that holds the inverse of the factor."""

    score: Score
    alpha: Array
    root: Array  # L⁻ᵀ, so that C⁻¹ = root rootᵀ

    def whiten(self, rows: Array) -> Array:
        return matmul(rows, self.root)

    def information(self, rows: Array) -> Array:
        white = self.whiten(rows)
        return matmul(white, white.T)

    def lag_sums(self, weights: Array, cells: Array | None, size: int) -> Array:
        return sum_by_lag(self.inverse() * weights[:, None] * weights, cells, size)

    def inverse(self) -> Array:
        root, half = self.root, len(self.root) // 2
        if half < triangular.LEAF:
            return matmul(root, root.T)
        # By halves, the zeros of the root and the symmetry of the result save half the work.
        right = matmul(root[:, half:], root[half:, half:].T)
        corner = matmul(root[:half], root[:half].T)
        return jnp.hstack([jnp.vstack([corner, right[:half].T]), right])

    def sensitivity(self, seen: Array) -> Array:
        """The derivative of the log likelihood in C: ½ (ααᵀ − C⁻¹)."""
        alpha, kept = self.alpha, seen.astype(self.alpha.dtype)
        return (alpha[:, None] * alpha - self.inverse()) * (0.5 * kept[:, None] * kept)


class CholeskySolver(Phased[Gram, Array, Rooted]):
    @abstractmethod
    def matrix(self, gram: Gram, points: Points) -> Array:
        """C, with a row and a column of the identity for each missing point."""

    def factorise(self, gram: Gram, points: Points) -> Array:
        return triangular.inverse_root(self.matrix(gram, points))

    def substitute(self, gram: Gram, factor: Array, points: Points) -> Rooted:
        white = matmul(points.y, factor)
        score = Score(jnp.sum(white**2), -2 * jnp.sum(jnp.log(jnp.diagonal(factor))))
        return Rooted(score, matmul(factor, white), factor)

    def score(self, gram: Gram, points: Points) -> Score:
        if points.basis is not None:
            return super().score(gram, points)
        white, diagonal = triangular.whiten(self.matrix(gram, points), points.y)
        return Score(jnp.sum(white**2), 2 * jnp.sum(jnp.log(diagonal)))


def cached_lanes(case: Case) -> int:
    """How many lanes' matrices a core's cache holds."""
    return min(16, power_of_two(8192 // case.n**2))


def sum_by_lag(symmetric: Array, cells: Array | None, size: int) -> Array:
    n = len(symmetric)
    if cells is None:
        # Rows one longer than they should be slide each diagonal into a column.
        return fold(jnp.pad(jnp.triu(symmetric).ravel(), (0, n)).reshape(n, n + 1).sum(0)[:n])
    return jax.ops.segment_sum(symmetric.ravel(), jnp.abs(cells[:, None] - cells).ravel(), size)
