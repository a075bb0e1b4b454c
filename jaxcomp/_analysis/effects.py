"""What each driver does to a single series, over its forms and the candidates by weight."""

import dataclasses
import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from jaxcomp._analysis.forecast import z_score
from jaxcomp._analysis.sizes import LEVEL, Size, likely
from jaxcomp._records.fits import Fits
from jaxcomp._search.asking import Question, ask
from jaxcomp._search.regression import Included, pooled

ASSERTED = 0.5  # The probability from which a driver is said to matter, or a change to be there.
_POINTS = 60
_SIDES = z_score(LEVEL) * np.array([0, -1, 1])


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
    for i, own in enumerate(_included(fits)):
        driver, probability = fits.labels.drivers[i], min(math.exp(own.log_probability), 1.0)
        names = [f"{driver.name}={level}" for level in driver.levels[1:]]
        for k, name in enumerate(names if driver.levels else [driver.name]):
            sd = math.sqrt(max(own.covariance[k, k], 0)) or np.nan  # A constant column has none.
            size = Size(*(own.mean[k] + sd * _SIDES))
            size = size.mapped(partial(_in_units_of_y, fits, i, k + 1))
            ends = size[1:] if probability >= ASSERTED else (min(size[1], 0.0), max(size[2], 0.0))
            against = driver.levels[0] if driver.levels else None
            found[name] = Effect(size.value, ends, probability, min(own.curved, 1.0), against)
    return found


def curves(fits: Fits) -> list[Curve]:
    """One for each driver, if it matters. On a log scale, as at a point of average height."""
    design, (heights, seen), found = fits.designs[0], _seen(fits), []
    for i, own in enumerate(_included(fits)):
        values = np.unique(seen[:, i])
        discrete = bool(design.drivers[i].levels) or set(values) <= {0, 1}
        values = values if discrete else np.linspace(values[0], values[-1], _POINTS)
        base = values[:1] if discrete else design.middle[[i]]
        columns = design.of(i, values) - design.of(i, base)
        sd = np.sqrt(np.sum(columns @ own.covariance * columns, 1).clip(0))
        effect = columns @ own.mean + sd * _SIDES[:, None]
        if discrete:
            effect = np.transpose([*map(partial(_in_units_of_y, fits, i), values, effect.T)])
        elif fits.logs[0]:
            effect = np.expm1(effect) * heights.mean()
        found.append(Curve(values, effect, discrete))
    return found


def _included(fits: Fits) -> Iterator[Included]:
    """For each driver, over the candidates."""
    slots = likely(fits) if fits.driven else {}
    answers = ask(fits, [Question(0, slot) for slot in slots])
    weights = np.array([*slots.values()]) / (sum(slots.values()) or 1)
    for each in zip(*(a.regression.drivers for a in answers if a.regression), strict=True):
        shares, curved, means, covariances = map(np.array, zip(*each, strict=True))
        scores = np.log(weights) + np.maximum(shares, -1e3)
        whole = float(np.logaddexp.reduce(scores))
        yield Included(whole, float(weights @ curved), *pooled(scores, means, covariances))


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
