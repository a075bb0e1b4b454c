"""Cells as numbers, however the locale wrote them."""

import functools
import itertools
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from jaxcomp._data.labels import Alteration
from jaxcomp._support.options import option

MISSING = frozenset(
    ("", ".", "..", "...", "…", "-", "--", "–", "—", ":", "?", "na", "n/a", "n.a.", "#n/a", "<na>")
) | {"nan", "nat", "null", "none"}
_SIGNS = re.compile(r"\s*([$€£¥₹%])\s*")
_NINES = [
    sign * float(f"{'9' * whole}.{'9' * decimals}")
    for sign, whole, decimals in itertools.product((1, -1), range(2, 10), range(5))
    if (sign, whole, decimals) != (1, 2, 0)
]
_GAPS = " \u00a0\u202f\u2009'’"


def _style(point: str, groups: str) -> re.Pattern[str]:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{groups}]\d{{2,3}})*[{groups}]\d{{3}})"
    return re.compile(rf"[+-]?(?:{whole}(?:[{point}]\d*)?|[{point}]\d+)(?:[eE][+-]?\d+)?")


_STYLES = {".": _style(".", "," + _GAPS), ",": _style(",", "." + _GAPS)}
_TO_FLOAT = {".": str.maketrans("", "", "," + _GAPS), ",": str.maketrans(",", ".", "." + _GAPS)}
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_DAY = r"\d{1,4}(?:st|nd|rd|th)?"
WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +"
TIME = r"\d{1,2}:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[ap]m)?"
ZONE = r" ?(?:z|utc|gmt|(?:utc|gmt)?[+-]\d\d(?::?\d\d)?)"
_DATE = re.compile(
    rf"(?:{WEEKDAY})?(?:\d{{1,4}}[-/.] ?\d{{1,2}}[-/.] ?\d{{1,4}}\.?"
    rf"|\d{{4}}[-/]\d\d?|\d\d?[-/]\d{{4}}"
    rf"|(?:{_DAY}[-/. ]*)?{_MONTH}(?:[-/., ']{{0,2}}{_DAY}){{1,2}}|{_DAY}[-/. ]*{_MONTH}"
    rf"|\d{{4}}[- ]?[qmw]\d\d?|q[1-4][-/ ]?\d{{4}}|\d{{4}}年\d\d?月(?:\d\d?日)?)"
    rf"(?:(?:t|,? +){TIME}(?:{ZONE}| [a-z]{{3,4}})?)?",
    re.IGNORECASE,
)


@functools.lru_cache(4096)
def kind_of(cell: str) -> str:
    """What a cell looks like: "missing", "number", "date" or "text"."""
    if cell.casefold() in MISSING:
        return "missing"
    if len(cell) > 80:
        return "text"
    bare = _bare(cell)
    if _STYLES["."].fullmatch(bare) or _STYLES[","].fullmatch(bare):
        return "number"
    return "date" if _DATE.fullmatch(cell) else "text"


def where(column: pd.Series, position: int) -> str:
    """Names a cell for an error message. A table's index is called "Line", "Row" or "Column"."""
    cell = column.iloc[position]
    shown = repr(cell[:60]) if isinstance(cell, str) else str(cell)
    across = "row" if column.index.name == "Column" else "column"
    return f"{column.index.name} {column.index[position]} has {shown} in {across} {column.name!r}"


def refuse_blank(column: pd.Series, blank: np.ndarray, what: str) -> None:
    if blank.any():
        cell = where(column, int(blank.argmax()))
        raise ValueError(f"{cell}, but every row needs {what}. Fill it in, or drop the row.")


def as_text(column: pd.Series) -> pd.Series:
    """The cells as they would be written: 2015, not 2015.0."""
    floats = pd.api.types.is_float_dtype(column)
    return column.map("{:.15g}".format) if floats else column.astype(str).str.strip()


def decimal_mark(columns: Sequence[pd.Series], separator: str | None, notes: list[str]) -> str:
    """The decimal mark of these columns. Raises if 1.234 or 1,234 could be read both ways."""
    votes = {".": 0, ",": 0}
    doubt: tuple[pd.Series, int] | None = None
    for column in columns:
        if pd.api.types.is_numeric_dtype(column):
            continue
        for position, cell in enumerate(map(_bare, as_text(column).tolist())):
            if "." in cell or "," in cell:
                fits = [mark for mark, style in _STYLES.items() if style.fullmatch(cell)]
                if len(fits) == 1:
                    votes[fits[0]] += 1
                elif fits and doubt is None:
                    doubt = column, position
            if max(votes.values()) > 500:
                break
    if any(votes.values()) or doubt is None:
        return "," if votes[","] > votes["."] else "."
    column, position = doubt
    if "," in column.iloc[position]:
        if separator == ",":
            notes.append(
                f"{where(*doubt)}, read as thousands. If not, pass {option('decimal', ',')}"
            )
            return "."
    elif separator != ";":
        # 987 beside 1.188 suggests thousands; beside 986.125 it is only a round number.
        hundreds = column.str.fullmatch(r"[1-9]\d\d").any()
        if not hundreds or (separator == "," and column.str.fullmatch(r"\d{3}\.\d{3}").any()):
            return "."
    raise ValueError(
        f"{where(*doubt)}, which could be thousands or a fraction. "
        f"Name the decimal mark: {option('decimal', '.')} or {option('decimal', ',')}"
    )


def to_numbers(
    column: pd.Series,
    mark: str,
    missing: Sequence[str] | None = None,
    among: Sequence[pd.Series] = (),
) -> np.ndarray:
    """A column as floats, with NaN for gaps. `missing` is None for x, which can have none."""
    if pd.api.types.is_complex_dtype(column):
        raise ValueError(f"Column {column.name!r} is complex. Take its real part or its modulus.")
    if pd.api.types.is_numeric_dtype(column):
        values = column.to_numpy(float, na_value=np.nan, copy=True)
    else:
        values = _from_text(as_text(column), mark, missing, among)
    for code in missing or ():
        if _STYLES["."].fullmatch(code := code.replace(",", ".")):
            values[values == float(code.translate(_TO_FLOAT["."]))] = np.nan
    if missing is None:
        refuse_blank(column, np.isnan(values), "an x")
    if np.isinf(values).any():
        cell = where(column, int(np.isinf(values).argmax()))
        raise ValueError(f"{cell}, which is infinite. Correct it, or leave it empty.")
    return values


def drop_codes(column: pd.Series, values: np.ndarray, notes: list[str]) -> None:
    """Make missing such values as -99.99 or 9999, if they lie far from the rest."""
    coded = np.isin(values, _NINES)
    rest = values[~coded & ~np.isnan(values)]
    for code in np.unique(values[coded]) if len(rest) >= 3 else ():
        if code < 0 <= rest.min() or abs(rest - code).min() > np.ptp(rest):
            lines = column.index[values == code]
            values[values == code] = np.nan
            text = (
                f"Column {column.name!r} has {len(lines)} value{'s' * (len(lines) > 1)} of "
                f"{code:.10g}, far from the rest (first on {column.index.name.lower()} {lines[0]})"
                f", taken as missing. To keep such values, read with {option('missing', 'NA')}"
            )
            notes.append(Alteration(text))


def bounds_of(column: pd.Series, values: np.ndarray) -> tuple[float, float]:
    """Percentages that stay within 0 to 100 are shares, and have that ceiling."""
    known = np.flatnonzero(~np.isnan(values))
    written = len(known) and "%" in str(column.iloc[known[0]])
    return np.nan, 100 if written and 0 <= values[known].min() <= values[
        known
    ].max() <= 100 else np.nan


def _bare(cell: str) -> str:
    """Without a currency or percent sign, and with a plain minus for −1, (1) and 1-."""
    cell = _SIGNS.sub("", cell, count=1).replace("−", "-")
    if len(cell) > 1 and cell.endswith("-"):
        return f"-{cell[:-1]}"
    return f"-{cell[1:-1]}" if cell.startswith("(") and cell.endswith(")") else cell


def _from_text(
    column: pd.Series, mark: str, missing: Sequence[str] | None, among: Sequence[pd.Series]
) -> np.ndarray:
    """pandas converts the cells, once each is known to be grouped as this decimal mark implies."""
    gaps = column.str.casefold().isin(MISSING | {code.casefold() for code in missing or ()})
    bare = column.mask(gaps, "0").map(_bare)
    if not (good := bare.str.fullmatch(_STYLES[mark])).all():
        position = int(good.argmin())
        if kind_of(cell := column.iloc[position]) == "number":
            raise ValueError(
                f"{where(column, position)}, but the decimal mark is {mark!r} elsewhere. "
                f"Write the numbers one way, or name the mark with {option('decimal')}"
            )
        # The codes of every series at once, if they are few, so that one more try succeeds.
        cells = pd.concat([column, *map(as_text, among)]).unique()
        codes = [
            *dict.fromkeys([*(missing or ()), cell, *(c for c in cells if kind_of(c) == "text")])
        ]
        codes = codes if len(codes) <= 20 else [*(missing or ()), cell]
        flag = (
            ""
            if missing is None
            else f" If it stands for no value, pass {option('missing', *codes)}"
        )
        raise ValueError(f"{where(column, position)}, which is not a number. Correct it.{flag}")
    signs = column.where(~gaps & (bare != column), "").str.extract(_SIGNS, expand=False)
    if signs.nunique() > 1:
        other = signs.notna() & (signs != signs.dropna().iloc[0])
        raise ValueError(f"{where(column, int(other.argmax()))}, a second unit. Convert to one.")
    return bare.str.translate(_TO_FLOAT[mark]).astype(float).mask(gaps).to_numpy(copy=True)
