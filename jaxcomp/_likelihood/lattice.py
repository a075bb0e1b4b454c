"""Between tables of lags and dense matrices, for points on a grid.

`cells` gives each point's place on a grid with gaps or repeats, and is None for a full grid.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcomp._likelihood import dense
from jaxcomp._likelihood.common import (
    convolution,
    fold,
    in_every_lane,
    matmul,
    spectrum,
    toeplitz_spectrum,
)
from jaxcomp._likelihood.factored import Factored


def spread(cov: Factored, cells: Array | None) -> list[Array]:
    """Each group's table as an (n, n) matrix."""
    places = jnp.arange(len(cov.noise), dtype=jnp.int32) if cells is None else cells

    def gather(tables: Array, places: Array) -> list[Array]:
        lags = jnp.abs(places[:, None] - places)
        return [
            t.at[lags].get(mode="promise_in_bounds", wrap_negative_indices=False) for t in tables
        ]

    def fenced(tables: Array, places: Array) -> list[Array]:
        # Fused with its neighbours the gather is ten times slower, since each of the n² reads
        # recomputes the table. XLA's CPU backend drops `optimization_barrier` before it fuses,
        # but it never fuses across a conditional. A variance is never -1, so this one holds.
        always = in_every_lane(lax.stop_gradient(tables[0, 0]) != -1)
        zeros = [jnp.zeros((len(places),) * 2, tables.dtype)] * len(tables)
        return lax.cond(always, gather, lambda *_: zeros, tables, places)

    with jax.named_scope("gram"):
        return lax.platform_dependent(cov.tables, places, cpu=fenced, default=gather)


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
        skewed = jnp.pad(jnp.triu(symmetric).ravel(), (0, n)).reshape(n, n + 1)
        return fold(skewed.sum(0)[:n])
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
    cov: Factored, jacobian: Factored, moving: Array, alpha: Array, cells: Array | None
) -> Array:
    """(∂C/∂θ_i) α for each parameter, by FFT. `moving` (k, parameters) picks the envelopes'."""
    size = cov.tables.shape[1]

    def forward(v: Array) -> Array:
        if cells is not None:
            v = jnp.zeros((*v.shape[:-1], size), v.dtype).at[..., cells].add(v)
        return spectrum(v, size)

    def back(product: Array) -> Array:
        v = convolution(product, size)
        return v[..., :size] if cells is None else v[..., cells]

    envelopes = jnp.concatenate([jnp.ones_like(alpha)[None], cov.envelopes])
    weighted = forward(envelopes * alpha)
    rows = jacobian.noise * alpha
    rows += (envelopes * back(toeplitz_spectrum(jacobian.tables) * weighted)).sum(1)
    if len(moving) and len(cov.envelopes):
        slopes = jnp.tensordot(moving, jacobian.envelopes, 1, precision="highest")
        eigenvalues = toeplitz_spectrum(cov.tables[1:])
        change = slopes * back(eigenvalues * weighted[1:])
        change += cov.envelopes * back(eigenvalues * forward(slopes * alpha))
        rows += matmul(moving.T, change.sum(1))
    return rows
