"""Basis columns B on top of any solver's C: the covariance C + BᵀB, by Woodbury's identity.

Their coefficients are standard normal, and are thereby integrated out.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxcomp._solvers.conditioning import Conditioned
from jaxcomp._solvers.interface import Score
from jaxcomp._solvers.triangular import inverse_root, substituted
from jaxcomp._support.compiler import matmul


class Regression(NamedTuple):
    """A `Solution`. The inverse of the whole covariance is C⁻¹ − pullsᵀ pulls."""

    score: Score
    alpha: Array
    plain: Conditioned  # without the basis, on what the mean of the coefficients leaves of y
    coefficients: Array  # (p,): that mean
    root: Array  # (p, p): times its transpose, their posterior covariance
    columns: Array  # rootᵀ B
    pulls: Array  # those times C⁻¹

    @classmethod
    def of(cls, plain: Conditioned, basis: Array, solved: Array) -> "Regression":
        """From the basis and that times C⁻¹."""
        points, solution = plain.points, plain.solution
        root = inverse_root(jnp.eye(len(basis), dtype=basis.dtype) + matmul(basis, solved.T))
        coefficients = matmul(root, matmul(matmul(basis, solution.alpha), root))
        rest = points.y - matmul(coefficients, basis)
        alpha = solution.alpha - matmul(coefficients, solved)
        score = Score(
            jnp.sum(rest * alpha) + jnp.sum(coefficients**2),
            solution.score.log_det - 2 * jnp.sum(jnp.log(jnp.diagonal(root))),
        )
        plain = plain._replace(points=points._replace(y=rest), solution=with_alpha(solution, alpha))
        turned = matmul(root.T, basis), matmul(root.T, solved)
        return cls(score, alpha, plain, coefficients, root, *turned)

    def information(self, rows: Array) -> Array:
        along = matmul(rows, self.pulls.T)
        return self.plain.solution.information(rows) - matmul(along, along.T)

    def whiten(self, rows: Array) -> Array:
        """By Andrews' (1968) square root, which is triangular but for p directions."""
        white, columns = map(self.plain.solution.whiten, (rows, self.columns))
        lower = jnp.eye(len(columns), dtype=columns.dtype) + self.root.T
        damped = substituted(lower, columns)
        return white - matmul(matmul(white, columns.T), damped)


def score_of(products: Array, log_det: Array) -> Score:
    """From those of `Points.sides` with C⁻¹ between them, and log |C|."""
    root = inverse_root(jnp.eye(len(products) - 1, dtype=products.dtype) + products[1:, 1:])
    explained = jnp.sum(matmul(products[0, 1:], root) ** 2)
    return Score(products[0, 0] - explained, log_det - 2 * jnp.sum(jnp.log(jnp.diagonal(root))))


def with_alpha(solution: Any, alpha: Array) -> Any:
    return solution._replace(alpha=alpha)


class Regressed(Conditioned):
    """It answers through the plain process, and so takes linear time where that does."""

    solution: Regression

    def parts(self, new: Array) -> tuple[Array, Array]:
        means, variances = self._given_each(lambda plain: plain.parts(new))
        return means[0], variances + jnp.sum(means[1:] ** 2, 0)

    def sample(
        self, key: Array, new: Array, count: int, noisy: bool, basis: Array | None = None
    ) -> Array:
        solution, keys = self.solution, jax.random.split(key)
        effect, leverage = self._effects(self._given_each(lambda own: own._function(new))[0], basis)
        draws = jax.random.normal(keys[0], (count, len(leverage)), leverage.dtype)
        return solution.plain.sample(keys[1], new, count, noisy) + effect + matmul(draws, leverage)

    def _precisions(self) -> Array:
        return self.solution.plain._precisions() - jnp.sum(self.solution.pulls**2, 0)

    def _function(self, new: Array, basis: Array | None = None) -> tuple[Array, Array]:
        means, variance = self._given_each(lambda plain: plain._function(new))
        effect, leverage = self._effects(means, basis)
        return means[0] + effect, variance + jnp.sum(leverage**2, 0)

    def _given_each(
        self, question: Callable[[Conditioned], tuple[Array, Array]]
    ) -> tuple[Array, Array]:
        """The plain means, if y and then each column were observed, and their one variance."""
        plain = self.solution.plain

        def given(y: Array) -> tuple[Array, Array]:
            return question(plain._replace(points=plain.points._replace(y=y)))

        means, variances = jax.vmap(given)(jnp.vstack([plain.points.y, self.solution.columns]))
        return means, variances[0]

    def _effects(self, means: Array, basis: Array | None) -> tuple[Array | float, Array]:
        """What the columns add to the mean, and how each of p standard normals moves that."""
        if basis is None:
            return 0.0, -means[1:]
        solution = self.solution
        return matmul(solution.coefficients, basis), matmul(solution.root.T, basis) - means[1:]
