"""Fits a given list of trees to every series of a batch."""

from collections.abc import Sequence

import numpy as np

from jaxcomp._data.series import Data
from jaxcomp._fitting.descent import Outcome
from jaxcomp._fitting.plan import families
from jaxcomp._fitting.schedule import effort_of
from jaxcomp._grammar.trees import Kernel
from jaxcomp._kernels.params import check_columns
from jaxcomp._records.fits import Fits, Settings
from jaxcomp._search import draws, jobs, readings
from jaxcomp._search.chunks import Chunk, Job
from jaxcomp._search.jobs import Options, Progress
from jaxcomp._search.placing import Placed, as_tasks, record
from jaxcomp._search.reach import known_periods
from jaxcomp._search.stepping import Search
from jaxcomp._search.tasks import Task


def search(data: Data, trees: Sequence[Kernel], settings: Settings, options: Options) -> Fits:
    job = Job(tuple(trees), settings, data.x.shape[-1], options.optimizer)
    for tree in trees:
        check_columns(tree, job.columns)

    known = known_periods(trees, settings.stated) | set(options.natural_periods)

    def read(chunk: Chunk, progress: Progress) -> Fits | None:
        return readings.read(chunk, trees, known, lambda own: _fit(own, options.warm, progress))

    return jobs.run(job, data, options, read)


def _fit(chunk: Chunk, warm: Fits | None, progress: Progress) -> Fits:
    job, effort = chunk.job, effort_of(chunk.settings.effort, chunk.settings.criterion)
    earlier = as_tasks(chunk, warm, np.ones_like(warm.status, bool)) if warm else []
    starts = {task.tree: task.theta[:, 0] for task, _ in earlier}
    found = families(job.trees, job.columns)
    programs = [chunk.program(family.trees[0]) for family in found]
    searches = [
        Search(chunk, layout, family.trees, effort, like, starts)
        for family, (layout, like) in zip(found, programs, strict=True)
    ]
    share = 1 / sum(len(own.stages) for own in searches)
    fits: dict[Kernel, Outcome] = {}
    for own in searches:
        own.compile(own.stages)
    if chunk.settings.criterion == "evidence":
        draws.compile_ahead(chunk)
    for own in searches:
        own.run(own.stages, lambda: progress.advance(share))
        fits |= dict(own.fits())

    def descend(tasks: Sequence[Task]) -> list[Outcome]:
        ends = {tree: end for own in searches for tree, end in own.descents(tasks)}
        return [ends[task.tree] for task in tasks]

    placed = {tree: Placed(chunk.rows, slot, fits[tree]) for slot, tree in enumerate(job.trees)}
    return record(chunk, placed, len(job.trees), descend)
