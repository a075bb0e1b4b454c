"""Posteriors and samples, as pure functions of a zero-mean process."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxcomp._covariance import as_floats, as_points, noise, observations, signal
from jaxcomp._grammar import Kernel
from jaxcomp._likelihood import dense, reference
from jaxcomp._likelihood.common import matmul
from jaxcomp._params import Params, check_params


class Posterior(NamedTuple):
    """The posterior at each of some points."""

    mean: Array
    function_variance: Array
    variance: Array  # of a new observation: the function's variance plus the noise


class Conditioned(NamedTuple):
    """The observations, factorised once for any number of predictions."""

    lower: Array  # the Cholesky factor of their covariance
    white: Array  # lower⁻¹ y
    seen: Array

    def explain(self, cross: Array) -> tuple[Array, Array]:
        """From a covariance (n, m) with new points, their mean and lower⁻¹ cross."""
        root = dense.solve_lower(self.lower, jnp.where(self.seen[:, None], cross, 0))
        return matmul(self.white, root), root

    def predict(self, cross: Array, prior_variance: Array, noise_variance: Array) -> Posterior:
        mean, root = self.explain(cross)
        variance = jnp.maximum(prior_variance - jnp.sum(root**2, 0), 0)
        return Posterior(mean, variance, variance + noise_variance)


def condition(matrix: Array, y: Array) -> Conditioned:
    """Condition on y, with NaN where missing, given the covariance from `dense.assemble`."""
    seen = ~jnp.isnan(y)
    lower = jnp.linalg.cholesky(matrix)
    return Conditioned(lower, dense.solve_lower(lower, jnp.where(seen, y, 0)[:, None])[:, 0], seen)


def posterior(
    tree: Kernel,
    params: Params,
    x: ArrayLike,
    y: ArrayLike,
    x_new: ArrayLike,
    *,
    y_error: ArrayLike | None = None,
) -> Posterior:
    """The posterior at each point of ``x_new``, in memory linear in their number."""
    params, new, cross, known = _prepare(tree, params, x, y, x_new, y_error)
    return known.predict(cross, signal(tree, params, new, new), noise(tree, params, new))


def posterior_covariance(
    tree: Kernel,
    params: Params,
    x: ArrayLike,
    y: ArrayLike,
    x_new: ArrayLike,
    *,
    y_error: ArrayLike | None = None,
) -> Array:
    """The posterior covariance (m, m) of the function at ``x_new``, without the noise."""
    return _joint(tree, *_prepare(tree, params, x, y, x_new, y_error))[1]


def sample_prior(
    key: Array,
    tree: Kernel,
    params: Params,
    x: ArrayLike,
    n_samples: int = 1,
    *,
    noisy: bool = False,
) -> Array:
    """Draws (n_samples, n) of the function or, if ``noisy``, of observations."""
    params, points = as_floats(params, x)
    points = as_points(points)
    check_params(tree, params, points.shape[1])
    covariance = signal(tree, params, points[:, None], points[None])
    return _draw(key, covariance, covariance, noisy * noise(tree, params, points), n_samples)


def sample_posterior(
    key: Array,
    tree: Kernel,
    params: Params,
    x: ArrayLike,
    y: ArrayLike,
    x_new: ArrayLike,
    n_samples: int = 1,
    *,
    y_error: ArrayLike | None = None,
    noisy: bool = False,
) -> Array:
    """Draws (n_samples, m) of the function at ``x_new`` or, if ``noisy``, of new observations."""
    params, new, cross, known = _prepare(tree, params, x, y, x_new, y_error)
    mean, covariance, prior = _joint(tree, params, new, cross, known)
    return mean + _draw(key, covariance, prior, noisy * noise(tree, params, new), n_samples)


def leave_one_out(
    tree: Kernel, params: Params, x: ArrayLike, y: ArrayLike, *, y_error: ArrayLike | None = None
) -> Posterior:
    """The posterior at each point given all the others; NaN at a missing point."""
    params, points, values, errors = observations(tree, params, x, y, y_error)
    known = condition(reference.matrix(tree, params, points, ~jnp.isnan(values), errors), values)
    alpha, root = known.explain(jnp.eye(len(values), dtype=values.dtype))
    # With P = C⁻¹, point i has mean y_i − α_i / P_ii and variance 1 / P_ii.
    variance = 1 / jnp.where(known.seen, jnp.sum(root**2, 0), 1)
    function = jnp.maximum(variance - noise(tree, params, points, errors), 0)
    parts = (values - alpha * variance, function, variance)
    return Posterior(*(jnp.where(known.seen, part, jnp.nan) for part in parts))


def _prepare(
    tree: Kernel,
    params: Params,
    x: ArrayLike,
    y: ArrayLike,
    x_new: ArrayLike,
    y_error: ArrayLike | None,
) -> tuple[Params, Array, Array, Conditioned]:
    params, points, values, errors = observations(tree, params, x, y, y_error)
    new, columns = jnp.asarray(x_new, points.dtype), points.shape[1]
    new = new[None] if new.shape == (columns,) else as_points(new)
    if new.shape[1] != columns:
        raise ValueError(f"x has {columns} columns and x_new has {new.shape[1]}. They must match.")
    known = condition(reference.matrix(tree, params, points, ~jnp.isnan(values), errors), values)
    return params, new, signal(tree, params, points[:, None], new[None]), known


def _joint(
    tree: Kernel, params: Params, new: Array, cross: Array, known: Conditioned
) -> tuple[Array, Array, Array]:
    mean, root = known.explain(cross)
    prior = signal(tree, params, new[:, None], new[None])
    return mean, prior - matmul(root.T, root), prior


def _draw(key: Array, covariance: Array, prior: Array, extra: Array, n_samples: int) -> Array:
    # Rounding error follows the prior's scale, however small the posterior has become.
    limits = jnp.finfo(covariance.dtype)
    rounding = 8 * limits.eps * jnp.trace(prior) + limits.tiny
    lower = jnp.linalg.cholesky(covariance + jnp.diag(extra + rounding))
    return matmul(jax.random.normal(key, (n_samples, len(lower)), lower.dtype), lower.T)
