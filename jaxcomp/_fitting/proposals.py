"""Starts of a fixed shape, for a traced search: from a tree's fit, its rivals' and scans."""

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcomp._fitting.periods import Peaks
from jaxcomp._grammar.trees import Kernel
from jaxcomp._kernels.layout import enclosing, pack
from jaxcomp._kernels.params import index_of
from jaxcomp._kernels.roles import (
    CYCLIC,
    LENGTH,
    NOISE,
    OFF,
    ROLES,
    SHAPE,
    STIFF,
    VARIANCE,
    Role,
    Scales,
)
from jaxcomp._support.numerics import Either

DONORS, OWN, POOLED = 3, 3, 3  # Rivals' fits, and peaks from its own scan and from all, for a tree.
_RATIOS = (2, 1 / 2, 3, 1 / 3)
_NUDGES = (-0.4, 0.4)
_GUESSES = 7


class Traits(NamedTuple):
    """What each coordinate of each tree is: (trees, P)."""

    role: Either  # its number in ROLES; −1 for padding
    column: Either
    position: Either  # in the layout's flat vector
    gene: Either  # Coordinates of one gene mean the same in different trees.
    cycle: Either  # which of the tree's cycles it belongs to, or is the variance of; −1 if none
    beside: Either  # the same, for the other factors of a cycle's term
    bare: Either  # whether it is the variance of a term of one leaf

    def has(self, *roles: Role) -> Array:
        return jnp.isin(self.role, np.array([list(ROLES.values()).index(role) for role in roles]))


@cache
def traits_of(trees: Sequence[Kernel], columns: int) -> Traits:
    layout = enclosing(trees, columns)
    genes: dict[bytes | int, int] = {}
    table = np.zeros((len(Traits._fields), len(trees), layout.parameters), np.int32)
    table[:] = np.array(Traits(-1, 0, 0, -1, -1, -1, 0))[:, None, None]
    for number, tree in enumerate(trees):
        structure = layout.unpack(np.asarray(pack(layout, tree)))
        cycles = [i for i, leaf in enumerate(tree.leaves) if leaf.seeks_cycle]
        for place, entry in enumerate(index_of(tree, columns).entries):
            position = structure.places.tolist().index(place)
            terms = [t for k, t in enumerate(tree.terms) if k == entry.term or entry.leaf in t]
            near = next((k for k, i in enumerate(cycles) if any(i in t for t in terms)), -1)
            own = cycles.index(entry.leaf) if entry.leaf in cycles else -1 if entry.name else near
            key = structure.factors[entry.term].tobytes() if entry.term >= 0 else position
            table[:, number, place] = Traits(
                role=list(ROLES.values()).index(entry.role),
                column=entry.column,
                position=position,
                gene=genes.setdefault(key, len(genes)),
                cycle=own,
                beside=near if own < 0 else -1,
                bare=entry.term >= 0 and len(tree.terms[entry.term]) == 1,
            )
    return Traits(*table)


def guess(traits: Traits, spacing: Array, turn: int, theta: Array) -> Array:
    """θ with each parameter whose role has starts of its own at one of them."""
    for role in ROLES.values():
        if listed := role.starts(Scales(spacing[traits.column])):
            theta = jnp.where(traits.has(role), listed[turn % len(listed)], theta)
    return theta


def first(traits: Traits, spacing: Array) -> Array:
    """Where a tree's search begins: stiff curves, and terms that share the variance."""
    neutral = jnp.asarray([role.neutral for role in ROLES.values()], spacing.dtype)[traits.role]
    theta = jnp.where(traits.has(LENGTH), STIFF, guess(traits, spacing, 0, neutral))
    return jnp.where(traits.has(NOISE), -1.5, jnp.where(traits.has(VARIANCE), -0.7, theta))


def background(traits: Traits, theta: Array, cycle: Array) -> Array:
    """The fit with one cycle flattened into the noise, for a scan to find it afresh."""
    mine, noise = traits.cycle == cycle, traits.has(NOISE)
    variance = mine & traits.has(VARIANCE)
    lost = jnp.max(jnp.where(variance, jnp.minimum(theta, 0), OFF)) - 2
    theta = jnp.where(noise, jnp.logaddexp(theta, lost), theta)
    theta = jnp.where(variance & (traits.bare > 0), OFF, theta)
    return jnp.where(mine & traits.has(SHAPE), 3, theta)


def inherit(traits: Traits, theta: Array, genes: Array, donor: Array) -> Array:
    """The fit with all that a rival has in common with it taken from the rival."""
    same = (traits.gene[:, None] == genes) & (genes >= 0)
    return _revived(traits, jnp.where(same.any(1), jnp.sum(jnp.where(same, donor, 0), 1), theta))


def propose(
    traits: Traits,
    spacing: Array,
    theta: Array,
    inherited: Array,
    peaks: Peaks,
    cycle: Array,
    turn: Array,
) -> Array:
    """Starts (starts, P), with the likeliest kinds in front. `inherited` is (DONORS, P)."""
    mine, base = traits.cycle == cycle, _revived(traits, theta)
    rate, shape = mine & traits.has(*CYCLIC), mine & traits.has(SHAPE)
    lengths, noise = traits.has(LENGTH), traits.has(NOISE)
    beside, bare = traits.beside == cycle, mine & traits.has(VARIANCE) & (traits.bare > 0)

    def at_peak(start: Array, k: int, stiff: bool) -> Array:
        start = jnp.where(rate, peaks.frequency[k], jnp.where(shape, peaks.log_shape[k], start))
        start = jnp.where(bare, jnp.maximum(peaks.log_variance[k], -1.5 if stiff else OFF), start)
        several = jnp.log((2.5 if stiff else 0.7) / peaks.frequency[k])
        start = jnp.where(
            lengths & (beside | stiff), jnp.maximum(start, jnp.where(beside, several, STIFF)), start
        )
        # A tree with no cycle spends the start on its other parameters.
        return jnp.where(
            rate.any(), start, guess(traits, spacing, k + stiff, jnp.where(noise, -2.0 - k, start))
        )

    def guessed(k: int) -> Array:
        start = guess(traits, spacing, k, base)
        # Lines and curves take turns, so that one can move while the other stays good.
        still = traits.has(SHAPE) | (lengths & rate.any() & ((k + turn) % 2 == 1))
        return jnp.where(still, base, jnp.where(noise, base - k % 2, start))

    sharper = jnp.where(shape, jnp.minimum(base - 0.3, -0.7), base)
    starts = [inherited[0], at_peak(base, 0, False), at_peak(base, OWN, True), *inherited[1:]]
    starts += [at_peak(base, k, stiff) for k in range(OWN + POOLED) for stiff in (False, True)]
    del starts[DONORS + 2 + 2 * OWN + 1], starts[DONORS + 2]
    for ratio in _RATIOS:
        moved = jnp.where(shape, jnp.maximum(jnp.minimum(base, 0.5) + math.log(ratio), -0.8), base)
        starts.append(jnp.where(rate, base * ratio, moved))
    starts += [jnp.where(rate, base + nudge / (1 + turn % 2), sharper) for nudge in _NUDGES]
    # A cycle that barely repeats can stand in for a curve.
    starts.append(jnp.where(rate, 1.55 + 0.2 * (turn % 4), sharper))
    return jnp.stack([*starts, *map(guessed, range(_GUESSES))])


def _revived(traits: Traits, theta: Array) -> Array:
    """With no term so far below the noise that it could not come back."""
    noise = jnp.sum(jnp.where(traits.has(NOISE), theta, 0))
    return jnp.where(traits.has(VARIANCE), jnp.maximum(theta, noise - 2), theta)
