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
    diagonal: bool = False,
) -> Factored:
    """The factored covariance at x (n,). The grouping may be data: it costs no compilation.

    `diagonal` promises one stationary bank, in which term i is leaf i alone.
    """
    tables = jnp.broadcast_to(variances[:, None], (len(variances), len(lags)))
    envelopes = jnp.ones((len(grouping.envelopes), len(x)), x.dtype)
    diagonals, white, first = variances[:, None], jnp.zeros((len(variances), 1), bool), 0
    for kind, size, factors in banks:
        mine, first = slice(first, first + size), first + size
        used = grouping.factors[:, mine]

        def one(factor: Mapping[str, Array], kind: Kind = kind) -> Array:
            if kind.envelope is not None:
                return kind.envelope(x, **factor)
            return kind.covariance(lags, jnp.zeros((), x.dtype), **factor)

        values = jax.vmap(one, axis_size=size)(factors)
        if kind.envelope is not None:
            envelopes *= _product(grouping.envelopes[:, mine], values)
            diagonals *= _product(used, values**2)
        else:
            tables *= values if diagonal else _product(used, values)
            diagonals *= _product(used, values[:, :1])
        if kind.white:
            white |= used.any(1, keepdims=True)
    if any(bank.kind.white for bank in banks):
        noise = noise + jnp.where(white, diagonals, 0).sum(0)
    grouped = [jnp.where(grouping.terms[:, t, None], tables[t], 0) for t in range(len(variances))]
    summed = stored(sum(grouped[1:], grouped[0]))
    return Factored(summed, stored(envelopes), jnp.broadcast_to(noise, x.shape))


def _product(used: Array, values: Array) -> Array:
    """For each row of `used`, the product of the values that it picks."""
    picked = [jnp.where(used[:, i, None], value, 1) for i, value in enumerate(values)]
    return math.prod(picked[1:], start=picked[0])
