"""The Cholesky factorisation, and all that the solvers which form C make of it.

Every call of LAPACK in the package is in this file, and runs `one_by_one`. Derivatives are matrix
products, so no mix of `vmap` and `grad` can batch such a call.
"""

from abc import abstractmethod
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcomp._kernels.covariance import Covariance
from jaxcomp._solvers.interface import Gram, Points, Score, Solver, fold
from jaxcomp._support.compiler import apart, matmul, one_by_one, stored

_LEAF = 32  # Up to this size one LAPACK call beats splitting the matrix.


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
        if half < _LEAF:
            return matmul(root, root.T)
        # By halves, the zeros of the root and the symmetry of the result save half the work.
        right = matmul(root[:, half:], root[half:, half:].T)
        corner = matmul(root[:half], root[:half].T)
        return apart(lambda a, b: jnp.hstack([jnp.vstack([a, b[:half].T]), b]), corner, right)

    def sensitivity(self, seen: Array) -> Array:
        """The derivative of the log likelihood in C: ½ (ααᵀ − C⁻¹)."""
        alpha, kept = self.alpha, stored(seen.astype(self.alpha.dtype))
        return (alpha[:, None] * alpha - self.inverse()) * (0.5 * kept[:, None] * kept)


class CholeskySolver(Solver[Gram, Array, Rooted]):
    @abstractmethod
    def matrix(self, gram: Gram, points: Points) -> Array:
        """C, with a row and a column of the identity for each missing point."""

    def factorise(self, gram: Gram, points: Points) -> Array:
        return inverse_root(self.matrix(gram, points))

    def substitute(self, gram: Gram, factor: Array, points: Points) -> Rooted:
        white = matmul(points.y, factor)
        score = Score(jnp.sum(white**2), -2 * jnp.sum(jnp.log(jnp.diagonal(factor))))
        return Rooted(score, matmul(factor, white), factor)

    def score(self, covariance: Covariance, points: Points) -> Score:
        matrix = self.matrix(self.gram(covariance, points, None), points)
        white, diagonal = one_by_one(_whiten)(matrix, points.y)
        return Score(jnp.sum(white**2), 2 * jnp.sum(jnp.log(diagonal)))


def sum_by_lag(symmetric: Array, cells: Array | None, size: int) -> Array:
    n = len(symmetric)
    if cells is None:
        # Rows one longer than they should be slide each diagonal into a column.
        return fold(jnp.pad(jnp.triu(symmetric).ravel(), (0, n)).reshape(n, n + 1).sum(0)[:n])
    return jax.ops.segment_sum(symmetric.ravel(), jnp.abs(cells[:, None] - cells).ravel(), size)


@jax.custom_jvp
def cholesky(matrix: Array) -> Array:
    """L, with C = LLᵀ."""
    return one_by_one(_factor)(matrix)


@jax.custom_jvp
def inverse_root(matrix: Array) -> Array:
    """L⁻ᵀ."""
    looped = jax.custom_batching.sequential_vmap(partial(_root, splits=2))
    return lax.platform_dependent(matrix, cpu=looped, default=partial(_root, splits=0))


@cholesky.defjvp
def _cholesky_slope(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    lower = cholesky(*primals)
    return lower, matmul(lower, _relative_change(inverse_root(*primals), *tangents))


@inverse_root.defjvp
def _root_slope(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    root = inverse_root(*primals)
    return root, -matmul(root, _relative_change(root, *tangents).T)


def _relative_change(root: Array, change: Array) -> Array:
    """L⁻¹ dL: the lower triangle of L⁻¹ dC L⁻ᵀ, with half of its diagonal."""
    n, dtype = len(root), root.dtype
    mask = jnp.tri(n, dtype=dtype) - 0.5 * jnp.eye(n, dtype=dtype)
    return matmul(matmul(root.T, change), root) * mask


def _factor(matrix: Array) -> Array:
    # The transpose of a symmetric matrix is already in LAPACK's column order.
    return lax.linalg.cholesky(matrix.T, symmetrize_input=False)


def _whiten(matrix: Array, y: Array) -> tuple[Array, Array]:
    lower = _factor(matrix)
    white = lax.linalg.triangular_solve(lower, y[:, None], left_side=True, lower=True)
    return white[:, 0], jnp.diagonal(lower)


def _root(matrix: Array, splits: int) -> Array:
    return _invert(_factor(matrix), splits)


def _invert(lower: Array, splits: int) -> Array:
    """L⁻ᵀ. Recursive blocks move most of the work from triangular solves to matrix products."""
    n, half = len(lower), len(lower) // 2
    if n <= _LEAF or not splits:
        eye = jnp.eye(n, dtype=lower.dtype)
        return lax.linalg.triangular_solve(lower, eye, left_side=False, lower=True).T
    first = _invert(lower[:half, :half], splits - 1)
    second = _invert(lower[half:, half:], splits - 1)
    corner = matmul(matmul(first, -lower[half:, :half].T), second)
    return jnp.block([[first, corner], [jnp.zeros_like(corner.T), second]])
