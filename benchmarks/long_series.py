"""The semiseparable solver, and `discover` on long series.

    python benchmarks/long_series.py solver              # error, and time beside tinygp
    python benchmarks/long_series.py growth              # one evaluation at ten times the points
    python benchmarks/long_series.py discover 2000 20000 # a day, a week and a year, hourly
    python benchmarks/long_series.py file page-views.csv # against dense evaluations
    python benchmarks/long_series.py budget page-views.csv 3 6 12  # how time_budget is kept

Times are warm, and are for the likelihood with its gradient unless they are `discover`'s.
"""

import argparse
import itertools
import math
import resource
import time
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax.scipy.special import i0e

import jaxcomp as jc

TREES = ["MAT32", "MAT52+MAT12", "PER+MAT12", "PER*MAT12+PER+MAT32", "RBF*PER+LIN", "SM(2)", "RQ"]
VALUES = dict(lengthscale=0.9, period=1.3, offset=-4.0, frequency=0.8, bandwidth=0.02, alpha=1.5)
HARMONICS = 8  # What tinygp needs for that lengthscale, to be as near to the dense result.


def seconds(function, repeats=5):
    jax.block_until_ready(function())
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        jax.block_until_ready(function())
        times.append(time.perf_counter() - start)
    return np.median(times)


def problem(text, n):
    """Uneven points drawn from the model, with noise of a tenth of each term's sd."""
    tree, x = jc.parse(text), np.sort(np.random.default_rng(0).uniform(0, n / 50, n))
    factors = tuple({k: VALUES[k] for k, _ in leaf.kind.parameters} for leaf in tree.leaves)
    params = jax.tree.map(jnp.asarray, jc.Params(np.ones(len(tree.terms)), factors, 0.01))
    return tree, params, x, jc.sample_prior(jax.random.key(0), tree, params, x, noisy=True)[0]


def ours(tree, core="auto"):
    return jax.jit(jax.value_and_grad(partial(jc.log_marginal_likelihood, tree, core=core)))


def by_tinygp(tree, params, x, y):
    from tinygp import GaussianProcess
    from tinygp.kernels import quasisep

    def leaf(kind, own):
        """As a sum of weighted kernels, since tinygp cannot scale a sum."""
        if kind != "PER":
            named = {"MAT12": "Exp", "MAT32": "Matern32", "MAT52": "Matern52"}
            return [(1, getattr(quasisep, named[kind])(own["lengthscale"]))]
        z, phases = own["lengthscale"] ** -2, jnp.linspace(0, 2 * np.pi, 64, endpoint=False)
        weights = 2 * jnp.fft.rfft(jnp.exp(z * (jnp.cos(phases) - 1))).real / 64
        waves = [(weights[k], quasisep.Cosine(own["period"] / k)) for k in range(1, HARMONICS + 1)]
        return [*waves, (i0e(z), quasisep.Exp(1e15))]

    leaves = list(map(leaf, [one.kind.name for one in tree.leaves], params.factors))
    terms = []
    for variance, term in zip(params.variances, tree.terms, strict=True):
        for picks in itertools.product(*(leaves[i] for i in term)):
            weights, (first, *rest) = zip(*picks, strict=True)
            terms.append(math.prod(weights, start=variance) * math.prod(rest, start=first))
    kernel = sum(terms[1:], terms[0])
    process = GaussianProcess(kernel, x, diag=params.noise_variance, assume_sorted=True)
    return process.log_probability(y)


def solver(n=2048):
    print(f"{n} points. Errors are nats for each 1,000; the gradient's is in the log parameters.")
    print("kernel: error, the gradient's, our ms, dense ms, tinygp's ms and error")
    for text in TREES:
        tree, *arguments = problem(text, n)
        (value, slope), (true, right) = (ours(tree, c)(*arguments) for c in ("auto", "dense"))
        gaps = jax.tree.map(lambda a, b, p: abs((a - b) * p).max(), slope, right, arguments[0])
        errors = np.array([abs(value - true), max(jax.tree.leaves(gaps))]) * 1000 / n
        times = [seconds(partial(ours(tree, c), *arguments), 3) for c in ("auto", "dense")]
        line = "{:20} {:8.0e} {:8.0e} {:7.1f} {:7.0f}".format(
            text, *errors, *np.multiply(times, 1e3)
        )
        if all(leaf.kind.name in ("MAT12", "MAT32", "MAT52", "PER") for leaf in tree.leaves):
            peer = partial(jax.jit(jax.value_and_grad(partial(by_tinygp, tree))), *arguments)
            line += f" {1e3 * seconds(peer, 3):7.1f} {abs(peer()[0] - true) * 1000 / n:8.0e}"
        print(line, flush=True)


def growth():
    for pair in ((2000, 20_000), (10_000, 100_000)):
        problems = [problem("PER*MAT12+MAT12", n) for n in pair]
        short, long = (seconds(partial(ours(tree), *rest)) for tree, *rest in problems)
        print(f"{pair}: {1e3 * short:.0f} and {1e3 * long:.0f} ms, {long / short:.1f} times")


def warm_discover(*data, **options):
    for _ in range(2):
        start = time.perf_counter()
        found = jc.discover(*data, **options)
        yield time.perf_counter() - start
    yield found


def discover(*counts):
    for n in map(int, counts):
        rng, hour = np.random.default_rng(0), np.arange(n)
        drift = pd.Series(rng.normal(size=n)).ewm(halflife=30).mean().to_numpy()
        y = 20 + 2 * drift + 0.3 * rng.normal(size=n)
        y += sum(np.sin(2 * np.pi * hour / period) for period in (24, 168, 8766))
        first, warm, found = warm_discover(pd.date_range("2010", periods=n, freq="h"), y)
        memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print(f"{n}: {warm:.1f} s, {first:.0f} s at first, {memory:.1f} GiB, {found.best.kernel}")


def file(path):
    first, warm, found = warm_discover(jc.read(path))
    print(f"discover: {warm:.1f} s, {first:.0f} s at first: {found.best.kernel}\n{found.cycles}")
    n, best = len(pd.read_csv(path)), found.best
    _, _, x, y = problem("MAT12", n)
    dense = seconds(partial(ours(best.kernel, "dense"), best.params, x, y), 2)
    print(f"one dense evaluation of it: {dense:.2f} s. discover takes {warm / dense:.1f} of them.")


def budget(path, *allowed):
    data = jc.read(path)
    jc.discover(data)
    for limit in map(float, allowed):
        _, warm, found = warm_discover(data, time_budget=limit)
        print(f"{limit:g} s allowed, {warm:.1f} s taken: {found.best.kernel}")


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (solver, growth, discover, file, budget)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("job", choices=jobs)
    parser.add_argument("arguments", nargs="*")
    given = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    jobs[given.job](*given.arguments)
