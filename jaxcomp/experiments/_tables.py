"""Checking the tables that researchers bring, and writing the ones that they take away."""

import json
import math
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxcomp._data.reader.cells import MAX_BYTES, load
from jaxcomp._support.files import write_atomically
from jaxcomp._support.options import option
from jaxcomp._support.text import as_text_cell

# A column holds numbers (float), text (str), one of a few values (a tuple), or a JSON list in
# each cell (list[float] or list[str]).
Columns = Mapping[str, Any]

_DECIMAL_COMMA = r"^([-+]?\d*),(\d+(?:[eE][-+]?\d+)?)$"


class BadRow(ValueError):
    """An error about one row of a table, counted from 0."""

    def __init__(self, message: str, row: int = 0) -> None:
        super().__init__(message)
        self.row = row


def read_table(
    path: str | Path, sep: str = ",", decimal: str = ".", encoding: str | None = None
) -> pd.DataFrame:
    """A CSV, xlsx or Parquet file whose first row names its columns. Text stays as written."""
    content = load(path, [], sep, None, encoding, None)
    if isinstance(content, pd.DataFrame):
        return content.rename(columns=lambda name: str(name).lower())
    rows = [(line, row) for line, row in content.rows if any(row)]
    if not rows:
        raise ValueError(f"{path} is empty.")
    names = [name.lower() for name in rows[0][1]]
    if len(names) == 1:
        other = f"pass {option('sep', ';')}" if sep == "," else f"leave out {option('sep')}"
        raise ValueError(
            f"{path} has only one column when split at {sep!r}. Responses and stimuli share one "
            f"separator. Save this file with {sep!r} or, if neither has it, {other}"
        )
    for line, row in rows:
        if len(row) != len(names):
            raise ValueError(
                f"Line {line} of {path} has {len(row)} cells under {len(names)} headings. Put "
                f"quotes around lists, or name the separator with {option('sep')}"
            )
    if len(set(names)) < len(names):
        raise ValueError(f"Two columns of {path} have one name. Rename one.")
    table = pd.DataFrame([row for _, row in rows[1:]], columns=names)
    if decimal == ",":
        table = table.replace(_DECIMAL_COMMA, r"\1.\2", regex=True)
    return table.where(table != "")


def read_json(path: str | Path, encoding: str | None = None) -> Any:
    if Path(path).stat().st_size > MAX_BYTES:
        raise ValueError(f"{path} is over {MAX_BYTES // 10**6} MB. Split it into several files.")
    try:
        return json.loads(Path(path).read_text(encoding or "utf-8-sig"))
    except (ValueError, LookupError, RecursionError) as error:
        raise ValueError(
            f"{path} cannot be read as JSON: {error}. Save it again, or name its encoding, as in "
            f"{option('encoding', 'utf-16')}"
        ) from None


def checked(table: pd.DataFrame, columns: Columns, what: str) -> pd.DataFrame:
    """A copy of `table` with each of `columns` in its type, or an error that names a bad cell."""
    if missing := [name for name in columns if name not in table]:
        raise ValueError(
            f"The {what} have no column {', '.join(map(repr, missing))}. "
            f"They need {', '.join(columns)}; they have {', '.join(map(str, table.columns))}."
        )
    if table.empty:
        raise ValueError(f"The table of {what} has no rows.")
    table = table.reset_index(drop=True)
    for name, kind in columns.items():
        cells = table[name]
        if kind is float:
            values = cells.map(_number)
            wanted = "a number"
            if cells[values.isna()].astype(str).str.contains(",").any():
                wanted += f" (with a point, or else read the file with {option('decimal', ',')})"
        elif kind is str:
            values, wanted = cells.map(label, na_action="ignore"), "a name"
        elif isinstance(kind, tuple):
            values = cells.map(lambda cell: label(cell).lower())
            values = values.map({option.lower(): option for option in kind})
            wanted = f"one of {', '.join(kind)}"
        else:
            values = cells.map(_number_list if kind == list[float] else _name_list)
            wanted = "a list such as [1, 2, 3]"
        refuse_rows(values.isna(), cells, what, wanted)
        table[name] = values
    return table


def refuse_rows(bad: Any, cells: pd.Series, what: str, wanted: str) -> None:
    """Raise an error about the first of the `bad` cells, if there is one."""
    if len(rows := np.flatnonzero(bad)):
        cell = cells.iloc[rows[0]]
        found = "nothing" if pd.isna(cell) is True else repr(str(cell)[:40])
        raise BadRow(
            f"Row {cells.index[rows[0]] + 1} of the {what}, not counting the headings, has "
            f"{found} under {cells.name!r}, where {wanted} belongs. "
            f"Correct or remove it ({len(rows)} such in all).",
            cells.index[rows[0]],
        )


def positions(cells: pd.Series, options: Collection[str], wanted: str) -> np.ndarray:
    """Where each cell of a column of the responses stands among `options`."""
    found = pd.Index(options).get_indexer(cells)
    refuse_rows(found < 0, cells, "responses", wanted)
    return found


def label(cell: Any) -> str:
    """A name as text, so that stimulus 7 is the same in a CSV cell and in a JSON list."""
    text = str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip()
    return text[1:] if text.startswith("'") and as_text_cell(text[1:]) == text else text


def as_written(cells: pd.Series) -> pd.Series:
    """A column of `write_csv`, read back. Text that only looks like a number, as 007, stays."""
    try:
        return cells.map(json.loads, na_action="ignore").pipe(pd.to_numeric)
    except (ValueError, TypeError):
        truths = cells.map({"True": True, "False": False})
        return truths if truths.notna().all() else cells.map(label, na_action="ignore")


def _number(cell: Any) -> float:
    """Python's parser gives back the very number that was written, and pandas' does not."""
    try:
        return float(cell) if math.isfinite(float(cell)) else np.nan
    except (TypeError, ValueError):
        return np.nan


def _name_list(cell: Any) -> list[str] | None:
    try:
        items = json.loads(cell) if isinstance(cell, str) else cell
    except ValueError:
        return None
    is_list = isinstance(items, list | tuple | np.ndarray) and len(items)
    return [label(item) for item in items] if is_list else None


def _number_list(cell: Any) -> list[float] | None:
    try:
        values = [float(item) for item in _name_list(cell) or []]
    except ValueError:
        return None
    return values if values and np.isfinite(values).all() else None


def records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """The rows as plain JSON values, with null for NaN."""
    return table.astype(object).where(table.notna(), None).to_dict("records")


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Write lists as JSON, and text so that no spreadsheet takes it for a formula."""

    def cell(value: Any) -> Any:
        if isinstance(value, list):
            return json.dumps(value)
        return as_text_cell(value) if isinstance(value, str) else value

    text = table.select_dtypes(exclude=["number", "bool"])
    table = table.assign(**text.map(cell)).rename(columns=cell)
    write_atomically(path, table.to_csv(index=False).encode())
