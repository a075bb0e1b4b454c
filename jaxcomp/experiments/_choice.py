"""Rules that turn an observer's beliefs into choices. Beliefs are logarithms throughout."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax

Seed = int | np.random.Generator


def luce(log_belief: ArrayLike, lapse: float = 0.0) -> np.ndarray:
    """The probability of choosing each option on the last axis, in proportion to belief.

    On a share `lapse` of the trials the choice is made at random.

    Returns:
        Probabilities in the shape of `log_belief`, which sum to 1 along the last axis.

    Examples:
        >>> ex.luce(np.log([3, 1]), lapse=0.2)
        array([0.7, 0.3])
    """
    if not 0 <= lapse <= 1:
        raise ValueError(f"A lapse rate is a share of trials, from 0 to 1, not {lapse}.")
    belief = softmax(np.asarray(log_belief, float), axis=-1)
    return (1 - lapse) * belief + lapse / belief.shape[-1]


def barker(log_new: ArrayLike, log_current: ArrayLike, lapse: float = 0.0) -> np.ndarray:
    """The probability of accepting the new option: p(new) / (p(new) + p(current)).

    Returns:
        Probabilities in the shape to which the two beliefs broadcast.

    Examples:
        >>> ex.barker(np.log([1, 3]), np.log(1))
        array([0.5 , 0.75])
    """
    return luce(np.stack(np.broadcast_arrays(log_new, log_current), -1), lapse)[..., 0]


def choose(probability: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw one option from each distribution on the last axis."""
    return rng.multinomial(1, probability).argmax(-1)


class Chain(NamedTuple):
    """The options on each trial of a chain, as indices of shape (..., trials)."""

    current: np.ndarray
    proposed: np.ndarray
    chosen: np.ndarray


def barker_chain(log_belief: ArrayLike, trials: int, lapse: float = 0.0, seed: Seed = 0) -> Chain:
    """Markov chain Monte Carlo with people: one chain for each row of `log_belief` (..., options).

    A chain starts anywhere. Each trial sets the current option against one drawn uniformly.
    Without lapses, the chosen options converge to the belief.

    Returns:
        The `current`, `proposed` and `chosen` option of each trial, as indices (..., trials).

    Examples:
        >>> print(ex.barker_chain(np.log([1, 4]), trials=5000).chosen.mean().round(1))
        0.8
    """
    rng = np.random.default_rng(seed)
    belief = np.asarray(log_belief, float)
    states = rng.integers(belief.shape[-1], size=(*belief.shape[:-1], trials + 1))
    proposed = states[..., 1:].copy()
    for t in range(trials):
        pair = np.take_along_axis(belief, states[..., t : t + 2], -1)
        accept = rng.random(belief.shape[:-1]) < barker(pair[..., 1], pair[..., 0], lapse)
        states[..., t + 1] = np.where(accept, proposed[..., t], states[..., t])
    return Chain(states[..., :-1], proposed, states[..., 1:])
