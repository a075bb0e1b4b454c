"""The marginal likelihood as one differentiable function, by the fastest solver."""

from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero
from jax.typing import ArrayLike

from jaxcomp._data.grid import is_regular
from jaxcomp._gp.arguments import Mean, as_covariance, as_observed, as_series, is_traced, mean_at
from jaxcomp._grammar.trees import Kernel
from jaxcomp._kernels.covariance import Covariance
from jaxcomp._kernels.layout import alone
from jaxcomp._kernels.params import Params
from jaxcomp._solvers.chooser import EXACT_UP_TO, SOLVERS, choose_in_jax
from jaxcomp._solvers.interface import Case, Points, Score
from jaxcomp._solvers.native import Native
from jaxcomp._solvers.solver import Solver
from jaxcomp._support.compiler import in_every_lane, one_by_one

Core = Literal["auto", "dense", "reference"]
_SHORTEST_GRID = 16
_Output = TypeVar("_Output")


class _Inputs(NamedTuple):
    values: Array
    x: Array
    y: Array
    y_error: Array | None


class _Plan(NamedTuple):
    case: Case  # the best that the data may turn out to be
    traced: bool  # whether x is only known at run time


def log_marginal_likelihood(
    tree: Kernel,
    params: Params,
    x: ArrayLike,
    y: ArrayLike,
    *,
    y_error: ArrayLike | None = None,
    core: Core = "auto",
    mean: Mean = None,
) -> Array:
    """The log density of y (n,) under a process; −inf if the factorisation fails.

    Its `mean` is zero, or a number, or a function of all the points x that gives one for each.
    NaN in y is a missing point, and ``y_error`` holds known standard deviations that add to the
    noise. "auto" takes the fastest solver, which for a long series is linear in n and good to
    about 0.01 nat for each 1,000 points. "dense" always takes a Cholesky factorisation, and
    "reference" leaves the gradient to autodiff.

    Returns:
        A scalar, differentiable in the parameters, x, y, ``y_error`` and the mean.

    Examples:
        >>> params = jc.Params([1.0], ({"lengthscale": 1.0},), noise_variance=0.25)
        >>> print(f"{jc.log_marginal_likelihood(RBF, params, [0.0, 1.0], [1.0, 2.0]):.2f}")
        -3.53
    """
    if core not in ("auto", "dense", "reference"):
        raise ValueError(f"core is 'auto', 'dense' or 'reference'; got {core!r}.")
    points, values, errors = as_series(x, y, y_error)
    values = values - mean_at(mean, points)
    covariance, (n, columns) = as_covariance(tree, params, points), points.shape
    inputs, traced = _Inputs(covariance.values, points, values, errors), is_traced(x)
    if core == "reference":
        return _by_autodiff(tree, inputs)
    grid = columns == 1 and n >= _SHORTEST_GRID
    grid = grid and (traced or bool(is_regular(np.asarray(x, points.dtype).ravel())))
    case = Case(
        tree,
        covariance.layout,
        n,
        cells=n * grid,
        float32=values.dtype != jnp.float64,
        even_noise=errors is None or not errors.ndim,
        whitens=core == "dense",
        exact=core == "dense",
    )
    return _compiled(_Plan(case, traced), inputs)


def _by_autodiff(tree: Kernel, inputs: _Inputs) -> Array:
    covariance = Covariance(*alone(tree, inputs.x.shape[1]), inputs.values)
    return _score(SOLVERS["reference"], covariance, as_observed(*inputs[1:]))


def _score(solver: Solver, covariance: Covariance, points: Points) -> Array:
    return _density(solver.evaluate(covariance, points).score, points)


def _gradient(solver: Solver, covariance: Covariance, points: Points) -> tuple[Array, ...]:
    """The likelihood, and its derivatives in the parameters and in y."""
    directions = jnp.eye(len(covariance.values), dtype=points.y.dtype)
    found = solver.evaluate(covariance, points, directions)
    return _density(found.score, points), found.gradient, -found.alpha


def _density(score: Score, points: Points) -> Array:
    value = score.log_likelihood(points.n)
    return jnp.where(jnp.isfinite(value), value, -jnp.inf)


def _solve(
    function: Callable[[Solver, Covariance, Points], _Output], plan: _Plan, inputs: _Inputs
) -> _Output:
    """By the native core, which sees for itself whether x is on a grid, or else in JAX."""
    case, in_jax = plan.case, partial(_solve_in_jax, function, plan)
    native = Native(fastest="dense" if case.whitens else "toeplitz")
    if choose_in_jax(case._replace(cells=0)).linear or not native.suited(case):
        return in_jax(inputs)

    def natively(inputs: _Inputs) -> _Output:
        covariance = Covariance(*alone(case.tree, inputs.x.shape[1]), inputs.values)
        errors = 0 if inputs.y_error is None else inputs.y_error
        # It never reads a missing point, so none has to be moved.
        points = Points.of(inputs.x, inputs.y, jnp.zeros_like(inputs.y) + errors**2)
        return function(native, covariance, points)

    return lax.platform_dependent(inputs, cpu=natively, default=in_jax)


def _solve_in_jax(
    function: Callable[[Solver, Covariance, Points], _Output], plan: _Plan, inputs: _Inputs
) -> _Output:
    """By the solver of the best case if the data bear it out, and by the general one if not."""
    case, line = plan.case, inputs.x[:, 0]

    def by(solver: Solver) -> Callable[[_Inputs], _Output]:
        def run(inputs: _Inputs) -> _Output:
            points, x = as_observed(*inputs[1:]), inputs.x
            if solver.needs_grid:
                spacing = (x[-1, 0] - x[0, 0]) / (case.n - 1)
                points = points._replace(x=x, lags=jnp.arange(case.n, dtype=x.dtype) * spacing)
            return function(
                solver, Covariance(*alone(case.tree, x.shape[1]), inputs.values), points
            )

        return run if solver.cost(case).matrix_free else one_by_one(run)

    def accurately(solver: Solver) -> Callable[[_Inputs], _Output]:
        covariance = Covariance(*alone(case.tree, inputs.x.shape[1]), inputs.values)
        holds = solver.holds(covariance, as_observed(*inputs[1:]))
        if holds is None or case.n > EXACT_UP_TO:
            return by(solver)
        return partial(lax.cond, in_every_lane(holds), by(solver), by(SOLVERS["dense"]))

    best, general = choose_in_jax(case), choose_in_jax(case._replace(cells=0))
    checks = [is_regular(line)] if plan.traced and best != general else []
    if best != choose_in_jax(case._replace(even_noise=False)):
        checks.append(~jnp.any(jnp.isnan(inputs.y)))
    if not checks:
        return accurately(best)(inputs)
    return lax.cond(
        in_every_lane(jnp.all(jnp.stack(checks))), by(best), accurately(general), inputs
    )


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _value(plan: _Plan, inputs: _Inputs) -> Array:
    return _solve(_score, plan, inputs)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _value_and_gradient(plan: _Plan, inputs: _Inputs) -> tuple[Array, ...]:
    return _solve(_gradient, plan, inputs)


@partial(_value.defjvp, symbolic_zeros=True)
def _first_order(
    plan: _Plan, primals: tuple[_Inputs], tangents: tuple[_Inputs]
) -> tuple[Array, Array]:
    (inputs,), (moves,) = primals, tangents
    if all(isinstance(move, SymbolicZero | None) for move in (moves.x, moves.y_error)):
        value, *slopes = _value_and_gradient(plan, inputs)
        pairs = zip(slopes, (moves.values, moves.y), strict=True)
    else:  # The solvers differentiate in the parameters alone.
        value, slope = jax.value_and_grad(partial(_by_autodiff, plan.case.tree))(inputs)
        pairs = zip(jax.tree.leaves(slope), jax.tree.leaves(moves), strict=True)
    changes = (jnp.sum(g * move) for g, move in pairs if not isinstance(move, SymbolicZero))
    return value, sum(changes, jnp.zeros_like(value))


@_value_and_gradient.defjvp
def _higher_order(
    plan: _Plan, primals: tuple[_Inputs], tangents: tuple[_Inputs]
) -> tuple[tuple[Array, ...], tuple[Array, ...]]:
    def plain(inputs: _Inputs) -> tuple[Array, ...]:
        value, slope = jax.value_and_grad(partial(_by_autodiff, plan.case.tree))(inputs)
        return value, slope.values, slope.y

    return jax.jvp(plain, primals, tangents)


_compiled = jax.jit(_value, static_argnums=0)
