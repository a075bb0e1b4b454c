"""The base kernels, and the paper's candidates."""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from numbers import Integral

import jax
import jax.numpy as jnp
from jax import Array

from jaxcomp._grammar.trees import (
    KINDS,
    MAX_LEAVES,
    Kernel,
    Kind,
    Leaf,
    Sum,
    combine,
    enumerate_trees,
)
from jaxcomp._kernels.roles import (
    BANDWIDTH,
    CYCLIC,
    FREQUENCY,
    LENGTH,
    LOCATION,
    OFFSET,
    PERIOD,
    SHAPE,
    WIDTH,
    Role,
)
from jaxcomp._support.numerics import sin_cos_pi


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
    name: str,
    formula: Callable[..., Array],
    parameters: Mapping[str, Role],
    *,
    noun: str,
    modifier: str = "",
    envelope: Callable[..., Array] | None = None,
    rough: bool = False,
    white: bool = False,
    additive: bool = False,
) -> Leaf:
    KINDS[name] = Kind(
        name=name,
        covariance=formula,
        parameters=tuple((own, role.name) for own, role in parameters.items()),
        noun=noun,
        modifier=modifier,
        stationary=envelope is None,
        cyclic=any(role in CYCLIC for role in parameters.values()),
        envelope=envelope,
        rough=rough,
        white=white,
        additive=additive,
        rank=len(KINDS),
    )
    return Leaf(KINDS[name])


_curve = partial(_builtin, parameters={"lengthscale": LENGTH}, modifier="that drifts in shape")
_matern = partial(_curve, rough=True)
_change = partial(_builtin, parameters={"location": LOCATION, "width": WIDTH})

LIN = _builtin(
    "LIN",
    _linear,
    {"offset": OFFSET},
    noun="a linear trend",
    modifier="whose amplitude grows or shrinks",
    envelope=_line,
    additive=True,
)
"""A line, (x₁ − offset)(x₂ − offset). As a factor it makes an amplitude grow or shrink.

Examples:
    >>> (LIN * PER).describe()
    'a repeating pattern whose amplitude grows or shrinks'
"""

RBF = _curve("RBF", _smooth, noun="a smooth curve")
"""A smooth curve, exp(−(x₁ − x₂)² / (2 lengthscale²)). As a factor it makes a shape drift.

Examples:
    >>> (RBF * PER).describe()
    'a repeating pattern that drifts in shape'
"""

PER = _builtin(
    "PER",
    _periodic,
    {"period": PERIOD, "lengthscale": SHAPE},
    noun="a repeating pattern",
    modifier="that varies with a second cycle",
)
"""A cycle, exp(−2 sin²(π (x₁ − x₂) / period) / lengthscale²).

Examples:
    >>> PER.describe()
    'a repeating pattern'
"""

_COMPONENT = _builtin(
    "SM",
    _spectral,
    {"frequency": FREQUENCY, "bandwidth": BANDWIDTH},
    noun="a wave that drifts in phase",
    modifier="that is carried by a wave",
)
MAT12 = _matern("MAT12", _matern12, noun="a jagged curve", modifier="that drifts jaggedly in shape")
"""The Matérn kernel of order 1/2, with a `lengthscale`. Its functions have no derivative.

Examples:
    >>> jc.MAT12.describe()
    'a jagged curve'
"""

MAT32 = _matern("MAT32", _matern32, noun="a rough curve", modifier="that drifts roughly in shape")
"""The Matérn kernel of order 3/2, with a `lengthscale`. Its functions have one derivative.

Examples:
    >>> jc.MAT32.describe()
    'a rough curve'
"""

MAT52 = _matern("MAT52", _matern52, noun="a fairly smooth curve")
"""The Matérn kernel of order 5/2, with a `lengthscale`. Its functions have two derivatives.

Examples:
    >>> jc.MAT52.describe()
    'a fairly smooth curve'
"""

RQ = _builtin(
    "RQ",
    _rational,
    {"lengthscale": LENGTH, "alpha": SHAPE},
    noun="a curve that varies on many scales",
    modifier="that drifts on many scales",
)
"""The rational quadratic, (1 + (x₁ − x₂)² / (2 alpha lengthscale²)) to the power −alpha.

Examples:
    >>> jc.RQ.describe()
    'a curve that varies on many scales'
"""

CONST = _builtin("CONST", _constant, {}, noun="a constant")
"""A constant level. It has no parameter but its term's variance.

Examples:
    >>> (jc.CONST + PER).describe()
    'a repeating pattern, plus a constant'
"""

WN = _builtin("WN", _white, {}, noun="noise", white=True)
"""White noise. In a product it is noise whose size varies with x.

Examples:
    >>> (LIN * jc.WN).describe()
    'noise whose amplitude grows or shrinks'
"""

BEFORE = _change(
    "BEFORE",
    _before,
    noun="a level before a changepoint",
    modifier="until a changepoint",
    envelope=_fall,
)
"""A sigmoid that switches the rest of its term off at `location`, over about `width`.

Examples:
    >>> (PER * jc.BEFORE).describe()
    'a repeating pattern until a changepoint'
"""

AFTER = _change(
    "AFTER",
    _after,
    noun="a level after a changepoint",
    modifier="from a changepoint on",
    envelope=_rise,
)
"""A sigmoid that switches the rest of its term on at `location`, over about `width`.

Examples:
    >>> (PER * jc.AFTER).describe()
    'a repeating pattern from a changepoint on'
"""


def SM(components: int) -> Kernel:
    """The spectral mixture with this many components.

    Returns:
        A sum of that many waves, each with a `frequency` and a `bandwidth`.

    Examples:
        >>> jc.SM(1) + jc.SM(2)
        SM(3)
    """
    if not isinstance(components, Integral) or not 1 <= components <= MAX_LEAVES:
        raise ValueError(f"SM takes 1 to {MAX_LEAVES} components; got {components!r}.")
    return combine(Sum, [_COMPONENT] * components)


COMPOSITIONS: tuple[Kernel, ...] = (
    *(LIN, RBF, PER),
    *(LIN + PER, LIN + RBF, RBF + PER, LIN * PER, LIN * RBF, RBF * PER),
    *(LIN + RBF + PER, LIN + RBF * PER, PER + LIN * RBF, LIN * RBF * PER),
)
"""The 13 trees of LIN, RBF and PER that Schulz et al. use.

Examples:
    >>> len(jc.COMPOSITIONS), jc.COMPOSITIONS[-1]
    (13, LIN*RBF*PER)
"""

# Smooth kernels can explain a random walk's jags only by a cycle. These explain them without one,
# and with one where it is real.
ROUGH: tuple[Kernel, ...] = (MAT12, LIN + MAT12, PER + MAT12, LIN + PER + MAT12)

SPECTRAL_MIXTURES: tuple[Kernel, ...] = tuple(SM(q) for q in range(1, 7))
"""The spectral mixtures of 1 to 6 components.

Examples:
    >>> jc.SPECTRAL_MIXTURES
    (SM(1), SM(2), SM(3), SM(4), SM(5), SM(6))
"""


def enumerate_kernels(
    bases: Iterable[Kernel] = (LIN, RBF, PER), max_size: int = 3, *, repeats: bool = False
) -> tuple[Kernel, ...]:
    """Every distinct tree of at most ``max_size`` bases, smallest first.

    Returns:
        The trees, in which a base occurs more than once only with ``repeats``.

    Examples:
        >>> jc.enumerate_kernels([LIN, PER], max_size=2)
        (LIN, PER, LIN+PER, LIN*PER)
    """
    bases = tuple(bases)
    if not all(isinstance(base, Kernel) for base in bases):
        raise TypeError(f"Give the bases as kernels, such as (LIN, PER); got {bases!r}.")
    if not 1 <= max_size <= MAX_LEAVES:
        raise ValueError(f"max_size is from 1 to {MAX_LEAVES}; got {max_size!r}.")
    return enumerate_trees(bases, max_size, repeats)
