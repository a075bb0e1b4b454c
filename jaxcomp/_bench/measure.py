"""The measurements: one evaluation stage by stage, and whole searches."""

import itertools
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, get_args

import jax
import jax.numpy as jnp
import numpy as np

from jaxcomp._api import search
from jaxcomp._bench import timing, workload
from jaxcomp._bench.machine import machine
from jaxcomp._bench.timing import Pace, figure
from jaxcomp._data.series import Data
from jaxcomp._fitting.model import Model, Problem
from jaxcomp._fitting.objective import Evaluation, Objective
from jaxcomp._kernels.base import COMPOSITIONS, LIN, PER, RBF
from jaxcomp._kernels.layout import enclosing
from jaxcomp._native import call, library
from jaxcomp._records.fits import Settings
from jaxcomp._runtime import devices
from jaxcomp._runtime.lanes import IDLE
from jaxcomp._search import chunks, tasks
from jaxcomp._search.tasks import Lane, Task
from jaxcomp._solvers.chooser import SOLVERS
from jaxcomp._solvers.interface import Case, Phase
from jaxcomp._solvers.native import Native
from jaxcomp._solvers.solver import Solver
from jaxcomp._support.numerics import Pytree
from jaxcomp._support.progress import progress_bar

FORMAT = 2
TREE = LIN + RBF * PER  # Every solver can take it.
PHASES: tuple[Phase, ...] = get_args(Phase)
PATHS = ("native", "jax")


class Trial(NamedTuple):
    core: str
    dtype: str
    n: int
    lanes: int  # on all devices together
    path: str = "jax"

    @property
    def solver(self) -> Solver:
        if self.path == "jax":
            return SOLVERS[self.core]
        return Native(fastest=next(m for m in call.METHODS if m == self.core))

    @property
    def obstacle(self) -> str | None:
        """Why it cannot be run, and the remedy."""
        if self.path == "jax":
            if self.solver.suited(self.case):
                return None
            needs = "float64" if self.dtype == "float32" else "another number of points"
            return f"In JAX the {self.core} solver needs {needs}. Change --dtype, --n or --core."
        if not library.build():
            return f"The native core is not in use: see {library.SWITCH}. Use --path jax."
        if self.core not in call.METHODS:
            return f"The native core has no {self.core} solver. Use --path jax."
        if not self.solver.suited(self.case):
            return f"The native core does not take {self.n:,} points. Lower --n, or use --path jax."
        return None

    @property
    def batch(self) -> int:
        """Lanes on each device."""
        return -(-self.lanes // devices.places())

    @property
    def case(self) -> Case:
        cells, layout = self.n * SOLVERS[self.core].needs_grid, enclosing(COMPOSITIONS, 1)
        return Case(TREE, layout, self.n, cells, float32=self.dtype == "float32", exact=False)

    @property
    def memory(self) -> int:
        """Roughly the bytes on a device, if it takes all its lanes at once."""
        return self.batch * self.solver.cost(self.case).bytes


def plan(
    cores: Sequence[str],
    dtypes: Sequence[str],
    sizes: Sequence[int],
    batches: Sequence[int],
    sweep: bool,
    paths: Sequence[str] = PATHS,
) -> list[Trial]:
    """Every combination. With no batches, the lanes depend on the case alone, not the device."""
    memory, trials = devices.memory() // devices.workers(), []
    if "float64" in dtypes and devices.widest_dtype() != "float64":
        raise ValueError("This device has no float64. Use --dtype float32.")
    for core, dtype, n, path in itertools.product(cores, dtypes, sizes, paths):
        if not Trial(core, dtype, n, 1, path).obstacle:
            usual = int(np.clip(2**23 // n**2, 16 if core == "toeplitz" else 2, 4096))
            given = [batch * devices.places() for batch in batches]
            counts = given or ([max(usual // 8, 1), usual, 8 * usual] if sweep else [usual])
            first, *more = (Trial(core, dtype, n, count, path) for count in counts)
            trials += [first, *(trial for trial in more if given or trial.memory <= memory)]
    for trial in (trial for trial in trials if trial.memory > memory):
        raise ValueError(
            f"A batch of {trial.batch:,} at n = {trial.n:,} needs {trial.memory / 2**30:,.0f} "
            f"GiB, and a device has {memory / 2**30:,.0f}. Lower --batch or --n."
        )
    if not trials:
        raise ValueError(Trial(cores[0], dtypes[0], sizes[0], 1, paths[-1]).obstacle)
    return list(dict.fromkeys(trials))


def run(trials: Sequence[Trial], series: Sequence[int], pace: Pace) -> dict[str, Any]:
    dtypes = list(dict.fromkeys(trial.dtype for trial in trials))
    record: dict[str, Any] = {"format": FORMAT, "machine": machine(), "kernel": str(TREE)}
    record |= {"work": "newton step", "repeats": pace.repeats, "searches": [], "evaluations": []}
    with progress_bar(None, "bench", len(trials) + len(series) * len(dtypes), "cases") as bar:
        # Searches come first, so that the process's peak of memory is theirs.
        for count, dtype in itertools.product(series, dtypes):
            record["searches"].append(whole_search(count, dtype, pace.repeats))
            bar.update()
        for dtype in dtypes:
            with devices.computing(dtype):
                for name, value in figure("peak_gflops", timing.matmul_peak(dtype, pace)).items():
                    record.setdefault(name, {})[dtype] = value
            for trial in (trial for trial in trials if trial.dtype == dtype):
                record["evaluations"].append(evaluation(trial, record["peak_gflops"][dtype], pace))
                bar.update()
    return record


def evaluation(trial: Trial, peak: float, pace: Pace) -> dict[str, Any]:
    """What a search's Newton step evaluates, and the same cut short after each earlier phase."""
    with devices.computing(trial.dtype), devices.sharing_cores(devices.workers()):
        model, problems, lanes = _lanes(trial, trial.dtype, trial.lanes)

        def prepare(phase: Phase) -> timing.Ready:
            program = partial(tasks.answer, (partial(_until, phase), model))
            name = f"{phase}_{trial.core}_{trial.dtype}_n{trial.n}"
            name += "_native" if trial.path == "native" else ""
            return timing.prepare(name, program, (problems, None, _dealt(lanes)), shared=2)

        programs = [*map(prepare, PHASES)]
        times, whole = timing.in_turns(programs, pace) / trial.lanes, programs[-1]

    def rates(middle: float, repeats: np.ndarray, flops: float) -> dict[str, Any]:
        gflops = 1e-9 * flops / middle if middle else 0
        timed = figure("microseconds", 1e6 * repeats) | {"microseconds": 1e6 * middle}
        return timed | {"gflops": gflops, "of_peak": gflops / peak}

    middle, flops = np.median(times, 0), trial.solver.cost(trial.case).flops
    phases = zip(PHASES, _phases(middle).tolist(), _phases(times).T, flops, strict=True)
    return {
        **trial._asdict(),
        "batch": trial.batch,
        **rates(middle[-1], times[:, -1], sum(flops)),
        "compile_seconds": whole.compile_seconds,
        "memory_bytes": whole.memory,
        **_errors(trial, jax.tree.map(lambda a: np.asarray(a)[0], whole.output)),
        "phases": {
            name: figure("share", repeats / times[:, -1])
            | {"share": seconds / middle[-1]}
            | rates(seconds, repeats, own)
            for name, seconds, repeats, own in phases
        },
    }


def _phases(ends: np.ndarray) -> np.ndarray:
    """Each phase's time, from those of the programs that end after it (..., phases)."""
    return np.diff(np.minimum.accumulate(ends[..., ::-1], -1)[..., ::-1], prepend=0)


def _dealt(lanes: Lane) -> Lane:
    """As many for each core or device in turn. Its spare places come last."""
    many, count = devices.places(), len(lanes.row)
    order = np.arange(-(-count // many) * many).reshape(-1, many).T.ravel()
    dealt = jax.tree.map(lambda part: part[order % count], lanes)
    return dealt._replace(row=np.where(order < count, dealt.row, IDLE))


def _lanes(trial: Trial, dtype: str, count: int) -> tuple[Model, Problem, Lane]:
    """Lanes of the tree on 13 series in turn, each with its own parameters."""
    solver, case, rows = trial.solver, trial.case, np.arange(count) % 13
    x, y = workload.series(13, trial.n, uneven=not case.cells)
    job = chunks.Job((TREE,), Settings(dtype=dtype, center=False), 1)
    shape = chunks.Shape(case.n, case.cells)
    chunk = chunks.chunk_of(job, Data(x[..., None], y), shape, 13, np.arange(13))
    model, tree = chunk.setting.model(case.layout, [TREE])
    # On an accelerator the batch is the block.
    width = solver.cost(case).lanes if devices.on_a_cpu() else trial.batch
    model = replace(model, solvers=(solver,), widths=(width,), cells=case.cells)
    task = Task(TREE, rows, chunk.to_theta(TREE, rows, workload.values(TREE, count))[:, None])
    return model, chunk.problems, tasks.as_lanes(model, tree, task, dtype)


def _until(phase: Phase, objective: Objective, lane: Lane) -> Pytree:
    theta = lane.theta
    if phase == PHASES[-1]:
        return objective.evaluate(theta)
    covariance, directions = objective.covariance(theta), objective.directions(theta)
    made = objective.solver.until(phase, covariance, objective.points, directions)
    return sum(jnp.sum(part.real) for part in jax.tree.leaves(made))


def whole_search(count: int, dtype: str, repeats: int, n: int = 100) -> dict[str, Any]:
    """The 13 compositions on series on a grid, from arrays to a result. The first call compiles."""
    (x, y), times = workload.series(count, n, seed=1), []
    for _ in range(1 + repeats):
        with jax.profiler.TraceAnnotation(f"search_{dtype}"):
            start = time.perf_counter()
            result = search(x, y, COMPOSITIONS, criterion="bic", dtype=dtype, progress=False)
            times.append(time.perf_counter() - start)
    seconds = np.array(times[1:])
    return {
        "dtype": dtype,
        "n": n,
        "series": count,
        **figure("seconds", seconds),
        **figure("fits_per_second", count * len(COMPOSITIONS) / seconds),
        "compile_seconds": max(times[0] - float(np.median(seconds)), 0),
        "memory_bytes": timing.peak_memory(),
        "mean_log_likelihood": float(result.log_likelihood.mean()),
    }


def _errors(trial: Trial, found: Evaluation) -> dict[str, float]:
    """The first lane against the reference solver in float64 on the host, at the same θ."""
    with devices.computing("float64"), jax.default_device(jax.local_devices(backend="cpu")[0]):
        model, problems, lanes = _lanes(trial, "float64", 1)
        model = replace(model, solvers=(SOLVERS["reference"],))
        lanes = lanes._replace(theta=found.value.theta.astype(float)[None])
        true = jax.tree.map(lambda a: a[0], _answer((_WHOLE, model), problems, None, lanes))
    difference = np.linalg.norm(found.gradient - np.asarray(true.gradient))
    return {
        "value_error": abs(float(found.value.log_likelihood) - float(true.value.log_likelihood)),
        "gradient_error": float(difference / np.linalg.norm(true.gradient)),
    }


_WHOLE = partial(_until, PHASES[-1])
_answer = jax.jit(tasks.answer, static_argnums=0)
