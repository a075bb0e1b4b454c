"""What every solver takes and gives. C is the covariance of the observations, and α = C⁻¹y."""

import math
from typing import Literal, NamedTuple, Protocol

import jax.numpy as jnp
from jax import Array

from jaxcomp._grammar.trees import Kernel
from jaxcomp._kernels.layout import Layout
from jaxcomp._support.numerics import Either

# What the answer is for: to try starts on a subsample, to find an optimum, or to be reported.
Care = Literal["subsample", "descend", "report"]
# Of an evaluation with derivatives, in order.
Phase = Literal["gram", "cholesky", "solves", "gradient"]


class Case(NamedTuple):
    """What is known of a problem before it is traced, which is what the chooser goes by."""

    tree: Kernel
    layout: Layout
    n: int
    cells: int = 0  # n on a full grid, more on one with gaps or repeats, 0 off any grid
    float32: bool = False
    even_noise: bool = True  # Error bars are all alike, and missing points only pad the end.
    serial: bool = True  # The device can take n steps one after another without idling.
    whitens: bool = False  # The caller needs `Solution.whiten`, or `Lags` with weights.
    exact: bool = True  # No kernel may be approximated, however closely.
    care: Care = "report"
    cpu: bool | None = None  # Whether it runs on one; None if that is only known at lowering.


class Points(NamedTuple):
    """Observations, in the units of the covariance."""

    x: Array  # (n, columns)
    y: Array  # (n,), 0 where it is missing
    seen: Array
    known_noise: Array  # (n,)
    lags: Array | None = None  # (cells,): on a grid, the distance of each cell from the first
    cells: Array | None = None  # (n,): each point's cell, unless the grid is full
    live: Array | bool = True  # If not, nothing will be made of the answer, and it may be skipped.
    basis: Array | None = None  # (p, n): B, whose product BᵀB is a part of C

    @classmethod
    def of(cls, x: Array, y: Array, known_noise: Array) -> "Points":
        """From y with NaN where it is missing."""
        seen = ~jnp.isnan(y)
        return cls(x, jnp.where(seen, y, 0), seen, known_noise)

    @property
    def sides(self) -> Array:
        """y and then any basis columns, as rows with 0 at the missing points."""
        if self.basis is None:
            return self.y[None]
        return jnp.vstack([self.y, jnp.where(self.seen, self.basis, 0)])

    @property
    def n(self) -> Array:
        return self.seen.sum(dtype=self.y.dtype)


class Score(NamedTuple):
    """The two parts of the likelihood that depend on C."""

    quadratic: Array  # yᵀα
    log_det: Array

    def log_likelihood(self, n: Array) -> Array:
        return -0.5 * (self.quadratic + self.log_det + n * math.log(2 * math.pi))


class Lags(NamedTuple):
    """How to sum C⁻¹ by lag, with its rows and columns times `weights`."""

    weights: Array  # (n,)
    cells: Array | None  # (n,): each point's place on a grid; None for 0 to n − 1
    size: int  # lags


class Evaluated(NamedTuple):
    """The score, and what else was asked for, or None. V has a row (∂C) α for each direction."""

    score: Score
    alpha: Either = None
    gradient: Either = None  # (P,): of the log likelihood
    pull: Either = None  # (P,): V α, which is twice the data's half of the gradient
    information: Either = None  # (P, P): V C⁻¹ Vᵀ, of which the curvature is made
    lag_sums: Either = None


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


class Cost(NamedTuple):
    """Of one lane."""

    bytes: int  # an upper estimate of its working memory in float64
    lanes: int  # how many a CPU core should take at once
    matrix_free: bool  # It never holds n × n numbers, so XLA vectorises lanes well.
    flops: tuple[float, float, float, float]  # the textbook count of each `Phase`
