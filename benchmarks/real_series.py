"""`discover` against the Automatic Statistician (ABCD), on its 13 series and its 90/10 split.

    python benchmarks/real_series.py FOLDER [NAME ...]

FOLDER holds NAME.csv (x, y, split) for each series. The series and the published errors are those
of Lloyd et al. (2014), from github.com/jamesrobertlloyd/gpss-research.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd

import jaxcomp as jc

# Test RMSE of ABCD's search for accuracy, and of its search for interpretability.
PUBLISHED = {
    "airline": (16.67, 30.70),
    "solar": (0.383, 0.482),
    "mauna": (1.925, 1.373),
    "wheat": (45.57, 50.52),
    "temperature": (2.763, 2.755),
    "internet": (5160, 10453),
    "call-centre": (40.68, 13.65),
    "radio": (1.989, 1.208),
    "gas-production": (3036, 6217),
    "sulphuric": (29.07, 42.00),
    "unemployment": (267.5, 250.9),
    "births": (29.12, 27.52),
    "wages": (14.90, 19.65),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=list(PUBLISHED))
    args = parser.parse_args()
    print("series             n      RMSE  /accuracy  /interpretability  seconds, cold  structure")
    ratios = []
    for name in args.names:
        table = pd.read_csv(args.folder / f"{name}.csv")
        train, test = table[table.split == "train"], table[table.split != "train"]
        start = time.perf_counter()
        found = jc.discover(train.x.to_numpy(), train.y.to_numpy())
        error = np.sqrt(np.mean((found.predict(test.x.to_numpy()).mean - test.y.to_numpy()) ** 2))
        ratios.append(error / np.array(PUBLISHED[name]))
        print(
            f"{name:15} {len(train):4} {error:9.4g} {ratios[-1][0]:10.2f} {ratios[-1][1]:18.2f}"
            f" {time.perf_counter() - start:14.1f}  {found.best.kernel}",
            flush=True,
        )
    print("geometric mean {:26.3f} {:18.3f}".format(*np.exp(np.log(ratios).mean(0))))


if __name__ == "__main__":
    main()
