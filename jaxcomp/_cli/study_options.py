"""Options that the commands on experiments share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from jaxcomp import Prior
from jaxcomp._grammar.bias import split_list

EXPERIMENTS = ("1a", "1b", "2a", "2b", "3", "4", "5", "6", "7", "8")
DESIGNS = (*EXPERIMENTS, "active", "bandit", "diagnostic")
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)

Command = Callable[..., None]

as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
seed = click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
memory_noise = click.option(
    "--memory-noise",
    default=0.05,
    show_default=True,
    help="The floor of the observers' noise, as a share of the stimuli's standard deviation.",
)
prior = click.option(
    "--prior",
    type=(str, float, float),
    multiple=True,
    metavar="NAME LOW HIGH",
    help="Change a range of the stimulus prior, as in --prior period 0.1 0.2.",
)


def out(help: str) -> Callable[[Command], Command]:
    folder = click.Path(file_okay=False, writable=True, path_type=Path)
    return click.option("--out", type=folder, metavar="FOLDER", help=help)


def observers(command: Command) -> Command:
    """The options that say what observers are like."""
    for option in (
        click.option(
            "--family",
            "families",
            type=(str, str),
            multiple=True,
            metavar="NAME KERNELS",
            help='One more family of observers, as in --family rough "MAT12,LIN+MAT12".',
        ),
        click.option(
            "--inference",
            type=click.Choice(["auto", "bayes", "ml"], False),
            default="auto",
            show_default=True,
            help="Average over a prior, or take the paper's best fit. auto averages for few dots.",
        ),
        click.option(
            "--storage-noise",
            type=float,
            help="Added to a remembered display, in the unit of --memory-noise: 1 in 7, 2 in 8.",
        ),
        click.option(
            "--carry-over/--no-carry-over",
            default=True,
            help="Whether choosers take their beliefs into the next round. By default they do.",
        ),
        memory_noise,
    ):
        command = option(command)
    return command


def design(command: Command) -> Command:
    """The options of `experiments.simulate` that shape a design and its responses."""
    for option in (
        seed,
        click.option("--quick", is_flag=True, help="Small sizes, to try things out."),
        prior,
        click.option("--standardise", is_flag=True, help="Give each of those mean 0 and sd 1."),
        click.option("--stimuli", type=FILE, help="Your own functions: stimulus, x, y and kind."),
        click.option(
            "--population",
            type=FILE,
            help="A JSON list of the arguments of Priors, which participants hold in turn.",
        ),
        observers,
        click.option("--noise", type=float, help="Response noise. The summary states its unit."),
    ):
        command = option(command)
    return command


def read_design(settings: dict[str, Any]) -> dict[str, Any]:
    """Those options as arguments."""
    stimuli = settings["stimuli"] and read_stimuli(settings["stimuli"])
    if settings.pop("standardise") and stimuli:
        stimuli = stimuli.standardised()
    read = {"stimuli": stimuli, "prior": read_prior(settings["prior"])}
    read["population"] = read_population(settings["population"])
    return settings | read | {"families": read_families(settings["families"])}


def read_families(families: tuple[tuple[str, str], ...]) -> dict[str, Any]:
    return {name.lower(): split_list(kernels) for name, kernels in families}


def read_stimuli(path: Path, **layout: Any) -> Any:
    from jaxcomp.experiments import Stimuli

    return Stimuli.load(path, **layout)


def read_prior(ranges: tuple[tuple[str, float, float], ...]) -> dict[str, tuple[float, float]]:
    return {name: (low, high) for name, low, high in ranges}


def read_population(path: Path | None) -> list[Prior]:
    from jaxcomp.experiments._tables import read_json

    try:
        return [Prior(**arguments) for arguments in read_json(path)] if path else []
    except (TypeError, AttributeError) as error:
        example = '[{"leaves": {"PER": 0.1}}, {"parameters": {"period": [2, 3]}}]'
        raise ValueError(f"{path} is no list of priors ({error}). Write {example}.") from None
