"""Where a tree's fit starts: from a relative's fit, with guesses for what is new.

Starts are arrays (series, starts, P). One with a NaN in it is skipped.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from jaxcomp._edits import Edge
from jaxcomp._fitting.coordinates import CYCLIC, OFF
from jaxcomp._fitting.periods import Peaks
from jaxcomp._grammar import Kernel, Leaf
from jaxcomp._params import entries

STIFF = math.log(0.3)  # A lengthscale too long to follow a cycle.
# Where each role has the least effect on a product that it joins.
_NEUTRAL = {
    **{"offset": 1.5, "length": 2.0, "period": 2.0, "shape": 0.0, "frequency": 0.2},
    **{"bandwidth": 2.0, "location": 0.5, "width": -4.5, "noise": 0.0, "variance": OFF},
}
_CROSSINGS = (-1.3, -0.9, -0.45, 0.0, 0.45, 0.9, 1.3)
_DRIFTS = (9.0, 6.0, 13.0, 4.5, 7.4, 11.0)  # Periods, in lengthscales.
_NUDGES = (-0.5, -0.25, -0.11, 0.11, 0.25, 0.5)  # In cycles over the span.
_BEATS = (-1.5, -0.9, -0.4, 0.4, 0.9, 1.5)  # In cycles over the span, too.
_SLOW = (1.52, 1.64, 1.77, 1.9, 2.05, 2.5)


class Guesses(NamedTuple):
    """What is tried for a new base kernel."""

    offsets: Sequence[float]
    lengths: Sequence[float]  # from one step (0) to the span (1), in logarithms
    locations: Sequence[Any]  # each a number, or an array (columns, series)
    shares: int  # ways to share the variance


FULL = Guesses(
    (0.0, -0.6, 0.6, -1.1, 1.1, -1.45, 1.45),
    (0.1, 0.35, 0.6, 0.85, 1.15),
    (0.12, 0.25, 0.38, 0.5, 0.62, 0.75, 0.88),
    3,
)
BRIEF = Guesses((0.0, -1.0, 1.0, -1.35, 1.35), (0.1, 0.4, 0.7, 1.0), (), 1)


@lru_cache(maxsize=1 << 16)
def places(tree: Kernel, columns: int, *roles: str) -> list[int]:
    return [i for i, entry in enumerate(entries(tree, columns)) if entry.role in roles]


def has_role(leaf: Leaf, *roles: str) -> bool:
    return any(role in roles for _, role in leaf.kind.parameters)


def is_cycle(leaf: Leaf) -> bool:
    return has_role(leaf, *CYCLIC)


@lru_cache(maxsize=1 << 16)
def neutral(tree: Kernel, columns: int) -> np.ndarray:
    return np.array([_NEUTRAL[entry.role] for entry in entries(tree, columns)])


@lru_cache(maxsize=1 << 16)
def sources(edge: Edge, columns: int) -> np.ndarray:
    """For each of the child's parameters, its place among the parent's, or −1."""
    old = {e: i for i, e in enumerate(entries(edge.parent, columns))} if edge.parent else {}
    terms = [-1 if origin is None else 1 + origin for origin in edge.term_origins()]
    own = [
        -1 if (leaf := edge.origins[e.leaf]) is None else old.get(e._replace(leaf=leaf), -1)
        for e in entries(edge.child, columns)[1 + len(terms) :]
    ]
    return np.array([0, *terms, *own])


def inherit(edge: Edge, theta: np.ndarray, columns: int) -> np.ndarray:
    """The parent's fit (series, P) as a start for the child, with new terms switched off."""
    source = sources(edge, columns)
    return np.where(source >= 0, theta[..., source], neutral(edge.child, columns))


def births(
    edge: Edge,
    theta: np.ndarray,
    step: np.ndarray,
    peaks: Mapping[int, Peaks] | None = None,
    guesses: Guesses = FULL,
) -> np.ndarray:
    """Starts for the child from its parent's fit. A new cycle starts at each column's peaks."""
    columns = step.shape[1]
    base, source = inherit(edge, theta, columns), sources(edge, columns)
    fresh = [t for t in range(1, 1 + len(edge.child.terms)) if source[t] < 0]
    cycles = [i for i in edge.newcomers if is_cycle(edge.child.leaves[i])]
    if cycles:
        assert peaks is not None
        changes = _cycles(edge, cycles[0], base, fresh, peaks, columns)
    else:
        shapes = list(_shapes(edge, np.log(step), bool(fresh), guesses))
        shares = _shares(edge, base, fresh)[: guesses.shares]
        changes = (shape | share for share in shares for shape in shapes)
    listed = list(changes)
    result = np.repeat(base[:, None], len(listed), 1)
    for k, change in enumerate(listed):
        for place, value in change.items():
            result[:, k, place] = value
    return result


def overtones(tree: Kernel, theta: np.ndarray, step: np.ndarray) -> np.ndarray:
    """The fit with one period at a multiple or a fraction of itself."""
    layout = entries(tree, step.shape[1])
    ratios = np.array([2, 3, 1 / 2, 1 / 3, 1 / 5])
    result = [np.empty((len(theta), 0, theta.shape[1]))]
    for place in places(tree, step.shape[1], "period"):
        moved = np.repeat(theta[:, None], len(ratios), 1)
        frequency, rate = moved[..., place] * ratios, 1 / step[:, layout[place].column, None]
        # A harmonic past half a cycle a step shows in the data as its alias.
        alias = np.abs(frequency - rate * np.round(frequency / rate))
        frequency = np.where(frequency <= 0.52 * rate, frequency, alias)
        moved[..., place] = np.where(frequency >= 1.4, frequency, np.nan)
        for shape in _shapes_of(tree, step.shape[1], place):
            # Near its peaks PER depends on period × lengthscale alone.
            sharper = np.minimum(moved[..., shape], 0.5) + np.log(ratios)
            moved[..., shape] = np.maximum(sharper, -0.8)
        result.append(moved)
    return np.concatenate(result, 1)


def crossings(tree: Kernel, theta: np.ndarray, columns: int) -> np.ndarray:
    """The fit with a line that scales another kernel crossing zero elsewhere."""
    layout, result = entries(tree, columns), [np.empty((len(theta), 0, theta.shape[1]))]
    for place in places(tree, columns, "offset"):
        if (layout[place].leaf,) not in tree.terms:
            result.append(np.repeat(theta[:, None], len(_CROSSINGS), 1))
            result[-1][..., place] = _CROSSINGS
    return np.concatenate(result, 1)


def neighbours(tree: Kernel, theta: np.ndarray, columns: int) -> np.ndarray:
    """The fit with one cycle sharpened, and moved by less than the scan can tell apart.

    A sharp cycle has optima a fraction of a cycle apart. In a tree with no smooth part, one that
    barely repeats can also stand in for a smooth curve.
    """
    result = [np.empty((len(theta), 0, theta.shape[1]))]
    slow = () if places(tree, columns, "length") else _SLOW
    for place in places(tree, columns, "period"):
        moved = np.repeat(theta[:, None], len(_NUDGES) + len(slow), 1)
        moved[:, : len(_NUDGES), place] += _NUDGES
        moved[:, len(_NUDGES) :, place] = slow
        moved[moved[..., place] < 1.4] = np.nan
        for shape in _shapes_of(tree, columns, place):
            moved[..., shape] = np.minimum(moved[..., shape] - 0.3, -0.7)
        result.append(moved)
    return np.concatenate(result, 1)


def beats(tree: Kernel, theta: np.ndarray, step: np.ndarray, longest: int) -> np.ndarray:
    """The fit with one sharp cycle just off a whole number of steps, up to `longest`.

    The harmonic of that number then aliases to a slow curve, which a tree with no smooth part gains
    much from. Such optima are too narrow for the scan.
    """
    columns = step.shape[1]
    layout, result = entries(tree, columns), [np.empty((len(theta), 0, theta.shape[1]))]
    pairs = list(itertools.product(range(3, longest + 1), _BEATS))
    if not pairs or places(tree, columns, "length"):
        return result[0]
    steps, slow = np.transpose(pairs)
    for place in places(tree, columns, "period"):
        moved = np.repeat(theta[:, None], len(pairs), 1)
        moved[..., place] = (1 / step[:, layout[place].column, None] + slow) / steps
        moved[..., _shapes_of(tree, columns, place)] = -1.2
        result.append(moved)
    return np.concatenate(result, 1)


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
    source = sources(Edge(tree, donor, tuple(origins)), columns)
    start = np.where(source >= 0, given[:, source], theta)
    terms = slice(1, 1 + len(tree.terms))
    start[:, terms] = np.maximum(start[:, terms], start[:, :1] - 2)
    return start[:, None]


def shaken(
    tree: Kernel, theta: np.ndarray, step: np.ndarray, rng: np.random.Generator, count: int
) -> np.ndarray:
    """The fit with some base kernels drawn afresh. All series share the draws."""
    result = np.repeat(theta[:, None], count, 1)
    layout = entries(tree, step.shape[1])
    redrawn = rng.random((count, len(tree.leaves))) < 0.7 / len(tree.leaves)
    redrawn[np.arange(count), rng.integers(len(tree.leaves), size=count)] = True
    for place, entry in enumerate(layout):
        u, log_step = rng.random(count), np.log(step[:, entry.column, None])
        chosen = redrawn[:, entry.leaf] & (rng.random(count) < 0.8)
        match entry.role:
            case "noise":
                value, chosen = theta[:, :1] + 3 * u - 2.5, u > 0
            case "variance":
                chosen = np.asarray(redrawn[:, tree.terms[place - 1]].any(1))
                value = theta[:, :1] * (1 - u) + rng.normal(size=count)
            case "period" | "frequency":
                value = np.where(rng.random(count) < 0.5, u, u**3) * 0.5 / np.exp(log_step)
            case "length" | "bandwidth":
                value = log_step * (1 - 1.3 * u)
            case "offset":
                value = math.pi * (u - 0.5)
            case "location":
                value = u
            case _:
                value = _NEUTRAL[entry.role] + 3 * u - 1.4
        result[..., place] = np.where(chosen, value, result[..., place])
    return result


def _shapes_of(tree: Kernel, columns: int, period: int) -> list[int]:
    layout = entries(tree, columns)
    return [i for i in places(tree, columns, "shape") if layout[i].leaf == layout[period].leaf]


def _shapes(
    edge: Edge, log_step: np.ndarray, own_term: bool, guesses: Guesses
) -> Iterator[dict[int, Any]]:
    """Every combination of guesses for the new leaves, with all columns moving together."""
    layout = entries(edge.child, log_step.shape[1])
    axes = []
    for leaf in edge.newcomers:
        for name, role in edge.child.leaves[leaf].kind.parameters:
            mine = [i for i, e in enumerate(layout) if (e.leaf, e.name) == (leaf, name)]
            if role == "length":
                reach = guesses.lengths if own_term else (*guesses.lengths[1:], 1.5)
                axes.append(
                    [{i: log_step[:, layout[i].column] * (1 - r) for i in mine} for r in reach]
                )
            elif role == "offset":
                axes.append([dict.fromkeys(mine, value) for value in guesses.offsets])
            elif role == "location":
                where = [np.broadcast_to(at, log_step.T.shape) for at in guesses.locations]
                axes.append([{i: at[layout[i].column] for i in mine} for at in where])
            elif role == "width":
                axes.append([{i: log_step[:, layout[i].column] - 1.5 for i in mine}])
    for picks in itertools.islice(itertools.product(*axes), 64):
        yield {place: value for pick in picks for place, value in pick.items()}


def _shares(edge: Edge, base: np.ndarray, fresh: list[int]) -> list[dict[int, Any]]:
    """Ways to share the variance between the old terms, the new ones and the noise."""
    noise = base[:, 0]
    if not fresh:
        return [{}, {0: noise - 2}]
    if edge.parent is None:
        return [dict.fromkeys(fresh, 0.0) | {0: level} for level in (0.0, -3.0, -7.0)]
    old = {t: base[:, t] - 2.5 for t in range(1, 1 + len(edge.child.terms)) if t not in fresh}
    if all(edge.child.leaves[i].kind.envelope for i in edge.newcomers):
        # A term of rank one costs little however large it is.
        return [dict.fromkeys(fresh, -1.0), dict.fromkeys(fresh, -0.5) | old]
    return [
        dict.fromkeys(fresh, noise - 0.5) | {0: noise - 0.5},
        dict.fromkeys(fresh, noise + 0.5) | {0: noise - 3},
        dict.fromkeys(fresh, -0.5) | old,
    ]


def _cycles(
    edge: Edge,
    leaf: int,
    base: np.ndarray,
    fresh: list[int],
    peaks: Mapping[int, Peaks],
    columns: int,
) -> Iterator[dict[int, Any]]:
    tree, layout = edge.child, entries(edge.child, columns)
    mine = [(i, e) for i, e in enumerate(layout) if e.leaf == leaf]
    siblings = {i for term in tree.terms if leaf in term for i in term} - {leaf}
    lengths = [i for i in places(tree, columns, "length") if layout[i].leaf in siblings]
    read = sorted({e.column for _, e in mine})
    # On several columns the cycle may run along all of them, or along any one.
    for along in [read, *([c] for c in read if len(read) > 1)]:
        for k in range(peaks[along[0]].frequency.shape[1]):
            start: dict[int, Any] = {}
            for i, entry in mine:
                peak = peaks[entry.column]
                if entry.role in CYCLIC and entry.column in along:
                    start[i] = frequency = peak.frequency[:, k]
                elif entry.role == "shape":
                    start[i] = peak.log_shape[:, k] if entry.column in along else 3.0
            variance = peaks[along[0]].log_variance[:, k]
            start |= dict.fromkeys(fresh, variance)
            widths = [i for i, e in mine if e.role in ("bandwidth", "length")]
            if widths:
                # A broad band takes its variance out of the noise as well as the peak.
                broad = dict.fromkeys(fresh, np.maximum(variance, base[:, 0] - 1))
                yield start | dict.fromkeys(widths, 0.5)
                yield start | broad | dict.fromkeys(widths, -1.7) | {0: base[:, 0] - 0.7}
                yield start | broad | dict.fromkeys(widths, -3.2) | {0: base[:, 0] - 2}
            elif lengths:
                several = np.log(2.5 / frequency)
                yield start | {i: np.maximum(base[:, i], several) for i in lengths}
                yield (
                    start
                    | {i: np.maximum(base[:, i], several - 1.3) for i in lengths}
                    | {i: 1.0 for i, e in mine if e.role == "shape"}
                )
                if k < len(_DRIFTS) and not fresh:
                    # A short curve may be one cycle's detail, where the next has drifted too far
                    # for the scan to see it.
                    period = np.minimum(base[:, lengths[0]] + math.log(_DRIFTS[k]), -0.5)
                    moved = {i: np.exp(-period) for i, e in mine if e.role in CYCLIC}
                    shape = math.log(2 * math.pi / _DRIFTS[k])
                    moved |= {i: shape for i, e in mine if e.role == "shape"}
                    yield start | moved | dict.fromkeys(lengths, period)
            else:
                yield start
                # A line that scales a cycle may cross zero far from where the trend does.
                for i in places(tree, columns, "offset"):
                    if layout[i].leaf in siblings:
                        yield from (start | {i: angle} for angle in (0.0, 1.5))
