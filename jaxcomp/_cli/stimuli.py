"""`jaxcomp stimuli` and `jaxcomp recover`: functions drawn from the stimulus prior."""

import json
from pathlib import Path
from typing import Any

import click
import numpy as np

import jaxcomp as jc
from jaxcomp._cli import study_options as options
from jaxcomp._support.files import refuse_to_replace, replacing_own

_points = click.option(
    "--points", type=click.IntRange(4, 1000), default=100, show_default=True, help="On x = 0 to 10."
)
_IMAGE = click.Path(dir_okay=False, writable=True, path_type=Path)


def _kernels(text: str) -> tuple[Any, ...]:
    families = {"compositional": jc.COMPOSITIONS, "spectral": jc.SPECTRAL_MIXTURES}
    return families.get(text.lower()) or tuple(map(jc.parse, text.split(",")))


@click.command()
@click.argument("source")
@click.argument("files", nargs=-1, required=True, type=_IMAGE)
@click.option("--count", type=click.IntRange(1, 10_000), default=20, show_default=True)
@_points
@options.prior
@options.seed
def stimuli(
    source: str, files: tuple[Path, ...], count: int, points: int, prior: Any, seed: int
) -> None:
    """Draw functions for an experiment, and write them to FILES (.csv, .json, .png, .svg, .pdf).

    SOURCE is `matched` (COUNT of each kind), `compositional`, `spectral`, or kernels such as
    "LIN+PER,SM(2)".
    """
    from jaxcomp import experiments

    refuse_to_replace(files)
    x, prior = np.linspace(0, 10, points), options.read_prior(prior)
    if source.lower() == "matched":
        drawn = experiments.matched_set(x, count, prior=prior, seed=seed)
    else:
        drawn = experiments.draw(_kernels(source), x, count, prior, seed=seed)
    click.echo(drawn.balance().round(3).to_string(), err=True)
    for path in files:
        with replacing_own(path):
            drawn.save(path)
        click.echo(f"Wrote {len(drawn)} functions to {path}.", err=True)


@click.command()
@click.argument("kernels", default="compositional")
@click.option("--draws", default=20, show_default=True, help="Functions from each kernel.")
@click.option("--noise", default=0.1, show_default=True, help="Beside a function's size of 1.")
@_points
@options.prior
@options.seed
@click.option("--plot", type=_IMAGE, help="Draw the matrix, as .png, .svg or .pdf.")
@options.as_json
def recover(
    kernels: str, points: int, prior: Any, plot: Path | None, as_json: bool, **settings: Any
) -> None:
    """Which structures BIC tells apart: a confusion matrix on simulated functions.

    KERNELS is `compositional` (the 13), `spectral`, or a list such as "PER,RBF*PER,SM(2)".
    """
    from jaxcomp import experiments

    x, prior = np.linspace(0, 10, points), options.read_prior(prior)
    found = experiments.recover_structures(
        _kernels(kernels), x, prior=prior, progress=None, **settings
    )
    reached = float((found.draws["surplus"] >= 0).mean())
    if as_json:
        confusion, draws = found.confusion.to_dict("index"), found.draws.to_dict("records")
        content = {"accuracy": found.accuracy, "reached": reached, "confusion": confusion}
        click.echo(json.dumps(content | {"draws": draws}))
    else:
        percent = (100 * found.confusion).round().astype(int)
        percent.index = [f"{name} {i:2}" for i, name in enumerate(percent.index, 1)]
        percent.index = percent.index.str.rjust(percent.index.str.len().max())
        percent.columns = range(1, len(percent) + 1)
        click.echo(
            f"Percent of each row's simulated functions won by each column:\n{percent.to_string()}"
            f"\n\nThe generating kernel won {found.accuracy:.1%} of {len(found.draws)} draws.\n"
            f"Its fit reached the likelihood of the generating parameters in {reached:.1%}."
        )
    if plot:
        found.plot().savefig(plot)
