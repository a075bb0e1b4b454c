"""A batch of any size as chunks: padded tables of standard series that share compilations."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import jax
import numpy as np

from jaxcomp._data.series import (
    EXACT,
    SHORT,
    Data,
    Heights,
    Series,
    scale_heights,
    sorting,
    standardise,
)
from jaxcomp._fitting.periods import Peaks
from jaxcomp._runtime import devices
from jaxcomp._support.numerics import power_of_two, slices

_BUCKETS = (16, 32, 64, 104, 152, 224, 320, 448, 576, 768, 1024)
WHOLE = _BUCKETS[-1]  # A longer series has its starts tried on a sketch,
SKETCH = 512  # of this many points.
_SURVEYED = 1 << 18  # Points that are surveyed at once.


class Shape(NamedTuple):
    """What series must have in common to share programs."""

    n: int
    cells: int  # n on a full grid, more on one with gaps or repeats, 0 off any grid


class Chunk(NamedTuple):
    rows: np.ndarray  # in the whole batch
    data: Data
    series: Series[np.ndarray]  # at the true x
    heights: Heights[np.ndarray]
    shape: Shape
    capacity: int  # the number of series that the devices' table is padded to
    shift: np.ndarray  # With `odd`, how `series` reads the data: see `Data.read_as`.
    odd: np.ndarray
    fast: Peaks | None = None  # (series, peaks): cycles past the reach of the scan

    def revised(
        self, rows: np.ndarray, shift: np.ndarray, odd: np.ndarray, center: bool
    ) -> "Chunk":
        """Some of its series, read another way. Odd points leave holes, so the shape stays."""
        data, n = self.data.rows(rows), self.shape.n
        _, y, errors = data.read_as(shift, odd)
        order, errors = (
            sorting(data.x, data.y),
            np.where(np.isnan(y), 0, 0 if errors is None else errors),
        )
        y, errors = (np.take_along_axis(a, order, 1) for a in (y, errors))
        y, known_noise, heights = scale_heights(y, errors, center)
        series = jax.tree.map(lambda a: a[rows], self.series)
        series = series._replace(y=_resized(y, n, np.nan), known_noise=_resized(known_noise, n, 0))
        fast = jax.tree.map(lambda a: a[rows], self.fast)
        return Chunk(
            self.rows[rows], data, series, heights, self.shape, self.capacity, shift, odd, fast
        )

    def sketch(self) -> "Chunk":
        """Some points from all over each series, in the same units, so that θ means the same.

        The gaps between them are of all sizes, so that short and long cycles both show.
        """
        x, y, known_noise, grid = self.series[:4]
        ends = np.append(0, np.cumsum(np.random.default_rng(0).random(SKETCH - 1) ** 8))
        spare = np.maximum(np.isfinite(self.data.y).sum(1) - SKETCH, 0)
        picks = np.arange(SKETCH) + np.rint(spare[:, None] * ends / ends[-1]).astype(int)
        x, y, known_noise, cells = (
            a[np.arange(len(a))[:, None], picks] for a in (x, y, known_noise, grid.cells)
        )
        return self._replace(
            series=self.series._replace(
                x=x, y=y, known_noise=known_noise, grid=grid._replace(cells=cells)
            ),
            heights=self.heights._replace(n=np.isfinite(y).sum(1)),
            shape=Shape(SKETCH, self.shape.cells),
        )

    def unsorted(self, rows: np.ndarray, flags: np.ndarray) -> np.ndarray:
        """Flags of the standard points of some series, in the order of the data."""
        order = sorting(*self.data.rows(rows)[:2])
        return np.take_along_axis(_resized(flags, order.shape[1], False), order.argsort(1), 1)

    @property
    def rounded(self) -> np.ndarray:
        """Which series are near their grid, and not on it."""
        return (self.series.grid.deviation > EXACT) & (self.shape.cells > 0)

    @property
    def table(self) -> Series[np.ndarray]:
        """The series as the programs take them: on the grid, where there is one."""
        grid = self.series.grid
        snapped = grid.cells[..., None] * grid.spacing[:, None]
        return self.series._replace(x=snapped) if self.shape.cells else self.series


def bucket(n: int) -> int:
    step = power_of_two(n) // 4
    return next((size for size in _BUCKETS if n <= size), 0) or -(-n // step) * step


def survey(data: Data, grids: bool = True) -> dict[Shape, np.ndarray]:
    """The rows of each shape. Series with no points have none."""
    counts, stretches = [], []
    for part in slices(len(data.y), max(1, _SURVEYED // data.y.shape[1])):
        series, (_, _, count) = standardise(*data.rows(part), center=False)
        grid = series.grid
        stretch = np.where(
            grid.full, 1, 2 << np.digitize(grid.cells[:, -1] / count.clip(1), (2, 4))
        )
        counts.append(count)
        stretches.append(np.where(grids & grid.found & (count > SHORT), stretch, 0))
    count, stretch = np.concatenate(counts), np.concatenate(stretches)
    lengths, which = np.unique(count, return_inverse=True)
    size = np.array([bucket(n) if n else 0 for n in lengths.tolist()], int)[which]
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


def cut(data: Data, groups: Mapping[Shape, np.ndarray], center: bool) -> Iterator[Chunk]:
    """The groups of a `survey` as chunks, one at a time."""
    for shape, members in groups.items():
        capacity = devices.hardware().chunk(shape.n, len(members))
        for rows in np.array_split(members, -(-len(members) // capacity)) if len(members) else ():
            series, heights = standardise(*(own := data.rows(rows)), center=center)
            plain = np.full(len(rows), np.nan), np.zeros(own.y.shape, bool)
            yield Chunk(rows, own, _padded(series, shape.n), heights, shape, capacity, *plain)


def _padded(series: Series[np.ndarray], n: int) -> Series[np.ndarray]:
    x, cells = (a.take(range(n), 1, mode="clip") for a in (series.x, series.grid.cells))
    y, known_noise = _resized(series.y, n, np.nan), _resized(series.known_noise, n, 0)
    return series._replace(
        x=x, y=y, known_noise=known_noise, grid=series.grid._replace(cells=cells)
    )


def _resized(rows: np.ndarray, n: int, padding: float) -> np.ndarray:
    return np.pad(rows[:, :n], [(0, 0), (0, max(n - rows.shape[1], 0))], constant_values=padding)
