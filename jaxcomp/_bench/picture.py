"""One or two benchmark records as a figure."""

from typing import Any

import numpy as np
import pandas as pd

from jaxcomp._bench.measure import PHASES
from jaxcomp._bench.show import Record, title


def draw(records: list[Record], figure: Any) -> None:
    """Whole searches and evaluations of every record, and the phases of the last one."""
    named = dict(zip("AB" if records[1:] else [""], records, strict=True))
    panels = {"searches": [_searches], "evaluations": [_times, _shares]}
    shown = [f for part, own in panels.items() if any(r[part] for r in records) for f in own]
    for panel, ax in zip(shown, figure.subplots(1, len(shown), squeeze=False)[0], strict=True):
        panel(named, ax)
    heads = (f"{letter}: " * bool(letter) + title(record) for letter, record in named.items())
    figure.suptitle("\n".join(heads), parse_math=False)
    bars = max(len(_fastest(record)) for record in records)
    figure.set_size_inches(2 + 5 * len(shown), max(4.5, 1.5 + 0.18 * bars))


def _searches(records: dict[str, Record], ax: Any) -> None:
    for colour, (letter, record) in zip(("#28486b", "#e0a030"), records.items(), strict=False):
        if rows := record["searches"]:
            names = [f"{row['dtype']}, {row['series']:,} series {letter}" for row in rows]
            speeds, errors = _with_errors(rows, "fits_per_second")
            ax.bar_label(
                ax.barh(names, speeds, xerr=errors, color=colour), fmt="{:,.0f}", padding=3
            )
    ax.set(xlabel="fits per second, end to end")
    ax.margins(x=0.15)
    ax.invert_yaxis()


def _times(records: dict[str, Record], ax: Any) -> None:
    colours: dict[str, str] = {}
    for style, (letter, record) in zip(("o-", "s--"), records.items(), strict=False):
        fastest = _fastest(record)
        for key in dict.fromkeys(map(_name, fastest)):
            rows = sorted((r for r in fastest if _name(r) == key), key=lambda r: r["n"])
            ax.errorbar(
                [row["n"] for row in rows],
                *_with_errors(rows, "microseconds"),
                fmt=style,
                color=colours.setdefault(key, f"C{len(colours)}"),
                label=f"{key} {letter}".strip(),
            )
    sizes = sorted({row["n"] for record in records.values() for row in record["evaluations"]})
    ax.set(xscale="log", yscale="log", xlabel="points", ylabel="µs for an evaluation")
    ax.set_xticks(sizes, map(str, sizes))
    ax.set_xticks([], minor=True)
    ax.legend()


def _shares(records: dict[str, Record], ax: Any) -> None:
    rows = _fastest([record for record in records.values() if record["evaluations"]][-1])
    names, left = [f"{_name(r)} n={r['n']}" for r in rows], np.zeros(len(rows))
    for name, colour in zip(PHASES, ("#b8c4d0", "#28486b", "#e0a030", "#6f9bc4"), strict=True):
        share = [100 * row["phases"][name]["share"] for row in rows]
        ax.barh(names, share, left=left, label=name, color=colour)
        left = left + share
    ax.set(xlabel="% of the time", xlim=(0, 100))
    ax.invert_yaxis()
    ax.tick_params(axis="y", labelsize=8)
    ax.legend(ncols=4, loc="lower center", bbox_to_anchor=(0.5, 1), frameon=False)


def _fastest(record: Record) -> list[Record]:
    """Each case of evaluation, at its best number of lanes."""
    rows = record["evaluations"]
    case = ["core", "dtype", "n", "path"]
    table = pd.DataFrame(rows, columns=[*case, "microseconds"])
    return [rows[i] for i in sorted(table.groupby(case)["microseconds"].idxmin())]


def _name(row: Record) -> str:
    return f"{row['path']} {row['core']} {row['dtype']}"


def _with_errors(rows: list[Record], name: str) -> tuple[np.ndarray, np.ndarray]:
    """The figures, and how far the repeats reach below and above them."""
    values = np.array([row[name] for row in rows])
    ends = np.array([row.get(f"{name}_range", [row[name]] * 2) for row in rows])
    return values, abs(ends.T - values)
