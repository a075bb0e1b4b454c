"""Elementwise helpers for which XLA makes much better code than for the plain expression."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

# sin(πr) / r as a polynomial in r². For |r| ≤ ½ the first term left out is 1e-18.
_SINE = [(-1) ** k * math.pi ** (2 * k + 1) / math.factorial(2 * k + 1) for k in range(11)]


def stored(value: Array) -> Array:
    """The same value, computed once however often its entries are read.

    XLA fuses cheap operations into their readers, so n values that feed an (n, n) matrix are
    computed n² times. It drops `optimization_barrier` before it fuses, but it never repeats a
    division, and it cannot prove that this one is by 1.
    """
    return value / (1 + 0 * lax.stop_gradient(value))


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
def _slopes(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Any, Any]:
    sine, cosine = sin_cos_pi(*primals)
    speed = math.pi * tangents[0]
    return (sine, cosine), (speed * cosine, -speed * sine)
