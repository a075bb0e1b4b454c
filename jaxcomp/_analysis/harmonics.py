"""The period that a fitted cycle shows at the points, which need not be its parameter.

A sharp PER of period 2p can follow a wave of period p with its even harmonics. On a grid, one of
3.5 steps follows a week with the aliases of its harmonics. So the series is regressed on the
harmonics as the points see them, and the cycle is the fastest that has all those that matter.
"""

from typing import NamedTuple

import numpy as np

from jaxcomp._data.grid import grid_of

_MOST_HARMONICS = 32
_LATEST = 20_000  # Points that are looked at.
_TURNS = 3  # That a cycle must make, to be judged.
_SAME = 0.4  # In cycles over the span, as are the next.
_BESIDE = np.array([-4, -3, -2, -1, 1, 2, 3, 4])  # Where the noise about a harmonic is measured.
_CLEAR = 7.0  # The power of a harmonic that matters, over that noise.
_SLIGHT = 0.03  # A share of the power.
_UNRELATED = 3  # Minus the logarithm of the correlation between neighbouring points.
_SPARSEST = 3  # Harmonics that a longer cycle may need, for each one that is clear.


class Shown(NamedTuple):
    period: float
    leverage: float  # how far its frequency moves with the parameter's


def shown(period: float, lengthscale: float, x: np.ndarray, y: np.ndarray) -> Shown:
    """Of a PER with these parameters, fitted to points that are in order."""
    x, y, own = x[-_LATEST:], y[-_LATEST:], Shown(period, 1.0)
    span, grid = np.ptp(x), grid_of(x)
    if span < _TURNS * period:
        return own
    if grid.found and (whole := _locked(period, lengthscale, span, float(grid.spacing[0]))):
        return Shown(whole, 0.0)
    # Harmonic k has about exp(−(kℓ)²/2) of the variance, and a fit in little noise uses the third.
    orders = np.arange(1, min(3 + int(4 / lengthscale), _MOST_HARMONICS, len(x) // 6) + 1)
    cells = span / grid.spacing[0] if grid.found else np.inf
    frequencies = _folded(orders * span / period, cells)
    earlier = np.tril(abs(frequencies[:, None] - frequencies) < 1, -1).any(1)
    kept = ~earlier & (frequencies > _TURNS)
    if kept.sum() < 2:
        return own
    orders, frequencies = orders[kept], frequencies[kept]
    power, noise = _powers(frequencies, (x - x[0]) / span, y)
    # A fit chooses its period to suit the noise, so a slight harmonic has to be clearer.
    excess, slight = power - noise, power < _SLIGHT * power.sum()
    clear = power > np.where(slight, 3, 1) * _CLEAR * noise
    if not clear.any():
        return own
    strongest = np.where(clear, power, 0).argmax()
    for count in range(1, _SPARSEST * clear.sum() + 1):
        fundamental = frequencies[strongest] / count
        multiples = np.rint(frequencies / fundamental)
        inside = abs(frequencies - multiples * fundamental) < _SAME
        left = excess[~inside].sum() / excess.sum()
        # Faint harmonics may matter together.
        together = (excess / noise)[~inside].sum() > 4 * np.sqrt((~inside).sum()) + 1
        whole = not (clear & ~inside).any() and left < (1 if together else 6) * _SLIGHT
        if whole and fundamental > _TURNS:
            dense = multiples[clear].max() <= _SPARSEST * clear.sum()
            if abs(fundamental - span / period) < _SAME or not dense:
                return own
            return Shown(float(span / fundamental), orders[strongest] / count)
    return own


def _locked(period: float, lengthscale: float, span: float, step: float) -> float | None:
    """A whole number of steps, if the cycle is too sharp to slip from one point to the next.

    Its period then says how fast each point of the turn drifts, and may be to either side.
    """
    steps = round(period / step)
    apart = steps > 1 and 2 * np.sin(np.pi / steps) ** 2 / lengthscale**2 > _UNRELATED
    slip = abs(period - steps * step) * span / period
    return steps * step if apart and slip < step / 2 else None


def _folded(frequencies: np.ndarray, cells: float) -> np.ndarray:
    return (
        frequencies if cells == np.inf else abs(frequencies - cells * np.rint(frequencies / cells))
    )


def _powers(frequencies: np.ndarray, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The variance of y at each frequency, and what noise alone would give there."""
    waves = np.exp(2j * np.pi * x[:, None] * frequencies)
    design = np.column_stack([waves.view(float), np.polynomial.legendre.legvander(2 * x - 1, 3)])
    coefficients = np.linalg.lstsq(design, y, rcond=0.01)[0]
    errors, pairs = y - design @ coefficients, 2 * len(frequencies)
    parts = (design * coefficients)[:, :pairs].reshape(len(x), -1, 2).sum(-1)
    beside = (errors * np.exp(2j * np.pi * _BESIDE[:, None] * x)) @ waves
    noise = 2 * np.mean(abs(beside) ** 2, 0) / (len(x) * (len(x) - design.shape[1]))
    white = 2 * errors.var() / (len(x) - design.shape[1])
    return parts.var(0), np.maximum(noise, white + 1e-12 * y.var() + 1e-300)
