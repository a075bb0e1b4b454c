"""The measurements: one evaluation stage by stage, and whole searches."""

import itertools
import time
from collections.abc import Sequence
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
from jaxcomp._fitting.objective import Evaluation
from jaxcomp._kernels.base import COMPOSITIONS, LIN, PER, RBF
from jaxcomp._kernels.layout import enclosing
from jaxcomp._native import call
from jaxcomp._records.fits import Settings
from jaxcomp._runtime import devices
from jaxcomp._runtime.blocks import map_lanes
from jaxcomp._search import chunks
from jaxcomp._search.programs import Lane, Lanes, Plan, Table
from jaxcomp._search.runner import Runner, Task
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
# The command and its records have their own names for two of the solvers.
_NAMES = {"lattice": "grid", "dense": "pairwise"}
CORES = {_NAMES.get(name, name): solver for name, solver in SOLVERS.items()}


class Trial(NamedTuple):
    core: str
    dtype: str
    n: int
    lanes: int  # on all devices together
    path: str = "jax"

    @property
    def solver(self) -> Solver:
        if self.path == "jax":
            return CORES[self.core]
        return Native(fastest=next(m for m in call.METHODS if m == CORES[self.core].name))

    @property
    def served(self) -> bool:
        exists = self.path == "jax" or CORES[self.core].name in call.METHODS
        return exists and self.solver.suited(self.case) is not None

    @property
    def batch(self) -> int:
        """Lanes on each device."""
        return -(-self.lanes // len(devices.hardware().devices))

    @property
    def case(self) -> Case:
        cells, layout = self.n * CORES[self.core].needs_grid, enclosing(COMPOSITIONS, 1)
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
    where, trials = devices.hardware(), []
    if "float64" in dtypes and devices.widest_dtype() != "float64":
        raise ValueError("This device has no float64. Use --dtype float32.")
    for core, dtype, n, path in itertools.product(cores, dtypes, sizes, paths):
        if Trial(core, dtype, n, 1, path).served:
            usual = int(np.clip(2**23 // n**2, 16 if core == "toeplitz" else 2, 4096))
            given = [batch * len(where.devices) for batch in batches]
            counts = given or ([max(usual // 8, 1), usual, 8 * usual] if sweep else [usual])
            first, *more = (Trial(core, dtype, n, count, path) for count in counts)
            trials += [first, *(trial for trial in more if given or trial.memory <= where.memory)]
    for trial in (trial for trial in trials if trial.memory > where.memory):
        raise ValueError(
            f"A batch of {trial.batch:,} at n = {trial.n:,} needs {trial.memory / 2**30:,.0f} "
            f"GiB, and a device has {where.memory / 2**30:,.0f}. Lower --batch or --n."
        )
    if not trials:
        raise ValueError(
            "No solver takes that case. In JAX the Toeplitz solver needs float64. The native core "
            "has to be installed and switched on, and takes up to 1,024 points on a CPU. Change "
            "--dtype, --core, --path or --n."
        )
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
    with devices.computing(trial.dtype):
        plan, table, lanes = _lanes(trial, trial.dtype, trial.lanes)
        queues = _dealt(lanes, plan.width)

        def prepare(phase: Phase) -> timing.Ready:
            def program(table: Table, lanes: Lanes) -> Pytree:
                one, fetch = partial(_until, phase, plan), partial(plan.fetch, table)
                mine = jnp.sum(lanes.series >= 0, dtype=jnp.int32)
                return map_lanes(one, fetch, lanes, mine, plan.width)

            name = f"{phase}_{trial.core}_{trial.dtype}_n{trial.n}"
            name += "_native" if trial.path == "native" else ""
            return timing.prepare(name, program, (table, queues), shared=1)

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


def _dealt(lanes: Lanes, width: int) -> Lanes:
    """A queue of whole blocks for each device in turn. Its spare places have no series."""
    many, count = len(devices.hardware().devices), len(lanes.series)
    order = np.arange(-(-count // (many * width)) * many * width).reshape(-1, many).T.ravel()
    queues = Lanes(*(part[order % count] for part in lanes))
    return queues._replace(series=np.where(order < count, queues.series, -1))


def _lanes(trial: Trial, dtype: str, count: int) -> tuple[Plan, Table, Lanes]:
    """Lanes of the tree on 13 series in turn, each with its own parameters."""
    solver, case = trial.solver, trial.case
    x, y = workload.series(13, trial.n, uneven=not case.cells)
    groups = {chunks.Shape(case.n, case.cells): np.arange(13)}
    chunk = next(chunks.cut(Data(x[..., None], y), groups, center=False))
    runner, rows = (
        Runner(chunk, case.layout, Settings(dtype=dtype)),
        np.arange(count) % len(chunk.rows),
    )
    theta = runner.to_theta(TREE, rows, workload.values(TREE, count))
    lanes = runner.lanes(case.layout, Task(TREE, rows, theta[:, None]), np.ones((count, 1), bool))
    plan = runner.plan(TREE, solver=solver)
    # On an accelerator the batch is the block.
    width = min(plan.width, trial.batch) if runner.hardware.cpu else trial.batch
    return plan._replace(width=width), runner.table, lanes


def _until(phase: Phase, plan: Plan, lane: Lane) -> Pytree:
    objective, theta = plan.objective(lane), lane.theta
    if phase == PHASES[-1]:
        return objective.evaluate(theta)
    covariance, directions = objective.covariance(theta), objective.directions(theta)
    made = plan.solver.until(phase, covariance, objective.points, directions)
    return sum(jnp.sum(part.real) for part in jax.tree.leaves(made))


def whole_search(count: int, dtype: str, repeats: int, n: int = 100) -> dict[str, Any]:
    """The 13 compositions on series on a grid, from arrays to a result. The first call compiles."""
    (x, y), times = workload.series(count, n, seed=1), []
    for _ in range(1 + repeats):
        with jax.profiler.TraceAnnotation(f"search_{dtype}"):
            start = time.perf_counter()
            result = search(x, y, COMPOSITIONS, dtype=dtype, progress=False)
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
        plan, table, lanes = _lanes(trial, "float64", 1)
        first = jax.tree.map(lambda a: a[0], lanes)._replace(theta=found.value.theta.astype(float))
        true = _reference(plan._replace(solver=SOLVERS["reference"]), jax.device_get(table), first)
    difference = np.linalg.norm(found.gradient - np.asarray(true.gradient))
    return {
        "value_error": abs(float(found.value.log_likelihood) - float(true.value.log_likelihood)),
        "gradient_error": float(difference / np.linalg.norm(true.gradient)),
    }


@partial(jax.jit, static_argnums=0)
def _reference(plan: Plan, table: Table, lane: Lanes) -> Evaluation:
    return plan.objective(plan.fetch(table, lane)).evaluate(jnp.asarray(lane.theta))
