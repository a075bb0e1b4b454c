"""Covariances on a grid, as tables of lags: C = Σ_g (e_g e_gᵀ) ∘ T_g + diag(noise).

Terms that share their envelope factors (LIN, changepoints) form a group g, with one envelope e_g
and one Toeplitz matrix T_g. Group 0 has no envelope. This takes n exponentials, not n².
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcomp._grammar import Kernel, Kind


class Factored(NamedTuple):
    tables: Array  # (groups, lags)
    envelopes: Array  # (groups - 1, n)
    noise: Array  # (n,)


class Grouping(NamedTuple):
    """A tree's structure, as boolean arrays."""

    factors: Any  # (terms, leaves): the leaves of each term
    terms: Any  # (groups, terms): the terms of each group
    envelopes: Any  # (groups - 1, leaves): the leaves of each envelope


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
    kinds: Sequence[Kind],
    factors: Sequence[Mapping[str, Array]],
    variances: Array,
    noise: Array,
    grouping: Grouping,
    x: Array,
    lags: Array,
) -> Factored:
    """The factored covariance at x (n,). The grouping may be data: it costs no compilation."""
    tables = jnp.broadcast_to(variances[:, None], (len(variances), len(lags)))
    envelopes = jnp.ones((len(grouping.envelopes), len(x)), x.dtype)
    diagonals = variances[:, None]
    for index, (kind, factor) in enumerate(zip(kinds, factors, strict=True)):
        used = grouping.factors[:, index, None]
        if kind.envelope is not None:
            value = kind.envelope(x, **factor)
            envelopes *= jnp.where(grouping.envelopes[:, index, None], value, 1)
            diagonals *= jnp.where(used, value**2, 1)
        else:
            value = kind.covariance(lags, jnp.zeros((), x.dtype), **factor)
            tables *= jnp.where(used, value, 1)
            diagonals *= jnp.where(used, value[0], 1)
    if white := [index for index, kind in enumerate(kinds) if kind.white]:
        is_white = grouping.factors[:, np.array(white)].any(1, keepdims=True)
        noise = noise + jnp.where(is_white, diagonals, 0).sum(0)
    grouped = [jnp.where(grouping.terms[:, t, None], tables[t], 0) for t in range(len(variances))]
    return Factored(sum(grouped[1:], grouped[0]), envelopes, jnp.broadcast_to(noise, x.shape))
