"""The same fits, written with other libraries.

Each module has `prepare(tree, x, y, starts, steps)`, for x in [0, 1] and y of variance 1, both
(series, n). It compiles what it can, and returns a function that fits and gives each series' best
log likelihood.
"""

import numpy as np

from jaxcomp._kernels.params import index_of


def box(tree, x):
    """θ's bounds (2, P), and the narrower range (2, P) of random starts.

    θ is the noise, the terms' variances, then each base kernel's parameters. All are logarithms,
    except LIN's offset and a spectral frequency, which is in hundreds of cycles.
    """
    step = np.median(np.diff(x))
    table = {
        "noise": np.log([1e-4, 2, 0.01, 0.5]),
        "variance": np.log([1e-6, 1e3, 0.05, 2]),
        "offset": [-5, 6, -0.5, 1.5],
        "length": np.log([step, 30, 0.05, 2]),
        "period": np.log([3 * step, 2 / 3, 0.05, 0.5]),
        "shape": np.log([0.3, 10, 0.7, 3]),
        "frequency": np.array([1e-6, 0.5 / step, 0, 0.25 / step]) / 100,
        "bandwidth": np.log([1e-6, step**-2, 0.1, 10]),
    }
    rows = np.array([table[entry.role.name] for entry in index_of(tree, 1).entries]).T
    return rows[:2], rows[2:]


def random_starts(tree, x, starts):
    low, high = box(tree, x)[1]
    return np.random.default_rng(0).uniform(low, high, (len(x), starts, len(low)))


def rates(tree):
    """Adam's step for each parameter. The likelihood's peaks are narrow in a period."""
    small = {"period": 0.02, "frequency": 0.003}
    return np.array([small.get(entry.role.name, 0.2) for entry in index_of(tree, 1).entries])


def compose(tree, values, leaves, scale):
    """The sum of products, from an iterator over θ after the noise, and each leaf's constructor."""
    variances = [next(values) for _ in tree.terms]
    made = [
        leaves[leaf.kind.name](*(next(values) for _ in leaf.kind.parameters))
        for leaf in tree.leaves
    ]
    total = None
    for variance, (first, *others) in zip(variances, tree.terms, strict=True):
        term = made[first]
        for other in others:
            term = term * made[other]
        total = scale(variance, term) if total is None else total + scale(variance, term)
    return total
