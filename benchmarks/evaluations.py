"""One likelihood with its gradient, batched, in float64 on one core.

    python benchmarks/evaluations.py

The baselines are `vmap` of autodiff through `cholesky`, twice: with the kernels as textbooks write
them, and with jaxcomp's own tuned kernels (core="reference"). The floor is LAPACK's potrf + potri.
Contenders take turns, and each keeps its best time over rounds and batch sizes.
"""

import math
import os
from functools import partial

os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

import jax  # noqa: E402
import jax.numpy as jnp  # noqa: E402
import numpy as np  # noqa: E402
from scipy.linalg import lapack  # noqa: E402

import jaxcomp as jc  # noqa: E402
from jaxcomp._bench import timing, workload  # noqa: E402
from jaxcomp._bench.machine import machine  # noqa: E402
from jaxcomp._kernels.params import index_of  # noqa: E402

STATIONARY, GROWING = jc.RBF * jc.PER, jc.LIN * jc.RBF * jc.PER
CASES = [  # Each with its batch sizes, and whether the baselines run too.
    ("Toeplitz", STATIONARY, 100, False, (8, 64), True),
    ("Toeplitz", STATIONARY, 500, False, (4,), True),
    ("Toeplitz", STATIONARY, 1000, False, (4,), False),
    ("dense, grid", GROWING, 100, False, (8, 64), True),
    ("dense, grid", GROWING, 1000, False, (2,), False),
    ("dense, uneven", GROWING, 100, True, (8, 64), True),
]


def textbook(tree, params, x, y):
    *line, smooth, cycle = params.factors
    d = x[:, None] - x
    k = params.variances[0] * jnp.exp(-0.5 * (d / smooth["lengthscale"]) ** 2)
    k *= jnp.exp(-2 * (jnp.sin(jnp.pi * d / cycle["period"]) / cycle["lengthscale"]) ** 2)
    if line:
        k *= jnp.outer(x - line[0]["offset"], x - line[0]["offset"])
    lower = jnp.linalg.cholesky(k + params.noise_variance * jnp.eye(len(x)))
    white = jax.scipy.linalg.solve_triangular(lower, y, lower=True)
    return -0.5 * (white @ white + len(x) * math.log(2 * math.pi)) - jnp.log(jnp.diag(lower)).sum()


def batched(function, tree, x, y, batch):
    """The call, warmed up, and the first lane's value and gradient."""
    both = jax.value_and_grad(lambda params, y: function(tree, params, x, y))
    args = jax.device_put(
        (index_of(tree, 1).unflatten(workload.values(tree, batch)), np.tile(y, (batch, 1)))
    )
    run = partial(jax.jit(jax.vmap(both)), *args)
    return run, np.hstack([a[0] for a in jax.tree.leaves(run())])


def floor(n):
    matrix = np.asfortranarray(np.eye(n) + 1.0)
    return lambda: lapack.dpotri(lapack.dpotrf(matrix, lower=1, clean=0)[0], 1, overwrite_c=1)[1]


def main():
    jax.config.update("jax_enable_x64", True)
    print(machine())
    baselines = {
        "textbook": textbook,
        "reference": partial(jc.log_marginal_likelihood, core="reference"),
    }
    for label, tree, n, uneven, batches, compare in CASES:
        (x,), (y,) = workload.series(1, n, uneven)
        functions = {"jaxcomp": jc.log_marginal_likelihood, **(baselines if compare else {})}
        runs, values = [("LAPACK", 1, floor(n))], []
        for name, function in functions.items():
            for batch in batches:
                run, value = batched(function, tree, x, y, batch)
                runs.append((name, batch, run))
                values.append(value)
        np.testing.assert_allclose(values, [values[0]] * len(values), rtol=1e-7)
        best = dict.fromkeys([*functions, "LAPACK"], math.inf)
        for name, batch, run in runs * 4:
            best[name] = min(best[name], 1e6 * timing.best_of(run, 0.1, least=1) / batch)
        mine = best.pop("jaxcomp")
        others = "; ".join(f"{name} {t:,.0f} ({t / mine:.2f}×)" for name, t in best.items())
        print(f"{label}, n = {n}: {mine:,.1f} µs; {others}", flush=True)


if __name__ == "__main__":
    main()
