"""Reading a noisy trace of a display back through a prior, and comparing it with another."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logsumexp
from scipy.stats import norm

from jaxcomp.experiments._families import Families, mixture
from jaxcomp.experiments._hypotheses import Hypotheses, grams

_JITTERS = np.append(0, np.geomspace(0.02, 1.5, 11)) ** 2  # A display's own noise, over the scale.
_MOVED = 3  # How many dots an observer expects to have moved, if any have.
_NEGLIGIBLE = 1e-3


class Belief(NamedTuple):
    """Each family's posterior for a yes-or-no question, as (batch, families)."""

    log_odds: np.ndarray

    @property
    def probability(self) -> np.ndarray:
        """This saturates at 0 and 1 long before the log odds stop telling trials apart."""
        return expit(self.log_odds)


Spectrum = tuple[np.ndarray, np.ndarray]  # A covariance's eigenvalues, and (n, rank) its vectors.


def spectra(draws: Hypotheses, x: np.ndarray) -> list[Spectrum]:
    """In these bases a display's likelihood costs one product, whatever its noise."""
    values, vectors = np.linalg.eigh(grams(draws, x)[0])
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
        jitter, n = self.scale**2 * _JITTERS, first.shape[1]
        # Under one function, the displays' weighted mean is that function with less noise, and
        # their difference is noise alone.
        share, both = (b + jitter) / (a + b + 2 * jitter), a + b + 2 * jitter
        squares = np.sum((first - second) ** 2, 1, keepdims=True)
        gap = -0.5 * (squares / both + n * np.log(2 * np.pi * both))
        joint = [self._pooled(self._joint(own, first, second, share, a, gap)) for own in self.trees]
        together = self.families.total(np.stack(joint, -1), self.bayesian)
        return self._marginal(first, a) + self._marginal(second, b) - together

    def recall(self, trace: np.ndarray, a: float) -> list[np.ndarray]:
        """The mean and the variance (batch, families, n) of the display behind a trace."""
        first, copy = distinct(trace)
        trace, jitter = trace[first], self.scale**2 * _JITTERS
        scores, moments = [], np.zeros((2, len(trace), len(self.trees), trace.shape[1]))
        for place, own in enumerate(self.trees):
            terms = np.stack([_density(spectrum, trace, a + jitter) for spectrum in own])
            scores.append(self._pooled(iter(terms)))
            weights = np.exp(terms - terms.max((0, 2), keepdims=True))
            weights *= weights >= (_NEGLIGIBLE if self.bayesian else 1)
            weights /= weights.sum((0, 2), keepdims=True)
            for (values, basis), weight in zip(own, weights, strict=True):
                if len(rows := np.flatnonzero(weight.any(1))):
                    # Each draw smooths the trace at the noise that is typical under it.
                    share = weight[rows].sum(1, keepdims=True)
                    noise = weight[rows] @ jitter[:, None] / share
                    gain = values / (values + a + noise)
                    mean = (trace[rows] @ basis * gain) @ basis.T
                    variance = (gain * (a + noise)) @ basis.T**2 + noise
                    moments[:, rows, place] += share * np.array([mean, variance + mean**2])
        weights = self.families.weights(np.stack(scores, -1), self.bayesian)
        return [part[copy] for part in mixture(weights, moments[0], moments[1] - moments[0] ** 2)]

    def moved(self, first: np.ndarray, second: np.ndarray, a: float, b: float) -> np.ndarray:
        """The log Bayes factor that some dots of `second` took other heights of the display."""
        mean, variance = self.recall(first, a)
        level = mean.mean(-1, keepdims=True)
        spread = np.mean((mean - level) ** 2 + variance, -1, keepdims=True)
        stayed = norm.logpdf(second[:, None], mean, np.sqrt(variance + b))
        ratio = norm.logpdf(second[:, None], level, np.sqrt(spread + b)) - stayed
        # Each dot moves with one probability, and at least one does.
        n = first.shape[1]
        chance = min(_MOVED / n, 0.5)
        some = np.logaddexp(0, np.log(chance / (1 - chance)) + ratio).sum(-1)
        return some + np.log(-np.expm1(-some)) - np.log((1 - chance) ** -n - 1)

    def _marginal(self, y: np.ndarray, noise: float) -> np.ndarray:
        first, copy = distinct(y)
        noises = noise + self.scale**2 * _JITTERS
        each = [self._pooled(_density(s, y[first], noises) for s in own) for own in self.trees]
        return self.families.total(np.stack(each, -1), self.bayesian)[copy]

    def _joint(
        self,
        own: Sequence[Spectrum],
        first: np.ndarray,
        second: np.ndarray,
        share: np.ndarray,
        a: float,
        gap: np.ndarray,
    ) -> Iterator[np.ndarray]:
        """For each draw, the density of share × first + (1 − share) × second, plus `gap`."""
        noise = (a + self.scale**2 * _JITTERS) * share
        pairs = (first, first, share**2), (first, second, 2 * share * (1 - share))
        terms = *pairs, (second, second, (1 - share) ** 2)
        whole = gap - 0.5 * sum(np.sum(p * q, 1, keepdims=True) * w for p, q, w in terms) / noise
        for spectrum in own:
            basis, gain, constant = _explained(spectrum, noise)
            p, q = first @ basis, second @ basis
            products = zip((p * p, p * q, q * q), terms, strict=True)
            yield whole + constant + sum(product @ (gain * t[2]) for product, t in products)

    def _pooled(self, draws: Iterator[np.ndarray]) -> np.ndarray:
        """Over the draws of a tree, each of which has (batch, noises)."""
        terms = np.stack(list(draws))
        if not self.bayesian:
            return terms.max((0, 2))
        return logsumexp(terms, axis=(0, 2)) - np.log(terms.shape[0] * terms.shape[2])


def _explained(spectrum: Spectrum, noise: np.ndarray) -> tuple[np.ndarray, ...]:
    """The directions that matter, what each one's square adds to a log density, and the rest."""
    values, basis = spectrum
    kept = values > _NEGLIGIBLE * noise.min()
    values, n = values[kept, None], len(basis)
    constant = -0.5 * (np.log1p(values / noise).sum(0) + n * np.log(2 * np.pi * noise))
    return basis[:, kept], 0.5 * values / (noise * (values + noise)), constant


def _density(spectrum: Spectrum, y: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """log N(y; 0, K + noise I), as (batch, noises)."""
    basis, gain, constant = _explained(spectrum, noise)
    return (y @ basis) ** 2 @ gain + constant - np.einsum("bn,bn->b", y, y)[:, None] / (2 * noise)


def distinct(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each distinct row first stands, and which of those each row is."""
    comparable = np.where(np.isnan(rows), np.inf, rows)
    return np.unique(comparable, axis=0, return_index=True, return_inverse=True)[1:]
