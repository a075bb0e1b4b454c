"""What the numbers of a fit stand for: names, dates and units. The engine never sees these."""

import contextlib
import dataclasses
import datetime
import re
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from jaxcomp._data.calendar import Calendar, encode
from jaxcomp._data.grid import spacing_of
from jaxcomp._support.text import number

if TYPE_CHECKING:
    import pandas as pd

Places: TypeAlias = "np.ndarray | pd.DatetimeIndex"  # x as the user knows it
YEARS = 1000, 2200  # Numbers between these may be years.
_SECONDS = {
    "year": 365.25 * 86400,
    "month": 365.25 * 86400 / 12,
    "week": 7 * 86400.0,
    "day": 86400.0,
    "hour": 3600.0,
    "minute": 60.0,
    "second": 1.0,
}


@dataclasses.dataclass(frozen=True)
class Driver:
    """A column that may drive y: a number or a flag, a category, or a count of holidays."""

    name: str
    levels: tuple[str, ...] = ()  # Of a category, with the commonest first.
    country: str = ""  # Whose holidays it counts,
    reach: float = 0.0  # over this stretch of x from each point (back, if negative), or on its day,
    feast: str = ""  # and of those, the only one.


@dataclasses.dataclass(frozen=True)
class Labels:
    """Names of the inputs, of y and of a batch's series, and how x and y were made numbers."""

    x: tuple[str, ...] = ("x",)
    y: str = "y"
    ids: tuple[str, ...] | None = None
    calendar: Calendar | None = None
    unit: str | None = None  # Of x: the calendar's, "year" for decimal years, or "second".
    log: bool = False
    drivers: tuple[Driver, ...] = ()
    reading: str = dataclasses.field(default="{}", compare=False)  # `read`'s options, as JSON

    @property
    def fitted(self) -> str:
        """The name of what the kernels describe."""
        return f"log {self.y}" if self.log else self.y

    def select(self, index: np.ndarray) -> "Labels":
        """The labels of one series of a batch, or of several."""
        if self.ids is None:
            return self
        if np.ndim(index):
            return dataclasses.replace(self, ids=tuple(self.ids[i] for i in index))
        name = self.ids[index]
        return dataclasses.replace(
            self, y=name if self.y == "y" else f"{self.y} ({name})", ids=None
        )

    def to_dict(self) -> dict[str, Any]:
        """What a reader of the JSON needs to rebuild x and y from the data as they were given."""
        fields = {"x_unit": self.unit, "log": self.log}
        if self.calendar and self.unit != "year":
            fields["x_origin"] = self.calendar.origin
        return {name: value for name, value in fields.items() if value}

    def to_numbers(self, x: Any) -> Any:
        """New inputs as the engine's x. Numbers pass through; named columns are put in order."""
        if hasattr(x, "columns"):
            names = [str(name) for name in x.columns]
            if set(self.x) <= set(names):
                x = x.iloc[:, [names.index(name) for name in self.x]]
            x = x.iloc[:, 0] if x.shape[1] == 1 else x
        if self.calendar and dtype_kind(x) == "m":
            raise ValueError("This result was fitted to dates, not durations. Give x as dates.")
        if not is_dates(x):
            return x
        if self.calendar is None:
            raise ValueError("This result was fitted to numbers, not dates. Give x as numbers.")
        return self.calendar.to_numbers(x)

    def to_index(self, x: np.ndarray) -> Places:
        """The engine's x as the user knows it: dates if dates came in."""
        return self.calendar.to_dates(x) if self.calendar else x

    def places(self, other: "Dataset") -> np.ndarray:
        """The x that other dated data have on this calendar."""
        assert other.labels.calendar is not None
        dates = other.labels.calendar.to_dates(np.ravel(other.x))
        if other.clock is not None and self.calendar and not self.calendar.elapsed:
            dates = other.clock.ravel()
        return np.reshape(self.to_numbers(dates), np.shape(other.x))

    def step(self, x: np.ndarray) -> float:
        """The usual distance between one series' x."""
        return self.calendar.step(x) if self.calendar else spacing_of(x)

    def future(self, x: np.ndarray, horizon: int) -> np.ndarray:
        """The next `horizon` inputs after one series' x."""
        if not self.calendar:
            return x.max() + spacing_of(x) * np.arange(1, horizon + 1)
        if self.calendar.unit != "year" and len(x) > 2 and self.days(self.step(x)) >= 28:
            own, places = encode(self.calendar.to_dates(x))  # Months, in a batch of days.
            if own.unit == "year":
                return self.calendar.to_numbers(own.to_dates(own.future(places, horizon)))
        return self.calendar.future(x, horizon)

    def length(self, given: Any) -> float:
        """A distance along x, from a number, a duration or text such as "12 months"; else NaN."""
        if isinstance(given, np.timedelta64 | datetime.timedelta):
            given = f"{np.timedelta64(given) / np.timedelta64(1, 's')} seconds"
        with contextlib.suppress(ValueError, TypeError):
            return float(given)
        if not (match := re.fullmatch(r"(\d+\.?\d*)? ?([a-z]+?)s?", str(given).strip().lower())):
            return np.nan
        seconds = float(match[1] or 1) * (_SECONDS | {"quarter": _SECONDS["year"] / 4}).get(
            match[2], np.nan
        )
        if self.unit is None and not np.isnan(seconds):
            raise ValueError(f"x is not dates, so {given!r} has no length. Give a number.")
        return float(f"{seconds / _SECONDS['day'] / self.days(1):.7g}") if self.unit else np.nan

    def natural_periods(self) -> tuple[float, ...]:
        """The lengths in x of a day, week, month and year, where the calendar can show them."""
        if self.unit is None or self.unit == "year":
            within = self.calendar and re.match(r"\d+ \d", self.calendar.anchor)
            return (1 / 12, 1.0) if within else (1.0,) if self.unit else ()
        if self.calendar and self.unit == "weekday":
            week = float(len(self.calendar.anchor.split()))
            return week, week * 365.25 / 7
        lengths = (_SECONDS[unit] / _SECONDS[self.unit] for unit in ("day", "week", "year"))
        return tuple(length for length in lengths if length > 1)

    def place(self, x: float) -> str:
        """A value of x in a sentence."""
        return self.calendar.format(x) if self.calendar else f"{x:.6g}"

    def rate_unit(self, span: float) -> tuple[str, float]:
        """The unit in which to state a slope over this span of x, and its length in x."""
        if self.unit not in _SECONDS or self.unit == "year":
            return self.unit or f"unit of {self.x[0]}", 1.0
        lengths = {unit: size / _SECONDS[self.unit] for unit, size in _SECONDS.items()}
        suited = (item for item in lengths.items() if 1 < item[1] <= span / 3)
        return next(suited, (self.unit, 1.0))

    def days(self, length: float) -> float:
        """A distance along x in days, where x has a unit."""
        if self.unit == "weekday":
            assert self.calendar is not None
            return 7 * length / len(self.calendar.anchor.split())
        return length * _SECONDS[str(self.unit)] / _SECONDS["day"]

    def unit_for(self, length: float) -> tuple[str, float]:
        """The unit in which to give a distance to many digits, and its own length in x."""
        if self.unit not in _SECONDS:
            return self.unit or "", 1.0
        units = [u for u in _SECONDS if u != "week" and (u != "month" or self.unit == "year")]
        lengths = [(unit, _SECONDS[unit] / _SECONDS[self.unit]) for unit in units]
        return next((pair for pair in lengths if length >= 1.9 * pair[1]), lengths[-1])

    def roughly(self, length: float) -> str:
        """A distance along x in a sentence, to one digit."""
        unit, size = self.unit_for(length)
        count = float(f"{length / size:.0e}")
        return _count(count, unit) if unit else number(count)

    def duration(self, length: float) -> str:
        """A distance along x in a sentence, in the calendar unit that suits it."""
        if self.unit is None:
            return number(length)
        if self.unit == "weekday":
            days, own = self.days(length), _count(length, "weekday")
            return (
                own if days < 6.9 else f"{Labels(unit='day').duration(days).split(' (')[0]} ({own})"
            )
        seconds = length * _SECONDS[self.unit]
        counts = {unit: seconds / size for unit, size in _SECONDS.items()}
        if self.unit != "year" and counts["month"] < 2.9:
            del counts["month"]
        if abs(counts["week"] - round(counts["week"])) > 0.02:
            del counts["week"]
        unit = next((unit for unit, count in counts.items() if count >= 0.995), "second")
        text = _count(counts[unit], unit)
        finer = "month" if self.unit == "year" else self.unit
        if _SECONDS[unit] > _SECONDS[finer] and counts[unit] < 2.5:
            return f"{text} ({_count(counts[finer], finer)})"
        return text


@dataclasses.dataclass(frozen=True)
class Dataset:
    """One series or a batch, as arrays for the engine and labels for the reader."""

    x: Any
    y: Any
    labels: Labels
    y_error: Any = None
    notes: tuple[str, ...] = ()
    covariates: Any = None  # (..., n, drivers)
    bounds: Any = None  # see `Data`
    rows: Any = None  # of the table, for each point
    clock: Any = None  # each point's local time, where the table had offsets from UTC


class Alteration(str):
    """A note on something that reading has changed in the data."""


def dtype_kind(x: Any) -> str:
    return getattr(getattr(x, "dtype", None), "kind", "")


def is_dates(x: Any) -> bool:
    """Whether x holds dates (or text, which can only be dates) and not numbers."""
    while isinstance(x, list | tuple) and x:
        x = x[0]
    kind = dtype_kind(x)
    if kind == "O":
        x = next(iter(np.ravel(x)), None)
    return kind in ("M", "U") or isinstance(x, str) or hasattr(x, "year")


def guess_unit(name: str, x: np.ndarray) -> str | None:
    """The unit "year" for numbers that can only be years, so that periods read as months."""
    if x.ndim > 1 or len(x) < 2 or not (x.min() > YEARS[0] and x.max() < YEARS[1]):
        return None
    per_year = 1 / spacing_of(x)
    calendar_like = any(abs(per_year / count - 1) < 0.005 for count in (12, 52.1, 365.25))
    return "year" if calendar_like or re.search("year|jahr|date", name, re.IGNORECASE) else None


def _count(value: float, unit: str) -> str:
    text = number(round(value) if abs(value - round(value)) < 0.005 * min(value, 12) else value)
    return f"{text} {unit}" + ("" if text == "1" else "s")
