"""Starts that part one cycle into two.

One sharp cycle, at a common multiple of two periods or at an alias of it, explains both. A curve
can follow the slower one too. A scan against such a fit finds nothing, so these scan without it.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from jaxcomp._edits import Edge
from jaxcomp._fitting import starts
from jaxcomp._fitting.coordinates import OFF
from jaxcomp._fitting.periods import FLAT
from jaxcomp._fitting.runner import Job, Runner
from jaxcomp._grammar import Kernel

_SMOOTH = 0.5  # The logarithm of a PER lengthscale with little but its first harmonic.
_PAIRS = ([0, 1], [0, 2])  # The peaks, by rank, that the two cycles start at.


def parts_a_cycle(edge: Edge, columns: int) -> bool:
    """Whether the edit adds a plain cycle to a tree that has one period."""
    if edge.parent is None or edge.origins.count(None) != 1:
        return False
    periods = [len(starts.places(tree, columns, "period")) for tree in (edge.parent, edge.child)]
    return periods == [1, 2] and tuple(edge.newcomers) in edge.child.terms


def parted(runner: Runner, edits: Sequence[tuple[Edge, Job]]) -> Iterator[Job]:
    """For each such edit and its parent's fit, the child at pairs of the strongest sinusoids."""
    columns, scans, fits = runner.columns, [], []
    for _, job in edits:
        theta = job.theta.repeat(2, 1)
        lengths = starts.places(job.tree, columns, "length")
        theta[:, 1, lengths] = np.maximum(theta[:, 1, lengths], starts.STIFF)
        cyclic = _cyclic_variances(job.tree)
        level = theta[..., cyclic].max(-1)
        background = theta.copy()
        background[..., 0], background[..., cyclic] = np.logaddexp(theta[..., 0], level), OFF
        column = next(leaf.column or 0 for leaf in job.tree.leaves if starts.is_cycle(leaf))
        scans.append(job._replace(theta=background, options=(FLAT, True, column)))
        fits.append((theta, level))
    for (edge, job), (theta, level), peaks in zip(edits, fits, runner.scan(scans), strict=True):
        start = starts.inherit(edge, theta, columns)
        start[..., _cyclic_variances(edge.child)] = level[..., None] + 0.5
        start[..., starts.places(edge.child, columns, "shape")] = _SMOOTH
        start = np.tile(start, (1, len(_PAIRS), 1))
        frequencies = np.concatenate([peaks.frequency[..., pair] for pair in _PAIRS], 1)
        start[..., starts.places(edge.child, columns, "period")] = frequencies
        yield Job(edge.child, job.rows, start)


def _cyclic_variances(tree: Kernel) -> list[int]:
    leaves = tree.leaves
    return [
        1 + t for t, term in enumerate(tree.terms) if any(starts.is_cycle(leaves[i]) for i in term)
    ]
