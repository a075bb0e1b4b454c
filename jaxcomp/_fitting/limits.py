"""What holds a fit in: bounds, the longest step, and the prior.

A series has a table with a row for each rule, which is a role on a column under a user's bias. A
lane has a code for each of its parameters, which is a row of that table.
"""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcomp._data.series import Frame
from jaxcomp._grammar.bias import NO_BIAS, Bias, Number, Place, known
from jaxcomp._grammar.trees import Kernel
from jaxcomp._kernels.base import WN
from jaxcomp._kernels.layout import Layout, Structure
from jaxcomp._kernels.params import index_of
from jaxcomp._kernels.prior import Prior, biases
from jaxcomp._kernels.roles import CYCLIC, FAR, ROLES, Coordinate, Role, Scales, Warp
from jaxcomp._support.numerics import A, Either

HELD = 0  # The code of a parameter that stays where it starts,
FOLLOWS = 1  # and of one that shares another's value.
_FAST = 0.7  # Of the Nyquist frequency.
_SPARE = 8  # Tables grow by this many rows at a time, so that a few biases compile nothing.


class Limits(NamedTuple):
    """Of each parameter, in θ. The prior is normal in a warp of θ, or flat at a precision of 0."""

    lower: Either
    upper: Either
    cap: Either
    centre: Either
    precision: Either
    warp: Either

    def warped(self, theta: A) -> tuple[A, A]:
        """The quantity that has the normal prior, and its derivative in θ."""
        xp = theta.__array_namespace__()
        logs, tans = self.warp == Warp.LOG, self.warp == Warp.TAN
        positive, tangent = xp.where(logs, theta, 1), xp.tan(xp.where(tans, theta, 0))
        value = xp.where(logs, xp.log(positive), xp.where(tans, tangent, theta))
        return value, (1 + tangent**2) / positive

    def surprise(self, theta: A) -> A:
        """−log of the prior's density in θ, but for a constant."""
        xp, (value, slope) = theta.__array_namespace__(), self.warped(theta)
        return xp.sum(0.5 * self.precision * (value - self.centre) ** 2 - xp.log(slope), axis=-1)


class Rule(NamedTuple):
    role: Role
    column: int
    bias: Bias = NO_BIAS
    rough: bool = False


@dataclass(frozen=True, kw_only=True)
class PriorTable:
    """The rows of the table of limits, for trees made of the parts of `trees`."""

    trees: tuple[Kernel, ...]
    columns: int
    stated: Prior  # or its form, if `table` is given its numbers
    float32: bool
    prior: bool  # whether parameters have their default priors
    proper: bool = False  # whether those are the ones for an evidence

    @cached_property
    def rules(self) -> dict[Rule, int]:
        """Each with its code."""
        usual = [Rule(role, column) for column in range(self.columns) for role in ROLES.values()]
        parts = dict.fromkeys([*self.trees, *(leaf for tree in self.trees for leaf in tree.leaves)])
        found = dict.fromkeys([*usual, *(rule for tree in parts for rule in self._of(tree))])
        return {rule: code for code, rule in enumerate(found, FOLLOWS + 1)}

    def table(self, spacing: A, frame: Frame, y_scale: A, numbers: Either = ()) -> A:
        """(..., codes, the fields of Limits), for series whose spacing is (..., columns)."""
        xp, free = spacing.__array_namespace__(), (-FAR, FAR, 1, 0, 0, Warp.NONE)
        rows: list[tuple[Coordinate, ...]] = [free, free]
        rows += [self._row(rule, spacing, frame, y_scale, numbers) for rule in self.rules]
        extra = len(self.rules) - self.columns * len(ROLES)
        rows += [free] * (_SPARE - extra % _SPARE)
        cells = [xp.zeros_like(y_scale) + cell for row in rows for cell in row]
        return xp.stack(cells, axis=-1).reshape(*y_scale.shape, len(rows), len(free))

    def codes(self, tree: Kernel) -> np.ndarray:
        return _codes(self, tree)

    @cached_property
    def cycle_codes(self) -> tuple[int, ...]:
        """Those of the frequencies that are still to be found."""
        leaves = dict.fromkeys(f for tree in self.trees for f in tree.leaves if f.seeks_cycle)
        codes = (self.codes(leaf)[index_of(leaf, self.columns).of(*CYCLIC)] for leaf in leaves)
        return tuple(sorted({int(code) for own in codes for code in own}))

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash((self.trees, self.stated))

    def _of(self, tree: Kernel) -> list[Rule]:
        pairs = zip(
            index_of(tree, self.columns).entries,
            biases(self.stated, tree, self.columns),
            strict=True,
        )
        rough = [leaf.kind.rough for leaf in tree.leaves] + [False]  # The last is for no leaf.
        return [Rule(e.role, e.column, bias, rough[e.leaf]) for e, bias in pairs]

    def _row(
        self, rule: Rule, spacing: A, frame: Frame, y_scale: A, numbers: Either
    ) -> tuple[Coordinate, ...]:
        xp, (role, column, bias, rough) = spacing.__array_namespace__(), rule
        scales = Scales(spacing[..., column], self.float32, self.prior, rough)
        lower, upper = role.bounds(scales)
        normal = (
            (role.proper(scales) if self.proper else None) or role.prior if self.prior else None
        )
        centre, sd = normal or (0, math.inf)

        def number(stated: Number) -> Number:
            return numbers[stated.at] if isinstance(stated, Place) else stated

        def encoded(stated: Number) -> Array:
            value = number(stated)
            origin, unit = role.units(frame.shift[..., column], frame.scale[..., column])
            return role.transform.encode(xp, (value - origin) / (unit * y_scale**role.y_power))

        if role.warp == Warp.TAN and bias != NO_BIAS:
            lower, upper = -math.pi / 2 + 1e-6, math.pi / 2 - 1e-6
        low = None if known(bias.low) <= (-math.inf if role.located else 0) else encoded(bias.low)
        high = None if bias.high == math.inf else encoded(bias.high)
        least, most = (high, low) if role.falls else (low, high)
        # A bound of the user's replaces the usual one, and pushes the other out of its way.
        if least is not None:
            lower, upper = least, xp.maximum(upper, least + role.cap)
        if most is not None:
            lower = (
                xp.minimum(lower, most / 2 if role.warp == Warp.LOG else most - role.cap)
                if least is None
                else lower
            )
            upper = most
        if bias.family:
            middle, width = number(bias.centre), number(bias.sd)
            step = middle + width if role.located else middle * xp.exp(width)
            here, there = (role.warp.of(xp, encoded(value)) for value in (bias.centre, step))
            centre, sd = here, xp.abs(there - here)
            if not bias.bounded:  # Make room for where it peaks.
                peak = encoded(bias.centre)
                lower, upper = xp.minimum(lower, peak), xp.maximum(upper, peak)
        if bias.fixed or not (normal or bias.family):
            return lower, upper, role.cap, 0, 0, Warp.NONE
        lower = xp.maximum(lower, 1e-6) if role.warp == Warp.LOG else lower
        return lower, upper, role.cap, centre, sd**-2, role.warp


@lru_cache(maxsize=1 << 16)
def _codes(book: PriorTable, tree: Kernel) -> np.ndarray:
    index = index_of(tree, book.columns)
    codes = np.array([book.rules[rule] for rule in book._of(tree)], np.int16)
    codes[index.leaders != np.arange(len(index))] = FOLLOWS
    if tree == WN:  # Noise alone has one variance.
        codes[index.variances] = HELD
    return codes


def from_start(
    layout: Layout, structure: Structure, spacing: Array, limits: Limits, codes: Array, theta: Array
) -> Limits:
    """A tree's limits, for a descent that starts at θ."""
    lower = limits.lower
    if layout.index.cycles:
        # All the harmonics of a cycle of under 3 spacings fall between the points. Their aliases
        # can mimic any longer cycle, and would report a year of monthly data as 12/5 months. So
        # such a cycle is kept near a sinusoid.
        periods, shapes = np.transpose(layout.index.cycles)
        nyquist = Scales(spacing[layout.columns_of(structure)[periods]]).nyquist
        fast = jnp.clip(theta, lower, limits.upper)[structure.places[periods]] > _FAST * nyquist
        mild = jnp.any((jnp.arange(len(theta))[:, None] == structure.places[shapes]) & fast, 1)
        lower = jnp.where(mild, jnp.clip(0, lower, limits.upper), lower)
    held = codes == HELD
    return limits._replace(
        lower=jnp.where(held, theta, lower), upper=jnp.where(held, theta, limits.upper)
    )
