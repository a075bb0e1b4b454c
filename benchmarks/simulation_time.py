"""The time of `jaxcomp simulate all --out`, compiling included, beside another checkout's.

    git worktree add ../earlier COMMIT && python benchmarks/simulation_time.py ../earlier

Each checkout has a new process and an empty cache.
"""

import argparse
import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pandas as pd
import releases

EXPERIMENTS = ["1a", "1b", "2a", "2b", "3", "4", "5", "6", "7", "8"]


def timed(names, out, inference):
    from jaxcomp import experiments

    seconds = {}
    for name in names:
        start = time.perf_counter()
        experiments.simulate(name, inference=inference).save(out / name)
        seconds[name] = time.perf_counter() - start
        print(f"{out.name}, {name}: {seconds[name]:.0f} s", flush=True)
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("earlier", type=Path)
    parser.add_argument("experiments", nargs="*", default=EXPERIMENTS)
    parser.add_argument(
        "--inference", default="ml", help="both checkouts have the same ml observers"
    )
    given, context, rows = parser.parse_args(), multiprocessing.get_context("spawn"), {}
    runs = {"the other": given.earlier.resolve(), "this": releases.HERE}
    with tempfile.TemporaryDirectory() as scratch:
        for name, folder in runs.items():
            os.environ["JAXCOMP_CACHE_DIR"] = str(Path(scratch, folder.name))
            with ProcessPoolExecutor(1, context, releases.enter, (folder,)) as pool:
                work = timed, given.experiments, Path(scratch, name), given.inference
                rows[name] = pool.submit(*work).result()
    table = pd.DataFrame(rows).T
    table["all"] = table.sum(axis=1)
    print(table.assign(ratio=table["all"] / table["all"].iloc[0]).round(2).to_string())


if __name__ == "__main__":
    main()
