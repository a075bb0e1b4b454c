"""Where in the day, the week, the month or the year a point falls, for cycles of those lengths."""

import calendar
from typing import NamedTuple

import numpy as np

from jaxcomp._data.labels import Labels

_DAYS = {"day": 1.0, "week": 7.0, "month": 365.25 / 12, "year": 365.25}


class Fold(NamedTuple):
    """Points on one turn of a cycle."""

    season: str  # "week" and so on, or "" if the calendar has no such cycle
    phases: np.ndarray
    ticks: dict[float, str]


def fold(labels: Labels, x: np.ndarray, period: float) -> Fold:
    season = season_of(labels, period)
    if not season:
        return Fold("", x - x[0], {})
    assert labels.calendar is not None
    dates = labels.calendar.to_dates(x)
    hours = np.asarray(dates.hour + dates.minute / 60)
    if season == "day":
        return Fold(season, hours, {hour: f"{hour:02}:00" for hour in range(0, 24, 6)})
    if season == "week":
        part = hours / 24 if labels.unit in ("hour", "second") else 0
        return Fold(
            season, np.asarray(dates.day_of_week + part), dict(enumerate(calendar.day_abbr))
        )
    if season == "month":
        return Fold(season, np.asarray(dates.day), {day: str(day) for day in (1, 8, 15, 22, 31)})
    monthly = labels.unit == "year" and len(labels.natural_periods()) == 1
    days = np.asarray(dates.month - 1 + (dates.day - 1) / dates.days_in_month)
    return Fold(season, x * 12 % 12 if monthly else days, dict(enumerate(calendar.month_abbr[1:])))


def season_of(labels: Labels, period: float) -> str:
    days = labels.days(period) if labels.calendar else np.nan
    return next((name for name, own in _DAYS.items() if abs(days / own - 1) < 0.012), "")


def when(labels: Labels, x: float, period: float) -> str:
    """As in "in April" or "on Mondays"; empty if the calendar has no such cycle."""
    season, (phase,), _ = fold(labels, np.array([x]), period)
    if season == "year":
        monthly = labels.unit == "year" and len(labels.natural_periods()) == 1
        return f"in {calendar.month_name[int(phase + 0.5 * monthly) % 12 + 1]}"
    if season == "month":
        return "at the end of the month" if phase > 27 else f"on day {phase} of the month"
    if season == "week":
        return f"on {calendar.day_name[int(phase + 1e-6) % 7]}s"
    return f"at about {round(phase) % 24:02}:00" if season else ""
