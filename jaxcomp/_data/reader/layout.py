"""Find the table among a file's rows: under titles and comments, above totals and footnotes."""

import contextlib
import io
import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from jaxcomp._data.reader.cells import ENDS, Cells, Row
from jaxcomp._data.reader.values import MISSING, TIME, decimal_mark, kind_of
from jaxcomp._support.options import option

_SUMMARY = re.compile(r"\W*(grand |sub)?(total|sum|average|mean|source|note)", re.IGNORECASE)
_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?]$)")  # But not a spreadsheet's #DIV/0!.
_NOT_A_NAME = re.compile(r"[-=:+ ]*|[(\[].*[)\]]")
_PLAIN = re.compile(r"(-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?|NA|NaN|nan)?")


def column_kind(cells: Sequence[str] | np.ndarray) -> str:
    """What most of a column's cells look like, missing ones aside."""
    filled = [*filter(None, cells[:: len(cells) // 2000 + 1])] or [*filter(None, cells)]
    kinds = Counter(kind_of(cell.strip()) for cell in filled[:: len(filled) // 60 + 1])
    del kinds["missing"]
    return max(("date", "number", "text"), key=lambda kind: kinds[kind]) if kinds else "missing"


def find_table(
    cells: Cells, notes: list[str], verbatim: list[str], decimal: str | None
) -> pd.DataFrame:
    """The data rows, indexed by line. `attrs["headers"]` keeps every header row."""
    if cells.breaks > 10 * ENDS and not cells.spaced:
        with contextlib.suppress(ValueError):  # A walk through every line finds the cause.
            return _between_ends(cells, notes, {name.casefold() for name in verbatim}, decimal)
    return _walk(cells, notes)


def _between_ends(
    cells: Cells, notes: list[str], verbatim: set[str], decimal: str | None
) -> pd.DataFrame:
    """A long table, whose two ends show its layout and whose body pandas reads, if it is clean."""
    text, found = str(cells.content), list[str]()
    ends = _walk(sample := cells.ends(), found)
    lines = pd.RangeIndex(ends.index[0], ends.index[-1] + 1, name="Line")
    resumed = cells.breaks + 2 - ENDS
    comments = sum(row[0][:1] == "#" for _, row in sample.rows[1:] if row)
    unbroken = [line for line in (*range(ENDS + 1), *range(resumed, lines.stop)) if line in lines]
    if list(ends.index) != unbroken or ("#" in text and text.count("\n#") != comments):
        raise ValueError("not one run of rows")
    plain = [
        i
        for i, (name, column) in enumerate(ends.items())
        if not verbatim & {str(name).casefold(), str(i + 1)} and column.str.fullmatch(_PLAIN).all()
        if (decimal or decimal_mark([column], cells.separator, [])) == "." and column.any()
    ]
    body = io.BytesIO(text.encode())
    for _ in range(1, lines.start):
        body.readline()
    # Before 3.1, pandas' quick parser keeps 17 places, leading zeros too, and may miss a bit.
    exact = len(text) < 5e6 or any("0.00000" in cell for _, row in sample.rows for cell in row)
    table = pd.read_csv(
        body,
        sep=cells.separator,
        header=None,
        nrows=len(lines),
        dtype={i: float if i in plain else object for i in range(ends.shape[1])},
        na_values={i: [*MISSING, "NA", "NaN"] for i in plain},
        keep_default_na=False,
        skip_blank_lines=False,
        skipinitialspace=True,
        **({"float_precision": "round_trip"} if exact and pd.__version__ < "3.1" else {}),
    )
    bare = table[table[plain].isna().all(axis=1)].drop(columns=plain)
    if len(bare) and not bare.fillna("").any(axis=1).all():
        raise ValueError("an empty line")
    table.index, table.columns, table.attrs = lines, ends.columns, ends.attrs
    notes += found
    return table


def _walk(cells: Cells, notes: list[str]) -> pd.DataFrame:
    rows = [(line, row) for line, row in cells.rows if any(row)]
    if not rows:
        raise ValueError("The file is empty.")
    given, rows = rows, _upright(rows, notes)
    called = "Column" if rows is not given else "Line" if cells.separator else "Row"
    key, kinds = _key_column([row for _, row in rows if not row[0].startswith("#")])
    numbers = [i for i, kind in enumerate(kinds) if kind == "number" and i != key]

    def cell(row: list[str], i: int) -> str:
        return row[i] if i < len(row) else ""

    def has_values(row: list[str]) -> bool:
        return all(kind_of(cell(row, i)) == "number" for i in numbers)

    def is_data(row: list[str]) -> bool:
        kind = kind_of(cell(row, key))
        if kind == "missing" and kinds[key] == "number":
            return has_values(row) and (not numbers or not _SUMMARY.match(row[0]))
        return kind == kinds[key] and (len(row) > 1 or not numbers or kind == "date")

    def is_comment(row: list[str]) -> bool:
        names_a_series = kinds[0] in ("text", "missing") and is_data(row)
        return bool(_COMMENT.match(row[0])) and not names_a_series

    def is_mistyped(row: list[str]) -> bool:
        """A row at the table's edge that has values, and a key that is nearly one."""
        text = cell(row, key)
        digits = sum(map(str.isdigit, text))
        nearly = 3 * digits >= len(text) > 0 and not _SUMMARY.match(text) and not is_timed(row)
        return has_values(row) and nearly

    def is_timed(row: list[str]) -> bool:
        """The latest quote of a list of days often has only a time."""
        timed = re.fullmatch(rf"{TIME}( ?[a-z]{{1,4}})?", cell(row, key), re.IGNORECASE)
        return kinds[key] == "date" and bool(timed)

    def belongs(i: int) -> bool:
        return not is_comment(rows[i][1]) and is_data(rows[i][1])

    first = next(i for i in range(len(rows)) if belongs(i))
    last = next(i for i in reversed(range(len(rows))) if belongs(i))
    first = _after_preamble(rows, first, last, [belongs(i) for i in range(min(last + 1, 60))])
    if _is_numbered_header(rows[first][1], rows[first + 1 : first + 3]):
        first += 1
    while first > 1 and not is_comment(row := rows[first - 1][1]):
        under_header = numbers and has_values(row) and _is_header(rows[first - 2][1], len(row))
        if is_timed(row) or not (under_header or is_mistyped(row)):
            break
        first -= 1
    while (
        last + 1 < len(rows)
        and not is_comment(rows[last + 1][1])
        and is_mistyped(rows[last + 1][1])
    ):
        last += 1
    body = [(line, row) for line, row in rows[first : last + 1] if not is_comment(row)]
    width = Counter(len(row) for _, row in body).most_common(1)[0][0]
    headers = _headers([own for own in rows[:first] if not is_timed(own[1])], body, width, cells)
    if headers:
        width = max(width if cells.spaced else 0, len(headers[0][1]))
        body = [(line, row) for line, row in body if row != headers[0][1]]
    _check_widths(body, width, cells, notes)
    kept = {line for line, _ in body + headers[:1]}
    _note_skipped([(line, row) for line, row in rows if line not in kept], notes)
    if len(kinds) == 1 and width == 1:
        # In a file of one column, an empty line is a missing value that keeps its place.
        body = [(i, row) for i, row in cells.rows if i in kept or not any(row)]
        body = [(i, row) for i, row in body if rows[first][0] <= i <= rows[last][0]]
    table = pd.DataFrame(
        [(row + [""] * width)[:width] for _, row in body],
        pd.Index([line for line, _ in body], name=called),
        dtype=object,
    )
    names = [[cell(row, i) for i in range(width)] for _, row in headers]
    table.columns = names[0] if names else [f"column {i + 1}" for i in range(width)]
    table.attrs["headers"] = names
    return table


def _key_column(rows: list[list[str]]) -> tuple[int, list[str]]:
    """The column that tells a data row from the rest, and the kind of every column."""
    rows = rows[:: len(rows) // 500 + 1]
    rows = [row for row in rows if {"number", "date"} & set(map(kind_of, row))]
    if not rows:
        raise ValueError(
            f"Found no rows of numbers in the file. If it has some, pass {option('sep')}"
        )
    width = Counter(map(len, reversed(rows))).most_common(1)[0][0]
    kinds = [column_kind([row[i] for row in rows if i < len(row)]) for i in range(width)]
    while len(kinds) > 1 and kinds[-1] == "missing":
        kinds.pop()
    for kind in ("date", "number"):
        if kind in kinds:
            return kinds.index(kind), kinds
    raise ValueError(f"No column holds mostly numbers. Name the separator with {option('sep')}")


def _is_header(row: list[str], width: int) -> bool:
    names = [kind_of(cell) for cell in row if cell]
    return set(names) == {"text"} and len(names) >= width and not _COMMENT.match(row[0])


def _after_preamble(rows: list[Row], first: int, last: int, data: list[bool]) -> int:
    """Step over lines such as "Rows,72" that look like data but stand above the header."""
    for i in range(first + 1, min(len(data), 30)):
        is_header = _is_header(rows[i][1], sum(map(bool, rows[last][1])))
        above = [row for (_, row), is_data in zip(rows[:i], data, strict=False) if is_data]
        labelled = all(len(row) != len(rows[last][1]) or kind_of(row[0]) == "text" for row in above)
        if is_header and labelled and kind_of(rows[last][1][0]) != "text" and any(data[i:]):
            return data.index(True, i)
    return first


def _is_numbered_header(row: list[str], below: list[Row]) -> bool:
    """The header 0,1 or ,0,1 that pandas writes for columns without names."""
    counted = row[1:] if row[0] == "" else row
    if counted != [str(i) for i in range(len(counted))] or len(row) < 2 or not below:
        return False
    return row[0] == "" or below[0][1][0] == "0" or not all(map(str.isdigit, below[0][1]))


def _upright(rows: list[Row], notes: list[str]) -> list[Row]:
    """Transpose a table whose dates or years run along its header."""
    for top, (_, row) in enumerate(rows[:10]):
        start = next((i for i, cell in enumerate(row) if kind_of(cell) in ("number", "date")), 0)
        across = [cell for cell in row[start:] if cell]
        below = [(i, cells) for i, cells in rows[top + 1 :] if any(cells[start:])]
        years = all(re.fullmatch(r"(1[89]|20)\d\d", cell) for cell in across)
        if len(across) < 4 or not below:
            continue
        if {kind_of(cell) for cell in across} != {"date"} and not (
            years
            and across in (sorted(set(across)), sorted(set(across), reverse=True))
            and start > 0
            and column_kind([cells[0] for _, cells in below]) == "text"
        ):
            return rows
        # A row with no values is a series if it stands among the others.
        below = [(i, cells) for i, cells in rows[top + 1 :] if below[0][0] <= i <= below[-1][0]]
        shown = {rows[top][0], *(i for i, _ in below)}
        _note_skipped([(i, cells) for i, cells in rows if i not in shown], notes)
        notes.append("Time runs along the header: each row is a series.")
        names = [cells[0] if start else f"line {line}" for line, cells in below]
        return [(start, ["year" if years else "date", *names])] + [
            (i + 1, [row[i]] + [cells[i] if i < len(cells) else "" for _, cells in below])
            for i in range(start, len(row))
            if row[i]
        ]
    return rows


def _headers(above: list[Row], body: list[Row], width: int, cells: Cells) -> list[Row]:
    """The rows that name the columns, the likeliest first."""
    filled = max(sum(map(bool, row)) for _, row in body[:50])
    counted = [row[0] for _, row in body[:3]] in (list("123"), list("012"))

    def maybe_decimals() -> bool:
        pairs = (cells.separator, cells.guessed, width) == (",", True, 2)
        return pairs and all(kind_of(",".join(row)) == "number" for _, row in body)

    found = []
    for line, row in reversed(above[-4:]):
        if row[0].startswith("#") and row[0] != "#":
            row = [row[0].lstrip("# "), *row[1:]]
        elif row[0] == "#" and cells.spaced:
            row = row[1:]
        if cells.spaced and len(row) == 1:
            row = row[0].split()
        if len(row) == width - 1 and counted and not maybe_decimals():
            row = ["", *row]  # R and pandas leave the row numbers without a name.
        if (len(row) == width if cells.spaced else len(row) > 1 or width == 1) and any(row):
            found.append((line, row))
    if above and not found and maybe_decimals():
        raise ValueError(
            f"Line {body[0][0]} has {','.join(body[0][1])!r} under a single heading. Pass "
            f"{option('sep', ',')} if that is two columns, or {option('sep', 'none')} if it is one."
        )

    def names(header: Row) -> int:
        return min(filled, sum(not _NOT_A_NAME.fullmatch(cell) for cell in header[1]))

    return sorted(found, key=names, reverse=True)


def _check_widths(body: list[Row], width: int, cells: Cells, notes: list[str]) -> None:
    remarks = []
    for line, row in body:
        if cells.spaced and re.fullmatch(r"[A-Za-z]{4}\D*", " ".join(row[width:])):
            remarks.append((line, row[width:]))
        elif any(row[width:]):
            raise ValueError(
                f"Line {line} has {len(row)} cells, but the table has {width} columns. Quote any "
                f"value that contains the separator, or name the separator with {option('sep')}"
            )
        if cells.spaced and 1 < len(row) < width:
            raise ValueError(
                f"Line {line} has {len(row)} of the table's {width} cells, and spaces do not show "
                "which is missing. Write NA in its place."
            )
    _note_skipped(remarks, notes, "the words after the table on line")


def _note_skipped(skipped: list[Row], notes: list[str], what: str = "line") -> None:
    if skipped:
        shown = [f"{line} ({' '.join(filter(None, row))[:40]!r})" for line, row in skipped[-3:]]
        more = f" and {len(skipped) - 3} before" if len(skipped) > 3 else ""
        notes.append(f"Skipped {what}{'s' * (len(skipped) > 1)} {', '.join(shown)}{more}.")
