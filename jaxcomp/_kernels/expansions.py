"""Each stationary base kernel as a sum of modes: k(τ) = Σ amplitude × exp(−rate |τ|).

Amplitudes and rates are complex. A kernel's modes are listed so that the last is the conjugate of
the first, and so on inwards. Products keep that order, so half of their modes describe them.
"""

import math
from collections.abc import Callable, Mapping
from functools import cache
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcomp._grammar.trees import KINDS, Kind
from jaxcomp._support.compiler import matmul

Factor = Mapping[str, Array]
_ORDERS = (4, 6, 8, 10, 12)  # of the rational function that stands for a Gaussian spectrum
_HARMONICS = 127


class Expansion(NamedTuple):
    """`errors` is what each of the `counts` of modes leaves out of a variance of 1.

    It takes the span of x and the number of points. `modes` takes the index of a count and that of
    a mode, and gives the amplitude and the rate.
    """

    counts: tuple[int, ...]
    usual: int  # the count that ordinary data need
    modes: Callable[[Factor, Array, Array], tuple[Array, Array]]
    errors: Callable[[Factor, Array, int], Array] = lambda *_: jnp.zeros(1)


def _mirrored(amplitudes: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """(2, modes), from one of each conjugate pair."""
    half = np.array([amplitudes, rates], complex)
    return np.hstack([half, half[:, ::-1].conj()])


def _matern(polynomial: tuple[float, ...], root: float, radius: float) -> Expansion:
    """polynomial(r) exp(−r), with its repeated pole spread round a small circle.

    By the trapezoid rule, rᵐ is m! times the mean of exp(z r) / zᵐ over N points z of the circle,
    with an error of order radiusᴺ that leaves the kernel as smooth as it is.
    """
    count = max(1, 2 * len(polynomial) - 2)

    def modes(factor: Factor, _: Array, mode: Array) -> tuple[Array, Array]:
        z = radius * np.exp(1j * np.pi * (2 * np.arange(count) + 1) / count)
        amplitudes = sum(a * math.factorial(m) / z**m for m, a in enumerate(polynomial)) / count
        return jnp.asarray(amplitudes)[mode], jnp.asarray(1 - z)[mode] * (
            root / factor["lengthscale"]
        )

    return Expansion((count,), count, modes)


@cache
def _gaussians() -> tuple[np.ndarray, np.ndarray]:
    """The modes of exp(−τ²/2) at each order, (2, orders, modes), and the errors of their spectra.

    The poles are those of the nearly best rational approximation of exp(−u) for u ≥ 0, by the
    Carathéodory–Fejér method (Trefethen, Weideman and Schmelzer, 2006), with u = ω²/2.
    """
    cosines = np.cos(np.pi * (np.arange(512) + 0.5) / 512)
    u = 9 * (1 - cosines) / (1 + cosines)
    series = np.polynomial.chebyshev.chebfit(cosines, np.exp(-u), 150)
    vectors = np.linalg.svd(series[1 + np.add.outer(np.arange(75), np.arange(75))])[2]
    table, errors = np.zeros((2, len(_ORDERS), _ORDERS[-1]), complex), []
    for row, order in enumerate(_ORDERS):
        roots = np.roots(vectors[order])
        roots = roots[np.argsort(-abs(roots))]
        roots = roots[(abs(roots) > 1) & (roots.imag > 0)][-(order // 2) :]
        rates = _mirrored(roots, math.sqrt(18) * (roots - 1) / (roots + 1))[1]
        spectra = math.sqrt(2 / math.pi) * rates / (2 * u[:, None] + rates**2)
        amplitudes = np.linalg.lstsq(spectra, np.exp(-u) + 0j)[0]
        table[:, row, :order] = amplitudes, rates
        errors.append(abs(spectra @ amplitudes - np.exp(-u)).max())
    return table, np.array(errors)


def _smooth_modes(factor: Factor, choice: Array, mode: Array) -> tuple[Array, Array]:
    amplitude, rate = jnp.asarray(_gaussians()[0])[:, choice, mode]
    return amplitude, rate / factor["lengthscale"]


def _smooth_errors(factor: Factor, span: Array, n: int) -> Array:
    # The error is a share of the spectrum's peak, which grows with the points in a lengthscale.
    return _gaussians()[1] * (1 + n * jnp.minimum(2.5 * abs(factor["lengthscale"]) / span, 1))


def _envelope(factor: Factor) -> Factor:
    return {"lengthscale": 1 / (2 * math.pi * jnp.sqrt(factor["bandwidth"] + 1e-60))}


def _spectral_modes(factor: Factor, choice: Array, mode: Array) -> tuple[Array, Array]:
    amplitude, rate = _smooth_modes(_envelope(factor), choice, mode // 2)
    return amplitude / 2, rate + 2j * math.pi * factor["frequency"] * (2 * (mode % 2) - 1)


def _harmonics(factor: Factor) -> Array:
    """PER's Fourier coefficients, from the 0th."""
    size = 2 * (_HARMONICS + 1)
    phases = (np.arange(size) + 0.5) / (2 * size)
    waves = np.cos(2 * np.pi * np.outer(range(_HARMONICS + 2), phases))
    cycle = KINDS["PER"].covariance(phases, jnp.zeros(()), 1.0, factor["lengthscale"])
    return matmul(jnp.asarray(waves / size), cycle)


def _periodic_modes(factor: Factor, choice: Array, mode: Array) -> tuple[Array, Array]:
    harmonic = mode - choice
    return _harmonics(factor)[abs(harmonic)] + 0j, 2j * math.pi * harmonic / factor["period"]


def _periodic_errors(factor: Factor, span: Array, n: int) -> Array:
    weights = _harmonics(factor)
    # The tail is below a geometric series. Its own sum would be lost in rounding.
    first, ratio = abs(weights[1:]), abs(weights[1:]) / (abs(weights[:-1]) + 1e-15)
    return 2 * first / (1 - jnp.minimum(ratio, 0.99))


@cache
def _ladder() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rates over seven decades and a Gaussian's, some lags, and the least squares between them."""
    steps = np.linspace(0, 1, 30)
    rates = 20 * np.exp(-7 * steps - 9 * steps**2 + 0.7j * (1 - steps / 2))
    rates = np.concatenate([rates, _gaussians()[0][1, 2, :4]])
    lags = np.concatenate([[0], np.geomspace(1e-3, 3e5, 400)])
    waves = np.exp(-lags[:, None] * rates)
    real, imaginary = np.split(np.linalg.pinv(np.hstack([waves.real, -waves.imag]), 1e-9), 2)
    half = (real + 1j * imaginary) / 2
    return _mirrored(rates, rates)[1], lags, np.vstack([half, half[::-1].conj()])


def _rational_modes(factor: Factor, _: Array, mode: Array) -> tuple[Array, Array]:
    rates, lags, fit = _ladder()
    curve = KINDS["RQ"].covariance(lags, 0.0, 1.0, factor["alpha"])
    return matmul(jnp.asarray(fit), curve + 0j)[mode], jnp.asarray(rates)[mode] / factor[
        "lengthscale"
    ]


EXPANSIONS = {
    "RBF": Expansion(_ORDERS, 6, _smooth_modes, _smooth_errors),
    "SM": Expansion(
        tuple(2 * order for order in _ORDERS),
        12,
        _spectral_modes,
        lambda factor, *sampling: _smooth_errors(_envelope(factor), *sampling),
    ),
    "PER": Expansion(tuple(range(1, 2 * _HARMONICS + 2, 2)), 9, _periodic_modes, _periodic_errors),
    "MAT12": _matern((1,), 1, 0),
    "MAT32": _matern((1, 1), math.sqrt(3), 1e-3),
    "MAT52": _matern((1, 1, 1 / 3), math.sqrt(5), 0.03),
    "RQ": Expansion((68,), 68, _rational_modes),
}
# Those whose error depends on how many modes there is room for.
APPROXIMATED = {name for name, own in EXPANSIONS.items() if len(own.counts) > 1}


def can_expand(kind: Kind) -> bool:
    """Whether it has an expansion, or needs none since it does not vary with the lag."""
    flat = kind.envelope is not None or kind.white or kind.name == "CONST"
    return not kind.custom and (flat or kind.name in EXPANSIONS)
