"""The families of observers, and the tasks that they can do."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import logsumexp

from jaxcomp import COMPOSITIONS, LIN, RBF, SPECTRAL_MIXTURES, Kernel, Prior, Result, search
from jaxcomp._support.checks import check_choice
from jaxcomp.experiments import _choosers, _pure
from jaxcomp.experiments._families import (
    FAMILIES,
    INDEPENDENT,
    NO_BIASES,
    NULLS,
    Families,
    Family,
    mixture,
)
from jaxcomp.experiments._memory import Memory, Odds, Spectrum, distinct, spectra
from jaxcomp.experiments._percept import Percept
from jaxcomp.experiments._stimuli import as_batch

INFERENCES = ("auto", "bayes", "ml")
FEW = 30  # Up to this many dots, the best fit is no fair stand-in for the posterior.
_DRAWS = 64  # Of each tree, for displays that are remembered,
_FEW_OPTIONS = 40  # and for more options than this.
_MOST_DOTS = 400  # In a display that is remembered.


@dataclass
class Tally:
    """How many kernels have been fitted to, or weighed on, how many displays."""

    fits: int = 0


@dataclass(frozen=True)
class Observers:
    """The compositional, spectral, RBF and linear observers, and your own, all at once.

    Heights are taken about `baseline`, and are never centred.

    Attributes:
        memory_noise: a standard deviation in the units of y: how finely a height is held. It is
            the floor of the noise that observers infer.
        inference: "bayes" averages over trees and parameters. "ml" is the paper's observer, who
            keeps the likeliest of them. "auto" is "bayes", except in `fit` to over 30 dots.
        families: more families by name, each a list of trees or a probability for each tree.
        bias: a `jaxcomp.Prior` that Bayesian observers hold in place of the default one.
        scale: the height about the baseline that Bayesian observers expect, in the units of y. By
            default it is the root mean square of all the displays of a call.
        storage_noise: a standard deviation that is added to a display while it is remembered. Its
            variance grows in proportion to the number of displays held.
        carry_over: whether observers who choose take what they have learnt into the next round.

    Examples:
        >>> mine = ex.Observers(families={"jagged": [jc.MAT12]})
        >>> mine.fit(stimuli.x, stimuli.y).complete([10.0, 10.5, 11.0]).shape
        (2, 5, 3)
    """

    memory_noise: float = 0.05
    baseline: float = 0.0
    compositions: Sequence[Kernel] = COMPOSITIONS
    mixtures: Sequence[Kernel] = SPECTRAL_MIXTURES
    effort: str = "default"
    progress: bool | None = False
    tally: Tally = field(default_factory=Tally, compare=False, repr=False)
    inference: str = "auto"
    families: Mapping[str, Family] | None = field(default=None, hash=False)
    bias: Prior = NO_BIASES
    scale: float | None = None
    storage_noise: float = 0.0
    carry_over: bool = True

    def __post_init__(self) -> None:
        if not 0 <= self.memory_noise < np.inf or not np.isfinite(self.baseline):
            raise ValueError(
                "The memory noise must be 0 or more, and the baseline finite; "
                f"they are {self.memory_noise} and {self.baseline}."
            )
        if not 0 <= self.storage_noise < np.inf:
            raise ValueError(f"The storage noise must be 0 or more, not {self.storage_noise}.")
        if self.scale is not None and not 0 < self.scale < np.inf:
            raise ValueError(f"The scale must be above 0, not {self.scale}.")
        if not isinstance(self.bias, Prior):
            raise TypeError(f"bias is a jaxcomp.Prior; got {self.bias!r}.")
        check_choice("inference", self.inference, INFERENCES)
        if taken := set(self.families or ()) & {*FAMILIES, *NULLS, INDEPENDENT}:
            raise ValueError(f"{min(taken)!r} is built in. Give your family another name.")
        _ = self._families  # A bad tree is refused now.

    @property
    def names(self) -> tuple[str, ...]:
        """The families, in the order of every axis of families.

        Examples:
            >>> ex.Observers(families={"jagged": [jc.MAT12]}).names[-2:]
            ('linear', 'jagged')
        """
        return self._families.names

    def fit(self, x: ArrayLike, y: ArrayLike) -> Percept:
        """Show every family each display, with `y` (batch, n) and `x` (n,) or (batch, n).

        NaN in `y` is a dot that is not shown. Equal displays are fitted once.

        Returns:
            A `Percept`, which holds each family's belief about each display.

        Examples:
            >>> print(observers.fit(stimuli.x, stimuli.y).kernels[1])
            ['PER' 'SM(1)' 'RBF' 'LIN']
        """
        x, y = self._displays(x, y)
        dots = (~np.isnan(y)).sum(1)
        if not dots.all():
            raise ValueError(f"Display {dots.argmin()} has no dots. Leave it out.")
        few = dots.max() <= FEW
        bayesian = self.inference == "bayes" or (self.inference == "auto" and few)
        result = self._search(x, y, bayesian and (self._prior(x, y) if few else self.bias))
        settings = bayesian, len(set(self.compositions)), self.baseline, self.memory_noise
        return Percept(*settings, result, self._families)

    def predict_trials(self, x: ArrayLike, y: ArrayLike) -> np.ndarray:
        """Each family's prediction of every y from those before it: (batch, families, n).

        With nothing to go on, the prediction is the baseline. Without a `scale`, observers take
        it from the first trials of the blocks.

        Returns:
            Predictions in the units of y, and NaN where x is.

        Examples:
            >>> observers.predict_trials(stimuli.x, stimuli.y).shape
            (2, 4, 20)
        """
        x, y = self._displays(x, y)
        families, bayesian = self._families, self.inference != "ml"
        started = np.isfinite(y).cumsum(1) - np.isfinite(y) > 0
        asked, places = started & np.isfinite(x), np.where(np.isnan(x), np.nanmax(x), x)
        if bayesian:
            self.tally.fits += int(asked.sum()) * len(families.trees)
            prior = self._prior(x, np.where(started, np.nan, y))
            score, guess = _pure.learned(families.trees, prior, places, y, self.memory_noise)
        else:
            score, guess = self._refitted_trials(places, y, asked)
        weights = families.weights(np.where(started[..., None], score, 0), bayesian)
        mean = mixture(weights, np.nan_to_num(guess)[..., None])[0][..., 0]
        mean = np.where(started[..., None], mean, 0) + self.baseline
        return np.where(np.isnan(x)[..., None], np.nan, mean).swapaxes(1, 2)

    def store(
        self, y: ArrayLike, held: ArrayLike = 1, seed: int | np.random.Generator = 0
    ) -> np.ndarray:
        """The traces that displays (..., n) leave in a memory that holds `held` (...) of them.

        Returns:
            `y` with noise of variance memory_noise² + held × storage_noise² at each dot.

        Examples:
            >>> trace = ex.Observers(0.3, storage_noise=0.2).store(np.zeros(10_000), held=4)
            >>> print(trace.std().round(1))
            0.5
        """
        sd = np.sqrt(self._stored(np.asarray(held)))[..., None]
        return np.random.default_rng(seed).normal(np.asarray(y, float), sd)

    def recall(self, x: ArrayLike, traces: ArrayLike) -> np.ndarray:
        """Read the traces (batch, n) of single displays at `x` (n,) back through each prior.

        Returns:
            The heights that each family remembers, as (batch, families, n).

        Examples:
            >>> forgetful = ex.Observers(storage_noise=0.5)
            >>> trace = forgetful.store(stimuli.y[:1])
            >>> recalled = forgetful.recall(stimuli.x[0], trace)[:, 0]
            >>> print(np.std(recalled - stimuli.y[0]) < np.std(trace - stimuli.y[0]) / 2)
            True
        """
        x, traces = self._on_a_grid(x, traces)
        return self._memory(x, traces).recall(traces, float(self._stored(1)))[0] + self.baseline

    def change(
        self, x: ArrayLike, first: ArrayLike, second: ArrayLike, refit: bool = False
    ) -> Odds:
        """The posterior that two displays (batch, n) at the same `x` (n,) differ.

        `first` is the remembered one, such as `store` gives. A change is another function or,
        for a Bayesian observer as likely, a few dots that have moved. Each marginal likelihood has
        parameters of its own. With `refit`, those are the optimiser's, as in the paper.

        Returns:
            Its `log_odds` and `probability`, each (batch, families).

        Examples:
            >>> belief = observers.change(stimuli.x[0], stimuli.y, stimuli.y[[0, 0]])
            >>> belief.probability[:, 0].round()
            array([0., 1.])
        """
        x, first, second = self._on_a_grid(x, first, second)
        kept, copy = distinct(np.hstack([first, second]))
        first, second, a = first[kept], second[kept], float(self._stored(1))
        if refit:
            return Odds(self._refitted(x, first, second, a)[copy])
        memory, b = self._memory(x, second), self.memory_noise**2
        self.tally.fits += len(kept) * len(memory.trees)
        log_odds = memory.apart(first, second, a, b)
        if memory.bayesian:
            log_odds = np.logaddexp(log_odds, memory.moved(first, second, a, b)) - np.log(2)
        return Odds(log_odds[copy])

    def recognise(
        self, x: ArrayLike, studied: ArrayLike, probe: ArrayLike, refit: bool = False
    ) -> Odds:
        """The posterior that `probe` (batch, n) is one of the `studied` (batch, items, n).

        The odds are the mean, over the items, of the odds that item and probe show one function.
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
        trial, held = np.nonzero(present)[0], present.sum(1)
        x, items, probes = self._on_a_grid(x, studied[present], probe[trial])
        apart, stored = np.empty((len(trial), len(self.names))), self._stored(held[trial])
        for a in np.unique(stored):
            kept, copy = distinct(np.hstack([items, probes])[stored == a])
            pairs = items[stored == a][kept], probes[stored == a][kept]
            if refit:
                apart[stored == a] = self._refitted(x, *pairs, a)[copy]
            else:
                memory = self._memory(x, probes)
                self.tally.fits += len(kept) * len(memory.trees)
                apart[stored == a] = memory.apart(*pairs, a, self.memory_noise**2)[copy]
        same = np.full((*present.shape, len(self.names)), -np.inf)
        same[present] = -apart
        return Odds(logsumexp(same, axis=1) - np.log(held)[:, None])

    @cached_property
    def _families(self) -> Families:
        usual = zip(FAMILIES, [self.compositions, self.mixtures, [RBF], [LIN]], strict=True)
        return Families.of(dict(usual) | dict(self.families or {}), self.bias)

    def _only(self, family: int) -> "Observers":
        """One family alone, for the tasks that it does as a simulated participant."""
        alone = dataclasses.replace(self)
        vars(alone)["_families"] = self._families.only(family)
        return alone

    def _displays(self, x: ArrayLike, y: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        x, y = as_batch(x, y)
        if np.isinf([x, y]).any() or (np.isnan(x) & ~np.isnan(y)).any():
            raise ValueError("Each dot needs a finite x and y. Make y NaN to leave a dot out.")
        return x, y - self.baseline

    def _on_a_grid(self, x: ArrayLike, *displays: ArrayLike) -> list[np.ndarray]:
        x, heights = np.asarray(x, float), [self._displays(x, y)[1] for y in displays]
        if x.ndim != 1 or heights[0].shape != heights[-1].shape or np.isnan(heights).any():
            raise ValueError("The displays must be of one shape, with a dot at every x of (n,).")
        if not self.memory_noise:
            raise ValueError("Without memory noise, any difference is a change. Set it above 0.")
        if len(x) > _MOST_DOTS:
            raise ValueError(f"Observers remember {_MOST_DOTS} dots, not {len(x)}. Show fewer.")
        return [x, *heights]

    def _scale(self, y: np.ndarray) -> float:
        return self.scale or float(np.sqrt(np.nansum(y**2) / max(np.isfinite(y).sum(), 1))) or 1.0

    def _prior(self, x: np.ndarray, y: np.ndarray) -> Prior:
        low, high = float(np.nanmin(x)), float(np.nanmax(x))
        return self.bias.pinned((low, high if high > low else low + 1), self._scale(y))

    def _search(self, x: np.ndarray, y: np.ndarray, prior: Prior | bool) -> Result:
        """By the evidence under a prior, or else by maximum likelihood."""
        hidden = np.isnan(y)
        first, copy = distinct(np.hstack([np.where(hidden, np.nan, x), y]))
        self.tally.fits += len(first) * len(self._families.trees)
        # The engine wants an x for a missing point too, and does not look at it.
        x = np.where(hidden & np.isnan(x), np.nanmax(x, 1, keepdims=True), x)
        return search(
            x[first],
            y[first],
            candidates=self._families.trees,
            criterion="evidence" if prior else "lml",
            center=False,
            nonnegative=False,
            y_error=np.full(y[first].shape, self.memory_noise) if self.memory_noise else None,
            prior=prior,
            effort=self.effort,
            progress=self.progress,
        )[copy]

    def _refitted_trials(self, x: np.ndarray, y: np.ndarray, asked: np.ndarray) -> np.ndarray:
        """Each tree's best likelihood before each trial that is `asked`, and its prediction."""
        found = np.zeros((2, *y.shape, len(self._families.trees)))
        block, trial = np.nonzero(asked)
        if len(block):
            before = np.where(np.arange(y.shape[1]) < trial[:, None], y[block], np.nan)
            result = self._search(x[block], before, prior=False)
            guess = result.predict_each(x[block, trial, None]).mean[..., 0]
            found[:, block, trial] = result.log_likelihood, guess
        return found

    def _stored(self, held: ArrayLike) -> np.ndarray:
        return self.memory_noise**2 + np.multiply(held, self.storage_noise**2)

    def _memory(self, x: np.ndarray, y: np.ndarray) -> Memory:
        prior = self._prior(x, y)
        trees = [_spectra(prior, tuple(x), tree) for tree in self._families.trees]
        return Memory(self._families, trees, self._scale(y), self.inference != "ml")

    def _moved(self, x: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """The log odds of `change`, for observers who were told that only dots can move."""
        if self.inference == "ml":  # The paper's observer knows only other functions.
            return self.change(x, first, second).log_odds
        x, first, second = self._on_a_grid(x, first, second)
        self.tally.fits += len(distinct(first)[0]) * len(self._families.trees)
        noises = float(self._stored(1)), self.memory_noise**2
        return self._memory(x, second).moved(first, second, *noises)

    def _refitted(
        self, x: np.ndarray, first: np.ndarray, second: np.ndarray, noise: float
    ) -> np.ndarray:
        fit = dataclasses.replace(self, memory_noise=noise**0.5, baseline=0.0, inference="ml").fit
        alone = fit(x, np.vstack([first, second])).log_likelihood
        joint = fit(np.tile(x, 2), np.hstack([first, second])).log_likelihood
        return alone[: len(first)] + alone[len(first) :] - joint

    def _explore(
        self, model: str, x: np.ndarray, feedback: np.ndarray, push: np.ndarray, greed: float
    ) -> _choosers.Walk:
        """Of one family, or of the learner whose options are independent."""
        feedback, rounds = feedback - self.baseline, push.shape[:2]
        family = self._families.only(self.names.index("rbf" if model == INDEPENDENT else model))
        count = _pure.MOST_DRAWS if len(x) <= _FEW_OPTIONS else _DRAWS
        prior = self._prior(x, feedback)
        each = [_pure.sample(tree, prior, x, count) for tree in family.trees]
        signal, noise = map(np.concatenate, zip(*each, strict=True))
        signal *= np.eye(len(x)) if model == INDEPENDENT else 1
        sample = _pure.Sample(signal, noise + self.memory_noise**2)
        self.tally.fits += int(np.isfinite(feedback).any(-1).sum()) * len(family.trees)
        if not self.carry_over:
            feedback, push = (part.reshape(-1, 1, *part.shape[2:]) for part in (feedback, push))
        observer = np.exp(family.log_prior[0]).repeat(count), self._scale(feedback)
        walk = _choosers.walk(sample, *observer, self.inference != "ml", feedback, push, greed)
        chosen, mean, sd = (part.reshape(*rounds, *part.shape[2:]) for part in walk)
        return _choosers.Walk(chosen, mean + self.baseline, sd)


@lru_cache(maxsize=32)
def _spectra(prior: Prior, x: tuple[float, ...], tree: Kernel) -> list[Spectrum]:
    return spectra(_pure.sample(tree, prior, np.array(x), _DRAWS).signal)
