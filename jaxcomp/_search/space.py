"""The trees that an open-ended search may visit and starts from, and the layout that holds them."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from jaxcomp._grammar.parsing import parse
from jaxcomp._grammar.trees import Kernel, Leaf, Sum, combine, order
from jaxcomp._kernels.base import MAT12, WN
from jaxcomp._kernels.layout import Layout, pack, socket_for
from jaxcomp._kernels.params import has_role
from jaxcomp._kernels.roles import LENGTH, LOCATION

KERNELS = ("LIN", "RBF", "PER", "MAT12", "MAT32", "WN", "BEFORE", "AFTER")
MAX_DEPTH = 8
_DEEPEST = 16


class Space(NamedTuple):
    bases: tuple[Leaf, ...]
    depth: int  # the most base kernels in a tree
    layout: Layout


@cache
def space_of(names: tuple[str, ...], depth: int, columns: int) -> Space:
    """The space of the named base kernels. On several columns, each gets a copy for each."""
    if not 1 <= depth <= _DEEPEST:
        raise ValueError(f"max_depth is the most base kernels in a tree, from 1 to {_DEEPEST}.")
    named = [parse(name) for name in names]
    if not named or not all(isinstance(tree, Leaf) for tree in named):
        raise ValueError(f"kernels lists base kernels, as in {KERNELS[:3]}; got {names}.")
    bases: set[Leaf] = set()
    for leaf in (tree.leaves[0] for tree in named):
        spread = columns > 1 and leaf.column is None and leaf.kind.parameters
        bases |= {leaf[column] for column in range(columns)} if spread else {leaf}
    listed = tuple(sorted(bases, key=order))
    plain = list(dict.fromkeys(Leaf(leaf.kind, leaf.column) for leaf in listed))
    return Space(listed, depth, _layout(plain, depth, columns))


def _layout(bases: Sequence[Leaf], depth: int, columns: int) -> Layout:
    """A layout for trees of up to `depth` of the bases. Rarer kinds have fewer sockets."""
    counts = Counter({WN: 1})
    for socket, leaves in Counter(socket_for(leaf, columns) for leaf in bases).items():
        share = 1 / 4 if has_role(socket, LENGTH, LOCATION) else 3 / 8
        share = max(share if socket.kind.parameters else 1 / 8, 1 / len(bases))
        counts[socket] = min(depth, max(leaves, math.ceil(depth * share)))
    terms = min(depth, 2 + depth // 2)
    most = max(len(socket.kind.parameters) * socket.width(columns) for socket in counts)
    return Layout(
        sockets=tuple(sorted(counts.elements(), key=order)),
        terms=terms,
        parameters=2 + terms + math.ceil(depth * (1 + most) / 2),
        groups=min(1 + terms, 2 + depth // 4),
        columns=columns,
    )


def seeds(space: Space) -> list[Kernel]:
    """Trend + curve + cycle, which a greedy search can miss: a curve swallows the cycle first."""
    plain = [b for b in space.bases if not b.kind.white and not has_role(b, LOCATION)]
    if space.layout.columns > 1:
        return list(plain)
    lines, cycles = [b for b in plain if b.kind.additive], [b for b in plain if b.seeks_cycle]
    curves = [b for b in plain if has_role(b, LENGTH) and not b.kind.cyclic]
    known = [b for b in plain if b.kind.cyclic and not b.seeks_cycle]
    sums = [[*lines[:1], curve, *cycles[:1]][-space.depth :] for curve in curves]
    sums += [[*lines[:1], curve, *known[-3:]][-space.depth :] for curve in jagged_first(curves)[:1]]
    found = [*plain, *(combine(Sum, parts) for parts in sums)]
    return [tree for tree in dict.fromkeys(found) if allowed(space, tree)]


def judges(space: Space) -> list[Kernel]:
    """The trees by which a series is read before it is searched: trend + curve + cycle."""
    plain = [tree for tree in seeds(space) if isinstance(tree, Leaf)]
    lines, cycles = [b for b in plain if b.kind.additive], [b for b in plain if b.kind.cyclic]
    curves = jagged_first([b for b in plain if has_role(b, LENGTH) and not b.kind.cyclic])
    parts = [*lines[:1], *curves[:1], *cycles[:1]]
    whole = [combine(Sum, parts)] if parts and space.layout.columns == 1 else []
    return [tree for tree in whole if allowed(space, tree)] or list(plain)


def jagged_first(curves: list[Leaf]) -> list[Leaf]:
    """A jagged curve makes the fewest claims."""
    return sorted(curves, key=lambda curve: curve.kind != MAT12.kind)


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
