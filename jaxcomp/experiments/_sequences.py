"""Observers who learn trial by trial. Each block of trials is one compiled loop."""

import dataclasses
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcomp._fitting.plan import families
from jaxcomp._grammar.trees import Kernel
from jaxcomp._posterior.infer import Belief as Fitted
from jaxcomp._posterior.infer import infer
from jaxcomp._runtime.devices import computing
from jaxcomp.experiments._families import Families, mixture
from jaxcomp.experiments._hypotheses import Hypotheses, grams, next_row, see


def averaged(
    draws: Hypotheses, x: np.ndarray, y: np.ndarray, floor: float
) -> tuple[np.ndarray, np.ndarray]:
    """A tree's log evidence before each trial (blocks, trials), and its prediction of that one."""
    seen = see(draws, x, y, floor)
    density = seen.log_density(y)
    before = np.moveaxis(density.cumsum(-1) - density, 1, -1)  # (blocks, trials, draws)
    evidence, weights = pooled(before)
    return evidence, mixture(weights, np.moveaxis(seen.expected, 1, -1)[..., None])[0][..., 0, 0]


def pooled(log_likelihood: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The log of the mean over draws (..., draws), and their posterior as (..., 1, draws)."""
    top = log_likelihood.max(-1, keepdims=True)
    weights = np.exp(log_likelihood - top)
    mean = weights.mean(-1, keepdims=True)
    return (top + np.log(mean))[..., 0], (weights / (mean * weights.shape[-1]))[..., None, :]


def refitted(
    trees: Sequence[Kernel], x: np.ndarray, y: np.ndarray, floor: float
) -> tuple[np.ndarray, np.ndarray]:
    """Each tree's best log likelihood and prediction before each trial: (blocks, trials, trees)."""
    found = np.empty((2, *y.shape, len(trees)))
    x = np.where(np.isnan(x), np.nanmax(x), x)
    with computing("float64"):
        for family in families(tuple(trees), 1):
            own = [place for place, tree in enumerate(trees) if tree in family.trees]
            for block in range(len(y)):
                parts = _refitted(tuple(trees[i] for i in own), x[block], y[block], floor)
                found[:, block][..., own] = parts
    return found[0], found[1]


@partial(jax.jit, static_argnums=0)
def _refitted(trees: tuple[Kernel, ...], x: Array, y: Array, floor: Array) -> Array:
    def before(t: Array | int) -> Array:
        return jnp.where(jnp.arange(len(y)) < t, y, jnp.nan)

    def trial(belief: Fitted, t: Array) -> tuple[Fitted, Array]:
        belief = belief.update(x, before(t))

        def alone(weights: Array) -> Array:
            return dataclasses.replace(belief, weights=weights).predict(x[t, None]).mean[0]

        return belief, jnp.stack([belief.log_likelihood, jax.vmap(alone)(jnp.eye(len(trees)))])

    first = infer(trees, x, before(1), criterion="lml", y_error=floor)
    later = lax.scan(trial, first, jnp.arange(1, len(y)))[1]
    return jnp.pad(later, [(1, 0), (0, 0), (0, 0)]).swapaxes(0, 1)


class Walk(NamedTuple):
    """What was chosen (blocks, trials), and what each family then believed of each option."""

    chosen: np.ndarray
    mean: np.ndarray  # (blocks, trials, families, options), before the choice
    sd: np.ndarray  # of the function


def explore(
    families: Families,
    draws: Sequence[Hypotheses],
    x: np.ndarray,
    floor: float,
    bayesian: bool,
    feedback: np.ndarray,
    push: np.ndarray,
    greed: float,
) -> Walk:
    """The first family chooses among the options x (options,), and all learn from the feedback.

    It takes the largest of `greed` × mean + sd + `push`. That and `feedback` are (blocks, trials,
    options), so an infinite push replays a given choice.
    """
    each = zip(*(grams(own, x) for own in draws), strict=True)
    signal, noise = (np.concatenate(part, -1) for part in each)
    prior = families.scores(np.zeros(len(draws)), bayesian).repeat(len(draws[0].values), 1)
    with computing("float64"):
        given = [jnp.asarray(a) for a in (signal, noise + floor**2, prior)]
        blocks = zip(feedback, push, strict=True)
        walks = [_explore(bayesian, *given, *block, float(greed)) for block in blocks]
        return Walk(*(np.stack(part) for part in zip(*walks, strict=True)))


@partial(jax.jit, static_argnums=0)
def _explore(
    bayesian: bool,
    signal: Array,
    noise: Array,
    prior: Array,
    feedback: Array,
    push: Array,
    greed: Array,
) -> tuple[Array, ...]:
    """Draws are on the last axis. Each trial adds a row to each draw's Cholesky factor."""

    def trial(state: tuple[Array, ...], t: Array) -> tuple[tuple[Array, ...], tuple[Array, ...]]:
        rows, mean, variance, likelihood = state
        score = prior + likelihood
        best = jax.nn.one_hot(score.argmax(1), score.shape[1], dtype=score.dtype)
        weights = jax.nn.softmax(score) if bayesian else best
        centre = weights @ mean.T
        sd = jnp.sqrt(jnp.maximum(weights @ (variance + mean**2).T - centre**2, 0))
        i = jnp.argmax(greed * centre[0] + sd[0] + push[t])
        row, spread = next_row(rows, t, i, signal[i], noise[i])
        z = (feedback[t, i] - mean[i]) / spread
        variance, likelihood = jnp.maximum(variance - row**2, 0), likelihood - z**2 / 2
        state = rows.at[t].set(row), mean + row * z, variance, likelihood - jnp.log(spread)
        return state, (i, centre, sd)

    blank = jnp.zeros_like(noise)
    start: tuple[Array, ...] = (
        jnp.zeros((len(push), *noise.shape)),
        blank,
        jnp.diagonal(signal).T,
        blank[0],
    )
    return lax.scan(trial, start, jnp.arange(len(push)))[1]
