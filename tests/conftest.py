"""Settings and fixtures for all tests. JAX keeps its default precision, as it does for users."""

import contextlib
import os
from importlib.metadata import version
from pathlib import Path

# Compiling is most of the suite's time. These are set in the environment, before JAX is imported,
# so that workers, subprocesses and notebook kernels all build the same programs and share them.
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(Path(__file__).parents[1] / ".jax_cache"))
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
# The package's own cache would hide compilations from the tests that count them.
os.environ["JAXCOMP_CACHE_MB"] = "0"
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "agg")
# These save two thirds of the compile time. For the compiler's defaults, set them to 0 and "".
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
os.environ.setdefault(
    "XLA_FLAGS",
    "--xla_cpu_parallel_codegen_split_count=1"
    + " --xla_cpu_use_fusion_emitters=false" * version("jaxlib").startswith("0.10."),
)

import jax
import numpy as np
import pytest

from jaxcomp._native import library


@pytest.fixture
def native():
    """The native core, loaded. If it should be there and is not, the test fails."""
    if os.environ.get(library.SWITCH) == "0" or jax.default_backend() != "cpu":
        pytest.skip("This run is on the JAX path.")
    assert library.build(), "Install jaxcomp with a C++ compiler, or set JAXCOMP_NATIVE=0."


@pytest.fixture
def x64():
    """Run the test with 64-bit JAX arrays."""
    with jax.enable_x64(True):
        yield


@pytest.fixture(params=["float64", "float32"])
def dtype(request):
    """Run the test in each precision."""
    with jax.enable_x64(request.param == "float64"):
        yield np.dtype(request.param)


@pytest.fixture
def compilations():
    """`with compilations() as names` lists the programs built inside, from the disk cache too."""
    library.build()  # Its first call compiles a probe, in whichever test comes first.

    @contextlib.contextmanager
    def watch():
        names = []

        def note(event, duration, fun_name="", **_):
            if event == "/jax/core/compile/backend_compile_duration":
                names.append(fun_name)

        jax.monitoring.register_event_duration_secs_listener(note)
        try:
            yield names
        finally:
            jax.monitoring.unregister_event_duration_listener(note)

    return watch
