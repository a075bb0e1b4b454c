"""Cycles too fast for the scan, which uneven sampling can still resolve.

One FFT of the points, spread on a fine grid, shortlists frequencies. Least squares on a few
harmonics then ranks them. This only proposes starts: the fits decide.
"""

import math
from functools import lru_cache

import numpy as np

from jaxcomp._fitting.periods import PEAKS, Peaks

_REACH = 256  # Cycles over the span for each point,
_LEAST, _MOST = 1 << 15, 1 << 19  # within these.
_OVER = 4  # Frequencies for each cycle over the span, and cells for each of the fastest cycles.
_HARMONICS = 4
_SHORTLIST = 16
_RIVAL = 10.0  # Nats behind the best peak at which another is still worth a fit.
_FITTED = 1024  # The most points in the least squares.
_FEWEST = 20


def no_peaks() -> Peaks:
    return Peaks(*np.full((4, PEAKS), [[-np.inf], [np.nan], [0], [0]]))


def fast_cycles(
    x: np.ndarray, y: np.ndarray, scanned: float, nyquist: float, stated: tuple[float, float] | None
) -> Peaks:
    """The best peaks of standard points, if one that stands out is past the frequency `scanned`.

    `stated` is a range of frequencies that the user asked for, where any peak will do.
    """
    n = len(y)
    slowest, fastest = stated or (1.5, max(_REACH * n, _LEAST, nyquist))
    fastest = min(fastest, _MOST)
    if n < (8 if stated else _FEWEST) or fastest <= max(scanned, slowest):
        return no_peaks()
    y = y - np.polynomial.Chebyshev.fit(x, y, min(2, len(np.unique(x)) - 1))(x)
    gaps, size = np.diff(x), np.mean(y**2) + 1e-300
    # A cycle that falls between the points makes neighbours unlike each other.
    rough = np.mean(np.diff(y)[gaps >= np.median(gaps)] ** 2) > 0.6 * size
    if size < 1e-12 or not (stated or rough or nyquist > scanned):
        return no_peaks()
    power, bar = _power(x, y / math.sqrt(n * size), fastest), math.log(fastest) + 4.5
    past = int(_OVER * scanned)
    fitted = -0.5 * n * math.log(max(1 - 2 * power[past:].max() / n, 1e-9))
    # A sharp cycle spreads its power over its harmonics.
    stacked = sum(power[:: k + 1][: len(power) // _HARMONICS] for k in range(_HARMONICS))
    if (
        not stated
        and fitted < bar - 2
        and np.max(np.asarray(stacked)[past:], initial=0) < bar + 4.5
    ):
        return no_peaks()
    # Where all x are multiples of one step, faster cycles repeat slower ones exactly.
    echoes = np.flatnonzero(_power(x, np.full(n, 1 / n), fastest)[_OVER * 4 :] > 0.93)
    if len(echoes) and not stated:
        fastest = (echoes[0] / _OVER + 4) / 2
    tops = _summits(power, slowest, fastest) / np.arange(1, _HARMONICS + 1)[:, None]
    listed = np.append(tops, _summits(np.asarray(stacked), slowest, fastest))
    listed = listed[(listed >= slowest) & (listed <= fastest)]
    picks = np.random.default_rng(0).permutation(n)[:_FITTED]
    peaks = _ranked(x[picks], y[picks], listed) if len(listed) else no_peaks()
    fast = peaks.gain[peaks.frequency > scanned] * n / len(picks)
    return peaks if (fast > (-np.inf if stated else bar)).any() else no_peaks()


def _power(x: np.ndarray, y: np.ndarray, fastest: float) -> np.ndarray:
    """|Σ y exp(2πi ν x)|² for ν from 0 to `fastest`, in steps of 1 / _OVER."""
    from scipy import fft  # Slow to import, and a search on a grid does without it.

    cells = 1 << math.ceil(math.log2(_OVER * fastest))
    before, share = np.divmod(x * cells, 1)
    line = np.zeros(_OVER * cells, np.float32)
    np.add.at(line, before.astype(int), y * (1 - share))
    np.add.at(line, before.astype(int) + 1, y * share)
    spectrum = fft.rfft(line)[: int(_OVER * fastest) + 1]
    return (spectrum.real**2 + spectrum.imag**2) / _filter(len(line))[: len(spectrum)]


@lru_cache(maxsize=1)
def _filter(length: int) -> np.ndarray:
    """What sharing a point between two cells does to the power."""
    return np.sinc(np.fft.rfftfreq(length).astype("f4")) ** 4


def _summits(power: np.ndarray, slowest: float, fastest: float) -> np.ndarray:
    at = 1 + np.flatnonzero((power[1:-1] > power[:-2]) & (power[1:-1] >= power[2:]))
    at = at[(at >= _OVER * slowest) & (at <= _OVER * fastest)]
    return at[np.argsort(-power[at])[:_SHORTLIST]] / _OVER


def _ranked(x: np.ndarray, y: np.ndarray, listed: np.ndarray) -> Peaks:
    """The best distinct frequencies near those listed, each as a sinusoid or with harmonics."""
    n, tried = len(y), (listed[:, None] + np.linspace(-0.15, 0.15, 7)).ravel()
    turns = np.exp(2j * np.pi * tried[:, None] * x)[..., None].repeat(_HARMONICS, -1).cumprod(-1)
    design = turns.view(float) - turns.view(float).mean(1, keepdims=True)
    gram, y = design.mT @ design + 0.5 * np.eye(2 * _HARMONICS), y - y.mean()
    parts = np.linalg.solve(np.linalg.cholesky(gram), (y @ design)[..., None])[..., 0] ** 2
    explained = np.cumsum(parts, 1)[:, 1::2] / (y @ y)
    # Each harmonic past the first pays for its two coefficients.
    extra = np.arange(_HARMONICS)
    gains = -0.5 * (n - 5 - 2 * extra) * np.log1p(-explained) - extra * math.log(n)
    gain, sharp, found = gains.max(1), gains.argmax(1), no_peaks()
    floor = gain.max() - max(_RIVAL, 0.25 * gain.max())
    for place in range(PEAKS):
        if gain[best := gain.argmax()] < floor:
            break
        shape, variance = 0.3 - 0.35 * sharp[best], 2 * np.var(y) * explained[best, sharp[best]]
        values = gain[best], tried[best], shape, math.log(variance + 1e-9)
        for part, value in zip(found, values, strict=True):
            part[place] = value
        gain[abs(tried - tried[best]) < 0.6] = -np.inf
    return found
