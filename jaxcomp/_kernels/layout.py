"""Structure as data. A layout is a padded sum of products that many trees fit into.

Programs are compiled for a layout. A tree is a row of integers in it, so a new tree costs no
compilation. Each leaf of the tree goes in a socket of its kind.
"""

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import Generic, NamedTuple

import numpy as np

from jaxcomp._grammar.trees import Kernel, Leaf, count_parameters, order
from jaxcomp._kernels.params import Index, index_of
from jaxcomp._support.numerics import A


class Structure(NamedTuple, Generic[A]):
    """A tree in a layout. Terms that share their envelopes (LIN, changepoints) form a group."""

    places: A  # where each of the layout's parameters is among the tree's; −1 if it is unused
    columns: A  # (sockets,): the column of a socket that reads one
    factors: A  # (terms, sockets): the leaves of each term
    groups: A  # (groups, terms): the terms of each group. Group 0 has no envelope; noise no group.
    envelopes: A  # (groups - 1, sockets): the leaves of each group's envelope
    leaders: A  # (parameters,) or, in a layout with no sharing, empty: see `Index.leaders`


@dataclass(frozen=True, kw_only=True)
class Layout:
    sockets: tuple[Leaf, ...]  # One with a column reads the column that the structure names.
    terms: int
    parameters: int  # the most that a tree may have
    groups: int
    columns: int
    diagonal: bool = False  # term i is socket i alone, as in a spectral mixture
    sharing: bool = False  # whether parameters may share their values

    @cached_property
    def index(self) -> Index:
        return Index(self.terms, self.sockets, self.columns)

    @cached_property
    def runs(self) -> list[range]:
        """The runs of equal sockets, which are traced and compiled as one."""
        runs = itertools.groupby(range(len(self.sockets)), self.sockets.__getitem__)
        return [range(run[0], run[-1] + 1) for run in (list(run) for _, run in runs)]

    @cached_property
    def shapes(self) -> tuple[tuple[int, ...], ...]:
        sockets, terms, groups = len(self.sockets), self.terms, self.groups
        own = (len(self.index),), (sockets,)
        return (
            *own,
            (terms, sockets),
            (groups, terms),
            (groups - 1, sockets),
            (self.parameters * self.sharing,),
        )

    def holds_only(self, tree: Kernel) -> bool:
        """Whether it is the tree's own, with room for no larger one."""
        own = alone(tree, self.columns)[0]
        return Counter(self.sockets) == Counter(own.sockets) and self.terms == own.terms

    def columns_of(self, structure: Structure[A]) -> A:
        """The column of x that each parameter belongs to."""
        entries = self.index.entries
        own = structure.columns[np.array([entry.leaf for entry in entries])]
        return own + np.array([entry.column for entry in entries], own.dtype)

    def unpack(self, row: A) -> Structure[A]:
        ends = list(itertools.accumulate(map(math.prod, self.shapes), initial=0))
        places, columns, factors, groups, envelopes, leaders = (
            row[start:stop].reshape(shape)
            for start, stop, shape in zip(ends, ends[1:], self.shapes, strict=False)
        )
        return Structure(places, columns, factors > 0, groups > 0, envelopes > 0, leaders)


@lru_cache(maxsize=1 << 16)
def pack(layout: Layout, tree: Kernel) -> np.ndarray | None:
    """The tree's row in the layout, or None if it does not fit."""
    free: list[Leaf | None] = list(layout.sockets)
    taken = []
    for leaf in tree.leaves:
        if (socket := socket_for(leaf, layout.columns)) not in free:
            return None
        taken.append(free.index(socket))
        free[taken[-1]] = None
    (keys, distinct), own = _envelopes(tree), index_of(tree, layout.columns)
    if own.terms > layout.terms or len(distinct) > layout.groups or len(own) > layout.parameters:
        return None
    if layout.diagonal and tree.terms != tuple((i,) for i in taken):
        return None
    if _shares(tree, layout.columns) and not layout.sharing:
        return None
    parts = places, columns, factors, groups, envelopes, leaders = [
        np.zeros(shape, np.int16) for shape in layout.shapes
    ]
    if layout.sharing:
        leaders[:], leaders[: len(own)] = range(len(leaders)), own.leaders
    places[:], places[layout.index.noise] = -1, own.noise
    places[layout.index.variances[: own.terms]] = own.variances
    for i, (leaf, socket_index) in enumerate(zip(tree.leaves, taken, strict=True)):
        places[layout.index.of(leaves=[socket_index])] = own.of(leaves=[i])
        columns[socket_index] = leaf.column or 0
    for t, (term, key) in enumerate(zip(tree.terms, keys, strict=True)):
        factors[t, [taken[i] for i in term]] = 1
        groups[: len(distinct), t] = [key == group for group in distinct]
    for envelope, group in zip(envelopes, distinct[1:], strict=False):
        envelope[[taken[i] for i in group]] = 1
    return np.concatenate([part.ravel() for part in parts])


def positions(layout: Layout, tree: Kernel) -> np.ndarray:
    """Where each of the tree's parameters is in the layout's flat vector."""
    row = pack(layout, tree)
    assert row is not None
    places = layout.unpack(row).places
    return np.argsort(places)[np.sum(places < 0) :]


@lru_cache(maxsize=1 << 12)
def alone(tree: Kernel, columns: int) -> tuple[Layout, Structure[np.ndarray]]:
    """The layout of just this tree, whose flat vector is the tree's own, and the tree in it."""
    layout = Layout(
        sockets=tuple(socket_for(leaf, columns) for leaf in tree.leaves),
        terms=len(tree.terms),
        parameters=count_parameters(tree, columns),
        groups=len(_envelopes(tree)[1]),
        columns=columns,
        sharing=_shares(tree, columns),
    )
    row = pack(layout, tree)
    assert row is not None
    return layout, layout.unpack(row)


@cache
def enclosing(trees: Sequence[Kernel], columns: int) -> Layout:
    """The smallest layout that holds all the trees."""
    counts: Counter[Leaf] = Counter()
    for tree in trees:
        counts |= Counter(socket_for(leaf, columns) for leaf in tree.leaves)
    sums = all(tree.terms == tuple((i,) for i in range(len(tree.leaves))) for tree in trees)
    return Layout(
        sockets=tuple(sorted(counts.elements(), key=order)),
        terms=max(len(tree.terms) for tree in trees),
        parameters=max(count_parameters(tree, columns) for tree in trees),
        groups=max(len(_envelopes(tree)[1]) for tree in trees),
        columns=columns,
        diagonal=sums and len(counts) == 1,
        sharing=any(_shares(tree, columns) for tree in trees),
    )


def socket_for(leaf: Leaf, columns: int) -> Leaf:
    return Leaf(leaf.kind, None if leaf.width(columns) == columns else 0)


def _shares(tree: Kernel, columns: int) -> bool:
    leaders = index_of(tree, columns).leaders
    return len(set(leaders)) < len(leaders)


def _envelopes(tree: Kernel) -> tuple[list[tuple[int, ...] | None], list[tuple[int, ...]]]:
    """The leaves of each term's envelope, or None for a term that is noise, and of each group's."""
    keys = [
        None
        if any(tree.leaves[i].kind.white for i in term)
        else tuple(i for i in term if tree.leaves[i].kind.envelope)
        for term in tree.terms
    ]
    return keys, list(dict.fromkeys([(), *(key for key in keys if key is not None)]))
