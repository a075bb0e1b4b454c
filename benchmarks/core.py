"""The native core's time for each lane, by method, in float64 on one core.

    python benchmarks/core.py [--against PROGRAM]

A score is the likelihood. A step adds the gradient and the curvature. Each time is that of a whole
`jit(vmap(...))` call, divided by its lanes, and the best of several rounds. Every lane has its own
parameters and its own y. `--against` runs another program between the rounds, and sets its best
times beside these. For each size it prints `n=20`, and then `dense score 1.0 step 2.0` and the same
for `lattice` and `toeplitz`, in µs.
Each size here is set beside the largest of its that is no larger.
"""

import argparse
import math
import os
import re
import subprocess
from collections import defaultdict
from functools import partial

os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

import jax  # noqa: E402
import jax.numpy as jnp  # noqa: E402

import jaxcomp as jc  # noqa: E402
from jaxcomp._bench import timing, workload  # noqa: E402
from jaxcomp._kernels.covariance import Covariance  # noqa: E402
from jaxcomp._kernels.layout import alone  # noqa: E402
from jaxcomp._native import call, library  # noqa: E402
from jaxcomp._solvers.interface import Points  # noqa: E402
from jaxcomp._solvers.native import lane_of  # noqa: E402

GROWING = jc.LIN * jc.RBF * jc.PER
TREES = {"dense": GROWING, "lattice": GROWING, "toeplitz": jc.LIN + jc.RBF * jc.PER}


def prepared(method, n, step):
    """A call that has run once, and its lanes."""
    tree, lanes = TREES[method], 16 * max(1, 2**16 // n**2)
    x, y = workload.series(lanes, n, uneven=method == "dense")

    def one(values, y):
        points = Points(x[0, :, None], y, jnp.ones(n, bool), jnp.zeros(n))
        lane = lane_of(Covariance(*alone(tree, 1), values), points)
        request = call.Request(True, jnp.eye(len(values)), True) if step else call.Request()
        return call.evaluate(lane, request)

    run = partial(jax.jit(jax.vmap(one)), *jax.device_put((workload.values(tree, lanes), y)))
    assert (run().method == call.METHODS.index(method)).all()
    return run, lanes


def times_of(program):
    """{(method, n, step): µs}"""
    text = subprocess.run([program], capture_output=True, text=True, check=True).stdout
    return {
        (method, int(block.split()[0]), step): float(times[step])
        for block in text.split("n=")[1:]
        for method, *times in re.findall(r"(\w+) score ([\d.]+) step ([\d.]+)", block)
        for step in (False, True)
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", metavar="PROGRAM")
    parser.add_argument("--n", type=int, nargs="+", default=[20, 50, 100, 200])
    parser.add_argument("--rounds", type=int, default=5)
    given = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    print(f"The {library.build()} build. µs for each lane.")
    cases = [(method, n, step) for n in given.n for method in TREES for step in (False, True)]
    calls = {case: prepared(*case) for case in cases}
    ours, theirs = (defaultdict(lambda: math.inf) for _ in range(2))
    for _ in range(given.rounds):
        for case, (run, lanes) in calls.items():
            ours[case] = min(ours[case], 1e6 * timing.best_of(run, 0.03) / lanes)
        for case, time in times_of(given.against).items() if given.against else ():
            theirs[case] = min(theirs[case], time)
    for method, n, step in cases:
        time, other = ours[method, n, step], ""
        if sizes := [size for _, size, _ in theirs if size <= n]:
            beside = theirs[method, max(sizes), step]
            other = f"; the other takes {beside:.2f} at n = {max(sizes)}: {time / beside:.2f} times"
        print(f"n = {n:3}, {method:8} {'step ' if step else 'score'} {time:7.2f}{other}")


if __name__ == "__main__":
    main()
