"""What the solvers in JAX share: an evaluation in four phases."""

from abc import abstractmethod
from typing import Generic, NamedTuple, Protocol, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxcomp._kernels.covariance import Covariance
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
        return self.substitute(gram, self.factorise(gram, points), points).score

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
            solution = self.substitute(gram, factor, points)
        found = Evaluated(solution.score, solution.alpha)
        if lags is not None:
            found = found._replace(lag_sums=solution.lag_sums(*lags))
        if directions is None:
            return found
        with jax.named_scope("gradient"):
            gradient, rows = self.differentiate(gram, solution, points)
            rows = jnp.where(points.seen, rows, 0)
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
        solution = self.substitute(gram, self.factorise(gram, points), points)
        return Conditioned(covariance, points, solution)
