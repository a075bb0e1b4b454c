"""A tree and its parameters, to covariances."""

import math
from collections.abc import Mapping
from typing import Any

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxcomp._grammar import Kernel, Leaf
from jaxcomp._params import Params, check_columns


def gram(tree: Kernel, params: Params, x1: ArrayLike, x2: ArrayLike | None = None) -> Array:
    """The covariance of the function between x1 (n,) or (n, P) and x2, without the noise."""
    params, a, b = as_floats(params, x1, x1 if x2 is None else x2)
    a, b = as_points(a), as_points(b)
    if a.shape[1] != b.shape[1]:
        raise ValueError(f"x1 has {a.shape[1]} columns and x2 has {b.shape[1]}. They must match.")
    return sum(term_values(tree, params, a[:, None], b[None]), jnp.zeros((), a.dtype))


def as_floats(params: Params, *data: Any) -> tuple[Any, ...]:
    """The parameters and the data, in the data's floating-point type."""
    arrays = [None if a is None else jnp.asarray(a) for a in data]
    dtype = jnp.result_type(float, *(a for a in arrays if a is not None))
    params = params._replace(variances=jnp.asarray(params.variances))
    return jax.tree.map(lambda a: jnp.asarray(a, dtype), (params, *arrays))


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
    check_columns(tree, a.shape[-1])
    chex.assert_shape(
        params.variances, (len(tree.terms),), custom_message=f"Give {tree} a variance per term."
    )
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
