"""Comparing the families and the null models on responses that they were not fitted to.

Each response model gives the log likelihood of every trial under every model, as (trials, models).
Its few parameters are fitted to the other folds, once for each model. `train` is (folds, trials):
each trial is held out of one fold, and is scored there.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit, log_expit, logsumexp

from jaxcomp.experiments._statistics import half_width, wilson

_EXPONENTS = np.logspace(-4, 1, 16)
_FOLDS = 4
_TINY = np.finfo(float).tiny


def folds(participant: pd.Series) -> np.ndarray:
    """Participants are dealt into folds in order of name. With too few of them, trials are."""
    person, names = pd.factorize(participant.astype(str), sort=True)
    fold = (person if len(names) >= _FOLDS else np.arange(len(person))) % _FOLDS
    return np.unique(fold)[:, None] != fold


def choice_likelihood(log_belief: np.ndarray, chosen: np.ndarray, train: np.ndarray) -> np.ndarray:
    """Luce's rule on `log_belief` (trials, models, options), with an exponent and a lapse."""
    chance, own = 1 / log_belief.shape[-1], log_belief[np.arange(len(chosen)), :, chosen]
    p = np.exp([power * own - logsumexp(power * log_belief, axis=-1) for power in _EXPONENTS])
    lapse = np.geomspace(0.005, 1, 24)
    fits = np.array([train @ np.log(p + rate * (chance - p)) for rate in lapse])
    best = fits.reshape(-1, *fits.shape[2:]).argmax(0)[_own(train)]
    rate, power = np.unravel_index(best, fits.shape[:2])
    p = np.take_along_axis(p, power[None], 0)[0]
    return np.log(p + lapse[rate] * (chance - p))


def yes_no_likelihood(evidence: np.ndarray, yes: np.ndarray, train: np.ndarray) -> np.ndarray:
    """A logistic regression on each model's `evidence`, whose slope may not be negative.

    A weak ridge keeps it finite where a model separates the responses.
    """
    scaled = (evidence - evidence.mean(0)) / np.maximum(evidence.std(0), 1e-12)
    terms, ridge = np.stack(np.broadcast_arrays(1.0, scaled.T), -1), 0.1 * np.eye(2)
    weights = np.zeros((len(train), len(terms), 2, 1))  # (folds, models, terms, 1)
    for _ in range(12):  # Newton's method, on all folds and models at once.
        p, used = expit(terms @ weights), train[:, None, :, None]
        slope = terms.mT @ (used * (yes[:, None] - p)) - ridge @ weights
        weights += np.linalg.solve(terms.mT @ (used * p * (1 - p) * terms) + ridge, slope)
    level = np.log((train @ yes + 0.5) / (train @ ~yes + 0.5))[:, None, None]
    log_odds = np.where(weights[:, :, 1] > 0, (terms @ weights)[..., 0], level)
    return log_expit(np.where(yes, 1, -1)[:, None] * log_odds[_own(train), :, range(len(yes))])


def rating_likelihood(
    signal: np.ndarray, rating: np.ndarray, rater: np.ndarray, train: np.ndarray
) -> np.ndarray:
    """A rising line from each model's `signal` to the ratings, about each rater's own mean."""
    table = pd.DataFrame(np.column_stack([rating, signal]))
    centred = (table - table.groupby(rater).transform("mean")).to_numpy()
    y, x = centred[:, :1], centred[:, 1:]
    xy, xx, yy = (_mean(product, train) for product in (x * y, x * x, y * y))
    slope = np.maximum(xy, 0) / np.maximum(xx, _TINY)
    variance = np.maximum(yy - slope * xy, 1e-12 * yy + _TINY)
    return -0.5 * ((y - slope * x) ** 2 / variance + np.log(2 * np.pi * variance))


def distance_likelihood(distance: np.ndarray, train: np.ndarray) -> np.ndarray:
    """Laplace errors: models rank by mean distance, and one wild response cannot decide."""
    scale = np.maximum(_mean(distance, train), 1e-12 * distance.mean(0) + _TINY)
    return -distance / scale - np.log(2 * scale)


def _own(train: np.ndarray) -> np.ndarray:
    """The fold that each trial is held out of."""
    return train.argmin(0)


def _mean(values: np.ndarray, train: np.ndarray) -> np.ndarray:
    """For each trial, the mean over the other folds. A fold that is alone has only itself."""
    used = train | ~train.any(1, keepdims=True)
    return (used @ values / used.sum(1, keepdims=True))[_own(train)]


@dataclass(frozen=True, eq=False)
class Comparison:
    """How well each family, and each null model, predicts responses that were held out.

    A model's `lead` is its log likelihood per trial less that of the best other model, so only
    the winner's is positive; `lower` and `upper` are its 95% interval. In `overall` that is taken
    over participants, and in `participants` over one person's trials. `share` is the share of
    participants whom the model predicts best, also with its interval. For choices among options,
    `pseudo_r2` is 1 less the model's log likelihood over that of chance.
    """

    overall: pd.DataFrame
    participants: pd.DataFrame

    @property
    def winner(self) -> str:
        """The family or null model that predicts the average participant best."""
        return str(self.overall["family"].iloc[0])

    @property
    def decisive(self) -> bool:
        """Whether the interval of the winner's lead lies above zero."""
        return bool(self.overall["lower"].iloc[0] > 0)


def compare(
    likelihood: np.ndarray, participant: np.ndarray, models: Sequence[str], options: int = 0
) -> Comparison:
    """Summarise (trials, models) log likelihoods, of choices among so many `options` if any."""
    person, names = pd.factorize(participant)
    grouped = pd.DataFrame(likelihood).groupby(person)
    mean, count = grouped.mean().to_numpy(), np.bincount(person)[:, None]
    rival = np.take_along_axis(likelihood, _rivals(mean)[person], 1)
    leads = pd.DataFrame(likelihood - rival).groupby(person)
    lead, width = leads.mean().to_numpy(), half_width(leads.std(), count)
    participants = pd.DataFrame(
        {
            "participant": np.repeat(names, len(models)),
            "family": np.tile(models, len(names)),
            "trials": np.repeat(count, len(models)),
            "log_likelihood": (mean * count).ravel(),
            **_with_interval(lead.ravel(), width.ravel()),
        }
    )
    each = pd.DataFrame(mean - mean[:, _rivals(mean.mean(0))])
    wins = (lead > 0).sum(0)
    low, high = wilson(np.asarray(wins) / len(names), len(names))
    overall = pd.DataFrame(
        {
            "family": models,
            "log_likelihood": likelihood.sum(0),
            **_with_interval(each.mean().to_numpy(), half_width(each.std(), len(names))),
            "share": wins / len(names),
            "share_lower": low,
            "share_upper": high,
        }
    )
    if options > 1:
        overall["pseudo_r2"] = 1 + likelihood.mean(0) / np.log(options)
    return Comparison(overall.sort_values("lead", ascending=False, ignore_index=True), participants)


def _rivals(score: np.ndarray) -> np.ndarray:
    """For each model on the last axis, the best of the others."""
    return np.where(np.eye(score.shape[-1], dtype=bool), -np.inf, score[..., None, :]).argmax(-1)


def _with_interval(lead: np.ndarray, width: np.ndarray) -> dict[str, np.ndarray]:
    return {"lead": lead, "lower": lead - width, "upper": lead + width}
