"""All ten simulations at full size: their time, their figures, and what they can recover.

    python benchmarks/simulations.py OUT [EXPERIMENT ...]

The time covers what `jaxcomp simulate all --out OUT` does, compilation included. The checks that
follow reuse the fits, and are not timed.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd

import jaxcomp as jc
from jaxcomp import experiments as ex

EXPERIMENTS = ["1a", "1b", "2a", "2b", "3", "4", "5", "6", "7", "8"]


def chain_error(study: ex.Study) -> pd.Series:
    """The largest total variation between 1,000 chains and the posterior, by length of chain."""
    shown = study.stimuli.x[0] <= study.trials["shown_until"].iloc[0]
    y = study.stimuli.y[:, shown]
    posterior = ex.Observers().fit(study.stimuli.x[0, shown], y / y.std(1)[:, None]).log_posterior
    chosen = ex.barker_chain(np.tile(posterior, (1000, 1, 1)), 1000).chosen
    errors = {}
    for first, last in [(25, 30), (95, 100), (500, 1000)]:
        shares = (chosen[..., first:last, None] == np.arange(13)).mean((0, 2))
        errors[f"trials {first + 1} to {last}"] = (
            np.abs(shares - np.exp(posterior)).sum(1).max() / 2
        )
    return pd.Series(errors)


def timed(name: str, out: Path) -> tuple[ex.Study, float]:
    started = time.perf_counter()
    study = ex.simulate(name, progress=True)
    study.save(out / name)
    print(study, end="\n\n", flush=True)
    return study, time.perf_counter() - started


def report(runs: dict[str, tuple[ex.Study, float]], repeats: int) -> None:
    rows = {name: (len(study.trials), study.n_fits, took) for name, (study, took) in runs.items()}
    table = pd.DataFrame(rows, ["trials", "fits", "seconds"]).T
    table.loc["all"] = table.sum()
    print(table.assign(per_second=table["fits"] / table["seconds"]).round(1), flush=True)

    print(f"\nShare of {repeats} studies won by the generating family (decisively):")
    for name, (study, _) in runs.items():
        if study.comparison:
            draws = ex.recover_families(study, repeats=repeats).draws
            right = draws["found"] == draws["generating"]
            shares = draws.assign(right=right, sure=right & draws["decisive"]).groupby("generating")
            means = shares[["right", "sure"]].mean().loc[list(ex.FAMILIES)]
            print(name, *(f"{f} {a:.2f} ({b:.2f})" for f, a, b in means.itertuples()), flush=True)
    if "2a" in runs:
        print("\nTotal variation from the posterior:", chain_error(runs["2a"][0]), sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("experiments", nargs="*", default=EXPERIMENTS)
    parser.add_argument("--repeats", type=int, default=20, help="studies from each family")
    arguments = parser.parse_args()
    jc.use_all_cores()
    report({name: timed(name, arguments.out) for name in arguments.experiments}, arguments.repeats)


if __name__ == "__main__":
    main()
