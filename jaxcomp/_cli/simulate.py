"""`jaxcomp simulate` and `jaxcomp power`: experiments with simulated participants."""

import json
import time
from pathlib import Path
from typing import Any

import click
import numpy as np

from jaxcomp._cli import study_options as options
from jaxcomp._support.files import refuse_to_replace, replacing_own


@click.command()
@click.argument("experiment", type=click.Choice([*options.DESIGNS, "all"], False))
@click.option(
    "--observer",
    type=str.lower,
    metavar="FAMILY",
    default="compositional",
    show_default=True,
    help="Who responds: compositional, spectral, rbf, linear, your own family, or a null.",
)
@click.option("--discriminate", is_flag=True, help="Also test each finding under every model.")
@click.option("--participants", type=int, help="By default, the paper's number.")
@options.design
@click.option(
    "--add",
    "added",
    type=options.FILE,
    multiple=True,
    help="In 2b, one more real series, read as `jaxcomp search` reads it. Repeat it for several.",
)
@click.option("--lists", default=1, help="In 3 and 4, how many lists of stimuli to rotate.")
@click.option(
    "--rivals",
    type=(str, str),
    default=("compositional", "spectral"),
    metavar="FAMILY FAMILY",
    help="In diagnostic, the two to tell apart.",
)
@options.out("Write the trials, stimuli, plan, summary and figure into FOLDER/EXPERIMENT.")
@options.as_json
def simulate(
    experiment: str,
    added: tuple[Path, ...],
    lists: int,
    discriminate: bool,
    out: Path | None,
    as_json: bool,
    **settings: Any,
) -> None:
    """Simulate a function-learning experiment of Schulz et al., beside the published result.

    \b
    1a 1b  choose a completion        5  learn trial by trial
    2a 2b  MCMC with people           6  count red dots
    3      draw a function            7  detect a change
    4      judge predictability       8  recognise a function

    \b
    active      choose x to learn the function
    bandit      choose x to earn y
    diagnostic  stimuli that tell two observers apart
    """
    from jaxcomp import experiments
    from jaxcomp.experiments._designs import DESIGNS
    from jaxcomp.experiments._report import FILES
    from jaxcomp.experiments._tables import records, write_csv

    started, every = time.perf_counter(), experiment == "all"
    if added and not (every or experiment == "2b"):
        raise ValueError("--add is for experiment 2b. Give other experiments --stimuli.")
    settings = options.read_design(settings)
    real = [*filter(None, [None if every else settings["stimuli"]]), *map(_series, added)]
    studies, found, names = [], [], options.EXPERIMENTS if every else [experiment]
    if out:  # Fail before the fits, and not after.
        refuse_to_replace(out / name / file for name in names for file in FILES)
        out.mkdir(parents=True, exist_ok=True)
    for name in names:
        click.echo(f"Simulating experiment {name}.", err=True)
        own = dict(settings)
        own["lists"] = 1 if every and not DESIGNS[name].has_lists else lists
        if name == "2b":
            own["stimuli"] = experiments.Stimuli.concatenate(real) if real else None
        studies.append(study := experiments.simulate(name, progress=None, **own))
        rivals = experiments.discriminate(study) if discriminate and study.comparison else None
        if as_json:
            more = rivals and {"discrimination": records(rivals.table), "supports": rivals.supports}
            found.append(study.to_dict() | (more or {}))
        else:
            click.echo("".join(f"{part}\n\n" for part in (study, rivals) if part), nl=False)
        if out:
            study.save(out / name)
            if rivals:
                with replacing_own(path := out / name / "discrimination.csv"):
                    write_csv(rivals.table, path)
            click.echo(f"Wrote {out / name}.", err=True)
    if as_json:
        click.echo(json.dumps(found if every else found[0]))
    if every:
        fits, seconds = sum(study.n_fits for study in studies), time.perf_counter() - started
        total = f"All ten: {fits:,} fits in {seconds:.0f} s, {fits / seconds:,.0f} fits a second."
        click.echo(total, err=as_json)


@click.command()
@click.argument("experiment", type=click.Choice([e for e in options.DESIGNS if e != "6"], False))
@click.option(
    "--participants",
    type=int,
    multiple=True,
    default=[5, 10, 20, 40],
    show_default=True,
    help="A number of participants to try. Repeat it for several.",
)
@click.option("--trials", type=int, multiple=True, help="Likewise, trials for each participant.")
@click.option("--repeats", default=20, show_default=True, help="Simulated studies in each cell.")
@click.option("--contrast", help="A finding's number, or a figure: the power to show that instead.")
@options.design
@options.as_json
def power(
    experiment: str,
    participants: tuple[int, ...],
    trials: tuple[int, ...],
    repeats: int,
    contrast: str | None,
    as_json: bool,
    **settings: Any,
) -> None:
    """How many participants and trials tell the families apart, or show a contrast."""
    from jaxcomp import experiments

    study = experiments.simulate(experiment, progress=None, **options.read_design(settings))
    table = experiments.power(
        study,
        participants,
        trials or None,
        repeats=repeats,
        seed=settings["seed"],
        progress=None,
        contrast=contrast,
    ).reset_index()
    if as_json:
        click.echo(table.to_json(orient="records"))
    else:
        event = f"contrast {contrast} is positive" if contrast else "the generating family wins"
        click.echo(
            f"The share of {repeats} simulated studies in which {event}, "
            f"with its 95% interval above zero:\n{table.to_string(index=False)}"
        )


def _series(path: Path) -> Any:
    from jaxcomp import read
    from jaxcomp.experiments import Stimuli

    data = read(path)
    if np.ndim(data.x) > np.ndim(data.y):
        raise ValueError(f"{path} has several inputs. Experiment 2b takes series with one x.")
    for note in data.notes:
        click.echo(note, err=True)
    names = [f"{path.stem} {name}" for name in data.labels.ids] if data.labels.ids else [path.stem]
    # Through the tidy form, which sorts the points and closes the gaps of missing ones.
    return Stimuli.from_frame(Stimuli.from_arrays(data.x, data.y, names).to_frame())
