"""An observer who chooses among fixed options, and carries beliefs from one round to the next.

Its hypotheses are a sample of its prior, and each earlier round's function over again. A round is
of one of three sorts: new, of an earlier round's structure, or of its very function. The observer
starts with one imagined round of each sort, and counts the real ones by their posterior.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcomp.experiments._pure import Sample, run

_SLIPS = np.array([0.1, 0.3])  # How far a function that comes again may have moved, over the scale.


class Walk(NamedTuple):
    """What was chosen (people, rounds, trials), and what was then believed of each option."""

    chosen: np.ndarray
    mean: np.ndarray  # (people, rounds, trials, ..., options), before the choice
    sd: np.ndarray  # of the function


class Hypotheses(NamedTuple):
    """They are on the last axis, along which small products are fastest."""

    signal: Array  # (options, options, hypotheses)
    noise: Array  # (options, hypotheses)
    mean: Array


class _Past(NamedTuple):
    sorts: Array  # (3,): how many rounds were of each
    draws: Array  # the sum of their posteriors over the sample
    mean: Array  # (options, rounds): what was believed at the end of each, and 0 for one to come
    variance: Array
    noise: Array


def walk(
    sample: Sample,
    odds: np.ndarray,
    scale: float,
    bayesian: bool,
    feedback: np.ndarray,
    push: np.ndarray,
    greed: float,
) -> Walk:
    """Each trial takes the largest of `greed` × mean + sd + `push`, and learns from the feedback.

    Those two are (people, rounds, trials, options), so an infinite push replays a given choice. NaN
    is no feedback. `odds` is each draw's probability.
    """
    with jax.enable_x64(True):
        signal, noise = (jnp.asarray(np.moveaxis(part, 0, -1)) for part in sample)
    people = zip(feedback, push, strict=True)
    walks = [run(_rounds, bayesian, signal, noise, odds, scale, greed, *own) for own in people]
    return Walk(*map(np.stack, zip(*walks, strict=True)))


def _rounds(
    bayesian: bool,
    signal: Array,
    noise: Array,
    odds: Array,
    scale: Array,
    greed: Array,
    feedback: Array,
    push: Array,
) -> tuple[Array, ...]:
    (rounds, _, options), draws = push.shape, len(odds)

    def play(past: _Past, number: Array) -> tuple[_Past, tuple[Array, ...]]:
        # Before it sees anything, it expects each option to pay what it has paid.
        usual = jnp.broadcast_to(past.mean.sum(1, keepdims=True) / (number + 1), noise.shape)
        both = Hypotheses(signal, noise, usual), _again(past, scale)
        hypotheses = jax.tree.map(lambda *parts: jnp.concatenate(parts, -1), *both)
        earlier = (jnp.arange(rounds) < number).repeat(len(_SLIPS))
        sorts = jnp.stack(
            [
                jnp.append(odds, 0 * earlier),
                jnp.append(past.draws, 0 * earlier),
                jnp.append(0 * odds, earlier),
            ]
        )
        sorts *= (past.sorts / sorts.sum(1).clip(1e-300))[:, None]
        prior = sorts.sum(0)
        log_prior = jnp.log(prior if bayesian else prior > 0)
        (weights, mean, variance), seen = _trials(
            bayesian, hypotheses, log_prior, greed, feedback[number], push[number]
        )
        return _Past(
            past.sorts + (number > 0) * (sorts / prior.clip(1e-300)) @ weights,
            past.draws + weights[:draws],
            past.mean.at[:, number].set(mean),
            past.variance.at[:, number].set(variance),
            past.noise.at[:, number].set(hypotheses.noise @ weights),
        ), seen

    blank = jnp.zeros((options, rounds))
    nothing = _Past(jnp.ones(3), jnp.zeros(draws), blank, blank, blank + scale**2)
    return lax.scan(play, nothing, jnp.arange(rounds))[1]


def _again(past: _Past, scale: Array) -> Hypotheses:
    """Each round's function, but for a slip in its level and one in each option."""
    options, rounds = past.mean.shape
    slip = jnp.tile((scale * _SLIPS) ** 2, rounds)
    mean, variance, noise = (part.repeat(len(_SLIPS), 1) for part in past[2:])
    return Hypotheses(jnp.eye(options)[..., None] * (variance + slip) + slip, noise, mean)


def _trials(
    bayesian: bool,
    hypotheses: Hypotheses,
    log_prior: Array,
    greed: Array,
    feedback: Array,
    push: Array,
) -> tuple[tuple[Array, ...], tuple[Array, ...]]:
    """The belief after a round, and the parts of its `Walk`. Each trial is a Kalman update."""
    signal, noise, mean = hypotheses

    def belief(score: Array, mean: Array, variance: Array) -> tuple[Array, Array, Array]:
        best = jax.nn.one_hot(score.argmax(), len(score), dtype=score.dtype)
        weights = jax.nn.softmax(score) if bayesian else best
        centre = mean @ weights
        return weights, centre, jnp.maximum((variance + mean**2) @ weights - centre**2, 0)

    def trial(state: tuple[Array, ...], t: Array) -> tuple[tuple[Array, ...], tuple[Array, ...]]:
        gains, score, mean, variance = state
        _, centre, doubt = belief(score, mean, variance)
        i = jnp.argmax(greed * centre + jnp.sqrt(doubt) + push[t])
        told = ~jnp.isnan(feedback[t, i])
        column = lax.fori_loop(0, t, lambda j, rest: rest - gains[j] * gains[j, i], signal[i])
        precision = lax.rsqrt(jnp.maximum(column[i], 0) + noise[i])
        gain = told * column * precision
        surprise = told * (jnp.nan_to_num(feedback[t, i]) - mean[i]) * precision
        score += told * jnp.log(precision) - surprise**2 / 2
        state = gains.at[t].set(gain), score, mean + gain * surprise, variance - gain**2
        return state, (i, centre, jnp.sqrt(doubt))

    start: tuple[Array, ...] = (
        jnp.zeros((len(push), *noise.shape)),
        log_prior,
        mean,
        jnp.diagonal(signal).T,
    )
    end, seen = lax.scan(trial, start, jnp.arange(len(push)))
    return belief(*end[1:]), seen
