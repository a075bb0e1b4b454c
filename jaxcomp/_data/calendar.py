"""Dates as numbers, chosen so that a series that is regular on its calendar lies on a grid."""

import dataclasses
from typing import Any

import numpy as np

from jaxcomp._data.grid import spacing_of

_DAY, _HOUR = np.timedelta64(1, "D"), np.timedelta64(1, "h")
_TICKS = {"day": _DAY, "hour": _HOUR, "second": np.timedelta64(1, "s")}
_WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_ENOUGH = 8  # Stamps that must agree before any is moved to its mark.


@dataclasses.dataclass(frozen=True)
class Calendar:
    """A map between dates and x.

    With unit "year", x is year + (month - 1) / 12 on each month's `anchor`: a day of the month
    ("31" is the month's end), "first weekday" or "last weekday". Several days ("1 15") divide the
    month evenly. With the other units, x counts from `origin`; for "weekday", `anchor` lists the
    days that count. Hours and seconds are elapsed time, with `origin` in UTC if there is a zone,
    unless they are `local`. Longer units follow the local clock.
    """

    unit: str
    origin: str
    anchor: str = ""
    zone: str | None = None
    local: bool = False
    slack: float = 0.0  # In days: a date this near to a mark is on it.
    pattern: bool = False  # Whether forecasts skip the hours, days and seasons that the data skip.

    @property
    def elapsed(self) -> bool:
        return self.unit in ("hour", "second") and not self.local

    def to_numbers(self, dates: Any) -> np.ndarray:
        """x of anything that pandas takes for dates, in the same shape."""
        index = _as_index(dates)
        if self.zone and self.elapsed:
            index = (index if index.tz else index.tz_localize(self.zone)).tz_convert("UTC")
        elif self.zone and index.tz:
            # A file's last offset says nothing of the clock in another season; the date's own does.
            own = self.zone[0] in "+-" and str(index.tz) != "UTC"
            index = index if own else index.tz_convert(self.zone)
        return self._count(_naive(index)).reshape(np.shape(dates))

    def to_stamps(self, x: Any) -> np.ndarray:
        """The datetime64 of each x, without a zone: UTC for elapsed time, else the local clock."""
        x = np.asarray(x, float)
        origin = np.datetime64(self.origin, "us")
        before: Any
        if self.unit in _TICKS:
            before, part, tick = origin, x, _TICKS[self.unit]
        else:
            count = (x - 1970) * self._marks if self.unit == "year" else x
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
        if self.unit in ("hour", "second"):
            text = np.datetime_as_string(stamp, "m" if self.unit == "hour" else "s")
            return str(text).replace("T", " ") + (" UTC" if self.zone and self.elapsed else "")
        return str(np.datetime_as_string(stamp, "M" if self._marks == 12 else "D"))

    def step(self, x: np.ndarray) -> float:
        """The usual distance between one series' x."""
        if self.unit in ("hour", "second"):
            return spacing_of(x)
        return max(round(spacing_of(x) * self._marks), 1) / self._marks

    def future(self, x: np.ndarray, horizon: int) -> np.ndarray:
        """The next x after one series', at the times of day, week and year that the series uses."""
        x = np.unique(x)
        step, last, rules = self.step(x), x[-1], []
        if not self.pattern:
            return last + step * np.arange(1, horizon + 1)
        per_unit = {"hour": 3.6e9, "second": 1e6}.get(self.unit, self._marks)
        ticks = np.floor(x * per_unit + (0.5 if per_unit > 1000 else 0.1)).astype(np.int64)
        tick, last = max(int(np.gcd.reduce(np.diff(ticks))), 1), ticks[-1] / per_unit
        if len(x) <= np.ptp(ticks) // tick < 100 * len(x):
            lattice = np.arange(ticks[0], ticks[-1] + 1, tick)
            stamps, real = self._clock(lattice / per_unit)
            if rules := _closures(stamps[real], np.isin(lattice, ticks)[real]):
                step = tick / per_unit
        ahead, count = np.empty(0), horizon
        while len(ahead) < horizon:
            ahead = last + step * np.arange(1, count + 1)
            stamps, used = self._clock(ahead)
            for cycle, width, phases, is_open in rules:
                used &= np.interp(_phase(stamps, cycle, width), phases, is_open) > 0.5
            ahead, count = ahead[used], 4 * count
        return ahead[:horizon]

    @property
    def _marks(self) -> int:
        """How many marks one unit has."""
        return 12 * len(self._anchors) if self.unit == "year" else 1

    @property
    def _anchors(self) -> list[str]:
        return [self.anchor] if self.anchor.endswith("weekday") else self.anchor.split()

    def _clock(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each x on the local clock, and whether it exists: 30 February does not."""
        stamps = _naive(self.to_dates(x)) if self.zone else self.to_stamps(x)
        if self.local or self._marks > 12:
            return stamps, abs(self._count(stamps) - x) < 1e-6
        return stamps, np.ones(len(x), bool)

    def _mark(self, count: np.ndarray) -> np.ndarray:
        """The date of anchor number `count` since 1970, or of that day since the origin."""
        origin = np.datetime64(self.origin, "us")
        day = origin.astype("datetime64[D]")
        if self.unit == "weekday":
            return np.busday_offset(day, count, weekmask=self.anchor) + (origin - day)
        months, which = np.divmod(count, len(self._anchors))
        anchor = self.anchor if self._marks == 12 else np.array(self._anchors, int)[which]
        return _anchor_days(months.astype("datetime64[M]"), anchor) + (origin - day)

    def _count(self, stamps: np.ndarray) -> np.ndarray:
        origin = np.datetime64(self.origin, "us")
        if self.unit in _TICKS:
            count = (stamps - origin) / _TICKS[self.unit]
            return np.where(abs(count - np.round(count)) < self.slack, np.round(count), count)
        if self.unit == "weekday":
            days = np.busday_offset(stamps.astype("datetime64[D]"), 0, "forward", self.anchor)
            first, marks = np.busday_count(origin.astype("datetime64[D]"), days, self.anchor), 1
        else:
            marks = len(self._anchors)
            first = stamps.astype("datetime64[M]").astype(int) * marks
        whole = first - 1 + sum(stamps >= self._mark(first + i) for i in range(marks))
        before = self._mark(whole)
        count = whole + (stamps - before) / (self._mark(whole + 1) - before)
        nearest = np.round(count).astype(int)
        near = abs(stamps - self._mark(nearest)) / _DAY < self.slack
        if self.anchor.endswith("weekday"):  # A holiday moves such a date by a few days.
            near |= abs(count - nearest) < 0.16
        count = np.where(near, nearest, count)
        return 1970 + count / self._marks if self.unit == "year" else count


def encode(
    dates: Any, y: np.ndarray | None = None, clock: Any = None, rows: Any = ..., series: Any = 0
) -> tuple[Calendar, Any]:
    """The coarsest calendar on which all the dates fall, and their x.

    Where the dates allow two, `y` (series, n), which is at `dates[rows]`, shows which one its
    values repeat on. `clock` is the local time of each date, if one zone cannot tell it. In a
    long table, `series` numbers each row's.
    """
    codes, index = _as_index(dates).factorize(sort=True)
    zone, local = _zone_name(index), _naive(index)
    if clock is not None:
        local[codes] = _naive(clock)
    stamps = _naive(index.tz_convert("UTC")) if zone else local
    means, at = np.zeros(len(index)), codes[rows]
    for row in () if y is None else y[:20]:
        known = np.isfinite(row)
        with np.errstate(invalid="ignore"):
            sums = np.bincount(at, np.where(known, row, 0)) / np.bincount(at, known)
        means = means + sums if known.any() else means
    if calendar := _of_days(local):
        if calendar.unit == "weekday" and y is not None and _all_weekly(local[at], y, series):
            calendar = dataclasses.replace(calendar, unit="day", anchor="")
        x = calendar._count(local)
        if calendar.unit == "day" and 90 <= len(x) > 0.7 * np.ptp(x):
            months = Calendar("year", calendar.origin, " ".join(map(str, range(1, 32))))
            cycles = [x % days for days in (7, 28, 29, 30, 365.25 / 12, 31)]
            phase = np.round(months._count(local) * 372) % 31
            if not calendar.slack and _repeats_better(means, 31, phase, cycles, 0.5):
                calendar = months
    else:
        unit = "hour" if np.median(np.diff(stamps)) >= np.timedelta64(1, "m") else "second"
        calendar = Calendar(unit, str(stamps[0]))
        if unit == "hour" and np.ptp(local - stamps):
            own, utc = (_phase(times, "day") / 3.6e9 for times in (local, stamps))
            fewer = len(np.unique(own)) < min(len(np.unique(utc)), len(own) / 2)
            day = round(_DAY / np.median(np.diff(stamps)))
            if fewer or _repeats_better(means, day, own, [utc], 0.9):
                calendar = Calendar(unit, str(local[0]), local=True)
    x = calendar._count(stamps if calendar.elapsed else local)
    return dataclasses.replace(calendar, zone=zone, pattern=True), x[codes].reshape(np.shape(dates))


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


def _anchor_days(months: np.ndarray, anchor: Any) -> np.ndarray:
    first = months.astype("datetime64[D]")
    last = (months + np.timedelta64(1, "M")).astype("datetime64[D]") - _DAY
    if isinstance(anchor, str) and anchor.endswith("weekday"):
        start, roll = (first, "forward") if anchor == "first weekday" else (last, "backward")
        return np.busday_offset(start, 0, roll)  # type: ignore[call-overload]
    return np.minimum(first + (np.asarray(anchor, int) - 1) * _DAY, last)


def _of_days(stamps: np.ndarray) -> Calendar | None:
    """The calendar of stamps that are a day or more apart."""
    drift = (stamps - stamps[0] + 12 * _HOUR) % _DAY - 12 * _HOUR
    # A local time of day, written in UTC, moves by an hour with the season.
    seasonal = len(stamps) >= _ENOUGH and np.ptp(drift) == _HOUR and not (drift % _HOUR).any()
    stamps = stamps - drift + drift.max() if seasonal else stamps
    days = stamps.astype("datetime64[D]")
    if not np.diff(days).all():
        return None
    timed = bool(drift.any()) and not seasonal
    origin, slack = str(stamps[0]), 0.05 if seasonal else 0.0
    if not timed and (anchor := _month_anchor(days)):
        return Calendar("year", origin, anchor, slack=slack)
    gaps = np.diff(days).astype(int)
    if len(days) >= _ENOUGH and np.gcd.reduce(gaps) < gaps.min() > 15:
        usual = np.bincount((days - days.astype("datetime64[M]")).astype(int)).argmax() + 1
        loose = Calendar("year", origin, str(usual), slack=7.5)
        if np.array_equal(count := np.round(loose._count(stamps) * 12, 6), np.unique(count // 1)):
            return loose
    if timed:
        return None
    anchor = _working_week(days)
    return Calendar("weekday" if anchor else "day", origin, anchor, slack=slack)


def _month_anchor(days: np.ndarray) -> str:
    months = days.astype("datetime64[M]")
    numbers = (days - months).astype(int) + 1
    if not np.diff(months).all():
        used = np.unique(np.where(days == _anchor_days(months, 31), numbers.max(), numbers))
        count = max(np.ptp(months).astype(int) * 0.7, 3)
        return " ".join(map(str, used)) if len(used) <= min(4, len(days) / count) else ""
    misses = {
        anchor: abs(days - _anchor_days(months, anchor)) / _DAY
        for anchor in ("31", str(numbers.max()), "first weekday", "last weekday")
    }
    exact = [anchor for anchor, miss in misses.items() if not miss.any()]
    near = [a for a, m in misses.items() if " " in a and m.max() <= 4 and np.mean(m > 0) < 0.3]
    return [*exact, *near, ""][0]


def _working_week(days: np.ndarray) -> str:
    every = np.arange(days[0], days[-1] + _DAY, _DAY)
    weekdays, place = np.unique((every.astype(int) + 3) % 7, return_inverse=True)  # From Monday.
    used = weekdays[_in_use(place, np.isin(every, days))]
    if not 1 < len(used) < 7 or len(days) < len(used) + 3:
        return ""
    week = " ".join(_WEEKDAYS[day] for day in used)
    return week if len(days) >= 0.7 * np.busday_count(days[0], days[-1] + _DAY, week) else ""


def _all_weekly(stamps: np.ndarray, y: np.ndarray, series: Any) -> bool:
    """Whether each series keeps to one day of the week, so that none has a working week."""
    row, point = np.nonzero(np.isfinite(y))
    owners = row + np.broadcast_to(series, len(stamps))[point]
    days = stamps[point].astype("datetime64[D]").astype(int) % 7
    return len(np.unique(7 * owners + days)) == len(np.unique(owners))


def _in_use(place: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Which places of a cycle have more than strays, or have come into use of late."""
    counts = np.bincount(place, seen)
    rate, latest = counts / np.bincount(place), np.zeros(len(counts), bool)
    latest[place] = seen
    return (rate > 0.15 * rate.max()) | (latest & (counts > 1))


def _repeats_better(y: np.ndarray, window: int, phase: Any, usual: list[Any], share: float) -> bool:
    """Whether means by `phase` leave less than `share` of what those by each usual phase leave."""
    import pandas as pd

    values = pd.Series(y)
    waves = values - values.rolling(max(window, 3), 1, center=True).mean()
    own, *others = (
        (waves - waves.groupby(p // 1).transform("mean")).var() for p in (phase, *usual)
    )
    return bool(own + 1e-9 * values.var() < min(others) * min(share, np.exp(-20 / len(y))))


def _phase(stamps: np.ndarray, cycle: str, width: int = 1) -> np.ndarray:
    """The place in the day or the week in microseconds, or in the year in bins of `width` days."""
    if cycle != "year":
        return stamps.astype(np.int64) % (86_400_000_000 * (7 if cycle == "week" else 1))
    months = stamps.astype("datetime64[M]")
    return (months.astype(int) % 12 * 31 + (stamps - months) // _DAY) // width


def _closures(stamps: np.ndarray, seen: np.ndarray) -> list[tuple[str, int, Any, Any]]:
    """The cycles that explain which of these evenly spaced stamps were not seen.

    A cycle counts if it has come round twice, and makes the gaps shorter to describe.
    """
    rules, width = [], int(np.clip(np.ceil(np.median(np.diff(stamps) / _DAY)), 1, 31))
    for cycle in ("day", "week", "year"):
        phases, place = np.unique(_phase(stamps, cycle, width), return_inverse=True)
        visits, is_open = np.bincount(place), _in_use(place, seen)
        if is_open.all() or max(visits[is_open].mean(), visits[~is_open].mean()) < 1.9:
            continue
        kept = is_open[place]
        cost = 3 + np.sum(is_open != np.roll(is_open, 1)) * np.log(len(phases))
        if _surprise(seen) - _surprise(seen[kept]) - _surprise(seen[~kept]) > cost:
            rules.append((cycle, width, phases, is_open))
            stamps, seen = stamps[kept], seen[kept]
    return rules if seen.mean() >= 0.5 else []


def _surprise(seen: np.ndarray) -> float:
    """Minus the log likelihood of these outcomes, at their own rate."""
    return -sum(n * np.log(n / len(seen)) for n in (seen.sum(), (~seen).sum()) if n)
