"""The families of observers: which trees each holds, and how it weighs them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from jaxcomp import Kernel, Prior, parse

FAMILIES = ("compositional", "spectral", "rbf", "linear")
"""The paper's families of observers, in the order of every axis of families. Your own follow.

Examples:
    >>> ex.FAMILIES
    ('compositional', 'spectral', 'rbf', 'linear')
"""

NULLS = ("last", "mean", "lines")
"""The null models: the last value, the mean, and straight lines between the dots.

Examples:
    >>> set(ex.NULLS) < set(study.comparison.overall["family"])
    True
"""

INDEPENDENT = "independent"  # One more null for choices: a learner whose options are unrelated.
NO_BIASES = Prior()

Family = Sequence[Kernel | str] | Mapping[Kernel | str, float]


class Families(NamedTuple):
    """`log_prior` is (families, trees), and −inf where a family lacks a tree."""

    names: tuple[str, ...]
    trees: tuple[Kernel, ...]
    log_prior: np.ndarray

    @classmethod
    def of(cls, families: Mapping[str, Family], bias: Prior) -> "Families":
        odds = [_odds(name, family) for name, family in families.items()]
        trees = tuple(dict.fromkeys(tree for own in odds for tree in own))
        table = np.array([[own.get(t, 0) * bias.probability(t) for t in trees] for own in odds])
        with np.errstate(divide="ignore"):
            return cls(tuple(families), trees, np.log(table / table.sum(1, keepdims=True)))

    def only(self, family: int) -> "Families":
        """One family, without the trees of the others."""
        own = np.isfinite(self.log_prior[family])
        trees = tuple(tree for tree, kept in zip(self.trees, own, strict=True) if kept)
        return Families(self.names[family : family + 1], trees, self.log_prior[family, own][None])

    def scores(self, score: np.ndarray, bayesian: bool) -> np.ndarray:
        """Each tree's `score` (..., trees) within each family: (..., families, trees)."""
        prior = self.log_prior if bayesian else np.where(self.log_prior > -np.inf, 0, -np.inf)
        return score[..., None, :] + prior

    def total(self, score: np.ndarray, bayesian: bool) -> np.ndarray:
        """Each family's evidence, or else its best score: (..., families)."""
        return (logsumexp if bayesian else np.max)(self.scores(score, bayesian), axis=-1)

    def weights(self, score: np.ndarray, bayesian: bool) -> np.ndarray:
        """Each family's posterior, or else all on its best tree: (..., families, trees)."""
        scores = self.scores(score, bayesian)
        return softmax(scores, -1) if bayesian else np.eye(len(self.trees))[scores.argmax(-1)]


def mixture(weights: np.ndarray, mean: np.ndarray, *variances: np.ndarray) -> list[np.ndarray]:
    """The moments (..., k, m) of k mixtures, with `weights` (..., k, parts), of (..., parts, m)."""
    centre = weights @ mean
    spread = np.maximum(weights @ mean**2 - centre**2, 0) * (weights.max(-1, keepdims=True) < 1)
    return [centre, *(weights @ variance + spread for variance in variances)]


def _odds(name: str, family: Family) -> dict[Kernel, float]:
    if isinstance(family, str | Kernel):
        family = [family]
    if not isinstance(family, Mapping):
        family = dict.fromkeys(family, 1.0)
    if not family or not all(0 < odds < np.inf for odds in family.values()):
        raise ValueError(f"The family {name} needs trees with positive weights, not {family!r}.")
    return {as_tree(tree): odds for tree, odds in family.items()}


def as_tree(tree: Kernel | str) -> Kernel:
    return tree if isinstance(tree, Kernel) else parse(tree)
