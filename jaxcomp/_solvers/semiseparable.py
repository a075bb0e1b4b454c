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
import numpy as np
from jax import Array, lax

from jaxcomp._kernels.covariance import Covariance
from jaxcomp._kernels.expansions import APPROXIMATED, can_expand
from jaxcomp._kernels.modes import Allotment, allot, count_modes, groups_of, modes_of
from jaxcomp._kernels.tables import Tables, tabulate
from jaxcomp._solvers import sweeps
from jaxcomp._solvers.interface import Case, Derivatives, Points, Score, Solver, fold
from jaxcomp._solvers.sweeps import Blocks, Factor, Modes, Step
from jaxcomp._support.compiler import in_every_lane, matmul

LONG = 700  # From about this many points it beats a Cholesky factorisation.
_LENGTHS = (24, 64, 128)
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

    @property
    def modes(self) -> Modes:
        found = modes_of(self.covariance, self.allotment)
        return Modes(found[:2], found[2], found[3], groups_of(self.covariance, self.allotment))

    def blocks(self, size: int) -> Blocks:
        x, noise = self.points.x[:, 0], self.tables.noise + self.points.known_noise
        envelopes = jnp.vstack([jnp.ones_like(x), self.tables.envelopes]).T
        each = x - x[0], jnp.diff(x, prepend=x[:1]), envelopes, noise, self.points.seen
        return Blocks(*(_cut(part, size) for part in each))

    def sweep(self, work: Callable[[Modes, Blocks], _Output]) -> _Output:
        """`work` on the shortest list of modes that holds them all."""
        modes, lengths = self.modes, self.solver.lengths

        def branch(length: int) -> _Output:
            size = 16 if length <= 8 else 32 if length <= 64 else 64
            return work(Modes(*(part[..., :length] for part in modes)), self.blocks(size))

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
    slopes: tuple[Array, Array, Array] | None  # of log |C| in the modes, envelopes and noise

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


@dataclass(frozen=True)
class Semiseparable(Solver[Listed, Swept, Swept]):
    name = "semiseparable"
    lengths: tuple[int, ...] = _LENGTHS
    tolerance: float = 1e-5  # of the noise variance: the most that a term may leave out

    def serves(self, case: Case) -> bool:
        built_in = all(can_expand(socket.kind) for socket in case.layout.sockets)
        suits = (
            (case.n >= LONG or case.care == "sketch")
            and case.layout.columns == 1
            and not (case.float32 or case.exact)
        )
        return suits and built_in and count_modes(case.tree) <= _LENGTHS[-1]

    def suited(self, case: Case) -> "Semiseparable":
        if case.care != "report":
            return Semiseparable((28,) if case.care == "sketch" else _LENGTHS, 2e-3)
        if not case.layout.holds_only(case.tree):
            return self
        most = min(count_modes(case.tree, most=True), 256)
        fewest = count_modes(case.tree)
        return Semiseparable((*(k for k in _LENGTHS if fewest <= k < 0.8 * most), most))

    def holds(self, covariance: Covariance, points: Points) -> Array | None:
        if not any(s.kind.name in APPROXIMATED for s in covariance.layout.sockets):
            return None
        return self.gram(covariance, points, None).allotment.excess < 10

    def gram(self, covariance: Covariance, points: Points, directions: Array | None) -> Listed:
        x = lax.stop_gradient(points.x[:, 0])
        ordered = in_every_lane(jnp.all(x[1:] >= x[:-1]))
        order = lax.cond(ordered, lambda x: jnp.arange(len(x)), jnp.argsort, x)
        points = jax.tree.map(lambda part: jnp.asarray(part)[order], Points(*points[:4]))
        tables, slopes = tabulate(covariance, points.x[:, 0], jnp.zeros(1, x.dtype), directions)
        noise = tables.noise + points.known_noise
        noise = jnp.min(jnp.where(points.seen, noise, jnp.max(noise)))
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
        """And all else that needs the factor, whose shape depends on the length of the list."""
        score, alpha, slopes = gram.sweep(partial(_solve, gram, points.y))
        return Swept(score, alpha, gram, slopes)

    def substitute(self, gram: Listed, factor: Swept, points: Points) -> Swept:
        return factor

    def differentiate(self, gram: Listed, solution: Swept, points: Points) -> Derivatives:
        covariance, slopes, alpha = gram.covariance, gram.slopes, solution.alpha
        assert slopes is not None and solution.slopes is not None
        push = jax.linearize(
            lambda v: modes_of(covariance.at(v), gram.allotment), covariance.values
        )
        moves = jax.vmap(push[1], out_axes=-1)(gram.directions)
        of_modes, of_envelopes, of_noise = solution.slopes
        traces = (
            jnp.sum(of_modes[..., None] * moves, (0, 1))
            + jnp.sum(of_envelopes * slopes.envelopes, (1, 2))
            + matmul(slopes.noise, of_noise)
        )
        rows = _rows(gram, moves, alpha)
        return Derivatives(0.5 * (matmul(rows, alpha) - traces), rows)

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
) -> tuple[Score, Array, tuple[Array, Array, Array] | None]:
    def keep(step: Step) -> tuple[Score, Factor, Array, Array | None]:
        return _score(step), Factor.of(step), step.white, listed.slopes and step.before

    score, factor, white, before = sweeps.forward(
        modes, blocks, listed.blocked(y[None], blocks), keep
    )
    score, alpha = jax.tree.map(jnp.sum, score), factor.unwhiten(white)[0]
    if before is None:
        return score, listed.flat(alpha)[0], None
    of_modes, envelopes, noise = sweeps.log_det_slopes(modes, blocks, factor, before)
    spare = listed.solver.lengths[-1] - len(modes.decay)
    slopes = (
        jnp.pad(jnp.vstack(of_modes[:3]), [(0, 0), (0, spare)]),
        envelopes.reshape(noise.size, -1).T[1:, : len(y)],
        noise.ravel()[: len(y)],
    )
    return score, listed.flat(alpha)[0], slopes


def _rows(listed: Listed, moves: Array, alpha: Array) -> Array:
    """(∂C) α, where the modes move by `moves` (4, modes, P). They are taken a few at a time."""
    slopes, blocks, width = listed.slopes, listed.blocks(32), min(8, listed.solver.lengths[-1])
    assert slopes is not None
    vector = listed.blocked(alpha[None], blocks)[:, 0]
    shifts = jnp.pad(slopes.envelopes, [(0, 0), (1, 0), (0, 0)])  # Group 0 has no envelope.
    shifted = jnp.any(shifts != 0, 2)

    def add(rows: Array, modes: Modes, moves: Array) -> Array:
        # A mode is analytic in its rate, so one derivative in the decays serves every direction.
        def in_modes(amplitude: Array, decay: Array) -> Array:
            return sweeps.product(modes._replace(amplitude=amplitude, decay=decay), blocks, vector)

        def in_envelopes(envelopes: Array) -> Array:
            own = modes._replace(amplitude=modes.amplitude[..., None])
            return sweeps.product(own, blocks._replace(envelopes=envelopes), vector)[..., 0]

        def shift(p: Array, rows: Array) -> Array:
            def moved() -> Array:
                change = _cut(shifts[p].T, 32)
                return rows.at[..., p].add(jax.jvp(in_envelopes, (blocks.envelopes,), (change,))[1])

            idle = ~jnp.any(shifted[p, :, None] & (modes.groups * modes.amplitude[0] != 0))
            return lax.cond(in_every_lane(idle), lambda: rows, moved)

        real, imaginary = modes.amplitude[..., None]
        turned = jnp.stack(
            [real * moves[2] - imaginary * moves[3], real * moves[3] + imaginary * moves[2]]
        )
        ones = jnp.ones_like(modes.decay)
        rows += jax.jvp(in_modes, (turned, modes.decay), (moves[:2], ones))[1]
        return lax.fori_loop(0, len(shifts), shift, rows) if shifts.shape[1] > 1 else rows

    modes = Modes(*(jnp.moveaxis(_cut(part.T, width), 1, -1) for part in listed.modes))
    moves = _cut(moves.swapaxes(0, 1), width).swapaxes(1, 2)
    rows = lax.fori_loop(
        0,
        -(-listed.allotment.used // width),
        lambda i, rows: add(rows, Modes(*(part[i] for part in modes)), moves[i]),
        _cut(slopes.noise.T, 32) * vector[..., None],
    )
    return listed.flat(rows.swapaxes(1, 2))


def _cut(values: Array, size: int) -> Array:
    """(n, ...) as (blocks, size, ...), padded with zeros."""
    padding = [(0, -len(values) % size)] + [(0, 0)] * (values.ndim - 1)
    padded = jnp.pad(values, padding)
    return padded.reshape(len(padded) // size, size, *values.shape[1:])
