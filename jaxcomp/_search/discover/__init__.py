"""Open-ended search of the grammar, for a batch of series."""

import warnings
from collections import defaultdict
from dataclasses import replace

import numpy as np

from jaxcomp._data.series import Data
from jaxcomp._fitting.descent import Outcome
from jaxcomp._grammar.trees import Kernel
from jaxcomp._kernels.base import LIN, RBF, WN
from jaxcomp._kernels.prior import free_parameters
from jaxcomp._records.fits import Fits, Settings, bic
from jaxcomp._search import aliases, jobs, readings
from jaxcomp._search.clock import Clock, OutOfTime
from jaxcomp._search.discover.beam import BREADTHS, KEPT, Beam, Node
from jaxcomp._search.discover.moves import judges
from jaxcomp._search.discover.space import space_of
from jaxcomp._search.jobs import Options, Progress
from jaxcomp._search.placing import Placed, as_tasks, record, settle
from jaxcomp._search.runner import Runner

_READING = 0.4  # The most of the time that may go on deciding how to read a series.
_SLACK = 2.0  # Nats that a fit may lose between the grid and the true x before it is refitted.


def discover(data: Data, settings: Settings, options: Options) -> Fits:
    space = space_of(settings.kernels, settings.max_depth, data.x.shape[-1])
    budget = np.inf if options.time_budget is None else options.time_budget
    clock, interrupted = Clock(), False
    end = clock.now() + budget

    def share(runner: Runner, progress: Progress) -> float:
        """The seconds that are left for these series."""
        return (end - clock.now()) * len(runner.rows) / progress.left

    def read(runner: Runner, progress: Progress) -> Fits | None:
        if interrupted:
            return None
        runner.clock = clock
        runner = aliases.resolve(runner)
        runner.scout.expect([WN, LIN * RBF])  # One tree for each solver.
        runner.expect([WN, LIN * RBF])
        clock.deadline = clock.now() + _READING * share(runner, progress)
        clock.hurried = False
        try:
            return readings.read(runner, judges(space), lambda own: fit(own, progress))
        except OutOfTime:
            return fit(runner, progress)
        except KeyboardInterrupt:
            interrupt(progress)
            return None

    def interrupt(progress: Progress) -> None:
        nonlocal interrupted
        interrupted = progress.cut_short = True
        warnings.warn("Interrupted: these are the best structures so far.", stacklevel=2)

    def fit(runner: Runner, progress: Progress) -> Fits | None:
        if interrupted:
            return None
        deadline, clock.deadline = clock.now() + share(runner, progress), np.inf
        progress.left -= len(runner.rows)
        beam = Beam(runner, space, BREADTHS[settings.effort], deadline, progress.advance)
        try:
            if options.warm:
                likely = options.warm.weights > 1e-4
                beam.resume([task for task, _ in as_tasks(runner, options.warm, likely)])
            beam.run()
        except OutOfTime:
            pass
        except KeyboardInterrupt:
            interrupt(progress)
        clock.deadline = np.inf
        progress.cut_short |= clock.hurried
        if not any(beam.nodes):
            return None
        return replace(_record(beam), cut_short=np.full(len(runner.rows), progress.cut_short))

    return jobs.run(data, [WN], space.layout, settings, options, read)


def _record(beam: Beam) -> Fits:
    runner, rows = beam.runner, beam.rows
    members: dict[Kernel, list[tuple[int, int, Node]]] = defaultdict(list)
    for row in range(len(rows)):
        for slot, node in enumerate(beam.kept(row)):
            members[node.tree].append((row, slot, node))
    placed = {}
    for tree, found in members.items():
        series, slots, nodes = zip(*found, strict=True)
        fit = Outcome(*map(np.array, zip(*(node.fit for node in nodes), strict=True)))
        placed[tree] = Placed(np.array(series), np.array(slots), fit)
    fits = record(
        runner, settle(runner, placed, _SLACK) if runner.chunk.rounded.any() else placed, KEPT
    )
    return replace(fits, paths=tuple(_path(beam, fits, row) for row in range(len(rows))))


def _path(beam: Beam, fits: Fits, row: int) -> tuple[tuple[str, float], ...]:
    """The trees that led to the winner, each with its BIC in the data's units."""
    steps: dict[str, float] = {}
    n, columns, ranked = beam.counts[row], fits.columns, beam.kept(row)
    kept = {id(node): value for node, value in zip(ranked, fits.bic[row], strict=False)}
    node = ranked[fits.score[row].argmax()] if ranked else None
    while node:
        density = beam.runner.to_density(row, node.fit.log_likelihood)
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
