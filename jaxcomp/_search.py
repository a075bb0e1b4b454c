"""Fits a given list of trees to every series of a batch."""

from collections.abc import Sequence

import numpy as np

from jaxcomp import _jobs
from jaxcomp._blocks import Block, Placed, collect
from jaxcomp._fits import Fits, Settings
from jaxcomp._fitting import batch, family, layout
from jaxcomp._fitting.chunks import Chunk, Data
from jaxcomp._fitting.runner import Job, Runner
from jaxcomp._grammar import Kernel, count_parameters, order
from jaxcomp._jobs import Options, Progress
from jaxcomp._params import check_columns


def search(data: Data, trees: Sequence[Kernel], settings: Settings, options: Options) -> Fits:
    columns, effort = data.x.shape[-1], family.EFFORTS[settings.effort]
    for tree in trees:
        check_columns(tree, columns)
    layouts = layout.assign(family.relatives(trees), columns)
    share = 1 / family.stages(trees, effort)

    def fit(piece: batch.Piece, chunk: Chunk, progress: Progress) -> Block:
        runner = Runner(chunk, layouts, settings.dtype, piece.size, options.optimizer)
        runner.expect(layouts)
        warm = {job.tree: job.theta for job in warm_starts(chunk, piece.rows, options.warm)}
        fits = family.fit_family(
            runner, trees, effort, settings.seed, warm, lambda _: progress.advance(share)
        )
        rows = np.arange(len(piece.rows))
        if chunk.rounded.any():
            runner = runner.off_the_grid()
            settled = batch.settle(runner, [(t, rows, fit) for t, fit in fits.items()], 0.02)
            fits = dict(zip(fits, settled, strict=True))
            for tree in sorted(fits, key=order):
                family.nest(runner, fits, [tree], effort.first)
        placed = {tree: Placed(rows, slot, fits[tree]) for slot, tree in enumerate(trees)}
        return collect(chunk, piece.rows, placed, len(trees), settings.dtype)

    return _jobs.run(data, trees, layouts.values(), settings, options, fit)


def warm_starts(chunk: Chunk, rows: np.ndarray, earlier: Fits | None) -> list[Job]:
    """Earlier fits of the chunk's series as starts, a job for each tree."""
    return [] if earlier is None else [job for job, _ in as_jobs(earlier, chunk, rows, True)]


def as_jobs(
    fits: Fits, chunk: Chunk, rows: np.ndarray, wanted: np.ndarray | bool
) -> list[tuple[Job, np.ndarray]]:
    """The wanted slots of some series in the chunk's coordinates: each tree's job and slots."""
    index = np.where(wanted, fits.tree_index[rows], -1)
    found = []
    for i in np.unique(index[index >= 0]):
        tree, (series, slots) = fits.trees[i], np.nonzero(index == i)
        values = fits.values[rows[series], slots, : count_parameters(tree, fits.columns)]
        theta = batch.in_coordinates(chunk, tree, series, values)
        found.append((Job(tree, series, theta[:, None]), slots))
    return found
