"""Questions about given parameters: a function of one lane, run for some trees on some series."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from operator import itemgetter
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcomp._fitting.model import WHOLE, Bound, Model, Problem, Trees
from jaxcomp._fitting.objective import Objective, Value
from jaxcomp._grammar.trees import Kernel
from jaxcomp._runtime import devices
from jaxcomp._runtime.lanes import IDLE, Work, map_live
from jaxcomp._runtime.programs import Program
from jaxcomp._search.chunks import Chunk
from jaxcomp._solvers.solver import Solver
from jaxcomp._support.numerics import Either, Pytree, slices

_Output = TypeVar("_Output", bound=tuple)
Question = Callable[[Objective, "Lane"], Pytree]


class Task(NamedTuple):
    """One tree on some series, at some θ each. One with a NaN in it is skipped."""

    tree: Kernel
    rows: np.ndarray  # (series,): in the chunk
    theta: np.ndarray  # (series, starts, P)
    options: Sequence[float] | np.ndarray = ()  # for all the series, or a row for each


class Lane(NamedTuple):
    row: Either  # in the chunk; `IDLE` for a place that is spare
    tree: Trees
    theta: Either
    options: Either
    extra: Either = None  # its series' row of whatever else the question needs


Groups = dict[Model, list[tuple[int, Lane]]]


def score(chunk: Chunk, tasks: Sequence[Task]) -> list[Value]:
    return run(_score, chunk, tasks, Value._make([np.zeros(0), np.inf, -np.inf]), whitens=False)


def _score(objective: Objective, lane: Lane) -> Value:
    return objective.value(jnp.clip(lane.theta, *objective.limits[:2]))


def run(
    question: Question,
    chunk: Chunk,
    tasks: Sequence[Task],
    blank: _Output,
    extra: np.ndarray | None = None,
    whitens: bool = True,
    narrower: int = 1,
) -> list[_Output]:
    """For each task the answers (series, starts, ...), cut to the shapes of `blank`, or that.

    A question that makes many evaluations at once takes its lanes in blocks so much `narrower`.
    """
    shared = chunk.problems, None if extra is None else chunk.padded(extra)
    live = [~np.isnan(task.theta).any(-1) for task in tasks]
    answers = [type(blank)(*(np.full(own.shape + np.shape(b), b) for b in blank)) for own in live]
    groups = _by_model(chunk, tasks, whitens, narrower)
    if len(groups) > 1:
        _compile(question, chunk, groups, shared)
    for model, group in groups.items():
        lanes = jax.tree.map(lambda *parts: np.concatenate(parts), *(own for _, own in group))
        # A block runs until its last lane ends, so lanes with like options go side by side.
        order = np.argsort(lanes.options[:, :1].sum(1), kind="stable")
        program = Program(answer, (question, model), 2)
        turns = _turns(chunk, jax.tree.map(itemgetter(order), lanes))
        calls, start = [program(*shared, own) for own in turns], 0
        outputs = [np.concatenate(parts)[order.argsort()] for parts in zip(*calls, strict=True)]
        for number, own in group:
            part = slice(start, start := start + len(own.row))
            for whole, output in zip(answers[number], outputs, strict=True):
                shared_shape = [*map(slice, np.minimum(whole.shape[2:], output.shape[1:]))]
                whole[live[number], *shared_shape] = output[part, *shared_shape]
    return answers


def prepare(
    question: Question, chunk: Chunk, tasks: Sequence[Task], whitens: bool, narrower: int
) -> None:
    """Begin to compile what `run` will need for tasks like these."""
    _compile(question, chunk, _by_model(chunk, tasks, whitens, narrower), (chunk.problems, None))


def _compile(question: Question, chunk: Chunk, groups: Groups, shared: Pytree) -> None:
    """Begin all the programs, so that they compile side by side."""
    for model, ((_, lanes), *_) in groups.items():
        Program(answer, (question, model), 2).compiled(*shared, next(_turns(chunk, lanes)))


def _by_model(chunk: Chunk, tasks: Sequence[Task], whitens: bool, narrower: int) -> Groups:
    """The lanes of the tasks that have any, each with its task's number."""
    setting = chunk.setting._replace(whitens=whitens, bands=(), optimizer=None, seed=0, level=False)
    members = defaultdict(list)
    for number, task in enumerate(tasks):
        if not np.isnan(task.theta).any(-1).all():
            # What is whitened is computed in JAX, which pays for every socket.
            layout = chunk.job.layout(task.tree) if whitens else chunk.layout(task.tree)
            model, tree = setting.model(layout, (task.tree,))
            widths = [max(width // narrower, 1) for width in model.widths]
            if whitens and devices.on_a_cpu():  # Such answers hold n² numbers, and fill the cache.
                widths = [min(width, 8) for width in widths]
            model = replace(model, widths=tuple(widths))
            members[model].append((number, as_lanes(model, tree, task, chunk.settings.dtype)))
    return members


def as_lanes(model: Model, tree: Trees, task: Task, dtype: str) -> Lane:
    live = ~np.isnan(task.theta).any(-1)
    rows = task.rows[live.nonzero()[0]].astype(np.int32)
    theta = np.zeros((len(rows), model.layout.parameters), dtype)
    theta[:, : task.theta.shape[-1]] = task.theta[live]
    options = np.atleast_2d(np.asarray(task.options, dtype))
    options = np.broadcast_to(options, (len(live), options.shape[1]))[live.nonzero()[0]]
    return Lane(rows, jax.tree.map(lambda a: a.repeat(len(rows), 0), tree), theta, options)


def _turns(chunk: Chunk, lanes: Lane) -> Iterator[Lane]:
    """A program takes a fixed number of lanes, and an answer may be as long as the series."""
    size = 4 if chunk.shape.n > WHOLE else max(256, 8 * chunk.setting.batch)
    size, total = size * jax.local_device_count(), len(lanes.row)
    for part in slices(total, size):
        places = np.arange(part.start, part.start + size)
        own = jax.tree.map(itemgetter(np.minimum(places, total - 1)), lanes)
        yield own._replace(row=np.where(places < total, own.row, IDLE))


def answer(fixed: tuple[Question, Model], problems: Problem, extra: Array, lanes: Lane) -> Pytree:
    question, model = fixed
    problems = jax.vmap(model.view, (0, None))(problems, True)
    choice = lanes.tree.solvers[jnp.arange(len(lanes.row)), problems.on_grid[lanes.row].astype(int)]
    works = [
        Work(Bound(_answer_one, question, model, solver), width)
        for solver, width in zip(model.solvers, model.widths, strict=True)
    ]
    first = jax.tree.map(lambda a: a[0], lanes)
    shapes = jax.eval_shape(works[0].function, True, (problems, extra), first)
    blank = jax.tree.map(lambda s: jnp.zeros((len(choice), *s.shape), s.dtype), shapes)
    table = jax.tree.map(lambda a: a[None], (problems, extra))
    return map_live(works, jnp.where(lanes.row == IDLE, IDLE, choice), (table, lanes), blank)


def _answer_one(
    question: Question, model: Model, solver: Solver, live: Array, table: Pytree, lane: Lane
) -> Pytree:
    problem, extra = jax.tree.map(lambda a: a[lane.row], table)
    objective = model.objective(solver, live, problem, lane.tree, lane.theta)
    return question(objective, lane._replace(extra=extra))
