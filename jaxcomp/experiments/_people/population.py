"""A population of people, each with a prior over the cells, a response noise and a lapse rate.

People differ by normal deviations in six traits. Those are integrated out over a fixed set of
possible people, so the likelihood of all drawings is two matrix products (simulated likelihood).
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.flatten_util import ravel_pytree
from jax.nn import log_sigmoid, logsumexp, one_hot, sigmoid, softmax
from scipy.optimize import minimize
from scipy.special import ndtri
from scipy.stats import qmc

from jaxcomp.experiments._people.evidence import LENGTHS, NOISES, PARTS, PERIODS, Grid

TRAITS = (*PARTS, "lengthscale", "noise", "lapse")
_FITTED = 512  # Possible people, while the population is fitted.
_TINY = 1e-30


class Population(NamedTuple):
    """The first four have a row for each condition. Scales are logarithms, and so are odds."""

    trees: Any
    periods: Any
    lengthscale: Any
    noise: Any
    lapse: Any
    between: Any  # the sd of each trait between people
    within: Any  # the sd of the lengthscale and of the noise, between one person's drawings


class Cells(NamedTuple):
    """The grid in arrays. Cells that differ only in period form a group, which traits act on."""

    group: Any  # (cells, groups)
    period: Any  # (cells,)
    tree: Any  # (groups,)
    length: Any  # (groups,)
    parts: Any  # (trees, 3)

    @classmethod
    def of(cls, grid: Grid) -> "Cells":
        groups, group = np.unique(grid.cells[:, :2], axis=0, return_inverse=True)
        tree, length = groups.T
        return cls(np.eye(len(groups))[group], grid.cells[:, 2], tree, length, 1.0 * grid.parts)


class Trials(NamedTuple):
    """The drawings of each condition, as (conditions, drawings, ...), padded to one length."""

    joint: Any
    dots: Any  # only the distinct ones,
    display: Any  # among which this is each drawing's
    shift: Any
    stray: Any  # the log likelihood of the drawing as a lapse
    person: Any  # −1 for padding


def log_centres(edges: np.ndarray) -> np.ndarray:
    return np.log(edges[:-1] * edges[1:]) / 2


def possible_people(count: int) -> np.ndarray:
    """Standard normal traits (count, traits), spread evenly."""
    return ndtri(qmc.Sobol(len(TRAITS), seed=0).random(count))


def hyperprior(conditions: int, trees: int) -> tuple[Population, Population]:
    """The mean and the sd of a weak normal prior on a population."""
    shapes = (conditions, trees), (conditions, len(PERIODS) - 1), (conditions,), (conditions,)
    means = [0, 0, np.log(0.2), np.log(0.1), -3.5, np.log(0.7), np.log(0.5)]
    sds = [1.5, 1.5, 1.5, 1.5, 1.5, 0.7, 0.7]
    sizes = *shapes, (), (len(TRAITS),), (2,)
    mean, sd = (Population(*map(np.full, sizes, np.array(a, float))) for a in (means, sds))
    return mean, sd


def traits(population: Population, cells: Cells, people: Any) -> dict[str, Array]:
    """Each person's prior in each condition, as (conditions, people, ...)."""
    own = people * jnp.exp(population.between)
    trees = softmax(population.trees[:, None] + own[:, :3] @ cells.parts.T)
    found = dict(zip(PARTS, jnp.moveaxis(trees @ cells.parts, -1, 0), strict=True))
    return found | {
        "trees": trees,
        "lengthscale": population.lengthscale[:, None] + own[:, 3],
        "noise": population.noise[:, None] + own[:, 4],
        "lapse": jnp.broadcast_to(sigmoid(population.lapse + own[:, 5]), trees.shape[:2]),
    }


def priors(population: Population, cells: Cells, people: Array) -> tuple[Array, Array]:
    """Each cell within its group (conditions, cells, groups), and then the groups and the noises
    for each person (conditions, people, noises, groups)."""
    own, width = traits(population, cells, people), jnp.exp(population.within)

    def bell(grid: np.ndarray, centre: Array, sd: Array) -> Array:
        # A narrower one would fall between the levels of the grid.
        variance = sd**2 + (0.4 * (grid[1] - grid[0])) ** 2
        return softmax(-0.5 * (grid - centre[..., None]) ** 2 / variance)

    lengths = bell(log_centres(LENGTHS), own["lengthscale"], width[0])[..., cells.length]
    groups = own["trees"][..., cells.tree] * jnp.where(cells.length < 0, 1, lengths)
    periods = jnp.where(cells.period < 0, 1, softmax(population.periods)[:, cells.period])
    noises = bell(np.log(NOISES), own["noise"], width[1])
    return periods[..., None] * cells.group, noises[..., None] * groups[:, :, None]


@jax.jit
def expected_prior(population: Population, cells: Cells, people: Array, beliefs: Array) -> Array:
    """Each participant's, by `beliefs` over the people: (conditions, participants, cells)."""
    inner, outer = priors(population, cells, people)
    return beliefs @ outer.sum(2) @ inner.mT


@jax.jit
def log_likelihoods(population: Population, cells: Cells, trials: Trials, people: Array) -> Array:
    """Of each drawing given its dots, for each possible person: (conditions, drawings, people)."""
    inner, outer = (part.astype(trials.joint.dtype) for part in priors(population, cells, people))

    def summed(table: Array) -> Array:
        grouped = jnp.einsum("ctnk,ckg->ctng", table, inner)
        return jnp.log(jnp.einsum("ctng,cpng->ctp", grouped, outer) + _TINY)

    dots = jnp.take_along_axis(summed(trials.dots), trials.display[..., None], 1)
    attentive = summed(trials.joint) - dots + trials.shift[..., None]
    odds = population.lapse + people[:, 5] * jnp.exp(population.between[5])
    return jnp.logaddexp(
        attentive + log_sigmoid(-odds), trials.stray[..., None] + log_sigmoid(odds)
    )


def by_person(terms: Array, person: Array, count: int) -> Array:
    """The sum over each participant's drawings: (participants, possible people)."""
    return jnp.einsum("cti,ctp->ip", one_hot(person, count, dtype=terms.dtype), terms)


class Posterior(NamedTuple):
    """A population at its mode, and a way to draw others (draws, ...) from Laplace's normal."""

    mode: Population
    draws: Callable[[int], Population]


def fit(cells: Cells, trials: Trials, participants: int) -> Posterior:
    mean, sd = hyperprior(len(trials.joint), len(cells.parts))
    given = jax.tree.map(jnp.asarray, (mean, sd, cells, trials, possible_people(_FITTED)))
    start = np.zeros(sum(part.size for part in mean))
    found = minimize(
        lambda unit: tuple(map(np.asarray, _descent(unit, participants, *given))),
        start,
        jac=True,
        method="L-BFGS-B",
        options={"ftol": 1e-7, "maxcor": 40, "maxiter": 300},
    ).x

    def draws(count: int) -> Population:
        # The square of a small likelihood is beyond single precision.
        wide = trials._replace(joint=trials.joint.astype(float))
        values, vectors = np.linalg.eigh(
            _curvature(found, participants, *given[:3], wide, given[4])
        )
        # Where the drawings say nothing, the doubt is the hyperprior's.
        steps = np.random.default_rng(0).normal(size=(count, len(found))) / values.clip(1) ** 0.5
        return jax.vmap(lambda unit: _population(unit, mean, sd))(found + steps @ vectors.T)

    return Posterior(_population(found, mean, sd), draws)


def _population(unit: Any, mean: Population, sd: Population) -> Population:
    centre, unravel = ravel_pytree(mean)
    return unravel(centre + unit * ravel_pytree(sd)[0])


def _loss(unit: Array, participants: int, *given: Any) -> Array:
    mean, sd, cells, trials, people = given
    terms = log_likelihoods(_population(unit, mean, sd), cells, trials, people)
    # Relative to a lapse, so that the optimiser's tolerance does not depend on a constant.
    each = by_person(terms - trials.stray[..., None], trials.person, participants)
    return unit @ unit / 2 - logsumexp(each, 1).sum()


_descent = jax.jit(jax.value_and_grad(_loss), static_argnums=1)


@partial(jax.jit, static_argnums=1)
def _curvature(unit: Array, participants: int, *given: Any) -> Array:
    product = jax.linearize(lambda at: jax.grad(_loss)(at, participants, *given), unit)[1]
    return lax.map(product, jnp.eye(len(unit)))
