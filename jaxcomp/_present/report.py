"""What the report says of each series: sentences, tables and pictures."""

import base64
import dataclasses
import math
import os
from collections.abc import Callable
from importlib import metadata

import numpy as np

from jaxcomp._analysis.backtest import MIN_POINTS, Backtest
from jaxcomp._analysis.checks import Checks, check
from jaxcomp._analysis.fitted import Fitted
from jaxcomp._analysis.forecast import check_request, default_horizon, forecast_table, future
from jaxcomp._analysis.terms import factors_of
from jaxcomp._present import drawing, figures, ranking, words
from jaxcomp._present.page import fill
from jaxcomp._records.fits import Fits
from jaxcomp._support.files import write_atomically
from jaxcomp._support.text import number

DETAILED = 10  # Series of a batch that get sections of their own.
_ROWS = 1000  # Of any table.


@dataclasses.dataclass
class Section:
    title: str
    text: list[str]
    picture: str = ""  # a data URL
    table: tuple[tuple[str, ...], list[tuple[str, ...]]] | None = None
    caption: str = ""  # A table with one is folded away under it.


def write_report(
    path: str | os.PathLike[str],
    fits: Fits,
    horizon: int | None,
    level: float,
    folds: int,
    backtest: Callable[[Fits, int, int], Backtest],
) -> None:
    """`backtest` takes some of the series, a horizon and a number of folds."""
    batched, labels = fits.batched, fits.labels
    horizon = default_horizon(fits.n) if horizon is None else horizon
    check_request(horizon, 1, (), 0)
    rows = np.flatnonzero(fits.weights.any(1))[:DETAILED]
    if not len(rows):
        raise ValueError("Nothing could be fitted, so there is nothing to report.")
    shown = fits if len(rows) == len(fits) else fits.rows(rows)
    # A backtest takes at most half of a series, and as many folds as there is room for.
    longest = int(fits.n[rows].max())
    room = longest - max(longest // 2, MIN_POINTS)
    test, step = None, min(horizon, room)
    if folds and step > 0 and fits.columns == 1:
        test = backtest(shown, step, min(folds, room // step))
    series = []
    for i, row in enumerate(rows):
        one = fits.rows(row)
        name = fits.names[row] if batched else labels.y
        own = (
            test.of_series((shown.labels.ids or range(len(rows)))[i]) if test and batched else test
        )
        checks = check(Fitted.of(one), one.fitted_labels, level)
        sections = [*_answers(one, horizon, level), _checks(one, checks), *_test(one, own)]
        series.append(
            {
                "row": row,
                "name": name,
                "extent": _extent(one),
                "warnings": checks.warnings,
                "description": words.describe(one),
                "sections": [*sections, *_candidates(one, horizon, level)],
            }
        )
    page = fill(
        "report.html",
        title=f"{len(fits):,} series" if batched else labels.y,
        batch=batched and (ranking.BATCH_HEADINGS, ranking.batch_rows(fits, _ROWS)),
        count=len(fits),
        series=series,
        settings=fits.settings,
        version=metadata.version("jaxcomp"),
    )
    write_atomically(path, page.encode(errors="replace"))


def _picture(draw: Callable[..., object], *arguments: object) -> str:
    figure = drawing.blank(kind=drawing.Sheet)
    draw(*arguments, figure.add_subplot())
    return "data:image/svg+xml;base64," + base64.b64encode(drawing.render(figure, "svg")).decode()


def _extent(fits: Fits) -> str:
    labels = fits.fitted_labels
    x, count = fits.observed(0)[0], f"{fits.n[0]:,} point{'s' * int(fits.n[0] > 1)}"
    if fits.columns > 1:
        return f"{count}, against {', '.join(labels.x)}."
    scale = ", fitted on a log scale" if labels.log else ""
    return f"{count}, from {labels.place(x[0, 0])} to {labels.place(x[-1, 0])}{scale}."


def _answers(fits: Fits, horizon: int, level: float) -> list[Section]:
    labels = fits.labels
    if fits.columns > 1:
        return []
    ahead = future(fits, horizon)[:, :_ROWS]
    table, x = forecast_table(fits, ahead, level), ahead[0, :, 0]
    # Enough decimals to show the narrowest interval to two digits.
    width = float(np.nanmin(table["upper"] - table["lower"]))
    digits = 1 - math.floor(math.log10(width)) if 0 < width < math.inf else 0
    style = f"{{:,.{max(digits, 0)}f}}" if -9 < digits < 9 else "{:.6g}"
    values = table[["mean", "lower", "upper"]].to_numpy()
    rows = [(labels.place(at), *map(style.format, row)) for at, row in zip(x, values, strict=True)]
    mean, lower, upper = rows[-1][1:]
    forecast = Section(
        "Forecast",
        [
            f"At {rows[-1][0]} the forecast is {mean}, with a {100 * level:g}% interval from "
            f"{lower} to {upper}. It averages over the candidates by weight."
        ],
        _picture(figures.forecast, fits, horizon, level),
        ((labels.x[0], "mean", "lower", "upper"), rows),
        f"The forecast's {len(rows):,} values",
    )
    centre = number(Fitted.of(fits).centre())
    added = f"Added to the mean of {fits.fitted_labels.fitted}, {centre}, these"
    text = f"{added if fits.mean[0] else 'These'} parts make up the best candidate's fit."
    return [forecast, Section("Parts", [text], _picture(figures.parts, fits, horizon, level))]


def _checks(fits: Fits, checks: Checks) -> Section:
    level = checks.level
    text = f"Each point was predicted from all the others. The {100 * level:g}% intervals cover "
    text += f"{checks.coverage:.0%} of them"
    if math.isfinite(checks.r_squared):
        explained = ranking.percent(max(checks.r_squared, 0))
        text += f", and the predictions explain {explained} of the variance"
    lines = [text + "."]
    if math.isfinite(checks.p_value):
        p_value = f"= {checks.p_value:.2g}" if checks.p_value >= 0.001 else "< 0.001"
        lines.append(
            f"Errors one step ahead should be uncorrelated, and mostly within the band (Ljung–Box "
            f"p {p_value}). Leave-one-out residuals are correlated even under a true model."
        )
    return Section("Checks", lines, _picture(figures.residuals, fits, level))


def _test(fits: Fits, test: Backtest | None) -> list[Section]:
    if test is None or test.table.empty:
        return []
    text = "The whole search was repeated at each origin, without the points that follow it."
    return [Section("Backtest", [str(test), text], _picture(figures.backtest, fits, test))]


def _candidates(fits: Fits, horizon: int, level: float) -> list[Section]:
    labels = fits.labels
    table = ranking.HEADINGS, ranking.single_rows(fits)
    text = ranking.evidence(fits) + ranking.weighting(fits)
    sections = [Section("Ranking", text, _picture(figures.ranking, fits), table, "All candidates")]
    if fits.columns == 1:
        ahead = max(horizon, 3 * default_horizon(fits.n))
        text = [f"How each candidate continues the series for {ahead} steps, best first."]
        sections.append(
            Section("Completions", text, _picture(figures.completions, fits, ahead, level))
        )
    if fits.paths:
        text = ["The trees that led the search to the winner."]
        sections.append(
            Section("Path", text, table=(ranking.PATH_HEADINGS, ranking.path_rows(fits)))
        )
    unit = f" x is measured in {labels.unit}s" if labels.unit else ""
    unit += f" from {labels.place(0)}." if "x_origin" in labels.to_dict() else "." * bool(unit)
    values = ("term", "parameter", "value"), _parameters(Fitted.of(fits))
    return [*sections, Section("Parameters", [f"Of the best candidate.{unit}"], table=values)]


def _parameters(fitted: Fitted) -> list[tuple[str, ...]]:
    rows: list[tuple[str, ...]] = []
    terms = factors_of(fitted.tree, fitted.params)
    for factors, variance in zip(terms, fitted.params.variances, strict=True):
        rows.append(("*".join(str(leaf) for leaf, _ in factors), "variance", f"{variance:.5g}"))
        for leaf, values in factors:
            for name, value in values.items():
                rows.append(("", f"{leaf} {name}", ", ".join(f"{v:.6g}" for v in np.ravel(value))))
    return [*rows, ("noise", "variance", f"{fitted.params.noise_variance:.5g}")]
