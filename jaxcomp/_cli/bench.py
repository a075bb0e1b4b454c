"""`jaxcomp bench`: how fast the engine runs on this machine."""

import json
import os
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import click
import jax

from jaxcomp._bench.measure import PATHS
from jaxcomp._bench.timing import Pace
from jaxcomp._cli import ending
from jaxcomp._data.validation import MAX_POINTS
from jaxcomp._runtime import devices
from jaxcomp._solvers.chooser import SOLVERS
from jaxcomp._support.files import write_atomically

_DTYPES = ("float64", "float32")
_FILE = click.Path(dir_okay=False, writable=True, path_type=Path)
_RECORD = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command()
@click.option("--full", is_flag=True, help="Sweep n from 32 to 2,048, all solvers, three batches.")
@click.option("--n", type=click.IntRange(16, MAX_POINTS), multiple=True, help="Points.")
@click.option("--batch", type=click.IntRange(1), multiple=True, help="Lanes on each device.")
@click.option("--dtype", type=click.Choice(_DTYPES), multiple=True, help="By default, both.")
@click.option("--core", type=click.Choice(list(SOLVERS)), multiple=True, help="The solver.")
@click.option(
    "--path",
    type=click.Choice(PATHS),
    multiple=True,
    help="The native core or JAX; by default, both.",
)
@click.option("--series", type=click.IntRange(0, 100_000), help="Series to search; 0 for none.")
@click.option("--seconds", type=click.FloatRange(0, 60), default=0.1, help="For each repeat.")
@click.option("--repeats", type=click.IntRange(1, 1000), default=5, help="Of each timing.")
@click.option("--cached", is_flag=True, help="Reuse compiled programs; compile times then shrink.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option("--output", type=_FILE, help="Write JSON here.")
@click.option("--plot", type=_FILE, help="Draw the times, as PNG, SVG or PDF.")
@click.option("--trace", type=click.Path(file_okay=False), help="A folder for a profiler trace.")
@click.option("--compare", type=_RECORD, nargs=2, metavar="A B", help="Compare two JSON files.")
def bench(**given: Any) -> None:
    """Time the likelihood, its phases and the search on this machine.

    Repeat --n, --batch, --dtype, --core or --path to sweep it.
    """
    from jaxcomp._bench import show

    _check(given)
    if given["compare"]:
        records = [show.load(path) for path in given["compare"]]
        click.echo(show.comparison(*records))
    else:
        records = [_measure(given)]
        content = json.dumps(records[0], indent=1)
        if given["output"]:
            ending.deliver(given["output"], partial(write_atomically, content=content.encode()))
        click.echo(content if given["as_json"] else show.text(records[0]))
    if path := given["plot"]:
        from jaxcomp._bench import picture
        from jaxcomp._present import drawing

        picture.draw(records, figure := drawing.blank())
        drawn = drawing.render(figure, path.suffix[1:].lower())
        ending.deliver(path, partial(write_atomically, content=drawn))


def _check(given: dict[str, Any]) -> None:
    """Refuse now what could not be written after the run."""
    if given["plot"] and given["plot"].suffix.lower() not in (".png", ".svg", ".pdf"):
        raise ValueError("--plot takes a name that ends in .png, .svg or .pdf.")
    if given["compare"] and (given["output"] or given["as_json"] or given["trace"]):
        raise ValueError("--compare measures nothing: drop --output, --json and --trace.")
    if given["plot"] and given["plot"] == given["output"]:
        raise ValueError("--plot would overwrite --output. Give each a name of its own.")
    for name in ("output", "plot"):
        if (path := given[name]) and not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
            raise ValueError(f"--{name}: cannot write in {path.parent}. Choose another folder.")
    if given["trace"]:
        Path(given["trace"]).mkdir(parents=True, exist_ok=True)


def _measure(given: dict[str, Any]) -> dict[str, Any]:
    from jaxcomp._bench import measure

    if not given["cached"]:
        jax.config.update("jax_enable_compilation_cache", False)
    full, trace, series = given["full"], given["trace"], given["series"]
    cases = measure.plan(
        given["core"]
        or [
            core
            for core, solver in SOLVERS.items()
            if solver.needs_grid or (full and core != "reference")
        ],
        given["dtype"] or list(dict.fromkeys([devices.widest_dtype(), "float32"])),
        given["n"] or ([32 << k for k in range(7)] if full else [32, 128, 512]),
        given["batch"],
        sweep=full,
        paths=given["path"] or PATHS,
    )
    # A search runs millions of small operations, more than a trace can hold.
    usual = [] if trace else [64, 1024] if full else [64]
    counts = usual if series is None else [series] * bool(series)
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    with jax.profiler.trace(trace, False, True, options) if trace else nullcontext():
        return measure.run(cases, counts, Pace(given["repeats"], 0 if trace else given["seconds"]))
