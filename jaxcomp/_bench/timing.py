"""Timing compiled functions on all local devices, and describing the machine."""

import math
import platform
import sys
import time
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxcomp._runtime import devices
from jaxcomp._support.compiler import matmul
from jaxcomp._support.numerics import Pytree


class Timed(NamedTuple):
    output: Pytree
    seconds: float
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


def timed(
    name: str, function: Callable[..., Pytree], args: Pytree, budget: float, shared: int = 0
) -> Timed:
    """Time a function. The devices split the first axis of all but the first `shared` arguments."""
    where = devices.hardware()
    args = jax.block_until_ready((*args[:shared], *jax.device_put(args[shared:], where.split)))
    start = time.perf_counter()
    compiled = where.jit(function, name, shared).lower(*args).compile()
    compile_seconds = time.perf_counter() - start
    with jax.profiler.TraceAnnotation(name):
        output = jax.block_until_ready(compiled(*args))
        seconds = best_of(lambda: compiled(*args), budget)
    use = compiled.memory_analysis()
    assert use is not None
    memory = use.argument_size_in_bytes + use.output_size_in_bytes + use.temp_size_in_bytes
    return Timed(output, seconds, compile_seconds, memory)


def matmul_peak(dtype: str, budget: float) -> float:
    """GFLOP/s of a large matrix product at full precision, on all devices at once."""
    where = devices.hardware()
    n, count = 1024 if where.cpu else 4096, len(where.devices)
    a = np.random.default_rng(0).normal(size=(count * n, n)).astype(dtype)
    return 2e-9 * count * n**3 / timed("matmul", matmul, (a, a), 3 * budget).seconds


def peak_memory() -> int | None:
    """The most bytes that this process has held so far: on the accelerator, if it has one."""
    if stats := jax.local_devices()[0].memory_stats():
        return int(stats["peak_bytes_in_use"])
    if sys.platform == "win32":
        return None
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def machine() -> dict[str, Any]:
    where = devices.hardware()
    return {
        "backend": jax.default_backend(),
        "device": _processor() if where.cpu else where.devices[0].device_kind,
        "devices": len(where.devices),
        "memory_gib": math.floor(where.memory / 2**30),
        "system": f"{platform.system()} {platform.machine()}",
        "versions": {"python": platform.python_version()}
        | {name: version(name) for name in ("jaxcomp", "jax", "jaxlib", "numpy")},
    }


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor() or platform.machine())
