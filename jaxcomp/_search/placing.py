"""Between the outcomes of a chunk's lanes and the record of its fits."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from jaxcomp._fitting.descent import Outcome
from jaxcomp._grammar.trees import Kernel, count_parameters
from jaxcomp._kernels.params import index_of
from jaxcomp._kernels.prior import biases
from jaxcomp._kernels.roles import VARIANCE
from jaxcomp._records.fits import Fits, Status
from jaxcomp._search.evidence import integrate, odds_elsewhere
from jaxcomp._search.race import better, finish
from jaxcomp._search.runner import Runner, Task


class Placed(NamedTuple):
    """A tree's fits to some series of a chunk, and the slot that each goes in."""

    rows: np.ndarray
    slots: np.ndarray | int
    fit: Outcome


def settle(runner: Runner, placed: Mapping[Kernel, Placed], slack: float) -> dict[Kernel, Placed]:
    """Score fits made at the nearest grid points at the true x, and refit those that it moves."""
    exact, moved = runner.off_the_grid(), runner.chunk.rounded
    tasks = [
        Task(tree, rows, np.where(moved[rows, None], fit.theta, np.nan)[:, None])
        for tree, (rows, _, fit) in placed.items()
    ]
    scored = [
        new._replace(converged=np.isclose(new.loss, old.fit.loss[:, None], 0, slack))
        for old, new in zip(placed.values(), exact.score(tasks), strict=True)
    ]
    ends = finish(exact, tasks, scored, steps=12, tolerance=0.01)
    return {
        tree: Placed(
            rows, slots, better(fit._replace(loss=np.where(moved[rows], np.inf, fit.loss)), end)
        )
        for (tree, (rows, slots, fit)), end in zip(placed.items(), ends, strict=True)
    }


def record(runner: Runner, placed: Mapping[Kernel, Placed], slots: int) -> Fits:
    """The chunk's fits in the data's units."""
    fits = Fits.blank(runner.chunk.data, list(placed), slots, runner.settings)
    chunk, evidence = runner.chunk, runner.settings.criterion == "evidence"
    fits.mean[:], fits.shift[:], fits.odd[:] = chunk.heights.mean, chunk.shift, chunk.odd
    tasks = [Task(tree, rows, fit.theta[:, None]) for tree, (rows, _, fit) in placed.items()]
    likelihoods = [fit.log_likelihood for _, _, fit in placed.values()]
    if runner.level:  # What is reported is the likelihood of y − mean, with the mean known.
        known = (
            runner.off_the_grid()
            if chunk.rounded.any()
            else runner.revised(runner.rows, chunk.shift, chunk.odd)
        )
        known.level = False
        held = [task._replace(held=range(task.theta.shape[-1])) for task in tasks]
        likelihoods = [own.log_likelihood[:, 0] for own in known.score(held)]
    modes = integrate(runner, tasks)
    # In the open search, a tree whose cycle could be anywhere is counted as the tree without it.
    swept = evidence and runner.settings.method == "search"
    elsewhere = odds_elsewhere(runner, tasks, [mode.root for mode in modes]) if swept else None
    for number, (tree, (rows, where, fit)) in enumerate(placed.items()):
        likelihood, (occam, root) = likelihoods[number], modes[number]
        if elsewhere:
            odds, leaders = elsewhere[number], index_of(tree, runner.columns).leaders
            fits.astray[rows, where, : len(leaders)] = (odds / (1 + odds))[:, leaders]
            occam = occam + np.log1p(odds).sum(1)
        stated = biases(runner.settings.stated, tree, runner.columns)
        values = runner.to_values(tree, rows, fit.theta)
        # Undo rounding at the ends of users' bounds. A variance's are of its average over x.
        own = index_of(tree, runner.columns).mask(VARIANCE) & any(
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
                ok, runner.to_density(rows, occam - fit.loss), -np.inf
            )
        root = root if evidence else np.linalg.norm(root, axis=-1, keepdims=True)
        fits.spread[rows, where] = 0
        fits.spread[rows, where, :size, : root.shape[-1]] = root
        status = np.where(fit.converged, Status.CONVERGED, Status.STEP_LIMIT)
        density = runner.to_density(rows, likelihood)
        fits.tree_index[rows, where] = number
        fits.values[rows, where, :size] = np.where(ok[:, None], values, np.nan)
        fits.log_likelihood[rows, where] = np.where(ok, density, -np.inf)
        fits.status[rows, where] = np.where(ok, status, Status.FAILED)
    return fits


def as_tasks(runner: Runner, fits: Fits, wanted: np.ndarray) -> list[tuple[Task, np.ndarray]]:
    """The wanted slots (batch, slots) of the chunk's series: each tree's task, and its slots."""
    rows = runner.chunk.rows
    numbers = np.where(wanted[rows], fits.tree_index[rows], -1)
    found = []
    for number in np.unique(numbers[numbers >= 0]):
        tree, (series, slots) = fits.trees[number], np.nonzero(numbers == number)
        values = fits.values[rows[series], slots, : count_parameters(tree, fits.columns)]
        found.append((Task(tree, series, runner.to_theta(tree, series, values)[:, None]), slots))
    return found
