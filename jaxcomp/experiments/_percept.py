"""What the four families believe about a batch of displays, once they are fitted."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_softmax
from scipy.stats import norm

from jaxcomp._grammar.trees import Kernel
from jaxcomp._kernels.params import Params
from jaxcomp._result import Result
from jaxcomp.experiments._comparison import FAMILIES


@dataclass(frozen=True, eq=False, repr=False)
class Percept:
    """Each family's best member for each display. Families are in the order of `FAMILIES`.

    `result` is the search behind it, compositions first. `members` (batch, families) indexes its
    candidates. Every `x_new` is (m,) or (batch, m), and may end in NaN.
    """

    result: Result
    members: np.ndarray
    compositions: int
    baseline: float
    memory_noise: float

    @property
    def kernels(self) -> np.ndarray:
        """The name of each family's member: (batch, families)."""
        return np.array([str(kernel) for kernel in self.result.candidates])[self.members]

    @property
    def log_likelihood(self) -> np.ndarray:
        """The log marginal likelihood of each family's member: (batch, families)."""
        return np.take_along_axis(self.result.log_likelihood, self.members, 1)

    @property
    def log_posterior(self) -> np.ndarray:
        """Over the compositions, and so over their completions: (batch, compositions)."""
        return log_softmax(self.result.log_likelihood[:, : self.compositions], axis=1)

    def complete(self, x_new: ArrayLike) -> np.ndarray:
        """Each family's posterior mean: (batch, families, m)."""
        return self._families(x_new)[0]

    def complete_each(self, x_new: ArrayLike) -> np.ndarray:
        """Each composition's posterior mean: (batch, compositions, m)."""
        return self._candidates(x_new)[0][:, : self.compositions]

    def judge(self, x_new: ArrayLike, completions: ArrayLike) -> np.ndarray:
        """Each family's log posterior over `completions` (batch, k, m): (batch, families, k).

        A completion's likelihood is the product of the predictive densities of its points.
        """
        mean, variance = self._families(x_new)
        completions = np.asarray(completions, float)
        if completions.ndim != 3 or completions.shape[::2] != mean.shape[::2]:
            raise ValueError(
                f"completions must be ({len(mean)}, k, {mean.shape[2]}), not {completions.shape}."
            )
        density = norm.logpdf(completions[:, None], mean[:, :, None], variance[:, :, None] ** 0.5)
        return log_softmax(np.nansum(density, -1), axis=-1)

    def generalisation_error(self, x_new: ArrayLike, y_new: ArrayLike | None = None) -> np.ndarray:
        """Each family's mean squared error at `x_new`: (batch, families).

        Against `y_new` if that is given. Otherwise it is the error that the observer expects in
        the function's height, which takes nothing but the display.
        """
        if y_new is None:
            function_variance = self._of_members(self._candidates(x_new)[1])
            return np.nanmean(np.maximum(function_variance, np.finfo(float).tiny), -1)
        errors = self.complete(x_new) - np.asarray(y_new, float)[..., None, :]
        return np.nanmean(errors**2, -1)

    def disagreement(self, x_new: ArrayLike, families: Sequence[str] = FAMILIES) -> np.ndarray:
        """The standard deviation of the `families`' means at each input: (batch, m)."""
        if len(set(families)) < 2 or set(families) - set(FAMILIES):
            raise ValueError(f"Name two or more of {', '.join(FAMILIES)}, not {families!r}.")
        return self.complete(x_new)[:, [FAMILIES.index(name) for name in families]].std(1)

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
        """The kernel and the fitted parameters with which a family explains a display."""
        fit = self.result[row].candidate(self.result.candidates[self.members[row, family]])
        return fit.kernel, fit.params

    def _candidates(self, x_new: ArrayLike) -> list[np.ndarray]:
        """The mean, the function's variance and a remembered dot's: (batch, candidates, m)."""
        x_new = np.asarray(x_new, float)
        found = self.result.predict_each(np.nan_to_num(x_new))
        remembered = found.variance + self.memory_noise**2
        parts = found.mean + self.baseline, found.function_variance, remembered
        return [np.where(np.isnan(x_new)[..., None, :], np.nan, part) for part in parts]

    def _families(self, x_new: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        mean, _, variance = self._candidates(x_new)
        return self._of_members(mean), self._of_members(variance)

    def _of_members(self, values: np.ndarray) -> np.ndarray:
        return np.take_along_axis(values, self.members[..., None], 1)
