"""A covariance as a list of modes at sorted points, and the answers that sweeps give of it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcomp._kernels.covariance import Covariance
from jaxcomp._kernels.modes import Allotment, allot, groups_of, modes_of
from jaxcomp._kernels.tables import Tables, tabulate
from jaxcomp._solvers import sweeps
from jaxcomp._solvers.interface import Points, Score
from jaxcomp._solvers.sweeps import Blocks, Factor, Modes
from jaxcomp._support.compiler import in_every_lane, matmul
from jaxcomp._support.numerics import fold

_PROBES = 32
_Output = TypeVar("_Output")


@jax.tree_util.register_static
@dataclass(frozen=True)
class Fineness:
    lengths: tuple[int, ...]  # of the lists that sweeps are compiled for
    tolerance: float  # of the noise variance: the most that a term may leave out


class Listed(NamedTuple):
    """A covariance at some points, which are put in order."""

    fineness: Fineness
    covariance: Covariance
    points: Points  # sorted
    order: Array
    tables: Tables
    slopes: Tables | None
    allotment: Allotment
    directions: Array | None

    @classmethod
    def of(
        cls, fineness: Fineness, covariance: Covariance, points: Points, directions: Array | None
    ) -> "Listed":
        x = lax.stop_gradient(points.x[:, 0])
        ordered = in_every_lane(jnp.all(x[1:] >= x[:-1]))
        order = lax.cond(ordered, lambda x: jnp.arange(len(x)), jnp.argsort, x)
        points = Points(*(jnp.asarray(part)[order] for part in points[:4]))
        tables, slopes = tabulate(covariance, points.x[:, 0], jnp.zeros(1, x.dtype), directions)
        noise = tables.noise + points.known_noise
        noise = jnp.min(jnp.where(points.seen, noise, jnp.max(noise)))
        peaks = jnp.append(1, jnp.max(tables.envelopes**2, 1))
        sizes = covariance.params.variances * matmul(peaks, covariance.structure.groups * 1.0)
        allowed = lax.stop_gradient(fineness.tolerance * noise / (sizes + 1e-300))
        allotment = allot(covariance, allowed, jnp.ptp(x) + 1e-300, len(x), fineness.lengths[-1])
        return cls(fineness, covariance, points, order, tables, slopes, allotment, directions)

    @property
    def modes(self) -> Modes:
        found = modes_of(self.covariance, self.allotment)
        return Modes(found[:2], found[2], found[3], groups_of(self.covariance, self.allotment))

    def blocks(self, size: int) -> Blocks:
        x, noise = self.points.x[:, 0], self.tables.noise + self.points.known_noise
        envelopes = jnp.vstack([jnp.ones_like(x), self.tables.envelopes]).T
        each = x - x[0], jnp.diff(x, prepend=x[:1]), envelopes, noise, self.points.seen
        return Blocks(*(cut(part, size) for part in each))

    def sweep(self, work: Callable[[Modes, Blocks], _Output]) -> _Output:
        """`work` on the shortest list of modes that holds them all."""
        modes, lengths = self.modes, self.fineness.lengths

        def branch(length: int) -> _Output:
            size = 16 if length <= 8 else 32 if length <= 64 else 64
            return work(Modes(*(part[..., :length] for part in modes)), self.blocks(size))

        shorter = sum(in_every_lane(self.allotment.used <= k).astype(int) for k in lengths[:-1])
        return lax.switch(shorter, [partial(branch, length) for length in reversed(lengths)])

    def blocked(self, rows: Array, like: Blocks) -> Array:
        """From rows (k, n) in the points' own order."""
        return cut(rows.T[self.order], like.x.shape[1]).swapaxes(1, 2)

    def flat(self, rows: Array) -> Array:
        """The inverse of `blocked`."""
        joined = rows.swapaxes(1, 2).reshape(-1, rows.shape[1])[: len(self.order)]
        return jnp.zeros_like(joined).at[self.order].set(joined, unique_indices=True).T


class Swept(NamedTuple):
    """A `Solution` that sweeps again for each question. Its L is that of the sorted points."""

    score: Score
    alpha: Array
    listed: Listed
    slopes: tuple[Array, Array, Array] | None  # of log |C| in the modes, envelopes and noise
    solved: Array  # any basis columns times C⁻¹

    def whiten(self, rows: Array) -> Array:
        def work(modes: Modes, blocks: Blocks) -> Array:
            given = self.listed.blocked(jnp.atleast_2d(rows), blocks)
            return self.listed.flat(sweeps.forward(modes, blocks, given, lambda step: step.white))

        return self.listed.sweep(work).reshape(rows.shape)

    def information(self, rows: Array) -> Array:
        white = self.whiten(rows)
        return matmul(white, white.T)

    def lag_sums(self, weights: Array, cells: Array | None, size: int) -> Array:
        """An estimate, from draws whose covariance is C⁻¹. Its spectrum is good to a fifth."""

        def work(modes: Modes, blocks: Blocks) -> Array:
            signs = jnp.asarray(
                np.random.default_rng(0).choice([-1.0, 1.0], (_PROBES, len(weights)))
            )
            white = self.listed.blocked(signs * (1 + 0 * weights), blocks)
            factor = sweeps.forward(modes, blocks, white[:, :1], Factor.of)
            return self.listed.flat(factor.unwhiten(white)[0])

        places = jnp.arange(len(weights)) if cells is None else cells
        length = 1 << (2 * size - 1).bit_length()

        def add(power: Array, draw: Array) -> tuple[Array, None]:
            spectrum = jnp.fft.rfft(jnp.zeros(length, draw.dtype).at[places].add(draw * weights))
            return power + spectrum.real**2 + spectrum.imag**2, None

        blank = jnp.zeros(length // 2 + 1, weights.dtype)
        power = lax.scan(add, blank, self.listed.sweep(work))[0]
        return fold(jnp.fft.irfft(power / _PROBES)[:size])

    def precisions(self) -> Array:
        """The diagonal of C⁻¹."""

        def work(modes: Modes, blocks: Blocks) -> Array:
            factor = sweeps.forward(modes, blocks, blocks.noise[:, None], Factor.of)
            return self.listed.flat(factor.backward(None, lambda z, _: z.inner.diagonal()[None]))

        return self.listed.sweep(work)[0]


def cut(values: Array, size: int) -> Array:
    """(n, ...) as (blocks, size, ...), padded with zeros."""
    padding = [(0, -len(values) % size)] + [(0, 0)] * (values.ndim - 1)
    padded = jnp.pad(values, padding)
    return padded.reshape(len(padded) // size, size, *values.shape[1:])
