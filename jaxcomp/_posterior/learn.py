"""A Bayesian learner who sees a sequence one point at a time."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import logsumexp
from jax.typing import ArrayLike

from jaxcomp._data.series import Series
from jaxcomp._fitting.limits import PriorTable
from jaxcomp._fitting.prior import Prior, pinned_table
from jaxcomp._gp.arguments import Mean, as_series, mean_at
from jaxcomp._grammar.trees import Kernel
from jaxcomp._kernels.prior import Numbers
from jaxcomp._posterior.infer import (
    as_mean,
    as_priors,
    as_seed,
    believe,
    families,
    in_order,
    log_odds,
)
from jaxcomp._posterior.reweighting import as_computed_by
from jaxcomp._posterior.sequential import Record, follow
from jaxcomp._runtime import devices
from jaxcomp._support.compiler import looped_under_vmap
from jaxcomp._support.numerics import Pytree


class Learning(NamedTuple):
    """What a learner believes at each trial, given only the points before it.

    Attributes:
        mean: (n,), of each y.
        variance: (n,), of each y, with the noise and all the doubt.
        log_density: (n,), of each y, or 0 where that is NaN. Its sum is the log evidence.
        weights: (n, trees).
        effective_draws: (n,): how many independent draws the posterior is worth.
        each_mean: (n, trees): the mean of each y under each tree alone.
        each_log_evidence: (n, trees), of the points before. With these two, one pass serves any
            probabilities of the trees.

    Examples:
        >>> t = np.array([1.0, 4, 2, 5, 3, 0])
        >>> seen = jc.learn([LIN, RBF], t, 2 - t, prior=jc.Prior(span=(0, 5), scale=2))
        >>> seen.mean.shape, seen.weights.shape
        ((6,), (6, 2))
    """

    mean: Array
    variance: Array
    log_density: Array
    weights: Array
    effective_draws: Array
    each_mean: Array
    each_log_evidence: Array


def learn(
    trees: Iterable[Kernel | str] | Kernel | str,
    x: ArrayLike,
    y: ArrayLike,
    *,
    prior: bool | Prior = True,
    y_error: ArrayLike | None = None,
    mean: Mean = None,
    seed: int | Array = 0,
) -> Learning:
    """Predict each point from those before it, under your own jit, vmap and grad.

    The arguments are those of `infer`, with the points in the order in which they were seen. A
    trial with NaN in y is predicted, and gives no feedback. Give the `Prior` a `span` and a
    `scale`: all the trials then take one pass. Otherwise the prior follows the points, and each
    trial takes an `infer` of its own.

    Returns:
        A `Learning`, with each trial's prediction, density and weights.

    Examples:
        >>> t = np.array([1.0, 4, 2, 5, 3, 0])
        >>> seen = jc.learn([LIN, RBF], t, 2 - t, prior=jc.Prior(span=(0, 5), scale=2))
        >>> print(seen.weights[0, 0].round(1), seen.weights[-1, 0] > 0.7, seen.mean[-1].round())
        0.5 True 2.0
    """
    x, y, y_error = as_series(x, y, y_error)
    priors, numbers = as_priors(trees, prior, x, evidence=True)
    pinned = priors.stated.span and priors.stated.scale is not None
    learner = _in_blocks if pinned else _trial_by_trial
    return learner(priors, numbers, as_seed(seed), as_mean(mean, x), x, y, y_error)


@partial(jax.jit, static_argnums=0)
def _in_blocks(priors: PriorTable, *arguments: Pytree) -> Learning:
    """Under `vmap`, a few learners at a time: each holds megabytes, and a cache has few."""
    learner, size = partial(_in_one_pass, priors), 4 if devices.on_a_cpu() else 512
    found = looped_under_vmap(learner, size)(*lax.stop_gradient(arguments))
    return as_computed_by(learner, found, *arguments)


@partial(jax.jit, static_argnums=0)
def _in_one_pass(
    priors: PriorTable,
    numbers: Numbers,
    seed: Array,
    mean: Mean,
    x: Array,
    y: Array,
    y_error: Array | None,
) -> Learning:
    table, frame, unit = pinned_table(priors, numbers)
    centre = mean_at(mean, x)
    heights, errors = (
        (y - centre) / unit,
        jnp.zeros(y.shape, y.dtype) + (0 if y_error is None else y_error),
    )
    seen, placed = ~jnp.isnan(y), jnp.isfinite(x).all(1)
    # A point that cannot be used spoils its own trial and the later ones, and no earlier one.
    usable = placed & (abs(heights) < jnp.finfo(y.dtype).max ** 0.25) & jnp.isfinite(errors)
    spoilt = jnp.cumsum(jnp.pad(seen & ~usable, (1, 0))) > 0
    standard = (
        jnp.where(placed[:, None], x - frame.shift, 0) / frame.scale,
        jnp.where(usable, heights, jnp.nan),
        (jnp.where(jnp.isfinite(errors), errors, 0) / unit) ** 2,
    )
    series = Series(*standard, None, frame, jnp.zeros((), y.dtype))  # type: ignore[arg-type]
    records = [
        follow(priors, layout, lineage.listed, table, series, seed)
        for lineage, layout in families(priors)
    ]
    each = Record(*(in_order(priors, parts) for parts in zip(*records, strict=True)))
    # Before any point the evidence is 1, which the draws only estimate.
    informed = jnp.cumsum(jnp.pad(seen, (1, 0))) > 0
    evidence = jnp.where(informed, each.log_evidence, 0)
    scores = evidence + log_odds(priors, numbers, y.dtype)[:, None]
    weights = jnp.where(spoilt[:-1], jnp.nan, jax.nn.softmax(scores[:, :-1], 0))
    error = jnp.sum(weights * each.error, 0)
    variance = jnp.sum(weights * (each.variance + (each.error - error) ** 2), 0)
    # The evidence after a surprising point has the draws that it called for.
    density = jnp.where(spoilt[1:], jnp.nan, jnp.diff(logsumexp(scores, 0)) - jnp.log(unit))
    height, count = jnp.where(usable, y, centre), jnp.cumsum(seen, dtype=y.dtype) - seen
    return Learning(
        mean=jnp.where(placed, height - unit * error, jnp.nan),
        variance=jnp.where(placed, unit**2 * variance, jnp.nan),
        log_density=jnp.where(seen, density, 0),
        weights=weights.T,
        effective_draws=1 / jnp.sum(weights**2 * each.concentration, 0),
        each_mean=jnp.where(placed & ~spoilt[:-1], height - unit * each.error, jnp.nan).T,
        each_log_evidence=jnp.where(
            spoilt[:-1], jnp.nan, evidence[:, :-1] - count * jnp.log(unit)
        ).T,
    )


@partial(jax.jit, static_argnums=0)
def _trial_by_trial(
    priors: PriorTable,
    numbers: Numbers,
    seed: Array,
    mean: Mean,
    x: Array,
    y: Array,
    y_error: Array | None,
) -> Learning:
    def trial(t: Array) -> Learning:
        before = jnp.where(jnp.arange(len(y)) < t, y, jnp.nan)
        belief = believe(priors, "evidence", numbers, seed, mean, None, x, before, y_error)
        error = 0 if y_error is None else jnp.nan_to_num(jnp.broadcast_to(y_error, y.shape)[t])
        found = belief.predict(x[t, None])
        density = belief.log_density(x[t, None], y[t, None], y_error=error)
        effective = 1 / jnp.nansum(belief.weights**2 / belief.effective_draws)

        def alone(weights: Array) -> Array:
            return replace(belief, weights=weights).predict(x[t, None]).mean[0]

        return Learning(
            mean=found.mean[0],
            variance=found.variance[0] + error**2,
            log_density=density[0],
            weights=belief.weights,
            effective_draws=effective,
            each_mean=jax.vmap(alone)(jnp.eye(len(priors.trees), dtype=y.dtype)),
            each_log_evidence=jnp.where(jnp.isnan(before).all(), 0, belief.log_evidence),
        )

    return lax.map(trial, jnp.arange(len(y)))
