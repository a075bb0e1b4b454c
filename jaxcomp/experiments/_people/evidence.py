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
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy.stats import norm

from jaxcomp._grammar.trees import Kernel
from jaxcomp._kernels.layout import Layout, enclosing
from jaxcomp._kernels.params import has_role, index_of
from jaxcomp._kernels.roles import LENGTH, OFFSET, PERIOD
from jaxcomp._runtime.devices import computing
from jaxcomp._support.numerics import slices
from jaxcomp.experiments._hypotheses import BLOCK, Hypotheses, covariances, placed, whiten
from jaxcomp.experiments._people.sketches import Sketch
from jaxcomp.experiments._prior import Prior

# On the standard canvas: the edges of the bands, and the levels of the response noise.
LENGTHS, PERIODS = np.geomspace(0.02, 2, 6), np.geomspace(1 / 18, 2 / 3, 13)
NOISES = np.geomspace(0.01, 1, 10)
PARTS = {"trend": OFFSET, "curve": LENGTH, "cycle": PERIOD}
SIZE = 0.5, 1.0  # The median of a function's standard deviation, and the sd of its logarithm.
DOT_NOISE = 0.02, 2.0  # The noise that is seen in the dots, over the function's.
SHAPES = {"variance": (0.2, 5.0), "smoothness": (0.5, 2.5)}
_STROKE_NOISE = 0.003, 3.0  # Likewise the response noise.
_PER_CELL, _PER_TREE = 8, 256
_ANY_LEVEL = 1e5
_TOGETHER = 32  # Drawings at the same x share a factorisation.


class Grid(NamedTuple):
    """Draws in blocks of one tree. Each has a variance of 1, and noises relative to that."""

    layout: Layout
    cells: np.ndarray  # (cells, 3): the tree, and the two bands or −1
    parts: np.ndarray  # (trees, 3): whether it has each of PARTS
    rows: np.ndarray  # (blocks, the layout's row)
    values: np.ndarray  # (blocks, BLOCK, the layout's flat vector)
    stroke: np.ndarray  # (blocks, BLOCK): the variance of the response noise
    cell: np.ndarray  # (draws,)
    log_weight: np.ndarray  # (draws, noises): within its cell, at each level of response noise


class Evidence(NamedTuple):
    """Likelihoods (drawings, noises, cells), each drawing's scaled by a factor of its own."""

    joint: np.ndarray  # of the dots and the drawing
    dots: np.ndarray  # of the dots alone
    shift: np.ndarray  # (drawings,): the log of the ratio of the two factors
    means: Sequence[np.ndarray]  # for each, the posterior mean (drawn points, cells)


def parts_of(trees: Sequence[Kernel]) -> np.ndarray:
    """Whether each tree has each of PARTS."""
    roles = PARTS.values()
    return np.array([[any(has_role(leaf, r) for leaf in t.leaves) for r in roles] for t in trees])


@lru_cache(maxsize=4)
def grid_of(trees: tuple[Kernel, ...]) -> Grid:
    rng, layout, x = np.random.default_rng(0), enclosing(trees, 1), np.linspace(0, 1, 16)
    parts = parts_of(trees)
    cells: list[tuple[int, ...]] = []
    blocks, cell, place = [], [], []
    for number, (tree, (_, curve, cycle)) in enumerate(zip(trees, parts, strict=True)):
        bands = [
            range(len(e) - 1) if has else [-1] for e, has in [(LENGTHS, curve), (PERIODS, cycle)]
        ]
        own = list(itertools.product([number], *bands))
        count = -(-max(_PER_CELL * len(own), _PER_TREE) // BLOCK) * BLOCK
        values = []
        for index, draws in enumerate(np.array_split(range(count), len(own))):
            length, period = (max(band, 0) for band in own[index][1:])
            prior = Prior(
                lengthscale=(LENGTHS[length], LENGTHS[length + 1]),
                period=(PERIODS[period], PERIODS[period + 1]),
                **SHAPES,
            )
            values += [_flat(tree, prior, x, rng) for _ in draws]
            cell += [len(cells) + index] * len(draws)
            place += list((np.arange(len(draws)) + rng.random()) / len(draws))
        row, whole = placed(Hypotheses(tree, np.array(values)), layout)
        blocks += [(row, whole[block]) for block in slices(count, BLOCK)]
        cells += own
    stroke = np.exp(np.interp(place, [0, 1], np.log(_STROKE_NOISE)))
    # A level of response noise sets each draw's size, and the prior of sizes then its weight.
    weight = norm.pdf(np.log(NOISES / stroke[:, None] / SIZE[0]), scale=SIZE[1])
    totals = np.add.reduceat(weight, np.unique(cell, return_index=True)[1])
    rows, stacked = map(np.array, zip(*blocks, strict=True))
    rest = stroke.reshape(-1, BLOCK) ** 2, np.array(cell), np.log(weight / totals[cell])
    return Grid(layout, np.array(cells), parts, rows, stacked, *rest)


def _flat(tree: Kernel, prior: Prior, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One draw as the tree's flat vector, with the noise that it sees in dots."""
    params, index = prior.sample(tree, x, rng), index_of(tree, 1)
    values = np.empty(len(index))
    values[index.noise] = np.exp(2 * rng.uniform(*np.log(DOT_NOISE)))
    values[index.variances] = params.variances
    for places, factor in zip(index.factors, params.factors, strict=True):
        for name, value in factor.items():
            values[places[name]] = value
    return values


def weigh(grid: Grid, sketches: Sequence[Sketch], errors: bool = False) -> Evidence:
    """A function may lie at any level. `errors` lie about zero, and dots say nothing of them."""
    alike, shape = defaultdict(list), (len(sketches), len(NOISES), len(grid.cells))
    for number, sketch in enumerate(sketches):
        alike[sketch.x.tobytes(), sketch.shown].append(number)
    joint, dots, shift = (
        np.empty(shape, np.float32),
        np.empty(shape, np.float32),
        np.empty(shape[0]),
    )
    means: dict[int, np.ndarray] = {}
    with computing("float64"):
        draws = [jnp.asarray(a) for a in grid[3:]]
        for numbers in alike.values():
            first, size = sketches[numbers[0]], _TOGETHER if len(numbers) > 3 else 1
            n, given = len(first.x), first.given
            x = np.pad(first.x, (0, -n % 8))
            place = np.arange(len(x))
            masks = place < first.shown, place < n, (place > 0) & (place < given) & (not errors)
            for some in (numbers[part] for part in slices(len(numbers), size)):
                y = np.zeros((len(x), size))
                y[:n, : len(some)] = np.transpose([sketches[number].y for number in some])
                level = 0.0 if errors else _ANY_LEVEL
                found = _weigh(grid.layout, len(grid.cells), *draws, x, y, level, given, *masks)
                joint[some], dots[some], shift[some], curves = (
                    np.asarray(a)[: len(some)] for a in found
                )
                means.update(zip(some, curves[:, given:n].astype(np.float32), strict=True))
    return Evidence(joint, dots, shift, [means[number] for number in range(len(sketches))])


@partial(jax.jit, static_argnums=(0, 1))
def _weigh(
    layout: Layout,
    cells: int,
    rows: Array,
    values: Array,
    stroke: Array,
    cell: Array,
    log_weight: Array,
    x: Array,
    y: Array,
    level: Array,
    given: Array,
    shown: Array,
    real: Array,
    telling: Array,
) -> tuple[Array, ...]:
    drawn = real & (jnp.arange(len(x)) >= given)
    counted = jnp.stack([telling | drawn, telling]).astype(x.dtype)

    def block(own: tuple[Array, Array, Array]) -> tuple[Array, ...]:
        signal, _, noise = covariances(layout, own[0], own[1], x, x)
        noise = jnp.where(shown[:, None], noise, jnp.where(real[:, None], own[2], jnp.inf))
        factors, sd, _, z = whiten(signal + level, noise, y)
        start = jnp.zeros_like(z)
        mean = lax.fori_loop(0, given, lambda j, mean: mean + factors[j, :, None] * z[j], start)
        squares = jnp.tensordot(counted, z**2, 1)
        return counted @ jnp.log(jnp.where(real[:, None], sd, 1)), squares, mean

    # Blocks become one axis of draws, in front.
    log_sd, squares, mean = (
        jnp.moveaxis(a, -1, 1).reshape(len(cell), *a.shape[1:-1])
        for a in lax.map(block, (rows, values, stroke))
    )
    # All of a draw's covariance scales with its size, so each level of noise costs no more.
    size = (NOISES**2 / stroke.reshape(-1, 1))[:, None, None]
    constant = counted.sum(1)[:, None, None] * jnp.log(2 * jnp.pi * size)
    terms = (
        log_weight[:, None, None]
        - log_sd[..., None, None]
        - (squares[..., None] / size + constant) / 2
    )
    top = terms.max((0, 3))
    terms = jnp.exp(terms - top[..., None])  # (draws, 2, drawings, noises)
    total = partial(jax.ops.segment_sum, segment_ids=cell, num_segments=cells)
    joint, dots = jnp.moveaxis(total(terms), 0, -1)
    weight = terms[:, 1].sum(-1)[:, None] + 1e-300
    return joint, dots, top[0] - top[1], (total(weight * mean) / total(weight)).T
