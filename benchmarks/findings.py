"""Whether the reported cycles, changes and effects can be trusted, on simulated series.

    python benchmarks/findings.py --series 40

Each series has a cycle, a slight trend and noise of standard deviation 1, which in half of them is
autocorrelated. It has two covariates: one that drives it, and one that does not. Each of those is
a flag, white noise or a slow curve. The first set also has a step of 3 to 8, and the second none.
"""

import argparse

import numpy as np
from scipy.signal import lfilter

import jaxcomp as jc


def red(random, memory, n):
    """Stationary autoregressive noise of variance 1."""
    white = random.normal(size=n + 200) * np.sqrt(1 - memory**2)
    return lfilter([1], [1, -memory], white)[200:]


def covariate(random, n):
    kind = random.integers(3)
    return 1.0 * (random.random(n) < 0.25) if kind == 0 else red(random, (0, 0.9)[kind - 1], n)


def simulate(random, n, stepped):
    """y, the two covariates, and the truth."""
    x, sign = np.arange(n), random.choice([-1, 1], 2)
    period, at = random.uniform(5, n / 5), random.integers(n // 5, 4 * n // 5) + 0.5
    step, effect = stepped * sign[0] * random.uniform(3, 8), sign[1] * random.uniform(1, 4)
    driver, useless = covariate(random, n), covariate(random, n)
    y = 50 + random.normal(0, 3) * x / n + red(random, random.choice([0, 0.4]), n)
    y += random.uniform(1.5, 5) * np.sin(2 * np.pi * (x / period + random.random()))
    return y + step * (x > at) + effect * driver, driver, useless, (period, at, step, effect)


def holds(interval, value):
    return interval[0] <= value <= interval[1]


def judge(result, period, at, step, effect):
    """Each question's answer, or None where it does not arise."""
    effects, changes = result.effects, result.changes
    cycle = next((c for c in result.cycles if abs(c.period / period - 1) < 0.1), None)
    found = next((c for c in changes if step and c.kind == "step" and abs(c.at - at) < 5), None)
    useless = effects["useless"]
    return {
        "the cycle is found": cycle is not None,
        "  its interval holds the period": cycle and holds(cycle.interval, period),
        "the step is found": found is not None if step else None,
        "  its interval holds the size": found and holds(found.interval, step),
        "  its interval holds the place": found and holds(found.at_interval, at),
        "the driver is asserted": effects["driver"].probability >= 0.5,
        "  its interval holds the size ": holds(effects["driver"].interval, effect),
        "the useless driver is asserted": useless.probability >= 0.5
        or not holds(useless.interval, 0),
        "a false change is asserted": any(change is not found for change in changes),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--series", type=int, default=40, help="in each set")
    parser.add_argument("--points", type=int, default=120)
    parser.add_argument("--seed", type=int, default=1, help="0 settled the defaults")
    given = parser.parse_args()
    random = np.random.default_rng(given.seed)
    for stepped in (True, False):
        drawn = [simulate(random, given.points, stepped) for _ in range(given.series)]
        y, driver, useless, truths = map(np.array, zip(*drawn, strict=True))
        others = {"driver": driver, "useless": useless}
        results = jc.discover(np.arange(given.points), y, covariates=others)
        answers = [judge(one, *truth) for one, truth in zip(results, truths, strict=True)]
        print("With a step" if stepped else "With no step")
        for question in answers[0]:
            if asked := [bool(own[question]) for own in answers if own[question] is not None]:
                print(f"  {question:34} {sum(asked)} of {len(asked)}", flush=True)


if __name__ == "__main__":
    main()
