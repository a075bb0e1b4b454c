"""What comes round is no outlier. A spike that is too sharp for PER becomes a basis column."""

from collections.abc import Collection
from itertools import combinations, product

import numpy as np
from numpy.typing import ArrayLike

from jaxcomp._data.grid import spacing_of

MOST = 4  # Such spikes in a series. Each has an x, a period and a width.
_FAR, _FEW = 8, 0.05  # Times the usual step in y, and a share of the points.
_PAIRED = 12  # The first so many outliers suggest a schedule.
_RETURNS = 3  # Times that an outlier must come round, unless its period is known.
_SHORTEST, _SHARP = 6, 32  # Steps in a period that is not known, and in one that PER blurs.


def on_schedule(
    x: np.ndarray, odd: np.ndarray, periods: Collection[float] = ()
) -> tuple[np.ndarray, np.ndarray]:
    """The points at which outliers come round, and the sharp ones of known periods (MOST, 3)."""
    places, step = np.unique(x[odd])[:_PAIRED], spacing_of(x)

    def due(first: float, period: float, enough: int) -> np.ndarray:
        own = _near(x, first, period, step)
        return own & ((odd & own).sum() >= max(enough, 0.75 * own.sum()))

    found, spikes = np.zeros_like(odd), list[tuple[float, float, float]]()
    for period, place in product(sorted(periods), places):
        # Steps slip against a year, so a spike's middle may lie to either side of a point.
        middles = place + step * np.linspace(-0.45, 0.45, 19)
        counts = np.array([(odd & due(middle, period, 2)).sum() for middle in middles])
        middle = np.median(middles[counts == counts.max()])
        if ((own := due(middle, period, 2)) & odd & ~found).any():
            if period > _SHARP * step:
                if len(spikes) == MOST:
                    continue
                spikes.append((middle, period, step))
            found |= own
    for first, second in combinations(places, 2):
        # A few may be evenly spaced by chance, unless they are all that there are.
        others = (odd & ~_near(x, first, second - first, step)).any()
        if second - first > _SHORTEST * step:
            found |= due(first, second - first, _RETURNS + others)
    return found, np.array(spikes + [(np.nan,) * 3] * (MOST - len(spikes)))


def standing_out(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The few points, if they are few, that are far from the median of their neighbours."""
    order, found = np.argsort(x, kind="stable"), np.zeros(len(y), bool)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(y[order], 2, "reflect"), 5)
    found[order] = abs(y[order] - np.median(windows, 1)) > _FAR * np.median(abs(np.diff(y[order])))
    return found & (found.mean() < _FEW)


def with_spikes(basis: np.ndarray | None, spikes: np.ndarray, x: np.ndarray) -> np.ndarray | None:
    """Basis columns (batch, m, p) at x (batch, m, 1), with one more for each spike, if any."""
    if np.isnan(spikes).all():
        return basis
    middle, period, width = np.moveaxis(spikes[:, None], -1, 0)
    columns = np.where(_near(x, middle, period, width), height(spikes[:, None]), 0)
    return columns if basis is None else np.concatenate([basis, columns], -1)


def height(spikes: np.ndarray) -> np.ndarray:
    """Of their columns, which then have a variance of about 1."""
    return np.asarray(np.sqrt(spikes[..., 1] / spikes[..., 2]))


def _near(x: np.ndarray, first: ArrayLike, period: ArrayLike, width: ArrayLike) -> np.ndarray:
    turns = np.subtract(x, first) / period
    return np.asarray(2 * abs(turns - turns.round()) * period < width)
