"""tinygp, with optax."""

from functools import partial

import jax.numpy as jnp
from tinygp import GaussianProcess, kernels

from peer_fits import compose, with_optax

LEAVES = {
    "LIN": lambda c: kernels.Custom(lambda a, b: (a - c) * (b - c)),
    "RBF": lambda s: kernels.ExpSquared(jnp.exp(s)),
    "PER": lambda p, s: kernels.ExpSineSquared(jnp.exp(p), gamma=2 * jnp.exp(-2 * s)),
    "SM": lambda f, v: (
        kernels.ExpSquared(jnp.exp(-v / 2) / (2 * jnp.pi)) * kernels.Cosine(0.01 / f)
    ),
}


def log_likelihood(tree, theta, x, y):
    kernel = compose(tree, iter(theta[1:]), LEAVES, lambda v, k: jnp.exp(v) * k)
    return GaussianProcess(kernel, x, diag=jnp.exp(theta[0])).log_probability(y)


prepare = partial(with_optax.prepare, log_likelihood)
