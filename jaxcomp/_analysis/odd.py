"""The points that a fit leaves out, and what they say of those to come."""

import numpy as np

from jaxcomp._fitting.outliers import LONGEST
from jaxcomp._records.fits import Fits


def odd_runs(fits: Fits, row: int = 0) -> list[np.ndarray]:
    """The odd points of a series, in runs of neighbours: each as places in its data."""
    order = fits.order(row)
    odd = np.flatnonzero(fits.odd[row, order] & ~fits.idle[row, order])
    return [order[run] for run in np.split(odd, np.flatnonzero(np.diff(odd) > 1) + 1) if len(run)]


def departures(fits: Fits) -> np.ndarray:
    """How far each outlier is from its neighbours, as (batch, most), filled up with NaN.

    A new observation departs by each of these with a probability of 1/n. A long episode is one
    event, and gives no rate.
    """
    found = {}
    for row in np.flatnonzero(fits.odd.any(1)).tolist():
        if runs := [run for run in odd_runs(fits, row) if len(run) <= LONGEST]:
            (x, y, _), odd = fits.observed(row, modelled=True), np.concatenate(runs)
            usual = np.interp(fits.data.x[row, odd, 0], x[:, 0], y) if x.shape[1] == 1 else y.mean()
            found[row] = fits.transformed.y[row, odd] - usual
    table = np.full((len(fits), max(map(len, found.values()), default=0)), np.nan)
    for row, own in found.items():
        table[row, : len(own)] = own
    return table
