"""What users hand in (files, pandas objects, dates, arrays) as numbers with labels."""

import contextlib
import dataclasses
import re
import warnings
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from jaxcomp._data import covariates as drivers
from jaxcomp._data.calendar import encode
from jaxcomp._data.grid import grid_of
from jaxcomp._data.labels import (
    YEARS,
    Alteration,
    Dataset,
    Labels,
    dtype_kind,
    guess_unit,
    is_dates,
)
from jaxcomp._data.series import Data
from jaxcomp._data.validation import check_data, find_stray, numbers

Inputs: TypeAlias = Any  # Numbers or dates in any container, a pandas object, or what `read` gives.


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
    covariates: str | Sequence[str] | None = None,
) -> Dataset:
    r"""Read a series, or a batch, for `search` or `discover`, as the command line does.

    `source` is a path (CSV, TSV, aligned text, xlsx, Parquet, npy), "-" for standard input, an open
    file, or a pandas Series or DataFrame. `x`, `y`, `id` (the series of a long table) and `y_error`
    name columns, in any letter case; those left out are inferred where only one reading makes
    sense. `missing` lists extra codes for a missing value. The other keywords settle what a file
    leaves open; an error names the one that is needed.

    `covariates` names other columns that may drive y: numbers, flags or categories. Last rows that
    have these and no y give their values for a forecast.

    Returns:
        A `Dataset`, with the arrays `.x` and `.y`, their `.labels`, and `.notes` on what was read.

    Examples:
        >>> import io
        >>> sales = jc.read(io.StringIO("month,sales\n2024-01,3\n2024-02,5\n2024-03,4\n"))
        >>> sales.y
        array([3., 5., 4.])
    """
    from jaxcomp._data.reader import read_data

    forms = dayfirst, date_format, sep, decimal, encoding, sheet
    return read_data(source, x, y, id, y_error, covariates, missing, *forms)


def gather(x: Inputs, y: Any, y_error: Any = None, covariates: Any = None) -> Dataset:
    """The data, in whichever form they came."""
    listed = [covariates] if isinstance(covariates, str) else covariates
    named = isinstance(listed, list | tuple) and all(isinstance(name, str) for name in listed)
    if y is not None and not isinstance(y, str):
        x, covariates = _apart(x, covariates)
        given = _label(x, y)
    elif isinstance(x, Dataset):
        given = x
    elif not _is_pandas(x):
        raise ValueError("Give both x and y, or a pandas object, or the result of `read`.")
    else:
        return _of_a_table(x, y, y_error, covariates, named)
    if y_error is not None:
        given = dataclasses.replace(given, y_error=_values(y_error))
    if covariates is None or (named and not covariates):
        return given
    if given.labels.drivers or isinstance(x, Dataset):
        raise ValueError("Name all the covariates when you `read` the data, and none here.")
    if named and len(listed) != np.shape(given.y)[-1]:
        raise ValueError("Covariates by name need a DataFrame as x. Else give their values.")
    found, values = drivers.encode(covariates)
    labels = dataclasses.replace(given.labels, drivers=found)
    return dataclasses.replace(given, labels=labels, covariates=values)


def prepare(x: Inputs, y: Any, y_error: Any = None, log: bool = False) -> tuple[Data, bool, Labels]:
    """The arguments of `search` as checked arrays, whether they are a batch, and their labels."""
    given = gather(x, y, y_error)
    data, batched = check_data(given.x, given.y, given.y_error, ids=given.labels.ids)
    labels = dataclasses.replace(given.labels, log=bool(log))
    if labels.unit is None and data.x.shape[-1] == 1:
        labels = dataclasses.replace(labels, unit=_unit_of(labels.x[0], data))
    if not given.notes and data.x.shape[-1] == 1:  # `read` has looked at the others.
        points = data.x[: None if data.x.strides[0] else 1, :, 0]
        # Among uneven numbers, a far one may be there by design.
        stray = find_stray(points, dated=labels.calendar is not None)
        if stray and (labels.calendar or _is_even(points, stray)):
            raise ValueError(
                f"x is {labels.place(points[stray])} at position {stray[1]}"
                f"{f' of series {stray[0]}' * (len(points) > 1)}, far from the rest. One stray x "
                "ruins a fit: correct it, or drop that point."
            )
    return _to_log(data, batched, labels) if log else data, batched, labels


def _is_even(points: np.ndarray, stray: tuple[int, int]) -> bool:
    """Whether the rest of that series nearly fills a grid."""
    rest = np.delete(points[stray[0]], stray[1])
    grid = grid_of(rest[~np.isnan(rest)])
    return bool(grid.found and grid.cells[-1] < 1.2 * len(grid.cells))


def _unit_of(name: str, data: Data) -> str | None:
    """Series share the unit of x, so any of them may show it."""
    seen = ~np.isnan(data.y)
    within = (data.x[..., 0] > YEARS[0]) & (data.x[..., 0] < YEARS[1])
    rows = np.flatnonzero((within | ~seen).all(1))
    # Series that are alike show the same, so one of each length and span is asked.
    ends = (
        f.reduce(data.x[rows, :, 0], 1, where=seen[rows], initial=np.nan)
        for f in (np.fmin, np.fmax)
    )
    kinds = np.column_stack([seen[rows].sum(1), np.nan_to_num(np.subtract(*ends)).round(2)])
    rows = rows[np.unique(kinds, axis=0, return_index=True)[1]]
    return next(filter(None, (guess_unit(name, data.x[row, seen[row], 0]) for row in rows)), None)


def _apart(x: Any, covariates: Any) -> tuple[Any, Any]:
    """Of a table with one column of dates among others, the dates and the rest."""
    if not hasattr(x, "columns") or x.shape[1] < 2:
        return x, covariates
    dated = [name for name, column in x.items() if _holds_dates(column)]
    if len(dated) != 1:
        return x, covariates
    if covariates is not None:
        raise ValueError(f"x has dates among other columns. Give only {dated[0]!r} as x.")
    return x[dated[0]], x.drop(columns=dated)


def _holds_dates(column: Any) -> bool:
    first = column.iloc[0]
    if isinstance(first, str):
        return bool(re.match(r"\d{4}-\d\d", first))
    return hasattr(first, "year")


def _of_a_table(table: Any, y: str | None, y_error: Any, covariates: Any, named: bool) -> Dataset:
    """Reading puts the rows in order, and the error bars follow theirs."""
    if (name := getattr(y_error, "name", None)) in getattr(table, "columns", ()) and name != y:
        table = table.drop(columns=name) if table[name].equals(y_error) else table
    column = y_error if isinstance(y_error, str) else None
    if covariates is None or named:
        given = read(table, y=y, y_error=column, covariates=covariates)
    else:
        given = _joined(table, y, column, covariates)
    for note in given.notes:
        if isinstance(note, Alteration):
            warnings.warn(note, stacklevel=5)
    if np.ndim(y_error):
        if (
            _is_pandas(y_error)
            and y_error.index.is_unique
            and table.index.isin(y_error.index).all()
        ):
            y_error = y_error.loc[table.index]
        y_error = np.asarray(_values(y_error))
        if y_error.shape[-1] != len(table):
            raise ValueError(f"y_error needs a value for each of the {len(table):,} rows.")
        # Rows that only covariates have come last, and need none.
        y_error = y_error.take(given.rows, -1, mode="clip")
    return given if column else dataclasses.replace(given, y_error=y_error)


def _joined(data: Any, y: str | None, y_error: str | None, covariates: Any) -> Dataset:
    """A pandas object with covariates beside it. Those that have an index may reach further."""
    import pandas as pd

    frame = data.to_frame(_name(data, "y")) if data.ndim == 1 else data
    columns = drivers.as_columns(covariates)
    if not _is_pandas(covariates) and any(np.shape(c) != (len(frame),) for c in columns.values()):
        raise ValueError(f"Each covariate needs a value for each of the {len(frame):,} rows.")
    others = pd.DataFrame(columns, None if _is_pandas(covariates) else frame.index)
    both = pd.concat([frame, others], axis=1, sort=False).rename_axis(frame.index.names)
    return read(both, y=y, y_error=y_error, covariates=list(columns))


def _values(y: Any) -> Any:
    """Values as the engine takes them. A DataFrame has a series in each column."""
    if not _is_pandas(y):
        return y
    values = numbers("y", y, allow_nan=True)
    return values.T if values.ndim == 1 or values.shape[1] > 1 else values[:, 0]


def _to_log(data: Data, batched: bool, labels: Labels) -> Data:
    """log y, and error bars to first order."""
    if (data.y <= 0).any():
        row, i = np.argwhere(data.y <= 0)[0]
        name = labels.ids[row] if labels.ids else f"series {row}" if batched else labels.y
        raise ValueError(
            f"A log scale needs positive values, but {name} is {data.y[row, i]:g} at "
            f"{labels.place(data.x[row, i, 0])}. Leave out the log option: discover then weighs a "
            "logarithm that takes zeros. If that value stands for a gap, mark it as missing."
        )
    errors = None if data.y_error is None else data.y_error / np.nan_to_num(data.y, nan=1)
    return Data(data.x, np.log(data.y), errors)


def _is_pandas(value: Any) -> bool:
    return hasattr(value, "iloc")


def _label(x: Any, y: Any) -> Dataset:
    names = tuple(map(str, getattr(x, "columns", [_name(x, "x")])))
    ids = tuple(map(str, y.columns)) if _is_pandas(y) and y.ndim == 2 and y.shape[1] > 1 else None
    if _is_pandas(x) and x.ndim == 2 and len(names) == 1:
        x = x.iloc[:, 0]
    y_name, y, calendar, unit = _name(y, "y"), _values(y), None, None
    if is_dates(x):
        shown = None
        with contextlib.suppress(ValueError):  # `check_data` says what is wrong with y.
            shown = numbers("y", y, allow_nan=True).reshape(-1, np.size(x))
        calendar, x = encode(x, shown)
        unit = calendar.unit
    elif dtype_kind(x) == "m":
        unit = "second"
    return Dataset(x, y, Labels(names, y_name, ids, calendar, unit))


def _name(column: Any, default: str) -> str:
    name = getattr(column, "name", None)
    return default if name is None else str(name)
