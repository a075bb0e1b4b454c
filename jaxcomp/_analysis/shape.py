"""The trend, the cycles' shapes and the noise of a single series, over the candidates by weight.

All is on the scale that was fitted: that of y, or of its logarithm.
"""

import dataclasses
import math
from itertools import compress

import numpy as np

from jaxcomp._analysis.cycles import Cycle, cycles
from jaxcomp._analysis.sizes import Size, likely, quantiles
from jaxcomp._analysis.terms import Term, factors_of, summarise
from jaxcomp._data.grid import grid_of
from jaxcomp._records.fits import Fits
from jaxcomp._search.asking import Question, ask
from jaxcomp._search.joint import PROBES, Joint
from jaxcomp._support.numerics import slices

_LEVELS = 8  # Places at which the trend is measured.
_PHASES = 8


@dataclasses.dataclass(frozen=True)
class Course:
    """The series without its cycles, steps and drivers."""

    rate: Size | None  # its mean rise in one unit of x; None if the candidates have it flat
    wandering: float  # the probability that it has a curve,
    length: float  # and the distance over which that changes
    noise: tuple[float, float]  # the standard deviation at the first point and at the last


@dataclasses.dataclass(frozen=True)
class Profile:
    """The latest turn of a cycle, about its own mean."""

    cycle: Cycle
    x: np.ndarray
    heights: np.ndarray  # (3, points): with both ends of the interval
    swing: Size  # from trough to peak
    first_swing: Size  # the same in its first turn
    drifting: float  # the probability that its shape changes


def course(fits: Fits) -> Course:
    x, slots = fits.observed(0, modelled=True)[0], likely(fits)
    first, last, questions, lengths = float(x.min()), float(x.max()), [], {}
    for slot in slots:
        terms = _terms(fits, slot)
        curved = [math.isfinite(term.length) and not term.white for term in terms]
        # A term that only repeats has no trend, and a window with no more than that is a step.
        kept = [
            bool(term.degree and not term.white) or (curve and not term.window)
            for term, curve in zip(terms, curved, strict=True)
        ]
        periods = [period for term in compress(terms, kept) for period in term.periods]
        period = min(max(periods, default=0), (last - first) / 2)
        # The level is a mean over one turn of any cycle that those terms have.
        turn = period * (np.arange(PROBES // _LEVELS) + 0.5) / (PROBES // _LEVELS)
        places = np.linspace(first, last - period, _LEVELS)[:, None] + turn
        questions.append(Question(0, slot, places.ravel(), kept))
        if curves := [term.length for term in compress(terms, curved) if not term.periods]:
            lengths[slot] = min(curves)
    answers, weights = ask(fits, questions), np.array([*slots.values()])
    rates = [_rate(question.x, answer) for question, answer in zip(questions, answers, strict=True)]
    moving = np.array([any(question.terms or ()) for question in questions])
    rate = Size.over(rates, weights) if moving @ weights > 0.5 else None
    shares = [slots[slot] for slot in lengths]
    length = np.exp(np.average(np.log([*lengths.values()]), weights=shares)) if shares else np.inf
    # A mean of the variances would be that of an unlikely tree which fits badly.
    noises = np.maximum([answer.noise[[0, -1]] for answer in answers], 1e-300)
    noise = np.exp(np.average(np.log(noises), 0, weights) / 2)
    return Course(rate, sum(shares), float(length), (float(noise[0]), float(noise[1])))


def _rate(x: np.ndarray, answer: Joint) -> tuple[float, float]:
    """The slope of the line through the levels. Their scatter about it adds to its doubt."""
    places, levels = (a.reshape(_LEVELS, -1).mean(1) for a in (x - x.mean(), answer.mean))
    weights = places / (places @ places or np.inf)
    slope, sd = answer.of(np.repeat(weights / (PROBES // _LEVELS), PROBES // _LEVELS))
    # Neighbouring levels are alike, so they count as half as many.
    scatter = 2 * np.var(levels - slope * places, ddof=2) * (weights @ weights)
    return slope, math.sqrt(sd**2 + scatter)


def profiles(fits: Fits) -> list[Profile]:
    x, slots, found = fits.observed(0, modelled=True)[0], likely(fits), []
    listed, span = cycles(fits), float(np.ptp(x))
    for cycle in listed:
        owners = {
            slot: [
                term if cycle in [_owner(own, listed, span) for own in term.periods] else None
                for term in _terms(fits, slot)
            ]
            for slot in slots
        }
        owners = {slot: terms for slot, terms in owners.items() if any(terms)}
        if not owners:
            continue
        leading = [term for term in next(iter(owners.values())) if term]
        start, end = min(term.start for term in leading), max(term.end for term in leading)
        turns = _turns(x[:, 0], cycle.period, start, end)
        # Where it multiplies a faster cycle, each point is a mean over one turn of that.
        periods = (own for terms in owners.values() for t in terms if t for own in t.periods)
        fast = max((own for own in periods if own < cycle.period / _PHASES), default=0)
        shifts = np.unique(fast * ((np.arange(_PHASES) + 0.5) / _PHASES - 0.5))
        questions = [
            Question(0, slot, turn + shift, list(map(bool, terms)))
            for turn in turns
            for slot, terms in owners.items()
            for shift in shifts
        ]
        asked, weights, swings = ask(fits, questions), [slots[slot] for slot in owners], []
        answers = [_mean(asked[part]) for part in slices(len(asked), len(shifts))]
        # A product can carry a trend too: take out the line that joins the turn's two ends.
        count = len(turns[0]) - 1
        level = np.eye(count, count + 1)
        level[:, [0, -1]] += np.outer(np.arange(count) / count, [1, -1])
        level -= level.mean(0)
        for own in answers[: len(owners)], answers[len(owners) :]:
            parts = np.transpose([[answer.of(row) for row in level] for answer in own], (2, 0, 1))
            heights = quantiles(parts[0], parts[1], weights)
            swing = level[heights[0].argmax()] - level[heights[0].argmin()]
            swings.append(Size.over([a.of(swing) for a in own], weights))
        drifts = [any(t and t.length < span for t in terms) for terms in owners.values()]
        drifting = float(np.average(drifts, weights=weights))
        found.append(Profile(cycle, turns[1][:-1], heights, swings[1], swings[0], drifting))
    return found


def has_shape(fits: Fits) -> bool:
    """Whether the likely candidates can be put in these terms: users' own kernels cannot."""
    leaves = (leaf for slot in likely(fits) for leaf in fits.tree(0, slot).leaves)
    return fits.columns == 1 and not any(leaf.kind.custom for leaf in leaves)


def _terms(fits: Fits, slot: int) -> list[Term]:
    factors = factors_of(fits.tree(0, slot), fits.params(0, slot))
    return [term for own in factors if (term := summarise(own, fits))]


def _owner(period: float, listed: tuple[Cycle, ...], span: float) -> Cycle | None:
    """The cycle that has this period, or a multiple of it."""
    for multiple in range(1, 13):
        misses = [abs(span / period - multiple * span / cycle.period) for cycle in listed]
        if min(misses) < (max(1, 0.05 * span / period) if multiple == 1 else 0.5):
            return listed[int(np.argmin(misses))]
    return None


def _mean(answers: list[Joint]) -> Joint:
    """Its covariance is the most that it could be, since the answers' errors are alike."""
    mean = np.mean([answer.mean for answer in answers], 0)
    covariance = np.mean([answer.covariance for answer in answers], 0)
    return answers[0]._replace(mean=mean, covariance=covariance)


def _turns(x: np.ndarray, period: float, start: float, end: float) -> list[np.ndarray]:
    """The first turn and the last, each with both its ends: on the grid, if a few steps fill it."""
    grid = grid_of(x)
    steps = period / grid.spacing[0]
    whole = grid.found and abs(steps - round(steps)) < 0.1 and 1 < round(steps) < PROBES
    turn = np.linspace(0, period, round(steps) + 1 if whole else PROBES)
    first, last = (x[abs(x - at).argmin()] for at in (start, end))
    return [first + turn, last - turn[::-1]]
