"""A covariance as a list of modes: K(x₁, x₂) = Σ e(x₁) e(x₂) Re(amplitude × exp(−rate |x₁ − x₂|)).

Each mode has the envelope e of its term's group. Like the structure, the list is data: each term
takes as many places as its size beside the noise calls for.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcomp._grammar.trees import Kernel
from jaxcomp._kernels.covariance import Covariance
from jaxcomp._kernels.expansions import EXPANSIONS, Expansion, Factor
from jaxcomp._kernels.layout import Layout

_LOOSER = 3.0 ** np.arange(32)  # Tolerances that are tried in turn, until the modes have room.


class Allotment(NamedTuple):
    """Which mode is at each place. The mean is one more term, after the others."""

    used: Array  # how many places
    excess: Array  # the error, over the tolerance
    term: Array  # (places,)
    weight: Array  # 2 for a mode that stands for its conjugate too, and 0 at an empty place
    choice: Array  # (sockets, places): the index of the count of the socket's modes
    mode: Array  # (sockets, places)


def count_modes(tree: Kernel, most: bool = False) -> int:
    """The places that a tree and its mean usually take, or the most that they can."""
    own = [EXPANSIONS.get(leaf.kind.name) for leaf in tree.leaves]
    counts = [1 if e is None else e.counts[-1] if most else e.usual for e in own]
    return 1 + sum((math.prod(counts[i] for i in term) + 1) // 2 for term in tree.terms)


def allot(covariance: Covariance, allowed: Array, span: Array, n: int, places: int) -> Allotment:
    """The fewest modes that keep each term (terms,) within the error `allowed` a variance of 1."""
    covariance = jax.lax.stop_gradient(covariance)
    layout, factors = covariance.layout, _with_mean(covariance.structure.factors, False)
    live = jnp.append(covariance.is_signal, covariance.level > 0)
    bars, excess = _LOOSER[:, None] * jnp.append(allowed, 1), jnp.ones(())
    choices, counts = ([jnp.full((0, *bars.shape), fill, jnp.int32)] for fill in (0, 1))
    for run, expansion, factor in _expanded(layout, covariance.values):
        errors = jax.vmap(expansion.errors, (0, None, None))(factor, span, n)
        enough = (errors[:, None, None] <= bars[..., None]).at[..., -1].set(True)
        has = factors[:, run.start : run.stop].T[:, None]
        excess = jnp.maximum(excess, jnp.max(has * live * errors[:, -1:, None] / bars[0]))
        choices.append(jnp.where(has, enough.argmax(-1), 0).astype(jnp.int32))
        counts.append(jnp.where(has, jnp.asarray(expansion.counts, jnp.int32)[choices[-1]], 1))
    choice, count = jnp.concatenate(choices), jnp.concatenate(counts)  # (sockets, bars, terms)
    sizes = live * jnp.minimum(count.astype(allowed.dtype).prod(0), 1e6).astype(jnp.int32)
    bar = (((sizes + 1) // 2).sum(1) <= places).at[-1].set(True).argmax()
    choice, count, size = choice[:, bar], count[:, bar], sizes[bar]
    ends, place = jnp.cumsum((size + 1) // 2), jnp.arange(places)
    term = jnp.sum(place[:, None] >= ends[:-1], 1)
    within = place - (ends - (size + 1) // 2)[term]
    weight = jnp.where(place < ends[-1], 2 - (2 * within + 1 == size[term]), 0)
    # A term's modes are numbered with one digit for each socket.
    digits = within // (jnp.cumprod(count, 0) // count)[:, term] % count[:, term]
    excess = jnp.maximum(excess, jnp.asarray(_LOOSER)[bar])
    return Allotment(ends[-1], excess, term, weight, choice[:, term], digits)


def modes_of(covariance: Covariance, allotment: Allotment) -> Array:
    """(4, places): the real and imaginary parts of the amplitudes, then those of the rates."""
    term, first = allotment.term, 0
    amplitude = jnp.append(covariance.params.variances, covariance.level)[term] + 0j
    rate, factors = jnp.zeros_like(amplitude), _with_mean(covariance.structure.factors, False)
    for run, expansion, factor in _expanded(covariance.layout, covariance.values):
        own, has = slice(first, first := first + len(run)), factors[term, run.start : run.stop].T
        amplitudes, rates = jax.vmap(expansion.modes)(
            factor, allotment.choice[own], allotment.mode[own]
        )
        amplitude *= math.prod(jnp.where(has, amplitudes, 1))
        rate += jnp.where(has, rates, 0).sum(0)
    amplitude *= allotment.weight
    return jnp.stack([amplitude.real, amplitude.imag, abs(rate.real), rate.imag])


def groups_of(covariance: Covariance, allotment: Allotment) -> Array:
    """(groups, places): 1 at the group of each mode."""
    groups = covariance.structure.groups
    own = _with_mean(groups.T, np.arange(len(groups)) == 0)[allotment.term]
    return own.T.astype(covariance.values.dtype)


def _expanded(layout: Layout, values: Array) -> list[tuple[range, Expansion, Factor]]:
    """The runs of sockets that vary with the lag, with their parameters (sockets,)."""
    found = []
    for run in layout.runs:
        if (kind := layout.sockets[run.start].kind).name in EXPANSIONS:
            names = (name for name, _ in kind.parameters)
            factor = dict(zip(names, layout.index.run(values, run).T, strict=True))
            found.append((run, EXPANSIONS[kind.name], factor))
    return found


def _with_mean(rows: Array, row: np.ndarray | bool) -> Array:
    return jnp.vstack([rows, np.broadcast_to(row, rows.shape[1:])])
