"""One lane's descent, as a pure init and step pair for any optax optimiser."""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxcomp._fitting.coordinates import ROLES, Limits, unaliased
from jaxcomp._fitting.model import Series
from jaxcomp._fitting.newton import NewtonState
from jaxcomp._fitting.objective import Evaluation


class Outcome(NamedTuple):
    """The best point that a lane has seen."""

    theta: Any
    loss: Any
    log_likelihood: Any
    converged: Any
    evaluations: Any


class Descent(NamedTuple):
    theta: Array
    optimizer_state: Any
    best: Outcome


def lane_limits(series: Series, codes: Array, theta: Array) -> Limits:
    """Each parameter's limits. One whose role is "held" is bounded to where it is."""
    limits = Limits(*series.limits[codes].T)
    limits = limits._replace(lower=unaliased(limits, codes, theta))
    held = codes % len(ROLES) == ROLES.index("held")
    return limits._replace(
        lower=jnp.where(held, theta, limits.lower), upper=jnp.where(held, theta, limits.upper)
    )


def unstarted(theta: Array) -> Outcome:
    worst = jnp.full(theta.shape[:-1], jnp.inf, theta.dtype)
    return Outcome(
        theta, worst, -worst, jnp.zeros_like(worst, bool), jnp.zeros_like(worst, "int32")
    )


def init(optimizer: optax.GradientTransformation, theta: Array) -> Descent:
    return Descent(theta, optimizer.init(theta), unstarted(theta))


def step(
    optimizer: optax.GradientTransformation,
    evaluate: Callable[[Array], Evaluation],
    limits: Limits,
    tolerance: Array | float,
    state: Descent,
) -> Descent:
    """One evaluation and one update."""
    here = evaluate(jnp.clip(state.theta, limits.lower, limits.upper))
    theta = jnp.where(jnp.isfinite(here.loss), here.theta, state.best.theta)
    if isinstance(state.optimizer_state, NewtonState):
        updates, optimizer_state = optax.with_extra_args_support(optimizer).update(
            here.gradient,
            state.optimizer_state,
            theta,
            value=here.loss,
            curvature=here.curvature,
            lower=limits.lower,
            upper=limits.upper,
            max_step=limits.cap,
        )
        converged = cast(NewtonState, optimizer_state).expected_gain < tolerance
    else:
        updates, optimizer_state, gain = _plain_update(
            optimizer, evaluate, limits, here._replace(theta=theta), state.optimizer_state
        )
        converged = gain < tolerance
    better = here.loss < state.best.loss
    kept = (jnp.where(better, new, old) for new, old in zip(here[:3], state.best, strict=False))
    best = Outcome(*kept, converged, state.best.evaluations + 1)  # type: ignore[call-arg]
    return Descent(theta + updates, optimizer_state, best)


def _plain_update(
    optimizer: optax.GradientTransformation,
    evaluate: Callable[[Array], Evaluation],
    limits: Limits,
    here: Evaluation,
    state: Any,
) -> tuple[Array, Any, Array]:
    """The update of an optimiser that knows no bounds or curvature, and what is left to gain.

    It sees θ in units of the longest step, so that one learning rate suits every parameter.
    """

    def loss(scaled: Array) -> Array:
        # For a line search: autodiff of this gives the closed-form gradient.
        theta = jnp.clip(scaled * limits.cap, limits.lower, limits.upper)
        fixed = jax.lax.stop_gradient(theta)
        there = evaluate(fixed)
        return there.loss + jnp.sum(there.gradient * (theta - fixed))

    pressed = jnp.where(here.gradient > 0, here.theta <= limits.lower, here.theta >= limits.upper)
    slope = jnp.where(pressed, 0, here.gradient) * limits.cap
    updates, state = optax.with_extra_args_support(optimizer).update(
        slope, state, here.theta / limits.cap, value=here.loss, grad=slope, value_fn=loss
    )
    stiffness = 1 + jnp.diagonal(here.curvature) * limits.cap**2
    return updates * limits.cap, state, 10 * jnp.sum(slope**2 / stiffness)
