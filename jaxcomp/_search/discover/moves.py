"""The trees that the search starts from, and the edits that lead from one tree to another."""

from collections.abc import Iterator
from functools import lru_cache

from jaxcomp._grammar import edits
from jaxcomp._grammar.edits import Edge
from jaxcomp._grammar.trees import Kernel, Leaf, Sum, combine, order
from jaxcomp._kernels.base import MAT12, WN
from jaxcomp._kernels.layout import pack
from jaxcomp._kernels.params import has_role
from jaxcomp._kernels.roles import LENGTH, LOCATION, PERIOD, ROLES
from jaxcomp._search.discover.space import Space


def seeds(space: Space) -> list[Kernel]:
    """Trend + curve + cycle, which a greedy search can miss: a curve swallows the cycle first."""
    plain = [b for b in space.bases if not b.kind.white and not has_role(b, LOCATION)]
    if space.layout.columns > 1:
        return list(plain)
    lines, cycles = [b for b in plain if b.kind.additive], [b for b in plain if b.seeks_cycle]
    curves = [b for b in plain if has_role(b, LENGTH) and not b.kind.cyclic]
    known = [b for b in plain if b.kind.cyclic and not b.seeks_cycle]
    sums = [[*lines[:1], curve, *cycles[:1]][-space.depth :] for curve in curves]
    sums += [
        [*lines[:1], curve, *known[-3:]][-space.depth :] for curve in _jagged_first(curves)[:1]
    ]
    found = [*plain, *(combine(Sum, parts) for parts in sums)]
    return [tree for tree in dict.fromkeys(found) if allowed(space, tree)]


def judges(space: Space) -> list[Kernel]:
    """The trees by which a series is read before it is searched: trend + curve + cycle."""
    plain = [tree for tree in seeds(space) if isinstance(tree, Leaf)]
    lines, cycles = [b for b in plain if b.kind.additive], [b for b in plain if b.kind.cyclic]
    curves = _jagged_first([b for b in plain if has_role(b, LENGTH) and not b.kind.cyclic])
    parts = [*lines[:1], *curves[:1], *cycles[:1]]
    whole = [combine(Sum, parts)] if parts and space.layout.columns == 1 else []
    return [tree for tree in whole if allowed(space, tree)] or list(plain)


def _jagged_first(curves: list[Leaf]) -> list[Leaf]:
    """A jagged curve makes the fewest claims."""
    return sorted(curves, key=lambda curve: curve.kind != MAT12.kind)


@lru_cache(maxsize=1 << 12)
def edges(space: Space, tree: Kernel) -> tuple[Edge, ...]:
    """Add a term, multiply a term, swap a leaf or drop one. The tree WN is the empty tree."""
    found = {edge.child: edge for edge in reversed(list(_edit(space, tree))) if edge}
    return tuple(e for child, e in found.items() if child != tree and allowed(space, child))


def _edit(space: Space, tree: Kernel) -> Iterator[Edge | None]:
    parent, size = (None, 0) if tree == WN else (tree, len(tree.leaves))
    for term in _terms(space, tree):
        if size + len(term.leaves) <= space.depth:
            yield edits.add(parent, term)
    if parent is None:
        return
    for base in space.bases:
        if size < space.depth and not base.kind.white and base.kind.parameters:
            yield from edits.multiplications(tree, base)
    for index, leaf in enumerate(tree.leaves):
        yield edits.swap(tree, index, None)
        for base in space.bases:
            if _alike(leaf, base):
                yield edits.swap(tree, index, base)


def _terms(space: Space, tree: Kernel) -> Iterator[Kernel]:
    """Terms to add: each base kernel, and the products that one factor alone gives no sign of."""
    bases = space.bases
    curves = [b for b in bases if has_role(b, LENGTH) and not b.kind.cyclic]
    changes = [b for b in bases if has_role(b, LOCATION)]
    yield from (b for b in bases if not b.kind.white)
    yield from (WN * b for b in bases if b.kind.envelope and WN in bases)
    for cycle in (b for b in bases if has_role(b, PERIOD)):
        yield from [
            curve * cycle for curve in _jagged_first(curves) if curve.column == cycle.column
        ][:1]
    for change in changes:
        if any(leaf in changes and leaf != change for leaf in tree.leaves):
            yield from (change * b for b in bases if b not in changes and b.kind.parameters)


def _alike(leaf: Leaf, base: Leaf) -> bool:
    """Whether a swap is worth a try. Other swaps are an addition and a drop."""
    trends = all(f.kind.additive or has_role(f, LENGTH) for f in (leaf, base))
    return leaf != base and (
        trends or any(has_role(base, ROLES[role]) for _, role in leaf.kind.parameters)
    )


def allowed(space: Space, tree: Kernel) -> bool:
    """Whether it fits the layout, and says something that no smaller tree says."""
    terms = [tuple(sorted((tree.leaves[i] for i in term), key=order)) for term in tree.terms]
    for term in terms:
        curves = [f.column for f in term if has_role(f, LENGTH)]
        stationary = [f for f in term if f.kind.stationary]
        lines = [f for f in term if f.kind.additive]
        # A line times a line is a parabola, which forecasts wildly.
        if len(set(curves)) < len(curves) or len(set(lines)) < len(lines):
            return False
        known = [f for f in term if f.kind.cyclic and not f.seeks_cycle]
        if len(set(known)) < len(known) or (known and terms.count(term) > 1):
            return False
        if WN in term and (len(term) == 1 or len(stationary) > 1):
            return False
        if len(term) > 1 and any(not f.kind.parameters and f != WN for f in term):
            return False
        if all(f.kind.additive or not f.kind.parameters for f in term) and terms.count(term) > 1:
            return False
    return len(tree.leaves) <= space.depth and pack(space.layout, tree) is not None
