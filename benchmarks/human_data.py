"""The families on people's drawings, and the search on the authors' own matched functions.

    python benchmarks/human_data.py FOLDER [--out FOLDER]

The data state no licence, so they are not included. FOLDER holds them as three tidy tables:

- drawings_stimuli.csv (participant, item, zoom, truth, x, y) and drawings_responses.csv
  (participant, item, x, y): Little, Shiffrin and Laham (2022), from
  github.com/knowlabUnimelb/FUNCTION_ESTIMATION. Both axes run from -1 to 1.
- matched_set.csv (pattern, family, x, y): Schulz, Quiroga and Gershman, from
  github.com/ericschulz/function_communication.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import jaxcomp as jc
from jaxcomp import experiments as ex

TRIAL = ["participant", "item"]


def load_drawings(folder: Path) -> tuple[pd.DataFrame, ex.Stimuli]:
    """The drawings in the table form of experiment 3. Many people saw each scatter plot."""
    dots, strokes = (pd.read_csv(folder / f"drawings_{n}.csv") for n in ("stimuli", "responses"))
    shown = dots.groupby(TRIAL).agg({"x": tuple, "y": tuple, "zoom": "first", "truth": "first"})
    shown = shown.assign(stimulus=shown.groupby(["x", "y"]).ngroup(), dots=shown["x"].map(len))
    stimuli = ex.Stimuli.from_frame(shown.drop_duplicates("stimulus").explode(["x", "y"]))
    drawn = strokes.groupby(TRIAL).agg(drawn_x=("x", list), drawn_y=("y", list))
    trials = shown.drop(columns=["x", "y"]).join(drawn).reset_index()
    return trials.assign(left=-1, right=1), stimuli


def interval(values: pd.Series) -> str:
    low, high = stats.ttest_1samp(values.dropna(), 0).confidence_interval()
    return f"{values.mean():.4f} [{low:.4f}, {high:.4f}]"


def drawings(folder: Path, out: Path | None) -> None:
    trials, stimuli = load_drawings(folder)
    study = ex.analyse("3", trials, stimuli, progress=True)
    print(study, f"\n{len(stimuli)} distinct scatter plots.", sep="\n")
    if out:
        study.save(out)
    distances = study.trials.filter(like="seen_")
    for by in ("dots", "truth"):
        print(distances.groupby(study.trials[by]).mean().T.round(3))
    # Everyone saw the same few plots, so a claim about plots in general needs intervals over them.
    for part in ("seen", "unseen"):
        own = distances[f"{part}_compositional"]
        print(f"\n{part} ({own.count()} drawings): distance less the compositional family's")
        for family in ex.FAMILIES[1:]:
            excess = distances[f"{part}_{family}"] - own
            people, plots = (
                excess.groupby(study.trials[by]).mean() for by in ("participant", "stimulus")
            )
            print(f"  {family:9} over people {interval(people)}, over plots {interval(plots)}")

    print("\nThe same with other floors on the observers' noise:")
    for floor in (0.2, 0.5):
        other = ex.analyse("3", trials, stimuli, memory_noise=floor)
        print(floor, other.comparison.winner, other.figures["estimate"].round(3).to_dict())


def matched(folder: Path) -> None:
    table = pd.read_csv(folder / "matched_set.csv")
    stimuli = ex.Stimuli.from_frame(table.rename(columns={"pattern": "stimulus", "family": "kind"}))
    kind = stimuli.labels["kind"]
    below = pd.Series(ex.forecastability(stimuli.y) < 40).groupby(kind).sum()
    print(f"\nThe matched set. Forecastability below 40%: {below.to_dict()}")
    distinct, copy = np.unique(stimuli.y, axis=0, return_inverse=True)
    # The spectral patterns are the noisier. Equal noise on top hides most of that difference.
    for added in (0.0, 0.3):
        y = np.random.default_rng(0).normal(distinct, added)
        result = jc.search(stimuli.x[0], y, progress=True)[copy]
        names = np.array([str(kernel) for kernel in result.candidates])
        noise = pd.Series([result[i].best.params.noise_variance ** 0.5 for i in range(len(kind))])
        print(f"\n{len(y)} distinct, with noise of {added} added. Median fitted noise:")
        print(noise.astype(float).groupby(kind).median().to_dict())
        for criterion, score in [("BIC", -result.bic / 2), ("likelihood", result.log_likelihood)]:
            lead = pd.Series(score[:, :13].max(1) - score[:, 13:].max(1)).groupby(kind)
            print(f"By {criterion}, a composition wins", lead.agg(lambda d: sum(d > 0)).to_dict())
            print("  median lead in nats", lead.median().round(1).to_dict())
        print(pd.crosstab(names[result.bic.argmin(1)], kind, rownames=["winner by BIC"]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--out", type=Path, help="where to save the analysis of the drawings")
    arguments = parser.parse_args()
    jc.use_all_cores()
    drawings(arguments.folder, arguments.out)
    matched(arguments.folder)


if __name__ == "__main__":
    main()
