"""Whether x lies on a grid. Every part of the package that needs to know asks here."""

from typing import Generic, NamedTuple

import numpy as np

from jaxcomp._support.numerics import A, largest

_SAME = 1e-12  # Of the span: points this near are at one x.
_TIGHT = 25  # Points this many times nearer than the usual step are repeats of one x.
_MOST_REPEATS = 12
_SPARSEST = 8  # Cells of a grid for each point.


class Grid(NamedTuple, Generic[A]):
    """The grid of one series or, with more axes in front, of each of many."""

    found: A
    full: A  # one point in every cell
    cells: A  # (n,): each point's place on it; zeros where there is no grid
    deviation: A  # in cells: the farthest that a point is from its place
    spacing: A  # (columns,): of the span; the median gap where there is no grid


def find_grid(x: A, count: A | int, tolerance: A | float) -> Grid[A]:
    """The grid within `tolerance` cells of x (..., n, columns).

    x rises from 0 to 1 in its first column, and repeats its last point after the first `count`.
    """
    xp, line = x.__array_namespace__(), x[..., 0]
    gaps = xp.diff(line, axis=-1, prepend=line[..., :1])
    apart = gaps > _SAME
    # The mean of the shortest gaps undoes rounding, as in decimal years.
    single = apart & (gaps < 1.4 * xp.min(xp.where(apart, gaps, 1), axis=-1, keepdims=True))
    unit = xp.sum(gaps * single, axis=-1) / xp.maximum(xp.sum(single, axis=-1), 1)
    jumps = xp.rint(gaps / xp.maximum(unit, _SAME)[..., None])
    cells = xp.cumsum(jumps, axis=-1)
    last = cells[..., -1]
    deviation = largest(xp.abs(line * last[..., None] - cells), -1)
    found = (last > 0) & (last < _SPARSEST * count) & (deviation <= tolerance) & (x.shape[-1] == 1)
    return Grid(
        found=found,
        full=found & (last == count - 1) & (xp.sum(jumps == 1, axis=-1) == count - 1),
        cells=xp.where(found[..., None], cells, 0).astype("int32"),
        deviation=deviation,
        spacing=xp.where(found[..., None], 1 / xp.maximum(last, 1)[..., None], _median_gap(x)),
    )


def is_regular(x: A) -> A:
    """Whether x (n,), as it stands, is evenly spaced to within its own rounding."""
    xp, span = x.__array_namespace__(), x[-1] - x[0]
    span = xp.where(span == 0, 1, span)
    rounding = 4 * xp.finfo(x.dtype).eps * (1 + xp.max(xp.abs(x / span))) * len(x)
    return find_grid(((x - x[0]) / span)[:, None], len(x), rounding).full


def grid_of(x: np.ndarray) -> Grid[np.ndarray]:
    """The grid that a reader would see in x (n,), with its spacing in the units of x."""
    x = np.unique(x)
    span = np.ptp(x) or 1.0
    grid = find_grid(((x - x[0]) / span)[:, None], len(x), 0.2)
    return grid._replace(spacing=grid.spacing * span)


def spacing_of(x: np.ndarray) -> float:
    """The spacing that a series continues at: its grid's, gaps or not, else the median gap."""
    return float(grid_of(x).spacing[0])


def _median_gap(x: A) -> A:
    """Between distinct x or, where they come in many small, tight clusters, between those."""
    xp = x.__array_namespace__()
    x = xp.sort(x, axis=-2)
    gaps = xp.diff(x, axis=-2, prepend=x[..., :1, :])
    count = xp.sum(gaps > _SAME, axis=-2, keepdims=True)
    ranked = xp.sort(xp.where(gaps > _SAME, gaps, 1), axis=-2)
    # A few long gaps are outages, or lie between seasons. This many are steps.
    many = xp.ceil(xp.maximum(xp.sqrt(count), count / _MOST_REPEATS)).astype(count.dtype)
    tight = ranked < xp.take_along_axis(ranked, count - many, axis=-2) / _TIGHT
    # Random x has a few tight gaps too.
    tight &= 3 * xp.sum(tight, axis=-2, keepdims=True) >= count
    skipped = xp.sum(tight, axis=-2, keepdims=True)
    ends = [xp.maximum(count + skipped - 1, 0) // 2, (count + skipped) // 2]
    between = xp.take_along_axis(ranked, xp.concatenate(ends, axis=-2), axis=-2)
    clusters = (count - skipped + 1)[..., 0, :].astype(x.dtype)
    return xp.mean(between, axis=-2) + xp.sum(ranked * tight, axis=-2) / clusters
