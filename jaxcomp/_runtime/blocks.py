"""Works through a queue of lanes a vmapped block at a time.

The queue's length is data, so one compilation serves any number of lanes.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcomp._support.numerics import Pytree


def take(table: Pytree, index: Array) -> Pytree:
    return jax.tree.map(lambda a: a.at[index].get(mode="clip", wrap_negative_indices=False), table)


def map_lanes(
    one: Callable[[Pytree], Pytree],
    fetch: Callable[[Pytree, Array], Pytree],
    lanes: Pytree,
    count: Array,
    width: int,
) -> Pytree:
    """`one(fetch(lane, live))` for the first `count` lanes. Spare places are not live."""
    one, fetch = jax.jit(one), jax.jit(fetch)  # Traced once, for the shapes and for the loop.
    shapes = jax.eval_shape(lambda: one(fetch(jax.tree.map(lambda a: a[0], lanes), count > 0)))

    def zeros(size: int) -> Pytree:
        return jax.tree.map(lambda s: jnp.zeros((size, *s.shape), s.dtype), shapes)

    def block(i: Array, results: Pytree) -> Pytree:
        index = i * width + jnp.arange(width, dtype=jnp.int32)
        block = take(lanes, jnp.minimum(index, count - 1))
        fetched = _vectorise(fetch, width)(block, index < count)
        outputs = _fenced(count, _vectorise(one, width), lambda _: zeros(width), fetched)
        write = partial(lax.dynamic_update_slice_in_dim, start_index=i * width, axis=0)
        return jax.tree.map(write, results, outputs)

    rounds = (count + width - 1) // width
    return lax.fori_loop(jnp.int32(0), rounds, block, zeros(len(jax.tree.leaves(lanes)[0])))


def iterate_lanes(
    init: Callable[[Pytree], Pytree],
    advance: Callable[[Pytree, Pytree], Pytree],
    verdict: Callable[[Pytree, Pytree], tuple[Array, Pytree]],
    fetch: Callable[[Pytree, Array], Pytree],
    lanes: Pytree,
    count: Array,
    width: int,
) -> Pytree:
    """From `init(lane)`, repeat `advance(fetch(lane, live), state)` until a lane is done.

    `verdict(lane, state)` says whether it is, and gives its result. A lane that is done gives its
    place in the block to the next in line.
    """
    capacity = len(jax.tree.leaves(lanes)[0])

    def load(lane: Pytree, live: Array, fresh: Array, state: Pytree) -> Pytree:
        return fetch(lane, live), jax.tree.map(partial(jnp.where, fresh), init(lane), state)

    def unfinished(carry: Pytree) -> Array:
        issued, current, done, _, _ = carry
        return (issued < count) | jnp.any(~done & (current < count))

    def iterate(carry: Pytree) -> Pytree:
        issued, current, fresh, states, results = carry
        current = jnp.where(fresh, issued + jnp.cumsum(fresh, dtype=jnp.int32) - 1, current)
        # Idle places repeat the last lane, since garbage can be slow to compute with.
        block = take(lanes, jnp.minimum(current, count - 1))
        loaded = _vectorise(load, width)(block, current < count, fresh, states)
        states = _fenced(count, _vectorise(advance, width), lambda _, s: s, *loaded)
        done, found = jax.vmap(verdict)(block, states)
        done &= current < count
        target = jnp.where(done, current, capacity)
        results = jax.tree.map(lambda r, f: r.at[target].set(f, mode="drop"), results, found)
        return issued + fresh.sum(dtype=jnp.int32), current, done, states, results

    states = jax.vmap(init)(jax.tree.map(lambda a: a[:width], lanes))
    blank = jax.vmap(lambda lane: verdict(lane, init(lane))[1])(lanes)
    idle = jnp.zeros(width, jnp.int32)
    return lax.while_loop(unfinished, iterate, (jnp.int32(0), idle, idle == 0, states, blank))[-1]


def _vectorise(function: Callable[..., Pytree], width: int) -> Callable[..., Pytree]:
    """vmap, except that a block of one lane runs unbatched, which XLA's CPU kernels prefer."""
    if width > 1:
        return jax.vmap(function)
    return lambda *args: jax.tree.map(
        lambda a: a[None], function(*jax.tree.map(lambda a: a[0], args))
    )


def _fenced(
    count: Array, work: Callable[..., Pytree], idle: Callable[..., Pytree], *args: Pytree
) -> Pytree:
    """`work(*args)`, behind a conditional that always holds, since XLA never fuses across one.

    Otherwise every kernel repeats the look-ups that lead to its inputs, which slows both the
    compiler and the loops.
    """
    return lax.cond(count > 0, work, idle, *args)
