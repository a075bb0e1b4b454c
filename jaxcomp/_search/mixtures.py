"""Starts for spectral mixtures, whose components can be split, and can stand in for each other."""

import math

import numpy as np

from jaxcomp._grammar.edits import Edge, swap
from jaxcomp._grammar.trees import Kernel, is_spectral
from jaxcomp._kernels.params import index_of
from jaxcomp._kernels.roles import BANDWIDTH, FREQUENCY
from jaxcomp._search.starts import inherit


def is_mixture(tree: Kernel) -> bool:
    return is_spectral(tree) and len(tree.terms) == len(tree.leaves) and len(set(tree.leaves)) == 1


def splits(edge: Edge, theta: np.ndarray, columns: int) -> np.ndarray:
    """The parent's fit with one component made two: side by side, or a line within a band."""
    base, count = inherit(edge, theta, columns), len(edge.child.leaves)
    index = index_of(edge.child, columns)
    frequency, width = (np.reshape(index.of(role), (count, -1)) for role in (FREQUENCY, BANDWIDTH))
    (new,), result = edge.newcomers, []
    for old in set(range(count)) - {new}:
        spread = np.exp(-base[:, width[old]]) / (2 * math.pi)
        for apart, narrower in ((0.8, (0.5, 0.5)), (0.0, (-0.3, 1.3))):
            start = base.copy()
            for leaf, side, change in zip((old, new), (-1, 1), narrower, strict=True):
                start[:, index.variances[leaf]] = base[:, index.variances[old]] - math.log(2)
                start[:, frequency[leaf]] = abs(base[:, frequency[old]] + side * apart * spread)
                start[:, width[leaf]] = base[:, width[old]] + change
            result.append(start)
    return np.stack(result, 1)


def drops(larger: Kernel, theta: np.ndarray, columns: int) -> np.ndarray:
    """A mixture's fit without each of its components in turn."""
    edges = (swap(larger, index, None) for index in range(len(larger.leaves)))
    return np.stack([inherit(edge, theta, columns) for edge in edges if edge], 1)
