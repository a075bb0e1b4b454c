"""Parameters that suit one tree, as a start for another: a period that one finds serves all."""

from functools import lru_cache

import numpy as np

from jaxcomp._grammar.trees import Kernel
from jaxcomp._kernels.layout import Layout
from jaxcomp._kernels.params import Entry, index_of

NOTHING, FAINT = -1, -2  # The donor lacks the parameter, or the whole term.


@lru_cache(maxsize=256)
def sources(trees: tuple[Kernel, ...], layout: Layout) -> np.ndarray:
    """(trees, donors, P): where in each donor's θ each parameter finds its like."""
    found = np.full((len(trees), len(trees), layout.parameters), NOTHING, np.int32)
    for taker, donor in np.ndindex(len(trees), len(trees)):
        own = _sources(trees[taker], trees[donor], layout.columns)
        found[taker, donor, : len(own)] = own
    return found


def _sources(tree: Kernel, donor: Kernel, columns: int) -> list[int]:
    names, theirs = _names(tree), _names(donor)
    entries = index_of(donor, columns).entries

    def source(entry: Entry) -> int:
        if entry.name:
            if names[entry.leaf] not in theirs:
                return NOTHING
            return entries.index(entry._replace(leaf=theirs.index(names[entry.leaf])))
        if entry.term < 0:
            return entries.index(entry)
        leaves = {names[i] for i in tree.terms[entry.term]}
        shared = [len(leaves & {theirs[i] for i in term}) for term in donor.terms]
        return entries.index(entry._replace(term=int(np.argmax(shared)))) if any(shared) else FAINT

    return list(map(source, index_of(tree, columns).entries))


def _names(tree: Kernel) -> list[tuple[Kernel, int]]:
    """Each leaf, with the number of equal ones before it."""
    return [(leaf, tree.leaves[:i].count(leaf)) for i, leaf in enumerate(tree.leaves)]
