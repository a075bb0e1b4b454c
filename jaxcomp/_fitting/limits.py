"""What holds a fit in: bounds, the longest step, and the prior.

A series has a table with a row for each rule, which is a role on a column under a user's bias. A
lane has a code for each of its parameters, which is a row of that table.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtr, ndtri

from jaxcomp._data.series import Frame, Heights
from jaxcomp._grammar.bias import NO_BIAS, Bias, Number, Place, known
from jaxcomp._grammar.trees import Kernel
from jaxcomp._kernels.base import WN
from jaxcomp._kernels.layout import Layout, Structure
from jaxcomp._kernels.params import index_of
from jaxcomp._kernels.prior import Stated, biases
from jaxcomp._kernels.roles import CYCLIC, FAR, ROLES, Coordinate, Normal, Role, Scales, Warp
from jaxcomp._support.numerics import A, Either

HELD = 0  # The code of a parameter that stays where it starts,
FOLLOWS = 1  # and of one that shares another's value.
_FAST = 0.7  # Of the Nyquist frequency.
_TINY = 1e-30
_WHOLE = 5  # Standard deviations of a stated prior within which a fit may look.
_FINE, _FINEST = 1 / 32, 1e-3  # Spacings whose detail a prior allows for: always, and if pinned.
_FEWEST_CYCLES = 4  # Over the span, that a prior allows for however few the points are.
_SPARE = 8  # Tables grow by this many rows at a time, so that a few biases compile nothing.


class Limits(NamedTuple):
    """Of each parameter, in θ. The prior is normal in a warp of θ, or flat at a precision of 0."""

    lower: Either
    upper: Either
    cap: Either
    centre: Either
    precision: Either
    warp: Either
    least: Either  # The ends of the prior. A fit may be held to less.
    most: Either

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

    def log_density(self, theta: Array, free: Array) -> Array:
        """The prior's, of the `free` coordinates of θ (..., P). They must be within its ends."""
        normal = self.precision > 0
        value, slope = self.warped(jnp.where(normal & free, theta, 1))
        low, high, _ = self._levels()
        own = jnp.log(slope) - 0.5 * self.precision * (value - self.centre) ** 2
        mass = abs(high - low) * jnp.sqrt(2 * math.pi / jnp.where(normal, self.precision, 1))
        mass = jnp.where(normal, mass, self.most - self.least)
        size = jnp.log(jnp.where(free, jnp.maximum(mass, _TINY), 1))
        return jnp.sum(jnp.where(normal & free, own, 0) - size, -1)

    def holds(self, theta: Array) -> Array:
        """Which coordinates are within the prior's ends."""
        return (self.least <= theta) & (theta <= self.most)

    def quantile(self, level: Array) -> Array:
        """The prior's θ (..., P) at uniform levels."""
        normal, (low, high, side) = self.precision > 0, self._levels()
        level = jnp.clip(level, 1e-6, 1 - 1e-6)
        score = side * ndtri(jnp.maximum(low + level * (high - low), _TINY))
        value = self.centre + score / jnp.sqrt(jnp.where(normal, self.precision, 1))
        value = jnp.where(self.warp == Warp.TAN, jnp.arctan(value), value)
        value = jnp.where(self.warp == Warp.LOG, jnp.exp(jnp.minimum(value, 50)), value)
        even = self.least + level * (self.most - self.least)
        return jnp.clip(jnp.where(normal, value, even), self.least, self.most)

    def about(self, theta: Array | float) -> "Limits":
        """An angle with no bounds comes round after π, so its prior is on half a turn about θ."""
        turns = (self.precision == 0) & (self.most >= FAR)
        return self._replace(
            least=jnp.where(turns, theta - math.pi / 2, self.least),
            most=jnp.where(turns, theta + math.pi / 2, self.most),
        )

    def _levels(self) -> tuple[Array, Array, Array]:
        """The normal's distribution function at the ends, mirrored where the side is −1."""
        root = jnp.sqrt(jnp.where(self.precision > 0, self.precision, 1))
        low, high = (
            jnp.clip((self.warped(end)[0] - self.centre) * root, -40, 40)
            for end in (self.least, self.most)
        )
        side = jnp.where(low > 0, -1, 1).astype(low.dtype)  # The lower tail keeps its digits.
        return ndtr(side * low), ndtr(side * high), side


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
    stated: Stated  # or its form, if `table` is given its numbers
    float32: bool
    prior: bool  # whether parameters have their default priors
    proper: bool = False  # whether those are the ones for an evidence
    centred: bool = False  # whether y's own mean has been taken from it

    @cached_property
    def rules(self) -> dict[Rule, int]:
        """Each with its code."""
        usual = [Rule(role, column) for column in range(self.columns) for role in ROLES.values()]
        parts = dict.fromkeys([*self.trees, *(leaf for tree in self.trees for leaf in tree.leaves)])
        found = dict.fromkeys([*usual, *(rule for tree in parts for rule in self._of(tree))])
        return {rule: code for code, rule in enumerate(found, FOLLOWS + 1)}

    def frame(self, numbers: Sequence[Number] = ()) -> Frame | None:
        """The span that the prior is pinned to, if any."""
        if not self.stated.span:
            return None
        if len(self.stated.span) not in (1, self.columns):
            raise ValueError(
                f"The Prior has {len(self.stated.span)} spans, and x has {self.columns} columns. "
                "Give one (low, high) for all the columns, or one for each."
            )
        ends = [[_number(end, numbers) for end in pair] for pair in self.stated.span]
        low, high = (jnp.array(ends) if numbers else np.array(ends)).T
        return Frame(low, high - low)

    def table(
        self,
        spacing: A,
        frame: Frame,
        heights: Heights,
        numbers: Sequence[Number] = (),
        codes: Sequence[int] | None = None,
    ) -> A:
        """(..., codes, the fields of Limits), for series whose spacing is (..., columns).

        Given some `codes`, only their rows are made, which is less to compile.
        """
        xp, free = spacing.__array_namespace__(), (-FAR, FAR, 1, 0, 0, Warp.NONE, -FAR, FAR)
        y_scale, size = heights.scale, self._log_variance(heights, numbers)
        if codes is None:
            extra = len(self.rules) - self.columns * len(ROLES)
            codes = range(FOLLOWS + 1 + len(self.rules) + _SPARE - extra % _SPARE)
        rows = {
            code: self._row(rule, spacing, frame, y_scale, size, numbers)
            for rule, code in self.rules.items()
            if code in codes
        }
        cells = [xp.zeros_like(y_scale) + cell for code in codes for cell in rows.get(code, free)]
        return xp.stack(cells, axis=-1).reshape(*y_scale.shape, len(codes), len(free))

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

    def _log_variance(self, heights: Heights, numbers: Sequence[Number]) -> Coordinate:
        """Of y as the default priors take it, over that of the points."""
        xp = heights.scale.__array_namespace__()
        if self.stated.scale is not None:
            return 2 * xp.log(_number(self.stated.scale, numbers) / heights.scale)
        # A few points may all be small by chance. This is near (t / z)², where t and z are the
        # 97.5% points of Student's distribution for so many and of the normal.
        count = xp.maximum(heights.n - self.centred, 1).astype(heights.scale.dtype)
        return xp.log1p(3 / count + 40 / count**3) if self.proper else 0.0

    def _usual(
        self, rule: Rule, spacing: A, size: Coordinate
    ) -> tuple[Coordinate, Coordinate, Normal | None]:
        """The default bounds and prior."""
        xp, role, pinned = spacing.__array_namespace__(), rule.role, bool(self.stated.span)
        if self.proper and role not in CYCLIC:  # A function is no smoother for being seen less.
            spacing = xp.minimum(spacing, _FINEST if pinned else _FINE)
        scales = Scales(spacing, self.float32, self.prior, rule.rough, pinned)
        lower, upper = role.bounds(scales)
        normal = (role.proper(scales) if self.proper else None) or role.prior
        if role.y_power and normal:
            normal = normal._replace(centre=normal.centre + size)
            reach = xp.ceil(normal.centre + _WHOLE * normal.sd)
            upper = xp.maximum(upper, reach) if self.proper else upper
        return lower, upper, normal if self.prior else None

    def _row(
        self,
        rule: Rule,
        spacing: A,
        frame: Frame,
        y_scale: A,
        size: Coordinate,
        numbers: Sequence[Number],
    ) -> tuple[Coordinate, ...]:
        xp, (role, column, bias, _) = spacing.__array_namespace__(), rule
        lower, upper, normal = self._usual(rule, spacing[..., column], size)
        centre, sd = normal or (0, math.inf)

        def encoded(stated: Number) -> Array:
            value = _number(stated, numbers)
            origin, unit = role.units(frame.shift[..., column], frame.scale[..., column])
            return role.transform.encode(xp, (value - origin) / (unit * y_scale**role.y_power))

        if bias.family:
            middle, width = _number(bias.centre, numbers), _number(bias.sd, numbers)
            step = middle + width if role.located else middle * xp.exp(width)
            here, there = (role.warp.of(xp, encoded(value)) for value in (bias.centre, step))
            centre, sd = here, xp.abs(there - here)
            # Round ends stay where they are as the numbers move a little, and so do the draws.
            ends = xp.floor(4 * (centre - _WHOLE * sd)) / 4, xp.ceil(4 * (centre + _WHOLE * sd)) / 4
            if role in CYCLIC:  # To look for faster cycles takes a longer scan.
                ends = xp.exp(ends[0]), xp.exp(centre + xp.minimum(_WHOLE * sd, 0.3))
            lower, upper = xp.minimum(lower, ends[0]), xp.maximum(upper, ends[1])
        if role.warp == Warp.TAN and bias != NO_BIAS:
            lower, upper = -math.pi / 2 + 1e-6, math.pi / 2 - 1e-6
        low = None if known(bias.low) <= (-math.inf if role.located else 0) else encoded(bias.low)
        high = None if bias.high == math.inf else encoded(bias.high)
        least, most = (high, low) if role.falls else (low, high)
        # A bound of the user's replaces the usual one, and pushes the other out of its way.
        if least is not None:
            lower, upper = least, xp.maximum(upper, least + role.cap)
        if most is not None:
            room = most / 2 if role.warp == Warp.LOG else most - role.cap
            lower, upper = xp.minimum(lower, room) if least is None else lower, most
        if bias.fixed or not (normal or bias.family):
            return lower, upper, role.cap, 0, 0, Warp.NONE, lower, upper
        lower = xp.maximum(lower, 1e-6) if role.warp == Warp.LOG else lower
        end = upper
        if role in CYCLIC and most is None:  # A prior goes on past what the points can show.
            end = FAR if bias.family or self.stated.span else xp.maximum(upper, _FEWEST_CYCLES)
        return lower, upper, role.cap, centre, sd**-2, role.warp, lower, end


def _number(stated: Number, numbers: Sequence[Number]) -> Number:
    return numbers[stated.at] if isinstance(stated, Place) else stated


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
