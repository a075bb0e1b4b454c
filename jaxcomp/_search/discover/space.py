"""The trees that an open-ended search may visit, and the one layout that holds them."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from jaxcomp._grammar.parsing import parse
from jaxcomp._grammar.trees import Leaf, order
from jaxcomp._kernels.base import WN
from jaxcomp._kernels.layout import Layout, socket_for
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
