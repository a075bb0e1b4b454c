"""The lattice solver: dense, on a grid that may have gaps or repeats, from tables of lags."""

from functools import partial

import jax.numpy as jnp
from jax import Array, lax

from jaxcomp._kernels.covariance import Covariance
from jaxcomp._kernels.tables import Tables, can_tabulate, tabulate
from jaxcomp._solvers.cholesky import CholeskySolver, Rooted, cached_lanes, sum_by_lag
from jaxcomp._solvers.interface import Case, Cost, Points
from jaxcomp._solvers.phased import Derivatives
from jaxcomp._support.compiler import matmul

Tabulated = tuple[Tables, Tables | None, Array]  # C, its derivatives, and the groups in use


class Lattice(CholeskySolver[Tabulated]):
    name = "lattice"
    needs_grid = True

    def suited(self, case: Case) -> "Lattice | None":
        return self if case.cells > 0 and can_tabulate(case.layout) else None

    def cost(self, case: Case) -> Cost:
        n, layout = case.n, case.layout
        tables = 16 * case.cells * layout.parameters * layout.groups
        return Cost(
            bytes=8 * (n * n * (6 + 2 * layout.groups) + 2 * n * case.cells + tables),
            lanes=cached_lanes(case),
            matrix_free=False,
            flops=(3 * n**2, 2 * n**3 / 3, 2 * n**2, n**3 / 3 + 6 * n**2),
        )

    def gram(self, covariance: Covariance, points: Points, directions: Array | None) -> Tabulated:
        assert points.lags is not None
        used = covariance.structure.groups.any(1)
        return *tabulate(covariance, points.x[:, 0], points.lags, directions), used

    def matrix(self, gram: Tabulated, points: Points) -> Array:
        tables, seen, place = gram[0], points.seen, _range(len(points.seen))
        # The envelopes do the masking, which is twice as fast as a mask of the matrix.
        envelopes = [
            jnp.where(seen, e, 0) for e in (jnp.ones_like(tables.noise), *tables.envelopes)
        ]
        pairs = zip(envelopes, tables.lags, strict=True)
        first, *rest = (e[:, None] * e * _spread(table, points.cells) for e, table in pairs)
        noise = jnp.where(seen, tables.noise + points.known_noise, 1)
        return sum(rest, first) + jnp.where(place[:, None] == place, noise, 0)

    def differentiate(self, gram: Tabulated, solution: Rooted, points: Points) -> Derivatives:
        (tables, slopes, used), alpha, cells = gram, solution.alpha, points.cells
        assert slopes is not None
        sensitivity, size = solution.sensitivity(points.seen), tables.lags.shape[1]

        def add(group: int, gradient: Array, rows: Array) -> Derivatives:
            moves = slopes.lags[:, group]
            if not group:
                gradient += matmul(moves, sum_by_lag(sensitivity, cells, size))
                return Derivatives(gradient, rows + _times(moves, alpha, cells))
            envelope, shifts = tables.envelopes[group - 1], slopes.envelopes[:, group - 1]
            part, weighted = _spread(tables.lags[group], cells), envelope * alpha
            sums = sum_by_lag(sensitivity * envelope[:, None] * envelope, cells, size)
            along = 2 * matmul(sensitivity * part, envelope)
            inner = _times(moves, weighted, cells) + matmul(shifts * alpha, part)
            return Derivatives(
                gradient + matmul(moves, sums) + matmul(shifts, along),
                rows + envelope * inner + shifts * matmul(part, weighted),
            )

        total = Derivatives(matmul(slopes.noise, jnp.diagonal(sensitivity)), slopes.noise * alpha)
        # A lane on its own skips the groups that its tree leaves empty.
        for group, wanted in enumerate(used):
            total = lax.cond(wanted, partial(add, group), Derivatives, *total)
        return total


def _spread(table: Array, cells: Array | None) -> Array:
    """A table as an (n, n) matrix."""
    if cells is None:
        n = len(table)
        mirrored = jnp.concatenate([table[:0:-1], table])
        return _windows(mirrored, n - 1 - _range(n), n)
    lags = jnp.abs(cells[:, None] - cells)
    return table.at[lags].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _times(tables: Array, v: Array, cells: Array | None) -> Array:
    """T v for the T of each table: lag k meets the values k cells before and after."""
    size = tables.shape[1]
    line = v if cells is None else jnp.zeros(size, v.dtype).at[cells].add(v)
    line = jnp.pad(jnp.stack([line, line[::-1]]), ((0, 0), (0, size)))
    places = _range(size) if cells is None else cells
    around = _windows(line[0], places, size) + _windows(line[1], size - 1 - places, size)
    return matmul(around, jnp.where(_range(size) == 0, 0.5 * tables, tables).T).T


def _range(n: int) -> Array:
    return jnp.arange(n, dtype=jnp.int32)


def _windows(line: Array, starts: Array, size: int) -> Array:
    """line[start : start + size] for each start: rows are copied whole, not entry by entry."""
    numbers = lax.GatherDimensionNumbers((1,), (), (0,))
    return lax.gather(line, starts[:, None], numbers, (size,), mode="promise_in_bounds")
