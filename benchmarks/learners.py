"""Simulated learners who predict each of 20 trials with the 13 compositions.

    git worktree add ../earlier COMMIT && python benchmarks/learners.py ../earlier

`learn` is timed beside a `scan` of `Belief.update`, in this checkout and in the other, and beside
scikit-learn refitting at each trial. All have one core. posterior.py measures the accuracy.
"""

import argparse
import multiprocessing
import os
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import releases

TRIALS = 20


def on_one_core(folder):
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    os.environ.update(JAX_ENABLE_X64="1", OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    releases.enter(folder)


def sequences(count):
    from jaxcomp._bench import workload

    x, y = workload.series(count, TRIALS, True, 1)
    order = np.random.default_rng(1).permutation(TRIALS)
    return (x / x.max())[:, order], (y / y.std(1, keepdims=True))[:, order]


def timed(learner, axes, x, y):
    """Seconds for each learner, and those of compiling."""
    import jax

    start = time.perf_counter()
    run = jax.jit(jax.vmap(learner, axes)).lower(x, y).compile()
    ends = [time.perf_counter()]
    for _ in range(3):
        jax.block_until_ready(run(x, y))
        ends.append(time.perf_counter())
    return np.median(np.diff(ends)) / len(y), ends[0] - start


def learning(count, shared):
    import jaxcomp as jc

    def learner(x, y):
        return jc.learn(jc.COMPOSITIONS, x, y, prior=jc.Prior(span=(0, 1), scale=1))

    x, y = sequences(count)
    return timed(learner, (None, 0), x[0], y) if shared else timed(learner, 0, x, y)


def updating(count):
    import jax
    import jax.numpy as jnp

    import jaxcomp as jc

    def learner(x, y):
        def trial(belief, t):
            belief = belief.update(x, jnp.where(jnp.arange(TRIALS) < t, y, jnp.nan))
            return belief, (belief.weights, belief.predict(x[t, None]))

        # All learners start alike, with nothing seen, so `vmap` computes this once.
        nothing = np.zeros(TRIALS), np.full(TRIALS, np.nan)
        first = jc.infer(jc.COMPOSITIONS, *nothing, criterion="evidence")
        return jax.lax.scan(trial, first, jnp.arange(TRIALS))[1]

    return timed(learner, 0, *sequences(count))


def refitting():
    """One learner, with one start for each fit."""
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    import jaxcomp as jc

    leaves = {"LIN": kernels.DotProduct, "RBF": kernels.RBF, "PER": kernels.ExpSineSquared}
    (x,), (y,), start = *sequences(1), time.perf_counter()
    for tree in jc.COMPOSITIONS:
        kernel = kernels.WhiteKernel(0.1)
        for term in tree.terms:
            kernel += np.prod(
                [kernels.ConstantKernel(), *(leaves[str(tree.leaves[i])]() for i in term)]
            )
        for t in range(1, TRIALS):
            with warnings.catch_warnings(action="ignore"):
                fitted = GaussianProcessRegressor(kernel).fit(x[:t, None], y[:t])
            fitted.predict(x[t, None, None], return_std=True)
    return time.perf_counter() - start, 0


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("earlier", type=Path)
    parser.add_argument("--learners", type=int, default=64)
    given, context = parser.parse_args(), multiprocessing.get_context("spawn")
    then, now = (
        ProcessPoolExecutor(1, context, on_one_core, (folder,))
        for folder in (given.earlier.resolve(), releases.HERE)
    )
    rows = {
        "update, in the other checkout": (then, updating, given.learners),
        "learn, each with its own x": (now, learning, given.learners, False),
        "learn, with x shared": (now, learning, given.learners, True),
        "update": (now, updating, given.learners),
        "scikit-learn": (now, refitting),
    }
    times = []
    for name, (pool, *work) in rows.items():
        seconds, compiling = pool.submit(*work).result()
        times.append(seconds)
        print(
            f"{name}: {1000 * seconds:,.1f} ms for each learner, {times[0] / seconds:.2f} times as "
            f"fast as the first, after {compiling:.0f} s of compiling",
            flush=True,
        )


if __name__ == "__main__":
    main()
