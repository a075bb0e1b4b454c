"""A map over the lanes that are live, so that a masked lane costs nothing on any device.

The live lanes are gathered into blocks of a fixed width, and a loop runs as many blocks as there
are. Under `vmap` the new axis joins the lanes, so the whole batch shares those blocks.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcomp._runtime import devices
from jaxcomp._support.numerics import Pytree

IDLE = -1  # The choice of a lane that is not live.


class Work(NamedTuple):
    function: Callable[..., Pytree]  # of one lane: (live, *operands)
    width: int  # lanes in a block


def map_live(works: Sequence[Work], choice: Array, operands: Pytree, results: Pytree) -> Pytree:
    """`results`, with the output of `works[choice]` in each lane that is not `IDLE`.

    The lanes have the shape of `choice`. Those axes come first in all the arrays, and an operand
    may have 1 for any of them. It has no derivative.
    """
    arrays = jax.tree.map(jnp.asarray, (choice, operands, results))
    return _mappable(tuple(works), 0)(*lax.stop_gradient(arrays))


def _mappable(works: tuple[Work, ...], mapped: int) -> Callable[..., Pytree]:
    """For lanes whose first `mapped` axes come from `vmap`."""
    run = jax.custom_batching.custom_vmap(partial(_run, works, mapped))

    @run.def_vmap
    def _(size: int, batched: Pytree, *arrays: Pytree) -> Pytree:
        choice, operands, results = jax.tree.map(
            lambda array, has_axis: array if has_axis else array[None], list(arrays), batched
        )
        choice, results = jax.tree.map(
            lambda array: jnp.broadcast_to(array, (size, *array.shape[1:])), (choice, results)
        )
        found = _mappable(works, mapped + 1)(choice, operands, results)
        return found, jax.tree.map(lambda _: True, found)

    return run


@partial(jax.jit, static_argnums=(0, 1))
def _run(
    works: tuple[Work, ...], mapped: int, choice: Array, operands: Pytree, results: Pytree
) -> Pytree:
    # Lanes that differ only in a mapped axis are neighbours, since they tend to share a tree.
    axes = [*range(mapped, choice.ndim), *range(mapped)]
    for number, work in enumerate(works):
        results = _in_blocks(work, axes, choice == number, operands, results)
    return results


def _in_blocks(
    work: Work, axes: list[int], chosen: Array, operands: Pytree, results: Pytree
) -> Pytree:
    shape, total = chosen.shape, chosen.size
    # Few of the lanes are live at once, and a CPU pays for the idle places of a block.
    width = min(work.width, total, max(total // 12, 16) if devices.on_a_cpu() else total)
    ordered = chosen.transpose(axes)
    counts = jnp.cumsum(ordered.ravel(), dtype=jnp.int32)
    size = -(-total // width) * width
    targets = jnp.where(ordered.ravel(), counts - 1, size)
    queue = (
        jnp.zeros_like(counts, shape=size)
        .at[targets]
        .set(jnp.arange(total, dtype=np.int32), mode="drop")
    )
    batched = jax.tree.map(lambda a: 0 if math.prod(a.shape[: len(shape)]) > 1 else None, operands)

    function = partial(_traced_once, work.function)

    def block(number: Array, outputs: Pytree) -> Pytree:
        own = lax.dynamic_slice_in_dim(queue, number * width, width, allow_negative_indices=False)
        live = number * width + np.arange(width, dtype=np.int32) < counts[-1]
        # Spare places repeat the first lane, since garbage can be slow to compute with.
        lanes = lax.select(live, own, jnp.full_like(own, own[0]))
        places = [_digit(lanes, ordered.shape, axes.index(axis)) for axis in range(len(shape))]
        taken = jax.tree.map(partial(_take, places), operands)
        if width > 1:
            found = jax.vmap(function, (0, *batched))(live, *taken)
        else:  # XLA's kernels for a CPU are faster with no batch axis.
            one = jax.tree.map(lambda a, axis: a if axis is None else a[0], taken, batched)
            found = jax.tree.map(lambda a: a[None], function(live[0], *one))
        write = partial(lax.dynamic_update_slice_in_dim, axis=0, allow_negative_indices=False)
        return jax.tree.map(partial(write, start_index=number * width), outputs, found)

    def merged(result: Array, outputs: Array) -> Array:
        mask = lax.broadcast_in_dim(chosen, result.shape, range(len(shape)))
        return lax.select(mask, _rows(outputs, ranks), result)

    blank = jax.tree.map(lambda a: jnp.zeros_like(a, shape=(size, *a.shape[len(shape) :])), results)
    outputs = lax.fori_loop(0, (counts[-1] + width - 1) // width, block, blank)
    ranks = jnp.maximum(counts - 1, 0).reshape(ordered.shape).transpose(np.argsort(axes))
    return jax.tree.map(merged, results, outputs)


@partial(jax.jit, static_argnums=0)
def _traced_once(function: Callable[..., Pytree], *arguments: Pytree) -> Pytree:
    return function(*arguments)


def _digit(flat: Array, shape: tuple[int, ...], axis: int) -> Array:
    """The place along one axis of each of some places in the flattened array."""
    return lax.rem(lax.div(flat, np.int32(math.prod(shape[axis + 1 :]))), np.int32(shape[axis]))


def _take(places: Sequence[Array], operand: Array) -> Array:
    """Each lane's part of an operand or, if they all share one, that."""
    sizes, part = operand.shape[: len(places)], operand.shape[len(places) :]
    if math.prod(sizes) == 1:
        return operand.reshape(part)
    strides = [np.int32(math.prod(sizes[axis + 1 :])) for axis in range(len(sizes))]
    index = [
        lax.mul(p, stride)
        for p, stride, size in zip(places, strides, sizes, strict=True)
        if size > 1
    ]
    return _rows(operand.reshape(math.prod(sizes), *part), reduce(lax.add, index))


def _rows(array: Array, index: Array) -> Array:
    return array.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)
