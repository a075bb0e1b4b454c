"""`jaxcomp analyse`: compare the families of observers on people's responses."""

import json
from pathlib import Path
from typing import Any

import click

from jaxcomp._cli import study_options as options


@click.command()
@click.argument("experiment", type=click.Choice(options.DESIGNS, False))
@click.argument("file", type=options.FILE)
@click.option("--stimuli", type=options.FILE, help="By default, stimuli.csv beside FILE.")
@options.observers
@click.option("--baseline", type=float, help="The height that observers expect: 0, or 50 in 5.")
@click.option("--sep", default=",", show_default=True, help="The separator of both files.")
@click.option("--decimal", type=click.Choice([".", ","]), default=".", help="Their decimal mark.")
@click.option("--encoding", help="Of both files, if it is not UTF-8.")
@options.out("Write the predictions, each participant's comparison, the summary and a figure.")
@options.as_json
def analyse(
    experiment: str,
    file: Path,
    stimuli: Path | None,
    memory_noise: float,
    storage_noise: float | None,
    inference: str,
    families: tuple[tuple[str, str], ...],
    baseline: float | None,
    out: Path | None,
    as_json: bool,
    **layout: Any,
) -> None:
    """Compare the families of observers and the null models on the responses in FILE.

    FILE has a row per trial, like the trials.csv that `jaxcomp simulate EXPERIMENT --out` writes.
    """
    from jaxcomp import experiments
    from jaxcomp.experiments._designs import DESIGNS
    from jaxcomp.experiments._tables import read_table

    responses, shown = read_table(file, **layout), None
    if DESIGNS[experiment].needs_stimuli:
        stimuli = stimuli or file.with_name("stimuli.csv")
        if not stimuli.exists():
            raise ValueError(f"There is no {stimuli}. Name the stimuli's file with --stimuli.")
        shown = options.read_stimuli(stimuli, **layout)
    if out and out.resolve() in [path.resolve().parent for path in (file, stimuli) if path]:
        raise ValueError(f"{out} holds the data, which --out could overwrite. Name another folder.")
    if out:
        out.mkdir(parents=True, exist_ok=True)  # Fail before the fits, and not after.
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
    )
    click.echo(json.dumps(study.to_dict()) if as_json else f"{study}\n\n{study.by_participant()}")
    if out:
        study.save(out)
        click.echo(f"Wrote {out}.", err=True)
