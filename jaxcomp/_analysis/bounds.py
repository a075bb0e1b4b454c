"""The least and the most that a new observation can be. Predictions are censored there."""

import numpy as np

from jaxcomp._data.transform import no_edges
from jaxcomp._records.fits import Fits

_CHANCE = 1e-3  # A series that is less likely than this never to have fallen is a running total.


def bounds(fits: Fits, x_new: np.ndarray) -> np.ndarray:
    """At x_new (batch, m, columns), as (2, batch, m) with infinity where there is none."""
    stated = no_edges(len(fits)) if fits.data.bounds is None else fits.data.bounds
    stated = np.where(np.isnan(stated), [-np.inf, np.inf], stated)
    found = stated.T[..., None].repeat(x_new.shape[1], -1)
    low, stops, y = found[0], fits.settings.nonnegative, np.nan_to_num(fits.data.y)
    # Unless the user has said otherwise, counts stop at 0, as does a series that rests there.
    open_to_it = (y >= 0).all(1) & (low[:, :1] == -np.inf).all(1) & (stops is None)
    open_to_it &= not fits.labels.log
    counts = ((fits.data.y == 0).sum(1) > 1) | (y == np.round(y)).all(1)
    low[:] = np.where((open_to_it & counts | bool(stops))[:, None], low.clip(0), low)
    for row, (last, total) in totals(fits).items():
        later = x_new[row, :, 0] > last
        low[row, later] = low[row, later].clip(total)
    if fits.idle.any():  # Before its launch, a series was 0.
        until = np.max(fits.data.x[..., 0], 1, where=fits.idle, initial=-np.inf, keepdims=True)
        found[:, x_new[..., 0] <= until] = 0
    return found


def totals(fits: Fits) -> dict[int, tuple[float, float]]:
    """The last x and y of each series that is a running total."""
    found = {}
    if fits.columns == 1 and fits.settings.nonnegative is not False:
        for row in np.flatnonzero(fits.n > 2).tolist():
            x, y, _ = fits.observed(row)
            y = np.exp(y) if fits.labels.log else y
            if y[0] >= 0 and _is_a_total(np.diff(y)):
                found[row] = x[-1, 0], y[-1]
    return found


def _is_a_total(steps: np.ndarray) -> bool:
    """Whether none falls, though the steps scatter so much that some should."""
    from scipy.special import ndtr  # Slow to import, and a plain search does without it.

    if steps.min() < 0 or np.count_nonzero(steps) < 3:
        return False
    scatter = np.sqrt(np.mean(np.diff(steps) ** 2) / 2)
    return bool(scatter > 0 and np.prod(ndtr(steps / scatter)) < _CHANCE)
