"""Whether the posterior is the true one, on series drawn from a prior.

    python benchmarks/posterior.py weights narrow trials own learners

weights: those of the default search, against the sampler's. narrow: weights and predictions under
a narrow stated prior. trials: the weights of `learn`, trial by trial. own: whether weights and
intervals mean what they say, and learners: the same for `learn`. The sampler takes about half an
hour in all.
"""

import argparse
import pickle
from functools import partial
from pathlib import Path

import jax
import numpy as np
import sampler
from scipy import stats

import jaxcomp as jc

TREES, TRIALS = jc.COMPOSITIONS, 20
TASK = {"span": (0, 10), "scale": 1.0}
WIDE = jc.Prior(**TASK)
NARROW = jc.Prior(
    {
        "period": "lognormal(2.5, 0.15)",
        "RBF.lengthscale": "lognormal(3, 0.2)",
        "PER.lengthscale": "lognormal(1, 0.2)",
        "offset": "normal(5, 1)",
        "variance": "lognormal(0.7, 0.3)",
        "noise_variance": "lognormal(0.05, 0.3)",
    },
    **TASK,
)


def reference(given, name, x, y, **options):
    file = given.keep and given.keep / f"{name}-{len(y)}-{given.seed}.pickle"
    if file and file.exists():
        return pickle.loads(file.read_bytes())
    found = sampler.reference(x, y, TREES, **options)
    if file:
        file.write_bytes(pickle.dumps(found))
    return found


def distance(weights, truth):
    each = abs(weights - truth).sum(-1) / 2
    return f"{each.mean():.3f} (± {stats.sem(each):.3f}, worst {each.max():.2f})"


def weights(given):
    for n in (3, 8, 20, 60):
        *_, x, y = sampler.drawn(
            np.random.default_rng([given.seed, n]), TREES, WIDE, given.series, n
        )
        truth, error, *_ = reference(given, f"default-{n}", x, y)
        result, bic = jc.search(x, y, TREES), jc.search(x, y, TREES, criterion="bic")
        effective = np.median(result.effective_draws[np.arange(len(y)), result.weights.argmax(1)])
        print(
            f"{n} points: total variation {distance(result.weights, truth)}; BIC's "
            f"{distance(bic.weights, truth)}; the sampler's own {error:.3f}; the winner has "
            f"{effective:.0f} effective draws",
            flush=True,
        )


def narrow(given):
    new = np.linspace(0, 12, 13)

    @jax.jit
    @jax.vmap
    def infer(x, y):
        belief = jc.infer(TREES, x, y, prior=NARROW)
        return belief.weights, belief.predict(new)

    for n in (3, 8, 20):
        *_, x, y = sampler.drawn(
            np.random.default_rng([given.seed, n]), TREES, NARROW, given.series, n
        )
        options = {"prior": NARROW, "center": False, "x_new": new}
        truth, error, mean, sd = reference(given, f"narrow-{n}", x, y, **options)
        found, predicted = infer(
            *(np.pad(a, [(0, 0), (0, 20 - n)], constant_values=np.nan) for a in (x, y))
        )
        gaps = abs(np.array([predicted.mean - mean, np.sqrt(predicted.variance) - sd])) / sd
        print(
            f"{n} points: total variation {distance(found, truth)}; the sampler's own {error:.3f}; "
            f"means are off by {gaps[0].mean():.3f} sd (worst {gaps[0].max():.2f}), and sds by "
            f"{gaps[1].mean():.3f}",
            flush=True,
        )


def trials(given):
    *_, x, y = sampler.drawn(np.random.default_rng(given.seed), TREES, WIDE, given.series, TRIALS)
    seen = jax.vmap(partial(jc.learn, TREES, prior=WIDE))(x, y)
    for t in (2, 6, 10, 14, 17, TRIALS - 1):
        truth, error, *_ = reference(
            given, f"trial-{t}", x[:, :t], y[:, :t], prior=WIDE, center=False
        )
        effective = np.median(seen.effective_draws[:, t])
        print(
            f"After {t} points: total variation {distance(seen.weights[:, t], truth)}; the "
            f"sampler's own {error:.3f}; {effective:.0f} effective draws",
            flush=True,
        )


def honesty(weights, truth):
    right = np.mean(weights.argmax(1) == truth)
    error = np.sqrt(right * (1 - right) / len(truth))
    return f"the winner is right {right:.1%} (± {error:.1%}), says {weights.max(1).mean():.1%}"


def covers(y, mean, variance):
    return np.mean(abs(y - mean) < 1.96 * np.sqrt(variance), 0)


def learners(given):
    rng = np.random.default_rng([given.seed, TRIALS])
    truth, _, x, y = sampler.drawn(rng, TREES, WIDE, 160 * given.series, TRIALS)
    seen = jax.vmap(partial(jc.learn, TREES, prior=WIDE))(x, y)
    covered = covers(y, seen.mean, seen.variance)
    print(f"learn: predictions cover from {covered.min():.1%} to {covered.max():.1%} by trial")
    for t in (1, 3, 8, 14, TRIALS - 1):
        print(f"  after {t} points {honesty(seen.weights[:, t], truth)}", flush=True)


def own(given):
    count = 40 * given.series
    truth, params, x, y = sampler.drawn(np.random.default_rng(given.seed), TREES, WIDE, count, 61)
    for n in (1, 3, 8, 20, 60):
        shown = x[:, : n + 1], np.where(np.arange(n + 1) < n, y[:, : n + 1], np.nan)
        result = jc.search(*shown, TREES, prior=WIDE, center=False, progress=False)
        few = slice(count // 2)
        unpinned = jc.search(*(part[few] for part in shown), TREES, center=False, progress=False)
        each = [
            (own.predict(x[rows, n, None]), rows) for own, rows in [(result, ...), (unpinned, few)]
        ]
        pinned, loose = (covers(y[rows, n], p.mean[:, 0], p.variance[:, 0]) for p, rows in each)
        inside = []
        for row in range(count // 4):
            low, high = result[row].candidate(TREES[truth[row]]).interval
            flat = (np.hstack(jax.tree.leaves(own)) for own in (low, params[row], high))
            inside += list((np.diff(list(flat), axis=0) >= 0).all(0))
        print(
            f"search, {n} points: {honesty(result.weights, truth)}; intervals cover "
            f"{np.mean(inside):.1%} of parameters and {pinned:.1%} of next points, or {loose:.1%} "
            "if not pinned",
            flush=True,
        )


PARTS = {"weights": weights, "narrow": narrow, "trials": trials, "own": own, "learners": learners}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="+", choices=PARTS)
    parser.add_argument(
        "--series", type=int, default=20, help="own takes 40 times as many, and learners 160"
    )
    parser.add_argument(
        "--seed", type=int, default=3, help="0 to 2 settled defaults; 3 one of learn's"
    )
    parser.add_argument("--keep", type=Path, help="a folder for the sampler's answers, to reuse")
    given = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    for part in given.parts:
        PARTS[part](given)


if __name__ == "__main__":
    main()
