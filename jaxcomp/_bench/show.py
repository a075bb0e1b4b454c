"""A benchmark's record as tables, alone or against another."""

import json
from pathlib import Path
from typing import Any

import pandas as pd

from jaxcomp._bench.measure import FORMAT, PHASES
from jaxcomp._support.text import printable

Record = dict[str, Any]
# The last key of each is the amount of work.
_KEYS = {"evaluations": ["core", "dtype", "n", "lanes"], "searches": ["dtype", "n", "series"]}
_COMPARED = {"evaluations": ("microseconds", "µs"), "searches": ("fits_per_second", "fits/s")}


def load(path: Path) -> Record:
    try:
        record = json.loads(path.read_bytes())
        newer = record["format"] > FORMAT
        if not newer:
            _migrate(record)
            text(record), _conditions(record)  # They read every field that a comparison needs.
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise ValueError(
            f"{path} is not a benchmark. Make one with `jaxcomp bench --output FILE`."
        ) from error
    if newer:
        raise ValueError(f"{path} was written by a newer jaxcomp. Upgrade to read it.")
    return record


def _migrate(record: Record) -> None:
    """Format 1 had the JAX path alone, and other names for two solvers."""
    for row in record["evaluations"]:
        row["core"] = {"grid": "lattice", "pairwise": "dense"}.get(row["core"], row["core"])
        row.setdefault("lanes", row["batch"] * record["machine"]["devices"])
        row.setdefault("path", "jax")


def text(record: Record) -> str:
    ranges = record.get("peak_gflops_range", {})
    peaks = ", ".join(
        f"{_ranged(value, ranges.get(dtype))} in {dtype}"
        for dtype, value in record["peak_gflops"].items()
    )
    wholes = [
        _key(row, "evaluations")
        | {"path": row["path"], "µs": _figure(row, "microseconds")}
        | {"over JAX": _over_jax(row, record), "GFLOP/s": _number(row["gflops"])}
        | {"of peak": f"{row['of_peak']:.0%}"}
        | _costs(row)
        | {"error": f"{row['value_error']:.0e}", "gradient error": f"{row['gradient_error']:.0e}"}
        for row in record["evaluations"]
    ]
    parts = [
        _key(row, "evaluations")
        | {"path": row["path"]}
        | {name: _phase(row["phases"][name]) for name in PHASES}
        for row in record["evaluations"]
    ]
    searches = [
        _key(row, "searches")
        | {"seconds": _figure(row, "seconds"), "fits/s": _figure(row, "fits_per_second")}
        | _costs(row)
        | {"mean log likelihood": f"{row['mean_log_likelihood']:.2f}"}
        for row in record["searches"]
    ]
    return _sections(
        f"{title(record)}\nEach time is {_statistic(record)}.\nMatrix product, GFLOP/s: {peaks}",
        (f"One {_work(record)}, {record['kernel']}", wholes),
        ("Its phases: share of the time, GFLOP/s, and fraction of the peak", parts),
        ("The search for the 13 compositions", searches),
    )


def _over_jax(row: Record, record: Record) -> str:
    """How many times as fast a native evaluation is as the same on the JAX path."""
    twins = (other for other in record["evaluations"] if other["path"] != row["path"] == "native")
    times = (t["microseconds"] for t in twins if _key(t, "evaluations") == _key(row, "evaluations"))
    return next((f"{time / row['microseconds']:.1f}×" for time in times), "")


def as_shipped(rows: list[Record]) -> list[Record]:
    """Without the evaluations on the JAX path that were made natively too."""
    cases = [(row.get("core"), row["dtype"], row["n"]) for row in rows]
    native = {case for case, row in zip(cases, rows, strict=True) if row.get("path") == "native"}
    pairs = zip(cases, rows, strict=True)
    return [row for case, row in pairs if row.get("path") != "jax" or case not in native]


def comparison(first: Record, second: Record) -> str:
    tables = [(part.capitalize(), _compared(part, first, second)) for part in _COMPARED]
    if not any(rows for _, rows in tables):
        raise ValueError("The two files share no case. Run both with the same --n and --dtype.")
    lines, a, b = [f"A: {title(first)}", f"B: {title(second)}"], *map(_conditions, (first, second))
    lines += [
        printable(
            f"They differ in {name}: {a.get(name, 'unknown')} in A, {b.get(name, 'unknown')} in B."
        )
        for name in a | b
        if a.get(name) != b.get(name)
    ]
    return _sections("\n".join(lines), *tables)


def _compared(part: str, *records: Record) -> list[Record]:
    """A row for each case at each amount of work that both did or, failing that, at their best."""
    (*keys, amount), (field, unit) = _KEYS[part], _COMPARED[part]
    power = -1 if unit == "µs" else 1  # of the figure, in a speed
    cases: dict[tuple[Any, ...], tuple[list[Record], list[Record]]] = {}
    for side, record in enumerate(records):
        for row in as_shipped(record[part]):
            cases.setdefault(tuple(row[key] for key in keys), ([], []))[side].append(row)
    rows = []
    for case, sides in cases.items():
        pairs = [(a, b) for a in sides[0] for b in sides[1] if a[amount] == b[amount]]
        if not pairs and all(sides):
            a, b = (max(side, key=lambda row: row[field] ** power) for side in sides)
            pairs = [(a, b)]
        for a, b in pairs:
            rows.append(
                dict(zip(keys, case, strict=True))
                | {amount: " / ".join(dict.fromkeys(f"{row[amount]:,}" for row in (a, b)))}
                | {f"A {unit}": _figure(a, field), f"B {unit}": _figure(b, field)}
                | {"note": ", ".join(_notes(a, b, field, amount))}
                | {"B's speed over A's": f"{(b[field] / a[field]) ** power:,.2f}"}
            )
    return rows


def _notes(a: Record, b: Record, field: str, amount: str) -> list[str]:
    ranges = [row.get(f"{field}_range") for row in (a, b)]
    lows, highs = zip(
        *(r or [row[field]] * 2 for r, row in zip(ranges, (a, b), strict=True)), strict=True
    )
    same = a[amount] == b[amount]
    notes = [] if same else ["other work"]
    if a.get("path") != b.get("path"):
        notes.append(f"only {'A' if a['path'] == 'native' else 'B'} is native")
    if max(lows) <= min(highs):
        notes.append("within the noise")
    elif not all(ranges):
        notes.append("noise unknown")
    gain = b.get("mean_log_likelihood", 0) - a.get("mean_log_likelihood", 0)
    if same and abs(gain) >= 0.1:
        notes.append(f"B's fits are {abs(gain):.1f} nats {'better' if gain > 0 else 'worse'}")
    return notes


def _conditions(record: Record) -> Record:
    """All that should be equal, besides the hardware, for a difference to be the hardware's."""
    machine = record["machine"]
    found = {"work": f"a {_work(record)} of {record['kernel']}", "timing": _statistic(record)}
    found |= {f"the version of {name}": value for name, value in machine["versions"].items()}
    found |= {name: machine.get(name) for name in ("commit", "driver")}
    found |= {f"threads ({name})": count for name, count in machine.get("threads", {}).items()}
    if "flags" in machine:
        found["flags"] = " ".join(f"{k}={v}" for k, v in machine["flags"].items()) or "none"
    found["the native core"] = machine.get("native") or "none"
    return {name: value for name, value in found.items() if value is not None}


def _statistic(record: Record) -> str:
    if "repeats" not in record:
        return "the fastest call"
    count = record["repeats"]
    return f"the median of {count} repeats, with their range" if count > 1 else "of one repeat"


def _work(record: Record) -> str:
    curved = record.get("work") == "newton step"
    return "likelihood with its gradient" + " and curvature" * curved


def title(record: Record) -> str:
    machine = record["machine"]
    device = f"{machine['devices']} × {machine['device']} ({machine['backend']})"
    commit = machine.get("commit") or ""
    built = f", commit {commit[:7]}{commit[40:]}" if commit else ""
    native = f", the {machine['native']} native core" if machine.get("native") else ""
    return printable(f"{device}, jax {machine['versions']['jax']}{native}{built}")


def _sections(head: str, *tables: tuple[str, list[Record]]) -> str:
    shown = (f"{name}\n{pd.DataFrame(r).to_string(index=False)}" for name, r in tables if r)
    return "\n\n".join([head, *shown])


def _key(row: Record, part: str) -> Record:
    return {name: row[name] for name in _KEYS[part]}


def _costs(row: Record) -> Record:
    memory = "" if row["memory_bytes"] is None else _number(row["memory_bytes"] / 2**20)
    return {"compile s": f"{row['compile_seconds']:.1f}", "MiB": memory}


def _phase(phase: Record) -> str:
    ends = "–".join(f"{100 * end:.0f}" for end in phase.get("share_range", ()))
    share = f"{phase['share']:4.0%}" + (f" {f'({ends})':7}" if ends else "")
    return f"{share} {_number(phase['gflops']):>6} {phase['of_peak']:4.0%} "


def _figure(row: Record, name: str) -> str:
    return _ranged(row[name], row.get(f"{name}_range"))


def _ranged(value: float, ends: list[float] | None) -> str:
    return _number(value) + (f" ({_number(ends[0])}–{_number(ends[1])})" if ends else "")


def _number(value: float) -> str:
    return (
        f"{value:,.0f}"
        if value >= 100
        else f"{value:.{1 if value >= 10 else 2 if value >= 1 else 3}f}"
    )
