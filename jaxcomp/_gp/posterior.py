"""Covariances, posteriors and samples, as pure functions.

A `mean` is zero, or a number, or a function of all the points x that gives one for each.
"""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxcomp._gp.arguments import (
    Mean,
    as_covariance,
    as_floats,
    as_observed,
    as_points,
    as_series,
    mean_at,
)
from jaxcomp._grammar.trees import Kernel
from jaxcomp._kernels.params import Params
from jaxcomp._solvers.chooser import EXACT_UP_TO, choose, choose_in_jax
from jaxcomp._solvers.conditioning import Conditioned, Posterior
from jaxcomp._solvers.interface import Case


def gram(tree: Kernel, params: Params, x1: ArrayLike, x2: ArrayLike | None = None) -> Array:
    """The covariance of the function between x1 (n,) or (n, P) and x2, without the noise.

    With no x2 it is that of observations at x1, so terms with WN in them are on its diagonal.

    Returns:
        A matrix with a row for each point of x1 and a column for each of x2.

    Examples:
        >>> params = jc.Params([2.0], ({"offset": 0.0},), noise_variance=0.25)
        >>> print(jc.gram(LIN, params, [1.0, 2.0]))
        [[2. 4.]
         [4. 8.]]
    """
    a, b = map(as_points, as_floats(x1, x1 if x2 is None else x2))
    covariance = as_covariance(tree, params, a)
    if a.shape[1] != b.shape[1]:
        raise ValueError(f"x1 has {a.shape[1]} columns and x2 has {b.shape[1]}. They must match.")
    matrix = covariance.signal(a[:, None], b[None])
    return matrix + jnp.diag(covariance.white(a)) if x2 is None else matrix


def posterior(
    tree: Kernel,
    params: Params,
    x: ArrayLike,
    y: ArrayLike,
    x_new: ArrayLike,
    *,
    y_error: ArrayLike | None = None,
    mean: Mean = None,
) -> Posterior:
    """The posterior at each point of ``x_new``, in memory linear in their number.

    The process's `mean` is zero, or a number, or a function of x.

    Returns:
        A `Posterior` of arrays (m,).

    Examples:
        >>> params = jc.Params([1.0], ({"lengthscale": 1.0},), noise_variance=0.25)
        >>> print(f"{jc.posterior(RBF, params, [0.0, 1.0], [1.0, 2.0], [0.5]).mean[0]:.2f}")
        1.43
    """
    known = condition(tree, params, x, y, y_error, mean=mean)
    found = known.predict(new := as_new_points(x_new, known.points.x))
    return found._replace(mean=found.mean + mean_at(mean, new))


def posterior_covariance(
    tree: Kernel,
    params: Params,
    x: ArrayLike,
    y: ArrayLike,
    x_new: ArrayLike,
    *,
    y_error: ArrayLike | None = None,
) -> Array:
    """The posterior covariance (m, m) of the function at ``x_new``, without the noise.

    Returns:
        A matrix whose diagonal is the `function_variance` of `posterior`.

    Examples:
        >>> params = jc.Params([1.0], ({"lengthscale": 1.0},), noise_variance=0.25)
        >>> jc.posterior_covariance(RBF, params, [0.0, 1.0], [1.0, 2.0], [2.0, 3.0]).shape
        (2, 2)
    """
    known = condition(tree, params, x, y, y_error)
    return known.joint(as_new_points(x_new, known.points.x))[1]


def sample_prior(
    key: Array,
    tree: Kernel,
    params: Params,
    x: ArrayLike,
    n_samples: int = 1,
    *,
    noisy: bool = False,
    mean: Mean = None,
) -> Array:
    """Draws (n_samples, n) of the function or, if ``noisy``, of observations.

    Returns:
        An array with one draw in each row.

    Examples:
        >>> params = jc.Params([1.0], ({"lengthscale": 1.0},), noise_variance=0.25)
        >>> jc.sample_prior(jax.random.key(0), RBF, params, [0.0, 1.0], n_samples=5).shape
        (5, 2)
    """
    points = as_points(*as_floats(x))
    covariance = as_covariance(tree, params, points)
    n, float32 = len(points), points.dtype != jnp.float64
    solver = choose_in_jax(
        Case(tree, covariance.layout, n, float32=float32, exact=n <= EXACT_UP_TO)
    )
    return mean_at(mean, points) + solver.draw(key, covariance, points, n_samples, noisy)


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
    mean: Mean = None,
) -> Array:
    """Draws (n_samples, m) of the function at ``x_new`` or, if ``noisy``, of new observations.

    Returns:
        An array with one draw in each row.

    Examples:
        >>> params = jc.Params([1.0], ({"lengthscale": 1.0},), noise_variance=0.25)
        >>> key, seen = jax.random.key(0), ([0.0, 1.0], [1.0, 2.0])
        >>> jc.sample_posterior(key, RBF, params, *seen, [2.0, 3.0], n_samples=5).shape
        (5, 2)
    """
    known = condition(tree, params, x, y, y_error, mean=mean)
    new = as_new_points(x_new, known.points.x)
    return mean_at(mean, new) + known.sample(key, new, n_samples, noisy)


def leave_one_out(
    tree: Kernel,
    params: Params,
    x: ArrayLike,
    y: ArrayLike,
    *,
    y_error: ArrayLike | None = None,
    mean: Mean = None,
) -> Posterior:
    """The posterior at each point given all the others; NaN at a missing point.

    Returns:
        A `Posterior` of arrays (n,).

    Examples:
        >>> params = jc.Params([1.0], ({"lengthscale": 1.0},), noise_variance=0.25)
        >>> print(np.round(jc.leave_one_out(RBF, params, [0.0, 1.0], [1.0, 2.0]).mean, 1))
        [1.  0.5]
    """
    known = condition(tree, params, x, y, y_error, mean=mean)
    found = known.leave_one_out()
    return found._replace(mean=found.mean + mean_at(mean, known.points.x))


def condition(
    tree: Kernel,
    params: Params,
    x: ArrayLike,
    y: ArrayLike,
    y_error: ArrayLike | None,
    level: float | None = None,
    mean: Mean = None,
    basis: Array | None = None,
) -> Conditioned:
    """With a `level`, the mean is unknown, and has that variance."""
    inputs, values, errors = as_series(x, y, y_error)
    points = as_observed(inputs, values - mean_at(mean, inputs), errors)
    covariance = as_covariance(tree, params, points.x)
    if level is not None:
        covariance = covariance.at(jnp.append(covariance.values, level))
    n, float32 = len(points.y), points.y.dtype != jnp.float64
    # A search's fits, which come with a level, are read by the solver that made them.
    exact = n <= EXACT_UP_TO and level is None
    case = Case(tree, covariance.layout, n, 0, float32, even_noise=False, whitens=True, exact=exact)
    return choose(case).condition(covariance, points._replace(basis=basis))


def as_new_points(x_new: ArrayLike, x: Array) -> Array:
    new, columns = jnp.asarray(x_new, x.dtype), x.shape[1]
    new = new[None] if new.shape == (columns,) else as_points(new)
    if new.shape[1] != columns:
        raise ValueError(f"x has {columns} columns and x_new has {new.shape[1]}. They must match.")
    return new
