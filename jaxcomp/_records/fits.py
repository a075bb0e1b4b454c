"""The record of a search: plain NumPy arrays, always with a batch axis."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from jaxcomp._data.labels import Labels
from jaxcomp._data.series import Data
from jaxcomp._grammar.trees import Kernel, count_parameters
from jaxcomp._kernels.base import WN
from jaxcomp._kernels.params import Params, index_of

ARRAYS = ("mean", "tree_index", "values", "log_likelihood", "status")  # What files hold of it.
# The best of hundreds of trees owes part of its lead to luck, and flatter weights forecast better.
_TEMPERATURE = 4
# BIC suits naming a structure. For forecasts it drops weak trends and cycles too readily.
_REFUND = 0.5


class Status(IntEnum):
    """How the fit of one candidate to one series ended.

    Attributes:
        CONVERGED: it had nothing more to gain.
        STEP_LIMIT: usable, but still improving when its steps ran out.
        FAILED: no data, or no start gave a finite likelihood.
        NOT_FITTED: `discover` kept this tree only for other series of the batch.

    Examples:
        >>> result.best.status
        <Status.CONVERGED: 0>
    """

    CONVERGED = 0
    STEP_LIMIT = 1
    FAILED = 2
    NOT_FITTED = 3


@dataclass(frozen=True, kw_only=True)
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


@dataclass(frozen=True, eq=False, kw_only=True)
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
    labels: Labels = field(default_factory=Labels)
    batched: bool = True  # False if one series was given as such, and not as a batch of one

    @classmethod
    def blank(cls, data: Data, trees: Sequence[Kernel], slots: int, settings: Settings) -> "Fits":
        """With every slot empty, to be filled in."""
        shape = (len(data.y), slots)
        width = max((count_parameters(tree, data.x.shape[-1]) for tree in trees), default=1)
        return cls(
            trees=tuple(trees),
            data=data,
            mean=np.full(len(data.y), np.nan),
            tree_index=np.full(shape, -1, np.int32),
            values=np.full((*shape, width), np.nan),
            log_likelihood=np.full(shape, -np.inf),
            status=np.full(shape, Status.NOT_FITTED, np.int8),
            settings=settings,
        )

    def __len__(self) -> int:
        return len(self.mean)

    @property
    def columns(self) -> int:
        return self.data.x.shape[-1]

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        return {name: getattr(self, name) for name in ARRAYS}

    @property
    def names(self) -> Sequence[str]:
        """Of the series."""
        return self.labels.ids or [str(row) for row in range(len(self))]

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
        return index_of(self.tree(row, slot), self.columns).unflatten(self.values[row, slot])

    def ranked(self, row: int) -> list[int]:
        """The slots that hold a tree, best first."""
        order = np.argsort(-self.score[row], kind="stable")
        return order[self.tree_index[row, order] >= 0].tolist()

    def observed(self, row: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """x (n, columns), y and the error bars of one series, in order, with no missing point."""
        x, y, errors = self.data.rows(row)
        seen = np.flatnonzero(~np.isnan(y))
        seen = seen[np.argsort(x[seen, 0], kind="stable")] if self.columns == 1 else seen
        return x[seen], y[seen], np.zeros(len(seen)) if errors is None else errors[seen]

    def rows(self, index: np.ndarray | slice | int) -> "Fits":
        """Some of the series, with only the trees that they use. An integer gives no batch."""
        chosen = np.arange(len(self))[index]
        rows = np.atleast_1d(chosen)
        arrays = {name: array[rows] for name, array in self.arrays.items()}
        used = arrays["tree_index"]
        kept = np.unique(used[used >= 0])
        if self.settings.method == "search":
            kept = np.arange(len(self.trees))
        arrays["tree_index"] = np.where(used >= 0, np.searchsorted(kept, used), -1)
        return replace(
            self,
            trees=tuple(self.trees[i] for i in kept),
            data=self.data.rows(rows),
            paths=tuple(self.paths[i] for i in rows) if self.paths else (),
            labels=self.labels.select(chosen),
            batched=self.batched and chosen.ndim > 0,
            **arrays,  # type: ignore[arg-type]
        )


Share = tuple[np.ndarray, Fits]  # Some rows of a batch, and their fits.


def merge(data: Data, parts: Sequence[Share], trees: Sequence[Kernel], settings: Settings) -> Fits:
    """All the parts as one record. A series that is in none has failed with each of `trees`."""
    known = dict.fromkeys([*trees, *(tree for _, part in parts for tree in part.trees)])
    number = {tree: i for i, tree in enumerate(known)}
    slots = max([len(trees), *(part.status.shape[1] for _, part in parts)])
    whole = Fits.blank(data, list(known), slots, settings)
    whole.tree_index[:, : len(trees)] = range(len(trees))
    whole.status[:, : len(trees)] = Status.FAILED
    paths: dict[int, tuple[tuple[str, float], ...]] = {}
    for rows, part in parts:
        renumber = np.array([*(number[tree] for tree in part.trees), -1])
        for name, array in (part.arrays | {"tree_index": renumber[part.tree_index]}).items():
            whole.arrays[name][np.ix_(rows, *map(np.arange, array.shape[1:]))] = array
        paths |= dict(zip(rows.tolist(), part.paths, strict=False))
    listed = tuple(paths.get(row, ()) for row in range(len(whole))) if any(paths.values()) else ()
    return replace(whole, paths=listed)


def free_parameters(tree: Kernel, columns: int) -> int:
    """What BIC counts. Noise alone has one variance, though its tree has a place for two."""
    return 1 if tree == WN else count_parameters(tree, columns)


def bic(log_likelihood: ArrayLike, n_params: ArrayLike, n: ArrayLike) -> np.ndarray:
    return np.asarray(n_params * np.log(np.maximum(n, 1)) - np.multiply(2, log_likelihood))
