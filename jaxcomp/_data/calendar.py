"""Dates as numbers, chosen so that a series that is regular on its calendar lies on a grid."""

import dataclasses
from typing import Any

import numpy as np

_DAY = np.timedelta64(1, "D")
_TICKS = {"day": _DAY, "hour": np.timedelta64(1, "h"), "second": np.timedelta64(1, "s")}
_WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")


@dataclasses.dataclass(frozen=True)
class Calendar:
    """A map between dates and x.

    With unit "year", x is year + (month - 1) / 12 on each month's `anchor`: a day of the month
    ("31" is the month's end), "first weekday" or "last weekday". With the other units, x counts
    from `origin`; for "weekday", `anchor` lists the days that count. Hours and seconds are elapsed
    time, with `origin` in UTC if there is a zone. Longer units follow the local clock.
    """

    unit: str
    origin: str
    anchor: str = ""
    zone: str | None = None

    @property
    def elapsed(self) -> bool:
        return self.unit in ("hour", "second")

    def to_numbers(self, dates: Any) -> np.ndarray:
        """x of anything that pandas takes for dates, in the same shape."""
        index = _as_index(dates)
        if self.zone and index.tz is None:
            index = index.tz_localize(self.zone) if self.elapsed else index
        elif self.zone:
            index = index.tz_convert(self.zone)
        if self.zone and self.elapsed:
            index = index.tz_convert("UTC")
        return self._count(_naive(index)).reshape(np.shape(dates))

    def to_stamps(self, x: Any) -> np.ndarray:
        """The datetime64 of each x, without a zone: UTC for elapsed time, else the local clock."""
        x = np.asarray(x, float)
        origin = np.datetime64(self.origin, "us")
        before: Any
        if self.unit in _TICKS:
            before, part, tick = origin, x, _TICKS[self.unit]
        else:
            count = (x - 1970) * 12 if self.unit == "year" else x
            whole = np.floor(count + 1e-6).astype(int)
            before = self._mark(whole)
            part, tick = np.round(count - whole, 6), self._mark(whole + 1) - before
        return before + np.round(part * (tick / np.timedelta64(1, "us"))).astype("timedelta64[us]")

    def to_dates(self, x: Any) -> Any:
        """The pandas DatetimeIndex of a vector of x."""
        import pandas as pd

        index = pd.DatetimeIndex(self.to_stamps(x))
        if self.zone and self.elapsed:
            return index.tz_localize("UTC").tz_convert(self.zone)
        summer = np.ones(len(index), bool)
        return index.tz_localize(self.zone, ambiguous=summer, nonexistent="shift_forward")

    def format(self, x: float) -> str:
        """One x as a date in a sentence."""
        stamp = self.to_stamps(x)
        if self.elapsed:
            text = np.datetime_as_string(stamp, "m" if self.unit == "hour" else "s")
            return str(text).replace("T", " ") + (" UTC" if self.zone else "")
        return str(np.datetime_as_string(stamp, "M" if self.unit == "year" else "D"))

    def _mark(self, count: np.ndarray) -> np.ndarray:
        """The date of month number `count` since 1970, or of that weekday since the origin."""
        origin = np.datetime64(self.origin, "us")
        day = origin.astype("datetime64[D]")
        if self.unit == "weekday":
            return np.busday_offset(day, count, weekmask=self.anchor) + (origin - day)
        return _anchor_days(count.astype("datetime64[M]"), self.anchor) + (origin - day)

    def _count(self, stamps: np.ndarray) -> np.ndarray:
        origin = np.datetime64(self.origin, "us")
        if self.unit in _TICKS:
            return (stamps - origin) / _TICKS[self.unit]
        days = stamps.astype("datetime64[D]")
        if self.unit == "weekday":
            first = origin.astype("datetime64[D]")
            whole = np.busday_count(
                first, np.busday_offset(days, 0, "forward", self.anchor), self.anchor
            )
        else:
            whole = stamps.astype("datetime64[M]").astype(int)
        whole = whole - (stamps < self._mark(whole))
        before = self._mark(whole)
        count = whole + (stamps - before) / (self._mark(whole + 1) - before)
        if self.unit == "weekday":
            return count
        if self.anchor.endswith("weekday"):  # A holiday moves such a date by a few days.
            count = np.where(abs(count - np.round(count)) < 0.16, np.round(count), count)
        return 1970 + count / 12


def infer_calendar(dates: Any) -> Calendar:
    """The coarsest calendar on which all the dates fall."""
    index = _as_index(dates).unique().sort_values()
    zone = _zone_name(index)
    local = _naive(index)
    days = local.astype("datetime64[D]")
    if len(np.unique(local - days)) == 1:
        origin = str(local[0])
        if anchor := _month_anchor(days):
            return Calendar("year", origin, anchor, zone)
        if anchor := _working_week(days):
            return Calendar("weekday", origin, anchor, zone)
        return Calendar("day", origin, zone=zone)
    stamps = _naive(index.tz_convert("UTC")) if zone else local
    unit = "hour" if np.median(np.diff(stamps)) >= np.timedelta64(1, "m") else "second"
    return Calendar(unit, str(stamps[0]), zone=zone)


def _as_index(dates: Any) -> Any:
    import pandas as pd

    flat = pd.Index(dates if np.ndim(dates) == 1 else np.ravel(dates))
    index = flat.to_timestamp() if isinstance(flat, pd.PeriodIndex) else flat
    if not isinstance(index, pd.DatetimeIndex):
        try:
            index = pd.DatetimeIndex(pd.to_datetime(index, format="ISO8601"))
        except (ValueError, TypeError) as error:
            raise ValueError(
                f"x must be an array of real numbers, or of dates such as 2020-01-31 in one time "
                f"zone; it starts with {flat[0]!r}. `jaxcomp.read` takes other forms of date."
            ) from error
    if index.hasnans:
        raise ValueError(f"The date at position {index.isna().argmax()} is missing. Drop that row.")
    return index


def _naive(index: Any) -> np.ndarray:
    return index.tz_localize(None).to_numpy().astype("datetime64[us]")


def _zone_name(index: Any) -> str | None:
    if index.tz is None:
        return None
    name = getattr(index.tz, "key", None) or getattr(index.tz, "zone", None)
    offset = index[-1].strftime("%z")
    return name or f"{offset[:3]}:{offset[3:5]}"


def _anchor_days(months: np.ndarray, anchor: str) -> np.ndarray:
    first = months.astype("datetime64[D]")
    last = (months + 1).astype("datetime64[D]") - 1
    if anchor == "first weekday":
        return np.busday_offset(first, 0, "forward")
    if anchor == "last weekday":
        return np.busday_offset(last, 0, "backward")
    return np.minimum(first + (int(anchor) - 1), last)


def _month_anchor(days: np.ndarray) -> str | None:
    months = days.astype("datetime64[M]")
    if len(np.unique(months)) < len(days):
        return None
    latest = str((days - months).astype(int).max() + 1)
    misses = {
        anchor: abs(days - _anchor_days(months, anchor)) / _DAY
        for anchor in ("31", latest, "first weekday", "last weekday")
    }
    for anchor, miss in misses.items():
        if not miss.any():
            return anchor
    for anchor in ("first weekday", "last weekday"):
        if misses[anchor].max() <= 4 and np.mean(misses[anchor] > 0) < 0.3:
            return anchor
    return None


def _working_week(days: np.ndarray) -> str | None:
    used = np.unique((days.astype(int) + 3) % 7)  # 1970-01-01 was a Thursday.
    if not 1 < len(used) < 7 or len(days) < len(used) + 3:
        return None
    week = " ".join(_WEEKDAYS[day] for day in used)
    return week if len(days) >= 0.7 * np.busday_count(days[0], days[-1] + 1, week) else None
