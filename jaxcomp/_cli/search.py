"""`jaxcomp search`: rank a list of kernels on a file's series."""

from typing import Any

import click

from jaxcomp import _api
from jaxcomp._cli import outputs, source
from jaxcomp._grammar.bias import split_list
from jaxcomp._kernels.base import COMPOSITIONS


@click.command()
@source.options
@click.option(
    "--candidates",
    metavar="TREES",
    help="Trees with commas between them, as in 'LIN+PER,RBF', or 'compositions' for the 13.",
)
@click.option(
    "--criterion",
    type=click.Choice(["evidence", "bic", "lml"]),
    default="evidence",
    show_default=True,
)
@click.option("--prior", is_flag=True, help="Fit under weak priors, not by likelihood alone.")
@outputs.as_json
@outputs.options
def search(candidates: str | None, criterion: str, **given: Any) -> None:
    """Rank the 13 compositions and six spectral mixtures on FILE.

    FILE is CSV, TSV, aligned text, xlsx, Parquet or npy, or - for standard input.
    """
    outputs.check(given)
    trees: Any = candidates and (
        COMPOSITIONS if candidates.lower() == "compositions" else split_list(candidates)
    )
    data, settings = source.dataset(given), outputs.fit_settings(given)
    result = outputs.fitted(_api.search(data, None, trees, criterion=criterion, **settings))
    outputs.save(result, given)
    outputs.show(result, given["as_json"])
    outputs.write(result, given)
