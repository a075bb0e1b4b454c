"""The optimiser's coordinates θ, for x in [0, 1] and y of variance 1, and their limits.

Positive parameters are logarithms. A period is its frequency, in which the likelihood's peaks have
one width. LIN's offset is an angle, and its term's variance is that of the line over the data: the
line can then pass through a constant (an infinite offset) at no change of scale.

The functions take NumPy or JAX arrays alike.
"""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from jaxcomp._grammar import Kernel
from jaxcomp._params import entries

ROLES = (
    *("held", "noise", "variance", "offset", "length", "period"),
    *("shape", "frequency", "bandwidth", "location", "width"),
)
CYCLIC = ("period", "frequency")
OFF = math.log(1e-14)  # The log variance of a term that is switched off.
_ROOT12 = math.sqrt(12)  # One over the standard deviation of a uniform x.
_FAR = 1e9


class Limits(NamedTuple):
    """For each role: the bounds, the longest step, and a normal prior on θ."""

    lower: Any
    upper: Any
    cap: Any
    centre: Any
    precision: Any


class Frame(NamedTuple):
    """x in the data's units is shift + scale × standardised x, column by column."""

    shift: Any
    scale: Any


def jitter(dtype: Any) -> float:
    """The noise that is added for each unit of signal variance, to bound the condition number."""
    return 1e-9 if np.dtype(dtype) == np.float64 else 4e-6


def limits(step: Any, dtype: Any, prior: bool) -> Any:
    """An array (..., roles, Limits) for series whose steps (...) are fractions of the span."""
    xp, log = step.__array_namespace__(), math.log
    log_step, nyquist = xp.log(step), xp.maximum(0.5 / step, 1.5)
    floor = 1e-8 if np.dtype(dtype) == np.float64 else 1e-5
    table = {
        "held": (-_FAR, _FAR, 1, 0, 0),
        "noise": (log(floor), log(4), 3, -2, 1 / 3**2),
        "variance": (OFF, log(1e6), 3, -1.5, 1 / 2.5**2),
        "offset": (-_FAR, _FAR, 0.5, 0, 0),
        "length": (log_step - log(2), log(1e3), 1.5, -0.5, 1 / 1.5**2),
        "period": (1.5, nyquist, 0.3, 0, 0),
        # Without a prior, a sharper cycle would fit noise. With one, it can fit a yearly spike.
        "shape": (log(0.12 if prior else 0.3), log(30), 1.5, 0, 1),
        "frequency": (0, nyquist, 0.3, 0, 0),
        "bandwidth": (log_step - log(4), log(1e3), 1.5, 0, 1 / 1.5**2),
        "location": (0.02, 0.98, 0.05, 0, 0),
        "width": (log_step - log(8), log(0.25), 1.5, -4, 1 / 1.5**2),
    }
    rows = [(*table[role][:4], table[role][4] * prior) for role in ROLES]
    cells = [xp.zeros_like(step) + cell for row in rows for cell in row]
    return xp.reshape(xp.stack(cells, axis=-1), (*step.shape, len(ROLES), len(Limits._fields)))


def unaliased(limits: Limits, codes: Any, theta: Any) -> Any:
    """The lower bounds, raised to keep a cycle that starts at under 3 steps near a sinusoid.

    All the harmonics of such a cycle fall between the points. Their aliases can mimic any longer
    cycle, and would report a year of monthly data as 12/5 months.
    """
    xp, shape = theta.__array_namespace__(), ROLES.index("shape")
    of_cycle = (codes % len(ROLES) == shape) & (
        codes - xp.roll(codes, 1) == shape - ROLES.index("period")
    )
    fast = xp.roll(theta > 0.7 * limits.upper, 1)  # The upper bound is a cycle of 2 steps.
    return xp.where(of_cycle & fast, 0, limits.lower)


@cache
def codes(tree: Kernel, columns: int) -> tuple[int, ...]:
    """For each parameter, its row in the limits of all columns, laid end to end."""
    return tuple(e.column * len(ROLES) + ROLES.index(e.role) for e in entries(tree, columns))


def decode(role: str, theta: Any, frame: Frame) -> Any:
    """A base kernel's parameter in the data's units."""
    xp = theta.__array_namespace__()
    match role:
        case "offset":
            return frame.shift + frame.scale * (0.5 + xp.tan(theta) / _ROOT12)
        case "location":
            return frame.shift + frame.scale * theta
        case "length" | "width":
            return frame.scale * xp.exp(theta)
        case "period":
            return frame.scale / theta
        case "frequency":
            return theta / frame.scale
        case "bandwidth":
            return (2 * math.pi * frame.scale * xp.exp(theta)) ** -2
    return xp.exp(theta)


def encode(role: str, value: np.ndarray, frame: Frame) -> np.ndarray:
    match role:
        case "offset":
            return np.arctan(((value - frame.shift) / frame.scale - 0.5) * _ROOT12)
        case "location":
            return (value - frame.shift) / frame.scale
        case "length" | "width":
            return np.log(value / frame.scale)
        case "period":
            return frame.scale / value
        case "frequency":
            return value * frame.scale
        case "bandwidth":
            return -np.log(2 * math.pi * frame.scale * np.sqrt(value))
    return np.log(value)


def line_variance(angle: Any, scale: Any) -> Any:
    """The mean of (x − offset)² over the span."""
    return (scale / angle.__array_namespace__().cos(angle)) ** 2 / 12


def to_values(tree: Kernel, theta: Any, frame: Frame, y_scale: Any) -> Any:
    """Flat parameters (..., P) in the data's units. The frame is (..., columns)."""
    xp = theta.__array_namespace__()
    places = entries(tree, frame.scale.shape[-1])
    units = _variance_units(tree, theta, frame, y_scale)
    values = [decode(e.role, theta[..., i], _column(frame, e.column)) for i, e in enumerate(places)]
    scaled = [value * unit for value, unit in zip(values, units, strict=False)]
    return xp.stack(scaled + values[len(units) :], axis=-1)


def to_theta(tree: Kernel, values: np.ndarray, frame: Frame, y_scale: np.ndarray) -> np.ndarray:
    places = entries(tree, frame.scale.shape[-1])
    each = [encode(e.role, values[..., i], _column(frame, e.column)) for i, e in enumerate(places)]
    theta = np.stack(each, axis=-1)
    for i, unit in enumerate(_variance_units(tree, theta, frame, y_scale)):
        theta[..., i] -= np.log(unit)
    return theta


def with_jitter(theta: Any, terms: int, dtype: Any) -> Any:
    """θ with the jitter counted into its noise."""
    xp = theta.__array_namespace__()
    signal = xp.sum(xp.exp(theta[..., 1 : 1 + terms]), axis=-1, keepdims=True)
    noise = xp.log(xp.exp(theta[..., :1]) + jitter(dtype) * signal)
    return xp.concat([noise, theta[..., 1:]], axis=-1)


def _column(frame: Frame, column: int) -> Frame:
    return Frame(frame.shift[..., column], frame.scale[..., column])


def _variance_units(tree: Kernel, theta: Any, frame: Frame, y_scale: Any) -> list[Any]:
    lines: dict[int, Any] = {}
    for i, entry in enumerate(entries(tree, frame.scale.shape[-1])):
        if entry.role == "offset":
            part = line_variance(theta[..., i], frame.scale[..., entry.column])
            lines[entry.leaf] = lines.get(entry.leaf, 0) + part
    sizes = [math.prod(lines.get(leaf, 1) for leaf in term) for term in tree.terms]
    return [y_scale**2 / size for size in (1, *sizes)]
