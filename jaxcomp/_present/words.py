"""A fit in plain sentences. Sizes are measured on each part's posterior, in the data's units."""

import dataclasses
import math

import numpy as np

from jaxcomp._analysis.fitted import Fitted
from jaxcomp._analysis.parts import Part, decompose
from jaxcomp._analysis.terms import Factors, Term, factors_of, summarise
from jaxcomp._data.labels import Labels
from jaxcomp._kernels.base import CONST, WN
from jaxcomp._present.ranking import evidence, odd_points, percent
from jaxcomp._records.fits import Fits
from jaxcomp._support.text import number

_PROBES = 121  # Points in one cycle.


def describe(fits: Fits) -> list[str]:
    """The winner, a sentence or two for each part, the noise, and the nearest rival."""
    fitted, labels = Fitted.of(fits), fits.fitted_labels
    tree, name = fitted.tree, labels.fitted
    name = f"log({labels.y} + {number(fits.shift[0])})" if fits.shift[0] > 0 else name
    if np.ptp(fitted.y) == 0:
        return [f"{name} is constant, at {number(fitted.y[0] + fitted.mean)}."]
    plain = [all(tree.leaves[i] in (WN, CONST) for i in term) for term in tree.terms]
    white = fitted.white & plain
    variance = fitted.params.noise_variance + fitted.params.variances[white].sum()
    noise = _amount(math.sqrt(variance), labels)
    noise += " beyond the error bars" if fitted.y_error.any() else ""
    if all(plain):
        level = fitted.centre() + fitted.terms(fitted.x[:1])[0].sum()
        return [
            f"No structure was found: {labels.y} is noise about a level of "
            f"{number(fits.to_y(np.array([level]))[0])}.",
            f"The noise has a standard deviation of {noise}.",
            *odd_points(fits),
            *evidence(fits),
        ]
    factors = factors_of(tree, fitted.params)
    terms = [summarise(term, fitted.x, labels) for term in factors]
    probes = [_probes(term) if term else np.zeros(2 * _PROBES) for term in terms]
    found = decompose(fitted, labels, np.repeat(np.concatenate(probes)[:, None], fits.columns, 1))
    sentences = [f"The best structure for {name} is {tree}."]
    shares = np.array([part.share for part in found.parts])
    for i in (i for i in np.argsort(-shares, kind="stable") if not white[i]):
        own = slice(2 * _PROBES * i, 2 * _PROBES * (i + 1))
        part, term = found.parts[i], terms[i]
        part = dataclasses.replace(part, mean=part.mean[own], std=part.std[own])
        text = _sentence(term, part, labels) if term else _listing(factors[i], part, labels)
        sentences.append(f"{text} ({percent(part.share)} of the variance).")
    share = percent(found.noise_share + shares[white].sum())
    sentences.append(f"The noise has a standard deviation of {noise} ({share} of the variance).")
    return sentences + odd_points(fits) + evidence(fits)


def _probes(term: Term) -> np.ndarray:
    """Where a term is measured: its first cycle and its last, or else its whole stretch."""
    if not term.periods:
        return np.linspace(term.start, term.end, 2 * _PROBES)
    reach = np.linspace(0, min(term.periods[0], term.end - term.start), _PROBES)
    return np.concatenate([term.start + reach, term.end - reach[::-1]])


def _sentence(term: Term, part: Part, labels: Labels) -> str:
    first, last = part.mean[0], part.mean[-1]
    if term.white:
        ends = [_amount(std, labels) for std in part.std[[0, -1]]]
        size = f"of {ends[0]}" if ends[0] == ends[1] else f"going from {ends[0]} to {ends[1]}"
        return f"Extra noise{term.window}, with a standard deviation {size}"
    if term.periods:
        return _cycle(term, part, labels)
    if math.isfinite(term.length):
        slow = term.length > term.end - term.start
        pace = "wanders slowly" if slow else f"changes over about {labels.duration(term.length)}"
        text = f"A {term.texture} curve{term.window} that {pace}, "
        text += f"with a range of {_amount(np.ptp(part.mean), labels)}"
        return text + (", and whose size changes along x" if term.degree else "")
    if term.degree == 1:
        return f"A linear trend{term.window} that {_rate(last - first, term, labels)}"
    if term.degree:
        shape = "quadratic" if term.degree == 2 else "polynomial"
        return f"A {shape} trend{term.window} that {_rate(last - first, term, labels)} on average"
    side = "above" if last > 0 else "below"
    return f"A level{term.window} that is {_amount(abs(last), labels)} {side} the rest"


def _cycle(term: Term, part: Part, labels: Labels) -> str:
    period, span = term.periods[0], term.end - term.start
    text = f"A cycle{term.window} with a period of {labels.duration(period)}"
    # A product with a periodic kernel can carry a trend too: take it out of each cycle.
    cycles = part.mean.reshape(2, _PROBES)
    waves = cycles - np.linspace(cycles[:, 0], cycles[:, -1], _PROBES, axis=1)
    early, late = np.ptp(waves, axis=1)
    text += _peak(_probes(term)[_PROBES + waves[1].argmax()], period, labels)
    for other in term.periods[1:]:
        text += f", combined with one of {labels.duration(other)}"
    if span > 2 * period and abs(late - early) > 0.15 * max(early, late):
        text += f". From trough to peak it {'grows' if late > early else 'shrinks'} from "
        text += f"{_amount(early, labels)} to {_amount(late, labels)}"
        if not labels.log:
            text += f", by {number(abs(late - early) / (span - period) * period)} a cycle"
    else:
        text += f". From trough to peak it spans {_amount((early + late) / 2, labels)}"
    if term.length < span:
        text += f"; its shape drifts over about {labels.duration(term.length)}"
    rise = float(np.diff(cycles.mean(1))[0])
    if span > 2 * period and abs(rise) > 0.5 * max(early, late):
        centres = dataclasses.replace(term, end=term.end - period)
        text += f". Its level {_rate(rise, centres, labels)} on average"
    return text


def _peak(x: float, period: float, labels: Labels) -> str:
    """When in the year, the week or the day a cycle of that length last peaked."""
    calendar = labels.calendar
    if calendar is None:
        return ""
    if calendar.unit == "year" and abs(period - 1) < 0.01:
        return f", peaking in {calendar.to_stamps(round(x * 12) / 12).item():%B}"
    if calendar.unit == "day" and abs(period - 7) < 0.05:
        return f", peaking on {calendar.to_stamps(round(x)).item():%A}s"
    if calendar.unit == "day" and abs(period - 365.25) < 4:
        return f", peaking in {calendar.to_stamps(x).item():%B}"
    if calendar.unit == "weekday" and abs(period - len(calendar.anchor.split())) < 0.05:
        return f", peaking on {calendar.to_stamps(round(x)).item():%A}s"
    if calendar.unit == "hour" and abs(period - 24) < 0.2:
        return f", peaking at about {calendar.to_dates([x + 0.5])[0]:%H}:00"
    return ""


def _listing(factors: Factors, part: Part, labels: Labels) -> str:
    """A term that has no sentence of its own, by its parameters."""
    details = []
    for leaf, values in factors:
        numbers = [
            f"{name} {', '.join(number(v) for v in np.ravel(value))}"
            for name, value in values.items()
        ]
        on = "" if leaf.column is None else f"[{leaf.column}]"
        if leaf.column is not None and len(labels.x) > 1:
            on = f" on {labels.x[leaf.column]}"
        details += [f"{leaf.kind.name}{on} has {' and '.join(numbers)}"] if numbers else []
    phrase = part.kernel.describe()
    return phrase[0].upper() + phrase[1:] + (": " + "; ".join(details) if details else "")


def _rate(change: float, term: Term, labels: Labels) -> str:
    per, length = labels.rate_unit(term.end - term.start)
    slope = change * length / ((term.end - term.start) or math.inf)
    size = abs(math.expm1(min(slope, 700))) if labels.log else abs(slope)
    amount = f"{number(100 * size)}%" if labels.log else number(size)
    return f"{'rises' if slope >= 0 else 'falls'} by {amount} per {per}"


def _amount(size: float, labels: Labels) -> str:
    return f"{number(100 * math.expm1(min(size, 700)))}%" if labels.log else number(size)
