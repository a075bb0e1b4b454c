"""What a benchmark ran on: the hardware, the software and their settings."""

import json
import math
import os
import platform
import subprocess
from contextlib import suppress
from importlib.metadata import distribution, version
from pathlib import Path
from typing import Any

import jax
from threadpoolctl import threadpool_info

from jaxcomp._native import library
from jaxcomp._runtime import devices

_PACKAGE = Path(__file__).parents[1]
_LIBRARIES = ("jaxcomp", "jax", "jaxlib", "numpy", "scipy", "optax")
_FLAGS = ("XLA_FLAGS", "LIBTPU_INIT_ARGS", "XLA_PYTHON_CLIENT_", "OMP_NUM_THREADS")


def machine() -> dict[str, Any]:
    first, cpu = jax.local_devices()[0], devices.on_a_cpu()
    with devices.sharing_cores(devices.workers()):
        pools = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
    environment = {name: value for name, value in os.environ.items() if name.startswith(_FLAGS)}
    runtime = " ".join(first.client.platform_version.split())
    return {
        "backend": jax.default_backend(),
        "device": _processor() if cpu else first.device_kind,
        "devices": devices.places(),
        "memory_gib": math.floor(devices.memory() / devices.workers() / 2**30),
        "system": f"{platform.system()} {platform.machine()}",
        "versions": {"python": platform.python_version()} | {n: version(n) for n in _LIBRARIES},
        "driver": "; ".join([runtime, *(_libraries(pools) if cpu else _nvidia())]),
        "flags": dict(sorted(environment.items())) | devices.compiler_options(),
        "threads": {
            "cores": devices.cores(),
            "blas": max((pool["num_threads"] for pool in pools), default=None),
        },
        "native": library.build(),
        "commit": commit(),
    }


def commit() -> str | None:
    """Of the checkout that is running, or the one that pip installed from. None if unknown."""

    def git(*words: str) -> str:
        done = subprocess.run(["git", *words], cwd=_PACKAGE, capture_output=True, check=True)
        return done.stdout.decode().strip()

    with suppress(OSError, subprocess.SubprocessError):
        git("ls-files", "--error-unmatch", "__init__.py")  # Not just inside someone's repository.
        return git("rev-parse", "HEAD") + "-dirty" * bool(git("status", "--porcelain", "."))
    with suppress(KeyError, ValueError):
        origin = json.loads(distribution("jaxcomp").read_text("direct_url.json") or "")
        return origin["vcs_info"]["commit_id"]
    return None


def _libraries(pools: list[dict[str, Any]]) -> list[str]:
    return sorted({f"{pool['internal_api']} {pool['version']}" for pool in pools})


def _nvidia() -> list[str]:
    return [" ".join(line.split()) for line in _lines("/proc/driver/nvidia/version")[:1]]


def _processor() -> str:
    lines = _lines("/proc/cpuinfo")
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor() or platform.machine())


def _lines(path: str) -> list[str]:
    return Path(path).read_text().splitlines() if Path(path).exists() else []
