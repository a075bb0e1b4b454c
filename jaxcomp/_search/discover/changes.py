"""Where a changepoint is worth trying, and in which trees."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxcomp._grammar.trees import Kernel, Leaf, Product, Sum, combine, order
from jaxcomp._kernels.base import WN
from jaxcomp._kernels.params import has_role, index_of
from jaxcomp._kernels.roles import CYCLIC, LENGTH, LOCATION, OFFSET, PERIOD, WIDTH
from jaxcomp._search.chunks import Chunk
from jaxcomp._search.reach import FEWEST_TURNS
from jaxcomp._search.space import Space, allowed

NOISES = 2  # White and red, in each of which a change is sought.
_WORTH = 5.0  # Nats that a change must gain by least squares, to be tried.
_HARMONICS = 6
_FEWEST = 12


def changepoints(chunk: Chunk) -> np.ndarray:
    """Places (series, 4, columns): of two steps, a bend, and a change in the noise."""
    found = [[_along(chunk, row, column) for column in range(chunk.columns)] for row in chunk.rows]
    return np.array(found)[:, :, [0, 0, 1, 2], [0, 1, 0, 1], 1].transpose(0, 2, 1)


def _along(
    chunk: Chunk, row: int, column: int, frequencies: ArrayLike = (), known: ArrayLike = ()
) -> np.ndarray:
    x, y, basis = chunk.series.x[row, :, column], chunk.series.y[row], chunk.series.basis
    order = np.flatnonzero(~np.isnan(y))
    order = order[np.argsort(x[order], kind="stable")]
    beside = () if basis is None else basis[row][:, order]
    return _scan(x[order], y[order], np.asarray(frequencies), np.asarray(known), beside)


class Change(NamedTuple):
    """A tree with a step or a bend."""

    child: Kernel
    term: tuple[Leaf, ...]  # the new one
    bends: bool


def options(space: Space, tree: Kernel) -> list[Change]:
    """A tree with a step or a bend added, both beside its curves and in their place.

    A curve follows a change well enough to hide it, and the way from one to the other is two edits
    long.
    """
    if space.layout.columns > 1 or not (sides := [b for b in space.bases if has_role(b, LOCATION)]):
        return []
    terms = [] if tree == WN else _terms(tree)
    lines = [(base,) for base in space.bases if base.kind.additive][:1]
    plain = [t for t in terms if any(f.kind.cyclic for f in t) or not any(map(_is_curve, t))]
    plain += [line for line in lines if line not in plain and plain != terms]
    found: list[tuple[list[tuple[Leaf, ...]], tuple[Leaf, ...], bool]] = []
    if plain != terms:
        found.append((terms, (sides[-1],), False))
    found += [(plain, (side,), False) for side in sides]
    found += [(plain, (*line, side), True) for side in sides for line in lines]
    made = (
        Change(combine(Sum, [combine(Product, term) for term in [*kept, new]]), new, bends)
        for kept, new, bends in found
    )
    return [change for change in made if allowed(space, change.child)]


def starts(
    chunk: Chunk, row: int, tree: Kernel, theta: np.ndarray, changes: Sequence[Change]
) -> Iterator[np.ndarray]:
    """For each change, θ in each of the `NOISES`, or NaN where least squares gains little."""
    if not changes:
        return
    index, grid = index_of(tree, 1), chunk.series.grid
    found = _along(chunk, row, 0, theta[index.of(*CYCLIC)], theta[index.of(LOCATION)])
    for child, new, bends in changes:
        own = index_of(child, 1)
        for gain, place, size in found[int(bends)]:
            if gain <= _WORTH:
                yield np.full(len(own), np.nan)
                continue
            start, term = _inherit(tree, theta, child, new)
            leaves = child.terms[term]
            start[own.variances[term]] = np.log(size**2 + 1e-9)
            start[own.of(LOCATION, leaves=leaves)] = place
            start[own.of(OFFSET, leaves=leaves)] = OFFSET.transform.encode(np, place)
            if not bends:  # A bend looks much the same at any width.
                start[own.of(WIDTH, leaves=leaves)] = np.log(grid.spacing[row, 0]) - 1.5
            yield start


def repeats(tree: Kernel, theta: np.ndarray, x: np.ndarray) -> bool:
    """Whether each of a fit's cycles comes round between the changepoints that switch it."""
    index = index_of(tree, 1)
    for term in tree.terms:
        sides = [(tree.leaves[i].kind.name, theta[index.of(LOCATION, leaves=[i])]) for i in term]
        start = max([x.min(), *(at[0] for name, at in sides if name == "AFTER")])
        end = min([x.max(), *(at[0] for name, at in sides if name == "BEFORE")])
        turns = (end - start) * theta[index.of(PERIOD, leaves=term)]
        if end - start < np.ptp(x) and (turns < FEWEST_TURNS).any():
            return False
    return True


def _is_curve(leaf: Leaf) -> bool:
    return has_role(leaf, LENGTH)


def _terms(tree: Kernel) -> list[tuple[Leaf, ...]]:
    return [tuple(sorted((tree.leaves[i] for i in term), key=order)) for term in tree.terms]


def _inherit(
    parent: Kernel, theta: np.ndarray, child: Kernel, new: tuple[Leaf, ...]
) -> tuple[np.ndarray, int]:
    """θ for the child from the terms that it shares with the parent, and which term is the new."""
    old, own, theirs = index_of(parent, 1), index_of(child, 1), dict(enumerate(_terms(parent)))
    start, fresh = own.neutral.copy(), 0
    start[own.noise], start[own.variances] = theta[old.noise], -1.0
    for number, term in enumerate(_terms(child)):
        if (match := next((i for i, t in theirs.items() if t == term), None)) is None:
            fresh = number if set(term) == set(new) else fresh
            continue
        del theirs[match]
        start[own.variances[number]] = theta[old.variances[match]]
        for i, j in product(child.terms[number], parent.terms[match]):
            for name in own.factors[i] if child.leaves[i] == parent.leaves[j] else ():
                start[own.factors[i][name]] = theta[old.factors[j][name]]
    return start, fresh


def _scan(
    x: np.ndarray,
    y: np.ndarray,
    frequencies: np.ndarray,
    known: np.ndarray,
    beside: Iterable[np.ndarray] = (),
) -> np.ndarray:
    """The best step, bend and change of variance, in white and in red noise, by least squares.

    Each has a gain, a place and a size: (3, 2, 3). The cycles, the `known` changes and the columns
    `beside` them are fitted too.
    """
    found = np.tile([0, 0.5, 0], (3, NOISES, 1))
    if (n := len(y)) < _FEWEST:
        return found
    rates = np.outer(frequencies, np.arange(1, 1 + _HARMONICS)).ravel()
    angles, past = 2 * np.pi * x[:, None] * rates[rates < 0.51 * n], x[:, None] - known
    columns = [np.ones(n), x, np.sin(angles), np.cos(angles), past > 0, past.clip(0), *beside]
    table, memory = np.column_stack([*columns, y]), 0.0
    for noise in range(NOISES):
        filtered, times = (a[1:] - memory * a[:-1] for a in (table, x))
        basis, sizes, _ = np.linalg.svd(filtered[:, :-1], full_matrices=False)
        basis = basis[:, sizes > 0.01 * np.sqrt(n) * (1 - memory)]
        errors = filtered[:, -1] - basis @ (filtered[:, -1] @ basis)
        others, total = np.column_stack([basis, errors]), errors @ errors + 1e-300
        at, fade = (x[1:] + x[:-1]) / 2, np.full(n - 1, 1 - memory)
        # Filtered, a change is `first` at the point after it, and a + b × `times` at later ones.
        for shape, (first, a, b) in enumerate(
            [(np.ones(n - 1), fade, 0), (x[1:] - at, -fade * at, 1)]
        ):
            cross = first[:, None] * others + a[:, None] * _later(others)
            cross += b * _later(others * times[:, None])
            own = first**2 + a**2 * _later(np.ones(n - 1))
            own += b * (2 * a * _later(times) + _later(times**2))
            free = np.maximum(own - np.sum(cross[:, :-1] ** 2, 1), 1e-6 * own + 1e-300)
            share = np.minimum(cross[:, -1] ** 2 / free / total, 1 - 1e-9)
            k = share[1:-1].argmax() + 1
            size = cross[k, -1] / free[k] * (0.4 if shape else 1)
            found[shape, noise] = -0.5 * n * np.log1p(-share[k]), at[k], size
        before, early = np.arange(1, n - 1), np.cumsum(errors[:-1] ** 2) + 1e-12 * total
        late, after = np.maximum(total - early, 1e-12 * total), n - 1 - before
        gains = (n - 1) * np.log(total / (n - 1)) - before * np.log(early / before)
        gains -= after * np.log(late / after)
        k = gains[2:-2].argmax() + 2
        found[2, noise] = gains[k] / 2, at[k + 1], np.sqrt(late[k] / after[k])
        memory = np.clip(errors[1:] @ errors[:-1] / total, 0, 0.98)
    return found


def _later(values: np.ndarray) -> np.ndarray:
    """For each row, the sum of those after it."""
    return np.asarray(values.sum(0) - values.cumsum(0))
