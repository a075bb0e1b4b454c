"""What each driver does to a single series, over its forms and the candidates by weight."""

import dataclasses
from functools import partial

import numpy as np

from jaxcomp._analysis.forecast import z_score
from jaxcomp._analysis.sizes import LEVEL, Size, likely
from jaxcomp._data.design import NONE, STRAIGHT
from jaxcomp._records.fits import Fits
from jaxcomp._search.asking import Question, ask
from jaxcomp._search.regression import Regression

ASSERTED = 0.5  # The probability from which a driver is said to matter, or a change to be there.
_POINTS = 60


@dataclasses.dataclass(frozen=True)
class Effect:
    """The change in y for one more unit of a driver, or for one level of it against another."""

    size: float  # if it matters; of a curved effect, the average slope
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


def effects(fits: Fits) -> dict[str, Effect]:
    """By the name of the column, or by "column=level"."""
    found: dict[str, Effect] = {}
    if not fits.driven or not fits.weights.any():
        return found
    fitted, weights = _regressions(fits)
    forms, means, variances = (
        np.concatenate([getattr(own, name) for own in fitted])
        for name in ("forms", "means", "variances")
    )
    odds = np.concatenate([f.log_weights + np.log(w) for f, w in zip(fitted, weights, strict=True)])
    design = fits.designs[0]
    for i, driver in enumerate(design.drivers):
        on, first = forms[:, i] != NONE, design.places[i].start
        probability, curved = (
            min(np.exp(odds[f]).sum(), 1.0) for f in (on, forms[:, i] > STRAIGHT)
        )
        names = [f"{driver.name}={level}" for level in driver.levels[1:]] or [driver.name]
        for k, name in enumerate(names[: None if len(driver.levels) != 1 else 0]):
            size = Size(np.nan, np.nan, np.nan)
            if design.sd[first + k]:
                parts = means[on, first + k], np.sqrt(variances[on, first + k])
                size = Size.of(*parts, np.exp(odds[on] - odds[on].max()))
                size = size.mapped(partial(_in_units_of_y, fits, i, k + 1))
            ends = (
                size[1:] if probability >= ASSERTED else (min(size.low, 0.0), max(size.high, 0.0))
            )
            against = driver.levels[0] if driver.levels else None
            found[name] = Effect(size.value, ends, float(probability), float(curved), against)
    return found


def curves(fits: Fits) -> list[Curve]:
    """One for each driver. On a log scale, the effect is that on a point of average height."""
    (fitted, weights), design, found = _regressions(fits), fits.designs[0], []
    for i, driver in enumerate(design.drivers):
        values, place = np.unique(_seen(fits)[1][:, i]), design.places[i]
        discrete = bool(driver.levels) or len(values) <= 2
        values = values if discrete else np.linspace(values[0], values[-1], _POINTS)
        columns = design.of(i, values) - design.of(
            i, values[:1] if discrete else design.middle[[i]]
        )
        each = np.array([columns @ own.mean[place] for own in fitted])
        spreads = [np.sum(columns @ own.covariance[place, place] * columns, 1) for own in fitted]
        mean = weights @ each
        sd = np.sqrt(weights @ (np.clip(spreads, 0, None) + (each - mean) ** 2))
        effect = mean + z_score(LEVEL) * sd * np.c_[[0, -1, 1]]
        if discrete:
            levels = zip(values, effect.T, strict=True)
            steps = (values - values[0]).clip(1e-300) if not driver.levels else np.ones(len(values))
            effect = np.transpose(
                [
                    s * _in_units_of_y(fits, i, v, own / s)
                    for s, (v, own) in zip(steps, levels, strict=True)
                ]
            )
        elif fits.logs[0]:
            effect = np.expm1(effect) * _seen(fits)[0].mean()
        found.append(Curve(values, effect, discrete))
    return found


def _regressions(fits: Fits) -> tuple[list[Regression], np.ndarray]:
    slots = likely(fits)
    answers, weights = ask(fits, [Question(0, slot) for slot in slots]), np.array([*slots.values()])
    return [answer.regression for answer in answers if answer.regression], weights / weights.sum()


def _seen(fits: Fits) -> tuple[np.ndarray, np.ndarray]:
    """The heights that a logarithm was taken of, if one was, and the drivers' values there."""
    y = fits.modelled.y[0] + fits.offsets[0]
    seen = ~np.isnan(y)
    return np.exp(y[seen]) if fits.logs[0] else y[seen], fits.covariates[0, seen]


def _in_units_of_y(fits: Fits, i: int, level: float, size: np.ndarray) -> np.ndarray:
    """On a log scale: a flag's average effect where it is set, or a number's average slope."""
    if not fits.logs[0]:
        return size
    heights, values = _seen(fits)
    flag = fits.labels.drivers[i].levels or np.isin(values[:, i], (0, 1)).all()
    if flag and (chosen := values[:, i] == level).any():
        return np.asarray(-np.expm1(-size) * heights[chosen].mean())
    return np.asarray(size * heights.mean())
