"""The basis columns by which one series' drivers enter its model."""

from collections.abc import Sequence

import numpy as np
from numpy.polynomial.chebyshev import chebvander

from jaxcomp._data.labels import Driver

_BENDS = 0.25 * 0.5 ** np.arange(5)  # The prior sd of degrees 2 to 6, as a share of y's.
_DISTINCT = 8  # With fewer values, a number's effect is straight.
_ROOM = 4  # Columns are added so many at a time, so that designs share programs.


class Design:
    """A category has a column for each level but the first. A number has itself, then its bends.

    Each is scaled so that its coefficient is standard normal, in standard deviations of y, and has
    mean 0 over the observed points. Bends are orthogonal to the number there, so its own
    coefficient is the average slope, and they are flat beyond its range.
    """

    def __init__(self, drivers: Sequence[Driver], seen: np.ndarray) -> None:
        """From the values (n, drivers) where y is known."""
        self.drivers, self.low, self.high = drivers, seen.min(0), seen.max(0)
        self.middle, self._lines = seen.mean(0), {}
        for i, driver in enumerate(drivers):
            if not driver.levels and len(np.unique(seen[:, i])) >= _DISTINCT:
                terms = self._polynomials(i, seen[:, i])
                self._lines[i] = np.linalg.lstsq(terms[:, :2], terms[:, 2:])[0]
        each = [self._raw(i, column) for i, column in enumerate(seen.T)]
        ends, raw = np.cumsum([0, *(own.shape[1] for own in each)]), np.hstack(each)
        self.places = list(map(slice, ends[:-1], ends[1:]))
        self.centre, self.varies = raw.mean(0), np.ptp(raw, axis=0) > 0
        # A column that never changes has the prior of a flag that is set half of the time.
        self.units = 1 / np.where(self.varies, raw.std(0), np.maximum(abs(self.centre), 1) / 2)
        for i in self._lines:
            self.units[self.places[i]][1:] *= _BENDS

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """The columns (m, p) at values (m, drivers)."""
        return np.hstack([self.of(i, column) for i, column in enumerate(values.T)])

    def of(self, i: int, values: np.ndarray) -> np.ndarray:
        """One driver's columns."""
        own = self.places[i]
        return (self._raw(i, values) - self.centre[own]) * self.units[own]

    def _raw(self, i: int, values: np.ndarray) -> np.ndarray:
        if levels := self.drivers[i].levels:
            return 1.0 * (values[:, None] == np.arange(1, len(levels)))
        if i not in self._lines:
            return values[:, None]
        terms = self._polynomials(i, values)
        return np.column_stack([values, terms[:, 2:] - terms[:, :2] @ self._lines[i]])

    def _polynomials(self, i: int, values: np.ndarray) -> np.ndarray:
        return chebvander(np.interp(values, (self.low[i], self.high[i]), (-1, 1)), len(_BENDS) + 1)


def columns_of(designs: Sequence[Design], values: np.ndarray) -> np.ndarray:
    """Each series' at its values (batch, m, drivers), as (batch, m, p) and 0 where unknown."""
    width = -(-max(1, *(len(design.units) for design in designs)) // _ROOM) * _ROOM
    found = np.zeros((*values.shape[:2], width))
    for columns, design, own in zip(found, designs, values, strict=True):
        columns[:, : len(design.units)] = np.nan_to_num(design(own))
    return found
