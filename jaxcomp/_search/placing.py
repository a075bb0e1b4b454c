"""Between the outcomes of a chunk's lanes and the record of its fits."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from jaxcomp._fitting.descent import Outcome
from jaxcomp._grammar.trees import Kernel, count_parameters
from jaxcomp._kernels.params import index_of
from jaxcomp._kernels.prior import biases
from jaxcomp._kernels.roles import VARIANCE
from jaxcomp._records.fits import Fits
from jaxcomp._search import peaks
from jaxcomp._search.chunks import Chunk
from jaxcomp._search.draws import scores_of
from jaxcomp._search.tasks import Task
from jaxcomp._support.status import Status


class Placed(NamedTuple):
    """A tree's fits to some series of a chunk, and the slot that each goes in."""

    rows: np.ndarray
    slots: np.ndarray | int
    fit: Outcome


def record(
    chunk: Chunk, placed: Mapping[Kernel, Placed], slots: int, descend: peaks.Descend | None = None
) -> Fits:
    """The chunk's fits in the data's units. Given a way to `descend`, they may change peaks."""
    fits = Fits.blank(chunk.data, list(placed), slots, chunk.settings)
    evidence = chunk.settings.criterion == "evidence"
    fits.mean[:], fits.odd[:] = chunk.heights.mean, chunk.outliers
    fits.shift[:], fits.ceiling[:] = 0 - chunk.edges[:, 0], chunk.edges[:, 1]
    modes = {tree: (rows, fit) for tree, (rows, _, fit) in placed.items()}
    scores = scores_of(chunk, modes, peaks.DRAWS) if evidence else {}
    if scores and descend:
        modes, scores = peaks.on_the_heaviest(chunk, modes, scores, descend)
    for number, (tree, (rows, fit)) in enumerate(modes.items()):
        where = placed[tree].slots
        likelihood = scores[tree].log_likelihood if scores else fit.log_likelihood
        stated = biases(chunk.settings.stated, tree, chunk.columns)
        values = chunk.to_values(tree, rows, fit.theta)
        # Undo rounding at the ends of users' bounds. A variance's are of its average over x.
        own = index_of(tree, chunk.columns).mask(VARIANCE) & any(
            leaf.kind.additive for leaf in tree.leaves
        )
        values = np.where(
            own, values, np.clip(values, *np.transpose([(b.low, b.high) for b in stated]))
        )
        ok, size = (
            np.isfinite(fit.loss) & np.isfinite(likelihood) & np.isfinite(values).all(1),
            len(stated),
        )
        if scores:
            log_evidence = chunk.to_density(rows, scores[tree].log_evidence)
            fits.log_evidence[rows, where] = np.where(ok, log_evidence, -np.inf)
            fits.effective_draws[rows, where] = np.where(ok, scores[tree].effective, np.nan)
        status = np.where(fit.converged, Status.CONVERGED, Status.STEP_LIMIT)
        density = chunk.to_density(rows, likelihood)
        fits.tree_index[rows, where] = number
        fits.values[rows, where, :size] = np.where(ok[:, None], values, np.nan)
        fits.log_likelihood[rows, where] = np.where(ok, density, -np.inf)
        fits.status[rows, where] = np.where(ok, status, Status.FAILED)
    return fits


def as_tasks(chunk: Chunk, fits: Fits, wanted: np.ndarray) -> list[tuple[Task, np.ndarray]]:
    """The wanted slots (batch, slots) of the chunk's series: each tree's task, and its slots."""
    rows = chunk.places
    numbers = np.where(wanted[rows], fits.tree_index[rows], -1)
    found = []
    for number in np.unique(numbers[numbers >= 0]):
        tree, (series, slots) = fits.trees[number], np.nonzero(numbers == number)
        values = fits.values[rows[series], slots, : count_parameters(tree, fits.columns)]
        found.append((Task(tree, series, chunk.to_theta(tree, series, values)[:, None]), slots))
    return found
