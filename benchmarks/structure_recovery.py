"""The confusion matrix of BIC over the 13 compositions, and who is to blame for its errors.

python benchmarks/structure_recovery.py [--draws 40] [--noise 0.1] [--seed 0] [--plot FILE]
"""

import argparse

from jaxcomp import experiments as ex


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=40, help="from each composition")
    parser.add_argument("--noise", type=float, default=0.1)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--plot")
    arguments = parser.parse_args()

    found = ex.recover_structures(
        draws=arguments.draws, noise=arguments.noise, seed=arguments.seed, progress=True
    )
    draws = found.draws.assign(
        won=found.draws["found"] == found.draws["generating"],
        close=found.draws["margin"] < 2,
        reached=found.draws["surplus"] >= 0,
    )
    print((100 * found.confusion).round().astype(int).to_string(), end="\n\n")
    print(draws.groupby("generating", sort=False)[["won", "close", "reached"]].mean(), end="\n\n")
    lost = draws[~draws["won"]]
    print(f"The generating kernel wins {found.accuracy:.1%} of {len(draws)} draws.")
    print(f"Its fit reaches the generating parameters in {draws['reached'].mean():.1%} of all,")
    print(f"and in {lost['reached'].mean():.1%} of the {len(lost)} that it loses.")
    print(f"The worst shortfall is {-draws['surplus'].min():.1f} nats.\n")
    print(lost.groupby(["generating", "found"]).size().nlargest(12) / arguments.draws)
    if arguments.plot:
        found.plot().savefig(arguments.plot)


if __name__ == "__main__":
    main()
