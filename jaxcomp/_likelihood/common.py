"""What every core shares."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array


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


def spectrum(v: Array, n: int) -> Array:
    """The FFT of vectors of length n, padded so that convolutions do not wrap round."""
    return jnp.fft.rfft(v, _padded(n))


def convolution(product: Array, n: int) -> Array:
    return jnp.fft.irfft(product, _padded(n))


def toeplitz_spectrum(table: Array) -> Array:
    """The eigenvalues of the circulant that embeds the symmetric Toeplitz matrix of a table."""
    return 2 * spectrum(table, table.shape[-1]).real - table[..., :1]


def fold(one_sided: Array) -> Array:
    """From the sum of each upper diagonal of a symmetric matrix, the sum at each lag."""
    return jnp.where(jnp.arange(one_sided.shape[-1]) == 0, one_sided, 2 * one_sided)


def _padded(n: int) -> int:
    sizes = (m << k for m in (8, 10, 12, 15, 27) for k in range(n.bit_length() + 1))
    return min(size for size in sizes if size >= 2 * n and size % 2 == 0)
