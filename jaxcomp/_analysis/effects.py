"""What each driver does to a single series, over the candidates by weight."""

import dataclasses
from functools import partial

import numpy as np

from jaxcomp._analysis.sizes import Size, likely, quantiles
from jaxcomp._data import returns
from jaxcomp._records.fits import Fits
from jaxcomp._search.asking import Question, ask

ASSERTED = 0.5  # The probability from which a driver is said to matter, or a change to be there.
_ABSENT, _STRAIGHT, _CURVED = 0.5, 0.3, 0.2  # Before the data.
_POINTS = 60


@dataclasses.dataclass(frozen=True)
class Effect:
    """The change in y for one more unit of a driver, or for one level of it against another."""

    size: float  # of a curved effect, the average slope
    interval: tuple[float, float]  # 95%; widened to hold 0 unless it probably matters
    probability: float  # that the driver matters
    curved: float  # the probability that its effect is curved
    against: str | None = None  # the level that a category's is compared with


@dataclasses.dataclass(frozen=True)
class Curve:
    """What one driver adds to y at each of some values, against its average or its first level."""

    values: np.ndarray
    effect: np.ndarray  # (3, values): with both ends of its interval
    discrete: bool


@dataclasses.dataclass(frozen=True)
class _Coefficients:
    """Some of them, under each of the likely candidates."""

    weights: np.ndarray
    means: np.ndarray  # (candidates, k)
    covariances: np.ndarray

    @classmethod
    def of(cls, fits: Fits) -> "_Coefficients":
        slots = likely(fits)
        *_, means, covariances = zip(*ask(fits, [Question(0, s) for s in slots]), strict=True)
        return cls(np.array([*slots.values()]), np.array(means), np.array(covariances))

    def __getitem__(self, own: slice) -> "_Coefficients":
        return _Coefficients(self.weights, self.means[:, own], self.covariances[:, own, own])

    def times(self, columns: np.ndarray) -> np.ndarray:
        """The median and the interval (3, m), for columns (m, k)."""
        variances = np.sum(columns @ self.covariances * columns, -1).clip(0)
        return quantiles(self.means @ columns.T, np.sqrt(variances), self.weights)

    def log_odds_of_zero(self) -> float:
        """The Bayes factor that all are 0: the posterior over the prior there (Savage–Dickey)."""
        variances, axes = np.linalg.eigh(self.covariances)
        variances, means = variances.clip(1e-15), np.einsum("ck,ckj->cj", self.means, axes)
        each = -0.5 * np.sum(means**2 / variances + np.log(variances), 1)
        return float(np.logaddexp.reduce(each + np.log(self.weights / self.weights.sum())))


def effects(fits: Fits) -> dict[str, Effect]:
    """By the name of the column, or by "column=level"."""
    if not fits.driven or not fits.weights.any():
        return {}
    design, every, found = fits.designs[0], _Coefficients.of(fits), {}
    for i, (driver, place) in enumerate(zip(design.drivers, design.places, strict=True)):
        own, names = every[place], [f"{driver.name}={level}" for level in driver.levels[1:]]
        bends = own[len(names) or 1 :]
        factors = np.array([own.log_odds_of_zero(), bends.log_odds_of_zero(), 0])
        forms = np.exp(factors - factors.max()) * [_ABSENT, _STRAIGHT, _CURVED]
        probability, curved = 1 - forms[0] / forms.sum(), forms[2] / forms.sum()
        sizes = own.times(np.diag(design.units[place])) * fits.spread[0]
        for k, name in enumerate(names if driver.levels else [driver.name]):
            size = Size(*np.where(design.varies[place][k], sizes[:, k], np.nan))
            size = size.mapped(partial(_in_units_of_y, fits, i, k + 1))
            ends = size[1:] if probability >= ASSERTED else (min(size[1], 0.0), max(size[2], 0.0))
            chances = float(probability), float(curved * bool(bends.means.size))
            found[name] = Effect(size.value, ends, *chances, next(iter(driver.levels), None))
    return found


def curves(fits: Fits) -> list[Curve]:
    """One for each driver. Under a transform, on average over the points."""
    design, every, found = fits.designs[0], _Coefficients.of(fits), []
    heights, seen = _seen(fits)
    for i, place in enumerate(design.places):
        values = np.unique(seen[:, i])
        discrete = bool(design.drivers[i].levels) or set(values) <= {0, 1}
        values = values if discrete else np.linspace(values[0], values[-1], _POINTS)
        base = values[:1] if discrete else design.middle[[i]]
        effect = every[place].times(design.of(i, values) - design.of(i, base)) * fits.spread[0]
        if discrete:
            effect = np.transpose([*map(partial(_in_units_of_y, fits, i), values, effect.T)])
        else:
            effect = fits.rise(heights, effect)
        found.append(Curve(values, effect, discrete))
    return found


def spikes(fits: Fits) -> list[tuple[float, float, Size]]:
    """Each sharp spike that comes round: an x at which it is due, its period and its size."""
    if not len(known := np.flatnonzero(~np.isnan(fits.spikes[0, :, 0]))):
        return []
    own, heights = _Coefficients.of(fits)[-returns.MOST :], _seen(fits)[0]
    sizes = own.times(np.diag(np.nan_to_num(returns.height(fits.spikes[0])))) * fits.spread[0]
    at, period, _ = fits.spikes[0].T
    return [(at[k], period[k], Size(*fits.rise(heights, sizes[:, k]))) for k in known]


def _seen(fits: Fits) -> tuple[np.ndarray, np.ndarray]:
    """The modelled heights, and the drivers' values there."""
    seen = ~np.isnan(fits.modelled.y[0])
    return fits.modelled.y[0, seen], fits.covariates[0, seen]


def _in_units_of_y(fits: Fits, i: int, level: float, size: np.ndarray) -> np.ndarray:
    """Under a transform: a flag's average effect where it is set, or a number's average slope."""
    heights, values = _seen(fits)
    flag = fits.labels.drivers[i].levels or np.isin(values[:, i], (0, 1)).all()
    if flag and (chosen := values[:, i] == level).any():
        return -fits.rise(heights[chosen], -size)
    return np.asarray(size * fits.slope(heights).mean())
