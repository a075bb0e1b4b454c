"""The measurements: one evaluation stage by stage, and whole searches."""

import itertools
import math
import time
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from tqdm import tqdm

from jaxcomp._api import search
from jaxcomp._bench import timing, workload
from jaxcomp._data.series import Data
from jaxcomp._fitting.objective import Evaluation
from jaxcomp._kernels.base import COMPOSITIONS, LIN, PER, RBF
from jaxcomp._kernels.layout import enclosing
from jaxcomp._records.fits import Settings
from jaxcomp._runtime import devices
from jaxcomp._runtime.blocks import map_lanes
from jaxcomp._search import chunks
from jaxcomp._search.programs import Lane, Lanes, Plan, Table
from jaxcomp._search.runner import Runner, Task
from jaxcomp._solvers.chooser import SOLVERS
from jaxcomp._solvers.interface import Case
from jaxcomp._support.numerics import Pytree

FORMAT = 1
TREE = LIN + RBF * PER  # Every solver can take it.
PHASES = ("gram", "cholesky", "solves", "gradient")
# The command and its records have their own names for two of the solvers.
_NAMES = {"lattice": "grid", "dense": "pairwise"}
CORES = {_NAMES.get(name, name): solver for name, solver in SOLVERS.items()}


class Trial(NamedTuple):
    core: str
    dtype: str
    n: int
    batch: int  # lanes on each device

    @property
    def case(self) -> Case:
        cells, layout = self.n * CORES[self.core].needs_grid, enclosing(COMPOSITIONS, 1)
        return Case(TREE, layout, self.n, cells, float32=self.dtype == "float32")

    @property
    def memory(self) -> int:
        """Roughly the bytes on a device, if it takes all its lanes at once."""
        return self.batch * CORES[self.core].lane_bytes(self.case)


def plan(
    cores: Sequence[str],
    dtypes: Sequence[str],
    sizes: Sequence[int],
    batches: Sequence[int],
    sweep: bool,
) -> list[Trial]:
    """Every combination. With no batches: one that fills the device or, to `sweep`, three."""
    where, trials = devices.hardware(), []
    if "float64" in dtypes and devices.widest_dtype() != "float64":
        raise ValueError("This device has no float64. Use --dtype float32.")
    for core, dtype, n in itertools.product(cores, dtypes, sizes):
        if CORES[core].serves(Trial(core, dtype, n, 1).case):
            full = min(64, 2**27 // n**3) if where.cpu else min(16384, 2**27 // n**2)
            full = max(full, 16 if CORES[core].matrix_free else 1)
            usual = [max(1, full // part) for part in ((64, 8, 1) if sweep else (1,))]
            trials += [Trial(core, dtype, n, batch) for batch in batches or usual]
    for trial in (trial for trial in trials if trial.memory > where.memory):
        raise ValueError(
            f"A batch of {trial.batch:,} at n = {trial.n:,} needs {trial.memory / 2**30:,.0f} "
            f"GiB, and a device has {where.memory / 2**30:,.0f}. Lower --batch or --n."
        )
    if not trials:
        raise ValueError("That solver needs float64. Add --dtype float64, or another --core.")
    return list(dict.fromkeys(trials))


def run(trials: Sequence[Trial], series: int, budget: float) -> dict[str, Any]:
    dtypes = list(dict.fromkeys(trial.dtype for trial in trials))
    record: dict[str, Any] = {"format": FORMAT, "machine": timing.machine(), "kernel": str(TREE)}
    record["work"] = "newton step"
    total = len(trials) + bool(series) * len(dtypes)
    with tqdm(desc="bench", total=total, disable=None, leave=False) as bar:
        # Searches come first, so that the process's peak of memory is theirs.
        record["searches"] = []
        for dtype in dtypes if series else ():
            record["searches"].append(whole_search(series, dtype))
            bar.update()
        record["peak_gflops"], record["evaluations"] = {}, []
        for dtype in dtypes:
            with devices.computing(dtype):
                peak = record["peak_gflops"][dtype] = timing.matmul_peak(dtype, budget)
            for trial in (trial for trial in trials if trial.dtype == dtype):
                record["evaluations"].append(evaluation(trial, peak, budget))
                bar.update()
    return record


def evaluation(trial: Trial, peak: float, budget: float) -> dict[str, Any]:
    """What a search's Newton step evaluates, and the same cut short after each earlier phase."""
    count, label = trial.batch * len(devices.hardware().devices), "{}_{}_n{}".format(*trial)
    with devices.computing(trial.dtype):
        plan, table, lanes = _lanes(trial, trial.dtype, count)

        def timed(phase: str) -> timing.Timed:
            def program(table: Table, lanes: Lanes) -> Pytree:
                one, fetch = partial(_until, phase, plan), partial(plan.fetch, table)
                # A count that the compiler cannot know, as in a search.
                mine = jnp.sum(lanes.series >= 0, dtype=jnp.int32)
                return map_lanes(one, fetch, lanes, mine, plan.width)

            return timing.timed(f"{phase}_{label}", program, (table, lanes), budget, shared=1)

        *earlier, whole = map(timed, PHASES)

    def rates(seconds: float, flops: float) -> dict[str, float]:
        gflops = 1e-9 * count * flops / seconds if seconds else 0
        return {"microseconds": 1e6 * seconds / count, "gflops": gflops, "of_peak": gflops / peak}

    ends = np.minimum.accumulate([whole.seconds, *(part.seconds for part in earlier[::-1]), 0])
    flops = CORES[trial.core].flops(trial.n)
    return {
        **trial._asdict(),
        **rates(whole.seconds, sum(flops)),
        "compile_seconds": whole.compile_seconds,
        "memory_bytes": whole.memory,
        **_errors(trial, jax.tree.map(lambda a: np.asarray(a)[0], whole.output)),
        "phases": {
            name: {"share": seconds / whole.seconds} | rates(seconds, own)
            for name, seconds, own in zip(PHASES, np.diff(ends[::-1]).tolist(), flops, strict=True)
        },
    }


def _lanes(trial: Trial, dtype: str, count: int) -> tuple[Plan, Table, Lanes]:
    """Lanes of the tree on 13 series in turn, each with its own parameters."""
    solver, case = CORES[trial.core], trial.case
    x, y = workload.series(13, trial.n, uneven=not solver.needs_grid)
    groups = {chunks.Shape(case.n, case.cells): np.arange(13)}
    chunk = next(chunks.cut(Data(x[..., None], y), groups, center=False))
    runner, rows = (
        Runner(chunk, case.layout, Settings(dtype=dtype)),
        np.arange(count) % len(chunk.rows),
    )
    theta = runner.to_theta(TREE, rows, workload.values(TREE, count))
    lanes = runner.lanes(case.layout, Task(TREE, rows, theta[:, None]), np.ones((count, 1), bool))
    plan = runner.plan(TREE, solver=solver)
    # On an accelerator the batch is the block, and on a CPU it is a whole number of blocks.
    width = math.gcd(plan.width, trial.batch) if runner.hardware.cpu else trial.batch
    return plan._replace(width=width), runner.table, lanes


def _until(phase: str, plan: Plan, lane: Lane) -> Pytree:
    objective, solver, theta = plan.objective(lane), plan.solver, lane.theta
    if phase == PHASES[-1]:
        return objective.evaluate(theta)
    points = objective.points
    made = gram = solver.gram(objective.covariance(theta), points, objective.directions(theta))
    if phase != PHASES[0]:
        made = gram, (factor := solver.factorise(gram, points))
        made = (gram, solver.substitute(gram, factor, points)) if phase == "solves" else made
    return sum(jnp.sum(part.real) for part in jax.tree.leaves(made))


def whole_search(count: int, dtype: str, n: int = 100) -> dict[str, Any]:
    """The 13 compositions on series on a grid: once to compile, then on other series."""
    seconds = []
    for seed in (0, 1):
        x, y = workload.series(count, n, seed=seed)
        with jax.profiler.TraceAnnotation(f"search_{dtype}"):
            start = time.perf_counter()
            result = search(x, y, COMPOSITIONS, dtype=dtype, progress=False)
            seconds.append(time.perf_counter() - start)
    return {
        "dtype": dtype,
        "n": n,
        "series": count,
        "seconds": seconds[1],
        "fits_per_second": count * len(COMPOSITIONS) / seconds[1],
        "compile_seconds": max(seconds[0] - seconds[1], 0),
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
