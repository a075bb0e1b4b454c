"""Timing compiled functions on all local devices."""

import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxcomp._runtime import devices
from jaxcomp._support.compiler import matmul
from jaxcomp._support.numerics import Pytree


class Pace(NamedTuple):
    repeats: int
    seconds: float  # for each repeat of each timing


class Ready(NamedTuple):
    """A function that is compiled and has run once."""

    name: str
    run: Callable[[], Pytree]
    output: Pytree  # the first worker's
    compile_seconds: float
    memory: int  # bytes on each device, by the compiler's count


def best_of(run: Callable[[], Pytree], budget: float, least: int = 3) -> float:
    """The shortest of as many runs as fit in `budget` seconds. The caller has warmed `run` up."""
    times: list[float] = []
    end = time.perf_counter() + budget
    while len(times) < least or time.perf_counter() < end:
        start = time.perf_counter()
        jax.block_until_ready(run())
        times.append(time.perf_counter() - start)
    return min(times)


def prepare(name: str, function: Callable[..., Pytree], args: Pytree, shared: int = 0) -> Ready:
    """The workers and devices split the first axis of all but the first `shared` arguments."""
    workers, start = devices.workers(), time.perf_counter()
    parts = jax.tree.map(
        lambda a: a.reshape(workers, len(a) // workers, *a.shape[1:]), args[shared:]
    )
    shares = [(*args[:shared], *jax.tree.map(itemgetter(i), parts)) for i in range(workers)]
    compiled = devices.jit(function, name, shared).lower(*shares[0]).compile()
    seconds, x64 = time.perf_counter() - start, jax.config.values["jax_enable_x64"]
    shares = [jax.device_put(share, compiled.input_shardings[0]) for share in shares]

    def work(share: Pytree) -> Pytree:
        with jax.enable_x64(x64):
            return jax.block_until_ready(compiled(*share))

    def run() -> list[Pytree]:
        others = _threads().map(work, shares[1:])
        return [work(shares[0]), *others]

    use = compiled.memory_analysis()
    assert use is not None
    memory = use.argument_size_in_bytes + use.output_size_in_bytes + use.temp_size_in_bytes
    return Ready(name, run, run()[0], seconds, memory)


@cache
def _threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(devices.workers())


def in_turns(functions: Sequence[Ready], pace: Pace) -> np.ndarray:
    """Seconds (repeats, functions). They take turns, so a slow spell falls on all alike."""

    def once(function: Ready) -> float:
        with jax.profiler.TraceAnnotation(function.name):
            return best_of(function.run, pace.seconds, least=1)

    return np.array([[*map(once, functions)] for _ in range(pace.repeats)])


def figure(name: str, repeats: np.ndarray) -> dict[str, Any]:
    """A record's field: the median, with the lowest and the highest beside it."""
    ends = [float(repeats.min()), float(repeats.max())]
    return {name: float(np.median(repeats))} | ({f"{name}_range": ends} if len(repeats) > 1 else {})


def matmul_peak(dtype: str, pace: Pace) -> np.ndarray:
    """Each repeat's GFLOP/s in a large matrix product at full precision, on all devices at once."""
    n, count = 1024 if devices.on_a_cpu() else 4096, devices.places()
    a = np.random.default_rng(0).normal(size=(count * n, n)).astype(dtype)
    return 2e-9 * count * n**3 / in_turns([prepare("matmul", matmul, (a, a))], pace)[:, 0]


def peak_memory() -> int | None:
    """The most bytes that this process has held so far: on the accelerator, if it has one."""
    if not devices.on_a_cpu():
        return (jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use")
    if sys.platform == "win32":
        return None
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
