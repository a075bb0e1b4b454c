"""What the solvers in JAX share: an evaluation in four phases."""

from abc import abstractmethod
from typing import ClassVar, Generic, NamedTuple, Protocol, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxcomp._kernels.covariance import Covariance
from jaxcomp._solvers.basis import Regressed, Regression, score_of, with_alpha
from jaxcomp._solvers.conditioning import Conditioned
from jaxcomp._solvers.interface import Evaluated, Lags, Phase, Points, Score, Solution
from jaxcomp._solvers.solver import Solver
from jaxcomp._support.compiler import matmul
from jaxcomp._support.numerics import Pytree


class Summable(Solution, Protocol):
    def lag_sums(self, weights: Array, cells: Array | None, size: int) -> Array:
        """See `Lags`."""


class Derivatives(NamedTuple):
    """Along each of P directions in the parameters."""

    gradient: Array  # (P,): of the log likelihood
    rows: Array  # (P, n): (∂C) α


Gram = TypeVar("Gram")
Factor = TypeVar("Factor")
Solved = TypeVar("Solved", bound=Summable)


class Phased(Solver, Generic[Gram, Factor, Solved]):
    conditioned: ClassVar[type[Conditioned]] = Conditioned

    @abstractmethod
    def gram(self, covariance: Covariance, points: Points, directions: Array | None) -> Gram:
        """C in the solver's own form, with what it needs for derivatives along `directions`."""

    @abstractmethod
    def factorise(self, gram: Gram, points: Points) -> Factor: ...

    @abstractmethod
    def substitute(self, gram: Gram, factor: Factor, points: Points) -> Solved: ...

    @abstractmethod
    def differentiate(self, gram: Gram, solution: Solved, points: Points) -> Derivatives: ...

    def score(self, gram: Gram, points: Points) -> Score:
        solution = self._solved(gram, points)
        if points.basis is None:
            return solution.score
        return score_of(solution.information(points.sides), solution.score.log_det)

    def solve_basis(self, gram: Gram, solution: Solved, points: Points) -> Array:
        """The basis columns times C⁻¹."""
        return jax.vmap(lambda y: self._solved(gram, points._replace(y=y)).alpha)(points.sides[1:])

    def evaluate(
        self,
        covariance: Covariance,
        points: Points,
        directions: Array | None = None,
        *,
        curvature: bool = False,
        lags: Lags | None = None,
    ) -> Evaluated:
        with jax.named_scope("gram"):
            gram = self.gram(covariance, points, directions)
        if directions is None and lags is None:
            return Evaluated(self.score(gram, points))
        with jax.named_scope("cholesky"):
            factor = self.factorise(gram, points)
        with jax.named_scope("solves"):
            plain = self.substitute(gram, factor, points)
            solution = self._conditioned(covariance, gram, plain, points).solution
        found = Evaluated(solution.score, solution.alpha)
        if lags is not None:  # These only rank starts, and leave any basis out.
            found = found._replace(lag_sums=plain.lag_sums(*lags))
        if directions is None:
            return found

        def along(alpha: Array) -> Derivatives:
            return self.differentiate(gram, with_alpha(plain, alpha), points)

        with jax.named_scope("gradient"):
            gradient, rows = along(solution.alpha)
            rows = jnp.where(points.seen, rows, 0)
            # A basis takes its pulls off the inverse in the trace. In a long series their share of
            # the gradient is p/n, and not worth p more sweeps.
            if isinstance(solution, Regression) and not self.linear:
                moved = jax.vmap(along)(solution.pulls).rows
                gradient += 0.5 * jnp.sum(moved * solution.pulls[:, None], (0, 2))
        with jax.named_scope("curvature"):
            information = solution.information(rows) if curvature else None
        pull = matmul(rows, solution.alpha)
        return found._replace(gradient=gradient, pull=pull, information=information)

    def until(
        self, phase: Phase, covariance: Covariance, points: Points, directions: Array
    ) -> Pytree:
        if phase == "gradient":
            return self.evaluate(covariance, points, directions, curvature=True)
        gram = self.gram(covariance, points, directions)
        if phase == "gram":
            return gram
        factor = self.factorise(gram, points)
        return gram, factor if phase == "cholesky" else self.substitute(gram, factor, points)

    def condition(self, covariance: Covariance, points: Points) -> Conditioned:
        gram = self.gram(covariance, points, None)
        return self._conditioned(covariance, gram, self._solved(gram, points), points)

    def _solved(self, gram: Gram, points: Points) -> Solved:
        return self.substitute(gram, self.factorise(gram, points), points)

    def _conditioned(
        self, covariance: Covariance, gram: Gram, solution: Solved, points: Points
    ) -> Conditioned:
        """With any basis columns on top of a solution that has none."""
        plain = self.conditioned(covariance, points._replace(basis=None), solution)
        if points.basis is None:
            return plain
        solved = self.solve_basis(gram, solution, points)
        return Regressed(covariance, points, Regression.of(plain, points.sides[1:], solved))
