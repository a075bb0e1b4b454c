"""What a parameter is for. One `Role` holds all that the engine knows about parameters of its kind.

A fit moves a coordinate θ for each parameter, on x in [0, 1] and y of variance 1. Positive
parameters are logarithms. A period is its frequency, in which the likelihood's peaks have one
width. LIN's offset is an angle, and its term's variance is that of the line over the data: the line
can then pass through a constant (an infinite offset) at no change of scale.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from math import log
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from jax import Array

Coordinate = float | np.ndarray | Array
OFF = log(1e-14)  # The θ of a term that is switched off.
STIFF = log(0.3)  # A lengthscale too long to follow a cycle.
FAR = 1e9  # Stands for no bound.
ROOT12 = math.sqrt(12)  # One over the standard deviation of a uniform x.


class Transform(NamedTuple):
    """Between θ and a value on standard data. Each takes NumPy or jax.numpy first."""

    decode: Callable[[ModuleType, Array], Array]
    encode: Callable[[ModuleType, Any], Any]


class Warp(IntEnum):
    """The function of θ that is linear in a located value, or in a positive one's logarithm."""

    NONE = 0
    LOG = 1
    TAN = 2

    def of(self, xp: ModuleType, theta: Array) -> Array:
        return (xp.asarray, xp.log, xp.tan)[self](theta)


class Normal(NamedTuple):
    centre: Coordinate
    sd: Coordinate


class Scales(NamedTuple):
    """What bounds and starts may depend on."""

    spacing: np.ndarray | Array  # of the series, as a fraction of its span
    float32: bool = False
    prior: bool = False
    rough: bool = False  # see `Kind`
    pinned: bool = False  # whether the span is a stated one, so that no prior depends on the points

    @property
    def log_spacing(self) -> Array:
        return self.spacing.__array_namespace__().log(self.spacing)

    @property
    def nyquist(self) -> Array:
        return self.spacing.__array_namespace__().maximum(0.5 / self.spacing, 1.5)


class Dice(NamedTuple):
    """What a random start is made of."""

    u: np.ndarray  # uniform on [0, 1]
    v: np.ndarray  # another
    noise: np.ndarray  # the θ of the present fit's noise
    scales: Scales


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Role:
    name: str
    transform: Transform  # between θ and the value on standardised data
    x_power: int = 0  # Its unit is that of x to this power,
    y_power: int = 0  # times that of y to this one.
    located: bool = False  # whether it moves with the origin of x
    bounds: Callable[[Scales], tuple[Coordinate, Coordinate]]
    cap: float = 1.5  # the longest Newton step
    falls: bool = False  # whether the value falls as θ rises
    warp: Warp = Warp.NONE  # Priors are normal in this function of θ.
    prior: Normal | None = None  # where one is asked for; otherwise it is flat within the bounds
    proper: Callable[[Scales], Normal | None] = lambda _: None  # in its place, for an evidence
    neutral: float  # where it has the least effect on a product that it joins
    basin: float = math.inf  # Starts that differ by less are taken to lead to one optimum.
    many_modes: bool = False  # whether the likelihood has peaks all over its range
    starts: Callable[[Scales], Sequence[Coordinate]] = lambda _: ()  # the likeliest first
    scatter: Callable[[Dice], Coordinate]  # a random start

    def __post_init__(self) -> None:
        ROLES[self.name] = self

    def units(self, shift: Array, scale: Array) -> tuple[Array, Array]:
        """What a standard value is added to and multiplied by, in this frame of x."""
        return shift * self.located, scale**self.x_power

    def __repr__(self) -> str:
        return self.name


def _lengths(scales: Scales) -> list[Array]:
    """From one spacing (a reach of 0) to the span (1), evenly in the logarithm."""
    return [scales.log_spacing * (1 - reach) for reach in (0.6, 0.35, 0.85, 1.15, 0.1, 1.5)]


def _any_length(dice: Dice) -> Array:
    return dice.scales.log_spacing * (1 - 1.3 * dice.u)


def _any_frequency(dice: Dice) -> Array:
    return dice.scales.nyquist * dice.u ** (1 + 2 * (dice.v < 0.5))


def _cycles(scales: Scales) -> Normal:
    """Nearly even in the logarithm, so that a period and its multiples compete fairly."""
    if scales.pinned:
        return Normal(1.3, 0.8)
    return Normal(0.9 - 0.25 * scales.log_spacing, (-0.5 - 0.3 * scales.log_spacing).clip(1.3))


ROLES: dict[str, Role] = {}
_PLAIN = Transform(lambda xp, theta: theta, lambda xp, value: value)
_LOG = Transform(lambda xp, theta: xp.exp(theta), lambda xp, value: xp.log(value))

NOISE = Role(
    name="noise",
    transform=_LOG,
    y_power=2,
    bounds=lambda s: (log(1e-5 if s.float32 else 1e-8), log(4)),
    cap=3,
    prior=Normal(-2, 3),
    proper=lambda s: Normal(-3, 2),
    neutral=0,
    scatter=lambda dice: dice.noise + 3 * dice.u - 2.5,
)
VARIANCE = Role(
    name="variance",
    transform=_LOG,
    y_power=2,
    bounds=lambda s: (OFF, log(1e6)),
    cap=3,
    prior=Normal(-1.5, 2.5),
    proper=lambda s: Normal(-1, 1.8),
    neutral=OFF,
    scatter=lambda dice: dice.noise * dice.u + 3.4 * dice.v - 1.7,
)
OFFSET = Role(
    name="offset",
    transform=Transform(
        lambda xp, angle: 0.5 + xp.tan(angle) / ROOT12,
        lambda xp, offset: xp.arctan((offset - 0.5) * ROOT12),
    ),
    x_power=1,
    located=True,
    bounds=lambda s: (-FAR, FAR),
    cap=0.5,
    warp=Warp.TAN,
    neutral=1.5,
    basin=0.3,
    starts=lambda s: (0, -0.6, 0.6, -1.1, 1.1, -1.45, 1.45),
    scatter=lambda dice: math.pi * (dice.u - 0.5),
)
LENGTH = Role(
    name="length",
    transform=_LOG,
    x_power=1,
    bounds=lambda s: (s.log_spacing - log(2), log(1e3)),
    prior=Normal(-0.5, 1.5),
    proper=lambda s: Normal(0, 1.5) if s.rough else Normal(-1.3, 1.2),
    neutral=2,
    basin=0.7,
    starts=_lengths,
    scatter=_any_length,
)
PERIOD = Role(
    name="period",
    transform=Transform(lambda xp, frequency: 1 / frequency, lambda xp, period: 1 / period),
    x_power=1,
    bounds=lambda s: (1.5, s.nyquist),
    cap=0.3,
    falls=True,
    warp=Warp.LOG,
    proper=_cycles,
    neutral=2,
    basin=0.4,
    many_modes=True,
    scatter=_any_frequency,
)
SHAPE = Role(
    name="shape",
    transform=_LOG,
    # Without a prior, a sharper cycle would fit noise. With one, it can fit a yearly spike.
    bounds=lambda s: (log(0.12 if s.prior else 0.3), log(30)),
    prior=Normal(0, 1),
    proper=lambda s: Normal(-0.1, 0.8),
    neutral=0,
    basin=1.2,
    starts=lambda s: (0, -0.9),
    scatter=lambda dice: 3 * dice.u - 1.4,
)
FREQUENCY = Role(
    name="frequency",
    transform=_PLAIN,
    x_power=-1,
    bounds=lambda s: (0, s.nyquist),
    cap=0.3,
    warp=Warp.LOG,
    proper=lambda s: Normal(0.7, 1.2) if s.pinned else None,
    neutral=0.2,
    basin=0.6,
    many_modes=True,
    scatter=_any_frequency,
)
BANDWIDTH = Role(
    name="bandwidth",
    # θ is the logarithm of the envelope's lengthscale.
    transform=Transform(
        lambda xp, theta: (2 * math.pi * xp.exp(theta)) ** -2,
        lambda xp, bandwidth: -xp.log(2 * math.pi * xp.sqrt(bandwidth)),
    ),
    x_power=-2,
    falls=True,
    bounds=lambda s: (s.log_spacing - log(4), log(1e3)),
    prior=Normal(0, 1.5),
    neutral=2,
    basin=1.2,
    starts=_lengths,
    scatter=_any_length,
)
LOCATION = Role(
    name="location",
    transform=_PLAIN,
    x_power=1,
    located=True,
    bounds=lambda s: (0.02, 0.98),
    cap=0.05,
    neutral=0.5,
    basin=0.08,
    many_modes=True,
    scatter=lambda dice: dice.u,
)
WIDTH = Role(
    name="width",
    transform=_LOG,
    x_power=1,
    bounds=lambda s: (s.log_spacing - log(8), log(0.25)),
    prior=Normal(-4, 1.5),
    neutral=-4.5,
    starts=lambda s: [s.log_spacing - 1.5],
    scatter=lambda dice: 3 * dice.u - 5.9,
)
CYCLIC = (PERIOD, FREQUENCY)  # These start at the peaks of a scan.
