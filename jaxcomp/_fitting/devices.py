"""Where programs run: the mesh of devices, and block sizes that suit it."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from threadpoolctl import ThreadpoolController

from jaxcomp._fitting.layout import Layout
from jaxcomp._fitting.objective import Route


class Hardware(NamedTuple):
    devices: tuple[Any, ...]

    @property
    def cpu(self) -> bool:
        return self.devices[0].platform == "cpu"

    @property
    def memory(self) -> int:
        """The bytes that one device may use."""
        if self.cpu:
            return _host_memory() // len(self.devices)
        return self.devices[0].memory_stats()["bytes_limit"]

    @property
    def mesh(self) -> Mesh:
        return Mesh(np.array(self.devices), ("lanes",))

    @property
    def split(self) -> NamedSharding:
        return NamedSharding(self.mesh, PartitionSpec("lanes"))

    @property
    def compiler_options(self) -> dict[str, Any]:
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

    def jit(self, function: Callable[..., Any], name: str, shared: int = 0) -> Any:
        """Each device gets the first `shared` arguments whole, and its own rows of the others."""

        def sharded(*args: Any) -> Any:
            split = self.split.spec
            specs = tuple(PartitionSpec() if i < shared else split for i in range(len(args)))
            return jax.shard_map(
                function, mesh=self.mesh, in_specs=specs, out_specs=split, check_vma=False
            )(*args)

        sharded.__name__ = name
        return jax.jit(sharded, compiler_options=self.compiler_options)

    def replicate(self, table: Any) -> Any:
        return jax.device_put(table, NamedSharding(self.mesh, PartitionSpec()))

    def chunk(self, n: int, batch: int) -> int:
        """How many series are fitted together. Few sizes, so that batches share compilations."""
        if self.cpu:
            return max(8, min(256, _floor2(32768 * len(self.devices) // n)))
        most = max(8, min(4096, _floor2(self.memory // (2048 * n * n))))
        return min(most, next((size for size in (8, 128) if batch <= size), most))

    def width(self, route: Route, layout: Layout, n: int, chunk: int) -> int:
        """Lanes in a block: what stays in a core's cache, or what fills an accelerator."""
        if self.cpu:
            if route.core == "toeplitz":
                # Wide layouts serve `discover`, whose batches often have only a few lanes.
                return 2 if layout.groups > 2 else 16 if n <= 256 else 4
            return max(1, min(16, _floor2(8192 // (n * n))))
        fitting = _floor2(self.memory // 4 // lane_bytes(route, layout, n))
        # A stage has a few lanes for each series, so wider blocks end with most places idle.
        busy = chunk if route.core == "toeplitz" else chunk // 2
        return max(1, min(fitting, max(busy, min(8 * chunk, 256))))

    def recurses(self, n: int, chunk: int) -> bool:
        """Whether the Toeplitz core pays. An accelerator needs work to hide its n serial steps."""
        return self.cpu or chunk * n * n > 1 << 21

    def capacity(self, width: int) -> int:
        """Lanes in one device's queue."""
        return 1024 if self.cpu else max(1024, 8 * width)


def hardware() -> Hardware:
    return Hardware(tuple(jax.local_devices()))


def widest_dtype() -> str:
    return "float32" if jax.default_backend() == "tpu" else "float64"


def lane_bytes(route: Route, layout: Layout, n: int) -> int:
    """An upper estimate of the working memory of one lane in float64."""
    if route.core == "toeplitz":
        return 8 * n * 16 * (layout.parameters + 4)
    if route.core == "pairwise":
        return 8 * n * n * (6 + 2 * len(layout.slots) + layout.terms + layout.offsets[-1])
    tables = 16 * route.size * layout.parameters * layout.groups
    return 8 * (n * n * (6 + 2 * layout.groups) + 2 * n * route.size + tables)


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def use_all_cores() -> None:
    """Make each CPU core a JAX device, so that searches use them all.

    Call it before anything else runs on JAX. It changes nothing on a GPU or TPU, or if the number
    of CPU devices has been set already.
    """
    flags = os.environ.get("XLA_FLAGS", "")
    if jax.config.values["jax_num_cpu_devices"] > 0 or "host_platform_device_count" in flags:
        return
    try:
        jax.config.update("jax_num_cpu_devices", cores())
    except RuntimeError as error:
        raise RuntimeError(
            "JAX has already started, so its devices are fixed. Call jaxcomp.use_all_cores() at "
            "the top of the program, before any array is made."
        ) from error


@contextmanager
def computing(dtype: Any) -> Iterator[None]:
    """The setting for a host-level call: its precision, and one BLAS thread for each device."""
    with jax.enable_x64(np.dtype(dtype) == np.float64), _blas().limit(limits=1, user_api="blas"):
        yield


@cache
def _blas() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (It loads the BLAS that jaxlib calls.)

    return ThreadpoolController()


def _host_memory() -> int:
    if not hasattr(os, "sysconf"):
        return 16 << 30
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def _floor2(value: int) -> int:
    return 1 << max(value, 1).bit_length() - 1
