"""A softmax of some features of the options, with lapses, whose weights differ between people.

People's weights, and the log odds of their lapses, are jointly normal. Each person's are found by
Fisher scoring, and the population's by empirical Bayes with Laplace's approximation.
"""

import numpy as np
from scipy.special import expit, softmax

_STEPS = 20
_LAPSE = -3.0  # The log odds that are expected beforehand,
_DOUBT = 2.0  # and their standard deviation. A weight's is about 0, with this one:
_WIDE = 30.0


def held_out(
    features: np.ndarray, chosen: np.ndarray, person: np.ndarray, train: np.ndarray
) -> np.ndarray:
    """Each choice's log likelihood under a fit to the other folds of `train` (folds, trials).

    `features` is (trials, options, features), and people are numbered from 0.
    """
    found = np.empty(len(chosen))
    for used in train:
        own = fit(features[used], chosen[used], person[used], person.max() + 1)
        chances = _chances(features[~used], own[person[~used]])[0]
        found[~used] = np.log(chances[np.arange(len(chances)), chosen[~used]])
    return found


def fit(features: np.ndarray, chosen: np.ndarray, person: np.ndarray, people: int) -> np.ndarray:
    """Each person's weights, and then the log odds of a lapse: (people, features + 1)."""
    count = features.shape[-1]
    expected, sds = np.append(np.zeros(count), _LAPSE), np.append(np.full(count, _WIDE), _DOUBT)
    own, between, vague = np.tile(expected, (people, 1)), np.diag(sds**2) / 4, np.diag(sds**-2)
    for _ in range(_STEPS):
        slope, information = np.zeros(own.shape), np.zeros((*own.shape, count + 1))
        for total, each in zip(
            (slope, information), _derivatives(features, chosen, own[person]), strict=True
        ):
            np.add.at(total, person, each)
        pull = slope[..., None] + information @ own[..., None]
        precision = np.linalg.inv(between)
        doubt = np.linalg.inv(information + precision)
        # The population's mean, with each person integrated out.
        told = people * precision - precision @ doubt.sum(0) @ precision + vague
        mean = np.linalg.solve(told, precision @ (doubt @ pull).sum(0)[:, 0] + vague @ expected)
        step = (doubt @ (pull + (precision @ mean)[:, None]))[..., 0] - own
        longest = np.append(np.ones(count), 0) * abs(own) / 2 + 1
        own = own + step / np.maximum(abs(step / longest).max(1, keepdims=True), 1)
        gaps = own - own.mean(0)
        between = (gaps.T @ gaps + doubt.sum(0) + np.eye(count + 1) / 4) / (people + 1)
    return own


def _chances(features: np.ndarray, own: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Of each option, then the same for one who attends, and the rate of lapses."""
    attentive, lapse = softmax((features @ own[:, :-1, None])[..., 0], 1), expit(own[:, -1:])
    return (1 - lapse) * attentive + lapse / features.shape[1], attentive, lapse


def _derivatives(
    features: np.ndarray, chosen: np.ndarray, own: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each trial's slope of the log likelihood, and its Fisher information."""
    chances, attentive, lapse = _chances(features, own)
    by_weights = ((1 - lapse) * attentive)[..., None] * (features - attentive[:, None] @ features)
    by_lapse = lapse * (1 - lapse) * (1 / features.shape[1] - attentive)
    changes = np.concatenate([by_weights, by_lapse[..., None]], -1)
    slopes = changes / chances[..., None]
    return slopes[np.arange(len(chosen)), chosen], slopes.mT @ changes
