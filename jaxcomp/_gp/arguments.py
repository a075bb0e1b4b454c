"""The arguments of the pure functions: checked, and in one dtype."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from jaxcomp._grammar.trees import Kernel
from jaxcomp._kernels.covariance import Covariance
from jaxcomp._kernels.params import Params, check_columns
from jaxcomp._solvers.interface import Points

Mean = ArrayLike | Callable[[Array], ArrayLike] | None


def as_series(
    x: ArrayLike, y: ArrayLike, y_error: ArrayLike | None
) -> tuple[Array, Array, Array | None]:
    """x (n, columns), y, and the error bars."""
    points, values, *errors = as_floats(x, y, *([] if y_error is None else [y_error]))
    points = as_points(points)
    if not len(points):
        raise ValueError("x is empty. For no observations, give at least one point with NaN in y.")
    if values.shape != points.shape[:1]:
        raise ValueError(
            f"x has {len(points)} points, so y must be ({len(points)},); got {values.shape}. "
            + ("Use jax.vmap for a batch." if values.ndim > 1 else "NaN marks a missing point.")
        )
    if errors and errors[0].shape not in ((), values.shape):
        raise ValueError(
            f"y_error must be one number or have the shape of y; got {errors[0].shape}."
        )
    return points, values, errors[0] if errors else None


def mean_at(mean: Mean, x: Array) -> Array | float:
    """A process's mean at points (n, columns). A function is given (n,) if there is one column."""
    if mean is None:
        return 0.0
    given = mean(x[:, 0] if x.shape[1] == 1 else x) if callable(mean) else mean
    values = jnp.asarray(given, x.dtype)
    if values.shape not in ((), (len(x),) * callable(mean)):
        raise ValueError(
            "The mean is one number, or a function that gives one for each point of x; for "
            f"{len(x)} points, got {'one that gives' if callable(mean) else 'an array of'} shape "
            f"{values.shape}."
        )
    return values


def as_observed(x: Array, y: Array, y_error: Array | None) -> Points:
    """Missing points are moved onto one that is seen, so that their x can do no harm."""
    seen = ~jnp.isnan(y)
    errors = jnp.where(seen, jnp.zeros_like(y) if y_error is None else y_error, 0)
    return Points.of(jnp.where(seen[:, None], x, jnp.nan_to_num(x[seen.argmax()])), y, errors**2)


def as_covariance(tree: Kernel, params: Params, x: Array) -> Covariance:
    """For points like x (n, columns)."""
    return Covariance.of(tree, as_params(tree, params, x.shape[1], x.dtype), x.shape[1])


def as_params(tree: Kernel, params: Params, columns: int, dtype: DTypeLike) -> Params:
    """Refuses arrays that are not this tree's, which JAX would broadcast or clamp in silence."""
    if not isinstance(params, Params):
        raise TypeError(f"Give the parameters as Params, as init_params does; got {params!r}.")
    check_columns(tree, columns)
    variances, noise = (jnp.asarray(a, dtype) for a in (params.variances, params.noise_variance))
    factors = tuple({k: jnp.asarray(v, dtype) for k, v in f.items()} for f in params.factors)
    if variances.shape != (len(tree.terms),) or noise.ndim:
        raise ValueError(
            f"{tree} takes variances of shape ({len(tree.terms)},), one for each term, and one "
            f"noise_variance; got shapes {variances.shape} and {noise.shape}. Use jax.vmap for a "
            "batch."
        )
    wanted = [sorted(name for name, _ in leaf.kind.parameters) for leaf in tree.leaves]
    if (given := [sorted(factor) for factor in factors]) != wanted:
        raise ValueError(
            f"{tree} takes a dict of parameters for each of {tree.leaves}, in that order, with the "
            f"keys {wanted}; got {given}. Start from init_params."
        )
    for leaf, factor in zip(tree.leaves, factors, strict=True):
        for name, value in factor.items():
            if value.shape not in ((), (leaf.width(columns),)):
                raise ValueError(
                    f"The {name} of {leaf} is one number, or one for each column that it reads "
                    f"({leaf.width(columns)}); got shape {value.shape}."
                )
    return Params(variances, factors, noise)


def as_floats(*arrays: ArrayLike) -> list[Array]:
    """x and whatever goes with it, in their common floating-point type."""
    # Lists and pandas objects become arrays. Numbers stay weakly typed, as JAX has them.
    given = [a if isinstance(a, Array | float) else _array(a) for a in arrays]
    x, dtype = given[0], jnp.result_type(float, *given)
    dtype = jnp.promote_types(dtype, jnp.float32)  # No solver has the digits to work in less.
    if isinstance(x, np.ndarray) and x.size > 1 and x.dtype != dtype:
        exact = x.astype(float)
        rounding, spacing = np.ptp(exact.astype(dtype) - exact, 0), np.ptp(exact, 0) / len(exact)
        if np.any(rounding > 0.01 * spacing):
            raise ValueError(
                f"x is too far from 0 for {dtype} to keep its spacing. Subtract an origin from x, "
                "or enable jax_enable_x64."
            )
    return [jnp.asarray(a, dtype) for a in given]


def as_points(x: Array) -> Array:
    if x.ndim > 2:
        raise ValueError(f"x must be (n,) or (n, P); got {x.shape}. Use jax.vmap for a batch.")
    return x if x.ndim == 2 else x.reshape(-1, 1)


def is_traced(*values: object) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))


def _array(values: ArrayLike) -> np.ndarray | Array:
    return jnp.asarray(values) if is_traced(values) else np.asarray(values)
