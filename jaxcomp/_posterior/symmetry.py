"""Equal parts of a tree can change places, so its posterior has several copies of each mode."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcomp._grammar.trees import Kernel
from jaxcomp._kernels.layout import Layout
from jaxcomp._kernels.params import index_of


@lru_cache(maxsize=1 << 12)
def swaps(tree: Kernel, layout: Layout) -> np.ndarray:
    """For each pair of equal parts, the order (P,) of θ that swaps them. A spare row moves none."""
    entries = index_of(tree, layout.columns).entries
    terms = [frozenset(term) for term in tree.terms]
    most = sum(math.comb(count, 2) for count in Counter(layout.sockets).values())
    orders = np.tile(np.arange(layout.parameters), (most, 1))
    for order, moves in zip(orders, _swapped_leaves(tree, 0), strict=False):
        for place, entry in enumerate(entries):
            if entry.name:
                order[place] = entries.index(entry._replace(leaf=moves.get(entry.leaf, entry.leaf)))
            elif entry.term >= 0:
                term = terms.index(frozenset(moves.get(i, i) for i in terms[entry.term]))
                order[place] = entries.index(entry._replace(term=term))
    return orders


def copies(orders: Array, distances: Array) -> Array:
    """The distinct copies of a mode, from how far each swap moves it, in sds and squared.

    Parts that are told apart give every permutation, and parts that look alike give one mode.
    """
    moved = orders != np.arange(orders.shape[1])
    # A part and the equal ones before it: k of them multiply the permutations by k + 1.
    last, size = jnp.max(moved * np.arange(orders.shape[1]), 1), moved.sum(1)
    rivals = ((last[:, None] == last) & (size[:, None] == size)).astype(distances.dtype)
    count, overlap = rivals.sum(1), jnp.sum(rivals * jnp.exp(-distances / 4), 1)
    return jnp.prod(((1 + count) / (1 + overlap)) ** (1 / count))


def _swapped_leaves(tree: Kernel, first: int) -> Iterator[dict[int, int]]:
    children = getattr(tree, "children", ())
    starts = itertools.accumulate((len(child.leaves) for child in children), initial=first)
    placed = list(zip(children, starts, strict=False))
    for (one, here), (other, there) in itertools.combinations(placed, 2):
        if one == other:
            moves = {here + i: there + i for i in range(len(one.leaves))}
            yield moves | {new: old for old, new in moves.items()}
    for child, start in placed:
        yield from _swapped_leaves(child, start)
