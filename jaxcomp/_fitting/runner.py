"""Runs jobs on a chunk of series: packs their lanes, picks their cores, unpacks the results."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import numpy as np
import optax

from jaxcomp._fitting import coordinates, devices, periods, programs, queues
from jaxcomp._fitting.chunks import Chunk, Shape
from jaxcomp._fitting.descent import Outcome
from jaxcomp._fitting.layout import Layout, pack
from jaxcomp._fitting.newton import damped_newton
from jaxcomp._fitting.objective import Route
from jaxcomp._fitting.programs import Lanes, Program
from jaxcomp._grammar import Kernel
from jaxcomp._likelihood.factored import is_toeplitz

_DENSE_SCAN = 224  # Up to here a dense scan costs less than compiling a second one.
_is_toeplitz = lru_cache(maxsize=1 << 16)(is_toeplitz)


class Job(NamedTuple):
    """One tree on some series, from some starts each. A start with a NaN in it is skipped."""

    tree: Kernel
    rows: np.ndarray  # (series,)
    theta: np.ndarray  # (series, starts, P)
    held: tuple[int, ...] = ()  # parameters that stay where they start
    options: Any = (0, 0, 0)  # see `Lanes`; broadcasts to (series, starts, 3)


class Runner:
    def __init__(
        self,
        chunk: Chunk,
        layouts: Mapping[Kernel, Layout] | Layout,
        dtype: Any,
        size: int,
        optimizer: optax.GradientTransformation | None = None,
    ) -> None:
        """`size` is the number of series that the table is padded to."""
        self.chunk, self.layouts, self.dtype, self.size = chunk, layouts, np.dtype(dtype), size
        self.optimizer = optimizer
        self.columns = chunk.table.x.shape[-1]
        self.hardware = devices.hardware()
        self.evaluations = {"score": 0, "descend": 0, "scan": 0}
        self.table = self._upload(chunk.table)

    def off_the_grid(self) -> "Runner":
        """A runner at the true x, where this one is at the nearest grid points."""
        table = self.chunk.table._replace(x=self.chunk.exact_x)
        chunk = self.chunk._replace(table=table, shape=Shape(self.chunk.shape.n, 0))
        return Runner(chunk, self.layouts, self.dtype, self.size, self.optimizer)

    def _upload(self, table: Any) -> Any:
        def padded(a: np.ndarray) -> np.ndarray:
            a = a.astype(self.dtype) if a.dtype.kind == "f" else a
            return np.concatenate([a, np.zeros((self.size - len(a), *a.shape[1:]), a.dtype)])

        return self.hardware.replicate(jax.tree.map(padded, table))

    def expect(self, trees: Iterable[Kernel]) -> None:
        """Start compiling what it takes to fit these trees, on the cores that would be idle."""
        needed = dict.fromkeys(self._program(tree) for tree in trees)
        optimizer = self.optimizer or damped_newton()
        for function, chosen in ((programs.descend, optimizer), (programs.score, None)):
            for program in needed:
                program = program._replace(optimizer=chosen)
                queues.build(function, program, self.hardware, self.table)

    def score(self, jobs: Sequence[Job]) -> list[Outcome]:
        return self._optimise(programs.score, jobs, None)

    def descend(self, jobs: Sequence[Job], steps: int, tolerance: float) -> list[Outcome]:
        # Optimisers that know no curvature need many more steps.
        options = (steps if self.optimizer is None else 15 * steps, tolerance, 0)
        jobs = [job._replace(options=options) for job in jobs]
        return self._optimise(programs.descend, jobs, self.optimizer or damped_newton())

    def scan(self, jobs: Sequence[Job]) -> list[periods.Peaks]:
        """Peaks (series, starts, peaks), with each job's θ as the background."""
        n, cells = self.chunk.shape
        steps = 1 / self.chunk.table.step.min()
        size = cells or next((n * k for k in (2, 8) if steps <= n * k - 1), 32 * n + 1)

        def program(job: Job) -> Program:
            flat = np.all(np.asarray(job.options)[..., 0] == periods.FLAT)
            chosen = self.program(job, toeplitz=bool(flat and n > _DENSE_SCAN))
            width = 1 if self.hardware.cpu else max(1, chosen.width * n // (8 * size))
            return chosen._replace(scan_size=size, width=1 << width.bit_length() - 1)

        blank = periods.Peaks(*np.full((4, periods.PEAKS), [[-np.inf], [np.nan], [0], [0]]))
        return self.run(programs.scan, jobs, program, lambda job: blank)

    def _optimise(self, function: Callable[..., Any], jobs: Sequence[Job], optimizer: Any) -> Any:
        def blank(job: Job) -> Outcome:
            return Outcome(np.full(job.theta.shape[-1], np.nan), np.inf, -np.inf, False, 0)

        outcomes = self.run(
            function, jobs, lambda job: self.program(job)._replace(optimizer=optimizer), blank
        )
        self.evaluations[function.__name__] += sum(int(o.evaluations.sum()) for o in outcomes)
        return outcomes

    def program(self, job: Job, toeplitz: bool = True) -> Program:
        return self._program(job.tree, toeplitz)

    def _program(self, tree: Kernel, toeplitz: bool = True) -> Program:
        layout = self.layouts if isinstance(self.layouts, Layout) else self.layouts[tree]
        n, cells = self.chunk.shape
        if not cells or not all(s.kind.stationary or s.kind.envelope for s in layout.slots):
            route = Route("pairwise")
        elif cells > n:
            route = Route("gaps", cells)
        else:
            # The recursion is too ill-conditioned for float32, and error bars break the pattern.
            toeplitz &= self.dtype == np.float64 and _is_toeplitz(tree)
            toeplitz &= self.hardware.recurses(n, self.size)
            route = Route("toeplitz" if toeplitz and not self.chunk.uneven_errors else "grid", n)
        return Program(layout, route, self.hardware.width(route, layout, n, self.size))

    def run(
        self,
        function: Callable[..., Any],
        jobs: Sequence[Job],
        program_of: Callable[[Job], Program],
        blank_of: Callable[[Job], Any],
        extra: np.ndarray | None = None,
    ) -> list[Any]:
        """For each job, the outputs (series, starts, ...), blank where a start was skipped.

        An `extra` array, with a row for each series, is passed along with the table.
        """
        table = self.table if extra is None else (self.table, self._upload(extra))
        live = [~np.isnan(job.theta).any(-1) for job in jobs]
        members = defaultdict(list)
        for i, job in enumerate(jobs):
            if live[i].any():
                members[program_of(job)].append(i)
        # Every program is compiling, and then running, before any is waited for.
        built = {
            program: queues.build(function, program, self.hardware, table) for program in members
        }
        pending = []
        for program, group in members.items():
            parts = [self._lanes(program.layout, jobs[i], live[i]) for i in group]
            lanes = Lanes(*map(np.concatenate, zip(*parts, strict=True)))
            pending.append(
                queues.dispatch(built[program].result(), program, self.hardware, table, lanes)
            )
        results = []
        for job, mask in zip(jobs, live, strict=True):
            blank = blank_of(job)
            results.append(type(blank)(*(np.full(mask.shape + np.shape(b), b) for b in blank)))
        for group, collect in zip(members.values(), pending, strict=True):
            outputs, start = collect(), 0
            for i in group:
                stop = start + live[i].sum()
                for whole, part in zip(results[i], outputs, strict=True):
                    part = part[start:stop]
                    whole[live[i]] = part[:, : whole.shape[-1]] if part.ndim == 2 else part
                start = stop
        return results

    def _lanes(self, layout: Layout, job: Job, live: np.ndarray) -> Lanes:
        series = job.rows[live.nonzero()[0]].astype(np.int32)
        count, size = len(series), job.theta.shape[-1]
        theta = np.zeros((count, layout.parameters), self.dtype)
        theta[:, :size] = job.theta[live]
        codes = np.zeros(layout.parameters, np.int16)
        codes[:size] = coordinates.codes(job.tree, self.columns)
        codes[list(job.held)] = 0
        options = np.broadcast_to(np.asarray(job.options, self.dtype), (*live.shape, 3))[live]
        structure = pack(layout, job.tree)
        assert structure is not None
        return Lanes(
            series, structure[None].repeat(count, 0), codes[None].repeat(count, 0), theta, options
        )
