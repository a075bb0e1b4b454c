"""A prior as a fixed set of draws, and what each draw makes of some dots.

An average over such draws needs no optimiser, and is a proper posterior however few the dots are.
"""

import math
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import solve_triangular
from scipy.special import ndtr, ndtri
from scipy.stats import qmc

from jaxcomp._data.series import Frame
from jaxcomp._fitting.coordinates import to_values
from jaxcomp._fitting.limits import HELD, Limits, Rulebook
from jaxcomp._grammar.trees import Kernel
from jaxcomp._kernels.covariance import Covariance
from jaxcomp._kernels.layout import Layout, assign, pack
from jaxcomp._kernels.params import index_of
from jaxcomp._kernels.prior import Prior
from jaxcomp._kernels.roles import FAR, Warp
from jaxcomp._runtime.devices import computing
from jaxcomp._support.numerics import slices

BLOCK = 64  # Draws are computed this many at a time,
_DISPLAYS = 8  # for this many displays. So few shapes are ever compiled.
_RESOLUTION = 1 / 40  # The finest detail that an observer expects, as a share of the span.
_UNSEEN = 1e14  # The noise of a dot that is not shown, over the variance of the function.


class Hypotheses(NamedTuple):
    """Draws of one tree's parameters: a flat vector each, in the data's units."""

    tree: Kernel
    values: np.ndarray  # (draws, parameters), with a multiple of BLOCK draws
    level: float = 0.0  # the prior variance of the function's mean


@lru_cache(maxsize=256)
def from_prior(
    tree: Kernel, bias: Prior, span: tuple[float, float], scale: float, count: int
) -> Hypotheses:
    """Quasi-random draws from the prior that the evidence of `search` integrates over."""
    book = Rulebook(trees=(tree,), columns=1, stated=bias, float32=False, prior=True, proper=True)
    frame, y_scale = Frame(np.array([span[0]]), np.array([span[1] - span[0]])), np.array(scale)
    index, codes = index_of(tree, 1), book.codes(tree)
    limits = Limits(*book.table(np.array([_RESOLUTION]), frame, y_scale)[codes].T)
    # Only the angle of a line is unbounded, and it repeats after half a turn.
    ends = np.array([limits.lower, limits.upper])
    ends = np.where(np.abs(ends) == FAR, np.sign(ends) * math.pi / 2, ends)
    u = qmc.Sobol(len(index), seed=0).random_base2((count - 1).bit_length())[:count]
    root = np.sqrt(limits.precision)
    low, high = ndtr((limits.warped(ends)[0] - limits.centre) * root)
    normal = limits.centre + ndtri(low + u * (high - low)) / np.where(root > 0, root, 1)
    normal = np.where(limits.warp == Warp.TAN, np.arctan(normal), normal)
    normal = np.exp(normal, out=normal, where=limits.warp == Warp.LOG)
    theta = np.where(root > 0, normal.clip(*ends), ends[0] + u * (ends[1] - ends[0]))
    theta = np.where(codes == HELD, index.neutral, theta)[:, index.leaders]
    return Hypotheses(tree, to_values(tree, theta, frame, y_scale, float32=False))


class Seen(NamedTuple):
    """What each draw makes of each display, as (displays, draws, points).

    The first two are of each dot given those before it, and the others of the new inputs.
    """

    expected: np.ndarray
    variance: np.ndarray
    mean: np.ndarray
    function_variance: np.ndarray
    noise: np.ndarray

    def log_density(self, y: np.ndarray) -> np.ndarray:
        """Of each dot of y (displays, n) given those before it, and 0 for one not shown."""
        squares = (y[:, None] - self.expected) ** 2 / self.variance
        return np.nan_to_num(-0.5 * (squares + np.log(2 * np.pi * self.variance)))


def see(
    draws: Hypotheses,
    x: np.ndarray,
    y: np.ndarray,
    known: np.ndarray | float,
    x_new: np.ndarray | None = None,
    fitted: np.ndarray | float = 1.0,
) -> Seen:
    """For x and y (displays, n), about a mean of zero. NaN in y is a dot that is not shown.

    A dot's noise variance is `known` plus `fitted` times the draw's own. Both broadcast to
    (displays, draws, n).
    """
    new = x[:, :0] if x_new is None else x_new
    (count, n), m, size = y.shape, new.shape[1], len(draws.values)
    x, new = (np.where(np.isnan(a), np.nanmax(x), a) for a in (x, new))
    noises = [np.broadcast_to(a, (count, size, n)) for a in (known, fitted)]
    found = [np.empty((count, size, width)) for width in (n, n, m, m, m)]
    with computing("float64"):
        for block, (layout, row, values) in _blocks(draws):
            for rows in slices(count, _DISPLAYS):
                given = [a[rows] for a in (x, y, new)] + [a[rows, block] for a in noises]
                fills = x.max(), np.nan, x.max(), 0, 1
                parts = _see(layout, row, values, *map(_padded, given, fills))
                for whole, part in zip(found, parts, strict=True):
                    whole[rows, block] = np.asarray(part)[: len(given[0]), :, : whole.shape[2]]
    return Seen(*found)


def grams(draws: Hypotheses, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each draw's covariance (draws, n, n) of the function at x (n,), and its noise (draws, n)."""
    with computing("float64"):
        parts = [_grams(*program, x) for _, program in _blocks(draws)]
        signal, noise = (np.concatenate(part) for part in zip(*parts, strict=True))
    return signal, noise


def _blocks(draws: Hypotheses) -> Iterator[tuple[slice, tuple[Layout, np.ndarray, np.ndarray]]]:
    """The draws in a standard layout, so that trees share their programs."""
    layout = assign([draws.tree], 1)[draws.tree]
    row = pack(layout, draws.tree)
    assert row is not None
    places, idle = layout.unpack(row).places, np.ones(len(layout.index))
    idle[layout.index.variances] = 0
    values = np.where(places >= 0, draws.values[:, places], idle)
    values = np.pad(values, [(0, 0), (0, 1)], constant_values=draws.level)
    for block in slices(len(values), BLOCK):
        yield block, (layout, row, values[block])


def _padded(array: np.ndarray, fill: float) -> np.ndarray:
    widths = [(0, 0)] * array.ndim
    widths[0], widths[-1] = (0, _DISPLAYS - len(array)), (0, -array.shape[-1] % 8)
    return np.pad(array.astype(float), widths, constant_values=fill)


@partial(jax.jit, static_argnums=0)
def _grams(layout: Layout, row: Array, values: Array, x: Array) -> tuple[Array, Array]:
    def one(own: Array) -> tuple[Array, Array]:
        covariance, points = Covariance(layout, layout.unpack(row), own), x[:, None]
        return covariance.signal(points[:, None], points[None]), covariance.noise(points)

    return lax.map(one, values)


@partial(jax.jit, static_argnums=0)
def _see(layout: Layout, row: Array, values: Array, *displays: Array) -> tuple[Array, ...]:
    def one(
        own: Array, x: Array, y: Array, new: Array, known: Array, fitted: Array
    ) -> tuple[Array, ...]:
        covariance = Covariance(layout, layout.unpack(row), own)
        x, new, heights = x[:, None], new[:, None], jnp.nan_to_num(y)
        signal = covariance.signal(x[:, None], x[None])
        size = jnp.trace(signal) + covariance.params.noise_variance
        noise = jnp.where(jnp.isnan(y), _UNSEEN * size, known + fitted * covariance.noise(x))
        lower = lax.linalg.cholesky(signal + jnp.diag(noise + 1e-14 * size), symmetrize_input=False)
        cross = [covariance.signal(x[:, None], new[None])] if len(new) else []
        white = solve_triangular(lower, jnp.hstack([heights[:, None], *cross]), lower=True)
        z, reach, sd = white[:, 0], white[:, 1:], jnp.diag(lower)
        left = jnp.maximum(covariance.signal(new, new) - jnp.sum(reach**2, 0), 0)
        return heights - z * sd, sd**2, z @ reach, left, covariance.noise(new)

    each = jax.vmap(one, (0, None, None, None, 0, 0))
    return lax.map(lambda display: each(values, *display), displays)
