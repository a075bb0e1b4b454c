"""A tree with values for its parameters: the one thing that solvers are given."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcomp._grammar.trees import Kernel, Leaf
from jaxcomp._kernels.layout import Layout, Structure, alone
from jaxcomp._kernels.params import Params


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Covariance:
    """Its methods take points that broadcast, with their columns on the last axis."""

    layout: Layout = field(metadata={"static": True})
    structure: Structure  # NumPy for a tree that is known while tracing
    # The layout's flat vector in the units of the points, with 0 for an unused term. One more
    # value may follow: the prior variance of an unknown mean, which is thereby integrated out.
    values: Array

    @classmethod
    def of(cls, tree: Kernel, params: Params, columns: int) -> "Covariance":
        layout, structure = alone(tree, columns)
        return cls(layout, structure, layout.index.flatten(params))

    def at(self, values: Array) -> "Covariance":
        return replace(self, values=values)

    @property
    def params(self) -> Params:
        return self.layout.index.unflatten(self.values)

    @property
    def level(self) -> Array:
        """The variance of the mean."""
        return self.layout.index.level(self.values)

    @property
    def is_signal(self) -> Array:
        """For each term, False if it has WN in it: it then ties no two observations together."""
        return self.structure.groups.any(0)

    def leaf(self, socket: int, factor: Mapping[str, Array], a: Array, b: Array) -> Array:
        """One socket's covariance. WN is 1, since its terms are put on the diagonal."""
        leaf = self.layout.sockets[socket]
        if leaf.kind.white:
            return jnp.ones(jnp.broadcast_shapes(a.shape, b.shape)[:-1], a.dtype)
        if leaf.column is not None:
            a, b = (v[..., self.structure.columns[socket], None] for v in (a, b))
        return leaf_values(Leaf(leaf.kind), factor, a, b)

    def leaves(self, a: Array, b: Array) -> list[Array]:
        return [self.leaf(i, factor, a, b) for i, factor in enumerate(self.params.factors)]

    def terms(self, weights: Array, leaves: Sequence[Array]) -> list[Array]:
        """Each term's product of `leaves`, times its weight."""
        if self.layout.diagonal:
            return [weights[t] * leaf for t, leaf in enumerate(leaves)]
        factors = self.structure.factors
        return [
            reduce(jnp.multiply, map(_or_one, factors[t], leaves), weights[t])
            for t in range(self.layout.terms)
        ]

    def combine(self, leaves: Sequence[Array]) -> Array:
        """The covariance of the function, from `leaves`."""
        return sum(self.terms(self.params.variances * self.is_signal, leaves), self.level)

    def signal(self, a: Array, b: Array) -> Array:
        """The covariance of the function, without the noise."""
        return self.combine(self.leaves(a, b))

    def white(self, x: Array) -> Array:
        """The variance of the terms that are noise, at each point of x (n, columns)."""
        total = jnp.zeros(len(x), x.dtype)
        if not any(socket.kind.white for socket in self.layout.sockets):
            return total
        return sum(self.terms(self.params.variances * ~self.is_signal, self.leaves(x, x)), total)

    def noise(self, x: Array) -> Array:
        """The variance of an observation about the function."""
        return self.params.noise_variance + self.white(x)


def leaf_values(leaf: Leaf, factor: Mapping[str, Array], a: Array, b: Array) -> Array:
    """One base kernel between points that broadcast."""
    if leaf.column is not None:
        a, b = a[..., leaf.column, None], b[..., leaf.column, None]
    if leaf.kind.stationary and a.size:
        # Phases lose their digits far from the origin, and this kernel has no origin.
        origin = jax.lax.stop_gradient(a.reshape(-1, a.shape[-1])[0])
        origin = jnp.where(jnp.isfinite(origin), origin, 0)  # One bad point spoils no other.
        a, b = a - origin, b - origin
    each = [
        leaf.kind.covariance(
            a[..., c], b[..., c], **{k: v[c] if v.ndim else v for k, v in factor.items()}
        )
        for c in range(a.shape[-1])
    ]
    return sum(each[1:], each[0]) if leaf.kind.additive else math.prod(each[1:], start=each[0])


def _or_one(used: Array | np.bool_, value: Array) -> Array | int:
    if isinstance(used, np.bool_):
        return value if used else 1
    return jnp.where(used, value, 1)
