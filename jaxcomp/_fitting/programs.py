"""The three compiled programs: score starts, descend from them, and scan for periods.

Each takes a table of series and a queue of lanes, and works through the queue a vmapped block at
a time. The queue's length is data, so one compilation serves any number of lanes.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from jaxcomp._fitting import descent, objective, periods
from jaxcomp._fitting.coordinates import jitter
from jaxcomp._fitting.descent import Descent, Outcome
from jaxcomp._fitting.layout import Layout
from jaxcomp._fitting.model import Model, Series
from jaxcomp._fitting.objective import Route


class Lanes(NamedTuple):
    series: Any  # (lanes,): a row of the table of series
    structure: Any  # (lanes, ...): a tree's row in the layout
    codes: Any  # (lanes, P)
    theta: Any  # (lanes, P)
    options: Any  # (lanes, 3): a descent's steps and tolerance, or the options of `periods.scan`


class Program(NamedTuple):
    """Everything that is fixed at compilation, besides the shapes."""

    layout: Layout
    route: Route
    width: int  # lanes in a block
    optimizer: optax.GradientTransformation | None = None
    scan_size: int = 0

    def model(self, table: Series, lane: Lanes) -> Model:
        structure = self.layout.unpack(lane.structure)
        return Model(self.layout, structure, take(table, lane.series), jitter(lane.theta.dtype))


def take(table: Any, index: Array) -> Any:
    return jax.tree.map(lambda a: a.at[index].get(mode="clip"), table)


def score(program: Program, table: Series, lanes: Lanes, count: Array) -> Outcome:
    def one(lane: Lanes) -> Outcome:
        model = program.model(table, lane)
        limits = descent.lane_limits(model.series, lane.codes, lane.theta)
        theta = jnp.clip(lane.theta, limits.lower, limits.upper)
        here = objective.value(model, program.route, limits, theta)
        return Outcome(*here[:3], jnp.asarray(False), jnp.int32(1))  # type: ignore[call-arg]

    return in_blocks(one, lanes, count, program.width)


def scan(program: Program, table: Series, lanes: Lanes, count: Array) -> periods.Peaks:
    def one(lane: Lanes) -> periods.Peaks:
        model = program.model(table, lane)
        return periods.scan(model, program.route, program.scan_size, lane.theta, lane.options)

    return in_blocks(one, lanes, count, program.width)


def descend(program: Program, table: Series, lanes: Lanes, count: Array) -> Outcome:
    """Descend every lane. One that finishes gives its place in the block to the next in line."""
    assert program.optimizer is not None
    optimizer, capacity = program.optimizer, len(lanes.series)

    def advance(lane: Lanes, fresh: Array, state: Descent) -> tuple[Descent, Array]:
        start = descent.init(optimizer, lane.theta)
        state = jax.tree.map(partial(jnp.where, fresh), start, state)
        model = program.model(table, lane)
        limits = descent.lane_limits(model.series, lane.codes, lane.theta)
        evaluate = partial(objective.derivatives, model, program.route, limits)
        steps, tolerance, _ = lane.options
        state = descent.step(optimizer, evaluate, limits, tolerance, state)
        best = state.best
        return state, best.converged | (best.evaluations > steps) | ~jnp.isfinite(best.loss)

    def unfinished(carry: Any) -> Array:
        issued, current, done, _, _ = carry
        return (issued < count) | jnp.any(~done & (current < count))

    def iterate(carry: Any) -> Any:
        issued, current, fresh, states, results = carry
        current = jnp.where(fresh, issued + jnp.cumsum(fresh, dtype=jnp.int32) - 1, current)
        # Idle places repeat the last lane, since garbage can be slow to compute with.
        block = take(lanes, jnp.minimum(current, count - 1))
        states, done = vectorise(advance, program.width)(block, fresh, states)
        done &= current < count
        target = jnp.where(done, current, capacity)
        results = jax.tree.map(lambda r, b: r.at[target].set(b, mode="drop"), results, states.best)
        return issued + fresh.sum(dtype=jnp.int32), current, done, states, results

    states = jax.vmap(partial(descent.init, optimizer))(lanes.theta[: program.width])
    idle = jnp.zeros(program.width, jnp.int32)
    carry = (jnp.int32(0), idle, idle == 0, states, descent.unstarted(lanes.theta))
    return lax.while_loop(unfinished, iterate, carry)[-1]


def vectorise(function: Callable[..., Any], width: int) -> Callable[..., Any]:
    """vmap, except that a block of one lane runs unbatched, which XLA's CPU kernels prefer."""
    if width > 1:
        return jax.vmap(function)
    return lambda *args: jax.tree.map(
        lambda a: a[None], function(*jax.tree.map(lambda a: a[0], args))
    )


def in_blocks(one: Callable[[Lanes], Any], lanes: Lanes, count: Array, width: int) -> Any:
    capacity = len(lanes.series)
    one = jax.jit(one)  # Traced once, for its shapes and for the loop.
    shapes = jax.eval_shape(one, jax.tree.map(lambda a: a[0], lanes))
    empty = jax.tree.map(lambda s: jnp.zeros((capacity, *s.shape), s.dtype), shapes)

    def block(i: Array, results: Any) -> Any:
        index = jnp.minimum(i * width + jnp.arange(width, dtype=jnp.int32), count - 1)
        outputs = vectorise(one, width)(take(lanes, index))
        write = partial(lax.dynamic_update_slice_in_dim, start_index=i * width, axis=0)
        return jax.tree.map(write, results, outputs)

    return lax.fori_loop(jnp.int32(0), (count + width - 1) // width, block, empty)
