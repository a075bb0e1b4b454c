"""`infer` against `search`: its fits and its time.

python benchmarks/inference.py --series 64
"""

import argparse
import time

import jax
import numpy as np

import jaxcomp as jc
from jaxcomp._bench import workload

TREES = jc.COMPOSITIONS


def timed(function, *arguments):
    start = time.perf_counter()
    return jax.block_until_ready(function(*arguments)), time.perf_counter() - start


def batched(function, *arguments):
    """The compiled function of one series, for a batch, and the seconds that compiling took."""
    start = time.perf_counter()
    return jax.jit(jax.vmap(function)).lower(*arguments).compile(), time.perf_counter() - start


def optima(count, seed):
    def infer(x, y):
        return jc.infer(TREES, x, y, criterion="lml").log_likelihood

    def search(x, y):
        return jc.search(x, y, TREES, criterion="lml", center=False).log_likelihood

    run, compiling = batched(infer, *workload.series(count, 100))
    print(f"Compiling infer under vmap takes {compiling:.0f} s")
    for uneven in (False, True):
        x, y = workload.series(count, 100, uneven, seed)
        same = np.mean(abs(run(x, y) - search(x, y)) < 1e-3)
        ours, host = np.median([[timed(f, x, y)[1] for f in (run, search)] for _ in range(5)], 0)
        print(
            f"{'Uneven x' if uneven else 'A grid'}: {same:.1%} of fits are those of search, in "
            f"{ours:.2f} s against {host:.2f} s: {ours / host:.2f} times"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--series", type=int, default=64)
    parser.add_argument("--seed", type=int, default=1, help="0 helped to settle the starts")
    given = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    optima(given.series, given.seed)


if __name__ == "__main__":
    main()
