"""How often the true period of a simulated star is found, beside astropy's Lomb–Scargle.

    python benchmarks/light_curves.py --stars 40 --seed 1

Each star is seen on 60 of 730 nights, in season, within three hours of midnight. Its period is from
0.15 to 20 days, evenly in the logarithm. One within half a cycle over the span counts as right.
Lomb–Scargle searches that range, ten times to each peak's width. jaxcomp is told nothing.
"""

import argparse
import time

import numpy as np
from astropy.timeseries import LombScargle

import jaxcomp as jc

NIGHTS, PERIODS = 60, (0.15, 20)


def dip(phase, at):
    return np.exp(-0.5 * (((phase - at + 0.5) % 1 - 0.5) / 0.06) ** 2)


SHAPES = {
    "sine": lambda phase: np.sin(2 * np.pi * phase),
    "sawtooth": lambda phase: np.minimum(phase / 0.15, (1 - phase) / 0.85),
    "eclipses": lambda phase: -dip(phase, 0) - 0.5 * dip(phase, 0.5),
}


def simulate(rng, shape, stars):
    season = np.flatnonzero(np.arange(730) % 365 < 240)
    t = np.sort([rng.choice(season, NIGHTS, replace=False) for _ in range(stars)])
    t = t + rng.uniform(-0.125, 0.125, t.shape)
    period = np.exp(rng.uniform(*np.log(PERIODS), (stars, 1)))
    y = shape((t / period + rng.random((stars, 1))) % 1) / shape(np.linspace(0, 1, 999)).std()
    return t, y + rng.uniform(0.15, 0.8, (stars, 1)) * rng.normal(size=t.shape), period[:, 0]


def lomb_scargle(t, y):
    frequency, power = LombScargle(t, y).autopower(
        minimum_frequency=1 / PERIODS[1], maximum_frequency=1 / PERIODS[0], samples_per_peak=10
    )
    return 1 / frequency[power.argmax()]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--stars", type=int, default=40, help="of each shape")
    parser.add_argument("--seed", type=int, default=1, help="0 settled the defaults")
    given = parser.parse_args()
    rng = np.random.default_rng(given.seed)
    print("shape: jaxcomp right, the probability that it gave, Lomb–Scargle right")
    for name, shape in SHAPES.items():
        t, y, period = simulate(rng, shape, given.stars)
        start = time.perf_counter()
        found = jc.discover(t, y)
        best = [max(one.cycles, key=lambda c: c.probability, default=None) for one in found]
        ours, said = np.transpose([(c.period, c.probability) if c else (np.inf, 0) for c in best])
        theirs = np.array(list(map(lomb_scargle, t, y)))
        right = [np.mean(abs(1 / p - 1 / period) * np.ptp(t, axis=1) < 0.5) for p in (ours, theirs)]
        seconds = time.perf_counter() - start
        print(f"{name:9} {right[0]:4.0%} {said.mean():4.0%} {right[1]:4.0%}  {seconds:.0f} s")


if __name__ == "__main__":
    main()
