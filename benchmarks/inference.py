"""`infer` against `search`: its fits and time, and simulated learners who update trial by trial.

python benchmarks/inference.py optima
python benchmarks/inference.py learners --series 1000
"""

import argparse
import time

import jax
import jax.numpy as jnp
import numpy as np

import jaxcomp as jc
from jaxcomp._bench import workload

TREES, TRIALS = jc.COMPOSITIONS, 20


def timed(function, *arguments):
    start = time.perf_counter()
    return jax.block_until_ready(function(*arguments)), time.perf_counter() - start


def batched(function, *arguments):
    """The compiled function of one series, for a batch, and the seconds that compiling took."""
    start = time.perf_counter()
    return jax.jit(jax.vmap(function)).lower(*arguments).compile(), time.perf_counter() - start


def compare(title, found, best):
    print(f"{title}: within 1 nat of search in {np.mean(found > best - 1):.1%} of {best.size} fits")


def optima(count, seed):
    def infer(x, y):
        return jc.infer(TREES, x, y, criterion="lml").log_likelihood

    def search(x, y):
        return jc.search(x, y, TREES, criterion="lml", center=False).log_likelihood

    run, compiling = batched(infer, *workload.series(count, 100))
    print(f"Compiling infer under vmap takes {compiling:.0f} s")
    for uneven in (False, True):
        x, y = workload.series(count, 100, uneven, seed)
        same = np.mean(abs(run(x, y) - search(x, y)) < 1e-3)
        ours, host = np.median([[timed(f, x, y)[1] for f in (run, search)] for _ in range(5)], 0)
        print(
            f"{'Uneven x' if uneven else 'A grid'}: {same:.1%} of fits are those of search, in "
            f"{ours:.2f} s against {host:.2f} s: {ours / host:.2f} times"
        )


def learner(x, y):
    """After each trial, the likelihoods and the prediction of the next."""

    def trial(belief, t):
        belief = belief.update(x, jnp.where(jnp.arange(TRIALS) < t, y, jnp.nan))
        return belief, (belief.log_likelihood, belief.predict(x[t % TRIALS, None]).mean)

    # All learners start alike, with nothing seen, so `vmap` computes this once.
    first = jc.infer(TREES, np.zeros(TRIALS), np.full(TRIALS, np.nan))
    return jax.lax.scan(trial, first, jnp.arange(1, TRIALS + 1))[1]


def learners(count, seed):
    x, y = workload.series(count, TRIALS, True, seed)
    order = np.random.default_rng(seed).permutation(TRIALS)
    x, y = x[:, order], y[:, order]
    run, compiling = batched(learner, x, y)
    (found, _), seconds = timed(run, x, y)
    print(f"One scan: {seconds:.1f} s, after {compiling:.0f} s of compiling", flush=True)

    def searches(rows, trials):
        seen = (np.where(np.arange(TRIALS) < t, y[rows], np.nan) for t in trials)
        results = [jc.search(x[rows], own, TREES, center=False) for own in seen]
        for result, t in zip(results, trials, strict=True):
            result.predict(x[rows, t % TRIALS, None])
        return np.stack([result.log_likelihood for result in results], 1)

    searches(slice(None), (1, 10, TRIALS))  # It compiles.
    best, other = timed(searches, slice(None), range(1, TRIALS + 1))
    print(f"A batched search at each trial: {other:.1f} s, {other / seconds:.1f} times as long")
    compare("At the last trial", np.asarray(found)[:, -1], best[:, -1])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("what", choices=["optima", "learners"])
    parser.add_argument("--series", type=int, default=64)
    parser.add_argument("--seed", type=int, default=1, help="0 helped to settle the starts")
    given = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    {"optima": optima, "learners": learners}[given.what](given.series, given.seed)


if __name__ == "__main__":
    main()
