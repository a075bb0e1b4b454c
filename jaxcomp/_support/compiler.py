"""Products at full precision, and how a few operations behave under `vmap` and fusion."""

from collections.abc import Callable
from typing import ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_Arguments = ParamSpec("_Arguments")
_Output = TypeVar("_Output")


def matmul(a: Array, b: Array) -> Array:
    # The default is TF32 on a GPU and bfloat16 on a TPU, and a Cholesky survives neither.
    return jnp.matmul(a, b, precision="highest")


def stored(value: Array) -> Array:
    """The same value, computed once however often its entries are read.

    XLA fuses cheap operations into their readers, so n values that feed an (n, n) matrix are
    computed n² times. It drops `optimization_barrier` before it fuses, but it never repeats a
    division, and it cannot prove that this one is by 1. Only the sines and the semiseparable
    solver need it: a long series takes a quarter longer without.
    """
    return value / (1 + 0 * lax.stop_gradient(value))


@jax.custom_batching.custom_vmap
def in_every_lane(flag: Array) -> Array:
    """One flag for a whole vmapped batch, since a per-lane `cond` would run both branches."""
    return flag


@in_every_lane.def_vmap
def _all_lanes(size: int, batched: object, flag: Array) -> tuple[Array, bool]:
    return in_every_lane(jnp.all(flag)), False


def one_by_one(function: Callable[_Arguments, _Output]) -> Callable[_Arguments, _Output]:
    """Under `vmap` on a CPU, a loop over the lanes.

    One lane's matrices stay in the cache, where a batch's do not. Also, jaxlib's batched LAPACK
    calls wait on XLA's own thread pool, and can deadlock when two of them run at once.
    """
    once = jax.jit(function)  # Both branches share a trace.
    looped = looped_under_vmap(once)
    return lambda *args, **_: lax.platform_dependent(*args, cpu=looped, default=once)


def looped_under_vmap(function: Callable[..., _Output], width: int = 1) -> Callable[..., _Output]:
    """JAX's `sequential_vmap`, which itself fails under a `vmap` that maps none of its arrays.

    The loop takes up to `width` lanes at a time.
    """
    looped = jax.custom_batching.custom_vmap(function)

    @looped.def_vmap
    def _(size: int, batched: object, *arguments: object) -> tuple[_Output, object]:
        arrays, structure = jax.tree.flatten(arguments)
        mapped = {i: arrays[i] for i, own in enumerate(jax.tree.leaves(batched)) if own}

        def one(rows: dict[int, Array]) -> _Output:
            return looped(*jax.tree.unflatten(structure, (dict(enumerate(arrays)) | rows).values()))

        def block(rows: dict[int, Array]) -> _Output:
            def lane(own: dict[int, Array]) -> _Output:
                return function(
                    *jax.tree.unflatten(structure, (dict(enumerate(arrays)) | own).values())
                )

            return jax.vmap(lane)(rows)

        if mapped and width > 1:
            # The last block is filled up with the last lane, so that there is one program.
            count = -(-size // width)
            places = np.arange(count * -(-size // count)).clip(max=size - 1).reshape(count, -1)
            found = lax.map(block, {i: array[places] for i, array in mapped.items()})
            found = jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:])[:size], found)
        else:
            found = lax.map(one, mapped) if mapped else function(*arguments)
        return found, jax.tree.map(lambda _: bool(mapped), found)

    return looped
