"""One lane's descent, as a pure init and step pair for any optax optimiser."""

from typing import Generic, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxcomp._fitting.newton import NewtonState
from jaxcomp._fitting.objective import Evaluation, Objective
from jaxcomp._support.numerics import A


class Outcome(NamedTuple, Generic[A]):
    """The best point that a lane has seen. Lanes are on the axes in front."""

    theta: A
    loss: A
    log_likelihood: A
    converged: A


class Descent(NamedTuple):
    theta: Array
    optimizer_state: optax.OptState
    best: Outcome[Array]
    steps: Array
    curvature: Array  # at the last evaluation


def unstarted(theta: Array) -> Outcome[Array]:
    worst = jnp.full(theta.shape[:-1], jnp.inf, theta.dtype)
    return Outcome(theta, worst, -worst, jnp.zeros_like(worst, bool))


def init(optimizer: optax.GradientTransformation, theta: Array) -> Descent:
    return Descent(
        theta, optimizer.init(theta), unstarted(theta), jnp.int32(0), jnp.diag(0 * theta)
    )


def step(
    optimizer: optax.GradientTransformation,
    objective: Objective,
    tolerance: Array | float,
    state: Descent,
) -> Descent:
    """One evaluation and one update. A lane has converged once it expects to gain so little."""
    limits, update = objective.limits, optax.with_extra_args_support(optimizer).update
    here = objective.evaluate(jnp.clip(state.theta, limits.lower, limits.upper))
    theta = jnp.where(jnp.isfinite(here.value.loss), here.value.theta, state.best.theta)
    if _newton_states(state.optimizer_state):
        updates, optimizer_state = update(
            here.gradient,
            state.optimizer_state,
            theta,
            value=here.value.loss,
            curvature=here.curvature,
            lower=limits.lower,
            upper=limits.upper,
            max_step=limits.cap,
        )
        gain = _newton_states(optimizer_state)[0].expected_gain
    else:
        updates, optimizer_state, gain = _plain_update(
            update, objective, theta, here, state.optimizer_state
        )
    better = here.value.loss < state.best.loss
    kept = [jnp.where(better, new, old) for new, old in zip(here.value, state.best, strict=False)]
    best = Outcome(kept[0], kept[1], kept[2], converged=gain < tolerance)
    return Descent(theta + updates, optimizer_state, best, state.steps + 1, here.curvature)


def _newton_states(state: optax.OptState) -> list[NewtonState]:
    """Those of `damped_newton`, which may be wrapped or in a chain."""
    parts = jax.tree.leaves(state, lambda part: isinstance(part, NewtonState))
    return [part for part in parts if isinstance(part, NewtonState)]


def _plain_update(
    update: optax.TransformUpdateExtraArgsFn,
    objective: Objective,
    theta: Array,
    here: Evaluation,
    state: optax.OptState,
) -> tuple[Array, optax.OptState, Array]:
    """The update of an optimiser that knows no bounds or curvature, and what is left to gain.

    It sees θ in units of the longest step, so that one learning rate suits every parameter.
    """
    limits = objective.limits

    def loss(scaled: Array) -> Array:
        # For a line search: autodiff of this gives the closed-form gradient.
        theta = jnp.clip(scaled * limits.cap, limits.lower, limits.upper)
        fixed = jax.lax.stop_gradient(theta)
        there = objective.evaluate(fixed)
        return there.value.loss + jnp.sum(there.gradient * (theta - fixed))

    pressed = jnp.where(here.gradient > 0, theta <= limits.lower, theta >= limits.upper)
    slope = jnp.where(pressed, 0, here.gradient) * limits.cap
    updates, state = update(
        slope, state, theta / limits.cap, value=here.value.loss, grad=slope, value_fn=loss
    )
    stiffness = 1 + jnp.diagonal(here.curvature) * limits.cap**2
    return updates * limits.cap, state, 10 * jnp.sum(slope**2 / stiffness)
