"""Between tables of lags and dense matrices, for points on a grid.

`cells` gives each point's place on a grid with gaps or repeats, and is None for a full grid.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcomp._likelihood.common import apart, fold, matmul
from jaxcomp._likelihood.factored import Factored
from jaxcomp._numerics import stored


def spread(table: Array, cells: Array | None) -> Array:
    """A table as an (n, n) matrix."""
    if cells is None:
        n = len(table)
        mirrored = apart(lambda t: jnp.concatenate([t[:0:-1], t]), table)
        return _windows(mirrored, n - 1 - _range(n), n)
    lags = jnp.abs(cells[:, None] - cells)
    return table.at[lags].get(mode="promise_in_bounds", wrap_negative_indices=False)


def matrix(cov: Factored, cells: Array | None, seen: Array) -> Array:
    with jax.named_scope("gram"):
        # As `dense.assemble`, but the envelopes do the masking, which is twice as fast.
        envelopes = [
            stored(jnp.where(seen, e, 0)) for e in (jnp.ones_like(cov.noise), *cov.envelopes)
        ]
        pairs = zip(envelopes, cov.tables, strict=True)
        first, *rest = (e[:, None] * e * spread(table, cells) for e, table in pairs)
        signal, place = sum(rest, first), _range(len(seen))
        return signal + jnp.where(place[:, None] == place, stored(jnp.where(seen, cov.noise, 1)), 0)


def lag_sums(symmetric: Array, cells: Array | None, size: int) -> Array:
    """The sum of a symmetric matrix's entries at each lag."""
    n = len(symmetric)
    if cells is None:
        # Rows one longer than they should be slide each diagonal into a column.
        upper = jnp.where(_range(n)[:, None] <= _range(n), symmetric, 0)
        return fold(jnp.pad(upper.ravel(), (0, n)).reshape(n, n + 1).sum(0)[:n])
    lags = jnp.abs(cells[:, None] - cells)
    return jax.ops.segment_sum(symmetric.ravel(), lags.ravel(), size)


def pull_back(cov: Factored, group: int, sensitivity: Array, cells: Array | None) -> list[Array]:
    """From a derivative in the matrix, those in a group's table and, past group 0, envelope."""
    table = cov.tables[group]
    if not group:
        return [lag_sums(sensitivity, cells, len(table))]
    envelope = cov.envelopes[group - 1]
    return [
        lag_sums(sensitivity * envelope[:, None] * envelope, cells, len(table)),
        2 * matmul(sensitivity * spread(table, cells), envelope),
    ]


def push_forward(
    cov: Factored, group: int, jacobian: Factored, alpha: Array, cells: Array | None
) -> Array:
    """A group's part of (∂C/∂θ_i) α, for each parameter."""
    if not group:
        return _times(jacobian.tables[:, 0], alpha, cells)
    envelope, slopes = cov.envelopes[group - 1], jacobian.envelopes[:, group - 1]
    part = spread(cov.tables[group], cells)
    inner = _times(jacobian.tables[:, group], envelope * alpha, cells) + matmul(
        slopes * alpha, part
    )
    return envelope * inner + slopes * matmul(part, envelope * alpha)


def _times(tables: Array, v: Array, cells: Array | None) -> Array:
    """T v for the T of each table: lag k meets the values k cells before and after."""
    size = tables.shape[1]
    line = v if cells is None else jnp.zeros(size, v.dtype).at[cells].add(v)
    line = apart(lambda a: jnp.pad(jnp.stack([a, a[::-1]]), ((0, 0), (0, size))), line)
    places = _range(size) if cells is None else cells
    around = _windows(line[0], places, size) + _windows(line[1], size - 1 - places, size)
    return matmul(around, jnp.where(_range(size) == 0, 0.5 * tables, tables).T).T


def _range(n: int) -> Array:
    return jnp.arange(n, dtype=jnp.int32)


def _windows(line: Array, starts: Array, size: int) -> Array:
    """line[start : start + size] for each start: rows are copied whole, not entry by entry."""
    numbers = lax.GatherDimensionNumbers((1,), (), (0,))
    return lax.gather(line, starts[:, None], numbers, (size,), mode="promise_in_bounds")
