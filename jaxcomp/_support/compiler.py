"""Ways to steer XLA. None changes a value."""

from collections.abc import Callable
from typing import ParamSpec, TypeVar

import jax
import jax.numpy as jnp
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
    division, and it cannot prove that this one is by 1.
    """
    return value / (1 + 0 * lax.stop_gradient(value))


@jax.custom_batching.custom_vmap
def in_every_lane(flag: Array) -> Array:
    """One flag for a whole vmapped batch, since a per-lane `cond` would run both branches."""
    return flag


@in_every_lane.def_vmap
def _all_lanes(size: int, batched: object, flag: Array) -> tuple[Array, bool]:
    return in_every_lane(jnp.all(flag)), False


def apart(function: Callable[..., Array], *args: Array) -> Array:
    """`function(*args)` in a kernel of its own, on a CPU.

    A concatenation that XLA fuses into its readers stops their loops from being vectorised. XLA
    never fuses across a conditional, and cannot know that this one always holds.
    """
    once = jax.jit(function)

    def fenced(*args: Array) -> Array:
        shape = jax.eval_shape(once, *args)
        always = in_every_lane(lax.stop_gradient(args[0].ravel()[0]) * 0 != 1)
        return lax.cond(always, once, lambda *_: jnp.zeros(shape.shape, shape.dtype), *args)

    return lax.platform_dependent(*args, cpu=fenced, default=once)


def one_by_one(function: Callable[_Arguments, _Output]) -> Callable[_Arguments, _Output]:
    """Under `vmap` on a CPU, a loop over the lanes.

    One lane's matrices stay in the cache, where a batch's do not. Also, jaxlib's batched LAPACK
    calls wait on XLA's own thread pool, and can deadlock when two of them run at once.
    """
    once = jax.jit(function)  # Both branches share a trace.
    looped = jax.custom_batching.sequential_vmap(once)
    return lambda *args, **_: lax.platform_dependent(*args, cpu=looped, default=once)
