"""From a file or a DataFrame to arrays and labels. Importing this loads pandas."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxcomp._data.calendar import infer_calendar
from jaxcomp._data.labels import Dataset, Labels, guess_unit
from jaxcomp._data.reader import cells, dates, values
from jaxcomp._data.reader.columns import MONTHS, Roles, Table, choose
from jaxcomp._data.reader.layout import find_table
from jaxcomp._support.options import option

Names = str | Sequence[str] | None


def read_data(
    source: Any,
    x: Names,
    y: Names,
    id: str | None,
    y_error: str | None,
    missing: Any,
    dayfirst: bool | None,
    date_format: str | None,
    sep: str | None,
    decimal: str | None,
    encoding: str | None,
    sheet: str | None,
) -> Dataset:
    """See `jaxcomp.read`."""
    if decimal not in (None, ".", ","):
        raise ValueError(f"{option('decimal')} takes '.' or ',' and not {decimal!r}.")
    notes: list[str] = []
    index: list[int]
    if not isinstance(source, pd.Series | pd.DataFrame):
        source = cells.load(source, notes, sep, decimal, encoding, sheet, row_per_point=not id)
    if isinstance(source, cells.Cells):
        frame, separator, index = find_table(source, notes), source.separator, []
    else:
        (frame, index), separator = _with_index(source, bool(x)), None
    if frame.empty:
        raise ValueError("The table has no rows of data.")
    if not id and len(index) < 2:
        cells.check_rows(len(frame))
    table = Table.of(frame if x or y or id else _unfold_months(frame, notes))
    named = {"x": x, "y": y, "id": id, "y_error": y_error}
    given = Roles(*([table.find(n, role) for n in _listed(names)] for role, names in named.items()))
    if index and not given.x and "date" not in table.kinds[len(index) :]:
        given = Roles(index[-1:], given.y, given.id or index[:-1], given.y_error)
    elif date_format and not given.x and "date" not in table.kinds:
        given = Roles([0], given.y, given.id, given.y_error)
    roles = choose(table, given, notes)

    inputs = [table.columns[i] for i in roles.x]
    stamps = None
    if len(inputs) == 1:
        stamps = _dates(inputs[0], table.kinds[roles.x[0]], dayfirst, date_format, notes)
    numeric = [*(roles.x if stamps is None else []), *roles.y, *roles.y_error]
    mark = decimal or values.decimal_mark([table.columns[i] for i in numeric], separator, notes)
    calendar = None if stamps is None else infer_calendar(stamps)
    if calendar:
        xs = calendar.to_numbers(stamps)
    else:
        xs = np.column_stack([_complete(column, mark) for column in inputs])
        xs = xs[:, 0] if len(inputs) == 1 else xs
    ys = np.array([values.to_numbers(table.columns[i], mark, _listed(missing)) for i in roles.y])
    for i, series in zip(roles.y, ys, strict=True):
        values.warn_of_codes(table.columns[i], series)
    if np.isnan(ys).all():
        raise ValueError(f"There are no values in {table.list_names(roles.y)}.")
    errors = [values.to_numbers(table.columns[i], mark, _listed(missing)) for i in roles.y_error]

    names = tuple(map(table.name, roles.x))
    unit = calendar.unit if calendar else guess_unit(names[0], xs)
    order = np.argsort(xs, kind="stable") if xs.ndim == 1 else np.arange(len(xs))
    ids: tuple[str, ...] | None = None
    if roles.id:
        ids, order = _group(table.columns[roles.id[0]], order)
    elif len(ys) > 1:
        ids = tuple(map(table.name, roles.y))
    labels = Labels(names, table.name(roles.y[0]) if len(ys) == 1 else "y", ids, calendar, unit)
    notes = [_summary(labels, xs, len(ys) > 1), *notes, *_gaps(xs, ys, bool(roles.id))]
    y_all = ys[:, order] if len(ys) > 1 else ys[0, order]
    if roles.id:  # A series shorter than the longest repeats its last row, marked missing.
        y_all[:, 1:][np.diff(order) == 0] = np.nan
    return Dataset(xs[order], y_all, labels, errors[0][order] if errors else None, tuple(notes))


def _listed(names: Any) -> list[str]:
    if names is None:
        return []
    return [str(name) for name in ([names] if np.ndim(names) == 0 else names)]


def _with_index(data: pd.Series | pd.DataFrame, has_x: bool) -> tuple[pd.DataFrame, list[int]]:
    """The frame with its index as columns in front, if the index says more than the position."""
    frame = data
    if isinstance(data, pd.Series):
        frame = data.to_frame("y" if data.name is None else data.name)
    index = frame.index
    positional = index.nlevels == 1 and index.name is None and index.dtype.kind in "iu"
    rows = pd.RangeIndex(len(frame), name="Row")
    if index.nlevels > 2 or (positional and (has_x or frame.shape[1] > 1)):
        return frame.set_axis(rows), []
    names = [name or ("id", "x")[i - index.nlevels] for i, name in enumerate(index.names)]
    front = index.set_names(names).to_frame(index=False)
    both = pd.concat([front, frame.reset_index(drop=True)], axis=1)
    return both.set_axis(rows), list(range(index.nlevels))


def _unfold_months(frame: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    """A row for each year and a column for each month is one monthly series."""
    months = [MONTHS.get(str(name)[:3].casefold()) for name in frame.columns]
    if months[1:13] != list(range(1, 13)):
        return frame
    notes.append("The table has a row for each year and a column for each month.")
    columns = {
        "year": np.repeat(frame.iloc[:, 0].to_numpy(), 12),
        "month": np.tile(range(1, 13), len(frame)),
        "value": frame.iloc[:, 1:13].to_numpy().ravel(),
    }
    return pd.DataFrame(columns, frame.index.repeat(12))


def _dates(
    column: pd.Series, kind: str, dayfirst: bool | None, date_format: str | None, notes: list[str]
) -> pd.DatetimeIndex | None:
    """The column as dates, or None if it holds numbers."""
    if kind == "number" and not date_format:
        if (written := dates.undisguise(column, notes)) is column:
            return None
        column = written
    _refuse_missing(column, (column.isna() | column.eq("")).to_numpy())
    if pd.api.types.is_datetime64_any_dtype(column):
        return pd.DatetimeIndex(column)
    return dates.to_dates(column, dayfirst, date_format, notes)


def _complete(column: pd.Series, mark: str) -> np.ndarray:
    x = values.to_numbers(column, mark)
    _refuse_missing(column, np.isnan(x))
    return x


def _refuse_missing(column: pd.Series, missing: np.ndarray) -> None:
    if missing.any():
        cell = values.where(column, int(missing.argmax()))
        raise ValueError(f"{cell}, but every row needs an x. Fill it in, or drop the row.")


def _group(column: pd.Series, order: np.ndarray) -> tuple[tuple[str, ...], np.ndarray]:
    """The ids, as they first appear, and each one's rows, (series, longest)."""
    blank = (column.isna() | column.eq("")).to_numpy()
    if blank.any():
        raise ValueError(f"{values.where(column, int(blank.argmax()))}; every row needs an id.")
    codes, ids = pd.factorize(column.astype(str).str.replace("\u00a0", " ").str.normalize("NFC"))
    spelling = ids.str.normalize("NFKC").str.casefold().str.strip(". ")
    if spelling.has_duplicates:
        alike = " and ".join(map(repr, ids[spelling == spelling[spelling.duplicated()][0]][:2]))
        warnings.warn(f"The ids {alike} look alike, but are read as two series.", stacklevel=2)
    counts = np.bincount(codes)
    if len(counts) * counts.max() > 2 * cells.MAX_CELLS:
        raise ValueError("The series differ too much in length for one batch. Split the file.")
    order = order[np.argsort(codes[order], kind="stable")]
    within = np.minimum(np.arange(counts.max()), counts[:, None] - 1)
    return tuple(ids), order[(np.cumsum(counts) - counts)[:, None] + within]


def _summary(labels: Labels, x: np.ndarray, wide: bool) -> str:
    text = f"Read {len(x):,} rows: x is {', '.join(map(repr, labels.x))}"
    if x.ndim == 1:
        text += f" from {labels.place(x.min())} to {labels.place(x.max())}"
    if labels.calendar:
        step = labels.future(x, 1)[0] - x.max()
        text += f", in steps of {labels.duration(step).split(' (')[0]}"
    if not wide:
        text += f"; y is {labels.y!r}"
    if labels.ids:
        shown = ", ".join(map(repr, labels.ids[:5])) + (", ..." if len(labels.ids) > 5 else "")
        text += f"; {len(labels.ids):,} series: {shown}"
    return text + "."


def _gaps(x: np.ndarray, y: np.ndarray, grouped: bool) -> list[str]:
    notes = []
    if count := int(np.isnan(y).sum()):
        notes.append("1 value is missing." if count == 1 else f"{count:,} values are missing.")
    if not grouped and (count := len(x) - len(np.unique(x, axis=0))):
        notes.append(f"x repeats in {count:,} of the rows; each counts as an observation.")
    return notes
