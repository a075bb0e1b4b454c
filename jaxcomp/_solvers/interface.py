"""What every solver takes and gives. C is the covariance of the observations, and α = C⁻¹y."""

import math
from abc import ABC, abstractmethod
from typing import ClassVar, Generic, Literal, NamedTuple, Protocol, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxcomp._grammar.trees import Kernel
from jaxcomp._kernels.covariance import Covariance
from jaxcomp._kernels.layout import Layout
from jaxcomp._support.numerics import power_of_two

# What the answer is for: to try starts on a sketch, to find an optimum, or to be reported.
Care = Literal["sketch", "descend", "report"]


class Case(NamedTuple):
    """What is known of a problem before it is traced, which is what the chooser goes by."""

    tree: Kernel
    layout: Layout
    n: int
    cells: int = 0  # n on a full grid, more on one with gaps or repeats, 0 off any grid
    float32: bool = False
    even_noise: bool = True  # Error bars are all alike, and missing points only pad the end.
    serial: bool = True  # The device can take n steps one after another without idling.
    whitens: bool = False  # The caller needs `Solution.whiten`, or weights in `lag_sums`.
    exact: bool = True  # No kernel may be approximated, however closely.
    care: Care = "report"


class Points(NamedTuple):
    """Observations, in the units of the covariance."""

    x: Array  # (n, columns)
    y: Array  # (n,), 0 where it is missing
    seen: Array
    known_noise: Array  # (n,)
    lags: Array | None = None  # (cells,): on a grid, the distance of each cell from the first
    cells: Array | None = None  # (n,): each point's cell, unless the grid is full

    @classmethod
    def of(cls, x: Array, y: Array, known_noise: Array) -> "Points":
        """From y with NaN where it is missing."""
        seen = ~jnp.isnan(y)
        return cls(x, jnp.where(seen, y, 0), seen, known_noise)

    @property
    def n(self) -> Array:
        return self.seen.sum(dtype=self.y.dtype)


class Score(NamedTuple):
    """The two parts of the likelihood that depend on C."""

    quadratic: Array  # yᵀα
    log_det: Array

    def log_likelihood(self, n: Array) -> Array:
        return -0.5 * (self.quadratic + self.log_det + n * math.log(2 * math.pi))


class Solution(Protocol):
    """C factorised and solved for y. Rows are (m, n), with 0 at the missing points."""

    @property
    def score(self) -> Score: ...

    @property
    def alpha(self) -> Array: ...

    def information(self, rows: Array) -> Array:
        """rows C⁻¹ rowsᵀ."""

    def whiten(self, rows: Array) -> Array:
        """rows L⁻ᵀ, where C = LLᵀ and L is lower triangular."""

    def lag_sums(self, weights: Array, cells: Array | None, size: int) -> Array:
        """The sum at each of `size` lags of C⁻¹, with its rows and columns times `weights`."""


class Derivatives(NamedTuple):
    """Along each of P directions in the parameters."""

    gradient: Array  # (P,): of the log likelihood
    rows: Array  # (P, n): (∂C) α, of which the curvature is made


Gram = TypeVar("Gram")
Factor = TypeVar("Factor")
Solved = TypeVar("Solved", bound=Solution)


class Solver(ABC, Generic[Gram, Factor, Solved]):
    """A solver states when it serves, and gives the four phases of an evaluation."""

    name: ClassVar[str]
    needs_grid: ClassVar[bool] = False
    matrix_free: ClassVar[bool] = False  # It never holds n × n numbers, so lanes vectorise well.

    @abstractmethod
    def serves(self, case: Case) -> bool: ...

    @abstractmethod
    def gram(self, covariance: Covariance, points: Points, directions: Array | None) -> Gram:
        """C in the solver's own form, with what it needs for derivatives along `directions`."""

    @abstractmethod
    def factorise(self, gram: Gram, points: Points) -> Factor: ...

    @abstractmethod
    def substitute(self, gram: Gram, factor: Factor, points: Points) -> Solved: ...

    @abstractmethod
    def differentiate(self, gram: Gram, solution: Solved, points: Points) -> Derivatives: ...

    @abstractmethod
    def lane_bytes(self, case: Case) -> int:
        """An upper estimate of the working memory of one lane in float64."""

    @abstractmethod
    def flops(self, n: int) -> tuple[float, float, float, float]:
        """The textbook count of each phase, whatever the code really does."""

    def suited(self, case: Case) -> "Solver":
        """This solver, with any settings of its own chosen for a case that it serves."""
        return self

    def holds(self, covariance: Covariance, points: Points) -> Array | None:
        """Whether it is as accurate as it should be at these values; None if it always is."""
        return None

    def cache_lanes(self, case: Case) -> int:
        """How many lanes a CPU core should take at once."""
        return min(16, power_of_two(8192 // case.n**2))

    def score(self, covariance: Covariance, points: Points) -> Score:
        return self.solve(covariance, points).score

    def solve(self, covariance: Covariance, points: Points) -> Solved:
        gram = self.gram(covariance, points, None)
        return self.substitute(gram, self.factorise(gram, points), points)

    def derivatives(
        self, covariance: Covariance, points: Points, directions: Array
    ) -> tuple[Solved, Derivatives]:
        """Each of the `directions` (P, values) may move any variances, and one leaf."""
        with jax.named_scope("gram"):
            gram = self.gram(covariance, points, directions)
        with jax.named_scope("cholesky"):
            factor = self.factorise(gram, points)
        with jax.named_scope("solves"):
            solution = self.substitute(gram, factor, points)
        with jax.named_scope("gradient"):
            return solution, self.differentiate(gram, solution, points)


def fold(one_sided: Array) -> Array:
    """From the sum of each upper diagonal of a symmetric matrix, the sum at each lag."""
    return jnp.where(jnp.arange(one_sided.shape[-1]) == 0, one_sided, 2 * one_sided)
