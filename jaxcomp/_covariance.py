"""A tree and its parameters, to covariances."""

import math
import warnings
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxcomp._grammar import Kernel, Leaf
from jaxcomp._params import Params, check_params


def gram(tree: Kernel, params: Params, x1: ArrayLike, x2: ArrayLike | None = None) -> Array:
    """The covariance of the function between x1 (n,) or (n, P) and x2, without the noise.

    With no x2 it is that of observations at x1, so terms with WN in them are on its diagonal.
    """
    params, a, b = as_floats(params, x1, x1 if x2 is None else x2)
    a, b = as_points(a), as_points(b)
    check_params(tree, params, a.shape[1])
    if a.shape[1] != b.shape[1]:
        raise ValueError(f"x1 has {a.shape[1]} columns and x2 has {b.shape[1]}. They must match.")
    matrix = signal(tree, params, a[:, None], b[None])
    if x2 is None and any(leaf.kind.white for leaf in tree.leaves):
        matrix += jnp.diag(noise(tree, params._replace(noise_variance=jnp.zeros((), a.dtype)), a))
    return matrix


def observations(
    tree: Kernel, params: Params, x: ArrayLike, y: ArrayLike, y_error: ArrayLike | None
) -> tuple[Params, Array, Array, Array | None]:
    """The arguments of a pure function, checked and in one dtype, with x as (n, P)."""
    points, values, errors = as_series(x, y, y_error)
    params = _cast(params, values.dtype)
    check_params(tree, params, points.shape[1])
    return params, points, values, errors


def as_series(
    x: ArrayLike, y: ArrayLike, y_error: ArrayLike | None
) -> tuple[Array, Array, Array | None]:
    points, values, errors = _floats(x, y, y_error)
    points = as_points(points)
    if values.shape != points.shape[:1]:
        raise ValueError(
            f"x has {len(points)} points, so y must be ({len(points)},); got {values.shape}. "
            "Use jax.vmap for a batch."
        )
    if errors is not None and errors.shape not in ((), values.shape):
        raise ValueError(f"y_error must be one number or have the shape of y; got {errors.shape}.")
    return points, values, errors


def as_floats(params: Params, x: Any, *others: Any) -> tuple[Any, ...]:
    """The parameters and the data, in the data's floating-point type."""
    arrays = _floats(x, *others)
    return _cast(params, arrays[0].dtype), *arrays


def _floats(x: Any, *others: Any) -> list[Any]:
    # Lists and pandas objects become arrays. Numbers stay weakly typed, as JAX has them.
    given = [a if a is None or isinstance(a, Array | float) else _array(a) for a in (x, *others)]
    dtype = jnp.result_type(float, *(a for a in given if a is not None))
    if isinstance(given[0], np.ndarray) and given[0].size > 1 and given[0].dtype != dtype:
        exact = given[0].astype(float)
        rounding, step = np.ptp(exact.astype(dtype) - exact, 0), np.ptp(exact, 0) / len(exact)
        if np.any(rounding > 0.01 * step):
            warnings.warn(
                f"x is too far from 0 for {dtype} to keep its spacing. Subtract an origin from x, "
                "or enable jax_enable_x64.",
                stacklevel=2,
            )
    return [None if a is None else jnp.asarray(a, dtype) for a in given]


def _array(values: Any) -> Any:
    traced = any(isinstance(leaf, Array) for leaf in jax.tree.leaves(values))
    return jnp.asarray(values) if traced else np.asarray(values)


def _cast(params: Params, dtype: Any) -> Params:
    if not isinstance(params, Params):
        raise TypeError(f"Give the parameters as Params, as init_params does; got {params!r}.")
    factors = tuple({k: jnp.asarray(v, dtype) for k, v in f.items()} for f in params.factors)
    return Params(
        jnp.asarray(params.variances, dtype), factors, jnp.asarray(params.noise_variance, dtype)
    )


def as_points(x: Array) -> Array:
    if x.ndim > 2:
        raise ValueError(f"x must be (n,) or (n, P); got {x.shape}. Use jax.vmap for a batch.")
    return x if x.ndim == 2 else x.reshape(-1, 1)


def leaf_values(leaf: Leaf, factor: Mapping[str, Array], a: Array, b: Array) -> Array:
    """One base kernel between points that broadcast, with their columns on the last axis."""
    if leaf.column is not None:
        a, b = a[..., leaf.column, None], b[..., leaf.column, None]
    if leaf.kind.stationary and a.size:
        # Phases lose their digits far from the origin, and this kernel has no origin.
        origin = jax.lax.stop_gradient(a.reshape(-1, a.shape[-1])[0])
        a, b = a - origin, b - origin
    each = [
        leaf.kind.covariance(
            a[..., c], b[..., c], **{k: v[c] if v.ndim else v for k, v in factor.items()}
        )
        for c in range(a.shape[-1])
    ]
    return sum(each[1:], each[0]) if leaf.kind.additive else math.prod(each[1:], start=each[0])


def term_values(tree: Kernel, params: Params, a: Array, b: Array) -> list[Array]:
    """Each additive term's covariance between points that broadcast."""
    pairs = zip(tree.leaves, params.factors, strict=True)
    leaves = [leaf_values(leaf, factor, a, b) for leaf, factor in pairs]
    return [
        math.prod((leaves[i] for i in term), start=params.variances[t])
        for t, term in enumerate(tree.terms)
    ]


def is_white(tree: Kernel, term: tuple[int, ...]) -> bool:
    """A term with WN in it is noise: it ties no two observations together."""
    return any(tree.leaves[i].kind.white for i in term)


def signal(tree: Kernel, params: Params, a: Array, b: Array) -> Array:
    """The covariance of the function alone, between points that broadcast."""
    terms = zip(tree.terms, term_values(tree, params, a, b), strict=True)
    zero = jnp.zeros(jnp.broadcast_shapes(a.shape, b.shape)[:-1], a.dtype)
    return sum((value for term, value in terms if not is_white(tree, term)), zero)


def noise(tree: Kernel, params: Params, x: Array, y_error: Array | None = None) -> Array:
    """The variance of an observation about the function, at each point of x (n, P)."""
    total = jnp.broadcast_to(params.noise_variance, x.shape[:1])
    if any(leaf.kind.white for leaf in tree.leaves):
        terms = zip(tree.terms, term_values(tree, params, x, x), strict=True)
        total = sum((value for term, value in terms if is_white(tree, term)), total)
    return total if y_error is None else total + y_error**2
