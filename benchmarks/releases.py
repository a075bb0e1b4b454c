"""This checkout beside another, in turns: the time and the optima of both searches.

    git worktree add ../earlier 17ff304 && python benchmarks/releases.py ../earlier

Each checkout runs in a process of its own, which waits while the other works.
"""

import argparse
import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

ROUNDS = 3


def enter(folder):
    sys.path.insert(0, str(folder))
    import jaxcomp as jc

    assert Path(jc.__file__).parents[1] == folder
    jc.use_all_cores()


def run(method, count, uneven):
    import jaxcomp as jc
    from jaxcomp._bench import workload

    x, y = workload.series(count, 100, uneven, seed=7)
    start = time.perf_counter()
    result = jc.search(x, y, jc.COMPOSITIONS) if method == "search" else jc.discover(x, y)
    return time.perf_counter() - start, result.log_likelihood


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("earlier", type=Path)
    folders = parser.parse_args().earlier.resolve(), Path(__file__).resolve().parents[1]
    context = multiprocessing.get_context("spawn")
    pools = [ProcessPoolExecutor(1, context, enter, (folder,)) for folder in folders]
    for work in (("search", 64, False), ("search", 26, True), ("discover", 13, False)):
        for warming in [pool.submit(run, *work) for pool in pools]:
            warming.result()
        runs = [[pool.submit(run, *work).result() for pool in pools] for _ in range(ROUNDS)]
        then, now = np.median([[seconds for seconds, _ in both] for both in runs], 0)
        line = f"{work}: {then:.2f} s then, {now:.2f} s now, {now / then:.2f} times"
        if work[0] == "search":
            gain = runs[0][1][1] - runs[0][0][1]
            line += (
                f"; by over 1 nat, {np.mean(gain > 1):.1%} better, {np.mean(gain < -1):.1%} worse"
            )
        print(line, flush=True)


if __name__ == "__main__":
    main()
