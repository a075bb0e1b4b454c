"""A number with its interval, over all the candidates by weight."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxcomp._analysis.forecast import mixture_quantile, tails
from jaxcomp._records.fits import Fits

LEVEL = 0.95
_LEAST = 1e-3  # The weight that a candidate needs in order to be asked.


class Size(NamedTuple):
    value: float
    low: float
    high: float

    @classmethod
    def over(cls, normals: ArrayLike, weights: ArrayLike) -> "Size":
        """The median and the 95% interval of a mixture of (mean, standard deviation) pairs."""
        means, sds = np.transpose(normals)[..., None]
        return cls(*quantiles(means, sds, weights)[:, 0].tolist())

    @property
    def clear(self) -> bool:
        """Whether its sign is known."""
        return self.low > 0 or self.high < 0

    def mapped(self, function: Callable[[np.ndarray], np.ndarray]) -> "Size":
        """Through a monotonic function."""
        value, *ends = function(np.array(self)).tolist()
        return Size(value, *sorted(ends))


def quantiles(means: np.ndarray, sds: np.ndarray, weights: ArrayLike) -> np.ndarray:
    """The same for parts (parts, m), as (3, m)."""
    parts = means[None], sds[None], np.array([weights])
    return np.concatenate([mixture_quantile(*parts, p) for p in (0.5, *tails(LEVEL))])


def likely(fits: Fits) -> dict[int, float]:
    """The weight of each slot of a single series that has enough, best first."""
    weights = fits.weights[0]
    return {slot: float(weights[slot]) for slot in fits.ranked(0) if weights[slot] > _LEAST}
