"""What users hand in (files, pandas objects, dates, arrays) as numbers with labels."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxcomp._calendar import infer_calendar
from jaxcomp._labels import Data, Labels, guess_unit, is_dates


def read(
    source: Any,
    *,
    x: str | Sequence[str] | None = None,
    y: str | Sequence[str] | None = None,
    id: str | None = None,
    y_error: str | None = None,
    missing: Any = (),
    dayfirst: bool | None = None,
    date_format: str | None = None,
    sep: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> Data:
    """Read a series, or a batch, for `search` or `discover`, as the command line does.

    `source` is a path (CSV, TSV, aligned text, xlsx, Parquet, npy), "-" for standard input, an open
    file, or a pandas Series or DataFrame. `x`, `y`, `id` (the series of a long table) and `y_error`
    name columns, in any letter case; those left out are inferred where only one reading makes
    sense. `missing` lists extra codes for a missing value. The other keywords settle what a file
    leaves open; an error names the one that is needed, spelt as a flag (`--date-format`).

    The result has the arrays `.x` and `.y`, their `.labels`, and `.notes` on what was read.
    """
    from jaxcomp._read import read_data

    return read_data(
        source, x, y, id, y_error, missing, dayfirst, date_format, sep, decimal, encoding, sheet
    )


def as_data(x: Any, y: Any, y_error: Any = None, log: bool = False) -> Data:
    """The arguments of `search` as arrays for the engine, with their labels."""
    if isinstance(x, Data) and y is None:
        data = x
    elif y is None:
        if not _is_pandas(x):
            raise ValueError("Give both x and y, or a pandas object, or the result of `read`.")
        data = read(x)
        if y_error is not None and not x.index.is_monotonic_increasing:
            raise ValueError("With y_error, sort the rows first, or pass x and y apart.")
    else:
        data = _label(x, y)
    if y_error is not None:
        data = dataclasses.replace(data, y_error=values_of(y_error))
    if not log:
        return data
    y, y_error = to_log(data.y, data.y_error)
    return Data(data.x, y, dataclasses.replace(data.labels, log=True), y_error, data.notes)


def values_of(y: Any) -> Any:
    """Values as the engine takes them. A DataFrame has a series in each column."""
    if not _is_pandas(y):
        return y
    values = y.to_numpy(float, na_value=np.nan)
    return values.T if values.ndim == 1 or values.shape[1] > 1 else values[:, 0]


def to_log(y: Any, y_error: Any) -> tuple[np.ndarray, Any]:
    """log y, and error bars to first order."""
    y = np.asarray(y, float)
    if (y <= 0).any():
        position = ", ".join(map(str, np.argwhere(y <= 0)[0]))
        raise ValueError(
            f"A log scale needs positive values, but y[{position}] is {y[y <= 0][0]:g}. "
            "Leave out the log option, or mark that value as missing."
        )
    return np.log(y), None if y_error is None else np.asarray(y_error) / np.nan_to_num(y, nan=1)


def _is_pandas(value: Any) -> bool:
    return hasattr(value, "iloc")


def _label(x: Any, y: Any) -> Data:
    names = tuple(map(str, getattr(x, "columns", [_name(x, "x")])))
    ids = tuple(map(str, y.columns)) if _is_pandas(y) and y.ndim == 2 and y.shape[1] > 1 else None
    if _is_pandas(x) and x.ndim == 2 and len(names) == 1:
        x = x.iloc[:, 0]
    unit: str | None
    if is_dates(x):
        calendar = infer_calendar(x)
        x, unit = calendar.to_numbers(x), calendar.unit
    else:
        calendar, x = None, x.to_numpy(float, na_value=np.nan) if _is_pandas(x) else x
        unit = guess_unit(names[0], np.asarray(x, float)) if np.ndim(x) == 1 else None
    return Data(x, values_of(y), Labels(names, _name(y, "y"), ids, calendar, unit))


def _name(column: Any, default: str) -> str:
    name = getattr(column, "name", None)
    return default if name is None else str(name)
