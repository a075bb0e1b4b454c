"""Series as given, and in standard form: sorted, scaled, and classed as on a grid or not."""

from types import ModuleType
from typing import Generic, NamedTuple

import numpy as np

from jaxcomp._data import transform
from jaxcomp._data.grid import Grid, find_grid
from jaxcomp._support.numerics import A, largest

SHORT = 32  # Up to this length, tables of lags save less than their programs cost to compile.
EXACT = 1e-5  # In cells: a point this near its place on the grid is on it.
_NEAR = 0.1  # Rounded decimal years and calendar months come this near.


class Data(NamedTuple):
    """Series in the user's units, with NaN where y is missing."""

    x: np.ndarray  # (batch, n, columns)
    y: np.ndarray  # (batch, n)
    y_error: np.ndarray | None = None
    bounds: np.ndarray | None = None  # (batch, 2): the least and the most that y can be, or NaN
    basis: np.ndarray | None = None  # (batch, n, p): see `Design`

    def rows(self, index: np.ndarray | slice | int) -> "Data":
        return Data._make(None if part is None else part[index] for part in self)

    def without(self, points: np.ndarray) -> "Data":
        return self._replace(y=np.where(points, np.nan, self.y)) if points.any() else self

    def read_as(self, edges: np.ndarray) -> "Data":
        """Under each series' transform. Error bars follow to first order."""
        if np.isnan(edges).all():
            return self
        errors = None if self.y_error is None else self.y_error * transform.jacobian(edges, self.y)
        return self._replace(y=transform.forward(edges, self.y), y_error=errors, bounds=None)

    def before_launch(self) -> np.ndarray:
        """The zeros that open a series, if later ones are too rare to explain them."""
        x, zero, above = self.x[..., 0], self.y == 0, self.y > 0
        if not zero.any() or self.x.shape[-1] > 1:
            return np.zeros_like(zero)
        idle = zero & (x < np.min(x, 1, where=above, initial=np.inf, keepdims=True))
        count, later, rests = idle.sum(1), above.sum(1), (zero & ~idle).sum(1)
        chance = ((rests + 1) / (later + rests + 2)) ** count
        varies = np.min(self.y, 1, where=above, initial=np.inf) < np.fmax.reduce(self.y, 1)
        enough = (count >= 3) & (later >= 8) & varies & ~(self.y < 0).any(1)
        return np.asarray(idle & (enough & (chance < 1e-3))[:, None])


class Frame(NamedTuple, Generic[A]):
    """x in the data's units is shift + scale × standard x, column by column."""

    shift: A
    scale: A


class Series(NamedTuple, Generic[A]):
    """A series in standard form, padded at its end. A table of them has one more axis, in front."""

    x: A  # (n, columns), in [0, 1] unless the frame is given; the padding repeats the last point
    y: A  # (n,), of mean square 1; NaN in the padding
    known_noise: A  # (n,): the squares of the error bars
    grid: Grid[A]
    frame: Frame[A]
    level: A  # 1 if the mean is unknown and integrated out, else 0
    basis: A | None = None  # (p, n): columns whose coefficients are integrated out


class Heights(NamedTuple, Generic[A]):
    """y in the data's units is mean + scale × standard y."""

    mean: A
    scale: A
    n: A  # the points that are not missing


def standardise(
    x: A, y: A, y_error: A | None, center: bool, frame: Frame | None = None
) -> tuple[Series[A], Heights[A]]:
    """Of x (..., n, columns) and y (..., n). Nothing depends on the x of a missing point."""
    xp: ModuleType = y.__array_namespace__()
    missing, order = xp.isnan(y), sorting(x, y)
    count = xp.sum(~missing, axis=-1)
    last = xp.minimum(xp.arange(y.shape[-1]), xp.maximum(count - 1, 0)[..., None])
    x = xp.take_along_axis(x, xp.take_along_axis(order, last, -1)[..., None], -2)
    x = xp.where(count[..., None, None] > 0, x, 0)
    errors = xp.where(missing, 0, xp.zeros_like(y) if y_error is None else y_error)
    y, errors = (xp.take_along_axis(a, order, -1) for a in (y, errors))

    shift = -largest(-x, -2)
    span = largest(x, -2) - shift
    # With one distinct x there is no span, and the size of x is the only hint of its unit.
    scale = xp.where(span > 0, span, xp.where(shift == 0, 1, xp.abs(shift)))
    shift = xp.where(span > 0, shift, shift - scale / 2)
    own = (x - shift[..., None, :]) / scale[..., None, :]
    grid = find_grid(own, count, xp.where(count > SHORT, _NEAR, EXACT))
    if frame is not None:
        shift, scale = (part + xp.zeros_like(span) for part in frame)
        own = (x - shift[..., None, :]) / scale[..., None, :]
        grid = grid._replace(spacing=grid.spacing * xp.where(span > 0, span / scale, 1))

    y, known_noise, heights = scale_heights(y, errors, center)
    level = xp.zeros_like(heights.mean)
    return Series(own, y, known_noise, grid, Frame(shift, scale), level), heights


def extent_of(x: A) -> A:
    """The share (..., columns) of the frame that standard points (..., n, columns) span."""
    xp: ModuleType = x.__array_namespace__()
    extent = largest(x, -2) + largest(-x, -2)
    return xp.where(extent > 0, extent, 1)


def sorting(x: A, y: A) -> A:
    """The order of the points in the standard form."""
    xp: ModuleType = y.__array_namespace__()
    return xp.lexsort((y, *xp.moveaxis(x, -1, 0)[::-1], xp.isnan(y)), axis=-1)


def scale_heights(y: A, errors: A, center: bool) -> tuple[A, A, Heights[A]]:
    """Standard y and its known noise."""
    xp: ModuleType = y.__array_namespace__()
    seen = ~xp.isnan(y)
    count, y = xp.sum(seen, axis=-1), xp.where(seen, y, 0)
    size = xp.maximum(count, 1).astype(y.dtype)
    mean = xp.sum(y, axis=-1) / size * center
    y = xp.where(seen, y - mean[..., None], 0)
    peak = largest(xp.abs(y), -1)
    # What is left of a constant is rounding error, and any scale describes it.
    flat = peak <= 8 * xp.finfo(y.dtype).eps * xp.abs(mean)
    peak = xp.where(flat, xp.where(mean == 0, 1, xp.abs(mean)), peak)
    y = xp.where(flat[..., None], 0, y)
    unit = peak * xp.sqrt(xp.where(flat, 1, xp.sum((y / peak[..., None]) ** 2, axis=-1) / size))
    standard = xp.where(seen, y / unit[..., None], xp.nan)
    return standard, (errors / unit[..., None]) ** 2, Heights(mean, unit, count)
