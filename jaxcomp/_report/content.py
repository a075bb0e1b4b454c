"""What the report says of each series: sentences, tables and pictures."""

import base64
import dataclasses
import math
import os
from collections.abc import Callable
from importlib import metadata
from typing import Any

import numpy as np

from jaxcomp import _backtest, _drawing, _forecast, plot
from jaxcomp._answers import Answers
from jaxcomp._atomic import write_atomically
from jaxcomp._backtest import Backtest
from jaxcomp._explain import ranking
from jaxcomp._explain.model import Model, observed
from jaxcomp._explain.terms import factors_of
from jaxcomp._labels import Labels, number
from jaxcomp._report.page import fill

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
    result: Answers,
    horizon: int | None,
    level: float,
    folds: int,
    progress: bool | None,
) -> None:
    fits, batched, labels = result._parts
    horizon = _forecast.default_horizon(fits.n) if horizon is None else horizon
    _forecast.check_request(horizon, 1, (), 0)
    rows = np.flatnonzero(fits.weights.any(1))[:DETAILED]
    if not len(rows):
        raise ValueError("Nothing could be fitted, so there is nothing to report.")
    shown = result if len(rows) == len(fits) else result._rows(rows)
    # A backtest takes at most half of a series, and as many folds as there is room for.
    longest = int(fits.n[rows].max())
    room = longest - max(longest // 2, _backtest.MIN_POINTS)
    test, step = None, min(horizon, room)
    if folds and step > 0 and fits.columns == 1:
        test = shown.backtest(step, min(folds, room // step), level=level, progress=progress)
    series = []
    for i, row in enumerate(rows):
        one = result._rows(row) if batched else result
        name = ranking.names(fits, labels)[row] if batched else labels.y
        own = test.of_series((shown.ids or range(len(rows)))[i]) if test and batched else test
        checks = one.check(level)
        sections = [*_answers(one, horizon, level), _checks(one, level), *_test(one, own)]
        series.append(
            {
                "row": row,
                "name": name,
                "extent": _extent(one),
                "warnings": checks.warnings,
                "description": one.describe().splitlines(),
                "sections": [*sections, *_candidates(one, horizon, level)],
            }
        )
    page = fill(
        "report.html",
        title=f"{len(fits):,} series" if batched else labels.y,
        batch=batched and (ranking.BATCH_HEADINGS, ranking.batch_rows(fits, labels, _ROWS)),
        count=len(fits),
        series=series,
        settings=fits.settings,
        version=metadata.version("jaxcomp"),
    )
    write_atomically(path, page.encode(errors="replace"))


def _picture(draw: Callable[..., Any], *arguments: Any, **options: Any) -> str:
    figure = _drawing.blank(kind=_drawing.Sheet)
    draw(*arguments, **options, ax=figure.add_subplot())
    return "data:image/svg+xml;base64," + base64.b64encode(_drawing.render(figure, "svg")).decode()


def _extent(one: Answers) -> str:
    fits, _, labels = one._parts
    x, count = observed(fits, 0)[0], f"{fits.n[0]:,} point{'s' * int(fits.n[0] > 1)}"
    if fits.columns > 1:
        return f"{count}, against {', '.join(labels.x)}."
    scale = ", fitted on a log scale" if labels.log else ""
    return f"{count}, from {labels.place(x[0, 0])} to {labels.place(x[-1, 0])}{scale}."


def _answers(one: Answers, horizon: int, level: float) -> list[Section]:
    fits, _, labels = one._parts
    if fits.columns > 1:
        return []
    table = one.forecast(horizon, level=level)[:_ROWS]
    x = _forecast.future(fits, labels, horizon)[0, :_ROWS, 0]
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
        _picture(plot.forecast, one, horizon, level=level),
        ((labels.x[0], "mean", "lower", "upper"), rows),
        f"The forecast's {len(rows):,} values",
    )
    added = f"Added to the mean of {labels.fitted}, {number(fits.mean[0])}, these"
    text = f"{added if fits.mean[0] else 'These'} parts make up the best candidate's fit."
    return [forecast, Section("Parts", [text], _picture(plot.parts, one, horizon, level=level))]


def _checks(one: Answers, level: float) -> Section:
    checks = one.check(level)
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
    return Section("Checks", lines, _picture(plot.residuals, one, level=level))


def _test(one: Answers, test: Backtest | None) -> list[Section]:
    if test is None or test.table.empty:
        return []
    text = "The whole search was repeated at each origin, without the points that follow it."
    return [Section("Backtest", [str(test), text], _picture(plot.backtest, one, test))]


def _candidates(one: Answers, horizon: int, level: float) -> list[Section]:
    fits, _, labels = one._parts
    table = ranking.HEADINGS, ranking.single_rows(fits, 0, labels)
    text = ranking.evidence(fits, 0) + ranking.weighting(fits)
    sections = [Section("Ranking", text, _picture(plot.ranking, one), table, "All candidates")]
    if fits.columns == 1:
        ahead = max(horizon, 3 * _forecast.default_horizon(fits.n))
        text = [f"How each candidate continues the series for {ahead} steps, best first."]
        sections.append(
            Section("Completions", text, _picture(plot.completions, one, ahead, level=level))
        )
    if fits.paths:
        text = ["The trees that led the search to the winner."]
        sections.append(
            Section("Path", text, table=(ranking.PATH_HEADINGS, ranking.path_rows(fits)))
        )
    unit = f" x is measured in {labels.unit}s" if labels.unit else ""
    unit += f" from {labels.place(0)}." if "x_origin" in labels.to_dict() else "." * bool(unit)
    values = ("term", "parameter", "value"), _parameters(Model.of(fits, 0), labels)
    return [*sections, Section("Parameters", [f"Of the best candidate.{unit}"], table=values)]


def _parameters(model: Model, labels: Labels) -> list[tuple[str, ...]]:
    rows: list[tuple[str, ...]] = []
    terms = factors_of(model.tree, model.params)
    for factors, variance in zip(terms, model.params.variances, strict=True):
        rows.append(("*".join(str(leaf) for leaf, _ in factors), "variance", f"{variance:.5g}"))
        for leaf, values in factors:
            for name, value in values.items():
                rows.append(("", f"{leaf} {name}", ", ".join(f"{v:.6g}" for v in np.ravel(value))))
    return [*rows, ("noise", "variance", f"{model.params.noise_variance:.5g}")]
