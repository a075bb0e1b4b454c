"""Simulated work for timings."""

import math

import numpy as np

from jaxcomp._grammar.trees import Kernel
from jaxcomp._kernels.base import COMPOSITIONS
from jaxcomp._kernels.params import index_of

_TYPICAL = {"noise": 0.1, "variance": 1, "offset": 0.5, "length": 0.3, "period": 0.17, "shape": 1}


def inputs(count: int, n: int, uneven: bool, rng: np.random.Generator) -> np.ndarray:
    """x (count, n) in [0, 1]."""
    if uneven:
        return np.sort(rng.uniform(size=(count, n)), 1)
    return np.tile(np.linspace(0, 1, n), (count, 1))


def series(
    count: int, n: int, uneven: bool = False, seed: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """x and y (count, n): the 13 compositions in turn, each with noise of 5 to 30% of its size."""
    rng = np.random.default_rng(seed)
    x = inputs(count, n, uneven, rng)
    y = np.array([_draw(COMPOSITIONS[i % 13], row, rng) for i, row in enumerate(x)])
    return x, y + rng.uniform(0.05, 0.3, (count, 1)) * rng.normal(size=y.shape)


def values(tree: Kernel, count: int, seed: int = 0) -> np.ndarray:
    """Flat parameters (count, P), within 20% of typical values."""
    index = index_of(tree, 1)
    typical = [_TYPICAL[entry.role.name] for entry in index.entries]
    return typical * np.random.default_rng(seed).uniform(0.8, 1.2, (count, len(typical)))


def _draw(tree: Kernel, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A function with the tree's structure, from random waves, so that it takes O(n)."""

    def waves(frequencies: np.ndarray, sizes: np.ndarray | int) -> np.ndarray:
        phases = rng.uniform(0, 2 * np.pi, len(frequencies))
        return np.sin(x[:, None] * frequencies + phases) @ (sizes * rng.normal(size=len(phases)))

    harmonics = np.arange(1, 5)
    parts = {
        "LIN": x - rng.uniform(-0.5, 1.5),
        "RBF": waves(rng.normal(size=16) / rng.uniform(0.05, 0.4), 1),
        "PER": waves(2 * np.pi * rng.uniform(3, 14) * harmonics, 0.4**harmonics),
    }
    terms = [math.prod(parts[tree.leaves[i].kind.name] for i in term) for term in tree.terms]
    total = sum(term / np.std(term) for term in terms)
    return total / np.std(total)
