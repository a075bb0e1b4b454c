"""How the search for the 13 scales with cores and series, and how long the command takes to start.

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


def search(cores, count, repeats, effort="default"):
    """Seconds, warm, and the peak of memory in GiB."""
    os.sched_setaffinity(0, cores)
    import jaxcomp as jc
    from jaxcomp._bench import timing, workload

    jc.use_all_cores()
    small = 2 if timing.machine()["backend"] == "cpu" else count  # It shares the batch's programs.
    jc.search(*workload.series(small, 100, seed=2), jc.COMPOSITIONS)
    x, y = workload.series(count, 100, seed=1)
    seconds = timing.best_of(
        lambda: jc.search(x, y, jc.COMPOSITIONS, effort=effort).bic, 0, repeats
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


def command(*words, **environment):
    start = time.perf_counter()
    subprocess.run(
        [sys.executable, *words], env=os.environ | environment, check=True, capture_output=True
    )
    return time.perf_counter() - start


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
        bare = np.median(
            [command("-c", "import jax; jax.jit(lambda x: x + 1)(1.0)") for _ in range(3)]
        )
        print(f"Importing JAX and one small jit: {bare:.2f} s")
        with tempfile.TemporaryDirectory() as cache:
            for name in ("First", "Second", "Third"):
                words = ("-m", "jaxcomp", "search", "--example", "airline")
                seconds = command(*words, JAX_COMPILATION_CACHE_DIR=cache)
                print(f"{name} search: {seconds:.1f} s, {seconds / bare:.1f} times")


if __name__ == "__main__":
    main()
