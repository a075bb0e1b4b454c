"""Which columns are x, y, the series id and the error bars: as named, or the one sensible way."""

import calendar
import dataclasses
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from jaxcomp._data.labels import Alteration
from jaxcomp._data.reader.layout import column_kind
from jaxcomp._data.reader.values import TIME, as_text
from jaxcomp._support.options import option

_X_NAME = re.compile(r"(x|t|time\w*|date\w*|years?|months?|weeks?|days?|period|step)\b", re.I)
_COUNTER_NAME = re.compile(r"|#|id|index|no\.?|nr\.?|row(names)?|unnamed: 0", re.I)
_ERROR_NAME = re.compile(r".*err|(.*[ _]|y)?(errors?|sigma|std|sd|uncertainty)", re.I)
# Headings that make one date together, and what joins each to the one before.
_PIECES = (
    {"year|yr": "", "month|mo": "-", "day": "-", "hour": " "},
    {"yyyy": "", "mm": "-", "dd": "-", "hh": " "},
    {"year|yr": "", "quarter": "-Q"},
    {"year|yr": "", "week|wk": "-W"},
)
_PIECE_NAME = re.compile("year|yr|yyyy|quarter|month|week|day|hour", re.I)
MONTHS = {name.casefold(): i for i, name in enumerate(calendar.month_abbr) if name}


@dataclasses.dataclass
class Table:
    """Columns by position, since names may repeat or be empty."""

    columns: list[pd.Series]
    kinds: list[str]
    aliases: list[set[str]]

    @classmethod
    def of(cls, frame: pd.DataFrame) -> "Table":
        table = cls([], [], [])
        headers = frame.attrs.get("headers", [])
        frame.attrs = {}  # pandas copies these into every column.
        for i, (name, column) in enumerate(frame.items()):
            table.add(column.rename(str(name).strip()), *(row[i] for row in headers))
        return table

    def add(self, column: pd.Series, *aliases: str) -> int:
        if isinstance(column.dtype, pd.PeriodDtype):
            column = column.dt.to_timestamp()
        elif pd.api.types.is_timedelta64_dtype(column):
            column = column.dt.total_seconds()
            column.attrs["unit"] = "second"
        if pd.api.types.is_datetime64_any_dtype(column):
            kind = "date"
        elif pd.api.types.is_numeric_dtype(column):
            kind = "number" if column.notna().any() else "missing"
        else:
            category, column = column.dtype == "category", column.astype(object)
            if pd.api.types.infer_dtype(column, skipna=False) != "string":
                column = column.where(column.notna(), "").map(str).astype(object)
            kind, column.attrs["category"] = column_kind(column.to_numpy()), category
        self.columns.append(column)
        self.kinds.append(kind)
        self.aliases.append({_plain(name) for name in (str(column.name), *aliases)})
        return len(self.columns) - 1

    def name(self, i: int) -> str:
        return str(self.columns[i].name)

    def list_names(self, among: Sequence[int]) -> str:
        more = f" and {len(among) - 12} more" if len(among) > 12 else ""
        return ", ".join(repr(self.name(i)) for i in among[:12]) + more

    def named(self, name: str) -> list[int]:
        exact = [i for i in range(len(self.columns)) if self.name(i) == name]
        return exact or [i for i, known in enumerate(self.aliases) if _plain(name) in known]

    def find(self, name: str, role: str) -> int:
        """The column with this name in any letter case, else at this position from 1."""
        found = self.named(name)
        if not found and name.isdecimal() and 0 < int(name) <= len(self.columns):
            return int(name) - 1
        if not found and role == "x" and name.casefold() == "row":
            first = self.columns[0]
            return self.add(pd.Series(np.arange(len(first)), first.index, name="row"))
        if len(found) > 1:
            places = " or ".join(option(role, i + 1) for i in found)
            raise ValueError(f"Several columns are called {name!r}. Choose by position: {places}")
        if not found:
            names = self.list_names(range(len(self.columns)))
            raise ValueError(
                f"{option(role)}: there is no column {name!r}. The columns are {names}."
            )
        return found[0]


@dataclasses.dataclass(frozen=True)
class Roles:
    x: list[int]
    y: list[int]
    id: list[int]
    y_error: list[int]
    covariates: list[int]


def choose(table: Table, given: Roles, notes: list[str]) -> Roles:
    """Fill in the roles that the user left open."""
    taken = {*given.x, *given.y, *given.id, *given.y_error, *given.covariates}
    if len(taken) < sum(map(len, dataclasses.astuple(given))):
        raise ValueError("One column is named twice among x, y, the id, errors and covariates.")
    free = [i for i in range(len(table.columns)) if i not in taken]
    y = (
        given.y
        or [i for i in table.named("y") if i in free and (table.named("x") or free[1:] == [i])][:1]
    )
    free = [i for i in free if i not in y]
    pieces = _date_pieces(table, given.x or free)
    if pieces and (not given.x or len(pieces) == len(given.x)):
        x, free = [_join_date(table, pieces)], [i for i in free if i not in pieces]
    else:
        x = given.x or [_infer_x(table, free, bool(y))]
        free = [i for i in free if i not in x]
    covariates = given.covariates
    if len(x) > 1 and len(dated := [i for i in x if table.kinds[i] == "date"]) == 1:
        x, covariates = dated, [*(i for i in x if i not in dated), *covariates]
    if not given.id:
        _check_pooling(table, x, free)
    # A year beside a date is no series.
    series = [i for i in free if not _PIECE_NAME.fullmatch(table.name(i))]
    beside = table.kinds[x[0]] == "date" and any(table.kinds[i] == "number" for i in series)
    y = y or _infer_y(table, series if beside else free, notes)
    if (given.id or given.y_error or len(x) > 1) and len(y) > 1:
        raise ValueError(f"Choose one column with {option('y')} from {table.list_names(y)}.")
    unused = [i for i in free if i not in y and table.kinds[i] != "missing"]
    if unused:
        notes.append(f"Columns not used: {table.list_names(unused)}.")
    return Roles(x, y, given.id, given.y_error, covariates)


def _plain(name: str) -> str:
    return " ".join(name.casefold().split())


def _numbers(table: Table, i: int) -> np.ndarray:
    """A rough reading, good enough to judge a column's order and spacing."""
    column = table.columns[i]
    if column.dtype == object:
        column = column.str.replace(",", ".")
    return pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)


def _is_even(table: Table, i: int) -> bool:
    gaps = np.diff(_numbers(table, i))
    return len(gaps) > 1 and gaps[0] != 0 and bool(np.allclose(gaps, gaps[0], rtol=0.2, atol=0))


def _without_counters(table: Table, among: list[int], keep: int) -> list[int]:
    rest = [i for i in among if not (_COUNTER_NAME.fullmatch(table.name(i)) and _is_even(table, i))]
    return rest if len(rest) >= keep else among


def _date_pieces(table: Table, among: list[int]) -> dict[int, str]:
    """Columns that make one date together, such as a date and a time, each with its joint."""
    if dates := [i for i in among if table.kinds[i] == "date"]:
        texts = [i for i in among if table.kinds[i] == "text"]
        times = [i for i in texts if re.fullmatch(TIME, table.columns[i].iloc[0].strip(), re.I)]
        return {dates[0]: "", times[0]: " "} if len(dates) == len(times) == 1 else {}
    for headings in _PIECES:
        pieces = {}
        for names, joint in headings.items():
            if len(found := [i for i in among if table.aliases[i] & {*names.split("|")}]) != 1:
                break
            pieces[found[0]] = joint
        if len(pieces) > 1:
            return pieces
    return {}


def _join_date(table: Table, pieces: dict[int, str]) -> int:
    text, *rest = (
        joint
        + as_text(table.columns[i])
        .str.removesuffix(" 00:00:00")
        .str.lstrip("QqWw" * (len(joint) > 1))
        for i, joint in pieces.items()
    )
    text = sum(rest, text) + ":00" * (len(pieces) > 3)
    joined = table.add(text.rename(" + ".join(map(table.name, pieces))))
    table.kinds[joined] = "date"
    return joined


def _infer_x(table: Table, free: list[int], has_y: bool) -> int:
    if named := [i for i in table.named("x") if i in free]:
        return named[0]
    dates = [i for i in free if table.kinds[i] == "date"]
    dates = [i for i in dates if len(dates) > 1 and table.columns[i].nunique() > 1] or dates
    if len(dates) > 1:
        raise ValueError(f"Choose the dates with {option('x')} from {table.list_names(dates)}.")
    if dates:
        return dates[0]
    numbers = [i for i in free if table.kinds[i] == "number"]
    if len(numbers) + has_y < 2:
        _check_no_input_is_lost(table, free)
        return table.find("row", "x")
    numbers = _without_counters(table, numbers, keep=2 - has_y)
    for chosen in (
        [i for i in numbers if _X_NAME.match(table.name(i))],
        numbers[:1] if _is_even(table, numbers[0]) else [],
        [i for i in numbers if _is_even(table, i)],
        numbers[:1] if len(numbers) + has_y == 2 else [],
    ):
        if len(chosen) == 1:
            return chosen[0]
    raise ValueError(
        f"Any of the columns {table.list_names(numbers)} could be x. Choose with {option('x')} "
        f"(and {option('y')}); {option('x', 'row')} numbers the rows."
    )


def _check_no_input_is_lost(table: Table, free: list[int]) -> None:
    """Rows are numbered only if no other column could have been meant as x or y."""
    for i in free:
        column = table.columns[i]
        if table.kinds[i] == "text" or (table.kinds[i] == "missing" and table.name(i)):
            raise ValueError(
                f"{column.index.name} {column.index[0]} has {column.iloc[0]!r} in column "
                f"{column.name!r}, which is neither a number nor a date. To number the rows, pass "
                f"{option('x', 'row')}. For dates, pass {option('x', column.name)} and their "
                f"format, as in {option('date_format', '%y-%m')}"
            )


def _infer_y(table: Table, free: list[int], notes: list[str]) -> list[int]:
    numbers = _without_counters(table, [i for i in free if table.kinds[i] == "number"], keep=0)
    if not numbers:
        texts = [table.columns[i] for i in free if table.kinds[i] == "text"]
        found = "".join(
            f" {c.index.name} {c.index[0]} has {c.iloc[0][:60]!r} in column {c.name!r}."
            for c in texts[-1:]
        )
        raise ValueError(
            f"Besides x, no column holds numbers.{found} Check the file, or pass {option('x')} "
            f"and {option('y')}"
        )
    errors = [i for i in numbers if _ERROR_NAME.fullmatch(table.name(i))]
    if errors and len(numbers) > 1:
        name, numbers = table.name(errors[0]), [i for i in numbers if i not in errors]
        advice = f"Pass {option('y_error', name)}, or name the series with {option('y')}"
        if len(numbers) != 1:
            raise ValueError(f"Column {name!r} looks like error bars. {advice}")
        notes.append(
            Alteration(f"Column {name!r} looks like error bars, and is not used. {advice}")
        )
    if empty := [i for i in free if table.kinds[i] == "missing" and table.name(i)]:
        notes.append(f"Columns with no values: {table.list_names(empty)}.")
    # In a batch an empty series keeps its place, and is reported as failed.
    return sorted(numbers + empty) if len(numbers) > 1 else numbers


def _check_pooling(table: Table, x: list[int], free: list[int]) -> None:
    """A long file read without an id would mix its series into one."""
    inputs = pd.DataFrame({i: table.columns[i].to_numpy() for i in x})
    if inputs.duplicated().mean() < 0.2:
        return
    for i in sorted(free, key=lambda i: table.kinds[i] != "text")[:20]:
        column = table.columns[i]
        groups = column.nunique()
        if groups <= len(column) / 3 and not inputs.assign(id=column.to_numpy()).duplicated().any():
            raise ValueError(
                f"x repeats, and column {column.name!r} splits the rows into {groups} series. "
                f"Pass {option('id', column.name)} to fit each, or "
                f"{option('covariates', column.name)} to fit them as one."
            )
