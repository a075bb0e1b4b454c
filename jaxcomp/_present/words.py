"""What the candidates agree on, in sentences about the series. Digits follow the uncertainty."""

import math
from collections.abc import Sequence

import numpy as np

from jaxcomp._analysis.changes import Change, changes
from jaxcomp._analysis.cycles import Cycle
from jaxcomp._analysis.effects import ASSERTED, curves, effects, spikes
from jaxcomp._analysis.fitted import Fitted
from jaxcomp._analysis.parts import decompose
from jaxcomp._analysis.shape import Course, Profile, course, has_shape, profiles
from jaxcomp._analysis.sizes import Size
from jaxcomp._analysis.terms import factors_of
from jaxcomp._data.grid import spacing_of
from jaxcomp._data.labels import Labels
from jaxcomp._present import seasons
from jaxcomp._present.ranking import cut_short, evidence, odd_points, percent
from jaxcomp._records.fits import Fits
from jaxcomp._support.phrases import measured, to_digits
from jaxcomp._support.text import number

_SURE = 0.95  # Below this, a sentence gives its probability.
_STEPS = {"hour": 1 / 24, "day": 1, "week": 7, "month": 30.4, "quarter": 91.3, "year": 365.25}
BRACKETS = "Ranges in brackets are 95% intervals."


def describe(fits: Fits) -> list[str]:
    """The trend, the cycles, the changes, the drivers and the noise of a single series."""
    fitted, labels = Fitted.of(fits), fits.fitted_labels
    if np.ptp(fitted.y) == 0:
        height = fits.to_y(fitted.y[:1] + fitted.mean)[0]
        return [f"{labels.y} is constant, at {number(height)}.", *odd_points(fits)]
    driven, notes = of_effects(fits), [*odd_points(fits), *cut_short(fits)]
    if not has_shape(fits):
        return [*_listing(fits, fitted), *driven, *evidence(fits), *notes]
    slow, cycles, changed = course(fits), profiles(fits), changes(fits)
    lines = [of_cycle(fits, cycle) for cycle in cycles] + [of_change(fits, c) for c in changed]
    lines += [_of_spike(fits, *spike) for spike in spikes(fits)] + driven
    if slow.wandering >= ASSERTED:
        span = np.ptp(fitted.x)
        pace = "slowly" if slow.length > span else f"over about {labels.roughly(slow.length)}"
        lines.append(f"Its level also wanders {pace}{_chance(slow.wandering)}.")
    if lines or (slow.rate and slow.rate.clear):
        lines.insert(0, _trend(fits, slow, changed))
        brackets = [BRACKETS] * any(" to " in line for line in lines)
    else:
        level, brackets = number(fits.to_y(fits.mean + np.mean(fitted.y))[0]), []
        lines = [f"No structure was found: {labels.y} is noise about a level of {level}."]
    return [*lines, _noise(fits, slow), *notes, *brackets]


def of_cycle(fits: Fits, profile: Profile) -> str:
    cycle, labels = profile.cycle, fits.fitted_labels
    verb = "has" if cycle.probability >= _SURE else "may have"
    verb = "is best fitted with" if math.isnan(cycle.probability) else verb
    text = f"It {verb} a cycle of {period_of(labels, cycle)}"
    if peak := seasons.when(labels, profile.x[profile.heights[0].argmax()], cycle.period):
        trough = seasons.when(labels, profile.x[profile.heights[0].argmin()], cycle.period)
        flat = np.mean(profile.heights[1] < profile.heights[2].min()) > 0.45
        text += f", peaking {peak}" + f" and lowest {trough}" * (trough != peak and not flat)
    text += f"{_chance(cycle.probability)}. From trough to peak, {_named(fits)} "
    first, last = profile.first_swing, profile.swing
    apart = abs(last.value - first.value)
    if apart > max(0.15 * last.value, np.hypot(last.high - last.low, first.high - first.low) / 2):
        verb = "grown" if last.value > first.value else "shrunk"
        return f"{text}has {verb} from {_amount(fits, first)} to {_amount(fits, last)}."
    drift = ", and its shape drifts" * (profile.drifting >= ASSERTED)
    return f"{text}spans {_amount(fits, last)}{drift}."


def _of_spike(fits: Fits, at: float, period: float, size: Size) -> str:
    x, labels = fits.observed(0)[0][:, 0], fits.labels
    return (
        f"Every {labels.duration(period)}, as at {labels.place(x[abs(x - at).argmin()])}, "
        f"{_named(fits)} has a {'spike' if size.value > 0 else 'dip'} of "
        f"{measured(*size.mapped(lambda own: own * np.sign(size.value)))}."
    )


def period_of(labels: Labels, cycle: Cycle) -> str:
    if cycle.interval[1] - cycle.interval[0] < 1e-6 * cycle.period:
        return labels.duration(cycle.period)
    low, high = cycle.interval
    known = [own for own in labels.natural_periods() if low <= own <= high < 1.1 * low]
    unit, length = labels.unit_for(cycle.period)
    size, unit = (
        Size(cycle.period, low, high).mapped(lambda x: x / length),
        f" {unit}s" * bool(unit),
    )
    if known:
        _, lower, upper = to_digits(*size)
        return f"{labels.duration(known[0])}, measured at {lower} to {upper}{unit}"
    return measured(*size, unit)


def of_change(fits: Fits, change: Change) -> str:
    labels, size = fits.labels, Size(change.size, *change.interval)
    up, when, chance = change.size > 0, _when(fits, change), _chance(change.probability, True)
    amount = size.mapped(lambda x: x if up else -x)
    if change.kind == "episode":
        side = "above" if up else "below"
        typical = f" in the average {step}" if (step := _step(fits)) else " on average"
        return (
            f"In an episode {when}, {labels.y} ran {measured(*amount)} {side} its usual "
            f"course{typical}{chance}."
        )
    if change.kind == "step":
        return (
            f"The level of {_named(fits)} stepped {'up' if up else 'down'} by {measured(*amount)} "
            f"{when}{chance}."
        )
    if change.kind == "slope":
        per, length = labels.rate_unit(np.ptp(fits.observed(0)[0]))
        rate = measured(*amount.mapped(lambda x: x * length), f" per {per}")
        return f"The slope of {labels.y} turned {'up' if up else 'down'} by {rate} {when}{chance}."
    if change.kind == "noise":
        return (
            f"It was {'noisier' if up else 'calmer'} {when}: the standard deviation of "
            f"{_named(fits)} {'rose' if up else 'fell'} by {measured(*amount)}{chance}."
        )
    return f"Its pattern changed {when}{chance}."


def of_effects(fits: Fits) -> list[str]:
    lines, y, found = [], _named(fits), effects(fits)
    for i, driver in enumerate(fits.labels.drivers):
        flag = np.isin(fits.covariates[0, ~np.isnan(fits.data.y[0]), i], (0, 1)).all()
        for level in driver.levels[1:] if driver.levels else [None]:
            effect = found[driver.name if level is None else f"{driver.name}={level}"]
            size, chance = Size(effect.size, *effect.interval), _chance(effect.probability)
            if level is not None:
                where = f"where {driver.name} is {level} and not {effect.against}"
            else:
                where = f"with {driver.name}" if flag else f"for each unit of {driver.name}"
                where = f"for each {driver.name}" if driver.country and not flag else where
            if driver.feast and not size.clear:
                continue
            if math.isnan(size.value):
                lines.append(f"The data have no contrast to show what {y} does {where}.")
            elif effect.curved >= ASSERTED:
                lines.append(
                    f"The effect of {driver.name} is curved{_turn(fits, i)}{chance}. On average, "
                    f"{y} changes by {measured(*size)} {where}."
                )
            elif size.clear:
                amount = measured(*size.mapped(np.abs))
                side = "higher" if size.value > 0 else "lower"
                subject = y if y == fits.labels.y else y[0].upper() + y[1:]
                besides = ", beyond the effect of any holiday" * bool(driver.feast)
                lines.append(f"{subject} is {amount} {side} {where}{besides}{chance}.")
            else:
                _, low, high = to_digits(*size)
                lines.append(f"The data show no clear effect {where} ({low} to {high}).")
    return lines


def dates(fits: Fits, change: Change) -> dict[str, str]:
    """On a calendar, the first date that a change holds at, and the last if it passes."""
    if fits.labels.calendar is None:
        return {}
    last = {} if change.until is None else {"until_date": fits.labels.place(change.until)}
    return {"date": fits.labels.place(_first(fits, change.at))} | last


def _step(fits: Fits) -> str | None:
    """The period of the calendar that each point stands for, if there is one."""
    labels = fits.labels
    if labels.calendar is None:
        return None
    step = labels.step(fits.observed(0)[0][:, 0])
    days = 1 if labels.unit == "weekday" and step == 1 else labels.days(step)
    return next((name for name, length in _STEPS.items() if abs(days / length - 1) < 0.05), None)


def _named(fits: Fits) -> str:
    """What a size is of, as in "monthly sales"."""
    step = _step(fits)
    return f"{step.replace('day', 'dai')}ly {fits.labels.y}" if step else fits.labels.y


def _turn(fits: Fits, driver: int) -> str:
    """Where a curved effect clearly turns round, if it does."""
    curve = curves(fits)[driver]
    mean, lower, upper = curve.effect
    for word, side in ("highest", 1), ("lowest", -1):
        worst, best = np.sort([side * lower, side * upper], 0)
        if worst.max() > best[[0, -1]].max():
            # The very top is flat, and moves with the noise. Its shoulders place it better.
            heights = side * mean
            weights = (heights - (heights.max() + heights[[0, -1]].max()) / 2).clip(0)
            at, reach = np.average(curve.values, weights=weights), np.ptp(curve.values) / 8
            return f", and {word} at about {to_digits(at, at - reach, at + reach)[0]}"
    return ""


def _first(fits: Fits, at: float) -> float:
    x = fits.observed(0)[0][:, 0]
    return float(x[min(int(x.searchsorted(at)), len(x) - 1)])


def _when(fits: Fits, change: Change) -> str:
    place, x = fits.labels.place, fits.observed(0)[0][:, 0]
    text = f"from {place(_first(fits, change.at))}"
    if change.until is not None:
        return f"{text} to {place(change.until)}"
    early, late = (_first(fits, end) for end in change.at_interval)
    return f"{text} on" + f" ({place(early)} to {place(late)})" * bool(
        late - early > 1.5 * spacing_of(x)
    )


def _trend(fits: Fits, slow: Course, changed: Sequence[Change]) -> str:
    labels, kinds = fits.fitted_labels, [change.kind for change in changed]
    steps = kinds.count("step")
    others = ["its drivers"] * fits.driven + ["a step" if steps == 1 else "steps"] * bool(steps)
    subject = f"Apart from {' and '.join(others)}, {labels.y}" if others else labels.y
    if slow.rate is None or not slow.rate.clear:
        return f"{subject} has no clear trend."
    per, length = labels.rate_unit(np.ptp(fits.observed(0)[0]))
    (rate, mark), up = relative(fits, length * np.array(slow.rate)), slow.rate.value > 0
    amount = measured(*Size(*rate).mapped(np.abs), f" per {per}", mark)
    uneven = slow.wandering >= ASSERTED or "slope" in kinds
    return f"{subject} {'rises' if up else 'falls'} by {amount}{' on average' * uneven}."


def _noise(fits: Fits, slow: Course) -> str:
    sizes, mark = relative(fits, np.array(slow.noise))
    first, last = (number(float(f"{size:.2g}")) + mark for size in sizes)
    size = f"of {last}" if np.ptp(sizes) < 0.2 * sizes.max() else f"going from {first} to {last}"
    size += " beyond the error bars" * (fits.data.y_error is not None)
    return f"The noise in {_named(fits)} has a standard deviation {size}."


def _amount(fits: Fits, size: Size) -> str:
    (value, low, high), mark = relative(fits, np.array(size))
    return measured(value, low, high, mark=mark)


def relative(fits: Fits, sizes: np.ndarray) -> tuple[np.ndarray, str]:
    """Differences of logarithms as percentages, and any others as y's on average."""
    if not fits.logs[0]:
        return sizes, ""
    if not fits.relative:
        return sizes * fits.slope(fits.observed(0, modelled=True)[1]).mean(), ""
    return 100 * np.expm1(np.minimum(sizes, 600)), "%"


def _chance(probability: float, always: bool = False) -> str:
    return f"; the probability is {percent(probability)}" if always or probability < _SURE else ""


def _listing(fits: Fits, fitted: Fitted) -> list[str]:
    """The best fit by its parameters, for several columns and for users' own kernels."""
    labels, found = fits.fitted_labels, decompose(fits, fits.ranked(0)[0])
    lines = [f"The best structure for {labels.fitted} is {fitted.tree}."]
    pairs = zip(found.parts, factors_of(fitted.tree, fitted.params), strict=True)
    for part, factors in sorted(pairs, key=lambda pair: -pair[0].share):
        details = []
        for leaf, values in factors:
            own = [f"{k} {', '.join(map(number, np.ravel(v)))}" for k, v in values.items()]
            on = "" if leaf.column is None else f"[{leaf.column}]"
            if leaf.column is not None and len(labels.x) > 1:
                on = f" on {labels.x[leaf.column]}"
            details += [f"{leaf.kind.name}{on} has {' and '.join(own)}"] if own else []
        phrase = part.kernel.describe() + (": " + "; ".join(details) if details else "")
        lines.append(f"{phrase[0].upper()}{phrase[1:]} ({percent(part.share)} of the variance).")
    if sd := math.sqrt(fitted.params.noise_variance):
        lines.append(f"The noise has a standard deviation of {number(sd)}.")
    return lines
