"""Covariances on a grid, as tables of lags: C = Σ_g (e_g e_gᵀ) ∘ T_g + diag(noise).

Each group g of terms has one envelope e_g and one Toeplitz matrix T_g. Group 0 has no envelope.
This takes n exponentials, not n².
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcomp._kernels.covariance import Covariance
from jaxcomp._kernels.layout import Layout
from jaxcomp._support.compiler import matmul


class Tables(NamedTuple):
    """A covariance or, with one more axis in front, its derivatives."""

    lags: Array  # (groups, cells)
    envelopes: Array  # (groups - 1, n)
    noise: Array  # (n,)


class _Terms(NamedTuple):
    """Each term at a variance of 1."""

    lags: Array  # (terms, cells)
    envelopes: Array  # (groups - 1, n)
    white: Array | None  # (terms, n): the diagonal of the terms that are noise


def can_tabulate(layout: Layout) -> bool:
    return all(socket.kind.stationary or socket.kind.envelope for socket in layout.sockets)


def tabulate(
    covariance: Covariance, x: Array, lags: Array, directions: Array | None = None
) -> tuple[Tables, Tables | None]:
    """The covariance at x (n,), and its derivatives along any `directions` (P, values).

    Forward mode would carry every direction through every product. But a direction moves one leaf
    at most, so it moves each term that has the leaf by the term times the leaf's logarithmic
    derivative.
    """
    layout, structure, index = covariance.layout, covariance.structure, covariance.layout.index
    evaluators = [partial(_evaluate, layout, run, x, lags) for run in layout.runs]
    rows = [index.run(covariance.values, run) for run in layout.runs]
    if directions is None:
        values = [evaluate(own) for evaluate, own in zip(evaluators, rows, strict=True)]
        return _sum(covariance, _multiply(covariance, values, len(x), len(lags))), None
    # Standing in for a leaf's zeros, this cancels between the term and the derivative.
    tiny, values, moved = float(jnp.finfo(x.dtype).tiny) ** (1 / 3), [], []
    of_lags, of_envelope = (jnp.zeros((len(directions), len(a)), x.dtype) for a in (lags, x))
    for run, evaluate, own in zip(layout.runs, evaluators, rows, strict=True):
        value, push = jax.linearize(evaluate, own)
        values.append(jnp.where(jnp.abs(value) < tiny, tiny, value))
        moves = index.run(directions, run)  # (P, leaves, parameters)
        moved.append(jnp.any(moves != 0, -1))
        for k, unit in enumerate(np.eye(own.shape[1], dtype=x.dtype)):
            logarithmic = _mix(moves[..., k], push(jnp.broadcast_to(unit, own.shape)) / values[-1])
            if layout.sockets[run.start].kind.envelope is None:
                of_lags += logarithmic
            else:
                of_envelope += logarithmic
    terms = _multiply(covariance, values, len(x), len(lags))
    change = index.unflatten(directions)
    leaf = jnp.concatenate(moved, 1).astype(x.dtype)  # (P, sockets)
    inside = matmul(leaf, structure.factors.T.astype(x.dtype)) * covariance.params.variances
    enveloped = matmul(leaf, structure.envelopes.T.astype(x.dtype))

    def by_group(weights: Array) -> Array:
        return _mix(weights[:, None] * structure.groups, terms.lags)

    of_level = _plain_group(layout, index.level(directions))
    of_noise = jnp.broadcast_to(change.noise_variance[:, None], of_envelope.shape)
    if terms.white is not None:
        of_diagonal = 2 * of_envelope + of_lags[:, :1]
        of_noise += _mix(change.variances, terms.white) + of_diagonal * _mix(inside, terms.white)
    return _sum(covariance, terms), Tables(
        by_group(change.variances) + of_lags[:, None] * by_group(inside) + of_level,
        enveloped[..., None] * of_envelope[:, None] * terms.envelopes,
        of_noise,
    )


def _evaluate(layout: Layout, run: range, x: Array, lags: Array, rows: Array) -> Array:
    """For each leaf of a run, its envelope at x or, if it has none, its table."""
    kind = layout.sockets[run.start].kind

    def one(row: Array) -> Array:
        factor = {name: row[k] for k, (name, _) in enumerate(kind.parameters)}
        if kind.envelope is not None:
            return kind.envelope(x, **factor)
        return kind.covariance(lags, jnp.zeros((), x.dtype), **factor)

    return jax.vmap(one)(rows)


def _multiply(covariance: Covariance, values: Sequence[Array], n: int, cells: int) -> _Terms:
    layout, structure, dtype = covariance.layout, covariance.structure, covariance.values.dtype
    lags, diagonals = (jnp.ones((layout.terms, size), dtype) for size in (cells, n))
    envelopes = jnp.ones((layout.groups - 1, n), dtype)
    for run, value in zip(layout.runs, values, strict=True):
        factors = structure.factors[:, run.start : run.stop]
        if layout.sockets[run.start].kind.envelope is not None:
            envelopes *= _product(structure.envelopes[:, run.start : run.stop], value)
            diagonals *= _product(factors, value**2)
        else:
            lags *= _product(factors, value)
            diagonals *= _product(factors, value[:, :1])
    white = jnp.where(covariance.is_signal[:, None], 0, diagonals)
    has_white = any(socket.kind.white for socket in layout.sockets)
    return _Terms(lags, envelopes, white if has_white else None)


def _sum(covariance: Covariance, terms: _Terms) -> Tables:
    variances, _, noise = covariance.params
    noise = noise if terms.white is None else noise + _mix(variances, terms.white)
    lags = _mix(variances * covariance.structure.groups, terms.lags)
    lags += _plain_group(covariance.layout, covariance.level)
    return Tables(lags, terms.envelopes, jnp.broadcast_to(noise, terms.envelopes.shape[1:]))


def _plain_group(layout: Layout, level: Array) -> Array:
    """A constant, as the tables (..., groups, 1) of which it is in group 0."""
    return jnp.where(np.arange(layout.groups)[:, None] == 0, level[..., None, None], 0)


def _product(used: Array, values: Array) -> Array:
    """For each row of `used`, the product of the values that it picks."""
    picked = [jnp.where(used[:, i, None], value, 1) for i, value in enumerate(values)]
    return math.prod(picked[1:], start=picked[0])


def _mix(weights: Array, rows: Array) -> Array:
    """weights @ rows, for so few rows that one fused loop beats a call of a library."""
    parts = [weights[..., i, None] * row for i, row in enumerate(rows)]
    return sum(parts[1:], parts[0])
