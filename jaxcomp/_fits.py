"""The record of a search: plain NumPy arrays, always with a batch axis."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np

from jaxcomp._fitting import layout
from jaxcomp._fitting.chunks import Data
from jaxcomp._fitting.space import space_of
from jaxcomp._grammar import Kernel, count_parameters
from jaxcomp._kernels import WN
from jaxcomp._params import Params, unflatten

# The best of hundreds of trees owes part of its lead to luck, and flatter weights forecast better.
_TEMPERATURE = 4
# BIC suits naming a structure. For forecasts it drops weak trends and cycles too readily.
_REFUND = 0.5


class Status(IntEnum):
    """How the fit of one candidate to one series ended."""

    CONVERGED = 0
    STEP_LIMIT = 1  # usable, but still improving when its steps ran out
    FAILED = 2  # no data, or no start gave a finite likelihood
    NOT_FITTED = 3  # `discover` kept this tree only for other series of the batch


@dataclass(frozen=True)
class Settings:
    """All that is needed to repeat a search on other data, besides its candidates."""

    method: str = "search"  # or "discover"
    criterion: str = "bic"
    center: bool = True
    effort: str = "default"
    prior: bool = False
    dtype: str = "float64"
    seed: int = 0
    kernels: tuple[str, ...] = ()  # discover: the base kernels allowed
    max_depth: int = 0  # discover


@dataclass(frozen=True, eq=False)
class Fits:
    """Each series has the same number of slots, and each slot holds the fit of one tree.

    After `search`, slot k holds trees[k] in every series. After `discover`, each series has its
    own trees, and an index of −1 marks an empty slot.
    """

    trees: tuple[Kernel, ...]
    data: Data
    mean: np.ndarray  # (batch,): removed from y before fitting
    tree_index: np.ndarray  # (batch, slots)
    values: np.ndarray  # (batch, slots, P): flat parameters in the data's units, padded with NaN
    log_likelihood: np.ndarray  # (batch, slots); −inf where there is no fit
    status: np.ndarray  # (batch, slots)
    settings: Settings = field(default_factory=Settings)
    paths: tuple[tuple[tuple[str, float], ...], ...] = ()  # discover: (tree, BIC) at each depth

    def __len__(self) -> int:
        return len(self.mean)

    @property
    def columns(self) -> int:
        return self.data.x.shape[-1]

    @property
    def layouts(self) -> Mapping[Kernel, layout.Layout] | layout.Layout:
        """Layouts that hold the trees, and that other results of the same kind share."""
        if self.settings.method == "discover":
            return space_of(self.settings.kernels, self.settings.max_depth, self.columns).layout
        return layout.assign(self.trees, self.columns)

    @cached_property
    def n(self) -> np.ndarray:
        """The points that each series has."""
        return np.asarray((~np.isnan(self.data.y)).sum(1))

    @cached_property
    def n_params(self) -> np.ndarray:
        counts = [free_parameters(tree, self.columns) for tree in self.trees]
        return np.array([*counts, 0])[self.tree_index]

    @cached_property
    def bic(self) -> np.ndarray:
        return bic(self.log_likelihood, self.n_params, self.n[:, None])

    @property
    def score(self) -> np.ndarray:
        """What the candidates are ranked by, in nats: higher is better."""
        return -self.bic / 2 if self.settings.criterion == "bic" else self.log_likelihood

    @cached_property
    def weights(self) -> np.ndarray:
        """The softmax of the score, flatter after `discover`; zero for a series with no fit."""
        gap = self.score - np.nan_to_num(self.score.max(1, keepdims=True), neginf=0)
        if self.settings.method == "discover":
            winners = self.n_params[np.arange(len(self)), self.score.argmax(1), None]
            refund = _REFUND * bic(0, self.n_params - winners, self.n[:, None]) / 2
            # The second part keeps every other tree just below the winner.
            gap = np.minimum((gap + refund) / _TEMPERATURE, gap / 100)
        weights = np.exp(gap)
        return np.asarray(weights / np.maximum(weights.sum(1, keepdims=True), 1))

    def tree(self, row: int, slot: int) -> Kernel:
        return self.trees[self.tree_index[row, slot]]

    def params(self, row: int, slot: int) -> Params:
        return unflatten(self.tree(row, slot), self.values[row, slot], self.columns)

    def rows(self, index: np.ndarray) -> "Fits":
        """Some of the series, with only the trees that they use."""
        tree_index = self.tree_index[index]
        kept = np.unique(tree_index[tree_index >= 0])
        if self.settings.method == "search":
            kept = np.arange(len(self.trees))
        arrays: dict[str, Any] = {
            name: getattr(self, name)[index]
            for name in ("mean", "values", "log_likelihood", "status")
        }
        return replace(
            self,
            trees=tuple(self.trees[i] for i in kept),
            data=self.data.rows(index),
            tree_index=np.where(tree_index >= 0, np.searchsorted(kept, tree_index), -1),
            paths=tuple(self.paths[i] for i in index) if self.paths else (),
            **arrays,
        )


def free_parameters(tree: Kernel, columns: int) -> int:
    """What BIC counts. Noise alone has one variance, though its tree has a place for two."""
    return 1 if tree == WN else count_parameters(tree, columns)


def bic(log_likelihood: Any, n_params: Any, n: Any) -> np.ndarray:
    return np.asarray(-2 * log_likelihood + n_params * np.log(np.maximum(n, 1)))
