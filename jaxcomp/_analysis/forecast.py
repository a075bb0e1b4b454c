"""Forecasts from the mixture of the candidates: exact quantiles, and whole paths."""

import warnings
from collections.abc import Sequence
from numbers import Integral
from statistics import NormalDist
from typing import TYPE_CHECKING

import numpy as np

from jaxcomp._analysis import driven, prediction
from jaxcomp._analysis.bounds import bounds, totals
from jaxcomp._analysis.drawn import predicting
from jaxcomp._analysis.fitted import Fitted
from jaxcomp._analysis.odd import departures
from jaxcomp._data.labels import Labels
from jaxcomp._records.fits import Fits
from jaxcomp._support.options import option

if TYPE_CHECKING:
    import pandas as pd

MAX_HORIZON = 100_000
MAX_VALUES = 20_000_000
MAX_PATH = 5_000
_PATH_DRAWS = 64


def check_level(level: float) -> float:
    """A probability, from 0.95 or from 95."""
    if not (0 < level < 1 or 1 < level < 100):
        raise ValueError(f"The level is a probability or a percentage, such as 0.95; got {level}.")
    return level if level < 1 else level / 100


def check_request(horizon: int, series: int, quantiles: Sequence[float], samples: int) -> None:
    """Refuse what could not be delivered, before any work is done."""
    if not isinstance(horizon, Integral) or not 1 <= horizon <= MAX_HORIZON:
        raise ValueError(f"The horizon must be from 1 to {MAX_HORIZON:,} steps; got {horizon}.")
    if not all(0 < q < 1 for q in quantiles):
        raise ValueError(f"Quantiles must lie between 0 and 1; got {list(quantiles)}.")
    if samples < 0 or (samples and horizon > MAX_PATH):
        raise ValueError(f"Ask for 0 or more sample paths, of at most {MAX_PATH:,} points.")
    if series * horizon * (3 + len(quantiles) + samples) > MAX_VALUES:
        raise ValueError(f"That is over {MAX_VALUES:,} values. Ask for fewer steps or paths.")


def check_one_column(columns: int) -> None:
    if columns > 1:
        raise ValueError(
            "Inputs of several columns have no next step. Read one column as x or, in Python, give "
            "the points as x_new."
        )


def default_horizon(n: np.ndarray) -> int:
    """A tenth of the typical series."""
    return max(1, round(float(np.median(n)) / 10))


def usual_horizon(fits: Fits) -> int:
    """The same or, with covariates, as far as their values are given, which may be 0."""
    if all(driver.country for driver in fits.labels.drivers):
        return default_horizon(fits.n)
    spare = int((fits.data.y.shape[1] - fits.n).max())
    return reach(fits, spare) if spare else 0


def planned_horizon(fits: Fits) -> int:
    """How many steps ahead the last value of any covariate is, whatever gaps come before it."""
    own = [not driver.country for driver in fits.labels.drivers]
    if not any(own) or not (spare := int((fits.data.y.shape[1] - fits.n).max())):
        return 0
    given = ~np.isnan(driven.values_at(fits, future(fits, spare))[..., own][fits.n > 0])
    return int(np.flatnonzero(given.any(2).all(0)).max(initial=-1)) + 1


def reach(fits: Fits, horizon: int) -> int:
    """How many of so many steps ahead have values for all the drivers."""
    if not fits.driven:
        return horizon
    values = driven.values_at(fits, future(fits, horizon))[fits.n > 0]
    return int(np.cumprod(~np.isnan(values).any((0, 2))).sum())


def future(fits: Fits, horizon: int) -> np.ndarray:
    """The next inputs after each series' last observation, (batch, horizon, 1)."""
    check_one_column(fits.columns)
    check_request(horizon, len(fits), (), 0)
    rows, known = [], {}
    longest = fits.observed(int(fits.n.argmax()))[0][:, 0]
    for row in range(len(fits)):
        # A series with no values still has the dates of its rows.
        x = (fits.observed(row)[0] if fits.n[row] else np.nan_to_num(fits.data.x[row]))[:, 0]
        if not np.ptp(x) and len(longest):  # With no step of its own, it takes the batch's.
            x = x[0] - np.array([fits.labels.step(longest), 0])
        if (key := x.tobytes()) not in known:
            known[key] = fits.labels.future(x, horizon)
        rows.append(known[key])
    return np.array(rows)[..., None]


def z_score(level: float) -> float:
    """How many standard deviations a central normal interval reaches to each side."""
    return NormalDist().inv_cdf(0.5 + level / 2)


def tails(level: float) -> list[float]:
    return [(1 - level) / 2, (1 + level) / 2]


def mixture(
    fits: Fits, x_new: np.ndarray, probabilities: Sequence[float], outliers: bool = True
) -> np.ndarray:
    """The mean and then each quantile of a new observation, (1 + quantiles, batch, m).

    The mean is that of an ordinary one. Quantiles allow for `outliers` at the rate seen.
    """
    result = np.empty((1 + len(probabilities), *x_new.shape[:2]))
    wanted, strays = prediction.worthwhile(fits, fits.weights, 1e-6), departures(fits)
    for piece in prediction.in_pieces(fits, x_new, wanted):
        rows, points, drawn, each = piece
        some, weights, pooled = fits.rows(rows), fits.weights[rows], piece.pooled(wanted.shape[1])
        new, own = x_new[rows, points], strays[rows, : None if outliers else 0, None]
        result[0, rows, points] = prediction.mix(
            prediction.in_users_units(some, new, pooled), weights
        ).mean
        usual, rates = (
            prediction.mix(pooled, weights),
            ~np.isnan(own[..., 0]) / some.n[:, None].clip(1),
        )
        means = np.hstack([each.mean, usual.mean[:, None] + own])
        stds = np.hstack([each.std, usual.std[:, None] + 0 * own])
        shares = np.hstack([drawn.weights(weights) * (1 - rates.sum(1, keepdims=True)), rates])
        low, high = bounds(some, new)
        for i, probability in enumerate(probabilities, 1):
            quantile = some.to_y(mixture_quantile(means, stds, shares, probability))
            result[i, rows, points] = np.clip(quantile, low, high)
    return result


def mixture_quantile(
    mean: np.ndarray, std: np.ndarray, weights: np.ndarray, probability: float
) -> np.ndarray:
    """By bisection between the parts' own quantiles. Parts (batch, slots, m) may be NaN."""
    from scipy import special  # Slow to import, and a plain search does without it.

    live = ~np.isnan(mean).all((0, 2))
    mean, std, weights = mean[:, live], np.maximum(std[:, live], 1e-300), weights[:, live]
    share = np.where(np.isnan(mean), 0, weights[..., None])
    own = mean + std * special.ndtri(probability)
    low, high = (f.reduce(own, 1, initial=np.nan) for f in (np.fmin, np.fmax))
    for _ in range(40):
        middle = (low + high) / 2
        below = np.nansum(share * special.ndtr((middle[:, None] - mean) / std), 1)
        short = below < probability * share.sum(1)
        low, high = np.where(short, middle, low), np.where(short, high, middle)
    return (low + high) / 2


def sample(fits: Fits, x_new: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Paths of new observations (batch, count, m), each from one draw of the posterior."""
    check_request(max(x_new.shape[1], 1), len(fits), (), count)
    paths = np.full((len(fits), count, x_new.shape[1]), np.nan)
    random = np.random.default_rng(seed)
    # Each draw of the parameters costs a factorisation, so paths share them.
    distinct = min(count, _PATH_DRAWS, max(4, (1 << 13) // max(x_new.shape[1], 1)))
    for row in np.flatnonzero(fits.weights.any(1)).tolist():
        one = fits.rows(np.array([row]))
        drawn = predicting(one, prediction.worthwhile(one, one.weights))
        shares = drawn.weights(one.weights)[0].cumsum()
        picks = np.searchsorted(
            shares, (np.arange(distinct) + random.random()) / distinct * shares[-1]
        )
        picks = random.permutation(np.resize(random.permutation(picks), count))
        basis = driven.columns_at(one, x_new[row, None])[0]
        for pick in np.unique(picks):
            fitted, own = Fitted.of(drawn.fits, 0, pick), picks == pick
            seed = int(random.integers(2**31))
            paths[row, own] = fitted.sample(x_new[row], basis, int(own.sum()), seed)
        if one.data.y_error is not None:
            paths[row] += random.normal(0, prediction.typical_error(one), paths[row].shape)
        if len(strays := departures(one)[0]):
            paths[row] += random.choice(
                np.pad(strays, (0, one.n[0] - len(strays))), paths[row].shape
            )
    for row, (last, _) in totals(fits).items():  # Their paths are put in rising order.
        order = np.argsort(x_new[row, :, 0])
        later = order[x_new[row, order, 0] > last]
        paths[row][:, later] = np.sort(paths[row][:, later])
    return np.clip(fits.to_y(paths), *bounds(fits, x_new)[:, :, None])


def _warn_of_sign(fits: Fits, lower: np.ndarray, upper: np.ndarray) -> None:
    y = np.nan_to_num(fits.data.y)
    below, above = (y >= 0).all(1) & (lower < 0).any(1), (y <= 0).all(1) & (upper > 0).any(1)
    crossing = (below | above) & y.any(1) & (not fits.labels.log)
    if crossing.any() and fits.settings.nonnegative is None and fits.data.bounds is None:
        name = fits.names[crossing.argmax()] if fits.batched else fits.labels.y
        others = f" and {crossing.sum() - 1:,} more" * int(crossing.sum() > 1)
        warnings.warn(
            f"The forecast of {name}{others} reaches past 0, which the data never do. If they "
            f"cannot be negative, fit with {option('nonnegative', True)}.",
            stacklevel=4,
        )


def forecast_table(
    fits: Fits,
    x: np.ndarray,
    level: float,
    quantiles: Sequence[float] = (),
    samples: int = 0,
    seed: int = 0,
) -> "pd.DataFrame":
    """What `Result.forecast` returns, at x (batch, m, columns)."""
    check_request(x.shape[1], len(fits), quantiles, samples)
    names = ["mean", "lower", "upper", *(f"q{q:.10g}" for q in quantiles)]
    columns = dict(zip(names, mixture(fits, x, [*tails(level), *quantiles]), strict=True))
    _warn_of_sign(fits, columns["lower"], columns["upper"])
    if samples:
        paths = sample(fits, x, samples, seed)
        columns |= {f"sample{i + 1}": paths[:, i] for i in range(samples)}
    return table(fits.labels, x, fits.batched, columns)


def table(
    labels: Labels, x: np.ndarray, batched: bool, columns: dict[str, np.ndarray]
) -> "pd.DataFrame":
    """A DataFrame with a row for each series and point of x (batch, m, columns)."""
    import pandas as pd

    batch, m, width = x.shape
    front = {"id": np.repeat(labels.ids or np.arange(batch), m)} if batched else {}
    if width == 1:
        front["x"] = labels.to_index(x.ravel())
    else:
        front |= {f"x{i + 1}": x[..., i].ravel() for i in range(width)}
    return pd.DataFrame(front | {name: values.ravel() for name, values in columns.items()})
