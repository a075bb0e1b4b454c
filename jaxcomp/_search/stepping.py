"""The search's step on a chunk: `vmap` over its series, which the devices share."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import jax
import numpy as np
from jax import Array

from jaxcomp._fitting import plan, scans, schedule
from jaxcomp._fitting.descent import Outcome
from jaxcomp._fitting.model import Model, Problem, Trees
from jaxcomp._fitting.plan import Stage
from jaxcomp._fitting.schedule import Effort
from jaxcomp._fitting.step import Round, State, init, step
from jaxcomp._grammar.trees import Kernel, count_parameters
from jaxcomp._kernels.layout import Layout
from jaxcomp._runtime.programs import Program
from jaxcomp._search.chunks import Chunk
from jaxcomp._search.tasks import Task


def resolve(chunk: Chunk) -> Chunk:
    """With each series' spacing made fine enough for any cycle below its usual gap."""
    codes, grid = chunk.job.priors.cycle_codes, chunk.series.grid
    if chunk.columns > 1 or not codes or grid.found.all():
        return chunk
    spacing = np.asarray(Program(_spacings, codes, 0)(chunk.problems))[chunk.rows]
    fast = spacing[:, 0] < 0.999 * grid.spacing[:, 0]
    grid = grid._replace(spacing=np.where(fast[:, None], spacing, grid.spacing))
    return replace(chunk, series=chunk.series._replace(grid=grid), fast=fast)


def _spacings(codes: tuple[int, ...], problems: Problem) -> Array:
    return jax.vmap(partial(scans.resolved_spacing, codes))(problems)


def start(chunk: Chunk, theta: np.ndarray) -> State:
    """From θ (series, slots, P), which may be NaN."""
    return init(chunk.padded(theta), chunk.columns)


def advance(chunk: Chunk, stage: Stage, state: State, rows: np.ndarray | None = None) -> State:
    """One step for some series, or all. The trees and the round are either shared or each one's."""
    program, arguments = _call(chunk, stage, state, chunk.rows if rows is None else rows)
    with chunk.clock.step(stage.model):
        # The wait keeps the host one step from the devices, so that an interrupt is soon heeded.
        return jax.block_until_ready(program(*arguments))


def compile_ahead(chunk: Chunk, stage: Stage, state: State) -> None:
    """Begin to compile a step, on a core that would be idle."""
    program, arguments = _call(chunk, stage, state, chunk.rows)
    program.compiled(*arguments)


def _call(chunk: Chunk, stage: Stage, state: State, rows: np.ndarray) -> tuple[Program, tuple]:
    live, shared = np.isin(range(chunk.capacity), rows), stage.trees.codes.ndim == 2
    program = Program(_steps, stage.model, 2 * shared)
    return program, (stage.trees, stage.todo, chunk.problems, state, live)


def _steps(
    model: Model, trees: Trees, todo: Round, problems: Problem, states: State, live: Array
) -> State:
    own = None if trees.codes.ndim == 2 else 0
    return jax.vmap(partial(step, model), (0, own, own, 0, 0))(problems, trees, todo, states, live)


class Search:
    """Some trees and their relatives, on the series of a chunk."""

    def __init__(
        self,
        chunk: Chunk,
        layout: Layout,
        trees: tuple[Kernel, ...],
        effort: Effort,
        like: tuple[Kernel, ...] = (),
        warm: Mapping[Kernel, np.ndarray] = {},  # (series, P)
    ) -> None:
        self.chunk, self.lineage = chunk, schedule.lineage_of(chunk.job.priors, trees)
        self.stages = plan.searching(chunk.setting, layout, trees, effort, like)
        theta = np.full((len(chunk.rows), *self.stages[0].trees.codes.shape), np.nan)
        for slot, tree in enumerate(self.lineage.trees):
            if tree in warm:
                theta[:, slot] = widened(warm[tree], layout.parameters)
        self.state = start(chunk, theta)

    @property
    def exploring(self) -> list[Stage]:
        """The stages before those that close the search, at the true x of all the points."""
        return [stage for stage in self.stages if not stage.todo.exact]

    def compile(self, stages: Sequence[Stage]) -> None:
        for stage in {stage.model: stage for stage in stages}.values():
            compile_ahead(self.chunk, stage, self.state)

    def run(self, stages: Sequence[Stage], tick: Callable[[], object] = lambda: None) -> None:
        for stage in stages:
            self.state = advance(self.chunk, stage, self.state)
            tick()

    def fits(self) -> Iterator[tuple[Kernel, Outcome]]:
        """Each listed tree's, (series, ...)."""
        fits = jax.device_get(self.state.fits)
        for tree in self.lineage.listed:
            yield (
                tree,
                unpadded(fits, tree, self.chunk.rows, self.lineage.slot(tree), self.chunk.columns),
            )

    def descents(self, tasks: Sequence[Task]) -> Iterator[tuple[Kernel, Outcome]]:
        """The closing stage alone, from the one start of each task whose tree is listed here."""
        tasks = [task for task in tasks if task.tree in self.lineage.listed]
        if not tasks:
            return
        theta = np.full((len(self.chunk.rows), *self.stages[0].trees.codes.shape), np.nan)
        for tree, rows, starts, _ in tasks:
            theta[rows, self.lineage.slot(tree)] = widened(starts[:, 0], theta.shape[-1])
        closing = next(stage for stage in self.stages if stage.todo.exact)
        fits = jax.device_get(advance(self.chunk, closing, start(self.chunk, theta)).fits)
        for tree, rows, *_ in tasks:
            yield tree, unpadded(fits, tree, rows, self.lineage.slot(tree), self.chunk.columns)


def widened(theta: np.ndarray, parameters: int) -> np.ndarray:
    """A tree's θ (..., P), padded to a layout's."""
    return np.concatenate([theta, np.zeros((*theta.shape[:-1], parameters - theta.shape[-1]))], -1)


def unpadded(
    fits: Outcome, tree: Kernel, rows: np.ndarray | int, slots: np.ndarray | int, columns: int
) -> Outcome:
    """Some fits of one tree, out of a state's."""
    own = slice(count_parameters(tree, columns))
    fit = Outcome(*(part[rows, slots].astype(float) for part in fits))
    return fit._replace(theta=fit.theta[..., own], curvature=fit.curvature[..., own, own])
