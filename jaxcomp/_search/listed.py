"""Fits a given list of trees to every series of a batch."""

from collections.abc import Sequence

import numpy as np

from jaxcomp._data.series import Data
from jaxcomp._fitting.descent import Outcome
from jaxcomp._fitting.plan import families
from jaxcomp._fitting.schedule import effort_of, relatives
from jaxcomp._grammar.trees import Kernel
from jaxcomp._kernels.layout import enclosing
from jaxcomp._kernels.params import check_columns
from jaxcomp._records.fits import Fits, Settings
from jaxcomp._search import jobs, readings
from jaxcomp._search.chunks import Chunk, Job
from jaxcomp._search.jobs import Options, Progress
from jaxcomp._search.placing import Placed, as_tasks, record
from jaxcomp._search.stepping import Search
from jaxcomp._solvers.chooser import choose


def search(data: Data, trees: Sequence[Kernel], settings: Settings, options: Options) -> Fits:
    job = Job(tuple(trees), settings, data.x.shape[-1], options.optimizer)
    for tree in trees:
        check_columns(tree, job.columns)

    def read(chunk: Chunk, progress: Progress) -> Fits | None:
        return readings.read(chunk, trees, lambda own: _fit(own, options.warm, progress))

    return jobs.run(job, data, options, read)


def _fit(chunk: Chunk, warm: Fits | None, progress: Progress) -> Fits:
    job, effort = chunk.job, effort_of(chunk.settings.effort, chunk.settings.criterion)
    earlier = as_tasks(chunk, warm, np.ones_like(warm.status, bool)) if warm else []
    starts = {task.tree: task.theta[:, 0] for task, _ in earlier}
    found = families(job.trees, job.columns)
    programs = [job.program(family.trees[0]) for family in found]
    if len(found) > 1 and job.columns == 1 and _is_small(chunk):
        like = tuple(
            tree for family in found for tree in family.standard or relatives(family.trees)
        )
        programs = [(enclosing(like, job.columns), like)] * len(found)
    searches = [
        Search(chunk, layout, family.trees, effort, like, starts)
        for family, (layout, like) in zip(found, programs, strict=True)
    ]
    share = 1 / sum(len(own.stages) for own in searches)
    fits: dict[Kernel, Outcome] = {}
    for own in searches:
        own.compile(own.stages)
    for own in searches:
        own.run(own.stages, lambda: progress.advance(share))
        fits |= dict(own.fits())
    placed = {tree: Placed(chunk.rows, slot, fits[tree]) for slot, tree in enumerate(job.trees)}
    return record(chunk, placed, len(job.trees))


def _is_small(chunk: Chunk) -> bool:
    """Whether one program for all families costs less than compiling one for each.

    The native core spends nothing on the sockets of a layout that a tree leaves empty.
    """
    trees, setting = chunk.job.trees, chunk.setting
    native = (choose(setting.case(tree, chunk.job.layout(tree))).name == "native" for tree in trees)
    return setting.batch <= 4 and all(native)
