"""One lane's descent, as a pure init and step pair for any optax optimiser."""

import hashlib
import re
from functools import partial
from typing import Generic, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxcomp._fitting.newton import NewtonState
from jaxcomp._fitting.objective import Evaluation, Objective
from jaxcomp._support.numerics import A

_CONVERGED = 0.005


class Outcome(NamedTuple, Generic[A]):
    """The best point that a lane has seen. Lanes are on the axes in front."""

    theta: A
    loss: A
    log_likelihood: A
    curvature: A  # of the loss
    gain: A  # the nats that further steps are expected to gain

    @property
    def converged(self) -> A:
        return self.gain < _CONVERGED


class Descent(NamedTuple):
    start: Array
    theta: Array
    optimizer_state: optax.OptState
    best: Outcome[Array]
    steps: Array


def unstarted(theta: A) -> Outcome[A]:
    xp = theta.__array_namespace__()
    worst = xp.full_like(theta[..., 0], xp.inf)
    flat = xp.zeros_like(theta, shape=(*theta.shape, theta.shape[-1]))
    return Outcome(theta, worst, -worst, flat, worst)


def init(optimizer: optax.GradientTransformation, theta: Array) -> Descent:
    steps = jnp.zeros_like(theta[0], jnp.int32)
    # Under `shard_map` the state must vary between devices from the start, as θ does.
    state = jax.tree.map(lambda a: jnp.where(steps == 0, a, a), optimizer.init(theta))
    return Descent(theta, theta, state, unstarted(theta), steps)


def finished(state: Descent, steps: Array, tolerance: Array) -> Array:
    """Whether it has taken so many steps, expects to gain so little, or has failed."""
    failed = (state.steps > 0) & (state.best.loss == jnp.inf)
    return (state.steps >= steps) | (state.best.gain < tolerance) | failed


def step(optimizer: optax.GradientTransformation, objective: Objective, state: Descent) -> Descent:
    """One evaluation and one update."""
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
    better = partial(jnp.where, here.value.loss < state.best.loss)
    best = jax.tree.map(better, Outcome(*here.value, here.curvature, gain), state.best)
    best = best._replace(gain=gain)
    return Descent(state.start, theta + updates, optimizer_state, best, state.steps + 1)


def slowness(optimizer: optax.GradientTransformation | None) -> int:
    """How many of its steps make one of Newton's. It takes many, with no curvature to go by."""
    if optimizer is None:
        return 1
    state = jax.eval_shape(optimizer.init, jax.ShapeDtypeStruct((1,), jnp.float32))
    return 1 if _newton_states(state) else 15


def signature(optimizer: optax.GradientTransformation | None) -> str:
    """A digest of the program that one of its updates is, settings and all."""
    if optimizer is None:
        return ""
    update, one = optax.with_extra_args_support(optimizer).update, jnp.ones(2, jnp.float32)

    def first(theta: Array) -> object:
        state, extra = optimizer.init(theta), {"grad": theta, "value_fn": jnp.sum}
        if _newton_states(state):
            extra = {"curvature": jnp.diag(theta), "lower": -one, "upper": one, "max_step": one}
        return update(theta, state, theta, value=theta.sum(), **extra)

    text = re.sub(r"0x[0-9a-f]+", "", str(jax.make_jaxpr(first)(one)))  # Without addresses.
    return hashlib.sha256(text.encode()).hexdigest()[:16]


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
