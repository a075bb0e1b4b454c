"""This checkout beside another, in turns: the time and the optima of both searches.

    git worktree add ../earlier COMMIT && python benchmarks/releases.py ../earlier
    JAXCOMP_NATIVE=0 python benchmarks/releases.py ../earlier --work grid uneven

"M3" is `discover` on one in 7 of the monthly series that competitions.py holds out.
Each checkout runs in a process of its own, which waits while the other works.
"""

import argparse
import multiprocessing
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

HERE = Path(__file__).resolve().parents[1]
WORK = ("grid", "uneven", "M3")


def enter(folder):
    # An editable install would be found before the folder.
    if folder != HERE:
        sys.meta_path[:] = [f for f in sys.meta_path if "jaxcomp" not in type(f).__module__]
    sys.path.insert(0, str(folder))
    import jaxcomp as jc

    assert Path(jc.__file__).parents[1] == folder


def search(uneven):
    """Seconds, and the likelihoods."""
    import jaxcomp as jc
    from jaxcomp._bench import workload

    x, y = workload.series(64, 100, uneven, seed=7)
    start = time.perf_counter()
    result = jc.search(x, y, jc.COMPOSITIONS, criterion="lml", progress=False)
    return time.perf_counter() - start, result.log_likelihood


def discover(every, settling):
    """Seconds, and each series' MASE, coverage and MSIS."""
    import competitions

    import jaxcomp as jc

    _, past, future, period = competitions.load("M3 monthly", settling)
    past, future = past[::every], future[::every]
    dates, y = competitions.as_table(past, period)
    with warnings.catch_warnings(action="ignore"):
        start = time.perf_counter()
        found = jc.discover(dates, y, progress=False)
        seconds = time.perf_counter() - start
        predicted = competitions.as_bands(found.forecast(future.shape[1]), len(past))
    return seconds, competitions.scores(past, future, predicted, period)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("earlier", type=Path)
    parser.add_argument("--work", nargs="+", choices=WORK, default=WORK)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--every", type=int, default=7, help="take one of M3's series in so many")
    parser.add_argument("--settling", action="store_true", help="take M3's other half")
    given, context = parser.parse_args(), multiprocessing.get_context("spawn")
    pools = [ProcessPoolExecutor(1, context, enter, (f,)) for f in (given.earlier.resolve(), HERE)]
    for name in given.work:
        work = (
            (discover, given.every, given.settling) if name == "M3" else (search, name == "uneven")
        )
        for warming in [pool.submit(*work) for pool in pools]:
            warming.result()
        runs = [[pool.submit(*work).result() for pool in pools] for _ in range(given.rounds)]
        then, now = np.median([[seconds for seconds, _ in both] for both in runs], 0)
        (_, before), (_, after) = runs[0]
        line = f"{name}: {then:.2f} s then, {now:.2f} s now, {then / now:.2f} times as fast; "
        if name == "M3":
            pairs = np.column_stack([before.mean(1), after.mean(1)]).ravel()
            line += "MASE {:.3f}, {:.3f}; coverage {:.1%}, {:.1%}; MSIS {:.2f}, {:.2f}".format(
                *pairs
            )
        else:
            gain = after - before
            line += f"by over 1 nat, {np.mean(gain > 1):.1%} better, {np.mean(gain < -1):.1%} worse"
        print(line, flush=True)


if __name__ == "__main__":
    main()
