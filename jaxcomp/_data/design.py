"""The columns by which one series' drivers enter its model, and the prior of their coefficients."""

from collections.abc import Sequence

import numpy as np
from numpy.polynomial.chebyshev import chebvander

from jaxcomp._data.labels import Driver

_BENDS = 5  # Polynomials of degree 2 to 6.
_DISTINCT = 8  # With fewer values, a number's effect is straight.
_CURVATURES = (0.1, 0.5)  # Of the first bend, in standard deviations of y. Each next has half.
NONE, STRAIGHT = 0, 1  # A driver's forms. Those after are curved.


class Design:
    """A category has a column for each level but the first. A number has itself, then its bends.

    Every column has mean 0 over the observed points. Bends are orthogonal to the number there, so
    its own coefficient is the average slope whatever the form, and they are flat beyond its range.
    """

    def __init__(self, drivers: Sequence[Driver], seen: np.ndarray) -> None:
        """From the values (n, drivers) where y is known."""
        self.drivers, self.low, self.high = drivers, seen.min(0), seen.max(0)
        self.middle, self._lines = seen.mean(0), {}
        ends = np.cumsum([0, *map(_width, drivers)])
        self.places = list(map(slice, ends[:-1], ends[1:]))
        for i, driver in enumerate(drivers):
            if not driver.levels and len(np.unique(seen[:, i])) >= _DISTINCT:
                terms = self._polynomials(i, seen[:, i])
                self._lines[i] = np.linalg.lstsq(terms[:, :2], terms[:, 2:])[0]
        raw = np.hstack([self._raw(i, column) for i, column in enumerate(seen.T)])
        self.centre, self.sd = raw.mean(0), np.where(np.ptp(raw, axis=0) > 0, raw.std(0), 0)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """The columns (m, p) at values (m, drivers)."""
        return np.hstack([self.of(i, column) for i, column in enumerate(values.T)])

    def of(self, i: int, values: np.ndarray) -> np.ndarray:
        """One driver's columns."""
        return self._raw(i, values) - self.centre[self.places[i]]

    def forms(self, i: int) -> list[np.ndarray]:
        """For each form of one driver, its coefficients' prior sd as a share of y's."""
        sd = self.sd[self.places[i]]
        unit = np.divide(1, sd, where=sd > 0, out=np.zeros_like(sd))
        bends = _CURVATURES if i in self._lines else ()
        straight = unit if self.drivers[i].levels else unit * (np.arange(len(sd)) == 0)
        curved = [unit * np.r_[1, size * 0.5 ** np.arange(_BENDS)] for size in bends]
        return [0 * unit, straight, *curved] if unit.any() else [unit]

    def _raw(self, i: int, values: np.ndarray) -> np.ndarray:
        if levels := self.drivers[i].levels:
            return 1.0 * (values[:, None] == np.arange(1, len(levels)))
        bends = np.zeros((len(values), _BENDS))
        if i in self._lines:
            terms = self._polynomials(i, values)
            bends = terms[:, 2:] - terms[:, :2] @ self._lines[i]
        return np.column_stack([values - self.middle[i], bends])

    def _polynomials(self, i: int, values: np.ndarray) -> np.ndarray:
        return chebvander(np.interp(values, (self.low[i], self.high[i]), (-1, 1)), _BENDS + 1)


def width(drivers: Sequence[Driver]) -> int:
    return sum(map(_width, drivers))


def _width(driver: Driver) -> int:
    return len(driver.levels) - 1 if driver.levels else 1 + _BENDS
