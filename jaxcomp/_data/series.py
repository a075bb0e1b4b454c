"""Series as given, and in standard form: sorted, scaled, and classed as on a grid or not."""

from types import ModuleType
from typing import Generic, NamedTuple

import numpy as np

from jaxcomp._data.grid import Grid, find_grid
from jaxcomp._support.numerics import A

SHORT = 32  # Up to this length, tables of lags save less than their programs cost to compile.
EXACT = 1e-5  # In cells: a point this near its place on the grid is on it.
_NEAR = 0.1  # Rounded decimal years and calendar months come this near.


class Data(NamedTuple):
    """Series in the user's units, with NaN where y is missing."""

    x: np.ndarray  # (batch, n, columns)
    y: np.ndarray  # (batch, n)
    y_error: np.ndarray | None = None

    def rows(self, index: np.ndarray | slice | int) -> "Data":
        errors = None if self.y_error is None else self.y_error[index]
        return Data(self.x[index], self.y[index], errors)


class Frame(NamedTuple, Generic[A]):
    """x in the data's units is shift + scale × standard x, column by column."""

    shift: A
    scale: A


class Series(NamedTuple, Generic[A]):
    """A series in standard form, padded at its end. A table of them has one more axis, in front."""

    x: A  # (n, columns), in [0, 1]; the padding repeats the last point
    y: A  # (n,), of mean square 1; NaN in the padding
    known_noise: A  # (n,): the squares of the error bars
    grid: Grid[A]
    frame: Frame[A]


class Heights(NamedTuple, Generic[A]):
    """y in the data's units is mean + scale × standard y."""

    mean: A
    scale: A
    n: A  # the points that are not missing


def standardise(x: A, y: A, y_error: A | None, center: bool) -> tuple[Series[A], Heights[A]]:
    """Of x (..., n, columns) and y (..., n). Nothing depends on the x of a missing point."""
    xp: ModuleType = y.__array_namespace__()
    missing = xp.isnan(y)
    order = xp.lexsort((y, *xp.moveaxis(x, -1, 0)[::-1], missing), axis=-1)
    count = xp.sum(~missing, axis=-1)
    last = xp.minimum(xp.arange(y.shape[-1]), xp.maximum(count - 1, 0)[..., None])
    x = xp.take_along_axis(x, xp.take_along_axis(order, last, -1)[..., None], -2)
    x = xp.where(count[..., None, None] > 0, x, 0)
    errors = xp.where(missing, 0, xp.zeros_like(y) if y_error is None else y_error)
    y, errors = (xp.take_along_axis(a, order, -1) for a in (y, errors))

    shift, span = xp.min(x, axis=-2), xp.ptp(x, axis=-2)
    # With one distinct x there is no span, and the size of x is the only hint of its unit.
    scale = xp.where(span > 0, span, xp.where(shift == 0, 1, xp.abs(shift)))
    shift = xp.where(span > 0, shift, shift - scale / 2)
    x = (x - shift[..., None, :]) / scale[..., None, :]
    grid = find_grid(x, count, xp.where(count > SHORT, _NEAR, EXACT))

    size = xp.maximum(count, 1).astype(y.dtype)
    mean = xp.nansum(y, axis=-1) / size * center
    y = y - mean[..., None]
    peak = xp.max(xp.abs(xp.nan_to_num(y)), axis=-1)
    # What is left of a constant is rounding error, and any scale describes it.
    flat = peak <= 8 * xp.finfo(y.dtype).eps * xp.abs(mean)
    peak = xp.where(flat, xp.where(mean == 0, 1, xp.abs(mean)), peak)
    y = xp.where(flat[..., None], y * 0, y)
    spread = xp.sqrt(xp.nansum((y / peak[..., None]) ** 2, axis=-1) / size)
    unit = peak * xp.where(flat, 1, spread)
    y, errors = y / unit[..., None], errors / unit[..., None]
    return Series(x, y, errors**2, grid, Frame(shift, scale)), Heights(mean, unit, count)
