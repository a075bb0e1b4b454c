"""What a search returns."""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxcomp import _forecast, _prediction, _saving
from jaxcomp._answers import Answers
from jaxcomp._explain.ranking import is_spectral, ranked
from jaxcomp._fits import Status
from jaxcomp._grammar import Kernel
from jaxcomp._kernels import LIN, RBF
from jaxcomp._params import Params
from jaxcomp._prediction import Prediction

_FAMILIES = ("compositional", "spectral", "rbf", "linear")


@dataclass(frozen=True)
class Candidate:
    """One tree fitted to one series, in the data's units."""

    kernel: Kernel
    params: Params
    log_likelihood: float
    bic: float
    weight: float
    n_params: int
    status: Status

    def to_dict(self) -> dict[str, Any]:
        """Plain data, with the kernel as a sum of products. A failed fit's numbers are None."""
        factors = [
            {"kind": leaf.kind.name}
            | ({} if leaf.column is None else {"column": leaf.column})
            | {name: _plain(value) for name, value in factor.items()}
            for leaf, factor in zip(self.kernel.leaves, self.params.factors, strict=True)
        ]
        terms = zip(self.kernel.terms, self.params.variances, strict=True)
        return {
            "kernel": str(self.kernel),
            "description": self.kernel.describe(),
            "status": self.status.name.lower(),
            "log_likelihood": _plain(self.log_likelihood),
            "bic": _plain(self.bic),
            "weight": self.weight,
            "n_params": self.n_params,
            "noise_variance": _plain(self.params.noise_variance),
            "terms": [
                {"variance": _plain(variance), "factors": [dict(factors[i]) for i in term]}
                for term, variance in terms
            ],
        }


class Result(Answers):
    """Fitted candidates for one series or a batch. `search` and `discover` make it.

    Arrays are (candidates,) for one series and (batch, candidates) for a batch, in the order of
    ``candidates``. ``result[i]`` is series i of a batch.
    """

    @property
    def candidates(self) -> tuple[Kernel, ...]:
        """The trees, in the order given."""
        return self._fits.trees

    @property
    def criterion(self) -> str:
        """What ranks and weights the candidates: "bic" or "lml"."""
        return self._fits.settings.criterion

    @property
    def n(self) -> Any:
        """The number of points that were not missing."""
        return self._per_series(self._fits.n)

    @property
    def mean(self) -> Any:
        """What was subtracted from y before fitting, and is added back to predictions."""
        return self._per_series(self._fits.mean)

    @property
    def log_likelihood(self) -> np.ndarray:
        """The log density of y − mean, in y's own units; −inf where there is no fit."""
        return self._per_candidate(self._fits.log_likelihood, -np.inf)

    @property
    def bic(self) -> np.ndarray:
        """−2 log likelihood + parameters × log n."""
        return self._per_candidate(self._fits.bic, np.inf)

    @property
    def weights(self) -> np.ndarray:
        """Each candidate's share of an averaged prediction."""
        return self._per_candidate(self._fits.weights, 0.0)

    @property
    def status(self) -> np.ndarray:
        """How each fit ended, as values of `Status`."""
        return self._per_candidate(self._fits.status, Status.NOT_FITTED)

    @property
    def converged(self) -> np.ndarray:
        """Whether each fit stopped because it had nothing more to gain."""
        return np.asarray(self.status == Status.CONVERGED)

    @property
    def path(self) -> tuple[tuple[str, float], ...]:
        """The trees that led `discover` to the winner of a single series, each with its BIC."""
        self._single("path")
        return self._fits.paths[0] if self._fits.paths else ()

    @property
    def ranking(self) -> tuple[Candidate, ...]:
        """The candidates of a single series, best first."""
        self._single("ranking")
        return tuple(map(self._candidate, ranked(self._fits, 0)))

    @property
    def best(self) -> Candidate:
        """The winner for a single series."""
        self._single("best")
        return self._candidate(int(self._fits.score[0].argmax()))

    def candidate(self, kernel: Kernel | str) -> Candidate:
        """The fit of one tree to a single series."""
        self._single("candidate")
        return self._candidate(int(self._slots_of(kernel)[0].argmax()))

    def families(self) -> dict[str, Candidate]:
        """The best "compositional", "spectral", "rbf" and "linear" candidate of a single series."""
        self._single("families()")
        best: dict[str, Candidate] = {}
        for candidate in self.ranking:
            tree = candidate.kernel
            spectral = is_spectral(tree)
            members = (not spectral, spectral, tree == RBF, tree == LIN)
            for family in np.compress(members, _FAMILIES).tolist():
                best.setdefault(family, candidate)
        return {family: best[family] for family in _FAMILIES if family in best}

    def predict(self, x_new: Any, candidate: Kernel | str | None = None) -> Prediction:
        """The posterior at x_new, averaged over the candidates by weight, or from one of them."""
        weights = self._fits.weights if candidate is None else 1.0 * self._slots_of(candidate)
        predict = _forecast.predict_from_log if self._labels.log else _prediction.predict
        mixed = predict(self._fits, self._points(x_new), weights)
        return Prediction(*map(self._per_series, mixed))

    def predict_each(self, x_new: Any) -> Prediction:
        """Every candidate's posterior: (candidates, m), or (batch, candidates, m)."""
        each = _prediction.predict_each(self._fits, self._points(x_new))
        each = _forecast.from_log(each) if self._labels.log else each
        return Prediction(*(self._per_candidate(part, np.nan) for part in each))

    def to_dict(self) -> dict[str, Any]:
        """A single series' result as plain data for JSON, with the candidates best first."""
        self._single("to_dict()")
        head = {"n": int(self.n), "mean": _plain(self.mean), "criterion": self.criterion}
        path = {"path": [{"kernel": k, "bic": bic} for k, bic in self.path]} if self.path else {}
        return (
            head
            | self._labels.to_dict()
            | {"candidates": [c.to_dict() for c in self.ranking]}
            | path
        )

    def __len__(self) -> int:
        return len(self._fits)

    def __getitem__(self, index: Any) -> "Result":
        if not self._batched:
            raise TypeError(
                "This result is for a single series. Use .best, .ranking or .candidate()."
            )
        if isinstance(index, str):
            if index not in (self.ids or ()):
                raise KeyError(f"There is no series {index!r}. result.ids lists their names.")
            index = (self.ids or ()).index(index)
        return self._rows(index)

    def __iter__(self) -> Iterator["Result"]:
        return (self[i] for i in range(len(self)))

    def __repr__(self) -> str:
        if self._batched:
            return f"<Result: {len(self)} series, {len(self.candidates)} candidates>"
        return f"<Result: {self.best.kernel} wins, of {len(self.candidates)} candidates>"

    def _per_series(self, array: np.ndarray) -> Any:
        return array if self._batched else array[0]

    def _per_candidate(self, array: np.ndarray, absent: float) -> np.ndarray:
        if self._fits.settings.method != "search":
            rows, slots = np.nonzero(self._fits.tree_index >= 0)
            spread = np.full(
                (len(self), len(self.candidates), *array.shape[2:]), absent, array.dtype
            )
            spread[rows, self._fits.tree_index[rows, slots]] = array[rows, slots]
            array = spread
        view = self._per_series(array).view()
        view.flags.writeable = False
        return view

    def _candidate(self, slot: int) -> Candidate:
        fits = self._fits
        return Candidate(
            kernel=fits.tree(0, slot),
            params=fits.params(0, slot),
            log_likelihood=float(fits.log_likelihood[0, slot]),
            bic=float(fits.bic[0, slot]),
            weight=float(fits.weights[0, slot]),
            n_params=int(fits.n_params[0, slot]),
            status=Status(fits.status[0, slot]),
        )


def load(path: str | os.PathLike[str]) -> Result:
    """Read a result that `Result.save` or `--save` wrote."""
    return Result(*_saving.load(path))


def _plain(value: Any) -> Any:
    if np.ndim(value):
        return [_plain(part) for part in value]
    return float(value) if math.isfinite(value) else None
