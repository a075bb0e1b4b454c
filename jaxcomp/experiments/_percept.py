"""What the families believe about a batch of displays."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_softmax
from scipy.stats import norm

from jaxcomp import Kernel, Params, Result
from jaxcomp.experiments._families import FAMILIES, Families, mixture


@dataclass(frozen=True, eq=False, repr=False)
class Percept:
    """Each family's belief about each display. Families are in the order of `names`.

    A Bayesian family averages over its trees, and otherwise its likeliest tree stands for it.
    Every `x_new` is (m,) or (batch, m), and may end in NaN.
    """

    bayesian: bool
    compositions: int
    baseline: float
    memory_noise: float
    result: Result  # the search of the displays, with the compositions first
    _families: Families

    @property
    def names(self) -> tuple[str, ...]:
        """`FAMILIES`, then your own."""
        return self._families.names

    @property
    def _score(self) -> np.ndarray:
        return self.result.log_evidence if self.bayesian else self.result.log_likelihood

    @property
    def members(self) -> np.ndarray:
        """Each family's likeliest tree, among the candidates of `result`: (batch, families)."""
        return self._families.scores(self._score, self.bayesian).argmax(-1)

    @property
    def kernels(self) -> np.ndarray:
        """The names of those trees: (batch, families)."""
        return np.array([str(tree) for tree in self._families.trees])[self.members]

    @property
    def log_likelihood(self) -> np.ndarray:
        """Each family's log evidence, or its best tree's log likelihood: (batch, families)."""
        return self._families.total(self._score, self.bayesian)

    @property
    def log_posterior(self) -> np.ndarray:
        """Over the compositions, and so over their completions: (batch, compositions)."""
        scores = self._families.scores(self._score, self.bayesian)
        return log_softmax(scores[:, 0, : self.compositions], axis=1)

    def complete(self, x_new: ArrayLike) -> np.ndarray:
        """Each family's posterior mean: (batch, families, m)."""
        return self._moments(x_new)[0]

    def complete_each(self, x_new: ArrayLike) -> np.ndarray:
        """Each composition's posterior mean: (batch, compositions, m)."""
        return self._trees(x_new)[0][:, : self.compositions] + self.baseline

    def judge(self, x_new: ArrayLike, completions: ArrayLike) -> np.ndarray:
        """Each family's log posterior over `completions` (batch, k, m): (batch, families, k).

        A completion's likelihood is the product of the predictive densities of its points.
        """
        mean, _, variance = self._moments(x_new)
        completions = np.asarray(completions, float)
        if completions.ndim != 3 or completions.shape[::2] != mean.shape[::2]:
            raise ValueError(
                f"completions must be ({len(mean)}, k, {mean.shape[2]}), not {completions.shape}."
            )
        return favour(completions, mean, variance)

    def generalisation_error(self, x_new: ArrayLike, y_new: ArrayLike | None = None) -> np.ndarray:
        """Each family's mean squared error at `x_new`: (batch, families).

        Against `y_new` if that is given. Otherwise it is the error that the observer expects in
        the function's height, which takes nothing but the display.
        """
        mean, function_variance, _ = self._moments(x_new)
        if y_new is None:
            return np.nanmean(np.maximum(function_variance, np.finfo(float).tiny), -1)
        return np.nanmean((mean - np.asarray(y_new, float)[..., None, :]) ** 2, -1)

    def disagreement(self, x_new: ArrayLike, families: Sequence[str] = FAMILIES) -> np.ndarray:
        """The standard deviation of the `families`' means at each input: (batch, m)."""
        if len(set(families)) < 2 or set(families) - set(self.names):
            raise ValueError(f"Name two or more of {', '.join(self.names)}, not {families!r}.")
        return self.complete(x_new)[:, [self.names.index(name) for name in families]].std(1)

    def next_input(self, x_new: ArrayLike, families: Sequence[str] = FAMILIES) -> np.ndarray:
        """For each display, the one of `x_new` at which the `families` disagree most."""
        apart = self.disagreement(x_new, families)
        return np.broadcast_to(x_new, apart.shape)[range(len(apart)), np.nanargmax(apart, 1)]

    def most_diagnostic(
        self, x_new: ArrayLike, count: int, families: Sequence[str] = FAMILIES
    ) -> np.ndarray:
        """The rows of the `count` displays on whose completion the `families` disagree most."""
        return np.argsort(-np.nanmean(self.disagreement(x_new, families) ** 2, 1))[:count]

    def member(self, row: int, family: int) -> tuple[Kernel, Params]:
        """A family's likeliest kernel for a display, and its fitted parameters."""
        fit = self.result[row].candidate(self._families.trees[self.members[row, family]])
        return fit.kernel, fit.params

    def _trees(self, x_new: ArrayLike) -> list[np.ndarray]:
        x_new = np.atleast_1d(np.asarray(x_new, float))
        if x_new.shape[:-1] not in ((), (len(self._score),)):
            raise ValueError(f"x_new must be (m,) or ({len(self._score)}, m), not {x_new.shape}.")
        x_new = np.broadcast_to(x_new, (len(self._score), x_new.shape[-1]))
        each = self.result.predict_each(np.nan_to_num(x_new))
        parts = np.nan_to_num([each.mean, each.function_variance, each.variance])  # Of failed fits.
        return [np.where(np.isnan(x_new)[:, None], np.nan, part) for part in parts]

    def _moments(self, x_new: ArrayLike) -> list[np.ndarray]:
        weights = self._families.weights(self._score, self.bayesian)
        mean, *variances = mixture(weights, *self._trees(x_new))
        return [mean + self.baseline, *variances]


def favour(curves: np.ndarray, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """The log posterior (batch, models, k) over curves (batch, k, m), of (batch, models, m)."""
    density = norm.logpdf(curves[:, None], mean[:, :, None], variance[:, :, None] ** 0.5)
    return log_softmax(np.nansum(density, -1), axis=-1)
