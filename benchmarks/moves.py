"""What each move of the search is worth: the optima and the time without it.

    python benchmarks/moves.py
    python benchmarks/moves.py --mixtures --seed 3

A fit counts if it is within 1 nat of the best that any row, or high effort, finds. The moves that
give a tree its first start (`guess` and `peak`) are halved, since no search can do without them.
`shake` belongs to high effort, and `pair` to `discover`, whose planted.py shows what it finds.
"""

import argparse
import time
from dataclasses import replace

import numpy as np

import jaxcomp as jc
from jaxcomp._bench import workload
from jaxcomp._fitting.moves import MOVES
from jaxcomp._fitting.schedule import EFFORTS, effort_of

_HALVED = ("guess", "peak")


def search(x, y, trees, effort):
    """Warm. The default criterion takes the effort as it is given."""
    EFFORTS["trial"] = effort
    for _ in range(2):
        start = time.perf_counter()
        result = jc.search(x, y, trees, criterion="bic", effort="trial", progress=False)
    return time.perf_counter() - start, result.log_likelihood


def without(effort, move):
    starts = dict(effort.starts) | {move: MOVES[move].starts // 2 * (move in _HALVED)}
    return replace(effort, starts=tuple(starts.items()))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--series", type=int, default=64)
    parser.add_argument("--seed", type=int, default=5, help="5 and 6 settled the table of moves")
    parser.add_argument("--mixtures", action="store_true", help="SM(1) to SM(6), and not the 13")
    given, usual = parser.parse_args(), effort_of("default", "lml")
    trees = jc.SPECTRAL_MIXTURES if given.mixtures else jc.COMPOSITIONS
    own = ("split",) if given.mixtures else ("guess", "borrow", "overtone", "slow", "beat", "cross")
    efforts = {"all the moves": usual, "no restarts": replace(usual, restarts=0)}
    efforts |= {
        f"{'half of' if m in _HALVED else 'no'} {m}": without(usual, m) for m in ("peak", *own)
    }
    efforts["high effort"] = effort_of("high", "lml")
    for uneven in (False, True):
        x, y = workload.series(given.series, 100, uneven, given.seed)
        found = {name: search(x, y, trees, effort) for name, effort in efforts.items()}
        best = np.max([likelihoods for _, likelihoods in found.values()], 0)
        print("uneven x" if uneven else "a grid")
        for name, (seconds, likelihoods) in found.items():
            print(
                f"  {name:16} {np.mean(likelihoods >= best - 1):6.1%} {seconds:6.2f} s", flush=True
            )


if __name__ == "__main__":
    main()
