"""The four families of observers, and the tasks that they can do."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import logsumexp

from jaxcomp._api import search
from jaxcomp._grammar.trees import Kernel
from jaxcomp._kernels.base import COMPOSITIONS, LIN, RBF, SPECTRAL_MIXTURES
from jaxcomp.experiments._comparison import FAMILIES
from jaxcomp.experiments._memory import Belief, log_odds_of_change
from jaxcomp.experiments._percept import Percept
from jaxcomp.experiments._prior import covariance
from jaxcomp.experiments._stimuli import as_batch


@dataclass
class Tally:
    """How many kernels have been fitted to how many displays."""

    fits: int = 0


@dataclass(frozen=True)
class Observers:
    """The compositional, spectral, RBF and linear observers, all at once.

    Each family is represented by its member with the highest log marginal likelihood. Heights
    are taken about `baseline`, and are never centred or scaled. `memory_noise` is a standard
    deviation in the units of y, and the floor of the noise that observers fit.

    Examples:
        >>> few = ex.Observers(compositions=[LIN, PER], mixtures=[jc.SM(1)], effort="low")
        >>> few.fit(stimuli.x, stimuli.y).complete([10.0, 10.5, 11.0]).shape
        (2, 4, 3)
    """

    memory_noise: float = 0.05
    baseline: float = 0.0
    compositions: Sequence[Kernel] = COMPOSITIONS
    mixtures: Sequence[Kernel] = SPECTRAL_MIXTURES
    effort: str = "default"
    progress: bool | None = False
    tally: Tally = field(default_factory=Tally, compare=False, repr=False)

    def __post_init__(self) -> None:
        if not 0 <= self.memory_noise < np.inf or not np.isfinite(self.baseline):
            raise ValueError(
                "The memory noise must be 0 or more, and the baseline finite; "
                f"they are {self.memory_noise} and {self.baseline}."
            )

    def fit(self, x: ArrayLike, y: ArrayLike) -> Percept:
        """Fit every family to each display, with `y` (batch, n) and `x` (n,) or (batch, n).

        NaN in `y` is a dot that is not shown. Equal displays are fitted once.

        Returns:
            A `Percept`, which holds each family's best member for each display.

        Examples:
            >>> print(observers.fit(stimuli.x, stimuli.y).kernels[1])
            ['PER' 'SM(1)' 'RBF' 'LIN']
        """
        x, y = as_batch(x, y)
        hidden = np.isnan(y)
        if hidden.all(1).any():
            raise ValueError(f"Display {hidden.all(1).argmax()} has no dots. Leave it out.")
        first, copy = _distinct(np.hstack([np.where(hidden, np.nan, x), y]))
        # The engine wants an x for a missing point too, and does not look at it.
        x = np.where(hidden & np.isnan(x), np.nanmax(x, 1, keepdims=True), x)
        families = [self.compositions, self.mixtures, [RBF], [LIN]]
        candidates = list(dict.fromkeys(kernel for family in families for kernel in family))
        result = search(
            x[first],
            y[first] - self.baseline,
            candidates=candidates,
            criterion="lml",
            center=False,
            y_error=np.full(y[first].shape, self.memory_noise) if self.memory_noise else None,
            effort=self.effort,
            progress=self.progress,
        )[copy]
        self.tally.fits += len(first) * len(candidates)
        belongs = np.array([[kernel in family for kernel in candidates] for family in families])
        members = np.where(belongs, result.log_likelihood[:, None], -np.inf).argmax(-1)
        count = len(set(self.compositions))
        return Percept(result, members, count, self.baseline, self.memory_noise)

    def predict_trials(self, x: ArrayLike, y: ArrayLike) -> np.ndarray:
        """Each family's prediction of every y from those before it: (batch, families, n).

        Every prefix of every block is refitted, in one masked batch. With nothing to go on, the
        prediction is the baseline.

        Returns:
            Predictions in the units of y, and NaN where x is.

        Examples:
            >>> observers.predict_trials(stimuli.x, stimuli.y).shape
            (2, 4, 20)
        """
        x, y = as_batch(x, y)
        before = np.where(np.tri(y.shape[1], k=-1, dtype=bool), y[:, None], np.nan)
        asked = ~np.isnan(x)
        block, trial = np.nonzero(asked & ~np.isnan(before).all(-1))
        predictions = np.where(asked, self.baseline, np.nan)[:, None].repeat(len(FAMILIES), 1)
        if len(block):
            percept = self.fit(x[block, :-1], before[block, trial, :-1])
            predictions[block, :, trial] = percept.complete(x[block, trial, None])[..., 0]
        return predictions

    def change(
        self, x: ArrayLike, first: ArrayLike, second: ArrayLike, refit: bool = False
    ) -> Belief:
        """The posterior that two displays (batch, n) at the same `x` (n,) show two functions.

        The structure and parameters that fit `first`, the remembered display, serve in all three
        marginal likelihoods. With `refit`, each of the three has a fit of its own.

        Returns:
            Its `log_odds` and `probability`, each (batch, families).

        Examples:
            >>> belief = observers.change(stimuli.x[0], stimuli.y, stimuli.y[[0, 0]])
            >>> belief.probability[:, 0].round()
            array([0., 1.])
        """
        x, first, second = np.asarray(x, float), as_batch(x, first)[1], as_batch(x, second)[1]
        if x.ndim != 1 or first.shape != second.shape or not np.isfinite([first, second]).all():
            raise ValueError("The displays must be of one shape, with a dot at every x of (n,).")
        if not self.memory_noise:
            raise ValueError("Without memory noise, any difference is a change. Set it above 0.")
        if refit:
            alone = self.fit(x, np.vstack([first, second])).log_likelihood
            joint = self.fit(np.tile(x, 2), np.hstack([first, second])).log_likelihood
            return Belief(alone[: len(first)] + alone[len(first) :] - joint)
        remembered, copy = _distinct(first)
        percept = self.fit(x, first[remembered])
        log_odds = np.empty((len(first), len(FAMILIES)))
        for row, family in np.ndindex(percept.members.shape):
            kernel, params = percept.member(row, family)
            log_odds[copy == row, family] = log_odds_of_change(
                covariance(kernel, params, x),
                params.noise_variance + self.memory_noise**2,
                first[copy == row] - self.baseline,
                second[copy == row] - self.baseline,
            )
        return Belief(log_odds)

    def recognise(
        self, x: ArrayLike, studied: ArrayLike, probe: ArrayLike, refit: bool = False
    ) -> Belief:
        """The posterior that `probe` (batch, n) is one of the `studied` (batch, items, n).

        The odds are the mean, over the items, of the odds against a change from item to probe.
        Fill smaller sets up with items that are all NaN.

        Returns:
            Its `log_odds` and `probability`, each (batch, families).

        Examples:
            >>> belief = observers.recognise(stimuli.x[0], [stimuli.y], probe=stimuli.y[1])
            >>> belief.probability[:, 0].round()
            array([1.])
        """
        studied, probe = np.asarray(studied, float), as_batch(x, probe)[1]
        if studied.ndim != 3 or studied.shape[::2] != probe.shape:
            raise ValueError(
                f"studied must be ({len(probe)}, items, {probe.shape[1]}), not {studied.shape}."
            )
        present = ~np.isnan(studied).all(-1)
        if not present.any(1).all():
            raise ValueError(f"Trial {present.any(1).argmin()} has no studied item.")
        same = np.full((*present.shape, len(FAMILIES)), -np.inf)
        pairs = studied[present], probe[np.nonzero(present)[0]]
        same[present] = -self.change(x, *pairs, refit).log_odds
        return Belief(logsumexp(same, axis=1) - np.log(present.sum(1))[:, None])


def _distinct(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each distinct row first stands, and which of those each row is."""
    comparable = np.where(np.isnan(rows), np.inf, rows)
    return np.unique(comparable, axis=0, return_index=True, return_inverse=True)[1:]
