"""Reading a noisy trace of a display back through a prior, and comparing it with another."""

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from jaxcomp._support.numerics import slices
from jaxcomp.experiments._families import Families, mixture

_JITTERS = np.append(0, np.geomspace(0.02, 1.5, 11)) ** 2  # A display's own noise, over the scale.
_MOVED = 3  # How many dots an observer expects to have moved, if any have.
_NEGLIGIBLE = 1e-3
_PAIRS = 512  # Of displays at once, so that their products stay in the cache.


class Odds(NamedTuple):
    """Each family's posterior for a yes-or-no question, as (batch, families)."""

    log_odds: np.ndarray

    @property
    def probability(self) -> np.ndarray:
        """This saturates at 0 and 1 long before the log odds stop telling trials apart."""
        return expit(self.log_odds)


Spectrum = tuple[np.ndarray, np.ndarray]  # A covariance's eigenvalues, and (n, rank) its vectors.


def spectra(covariances: np.ndarray) -> list[Spectrum]:
    """In these bases a display's likelihood costs one product, whatever its noise."""
    values, vectors = np.linalg.eigh(covariances)
    kept = values > 1e-10 * values[:, -1:]
    return [(own[k], basis[:, k]) for own, basis, k in zip(values, vectors, kept, strict=True)]


class Memory(NamedTuple):
    """Some families, for displays (batch, n) on one grid and about zero.

    Each marginal likelihood is an average of its own, over trees, their draws and the display's
    noise. An observer that is not Bayesian takes the largest term instead. `a` and `b` are the
    variances of the noise with which the first and the second display are held.
    """

    families: Families
    trees: Sequence[Sequence[Spectrum]]
    scale: float
    bayesian: bool

    def apart(self, first: np.ndarray, second: np.ndarray, a: float, b: float) -> np.ndarray:
        """log m(first) + log m(second) − log m(first, second): (batch, families)."""
        jitter, n = self.scale**2 * _JITTERS[:, None], first.shape[1]
        # Under one function, the displays' weighted mean is that function with less noise, and
        # their difference is noise alone.
        both = a + b + 2 * jitter
        gap = -0.5 * (np.sum((first - second) ** 2, 1) / both + n * np.log(2 * np.pi * both))
        share = (b + jitter) / both
        # The square of that mean, along any direction, is made of these three.
        parts = np.stack([share**2, 2 * share * (1 - share), (1 - share) ** 2])
        noise = ((a + jitter) * share)[:, 0]
        squares = np.stack([first**2, first * second, second**2]).sum(-1)
        whole = np.asfortranarray(gap - 0.5 * (parts * squares[:, None]).sum(0) / noise[:, None])
        (firsts, of_first), (seconds, of_second) = distinct(first), distinct(second)
        sides = first[firsts], second[seconds]

        def joint(spectrum: Spectrum) -> np.ndarray:
            basis, gain, constant = _explained(spectrum, noise)
            (p, q), weights = (y @ basis.T for y in sides), (parts * gain).mT
            terms = (p**2 @ weights[0] + constant.T).take(of_first, 0)
            terms += (q**2 @ weights[2]).take(of_second, 0)
            for some in slices(len(terms), _PAIRS):
                terms[some] += (p.take(of_first[some], 0) * q.take(of_second[some], 0)) @ weights[1]
            return terms.T

        each = [self._pooled(joint(spectrum) + whole for spectrum in own) for own in self.trees]
        together = self.families.total(np.stack(each, -1), self.bayesian)
        return self._marginal(first, a) + self._marginal(second, b) - together

    def recall(self, trace: np.ndarray, a: float) -> list[np.ndarray]:
        """The mean and the variance (batch, families, n) of the display behind a trace."""
        first, copy = distinct(trace)
        trace, jitter = trace[first], self.scale**2 * _JITTERS
        scores, moments = [], np.zeros((2, len(trace), len(self.trees), trace.shape[1]))
        for place, own in enumerate(self.trees):
            terms = _densities(own, trace, a + jitter)
            scores.append(self._pooled(terms))
            weights = np.exp(terms - terms.max((0, 1)))
            weights *= weights >= (_NEGLIGIBLE if self.bayesian else 1)
            weights /= weights.sum((0, 1))
            for (values, basis), weight in zip(own, weights.mT, strict=True):
                if len(rows := np.flatnonzero(weight.any(1))):
                    # Each draw takes the display's own noise at its typical size. That noise is
                    # part of what was seen, so a share of it is recalled too.
                    share = weight[rows].sum(1, keepdims=True)
                    noise = weight[rows] @ jitter[:, None] / share
                    least = noise / (a + noise)
                    gain = (values + noise) / (values + a + noise) - least
                    mean = least * trace[rows] + (trace[rows] @ basis * gain) @ basis.T
                    variance = a * (least + gain @ basis.T**2)
                    moments[:, rows, place] += share * np.array([mean, variance + mean**2])
        weights = self.families.weights(np.stack(scores, -1), self.bayesian)
        return [part[copy] for part in mixture(weights, moments[0], moments[1] - moments[0] ** 2)]

    def moved(self, first: np.ndarray, second: np.ndarray, a: float, b: float) -> np.ndarray:
        """The log Bayes factor that some dots of `second` took other heights of the display."""
        mean, variance = self.recall(first, a)
        level = mean.mean(-1, keepdims=True)
        spread = np.mean((mean - level) ** 2 + variance, -1, keepdims=True)
        stayed, taken = variance + b, spread + b
        squares = (second[:, None] - mean) ** 2 / stayed - (second[:, None] - level) ** 2 / taken
        ratio = (squares + np.log(stayed / taken)) / 2
        # Each dot moves with one probability, and at least one does.
        n = first.shape[1]
        chance = min(_MOVED / n, 0.5)
        some = np.logaddexp(0, np.log(chance / (1 - chance)) + ratio).sum(-1)
        return some + np.log(-np.expm1(-some)) - np.log((1 - chance) ** -n - 1)

    def _marginal(self, y: np.ndarray, noise: float) -> np.ndarray:
        first, copy = distinct(y)
        noises = noise + self.scale**2 * _JITTERS
        each = [self._pooled(_densities(own, y[first], noises)) for own in self.trees]
        return self.families.total(np.stack(each, -1), self.bayesian)[copy]

    def _pooled(self, terms: Iterable[np.ndarray]) -> np.ndarray:
        """Over the draws of a tree and the display's noise, from each draw's (noises, batch)."""
        if not self.bayesian:
            return reduce(np.maximum, terms).max(0)
        stacked = np.stack(list(terms))
        top = stacked.max((0, 1))
        return top + np.log(np.exp((stacked - top).astype(np.float32)).mean((0, 1)))


def _explained(spectrum: Spectrum, noise: np.ndarray) -> tuple[np.ndarray, ...]:
    """The directions that matter, what each one's square adds to a log density, and the rest."""
    (values, basis), noise = spectrum, noise[:, None]
    kept = values > _NEGLIGIBLE * noise.min()
    values, n = values[kept], len(basis)
    constant = np.log1p(values / noise).sum(1, keepdims=True) + n * np.log(2 * np.pi * noise)
    return basis.T[kept], 0.5 * values / (noise * (values + noise)), -0.5 * constant


def _densities(own: Sequence[Spectrum], y: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """log N(y; 0, K + noise I), as (draws, noises, batch)."""
    parts = (_explained(spectrum, noise) for spectrum in own)
    terms = np.stack([gain @ (basis @ y.T) ** 2 + constant for basis, gain, constant in parts])
    return terms - np.sum(y**2, 1) / (2 * noise[:, None])


def distinct(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each distinct row first stands, and which of those each row is."""
    comparable = np.ascontiguousarray(np.where(np.isnan(rows), np.inf, rows) + 0.0)
    whole = comparable.view(f"V{comparable[0].nbytes}")[:, 0]  # Far faster than `axis=0`.
    return np.unique(whole, return_index=True, return_inverse=True)[1:]
