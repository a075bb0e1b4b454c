"""Fits a given list of trees to every series of a batch."""

from collections.abc import Sequence

import numpy as np

from jaxcomp._data.series import Data
from jaxcomp._grammar.trees import Kernel, order
from jaxcomp._kernels.layout import assign
from jaxcomp._kernels.params import check_columns
from jaxcomp._records.fits import Fits, Settings
from jaxcomp._search import aliases, jobs, lineage, readings
from jaxcomp._search.jobs import Options, Progress
from jaxcomp._search.placing import Placed, as_tasks, record, settle
from jaxcomp._search.runner import Runner


def search(data: Data, trees: Sequence[Kernel], settings: Settings, options: Options) -> Fits:
    columns, effort = data.x.shape[-1], lineage.EFFORTS[settings.effort]
    for tree in trees:
        check_columns(tree, columns)
    layouts, warm = assign(lineage.relatives(trees), columns), options.warm
    share = 1 / lineage.stages(trees, effort)

    def read(runner: Runner, progress: Progress) -> Fits | None:
        runner = aliases.resolve(runner)
        runner.scout.expect(layouts)
        return readings.read(runner, trees, lambda own: fit(own, progress))

    def fit(runner: Runner, progress: Progress) -> Fits:
        earlier = as_tasks(runner, warm, np.ones_like(warm.status, bool)) if warm else []
        starts = {task.tree: task.theta for task, _ in earlier}
        fits = lineage.fit_lineage(runner, trees, effort, starts, lambda _: progress.advance(share))
        if runner.chunk.rounded.any():
            settled = settle(runner, {t: Placed(runner.rows, 0, f) for t, f in fits.items()}, 0.02)
            fits, exact = {tree: own.fit for tree, own in settled.items()}, runner.off_the_grid()
            for tree in sorted(fits, key=order) if not runner.book.proper else ():
                lineage.nest(exact, fits, [tree], effort.first)
        placed = {tree: Placed(runner.rows, slot, fits[tree]) for slot, tree in enumerate(trees)}
        return record(runner, placed, len(trees))

    return jobs.run(data, trees, layouts, settings, options, read)
