"""Derivatives of a posterior with its draws held fixed: only their weights move."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcomp._fitting.limits import PriorTable
from jaxcomp._grammar.bias import Place
from jaxcomp._posterior.proposals import Support
from jaxcomp._support.numerics import Pytree


def under(priors: PriorTable, support: Support, theta: Array) -> tuple[Array, Array]:
    """Draws (count, P) and their log prior density, both with derivatives in the prior's numbers.

    A stated bound takes the draws near it along, since a weight cannot follow a density's edge.
    """
    ends = [end for rule in priors.rules for end in (rule.bias.low, rule.bias.high)]
    if not any(isinstance(end, Place) for end in ends):
        return theta, support.limits.log_density(theta, support.free)
    limits, free = support.limits, support.free
    least, most = lax.stop_gradient((limits.least, limits.most))
    width, reach = jnp.where(free, most - least, 1), jnp.where(free, theta.std(0) + 1e-9, 1)

    def moved(theta: Array) -> Array:
        below, above = (jnp.where(free, gap, 0) for gap in (theta - least, most - theta))
        theta += (
            (limits.least - least) * jnp.exp(-below / reach) * jnp.where(free, above / width, 1)
        )
        return theta + (limits.most - most) * jnp.exp(-above / reach) * below / width

    theta, stretch = jax.jvp(moved, (theta,), (jnp.ones_like(theta),))
    return theta, limits.log_density(theta, free) + jnp.log(stretch).sum(-1)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def as_computed_by(function: Callable[..., Pytree], known: Pytree, *arguments: Pytree) -> Pytree:
    """`known`, which is `function(*arguments)`. That is called only for a derivative."""
    return _mapped_with(known, arguments)


@as_computed_by.defjvp
def _slope(function: Callable[..., Pytree], primals: Pytree, tangents: Pytree) -> Pytree:
    found, slopes = jax.jvp(function, primals[1:], tangents[1:])
    return _mapped_with(found, primals), slopes


def _mapped_with(arrays: Pytree, others: Pytree) -> Pytree:
    """The same arrays. JAX needs a function and its rule to agree on what a `vmap` has mapped."""
    never = sum(jnp.any(other) & False for other in jax.tree.leaves(others))
    return jax.tree.map(lambda array: array + jnp.asarray(never, array.dtype), arrays)
