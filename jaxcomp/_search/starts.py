"""Where a tree's first fit starts: from a relative's fit, with guesses for what is new.

Starts are arrays (series, starts, P). One with a NaN in it is skipped.
"""

import itertools
import math
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from jaxcomp._fitting.periods import Peaks
from jaxcomp._grammar.edits import Edge
from jaxcomp._grammar.trees import Kernel
from jaxcomp._kernels.params import Index, index_of, sources
from jaxcomp._kernels.roles import (
    BANDWIDTH,
    CYCLIC,
    LENGTH,
    LOCATION,
    OFFSET,
    SHAPE,
    Coordinate,
    Scales,
)

_DRIFTS = (9.0, 6.0, 13.0, 4.5, 7.4, 11.0)  # Periods, in lengthscales.
_Change = dict[int, Coordinate]  # New values for some places of θ.


def generator(tree: Kernel, seeds: Sequence[int]) -> np.random.Generator:
    """Draws for one tree, which do not depend on the other trees or on the series."""
    return np.random.default_rng([*seeds, zlib.crc32(str(tree).encode())])


def inherit(edge: Edge, theta: np.ndarray, columns: int) -> np.ndarray:
    """The parent's fit (series, P) as a start for the child, with new terms switched off."""
    source = sources(edge, columns)
    return np.where(source >= 0, theta[..., source], index_of(edge.child, columns).neutral)


def births(
    edge: Edge,
    theta: np.ndarray,
    spacing: np.ndarray,
    peaks: Mapping[int, Peaks] | None,
    *,
    seed: int,
    changes: np.ndarray | None = None,
) -> np.ndarray:
    """Starts for the child from its parent's fit. A new cycle starts at each column's peaks.

    With `changes` (series, places, columns), where changepoints start, there are fewer guesses.
    """
    columns = spacing.shape[1]
    index, source = index_of(edge.child, columns), sources(edge, columns)
    base, fresh = inherit(edge, theta, columns), [i for i in index.variances if source[i] < 0]
    if cycles := [i for i in edge.newcomers if edge.child.leaves[i].seeks_cycle]:
        assert peaks is not None
        result = _applied(base, _cycles(edge.child, index, cycles[0], base, fresh, peaks))
    else:
        shapes = list(_shapes(edge, index, spacing, not fresh, changes))
        shares = _shares(edge, index, base, fresh)[: None if changes is None else 1]
        result = _applied(base, (shape | share for share in shares for shape in shapes))
    if seed:  # Each other seed moves every guess within its basin.
        reach = np.where((source < 0) & np.isfinite(index.basins), index.basins / 4, 0)
        result += reach * generator(edge.child, [seed]).uniform(-1, 1, result.shape[1:])
    return result


def _applied(base: np.ndarray, changes: Iterable[_Change]) -> np.ndarray:
    listed = list(changes)
    result = np.repeat(base[:, None], len(listed), 1)
    for k, change in enumerate(listed):
        for place, value in change.items():
            result[:, k, place] = value
    return result


def _shapes(
    edge: Edge, index: Index, spacing: np.ndarray, factor: bool, changes: np.ndarray | None
) -> Iterator[_Change]:
    """Every combination of guesses for the new leaves, with all columns moving together."""

    def guesses(place: int) -> Sequence[Coordinate]:
        role, column = index.entries[place].role, index.entries[place].column
        if role is LOCATION and changes is not None:
            return list(changes[..., column].T)
        return role.starts(Scales(spacing[:, column], brief=changes is not None, factor=factor))

    axes = [
        [dict(zip(places, picks, strict=True)) for picks in zip(*map(guesses, places), strict=True)]
        for leaf in edge.newcomers
        for places in index.factors[leaf].values()
    ]
    for picks in itertools.islice(itertools.product(*filter(None, axes)), 64):
        yield {place: value for pick in picks for place, value in pick.items()}


def _shares(edge: Edge, index: Index, base: np.ndarray, fresh: list[int]) -> list[_Change]:
    """Ways to share the variance between the old terms, the new ones and the noise."""
    noise = base[:, index.noise]
    if not fresh:
        return [{}, {index.noise: noise - 2}]
    if edge.parent is None:
        return [_all(fresh, 0.0) | {index.noise: own} for own in (0.0, -3.0, -7.0)]
    old: _Change = {i: base[:, i] - 2.5 for i in index.variances if i not in fresh}
    if all(edge.child.leaves[i].kind.envelope for i in edge.newcomers):
        # A term of rank one costs little however large it is.
        return [_all(fresh, -1.0), _all(fresh, -0.5) | old]
    return [
        _all([*fresh, index.noise], noise - 0.5),
        _all(fresh, noise + 0.5) | {index.noise: noise - 3},
        _all(fresh, -0.5) | old,
    ]


def _cycles(
    tree: Kernel,
    index: Index,
    leaf: int,
    base: np.ndarray,
    fresh: list[int],
    peaks: Mapping[int, Peaks],
) -> Iterator[_Change]:
    siblings = {i for term in tree.terms if leaf in term for i in term} - {leaf}
    lengths, offsets = index.of(LENGTH, leaves=siblings), index.of(OFFSET, leaves=siblings)
    rates, shapes, widths = (
        index.of(*roles, leaves=[leaf]) for roles in (CYCLIC, [SHAPE], [BANDWIDTH, LENGTH])
    )
    column, noise = [entry.column for entry in index.entries], base[:, index.noise]
    read = sorted({column[i] for i in rates})
    # On several columns the cycle may run along all of them, or along any one.
    for along in [read, *([c] for c in read if len(read) > 1)]:
        for k in range(peaks[along[0]].frequency.shape[1]):
            variance = peaks[along[0]].log_variance[:, k]
            start = _all(fresh, variance) | _all(shapes, 3.0)
            start |= {i: peaks[column[i]].frequency[:, k] for i in rates if column[i] in along}
            start |= {i: peaks[column[i]].log_shape[:, k] for i in shapes if column[i] in along}
            if widths:
                # A broad band takes its variance out of the noise as well as the peak.
                broad = start | _all(fresh, np.maximum(variance, noise - 1))
                yield start | _all(widths, 0.5)
                yield broad | _all(widths, -1.7) | {index.noise: noise - 0.7}
                yield broad | _all(widths, -3.2) | {index.noise: noise - 2}
            elif lengths:
                several = np.log(2.5 / peaks[along[-1]].frequency[:, k])
                yield start | {i: np.maximum(base[:, i], several) for i in lengths}
                shorter = {i: np.maximum(base[:, i], several - 1.3) for i in lengths}
                yield start | shorter | _all(shapes, 1.0)
                if k < len(_DRIFTS) and not fresh:
                    # A short curve may be one cycle's detail, where the next has drifted too far
                    # for the scan to see it.
                    period = np.minimum(base[:, lengths[0]] + math.log(_DRIFTS[k]), -0.5)
                    moved = _all(rates, np.exp(-period)) | _all(lengths, period)
                    yield start | moved | _all(shapes, math.log(2 * math.pi / _DRIFTS[k]))
            else:
                yield start
                # A line that scales a cycle may cross zero far from where the trend does.
                yield from (start | {i: angle} for i in offsets for angle in (0.0, 1.5))


def _all(places: Iterable[int], value: Coordinate) -> _Change:
    return dict.fromkeys(places, value)
