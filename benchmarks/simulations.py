"""The simulations at full size: their figures, and what they can recover.

    python benchmarks/simulations.py rivals OUT [EXPERIMENT ...] [--stimuli FILE] [--inference ml]
    python benchmarks/simulations.py fitted OUT [--stimuli FILE]
    python benchmarks/simulations.py ranges OUT [EXPERIMENT ...] [--stimuli FILE]
    python benchmarks/simulations.py recover OUT [EXPERIMENT ...] [--repeats N] [--participants N]
    python benchmarks/simulations.py choosing OUT
    python benchmarks/simulations.py people OUT
    python benchmarks/simulations.py chains OUT

- rivals: each finding under every family and null.
- fitted: experiments 7 and 8 for observers who fit each term by the optimiser, as the paper's do.
- ranges: the settings over which each finding holds. FILE is more stimuli to try, such as the
  matched set of github.com/ericschulz/function_communication.
- recover: how often the generating family wins.
- choosing: each family's errors and regret, drawn in OUT.
- people: how well traits are recovered.
- chains: how near 2a's chains come to the posterior.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

from jaxcomp import experiments as ex

EXPERIMENTS = ["1a", "1b", "2a", "2b", "3", "4", "5", "6", "7", "8"]
LAPSES, NOISES = {"noise": [0, 0.5, 0.8]}, {"noise": [0, 1, 2]}
# The findings that contrast the two kinds of function get the most settings.
KINDS = {"seed": [1, 2], "memory_noise": [0.3]}
RANGES = (
    dict.fromkeys(["1a", "1b", "2a", "2b"], LAPSES)
    | dict.fromkeys(["3", "6"], NOISES)
    | dict.fromkeys(["4", "5"], NOISES | KINDS)
    | dict.fromkeys(["active", "bandit"], {"noise": [0, 0.3]} | KINDS)
    | {"7": {"storage_noise": [0.25, 0.5, 2], "seed": [1, 2]}}
    | {"8": {"storage_noise": [1, 4], "seed": [1, 2]}}
    | {"diagnostic": {"noise": [0.25, 1]}}
)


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


def rivals(names: list[str], out: Path, file: Path | None, settings: dict) -> None:
    for name in (name for name in names if name != "6"):
        study = ex.simulate(name, stimuli=file and read(file), **settings)
        found = ex.discriminate(study)
        found.table.to_csv(out / f"rivals-{name}.csv", index=False)
        print(study.table().round(3), found, "", sep="\n", flush=True)


def fitted(file: Path | None) -> None:
    """Each function is remembered beside another, and probed as it was, changed, and unstudied."""
    stimuli, rng = read(file) if file else ex.matched_set(), np.random.default_rng(0)
    x, y, kind = stimuli.x[0], stimuli.y, stimuli.labels["kind"].to_numpy()
    changed, others = y.copy(), [np.roll(y, shift, 0) for shift in (7, 14)]
    for row in changed:
        dots = rng.choice(len(row), rng.integers(2, 6), replace=False)
        row[dots] = row[np.roll(dots, 1)]
    for name, noise in ("7", 0.1), ("8", 2.0):
        observers = ex.Observers(storage_noise=noise, inference="ml")
        if name == "7":
            traces = observers.store(y, seed=rng)
            both = observers.change(x, [*traces, *traces], [*changed, *y], refit=True)
        else:
            sets = np.vstack([np.stack([first, others[0]], 1) for first in (y, others[1])])
            both = observers.recognise(x, observers.store(sets, 2, rng), [*y, *y], refit=True)
        gains = np.subtract(*np.split(both.log_odds, 2))
        print(f"{name}, storage noise {noise}: what the truth adds to the log odds, by the median")
        for family, gain in zip(ex.FAMILIES, gains.T, strict=True):
            own = [gain[kind == one] for one in ("compositional", "spectral")]
            print(
                f"  {family}: {np.median(own[0]):.1f} on compositional functions, "
                f"{np.median(own[1]):.1f} on spectral; p = {stats.mannwhitneyu(*own).pvalue:.3f}",
                flush=True,
            )


def read(file: Path) -> "ex.Stimuli":
    return ex.Stimuli.from_frame(pd.read_csv(file)).standardised()


def ranges(names: list[str], out: Path, file: Path | None) -> None:
    own = file and {file.stem: read(file)}
    for name in names:
        more = {"stimuli": own} if own and "seed" in RANGES[name] else {}
        table = ex.sensitivity(name, RANGES[name] | more)
        table.to_csv(out / f"ranges-{name}.csv", index=False)
        for finding, rows in table.groupby("finding", sort=False):
            print(name, finding, "(by construction)" * bool(rows["by_construction"].any()))
            for row in rows.itertuples():
                print(
                    f"    {row.setting} {row.value}: {row.verdict} ({row.estimate:.3f})", flush=True
                )


def recover(names: list[str], repeats: int, settings: dict) -> None:
    print(f"Share of {repeats} studies won by the generating family (decisively):")
    for name in (name for name in names if name != "6"):
        draws = ex.recover_families(ex.simulate(name, **settings), repeats=repeats).draws
        right = draws["found"] == draws["generating"]
        shares = draws.assign(right=right, sure=right & draws["decisive"]).groupby("generating")
        means = shares[["right", "sure"]].mean().loc[list(ex.FAMILIES)]
        print(name, *(f"{f} {a:.2f} ({b:.2f})" for f, a, b in means.itertuples()))
        print(
            "  lost to", draws[~right].value_counts(["generating", "found"]).to_dict(), flush=True
        )


def choosing(out: Path) -> None:
    figure = Figure((11, 2.9), dpi=110, layout="constrained")
    panels = figure.subplots(1, 4).reshape(2, 2)
    for axes, name in zip(panels, ["active", "bandit"], strict=True):
        for family, colour in zip(
            ex.FAMILIES, ["#0072B2", "#D55E00", "#009E73", "#CC79A7"], strict=True
        ):
            trials = ex.simulate(name, observer=family).trials
            trials["cost"] = trials["regret" if name == "bandit" else f"error_{family}"]
            for ax, (kind, rows) in zip(axes, trials.groupby("kind"), strict=True):
                ax.plot(rows.groupby("step")["cost"].mean(), color=colour, label=family)
                ax.set(title=f"{name}: {kind} functions", xlabel="trial")
                rows = rows if name == "bandit" else rows[rows["step"] == rows["step"].max()]
                each = rows.groupby("participant")["cost"].mean()
                print(f"{name}, {family} on {kind}: {each.mean():.2f} ± {2 * each.sem():.2f}")
        axes[0].set_ylabel("regret" if name == "bandit" else "error of the observer's mean")
        axes[1].sharey(axes[0])
    panels[1, 1].legend(title="simulated observer", fontsize=8, title_fontsize=8)
    figure.savefig(out / "choosing.png")


def people() -> None:
    for trials, dots in [(24, 0), (24, 5)]:
        drawings, truth = ex.simulate_people(60, trials, dots=dots, seed=1)
        found = ex.fit_people(drawings).participants
        print(f"60 simulated people, {trials} drawings each, on from {dots} dots:")
        for trait, true in truth.items():
            rows = found.xs(trait, level="quantity").loc[truth.index]
            print(
                f"  {trait:12} rank correlation {ex.rank_correlation(rows['estimate'], true):.2f}, "
                f"covered {true.between(rows['lower'], rows['upper']).mean():.0%}, "
                f"median estimate over truth {(rows['estimate'] / true).median():.2f}",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "part", choices=["rivals", "fitted", "ranges", "recover", "choosing", "people", "chains"]
    )
    parser.add_argument("out", type=Path)
    parser.add_argument("experiments", nargs="*", default=EXPERIMENTS)
    parser.add_argument("--repeats", type=int, default=5, help="studies from each family")
    parser.add_argument("--stimuli", type=Path)
    parser.add_argument("--inference")
    parser.add_argument("--participants", type=int)
    given = parser.parse_args()
    given.out.mkdir(parents=True, exist_ok=True)
    settings = {
        name: value for name in ("inference", "participants") if (value := vars(given)[name])
    }
    {
        "rivals": lambda: rivals(given.experiments, given.out, given.stimuli, settings),
        "fitted": lambda: fitted(given.stimuli),
        "ranges": lambda: ranges(given.experiments, given.out, given.stimuli),
        "recover": lambda: recover(given.experiments, given.repeats, settings),
        "choosing": lambda: choosing(given.out),
        "people": people,
        "chains": lambda: print(chain_error(ex.simulate("2a"))),
    }[given.part]()


if __name__ == "__main__":
    main()
