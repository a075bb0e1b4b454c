"""How often `search` reaches the best known optimum of each of the 13 compositions.

    python benchmarks/optima.py          # simulated series that settled nothing
    python benchmarks/optima.py FOLDER

FOLDER holds series.csv (series, x, y) and best_known.csv (series, kernel, log_likelihood), from
any slow, thorough search. Without it, the best known is the best of all three efforts.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd

import jaxcomp as jc
from jaxcomp._bench import workload


def load(folder: Path) -> tuple[list[str], np.ndarray, np.ndarray, np.ndarray]:
    """The names, x and y padded to one length, and the best known likelihoods (series, 13)."""
    points = pd.read_csv(folder / "series.csv")
    points["i"] = points.groupby("series").cumcount()
    x, y = (points.pivot(index="series", columns="i", values=name) for name in "xy")
    known = pd.read_csv(
        folder / "best_known.csv", converters={"kernel": lambda k: str(jc.parse(k))}
    )
    best = known.pivot(index="series", columns="kernel", values="log_likelihood")
    best = best.loc[y.index, list(map(str, jc.COMPOSITIONS))]
    return list(y.index), x.fillna(0).to_numpy(), y.to_numpy(), best.to_numpy()


def worst_nesting(result: jc.Result) -> float:
    """The most that a sum scores below a candidate made of some of its terms."""
    terms = [str(tree).split("+") for tree in result.candidates]
    pairs = [(i, j) for i, a in enumerate(terms) for j, b in enumerate(terms) if set(b) < set(a)]
    mixtures = [result.candidates.index(t) for t in jc.SPECTRAL_MIXTURES if t in result.candidates]
    pairs += zip(mixtures[1:], mixtures, strict=False)
    return max((result.log_likelihood[:, j] - result.log_likelihood[:, i]).max() for i, j in pairs)


def fresh(count: int) -> None:
    for uneven in (False, True):
        x, y = workload.series(count, 100, uneven, seed=2027)
        found = {
            effort: jc.search(x, y, jc.COMPOSITIONS, criterion="lml", effort=effort).log_likelihood
            for effort in ("low", "default", "high")
        }
        best = np.max(list(found.values()), 0)
        shares = (f"{effort} {np.mean(own >= best - 1):.1%}" for effort, own in found.items())
        print("uneven x" if uneven else "grid", "within 1 nat:", *shares, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--count", type=int, default=104, help="simulated series of each kind")
    given = parser.parse_args()
    if not given.folder:
        return fresh(given.count)
    _, x, y, best = load(given.folder)
    results = {}
    print("effort   dtype    within 1 nat  beaten by 1 nat  worst nesting  seconds, cold")
    for effort, dtype in (
        ("low", "float64"),
        ("default", "float64"),
        ("high", "float64"),
        ("default", "float32"),
    ):
        start = time.perf_counter()
        results[effort, dtype] = result = jc.search(
            x, y, criterion="lml", effort=effort, dtype=dtype
        )
        gain = result.log_likelihood[:, : best.shape[1]] - best
        print(
            f"{effort:8} {dtype} {np.mean(gain >= -1):13.1%} {np.mean(gain > 1):16.1%}"
            f" {worst_nesting(result):14.3f} {time.perf_counter() - start:14.1f}",
            flush=True,
        )
    wide, narrow = results["default", "float64"], results["default", "float32"]
    print(f"float32 fits that are not finite: {np.sum(~np.isfinite(narrow.log_likelihood))}")
    for count in (len(jc.COMPOSITIONS), len(wide.candidates)):
        bic = wide.bic[:, :count]
        behind = bic[np.arange(len(y)), narrow.bic[:, :count].argmin(1)] - bic.min(1)
        print(f"Of {count}, its winner is within 2 BIC of float64's: {np.mean(behind <= 2):.1%}")


if __name__ == "__main__":
    main()
