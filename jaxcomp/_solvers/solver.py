"""The one interface of all solvers, native or in JAX."""

from abc import ABC, abstractmethod
from typing import ClassVar

from jax import Array

from jaxcomp._kernels.covariance import Covariance
from jaxcomp._solvers.conditioning import Conditioned, draw
from jaxcomp._solvers.interface import Case, Cost, Evaluated, Lags, Phase, Points
from jaxcomp._support.numerics import Pytree


class Solver(ABC):
    name: ClassVar[str]
    needs_grid: ClassVar[bool] = False  # It reads `Points.lags` and `Points.cells`.
    linear: ClassVar[bool] = False  # Its time is proportional to n.

    @abstractmethod
    def suited(self, case: Case) -> "Solver | None":
        """This solver with any settings of its own, or None if it does not serve the case.

        One that approximates refuses a case with `exact`, and one whose solution cannot whiten
        refuses a case with `whitens`.
        """

    @abstractmethod
    def cost(self, case: Case) -> Cost:
        """The memory and lanes that size its blocks, and the operations that `bench` counts."""

    @abstractmethod
    def evaluate(
        self,
        covariance: Covariance,
        points: Points,
        directions: Array | None = None,
        *,
        curvature: bool = False,
        lags: Lags | None = None,
    ) -> Evaluated:
        """The score and, with `directions` or `lags`, α and what those ask for.

        Each of the `directions` (P, values) may move any variances, and one leaf.
        """

    @abstractmethod
    def until(
        self, phase: Phase, covariance: Covariance, points: Points, directions: Array
    ) -> Pytree:
        """For a benchmark: arrays that take the work of an evaluation up to the end of a phase."""

    @abstractmethod
    def condition(self, covariance: Covariance, points: Points) -> Conditioned:
        """The process given the points, which predicts and draws."""

    def draw(self, key: Array, covariance: Covariance, x: Array, count: int, noisy: bool) -> Array:
        """Draws (count, n) from the prior."""
        return draw(key, covariance, x, covariance.signal(x[:, None], x[None]), count, noisy)

    def holds(self, covariance: Covariance, points: Points) -> Array | None:
        """Whether it is as accurate as it should be at these values; None if it always is."""
        return None
