"""Small numerical helpers."""

import math
from collections.abc import Iterator
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcomp._support.compiler import stored

# Code over this type serves the host and traced functions alike, through `__array_namespace__`.
A = TypeVar("A", np.ndarray, Array)
Either = Any  # A field that is a NumPy array on the host, and a JAX array in a program.
Pytree = Any  # Arrays in any nest of containers, for which Python has no type.

# sin(πr) / r as a polynomial in r². For |r| ≤ ½ the first term left out is 1e-18.
_SINE = [(-1) ** k * math.pi ** (2 * k + 1) / math.factorial(2 * k + 1) for k in range(11)]


def slices(total: int, size: int) -> Iterator[slice]:
    return (slice(start, min(start + size, total)) for start in range(0, total, size))


def power_of_two(most: int) -> int:
    """The largest that is at most `most`, or 1."""
    return 1 << max(most, 1).bit_length() - 1


def fold(one_sided: Array) -> Array:
    """From the sum of each upper diagonal of a symmetric matrix, the sum at each lag."""
    return jnp.where(jnp.arange(one_sided.shape[-1]) == 0, one_sided, 2 * one_sided)


@jax.custom_jvp
@jax.jit
def sin_cos_pi(t: Array) -> tuple[Array, Array]:
    """sin(πt) and cos(πt), `stored`. XLA's own sine is a scalar call on a CPU, 10 times slower."""
    turns = t - 2 * jnp.round(0.5 * t)
    size = jnp.abs(turns)
    r = jnp.stack([jnp.where(size > 0.5, jnp.sign(turns) - turns, turns), 0.5 - size])
    square, total = r * r, jnp.full_like(r, _SINE[-1])
    for coefficient in reversed(_SINE[:-1]):
        total = total * square + coefficient
    both = stored(r * total)
    return both[0], both[1]


@sin_cos_pi.defjvp
def _slopes(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Pytree, Pytree]:
    sine, cosine = sin_cos_pi(*primals)
    speed = math.pi * tangents[0]
    return (sine, cosine), (speed * cosine, -speed * sine)


def largest(values: A, axis: int) -> A:
    """`max`, whose own derivative is NaN if XLA computes the values twice and rounds them apart."""
    xp = values.__array_namespace__()
    return xp.take_along_axis(values, xp.argmax(values, axis, keepdims=True), axis).squeeze(axis)
