"""A column of text as dates. pandas tries each order of the fields; the calendar settles ties."""

import datetime
import re

import numpy as np
import pandas as pd

from jaxcomp._data.calendar import infer_calendar
from jaxcomp._data.reader.values import TIME, WEEKDAY, ZONE, where
from jaxcomp._support.options import option

_DAY_FIRST = ("%d %m %Y", "%d %m %y")
_MONTH_FIRST = ("%m %d %Y", "%m %d %y")
_YEAR_FIRST = ("%y %m %d", "%y %b %d")
_FORMATS = (
    *("%Y %m %d", "%Y %m", "%m %Y", "%b %Y", "%Y %b", "%d %b %Y", "%b %d %Y", "%Y %b %d"),
    *("%G w %V %u", "%b %y", "%y %b", "%d %b %y", "%b %d %y"),
    *_DAY_FIRST,
    *_MONTH_FIRST,
    *_YEAR_FIRST,
)
_YEAR, _MONTH = r"(?:1[89]|2[01])\d\d", r"(?:0[1-9]|1[0-2])"
# Dates that look like numbers, and how to write them out.
_DISGUISES = {
    rf"({_YEAR})({_MONTH})([0-3]\d)": r"\1-\2-\3",
    rf"({_YEAR})({_MONTH})([0-3]\d)([0-2]\d)": r"\1-\2-\3 \4:00",
    rf"({_YEAR})({_MONTH})([0-3]\d)([0-2]\d)([0-5]\d)": r"\1-\2-\3 \4:\5",
    rf"({_YEAR})({_MONTH})([0-3]\d)([0-2]\d)([0-5]\d)([0-5]\d)": r"\1-\2-\3 \4:\5:\6",
    rf"({_YEAR})\.?({_MONTH})": r"\1-\2",
    rf"(0?[1-9]|1[0-2])\.({_YEAR})": r"\2-\1",
}
_DATE_NAMES = re.compile(r"date|datum|fecha|month|week|\bday\b", re.IGNORECASE)


def undisguise(column: pd.Series, notes: list[str]) -> pd.Series:
    """Write out dates such as 20150131, 2015.01 or a spreadsheet's 42035. Leave other numbers."""
    if pd.api.types.is_float_dtype(column):
        text = column.map("{:.15g}".format)
    else:
        text = column.astype(str)
    text = text.str.replace(rf"^({_YEAR}\.1)$", r"\g<1>0", regex=True)
    for pattern, written in _DISGUISES.items():
        if text.str.fullmatch(pattern).all():
            dates = text.str.replace(f"^{pattern}$", written, regex=True)
            if dates.str[:4].nunique() > 1 or written.count("-") > 1:
                if dates.str[5:].nunique() == 1 and "." in text.iloc[0]:
                    continue  # 1990.1, 1991.1, ... are decimal years.
                notes.append(f"{text.iloc[0]} is read as the date {dates.iloc[0]}.")
                return dates
    if _DATE_NAMES.search(str(column.name)) and text.str.fullmatch(r"[1-5]\d{4}(\.\d+)?").all():
        days = pd.to_datetime(text.astype(float), unit="D", origin="1899-12-30").dt.round("s")
        notes.append(f"{text.iloc[0]} is read as a spreadsheet's date, {days.iloc[0]:%Y-%m-%d}.")
        return days
    return column


def to_dates(
    column: pd.Series, dayfirst: bool | None, date_format: str | None, notes: list[str]
) -> pd.DatetimeIndex:
    """Parse a column of dates, or say which line cannot be read and what would settle it."""
    if date_format:
        utc = "%z" in date_format or "%Z" in date_format
        dates = pd.to_datetime(column.astype(str), format=date_format, errors="coerce", utc=utc)
        _require(column, dates.notna(), f"does not match {option('date_format', date_format)}")
        return pd.DatetimeIndex(dates)
    # A long file repeats each date once for every series.
    codes = pd.factorize(column)[0]
    column = column.drop_duplicates()
    parts = column.str.lower().str.extract(
        rf"^(?:{WEEKDAY})?(.*?)(?:(?:t|,? +)({TIME})({ZONE})?)?$"
    )
    days = _days(column, parts[0].fillna(""), dayfirst, notes)
    return _with_times(column, days, parts[1], parts[2])[codes]


def _require(column: pd.Series, good: pd.Series, complaint: str) -> None:
    if not good.all():
        raise ValueError(f"{where(column, int(np.argmin(good)))}, which {complaint}")


def _fields(text: str) -> str:
    """The fields of a date with single spaces between them; quarters become months."""
    text = re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", text)
    text = " ".join(
        field[:3] if field.isalpha() else field for field in re.findall(r"\d+|[a-z]+", text)
    )
    if quarter := re.fullmatch(r"(?:(\d{4}) )?q ([1-4])(?: (\d{4}))?", text):
        return f"{quarter[1] or quarter[3]} {3 * int(quarter[2]) - 2}"
    return text + " 1" if " w " in text else text.replace(" m ", " ")


def _days(
    column: pd.Series, text: pd.Series, dayfirst: bool | None, notes: list[str]
) -> pd.DatetimeIndex:
    fields = text.map(_fields)
    pairs = fields.str.extract(r"^(\d{4}) (\d\d)$").astype(float)
    if pairs[0].nunique() > 2 and ((pairs[0] + 1) % 100 == pairs[1]).all():
        notes.append(f"{column.iloc[0]} spans two years, and is read as the first.")
        return pd.DatetimeIndex(pd.to_datetime(fields.str[:4], format="%Y"))
    barred = {None: (), True: _MONTH_FIRST + _YEAR_FIRST, False: _DAY_FIRST + _YEAR_FIRST}[dayfirst]
    sample = fields.iloc[:: len(fields) // 20 + 1]
    tried = {
        form: pd.DatetimeIndex(pd.to_datetime(fields, format=form, errors="coerce"))
        for form in _FORMATS
        if form not in barred and pd.to_datetime(sample, format=form, errors="coerce").notna().any()
    }
    # Some pandas versions take "15" for a four-digit year.
    readings = {
        form: _one_century(days) if "%y" in form else days
        for form, days in tried.items()
        if not days.hasnans and days.year.min() > 99
    }
    if not readings:
        best = max(tried.values(), key=lambda days: days.notna().sum(), default=None)
        _require(
            column,
            pd.Series(False, column.index) if best is None else pd.Series(best.year > 99),
            "is not a date like the others. Correct it, or give the format, as in "
            + option("date_format", "%d.%m.%Y %H:%M"),
        )
    form = _settle(column, readings, notes)
    if "%y" in form:
        notes.append(f"Two-digit years are read as starting in {readings[form].year.min()}.")
    return readings[form]


def _settle(column: pd.Series, readings: dict[str, pd.DatetimeIndex], notes: list[str]) -> str:
    regular = [form for form, days in readings.items() if _is_regular(days)]
    ordered = [form for form, days in readings.items() if _is_ordered(days)]
    # Two digits taken for the year must earn it: "Jan 15" could as well be a day.
    doubtful = (*_YEAR_FIRST, "%b %y", "%y %b")
    forms = [form for form in readings if form not in doubtful or form in regular + ordered]
    if any(form in ordered for form in forms if form in _YEAR_FIRST):
        forms = [form for form in forms if form in regular + ordered]
    if not forms:
        raise ValueError(
            f"{where(column, 0)}, and the year is unclear. Give it with four digits, or give the "
            f"format, as in {option('date_format', '%b-%y')}"
        )
    first = readings[forms[0]]
    rivals = [form for form in forms if not readings[form].equals(first)]
    reason = ""
    if rivals:
        settled = [form for form in forms if form in regular]
        if len(settled) != 1:
            position = int(np.argmax(first != readings[rivals[0]]))
            raise ValueError(
                f"{where(column, position)}, which could be {first[position]:%d %B %Y} or "
                f"{readings[rivals[0]][position]:%d %B %Y}. Pass {option('dayfirst', True)} or "
                f"{option('dayfirst', False)}, or give the format with {option('date_format')}"
            )
        forms, reason = settled, ": only that order gives a regular calendar"
    for name, group in (("day", _DAY_FIRST), ("month", _MONTH_FIRST), ("year", _YEAR_FIRST)):
        if forms[0] in group:
            notes.append(f"Dates are read {name} first{reason}.")
    return forms[0]


def _is_regular(days: pd.DatetimeIndex) -> bool:
    days = days.unique().sort_values()
    if len(days) < 3:
        return False
    gaps = np.diff(infer_calendar(days).to_numbers(days))
    return bool(np.allclose(gaps, gaps[0]))


def _is_ordered(days: pd.DatetimeIndex) -> bool:
    return days.is_monotonic_increasing or days.is_monotonic_decreasing


def _one_century(days: pd.DatetimeIndex) -> pd.DatetimeIndex:
    """Place two-digit years in the shortest span, the latest one that has already begun."""
    years = np.unique(days.year % 100)
    start = years[np.argmax((years - np.roll(years, 1) - 1) % 100)]
    today = datetime.date.today().year
    wanted = today - (today - start) % 100 + (days.year - start) % 100
    fields = pd.DataFrame({"year": wanted, "month": days.month, "day": days.day})
    moved = pd.DatetimeIndex(pd.to_datetime(fields, errors="coerce"))
    return days if moved.hasnans else moved


def _with_times(
    column: pd.Series, days: pd.DatetimeIndex, times: pd.Series, zones: pd.Series
) -> pd.DatetimeIndex:
    if times.isna().all():
        return days
    clock = times.fillna("0:00")
    days += pd.to_timedelta(clock.str.startswith("24:00").to_numpy(int), "D")
    text = days.strftime("%Y-%m-%d ") + clock.str.replace("^24:00", "0:00", regex=True)
    local = pd.DatetimeIndex(pd.to_datetime(text, format="mixed", errors="coerce"))
    _require(column, local.notna(), "has an impossible time of day. Correct it.")
    if zones.isna().all():
        return local
    _require(column, zones.notna(), "has no UTC offset, though others have. Add it.")
    if zones.nunique() > 1 and clock.nunique() == 1:
        return local  # Daily or slower, on the local clock: the offset only follows the season.
    text = local.strftime("%Y-%m-%dT%H:%M:%S.%f") + zones.str.strip(" zutcgm").replace("", "Z")
    utc = pd.DatetimeIndex(pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce"))
    _require(column, utc.notna(), "has an impossible UTC offset. Correct it.")
    return utc.tz_convert(pd.Timestamp(np.asarray(text)[utc.argmax()]).tz)
