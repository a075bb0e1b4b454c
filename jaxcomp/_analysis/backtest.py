"""A rolling-origin backtest: the whole search again on each shortened series, as one batch."""

import dataclasses
from typing import TYPE_CHECKING

import numpy as np

from jaxcomp._analysis import forecast
from jaxcomp._analysis.cycles import cycles
from jaxcomp._data.covariates import Covariates
from jaxcomp._data.grid import spacing_of
from jaxcomp._records.fits import Fits
from jaxcomp._search.labelled import refit
from jaxcomp._support.text import number

if TYPE_CHECKING:
    import pandas as pd

MIN_POINTS = 8  # Before the earliest origin.


@dataclasses.dataclass(frozen=True)
class Backtest:
    """Forecasts of points that the fits had not seen. Scores are over all series and folds.

    Attributes:
        table: a row for each forecast, of x, fold, step, actual, mean, lower, upper, naive and
            seasonal_naive (after id, for a batch).
        level: the probability of the intervals.

    Examples:
        >>> print(result.backtest(12, folds=2))
        Backtest from 2 origins, up to 12 ahead: the mean absolute error is ...
    """

    table: "pd.DataFrame"
    level: float

    @property
    def mae(self) -> float:
        """The mean absolute error.

        Examples:
            >>> round(result.backtest(12, folds=2).mae, -1)
            30.0
        """
        return float(self._errors("mean").mean())

    @property
    def rmse(self) -> float:
        """The root mean squared error.

        Examples:
            >>> test = result.backtest(12, folds=2)
            >>> test.rmse > test.mae
            True
        """
        return float((self._errors("mean") ** 2).mean() ** 0.5)

    @property
    def naive_mae(self) -> float:
        """The mean absolute error of repeating the last value before each origin.

        Examples:
            >>> round(result.backtest(12, folds=2).naive_mae)
            84
        """
        return float(self._errors("naive").mean())

    @property
    def seasonal_naive_mae(self) -> float:
        """That of repeating the last turn of the cycle, whichever of the series' does best.

        Without a cycle it is `naive_mae`.

        Examples:
            >>> round(result.backtest(12, folds=2).seasonal_naive_mae)
            48
        """
        return float(self._errors("seasonal_naive").mean())

    @property
    def coverage(self) -> float:
        """The share of the actual values that lie within their intervals.

        Examples:
            >>> result.backtest(12, folds=2).coverage < 0.95  # LIN+PER is overconfident here.
            True
        """
        return float(self.table["actual"].between(self.table["lower"], self.table["upper"]).mean())

    def of_series(self, id: str | int) -> "Backtest":
        """The part of a batch's backtest that concerns one series.

        Returns:
            A `Backtest` of the series with this name or, where there are no names, this number.

        Examples:
            >>> batch = jc.search(x, np.stack([y, y[::-1]]), [LIN, LIN + PER])
            >>> len(batch.backtest(12, folds=1).of_series(0).table)
            12
        """
        return Backtest(self.table[self.table["id"] == id].drop(columns="id"), self.level)

    def _errors(self, column: str) -> "pd.Series":
        return (self.table["actual"] - self.table[column]).abs()

    def __str__(self) -> str:
        folds, horizon = self.table["fold"].max(), self.table["step"].max()
        seasonal = f" and {number(self.seasonal_naive_mae)} for repeating the last cycle"
        seasonal *= not self.table["seasonal_naive"].equals(self.table["naive"])
        return (
            f"Backtest from {folds} origin{'s' * int(folds > 1)}, up to {horizon} ahead: the mean "
            f"absolute error is {number(self.mae)}, against {number(self.naive_mae)} for repeating "
            f"the last value{seasonal}. The {100 * self.level:g}% intervals cover "
            f"{self.coverage:.0%}."
        )


def check_room(n: np.ndarray, horizon: int, folds: int) -> np.ndarray:
    """Which series are long enough."""
    if horizon < 1 or folds < 1:
        raise ValueError(f"The horizon and the folds must be 1 or more; got {horizon} and {folds}.")
    if n.max() < folds * horizon + MIN_POINTS:
        raise ValueError(
            f"A backtest with {folds} folds of {horizon} needs {folds * horizon + MIN_POINTS} "
            f"points, and there are {n.max()}. Use fewer folds or a shorter horizon."
        )
    return n >= folds * horizon + MIN_POINTS


def backtest(fits: Fits, horizon: int, folds: int, level: float, progress: bool | None) -> Backtest:
    if fits.columns > 1:
        raise ValueError("Inputs of several columns have no order to backtest in. Use check().")
    series = np.flatnonzero(check_room(fits.n, horizon, folds))
    rows, labels = np.repeat(series, folds), fits.labels
    x, y, *_ = data = fits.data.rows(rows)
    order = np.lexsort((x[..., 0], np.isnan(y)), axis=-1)
    origin = fits.n[rows] - horizon * np.tile(np.arange(folds, 0, -1), len(series))
    known = np.argsort(order, -1) < origin[:, None]
    # No warm start: the full fit has seen the points that are to be predicted.
    data, covariates = data.without(~known), fits.covariates[rows]
    refits = refit(fits, data, covariates if fits.driven else None, warm=False, progress=progress)

    ahead = np.take_along_axis(order, origin[:, None] + np.arange(-1, horizon), 1)
    x_new = np.take_along_axis(x, ahead[:, 1:, None], 1)
    values = np.take_along_axis(np.exp(y) if labels.log else y, ahead, 1)
    actual, naive = values[:, 1:], np.repeat(values[:, :1], horizon, 1)
    later = Covariates(x_new[..., 0], np.take_along_axis(covariates, ahead[:, 1:, None], 1))
    refits = dataclasses.replace(refits, ahead=later)
    seasonal = [
        _seasonal_naive(fits.rows(int(row)), own, actual[i * folds : (i + 1) * folds])
        for i, (row, own) in enumerate(zip(series, origin.reshape(-1, folds), strict=True))
    ]
    mean, lower, upper = forecast.mixture(refits, x_new, forecast.tails(level))
    _, fold, step = np.indices((len(series), folds, horizon)) + 1
    columns = {"fold": fold, "step": step, "actual": actual, "mean": mean}
    columns |= {
        "lower": lower,
        "upper": upper,
        "naive": naive,
        "seasonal_naive": np.array(seasonal),
    }
    ids = np.array(labels.ids or range(len(fits)), object)[series]
    named = dataclasses.replace(labels, ids=tuple(ids))
    points = x_new.reshape(len(series), -1, 1)
    return Backtest(forecast.table(named, points, fits.batched, columns), level)


def _seasonal_naive(fits: Fits, origins: np.ndarray, actual: np.ndarray) -> np.ndarray:
    """For each origin, the last values that lie a whole number of cycles before those to come."""
    x, y, _ = fits.observed(0)
    x, y = x[:, 0], np.exp(y) if fits.labels.log else y
    step, ahead = spacing_of(x), x[origins[:, None] + np.arange(actual.shape[1])]
    last, options = x[origins - 1, None], []
    for period in (cycle.period for cycle in cycles(fits) if cycle.likely):
        period = max(round(period / step), 1) * step
        earlier = ahead - period * np.ceil((ahead - last) / period - 1e-6)
        if earlier.min() > x[0] - step / 2:
            nearest = np.searchsorted((x[1:] + x[:-1]) / 2, earlier)
            options.append(y[np.minimum(nearest, origins[:, None] - 1)])
    plain = y[origins - 1, None].repeat(actual.shape[1], 1)
    return min(options, key=lambda option: abs(option - actual).mean(), default=plain)
