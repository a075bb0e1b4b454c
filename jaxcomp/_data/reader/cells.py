"""A file as rows of text cells, or as a DataFrame where the format has types of its own."""

import csv
import dataclasses
import functools
import io
import re
import sys
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxcomp._data.reader.values import kind_of
from jaxcomp._data.validation import MAX_POINTS
from jaxcomp._support.options import option

MAX_BYTES = 50_000_000
MAX_CELLS = 5_000_000
ENDS = 300  # Lines at each end of a long text that show its layout.
_ALIGNED, _SPACES, _NONE = "  ", " ", "\0"
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": _SPACES, "none": _NONE}

Row = tuple[int, list[str]]  # The line number, and the cells.


@dataclasses.dataclass(frozen=True)
class Cells:
    content: str | list[Row]
    separator: str | None = None  # None for a spreadsheet.
    guessed: bool = False
    breaks: int = 0  # Of lines, in a text.

    @functools.cached_property
    def rows(self) -> list[Row]:
        if isinstance(self.content, list):
            return self.content
        return _split(io.StringIO(self.content).readlines(), str(self.separator))

    def ends(self) -> "Cells":
        """The first and last lines of a long text, with their own numbers."""
        text, separator = str(self.content), str(self.separator)
        head, tail = (_split(lines, separator) for lines in _ends(text))
        skipped = self.breaks + 1 - ENDS
        rows = head + [(line + skipped, row) for line, row in tail]
        return dataclasses.replace(self, content=rows)

    @property
    def spaced(self) -> bool:
        return self.separator in (_ALIGNED, _SPACES)


def load(
    source: Any,
    notes: list[str],
    sep: str | None,
    decimal: str | None,
    encoding: str | None,
    sheet: str | None,
    *,
    row_per_point: bool = False,
) -> Cells | pd.DataFrame:
    """Read a path, "-" for standard input, or an open file.

    With `row_per_point`, text that is far too long for one series is refused before it is split.
    """
    if hasattr(source, "read") or str(source) == "-":
        data = (source if hasattr(source, "read") else sys.stdin.buffer).read(MAX_BYTES + 1)
    else:
        with Path(source).open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise _too_large(f"{MAX_BYTES // 10**6} MB")
    if isinstance(data, str):
        return _text(data, sep, decimal, row_per_point)
    if data.startswith(b"PK\3\4"):
        return _spreadsheet(data, sheet, notes)
    if data.startswith(b"PAR1") and b"\0" in data:
        return _parquet(data)
    if data.startswith(b"\x93NUMPY"):
        return _array(data, notes)
    try:
        text = data.decode(encoding or "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(
            f"Line {line} is not {encoding or 'UTF-8'} text. Name the encoding, as in "
            f"{option('encoding', 'cp1252')} or {option('encoding', 'utf-16')}. If this is not a "
            "text file, save it as CSV or xlsx."
        ) from None
    except LookupError:
        raise ValueError(f"{option('encoding', encoding)} is not a known text encoding.") from None
    return _text(text, sep, decimal, row_per_point)


def check_rows(count: int) -> None:
    if count > MAX_POINTS:
        raise ValueError(
            f"The table has {count:,} rows, and the limit for a series is {MAX_POINTS:,} points. "
            f"Average or thin the rows, or name the column of each row's series: {option('id')}"
        )


def _too_large(limit: str) -> ValueError:
    return ValueError(f"The file is over the limit of {limit}. Split it, or keep fewer columns.")


def _check_cells(count: int) -> None:
    if count > MAX_CELLS:
        raise _too_large(f"{MAX_CELLS:,} cells")


def _text(text: str, sep: str | None, decimal: str | None, row_per_point: bool) -> Cells:
    if "\0" in text:
        raise ValueError(f"The file is not UTF-8 text. Try {option('encoding', 'utf-16')}")
    text = text.removeprefix("\ufeff")
    text = text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
    _check_cells(count := (breaks := text.count("\n")) + (not text.endswith("\n")))
    if sep is None:
        lines = text.split("\n") if count < 2 * ENDS else [s for end in _ends(text) for s in end]
        sample = [line for line in lines[:: len(lines) // 200 + 1] if not line.startswith("#")]
        choices = ["\t", ";", "|", *([_NONE] if decimal == "," else []), ",", _ALIGNED, _SPACES]
        # Tabs that divide every line alike, else the one that leaves most numbers and dates.
        tabs = {line.strip().count("\t") for line in sample if line.strip()}
        choices = ["\t"] if len(tabs) == 1 and min(tabs) > 1 else [*choices, _NONE]
        separator = max(choices, key=lambda choice: _score(sample, choice))
    elif len(separator := _SEPARATOR_NAMES.get(sep, sep)) != 1:
        raise ValueError(f"{option('sep')} takes one character, tab, space or none, not {sep!r}.")
    _check_cells(count + (joints := text.count(separator)) * bool(separator.strip(" ")))
    # Wider rows could be series themselves, and a file may have every other line blank.
    if row_per_point and count > 3 * MAX_POINTS and joints < 4 * count:
        check_rows(count)
    return Cells(text, separator, sep is None, breaks)


def _ends(text: str) -> tuple[list[str], list[str]]:
    return text.split("\n", ENDS)[:ENDS], text.rsplit("\n", ENDS)[1:]


def _split(lines: list[str], separator: str) -> list[Row]:
    if separator == _ALIGNED:
        return [(i, re.split(r"\s{2,}|\t", line.strip())) for i, line in enumerate(lines, 1)]
    if separator == _SPACES:
        lines = [line.strip().replace("\t", " ") for line in lines]
    delimiter = "\x1f" if separator == _NONE else separator
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows, line = [], 1
    try:
        for cells in reader:
            if reader.line_num > line and "".join(lines[line - 1 : reader.line_num]).count('"') % 2:
                raise csv.Error("a quote is never closed")
            rows.append((line, [cell.strip() for cell in cells]))
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"Line {line} cannot be split into cells: {error}.") from None
    return rows


def _score(lines: list[str], separator: str) -> float:
    try:
        rows = [
            cells for _, cells in _split([s for s in lines if s.count('"') % 2 == 0], separator)
        ]
    except ValueError:
        return -1
    rows = [cells[:50] for cells in rows if re.search(r"\d", "".join(cells))]
    if separator != _NONE and 2 * sum(len(cells) > 1 for cells in rows) < max(len(rows), 1):
        return -1
    shares = [
        np.mean([kind != "text" for kind in map(kind_of, cells) if kind != "missing"] or [False])
        for cells in rows
    ]
    return float(np.median(shares)) if shares else 0


def _spreadsheet(data: bytes, sheet: str | None, notes: list[str]) -> Cells:
    import openpyxl

    try:
        if sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(data)).infolist()) > MAX_BYTES:
            raise OverflowError
        book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
        shown = [page for page in book.worksheets if page.sheet_state == "visible"]
        named = [
            page for page in book.worksheets if page.title.casefold() == (sheet or "").casefold()
        ]
        sheets = {
            page.title: rows for page in (named if sheet else shown) if (rows := _sheet(page))
        }
    except OverflowError:
        raise _too_large(f"{MAX_BYTES // 10**6} MB unpacked or {MAX_CELLS:,} cells") from None
    except Exception as error:  # openpyxl passes on whatever its zip and XML readers raise.
        raise ValueError(f"This is not a readable xlsx file ({error}). Save it again.") from None
    names = ", ".join(map(repr, book.sheetnames))
    if not sheets:
        raise ValueError(f"Found no sheet with data. {option('sheet')} takes one of: {names}.")
    # A cover page or notes often come first.
    name = max(sheets, key=lambda name: _holds_numbers(sheets[name]))
    if len(book.worksheets) > 1 and not sheet:
        notes.append(f"Read the sheet {name!r}, of {names}; {option('sheet')} chooses another.")
    return Cells(list(enumerate(sheets[name], 1)))


def _sheet(page: Any) -> list[list[str]]:
    """The cells up to the last with a value. A sheet's stated size counts styled ones too."""
    page.reset_dimensions()
    filled = {
        (i, j): _cell_text(cell.value)
        for i, row in enumerate(page.iter_rows())
        for j, cell in enumerate(row)
        if cell.value is not None and cell.data_type != "e"
    }
    height, width = np.max([(-1, -1), *filled], axis=0) + 1
    if height * width > MAX_CELLS:
        raise OverflowError
    return [[filled.get((i, j), "") for j in range(width)] for i in range(height)]


def _holds_numbers(rows: list[list[str]]) -> bool:
    return sum("number" in map(kind_of, cells) for cells in rows[:200]) >= 3


def _cell_text(cell: Any) -> str:
    cell = int(cell) if isinstance(cell, float) and cell.is_integer() else cell
    text = str(cell).strip()
    # A stored 1.234 must not be taken for a thousand written with a point.
    return text + "0" if isinstance(cell, float) and re.search(r"\.\d{3}$", text) else text


def _parquet(data: bytes) -> pd.DataFrame:
    try:
        import pyarrow.parquet
    except ImportError:
        raise ValueError("Parquet files need pyarrow. Run: pip install pyarrow") from None
    metadata = pyarrow.parquet.read_metadata(io.BytesIO(data))
    _check_cells(metadata.num_rows * metadata.num_columns)
    return pd.read_parquet(io.BytesIO(data))


def _array(data: bytes, notes: list[str]) -> pd.DataFrame:
    try:
        array = np.load(io.BytesIO(data), allow_pickle=False)
    except (ValueError, EOFError, MemoryError) as error:
        raise ValueError(f"This npy file is damaged or holds Python objects: {error}") from None
    _check_cells(array.size)
    if array.ndim not in (1, 2):
        raise ValueError(f"An npy file must have one or two dimensions, not shape {array.shape}.")
    if array.dtype.names:
        return pd.DataFrame(array)
    by_rows = array.ndim == 2 and array.shape[1] > array.shape[0]
    frame = pd.DataFrame(array.T if by_rows else array)
    frame.columns = [f"column {i + 1}" for i in range(frame.shape[1])]
    if by_rows:
        notes.append(f"The array has shape {array.shape}: each of its rows is read as a column.")
        if len(frame.columns) and not frame.iloc[:, 0].is_monotonic_increasing:
            frame.insert(0, "x", range(len(frame)))
    return frame
