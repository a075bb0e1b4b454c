"""Where programs run: teams of devices, and block sizes that suit it."""

import itertools
import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import psutil
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from threadpoolctl import ThreadpoolController

from jaxcomp._runtime.clients import cpu_devices
from jaxcomp._support.numerics import Pytree, power_of_two

_GROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")
_UNSTATED_MEMORY = 8 << 30  # Some of an accelerator's allocators keep no account.


class Hardware(NamedTuple):
    devices: tuple[jax.Device, ...]

    @property
    def cpu(self) -> bool:
        return self.devices[0].platform == "cpu"

    @property
    def memory(self) -> int:
        """The bytes that one device may use."""
        if self.cpu:
            return _host_memory() // len(self.devices)
        return (self.devices[0].memory_stats() or {}).get("bytes_limit") or _UNSTATED_MEMORY

    @property
    def teams(self) -> list["Hardware"]:
        """The devices of each client. Only those can form a mesh, and run one program together."""
        groups = itertools.groupby(self.devices, lambda device: device.client)
        return [Hardware(tuple(team)) for _, team in groups]

    @property
    def mesh(self) -> Mesh:
        return Mesh(np.array(self.devices), ("lanes",))

    @property
    def whole(self) -> NamedSharding:
        return NamedSharding(self.mesh, PartitionSpec())

    @property
    def split(self) -> NamedSharding:
        return NamedSharding(self.mesh, PartitionSpec("lanes"))

    @property
    def compiler_options(self) -> dict[str, bool | int]:
        if self.devices[0].platform == "gpu":
            # Hosts compile different programs, so they cannot share the work of tuning them.
            return {"xla_gpu_shard_autotuning": False}
        if not self.cpu:
            return {}
        # These widen the vectors and halve the compile time.
        old_emitters = (
            {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}
        )
        return {"xla_cpu_prefer_vector_width": 512} | old_emitters

    def jit(
        self, function: Callable[..., Pytree], name: str, shared: int = 0
    ) -> jax.stages.Wrapped:
        """Each device gets the first `shared` arguments whole, and its own rows of the others."""

        def sharded(*args: Pytree) -> Pytree:
            split = self.split.spec
            specs = tuple(PartitionSpec() if i < shared else split for i in range(len(args)))
            return jax.shard_map(
                function, mesh=self.mesh, in_specs=specs, out_specs=split, check_vma=False
            )(*args)

        sharded.__name__ = name
        return jax.jit(sharded, compiler_options=self.compiler_options)

    def replicate(self, table: Pytree) -> Pytree:
        """A table that every device can read. A CPU's read it where it is."""
        return table if self.cpu else jax.device_put(table, self.whole)

    def chunk(self, n: int, batch: int) -> int:
        """How many series are fitted together. Few sizes, so that batches share compilations."""
        if self.cpu:
            return max(8, min(256, power_of_two(32768 * len(self.devices) // n)))
        most = max(8, min(4096, power_of_two(self.memory // (2048 * n * n))))
        return min(most, next((size for size in (8, 128) if batch <= size), most))

    def width(self, cached: int, lane_bytes: int, light: bool, chunk: int) -> int:
        """Lanes in a block: those that stay `cached` in a core, or that fill an accelerator."""
        if self.cpu:
            return cached
        # A stage has a few lanes for each series, so wider blocks end with most places idle.
        busy = max(chunk if light else chunk // 2, min(8 * chunk, 256))
        return min(power_of_two(self.memory // 4 // lane_bytes), busy)

    def hides_latency(self, n: int, chunk: int) -> bool:
        """Whether n small steps in a row keep a device busy. An accelerator needs many lanes."""
        return self.cpu or chunk * n * n > 1 << 21

    def capacity(self, width: int) -> int:
        """Lanes in one device's queue."""
        return 1024 if self.cpu else max(1024, 8 * width)


def hardware(need: int = 1) -> Hardware:
    """The local accelerators, or as many cores as can each have the bytes that they need."""
    if (given := jax.local_devices())[0].platform == "cpu":
        count = min(len(given) if _counted() else cores(), max(_host_memory() // need, 1))
        # JAX does not promise a way to start clients. Its own devices are slower, but as right.
        with suppress(ImportError, TypeError):
            return Hardware(cpu_devices(count))
    return Hardware(tuple(given))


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
    """The setting for a host-level call: its precision, and one BLAS thread for each device."""
    _refuse_a_fork()
    # The programs have a mesh of their own, which a caller's would contradict.
    unmeshed = nullcontext() if jax.sharding.get_abstract_mesh().empty else jax.set_mesh(None)
    with unmeshed, jax.enable_x64(dtype == "float64"), _blas().limit(limits=1, user_api="blas"):
        yield


def _refuse_a_fork() -> None:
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
def _blas() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (It loads the BLAS that jaxlib calls.)

    return ThreadpoolController()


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
