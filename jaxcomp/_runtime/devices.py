"""Where programs run, and the sizes that suit it."""

import math
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cache
from pathlib import Path
from typing import Protocol

import jax
import numpy as np
import psutil
from jax.sharding import Mesh, PartitionSpec
from threadpoolctl import threadpool_limits

from jaxcomp._support.numerics import Pytree, power_of_two

_GROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")
_SHARING = threading.Lock()
_limits_in_force: list[threadpool_limits] = []
_UNSTATED_MEMORY = 8 << 30  # Some of an accelerator's allocators keep no account.


class Cost(Protocol):
    """Of one lane."""

    @property
    def bytes(self) -> int: ...

    @property
    def lanes(self) -> int: ...


def on_a_cpu() -> bool:
    return jax.default_backend() == "cpu"


def workers() -> int:
    """How many chunks are fitted at once: one for each core, unless there are devices to share."""
    return cores() if on_a_cpu() and not _counted() else 1


def places() -> int:
    """The cores or devices that work side by side."""
    return workers() * jax.local_device_count()


def memory() -> int:
    """The bytes that one device may use."""
    if on_a_cpu():
        return _host_memory() // jax.local_device_count()
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit") or _UNSTATED_MEMORY


def capacities(n: int, series_bytes: int) -> tuple[int, ...]:
    """How many series a device may take at once. Few sizes, so that batches share programs."""
    most = power_of_two(memory() // (4 * workers() * series_bytes))
    sizes: tuple[int, ...] = (8, 128, 4096)
    if on_a_cpu():  # Enough to fill the native core's registers, and few enough to end soon.
        sizes = (4, 32) if n <= 256 else (4,) if n <= 1024 else (1,)
    return tuple(dict.fromkeys(min(size, most) for size in sizes))


def width(cost: Cost, batch: int) -> int:
    """Lanes in a block: those that stay in a core's cache, or that fill an accelerator."""
    if on_a_cpu():
        return cost.lanes
    # A round has a few lanes for each series, so wider blocks end with most places idle.
    return min(power_of_two(memory() // 4 // cost.bytes), max(batch, min(8 * batch, 256)))


def hides_latency(n: int, batch: int) -> bool:
    """Whether n small steps in a row keep a device busy. An accelerator needs many lanes."""
    return on_a_cpu() or batch * n * n > 1 << 21


def jit(function: Callable[..., Pytree], name: str, shared: int = 0) -> jax.stages.Wrapped:
    """Each device gets the first `shared` arguments whole, and its own rows of the others."""
    mesh, split = Mesh(np.array(jax.local_devices()), ("rows",)), PartitionSpec("rows")

    def sharded(*args: Pytree) -> Pytree:
        specs = tuple(PartitionSpec() if i < shared else split for i in range(len(args)))
        return jax.shard_map(function, mesh=mesh, in_specs=specs, out_specs=split, check_vma=False)(
            *args
        )

    sharded.__name__ = name
    return jax.jit(sharded, compiler_options=compiler_options())


def compiler_options() -> dict[str, bool | int]:
    if jax.default_backend() == "gpu":
        # Hosts compile different programs, so they cannot share the work of tuning them.
        return {"xla_gpu_shard_autotuning": False}
    if not on_a_cpu():
        return {}
    # These widen the vectors and halve the compile time.
    old_emitters = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}
    return {"xla_cpu_prefer_vector_width": 512} | old_emitters


def widest_dtype() -> str:
    return "float32" if jax.default_backend() == "tpu" else "float64"


def cores() -> int:
    """How many cores this process may keep busy."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quotas = _limits("", "cpu.max") + _limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    return min([count or 1, *(math.ceil(quota / period) for quota, period in quotas)])


def use_all_cores() -> None:
    """Make each CPU core a JAX device, for your own `shard_map`. Searches use them all anyway.

    Call it before anything else runs on JAX. It changes nothing on a GPU or TPU, or if the number
    of CPU devices has been set already.

    Examples:
        >>> jc.use_all_cores()  # The first call of the program.
        >>> jc.search(x, y, [LIN, LIN + PER]).best.kernel
        LIN+PER
    """
    if _counted():
        return
    try:
        jax.config.update("jax_num_cpu_devices", cores())
    except RuntimeError as error:
        raise RuntimeError(
            "JAX has already started, so its devices are fixed. Call jaxcomp.use_all_cores() at "
            "the top of the program, before any array is made."
        ) from error


def _counted() -> bool:
    """Whether the user has said how many CPU devices there are."""
    flags = os.environ.get("XLA_FLAGS", "")
    return jax.config.values["jax_num_cpu_devices"] > 0 or "host_platform_device_count" in flags


@contextmanager
def computing(dtype: str) -> Iterator[None]:
    """The setting for a host-level call: its precision, and no mesh."""
    refuse_a_fork()
    # The programs have a mesh of their own, which a caller's would contradict.
    unmeshed = nullcontext() if jax.sharding.get_abstract_mesh().empty else jax.set_mesh(None)
    with unmeshed, jax.enable_x64(dtype == "float64"):
        yield


@contextmanager
def sharing_cores(workers: int) -> Iterator[None]:
    """While any job has several workers, BLAS has one thread, or its own would fight theirs."""
    if workers == 1:
        yield
        return
    with _SHARING:
        _limits_in_force.append(_limits_in_force[0] if _limits_in_force else _one_blas_thread())
    try:
        yield
    finally:
        with _SHARING:
            limit = _limits_in_force.pop()
            if not _limits_in_force:
                limit.restore_original_limits()


def _one_blas_thread() -> threadpool_limits:
    import scipy.linalg  # noqa: F401  (It loads the BLAS that jaxlib calls.)

    return threadpool_limits(limits=1, user_api="blas")


def refuse_a_fork() -> None:
    if _first_process() != os.getpid():
        raise RuntimeError(
            "This process was forked from one that had used JAX, whose threads do not survive a "
            'fork. Start workers with multiprocessing.get_context("spawn"), or pass all the series '
            "to one call."
        )


@cache
def _first_process() -> int:
    return os.getpid()


@cache
def _host_memory() -> int:
    limits = _limits("", "memory.max") + _limits("memory", "memory.limit_in_bytes")
    return min([psutil.virtual_memory().total, *(limit for (limit,) in limits)])


def _limits(controller: str, *names: str) -> list[list[int]]:
    """The numbers in these files, for each Linux control group that limits this process.

    The controller is "" in version 2 of control groups.
    """
    found, own = [], Path()
    with suppress(OSError):
        for line in _MEMBERSHIP.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controller in controllers.split(","):
                own = Path(path.lstrip("/"))
    for group in (own, *own.parents):
        with suppress(OSError):
            words = " ".join((_GROUPS / controller / group / n).read_text() for n in names).split()
            if words and all(map(str.isdigit, words)):  # No limit is "max" or -1.
                found.append([*map(int, words)])
    return found
