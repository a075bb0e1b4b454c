"""What every core shares."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax


class Score(NamedTuple):
    """The two parts of the likelihood that depend on the covariance C."""

    quadratic: Array  # yᵀC⁻¹y
    log_det: Array

    def log_likelihood(self, n: Array) -> Array:
        return -0.5 * (self.quadratic + self.log_det + n * math.log(2 * math.pi))


def matmul(a: Array, b: Array) -> Array:
    # The default is TF32 on a GPU and bfloat16 on a TPU, and a Cholesky survives neither.
    return jnp.matmul(a, b, precision="highest")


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


def one_by_one(function: Callable[..., Any]) -> Callable[..., Any]:
    """Under `vmap` on a CPU, a loop over the lanes.

    One lane's matrices stay in the cache, where a batch's do not. Also, jaxlib's batched LAPACK
    calls wait on XLA's own thread pool, and can deadlock when two of them run at once.
    """
    once = jax.jit(function)  # Both branches share a trace.
    looped = jax.custom_batching.sequential_vmap(once)
    return lambda *args: lax.platform_dependent(*args, cpu=looped, default=once)


def spectrum(v: Array, n: int) -> Array:
    """The FFT of vectors of length n, padded so that convolutions do not wrap round."""
    return jnp.fft.rfft(v, _padded(n))


def convolution(product: Array, n: int) -> Array:
    return jnp.fft.irfft(product, _padded(n))


def fold(one_sided: Array) -> Array:
    """From the sum of each upper diagonal of a symmetric matrix, the sum at each lag."""
    return jnp.where(jnp.arange(one_sided.shape[-1]) == 0, one_sided, 2 * one_sided)


def _padded(n: int) -> int:
    sizes = (m << k for m in (8, 10, 12, 15, 27) for k in range(n.bit_length() + 1))
    return min(size for size in sizes if size >= 2 * n and size % 2 == 0)
