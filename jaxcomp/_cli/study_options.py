"""Options that the commands on experiments share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

EXPERIMENTS = ("1a", "1b", "2a", "2b", "3", "4", "5", "6", "7", "8")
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


def design(command: Command) -> Command:
    """The options of `experiments.simulate` that shape a design and its responses."""
    for option in (
        seed,
        click.option("--quick", is_flag=True, help="Small sizes, to try things out."),
        prior,
        click.option("--stimuli", type=FILE, help="Your own functions: stimulus, x, y and kind."),
        memory_noise,
        click.option("--noise", type=float, help="Response noise. The summary states its unit."),
    ):
        command = option(command)
    return command


def read_design(settings: dict[str, Any]) -> dict[str, Any]:
    """Those options as arguments."""
    stimuli = settings["stimuli"] and read_stimuli(settings["stimuli"])
    return settings | {"stimuli": stimuli, "prior": read_prior(settings["prior"])}


def read_stimuli(path: Path, **layout: Any) -> Any:
    from jaxcomp.experiments import Stimuli
    from jaxcomp.experiments._tables import read_table

    return Stimuli.from_frame(read_table(path, **layout))


def read_prior(ranges: tuple[tuple[str, float, float], ...]) -> Any:
    from jaxcomp.experiments import Prior

    names = vars(Prior())
    if unknown := [name for name, _, _ in ranges if name not in names]:
        raise ValueError(f"The prior has no {unknown[0]!r}. Choose from {', '.join(names)}.")
    return Prior(**{name: (low, high) for name, low, high in ranges})
