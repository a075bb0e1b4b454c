"""Every call of LAPACK in the package.

Each runs `one_by_one`. Derivatives are matrix products, so no mix of `vmap` and `grad` can batch
such a call.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcomp._support.compiler import looped_under_vmap, matmul, one_by_one

LEAF = 32  # Up to this size one LAPACK call beats splitting the matrix.


def whiten(matrix: Array, y: Array) -> tuple[Array, Array]:
    """L⁻¹y, and the diagonal of L."""
    return one_by_one(_whiten)(matrix, y)


@jax.custom_jvp
def cholesky(matrix: Array) -> Array:
    """L, with C = LLᵀ."""
    return one_by_one(_factor)(matrix)


@jax.custom_jvp
def inverse_root(matrix: Array) -> Array:
    """L⁻ᵀ."""
    looped = looped_under_vmap(partial(_root, splits=2))
    return lax.platform_dependent(matrix, cpu=looped, default=partial(_root, splits=0))


def substituted(lower: Array, columns: Array) -> Array:
    """L⁻¹ times a matrix."""
    return one_by_one(_substituted)(lower, columns)


def negative_part(matrix: Array) -> Array:
    """The least that makes a symmetric matrix positive semi-definite, when added to it."""
    sizes, axes = one_by_one(_eigenpairs)(matrix)
    return matmul(axes * jnp.maximum(-sizes, 0), axes.T)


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


def _eigenpairs(matrix: Array) -> tuple[Array, Array]:
    return jnp.linalg.eigh(matrix)


def _factor(matrix: Array) -> Array:
    # The transpose of a symmetric matrix is already in LAPACK's column order.
    return lax.linalg.cholesky(matrix.T, symmetrize_input=False)


def _substituted(lower: Array, columns: Array) -> Array:
    return lax.linalg.triangular_solve(lower, columns, left_side=True, lower=True)


def _whiten(matrix: Array, y: Array) -> tuple[Array, Array]:
    lower = _factor(matrix)
    return _substituted(lower, y[:, None])[:, 0], jnp.diagonal(lower)


def _root(matrix: Array, splits: int) -> Array:
    return _invert(_factor(matrix), splits)


def _invert(lower: Array, splits: int) -> Array:
    """L⁻ᵀ. Recursive blocks move most of the work from triangular solves to matrix products."""
    n, half = len(lower), len(lower) // 2
    if n <= LEAF or not splits:
        eye = jnp.eye(n, dtype=lower.dtype)
        return lax.linalg.triangular_solve(lower, eye, left_side=False, lower=True).T
    first = _invert(lower[:half, :half], splits - 1)
    second = _invert(lower[half:, half:], splits - 1)
    corner = matmul(matmul(first, -lower[half:, :half].T), second)
    return jnp.block([[first, corner], [jnp.zeros_like(corner.T), second]])
