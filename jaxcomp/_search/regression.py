"""Which drivers matter, and how: their coefficients integrated out under one fit's covariance."""

from typing import NamedTuple

import numpy as np

from jaxcomp._data.design import NONE, STRAIGHT, Design

_PRIOR = {1: [1.0], 2: [0.5, 0.5], 4: [0.5, 0.3, 0.1, 0.1]}  # Of a driver's forms, by their number.
_MARGIN = 7.0  # Nats behind the best, up to which a choice of forms has its neighbours tried.
_EXPANDED = 24


class Included(NamedTuple):
    """The posterior of one driver's coefficients, given that it matters."""

    log_probability: float  # that it does
    curved: float  # the probability that it does, and is curved
    mean: np.ndarray
    covariance: np.ndarray


class Regression(NamedTuple):
    """The posterior over the choices of a form for each driver."""

    drivers: list[Included]
    mean: np.ndarray  # (p,): of the coefficients
    covariance: np.ndarray  # (p, p)
    gain: float  # the log evidence, less the log likelihood at the coefficients that were removed


def regress(gram: np.ndarray, removed: np.ndarray, design: Design, sd: float, n: int) -> Regression:
    """From `Joint.gram` of y less the columns times `removed`. `sd` is that of y.

    The overall scale of the covariance is profiled, since it was fitted with the drivers removed.
    """
    from scipy.special import logsumexp  # Slow to import, and a plain search does without it.

    left, products = max(gram[0, 0], 1e-9 * n), gram[1:, 1:]
    pulls = gram[0, 1:] + products @ removed
    whole = left + removed @ (gram[0, 1:] + pulls)
    forms = [design.forms(i) for i in range(len(design.drivers))]
    odds = [np.log(_PRIOR[len(own)]) for own in forms]

    def solve(choice: tuple[int, ...]) -> tuple[float, np.ndarray, np.ndarray]:
        prior = sd * np.concatenate([own[k] for own, k in zip(forms, choice, strict=True)])
        scales = prior * prior[:, None]
        precision = products * scales + np.eye(len(prior))
        inverse = np.linalg.inv(precision)
        mean = inverse * scales @ pulls
        rest = max(whole - pulls @ mean, 1e-3 * left)
        score = -0.5 * (np.linalg.slogdet(precision)[1] + n * np.log(rest / left))
        # The noise was fitted as if the coefficients were known.
        spare = max(n - (len(prior) - np.trace(inverse)) - 2, 1)
        score += sum(own[k] for own, k in zip(odds, choice, strict=True))
        return score, mean, inverse * scales * max(rest, n) / spare

    first = tuple(min(STRAIGHT, len(own) - 1) for own in forms)
    tried, expanded = {first: solve(first)}, set[tuple[int, ...]]()
    while len(expanded) < _EXPANDED and (waiting := tried.keys() - expanded):
        choice = max(sorted(waiting), key=lambda own: tried[own][0])
        if tried[choice][0] < max(score for score, _, _ in tried.values()) - _MARGIN:
            break
        expanded.add(choice)
        for i, own in enumerate(forms):
            near = {(*choice[:i], k, *choice[i + 1 :]) for k in range(NONE, len(own))}
            tried |= {other: solve(other) for other in sorted(near - tried.keys())}
    scores, means, covariances = map(np.array, zip(*tried.values(), strict=True))
    total, drivers = float(logsumexp(scores)), []
    for form, place in zip(np.transpose(list(tried)), design.places, strict=True):
        on, curved = form != NONE, np.exp(scores[form > STRAIGHT] - total).sum()
        share = float(logsumexp(scores[on])) - total if on.any() else -np.inf
        on |= not on.any()
        moments = pooled(scores[on], means[on, place], covariances[on, place, place])
        drivers.append(Included(share, float(curved), *moments))
    return Regression(drivers, *pooled(scores, means, covariances), total)


def pooled(
    scores: np.ndarray, means: np.ndarray, covariances: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the covariance of a mixture, whose weights are the softmax of the scores."""
    weights = np.exp(scores - scores.max())
    mean = (weights := weights / weights.sum()) @ means
    return mean, np.tensordot(weights, covariances, 1) + (means - mean).T * weights @ (means - mean)
