"""People's responses as their experiment saved them: many files, other rows and other names."""

import contextlib
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from jaxcomp._support.options import option
from jaxcomp.experiments._formats import check_folder
from jaxcomp.experiments._tables import BadRow, label, read_json, read_table

_SOURCE = "source_row"


def read_responses(
    files: str | Path | Iterable[str | Path],
    *,
    where: Mapping[str, Any] | None = None,
    unless: Mapping[str, Any] | None = None,
    columns: Mapping[str, str] | None = None,
    sep: str = ",",
    decimal: str = ".",
    encoding: str | None = None,
) -> pd.DataFrame:
    """One table for `analyse`, from CSV, xlsx, Parquet or JSON files such as jsPsych saves.

    A file with no `participant` is one person's, and gives them its name.

    Args:
        files: a path, or several.
        where: keeps the rows that have this value, or one of a list, in each of these columns.
        unless: then leaves out those that have, as `{"response": "null"}` does.
        columns: for a column that `analyse` needs, its name in the files. `"response.Q0"` is the
            field Q0 of the object in each cell of `response`.
        sep: the separator of CSV files.
        decimal: their decimal mark.
        encoding: of all the files, if it is not UTF-8.

    Returns:
        A DataFrame with a row for each trial. `source_row` says where in the files that was, and
        `.attrs["rows_left_out"]` how many the filters dropped.

    Examples:
        >>> from pathlib import Path
        >>> _ = Path("ann.json").write_text('[{"task": "intro"}, {"task": "count", "said": 9}]')
        >>> names = {"response": "said"}
        >>> table = ex.read_responses("ann.json", where={"task": "count"}, columns=names)
        >>> table[["participant", "response"]].values.tolist()
        [['ann', 9]]
    """
    paths = [Path(files)] if isinstance(files, str | Path) else list(map(Path, files))
    people = {re.sub(r"(?i)\.(csv|json)$", "", str(path.resolve())) for path in paths}
    if not paths or len(people) < len(paths):
        raise ValueError(
            "Name one or more files of responses, each once: not as both CSV and JSON."
        )
    alike, tables, rows = len({path.stem for path in paths}) < len(paths), [], 0
    for path in paths:
        check_folder(path.parent)
        table = _read(path, sep, decimal, encoding)
        table[_SOURCE] = [f"row {row + 1} of {path}" for row in range(len(table))]
        rows += len(table)
        for name, wanted in (where or {}).items():
            table = table[_matches(_column(table, name, path), wanted)]
        for name, unwanted in (unless or {}).items():
            table = table[~_matches(_column(table, name, path), unwanted)]
        if table.empty:
            raise ValueError(f"No row of {path} is left. Check the filter, or leave that file out.")
        named = {
            ours.lower(): _column(table, theirs, path) for ours, theirs in (columns or {}).items()
        }
        person = (
            {} if "participant" in table else {"participant": str(path) if alike else path.stem}
        )
        tables.append(table.assign(**person | named))
    responses = pd.concat(tables, ignore_index=True)
    responses.attrs["rows_left_out"] = rows - len(responses)
    return responses


@contextlib.contextmanager
def naming_sources(responses: pd.DataFrame) -> Iterator[None]:
    """An error about a row of the responses then says which row of which file that is."""
    try:
        yield
    except BadRow as error:
        if _SOURCE not in responses or "of the responses" not in str(error):
            raise
        raise ValueError(
            f"{error} It is {responses[_SOURCE].iloc[error.row]}. To pass over rows that are no "
            f"answered trials, use {option('where')} or {option('unless')}"
        ) from None


def _read(path: Path, sep: str, decimal: str, encoding: str | None) -> pd.DataFrame:
    if path.suffix.lower() != ".json":
        return read_table(path, sep, decimal, encoding)
    rows = read_json(path, encoding)
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        raise ValueError(
            f"{path} is not a list with an object for each trial. Save jsPsych.data.get().json()."
        )
    # As in jsPsych's CSV, null is a word, and a field that a trial lacks is empty.
    rows = [{k.lower(): "null" if v is None else v for k, v in row.items()} for row in rows]
    return pd.DataFrame(rows, dtype=object)


def _column(table: pd.DataFrame, name: str, path: Path) -> pd.Series:
    if name.lower() in table:
        return table[name.lower()]
    outer, _, field = name.rpartition(".")
    if outer.lower() not in table:
        names = ", ".join(table.columns.drop(_SOURCE))
        raise ValueError(f"{path} has no column {name!r}. It has {names}.")

    def inner(cell: Any) -> Any:
        with contextlib.suppress(ValueError, TypeError):
            cell = json.loads(cell)
        return cell.get(field) if isinstance(cell, dict) else None

    return table[outer.lower()].map(inner)


def _matches(cells: pd.Series, values: Any) -> pd.Series:
    """As text in any case, so that 7 is "7" and True is "true". An empty cell is "" and "null"."""
    listed = values if isinstance(values, list | tuple | set) else [values]
    words = ["null" if value is None else label(value).lower() for value in listed]
    words += [""] * ("null" in words)
    return cells.map(lambda cell: "" if pd.isna(cell) is True else label(cell).lower()).isin(words)
