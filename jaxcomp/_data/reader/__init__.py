"""From a file or a DataFrame to arrays and labels. Importing this loads pandas."""

import dataclasses
import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxcomp._data import covariates as drivers
from jaxcomp._data.calendar import encode
from jaxcomp._data.labels import Alteration, Dataset, Labels, guess_unit
from jaxcomp._data.reader import cells, dates, values
from jaxcomp._data.reader.columns import MONTHS, Roles, Table, choose
from jaxcomp._data.reader.layout import find_table
from jaxcomp._data.validation import find_stray
from jaxcomp._support.options import option

Names = str | Sequence[str] | None


def read_data(
    source: Any,
    x: Names,
    y: Names,
    id: str | None,
    y_error: str | None,
    covariates: Names,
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
    typed = isinstance(source, pd.Series | pd.DataFrame)
    if not typed:
        source = cells.load(source, notes, sep, decimal, encoding, sheet, row_per_point=not id)
    if isinstance(source, cells.Cells):
        verbatim = [*_listed(id), *((_listed(x) or ["1"]) if date_format else [])]
        frame, separator, index = find_table(source, notes, verbatim, decimal), source.separator, []
    else:
        (frame, index), separator = _with_index(source, bool(x)), None
    if frame.empty:
        raise ValueError("The table has no rows of data.")
    if not id and len(index) < 2:
        cells.check_rows(len(frame))
    table = Table.of(frame if x or y or id or _listed(covariates) else _unfold_months(frame, notes))
    named = {"x": x, "y": y, "id": id, "y_error": y_error, "covariates": covariates}
    given = Roles(*([table.find(n, role) for n in _listed(names)] for role, names in named.items()))
    if index and not given.x and "date" not in table.kinds[len(index) :]:
        given = dataclasses.replace(given, x=index[-1:], id=given.id or index[:-1])
    elif date_format and not given.x and "date" not in table.kinds:
        given = dataclasses.replace(given, x=[0])
    roles = choose(table, given, notes)

    inputs = [table.columns[i] for i in roles.x]
    stamps = calendar = None
    if len(inputs) == 1:  # A long file repeats each date once for every series.
        codes, firsts = _distinct(inputs[0])
        kind = table.kinds[roles.x[0]]
        stamps = dates.to_dates(firsts, kind, dayfirst, date_format, notes, serial=not typed)
    numeric = [*(roles.x if stamps is None else []), *roles.y, *roles.y_error]
    numeric += [i for i in roles.covariates if table.kinds[i] == "number"]
    mark = decimal or values.decimal_mark([table.columns[i] for i in numeric], separator, notes)
    measured = [table.columns[i] for i in roles.y]
    ys = np.array([values.to_numbers(c, mark, _listed(missing), measured) for c in measured])
    for column, row in zip(measured, ys, strict=True) if not _listed(missing) else ():
        values.drop_codes(column, row, notes)
    if np.isnan(ys).all():
        raise ValueError(f"There are no values in {table.list_names(roles.y)}.")
    errors = [values.to_numbers(table.columns[i], mark, _listed(missing)) for i in roles.y_error]
    series, ids = (
        np.zeros(ys.shape[1], int),
        tuple(map(table.name, roles.y)) if len(ys) > 1 else None,
    )
    if roles.id:
        series, ids = _ids(table.columns[roles.id[0]], inputs[0])
    if stamps:
        calendar, places = encode(stamps[0], ys, stamps[1], codes, series)
        xs = places[codes]
    else:
        xs = np.column_stack([values.to_numbers(column, mark) for column in inputs])
        places = xs = xs[:, 0] if len(inputs) == 1 else xs

    names = tuple(map(table.name, roles.x))
    unit = calendar.unit if calendar else inputs[0].attrs.get("unit") or guess_unit(names[0], xs)
    labels = Labels(names, table.name(roles.y[0]) if len(ys) == 1 else "y", ids, calendar, unit)
    forms = {"dayfirst": dayfirst, "date_format": date_format, "sep": sep, "decimal": decimal}
    told = named | forms | {"missing": _listed(missing), "encoding": encoding, "sheet": sheet}
    labels = dataclasses.replace(labels, reading=json.dumps(told, default=_listed))
    others = np.empty((len(xs), 0))
    if roles.covariates:
        own = {table.name(i): _covariate(table, i, mark, missing, notes) for i in roles.covariates}
        found, others = drivers.encode(own)
        labels = dataclasses.replace(labels, drivers=found)
    order = _order(xs, series, [*ys, *errors, *others.T], notes)
    ahead = _ahead(ys[:, order], series[order]) if roles.covariates else 0
    if ahead:
        notes.append(f"{ahead:,} of the rows give the covariates' future values.")
    if count := int(np.isnan(ys[:, order]).sum()) - ahead * len(ys):
        notes.append("1 value is missing." if count == 1 else f"{count:,} values are missing.")
    points = places if stamps else xs[order]
    if len(inputs) == 1 and (stray := find_stray(points[None], dated=bool(stamps))):
        cell = values.where(*((firsts, stray[1]) if stamps else (inputs[0], order[stray[1]])))
        raise ValueError(f"{cell}, far from the other rows. Correct it, or drop that row.")
    notes.insert(0, _summary(labels, len(xs), places, len(ys) > 1))
    order = _padded(series, order) if roles.id else order
    y_all = ys[:, order] if len(ys) > 1 else ys[0, order]
    if roles.id:  # A series shorter than the longest repeats its last row, marked missing.
        y_all[:, 1:][np.diff(order) == 0] = np.nan
    bars, beside = errors[0][order] if errors else None, others[order] if others.size else None
    clock = None if not stamps or stamps[1] is None else stamps[1].to_numpy()[codes[order]]
    ends = np.array([values.bounds_of(*own) for own in zip(measured, ys, strict=True)])
    bounds = None if np.isnan(ends).all() else ends
    return Dataset(xs[order], y_all, labels, bars, tuple(notes), beside, bounds, order, clock)


def _covariate(table: Table, i: int, mark: str, missing: Any, notes: list[str]) -> Any:
    """Numbers, or else the cells as they are. "None" may well be the name of a category."""
    column = table.columns[i]
    if table.kinds[i] == "date":
        raise ValueError(f"Column {column.name!r} holds dates, and cannot be a covariate.")
    if table.kinds[i] == "number" and not column.attrs.get("category"):
        numbers = values.to_numbers(column, mark, _listed(missing))
        if not _listed(missing):
            values.drop_codes(column, numbers, notes)
        return numbers
    text = values.as_text(column)
    codes = (values.MISSING - {"none"}) | {code.casefold() for code in _listed(missing)}
    return text.mask(text.str.casefold().isin(codes)).astype(object)


def _ahead(ys: np.ndarray, series: np.ndarray) -> int:
    """How many rows come after the last value of their series."""
    seen, last = np.flatnonzero(~np.isnan(ys).all(0)), np.full(series.max() + 1, len(series))
    last[series[seen]] = seen
    return int(np.sum(np.arange(len(series)) > last[series]))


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


def _distinct(column: pd.Series) -> tuple[np.ndarray, pd.Series]:
    """Which distinct value each cell has, and the first cell with each."""
    codes = pd.factorize(column.to_numpy() if column.dtype == object else column)[0]
    if codes.min() < 0:
        codes = pd.factorize(codes)[0]
    return codes, column[np.diff(np.maximum.accumulate(codes), prepend=-1) > 0]


def _ids(column: pd.Series, x: pd.Series) -> tuple[np.ndarray, tuple[str, ...]]:
    """Each row's series, and the ids as they first appear."""
    codes, firsts = _distinct(column)
    text = firsts.astype(str).str.strip().str.replace("\u00a0", " ").str.normalize("NFC")
    values.refuse_blank(firsts, (firsts.isna() | text.eq("")).to_numpy(), "an id")
    merged, ids = pd.factorize(text)
    spelling = ids.str.normalize("NFKC").str.casefold().str.strip(". ")
    for name in spelling[spelling.duplicated()][:20]:
        one, other = np.flatnonzero(spelling == name)[:2]
        # Two series would have some x in common.
        if not x[merged[codes] == one].isin(x[merged[codes] == other]).any():
            raise ValueError(
                f"The ids {ids[one]!r} and {ids[other]!r} could be one series or two. Spell them "
                "the same, or less alike."
            )
    return merged[codes], tuple(ids)


def _order(x: np.ndarray, series: np.ndarray, y: list[np.ndarray], notes: list[str]) -> np.ndarray:
    """The rows by series and x. If every repeat of an x is a mere copy, the copies are left out."""
    points = x.reshape(len(x), -1)
    steps = np.diff(series)
    if ((steps > 0) | ((steps == 0) & (np.diff(points[:, 0]) > 0))).all():
        return np.arange(len(x))
    order = np.lexsort((*points.T[::-1], series))
    again = (np.diff(series[order]) == 0) & ~np.diff(points[order], axis=0).any(1)
    later, earlier = order[1:][again], order[:-1][again]
    if len(later) and all(np.array_equal(v[later], v[earlier], equal_nan=True) for v in y):
        text = f"Left out {len(later):,} of the rows: each repeats another's x and values."
        notes.append(Alteration(text))
        order = order[np.r_[True, ~again]]
    elif len(later):
        notes.append(f"x repeats in {len(later):,} of the rows; each counts as an observation.")
    return order if x.ndim == 1 else order[np.lexsort((order, series[order]))]


def _padded(series: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Each series' rows, (series, longest)."""
    counts = np.bincount(series[order])
    if len(counts) * counts.max() > 2 * cells.MAX_CELLS:
        raise ValueError("The series differ too much in length for one batch. Split the file.")
    within = np.minimum(np.arange(counts.max()), counts[:, None] - 1)
    return order[(np.cumsum(counts) - counts)[:, None] + within]


def _summary(labels: Labels, rows: int, x: np.ndarray, wide: bool) -> str:
    text = f"Read {rows:,} rows: x is {', '.join(map(repr, labels.x))}"
    if x.ndim == 1:
        text += f" from {labels.place(x.min())} to {labels.place(x.max())}"
    if calendar := labels.calendar:
        step = labels.duration(calendar.step(x)).split(" (")[0]
        by_month = len(calendar.anchor.split()) == 31
        text += ", by the day of the month" if by_month else f", usually {step} apart"
        text += " on the local clock" * calendar.local
    if not wide:
        text += f"; y is {labels.y!r}"
    if labels.drivers:
        kinds = [
            f"{d.name!r}" + f" ({len(d.levels)} categories)" * bool(d.levels)
            for d in labels.drivers
        ]
        text += f"; covariates: {', '.join(kinds)}"
    if labels.ids:
        shown = ", ".join(map(repr, labels.ids[:5])) + (", ..." if len(labels.ids) > 5 else "")
        text += f"; {len(labels.ids):,} series: {shown}"
    return text + "."
