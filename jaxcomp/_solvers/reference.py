"""The reference solver: the dense one, with every derivative left to autodiff."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxcomp._solvers.cholesky import Rooted
from jaxcomp._solvers.dense import Dense, Pairs
from jaxcomp._solvers.interface import Points, Score
from jaxcomp._solvers.phased import Derivatives, Phased
from jaxcomp._support.compiler import matmul


class Reference(Dense):
    name = "reference"

    def score(self, gram: Pairs, points: Points) -> Score:
        """Unlike the other solvers', this can be differentiated, to any order."""
        return Phased.score(self, gram, points)

    def differentiate(self, gram: Pairs, solution: Rooted, points: Points) -> Derivatives:
        def matrix(values: Array) -> Array:
            return self.matrix(self.gram(gram.covariance.at(values), points, None), points)

        changes = jax.vmap(jax.linearize(matrix, gram.covariance.values)[1])(gram.directions)
        gradient = jnp.sum(changes * solution.sensitivity(points.seen), (1, 2))
        return Derivatives(gradient, matmul(changes, solution.alpha))
