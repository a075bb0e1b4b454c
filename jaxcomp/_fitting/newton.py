"""The default optimiser, as an optax transformation."""

from functools import cache
from typing import NamedTuple

import jax.numpy as jnp
import optax
from jax import Array, lax

from jaxcomp._support.compiler import matmul


class NewtonState(NamedTuple):
    """The last accepted point, and what the step from it is expected to gain."""

    params: Array
    value: Array
    gradient: Array
    curvature: Array
    damping: Array
    expected_gain: Array


@cache
def damped_newton(damping: float = 0.3) -> optax.GradientTransformationExtraArgs:
    """Levenberg–Marquardt steps on a flat vector, within bounds.

    ``update`` takes the keywords ``value``, ``curvature``, ``lower``, ``upper`` and ``max_step``.
    It has no line search, so no lane of a batch waits for another: a step that made the value
    worse is undone by the next update, with more damping.

    Returns:
        An optax transformation, for the `optimizer` of `search` and `fit`.

    Examples:
        >>> cautious = jc.damped_newton(damping=3.0)
        >>> jc.search(x, y, [LIN, LIN + PER], optimizer=cautious).best.kernel
        LIN+PER
    """

    def init(params: Array) -> NewtonState:
        zero = jnp.zeros((), params.dtype)
        blank = jnp.zeros_like(params)
        return NewtonState(
            params, zero + jnp.inf, blank, jnp.diag(blank), zero + damping, zero + jnp.inf
        )

    def update(
        updates: Array,
        state: NewtonState,
        params: Array,
        *,
        value: Array,
        curvature: Array,
        lower: Array,
        upper: Array,
        max_step: Array,
        **_: object,
    ) -> tuple[Array, NewtonState]:
        better = value < state.value
        ratio = (state.value - value) / state.expected_gain
        change = jnp.where(ratio > 0.6, 0.25, jnp.where(ratio < 0.25, 3.0, 1.0))
        stiffer = 5 * jnp.maximum(state.damping, 0.3)
        level = jnp.where(better, state.damping * change.astype(value.dtype), stiffer)
        point, value, gradient, curvature = (
            jnp.where(better, new, old)
            for new, old in zip((params, value, updates, curvature), state, strict=False)
        )
        pressed = ((point <= lower) & (gradient >= 0)) | ((point >= upper) & (gradient <= 0))
        pull = jnp.where(pressed, 0, gradient)
        # The second part keeps each coordinate within about its longest step, even where the
        # curvature vanishes. The third shortens steps in stiff directions after a failure.
        ridge = (level + 1e-3) / max_step**2 + 0.5 * jnp.abs(pull) / max_step
        ridge += (0.02 * level + 1e-6) * jnp.abs(jnp.diagonal(curvature)) * (level > 1)
        system = jnp.where(pressed[:, None] | pressed, 0, curvature) + jnp.diag(ridge)
        step = jnp.nan_to_num(-solve(system, pull))
        step /= jnp.maximum(1, jnp.max(jnp.abs(step) / max_step))
        gain = -jnp.sum(step * (pull + 0.5 * matmul(curvature, step)))
        target = jnp.clip(point + step, lower, upper)
        return target - params, NewtonState(point, value, gradient, curvature, level, gain)

    return optax.GradientTransformationExtraArgs(init, update)  # type: ignore[arg-type]


def solve(matrix: Array, vector: Array) -> Array:
    """Gauss–Jordan elimination, which vectorises over lanes where a LAPACK call would not."""
    rows = jnp.arange(len(vector))[:, None]

    def eliminate(k: Array, system: Array) -> Array:
        row = lax.dynamic_index_in_dim(system, k, 0, allow_negative_indices=False)
        column = lax.dynamic_index_in_dim(system, k, 1, allow_negative_indices=False)
        row /= lax.dynamic_index_in_dim(row, k, 1, allow_negative_indices=False)
        return jnp.where(rows == k, row, system - column * row)

    return lax.fori_loop(0, len(vector), eliminate, jnp.column_stack([matrix, vector]))[:, -1]
