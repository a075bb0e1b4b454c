"""Runs tasks on a chunk of series: packs their lanes, picks their solvers, unpacks the results."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import wait
from functools import cached_property, lru_cache, reduce
from typing import NamedTuple, TypeVar

import jax
import numpy as np
import optax

from jaxcomp._data.series import Frame
from jaxcomp._fitting import coordinates, limits, periods
from jaxcomp._fitting.descent import Outcome
from jaxcomp._fitting.limits import Limits, Rulebook
from jaxcomp._fitting.newton import damped_newton
from jaxcomp._grammar.parsing import parse
from jaxcomp._grammar.trees import Kernel, Leaf
from jaxcomp._kernels.base import WN
from jaxcomp._kernels.layout import Layout, pack
from jaxcomp._kernels.params import index_of
from jaxcomp._kernels.roles import CYCLIC, PERIOD
from jaxcomp._records.fits import Settings
from jaxcomp._runtime import devices
from jaxcomp._runtime.queues import Program
from jaxcomp._search import programs
from jaxcomp._search.chunks import WHOLE, Chunk, Shape
from jaxcomp._search.clock import Clock
from jaxcomp._search.periodogram import no_peaks
from jaxcomp._search.programs import Budget, Lanes, Plan, Table
from jaxcomp._solvers.chooser import choose
from jaxcomp._solvers.interface import Case
from jaxcomp._solvers.solver import Solver
from jaxcomp._support.numerics import Pytree, power_of_two

Layouts = Mapping[Kernel, Layout] | Layout
_Output = TypeVar("_Output", bound=tuple)
_DENSE_SCAN = 224  # Up to here a dense scan costs less than compiling a second one.


class Task(NamedTuple):
    """One tree on some series, from some starts each. A start with a NaN in it is skipped."""

    tree: Kernel
    rows: np.ndarray  # (series,): in the chunk
    theta: np.ndarray  # (series, starts, P)
    held: Sequence[int] = ()  # parameters that stay where they start
    options: Budget | periods.Probe | Sequence[periods.Probe] = ()  # for all the starts, or each


class _Curved(NamedTuple):
    """All that a descent gives."""

    theta: np.ndarray
    loss: np.ndarray
    log_likelihood: np.ndarray
    converged: np.ndarray
    curvature: np.ndarray


class Runner:
    def __init__(
        self,
        chunk: Chunk,
        layouts: Layouts,
        settings: Settings,
        optimizer: optax.GradientTransformation | None = None,
        clock: Clock | None = None,
    ) -> None:
        self.clock, self.sketched = clock or Clock(), False
        self.chunk, self.layouts, self.settings = chunk, layouts, settings
        self.optimizer, self.hardware = optimizer, devices.hardware()
        self.rows, self.columns = np.arange(len(chunk.rows)), chunk.series.x.shape[-1]
        self.spacing, self.float32 = chunk.series.grid.spacing, settings.dtype == "float32"
        known, seen = chunk.series.known_noise, ~np.isnan(chunk.series.y)
        self.even_noise = not ((known != known[:, :1]) & seen).any() and not chunk.odd.any()
        self.level = settings.criterion == "evidence" and settings.center
        self.book = _rulebook(
            () if isinstance(layouts, Layout) else tuple(layouts), self.columns, settings
        )
        self._limits = self.book.table(self.spacing, chunk.series.frame, chunk.heights.scale)

    @cached_property
    def table(self) -> Table:
        series = self.chunk.table._replace(level=np.full(len(self.rows), float(self.level)))
        return self.upload(Table(series, self._limits))

    def limits(self, tree: Kernel, rows: np.ndarray) -> Limits:
        """Each (series, P)."""
        return Limits(*np.moveaxis(self._limits[rows[:, None], self.book.codes(tree)], -1, 0))

    def within_limits(
        self, tree: Kernel, rows: np.ndarray, theta: np.ndarray, moves: np.ndarray
    ) -> np.ndarray:
        """θ (series, 1, P) after each of the moves, as far as its bounds allow."""
        leaders = index_of(tree, self.columns).leaders
        lower, upper = (end[:, None, leaders] for end in self.limits(tree, rows)[:2])
        # A fit that is far past a bound was made under another, at a finer spacing.
        slack = self.limits(tree, rows).cap[:, None, leaders] / 10
        lower = np.where(theta < lower - slack, -np.inf, np.fmin(lower, theta))
        upper = np.where(theta > upper + slack, np.inf, np.fmax(upper, theta))
        return np.clip(theta + moves, lower, upper)

    def on(self, chunk: Chunk) -> "Runner":
        return Runner(chunk, self.layouts, self.settings, self.optimizer, self.clock)

    def revised(self, rows: np.ndarray, shift: np.ndarray, odd: np.ndarray) -> "Runner":
        return self.on(self.chunk.revised(rows, shift, odd, self.settings.center))

    def off_the_grid(self) -> "Runner":
        """A runner at the true x, where this one is at the nearest grid points."""
        return self.on(self.chunk._replace(shape=Shape(self.chunk.shape.n, 0)))

    @cached_property
    def scout(self) -> "Runner":
        """The runner that tries starts: this one or, for long series, one on a sketch of them."""
        if self.chunk.shape.n <= WHOLE or not all(map(self.is_linear, self.book.trees)):
            return self
        scout = self.on(self.chunk.sketch())
        scout.sketched = True
        return scout

    def is_linear(self, tree: Kernel) -> bool:
        """Whether the tree can be fitted in linear time."""
        return choose(self._case(tree)._replace(cells=0)).linear

    def upload(self, table: Pytree) -> Pytree:
        def padded(a: np.ndarray) -> np.ndarray:
            a = a.astype(self.settings.dtype) if a.dtype.kind == "f" else a
            blank = np.zeros((self.chunk.capacity - len(a), *a.shape[1:]), a.dtype)
            return np.concatenate([a, blank])

        return self.hardware.replicate(jax.tree.map(padded, table))

    def to_values(self, tree: Kernel, rows: np.ndarray, theta: np.ndarray) -> np.ndarray:
        return coordinates.to_values(tree, theta, *self._units(rows))

    def to_theta(self, tree: Kernel, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
        return coordinates.to_theta(tree, values, *self._units(rows))

    def probe(self, leaf: Leaf, column: int, angle: float = periods.FLAT) -> periods.Probe:
        """For a cycle like this leaf's along one column, within its limits."""
        index = index_of(leaf, self.columns)
        place = next(i for i in index.of(*CYCLIC) if index.entries[i].column == column)
        return periods.Probe(angle, not index.of(PERIOD), column, int(self.book.codes(leaf)[place]))

    def to_density(self, rows: np.ndarray | int, log_likelihood: np.ndarray) -> np.ndarray:
        """A log likelihood of standard y, in the data's units."""
        heights = self.chunk.heights
        return log_likelihood - heights.n[rows] * np.log(heights.scale[rows])

    def expect(self, trees: Collection[Kernel]) -> None:
        """Start compiling what it takes to fit these trees, on the cores that would be idle."""
        for function, chosen in ((programs.descend, self._optimizer), (programs.score, None)):
            for plan in dict.fromkeys(self.plan(tree, optimizer=chosen) for tree in trees):
                layout, options = plan.layout, len(Budget._fields) if chosen else 0
                sizes = sum(map(math.prod, layout.shapes)), *[layout.parameters] * 2, options
                kinds = "int16", "int16", self.settings.dtype, self.settings.dtype
                rest = (np.zeros((1, size), kind) for size, kind in zip(sizes, kinds, strict=True))
                lanes = Lanes(np.zeros(1, np.int32), *rest)
                with self.clock.aside():
                    self.program(function, plan).compiled(self.table, lanes)

    def score(self, tasks: Sequence[Task]) -> list[Outcome]:
        self.clock.affords(self.chunk.shape.n, count := _count(tasks))
        with self.clock.timing(self.chunk.shape.n, count):
            return self.run(programs.score, tasks, _unfitted)

    def descend(self, tasks: Sequence[Task], steps: int, tolerance: float) -> list[Outcome]:
        # Optimisers that know no curvature need many more steps.
        steps = steps if self.optimizer is None else 15 * steps
        # Each lane's last evaluation is for its evidence.
        times = self.clock.affords(self.chunk.shape.n, 2 * Clock.STEP * _count(tasks))
        budget = Budget(int(min(steps, 2 * times - 2)), tolerance)
        tasks = [task._replace(options=budget) for task in tasks]
        most = Clock.STEP * (int(budget.steps) + 1) * _count(tasks)
        with self.clock.timing(self.chunk.shape.n, most, at_most=True):
            ends = self.run(programs.descend, tasks, _unfitted, optimizer=self._optimizer)
        unfinished = any((np.isfinite(end.loss) & ~end.converged).any() for end in ends)
        self.clock.hurried |= bool(budget.steps < steps) and unfinished
        return ends

    def curvatures(self, tasks: Sequence[Task]) -> list[np.ndarray]:
        """Of the loss at each start, (series, starts, P, P)."""

        def blank(task: Task) -> _Curved:
            return _Curved._make([*_unfitted(task), np.full(task.theta.shape[-1:] * 2, np.nan)])

        tasks = [task._replace(options=Budget(steps=0, tolerance=0)) for task in tasks]
        with self.clock.timing(self.chunk.shape.n, Clock.STEP * _count(tasks)):
            ends = self.run(programs.descend, tasks, blank, optimizer=self._optimizer)
        return [end.curvature for end in ends]

    def scan(self, tasks: Sequence[Task]) -> list[periods.Peaks]:
        """Peaks (series, starts, peaks), with each task's θ as the background."""
        n, cells = self.chunk.shape
        reaches = np.array([2 * n, 8 * n, periods.REACH * n + 1])
        needs = np.searchsorted(reaches[:-1] - 1, 1 / self.spacing.min(1))
        sizes = np.full(len(needs), cells) if cells else reaches[needs]
        # Each series is scanned at its own size: one with a fast cycle must not slow the rest.
        found = [self._scan(tasks, sizes == size, int(size)) for size in np.unique(sizes)]
        peaks = [reduce(_either, parts) for parts in zip(*found, strict=True)]
        return peaks if self.chunk.fast is None else list(map(self._with_fast, tasks, peaks))

    def _scan(self, tasks: Sequence[Task], chosen: np.ndarray, size: int) -> list[periods.Peaks]:
        n, cells = self.chunk.shape
        tasks = [
            task._replace(theta=np.where(chosen[task.rows, None, None], task.theta, np.nan))
            for task in tasks
        ]
        self.clock.affords(n, _count(tasks) * Clock.STEP * size // n)

        def plan(task: Task) -> Plan:
            flat = np.all(periods.Probe(*np.asarray(task.options).T).angle == periods.FLAT)
            usual = self.plan(task.tree, whitens=not flat or n <= _DENSE_SCAN)
            width = power_of_two(usual.width * n // (8 * size))
            if self.hardware.cpu:  # Its spectra fill the cache, but the native core needs a bundle.
                width = max(usual.width // 8, 1) if usual.solver.name == "native" else 1
            return usual._replace(cells=cells, scan_size=size, width=width)

        return self._run(programs.scan, tasks, plan, lambda _: no_peaks())

    def _with_fast(self, task: Task, scanned: periods.Peaks) -> periods.Peaks:
        """With the periodogram's peaks too, unless the background has a cycle at one of them."""
        assert self.chunk.fast is not None
        fast = periods.Peaks(*(part[task.rows, None] for part in self.chunk.fast))
        rates = task.theta[..., index_of(task.tree, 1).of(*CYCLIC), None]
        taken = (abs(rates - fast.frequency[:, :, None]) < 1).any((2, 3))
        # The scan's gains are on a more generous scale, so the best peak is put ahead of them.
        with np.errstate(invalid="ignore"):
            lead = np.nan_to_num(scanned.gain[..., :1] + 1 - fast.gain[..., :1], posinf=0).clip(0)
        fast = fast._replace(gain=np.where(taken[..., None], -np.inf, fast.gain + lead))
        pairs = (np.broadcast_arrays(*pair) for pair in zip(scanned, fast, strict=True))
        both = [np.concatenate(pair, -1) for pair in pairs]
        order = np.argsort(-both[0], -1)[..., : periods.PEAKS]
        return periods.Peaks(*(np.take_along_axis(part, order, -1) for part in both))

    def plan(
        self,
        tree: Kernel,
        whitens: bool = False,
        solver: Solver | None = None,
        optimizer: optax.GradientTransformation | None = None,
    ) -> Plan:
        case = self._case(tree, whitens, descends=optimizer is not None)
        solver = solver or choose(case)
        cost = solver.cost(case)
        width = self.hardware.width(cost.lanes, cost.bytes, cost.matrix_free, self.chunk.capacity)
        return Plan(case.layout, solver, case.cells * solver.needs_grid, width, optimizer)

    def _case(self, tree: Kernel, whitens: bool = False, descends: bool = False) -> Case:
        # There the likelihoods are computed again when they are recorded.
        loose = self.level and self.chunk.shape.n > WHOLE
        return Case(
            tree,
            self.layouts if isinstance(self.layouts, Layout) else self.layouts[tree],
            *self.chunk.shape,
            float32=self.float32,
            even_noise=self.even_noise,
            serial=self.hardware.hides_latency(self.chunk.shape.n, self.chunk.capacity),
            whitens=whitens,
            exact=False,
            care="sketch" if self.sketched else "descend" if descends and loose else "report",
            cpu=self.hardware.cpu,
        )

    def program(self, function: Callable[..., Pytree], plan: Plan) -> Program:
        # A lane's output may be as long as the series, and a queue has room for all of them.
        long = self.chunk.shape.n > WHOLE
        capacity = 16 * plan.width if long else self.hardware.capacity(plan.width)
        need = plan.solver.cost(Case(WN, plan.layout, self.chunk.shape.n, plan.cells)).bytes
        return Program(function, plan, devices.hardware(need), capacity)

    def run(
        self,
        function: Callable[..., Pytree],
        tasks: Sequence[Task],
        blank: _Output | Callable[[Task], _Output],
        *,
        extra: np.ndarray | None = None,
        whitens: bool = False,
        optimizer: optax.GradientTransformation | None = None,
    ) -> list[_Output]:
        """For each task, the outputs (series, starts, ...), blank where a start was skipped."""

        def plan(task: Task) -> Plan:
            return self.plan(task.tree, whitens, optimizer=optimizer)

        return self._run(
            function, tasks, plan, blank if callable(blank) else lambda _: blank, extra
        )

    def _run(
        self,
        function: Callable[..., Pytree],
        tasks: Sequence[Task],
        plan_of: Callable[[Task], Plan],
        blank_of: Callable[[Task], _Output],
        extra: np.ndarray | None = None,
    ) -> list[_Output]:
        table = self.table._replace(extra=None if extra is None else self.upload(extra))
        live = [~np.isnan(task.theta).any(-1) for task in tasks]
        members = defaultdict(list)
        for i, task in enumerate(tasks):
            if live[i].any():
                members[plan_of(task)].append(i)
        queues = []
        for plan, group in members.items():
            parts = [self.lanes(plan.layout, tasks[i], live[i]) for i in group]
            lanes = Lanes(*map(np.concatenate, zip(*parts, strict=True)))
            queues.append((self.program(function, plan), lanes))
        # Every program is compiling, and then running, before any is waited for.
        with self.clock.aside():
            wait([program.compiled(table, lanes) for program, lanes in queues])
        pending = [program.start(table, lanes) for program, lanes in queues]
        results = []
        for task, mask in zip(tasks, live, strict=True):
            blank = blank_of(task)
            results.append(type(blank)(*(np.full(mask.shape + np.shape(b), b) for b in blank)))
        for group, collect in zip(members.values(), pending, strict=True):
            outputs, start = list(map(collect, range(len(results[group[0]])))), 0
            for i in group:
                stop = start + live[i].sum()
                for whole, part in zip(results[i], outputs, strict=True):
                    whole[live[i]] = part[start:stop, *map(slice, whole.shape[2:])]
                start = stop
        return results

    def lanes(self, layout: Layout, task: Task, live: np.ndarray) -> Lanes:
        series = task.rows[live.nonzero()[0]].astype(np.int32)
        count, size = len(series), task.theta.shape[-1]
        theta = np.zeros((count, layout.parameters), self.settings.dtype)
        theta[:, :size] = task.theta[live]
        codes = np.full(layout.parameters, limits.HELD, np.int16)
        codes[:size] = self.book.codes(task.tree)
        codes[list(task.held)] = limits.HELD
        options = np.asarray(task.options, self.settings.dtype)
        options = np.broadcast_to(options, (*live.shape, options.shape[-1]))[live]
        structure = pack(layout, task.tree)
        assert structure is not None
        return Lanes(
            series, structure[None].repeat(count, 0), codes[None].repeat(count, 0), theta, options
        )

    @property
    def _optimizer(self) -> optax.GradientTransformation:
        return self.optimizer or damped_newton()

    def _units(self, rows: np.ndarray) -> tuple[Frame, np.ndarray, bool]:
        frame = Frame(*(part[rows] for part in self.chunk.series.frame))
        return frame, self.chunk.heights.scale[rows], self.float32


@lru_cache(maxsize=256)
def _rulebook(trees: tuple[Kernel, ...], columns: int, settings: Settings) -> Rulebook:
    return Rulebook(
        trees=trees or tuple(map(parse, settings.kernels)),
        columns=columns,
        stated=settings.stated,
        float32=settings.dtype == "float32",
        prior=settings.prior,
        proper=settings.criterion == "evidence",
    )


def _either(one: periods.Peaks, other: periods.Peaks) -> periods.Peaks:
    """Of two scans of different series, the one that was made."""
    blank = np.isnan(one.frequency)
    return periods.Peaks(*(np.where(blank, b, a) for a, b in zip(one, other, strict=True)))


def _count(tasks: Sequence[Task]) -> int:
    return sum(int((~np.isnan(task.theta).any(-1)).sum()) for task in tasks)


def _unfitted(task: Task) -> Outcome:
    return Outcome._make([np.full(task.theta.shape[-1], np.nan), np.inf, -np.inf, False])
