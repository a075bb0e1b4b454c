"""Whether the probabilities mean what they say, on simulated series.

    python benchmarks/calibration.py experiments cycles messy cost

experiments: draws from the experiments' prior, beside BIC. cycles: intervals for periods, and
cycles asserted in series that have none. messy: spikes, dips and a short last month. cost: the time
of the default search over that of maximum likelihood. posterior.py has the search's own prior.
"""

import argparse
import time
import warnings
from itertools import product

import numpy as np
import pandas as pd
from scipy import signal

import jaxcomp as jc
from jaxcomp import experiments
from jaxcomp._bench import workload

TREES, X = jc.COMPOSITIONS, np.linspace(0, 7, 71)


def weigh(title, result, truth):
    weights = result.weights
    right, said = np.mean(weights.argmax(1) == truth), weights.max(1).mean()
    own = weights[np.arange(len(truth)), truth]
    error = np.sqrt(right * (1 - right) / len(truth))
    score = np.log(np.maximum(own, 1e-300)).mean()
    print(f"{title}: right {right:.1%} (± {error:.1%}), says {said:.1%}, log score {score:.2f}")


def stimuli(rng, count):
    truth = np.arange(count) % len(TREES)
    noise = rng.uniform(0.05, 0.3, count)
    return experiments.draw([TREES[i] for i in truth], X, noise=noise, seed=rng).y, truth


def on_stimuli(rng, count):
    y, truth = stimuli(rng, count)
    for criterion in ("evidence", "bic"):
        weigh(
            f"Experiments' prior, {criterion}", jc.search(X, y, TREES, criterion=criterion), truth
        )


def cycles(rng, count):
    x, count = np.arange(100.0), max(count // 5, 1)
    periods, noise = (
        np.exp(rng.uniform(np.log(3), np.log(30), (count, 1))),
        rng.normal(size=(4, count, 100)),
    )
    sines = (
        np.sin(2 * np.pi * x / periods + rng.uniform(0, 7, (count, 1)))
        + rng.uniform(0.2, 1, (count, 1)) * noise[0]
    )
    nulls = {
        "white noise": noise[1],
        "random walks": noise[2].cumsum(1),
        "AR(1), 0.7": signal.lfilter([1], [1, -0.7], noise[3]),
    }
    calls = {
        "discover": jc.discover,
        "search": jc.search,
        "search of the 13": lambda x, y: jc.search(x, y, TREES),
    }
    for name, call in calls.items():
        pairs = [(r.cycles, p) for r, p in zip(call(x, sines), periods[:, 0], strict=True)]
        kept = [any(c.likely and abs(c.period / p - 1) < 0.1 for c in own) for own, p in pairs]
        covered = [any(c.interval[0] <= p <= c.interval[1] for c in own) for own, p in pairs]
        print(
            f"{name}: of {count} noisy sines {np.mean(kept):.1%} keep their cycle, and its "
            f"interval covers {np.mean(covered):.1%}"
        )
        for kind, y in nulls.items():
            most = np.array([max([c.probability for c in r.cycles], default=0) for r in call(x, y)])
            print(
                f"  {kind}: a cycle is over 50% in {np.mean(most > 0.5):.1%}, "
                f"listed in {np.mean(most > 0):.1%}",
                flush=True,
            )


def messy(rng, count):
    """A forecast is kept if it moves by less than the noise's standard deviation, on average."""
    k, count, dates = np.arange(108), 20, pd.date_range("2010-01", periods=96, freq="MS")

    def uniform(low, high):
        return rng.uniform(low, high, (count, 1))

    wave = uniform(10, 40) * np.sin(2 * np.pi * k / 12 + uniform(0, 7)) + uniform(0, 10) * np.sin(
        4 * np.pi * k / 12
    )
    sd, noise = uniform(2, 6), rng.normal(size=(2, count, 108))
    whole = (
        200 + uniform(-0.3, 1) * k + wave + sd * (noise[0] + uniform(0, 0.3) * noise[1].cumsum(1))
    )
    clean, future = whole[:, :96], whole[:, 96:]
    spoilt = {
        name: clean.copy()
        for name in ("2 to 4 spikes", "a dip of 3 to 5 points", "a short last month")
    }
    for i in range(count):
        places, start = rng.choice(96, rng.integers(2, 5), replace=False), rng.integers(5, 88)
        spoilt["2 to 4 spikes"][i, places] *= rng.uniform(1.5, 5, len(places))
        spoilt["a dip of 3 to 5 points"][i, start : start + rng.integers(3, 6)] *= rng.uniform(
            0.3, 0.7
        )
        spoilt["a short last month"][i, -1] *= rng.uniform(0.2, 0.7)

    def forecast(y, **options):
        return jc.discover(dates, y, **options).forecast(12)["mean"].to_numpy().reshape(count, 12)

    usual = forecast(clean)
    for name, y in spoilt.items():
        print(
            f"With {name}, {np.sum(abs(forecast(y) - usual).mean(1) < sd[:, 0])} of {count} "
            "keep their forecast",
            flush=True,
        )
    loss = abs(usual - future).mean() / abs(forecast(clean, robust=False) - future).mean() - 1
    print(f"Clean series lose {loss:.2%} of their accuracy")


def cost(rng, count):
    lists = {"the 13": TREES, "the default list": None}
    for (name, trees), n, uneven in product(lists.items(), (100, 20), (False, True)):
        (x, y), times = workload.series(64, n, uneven), {"lml": [], "evidence": []}
        for criterion in [*times] * 4:
            start = time.perf_counter()
            jc.search(x, y, trees, criterion=criterion, progress=False)
            times[criterion].append(time.perf_counter() - start)
        plain, evidence = (np.median(own[1:]) for own in times.values())
        print(
            f"{name}, {n} points {'at uneven x' if uneven else 'on a grid'}: evidence "
            f"{evidence:.2f} s, maximum likelihood {plain:.2f} s: {evidence / plain:.2f} times",
            flush=True,
        )


PARTS = {
    "experiments": on_stimuli,
    "cycles": cycles,
    "messy": messy,
    "cost": cost,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="+", choices=PARTS)
    parser.add_argument("--count", type=int, default=520, help="series; some parts take a share")
    parser.add_argument("--seed", type=int, default=2, help="0 and 1 helped to settle the defaults")
    given = parser.parse_args()
    warnings.filterwarnings("ignore", "The forecast of")
    for part in given.parts:
        PARTS[part](np.random.default_rng(given.seed), given.count)


if __name__ == "__main__":
    main()
