"""No mix of the pure functions may hang under vmap, as batched LAPACK calls can on a CPU."""

import os
import subprocess
import sys

import pytest

MIX = """
import jax, jax.numpy as jnp, numpy as np, jaxcomp as jc
from jaxcomp._native import library
x, key = np.linspace(0, 1, 30), jax.random.key(0)
ys = np.random.default_rng(0).normal(size=(100, 30))
trees = jc.LIN, jc.RBF, jc.PER
starts = [jc.init_params(tree, x, ys[0]) for tree in trees]

def total(y):
    found = []
    for tree, params in zip(trees, starts):
        known = tree, params._replace(noise_variance=0.1 + y[0] ** 2), x, y
        found += [jc.posterior(*known, x).mean]
        if EVERYTHING:
            found += [jc.leave_one_out(*known).mean, jc.posterior_covariance(*known, x)]
            found += [jc.sample_posterior(key, *known, x, noisy=True)]
            found += [jc.sample_prior(key, *known[:3], noisy=True)]
            found += [jc.log_marginal_likelihood(*known, core=c) for c in ("auto", "reference")]
    if EVERYTHING:
        found += [jc.fit(jc.RBF, x, y, steps=1, n_starts=2).log_likelihood]
    return sum(map(jnp.sum, found))

mixes = [jax.vmap(total), jax.grad(lambda ys: jax.vmap(total)(ys).sum())]
if EVERYTHING:
    mixes += [lambda ys: jax.vmap(jax.vmap(jax.grad(total)))(ys.reshape(4, 25, 30))]
for mix in mixes:
    run = jax.jit(mix).lower(ys).compile()
    calls = [line for line in run.as_text().splitlines() if 'target="lapack' in line]
    assert calls or (library.build() and "jaxcomp_evaluate" in run.as_text())
    assert not any("[100," in line or "[4,25," in line for line in calls)
    assert all(np.isfinite(run(ys)).all() for _ in range(5))
"""


@pytest.mark.parametrize("everything", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("native", ["0", "1"])
def test_a_mix_of_trees_and_functions_ends(everything, native):
    words = [sys.executable, "-c", f"EVERYTHING = {everything}\n{MIX}"]
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAXCOMP_NATIVE": native}
    if native == "0":  # That path is too slow to run unoptimised.
        environment["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "0"
    done = subprocess.run(words, env=environment, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr
