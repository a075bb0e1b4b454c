"""One lane's descent, as a pure init and step pair for any optax optimiser."""

from collections.abc import Callable
from typing import Any, NamedTuple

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
    updates, optimizer_state = optax.with_extra_args_support(optimizer).update(
        here.gradient,
        state.optimizer_state,
        theta,
        value=here.loss,
        grad=here.gradient,
        value_fn=_value_function(evaluate, limits),
        curvature=here.curvature,
        lower=limits.lower,
        upper=limits.upper,
        max_step=limits.cap,
    )
    if isinstance(optimizer_state, NewtonState):
        converged = optimizer_state.expected_gain < tolerance
    else:
        slide = jnp.clip(theta - here.gradient, limits.lower, limits.upper) - theta
        converged = jnp.max(jnp.abs(slide) * limits.cap) < tolerance
    better = here.loss < state.best.loss
    kept = (jnp.where(better, new, old) for new, old in zip(here[:3], state.best, strict=False))
    best = Outcome(*kept, converged, state.best.evaluations + 1)  # type: ignore[call-arg]
    return Descent(theta + updates, optimizer_state, best)


def _value_function(evaluate: Callable[[Array], Evaluation], limits: Limits) -> Callable[..., Any]:
    """The loss for optimisers with a line search, differentiated by the closed-form gradient."""

    def loss(theta: Array) -> Array:
        theta = jnp.clip(theta, limits.lower, limits.upper)
        fixed = jax.lax.stop_gradient(theta)
        here = evaluate(fixed)
        return here.loss + jnp.sum(here.gradient * (theta - fixed))

    return loss
