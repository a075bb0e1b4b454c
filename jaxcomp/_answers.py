"""What a result can tell its user. Each method hands over to the module that does the work."""

import os
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from jaxcomp import _backtest, _engine, _forecast, _saving, _update
from jaxcomp._backtest import Backtest
from jaxcomp._explain import checks, parts, words
from jaxcomp._explain.checks import Checks
from jaxcomp._explain.model import Model
from jaxcomp._explain.parts import Decomposition
from jaxcomp._fits import Fits, Status
from jaxcomp._grammar import Kernel
from jaxcomp._labels import Labels
from jaxcomp._parsing import as_tree
from jaxcomp._validation import check_new_points


class Answers:
    """The half of `Result` that forecasts, explains and keeps a fit."""

    def __init__(self, fits: Fits, batched: bool, labels: Labels | None = None) -> None:
        self._fits, self._batched, self._labels = fits, batched, labels or Labels()
        self._backtests: dict[tuple[int, int, float], Backtest] = {}

    @property
    def _parts(self) -> tuple[Fits, bool, Labels]:
        """For the layers above: plots, the report and the command line."""
        return self._fits, self._batched, self._labels

    @property
    def ids(self) -> tuple[str, ...] | None:
        """The names of a batch's series, if they came with names. `result[name]` selects one."""
        return self._labels.ids

    def forecast(
        self,
        horizon: int | None = None,
        *,
        x_new: Any = None,
        level: float = 0.95,
        quantiles: Sequence[float] = (),
        samples: int = 0,
        seed: int = 0,
    ) -> Any:
        """New observations, `horizon` steps on or at `x_new`, averaged over the candidates.

        Returns a DataFrame of x, mean, lower and upper (after id, for a batch), then a column for
        each of the `quantiles` and for each of `samples` whole paths.
        """
        if (horizon is None) == (x_new is None):
            raise ValueError("Give either a horizon or x_new.")
        fits, labels, level = self._fits, self._labels, _forecast.check_level(level)
        x = self._points(x_new) if horizon is None else _forecast.future(fits, labels, horizon)
        _forecast.check_request(x.shape[1], len(fits), quantiles, samples)
        names = ["mean", "lower", "upper", *(f"q{q:.10g}" for q in quantiles)]
        values = _forecast.mixture(fits, labels.log, x, [*_forecast.tails(level), *quantiles])
        columns = dict(zip(names, values, strict=True))
        if samples:
            paths = _forecast.sample(fits, labels.log, x, samples, seed)
            columns |= {f"sample{i + 1}": paths[:, i] for i in range(samples)}
        return _forecast.table(labels, x, self._batched, columns)

    def decompose(self, x_new: Any = None, candidate: Kernel | str | None = None) -> Decomposition:
        """The additive parts of the best candidate, or of another, at the data or at `x_new`."""
        model = self._model("decompose()", candidate)
        return parts.decompose(
            model, self._labels, None if x_new is None else self._points(x_new)[0]
        )

    def describe(self) -> str:
        """The best fit in plain sentences with its numbers, one line for each part."""
        self._single("describe()")
        return "\n".join(words.describe(self._fits, 0, self._labels))

    def check(self, level: float = 0.95, candidate: Kernel | str | None = None) -> Checks:
        """Residuals, their autocorrelation, coverage and `warnings`, of the best fit or another."""
        model = self._model("check()", candidate)
        return checks.check(model, self._labels, _forecast.check_level(level))

    def backtest(
        self, horizon: int, folds: int = 3, *, level: float = 0.95, progress: bool | None = None
    ) -> Backtest:
        """Repeat the search without the last 1, 2, ... `folds` horizons, and forecast each."""
        asked = horizon, folds, _forecast.check_level(level)
        if asked not in self._backtests:  # A report asks again for what a command has printed.
            self._backtests[asked] = _backtest.backtest(*self._parts, *asked, progress)
        return self._backtests[asked]

    def update(
        self, x: Any, y: Any = None, *, y_error: Any = None, progress: bool | None = None
    ) -> Self:
        """A new result with these points added, whose fits start from the present parameters."""
        data = _update.extend(self._fits.data, self._labels, x, y, y_error)
        fits = _engine.refit(self._fits, data, warm=True, progress=progress)
        return type(self)(fits, self._batched, self._labels)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the result and its data to one file, for `jaxcomp.load`."""
        _saving.save(path, self._fits, self._labels, self._batched)

    def report(
        self,
        path: str | os.PathLike[str],
        *,
        horizon: int | None = None,
        level: float = 0.95,
        folds: int = 3,
        progress: bool | None = None,
    ) -> None:
        """Write one self-contained HTML page. Its backtest costs `folds` more fits; 0 omits it."""
        from jaxcomp._report.content import write_report

        write_report(path, self, horizon, _forecast.check_level(level), folds, progress)

    def to_frame(self) -> Any:
        """The ranking as a DataFrame: a row for each candidate of each series, best first."""
        import pandas as pd

        fits = self._fits
        order = np.argsort(-fits.score, 1, kind="stable")
        rows, ranks = np.nonzero(np.take_along_axis(fits.tree_index, order, 1) >= 0)
        chosen = rows, order[rows, ranks]
        columns = {"id": np.array(self.ids or range(len(fits)))[rows]} if self._batched else {}
        columns |= {
            "rank": ranks + 1,
            "kernel": np.array([str(tree) for tree in fits.trees])[fits.tree_index[chosen]],
            "weight": fits.weights[chosen],
            "bic": fits.bic[chosen],
            "log_likelihood": fits.log_likelihood[chosen],
            "n_params": fits.n_params[chosen],
            "status": np.array([status.name.lower() for status in Status])[fits.status[chosen]],
        }
        return pd.DataFrame(columns)

    def _repr_html_(self) -> str:
        from jaxcomp._report.page import notebook_html

        return notebook_html(*self._parts)

    def _points(self, x_new: Any) -> np.ndarray:
        return check_new_points(self._labels.to_numbers(x_new), self._fits.data, self._batched)

    def _single(self, name: str) -> None:
        if self._batched:
            raise ValueError(f"This result holds a batch. Pick a series first: result[i].{name}")

    def _slots_of(self, kernel: Kernel | str) -> np.ndarray:
        trees = self._fits.trees
        if (tree := as_tree(kernel)) not in trees:
            names = ", ".join(map(str, trees[:20]))
            raise ValueError(f"{tree} was not fitted. Choose among the candidates: {names}.")
        return np.asarray(self._fits.tree_index == trees.index(tree))

    def _rows(self, index: Any) -> Self:
        rows = np.arange(len(self._fits))[index]
        fits = self._fits.rows(np.atleast_1d(rows))
        return type(self)(fits, rows.ndim > 0, self._labels.select(rows))

    def _model(self, name: str, candidate: Kernel | str | None) -> Model:
        self._single(name)
        slot = None if candidate is None else int(self._slots_of(candidate)[0].argmax())
        return Model.of(self._fits, 0, slot)
