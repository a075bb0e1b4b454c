"""How the search for the 13 scales with cores and series, and how long a search takes to start.

    python benchmarks/scaling.py cores
    python benchmarks/scaling.py series 256 2560
    python benchmarks/scaling.py start

Every figure comes from a new process. Linux only, since it pins processes to cores.
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

BARE = "-c", "import jax; jax.jit(lambda x: x + 1)(1.0)"
IMPORTS = "-c", f"import jaxcomp._cli.search, scipy.linalg, scipy.special; {BARE[1]}"
SCRIPT = "-c", "import jaxcomp as jc; print(jc.search(*jc.load_example('airline')))"
COMMAND = "-m", "jaxcomp", "search", "--example", "airline"


def search(cores, count, repeats, effort="default"):
    """Seconds, warm, and the peak of memory in GiB."""
    os.sched_setaffinity(0, cores)
    import jax

    import jaxcomp as jc
    from jaxcomp._bench import timing, workload

    # It shares the batch's programs.
    small = min(count, 64) if jax.default_backend() == "cpu" else count
    jc.search(*workload.series(small, 100, seed=2), jc.COMPOSITIONS, criterion="lml")
    x, y = workload.series(count, 100, seed=1)
    seconds = timing.best_of(
        lambda: jc.search(x, y, jc.COMPOSITIONS, criterion="lml", effort=effort).bic, 0, repeats
    )
    return seconds, timing.peak_memory() / 2**30


def control(core):
    """Seconds for a fixed load of LAPACK calls, which share nothing with any other process."""
    os.sched_setaffinity(0, {core})
    matrix, start = np.eye(100) + 1, time.perf_counter()
    for _ in range(30_000):
        np.linalg.cholesky(matrix)
    return time.perf_counter() - start


def fresh(function, *calls):
    with ProcessPoolExecutor(len(calls), multiprocessing.get_context("spawn")) as pool:
        return list(pool.map(function, *zip(*calls, strict=True)))


def command(words, cache):
    """Seconds on the clock, and of CPU time."""
    environment = os.environ | {"JAXCOMP_CACHE_DIR": cache}
    for name in ("JAX_COMPILATION_CACHE_DIR", "JAXCOMP_CACHE_MB", "PYTHONDONTWRITEBYTECODE"):
        environment.pop(name, None)
    start, used = time.perf_counter(), sum(os.times()[2:4])
    subprocess.run([sys.executable, *words], env=environment, check=True, capture_output=True)
    return time.perf_counter() - start, sum(os.times()[2:4]) - used


def start_up():
    def show(name, times):
        print(f"{name:30} {times[0]:7.1f} {times[0] / bare[0]:6.1f} {times[1]:12.1f}", flush=True)

    print(f"{'':30} seconds  ratio  CPU seconds")
    # Without Python's bytecode both sides import slowly, which would flatter every ratio.
    os.environ["PYTHONPYCACHEPREFIX"] = (bytecode := tempfile.TemporaryDirectory()).name
    command(IMPORTS, "")
    bare = np.median([command(BARE, "") for _ in range(3)], 0)
    show("import jax and one small jit", bare)
    for name, words in (("script", SCRIPT), ("command", COMMAND)):
        with tempfile.TemporaryDirectory() as cache:
            show(f"{name}, first run", command(words, cache))
            show(f"{name}, later runs", np.median([command(words, cache) for _ in range(3)], 0))
    bytecode.cleanup()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["cores", "series", "start"])
    parser.add_argument("counts", type=int, nargs="*", default=[256, 2560])
    parser.add_argument("--effort", default="default")
    given, cores = parser.parse_args(), sorted(os.sched_getaffinity(0))
    if given.what == "cores":
        os.environ["OPENBLAS_NUM_THREADS"] = "1"  # For the control. jaxcomp sees to it itself.
        (one,), both = fresh(control, cores[:1]), fresh(control, cores[:1], cores[1:2])
        print(f"Two independent processes get {2 * one / max(both):.2f} times the work of one.")
        del os.environ["OPENBLAS_NUM_THREADS"]
        rounds = [[fresh(search, (cores[:k], 64, 2))[0][0] for k in (1, 2)] for _ in range(3)]
        print("Each round:", ", ".join(f"{one:.2f} and {two:.2f} s" for one, two in rounds))
        one, two = np.median(rounds, 0)
        print(f"64 series: {one:.2f} s on one core, {two:.2f} s on two: {one / two:.2f} times.")
    elif given.what == "series":
        for count in given.counts:
            ((seconds, memory),) = fresh(search, (cores, count, 1, given.effort))
            print(f"{count:,} series: {seconds:.1f} s, {memory:.2f} GiB", flush=True)
    else:
        start_up()


if __name__ == "__main__":
    main()
