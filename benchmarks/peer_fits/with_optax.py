"""What the JAX peers share: Adam under `jit`, with the starts under `vmap`."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

from peer_fits import box, random_starts, rates


def prepare(log_likelihood, tree, x, y, starts, steps):
    jax.config.update("jax_enable_x64", True)
    (lower, upper), rate, adam = box(tree, x)[0], rates(tree), optax.adam(1.0)

    def descend(x, y, theta):
        def step(carry, _):
            theta, state = carry
            value, gradient = jax.value_and_grad(log_likelihood, 1)(tree, theta, x, y)
            updates, state = adam.update(-gradient, state)
            return (jnp.clip(theta + rate * updates, lower, upper), state), value

        return jnp.nanmax(jax.lax.scan(step, (theta, adam.init(theta)), length=steps)[1])

    def fit(*series):
        # On a CPU one series at a time is fastest, since its matrices stay in the cache.
        width = None if jax.default_backend() == "cpu" else len(x)
        each = jax.vmap(descend, (None, None, 0))
        return jax.lax.map(lambda one: jnp.nanmax(each(*one)), series, batch_size=width)

    args = (x, y, random_starts(tree, x, starts))
    compiled = jax.jit(fit).lower(*args).compile()
    return lambda: np.asarray(compiled(*args))
