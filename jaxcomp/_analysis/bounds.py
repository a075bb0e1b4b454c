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
    if fits.columns == 1 and stops is not False:
        for row in np.flatnonzero((y >= 0).all(1) & (fits.n > 2)).tolist():
            x, totals, _ = fits.observed(row)
            totals = np.exp(totals) if fits.labels.log else totals
            if _is_a_total(np.diff(totals)):
                later = x_new[row, :, 0] > x[-1, 0]
                low[row, later] = low[row, later].clip(totals[-1])
    return found


def _is_a_total(steps: np.ndarray) -> bool:
    """Whether none falls, though the steps scatter so much that some should."""
    from scipy.special import ndtr  # Slow to import, and a plain search does without it.

    if steps.min() < 0 or np.count_nonzero(steps) < 3:
        return False
    scatter = np.sqrt(np.mean(np.diff(steps) ** 2) / 2)
    return bool(scatter > 0 and np.prod(ndtr(steps / scatter)) < _CHANCE)
