"""`jaxcomp analyse`: compare the families of observers on people's responses."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from jaxcomp._cli import study_options as options
from jaxcomp._support.files import refuse_to_replace

Pairs = tuple[tuple[str, str], ...]


def _pairs(flag: str, metavar: str, help: str) -> Callable[[options.Command], options.Command]:
    return click.option(flag, type=(str, str), multiple=True, metavar=metavar, help=help)


@click.command()
@click.argument("experiment", type=click.Choice(options.DESIGNS, False))
@click.argument("file", type=options.FILE)
@click.argument("more", type=options.FILE, nargs=-1, metavar="[FILE]...")
@click.option(
    "--stimuli",
    type=options.FILE,
    help="A table of them, or an exported plan. By default, stimuli.csv beside FILE.",
)
@_pairs("--where", "COLUMN VALUE", "Keep only such rows. Repeat it for more values or columns.")
@_pairs("--unless", "COLUMN VALUE", "Leave out such rows, as in --unless response null.")
@_pairs("--column", "NAME YOURS", "Your name for a column, as in --column participant subject_id.")
@options.observers
@click.option("--baseline", type=float, help="The height that observers expect: 0, or 50 in 5.")
@click.option("--sep", default=",", show_default=True, help="The separator of all the files.")
@click.option("--decimal", type=click.Choice([".", ","]), default=".", help="Their decimal mark.")
@click.option("--encoding", help="Of all the files, if it is not UTF-8.")
@options.out("Write the predictions, each participant's comparison, the summary and a figure.")
@options.as_json
def analyse(
    experiment: str,
    file: Path,
    more: tuple[Path, ...],
    stimuli: Path | None,
    where: Pairs,
    unless: Pairs,
    column: Pairs,
    carry_over: bool,
    memory_noise: float,
    storage_noise: float | None,
    inference: str,
    families: Pairs,
    baseline: float | None,
    out: Path | None,
    as_json: bool,
    **layout: Any,
) -> None:
    """Compare the families of observers and the null models on the responses in FILE.

    FILE has a row per trial, like the trials.csv that `jaxcomp simulate EXPERIMENT --out` writes.
    jsPsych's own files will do, CSV or JSON, one for each person.
    """
    from jaxcomp import experiments
    from jaxcomp.experiments._designs import DESIGNS
    from jaxcomp.experiments._designs.partial import Completing
    from jaxcomp.experiments._report import FILES

    responses = experiments.read_responses(
        [file, *more], where=_listed(where), unless=_listed(unless), columns=dict(column), **layout
    )
    if left_out := responses.attrs["rows_left_out"]:
        click.echo(f"The filters keep {len(responses):,} rows, and drop {left_out:,}.", err=True)
    design, shown, completions = DESIGNS[experiment], None, None
    named = stimuli or "stimulus" in responses or not design.without_stimuli()
    if design.needs_stimuli and named:
        stimuli = stimuli or file.with_name("stimuli.csv")
        if stimuli.exists():
            shown, completions = _shown(stimuli, isinstance(design, Completing), layout)
        elif not design.without_stimuli():
            raise ValueError(f"There is no {stimuli}. Name the stimuli's file with --stimuli.")
    if out and out.resolve() in [path.resolve().parent for path in (file, *more, stimuli) if path]:
        raise ValueError(f"{out} holds the data, which --out could overwrite. Name another folder.")
    if out:  # Fail before the fits, and not after.
        refuse_to_replace(out / name for name in FILES)
        out.mkdir(parents=True, exist_ok=True)
    study = experiments.analyse(
        experiment,
        responses,
        shown,
        memory_noise=memory_noise,
        baseline=baseline,
        progress=None,
        storage_noise=storage_noise,
        inference=inference,
        families=options.read_families(families),
        completions=completions,
        carry_over=carry_over,
    )
    click.echo(json.dumps(study.to_dict()) if as_json else f"{study}\n\n{study.by_participant()}")
    if out:
        study.save(out)
        click.echo(f"Wrote {out}.", err=True)


def _listed(pairs: Pairs) -> dict[str, list[str]]:
    return {name: [value for other, value in pairs if other == name] for name, _ in pairs}


def _shown(path: Path, completes: bool, layout: dict[str, Any]) -> tuple[Any, Any]:
    """The stimuli, and any completions that are in the plan or beside the table."""
    from jaxcomp.experiments import read_plan
    from jaxcomp.experiments._tables import read_json, read_table

    if path.suffix.lower() == ".json" and not isinstance(read_json(path), list):
        return read_plan(path)
    stimuli, beside = options.read_stimuli(path, **layout), path.with_name("completions.csv")
    if not completes:
        return stimuli, None
    if not beside.exists():
        click.echo(f"There is no {beside}, so the completions are computed again.", err=True)
        return stimuli, None
    return stimuli, read_table(beside, **layout)
