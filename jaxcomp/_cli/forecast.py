"""`jaxcomp forecast`: what comes next, as CSV."""

from pathlib import Path
from typing import Any

import click
import numpy as np
from click.core import ParameterSource

from jaxcomp import _api
from jaxcomp._analysis import driven
from jaxcomp._analysis.backtest import check_room
from jaxcomp._analysis.forecast import (
    check_level,
    check_one_column,
    check_request,
    default_horizon,
    future,
    planned_horizon,
)
from jaxcomp._cli import discover, ending, outputs, source
from jaxcomp._kernels.base import COMPOSITIONS
from jaxcomp._records.fits import Fits
from jaxcomp._result import Result, load
from jaxcomp._support.text import as_text_cell

_OPEN = ("kernels", "max_depth", "time_budget")
_SAVED = (*_OPEN, "compositions", *outputs.SETTINGS)


@click.command()
@source.options
@click.option(
    "--horizon",
    type=int,
    help="Steps ahead. By default a tenth of the series, or as far as covariates go.",
)
@click.option("--level", default=0.95, show_default=True, help="Of the intervals: 0.8, or 80.")
@click.option("--quantiles", metavar="LIST", help="Add a column for each, as in 0.1,0.5,0.9.")
@click.option("--samples", default=0, metavar="N", help="Add a column for each of N sample paths.")
@click.option(
    "--backtest",
    type=click.IntRange(0),
    metavar="FOLDS",
    help="Score forecasts from this many earlier origins. A report has 3 unless this is 0.",
)
@click.option("--compositions", is_flag=True, help="Use the paper's 13, not the open search.")
@click.option(
    "--load",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Start from a saved result. FILE, if given, holds new points to add to it.",
)
@discover.options
@outputs.options
def forecast(**given: Any) -> None:
    """Forecast the series in FILE, as CSV headed x,mean,lower,upper.

    FILE is CSV, TSV, aligned text, xlsx, Parquet or npy, or - for standard input. A batch has id
    as its first column. The description and any warnings go to standard error.
    """
    outputs.check(given)
    horizon, level = given["horizon"], check_level(given["level"])
    try:
        quantiles = [float(q) for q in given["quantiles"].split(",")] if given["quantiles"] else []
    except ValueError:
        raise ValueError("--quantiles takes numbers with commas, as in 0.1,0.5,0.9.") from None
    check_request(1 if horizon is None else horizon, 1, quantiles, given["samples"])
    result = outputs.fitted(_fit(given))
    outputs.save(result, given)
    fits, batched = result._fits, result._fits.batched
    horizon = _horizon(fits, given)
    table = result.forecast(
        horizon, level=level, quantiles=quantiles, samples=given["samples"], seed=given["seed"]
    )
    if batched:
        table["id"] = table["id"].astype(str).map(as_text_cell)
    if table["x"].dtype.kind == "f":
        table["x"] = table["x"].map("{:.15g}".format)
    click.echo(table.to_csv(index=False, float_format="%.10g", lineterminator="\n"), nl=False)
    if not batched:
        for sentence in result.describe().splitlines():
            source.note(sentence)
    outputs.warn_of_misfits(result, level)
    if (folds := given["backtest"]) and not ending.interrupted():
        test = result.backtest(horizon, folds, level=level, progress=given["progress"])
        source.note("The backtest was cut short." if ending.interrupted() else str(test))
    outputs.write(result, given | {"horizon": horizon})


def _horizon(fits: Fits, given: dict[str, Any]) -> int:
    return given["horizon"] or planned_horizon(fits) or default_horizon(fits.n)


def _fit(given: dict[str, Any]) -> Result:
    if given["load"]:
        origin = click.get_current_context().get_parameter_source
        if fixed := [name for name in _SAVED if origin(name) == ParameterSource.COMMANDLINE]:
            flag = fixed[0].replace("_", "-").replace("periods", "period")
            raise click.UsageError(f"A loaded result keeps its own settings. Leave out --{flag}.")
        result = load(given["load"])
        if given["file"] or given["example"]:
            return result.update(
                source.dataset(given, result._fits.labels), progress=given["progress"]
            )
        return result
    data = source.dataset(given)
    check_one_column(len(data.labels.x))
    if data.covariates is not None:
        blank = driven.unfitted(data)
        driven.required_at(blank, future(blank, _horizon(blank, given)))
    if given["backtest"]:
        counts = np.atleast_1d((~np.isnan(data.y)).sum(-1))
        horizon = given["horizon"] or default_horizon(counts)
        check_room(counts, horizon, given["backtest"])
    if not given["compositions"]:
        return discover.run(data, given)
    if any(given[name] is not None for name in _OPEN):
        raise click.UsageError("--kernels, --max-depth and --time-budget are for the open search.")
    settings = outputs.fit_settings(given)
    criterion = given["criterion"] or ("evidence" if settings["prior"] else "bic")
    return _api.search(data, None, COMPOSITIONS, criterion=criterion, **settings)
