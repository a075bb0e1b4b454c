"""Between the outcomes of a chunk's lanes and the record of its fits."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxcomp._fitting.descent import Outcome
from jaxcomp._grammar.trees import Kernel, count_parameters
from jaxcomp._kernels.params import index_of
from jaxcomp._kernels.prior import biases
from jaxcomp._kernels.roles import VARIANCE
from jaxcomp._records.fits import Fits, Status
from jaxcomp._search.chunks import Chunk
from jaxcomp._search.evidence import integrate, measured_at_the_fold, odds_elsewhere
from jaxcomp._search.tasks import Task, score


class Placed(NamedTuple):
    """A tree's fits to some series of a chunk, and the slot that each goes in."""

    rows: np.ndarray
    slots: np.ndarray | int
    fit: Outcome


def record(chunk: Chunk, placed: Mapping[Kernel, Placed], slots: int) -> Fits:
    """The chunk's fits in the data's units."""
    fits = Fits.blank(chunk.data, list(placed), slots, chunk.settings)
    evidence = chunk.settings.criterion == "evidence"
    fits.mean[:], fits.shift[:], fits.odd[:] = chunk.heights.mean, chunk.shift, chunk.outliers
    tasks = [Task(tree, rows, fit.theta[:, None]) for tree, (rows, _, fit) in placed.items()]
    likelihoods = [fit.log_likelihood for _, _, fit in placed.values()]
    if chunk.setting.level:  # What is reported is the likelihood of y − mean, with the mean known.
        known = replace(chunk, series=chunk.series._replace(level=0 * chunk.series.level))
        held = [task._replace(held=True) for task in tasks]
        likelihoods = [own.log_likelihood[:, 0] for own in score(known, held)]
    ends = measured_at_the_fold(chunk, tasks, [own.fit for own in placed.values()])
    modes = [integrate(chunk, t.tree, t.rows, end) for t, end in zip(tasks, ends, strict=True)]
    # In the open search, a tree whose cycle could be anywhere is counted as the tree without it.
    swept = evidence and chunk.settings.method == "search"
    elsewhere = odds_elsewhere(chunk, tasks, [mode.root for mode in modes]) if swept else None
    for number, (tree, (rows, where, fit)) in enumerate(placed.items()):
        likelihood, (occam, root) = likelihoods[number], modes[number]
        if elsewhere:
            odds, leaders = elsewhere[number], index_of(tree, chunk.columns).leaders
            fits.astray[rows, where, : len(leaders)] = (odds / (1 + odds))[:, leaders]
            occam = occam + np.log1p(odds).sum(1)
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
        if evidence:
            fits.log_evidence[rows, where] = np.where(
                ok, chunk.to_density(rows, occam - fit.loss), -np.inf
            )
        root = root if evidence else np.linalg.norm(root, axis=-1, keepdims=True)
        fits.spread[rows, where] = 0
        fits.spread[rows, where, :size, : root.shape[-1]] = root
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
