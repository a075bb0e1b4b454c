"""Between the outcomes of a chunk's lanes and the record of its fits."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from jaxcomp._fitting.descent import Outcome
from jaxcomp._grammar.trees import Kernel, count_parameters
from jaxcomp._records.fits import Fits, Status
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
    fits.mean[:] = runner.chunk.heights.mean
    for number, (tree, (rows, where, fit)) in enumerate(placed.items()):
        values = runner.to_values(tree, rows, fit.theta)
        ok = np.isfinite(fit.loss) & np.isfinite(values).all(1)
        status = np.where(fit.converged, Status.CONVERGED, Status.STEP_LIMIT)
        density = runner.to_density(rows, fit.log_likelihood)
        fits.tree_index[rows, where] = number
        fits.values[rows, where, : values.shape[1]] = np.where(ok[:, None], values, np.nan)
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
