"""Outliers and short episodes: those that a fit explains far better with a noise of their own.

This is a greedy pursuit in closed form, after Ament et al. (2024), "Robust Gaussian processes via
relevance pursuit". Sweeping a point out of C⁻¹ and α leaves those of the other points, and in its
own place its error given the others. Lasting steps compete, so that their edges are not called odd.

A long series is first lumped: its most suspect points stay single, and each stretch between them
counts as one. So the solver is asked about a bounded number of rows.
"""

from typing import Generic, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcomp._solvers.interface import Points, Score, Solution
from jaxcomp._support.compiler import matmul
from jaxcomp._support.numerics import A

LONGEST = 6  # Points in an episode.
_ROUNDS = 8  # A series that is still gaining in the last has heavy tails, and no outliers.
_SHARE = 1 / 7  # The most of a series that can be odd.
RARITY = 4.0  # Nats for an episode besides its place: its rarity, and its own variance.
_PLAIN = 3.0  # In standard deviations: a point of an episode that is nearer is not odd itself.
_BLOCK, _BLOCKS = 4, 64  # The points that stay single in a long series: so many blocks of so many.


class Outliers(NamedTuple, Generic[A]):
    score: A  # the log likelihood at the best scale, with what the outliers gain and cost
    odd: A  # (n,)
    abrupt: A  # the point at which a step or a run of several begins, or −1


class _Pursuit(NamedTuple):
    matrix: Array
    alpha: Array
    swept: Array
    quadratic: Array
    n: Array
    gain: Array
    abrupt: Array  # where the last thing taken begins, if it gains and is not a point or two


def pursue(solution: Solution, points: Points) -> Outliers[Array]:
    size, dtype, most = len(points.y), points.y.dtype, _BLOCKS * (_BLOCK + 1) + 1
    lumps = jnp.arange(size) if size <= most else _lumps(solution, points)
    rows = ((jnp.arange(min(size, most))[:, None] == lumps) & points.seen).astype(dtype)
    quadratic, n, zero = solution.score.quadratic, points.n, jnp.zeros((), dtype)
    counts, alpha = rows.sum(1), matmul(rows, solution.alpha)
    start = _Pursuit(solution.information(rows), alpha, counts < 0, quadratic, n, zero, zero)

    def turn(state: _Pursuit, _: None) -> tuple[_Pursuit, tuple[Array, Array, Array]]:
        state = _take_the_best(state, counts)
        spread = -jnp.diagonal(state.matrix) * state.quadratic / state.n
        odd = state.swept & (state.alpha**2 > _PLAIN**2 * spread)
        return state, (state.gain, odd, state.abrupt)

    gains, masks, places = lax.scan(turn, start, length=_ROUNDS)[1]
    last = jnp.nan_to_num(gains, nan=-jnp.inf).argmax()
    plain = Score(n, solution.score.log_det + n * jnp.log(quadratic / n)).log_likelihood(n)
    found = (gains[last] > 0) & (last < _ROUNDS - 1)
    odd, abrupt = masks[last][lumps] & points.seen & found, places[(places >= 0).argmax()]
    return Outliers(plain + jnp.where(found, gains[last], 0), odd, abrupt)


def _lumps(solution: Solution, points: Points) -> Array:
    """The lump that each point is in. They are numbered in order."""
    size = len(points.y)
    signs = jnp.stack([solution.whiten(points.y[None])[0], solution.alpha]) ** 2
    signs = jnp.pad((signs / signs.sum(1, keepdims=True)).max(0), (0, -size % _BLOCK))
    own = signs.reshape(-1, _BLOCK).max(1)
    near = lax.reduce_window(own, -jnp.inf, lax.max, (5,), (1,), "SAME")
    chosen = jnp.zeros(len(own), bool).at[lax.top_k(near, _BLOCKS)[1]].set(True)
    single = jnp.repeat(chosen, _BLOCK)[:size]
    return jnp.cumsum(jnp.pad(single[1:] | single[:-1], (1, 0)))


def _take_the_best(state: _Pursuit, counts: Array) -> _Pursuit:
    """The episode or the step that gains most, even if that is a loss: outliers hide each other."""
    matrix, alpha, swept, quadratic, n, total, _ = state
    live, place, points = (counts > 0) & ~swept, jnp.arange(len(alpha)), counts.sum()
    later = jnp.cumsum(counts[::-1])[::-1]  # Points from each one on.
    lengths = np.arange(1, LONGEST + 1)
    window = jnp.minimum(place[:, None] + lengths - 1, len(place) - 1)
    # A run that reaches the end may be a lasting change, so only the last point alone can be odd.
    allowed = jnp.cumprod((live & (counts == 1))[window], 1).astype(bool) & (
        (later[:, None] > lengths) | (lengths == 1)
    )
    allowed &= swept.sum() + lengths <= _SHARE * points
    blocks, sides, parts = matrix[window[:, :, None], window[:, None]], alpha[window], []
    for _ in lengths:
        ratios = blocks[:, 1:, 0] / blocks[:, :1, 0]
        parts.append(sides[:, 0] ** 2 / blocks[:, 0, 0])
        sides = sides[:, 1:] - ratios * sides[:, :1]
        blocks = blocks[:, 1:, 1:] - ratios[:, :, None] * blocks[:, :1, 1:]
    explained = jnp.cumsum(jnp.stack(parts, 1), 1)

    kept = jnp.where(live[:, None] & live, matrix, 0)
    # For a step s at each place, sᵀα and sᵀC⁻¹s.
    pulls = jnp.cumsum(jnp.where(live, alpha, 0)[::-1])[::-1]
    stiffness = jnp.cumsum((2 * jnp.triu(kept).sum(1) - jnp.diagonal(kept))[::-1])[::-1]
    stepped = live & (later > 1) & (later < points - 1)

    def gain(part: Array, count: np.ndarray | int, possible: Array) -> Array:
        rest = jnp.maximum(quadratic - part, 1e-12 * quadratic) / (n - count)
        ratio = (
            n * jnp.log(quadratic / n) - (n - count) * jnp.log(rest) - count * jnp.log(part / count)
        )
        cost = jnp.log(points * count) + RARITY
        return jnp.where(possible & (part > count * rest), 0.5 * ratio - cost, -jnp.inf)

    episodes = gain(explained, lengths.astype(alpha.dtype), allowed)
    steps = gain(pulls**2 / stiffness, 1, stepped)
    first, extra = jnp.divmod(episodes.argmax(), LONGEST)
    is_step = steps.max() > episodes.max()

    def remove(k: Array, state: _Pursuit) -> _Pursuit:
        matrix, alpha, swept, quadratic, n = state[:5]
        point = (place == first + k) & ~is_step
        direction = jnp.where(is_step, live & (place >= steps.argmax()), point).astype(alpha.dtype)
        column = matmul(matrix, direction)
        pivot, pull = jnp.sum(column * direction), jnp.sum(alpha * direction)
        # The sweep operator, which for a step is a plain update of rank one.
        column = column - point
        matrix -= column[:, None] * column / pivot + 2 * jnp.diag(point)
        alpha -= column * pull / pivot
        return _Pursuit(
            matrix, alpha, swept | point, quadratic - pull**2 / pivot, n - 1, *state[5:]
        )

    won = jnp.maximum(steps.max(), episodes.max())
    begins = jnp.where(is_step, steps.argmax(), first)
    abrupt = jnp.where((won > 0) & (is_step | (extra > 1)), points - later[begins], -1)
    state = state._replace(gain=total + won, abrupt=abrupt)
    return lax.fori_loop(0, jnp.where(is_step, 1, extra + 1), remove, state)
