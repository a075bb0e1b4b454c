"""The compiled programs of a search: score starts, descend from them, and scan for periods."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from jaxcomp._data.series import Series
from jaxcomp._fitting import descent, limits, odd, periods
from jaxcomp._fitting.descent import Descent, Outcome
from jaxcomp._fitting.limits import Limits
from jaxcomp._fitting.objective import Objective
from jaxcomp._kernels.layout import Layout, Structure
from jaxcomp._runtime.blocks import iterate_lanes, map_lanes, take
from jaxcomp._solvers.solver import Solver
from jaxcomp._support.numerics import Pytree


class Table(NamedTuple):
    """What every device holds of a chunk, with a row for each series."""

    series: Series
    limits: np.ndarray | Array  # see `limits.table`
    extra: Array | None = None  # whatever else a program needs


class Lanes(NamedTuple):
    series: np.ndarray  # (lanes,): a row of the table
    structure: np.ndarray  # (lanes, ...): a tree's row in the layout
    codes: np.ndarray  # (lanes, P)
    theta: np.ndarray  # (lanes, P)
    options: np.ndarray  # (lanes, fields): a `Budget` or a `Probe`, if the program takes one


class Budget(NamedTuple):
    steps: int | Array
    tolerance: float | Array


class Lane(NamedTuple):
    """A lane with all that it refers to."""

    structure: Structure
    series: Series
    limits: Limits
    theta: Array
    options: Array
    extra: Array
    rows: Array  # the series' whole table of limits
    live: Array | bool


class Plan(NamedTuple):
    """Everything that is fixed at compilation, besides the shapes."""

    layout: Layout
    solver: Solver
    cells: int
    width: int  # lanes in a block
    optimizer: optax.GradientTransformation | None = None
    scan_size: int = 0

    def fetch(self, table: Table, lane: Pytree, live: Array | bool = True) -> Lane:
        (series, rows, extra), structure = (
            take(table, lane.series),
            self.layout.unpack(lane.structure),
        )
        own = limits.of_lane(
            self.layout, structure, series.grid.spacing, rows, lane.codes, lane.theta
        )
        return Lane(structure, series, own, lane.theta, lane.options, extra, rows, live)

    def objective(self, lane: Lane) -> Objective:
        return Objective(
            self.layout,
            self.solver,
            self.cells,
            lane.structure,
            lane.series,
            lane.limits,
            lane.live,
        )


def lanewise(one: Callable[[Plan, Lane], Pytree]) -> Callable[..., Pytree]:
    """The program that applies a function to each lane."""

    def program(plan: Plan, table: Table, lanes: Lanes, count: Array) -> Pytree:
        return map_lanes(partial(one, plan), partial(plan.fetch, table), lanes, count, plan.width)

    program.__name__ = one.__name__
    return program


@lanewise
def score(plan: Plan, lane: Lane) -> Outcome[Array]:
    theta = jnp.clip(lane.theta, lane.limits.lower, lane.limits.upper)
    return Outcome(*plan.objective(lane).value(theta), converged=jnp.asarray(False))


@lanewise
def scan(plan: Plan, lane: Lane) -> periods.Peaks[Array]:
    probe = periods.Probe(*lane.options)
    return periods.scan(plan.objective(lane), plan.scan_size, lane.theta, probe, lane.rows)


@lanewise
def oddities(plan: Plan, lane: Lane) -> odd.Oddities[Array]:
    objective = plan.objective(lane)
    known = plan.solver.condition(objective.covariance(lane.theta), objective.points)
    return odd.pursue(known.solution, known.points)


def descend(plan: Plan, table: Table, lanes: Lanes, count: Array) -> tuple[Array, ...]:
    """The fields of each lane's `Outcome`, then the curvature at its last evaluation."""
    optimizer = plan.optimizer
    assert optimizer is not None

    def advance(lane: Lane, state: Descent) -> Descent:
        return descent.step(optimizer, plan.objective(lane), Budget(*lane.options).tolerance, state)

    def verdict(lane: Lanes, state: Descent) -> tuple[Array, tuple[Array, ...]]:
        spent = state.steps > Budget(*lane.options).steps
        return state.best.converged | spent | ~jnp.isfinite(state.best.loss), (
            *state.best,
            state.curvature,
        )

    def init(lane: Lane) -> Descent:
        return descent.init(optimizer, lane.theta)

    fetch = partial(plan.fetch, table)
    return iterate_lanes(init, advance, verdict, fetch, lanes, count, plan.width)
