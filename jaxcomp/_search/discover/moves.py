"""The edits that lead from one tree to another."""

from collections.abc import Iterator
from functools import lru_cache

from jaxcomp._grammar import edits
from jaxcomp._grammar.edits import Edge
from jaxcomp._grammar.trees import Kernel, Leaf
from jaxcomp._kernels.base import WN
from jaxcomp._kernels.params import has_role
from jaxcomp._kernels.roles import LENGTH, LOCATION, PERIOD, ROLES
from jaxcomp._search.space import Space, allowed, jagged_first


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
            curve * cycle for curve in jagged_first(curves) if curve.column == cycle.column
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
