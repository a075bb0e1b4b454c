"""The moves of a search. Each makes starts for a tree out of a fit: its own, or a relative's.

A move is a pure function of an `Origin` and of the numbers k (starts, 1) of the starts wanted. It
gives θ (..., starts, P), with NaN in any start that it has no use for. The likeliest come first.
"""

import math
import operator
from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcomp._fitting.model import ROLE_NUMBERS
from jaxcomp._fitting.periods import Peaks
from jaxcomp._kernels.roles import (
    BANDWIDTH,
    CYCLIC,
    FREQUENCY,
    LENGTH,
    LOCATION,
    NOISE,
    OFFSET,
    PERIOD,
    ROLES,
    SHAPE,
    STIFF,
    VARIANCE,
    WIDTH,
    Coordinate,
    Dice,
    Role,
    Scales,
)
from jaxcomp._support.numerics import Either

GUESSES = 7
_RATIOS = (2, 1 / 2, 3, 1 / 3, 5, 1 / 5, 4)
_BEATS = (-0.8, 0.8, -0.3, 0.3, -1.4, 1.4)  # In cycles over the span, as are the next two.
_SLOW = (1.52, 1.77, 2.05, 1.64, 1.9, 2.5)
_SLOWEST = 1.4
_DRIFTS = (9.0, 6.0, 13.0, 4.5, 7.4, 11.0)  # Periods, in lengthscales.
_CROSSINGS = (-1.3, -0.9, -0.45, 0.0, 0.45, 0.9, 1.3)
ZEROS = 8


class Relation(IntEnum):
    """What a coordinate is to a move."""

    KEPT = 0
    FOCUS = 1  # It belongs to a base kernel that the move draws afresh,
    BESIDE = 2  # or to another factor of the same term.
    NEW_TERM = 3  # It is the variance of a term that the fit lacks.
    PARTNER = 4  # It belongs to a term that the move changes together with the focus.


class Origin(NamedTuple):
    """What a move starts from. Arrays broadcast to (slots, offers, starts, P)."""

    theta: Array  # the fit, in the tree's own coordinates; new terms are switched off
    roles: Array
    parts: Array
    spacing: Array  # of the series, along each coordinate's column
    on_grid: Array
    peaks: Peaks  # (..., peaks, P): of a scan against the fit, mixed with the best of all scans
    stiff: Either  # whether that scan made the fit's curves stiff
    changes: Array  # (..., GUESSES, P): where the series may change
    zeros: Array  # (ZEROS, 1): the offsets at which y changes sign
    dice: Array  # (2, starts, P): uniform draws

    def of_offers(self, some: slice) -> "Origin":
        own = {name: getattr(self, name) for name in ("theta", "parts", "peaks", "stiff")}
        return self._replace(**jax.tree.map(lambda part: part[:, some], own))

    def has(self, *roles: Role, part: Relation | None = None) -> Array:
        found = reduce(operator.or_, (self.roles == ROLE_NUMBERS[role] for role in roles))
        return found if part is None else found & (self.parts == part)

    def focus(self, *roles: Role) -> Array:
        return self.has(*roles, part=Relation.FOCUS)

    @property
    def noise(self) -> Array:
        return self.theta[..., :1]


def _any(mask: Array) -> Array:
    return mask.any(-1, keepdims=True)


def _at(mask: Array, values: Array) -> Array:
    """The value at the coordinate that the mask picks, or the largest if it picks several."""
    return jnp.where(mask, values, -jnp.inf).max(-1, keepdims=True)


def _set(theta: Array, *changes: tuple[Array, Coordinate]) -> Array:
    """θ with the coordinates that each mask picks at a new value."""
    for mask, value in changes:
        theta = jnp.where(mask, value, theta)
    return theta


def _only(wanted: Array | np.ndarray, starts: Array) -> Array:
    return jnp.where(wanted, starts, jnp.nan)


def _pick(choices: Sequence[float], k: np.ndarray) -> np.ndarray:
    return np.array(choices, np.float32)[k % len(choices)]


def inherit(origin: Origin, k: np.ndarray) -> Array:
    """The fit as it is. So no sum scores below a sum of some of its terms."""
    return origin.theta


def borrow(origin: Origin, k: np.ndarray) -> Array:
    """A larger tree's base kernels, with no term so far below the noise that it cannot return."""
    theta = origin.theta
    return _set(theta, (origin.has(VARIANCE), jnp.maximum(theta, origin.noise - 2)))


def guess(origin: Origin, k: np.ndarray) -> Array:
    """New base kernels at their roles' own starts, with the variance shared out in three ways."""
    way, turn = np.divmod(k, GUESSES)
    theta, noise, useful = origin.theta, origin.noise, jnp.asarray(turn == 0)
    for role in ROLES.values():
        if listed := role.starts(Scales(origin.spacing)):
            choices = sum((turn % len(listed) == i) * own for i, own in enumerate(listed))
            theta = _set(theta, (origin.focus(role), choices))
            useful |= _any(origin.focus(role)) & (turn < len(listed))
    theta = _set(theta, (origin.focus(LOCATION), origin.changes[..., turn[:, 0], :]))
    useful |= _any(origin.focus(LOCATION))
    new, old = origin.parts == Relation.NEW_TERM, origin.has(VARIANCE, part=Relation.KEPT)
    # A term of rank one costs little however large it is.
    rank_one = ~_any((origin.parts == Relation.FOCUS) & ~origin.has(OFFSET, LOCATION, WIDTH))
    from_noise = jnp.maximum(noise + _pick((-0.5, 0.5), way), jnp.where(rank_one, -1, -jnp.inf))
    theta = _set(
        theta,
        (new, jnp.where(way < 2, from_noise, -0.5)),
        (old & (way == 2), theta - 2.5),
        (origin.has(NOISE), noise + jnp.where(_any(old), _pick((-0.5, -3, 0), way), -3.5 * way)),
    )
    useful &= jnp.where(_any(new), (way != 1) | ~(rank_one & _any(old)), way < 2)
    return _only(useful, theta)


def peak(origin: Origin, k: np.ndarray) -> Array:
    """A new cycle at each peak of the scan, in up to three forms that suit its neighbours."""
    rank, form = np.divmod(k, 3)
    gain, frequency, log_shape, log_variance = (part[..., rank[:, 0], :] for part in origin.peaks)
    rate, shape, new = origin.focus(*CYCLIC), origin.focus(SHAPE), origin.parts == Relation.NEW_TERM
    gain, own, variance = (_at(rate, part) for part in (gain, frequency, log_variance))
    theta, noise = origin.theta, origin.noise
    # A cycle that joins a term has that term's variance, so a faint one must be nearly flat.
    faint = jnp.minimum(0.5 * (_at(origin.has(VARIANCE), theta) - variance), 3)
    faint = jnp.where(_any(new), -jnp.inf, faint)
    theta = _set(
        theta,
        (origin.stiff & origin.has(LENGTH), jnp.maximum(theta, STIFF)),
        (origin.stiff & origin.has(NOISE), jnp.logaddexp(noise, -1)),
        (origin.has(SHAPE, part=Relation.PARTNER), 3),  # Along its other columns it is flat.
        (rate, frequency),
        (shape, jnp.where(faint > 1.5, faint, log_shape)),
        (new, variance),
    )
    # A broad band takes its variance out of the noise as well as the peak.
    widths = origin.focus(BANDWIDTH, LENGTH)
    broad = _any(widths) & (form > 0)
    theta = _set(
        theta,
        (widths, _pick((0.5, -1.7, -3.2), form)),
        (broad & new, jnp.maximum(variance, noise - 1)),
        (broad & origin.has(NOISE), noise + _pick((0, -0.7, -2), form)),
    )
    # A curve that scales the cycle must let it repeat. Or a short curve is one cycle's detail,
    # where the next has drifted too far for the scan to see it.
    lengths, drift = origin.has(LENGTH, part=Relation.BESIDE) & ~_any(widths), _pick(_DRIFTS, rank)
    log_period = jnp.minimum(_at(lengths, origin.theta) + np.log(drift), -0.5)
    drifting = _any(lengths) & (form == 2)
    theta = _set(
        theta,
        (lengths, jnp.maximum(theta, jnp.log(2.5 / own) - 1.3 * form)),
        (_any(lengths) & (form == 1) & shape, jnp.maximum(faint, 1)),
        (drifting & rate, jnp.exp(-log_period)),
        (drifting & lengths, log_period),
        (drifting & shape, np.log(2 * np.pi / drift)),
    )
    # A line that scales the cycle may cross zero far from where the trend does.
    offsets = origin.has(OFFSET, part=Relation.BESIDE) & ~_any(lengths) & ~_any(widths)
    theta = _set(theta, (offsets & (form > 0), _pick((0, 0, 1.5), form)))
    useful = (form == 0) | _any(widths) | _any(offsets) | _any(lengths)
    # The first is kept even with no peak at all, so that every tree has a start.
    useful &= (jnp.isfinite(gain) | (rank == 0)) & ~(drifting & (_any(new) | origin.stiff))
    return _only(useful, theta)


def pair(origin: Origin, k: np.ndarray) -> Array:
    """One sharp cycle parted into two smooth ones, at the strongest sinusoids without it."""
    variances = origin.has(VARIANCE, part=Relation.PARTNER)
    theta = _set(
        origin.theta,
        (origin.stiff & origin.has(LENGTH), jnp.maximum(origin.theta, STIFF)),
        (variances | (origin.parts == Relation.NEW_TERM), _at(variances, origin.theta) + 0.5),
        (origin.has(SHAPE), 0.5),
        (origin.has(PERIOD, part=Relation.PARTNER), origin.peaks.frequency[..., :1, :]),
        (origin.focus(PERIOD), origin.peaks.frequency[..., 1 + k[:, 0], :]),
    )
    return _only(_any(jnp.isfinite(origin.peaks.gain[..., 1 + k[:, 0], :])), theta)


def overtone(origin: Origin, k: np.ndarray) -> Array:
    """A period at a multiple or a fraction of itself."""
    ratio, rate = _pick(_RATIOS, k), 1 / origin.spacing
    frequency = origin.theta * ratio
    # A harmonic past half a cycle a spacing shows in the data as its alias.
    alias = abs(frequency - rate * jnp.round(frequency / rate))
    frequency = jnp.where(frequency <= 0.52 * rate, frequency, alias)
    # Near its peaks PER depends on period × lengthscale alone.
    shape = jnp.maximum(jnp.minimum(origin.theta, 0.5) + np.log(ratio), -1.2)
    return _retuned(origin, frequency, shape)


def slow(origin: Origin, k: np.ndarray) -> Array:
    """A cycle that barely repeats, which can stand in for a curve in a tree that has none."""
    starts = _retuned(origin, _pick(_SLOW, k), jnp.minimum(origin.theta - 0.3, -0.7))
    return _only(~_any(origin.has(LENGTH)), starts)


def beat(origin: Origin, k: np.ndarray) -> Array:
    """A sharp cycle just off a whole number of spacings, whose harmonic aliases to a slow curve."""
    frequency = (1 / origin.spacing + _pick(_BEATS, k)) / (2 + k // len(_BEATS))
    return _only(origin.on_grid & ~_any(origin.has(LENGTH)), _retuned(origin, frequency, -1.2))


def _retuned(origin: Origin, frequency: Coordinate, shape: Coordinate) -> Array:
    frequency = jnp.where(frequency >= _SLOWEST, frequency, jnp.nan)
    return _set(origin.theta, (origin.focus(PERIOD), frequency), (origin.focus(SHAPE), shape))


def cross(origin: Origin, k: np.ndarray) -> Array:
    """A line that scales another kernel, crossing zero elsewhere: anywhere, or where y does."""
    offsets = jnp.vstack([np.array(_CROSSINGS, np.float32)[:, None], origin.zeros])
    return _set(origin.theta, (origin.focus(OFFSET), offsets[k[:, 0]]))


def split(origin: Origin, k: np.ndarray) -> Array:
    """A component of a spectral mixture made two: side by side, or a line within a band."""
    partner = origin.parts == Relation.PARTNER
    variance, centre, width = (
        _at(origin.has(role) & partner, origin.theta) for role in (VARIANCE, FREQUENCY, BANDWIDTH)
    )
    apart = _pick((0.8, 0), k) * jnp.exp(-width) / (2 * math.pi)
    return _set(
        origin.theta,
        (
            (origin.has(VARIANCE) & partner) | (origin.parts == Relation.NEW_TERM),
            variance - math.log(2),
        ),
        (origin.has(FREQUENCY) & partner, abs(centre - apart)),
        (origin.focus(FREQUENCY), centre + apart),
        (origin.has(BANDWIDTH) & partner, width + _pick((0.5, -0.3), k)),
        (origin.focus(BANDWIDTH), width + _pick((0.5, 1.3), k)),
    )


def shake(origin: Origin, k: np.ndarray) -> Array:
    """The noise and a base kernel drawn afresh."""
    dice = Dice._make([*origin.dice[:, : len(k)], origin.noise, Scales(origin.spacing)])
    redrawn = (
        (origin.parts == Relation.FOCUS) | (origin.parts == Relation.NEW_TERM) | origin.has(NOISE)
    )
    changes = ((origin.has(role) & redrawn, role.scatter(dice)) for role in ROLES.values())
    return _set(origin.theta, *changes)


class Move(NamedTuple):
    make: Callable[[Origin, np.ndarray], Array]
    starts: int  # the most that it makes of one fit


MOVES = {
    "inherit": Move(inherit, 1),
    "borrow": Move(borrow, 1),
    "guess": Move(guess, 3 * GUESSES),
    "peak": Move(peak, 18),
    "pair": Move(pair, 2),
    "overtone": Move(overtone, len(_RATIOS)),
    "slow": Move(slow, len(_SLOW)),
    "beat": Move(beat, 12 * len(_BEATS)),
    "cross": Move(cross, len(_CROSSINGS) + ZEROS),
    "split": Move(split, 2),
    "shake": Move(shake, 16),
}
