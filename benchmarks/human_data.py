"""People's priors over functions, from two public sets of their drawings.

    python benchmarks/human_data.py FOLDER [PART ...] [--out FOLDER] [--figures docs/figures]

The parts are forecasts, drawings, families and matched. The data state no licence, so they are not
included. FOLDER holds them as tidy tables:

- forecasts.csv (participant, scenario, stage, trend, point, x, y): Quiroga-Vergara, Schulz and
  Harvey, from github.com/ericschulz/compforca. `stage` is blank or dots.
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
from matplotlib.figure import Figure
from scipy import stats

import jaxcomp as jc
from jaxcomp import experiments as ex

TRIAL = ["participant", "item"]
PARTS = ["forecasts", "drawings", "families", "matched"]


def interval(values: pd.Series, digits: int = 2) -> str:
    low, high = stats.ttest_1samp(values.dropna(), 0).confidence_interval()
    return f"{values.mean():.{digits}f} [{low:.{digits}f}, {high:.{digits}f}]"


def gains(trials: pd.DataFrame) -> pd.DataFrame:
    """Each model's held-out log likelihood over the best null's, and its distance."""
    likelihood = trials.filter(like="log_likelihood_").rename(columns=lambda name: name[15:])
    null = likelihood[list(ex.NULLS)].mean().idxmax()
    gain = likelihood.sub(likelihood[null], axis=0)
    people = gain.groupby(trials["participant"]).mean()
    print(f"\nNats a drawing over the {null} null, with 95% intervals over people:")
    for name in gain:
        distance = trials[f"distance_{name}"]
        closer = (distance - trials[f"distance_{null}"]).groupby(trials["participant"]).mean()
        print(
            f"  {name:10} {interval(people[name])}, better for {(people[name] > 0).sum()} of "
            f"{len(people)}; distance {distance.mean():.3f}, over the null's {interval(closer, 3)}"
        )
    for name in ("population", "rbf", "spectral"):
        print(f"Person over {name}:", interval(people["person"] - people[name]))
    print(gain.groupby(trials["condition"]).mean().round(2))
    print(
        trials.filter(like="distance_").groupby(trials["condition"]).mean().round(3).T, flush=True
    )
    return gain


def describe(people: ex.People) -> None:
    table = people.population
    cells = table.apply(lambda row: "{:.3g} [{:.3g}, {:.3g}]".format(*row), axis=1)
    print(people, cells.unstack("condition").to_string(), sep="\n")
    each = people.participants["estimate"].unstack()
    print("Between people:", each.quantile([0.1, 0.5, 0.9]).round(3), sep="\n", flush=True)


def forecasts(folder: Path, figures: Path | None) -> None:
    table = pd.read_csv(folder / "forecasts.csv")
    table = table.assign(condition=table["scenario"].str.replace("_", " "), trial=table["stage"])
    people = ex.fit_people(table[table["stage"] == "blank"])
    describe(people)
    trials = people.held_out(table[table["stage"] == "dots"]).trials
    gain = gains(trials)
    if figures:
        people.plot().savefig(figures / "priors.png")
        figure = Figure((9, 3.2), dpi=110, layout="constrained")
        left, right = figure.subplots(1, 2, sharey=True)
        labels = {"person": "prior from blank charts", "refitted": "prior from other forecasts"}
        for shift, (name, label) in zip((-0.13, 0.13), labels.items(), strict=True):
            closer = trials["distance_last"] - trials[f"distance_{name}"]
            for ax, values in [(left, gain[name] - gain["last"]), (right, closer)]:
                groups = values.groupby(trials["condition"])
                width = stats.t.ppf(0.975, groups.size() - 1) * groups.sem()
                place = np.arange(groups.ngroups) + shift
                ax.errorbar(groups.mean(), place, xerr=width, fmt="o", label=label)
                ax.axvline(0, color="black", linewidth=0.6)
        left.set_yticks(range(groups.ngroups), list(groups.groups))
        left.invert_yaxis()
        left.set_xlabel("held-out nats a forecast, over the last value's")
        right.set_xlabel("nearer than the last value, in % of the axis")
        figure.legend(*left.get_legend_handles_labels(), loc="outside upper center", ncols=2)
        figure.savefig(figures / "forecasts-held-out.png")


def drawings(folder: Path, figures: Path | None) -> None:
    """A stroke's 40 points say less than they seem to, so it is read at 11 fixed x."""
    dots, strokes = (pd.read_csv(folder / f"drawings_{n}.csv") for n in ("stimuli", "responses"))
    x, read = np.linspace(-1, 1, 11), []
    for (participant, item), stroke in strokes.groupby(TRIAL):
        y = ex.bezier(stroke["x"], stroke["y"], x)
        read += [(participant, item, *point) for point in zip(x, y, strict=True)]
    drawn = pd.DataFrame(read, columns=[*TRIAL, "x", "y"]).dropna().assign(point="drawn")
    table = pd.concat([dots.assign(point="shown"), drawn]).rename(columns={"item": "trial"})
    people = ex.fit_people(table)
    describe(people)
    gain = gains(trials := people.held_out().trials)
    shown = dots.groupby(TRIAL).agg(dots=("x", "size"), x=("x", tuple), y=("y", tuple))
    shown = shown.loc[pd.MultiIndex.from_frame(trials[["participant", "trial"]].astype(int))]
    plot = shown.groupby(["x", "y"]).ngroup().to_numpy()
    for name in ("lines", "rbf", "spectral"):
        print(
            f"Over plots, against {name}:",
            interval((gain["person"] - gain[name]).groupby(plot).mean()),
        )
    print(gain.groupby(shown["dots"].to_numpy()).mean().round(2))
    if figures:
        figure = Figure((10, 2.6), dpi=110, layout="constrained")
        shown = ["trend", "curve", "cycle", "lengthscale", "noise"]
        for ax, name in zip(figure.subplots(1, len(shown), sharey=True), shown, strict=True):
            rows = people.participants.xs(name, level="quantity").sort_values("estimate")
            ax.hlines(range(len(rows)), rows["lower"], rows["upper"], color="0.8", linewidth=1)
            ax.plot(rows["estimate"], range(len(rows)), color="#0072B2")
            ax.set(title=name if name in shown[3:] else f"P({name})", xlim=(0, None))
        figure.supylabel("people, in order", fontsize=10)
        figure.savefig(figures / "people.png")


def families(folder: Path, out: Path | None) -> None:
    """The same drawings in experiment 3's analysis. Many people saw each scatter plot."""
    dots, strokes = (pd.read_csv(folder / f"drawings_{n}.csv") for n in ("stimuli", "responses"))
    shown = dots.groupby(TRIAL).agg({"x": tuple, "y": tuple})
    shown = shown.assign(stimulus=shown.groupby(["x", "y"]).ngroup())
    stimuli = ex.Stimuli.from_frame(shown.drop_duplicates("stimulus").explode(["x", "y"]))
    drawn = strokes.groupby(TRIAL).agg(drawn_x=("x", list), drawn_y=("y", list))
    trials = shown[["stimulus"]].join(drawn).reset_index().assign(left=-1, right=1)
    for inference in ("bayes", "ml"):
        study = ex.analyse("3", trials, stimuli, inference=inference)
        print(f"\nWith inference={inference!r}:", study, sep="\n")
        if out:
            study.save(out / inference)
        each = study.trials.filter(like="seen_").groupby(study.trials["stimulus"]).mean()
        for part in ("seen", "unseen"):
            print(f"{part}, over {len(stimuli)} plots: distance less the compositional family's")
            for model in (*ex.FAMILIES[1:], *ex.NULLS):
                excess = each[f"{part}_{model}"] - each[f"{part}_compositional"]
                print(f"  {model:9} {interval(excess, 3)}", flush=True)


def matched(folder: Path) -> None:
    stimuli = ex.Stimuli.from_frame(pd.read_csv(folder / "matched_set.csv"))
    kind = stimuli.labels["kind"]
    below = pd.Series(ex.forecastability(stimuli.y) < 40).groupby(kind).sum()
    print(f"\nThe matched set. Forecastability below 40%: {below.to_dict()}")
    print(stimuli.balance().round(2))
    distinct, copy = np.unique(stimuli.y, axis=0, return_inverse=True)
    # The spectral patterns are the noisier. Equal noise on top hides most of that difference.
    for added in (0.0, 0.3):
        y = np.random.default_rng(0).normal(distinct, added)
        result = jc.search(stimuli.x[0], y, criterion="bic", progress=True)[copy]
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
    parser.add_argument("parts", nargs="*", default=PARTS)
    parser.add_argument("--out", type=Path, help="where to save experiment 3's analysis")
    parser.add_argument("--figures", type=Path, help="where to draw the manual's pictures")
    given = parser.parse_args()
    runs = [
        lambda: forecasts(given.folder, given.figures),
        lambda: drawings(given.folder, given.figures),
        lambda: families(given.folder, given.out),
        lambda: matched(given.folder),
    ]
    for part in given.parts:
        runs[PARTS.index(part)]()


if __name__ == "__main__":
    main()
