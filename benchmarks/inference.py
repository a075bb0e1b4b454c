"""`infer` against `search`: its optima, and simulated learners who update trial by trial.

python benchmarks/inference.py optima --series 52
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


def on_all_devices(function, *arguments):
    """The compiled function of one series, for a batch, and the seconds that compiling took."""
    mesh, split = (
        jax.make_mesh((jax.device_count(),), "b", (jax.sharding.AxisType.Auto,)),
        jax.P("b"),
    )
    batch = jax.shard_map(
        jax.vmap(function), mesh=mesh, in_specs=split, out_specs=split, check_vma=False
    )
    start = time.perf_counter()
    return jax.jit(batch).lower(*arguments).compile(), time.perf_counter() - start


def compare(title, found, best):
    print(f"{title}: within 1 nat of search in {np.mean(found > best - 1):.1%} of {best.size} fits")


def optima(count, seed):
    run = None
    for uneven in (False, True):
        x, y = workload.series(count, 60, uneven, seed)
        run = run or on_all_devices(lambda x, y: jc.infer(TREES, x, y).log_likelihood, x, y)[0]
        best = jc.search(x, y, TREES, center=False).log_likelihood
        compare("Uneven x" if uneven else "A grid", np.asarray(run(x, y)), best)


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
    run, compiling = on_all_devices(learner, x, y)
    (found, _), seconds = timed(run, x, y)
    print(f"One scan: {seconds:.1f} s, after {compiling:.0f} s of compiling", flush=True)

    def searches(rows, trials):
        seen = (np.where(np.arange(TRIALS) < t, y[rows], np.nan) for t in trials)
        results = [jc.search(x[rows], own, TREES, center=False) for own in seen]
        for result, t in zip(results, trials, strict=True):
            result.predict(x[rows, t % TRIALS, None])
        return np.stack([result.log_likelihood for result in results], 1)

    searches(slice(4), range(1, TRIALS + 1))  # It compiles.
    best, other = timed(searches, slice(None), range(1, TRIALS + 1))
    print(
        f"A search of all learners at each trial: {other:.1f} s, {other / seconds:.1f} times as long"
    )
    compare("At the last trial", np.asarray(found)[:, -1], best[:, -1])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("what", choices=["optima", "learners"])
    parser.add_argument("--series", type=int, default=52, help="a multiple of the cores")
    parser.add_argument("--seed", type=int, default=1, help="0 helped to settle the starts")
    given = parser.parse_args()
    jc.use_all_cores()
    jax.config.update("jax_enable_x64", True)
    {"optima": optima, "learners": learners}[given.what](given.series, given.seed)


if __name__ == "__main__":
    main()
