"""One tree's posterior on one series, by incremental mixture importance sampling.

Each round adds draws: from the prior, about the mode, and then about whichever draw weighs most,
which is where the others have fallen short (Raftery and Bao, 2010). A draw weighs its likelihood
times its prior over the sum of all the rounds' densities, so the weights add up to the evidence.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import logsumexp

from jaxcomp._fitting.laplace import sharpened
from jaxcomp._fitting.model import WHOLE
from jaxcomp._fitting.objective import Objective
from jaxcomp._grammar.trees import Kernel
from jaxcomp._kernels.params import index_of
from jaxcomp._kernels.roles import CYCLIC, PERIOD, SHAPE, Warp
from jaxcomp._posterior.proposals import Student, Support, levels, standard_students
from jaxcomp._posterior.symmetry import copies
from jaxcomp._support.numerics import A

DRAWS = 64  # In a round.
ROUNDS = 12
TOGETHER = 16  # Likelihoods of one tree that a solver in JAX takes at once.
SEEDS = 1 << 24  # On the host a seed travels with a lane's other numbers, which may be float32.
_FEW = 32  # Up to so many points, no tree is too far behind to have draws.
_MANY = 256  # Past so many, no draw from the prior comes near the mass, so none is evaluated.
_BEHIND, _FAR_BEHIND = 4.5, 10  # Nats of Laplace's evidence, from the best tree's.


class Start(NamedTuple):
    theta: Array  # the mode
    codes: Array  # see `Trees`
    swaps: Array  # see `symmetry.swaps`
    rounds: Array
    seed: Array


class Sample(NamedTuple):
    theta: Array  # (draws, P)
    log_ratio: Array  # of the likelihood to the density of the draws; −inf for one that is unused


def rounds_for(n: A, behind: A, peaked: np.ndarray | bool) -> A:
    """None for a long series or a hopeless tree, for which Laplace's approximation stands."""
    xp = behind.__array_namespace__()
    most = xp.where(peaked, xp.where(n <= 80, 8, xp.where(n <= _MANY, 4, 3)), 3)
    rounds = xp.where(behind < _BEHIND, most, 2) * (behind < _FAR_BEHIND) * (n <= WHOLE)
    return xp.where(n <= _FEW, xp.where(peaked, ROUNDS, 6), rounds)


def is_peaked(tree: Kernel, columns: int) -> bool:
    """Whether its likelihood has many modes, as that of a period does."""
    return any(entry.role.many_modes for entry in index_of(tree, columns).entries)


def sample(objective: Objective, start: Start, room: int = ROUNDS) -> Sample:
    """Draws that feel the prior only through its `rounded` numbers, in up to `room` rounds."""
    guide = Support.of(objective.limits, start.codes, start.theta).rounded()
    objective, typical = objective._replace(limits=guide.limits), guide.typical
    n, size, dtype = objective.points.n, len(start.theta), start.theta.dtype
    uniform = levels(start.seed, room, DRAWS, size, dtype)
    steps = standard_students(start.seed, room, DRAWS, size, dtype)
    # Round 1 is about the mode. Up to half of all the rounds are the prior's.
    last_of_prior = start.rounds // 2 - 1 - (n > _FEW)
    order = jnp.arange(room)
    of_prior = (order != 1) & (order <= last_of_prior)
    skipped = of_prior & (n > _MANY)

    def near(theta: Array, live: Array) -> Student:
        here = objective._replace(live=live).evaluate(theta)
        curvature = sharpened(here.curvature, theta, objective.has(*CYCLIC), objective.series.grid)
        student = Student.near(guide, theta, here._replace(curvature=curvature))
        distances = student.distance(student.centre[start.swaps.T])
        # It stands for all its copies, each of which has a share of the draws.
        return student._replace(peak=student.peak / copies(start.swaps, distances))

    def add_round(pool: _Pool) -> _Pool:
        turn = pool.rounds
        live = objective.live & (turn < start.rounds)
        student = near(pool.anchor, live & (~of_prior[turn] | (turn == 0)))
        student = student._replace(peak=jnp.where(of_prior[turn], 0, student.peak))
        new = lax.select(of_prior[turn], guide.draw(uniform[turn]), student.draw(steps[turn]))
        log_prior, new = guide.log_density(new), guide.clip(new)
        likelihood = _likelihoods(objective, new, live & ~skipped[turn] & (log_prior > -jnp.inf))
        earlier = jax.vmap(lambda own: own.density(new.T, guide.free))(pool.students)
        theta, log_prior, likelihood, others, students = jax.tree.map(
            lambda whole, part: lax.dynamic_update_index_in_dim(whole, part, turn, 0),
            (pool.theta, pool.log_prior, pool.log_likelihood, pool.density, pool.students),
            (new, log_prior, likelihood, earlier.sum(0), student),
        )
        others += student.density(theta.reshape(-1, size).T, guide.free).reshape(others.shape)
        pool = _Pool(turn + 1, pool.anchor, theta, log_prior, likelihood, others, students)
        heaviest = theta.reshape(-1, size)[jnp.argmax(log_ratios(pool) + log_prior)]
        # A cycle has rivals at twice and at half its frequency, too narrow for the prior to hit.
        left = start.rounds - pool.rounds
        ratio = jnp.select([left == 2, (left == 3) & (start.rounds > 6)], [2, 0.5], 1).astype(dtype)
        ratio = jnp.where(start.rounds > 3, ratio, 1)
        rival = jnp.where(objective.has(PERIOD), heaviest * ratio, heaviest)
        rival = guide.clip(
            rival + objective.has(SHAPE) * objective.has(PERIOD).any() * jnp.log(ratio)
        )
        return pool._replace(anchor=jnp.where(turn == 0, student.rounded(guide), rival))

    def log_ratios(pool: _Pool) -> Array:
        priors = jnp.sum(of_prior & ~skipped & (order < pool.rounds), dtype=dtype)
        density = DRAWS * (pool.density + priors * jnp.exp(pool.log_prior - typical))
        density = jnp.log(density.clip(jnp.finfo(dtype).tiny)) + typical
        return jnp.where(pool.log_likelihood > -jnp.inf, pool.log_likelihood - density, -jnp.inf)

    pool = lax.while_loop(
        lambda pool: objective.live & (pool.rounds < start.rounds),
        add_round,
        _Pool.empty(guide.clip(start.theta), room),
    )
    return Sample(pool.theta.reshape(-1, size), log_ratios(pool).ravel())


class Weighed(NamedTuple):
    log_evidence: Array
    effective: Array  # the number of independent draws that these are worth
    theta: Array  # (count, P), of equal weight. So are the first half, quarter, and so on.


def weigh(drawn: Sample, support: Support, count: int, seed: Array) -> Weighed:
    """Under a prior. The `count`, a power of two, are picked by systematic resampling."""
    # In order of a frequency, or else of the last parameter, so that the picks are spread over it.
    places = np.arange(drawn.theta.shape[1])
    key = jnp.argmax(support.free * (1 + places + len(places) * (support.limits.warp == Warp.LOG)))
    order = jnp.argsort(drawn.theta[:, key])
    log_weights = (drawn.log_ratio + support.log_density(drawn.theta))[order]
    log_evidence = logsumexp(log_weights)
    weights = jnp.nan_to_num(jnp.exp(log_weights - log_evidence))
    shift = levels(seed + 2, 1, 1, 1, weights.dtype).ravel()
    totals = jnp.cumsum(weights)
    marks = (_van_der_corput(count).astype(weights.dtype) + shift) % 1 * totals[-1]
    picks = jnp.searchsorted(totals, marks, side="right").clip(max=len(weights) - 1)
    picks = jnp.where(weights[picks] > 0, picks, weights.argmax())
    return Weighed(log_evidence, 1 / jnp.sum(weights**2), drawn.theta[order[picks]])


class _Pool(NamedTuple):
    """The draws so far. Arrays are (rounds, DRAWS, ...)."""

    rounds: Array
    anchor: Array  # the θ near which the next Student lies
    theta: Array
    log_prior: Array
    log_likelihood: Array
    density: Array  # the sum of the Students'
    students: Student  # (rounds, ...)

    @classmethod
    def empty(cls, mode: Array, room: int) -> "_Pool":
        never = jnp.full_like(mode, -jnp.inf, shape=(room, DRAWS))
        theta = jnp.broadcast_to(mode, (room, DRAWS, len(mode)))
        turn = jnp.zeros_like(mode, jnp.int32, shape=())
        return cls(
            turn, mode, theta, never, never, jnp.zeros_like(never), Student.nowhere(mode, room)
        )


def _likelihoods(objective: Objective, theta: Array, live: Array) -> Array:
    def one(lane: tuple[Array, Array]) -> Array:
        return objective._replace(live=lane[1]).log_likelihood(lane[0])

    if objective.solver.name == "native":
        found = jax.vmap(one)((theta, live))
    else:
        fitting = max((1 << 21) // len(objective.series.y) ** 2, 1)
        together = min(TOGETHER, 1 << fitting.bit_length() - 1)
        found = lax.map(one, (theta, live), batch_size=together if together > 1 else None)
    return jnp.where(live & jnp.isfinite(found), found, -jnp.inf)


def _van_der_corput(count: int) -> np.ndarray:
    places = np.zeros(1)
    while len(places) < count:
        places = np.concatenate([places, places + 0.5 / len(places)])
    return places
