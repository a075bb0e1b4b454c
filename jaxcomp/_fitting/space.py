"""The trees that an open-ended search may visit, and the one layout that holds them."""

from functools import cache
from typing import NamedTuple

from jaxcomp._fitting import layout
from jaxcomp._fitting.layout import Layout
from jaxcomp._grammar import Leaf, order
from jaxcomp._parsing import parse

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
    return Space(listed, depth, layout.open_ended(listed, depth, columns))
