"""From series as given to standardised, padded tables that share compilations. NumPy, float64."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxcomp._fitting import coordinates
from jaxcomp._fitting.coordinates import Frame
from jaxcomp._fitting.model import Series

_BUCKETS = (16, 32, 64, 104, 152, 224, 320, 448, 576, 768, 1024)
_SMALL = 32  # Up to this length, tables of lags save less than their programs cost to compile.
_EXACT = 1e-5  # In steps: a point this near its place on the grid is on it.
_NEAR = 0.1  # Rounded decimal years and calendar months come this near.
_SPARSEST = 8  # Cells of a grid for each point.
_BLOCK = 1 << 18  # Points that are surveyed at once.


class Data(NamedTuple):
    """Series in the user's units, with NaN where y is missing."""

    x: np.ndarray  # (batch, n, columns)
    y: np.ndarray  # (batch, n)
    y_error: np.ndarray | None = None

    def rows(self, index: Any) -> "Data":
        errors = None if self.y_error is None else self.y_error[index]
        return Data(self.x[index], self.y[index], errors)


class Shape(NamedTuple):
    """What series must have in common to share programs."""

    n: int
    cells: int  # n on a full grid, more on one with gaps or repeats, 0 off any grid


class Chunk(NamedTuple):
    table: Series  # on the grid, where the points are near one
    shape: Shape
    n: np.ndarray  # the points that each series has
    mean: np.ndarray
    y_scale: np.ndarray
    exact_x: np.ndarray
    rounded: np.ndarray  # which series were moved to reach their grid
    uneven_errors: bool  # whether error bars differ within a series


def bucket(n: int) -> int:
    return next((size for size in _BUCKETS if n <= size), -(-n // 256) * 256)


def survey(data: Data, grids: bool = True) -> dict[Shape, np.ndarray]:
    """The rows of each shape. Series with no points have none."""
    sizes, stretches = [], []
    for part in blocks(len(data.y), max(1, _BLOCK // data.y.shape[1])):
        x, _, _, count = _sorted(data.rows(part))
        cells, _, on_grid = _find_grid(_standardise(x)[0], count)
        full = (cells[:, -1] == count - 1) & ((np.diff(cells) > 0).sum(1) == count - 1)
        stretch = np.where(full, 1, 2 << np.digitize(cells[:, -1] / count.clip(1), (2, 4)))
        sizes.append(count)
        stretches.append(np.where(grids & on_grid & (count > _SMALL), stretch, 0))
    count, stretch = np.concatenate(sizes), np.concatenate(stretches)
    size = np.array([bucket(n) if n else 0 for n in range(data.y.shape[1] + 1)])[count]
    groups: dict[Shape, np.ndarray] = {}
    for kind in np.unique(stretch):
        into = 0
        for n in np.unique(size[(stretch == kind) & (count > 0)])[::-1]:
            rows = np.flatnonzero((size == n) & (stretch == kind))
            # A few short series cost less to pad than a program of their own costs to compile.
            if not into or len(rows) * (into**3 - int(n) ** 3) > 1e8:
                into = int(n)
            shape = Shape(into, into * int(kind))
            groups[shape] = np.sort(np.concatenate([groups.get(shape, rows[:0]), rows]))
    return groups


def blocks(total: int, size: int) -> Iterator[slice]:
    return (slice(start, min(start + size, total)) for start in range(0, total, size))


def prepare(data: Data, shape: Shape, center: bool, dtype: Any, prior: bool) -> Chunk:
    x, y, errors, count = _sorted(data)
    x, frame = _standardise(x)
    cells, deviation, on_grid = _find_grid(x, count)
    step = _median_gap(x)
    step[on_grid] = 1 / cells[on_grid, -1:]
    mean = np.nanmean(y, 1) if center else np.zeros(len(y))
    y = y - mean[:, None]
    peak = np.nanmax(np.abs(y), 1)
    # What is left of a constant is rounding error, and any scale describes it.
    flat = peak <= 8 * np.finfo(float).eps * np.abs(mean)
    peak = np.where(flat, np.where(mean == 0, 1, np.abs(mean)), peak)
    y = np.where(flat[:, None], y * 0, y)
    y_scale = peak * np.where(flat, 1, np.sqrt(np.nanmean((y / peak[:, None]) ** 2, 1)))

    def pad(a: np.ndarray, **how: Any) -> np.ndarray:
        a = a[:, : shape.n]
        return np.pad(a, [(0, 0), (0, shape.n - a.shape[1]), (0, 0)][: a.ndim], **how)

    x, cells = pad(x, mode="edge"), pad(cells, mode="edge")
    limits = coordinates.limits(step, dtype, prior)
    table = Series(
        (cells * step)[..., None] if shape.cells else x,
        pad(y / y_scale[:, None], constant_values=np.nan),
        pad((errors / y_scale[:, None]) ** 2),
        cells.astype(np.int32),
        step,
        frame,
        limits.reshape(len(y), -1, limits.shape[-1]),
    )
    rounded = (deviation > _EXACT) & (shape.cells > 0)
    uneven = bool(((errors != errors[:, :1]) & ~np.isnan(y)).any())
    return Chunk(table, shape, count, mean, y_scale, x, rounded, uneven)


def _sorted(data: Data) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each series in order of x, with its missing points at the end, repeating its last x."""
    missing = np.isnan(data.y)
    keys = (data.y, *np.moveaxis(data.x, -1, 0)[::-1], missing)
    order, count = np.lexsort(keys, axis=-1), (~missing).sum(1)
    y = np.take_along_axis(data.y, order, 1)
    last = np.minimum(np.arange(y.shape[1]), np.maximum(count - 1, 0)[:, None])
    x = np.take_along_axis(data.x, np.take_along_axis(order, last, 1)[..., None], 1)
    errors = (
        np.zeros_like(y) if data.y_error is None else np.take_along_axis(data.y_error, order, 1)
    )
    return np.nan_to_num(x), y, np.where(np.isnan(y), 0, errors), count


def _standardise(x: np.ndarray) -> tuple[np.ndarray, Frame]:
    shift, span = x.min(1), np.ptp(x, axis=1)
    # With one distinct x there is no span, and the size of x is the only hint of its unit.
    scale = np.where(span > 0, span, np.where(shift == 0, 1, np.abs(shift)))
    shift = np.where(span > 0, shift, shift - scale / 2)
    return (x - shift[:, None]) / scale[:, None], Frame(shift, scale)


def _median_gap(x: np.ndarray) -> np.ndarray:
    gaps = np.diff(np.sort(x, 1), axis=1, prepend=x.min(1, keepdims=True))
    return np.ma.median(np.ma.masked_less_equal(gaps, 1e-12), axis=1).filled(1.0)


def _find_grid(x: np.ndarray, count: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each point's cell, each series' largest distance from its cells, and which are on a grid."""
    line = x[..., 0]
    gaps = np.diff(line, axis=1, prepend=line[:, :1])
    apart = gaps > 1e-12
    least = np.where(apart, gaps, 1).min(1, keepdims=True)
    single = apart & (gaps < 1.4 * least)
    step = np.maximum((gaps * single).sum(1) / np.maximum(single.sum(1), 1), 1e-12)
    cells = np.rint(gaps / step[:, None]).cumsum(1)
    deviation = np.abs(line * cells[:, -1:] - cells).max(1)
    tolerance = np.where(count > _SMALL, _NEAR, _EXACT)
    dense_enough = (cells[:, -1] > 0) & (cells[:, -1] < _SPARSEST * count)
    on_grid = dense_enough & (deviation <= tolerance) & (x.shape[-1] == 1)
    return np.where(on_grid[:, None], cells, 0).astype(np.int64), deviation, on_grid
