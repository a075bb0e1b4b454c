"""A batch of any size as chunks: padded tables of standard series that share compilations."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from typing import NamedTuple

import jax
import numpy as np
import optax

from jaxcomp._data.series import (
    EXACT,
    SHORT,
    Data,
    Frame,
    Heights,
    Series,
    extent_of,
    scale_heights,
    sorting,
    standardise,
)
from jaxcomp._data.transform import no_edges
from jaxcomp._fitting import coordinates, periods
from jaxcomp._fitting.limits import Limits, PriorTable, Rule
from jaxcomp._fitting.model import WHOLE, Problem
from jaxcomp._fitting.plan import Family, Setting, families
from jaxcomp._fitting.schedule import relatives
from jaxcomp._grammar.parsing import parse
from jaxcomp._grammar.trees import Kernel
from jaxcomp._kernels.base import COMPOSITIONS, ROUGH, SPECTRAL_MIXTURES, WN
from jaxcomp._kernels.layout import Layout, enclosing, pack
from jaxcomp._kernels.params import index_of
from jaxcomp._kernels.roles import PERIOD
from jaxcomp._records.fits import Settings
from jaxcomp._runtime import devices
from jaxcomp._search.clock import Clock
from jaxcomp._search.space import judges, seeds, space_of
from jaxcomp._solvers.chooser import choose
from jaxcomp._support.numerics import Pytree, power_of_two, slices

_BUCKETS = (16, 32, 64, 104, 152, 224, 320, 448, 576, 768, WHOLE)
_SERIES_BYTES = 1 << 16  # That a step holds for each tree of a series, besides its lanes at work.
_USUAL = (*COMPOSITIONS, *SPECTRAL_MIXTURES, *ROUGH)
_SURVEYED = 1 << 18  # Points that are surveyed at once.


class Shape(NamedTuple):
    """What series must have in common to share programs."""

    n: int
    cells: int  # n on a full grid, more on one with gaps or repeats, 0 off any grid


class Job(NamedTuple):
    """What is fitted to every chunk."""

    trees: tuple[Kernel, ...]  # the candidates, unless the settings are those of `discover`
    settings: Settings
    columns: int
    optimizer: optax.GradientTransformation | None = None

    @property
    def priors(self) -> PriorTable:
        return _priors(self.trees * (self.settings.method == "search"), self.settings, self.columns)

    def layout(self, tree: Kernel) -> Layout:
        """One that other jobs of the same kind share."""
        if self.settings.method == "discover":
            return space_of(self.settings.kernels, self.settings.max_depth, self.columns).layout
        return _families(self.trees, self.columns)[tree].layout(self.columns, shared=True)

    def program(self, tree: Kernel) -> tuple[Layout, tuple[Kernel, ...]]:
        """The layout of a search for a listed tree, and the trees whose program that shares."""
        if self.settings.method == "search":
            return self.layout(tree), _families(self.trees, self.columns)[tree].standard
        space = space_of(self.settings.kernels, self.settings.max_depth, self.columns)
        like = tuple(relatives([WN, *seeds(space), *judges(space)]))
        return enclosing(like, self.columns), like


@lru_cache(maxsize=256)
def _priors(trees: tuple[Kernel, ...], settings: Settings, columns: int) -> PriorTable:
    return PriorTable(
        trees=trees or tuple(map(parse, settings.kernels)),
        columns=columns,
        stated=settings.stated,
        float32=settings.dtype == "float32",
        prior=settings.prior,
        proper=settings.criterion == "evidence",
        centred=settings.center,
    )


@lru_cache(maxsize=256)
def _families(trees: tuple[Kernel, ...], columns: int) -> dict[Kernel, Family]:
    """Those of the trees' relatives too."""
    found = families(trees, columns)
    related = {tree: family for family in found for tree in relatives(family.trees)}
    return related | {tree: family for family in found for tree in family.trees}


@dataclass(frozen=True, eq=False, kw_only=True)
class Chunk:
    """Some series of a job, in standard form."""

    job: Job
    places: np.ndarray  # in the whole batch
    data: Data
    series: Series[np.ndarray]
    heights: Heights[np.ndarray]
    shape: Shape
    capacity: int  # the number of series that programs take
    edges: np.ndarray  # With `outliers`, how `series` reads the data: see `Data.read_as`.
    outliers: np.ndarray
    fast: np.ndarray  # which series have a cycle below their usual gap
    clock: Clock = field(default_factory=Clock)

    @property
    def rows(self) -> np.ndarray:
        return np.arange(len(self.places))

    @property
    def settings(self) -> Settings:
        return self.job.settings

    @property
    def columns(self) -> int:
        return self.job.columns

    @property
    def near_grid(self) -> bool:
        """Whether some series is near its grid, and not on it."""
        return bool(np.any(self.series.grid.found & (self.series.grid.deviation > EXACT)))

    @cached_property
    def table(self) -> np.ndarray:
        """Of each series' limits."""
        return self.job.priors.table(self.series.grid.spacing, self.series.frame, self.heights)

    @cached_property
    def setting(self) -> Setting:
        (n, cells), known, priors = self.shape, self.series.known_noise, self.job.priors
        uneven = ((known != known[:, :1]) & ~np.isnan(self.series.y)).any() or self.outliers.any()
        bands = periods.bands(n, cells)
        # A list with no cycle takes the usual bands, and so shares its program with other lists.
        codes = priors.cycle_codes or (priors.rules[Rule(PERIOD, 0)],)
        fastest = self.table[:, codes, 1, None] * extent_of(self.series.x)[:, None]
        return Setting(
            priors,
            n,
            cells,
            even_noise=not uneven,
            cpu=devices.on_a_cpu(),
            off_grid=self.near_grid,
            bands=tuple(bands[k] for k in np.unique(periods.narrowest(bands, fastest))),
            batch=self.capacity // jax.local_device_count(),
            level=bool(self.series.level.any()),
            optimizer=self.job.optimizer,
            seed=self.settings.seed,
        )

    def layout(self, tree: Kernel) -> Layout:
        """The one in which a tree's likelihoods are computed."""
        return enclosing(self._together, 1) if self._together else self.job.layout(tree)

    def program(self, tree: Kernel) -> tuple[Layout, tuple[Kernel, ...]]:
        """See `Job.program`."""
        return (self.layout(tree), self._together) if self._together else self.job.program(tree)

    @cached_property
    def _together(self) -> tuple[Kernel, ...]:
        """The trees of one program for all families, where compiling is most of the cost.

        The native core spends nothing on the sockets of a layout that a tree leaves empty.
        """
        if self.settings.method != "search" or self.columns > 1 or self.setting.batch > 4:
            return ()
        others = [tree for tree in self.job.trees if pack(enclosing(_USUAL, 1), tree) is None]
        like = tuple(dict.fromkeys([*_USUAL, *relatives(others)]))
        cases = (self.setting.case(tree, enclosing(like, 1)) for tree in like)
        native = all(choose(case).name == "native" for case in cases)
        return like if native and len(others) < len(self.job.trees) else ()

    @cached_property
    def problems(self) -> Problem:
        """The series as programs take them."""
        return self.padded(Problem(self.series, self.table, np.zeros(len(self.places), bool)))

    def padded(self, arrays: Pytree) -> Pytree:
        """Arrays (series, ...) in the job's dtype, with the first series again as padding."""
        rows = np.where(np.arange(self.capacity) < len(self.places), range(self.capacity), 0)
        dtype = self.settings.dtype
        return jax.tree.map(
            lambda a: a[rows].astype(dtype if a.dtype.kind == "f" else a.dtype), arrays
        )

    def revised(self, rows: np.ndarray, edges: np.ndarray, outliers: np.ndarray) -> "Chunk":
        """Some of its series, read another way. Outliers leave holes, so the shape stays."""
        data, n = self.data.rows(rows), self.shape.n
        _, y, errors = data.read_as(edges).without(outliers)[:3]
        errors = np.where(np.isnan(y), 0, 0 if errors is None else errors)
        y, errors = (np.take_along_axis(a, sorting(data.x, data.y), 1) for a in (y, errors))
        y, known_noise, heights = scale_heights(y, errors, self.settings.center)
        series = jax.tree.map(lambda a: a[rows], self.series)
        series = series._replace(y=_resized(y, n, np.nan), known_noise=_resized(known_noise, n, 0))
        return replace(
            self,
            places=self.places[rows],
            data=data,
            series=series,
            heights=heights,
            edges=edges,
            outliers=outliers,
            fast=self.fast[rows],
        )

    def with_basis(self, basis: np.ndarray | None) -> "Chunk":
        """These columns are (series, n, p), in the order of the data."""
        if basis is None:
            return self
        ordered = np.take_along_axis(basis, sorting(*self.data[:2])[..., None], 1).mT
        series = self.series._replace(basis=ordered.take(range(self.shape.n), 2, mode="clip"))
        return replace(self, data=self.data._replace(basis=basis), series=series)

    def under(self, settings: Settings) -> "Chunk":
        series = self.series._replace(level=np.full(len(self.places), _level(settings)))
        return replace(self, job=self.job._replace(settings=settings), series=series)

    def unsorted(self, rows: np.ndarray, flags: np.ndarray) -> np.ndarray:
        """Flags of the standard points of some series, in the order of the data."""
        order = sorting(*self.data.rows(rows)[:2])
        return np.take_along_axis(_resized(flags, order.shape[1], False), order.argsort(1), 1)

    def limits(self, tree: Kernel, rows: np.ndarray) -> Limits:
        """Each (series, P)."""
        return Limits(*np.moveaxis(self.table[rows[:, None], self.job.priors.codes(tree)], -1, 0))

    def within_limits(
        self, tree: Kernel, rows: np.ndarray, theta: np.ndarray, moves: np.ndarray
    ) -> np.ndarray:
        """θ (series, 1, P) after each of the moves, as far as its bounds allow."""
        leaders = index_of(tree, self.columns).leaders
        lower, upper, cap = (part[:, None, leaders] for part in self.limits(tree, rows)[:3])
        # A fit that is far past a bound was made under another, at a finer spacing.
        lower = np.where(theta < lower - cap / 10, -np.inf, np.fmin(lower, theta))
        upper = np.where(theta > upper + cap / 10, np.inf, np.fmax(upper, theta))
        return np.clip(theta + moves, lower, upper)

    def to_values(self, tree: Kernel, rows: np.ndarray, theta: np.ndarray) -> np.ndarray:
        return coordinates.to_values(tree, theta, *self._units(rows))

    def to_theta(self, tree: Kernel, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
        return coordinates.to_theta(tree, values, *self._units(rows))

    def to_density(self, rows: np.ndarray | int, log_likelihood: np.ndarray) -> np.ndarray:
        """A log likelihood of standard y, in the data's units."""
        return log_likelihood - self.heights.n[rows] * np.log(self.heights.scale[rows])

    def _units(self, rows: np.ndarray) -> tuple[Frame, np.ndarray, bool]:
        frame = Frame(*(part[rows] for part in self.series.frame))
        return frame, self.heights.scale[rows], self.settings.dtype == "float32"


def _level(settings: Settings) -> float:
    return float(settings.criterion == "evidence" and settings.center)


def bucket(n: int) -> int:
    step = power_of_two(n) // 4
    return next((size for size in _BUCKETS if n <= size), 0) or -(-n // step) * step


def survey(data: Data, grids: bool = True) -> dict[Shape, np.ndarray]:
    """The rows of each shape. Series with no points have none."""
    counts, stretches = [], []
    for part in slices(len(data.y), max(1, _SURVEYED // data.y.shape[1])):
        series, (_, _, count) = standardise(*data.rows(part)[:3], center=False)
        grid = series.grid
        stretch = np.where(
            grid.full, 1, 2 << np.digitize(grid.cells[:, -1] / count.clip(1), (2, 4))
        )
        counts.append(count)
        stretches.append(np.where(grids & grid.found & (count > SHORT), stretch, 0))
    count, stretch = np.concatenate(counts), np.concatenate(stretches)
    lengths, which = np.unique(count, return_inverse=True)
    size = np.array([bucket(n) if n else 0 for n in lengths.tolist()], int)[which]
    groups: dict[Shape, np.ndarray] = {}
    for kind in np.unique(stretch):
        into, work = 0, partial(_work, full_grid=kind == 1)
        for n in np.unique(size[(stretch == kind) & (count > 0)])[::-1]:
            rows = np.flatnonzero((size == n) & (stretch == kind))
            # A few short series cost less to pad than a program of their own costs to compile.
            if not into or len(rows) * (work(into) - work(n)) > 1e8:
                into = int(n)
            shape = Shape(into, into * int(kind))
            groups[shape] = np.sort(np.concatenate([groups.get(shape, rows[:0]), rows]))
    return groups


def _work(n: int, full_grid: bool) -> int:
    """Roughly, of one likelihood."""
    return 20 * int(n) ** 2 if full_grid else int(n) ** 3


def portions(
    job: Job, groups: Mapping[Shape, np.ndarray]
) -> Iterator[tuple[Shape, int, np.ndarray]]:
    """The groups of a `survey`, cut to the sizes that programs take: shape, capacity and rows."""
    for shape, members in groups.items():
        sizes = devices.capacities(shape.n, _SERIES_BYTES * max(len(job.trees), 16) + 512 * shape.n)
        sizes = tuple(size * jax.local_device_count() for size in sizes)
        capacity = next((k for k in sizes if len(members) <= k), sizes[-1])
        if len(members):
            count = -(-len(members) // capacity)
            count = min(-(-count // devices.workers()) * devices.workers(), len(members))
            yield from ((shape, capacity, rows) for rows in np.array_split(members, count))


def chunk_of(job: Job, data: Data, shape: Shape, capacity: int, rows: np.ndarray) -> Chunk:
    own = data.rows(rows)
    series, heights = standardise(
        own.x, own.y, own.y_error, job.settings.center, job.priors.frame()
    )
    return Chunk(
        job=job,
        places=rows,
        data=own,
        series=_padded(series, shape.n)._replace(level=np.full(len(rows), _level(job.settings))),
        heights=heights,
        shape=shape,
        capacity=capacity,
        edges=no_edges(len(rows)),
        outliers=np.zeros(own.y.shape, bool),
        fast=np.zeros(len(rows), bool),
    ).with_basis(own.basis)


def cut(job: Job, data: Data, grids: bool = True) -> Iterator[Chunk]:
    """A batch as chunks, one at a time."""
    return (chunk_of(job, data, *portion) for portion in portions(job, survey(data, grids)))


def _padded(series: Series[np.ndarray], n: int) -> Series[np.ndarray]:
    x, cells = (a.take(range(n), 1, mode="clip") for a in (series.x, series.grid.cells))
    y, known_noise = _resized(series.y, n, np.nan), _resized(series.known_noise, n, 0)
    return series._replace(
        x=x, y=y, known_noise=known_noise, grid=series.grid._replace(cells=cells)
    )


def _resized(rows: np.ndarray, n: int, padding: float) -> np.ndarray:
    return np.pad(rows[:, :n], [(0, 0), (0, max(n - rows.shape[1], 0))], constant_values=padding)
