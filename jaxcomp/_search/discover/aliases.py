"""The rival periods of a cycle below the usual gap, which uneven points may not tell apart."""

from collections.abc import Iterator, Sequence

import numpy as np

from jaxcomp._fitting.descent import Outcome
from jaxcomp._fitting.periods import Peaks
from jaxcomp._grammar.trees import Kernel
from jaxcomp._kernels.params import index_of
from jaxcomp._kernels.roles import CYCLIC, SHAPE

_SAME = 0.5  # In cycles over the span.


def rivals(tree: Kernel, theta: np.ndarray, peaks: Peaks) -> Iterator[np.ndarray]:
    """A fit, with the cycle that is nearest to one of the peaks moved to each of the others."""
    index, peaks = index_of(tree, 1), Peaks(*(part[np.isfinite(peaks.gain)] for part in peaks))
    sought = [i for i in index.of(*CYCLIC) if tree.leaves[index.entries[i].leaf].seeks_cycle]
    if not sought or not len(peaks.gain):
        return
    place = sought[abs(theta[sought, None] - peaks.frequency).min(1).argmin()]
    for frequency, log_shape in zip(peaks.frequency, peaks.log_shape, strict=True):
        if abs(frequency - theta[place]) >= _SAME:
            start = theta.copy()
            start[place] = frequency
            start[index.of(SHAPE, leaves=[index.entries[place].leaf])] = log_shape
            yield start


def is_new(tree: Kernel, fit: Outcome, known: Sequence[Outcome]) -> bool:
    """Whether its cycles differ from those of each of some other fits of the tree."""
    cycles = index_of(tree, 1).of(*CYCLIC)
    own = np.sort(fit.theta[cycles])
    return all(abs(own - np.sort(other.theta[cycles])).max() > _SAME for other in known)
