"""Between tables of lags and dense matrices, for points on a grid.

`cells` gives each point's place on a grid with gaps or repeats, and is None for a full grid.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcomp._likelihood import dense
from jaxcomp._likelihood.common import fold, matmul
from jaxcomp._likelihood.factored import Factored
from jaxcomp._numerics import stored


def spread(cov: Factored, cells: Array | None) -> list[Array]:
    """Each group's table as an (n, n) matrix."""
    n = len(cov.noise)
    with jax.named_scope("gram"):
        if cells is None:
            mirrored = (jnp.concatenate([table[:0:-1], table]) for table in cov.tables)
            return [_windows(both, n - 1 - _range(n), n) for both in mirrored]
        lags = jnp.abs(cells[:, None] - cells)
        return [
            table.at[lags].get(mode="promise_in_bounds", wrap_negative_indices=False)
            for table in cov.tables
        ]


def matrix(cov: Factored, parts: list[Array], seen: Array) -> Array:
    """C, from the matrices of `spread`."""
    with jax.named_scope("gram"):
        scaled = (e[:, None] * e * part for e, part in zip(cov.envelopes, parts[1:], strict=True))
        return dense.assemble(sum(scaled, parts[0]), cov.noise, seen)


def lag_sums(symmetric: Array, cells: Array | None, size: int) -> Array:
    """The sum of a symmetric matrix's entries at each lag."""
    n = len(symmetric)
    if cells is None:
        # Rows one longer than they should be slide each diagonal into a column.
        upper = jnp.where(_range(n)[:, None] <= _range(n), symmetric, 0)
        return fold(jnp.pad(upper.ravel(), (0, n)).reshape(n, n + 1).sum(0)[:n])
    lags = jnp.abs(cells[:, None] - cells)
    return jax.ops.segment_sum(symmetric.ravel(), lags.ravel(), size)


def pull_back(
    cov: Factored, parts: list[Array], sensitivity: Array, cells: Array | None
) -> Factored:
    """From a derivative in the matrix, the derivative in its factored form."""
    size = cov.tables.shape[1]
    tables, envelopes = [lag_sums(sensitivity, cells, size)], []
    for part, envelope in zip(parts[1:], cov.envelopes, strict=True):
        tables.append(lag_sums(sensitivity * envelope[:, None] * envelope, cells, size))
        envelopes.append(2 * matmul(sensitivity * part, envelope))
    shaped = jnp.array(envelopes, cov.envelopes.dtype).reshape(cov.envelopes.shape)
    return Factored(jnp.stack(tables), shaped, jnp.diagonal(sensitivity))


def push_forward(
    cov: Factored,
    parts: list[Array],
    jacobian: Factored,
    moving: Array,
    alpha: Array,
    cells: Array | None,
) -> Array:
    """(∂C/∂θ_i) α for each parameter. `moving` (k, parameters) picks the envelopes'."""
    size = cov.tables.shape[1]

    def times(tables: Array, v: Array) -> Array:
        """T v for the T of each table: lag k meets the values k cells before and after."""
        line = v if cells is None else jnp.zeros(size, v.dtype).at[cells].add(v)
        line, lags = jnp.pad(line, (size, size)), _range(size)
        around = _windows(line, size + lags, size) + _windows(line, size - lags, size)
        product = matmul(jnp.where(lags == 0, 0.5 * tables, tables), around)
        return product if cells is None else product[:, cells]

    rows = jacobian.noise * alpha + times(jacobian.tables[:, 0], alpha)
    for g, (part, envelope) in enumerate(zip(parts[1:], cov.envelopes, strict=True)):
        rows += envelope * times(jacobian.tables[:, g + 1], envelope * alpha)
        slopes = matmul(moving, jacobian.envelopes[:, g])
        products = matmul(jnp.vstack([envelope, slopes]) * alpha, part)
        rows += matmul(moving.T, slopes * products[0] + envelope * products[1:])
    return rows


def _range(n: int) -> Array:
    return jnp.arange(n, dtype=jnp.int32)


def _windows(line: Array, starts: Array, size: int) -> Array:
    """line[start : start + size] for each start: rows are copied whole, not entry by entry."""
    numbers = lax.GatherDimensionNumbers((1,), (), (0,))
    return lax.gather(stored(line), starts[:, None], numbers, (size,), mode="promise_in_bounds")
