"""jaxcomp against its peers, on the same simulated series and the same cores: time and optima.

    python benchmarks/peers.py
    python benchmarks/peers.py --uneven --peers sklearn
    python benchmarks/peers.py --mixtures 1 3 6 --peers tinygp --starts 50 --steps 150

On a CPU each peer runs as one single-threaded process for each core, which beats their own
threads at these sizes. Peers fit a sample of the series, and their time is scaled to the whole.
Compilation is left out on both sides. Linux only, since it pins processes to cores.
"""

import argparse
import importlib
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np


def ours(texts, x, y, other, effort):
    import jaxcomp as jc
    from jaxcomp._bench.machine import machine

    times = []
    for data in [other, *[(x, y)] * 3]:
        start = time.perf_counter()
        result = jc.search(*data, texts, criterion="lml", effort=effort, progress=False)
        times.append(time.perf_counter() - start)
    return machine(), times[0], np.median(times[1:]), result.log_likelihood


def theirs(name, texts, x, y, starts, steps, core, barrier):
    if core is not None:
        os.sched_setaffinity(0, {core})
    import jaxcomp as jc

    peer = importlib.import_module(f"peer_fits.with_{name}")
    try:
        fits = [peer.prepare(jc.parse(text), x, y, starts, steps) for text in texts]
    finally:
        barrier.wait()
    start = time.perf_counter()
    found = np.array([fit() for fit in fits]).T
    return time.perf_counter() - start, found


def standard(count, n, uneven, seed):
    from jaxcomp._bench import workload

    x, y = workload.series(count, n, uneven, seed)
    x = (x - x[:, :1]) / np.ptp(x, axis=1, keepdims=True)
    return x, (y - y.mean(1, keepdims=True)) / y.std(1, keepdims=True)


def main():
    import jaxcomp as jc

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", nargs="*", default=["sklearn", "tinygp", "gpjax", "gpytorch"])
    parser.add_argument("--series", type=int, default=64)
    parser.add_argument("--sample", type=int, default=8, help="series that the peers fit")
    parser.add_argument("--n", type=int, default=100)
    parser.add_argument("--uneven", action="store_true")
    parser.add_argument("--mixtures", type=int, nargs="+", help="fit SM(Q) in place of the 13")
    parser.add_argument("--starts", type=int, default=6, help="the peers' first and restarts")
    parser.add_argument("--steps", type=int, default=60, help="of Adam")
    parser.add_argument("--effort", default="default", help="jaxcomp's")
    given = parser.parse_args()
    texts = [str(t) for t in (map(jc.SM, given.mixtures) if given.mixtures else jc.COMPOSITIONS)]
    (x, y), other = (standard(given.series, given.n, given.uneven, seed) for seed in (1, 2))
    sample = np.random.default_rng(0).permutation(given.series)[: given.sample]
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
    context = multiprocessing.get_context("spawn")

    with ProcessPoolExecutor(1, context) as pool:
        machine, first, seconds, best = pool.submit(ours, texts, x, y, other, given.effort).result()
    print(f"{machine['devices']} × {machine['device']}, jax {machine['versions']['jax']}")
    print(f"jaxcomp: {seconds:.2f} s, {best.size / seconds:,.0f} fits/s; first call {first:.1f} s")
    print(f"{'peer':9} {'seconds':>9} {'ratio':>7} {'mean gap':>9}  peer behind, ahead by 1 nat")
    cores = sorted(os.sched_getaffinity(0)) if machine["backend"] == "cpu" else [None]
    shares = np.array_split(sample, min(len(cores), len(sample)))
    for name in given.peers:
        with context.Manager() as manager, ProcessPoolExecutor(len(shares), context) as pool:
            barrier = manager.Barrier(len(shares))
            work = [
                pool.submit(
                    theirs, name, texts, x[rows], y[rows], given.starts, given.steps, core, barrier
                )
                for rows, core in zip(shares, cores, strict=False)
            ]
            times, found = zip(*(part.result() for part in work), strict=True)
        # As if the whole batch were shared out perfectly between the cores.
        whole = sum(times) / len(cores) * given.series / len(sample)
        gap = best[sample] - np.vstack(found)
        print(
            f"{name:9} {whole:9.1f} {whole / seconds:7.1f} {gap.mean():9.2f}  "
            f"{(gap > 1).mean():11.0%}, {(gap < -1).mean():.0%} of {gap.size} fits",
            flush=True,
        )


if __name__ == "__main__":
    main()
