"""Open-ended search of the grammar, for a batch of series."""

import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from jaxcomp._data.series import Data
from jaxcomp._fitting.descent import Outcome
from jaxcomp._grammar.trees import Kernel
from jaxcomp._kernels.base import WN
from jaxcomp._kernels.prior import free_parameters
from jaxcomp._records.fits import Fits, Settings, bic, merge
from jaxcomp._search import jobs, readings
from jaxcomp._search.chunks import Chunk, Job
from jaxcomp._search.clock import Stopped
from jaxcomp._search.discover.beam import BREADTHS, KEPT, Beam, Node
from jaxcomp._search.discover.defaults import out_of_reach
from jaxcomp._search.jobs import Options, Progress
from jaxcomp._search.placing import Placed, as_tasks, record
from jaxcomp._search.reach import known_periods
from jaxcomp._search.refits import refitted
from jaxcomp._search.space import Space, judges, space_of
from jaxcomp._search.tasks import Task

_READING = 0.4  # The most of the time that may go on deciding how to read a series.


def discover(data: Data, settings: Settings, options: Options) -> Fits:
    whole = space_of(settings.kernels, settings.max_depth, data.x.shape[-1])
    end = time.monotonic() + (np.inf if options.time_budget is None else options.time_budget)

    def by_space(chunk: Chunk, progress: Progress) -> Fits | None:
        """Each series is searched with those of the calendar's cycles that it could show."""
        groups, (x, y, *_) = defaultdict(list), chunk.data
        for row in chunk.rows:
            groups[out_of_reach(x[row, ~np.isnan(y[row]), 0], options.natural_periods)].append(row)
        now, shares = chunk.clock.now(), []
        budget = _Budget(now + (end - now) * progress.share, len(chunk.rows))
        for absent, rows in groups.items():
            space = whole._replace(bases=tuple(base for base in whole.bases if base not in absent))
            own = chunk.revised(np.array(rows), chunk.edges[rows], chunk.outliers[rows])
            if fits := _read_and_search(own, space, options.warm, budget, progress):
                shares.append((np.array(rows), fits))
        return merge(chunk.data, shares, (), settings) if shares else None

    return jobs.run(Job((WN,), settings, data.x.shape[-1]), data, options, by_space)


@dataclass
class _Budget:
    """The time of a chunk, which its series share equally."""

    end: float
    waiting: int  # series

    def deadline(self, chunk: Chunk, share: float = 1) -> float:
        now = chunk.clock.now()
        return now + (self.end - now) * share * len(chunk.rows) / self.waiting


def _read_and_search(
    chunk: Chunk, space: Space, warm: Fits | None, budget: _Budget, progress: Progress
) -> Fits | None:
    def search(own: Chunk) -> Fits | None:
        own.clock.deadline = budget.deadline(own)
        budget.waiting -= len(own.rows)
        beam = Beam(own, space, BREADTHS[own.settings.effort], progress.advance)
        if warm:
            beam.resume([task for task, _ in as_tasks(own, warm, warm.weights > 1e-4)])
        with suppress(Stopped):
            beam.run()
        if not any(beam.nodes):
            return None
        return replace(_record(beam), cut_short=np.full(len(own.rows), own.clock.hurried))

    chunk.clock.deadline = budget.deadline(chunk, _READING)
    known = known_periods(space.bases, chunk.settings.stated)
    try:
        return readings.read(chunk, judges(space), known, search)
    except Stopped:
        return search(chunk)


def _record(beam: Beam) -> Fits:
    chunk, placed = beam.chunk, {}
    members: dict[Kernel, list[tuple[int, int, Node]]] = defaultdict(list)
    for row in chunk.rows.tolist():
        for slot, node in enumerate(beam.kept(row)):
            members[node.tree].append((row, slot, node))
    for tree, found in members.items():
        series, slots, nodes = zip(*found, strict=True)
        fit = Outcome(*map(np.array, zip(*(node.fit for node in nodes), strict=True)))
        placed[tree] = Placed(np.array(series), np.array(slots), fit)

    def descend(tasks: Sequence[Task]) -> list[Outcome]:
        with chunk.clock.unhurried():
            return refitted(chunk, tasks, steps=12, tolerance=beam.breadth.race.tolerance)

    if chunk.near_grid and not beam.long:  # They were fitted at the nearest points of the grid.
        ends = descend([Task(t, rows, fit.theta[:, None]) for t, (rows, _, fit) in placed.items()])
        placed = {t: placed[t]._replace(fit=end) for t, end in zip(placed, ends, strict=True)}
    fits = record(chunk, placed, KEPT, descend)
    return replace(fits, paths=tuple(_path(beam, fits, row) for row in chunk.rows.tolist()))


def _path(beam: Beam, fits: Fits, row: int) -> tuple[tuple[str, float], ...]:
    """The trees that led to the winner, each with its BIC in the data's units."""
    steps: dict[str, float] = {}
    n, columns, ranked = beam.chunk.heights.n[row], fits.columns, beam.kept(row)
    kept = {id(node): value for node, value in zip(ranked, fits.bic[row], strict=False)}
    node = ranked[fits.score[row].argmax()] if ranked else None
    while node:
        density = beam.chunk.to_density(row, node.fit.log_likelihood)
        value = kept.get(
            id(node), bic(density, free_parameters(fits.settings.stated, node.tree, columns), n)
        )
        if (name := str(node.tree)) in steps:  # A detour that came back to this tree is cut out.
            while next(reversed(steps)) != name:
                steps.popitem()
        else:
            steps[name] = float(value)
        node = node.parent
    return tuple(reversed(steps.items()))
