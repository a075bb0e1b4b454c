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
from jaxcomp._fitting.coordinates import Limits, jitter
from jaxcomp._fitting.descent import Descent, Outcome
from jaxcomp._fitting.layout import Layout, Structure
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
        return self.open(self.fetch(table, lane))

    def fetch(self, table: Series, lane: Lanes) -> "Fetched":
        series = take(table, lane.series)
        limits = descent.lane_limits(series, lane.codes, lane.theta)
        return Fetched(self.layout.unpack(lane.structure), series, limits, lane.theta, lane.options)

    def open(self, lane: "Fetched") -> Model:
        return Model(self.layout, lane.structure, lane.series, jitter(lane.theta.dtype))


class Fetched(NamedTuple):
    """A lane with all that it refers to."""

    structure: Structure
    series: Series
    limits: Limits
    theta: Array
    options: Array


def take(table: Any, index: Array) -> Any:
    return jax.tree.map(lambda a: a.at[index].get(mode="clip", wrap_negative_indices=False), table)


def score(program: Program, table: Series, lanes: Lanes, count: Array) -> Outcome:
    def one(lane: Fetched) -> Outcome:
        theta = jnp.clip(lane.theta, lane.limits.lower, lane.limits.upper)
        here = objective.value(program.open(lane), program.route, lane.limits, theta)
        return Outcome(*here[:3], jnp.asarray(False), jnp.int32(1))  # type: ignore[call-arg]

    return in_blocks(one, lanes, count, program.width, partial(program.fetch, table))


def scan(program: Program, table: Series, lanes: Lanes, count: Array) -> periods.Peaks:
    def one(lane: Fetched) -> periods.Peaks:
        model = program.open(lane)
        return periods.scan(model, program.route, program.scan_size, lane.theta, lane.options)

    return in_blocks(one, lanes, count, program.width, partial(program.fetch, table))


def descend(program: Program, table: Series, lanes: Lanes, count: Array) -> Outcome:
    """Descend every lane. One that finishes gives its place in the block to the next in line."""
    assert program.optimizer is not None
    optimizer, capacity = program.optimizer, len(lanes.series)

    def load(lane: Lanes, fresh: Array, state: Descent) -> tuple[Fetched, Descent]:
        start = descent.init(optimizer, lane.theta)
        return program.fetch(table, lane), jax.tree.map(partial(jnp.where, fresh), start, state)

    def advance(lane: Fetched, state: Descent) -> Descent:
        evaluate = partial(objective.derivatives, program.open(lane), program.route, lane.limits)
        return descent.step(optimizer, evaluate, lane.limits, lane.options[1], state)

    def unfinished(carry: Any) -> Array:
        issued, current, done, _, _ = carry
        return (issued < count) | jnp.any(~done & (current < count))

    def iterate(carry: Any) -> Any:
        issued, current, fresh, states, results = carry
        current = jnp.where(fresh, issued + jnp.cumsum(fresh, dtype=jnp.int32) - 1, current)
        # Idle places repeat the last lane, since garbage can be slow to compute with.
        block = take(lanes, jnp.minimum(current, count - 1))
        loaded = vectorise(load, program.width)(block, fresh, states)
        states = _apart(count, vectorise(advance, program.width), lambda _, s: s, *loaded)
        best = states.best
        done = best.converged | (best.evaluations > block.options[:, 0]) | ~jnp.isfinite(best.loss)
        done &= current < count
        target = jnp.where(done, current, capacity)
        results = jax.tree.map(lambda r, b: r.at[target].set(b, mode="drop"), results, best)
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


def in_blocks(
    one: Callable[[Any], Any],
    lanes: Lanes,
    count: Array,
    width: int,
    fetch: Callable[[Lanes], Any] = lambda lane: lane,
) -> Any:
    """`one(fetch(lane))` for the first `count` lanes."""
    one, fetch = jax.jit(one), jax.jit(fetch)  # Traced once, for the shapes and for the loop.
    shapes = jax.eval_shape(lambda: one(fetch(jax.tree.map(lambda a: a[0], lanes))))

    def zeros(size: int) -> Any:
        return jax.tree.map(lambda s: jnp.zeros((size, *s.shape), s.dtype), shapes)

    def block(i: Array, results: Any) -> Any:
        index = jnp.minimum(i * width + jnp.arange(width, dtype=jnp.int32), count - 1)
        fetched = vectorise(fetch, width)(take(lanes, index))
        outputs = _apart(count, vectorise(one, width), lambda _: zeros(width), fetched)
        write = partial(lax.dynamic_update_slice_in_dim, start_index=i * width, axis=0)
        return jax.tree.map(write, results, outputs)

    rounds = (count + width - 1) // width
    return lax.fori_loop(jnp.int32(0), rounds, block, zeros(len(lanes.series)))


def _apart(count: Array, work: Callable[..., Any], idle: Callable[..., Any], *args: Any) -> Any:
    """`work(*args)`, behind a conditional that always holds, since XLA never fuses across one.

    Otherwise every kernel repeats the look-ups that lead to its inputs, which slows both the
    compiler and the loops.
    """
    return lax.cond(count > 0, work, idle, *args)
