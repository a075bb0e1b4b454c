"""The likelihood of each drawing under each cell of a grid of priors.

A cell is a tree with a band of lengthscales and one of periods. Any prior that is made of cells
then has a likelihood that is a weighted sum of these, so nothing is factorised again.
"""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import jax
import numpy as np
from scipy.stats import norm

from jaxcomp import Kernel, Params
from jaxcomp._support.numerics import slices
from jaxcomp.experiments import _pure
from jaxcomp.experiments._people.sketches import Sketch
from jaxcomp.experiments._prior import Ranges

# On the standard canvas: the edges of the bands, and the levels of the response noise.
LENGTHS, PERIODS = np.geomspace(0.02, 2, 6), np.geomspace(1 / 18, 2 / 3, 13)
NOISES = np.geomspace(0.01, 1, 10)
# A wave of a spectral mixture has as many bands, and the slowest of them make curves and trends.
_WAVES = np.geomspace(PERIODS[0], 20, len(PERIODS))
PARTS = {"trend": ("LIN",), "curve": ("RBF", "MAT12", "MAT32", "MAT52"), "cycle": ("PER",)}
SIZE = 0.5, 1.0  # The median of a function's standard deviation, and the sd of its logarithm.
DOT_NOISE = 0.02, 2.0  # The noise that is seen in the dots, over the function's.
SHAPES = {"variance": (0.2, 5.0), "smoothness": (0.5, 2.5)}
_STROKE_NOISE = 0.003, 3.0  # Likewise the response noise.
_PER_CELL, _PER_TREE = 8, 256
_ANY_LEVEL = 1e5
_TOGETHER = 32  # Drawings at the same x that are weighed at once.


class Grid(NamedTuple):
    """Draws of some trees. Each has a variance of 1, and noises relative to that."""

    trees: tuple[Kernel, ...]
    cells: np.ndarray  # (cells, 3): the tree, and the two bands or −1
    parts: np.ndarray  # (trees, 3): see `parts_of`
    draws: tuple[Params, ...]  # each tree's, stacked, with the noise that they see in dots
    stroke: np.ndarray  # (draws,): the variance of the response noise
    cell: np.ndarray  # (draws,)
    log_weight: np.ndarray  # (draws, noises): within its cell, at each level of response noise


class Evidence(NamedTuple):
    """Likelihoods (drawings, noises, cells), each drawing's scaled by a factor of its own."""

    joint: np.ndarray  # of the dots and the drawing
    dots: np.ndarray  # of the dots alone
    shift: np.ndarray  # (drawings,): the log of the ratio of the two factors
    means: Sequence[np.ndarray]  # for each, the posterior mean (drawn points, cells)


def parts_of(trees: Sequence[Kernel]) -> np.ndarray:
    """Whether each tree has each of PARTS. For a mixture: whether it has 1, 2 or 3 waves."""
    kinds = [[leaf.kind.name for leaf in tree.leaves] for tree in trees]
    has = [[any(kind in part for kind in own) for part in PARTS.values()] for own in kinds]
    return np.array(has) | (np.array([[own.count("SM")] for own in kinds]) == [1, 2, 3])


@lru_cache(maxsize=4)
def grid_of(trees: tuple[Kernel, ...], total: int = 0) -> Grid:
    """With at least a `total` of draws."""
    rng, parts = np.random.default_rng(0), parts_of(trees)
    cells: list[tuple[int, ...]] = []
    stacked, cell, place = [], [], []
    for number, (tree, (_, curve, cycle)) in enumerate(zip(trees, parts, strict=True)):
        waves = tree.leaves[0].kind.name == "SM"
        lengths = range(len(LENGTHS) - 1) if curve or waves else [-1]
        periods = range(len(PERIODS) - 1) if cycle or waves else [-1]
        own, draws = list(itertools.product([number], lengths, periods)), []
        count = max(_PER_CELL, -(-max(_PER_TREE, total // len(trees)) // len(own)))
        for index, (_, length, period) in enumerate(own):
            draws += [_draw(tree, max(length, 0), max(period, 0), rng) for _ in range(count)]
            cell += [len(cells) + index] * count
            place += list((np.arange(count) + rng.random()) / count)
        stacked.append(jax.tree.map(lambda *values: np.array(values), *draws))
        cells += own
    stroke = np.exp(np.interp(place, [0, 1], np.log(_STROKE_NOISE)))
    # A level of response noise sets each draw's size, and the prior of sizes then its weight.
    weight = norm.pdf(np.log(NOISES / stroke[:, None] / SIZE[0]), scale=SIZE[1])
    totals = np.add.reduceat(weight, np.unique(cell, return_index=True)[1])
    rest = stroke**2, np.array(cell), np.log(weight / totals[cell])
    return Grid(trees, np.array(cells), parts, tuple(stacked), *rest)


def _draw(tree: Kernel, length: int, period: int, rng: np.random.Generator) -> Params:
    """Within these bands. Of a mixture's waves, only the first is held to them."""
    lengths = LENGTHS[length], LENGTHS[length + 1]
    ranges = Ranges(
        lengthscale=lengths,
        period=(PERIODS[period], PERIODS[period + 1]),
        coherence=lengths,
        **SHAPES,
    )
    params = ranges.sample(tree, np.linspace(0, 1, 16), rng)
    for number, factor in enumerate(params.factors):
        if "frequency" in factor:
            band = _WAVES[[0, -1]] if number else _WAVES[period : period + 2]
            factor["frequency"] = np.exp(-rng.uniform(*np.log(band)))
            if number:
                coherence = np.exp(rng.uniform(*np.log(LENGTHS[[0, -1]])))
                factor["bandwidth"] = (2 * np.pi * coherence) ** -2
    return params._replace(noise_variance=np.exp(2 * rng.uniform(*np.log(DOT_NOISE))))


def weigh(grid: Grid, sketches: Sequence[Sketch], errors: bool = False) -> Evidence:
    """A function may lie at any level. `errors` lie about zero, and dots say nothing of them."""
    alike, shape = defaultdict(list), (len(sketches), len(NOISES), len(grid.cells))
    for number, sketch in enumerate(sketches):
        alike[sketch.x.tobytes(), sketch.shown].append(number)
    (joint, dots), shift = np.empty((2, *shape), np.float32), np.empty(len(sketches))
    means: dict[int, np.ndarray] = {}
    for numbers in alike.values():
        first = sketches[numbers[0]]
        factors = np.linalg.cholesky(_covariances(grid, first) + (0 if errors else _ANY_LEVEL))
        for some in (numbers[part] for part in slices(len(numbers), _TOGETHER)):
            y = np.transpose([sketches[number].y for number in some])
            joint[some], dots[some], shift[some], curves = _weigh(
                grid, factors, y, first.given, errors
            )
            means.update(zip(some, curves.astype(np.float32), strict=True))
    return Evidence(joint, dots, shift, [means[number] for number in range(len(sketches))])


def _covariances(grid: Grid, sketch: Sketch) -> np.ndarray:
    """Of its points, under each draw: (draws, n, n)."""
    n, diagonal = len(sketch.x), np.arange(len(sketch.x))
    x = np.pad(sketch.x, (0, -n % 8))  # Nearby lengths share a compilation.
    each = [_pure.covariances(*own, x) for own in zip(grid.trees, grid.draws, strict=True)]
    matrices = np.concatenate([own.signal[:, :n, :n] for own in each])
    in_dots = np.concatenate([own.noise[:, :n] for own in each])
    matrices[:, diagonal, diagonal] += np.where(
        diagonal < sketch.shown, in_dots, grid.stroke[:, None]
    )
    return matrices


def _weigh(
    grid: Grid, factors: np.ndarray, y: np.ndarray, given: int, errors: bool
) -> tuple[np.ndarray, ...]:
    """The parts of `Evidence` for drawings y (n, drawings) whose first points are `given`."""
    white, place = np.zeros((len(factors), *y.shape)), np.arange(len(y))
    for t in place:  # NumPy has no triangular solver for batches.
        expected = factors[:, t, None, :t] @ white[:, :t]
        white[:, t] = (y[t] - expected[:, 0]) / factors[:, t, t, None]
    telling = (place > 0) & (place < given) & (not errors)
    counted = np.array([telling | (place >= given), telling], float)
    log_sd = np.log(factors[:, place, place]) @ counted.T
    # All of a draw's covariance scales with its size, so each level of noise costs no more.
    size = NOISES**2 / grid.stroke[:, None]
    constant = counted.sum(1)[:, None] * np.log(2 * np.pi * size)[:, None] / 2 + log_sd[..., None]
    terms = (grid.log_weight[:, None] - constant)[:, :, None] - (
        (counted @ white**2)[..., None] / (2 * size[:, None, None])
    )  # (draws, 2, drawings, noises)
    top = terms.max(0).max(-1)
    terms = np.exp(terms - top[..., None], dtype=np.float32)
    total = partial(np.add.reduceat, indices=np.unique(grid.cell, return_index=True)[1])
    joint, dots = np.moveaxis(total(terms), 0, -1)
    weight = terms[:, 1].sum(-1, dtype=float)[:, None] + 1e-300
    mean = factors[:, given:, :given] @ white[:, :given]
    return joint, dots, top[0] - top[1], (total(weight * mean) / total(weight)).T
