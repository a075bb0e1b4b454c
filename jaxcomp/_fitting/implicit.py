"""How an optimum moves with the data and the prior, by the implicit function theorem."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from jaxcomp._fitting.newton import solve
from jaxcomp._fitting.objective import Objective
from jaxcomp._kernels.layout import Layout
from jaxcomp._solvers.chooser import SOLVERS
from jaxcomp._support.compiler import matmul
from jaxcomp._support.numerics import Pytree


def optimum(objective: Objective, theta: Array) -> Array:
    """θ, which must minimise the objective, with that minimum's derivative in all its parts."""
    parts = jax.tree.map(jnp.asarray, (objective.structure, objective.series, objective.limits))
    return objective.tied(_optimum(objective.layout, jax.lax.stop_gradient(theta), parts))


def plainly(objective: Objective) -> Objective:
    """With the solver that autodiff can see through."""
    return objective._replace(solver=SOLVERS["reference"], cells=0)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _optimum(layout: Layout, theta: Array, parts: Pytree) -> Array:
    return theta


@_optimum.defjvp
def _moves(layout: Layout, primals: Pytree, tangents: Pytree) -> tuple[Array, Array]:
    (theta, parts), (_, moves) = primals, tangents

    def slope(theta: Array, parts: Pytree) -> Array:
        return jax.grad(Objective(layout, SOLVERS["reference"], 0, *parts).loss)(theta)

    # A parameter at a bound goes where the bound goes. The gradient in the others stays 0.
    limits, shifts, near = parts[2], moves[2], 1e3 * jnp.finfo(theta.dtype).eps
    low, high = theta <= limits.lower + near, theta >= limits.upper - near
    dragged, free = jnp.where(low, shifts.lower, jnp.where(high, shifts.upper, 0)), ~(low | high)
    push = jax.jvp(slope, (theta, parts), (dragged, moves))[1]
    # The ridge stills the parameters of a term that has switched itself off.
    ridge = jnp.diag(jnp.where(free, jnp.finfo(theta.dtype).eps ** 0.5, 1).astype(theta.dtype))
    hessian = jnp.where(free[:, None] & free, jax.jacfwd(slope)(theta, parts), 0) + ridge
    inverse = jax.vmap(partial(solve, hessian))(jnp.eye(len(theta), dtype=theta.dtype))
    return _optimum(layout, theta, parts), dragged - matmul(inverse, jnp.where(free, push, 0))
