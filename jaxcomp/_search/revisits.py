"""Starts (series, starts, P) from a tree's own fit (series, P), in search of a better optimum."""

import itertools
from collections.abc import Iterable, Sequence

import numpy as np

from jaxcomp._data.series import Series
from jaxcomp._grammar.edits import Edge
from jaxcomp._grammar.trees import Kernel, Leaf
from jaxcomp._kernels.params import Index, index_of, sources
from jaxcomp._kernels.roles import LENGTH, OFFSET, PERIOD, Dice, Scales
from jaxcomp._search.starts import generator

_RATIOS = np.array([2, 3, 1 / 2, 1 / 3, 1 / 5])
_CROSSINGS = (-1.3, -0.9, -0.45, 0.0, 0.45, 0.9, 1.3)
_NUDGES = (-0.5, -0.25, -0.11, 0.11, 0.25, 0.5)  # In cycles over the span.
_BEATS = (-1.5, -0.9, -0.4, 0.4, 0.9, 1.5)  # In cycles over the span, too.
_SLOW = (1.52, 1.64, 1.77, 1.9, 2.05, 2.5)
_SLOWEST = 1.4
_PARTS = 4  # Of the span, in each of which zeros are sought.


def overtones(tree: Kernel, theta: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """The fit with one period at a multiple or a fraction of itself."""
    index, result = index_of(tree, spacing.shape[1]), []
    for place in index.of(PERIOD):
        result.append(moved := _copies(theta, len(_RATIOS)))
        frequency = moved[..., place] * _RATIOS
        rate = 1 / spacing[:, index.entries[place].column, None]
        # A harmonic past half a cycle a spacing shows in the data as its alias.
        alias = np.abs(frequency - rate * np.round(frequency / rate))
        frequency = np.where(frequency <= 0.52 * rate, frequency, alias)
        moved[..., place] = np.where(frequency >= _SLOWEST, frequency, np.nan)
        for shape in _shapes(index, place):
            # Near its peaks PER depends on period × lengthscale alone.
            sharper = np.minimum(moved[..., shape], 0.5) + np.log(_RATIOS)
            moved[..., shape] = np.maximum(sharper, -0.8)
    return _joined(theta, result)


def zeros(series: Series[np.ndarray]) -> np.ndarray:
    """Offsets (series, places) where y changes sign in earnest: its running sum turns there."""
    x, y = series.x[..., 0], np.nan_to_num(series.y)
    gap, drop = np.diff(x, append=x[:, -1:]), -np.diff(y, append=y[:, -1:])
    share = y / np.where(drop == 0, np.nan, drop)
    roots = np.where((share >= 0) & (share <= 1), x + gap * share, np.nan)
    part, total = np.minimum(x * _PARTS, _PARTS - 1).astype(int), y.cumsum(1)
    turns = [
        np.where(part == k, sign * total, -np.inf).argmax(1)
        for k, sign in itertools.product(range(_PARTS), (1, -1))
    ]
    return OFFSET.transform.encode(np, np.take_along_axis(roots, np.stack(turns, 1), 1))


def crossings(tree: Kernel, theta: np.ndarray, columns: int, signs: np.ndarray) -> np.ndarray:
    """The fit with a line that scales another kernel crossing zero elsewhere.

    In little noise the optima are narrow, and lie at the `zeros` of y, which are given as `signs`.
    """
    index, result = index_of(tree, columns), []
    for place in index.of(OFFSET):
        if (index.entries[place].leaf,) not in tree.terms:
            result.append(_copies(theta, len(_CROSSINGS)))
            result[-1][..., place] = _CROSSINGS
            if index.entries[place].column == 0:
                result.append(_copies(theta, signs.shape[1]))
                result[-1][..., place] = signs
    return _joined(theta, result)


def neighbours(tree: Kernel, theta: np.ndarray, columns: int) -> np.ndarray:
    """The fit with one cycle sharpened, and moved by less than the scan can tell apart.

    A sharp cycle has optima a fraction of a cycle apart. In a tree with no smooth part, one that
    barely repeats can also stand in for a smooth curve.
    """
    index, result = index_of(tree, columns), []
    slow = () if index.of(LENGTH) else _SLOW
    for place in index.of(PERIOD):
        result.append(moved := _copies(theta, len(_NUDGES) + len(slow)))
        moved[:, : len(_NUDGES), place] += _NUDGES
        moved[:, len(_NUDGES) :, place] = slow
        moved[moved[..., place] < _SLOWEST] = np.nan
        shapes = _shapes(index, place)
        moved[..., shapes] = np.minimum(moved[..., shapes] - 0.3, -0.7)
    return _joined(theta, result)


def beats(tree: Kernel, theta: np.ndarray, spacing: np.ndarray, longest: int) -> np.ndarray:
    """The fit with one sharp cycle just off a whole number of spacings, up to `longest`.

    The harmonic of that number then aliases to a slow curve, which a tree with no smooth part gains
    much from. Such optima are too narrow for the scan.
    """
    index, result = index_of(tree, spacing.shape[1]), []
    whole, slow = np.reshape(list(itertools.product(range(3, longest + 1), _BEATS)), (-1, 2)).T
    for place in [] if index.of(LENGTH) else index.of(PERIOD):
        result.append(moved := _copies(theta, len(whole)))
        moved[..., place] = (1 / spacing[:, index.entries[place].column, None] + slow) / whole
        moved[..., _shapes(index, place)] = -1.2
    return _joined(theta, result)


def transplant(
    tree: Kernel, theta: np.ndarray, donor: Kernel, given: np.ndarray, columns: int
) -> np.ndarray:
    """The fit, with the noise and every base kernel that the donor also has taken from it."""
    free: list[Leaf | None] = list(donor.leaves)
    origins: list[int | None] = []
    for leaf in tree.leaves:
        origins.append(free.index(leaf) if leaf in free else None)
        if leaf in free:
            free[free.index(leaf)] = None
    index, source = index_of(tree, columns), sources(Edge(tree, donor, tuple(origins)), columns)
    start = np.where(source >= 0, given[:, source], theta)
    floor = start[:, index.noise, None] - 2
    start[:, index.variances] = np.maximum(start[:, index.variances], floor)
    return start[:, None]


def shaken(
    tree: Kernel, theta: np.ndarray, spacing: np.ndarray, seeds: Sequence[int], count: int
) -> np.ndarray:
    """The fit with its noise and some base kernels drawn afresh. All series share the draws."""
    index, result = index_of(tree, spacing.shape[1]), _copies(theta, count)
    if not count:
        return result
    rng, leaves = generator(tree, seeds), len(tree.leaves)
    redrawn = rng.random((count, leaves)) < 0.7 / leaves
    redrawn[np.arange(count), rng.integers(leaves, size=count)] = True
    for place, entry in enumerate(index.entries):
        u, v, keep = rng.random((3, count))
        chosen = redrawn[:, entry.leaf] & (keep < 0.8) if entry.name else u >= 0
        chosen = redrawn[:, tree.terms[entry.term]].any(1) if entry.term >= 0 else chosen
        dice = Dice(u, v, theta[:, index.noise, None], Scales(spacing[:, entry.column, None]))
        result[..., place] = np.where(chosen, entry.role.scatter(dice), result[..., place])
    return result


def _copies(theta: np.ndarray, count: int) -> np.ndarray:
    return np.repeat(theta[:, None], count, 1)


def _joined(theta: np.ndarray, parts: Iterable[np.ndarray]) -> np.ndarray:
    return np.concatenate([_copies(theta, 0), *parts], 1)


def _shapes(index: Index, period: int) -> list[int]:
    return [shape for own, shape in index.cycles if own == period]
