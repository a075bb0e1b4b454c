"""A prior as a fixed set of draws, and what each draw makes of some dots.

An average over such draws needs no optimiser, and is a proper posterior however few the dots are.
The programs keep the draws on the last axis: on such small matrices that is twice as fast as
factorising each by itself.
"""

import math
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy.special import ndtr, ndtri
from scipy.stats import qmc

from jaxcomp._data.series import Frame, Heights
from jaxcomp._fitting.coordinates import to_values
from jaxcomp._fitting.limits import HELD, Limits, PriorTable
from jaxcomp._fitting.plan import families
from jaxcomp._grammar.trees import Kernel
from jaxcomp._kernels.covariance import Covariance
from jaxcomp._kernels.layout import Layout, pack
from jaxcomp._kernels.params import index_of
from jaxcomp._kernels.prior import Stated
from jaxcomp._kernels.roles import FAR, Warp
from jaxcomp._runtime.devices import computing
from jaxcomp._support.numerics import slices

BLOCK = 64  # Draws are computed this many at a time,
_DISPLAYS = 8  # for this many displays. So few shapes are ever compiled.
_RESOLUTION = 1 / 40  # The finest detail that an observer expects, as a share of the span.


class Hypotheses(NamedTuple):
    """Draws of one tree's parameters: a flat vector each, in the data's units."""

    tree: Kernel
    values: np.ndarray  # (draws, parameters)


@lru_cache(maxsize=256)
def from_prior(
    tree: Kernel, bias: Stated, span: tuple[float, float], scale: float, count: int
) -> Hypotheses:
    """Quasi-random draws from the prior that the evidence of `search` integrates over."""
    book = PriorTable(trees=(tree,), columns=1, stated=bias, float32=False, prior=True, proper=True)
    frame, y_scale = Frame(np.array([span[0]]), np.array([span[1] - span[0]])), np.array(scale)
    index, codes = index_of(tree, 1), book.codes(tree)
    known = Heights(0 * y_scale, y_scale, np.array(np.inf))
    limits = Limits(*book.table(np.array([_RESOLUTION]), frame, known)[codes].T)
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
        return np.where(
            np.isnan(y)[:, None], 0, -0.5 * (squares + np.log(2 * np.pi * self.variance))
        )


def see(
    draws: Hypotheses, x: np.ndarray, y: np.ndarray, floor: float, x_new: np.ndarray | None = None
) -> Seen:
    """For x and y (displays, n), about a mean of zero. NaN in y is a dot that is not shown.

    `floor` is a standard deviation that is added to each draw's own noise.
    """
    new = x[:, :0] if x_new is None else x_new
    (count, n), m, layout = y.shape, new.shape[1], _shared_layout(draws.tree)
    x, new = (np.where(np.isnan(a), np.nanmax(x), a) for a in (x, new))
    row, values = placed(draws, layout)
    found = [np.empty((count, len(values), width)) for width in (n, n, m, m, m)]
    with computing("float64"):
        for rows in slices(count, _DISPLAYS):
            given = [_padded(a[rows], fill) for a, fill in [(x, x.max()), (y, np.nan), (new, 0)]]
            for block in slices(len(values), BLOCK):
                parts = _see(layout, row, values[block], float(floor), *given)
                for whole, part in zip(found, parts, strict=True):
                    whole[rows, block] = np.asarray(part)[: len(y[rows]), : whole.shape[2]].mT
    return Seen(*found)


def _shared_layout(tree: Kernel) -> Layout:
    (family,) = families((tree,), 1)
    return family.layout(1, shared=True)


def grams(draws: Hypotheses, x: np.ndarray) -> list[np.ndarray]:
    """Each draw's covariance (n, n, draws) of the function at x (n,), and its noise (n, draws)."""
    layout = _shared_layout(draws.tree)
    with computing("float64"):
        signal, _, noise = covariances(layout, *placed(draws, layout), x, x)
        return [np.asarray(signal), np.asarray(noise)]


def placed(draws: Hypotheses, layout: Layout) -> tuple[np.ndarray, np.ndarray]:
    """The tree's row in a layout that trees share, and the draws as its flat vectors."""
    row = pack(layout, draws.tree)
    assert row is not None
    places, idle = layout.unpack(row).places, np.ones(len(layout.index))
    idle[layout.index.variances] = 0
    return row, np.where(places >= 0, draws.values[:, places], idle)


@partial(jax.jit, static_argnums=0)
def covariances(
    layout: Layout, row: Array, values: Array, x: Array, places: Array
) -> tuple[Array, Array, Array]:
    """Between x and the places (n, places, draws); and there, the variance and the noise."""

    def one(own: Array) -> tuple[Array, Array, Array]:
        covariance, at = Covariance(layout, layout.unpack(row), own), places[:, None]
        between = covariance.signal(x[:, None, None], at[None])
        return between, covariance.signal(at, at), covariance.noise(at)

    return jax.vmap(one, out_axes=-1)(values)


def next_row(rows: Array, t: Array, i: Array, column: Array, noise: Array) -> tuple[Array, Array]:
    """Row t (places, draws) of the Cholesky factors, for a dot at place i, and that dot's sd.

    `column` is the dot's prior covariance with the places. At infinite noise the row is zero.
    """
    rest = lax.fori_loop(0, t, lambda j, rest: rest - rows[j] * rows[j, i], column)
    sd = jnp.sqrt(jnp.maximum(rest[i], 0) + noise)
    return rest / sd, sd


def whiten(signal: Array, noise: Array, y: Array) -> tuple[Array, Array, Array, Array]:
    """Learn the dots y (n, sets), which lie at the first places of `signal` (n, places, draws).

    Gives the rows of the factors, and each dot's sd (n, draws); then its expected height given the
    dots before it, and its standardised error, each (n, sets, draws).
    """

    def learn(state: tuple[Array, Array], t: Array) -> tuple[tuple[Array, Array], Any]:
        rows, z = state
        row, sd = next_row(rows, t, t, signal[t], noise[t])
        expected = lax.fori_loop(0, t, lambda j, so_far: so_far + rows[j, t] * z[j], 0 * z[0])
        return (rows.at[t].set(row), z.at[t].set((y[t, :, None] - expected) / sd)), (sd, expected)

    start = jnp.zeros_like(signal), jnp.zeros((*y.shape, signal.shape[-1]))
    (rows, z), (sd, expected) = lax.scan(learn, start, jnp.arange(len(y)))
    return rows, sd, expected, z


def _padded(array: np.ndarray, fill: float) -> np.ndarray:
    widths = (0, _DISPLAYS - len(array)), (0, -array.shape[1] % 4)
    return np.pad(array.astype(float), widths, constant_values=fill)


@partial(jax.jit, static_argnums=0)
def _see(
    layout: Layout, row: Array, values: Array, floor: Array, *displays: Array
) -> tuple[Array, ...]:
    def one(display: tuple[Array, ...]) -> tuple[Array, ...]:
        (x, y, new), n = display, len(display[0])
        signal, prior, noise = covariances(layout, row, values, x, jnp.concatenate([x, new]))
        known = jnp.where(jnp.isnan(y)[:, None], jnp.inf, floor**2 + noise[:n])
        rows, sd, expected, z = whiten(signal, known, jnp.nan_to_num(y)[:, None])
        left = jnp.maximum(prior[n:] - jnp.sum(rows[:, n:] ** 2, 0), 0)
        return expected[:, 0], sd**2, jnp.sum(rows[:, n:] * z, 0), left, noise[n:]

    return lax.map(one, displays)
