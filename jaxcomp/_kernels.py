"""The base kernels, the paper's candidates, and users' own kernels."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from numbers import Integral
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxcomp._grammar import MAX_LEAVES, Kernel, Kind, Leaf, Sum, combine, enumerate_trees
from jaxcomp._numerics import sin_cos_pi

_USER_ROLES = ("length", "period", "frequency", "location", "shape")
KINDS: dict[str, Kind] = {}


def _line(x: Array, offset: Array) -> Array:
    return x - offset


def _linear(x1: Array, x2: Array, offset: Array) -> Array:
    return _line(x1, offset) * _line(x2, offset)


def _smooth(x1: Array, x2: Array, lengthscale: Array) -> Array:
    return jnp.exp((x1 - x2) ** 2 * (-0.5 / lengthscale**2))


def _periodic(x1: Array, x2: Array, period: Array, lengthscale: Array) -> Array:
    # The angle-difference identity takes n sines, where sin(a - b) would take n².
    (sin_a, cos_a), (sin_b, cos_b) = sin_cos_pi(x1 / period), sin_cos_pi(x2 / period)
    sine = sin_a * cos_b - cos_a * sin_b
    return jnp.exp(sine**2 * (-2 / lengthscale**2))


def _spectral(x1: Array, x2: Array, frequency: Array, bandwidth: Array) -> Array:
    (sin_a, cos_a), (sin_b, cos_b) = sin_cos_pi(2 * frequency * x1), sin_cos_pi(2 * frequency * x2)
    cosine = cos_a * cos_b + sin_a * sin_b
    return jnp.exp((x1 - x2) ** 2 * (-2 * math.pi**2 * bandwidth)) * cosine


def _matern12(x1: Array, x2: Array, lengthscale: Array) -> Array:
    return jnp.exp(-jnp.abs(x1 - x2) / lengthscale)


def _matern32(x1: Array, x2: Array, lengthscale: Array) -> Array:
    r = jnp.abs(x1 - x2) * (math.sqrt(3) / lengthscale)
    return (1 + r) * jnp.exp(-r)


def _matern52(x1: Array, x2: Array, lengthscale: Array) -> Array:
    r = jnp.abs(x1 - x2) * (math.sqrt(5) / lengthscale)
    return (1 + r + r**2 / 3) * jnp.exp(-r)


def _rational(x1: Array, x2: Array, lengthscale: Array, alpha: Array) -> Array:
    return jnp.exp(-alpha * jnp.log1p((x1 - x2) ** 2 / (2 * alpha * lengthscale**2)))


def _constant(x1: Array, x2: Array) -> Array:
    return jnp.ones_like(x1 - x2)


def _white(x1: Array, x2: Array) -> Array:
    return (x1 == x2).astype(x1.dtype)


def _rise(x: Array, location: Array, width: Array) -> Array:
    return jax.nn.sigmoid((x - location) / width)


def _fall(x: Array, location: Array, width: Array) -> Array:
    return _rise(x, location, -width)


def _after(x1: Array, x2: Array, location: Array, width: Array) -> Array:
    return _rise(x1, location, width) * _rise(x2, location, width)


def _before(x1: Array, x2: Array, location: Array, width: Array) -> Array:
    return _after(x1, x2, location, -width)


def _builtin(
    name: str, formula: Callable[..., Array], roles: dict[str, str], words: str, **traits: Any
) -> Leaf:
    noun, modifier = words.split("|")
    traits.setdefault("stationary", "envelope" not in traits)
    kind = Kind(name, formula, tuple(roles.items()), noun, modifier, rank=len(KINDS), **traits)
    KINDS[name] = kind
    return Leaf(kind)


_LENGTH = {"lengthscale": "length"}
_CHANGE = {"location": "location", "width": "width"}

LIN = _builtin(
    "LIN",
    _linear,
    {"offset": "offset"},
    "a linear trend|whose amplitude grows or shrinks",
    envelope=_line,
    additive=True,
)
RBF = _builtin("RBF", _smooth, _LENGTH, "a smooth curve|that drifts in shape")
PER = _builtin(
    "PER",
    _periodic,
    {"period": "period", "lengthscale": "shape"},
    "a repeating pattern|that varies with a second cycle",
)
_COMPONENT = _builtin(
    "SM",
    _spectral,
    {"frequency": "frequency", "bandwidth": "bandwidth"},
    "a wave that drifts in phase|that is carried by a wave",
)
MAT12 = _builtin("MAT12", _matern12, _LENGTH, "a jagged curve|that drifts jaggedly in shape")
MAT32 = _builtin("MAT32", _matern32, _LENGTH, "a rough curve|that drifts roughly in shape")
MAT52 = _builtin("MAT52", _matern52, _LENGTH, "a fairly smooth curve|that drifts in shape")
RQ = _builtin(
    "RQ",
    _rational,
    {"lengthscale": "length", "alpha": "shape"},
    "a curve that varies on many scales|that drifts on many scales",
)
CONST = _builtin("CONST", _constant, {}, "a constant|")
WN = _builtin("WN", _white, {}, "noise|", white=True)
BEFORE = _builtin(
    "BEFORE", _before, _CHANGE, "a level before a changepoint|until a changepoint", envelope=_fall
)
AFTER = _builtin(
    "AFTER", _after, _CHANGE, "a level after a changepoint|from a changepoint on", envelope=_rise
)


def SM(components: int) -> Kernel:
    """The spectral mixture with this many components."""
    if not isinstance(components, Integral) or not 1 <= components <= MAX_LEAVES:
        raise ValueError(f"SM takes 1 to {MAX_LEAVES} components; got {components!r}.")
    return combine(Sum, [_COMPONENT] * components)


COMPOSITIONS: tuple[Kernel, ...] = (
    *(LIN, RBF, PER),
    *(LIN + PER, LIN + RBF, RBF + PER, LIN * PER, LIN * RBF, RBF * PER),
    *(LIN + RBF + PER, LIN + RBF * PER, PER + LIN * RBF, LIN * RBF * PER),
)
SPECTRAL_MIXTURES: tuple[Kernel, ...] = tuple(SM(q) for q in range(1, 7))


def enumerate_kernels(
    bases: Iterable[Kernel] = (LIN, RBF, PER), max_size: int = 3, *, repeats: bool = False
) -> tuple[Kernel, ...]:
    """Every distinct tree of at most ``max_size`` bases, smallest first."""
    bases = tuple(bases)
    if not all(isinstance(base, Kernel) for base in bases):
        raise TypeError(f"Give the bases as kernels, such as (LIN, PER); got {bases!r}.")
    if not 1 <= max_size <= MAX_LEAVES:
        raise ValueError(f"max_size is from 1 to {MAX_LEAVES}; got {max_size!r}.")
    return enumerate_trees(bases, max_size, repeats)


def define_kernel(
    name: str,
    covariance: Callable[..., Array],
    parameters: Mapping[str, str] | None = None,
    *,
    stationary: bool = False,
    description: str | None = None,
) -> Leaf:
    """Add a base kernel, which can then be composed, parsed and fitted like the others.

    ``covariance(x1, x2, **parameters)`` works elementwise on JAX arrays, in the data's units.
    ``parameters`` gives each parameter's role, which sets its bounds and starts: "length",
    "period", "frequency", "location" or "shape" (positive, with no unit). Set ``stationary``
    if it depends on x1 - x2 alone: that opens the fast paths for grids.
    """
    name, parameters = name.upper(), dict(parameters or {})
    if not re.fullmatch(r"[A-Z][A-Z0-9_]*", name):
        raise ValueError(f"Name a kernel with letters, digits and underscores; got {name!r}.")
    if name in KINDS and not KINDS[name].custom:
        raise ValueError(f"{name} is built in. Choose another name.")
    for parameter, role in parameters.items():
        if role not in _USER_ROLES:
            raise ValueError(f"{parameter} has the role {role!r}. Choose from {_USER_ROLES}.")
        if parameter in ("kind", "column"):
            raise ValueError(f"A result's JSON has its own use for {parameter!r}. Rename it.")
    _check_formula(name, covariance, parameters)
    noun = description or f"a function drawn from {name}"
    KINDS[name] = Kind(
        name, covariance, tuple(parameters.items()), noun, f"scaled by {noun}", stationary
    )
    return Leaf(KINDS[name])


def _check_formula(name: str, covariance: Callable[..., Array], parameters: Iterable[str]) -> None:
    """Trace a user's formula now, where a fault would otherwise surface deep inside a search."""
    x1, x2, scalar = (jax.ShapeDtypeStruct(shape, "float32") for shape in ((3, 1), (1, 2), ()))
    call = f"covariance({', '.join(['x1', 'x2', *parameters])})"
    try:
        shape = jax.eval_shape(covariance, x1, x2, **dict.fromkeys(parameters, scalar)).shape
    except TypeError as error:
        raise ValueError(
            f"{name} must be a function {call}, written with jax.numpy. Calling it gave: {error}"
        ) from error
    if shape != (3, 2):
        raise ValueError(
            f"{name}'s {call} must work elementwise: x1 of shape (3, 1) and x2 of shape (1, 2) "
            f"should give (3, 2), but gave {shape}."
        )
