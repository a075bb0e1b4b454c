"""Whether two displays show one function or two."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit
from scipy.stats import norm


class Belief(NamedTuple):
    """Each family's posterior for a yes-or-no question, as (batch, families)."""

    log_odds: np.ndarray

    @property
    def probability(self) -> np.ndarray:
        """This saturates at 0 and 1 long before the log odds stop telling trials apart."""
        return expit(self.log_odds)


def log_odds_of_change(
    covariance: np.ndarray, noise_variance: float, first: np.ndarray, second: np.ndarray
) -> np.ndarray:
    """log m(first) + log m(second) − log m(first, second), for each pair of rows."""
    signal, basis = np.linalg.eigh(covariance)
    signal, first, second = signal.clip(0), first @ basis, second @ basis

    def density(y: np.ndarray, variance: np.ndarray | float) -> np.ndarray:
        return norm.logpdf(y, scale=np.sqrt(variance + noise_variance)).sum(-1)

    # For one function, (y₁ + y₂)/√2 has covariance 2K + s²I, and (y₁ − y₂)/√2 is noise alone.
    one = density((first + second) / 2**0.5, 2 * signal) + density((first - second) / 2**0.5, 0.0)
    return density(first, signal) + density(second, signal) - one
