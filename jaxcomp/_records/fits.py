"""The record of a search: plain NumPy arrays, always with a batch axis."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxcomp._data import returns, transform
from jaxcomp._data.covariates import Covariates
from jaxcomp._data.design import Design, columns_of
from jaxcomp._data.labels import Labels
from jaxcomp._data.series import Data, scale_heights
from jaxcomp._grammar.trees import Kernel, count_parameters
from jaxcomp._kernels.params import Params, index_of
from jaxcomp._kernels.prior import NO_PRIOR, Stated, free_parameters
from jaxcomp._support.status import Status

# What files hold of it, each with the first format that has it.
ARRAYS = {
    "mean": 1,
    "tree_index": 1,
    "values": 1,
    "log_likelihood": 1,
    "status": 1,
    "log_evidence": 2,
    "shift": 2,
    "odd": 2,
    "cut_short": 2,
    "effective_draws": 3,
    "ceiling": 3,
    "spikes": 3,
}
BY_SLOT = "tree_index", "values", "log_likelihood", "status", "log_evidence", "effective_draws"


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
    stated: Stated = NO_PRIOR
    robust: bool = False  # whether odd points are left out
    weighs_log: bool = False  # whether each series may be read under a transform
    nonnegative: bool | None = False  # whether forecasts stop at 0; None is for counts alone

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"stated": self.stated._plain()}

    @classmethod
    def from_json(cls, given: Mapping[str, Any]) -> "Settings":
        """Fields that this version does not know are left out."""
        known = {name: value for name, value in given.items() if name in vars(cls())}
        known.update(kernels=tuple(known["kernels"]), stated=Stated(**known.get("stated", {})))
        return cls(**known)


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
    log_evidence: np.ndarray  # (batch, slots); NaN unless that is the criterion
    effective_draws: np.ndarray  # (batch, slots); NaN where the evidence is not from draws
    shift: np.ndarray  # (batch,): the fits are of log(y + shift) − log(ceiling − y), without the
    ceiling: np.ndarray  # term of one that is NaN, or with neither of y: see `transform`
    odd: np.ndarray  # (batch, n): the points that were left out
    spikes: np.ndarray  # (batch, MOST, 3): those that come round: see `returns`
    cut_short: np.ndarray  # (batch,): whether time or an interrupt ended the search
    covariates: np.ndarray  # (batch, n, drivers)
    ahead: Covariates | None = None  # more of their values, which were given for one prediction
    stored_weights: np.ndarray | None = None  # (batch, slots): a file's, in place of the score's
    settings: Settings = field(default_factory=Settings)
    paths: tuple[tuple[tuple[str, float], ...], ...] = ()  # discover: (tree, BIC) at each depth
    labels: Labels = field(default_factory=Labels)
    batched: bool = True  # False if one series was given as such, and not as a batch of one

    @classmethod
    def blank(cls, data: Data, trees: Sequence[Kernel], slots: int, settings: Settings) -> "Fits":
        """With every slot empty, to be filled in."""
        shape, evidence = (len(data.y), slots), settings.criterion == "evidence"
        width = max((count_parameters(tree, data.x.shape[-1]) for tree in trees), default=1)
        return cls(
            trees=tuple(trees),
            data=data,
            mean=np.full(len(data.y), np.nan),
            tree_index=np.full(shape, -1, np.int32),
            values=np.full((*shape, width), np.nan),
            log_likelihood=np.full(shape, -np.inf),
            status=np.full(shape, Status.NOT_FITTED, np.int8),
            log_evidence=np.full(shape, -np.inf if evidence else np.nan),
            effective_draws=np.full(shape, np.nan, np.float32),
            shift=np.full(len(data.y), np.nan),
            ceiling=np.full(len(data.y), np.nan),
            odd=np.zeros(data.y.shape, bool),
            spikes=np.full((len(data.y), returns.MOST, 3), np.nan),
            cut_short=np.zeros(len(data.y), bool),
            covariates=np.zeros((*data.y.shape, 0)),
            settings=settings,
        )

    @classmethod
    def stored(
        cls,
        data: Data,
        trees: Sequence[Kernel],
        settings: Settings,
        arrays: Mapping[str, np.ndarray],
    ) -> "Fits":
        """From the arrays of a file, with those that its format lacks left blank."""
        blank = cls.blank(data, trees, arrays["status"].shape[1], settings)
        version = max(since for name, since in ARRAYS.items() if name in arrays)
        found = {name: arrays[name] for name, since in ARRAYS.items() if since <= version}
        for name, array in found.items():
            own = blank.arrays[name]
            wide = array.ndim == own.ndim and np.all(array.shape[2:] >= own.shape[2:])
            if array.shape[:2] != own.shape[:2] or array.dtype.kind != own.dtype.kind or not wide:
                raise ValueError(f"its {name} does not agree with the rest")
        return replace(blank, **found)  # type: ignore[arg-type]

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
        counts = [free_parameters(self.settings.stated, tree, self.columns) for tree in self.trees]
        return np.array([*counts, 0])[self.tree_index]

    @cached_property
    def bic(self) -> np.ndarray:
        return bic(self.log_likelihood, self.n_params, (self.n - self.odd.sum(1))[:, None])

    @cached_property
    def score(self) -> np.ndarray:
        """What the candidates are ranked by, in nats: higher is better."""
        fit = {"bic": -self.bic / 2, "lml": self.log_likelihood, "evidence": self.log_evidence}
        odds = np.array([*map(self.settings.stated.probability, self.trees), 1])
        return fit[self.settings.criterion] + np.log(odds)[self.tree_index]

    @cached_property
    def weights(self) -> np.ndarray:
        """The softmax of the score; zero for a series with no fit."""
        if self.stored_weights is not None:
            return self.stored_weights
        weights = np.exp(self.score - np.nan_to_num(self.score.max(1, keepdims=True), neginf=0))
        return np.asarray(weights / np.maximum(weights.sum(1, keepdims=True), 1))

    @property
    def integrates_mean(self) -> bool:
        return self.settings.criterion == "evidence" and self.settings.center

    @cached_property
    def modelled(self) -> Data:
        """The data as the trees were fitted to them."""
        return self.transformed.without(self.odd)

    @cached_property
    def transformed(self) -> Data:
        """The same, but with the outliers."""
        data = self.data.without(self.idle).read_as(np.column_stack([-self.shift, self.ceiling]))
        basis = self.basis_at(data.x, self.covariates)
        return data if basis is None else data._replace(basis=basis)

    def basis_at(self, x: np.ndarray, covariates: np.ndarray) -> np.ndarray | None:
        """The columns (batch, m, p) of the drivers at their values, and then of any spikes."""
        driven = columns_of(self.designs, covariates) if self.driven else None
        return returns.with_spikes(driven, self.spikes, x)

    @cached_property
    def idle(self) -> np.ndarray:
        """Those of the odd points that are zeros before a launch."""
        return self.odd & self.data.before_launch() if self.odd.any() else self.odd

    @cached_property
    def spread(self) -> np.ndarray:
        """Of each modelled series: the unit of its basis columns' coefficients."""
        return scale_heights(self.modelled.y, np.zeros(1), self.settings.center)[2].scale

    @property
    def driven(self) -> bool:
        return bool(self.labels.drivers)

    @cached_property
    def designs(self) -> list[Design]:
        """For a series with no points, that of one point."""
        each = zip(self.covariates, ~np.isnan(self.data.y), strict=True)
        drivers = self.labels.drivers
        return [Design(drivers, z[s] if s.any() else np.zeros_like(z[:1])) for z, s in each]

    @cached_property
    def edges(self) -> np.ndarray:
        """Of each series' transform, which is the user's logarithm or the search's own."""
        return np.column_stack([np.where(self.labels.log, 0, -self.shift), self.ceiling])

    @property
    def logs(self) -> np.ndarray:
        """Which series have one."""
        return np.asarray(~np.isnan(self.edges).all(1))

    @property
    def relative(self) -> bool:
        """Whether a single series' is the plain logarithm, whose differences are percentages."""
        return bool(self.edges[0, 0] == 0 and np.isnan(self.ceiling[0]))

    @property
    def fitted_labels(self) -> Labels:
        """Those of what the trees describe, for a single series."""
        return replace(self.labels, log=bool(self.logs[0]))

    def to_y(self, values: np.ndarray) -> np.ndarray:
        """Modelled values (batch, ...) in the user's units."""
        return transform.inverse(self.edges, values)

    def slope(self, heights: np.ndarray) -> np.ndarray:
        """Of a single series' y, at some modelled heights."""
        return np.asarray(1 / transform.jacobian(self.edges, self.to_y(heights[None]))[0])

    def rise(self, heights: np.ndarray, by: ArrayLike) -> np.ndarray:
        """What its y gains on average, if those all move by some amounts."""
        raised = self.to_y(np.add.outer(by, heights)[None])[0]
        return np.asarray((raised - self.to_y(heights[None])[0]).mean(-1))

    def tree(self, row: int, slot: int) -> Kernel:
        return self.trees[self.tree_index[row, slot]]

    def params(self, row: int, slot: int) -> Params:
        return index_of(self.tree(row, slot), self.columns).unflatten(self.values[row, slot])

    def ranked(self, row: int) -> list[int]:
        """The slots that hold a tree, best first."""
        order = np.argsort(-self.score[row], kind="stable")
        return order[self.tree_index[row, order] >= 0].tolist()

    def observed(
        self, row: int, modelled: bool = False
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """x (n, columns), y and the error bars of one series, in order, with no missing point."""
        x, y, errors, *_ = (self.modelled if modelled else self.data).rows(row)
        seen = self.order(row, modelled)
        return x[seen], y[seen], np.zeros(len(seen)) if errors is None else errors[seen]

    def order(self, row: int, modelled: bool = False) -> np.ndarray:
        """Where those points are in the data."""
        x, y, *_ = (self.modelled if modelled else self.data).rows(row)
        seen = np.flatnonzero(~np.isnan(y))
        return seen[np.argsort(x[seen, 0], kind="stable")] if self.columns == 1 else seen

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
            covariates=self.covariates[rows],
            ahead=self.ahead and self.ahead.rows(rows),
            stored_weights=None if self.stored_weights is None else self.stored_weights[rows],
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
        width = whole.values.shape[-1]
        for name, array in (part.arrays | {"tree_index": renumber[part.tree_index]}).items():
            array = array[:, :, :width] if name == "values" else array
            whole.arrays[name][np.ix_(rows, *map(np.arange, array.shape[1:]))] = array
        paths |= dict(zip(rows.tolist(), part.paths, strict=False))
    listed = tuple(paths.get(row, ()) for row in range(len(whole))) if any(paths.values()) else ()
    return replace(whole, paths=listed)


def bic(log_likelihood: ArrayLike, n_params: ArrayLike, n: ArrayLike) -> np.ndarray:
    return np.asarray(n_params * np.log(np.maximum(n, 1)) - np.multiply(2, log_likelihood))
