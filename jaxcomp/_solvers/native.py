"""The native core as a solver. It takes each lane by the Toeplitz, lattice or dense method."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcomp._kernels.covariance import Covariance
from jaxcomp._kernels.layout import Layout
from jaxcomp._native import call, library
from jaxcomp._solvers.conditioning import Conditioned
from jaxcomp._solvers.dense import Dense
from jaxcomp._solvers.interface import Case, Cost, Evaluated, Lags, Phase, Points, Score
from jaxcomp._solvers.solver import Solver
from jaxcomp._support.compiler import matmul
from jaxcomp._support.numerics import Either, Pytree

_LONGEST = 1024  # Past this LAPACK's Cholesky factorisation is the faster.
_MOST_PRODUCTS = 64  # That a term may become, since a line is a sum over the columns of x.
_Output = TypeVar("_Output")


@dataclass(frozen=True)
class Native(Solver):
    name = "native"
    elsewhere: Solver | None = None  # takes its place if the program is lowered for another device
    fastest: call.Method = "toeplitz"  # the fastest method that it may take

    def suited(self, case: Case) -> "Native | None":
        layout = case.layout
        built_in = all(not socket.kind.custom for socket in layout.sockets)
        lines = sum(s.kind.additive and s.column is None for s in layout.sockets)
        products = layout.columns**lines
        suits = built_in and products <= _MOST_PRODUCTS and 0 < case.n <= _LONGEST
        if not (suits and case.cpu is not False and library.build()):
            return None
        return replace(self, elsewhere=None) if case.cpu else self

    def cost(self, case: Case) -> Cost:
        n, p = case.n, case.layout.parameters
        flops = {
            "toeplitz": (40 * n, 4 * n**2, 2 * n**2, (3 + 3 * p) * n**2),
            "lattice": (2 * n**2, n**3 / 3, n**3 / 3, n**3 / 3 + 5 * p * n**2),
            "dense": (20 * n**2, n**3 / 3, n**3 / 3, n**3 / 3 + (20 + 5 * p) * n**2),
        }
        # The n² is for the rows that callers have it whiten.
        return Cost(8 * n * (4 * n + 64 * p), 128 if n <= 256 else 8, True, flops[self.fastest])

    def evaluate(
        self,
        covariance: Covariance,
        points: Points,
        directions: Array | None = None,
        *,
        curvature: bool = False,
        lags: Lags | None = None,
    ) -> Evaluated:
        def natively() -> Evaluated:
            solved = directions is not None or lags is not None
            found = self.call(
                covariance, points, call.Request(solved, directions, curvature, lags=lags)
            )
            pull, trace = found.slopes
            return Evaluated(
                Score(*found.score),
                alpha=found.alpha if solved else None,
                gradient=None if directions is None else (pull - trace) / 2,
                pull=None if directions is None else pull,
                information=found.information if curvature else None,
                lag_sums=None if lags is None else found.lag_sums,
            )

        return self.on_a_cpu(
            natively,
            lambda other: other.evaluate(
                covariance, points, directions, curvature=curvature, lags=lags
            ),
        )

    def until(
        self, phase: Phase, covariance: Covariance, points: Points, directions: Array
    ) -> Pytree:
        requests = {
            "gram": call.Request(gram_only=True),
            "cholesky": call.Request(),
            "solves": call.Request(alpha=True),
            "gradient": call.Request(alpha=True, directions=directions, information=True),
        }
        return self.call(covariance, points, requests[phase])

    def condition(self, covariance: Covariance, points: Points) -> Conditioned:
        return Conditioned(covariance, points, _Deferred(self, covariance, points))

    def call(self, covariance: Covariance, points: Points, request: call.Request) -> call.Results:
        if points.basis is not None and request.directions is not None:
            still = [(0, 0), (0, len(points.basis))]
            request = request._replace(directions=jnp.pad(request.directions, still))
        return call.evaluate(lane_of(covariance, points), request, self.fastest)

    def on_a_cpu(
        self, natively: Callable[[], _Output], otherwise: Callable[[Solver], _Output]
    ) -> _Output:
        if self.elsewhere is None:
            return natively()
        return lax.platform_dependent(cpu=natively, default=partial(otherwise, self.elsewhere))


class _Deferred(NamedTuple):
    """A `Solution` that factorises again for each question, so no matrix leaves the core."""

    solver: Native
    covariance: Covariance
    points: Points

    @property
    def score(self) -> Score:
        return _solved(*self, None)[0]

    @property
    def alpha(self) -> Array:
        return _solved(*self, None)[1]

    def whiten(self, rows: Array) -> Array:
        return _solved(*self, jnp.atleast_2d(rows))[1].reshape(rows.shape)

    def information(self, rows: Array) -> Array:
        white = self.whiten(rows)
        return matmul(white, white.T)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _solved(
    solver: Native, covariance: Covariance, points: Points, rows: Array | None
) -> tuple[Score, Array]:
    """The score, with the whitened rows or, if there are none, with α."""

    def natively() -> tuple[Score, Array]:
        found = solver.call(covariance, points, call.Request(alpha=rows is None, rows=rows))
        return Score(*found.score), found.alpha if rows is None else found.whitened

    return solver.on_a_cpu(natively, lambda _: _solved_in_jax(covariance, points, rows))


def _solved_in_jax(
    covariance: Covariance, points: Points, rows: Array | None
) -> tuple[Score, Array]:
    solution = Dense().condition(covariance, points).solution
    return solution.score, solution.alpha if rows is None else solution.whiten(rows)


@_solved.defjvp
def _differentiated(solver: Native, primals: Pytree, tangents: Pytree) -> Pytree:
    return jax.jvp(_solved_in_jax, primals, tangents)


def lane_of(covariance: Covariance, points: Points) -> call.Lane:
    layout, values = covariance.layout, covariance.values
    leaves = _leaves(layout)
    if any(socket.column is not None for socket in layout.sockets):
        columns = jnp.where(leaves[:, 1] < 0, -1, covariance.structure.columns)
        leaves = jnp.asarray(leaves).at[:, 1].set(columns.astype(jnp.int32))
    # An unknown mean is a basis column of ones.
    basis: Either = np.ones((len(values) - len(layout.index), len(points.y)), values.dtype)
    if points.basis is not None:  # Spare columns get no variance, and so cost nothing.
        basis = jnp.vstack([basis, points.basis])
        values = jnp.append(values, points.basis.any(1).astype(values.dtype))
    return call.Lane(points.live, leaves, covariance.structure.factors, values, *points[:4], basis)


def _leaves(layout: Layout) -> Array | np.ndarray:
    """See `call.Lane`. A socket that reads one column is given column 0."""
    rows = [
        (
            call.KINDS.index(socket.kind.name),
            -1 if socket.column is None else 0,
            min(layout.index.of(leaves=[i]), default=0),
        )
        for i, socket in enumerate(layout.sockets)
    ]
    return np.array(rows, np.int32)
