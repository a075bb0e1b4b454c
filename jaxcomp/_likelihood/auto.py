"""The cores behind one differentiable function, which picks the fastest that is exact."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero
from jax.typing import ArrayLike

from jaxcomp._covariance import noise, observations, signal
from jaxcomp._grammar import Kernel
from jaxcomp._likelihood import dense, factored, lattice, reference, toeplitz
from jaxcomp._likelihood.common import in_every_lane, one_by_one
from jaxcomp._params import Params

Core = Literal["auto", "dense", "reference"]


class _Inputs(NamedTuple):
    params: Params
    x: Array
    y: Array
    y_error: Array | None


class _Plan(NamedTuple):
    tree: Kernel
    on_grid: bool | None  # None where x is traced, and is only known at run time
    toeplitz: bool


def log_marginal_likelihood(
    tree: Kernel,
    params: Params,
    x: ArrayLike,
    y: ArrayLike,
    *,
    y_error: ArrayLike | None = None,
    core: Core = "auto",
) -> Array:
    """The log density of y (n,) under a zero-mean process; −inf if the factorisation fails.

    NaN in y is a missing point, and ``y_error`` holds known standard deviations that add to the
    noise. "auto" takes the Toeplitz core on a regular grid where the kernel allows, "dense"
    always takes a Cholesky factorisation, and "reference" leaves the gradient to autodiff.
    """
    if core not in ("auto", "dense", "reference"):
        raise ValueError(f"core is 'auto', 'dense' or 'reference'; got {core!r}.")
    inputs = _Inputs(*observations(tree, params, x, y, y_error))
    if core == "reference":
        return reference.log_likelihood(tree, *inputs)
    n, columns = inputs.x.shape
    on_grid: bool | None = None
    if columns > 1 or n < 16 or not factored.can_factor(tree):
        on_grid = False
    elif not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(x)):
        on_grid = bool(_is_grid(np.asarray(x, inputs.x.dtype).ravel()))
    # The recursion is too ill-conditioned for float32.
    fast = core == "auto" and y_error is None and inputs.y.dtype == jnp.float64
    return _compiled(_Plan(tree, on_grid, fast and factored.is_toeplitz(tree)), inputs)


def _is_grid(x: Any) -> Any:
    xp = x.__array_namespace__()
    even = x[0] + xp.arange(len(x), dtype=x.dtype) * ((x[-1] - x[0]) / (len(x) - 1))
    return xp.all(xp.abs(x - even) <= 2 * xp.finfo(x.dtype).eps * xp.max(xp.abs(x)))


def _evaluate(plan: _Plan, inputs: _Inputs, gradient: bool) -> Any:
    general = one_by_one(partial(_run, _pairwise, plan.tree, gradient))
    special = partial(_run, _toeplitz if plan.toeplitz else _lattice, plan.tree, gradient)
    special = special if plan.toeplitz else one_by_one(special)
    if plan.on_grid is False:
        return general(inputs)
    if plan.on_grid and not plan.toeplitz:
        return special(inputs)
    usable = jnp.asarray(True) if plan.on_grid else _is_grid(inputs.x[:, 0])
    if plan.toeplitz:
        usable &= ~jnp.any(jnp.isnan(inputs.y))
    return lax.cond(in_every_lane(usable), special, general, inputs)


def _run(core: Callable[..., Any], tree: Kernel, gradient: bool, inputs: _Inputs) -> Any:
    seen = ~jnp.isnan(inputs.y)
    y = jnp.where(seen, inputs.y, 0)

    def covariance(inputs: _Inputs) -> Any:
        params, x, _, errors = inputs
        errors = None if errors is None else jnp.where(seen, errors, 0)
        with jax.named_scope("gram"):
            if core is _pairwise:
                return signal(tree, params, x[:, None], x[None]), noise(tree, params, x, errors)
            x = x[:, 0]
            lags = jnp.arange(len(x), dtype=x.dtype) * ((x[-1] - x[0]) / (len(x) - 1))
            banks = [
                factored.Bank(leaf.kind, 1, jax.tree.map(jnp.ravel, factor))
                for leaf, factor in zip(tree.leaves, params.factors, strict=True)
            ]
            level = params.noise_variance + (0 if errors is None else errors**2)
            return factored.build(banks, params.variances, level, factored.group(tree), x, lags)

    cov, pull_back = jax.vjp(covariance, inputs)
    score, alpha, sensitivity = core(cov, y, seen, gradient)
    value = score.log_likelihood(seen.sum(dtype=y.dtype))
    value = jnp.where(jnp.isfinite(value), value, -jnp.inf)
    if not gradient:
        return value
    with jax.named_scope("gradient"):
        return value, pull_back(sensitivity())[0]._replace(y=-alpha)


def _pairwise(cov: tuple[Array, Array], y: Array, seen: Array, gradient: bool) -> Any:
    matrix = dense.assemble(*cov, seen)
    return _dense(matrix, y, seen, gradient, lambda m: (m, jnp.diagonal(m)))


def _lattice(cov: factored.Factored, y: Array, seen: Array, gradient: bool) -> Any:
    parts = lattice.spread(cov, None)
    matrix = lattice.matrix(cov, parts, seen)
    return _dense(matrix, y, seen, gradient, lambda m: lattice.pull_back(cov, parts, m, None))


def _dense(matrix: Array, y: Array, seen: Array, gradient: bool, back: Callable[..., Any]) -> Any:
    if not gradient:
        return dense.score(matrix, y), None, None
    solution = dense.solve(matrix, y)
    return solution.score, solution.alpha, lambda: back(dense.sensitivity(solution, seen))


def _toeplitz(cov: factored.Factored, y: Array, seen: Array, gradient: bool) -> Any:
    solution = toeplitz.solve(cov, y, seen)
    return solution.score, solution.alpha, lambda: toeplitz.pull_back(cov, solution)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _value(plan: _Plan, inputs: _Inputs) -> Array:
    return _evaluate(plan, inputs, gradient=False)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _value_and_gradient(plan: _Plan, inputs: _Inputs) -> tuple[Array, _Inputs]:
    return _evaluate(plan, inputs, gradient=True)


@partial(_value.defjvp, symbolic_zeros=True)
def _first_order(plan: _Plan, primals: Any, tangents: Any) -> tuple[Array, Array]:
    if not isinstance(tangents[0].x, SymbolicZero):
        plan = plan._replace(on_grid=False)  # Moving a point takes it off the grid.
    value, gradient = _value_and_gradient(plan, primals[0])
    pairs = zip(jax.tree.leaves(gradient), jax.tree.leaves(tangents[0]), strict=True)
    moves = (jnp.sum(g * t) for g, t in pairs if not isinstance(t, SymbolicZero))
    return value, sum(moves, jnp.zeros_like(value))


@_value_and_gradient.defjvp
def _higher_order(plan: _Plan, primals: Any, tangents: Any) -> Any:
    plain = jax.value_and_grad(lambda inputs: reference.log_likelihood(plan.tree, *inputs))
    return jax.jvp(plain, primals, tangents)


_compiled = jax.jit(_value, static_argnums=0)
