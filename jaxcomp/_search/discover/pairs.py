"""Starts that part one cycle into two.

One sharp cycle, at a common multiple of two periods or at an alias of it, explains both. A curve
can follow the slower one too. A scan against such a fit finds nothing, so these scan without it.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from jaxcomp._grammar.edits import Edge
from jaxcomp._grammar.trees import Kernel
from jaxcomp._kernels.params import index_of
from jaxcomp._kernels.roles import LENGTH, OFF, PERIOD, SHAPE, STIFF
from jaxcomp._search import starts
from jaxcomp._search.runner import Runner, Task

_SMOOTH = 0.5  # The logarithm of a PER lengthscale with little but its first harmonic.
_PAIRS = ([0, 1], [0, 2])  # The peaks, by rank, that the two cycles start at.


def parts_a_cycle(edge: Edge, columns: int) -> bool:
    """Whether the edit adds a plain cycle to a tree that has one period."""
    if edge.parent is None or edge.origins.count(None) != 1:
        return False
    periods = [len(index_of(tree, columns).of(PERIOD)) for tree in (edge.parent, edge.child)]
    sought = all(leaf.seeks_cycle for leaf in edge.child.leaves if leaf.kind.cyclic)
    return sought and periods == [1, 2] and tuple(edge.newcomers) in edge.child.terms


def parted(runner: Runner, edits: Sequence[tuple[Edge, Task]]) -> Iterator[Task]:
    """For each such edit and its parent's fit, the child at pairs of the strongest sinusoids."""
    columns, scans, fits = runner.columns, [], []
    for _, task in edits:
        theta = task.theta.repeat(2, 1)
        lengths = (index := index_of(task.tree, columns)).of(LENGTH)
        theta[:, 1, lengths] = np.maximum(theta[:, 1, lengths], STIFF)
        cyclic = _cyclic_variances(task.tree, columns)
        strength = theta[..., cyclic].max(-1)
        background = theta.copy()
        background[..., index.noise] = np.logaddexp(theta[..., index.noise], strength)
        background[..., cyclic] = OFF
        cycle = next(leaf for leaf in task.tree.leaves if leaf.kind.cyclic)
        probe = runner.probe(cycle, cycle.column or 0)._replace(sinusoid=True)
        scans.append(task._replace(theta=background, options=probe))
        fits.append((theta, strength))
    for (edge, task), (theta, strength), peaks in zip(edits, fits, runner.scan(scans), strict=True):
        start = starts.inherit(edge, theta, columns)
        start[..., _cyclic_variances(edge.child, columns)] = strength[..., None] + 0.5
        start[..., index_of(edge.child, columns).of(SHAPE)] = _SMOOTH
        start = np.tile(start, (1, len(_PAIRS), 1))
        frequencies = np.concatenate([peaks.frequency[..., pair] for pair in _PAIRS], 1)
        start[..., index_of(edge.child, columns).of(PERIOD)] = frequencies
        yield Task(edge.child, task.rows, start)


def _cyclic_variances(tree: Kernel, columns: int) -> list[int]:
    terms = zip(index_of(tree, columns).variances, tree.terms, strict=True)
    return [place for place, term in terms if any(tree.leaves[i].kind.cyclic for i in term)]
