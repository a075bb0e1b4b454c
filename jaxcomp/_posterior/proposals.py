"""Where draws of θ come from: the prior, and Student distributions about points that matter."""

import math
from functools import cache
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcomp._fitting.limits import FOLLOWS, HELD, Limits
from jaxcomp._fitting.objective import Evaluation
from jaxcomp._support.compiler import matmul

DEGREES = 4  # Of freedom. It is even, so that a chi-square is a sum of logarithms.
_WRITTEN_OUT = 8  # The most parameters for which that is worth its time to compile.


class Support(NamedTuple):
    """One tree's prior, on the coordinates that are drawn."""

    limits: Limits
    free: Array  # (P,)
    rest: Array  # (P,): a θ, which gives the others their values

    @classmethod
    def of(cls, limits: Limits, codes: Array, theta: Array) -> "Support":
        """For a posterior whose mode is θ."""
        limits = limits.about(jnp.round(2 * theta) / 2)
        fixed = limits.least >= limits.most
        # A mode that is far past an end was found under other limits, at a finer spacing.
        past = limits.cap / 10
        limits = limits._replace(
            least=jnp.where(
                ~fixed & (theta < limits.least - past), theta - limits.cap, limits.least
            ),
            most=jnp.where(~fixed & (theta > limits.most + past), theta + limits.cap, limits.most),
        )
        return cls(limits, (codes > FOLLOWS) & ~fixed, jnp.where(fixed, limits.least, theta))

    @classmethod
    def of_prior(cls, limits: Limits, codes: Array, rest: Array) -> "Support":
        """With no mode to go by."""
        limits, held = limits.about(0.0), codes == HELD
        fixed = limits.least >= limits.most
        lower, upper = (jnp.where(held, rest, end) for end in (limits.least, limits.most))
        limits = limits._replace(lower=lower, upper=upper)
        return cls(limits, (codes > FOLLOWS) & ~fixed, jnp.where(fixed, limits.least, rest))

    def rounded(self) -> "Support":
        """With the prior's numbers on a lattice, so that a small change in them moves no draw.

        Only the weights then change, and they do so smoothly.
        """
        normal = self.limits.precision > 0
        precision = 2 ** (jnp.round(4 * jnp.log2(jnp.where(normal, self.limits.precision, 1))) / 4)
        step = 0.125 / jnp.sqrt(precision)
        centre = jnp.round(self.limits.centre / step) * step
        return self._replace(
            limits=self.limits._replace(centre=centre, precision=precision * normal)
        )

    def draw(self, levels: Array) -> Array:
        return jnp.where(self.free, self.limits.quantile(levels), self.rest)

    def log_density(self, theta: Array) -> Array:
        """−inf beyond the prior's ends."""
        inside = jnp.all(self.limits.holds(theta) | ~self.free, -1)
        return jnp.where(inside, self.limits.log_density(self.clip(theta), self.free), -jnp.inf)

    @property
    def typical(self) -> Array:
        """The log density at the median. Densities are over that, to stay within float32."""
        return self.limits.log_density(self.draw(jnp.full_like(self.rest, 0.5)), self.free)

    def clip(self, theta: Array) -> Array:
        return jnp.where(self.free, jnp.clip(theta, self.limits.least, self.limits.most), self.rest)


class Student(NamedTuple):
    """A multivariate t distribution on the free coordinates. Its precision is L Lᵀ."""

    centre: Array
    lower: Array  # L, with 0 for the coordinates that are not free
    inverse: Array  # L⁻¹, likewise
    peak: Array  # its density at the centre, over the prior's `typical` one

    @classmethod
    def near(cls, support: Support, theta: Array, here: Evaluation) -> "Student":
        """A Newton step from a point, and as wide as the posterior's curvature there allows."""
        limits, free = support.limits, support.free
        theta = jnp.where(here.value.loss < jnp.inf, here.value.theta, theta)
        low, high = theta <= limits.least, theta >= limits.most
        pressed = jnp.where(here.gradient > 0, low, high)
        # A flat prior has the variance of its width, and a slope at a bound has a scale of its own.
        flat = 12 / jnp.where(free, limits.most - limits.least, 1) ** 2
        ridge = jnp.where(limits.precision > 0, 0, flat) + jnp.where(pressed, here.gradient**2, 0)
        ridge += 1e-6 + 100 * jnp.finfo(theta.dtype).eps * jnp.diagonal(here.curvature)
        precision = jnp.where(free[:, None] & free, here.curvature, 0)
        lower, inverse = _factors(precision + jnp.diag(jnp.where(free, ridge, 1)))
        inverse = jnp.where(free, inverse, 0)
        step = -matmul(matmul(inverse, jnp.where(pressed, 0, here.gradient)), inverse)
        step /= jnp.maximum(1, jnp.max(abs(step) / limits.cap))
        peak = jnp.sum(jnp.where(free, jnp.log(jnp.diagonal(lower)), 0))
        peak += jnp.asarray(_log_constants(len(theta)), theta.dtype)[free.sum()]
        return cls(
            support.clip(theta + step),
            jnp.where(free, lower, 0),
            inverse,
            jnp.exp(
                jnp.minimum(peak - support.typical, 0.9 * math.log(jnp.finfo(theta.dtype).max))
            ),
        )

    @classmethod
    def nowhere(cls, like: Array, count: int) -> "Student":
        """So many places for Students, each with no density yet."""
        size = len(like)
        centres, roots = (jnp.zeros_like(like, shape=(count, *[size] * k)) for k in (1, 2))
        return cls(centres, roots, roots, jnp.zeros_like(like, shape=count))

    def draw(self, steps: Array) -> Array:
        """From draws (count, P) of the standard one."""
        return self.centre + matmul(steps, self.inverse)

    def rounded(self, support: Support) -> Array:
        """Its centre, on a lattice that is fine beside its width. See `Support.rounded`."""
        step = 2 ** jnp.floor(-0.5 * jnp.log2(jnp.sum(self.lower**2, 1) + ~support.free) - 0.9)
        return support.clip(jnp.round(self.centre / step) * step)

    def distance(self, theta: Array) -> Array:
        """Of θ (P, count) from its centre, in standard deviations and squared."""
        if len(theta) > _WRITTEN_OUT:
            return jnp.sum(matmul(self.lower.T, theta - self.centre[:, None]) ** 2, 0)
        # Written out, it is one pass over the draws, and faster than small matrix products.
        gaps = [row - centre for row, centre in zip(theta, self.centre, strict=True)]
        scores = (
            sum(entry * gap for entry, gap in zip(column[k:], gaps[k:], strict=True))
            for k, column in enumerate(self.lower.T)
        )
        return jnp.asarray(sum(score**2 for score in scores))

    def density(self, theta: Array, free: Array) -> Array:
        """A whole power of a root, which costs a fraction of a logarithm and an exponential."""
        factor, power = lax.rsqrt(1 + self.distance(theta) / DEGREES), DEGREES + free.sum()
        found = self.peak
        for bit in range((DEGREES + len(free)).bit_length()):
            found, factor = found * jnp.where(power >> bit & 1, factor, 1), factor**2
        return found


def log_sum(terms: Array, axis: int = 0) -> Array:
    """Of the exponentials, all of which may be 0."""
    peak = terms.max(axis, keepdims=True, initial=jnp.finfo(terms.dtype).min)
    peak = lax.stop_gradient(peak)
    return peak.squeeze(axis) + jnp.log(jnp.exp(terms - peak).sum(axis))


def levels(seed: Array, blocks: int, count: int, size: int, dtype: np.dtype) -> Array:
    """Uniform numbers (blocks, count, size): Latin hypercubes, each shifted by the seed."""
    cells, strides = _hypercubes(blocks, count, size)
    shifts = (seed.astype(jnp.uint32) * strides >> 8).astype(dtype) / (1 << 24)
    return (cells.astype(dtype) + shifts) % 1


def standard_students(seed: Array, blocks: int, count: int, size: int, dtype: np.dtype) -> Array:
    """Draws (blocks, count, size) of the standard t distribution, in opposite pairs."""
    uniform = levels(seed + 1, blocks, count // 2, size + DEGREES // 2, dtype).clip(1e-6, 1 - 1e-6)
    chi_square = -2 * jnp.log(uniform[..., : DEGREES // 2]).sum(-1, keepdims=True)
    normal = math.sqrt(2) * lax.erf_inv(2 * uniform[..., DEGREES // 2 :] - 1)
    steps = normal * jnp.sqrt(DEGREES / chi_square)
    return jnp.concatenate([steps, -steps], 1)


@cache
def standard_normals(count: int, size: int) -> np.ndarray:
    """Draws (count, size) in opposite pairs."""
    blocks = np.random.default_rng(0).normal(size=(-(-count // 16), 8, size))
    return np.stack([blocks, -blocks], 2).reshape(-1, size)[:count]


@cache
def _hypercubes(blocks: int, count: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Each coordinate is made alone, so that a wider layout changes nothing."""
    cells, strides = np.empty((blocks, count, size)), np.empty((blocks, 1, size), np.uint32)
    for block, place in np.ndindex(blocks, size):
        random = np.random.default_rng([block, place, count])
        cells[block, :, place] = (random.permutation(count) + random.random(count)) / count
        strides[block, 0, place] = 2 * random.integers(1 << 31) + 1
    return cells, strides


def _log_constants(most: int) -> list[float]:
    """Of the standard t density, in each number of dimensions."""
    return [
        math.lgamma((DEGREES + d) / 2)
        - math.lgamma(DEGREES / 2)
        - d / 2 * math.log(DEGREES * math.pi)
        for d in range(most + 1)
    ]


def _factors(matrix: Array) -> tuple[Array, Array]:
    """L and L⁻¹, by an elimination that vectorises over lanes where a LAPACK call would not."""
    size, rows = len(matrix), jnp.arange(len(matrix))[:, None]

    def eliminate(k: Array, system: Array) -> Array:
        row = lax.dynamic_index_in_dim(system, k, 0, allow_negative_indices=False)
        column = lax.dynamic_index_in_dim(system, k, 1, allow_negative_indices=False)
        pivot = lax.rsqrt(lax.dynamic_index_in_dim(row, k, 1, allow_negative_indices=False))
        return jnp.where(rows == k, row * pivot, system - (rows > k) * column * row * pivot**2)

    both = lax.fori_loop(
        0, size, eliminate, jnp.hstack([matrix, jnp.eye(size, dtype=matrix.dtype)])
    )
    return both[:, :size].T, both[:, size:]
