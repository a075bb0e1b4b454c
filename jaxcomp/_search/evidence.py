"""Laplace's approximation for a chunk's fits: the quick evidence by which a search steers."""

from collections.abc import Sequence

import jax
import numpy as np

from jaxcomp._fitting.descent import Outcome
from jaxcomp._fitting.laplace import Laplace, laplace, sharpened
from jaxcomp._fitting.limits import FOLLOWS, HELD, Limits
from jaxcomp._grammar.trees import Kernel
from jaxcomp._kernels.params import index_of
from jaxcomp._kernels.prior import symmetries
from jaxcomp._kernels.roles import CYCLIC
from jaxcomp._search.chunks import Chunk


def integrate(chunk: Chunk, tree: Kernel, rows: np.ndarray, modes: Outcome) -> Laplace:
    """The approximation (series, ...) about each series' mode."""
    free, limits = chunk.job.priors.codes(tree) > FOLLOWS, chunk.limits(tree, rows)
    index, grid = index_of(tree, chunk.columns), jax.tree.map(lambda a: a[rows], chunk.series.grid)
    with np.errstate(invalid="ignore", divide="ignore"):  # A failed fit is NaN.
        curvature = sharpened(modes.curvature, modes.theta, index.mask(*CYCLIC), grid)
        occam, root = laplace(modes.theta, curvature, limits, free)
    return Laplace(occam + np.log(symmetries(tree)), root[:, index.leaders])


def occam_factors(
    chunk: Chunk, rows: np.ndarray, trees: Sequence[Kernel], modes: Sequence[Outcome]
) -> np.ndarray:
    """Those of `integrate`, for fits that are each of another tree."""
    size = max(len(mode.theta) for mode in modes)
    codes, theta = np.full((len(rows), size), HELD), np.zeros((len(rows), size))
    curvature = np.zeros((len(rows), size, size))
    for k, (tree, mode) in enumerate(zip(trees, modes, strict=True)):
        own = slice(len(mode.theta))
        codes[k, own], theta[k, own] = chunk.job.priors.codes(tree), mode.theta
        curvature[k, own, own] = mode.curvature
    limits = Limits(*np.moveaxis(chunk.table[rows[:, None], codes], -1, 0))
    with np.errstate(invalid="ignore", divide="ignore"):
        occam = laplace(theta, curvature, limits, codes > FOLLOWS).occam
    return occam + np.log([symmetries(tree) for tree in trees])
