"""Edits of trees that remember where each base kernel came from, so fits can be inherited."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from jaxcomp._grammar.trees import Branch, Kernel, Leaf, Product, Sum, combine, order


class Edge(NamedTuple):
    """A tree, a relative that it can start from, and the relative's index of each of its leaves."""

    child: Kernel
    parent: Kernel | None  # None is white noise
    origins: tuple[int | None, ...]

    @property
    def newcomers(self) -> list[int]:
        """The leaves that are new, or have taken the place of one of another kind."""
        old = self.parent.leaves if self.parent else ()
        pairs = enumerate(zip(self.child.leaves, self.origins, strict=True))
        return [i for i, (leaf, origin) in pairs if origin is None or old[origin] != leaf]

    def term_origins(self) -> list[int | None]:
        """For each term, the parent's term that it continues, or None if it is new."""
        free = dict(enumerate(map(set, self.parent.terms))) if self.parent else {}
        inherited = [{self.origins[i] for i in term} - {None} for term in self.child.terms]
        found: list[int | None] = [None] * len(inherited)
        for exact in (True, False):
            for t, leaves in enumerate(inherited):
                matches = (
                    i for i, old in free.items() if (old == leaves if exact else old & leaves)
                )
                if found[t] is None and (match := next(matches, None)) is not None:
                    found[t] = match
                    del free[match]
        return found


_Tagged = tuple[Kernel, tuple[int | None, ...]]


@lru_cache(maxsize=4096)
def parents(tree: Kernel) -> tuple[Edge, ...]:
    """An edge from each tree that has one leaf fewer."""
    edges: dict[Kernel | None, Edge] = {}
    for index in reversed(range(len(tree.leaves))):
        smaller = _substitute(_tag(tree), index, None)
        parent, kept = smaller or (None, ())
        origins = tuple(kept.index(i) if i in kept else None for i in range(len(tree.leaves)))
        edges.setdefault(parent, Edge(tree, parent, origins))
    return tuple(edges.values())


def as_part_of(tree: Kernel, part: Kernel) -> Edge | None:
    """The edge from `part`, if that is the sum of some but not all of the tree's summands."""
    have, want = Counter(_summands(tree)), Counter(_summands(part))
    if not want < have:
        return None
    added = [_new(extra) for extra in (have - want).elements()]
    return _edge(part, _join(Sum, [_tag(part), *added]))


def add(tree: Kernel | None, term: Kernel) -> Edge:
    return _edge(tree, _join(Sum, [_tag(tree), _new(term)]) if tree else _new(term))


def multiplications(tree: Kernel, factor: Leaf) -> Iterator[Edge]:
    """Each summand times the factor, and the whole sum times it."""
    parts = _split(Sum, _tag(tree))
    for i, part in enumerate(parts):
        product = _join(Product, [part, _new(factor)])
        yield _edge(tree, _join(Sum, [*parts[:i], product, *parts[i + 1 :]]))
    if len(parts) > 1:
        yield _edge(tree, _join(Product, [_tag(tree), _new(factor)]))


def swap(tree: Kernel, index: int, leaf: Leaf | None) -> Edge | None:
    """The tree with one leaf replaced or, for None, dropped. None if nothing is left."""
    edited = _substitute(_tag(tree), index, (leaf, (index,)) if leaf else None)
    return _edge(tree, edited) if edited else None


def with_period(tree: Kernel, period: float) -> Kernel:
    """The tree with the first period that is still to be found fixed at this one."""
    for index, leaf in enumerate(tree.leaves):
        if leaf.seeks_cycle and "period" in dict(leaf.kind.parameters):
            edge = swap(tree, index, leaf(period=period))
            return edge.child if edge else tree
    return tree


def _summands(tree: Kernel) -> tuple[Kernel, ...]:
    return tree.children if isinstance(tree, Sum) else (tree,)


def _tag(tree: Kernel) -> _Tagged:
    return tree, tuple(range(len(tree.leaves)))


def _new(tree: Kernel) -> _Tagged:
    return tree, (None,) * len(tree.leaves)


def _edge(parent: Kernel | None, tagged: _Tagged) -> Edge:
    return Edge(tagged[0], parent, tagged[1])


def _split(operation: type[Branch], tagged: _Tagged) -> list[_Tagged]:
    tree, tags = tagged
    if not isinstance(tree, operation):
        return [tagged]
    rest = iter(tags)
    return [(child, tuple(next(rest) for _ in child.leaves)) for child in tree.children]


def _join(operation: type[Branch], parts: Iterable[_Tagged]) -> _Tagged:
    flat = sorted((p for part in parts for p in _split(operation, part)), key=lambda p: order(p[0]))
    return combine(operation, [tree for tree, _ in flat]), sum((tags for _, tags in flat), ())


def _substitute(tagged: _Tagged, tag: int, new: _Tagged | None) -> _Tagged | None:
    tree, tags = tagged
    if tag not in tags:
        return tagged
    if not isinstance(tree, Branch):
        return new
    parts = (_substitute(part, tag, new) for part in _split(type(tree), tagged))
    return _join(type(tree), filter(None, parts))
