"""A column of text as dates. pandas tries each order of the fields; the calendar settles ties."""

import datetime
import re
from typing import Any

import numpy as np
import pandas as pd

from jaxcomp._data.calendar import encode
from jaxcomp._data.labels import Alteration
from jaxcomp._data.reader.values import TIME, WEEKDAY, ZONE, as_text, refuse_blank, where
from jaxcomp._support.options import option

Stamps = tuple[pd.DatetimeIndex, pd.DatetimeIndex | None]  # And their local clock, with offsets.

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
    rf"({_YEAR})(0[1-9]|[1-4]\d|5[0-3])": r"\1-\2",
    rf"(0?[1-9]|1[0-2])\.({_YEAR})": r"\2-\1",
}
_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?)?")
_FREQUENCIES = {
    "years": r"\d{4}",
    "quarters": r"\d{4}\W?q\d",
    "months": r"\d{4}\W?([a-z]{3,9}|m?\d\d)",
}
_DATE_NAMES = re.compile(r"date|datum|fecha|month|week|\bday\b", re.IGNORECASE)


def _undisguise(column: pd.Series, notes: list[str], serial: bool) -> pd.Series:
    """Write out dates such as 20150131, 2015.01 or, if `serial`, a spreadsheet's 42035."""
    if not re.fullmatch(r"\d{5,}(\.\d+)?|\d+\.\d{1,4}", str(column.iloc[0]).strip()):
        return column
    text = as_text(column)
    unpadded = rf"{_YEAR}\.(1[0-2]|[1-9])"
    if re.fullmatch(unpadded, text.iloc[0]) and text.str.fullmatch(unpadded).all():
        ends = set(text.str[5:])
        if ends & {"11", "12"} and ends & set("23456789"):
            # A spreadsheet saves October as .1, and then no format can tell it from January.
            flag = f", or pass {option('date_format', '%Y.%m')}" if "10" in ends else "."
            raise ValueError(
                f"{where(column, int(text.str.len().argmax()))}, a month that reads as a decimal. "
                f"Write months as 2015-01{flag}"
            )
    text = text.str.replace(rf"^({_YEAR}\.1)$", r"\g<1>0", regex=True)
    for pattern, written in _DISGUISES.items():
        if re.fullmatch(pattern, text.iloc[0]) and text.str.fullmatch(pattern).all():
            dates = text.str.replace(f"^{pattern}$", written, regex=True)
            if dates.str[:4].nunique() > 1 or written.count("-") > 1:
                if dates.str[5:].nunique() == 1 and "." in text.iloc[0]:
                    continue  # 1990.1, 1991.1, ... are decimal years.
                notes.append(Alteration(f"{text.iloc[0]} is read as {dates.iloc[0]}."))
                return dates
    named = serial and _DATE_NAMES.search(str(column.name))
    if named and text.str.fullmatch(r"[1-5]\d{4}(\.\d+)?").all():
        days = pd.to_datetime(text.astype(float), unit="D", origin="1899-12-30").dt.round("s")
        notes.append(f"{text.iloc[0]} is read as a spreadsheet's date, {days.iloc[0]:%Y-%m-%d}.")
        return days
    return column


def to_dates(
    column: pd.Series,
    kind: str,
    dayfirst: bool | None,
    date_format: str | None,
    notes: list[str],
    serial: bool,
) -> Stamps | None:
    """A column's dates, or None if it holds numbers. An error gives the line and the remedy."""
    written = _undisguise(column, notes, serial) if kind == "number" and not date_format else column
    if written is column and kind == "number" and not date_format:
        return None
    refuse_blank(column, (column.isna() | column.eq("")).to_numpy(), "an x")
    if pd.api.types.is_datetime64_any_dtype(written):
        return pd.DatetimeIndex(written), None
    if date_format:
        return _as_told(as_text(column), date_format, notes)
    if _ISO.fullmatch(written.iloc[0]) and len(set(map(len, written.to_numpy()))) == 1:
        plain = pd.to_datetime(written, format="ISO8601", errors="coerce", utc=True, cache=False)
        if plain.notna().all():
            return pd.DatetimeIndex(plain).tz_localize(None), None
    text = written.str.strip().str.lower()
    parts = text.str.extract(rf"^(?:{WEEKDAY})?(.*?)(?:(?:t|,? +)({TIME})({ZONE})?)?$")
    # The times of one day share it, which is parsed once.
    codes, days = pd.factorize(parts[0].fillna(""))
    firsts = column.iloc[np.unique(codes, return_index=True)[1]]
    days = _days(firsts, pd.Series(days), dayfirst, notes)[codes]
    return _with_times(column, days, parts[1], parts[2])


def _refuse_mixed(cells: pd.Series) -> None:
    """Statistics offices stack a series' years, quarters and months in one column."""
    found = {name: cells.str.fullmatch(form) for name, form in _FREQUENCIES.items()}
    mixed = [f"{name} ({cells[rows].iloc[0]!r})" for name, rows in found.items() if rows.sum() > 2]
    if len(mixed) > 1:
        raise ValueError(f"The dates mix {' and '.join(mixed)}. Keep the rows of one kind.")


def _as_told(text: pd.Series, given: str, notes: list[str]) -> Stamps:
    """strptime's formats, and %q for a quarter. A week with no day starts on its first."""
    form, written, zoned = given.replace("%q", "%m"), text, "%z" in given or "%Z" in given
    if re.search("%[VWU]", form) and not re.search("%[uwaA]", form):
        form = form.replace("%Y", "%G") if "%V" in form else form
        form, written = form + " %u", text + (" 7" if "%U" in form else " 1")
    if "%y" in form:  # A count of years may have one digit.
        written = written.str.replace(r"^(?=\d\D)", "0", regex=True)
    dates = pd.DatetimeIndex(pd.to_datetime(written, format=form, errors="coerce", utc=zoned))
    good = dates.month <= (4 if "%q" in given else 12)
    _require(text, good, f"does not match {option('date_format', given)}")
    if "%q" in given:
        dates = (dates.to_period("M") + 2 * (dates.month.to_numpy() - 1)).to_timestamp()
    offsets = [datetime.datetime.strptime(t, form).utcoffset() for t in written if "%z" in form]
    shifts = pd.to_timedelta(offsets or np.zeros(len(dates), int))
    local = dates.tz_localize(None) + shifts
    local = _one_century(local, notes) if "%y" in form else local
    return _zoned(local, shifts) if zoned else (local, None)


def _zoned(local: pd.DatetimeIndex, offsets: pd.TimedeltaIndex) -> Stamps:
    if offsets.nunique() > 1 and (local - local.normalize()).nunique() == 1:
        return local, None  # Daily or slower: the offset only follows the season.
    utc = (local - offsets).tz_localize("UTC")
    return utc.tz_convert(datetime.timezone(offsets[utc.argmax()])), local


def _require(column: pd.Series, good: Any, complaint: str) -> None:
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
    _refuse_mixed(text)
    fields = text.map(_fields)
    pairs = fields.str.extract(r"^(\d{4}) (\d\d?)$").astype(float)
    if pairs[0].nunique() > 2 and ((pairs[0] + 1) % 100 == pairs[1]).all():
        notes.append(f"{column.iloc[0]} spans two years, and is read as the first.")
        return pd.DatetimeIndex(pd.to_datetime(fields.str[:4], format="%Y"))
    if pairs[1].notna().all() and (pairs[1] > 12).mean() > 0.25 and pairs[1].nunique() > 4:
        notes.append(f"{column.iloc[0]} is read as a year and its ISO week.")
        fields = fields.str.replace(" ", " w ") + " 1"
    elif pairs[0].nunique() > 1 and set(pairs[1]) == {1, 2, 3, 4} and len(fields) > 4:
        if fields.str.len().max() > 6:  # 2015-01 to 2015-04 is how months are written.
            form = re.sub(r"\d{4}(\D*)\d.*", r"%Y\1%", str(column.iloc[0]))
            raise ValueError(
                f"{where(column, 0)}, which could be a quarter or a month. Give the format, as in "
                f"{option('date_format', form + 'q')} or {option('date_format', form + 'm')}"
            )
        notes.append(f"{column.iloc[0]} is read as a year and its quarter.")
        fields = fields.str.replace(" ", " q ").map(_fields)
    barred = {None: (), True: _MONTH_FIRST + _YEAR_FIRST, False: _DAY_FIRST + _YEAR_FIRST}[dayfirst]
    sample = fields.iloc[:: len(fields) // 20 + 1]
    tried = {
        form: pd.DatetimeIndex(pd.to_datetime(fields, format=form, errors="coerce"))
        for form in _FORMATS
        if form not in barred and pd.to_datetime(sample, format=form, errors="coerce").notna().any()
    }
    # Some pandas versions take "15" for a four-digit year.
    readings = {
        form: _one_century(days, []) if "%y" in form else days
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
    return _one_century(readings[form], notes) if "%y" in form else readings[form]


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
    gaps = np.diff(encode(days)[1])
    return bool(np.allclose(gaps, gaps[0]))


def _is_ordered(days: pd.DatetimeIndex) -> bool:
    return days.is_monotonic_increasing or days.is_monotonic_decreasing


def _one_century(days: pd.DatetimeIndex, notes: list[str]) -> pd.DatetimeIndex:
    """Place two-digit years in the shortest span, the latest one that has already begun."""
    years = np.unique(days.year % 100)
    start = years[np.argmax((years - np.roll(years, 1) - 1) % 100)]
    today = datetime.date.today().year
    wanted = today - (today - start) % 100 + (days.year - start) % 100
    fields = pd.DataFrame({"year": wanted, "month": days.month, "day": days.day})
    moved = pd.DatetimeIndex(pd.to_datetime(fields, errors="coerce"))
    days = days if moved.hasnans else moved + (days - days.normalize())
    notes.append(f"Two-digit years are read as starting in {days.year.min()}.")
    return days


def _with_times(
    column: pd.Series, days: pd.DatetimeIndex, times: pd.Series, zones: pd.Series
) -> Stamps:
    if times.isna().all():
        return days, None
    codes, clock = pd.factorize(times.fillna("0:00"))
    text = "2000-01-01 " + clock.str.replace("^24:00", "0:00", regex=True)
    since = pd.to_datetime(text, format="mixed", errors="coerce") - pd.Timestamp("2000-01-01")
    local = days + (since + pd.to_timedelta(clock.str.startswith("24:00") * 1, "D"))[codes]
    _require(column, local.notna(), "has an impossible time of day. Correct it.")
    if zones.isna().all():
        return local, None
    _require(column, zones.notna(), "has no UTC offset, though others have. Add it.")
    text = "2000-01-01T00:00" + zones.str.strip(" zutcgm").replace("", "Z")
    utc = pd.DatetimeIndex(pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce"))
    _require(column, utc.notna(), "has an impossible UTC offset. Correct it.")
    return _zoned(local, pd.Timestamp("2000-01-01", tz="UTC") - utc)
