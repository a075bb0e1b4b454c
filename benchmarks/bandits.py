"""Which beliefs predict people's choices in five bandit experiments.

    python benchmarks/bandits.py FOLDER [NAME ...] [--no-carry-over] [--figure FILE]

FOLDER has the CSV files of Schulz, Franklin and Gershman (2020), "Finding structure in multi-armed
bandits", from github.com/nicktfranklin/StructuredBandits (MIT licence). Their figures are worked
out from the leave-one-out deviances in that repository's notebook.
"""

import argparse
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from jaxcomp import experiments as ex

COLUMNS = {"participant": "id", "block": "round", "step": "trial", "x": "arm", "y": "out"}
# The file, and the pseudo-R² of the authors' GP and of their best hybrid.
PUBLISHED = {
    "linear": ("lindata.csv", 0.578, 0.611),
    "scrambled": ("datascrambled.csv", 0.536, 0.572),
    "shifted": ("datashifted_withoffset.csv", 0.378, 0.428),
    "srs": ("datasrs.csv", 0.515, 0.549),
    "changepoint": ("changepoint.csv", 0.467, 0.521),
}
# The people whom the authors left out, where that is known.
LEFT_OUT = {"linear": [9, 14, 16, 17, 23, 50, 56, 58, 61, 66, 79, 90, 93]}
COLOURS = {"compositional": "#0072B2", "spectral": "#D55E00", "rbf": "#009E73", "linear": "#CC79A7"}


def draw(table: pd.DataFrame, path: Path) -> None:
    figure = Figure((11, 3), dpi=110, layout="constrained")
    for ax, (name, scores) in zip(
        figure.subplots(1, len(table), sharey=True, squeeze=False)[0], table.iterrows(), strict=True
    ):
        colours = [COLOURS.get(model, "0.45") for model in scores.index]
        ax.scatter(scores, scores.index, c=colours, zorder=2)
        ax.axvline(PUBLISHED[name][1], color="0.3", linestyle=":", label="the authors' GP")
        ax.axvline(PUBLISHED[name][2], color="0.3", linestyle="--", label="their best hybrid")
        ax.set(title=name, xlabel="held-out pseudo-R²")
        ax.grid(axis="y", color="0.92")
    ax.invert_yaxis()
    figure.legend(*ax.get_legend_handles_labels(), loc="outside upper center", ncols=2)
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=list(PUBLISHED))
    parser.add_argument("--no-carry-over", dest="carry_over", action="store_false")
    parser.add_argument("--figure", type=Path)
    given, rows = parser.parse_args(), {}
    for name in given.names:
        file, gp, hybrid = PUBLISHED[name]
        unless = {"id": LEFT_OUT.get(name, [])}
        choices = ex.read_responses(given.folder / file, unless=unless, columns=COLUMNS)
        study = ex.analyse("bandit", choices[list(COLUMNS)], carry_over=given.carry_over)
        overall = study.comparison.overall.set_index("family")
        rows[name] = overall["pseudo_r2"][[*ex.FAMILIES, "independent", *ex.NULLS]]
        each = study.comparison.participants.pivot(index="participant", columns="family")
        each = each["log_likelihood"] / each["trials"]
        gap = each["compositional"] - each["rbf"]
        print(
            f"{name}: {len(each)} people, {len(choices):,} choices, {study.seconds:.0f} s; "
            f"published {gp} and {hybrid}. Compositional over RBF: {gap.mean():.4f} ± "
            f"{2 * gap.sem():.4f} nats a choice.\n{overall.round(4).to_string()}",
            flush=True,
        )
    print((table := pd.DataFrame(rows).T).round(3).to_string())
    if given.figure:
        draw(table, given.figure)


if __name__ == "__main__":
    main()
