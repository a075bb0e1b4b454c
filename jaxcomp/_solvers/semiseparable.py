"""The semiseparable solver: O(n) for any built-in kernel on one column, at any x.

The covariance becomes a list of modes, and is factorised in `sweeps`. The cost of a point grows
with the square of the list's length, so the sweeps are compiled for a few lengths, and each
question takes the shortest that holds its modes.
"""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcomp._kernels.covariance import Covariance
from jaxcomp._kernels.expansions import APPROXIMATED, can_expand
from jaxcomp._kernels.modes import count_modes, modes_of
from jaxcomp._kernels.params import Index
from jaxcomp._solvers import sweeps
from jaxcomp._solvers.basis import score_of
from jaxcomp._solvers.interface import Case, Cost, Points, Score
from jaxcomp._solvers.listed import Fineness, Listed, Swept, cut
from jaxcomp._solvers.phased import Derivatives, Phased
from jaxcomp._solvers.smoothing import Joined, Smoothed
from jaxcomp._solvers.sweeps import Blocks, Factor, Modes, Step
from jaxcomp._support.compiler import in_every_lane, matmul

LONG = 700  # From about this many points it beats a Cholesky factorisation.
_LENGTHS = (24, 64, 128)


@dataclass(frozen=True)
class Semiseparable(Phased[Listed, Swept, Swept]):
    name = "semiseparable"
    linear = True
    conditioned = Smoothed
    lengths: tuple[int, ...] = _LENGTHS
    tolerance: float = 1e-5

    @property
    def fineness(self) -> Fineness:
        return Fineness(self.lengths, self.tolerance)

    def suited(self, case: Case) -> "Semiseparable | None":
        built_in = all(can_expand(socket.kind) for socket in case.layout.sockets)
        suits = (
            (case.n >= LONG or case.care == "subsample")
            and case.layout.columns == 1
            and not (case.float32 or case.exact)
        )
        if not (suits and built_in and count_modes(case.tree) <= _LENGTHS[-1]):
            return None
        if case.care != "report":
            return Semiseparable((28,) if case.care == "subsample" else _LENGTHS, 2e-3)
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
        return Listed.of(self.fineness, covariance, points, directions)

    def score(self, gram: Listed, points: Points) -> Score:
        def work(modes: Modes, blocks: Blocks) -> tuple[Array, ...]:
            return _sums(
                sweeps.forward(modes, blocks, gram.blocked(points.sides, blocks), _products)
            )

        products, log_det = gram.sweep(work)
        return (
            Score(products[0, 0], log_det) if points.basis is None else score_of(products, log_det)
        )

    def factorise(self, gram: Listed, points: Points) -> Swept:
        """And all else that needs the factor, whose shape depends on the length of the list."""
        score, solved, slopes = gram.sweep(partial(_solve, gram, points.sides))
        return Swept(score, solved[0], gram, slopes, solved[1:])

    def solve_basis(self, gram: Listed, solution: Swept, points: Points) -> Array:
        return solution.solved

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

    def draw(self, key: Array, covariance: Covariance, x: Array, count: int, noisy: bool) -> Array:
        nothing = Points.of(x[:0], x[:0, 0], x[:0, 0])
        own = covariance if noisy else covariance.at(covariance.values.at[Index.noise].set(0))
        return Joined.of(self.fineness, own, nothing, x).draw(key, count, noisy)

    def cost(self, case: Case) -> Cost:
        n, rank, longest = case.n, 2 * self.lengths[0], self.lengths[-1]
        return Cost(
            bytes=8 * n * (longest**2 // 16 + 8 * longest + 500),
            lanes=1,
            matrix_free=False,
            flops=(20 * n * rank, 4 * n * rank**2, 4 * n * rank, 8 * n * rank**2),
        )


def _products(step: Step) -> tuple[Array, Array]:
    return jnp.sum(step.white[:, None] * step.white, -1), step.log_det


def _sums(by_block: tuple[Array, ...]) -> tuple[Array, ...]:
    return tuple(part.sum(0) for part in by_block)


def _solve(
    listed: Listed, sides: Array, modes: Modes, blocks: Blocks
) -> tuple[Score, Array, tuple[Array, Array, Array] | None]:
    def keep(step: Step) -> tuple[Score, Factor, Array, Array | None]:
        score = Score(jnp.sum(step.white[0] ** 2), step.log_det)
        return score, Factor.of(step), step.white, listed.slopes and step.before

    score, factor, white, before = sweeps.forward(
        modes, blocks, listed.blocked(sides, blocks), keep
    )
    score, alpha = jax.tree.map(jnp.sum, score), factor.unwhiten(white)[0]
    if before is None:
        return score, listed.flat(alpha), None
    of_modes, envelopes, noise = sweeps.log_det_slopes(modes, blocks, factor, before)
    spare = listed.fineness.lengths[-1] - len(modes.decay)
    slopes = (
        jnp.pad(jnp.vstack(of_modes[:3]), [(0, 0), (0, spare)]),
        envelopes.reshape(noise.size, -1).T[1:, : sides.shape[1]],
        noise.ravel()[: sides.shape[1]],
    )
    return score, listed.flat(alpha), slopes


def _rows(listed: Listed, moves: Array, alpha: Array) -> Array:
    """(∂C) α, where the modes move by `moves` (4, modes, P). They are taken a few at a time."""
    slopes, blocks, width = listed.slopes, listed.blocks(32), min(8, listed.fineness.lengths[-1])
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
                change = cut(shifts[p].T, 32)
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

    modes = Modes(*(jnp.moveaxis(cut(part.T, width), 1, -1) for part in listed.modes))
    moves = cut(moves.swapaxes(0, 1), width).swapaxes(1, 2)
    rows = lax.fori_loop(
        0,
        -(-listed.allotment.used // width),
        lambda i, rows: add(rows, Modes(*(part[i] for part in modes)), moves[i]),
        cut(slopes.noise.T, 32) * vector[..., None],
    )
    return listed.flat(rows.swapaxes(1, 2))
