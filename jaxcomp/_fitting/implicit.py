"""How an optimum moves with the data and the prior, by the implicit function theorem."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxcomp._fitting.descent import Outcome
from jaxcomp._fitting.newton import solve
from jaxcomp._fitting.objective import Objective
from jaxcomp._kernels.layout import Layout
from jaxcomp._solvers.solver import Solver
from jaxcomp._support.compiler import matmul
from jaxcomp._support.numerics import Pytree


def optimum(objective: Objective, found: Outcome) -> Outcome:
    """A minimum of the objective, given its derivatives in all the objective's parts.

    The solver, which autodiff must be able to see through, is traced only under a derivative.
    """
    parts = jax.tree.map(jnp.asarray, (objective.structure, objective.series, objective.limits))
    return _optimum(objective.layout, objective.solver, jax.lax.stop_gradient(found), parts)


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _optimum(layout: Layout, solver: Solver, found: Outcome, parts: Pytree) -> Outcome:
    return found


@_optimum.defjvp
def _moves(
    layout: Layout, solver: Solver, primals: Pytree, tangents: Pytree
) -> tuple[Outcome, Outcome]:
    # The rule is taken at the optimum that moves, so that it can be differentiated in its turn.
    found, parts, moves = _optimum(layout, solver, *primals), primals[1], tangents[1]
    theta, (leaves, structure) = found.theta, jax.tree.flatten(parts)
    real = [i for i, leaf in enumerate(leaves) if jnp.issubdtype(leaf.dtype, jnp.floating)]
    numbers, unravel = ravel_pytree([leaves[i] for i in real])
    change = ravel_pytree([jax.tree.leaves(moves)[i] for i in real])[0]

    def objective(numbers: Array) -> Objective:
        given = dict(enumerate(leaves)) | dict(zip(real, unravel(numbers), strict=True))
        return Objective(layout, solver, 0, *jax.tree.unflatten(structure, given.values()))

    def slopes(theta: Array) -> tuple[Array, Array]:
        return jax.grad(lambda theta, numbers: objective(numbers).loss(theta), (0, 1))(
            theta, numbers
        )

    def outcome(theta: Array, numbers: Array) -> Outcome:
        own = objective(numbers)
        likelihood, tied = own.log_likelihood(theta), own.tied(theta)
        loss = own.limits.surprise(tied) - likelihood
        return found._replace(theta=tied, loss=loss, log_likelihood=likelihood)

    # A parameter at a bound goes where the bound goes. The gradient in the others stays 0.
    limits, shifts, near = parts[2], moves[2], 1e3 * jnp.finfo(theta.dtype).eps
    low, high = theta <= limits.lower + near, theta >= limits.upper - near
    dragged, free = jnp.where(low, shifts.lower, jnp.where(high, shifts.upper, 0)), ~(low | high)
    hessian, mixed = jax.jacfwd(slopes)(theta)
    push = matmul(hessian, dragged) + matmul(change, mixed)
    # The ridge stills the parameters of a term that has switched itself off.
    ridge = jnp.diag(jnp.where(free, jnp.finfo(theta.dtype).eps ** 0.5, 1).astype(theta.dtype))
    hessian = jnp.where(free[:, None] & free, hessian, 0) + ridge
    inverse = jax.vmap(partial(solve, hessian))(jnp.eye(len(theta), dtype=theta.dtype))
    shift = dragged - matmul(inverse, jnp.where(free, push, 0))
    return found, jax.jvp(outcome, (found.theta, numbers), (shift, change))[1]
