"""A benchmark's record as tables and as a figure, alone or against another."""

import json
from pathlib import Path
from typing import Any

import pandas as pd

from jaxcomp._bench.measure import FORMAT, PHASES
from jaxcomp._support.text import printable

Record = dict[str, Any]
_KEYS = {"evaluations": ["core", "dtype", "n", "batch"], "searches": ["dtype", "n", "series"]}
_COMPARED = {"evaluations": ("microseconds", "µs"), "searches": ("fits_per_second", "fits/s")}


def load(path: Path) -> Record:
    try:
        record = json.loads(path.read_bytes())
        newer = record["format"] > FORMAT
        if not newer:
            text(record)  # It reads every field that a comparison needs.
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(
            f"{path} is not a benchmark. Make one with `jaxcomp bench --output FILE`."
        ) from error
    if newer:
        raise ValueError(f"{path} was written by a newer jaxcomp. Upgrade to read it.")
    return record


def text(record: Record) -> str:
    peaks = ", ".join(f"{v:,.0f} in {dtype}" for dtype, v in record["peak_gflops"].items())
    wholes = [
        _key(row, "evaluations")
        | {"µs": _number(row["microseconds"]), "GFLOP/s": _number(row["gflops"])}
        | {"of peak": f"{row['of_peak']:.0%}"}
        | _costs(row)
        | {"error": f"{row['value_error']:.0e}", "gradient error": f"{row['gradient_error']:.0e}"}
        for row in record["evaluations"]
    ]
    parts = [
        _key(row, "evaluations") | {name: _phase(row["phases"][name]) for name in PHASES}
        for row in record["evaluations"]
    ]
    searches = [
        _key(row, "searches")
        | {"seconds": _number(row["seconds"]), "fits/s": _number(row["fits_per_second"])}
        | _costs(row)
        | {"mean log likelihood": f"{row['mean_log_likelihood']:.2f}"}
        for row in record["searches"]
    ]
    return _sections(
        f"{_machine(record)}\nMatrix product, GFLOP/s: {peaks}",
        (f"One {_work(record)}, {record['kernel']}", wholes),
        ("Its phases: share of the time, GFLOP/s, and fraction of the peak", parts),
        ("The search for the 13 compositions", searches),
    )


def comparison(first: Record, second: Record) -> str:
    tables = []
    for part, (field, unit) in _COMPARED.items():
        # Each device has its own best batch, so a row is a record's fastest over the batches.
        keys, pick = _KEYS[part][:-1], min if unit == "µs" else max
        best: list[dict[tuple[Any, ...], float]] = [{}, {}]
        for found, record in zip(best, (first, second), strict=True):
            for row in record[part]:
                key = tuple(row[name] for name in keys)
                found[key] = pick(row[field], found.get(key, row[field]))
        rows = [
            dict(zip(keys, key, strict=True))
            | {f"A {unit}": _number(a), f"B {unit}": _number(b)}
            | {"B's speed over A's": f"{a / b if unit == 'µs' else b / a:,.2f}"}
            for key, a in best[0].items()
            if (b := best[1].get(key))
        ]
        tables.append((f"{part.capitalize()}, each at its fastest batch", rows))
    if not any(rows for _, rows in tables):
        raise ValueError("The two files share no case. Run both with the same --n and --dtype.")
    head = f"A: {_machine(first)}\nB: {_machine(second)}"
    if _work(first) != _work(second):
        head += f"\nThe evaluations differ in work: A times a {_work(first)}, B a {_work(second)}."
    return _sections(head, *tables)


def draw(records: list[Record], figure: Any) -> None:
    """Time against n for every record, and the phases of the last one."""
    times, shares = figure.subplots(1, 2)
    colours: dict[Any, str] = {}
    for record, style, letter in zip(records, ("o-", "s--"), "AB", strict=False):
        table = pd.DataFrame(record["evaluations"])
        for key, rows in table.groupby(["core", "dtype"], sort=False):
            label = " ".join([*key, letter] if len(records) > 1 else key)
            colour = colours.setdefault(key, f"C{len(colours)}")
            times.loglog(rows.groupby("n")["microseconds"].min(), style, color=colour, label=label)
    sizes = sorted({row["n"] for record in records for row in record["evaluations"]})
    times.set_xticks(sizes, map(str, sizes))
    times.set_xticks([], minor=True)
    times.set(xlabel="points", ylabel="µs for an evaluation")
    times.legend()
    fastest = table.loc[sorted(table.groupby(["core", "dtype", "n"])["microseconds"].idxmin())]
    names = [f"{row.core} {row.dtype} n={row.n}" for row in fastest.itertuples()]
    left = pd.Series(0.0, fastest.index)
    for name, colour in zip(PHASES, ("#b8c4d0", "#28486b", "#e0a030", "#6f9bc4"), strict=True):
        share = fastest["phases"].map(lambda phases, name=name: 100 * phases[name]["share"])
        shares.barh(names, share, left=left, label=name, color=colour)
        left += share
    shares.set(xlabel="% of the time", xlim=(0, 100))
    shares.invert_yaxis()
    shares.tick_params(axis="y", labelsize=8)
    shares.legend(ncols=4, loc="lower center", bbox_to_anchor=(0.5, 1), frameon=False)
    figure.suptitle("\n".join(map(_machine, records)), parse_math=False)
    figure.set_size_inches(12, max(4.5, 1.5 + 0.18 * len(names)))


def _work(record: Record) -> str:
    curved = record.get("work") == "newton step"
    return "likelihood with its gradient" + " and curvature" * curved


def _machine(record: Record) -> str:
    machine = record["machine"]
    device = f"{machine['devices']} × {machine['device']} ({machine['backend']})"
    return printable(f"{device}, jax {machine['versions']['jax']}")


def _sections(head: str, *tables: tuple[str, list[Record]]) -> str:
    shown = (f"{title}\n{pd.DataFrame(r).to_string(index=False)}" for title, r in tables if r)
    return "\n\n".join([head, *shown])


def _key(row: Record, part: str) -> Record:
    return {name: row[name] for name in _KEYS[part]}


def _costs(row: Record) -> Record:
    memory = "" if row["memory_bytes"] is None else _number(row["memory_bytes"] / 2**20)
    return {"compile s": f"{row['compile_seconds']:.1f}", "MiB": memory}


def _phase(phase: Record) -> str:
    return f"{phase['share']:4.0%} {_number(phase['gflops']):>6} {phase['of_peak']:4.0%} "


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.{1 if value >= 1 else 3}f}"
