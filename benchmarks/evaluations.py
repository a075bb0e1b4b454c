"""`jit(vmap(value_and_grad(log_marginal_likelihood)))` against its peers, in float64.

    python benchmarks/evaluations.py [--all-cores]

The peers are the textbook's JAX code, tinygp and GPJax, which all differentiate through `cholesky`.
Every lane has its own parameters and its own y. Contenders take turns on one core, or on all, and
each keeps its best time over rounds and batch sizes. All must give the same value and gradient.
"""

import math
import os
import sys
import time
from functools import partial

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Its threads fight XLA's.
if "--all-cores" not in sys.argv:
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

import jax
import jax.numpy as jnp
import numpy as np
from peer_fits import with_gpjax, with_tinygp

import jaxcomp as jc
from jaxcomp._bench import timing, workload
from jaxcomp._bench.machine import machine

STATIONARY, GROWING = jc.RBF * jc.PER, jc.LIN * jc.RBF * jc.PER
CASES = [  # Each with whether x is uneven, and its batch sizes. 0 is a call with no vmap.
    (GROWING, 20, True, (16, 128, 1024)),
    (GROWING, 100, True, (8, 64, 256)),
    (GROWING, 100, False, (8, 64)),
    (STATIONARY, 100, False, (8, 64)),
    (GROWING, 100, True, (0,)),
    (GROWING, 500, True, (0,)),
    (STATIONARY, 500, False, (4,)),
]


def as_params(tree, theta):
    """θ is the peers': the logarithm of each parameter, but for a line's offset."""
    noise, variance, *_, length, period, shape = jnp.exp(theta)
    line = ({"offset": theta[2]},) * (tree == GROWING)
    others = {"lengthscale": length}, {"period": period, "lengthscale": shape}
    return jc.Params(variance[None], line + others, noise)


def ours(tree, theta, x, y):
    return jc.log_marginal_likelihood(tree, as_params(tree, theta), x, y)


def textbook(tree, theta, x, y):
    params, d = as_params(tree, theta), x[:, None] - x
    *line, smooth, cycle = params.factors
    k = params.variances[0] * jnp.exp(-0.5 * (d / smooth["lengthscale"]) ** 2)
    k *= jnp.exp(-2 * (jnp.sin(jnp.pi * d / cycle["period"]) / cycle["lengthscale"]) ** 2)
    if line:
        k *= jnp.outer(x - line[0]["offset"], x - line[0]["offset"])
    lower = jnp.linalg.cholesky(k + params.noise_variance * jnp.eye(len(x)))
    white = jax.scipy.linalg.solve_triangular(lower, y, lower=True)
    return -0.5 * (white @ white + len(x) * math.log(2 * math.pi)) - jnp.log(jnp.diag(lower)).sum()


CONTENDERS = {
    "jaxcomp": ours,
    "textbook": textbook,
    "tinygp": with_tinygp.log_likelihood,
    "GPJax": with_gpjax.log_likelihood,
}


def batched(function, tree, x, y, batch):
    """The call, warmed up; the first lane's value and gradient; and the seconds to compile it."""
    typical = np.array([-2.3, 0, *[0.5] * (tree == GROWING), -1.2, -1.8, 0])
    theta = typical + np.random.default_rng(0).uniform(-0.2, 0.2, (batch or 1, len(typical)))
    both, args = jax.value_and_grad(partial(function, tree)), (theta[0], x, y[0])
    if batch:
        both, args = jax.vmap(both, (0, None, 0)), (theta, x, y[:batch])
    args, start = jax.device_put(args), time.perf_counter()
    run = partial(jax.jit(both).lower(*args).compile(), *args)
    seconds = time.perf_counter() - start
    return run, np.hstack([part[0] if batch else part for part in run()]), seconds


def main():
    jax.config.update("jax_enable_x64", True)
    print(machine(), "\nµs for each lane, with the ratio to jaxcomp and the seconds to compile")
    for tree, n, uneven, batches in CASES:
        x, y = workload.series(max(batches) or 1, n, uneven)
        runs, values, compiling = [], [], {}
        for name, function in CONTENDERS.items():
            for batch in batches:
                run, value, compiling[name] = batched(function, tree, x[0], y, batch)
                runs.append((name, batch, run))
                values.append(value)
        # GPJax adds a jitter of its own.
        np.testing.assert_allclose(values, [values[0]] * len(values), rtol=1e-3, atol=1e-3)
        best = dict.fromkeys(CONTENDERS, math.inf)
        for name, batch, run in runs * 4:
            best[name] = min(best[name], 1e6 * timing.best_of(run, 0.05, least=1) / (batch or 1))
        times = (
            f"{name} {t:,.1f} ({t / best['jaxcomp']:.1f}×, {compiling[name]:.1f} s)"
            for name, t in best.items()
        )
        label = f"{tree}, {n} {'uneven points' if uneven else 'on a grid'}, batches {batches}"
        print(f"{label}: {'; '.join(times)}", flush=True)


if __name__ == "__main__":
    main()
