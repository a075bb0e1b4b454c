"""Structure as data. A layout is a padded sum of products that many trees fit into.

Programs are compiled for a layout. A tree is a row of integers in it, so a new tree costs no
compilation.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from jaxcomp._grammar import Kernel, Kind, Leaf, count_parameters
from jaxcomp._kernels import COMPOSITIONS, SPECTRAL_MIXTURES, WN
from jaxcomp._likelihood.factored import Grouping, group
from jaxcomp._params import entries


class Slot(NamedTuple):
    kind: Kind
    width: int  # the columns it reads: all of them, or one that the structure names


class Structure(NamedTuple):
    places: Any  # (slot parameters,): where each is in θ; past the end if its slot is unused
    columns: Any  # (slots,)
    grouping: Grouping


@dataclass(frozen=True)
class Layout:
    slots: tuple[Slot, ...]
    terms: int
    parameters: int
    groups: int
    columns: int
    diagonal: bool = False  # term i is slot i alone, as in a spectral mixture

    @cached_property
    def offsets(self) -> tuple[int, ...]:
        """Where each slot's parameters start among all the slots' parameters."""
        sizes = [len(slot.kind.parameters) * slot.width for slot in self.slots]
        return tuple(sum(sizes[:i]) for i in range(len(sizes) + 1))

    @cached_property
    def _shapes(self) -> tuple[tuple[int, ...], ...]:
        f, t, g = len(self.slots), self.terms, self.groups
        return (self.offsets[-1],), (f,), (t, f), (g, t), (g - 1, f)

    def unpack(self, row: Any) -> Structure:
        parts, start = [], 0
        for shape in self._shapes:
            parts.append(row[start : start + math.prod(shape)].reshape(shape))
            start += math.prod(shape)
        return Structure(parts[0], parts[1], Grouping(*(part > 0 for part in parts[2:])))


@lru_cache(maxsize=1 << 16)
def pack(layout: Layout, tree: Kernel) -> np.ndarray | None:
    """The tree's row in the layout, or None if it does not fit."""
    free: list[Slot | None] = list(layout.slots)
    taken = []
    for leaf in tree.leaves:
        if (slot := _slot(leaf, layout.columns)) not in free:
            return None
        taken.append(free.index(slot))
        free[taken[-1]] = None
    own, places = group(tree), entries(tree, layout.columns)
    terms, groups = len(tree.terms), len(own.terms)
    if terms > layout.terms or groups > layout.groups or len(places) > layout.parameters:
        return None
    if layout.diagonal and tree.terms != tuple((i,) for i in taken):
        return None
    parts = index, column, factors, members, envelopes = [
        np.zeros(shape, np.int16) for shape in layout._shapes
    ]
    index[:] = layout.parameters
    for leaf_index, (leaf, slot_index) in enumerate(zip(tree.leaves, taken, strict=True)):
        mine = [i for i, entry in enumerate(places) if entry.leaf == leaf_index]
        index[layout.offsets[slot_index] : layout.offsets[slot_index + 1]] = mine
        column[slot_index] = leaf.column or 0
    factors[:terms, taken], members[:groups, :terms] = own.factors, own.terms
    envelopes[: groups - 1, taken] = own.envelopes
    return np.concatenate([part.ravel() for part in parts])


def enclosing(trees: Sequence[Kernel], columns: int) -> Layout:
    """The smallest layout that holds all the trees."""
    counts: Counter[Slot] = Counter()
    for tree in trees:
        counts |= Counter(_slot(leaf, columns) for leaf in tree.leaves)
    single = all(len(term) == 1 for tree in trees for term in tree.terms)
    return Layout(
        _ordered(counts),
        max(len(tree.terms) for tree in trees),
        max(count_parameters(tree, columns) for tree in trees),
        max(len(group(tree).terms) for tree in trees),
        columns,
        diagonal=single and len(counts) == 1 and all(len(t.leaves) == len(t.terms) for t in trees),
    )


def open_ended(bases: Sequence[Leaf], depth: int, columns: int) -> Layout:
    """A layout for trees of up to `depth` of the bases. Rarer kinds have fewer slots."""
    counts: Counter[Slot] = Counter({Slot(WN.kind, columns): 1})
    for slot, leaves in Counter(_slot(leaf, columns) for leaf in bases).items():
        roles = {role for _, role in slot.kind.parameters}
        share = 1 / 8 if not roles else 1 / 4 if roles & {"length", "location"} else 3 / 8
        counts[slot] = min(depth, max(leaves, math.ceil(depth * max(share, 1 / len(bases)))))
    terms = min(depth, 2 + depth // 2)
    most = max(len(slot.kind.parameters) * slot.width for slot in counts)
    parameters = 1 + terms + math.ceil(depth * (1 + most) / 2) + 1
    return Layout(_ordered(counts), terms, parameters, min(1 + terms, 2 + depth // 4), columns)


def assign(trees: Iterable[Kernel], columns: int) -> dict[Kernel, Layout]:
    """A layout for each tree: a standard one if it fits, so that searches share programs."""
    trees, families = list(trees), [COMPOSITIONS, SPECTRAL_MIXTURES]
    if columns > 1:  # There an unused slot costs its parameters once for each column.
        families = [tuple(tree for tree in family if tree in trees) for family in families]
    standard = [_standard(family, columns) for family in families if family]
    found = {tree: next((s for s in standard if pack(s, tree) is not None), None) for tree in trees}
    rest = [tree for tree, layout in found.items() if layout is None]
    other = enclosing(rest, columns) if rest else None
    return {tree: layout or other for tree, layout in found.items()}  # type: ignore[misc]


_standard = cache(enclosing)


def _ordered(counts: Counter[Slot]) -> tuple[Slot, ...]:
    return tuple(sorted(counts.elements(), key=lambda s: (s.kind.rank, s.kind.name, s.width)))


def _slot(leaf: Leaf, columns: int) -> Slot:
    return Slot(leaf.kind, leaf.width(columns))
