"""`jaxcomp discover`: search the open grammar on a file's series."""

from typing import Any

import click

from jaxcomp import _api
from jaxcomp._cli import outputs, source
from jaxcomp._data.labels import Dataset
from jaxcomp._present import ranking
from jaxcomp._result import Result
from jaxcomp._support.text import printable

_SHOWN = 10

options = source.stacked(
    click.option("--kernels", metavar="NAMES", help="The base kernels, as in LIN,RBF,PER."),
    click.option("--max-depth", type=int, help="The most base kernels in a tree."),
    click.option(
        "--time-budget", type=float, metavar="SECONDS", help="Then end with the best so far."
    ),
    click.option(
        "--criterion", type=click.Choice(["evidence", "bic"]), help="By default, evidence."
    ),
    click.option("--prior/--no-prior", default=True, help="Fit under weak priors (default)."),
)


def run(data: Dataset, given: dict[str, Any]) -> Result:
    own = {name: given[name] for name in ("kernels", "max_depth", "time_budget", "criterion")}
    return _api.discover(data, **own, **outputs.fit_settings(given))


@click.command()
@source.options
@options
@outputs.as_json
@outputs.options
def discover(**given: Any) -> None:
    """Search trees of any shape for the structure of FILE.

    FILE is CSV, TSV, aligned text, xlsx, Parquet or npy, or - for standard input. Ctrl-C ends the
    search with the best so far.
    """
    outputs.check(given)
    result = outputs.fitted(run(source.dataset(given), given))
    outputs.save(result, given)
    fits = result._fits
    if fits.batched or given["as_json"]:
        outputs.show(result, given["as_json"])
    else:
        rows = ranking.single_rows(fits)[:_SHOWN]
        blocks = [
            ranking.table(ranking.PATH_HEADINGS, ranking.path_rows(fits)),
            "\n".join(
                [
                    ranking.table(ranking.headings(fits), rows),
                    *ranking.weighting(fits),
                    *ranking.evidence(fits),
                ]
            ),
            "\n".join(map(printable, result.describe().splitlines())),
        ]
        click.echo("\n\n".join(filter(None, blocks)))
    outputs.warn_of_misfits(result)
    outputs.write(result, given)
