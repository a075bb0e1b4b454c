"""Some trees on one series, as a search sees them: what is compiled in, and what is data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import optax
from jax import Array
from jax import numpy as jnp

from jaxcomp._data.series import EXACT, Series
from jaxcomp._fitting import limits
from jaxcomp._fitting.limits import HELD, Limits, PriorTable
from jaxcomp._fitting.newton import damped_newton
from jaxcomp._fitting.objective import Objective
from jaxcomp._fitting.periods import Band
from jaxcomp._grammar.trees import Kernel
from jaxcomp._kernels.layout import Layout, pack
from jaxcomp._kernels.params import index_of
from jaxcomp._kernels.roles import ROLES
from jaxcomp._runtime.lanes import IDLE, Work
from jaxcomp._solvers.solver import Solver
from jaxcomp._support.numerics import Either, Pytree

WHOLE = 1024  # A longer series has its starts tried on a subsample,
SUBSAMPLE = 512  # of this many points.
ROLE_NUMBERS = {role: number for number, role in enumerate(ROLES.values())}


class Problem(NamedTuple):
    """A series, ready to be fitted."""

    series: Series
    table: Either  # of its limits: see `PriorTable`
    on_grid: Either = False  # whether the solvers that need a grid may take it: see `Model.view`


class Trees(NamedTuple):
    """Trees as data, each in a slot. Arrays are (slots, ...), and padded to the layout."""

    structure: Either  # its row in the layout
    codes: Either  # (P,): each parameter's row in the table of limits
    roles: Either  # (P,): see `ROLE_NUMBERS`; −1 for padding
    columns: Either  # (P,)
    solvers: Either  # (2,): its place among the model's solvers off a grid, and on one

    def solver(self, problem: Problem, live: Array) -> Array:
        """The choice of each of the lanes `live` (slots, lanes)."""
        own = jnp.where(problem.on_grid, self.solvers[:, 1], self.solvers[:, 0])
        return jnp.where(live, own[:, None], IDLE)


@dataclass(frozen=True, kw_only=True)
class Model:
    """All that is fixed when a program is compiled, besides its shapes."""

    layout: Layout
    solvers: tuple[Solver, ...]
    widths: tuple[int, ...]  # how many lanes each solver takes at once
    cells: int  # of the grid, for the solvers that need one
    subsample: bool = False  # whether it fits only a subsample of the series
    bands: tuple[Band, ...] = ()  # that a scan may cover
    entrants: int = 1 << 15  # the most trees that race in one step
    racers: int = 1  # the most starts of a tree that descend together
    optimizer: optax.GradientTransformation = damped_newton()  # noqa: RUF009

    def racing(self, racers: int) -> "Model":
        return replace(self, racers=racers)

    def view(self, problem: Problem, exact: Array | bool) -> Problem:
        """What is fitted. Unless it is to be exact, points near a grid are moved onto it."""
        series = _subsample(problem.series) if self.subsample else problem.series
        grid = series.grid
        moved = grid.found & ((grid.deviation <= EXACT) | jnp.logical_not(exact))
        x = jnp.where(moved, series.x[0] + grid.cells[:, None] * grid.spacing, series.x)
        held = grid.full if self.cells == len(x) else grid.cells[-1] < self.cells
        return Problem(series._replace(x=x), problem.table, moved & held)

    def objective(
        self, solver: Solver, live: Array | bool, problem: Problem, tree: Trees, theta: Array
    ) -> Objective:
        """Of one tree, for a descent that starts at θ."""
        series, structure = problem.series, self.layout.unpack(tree.structure)
        own = Limits(*problem.table[tree.codes].T)
        own = limits.from_start(self.layout, structure, series.grid.spacing, own, tree.codes, theta)
        cells = self.cells * solver.needs_grid
        return Objective(self.layout, solver, cells, structure, series, own, live)

    def works(self, function: Callable[..., Pytree], narrower: int = 1) -> list[Work]:
        """`function(model, solver, live, *operands)` by each solver, for `map_live`.

        A block of descents runs until its last lane ends, so those are better `narrower`.
        """
        return [
            Work(Bound(function, self, solver), max(width // narrower, 1))
            for solver, width in zip(self.solvers, self.widths, strict=True)
        ]


def _subsample(series: Series) -> Series:
    """Some points from all over the series, in the same units, so that θ means the same.

    The gaps between them are of all sizes, so that short and long cycles both show.
    """
    ends = np.append(0, np.cumsum(np.random.default_rng(0).random(SUBSAMPLE - 1) ** 8))
    spare = jnp.maximum(jnp.sum(~jnp.isnan(series.y)) - SUBSAMPLE, 0)
    picks = np.arange(SUBSAMPLE) + jnp.rint(spare * (ends / ends[-1])).astype(int)
    x, y, known_noise, cells = (a[picks] for a in (*series[:3], series.grid.cells))
    basis = None if series.basis is None else series.basis[:, picks]
    grid = series.grid._replace(cells=cells)
    return series._replace(x=x, y=y, known_noise=known_noise, grid=grid, basis=basis)


@dataclass(frozen=True, init=False)
class Bound:
    """A `partial` that equals its like, so that JAX traces it once."""

    function: Callable[..., Pytree]
    first: tuple[object, ...]

    def __init__(self, function: Callable[..., Pytree], *first: object) -> None:
        vars(self).update(function=function, first=first)

    def __call__(self, *rest: Pytree) -> Pytree:
        return self.function(*self.first, *rest)


def as_data(
    priors: PriorTable,
    layout: Layout,
    trees: Sequence[Kernel],
    solvers: Sequence[tuple[int, ...]],
    slots: int = 0,
) -> Trees:
    """With the first tree again in any slots that are spare."""
    rows = [(*_row(priors, layout, t), own) for t, own in zip(trees, solvers, strict=True)]
    rows += rows[:1] * (slots - len(rows))
    return Trees(*(np.array(part, np.int16) for part in zip(*rows, strict=True)))


@lru_cache(maxsize=1 << 16)
def _row(priors: PriorTable, layout: Layout, tree: Kernel) -> tuple[Either, ...]:
    entries = index_of(tree, layout.columns).entries
    spare = layout.parameters - len(entries)
    return (
        pack(layout, tree),
        np.array([*priors.codes(tree), *[HELD] * spare], np.int16),
        np.array([ROLE_NUMBERS[entry.role] for entry in entries] + [-1] * spare, np.int16),
        np.array([entry.column for entry in entries] + [0] * spare, np.int16),
    )
