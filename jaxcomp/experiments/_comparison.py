"""Comparing the families on responses.

Each response model gives the log likelihood of every trial under every family, as (trials,
families). Its few parameters are fitted to all participants together, once for each family. All
families get the same parameters, so their likelihoods compare with no penalty.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import log_expit, softmax

from jaxcomp.experiments._statistics import half_width, regress, share_interval

FAMILIES = ("compositional", "spectral", "rbf", "linear")
"""The families of observers, in the order of every axis of families.

Examples:
    >>> ex.FAMILIES
    ('compositional', 'spectral', 'rbf', 'linear')
"""


_EXPONENTS = np.logspace(-4, 1, 16)


def choice_likelihood(log_belief: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """Luce's rule on `log_belief` (trials, families, options), with an exponent and a lapse."""
    chance = 1 / log_belief.shape[-1]
    belief = softmax(np.multiply.outer(_EXPONENTS, log_belief), axis=-1)
    p = np.take_along_axis(belief, chosen[None, :, None, None], -1)[..., 0]
    # The likelihood is concave in the lapse rate, so bisection on its slope finds the top.
    lapse = np.full_like(p[:, :1], 0.5)
    for step in 0.5 ** np.arange(2, 12):
        slope = np.sum((chance - p) / (p + lapse * (chance - p)), axis=1, keepdims=True)
        lapse += step * np.sign(slope)
    likelihood = np.log(p + lapse * (chance - p))
    return np.take_along_axis(likelihood, likelihood.sum(1).argmax(0)[None, None], 0)[0]


def yes_no_likelihood(evidence: np.ndarray, yes: np.ndarray) -> np.ndarray:
    """A logistic regression on each family's `evidence`, whose slope may not be negative."""
    likelihood = np.zeros_like(evidence)  # What a family that separates the responses attains.
    for family, column in enumerate(evidence.T):
        rises = np.ptp(column) > 0 and np.dot(column - column.mean(), yes - yes.mean()) > 0
        terms = ["evidence"] if rises else []
        fit = regress(pd.DataFrame({"yes": yes, "evidence": column}), "yes", terms, logistic=True)
        if fit["estimate"].notna().any():
            log_odds = np.polyval(fit["estimate"].fillna(0)[::-1], column)
            likelihood[:, family] = log_expit(np.where(yes, log_odds, -log_odds))
    return likelihood


def rating_likelihood(signal: np.ndarray, rating: np.ndarray, rater: np.ndarray) -> np.ndarray:
    """A rising line from each family's `signal` to the ratings, with a level for each rater."""
    table = pd.DataFrame(np.column_stack([rating, signal]))
    centred = (table - table.groupby(rater).transform("mean")).to_numpy()
    y, x = centred[:, :1], centred[:, 1:]
    slope = np.maximum((x * y).sum(0), 0) / np.maximum((x * x).sum(0), np.finfo(float).tiny)
    squares = (y - slope * x) ** 2
    variance = np.maximum(squares.mean(0), np.finfo(float).tiny)
    return -0.5 * (squares / variance + np.log(2 * np.pi * variance))


def distance_likelihood(distance: np.ndarray) -> np.ndarray:
    """Laplace errors: families rank by mean distance, and one wild response cannot decide."""
    scale = np.maximum(distance.mean(0), np.finfo(float).tiny)
    return -distance / scale - np.log(2 * scale)


@dataclass(frozen=True, eq=False)
class Comparison:
    """How well each family explains the responses.

    A family's `lead` is its log likelihood per trial less that of the best other family, so only
    the winner's is positive; `lower` and `upper` are its 95% interval. In `overall` that is taken
    over participants, and in `participants` over one person's trials. `share` is the share of
    participants whom the family explains best, also with its interval.
    """

    overall: pd.DataFrame
    participants: pd.DataFrame

    @property
    def winner(self) -> str:
        """The family that explains the average participant best."""
        return str(self.overall["family"].iloc[0])

    @property
    def decisive(self) -> bool:
        """Whether the interval of the winner's lead lies above zero."""
        return bool(self.overall["lower"].iloc[0] > 0)


def compare(likelihood: np.ndarray, participant: np.ndarray) -> Comparison:
    """Summarise (trials, families) log likelihoods, for each participant and overall."""
    person, names = pd.factorize(participant)
    grouped = pd.DataFrame(likelihood).groupby(person)
    mean, count = grouped.mean().to_numpy(), np.bincount(person)[:, None]
    rival = np.take_along_axis(likelihood, _rivals(mean)[person], 1)
    leads = pd.DataFrame(likelihood - rival).groupby(person)
    lead, width = leads.mean().to_numpy(), half_width(leads.std(), count)
    participants = pd.DataFrame(
        {
            "participant": np.repeat(names, len(FAMILIES)),
            "family": np.tile(FAMILIES, len(names)),
            "trials": np.repeat(count, len(FAMILIES)),
            "log_likelihood": (mean * count).ravel(),
            **_with_interval(lead.ravel(), width.ravel()),
        }
    )
    each = pd.DataFrame(mean - mean[:, _rivals(mean.mean(0))])
    wins = (lead > 0).sum(0)
    low, high = np.transpose([share_interval(int(won), len(names)) for won in wins])
    overall = pd.DataFrame(
        {
            "family": FAMILIES,
            "log_likelihood": likelihood.sum(0),
            **_with_interval(each.mean().to_numpy(), half_width(each.std(), len(names))),
            "share": wins / len(names),
            "share_lower": low,
            "share_upper": high,
        }
    )
    return Comparison(overall.sort_values("lead", ascending=False, ignore_index=True), participants)


def _rivals(score: np.ndarray) -> np.ndarray:
    """For each family on the last axis, the best of the others."""
    return np.where(np.eye(len(FAMILIES), dtype=bool), -np.inf, score[..., None, :]).argmax(-1)


def _with_interval(lead: np.ndarray, width: np.ndarray) -> dict[str, np.ndarray]:
    return {"lead": lead, "lower": lead - width, "upper": lead + width}
