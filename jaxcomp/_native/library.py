"""Finds the build of the native core that suits this processor, and gives it to XLA."""

import ctypes
import os
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

import jax
import numpy as np

from jaxcomp._native import call

SWITCH = "JAXCOMP_NATIVE"
BUILDS = ("portable", "avx2", "avx512")  # Each needs more of a processor than the one before.


@cache
def build() -> str | None:
    """The name of the build in use, or None on the JAX path. The first call loads it."""
    allowed = os.environ.get(SWITCH) or "1"
    if allowed not in ("0", "1", *BUILDS):
        raise ValueError(f"{SWITCH} is 0, 1, or one of {', '.join(BUILDS)}; got {allowed!r}.")
    if allowed == "0" or jax.default_backend() != "cpu":
        return None
    try:
        return _load(BUILDS[-1] if allowed == "1" else allowed)
    except (OSError, ImportError, jax.errors.JaxRuntimeError) as error:
        warnings.warn(
            f"jaxcomp cannot use its native core ({error}). Everything works without it, "
            "but fits of up to a few hundred points take several times as long. Install GCC or "
            "Clang, and install jaxcomp again with pip's options --force-reinstall --no-deps "
            f"--no-cache-dir. Or set {SWITCH}=0 to go on without this notice.",
            stacklevel=1,
        )
        return None


def path_of(name: str) -> Path:
    """An editable install keeps the builds apart from the source, so this asks the installer."""
    return Path(str(distribution("jaxcomp").locate_file(f"jaxcomp/_native/core_{name}.so")))


def _load(most: str) -> str:
    if not path_of("portable").exists():
        raise OSError("it was installed without a C++ compiler that could build it")
    best = ctypes.CDLL(str(path_of("portable"))).jaxcomp_best_build()
    name = BUILDS[min(best, BUILDS.index(most))]
    handler = jax.ffi.pycapsule(ctypes.CDLL(str(path_of(name))).jaxcomp_evaluate)
    jax.ffi.register_ffi_target(call.TARGET, handler, platform="cpu")
    # A jaxlib that cannot run it says so only at a call. A new thread is outside any trace.
    with ThreadPoolExecutor(1) as thread:
        thread.submit(_probe).result()
    return name


def _probe() -> None:
    one, tree = np.ones((1, 1), np.float32), (np.zeros((0, 3), np.int32), np.zeros((0, 0), bool))
    lane = call.Lane(True, *tree, one[0], one, one[0], one[0] > 0, one[0], one[:0])  # type: ignore[arg-type]
    jax.block_until_ready(jax.jit(lambda lane: call.evaluate(lane, call.Request()))(lane))
