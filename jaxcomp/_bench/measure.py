"""The measurements: one evaluation stage by stage, and whole searches."""

import itertools
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from tqdm import tqdm

from jaxcomp._api import search
from jaxcomp._bench import timing, workload
from jaxcomp._fitting import devices
from jaxcomp._kernels import COMPOSITIONS, LIN, PER, RBF
from jaxcomp._likelihood import reference
from jaxcomp._likelihood.common import one_by_one
from jaxcomp._likelihood.stages import Inputs, Stages

FORMAT = 1
TREE = LIN + RBF * PER  # Every core can take it.
PHASES = ("gram", "cholesky", "solves", "gradient")


class Case(NamedTuple):
    core: Any
    dtype: str
    n: int
    batch: int  # lanes on each device

    @property
    def memory(self) -> int:
        """Roughly the bytes on a device, with every stage's output kept."""
        width = 64 if self.core == "toeplitz" else 16 * self.n
        return np.dtype(self.dtype).itemsize * self.batch * self.n * width

    @property
    def flops(self) -> dict[str, float]:
        """The textbook count for each phase of one lane, whatever the code really does."""
        n, fft = self.n, 5 * self.n * np.log2(2 * self.n)
        counts: tuple[float, ...]
        if self.core == "toeplitz":
            counts = (20 * n, 4 * n**2, 13 * fft, 4 * fft)
        else:
            entry = 20 if self.core == "pairwise" else 3
            counts = (entry * n**2, 2 * n**3 / 3, 2 * n**2, n**3 / 3 + 2 * entry * n**2)
        return dict(zip(PHASES, counts, strict=True))


def plan(
    cores: Sequence[str],
    dtypes: Sequence[str],
    sizes: Sequence[int],
    batches: Sequence[int],
    sweep: bool,
) -> list[Case]:
    """Every combination. With no batches: one that fills the device or, to `sweep`, three."""
    where, cases = devices.hardware(), []
    if "float64" in dtypes and devices.widest_dtype() != "float64":
        raise ValueError("This device has no float64. Use --dtype float32.")
    for core, dtype, n in itertools.product(cores, dtypes, sizes):
        if (core, dtype) != ("toeplitz", "float32"):  # The search never takes that pair.
            full = min(64, 2**27 // n**3) if where.cpu else min(16384, 2**27 // n**2)
            full = max(full, 16 if core == "toeplitz" else 1)
            usual = [max(1, full // part) for part in ((64, 8, 1) if sweep else (1,))]
            cases += [Case(core, dtype, n, batch) for batch in batches or usual]
    for case in (case for case in cases if case.memory > where.memory):
        raise ValueError(
            f"A batch of {case.batch:,} at n = {case.n:,} needs about {case.memory / 2**30:,.0f} "
            f"GiB, and a device has {where.memory / 2**30:,.0f}. Lower --batch or --n."
        )
    if not cases:
        raise ValueError("The Toeplitz core needs float64. Add --dtype float64, or another --core.")
    return list(dict.fromkeys(cases))


def run(cases: Sequence[Case], series: int, budget: float) -> dict[str, Any]:
    dtypes = list(dict.fromkeys(case.dtype for case in cases))
    record: dict[str, Any] = {"format": FORMAT, "machine": timing.machine(), "kernel": str(TREE)}
    total = len(cases) + bool(series) * len(dtypes)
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
            for case in (case for case in cases if case.dtype == dtype):
                record["evaluations"].append(evaluation(case, peak, budget))
                bar.update()
    return record


def evaluation(case: Case, peak: float, budget: float) -> dict[str, Any]:
    lanes = case.batch * len(devices.hardware().devices)
    x, y = workload.series(min(lanes, 13), case.n, uneven=case.core == "pairwise")
    x, y = (np.resize(a, (lanes, case.n)).astype(case.dtype) for a in (x, y))
    inputs = Inputs(workload.parameters(TREE, lanes, case.dtype), x[..., None], y, None)  # type: ignore[arg-type]
    stages, label = Stages(TREE, case.core), f"{case.core}_{case.dtype}_n{case.n}"

    def timed(name: str, function: Callable[..., Any], *args: Any) -> timing.Timed:
        function = function if case.core == "toeplitz" else one_by_one(function)
        return timing.timed(f"{name}_{label}", jax.vmap(function), args, budget)

    with devices.computing(case.dtype):
        whole = timed("evaluation", stages.value_and_gradient, inputs)
        parts: dict[str, timing.Timed] = {}
        for name in PHASES:
            earlier = (part.output for part in parts.values())
            parts[name] = timed(name, getattr(stages, name), inputs, *earlier)
        first = jax.tree.map(lambda a: np.asarray(a)[0], (inputs, whole.output))

    def rates(seconds: float, flops: float) -> dict[str, float]:
        gflops = 1e-9 * lanes * flops / seconds
        return {"microseconds": 1e6 * seconds / lanes, "gflops": gflops, "of_peak": gflops / peak}

    together = sum(part.seconds for part in parts.values())
    return {
        **case._asdict(),
        **rates(whole.seconds, sum(case.flops.values())),
        "compile_seconds": whole.compile_seconds,
        "memory_bytes": whole.memory,
        **_errors(*first),
        "phases": {
            name: {"share": part.seconds / together} | rates(part.seconds, case.flops[name])
            for name, part in parts.items()
        },
    }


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


def _errors(inputs: Inputs, found: tuple[Any, Inputs]) -> dict[str, float]:
    """Against plain autodiff in float64 on the host, at the same inputs."""
    with devices.computing("float64"), jax.default_device(jax.local_devices(backend="cpu")[0]):
        value, gradient = _plain(*jax.tree.map(lambda a: a.astype(float), inputs))
    true, mine = (np.hstack(jax.tree.leaves(g)) for g in (gradient, found[1].params))
    return {
        "value_error": abs(float(found[0]) - float(value)),
        "gradient_error": float(np.linalg.norm(mine - true) / np.linalg.norm(true)),
    }


_plain = jax.jit(jax.value_and_grad(partial(reference.log_likelihood, TREE)))
