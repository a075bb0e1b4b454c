"""The semiseparable solver: O(n) for any built-in kernel on one column, at any x.

The covariance becomes a list of modes, and is factorised in `sweeps`. The cost of a point grows
with the square of the list's length, so the sweeps are compiled for a few lengths, and each
question takes the shortest that holds its modes.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcomp._kernels.covariance import Covariance
from jaxcomp._kernels.modes import Allotment, allot, count_modes, groups_of, modes_of
from jaxcomp._kernels.tables import Tables, tabulate
from jaxcomp._solvers import sweeps
from jaxcomp._solvers.interface import Case, Derivatives, Points, Score, Solver, fold
from jaxcomp._solvers.sweeps import Blocks, Factor, Modes, Step
from jaxcomp._support.compiler import in_every_lane, matmul

LONG = 700  # From about this many points it beats a Cholesky factorisation.
_LENGTHS = (16, 40, 112)
_PROBES = 32
_Output = TypeVar("_Output")


class Listed(NamedTuple):
    """A covariance at some points, which are put in order."""

    solver: "Semiseparable"
    covariance: Covariance
    points: Points  # sorted
    order: Array
    tables: Tables
    slopes: Tables | None
    allotment: Allotment
    directions: Array | None

    def sweep(self, work: Callable[[Modes, Blocks], _Output]) -> _Output:
        """`work` on the shortest list of modes that holds them all."""
        found = modes_of(self.covariance, self.allotment)
        groups, x = groups_of(self.covariance, self.allotment), self.points.x[:, 0]
        envelopes = jnp.vstack([jnp.ones_like(x), self.tables.envelopes]).T
        noise, lengths = self.tables.noise + self.points.known_noise, self.solver.lengths
        each = x - x[0], jnp.diff(x, prepend=x[:1]), envelopes, noise, self.points.seen

        def branch(length: int) -> _Output:
            size = 16 if length <= 8 else 32 if length <= 64 else 64
            own = Modes(found[:2, :length], *found[2:, :length], groups[:, :length])
            return work(own, Blocks(*(_cut(part, size) for part in each)))

        shorter = sum(in_every_lane(self.allotment.used <= k).astype(int) for k in lengths[:-1])
        return lax.switch(shorter, [partial(branch, length) for length in reversed(lengths)])

    def blocked(self, rows: Array, like: Blocks) -> Array:
        """From rows (k, n) in the points' own order."""
        return _cut(rows.T[self.order], like.x.shape[1]).swapaxes(1, 2)

    def flat(self, rows: Array) -> Array:
        """The inverse of `blocked`."""
        joined = rows.swapaxes(1, 2).reshape(-1, rows.shape[1])[: len(self.order)]
        return jnp.zeros_like(joined).at[self.order].set(joined, unique_indices=True).T


class Swept(NamedTuple):
    """A `Solution` that sweeps again for each question. Its L is that of the sorted points."""

    score: Score
    alpha: Array
    listed: Listed
    points: Points  # as they were given
    derivatives: Derivatives | None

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
            signs = jax.random.rademacher(jax.random.key(0), (_PROBES, len(weights)), weights.dtype)
            white = self.listed.blocked(signs, blocks)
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


@dataclass(frozen=True)
class Semiseparable(Solver[Listed, Swept, Swept]):
    name = "semiseparable"
    lengths: tuple[int, ...] = _LENGTHS
    tolerance: float = 1e-5  # of the noise variance: the most that a term may leave out

    def serves(self, case: Case) -> bool:
        built_in = not any(socket.kind.custom for socket in case.layout.sockets)
        suits = case.n >= LONG and case.layout.columns == 1 and not (case.float32 or case.exact)
        return suits and built_in and count_modes(case.tree) <= _LENGTHS[-1]

    def suited(self, case: Case) -> "Semiseparable":
        if case.draft:
            return Semiseparable(_LENGTHS[:2], 1e-3)
        if not case.layout.holds_only(case.tree):
            return self
        most = min(count_modes(case.tree, most=True), 256)
        fewest = count_modes(case.tree)
        return Semiseparable((*(k for k in _LENGTHS if fewest <= k < 0.8 * most), most))

    def holds(self, covariance: Covariance, points: Points) -> Array:
        return self.gram(covariance, points, None).allotment.excess < 10

    def gram(self, covariance: Covariance, points: Points, directions: Array | None) -> Listed:
        x = lax.stop_gradient(points.x[:, 0])
        ordered = in_every_lane(jnp.all(x[1:] >= x[:-1]))
        order = lax.cond(ordered, lambda x: jnp.arange(len(x)), jnp.argsort, x)
        points = Points(*(part[order] for part in points[:4]))  # type: ignore[index]
        tables, slopes = tabulate(covariance, points.x[:, 0], jnp.zeros(1, x.dtype), directions)
        noise = jnp.min(jnp.where(points.seen, tables.noise + points.known_noise, jnp.inf))
        peaks = jnp.append(1, jnp.max(tables.envelopes**2, 1))
        sizes = covariance.params.variances * matmul(peaks, covariance.structure.groups * 1.0)
        allowed = lax.stop_gradient(self.tolerance * noise / (sizes + 1e-300))
        allotment = allot(covariance, allowed, jnp.ptp(x) + 1e-300, len(x), self.lengths[-1])
        return Listed(self, covariance, points, order, tables, slopes, allotment, directions)

    def score(self, covariance: Covariance, points: Points) -> Score:
        listed = self.gram(covariance, points, None)

        def work(modes: Modes, blocks: Blocks) -> Score:
            y = listed.blocked(points.y[None], blocks)
            return jax.tree.map(jnp.sum, sweeps.forward(modes, blocks, y, _score))

        return listed.sweep(work)

    def factorise(self, gram: Listed, points: Points) -> Swept:
        """All the phases, since what passes between them depends on the length of the list."""
        score, alpha, derivatives = gram.sweep(partial(_solve, gram, points.y))
        return Swept(score, alpha, gram, points, derivatives)

    def substitute(self, gram: Listed, factor: Swept, points: Points) -> Swept:
        return factor

    def differentiate(self, gram: Listed, solution: Swept, points: Points) -> Derivatives:
        assert solution.derivatives is not None
        return solution.derivatives

    def lane_bytes(self, case: Case) -> int:
        return 8 * case.n * (self.lengths[-1] ** 2 // 16 + 8 * self.lengths[-1] + 500)

    def flops(self, n: int) -> tuple[float, float, float, float]:
        rank = 2 * self.lengths[0]
        return 20 * n * rank, 4 * n * rank**2, 4 * n * rank, 8 * n * rank**2

    def cache_lanes(self, case: Case) -> int:
        return 1


def _score(step: Step) -> Score:
    return Score(jnp.sum(step.white**2), step.log_det)


def _solve(
    listed: Listed, y: Array, modes: Modes, blocks: Blocks
) -> tuple[Score, Array, Derivatives | None]:
    def keep(step: Step) -> tuple[Score, Factor, Array, Array | None]:
        return _score(step), Factor.of(step), step.white, listed.slopes and step.before

    score, factor, white, before = sweeps.forward(
        modes, blocks, listed.blocked(y[None], blocks), keep
    )
    score, alpha = jax.tree.map(jnp.sum, score), factor.unwhiten(white)[0]
    if before is None:
        return score, listed.flat(alpha)[0], None
    slopes = sweeps.log_det_slopes(modes, blocks, factor, before)
    return score, listed.flat(alpha)[0], _derivatives(listed, modes, blocks, alpha[:, 0], *slopes)


def _derivatives(
    listed: Listed,
    modes: Modes,
    blocks: Blocks,
    alpha: Array,
    of_modes: Modes,
    of_envelopes: Array,
    of_noise: Array,
) -> Derivatives:
    """From the derivatives of log |C| in the modes, the envelopes and the noise."""
    covariance, slopes, size = listed.covariance, listed.slopes, alpha.shape[1]
    assert slopes is not None
    push = jax.linearize(lambda v: modes_of(covariance.at(v), listed.allotment), covariance.values)
    moves = jax.vmap(push[1], out_axes=-1)(listed.directions)[:, : len(modes.decay)]
    shifts = jax.vmap(partial(_cut, size=size))(jnp.pad(slopes.envelopes.mT, [(0, 0)] * 2 + [(1, 0)]))
    noise = _cut(slopes.noise.T, size)
    traces = (
        jnp.sum(jnp.vstack(of_modes[:3])[..., None] * moves, (0, 1))
        + jnp.sum(of_envelopes * shifts, (1, 2, 3))
        + jnp.sum(of_noise[..., None] * noise, (0, 1))
    )

    # A mode is analytic in its rate, so one derivative in the decays serves every direction.
    def in_modes(amplitude: Array, decay: Array) -> Array:
        return sweeps.product(modes._replace(amplitude=amplitude, decay=decay), blocks, alpha)

    real, imaginary = modes.amplitude[..., None]
    turned = jnp.stack(
        [real * moves[2] - imaginary * moves[3], real * moves[3] + imaginary * moves[2]]
    )
    rows = jax.jvp(in_modes, (turned, modes.decay), (moves[:2], jnp.ones_like(modes.decay)))[1]
    rows += noise * alpha[..., None]

    def in_envelopes(envelopes: Array) -> Array:
        own = modes._replace(amplitude=modes.amplitude[..., None])
        return sweeps.product(own, blocks._replace(envelopes=envelopes), alpha)[..., 0]

    def shifted(shift: Array) -> Array:
        return lax.cond(
            in_every_lane(jnp.all(shift == 0)),
            lambda: jnp.zeros_like(alpha),
            lambda: jax.jvp(in_envelopes, (blocks.envelopes,), (shift,))[1],
        )

    if covariance.layout.groups > 1:
        rows += jnp.moveaxis(lax.map(shifted, shifts), 0, -1)
    gradient = 0.5 * (jnp.sum(rows * alpha[..., None], (0, 1)) - traces)
    return Derivatives(gradient, listed.flat(rows.swapaxes(1, 2)))


def _cut(values: Array, size: int) -> Array:
    """(n, ...) as (blocks, size, ...), padded with zeros."""
    padding = [(0, -len(values) % size)] + [(0, 0)] * (values.ndim - 1)
    padded = jnp.pad(values, padding)
    return padded.reshape(len(padded) // size, size, *values.shape[1:])
