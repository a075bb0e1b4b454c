"""The dense core: a Cholesky factorisation, and the gradient in closed form."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcomp._likelihood.common import Score, apart, matmul, one_by_one
from jaxcomp._numerics import stored

_LEAF = 32  # Up to this size one LAPACK call beats splitting the matrix.


class Solution(NamedTuple):
    score: Score
    alpha: Array  # C⁻¹y
    root: Array  # upper triangular, with C⁻¹ = root rootᵀ

    def inverse(self) -> Array:
        root, half = self.root, len(self.root) // 2
        if half < _LEAF:
            return matmul(root, root.T)
        # By halves, the zeros of the root and the symmetry of the result save half the work.
        right = matmul(root[:, half:], root[half:, half:].T)
        corner = matmul(root[:half], root[:half].T)
        return apart(lambda a, b: jnp.hstack([jnp.vstack([a, b[:half].T]), b]), corner, right)

    def information(self, rows: Array) -> Array:
        """rows C⁻¹ rowsᵀ."""
        white = matmul(rows, self.root)
        return matmul(white, white.T)


def assemble(signal: Array, noise: Array, seen: Array) -> Array:
    """C, with a row and column of the identity for each missing point."""
    eye = jnp.eye(len(seen), dtype=bool)
    kept = jnp.where(seen[:, None] & seen, signal, 0)
    return jnp.where(eye, kept + jnp.where(seen, noise, 1), kept)


def cholesky(matrix: Array) -> Array:
    # The transpose of a symmetric matrix is already in LAPACK's column order.
    return lax.linalg.cholesky(matrix.T, symmetrize_input=False)


def solve_lower(lower: Array, columns: Array) -> Array:
    return lax.linalg.triangular_solve(lower, columns, left_side=True, lower=True)


def score(matrix: Array, y: Array) -> Score:
    with jax.named_scope("cholesky"):
        white, diagonal = one_by_one(_whiten)(matrix, y)
    return Score(jnp.sum(white**2), 2 * jnp.sum(jnp.log(diagonal)))


def solve(matrix: Array, y: Array) -> Solution:
    return substitute(inverse_root(matrix), y)


def substitute(root: Array, y: Array) -> Solution:
    with jax.named_scope("solves"):
        white = matmul(y, root)
        total = Score(jnp.sum(white**2), -2 * jnp.sum(jnp.log(jnp.diagonal(root))))
        return Solution(total, matmul(root, white), root)


def sensitivity(solution: Solution, seen: Array) -> Array:
    """The derivative of the log likelihood in C: ½ (ααᵀ − C⁻¹)."""
    alpha, kept = solution.alpha, stored(seen.astype(solution.alpha.dtype))
    return (alpha[:, None] * alpha - solution.inverse()) * (0.5 * kept[:, None] * kept)


def inverse_root(matrix: Array) -> Array:
    """The transposed inverse of the Cholesky factor."""
    with jax.named_scope("cholesky"):
        return lax.platform_dependent(
            matrix,
            cpu=jax.custom_batching.sequential_vmap(lambda m: _invert(cholesky(m), splits=2)),
            default=lambda m: _invert(cholesky(m), splits=0),
        )


def _whiten(matrix: Array, y: Array) -> tuple[Array, Array]:
    lower = cholesky(matrix)
    return solve_lower(lower, y[:, None])[:, 0], jnp.diagonal(lower)


def _invert(lower: Array, splits: int) -> Array:
    """L⁻ᵀ. Recursive blocks move most of the work from triangular solves to matrix products."""
    n, half = len(lower), len(lower) // 2
    if n <= _LEAF or not splits:
        eye = jnp.eye(n, dtype=lower.dtype)
        return lax.linalg.triangular_solve(lower, eye, left_side=False, lower=True).T
    first, second = (
        _invert(lower[:half, :half], splits - 1),
        _invert(lower[half:, half:], splits - 1),
    )
    corner = matmul(matmul(first, -lower[half:, :half].T), second)
    return jnp.block([[first, corner], [jnp.zeros_like(corner.T), second]])
