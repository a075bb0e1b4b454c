"""How predictable a series is, and how alike two series look."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist
from scipy.special import entr


def forecastability(y: ArrayLike) -> np.ndarray:
    """Goerg's (2013) forecastability in percent, from the periodogram of evenly spaced values.

    A flat spectrum gives 0 and a pure sinusoid most. `y` is (..., n) and the answer is (...).
    A constant series has no spectrum, and gives NaN.

    Returns:
        A percentage for each series.

    Examples:
        >>> wave, noise = np.sin(np.arange(100) * np.pi / 5), np.random.default_rng(0).random(100)
        >>> ex.forecastability([wave, noise]).round(-1)
        array([80., 10.])
    """
    y = _complete(y, least=4)
    power = np.abs(np.fft.rfft(y - y.mean(-1, keepdims=True))[..., 1:]) ** 2
    bins = 2 * power.shape[-1]  # The spectrum is mirrored, so each value fills two bins.
    total = np.where(np.ptp(y, axis=-1) > 0, 2 * power.sum(-1), np.nan)
    smoothed = 0.999 * power / total[..., None] + 0.001 / bins
    return 100 * (1 - 2 * entr(smoothed).sum(-1) / np.log(bins))


def roughness(y: np.ndarray) -> np.ndarray:
    """The sd of successive differences over that of the values, on the last axis."""
    with np.errstate(invalid="ignore"):
        return np.diff(y).std(-1) / y.std(-1)


def wavelet_distance(y: ArrayLike) -> np.ndarray:
    """The (batch, batch) distances between the Haar approximations of the rows of `y`.

    The level is the first whose details hold less energy than the next level's, summed over all
    rows (Zhang et al. 2006, as in R's TSclust). So a distance depends on the whole batch.

    Returns:
        A symmetric matrix with a zero diagonal.

    Examples:
        >>> ex.wavelet_distance([[0, 0, 0, 0], [1, 1, 1, 1]]).round(6)
        array([[0., 2.],
               [2., 0.]])
    """
    y = _complete(y, least=2)
    if y.ndim != 2:
        raise ValueError(f"y must be (batch, n), with a series in each row, not {y.shape}.")
    levels = (y.shape[1] - 1).bit_length()
    smooth, energy = _haar_step(np.pad(y, [(0, 0), (0, 2**levels - y.shape[1])]))
    for _ in range(levels - 1):
        coarser, next_energy = _haar_step(smooth)
        if energy < next_energy:
            break
        smooth, energy = coarser, next_energy
    return cdist(smooth, smooth)


def _haar_step(y: np.ndarray) -> tuple[np.ndarray, float]:
    """The next level's approximation, and the energy of its details."""
    even, odd = y[:, ::2], y[:, 1::2]
    return (even + odd) / np.sqrt(2), float(np.sum((even - odd) ** 2) / 2)


def _complete(y: ArrayLike, least: int) -> np.ndarray:
    y = np.atleast_1d(np.asarray(y, float))
    if y.shape[-1] < least:
        raise ValueError(f"A series needs at least {least} values, not {y.shape[-1]}.")
    if not np.isfinite(y).all():
        where = np.argwhere(~np.isfinite(y))[0].tolist()
        raise ValueError(f"y{where} is missing or infinite. This measure needs complete series.")
    return y
