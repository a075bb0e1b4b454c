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

from jaxcomp._covariance import observations
from jaxcomp._grammar import Kernel
from jaxcomp._likelihood import factored, reference
from jaxcomp._likelihood.common import in_every_lane, one_by_one
from jaxcomp._likelihood.stages import Inputs, Stages
from jaxcomp._params import Params

Core = Literal["auto", "dense", "reference"]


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
    inputs = Inputs(*observations(tree, params, x, y, y_error))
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


def _evaluate(plan: _Plan, inputs: Inputs, gradient: bool) -> Any:
    def run(core: Any) -> Callable[[Inputs], Any]:
        stages = Stages(plan.tree, core)
        function = stages.value_and_gradient if gradient else stages.value
        return function if core == "toeplitz" else one_by_one(function)

    general, special = run("pairwise"), run("toeplitz" if plan.toeplitz else "grid")
    if plan.on_grid is False:
        return general(inputs)
    if plan.on_grid and not plan.toeplitz:
        return special(inputs)
    usable = jnp.asarray(True) if plan.on_grid else _is_grid(inputs.x[:, 0])
    if plan.toeplitz:
        usable &= ~jnp.any(jnp.isnan(inputs.y))
    return lax.cond(in_every_lane(usable), special, general, inputs)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _value(plan: _Plan, inputs: Inputs) -> Array:
    return _evaluate(plan, inputs, gradient=False)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _value_and_gradient(plan: _Plan, inputs: Inputs) -> tuple[Array, Inputs]:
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
