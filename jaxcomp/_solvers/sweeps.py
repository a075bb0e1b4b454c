"""Sweeps along sorted points, a block at a time, for a covariance that is a list of modes.

Between a block and an earlier one, C = U δ … δ Vᵀ, with a diagonal δ for each block between them.
U and V have two columns for each mode. So all that the earlier blocks tell a later one is a matrix
S, and all that the later ones tell an earlier one is a matrix N, both as wide as U.

    D = C_bb − U S Uᵀ = L Lᵀ        G = V − U S δ        W = L⁻¹ G        S ← δ S δ + WᵀW

Arrays of points are (blocks, size, ...), and rows of values at the points are (blocks, k, size).
"""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcomp._solvers.triangular import inverse_root
from jaxcomp._support.compiler import matmul, stored
from jaxcomp._support.numerics import sin_cos_pi

_RANGE = 1300  # Within a block, decays are e to within ± half of this, which float64 holds.
_Kept = TypeVar("_Kept")
_Extra = TypeVar("_Extra")


class Modes(NamedTuple):
    amplitude: Array  # (2, modes): real and imaginary
    decay: Array
    frequency: Array
    groups: Array  # (groups, modes)


class Blocks(NamedTuple):
    x: Array  # from the first point
    gaps: Array  # from the point before
    envelopes: Array  # (blocks, size, groups)
    noise: Array
    seen: Array


class Generators(NamedTuple):
    inner: Array  # C_bb, without the noise
    left: Array  # U
    right: Array  # V
    across: Array  # δ


class Step(NamedTuple):
    """One block, eliminated. Points that are not seen keep their rows of D and G."""

    left: Array
    across: Array
    before: Array  # S
    schur: Array  # D
    onward: Array  # G
    root: Array  # L⁻ᵀ, with 0 for a point that is not seen
    white_onward: Array  # W
    expected: Array  # (k, size): the rows, as the earlier blocks predict them
    white: Array  # (k, size)
    log_det: Array


def forward(modes: Modes, blocks: Blocks, rows: Array, keep: Callable[[Step], _Kept]) -> _Kept:
    """Factorise, and whiten the rows. Returns what is kept of each step."""

    def advance(carry: tuple[Array, Array], own: tuple[Blocks, Array]) -> tuple[object, _Kept]:
        (before, memory), (block, values) = carry, own
        inner, left, right, across = _generators(modes, block)
        eye, pushed = np.eye(len(inner), dtype=bool), matmul(left, before)
        schur = inner - matmul(pushed, left.T) + jnp.where(eye, block.noise, 0)
        onward = right - pushed * across
        root = inverse_root(jnp.where(block.seen[:, None] & block.seen, schur, eye))
        log_det, root = -2 * jnp.log(jnp.diagonal(root)).sum(), root * block.seen
        sent, expected = matmul(stored(root.T), onward), matmul(memory, left.T)
        white = matmul(values - expected, root)
        after = before * across * across[:, None] + matmul(stored(sent.T), sent)
        step = Step(left, across, before, schur, onward, root, sent, expected, white, log_det)
        return (after, memory * across + matmul(white, sent)), keep(step)

    rank = 2 * len(modes.decay)
    start = jnp.zeros((rank, rank), rows.dtype), jnp.zeros((rows.shape[1], rank), rows.dtype)
    return lax.scan(advance, start, (blocks, rows))[1]  # type: ignore[arg-type]


class Factor(NamedTuple):
    """What it takes to apply L and its inverse again."""

    left: Array
    across: Array
    root: Array
    white_onward: Array

    @classmethod
    def of(cls, step: Step) -> "Factor":
        return cls(step.left, step.across, step.root, step.white_onward)

    def unwhiten(self, white: Array) -> tuple[Array, Array]:
        """white L⁻¹ for the whole L, and for each block the later ones' sum of that times U δ…δ."""

        def retreat(later: Array, own: tuple[Factor, Array]) -> tuple[Array, tuple[Array, Array]]:
            (left, across, root, sent), white = own
            solved = matmul(white - matmul(later, sent.T), root.T)
            return later * across + matmul(solved, left), (solved, later)

        return lax.scan(retreat, self._blank(white), (self, white), reverse=True)[1]

    def colour(self, schur: Array, white: Array) -> Array:
        """white Lᵀ, where every point is seen."""

        def advance(memory: Array, own: tuple[Factor, Array, Array]) -> tuple[Array, Array]:
            (left, across, root, sent), schur, white = own
            values = matmul(memory, left.T) + matmul(matmul(white, root.T), schur)
            return memory * across + matmul(white, sent), values

        return lax.scan(advance, self._blank(white), (self, schur, white))[1]

    def backward(self, extra: _Extra, keep: Callable[["Inverse", _Extra], _Kept]) -> _Kept:
        """What is kept of each block of C⁻¹, given that block's part of `extra`."""

        def retreat(after: Array, own: tuple[Factor, _Extra]) -> tuple[Array, _Kept]:
            (left, across, root, sent), given = own
            gain = matmul(root, sent)
            pulled = matmul(gain, after)
            inner = matmul(root, root.T) + matmul(pulled, gain.T)
            back = matmul(inner, left) - pulled * across
            added = matmul(stored(left.T), back - pulled * across)
            kept = keep(Inverse(inner, back, pulled, after), given)
            return after * across * across[:, None] + 0.5 * (added + added.T), kept

        start = jnp.zeros(self.across.shape[1:] * 2, self.across.dtype)
        return lax.scan(retreat, start, (self, extra), reverse=True)[1]

    def _blank(self, rows: Array) -> Array:
        return jnp.zeros((rows.shape[1], self.across.shape[1]), rows.dtype)


class Inverse(NamedTuple):
    inner: Array  # Z, the block on the diagonal of C⁻¹
    back: Array  # Z U − T δ
    pulled: Array  # T = D⁻¹ G N
    after: Array  # N


def log_det_slopes(
    modes: Modes, blocks: Blocks, factor: Factor, before: Array
) -> tuple[Modes, Array, Array]:
    """The derivatives of log |C| in the modes, the envelopes and the noise, given each S."""

    def keep(inverse: Inverse, own: tuple[Blocks, Array, Array, Array]) -> tuple:
        block, before, left, across = own
        through = (inverse.pulled * matmul(left, before)).sum(0)
        slopes = Generators(
            inverse.inner,
            -2 * matmul(inverse.back, before),
            -2 * inverse.pulled,
            2 * (through - matmul(inverse.after * before, across)),
        )

        def generators(parts: tuple[Array, ...], envelopes: Array) -> Generators:
            return _generators(
                Modes._make([*parts, modes.groups]), block._replace(envelopes=envelopes)
            )

        back = jax.vjp(generators, modes[:3], block.envelopes)[1]
        return *back(slopes), jnp.diagonal(inverse.inner)

    extra = blocks, before, factor.left, factor.across
    parts, envelopes, noise = factor.backward(extra, keep)
    return Modes._make([*(part.sum(0) for part in parts), modes.groups]), envelopes, noise


def product(modes: Modes, blocks: Blocks, vector: Array) -> Array:
    """K times a vector, (blocks, size, k), for each of k lists of amplitudes (2, modes, k).

    Only one number for each mode passes between blocks, so they are all computed together.
    """
    cos, sin, fall, rise, half = jax.vmap(_waves, (None, 0), (1, 1, 1, 1, 0))(modes, blocks)
    size = len(cos)
    lower = jnp.asarray(np.tri(size) - 0.5 * np.eye(size))

    def carry(memory: Array, own: tuple[Array, Array]) -> tuple[Array, Array]:
        half, total = own
        return half * (half * memory + total), half * memory

    # Sums over the earlier points, of cosines and of sines, and then over the later points.
    sent = [wave * side * vector.T[..., None] for side in (rise, fall) for wave in (cos, sin)]
    inner = [
        matmul(mask, part.reshape(size, -1)).reshape(part.shape)
        for mask, part in zip([lower, lower, lower.T, lower.T], sent, strict=True)
    ]
    ways = [1, 1, -1, -1]
    totals = jnp.stack([part.sum(0)[::way] for part, way in zip(sent, ways, strict=True)], 1)
    halves = jnp.stack([half[::way] for way in ways], 1)
    outer = lax.scan(carry, jnp.zeros_like(totals[0]), (halves, totals))[1]
    a, b, c, d = (
        side * (inner[i] + outer[:: ways[i], i]) for i, side in enumerate([fall, fall, rise, rise])
    )
    parts = cos * (a + c) + sin * (b + d), sin * (a - c) - cos * (b - d)
    return sum(map(matmul, parts, modes.amplitude)).swapaxes(0, 1)  # type: ignore[union-attr]


def _waves(modes: Modes, block: Blocks) -> tuple[Array, ...]:
    """Each mode's phase, its decay to and from the block's middle, and that over half of it."""
    size = len(block.x)
    # A gap that leaves next to nothing of a mode is shortened, so that no exponential overflows.
    steps = jnp.minimum(block.gaps[:, None] * modes.decay, _RANGE / size)
    middle = 0.5 * steps.sum(0)
    fall = stored(jnp.exp(middle - matmul(jnp.asarray(np.tri(size)), steps)))
    sin, cos = sin_cos_pi(block.x[:, None] * (modes.frequency / math.pi))
    envelope = sum(block.envelopes[:, g, None] * own for g, own in enumerate(modes.groups))
    return cos, sin, envelope * fall, envelope / fall, stored(jnp.exp(-middle))


def _generators(modes: Modes, block: Blocks) -> Generators:
    cos, sin, fall, rise, half = _waves(modes, block)
    real, imaginary = modes.amplitude
    left = jnp.hstack([cos * fall, sin * fall])
    right = jnp.hstack(
        [(real * cos - imaginary * sin) * rise, (real * sin + imaginary * cos) * rise]
    )
    lower, half = matmul(left, right.T), jnp.tile(half, 2)
    inner = jnp.where(np.tri(len(lower), dtype=bool), lower, lower.T)
    return Generators(inner, left * half, right * half, half**2)
