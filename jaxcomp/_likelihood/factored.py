"""Covariances on a grid, as tables of lags: C = Σ_g (e_g e_gᵀ) ∘ T_g + diag(noise).

Terms that share their envelope factors (LIN, changepoints) form a group g, with one envelope e_g
and one Toeplitz matrix T_g. Group 0 has no envelope. This takes n exponentials, not n².
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcomp._grammar import Kernel, Kind
from jaxcomp._numerics import stored


class Factored(NamedTuple):
    tables: Array  # (groups, lags)
    envelopes: Array  # (groups - 1, n)
    noise: Array  # (n,)


class Grouping(NamedTuple):
    """A tree's structure, as boolean arrays."""

    factors: Any  # (terms, leaves): the leaves of each term
    terms: Any  # (groups, terms): the terms of each group
    envelopes: Any  # (groups - 1, leaves): the leaves of each envelope


class Bank(NamedTuple):
    """A run of leaves of one kind, which are traced and compiled as one."""

    kind: Kind
    size: int
    factors: Mapping[str, Array]  # each (size,)


class Terms(NamedTuple):
    tables: Array  # (terms, lags)
    envelopes: Array  # (groups - 1, n)
    white: Array | None  # (terms, n): the variance of the terms that are noise


def can_factor(tree: Kernel) -> bool:
    return all(leaf.kind.stationary or leaf.kind.envelope for leaf in tree.leaves)


def is_toeplitz(tree: Kernel) -> bool:
    """Whether C is a Toeplitz matrix on a full grid, plus at most one of rank one."""
    kinds = [[tree.leaves[i].kind for i in term] for term in tree.terms]
    others = [term for term in kinds if not all(kind.stationary for kind in term)]
    return len(others) <= 1 and all(kind.envelope for term in others for kind in term)


def group(tree: Kernel) -> Grouping:
    leaves = range(len(tree.leaves))
    keys = [
        None
        if any(tree.leaves[i].kind.white for i in term)
        else tuple(i for i in term if tree.leaves[i].kind.envelope)
        for term in tree.terms
    ]
    groups = list(dict.fromkeys([(), *(key for key in keys if key is not None)]))
    return Grouping(
        np.array([[i in term for i in leaves] for term in tree.terms]),
        np.array([[key == g for key in keys] for g in groups]),
        np.array([[i in g for i in leaves] for g in groups[1:]], bool).reshape(-1, len(leaves)),
    )


def build(
    banks: Sequence[Bank],
    variances: Array,
    noise: Array,
    grouping: Grouping,
    x: Array,
    lags: Array,
) -> Factored:
    """The factored covariance at x (n,). The grouping may be data: it costs no compilation."""
    values = [evaluate(bank, x, lags) for bank in banks]
    return combine(terms(banks, values, variances, grouping, len(x), len(lags)), noise, grouping)


def evaluate(bank: Bank, x: Array, lags: Array) -> Array:
    """Each leaf's envelope at x or, if it has none, its table."""

    def one(factor: Mapping[str, Array]) -> Array:
        if bank.kind.envelope is not None:
            return bank.kind.envelope(x, **factor)
        return bank.kind.covariance(lags, jnp.zeros((), x.dtype), **factor)

    return jax.vmap(one, axis_size=bank.size)(bank.factors)


def terms(
    banks: Sequence[Bank],
    values: Sequence[Array],
    variances: Array,
    grouping: Grouping,
    n: int,
    size: int,
) -> Terms:
    """The products of the banks' values, at n points and `size` lags."""
    tables = jnp.broadcast_to(variances[:, None], (len(variances), size))
    envelopes = jnp.ones((len(grouping.envelopes), n), variances.dtype)
    diagonals, first = jnp.broadcast_to(variances[:, None], (len(variances), n)), 0
    for bank, value in zip(banks, values, strict=True):
        mine, first = slice(first, first + bank.size), first + bank.size
        if bank.kind.envelope is not None:
            envelopes *= _product(grouping.envelopes[:, mine], value)
            diagonals *= _product(grouping.factors[:, mine], value**2)
        else:
            tables *= _product(grouping.factors[:, mine], value)
            diagonals *= _product(grouping.factors[:, mine], value[:, :1])
    # A term with WN in it is in no group.
    white = jnp.where(grouping.terms.any(0)[:, None], 0, diagonals)
    has_white = any(bank.kind.white for bank in banks)
    return Terms(stored(tables), stored(envelopes), stored(white) if has_white else None)


def combine(parts: Terms, noise: Array, grouping: Grouping) -> Factored:
    grouped = [jnp.where(grouping.terms[:, t, None], row, 0) for t, row in enumerate(parts.tables)]
    noise = noise if parts.white is None else noise + parts.white.sum(0)
    noise = jnp.broadcast_to(noise, parts.envelopes.shape[1:])
    return Factored(stored(sum(grouped[1:], grouped[0])), parts.envelopes, noise)


def _product(used: Array, values: Array) -> Array:
    """For each row of `used`, the product of the values that it picks."""
    picked = [jnp.where(used[:, i, None], value, 1) for i, value in enumerate(values)]
    return math.prod(picked[1:], start=picked[0])
