"""The public `Prior`: what it states, with the draws and the density that follow."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcomp._data.series import Frame, Heights
from jaxcomp._fitting.coordinates import to_theta, to_values
from jaxcomp._fitting.limits import FOLLOWS, HELD, Limits, PriorTable
from jaxcomp._gp.arguments import as_params
from jaxcomp._grammar.parsing import as_tree
from jaxcomp._grammar.trees import Kernel
from jaxcomp._kernels.params import Params, check_columns, index_of
from jaxcomp._kernels.prior import Numbers, Stated, as_data, filled

_SPACING = 1e-3  # It bounds a fit, and has no bearing on a pinned prior.


class Prior(Stated):
    """What you believe before the data, for `prior=`. The default priors fill in the rest.

    It is a pytree of its numbers. In the pure functions they may be traced, and so learned.

    Args:
        parameters: by name ("period", "RBF.lengthscale", "variance", "noise_variance"), a number
            that fixes it, a pair of bounds, or the text "lognormal(median, sd of the log)" or,
            for an offset or a location, "normal(mean, sd)". All are in the data's units. A
            distribution may also be a tuple, such as ("lognormal", 12, 0.1).
        trees: how probable each tree is, relative to one that is not listed, which has 1. Give
            "*" to set that for all the others.
        leaves: a rule of the grammar. Each base kernel in a tree multiplies its probability by
            this number, or by the one given for its name.
        products: and each * multiplies it by this.
        span: (low, high) of x, or such a pair for each column. The default priors are then for this
            range, whatever points have been seen.
        scale: likewise, the standard deviation of y.

    Examples:
        >>> bias = jc.Prior({"period": "lognormal(12, 0.1)"}, trees={"LIN+PER": 4}, leaves=0.5)
        >>> bias.probability("LIN+PER") / bias.probability("RBF")
        2.0
    """

    def pinned(self, span: Sequence[float], scale: float) -> "Prior":
        """The same beliefs, for a task with this range of x and this size of y.

        Returns:
            A new `Prior`. A `span` or a `scale` that this one states is kept.

        Examples:
            >>> jc.Prior(leaves=0.5, scale=2).pinned((0, 10), 1.5)
            Prior(leaves={'*': 0.5}, span=(0.0, 10.0), scale=2.0)
        """
        pins: dict[str, Any] = {"span": span, "scale": scale}
        return Prior(**pins | self._plain())

    def sample(self, key: Array, tree: Kernel | str) -> Params:
        """One draw of a tree's parameters. It needs a `span` and a `scale`.

        Returns:
            `Params` in the data's units. For many, map it over keys with `jax.vmap`.

        Examples:
            >>> prior = jc.Prior({"period": (2, 3)}, span=(0, 10), scale=1.5)
            >>> print(2 <= prior.sample(jax.random.key(0), PER).factors[0]["period"] <= 3)
            True
        """
        return _sample(*self._pinned(tree), key)

    def log_density(self, tree: Kernel | str, params: Params) -> Array:
        """The log density of a tree's parameters, in their own units. It needs the same two.

        Returns:
            A scalar, which is −inf outside the bounds. Fixed parameters do not count.

        Examples:
            >>> prior = jc.Prior(span=(0, 10), scale=1.5)
            >>> params = jc.Params([1.0], ({"lengthscale": 2.0},), noise_variance=0.1)
            >>> print(f"{prior.log_density(RBF, params):.1f}")
            -2.7
        """
        priors, numbers = self._pinned(tree)
        own = as_params(priors.trees[0], params, priors.columns, numbers[0].dtype)
        return _log_density(priors, numbers, own)

    def _pinned(self, tree: Kernel | str) -> tuple[PriorTable, Numbers]:
        if not self.span or self.scale is None:
            raise ValueError(
                "With no points to go by, a Prior needs the range of x and the size of y, as in "
                "Prior(span=(0, 10), scale=1.5)."
            )
        dtype = jnp.result_type(float)
        _, form, numbers = as_data(self, dtype)
        check_columns(tree := as_tree(tree), len(self.span))
        priors = PriorTable(
            trees=(tree,),
            columns=len(self.span),
            stated=form,
            float32=dtype == jnp.float32,
            prior=True,
            proper=True,
        )
        return priors, numbers


jax.tree_util.register_pytree_node(Prior, lambda prior: prior._flat, filled)  # type: ignore[arg-type]
NO_BIASES = Prior()


def pinned_table(
    priors: PriorTable, numbers: Numbers, codes: Sequence[int] | None = None
) -> tuple[Array, Frame, Array]:
    """The limits of a prior that has a span and a scale, and the units that they are in."""
    frame, scale = priors.frame(numbers), filled(priors.stated, numbers).scale
    assert frame is not None
    assert scale is not None
    frame = Frame(*(jnp.broadcast_to(part, priors.columns) for part in frame))
    # Variances are measured in a unit that stands still, so that a derivative in the scale is one
    # of the prior alone.
    heights = Heights(0 * scale, 2 ** jnp.round(jnp.log2(scale)), jnp.zeros((), int))
    spacing = jnp.full(priors.columns, _SPACING, scale.dtype)
    return priors.table(spacing, frame, heights, numbers, codes), frame, heights.scale


def _own_limits(priors: PriorTable, numbers: Numbers) -> tuple[Limits, Frame, Array]:
    """The same for each parameter of its one tree."""
    codes, places = np.unique(priors.codes(priors.trees[0]), return_inverse=True)
    table, frame, unit = pinned_table(priors, numbers, codes.tolist())
    return Limits(*table[places].T).about(0.0), frame, unit


@partial(jax.jit, static_argnums=0)
def _sample(priors: PriorTable, numbers: Numbers, key: Array) -> Params:
    (tree,), (limits, frame, unit) = priors.trees, _own_limits(priors, numbers)
    index, codes = index_of(tree, priors.columns), priors.codes(tree)
    theta = limits.quantile(jax.random.uniform(key, codes.shape, unit.dtype))
    theta = jnp.where(codes == HELD, index.neutral.astype(unit.dtype), theta)
    return index.unflatten(
        to_values(tree, theta[np.int32(index.leaders)], frame, unit, priors.float32)
    )


@partial(jax.jit, static_argnums=0)
def _log_density(priors: PriorTable, numbers: Numbers, params: Params) -> Array:
    (tree,), (limits, frame, unit) = priors.trees, _own_limits(priors, numbers)
    index, codes = index_of(tree, priors.columns), priors.codes(tree)
    free = (codes > FOLLOWS) & (limits.least < limits.most)

    def encoded(values: Array) -> Array:
        return to_theta(tree, values, frame, unit, priors.float32)

    theta = encoded(values := index.flatten(params))
    # Each θ depends on its own value, and on those of a few that do not depend on it in turn.
    slopes = abs(jnp.diagonal(jax.jacfwd(encoded)(values)))
    density = limits.log_density(theta, free) + jnp.sum(jnp.log(jnp.where(free, slopes, 1)))
    return jnp.where(jnp.all(~free | limits.holds(theta)), density, -jnp.inf)
