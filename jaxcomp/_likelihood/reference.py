"""The likelihood written plainly, for autodiff to differentiate. Tests and benchmarks use it."""

import jax.numpy as jnp
from jax import Array

from jaxcomp._covariance import noise, signal
from jaxcomp._grammar import Kernel
from jaxcomp._likelihood import dense
from jaxcomp._likelihood.common import Score
from jaxcomp._params import Params


def matrix(tree: Kernel, params: Params, x: Array, seen: Array, y_error: Array | None) -> Array:
    """The covariance of the observations at x (n, P)."""
    if y_error is not None:
        y_error = jnp.where(seen, y_error, 0)
    function = signal(tree, params, x[:, None], x[None])
    return dense.assemble(function, noise(tree, params, x, y_error), seen)


def log_likelihood(
    tree: Kernel, params: Params, x: Array, y: Array, y_error: Array | None = None
) -> Array:
    seen = ~jnp.isnan(y)
    lower = jnp.linalg.cholesky(matrix(tree, params, x, seen, y_error))
    white = dense.solve_lower(lower, jnp.where(seen, y, 0)[:, None])
    score = Score(jnp.sum(white**2), 2 * jnp.sum(jnp.log(jnp.diagonal(lower))))
    return score.log_likelihood(seen.sum(dtype=y.dtype))
