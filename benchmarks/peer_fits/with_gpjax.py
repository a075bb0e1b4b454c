"""GPJax's marginal likelihood, with optax."""

from functools import partial

import gpjax
import jax.numpy as jnp

from peer_fits import compose, with_optax


class Line(gpjax.kernels.AbstractKernel):
    offset: jnp.ndarray

    def __init__(self, offset):
        self.offset = offset
        super().__init__()

    def __call__(self, x, y):
        return jnp.sum((x - self.offset) * (y - self.offset))


LEAVES = {
    "LIN": Line,
    "RBF": lambda s: gpjax.kernels.RBF(lengthscale=jnp.exp(s)),
    "PER": lambda p, s: gpjax.kernels.Periodic(lengthscale=jnp.exp(s) / 2, period=jnp.exp(p)),
}


def scale(variance, kernel):
    return kernel * gpjax.kernels.Constant(constant=jnp.exp(variance))


def log_likelihood(tree, theta, x, y):
    kernel = compose(tree, iter(theta[1:]), LEAVES, scale)
    prior = gpjax.gps.Prior(kernel=kernel, mean_function=gpjax.mean_functions.Zero())
    model = prior * gpjax.likelihoods.Gaussian(obs_stddev=jnp.exp(theta[0] / 2))
    return gpjax.objectives.conjugate_mll(model, gpjax.Dataset(x[:, None], y[:, None]))


prepare = partial(with_optax.prepare, log_likelihood)
