"""What the report says of each series: sentences, tables and pictures."""

import base64
import dataclasses
import math
import os
from collections.abc import Callable
from importlib import metadata

import numpy as np

from jaxcomp._analysis import forecast
from jaxcomp._analysis.backtest import MIN_POINTS, Backtest
from jaxcomp._analysis.changes import changes
from jaxcomp._analysis.checks import Checks, check
from jaxcomp._analysis.fitted import Fitted
from jaxcomp._analysis.shape import profiles
from jaxcomp._analysis.terms import factors_of
from jaxcomp._present import drawing, figures, findings, overview, ranking, words
from jaxcomp._present.page import fill, script
from jaxcomp._records.fits import Fits
from jaxcomp._support.files import write_atomically
from jaxcomp._support.phrases import to_digits
from jaxcomp._support.text import number

DETAILED = 10  # Series of a batch that get sections of their own.
_POOR = 0.15  # By so much a backtest may fall short in coverage, or exceed a naive error.
_ROWS = 1000  # Of any table.
_WIDE, _NARROW = 9.0, 4.2  # Inches. A picture that has the second form shows it on a phone.


@dataclasses.dataclass
class Section:
    title: str
    text: list[str]
    pictures: tuple[str, ...] = ()  # data URLs of one picture: wide, and perhaps narrow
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
    if horizon is not None:
        forecast.check_request(horizon, 1, (), 0)
    if not fits.weights.any():
        raise ValueError("Nothing could be fitted, so there is nothing to report.")
    listed = overview.overview(fits, _ROWS, level) if batched else {0: ()}
    fitted = dict.fromkeys([*listed, *np.flatnonzero(fits.weights.any(1))[:DETAILED].tolist()])
    detailed = [row for row in fitted if fits.weights[row].any()][:DETAILED]
    rows = np.sort(detailed)
    shown = fits if len(rows) == len(fits) else fits.rows(rows)
    horizon = forecast.usual_horizon(shown if fits.driven else fits) if horizon is None else horizon
    # A backtest takes at most half of a series, and as many folds as there is room for.
    longest = int(fits.n[rows].max())
    room = longest - max(longest // 2, MIN_POINTS)
    test, step = None, min(horizon or forecast.default_horizon(fits.n), room)
    if folds and step > 0 and fits.columns == 1:
        test = backtest(shown, step, min(folds, room // step))
    series, ids = [], shown.labels.ids or range(len(rows))
    for row in detailed:
        one = fits.rows(row)
        own = test.of_series(ids[rows.searchsorted(row)]) if test and batched else test
        checks = check(Fitted.of(one), one.fitted_labels, level)
        sections = [*_forecast(one, horizon, level), *_findings(one), *_test(one, own)]
        series.append(
            {
                "row": row,
                "name": fits.names[row] if batched else labels.y,
                "extent": _extent(one),
                "warnings": [*_doubts(own), *ranking.cut_short(one), *checks.warnings],
                "findings": [s for s in words.describe(one) if s not in ranking.cut_short(one)],
                "sections": sections,
                "method": [_checks(one, checks), *_candidates(one, horizon, level)],
            }
        )
    page = fill(
        "report.html",
        title=f"{len(fits):,} series" if batched else labels.y,
        batch=batched and (overview.HEADINGS, list(listed.values())),
        links=[f"#series-{row}" * (row in detailed) for row in listed],
        notes=ranking.cut_short(fits) * batched,
        script=script("sort.js"),
        level=level,
        count=len(fits),
        series=series,
        settings=fits.settings,
        version=metadata.version("jaxcomp"),
    )
    write_atomically(path, page.encode(errors="replace"))


def _pictures(
    draw: Callable[..., object], *arguments: object, narrow: bool = True
) -> tuple[str, ...]:
    figure, found = drawing.blank(kind=drawing.Sheet), []
    draw(*arguments, figure.add_subplot())
    for width in (_WIDE, _NARROW)[: 1 + narrow]:
        figure.set_figwidth(width)
        found.append(base64.b64encode(drawing.render(figure, "svg")).decode())
    return tuple(f"data:image/svg+xml;base64,{content}" for content in found)


def _extent(fits: Fits) -> str:
    labels = fits.fitted_labels
    x, count = fits.observed(0)[0], f"{fits.n[0]:,} point{'s' * int(fits.n[0] > 1)}"
    if fits.columns > 1:
        return f"{count}, against {', '.join(labels.x)}."
    scale = ", fitted on a log scale" if labels.log else ""
    return f"{count}, from {labels.place(x[0, 0])} to {labels.place(x[-1, 0])}{scale}."


def _forecast(fits: Fits, horizon: int, level: float) -> list[Section]:
    labels = fits.labels
    if fits.columns > 1:
        return []
    picture = _pictures(figures.forecast, fits, horizon, level)
    if not horizon:
        text = "A forecast needs the drivers' future values: add rows that have those and no "
        return [Section("Fit", [f"{text}{labels.y}."], picture)]
    ahead = forecast.future(fits, horizon)[:, :_ROWS]
    table, x = forecast.forecast_table(fits, ahead, level), ahead[0, :, 0]
    # Enough decimals to show the narrowest interval to two digits.
    width = float(np.nanmin(table["upper"] - table["lower"]))
    digits = 1 - math.floor(math.log10(width)) if 0 < width < math.inf else 0
    style = f"{{:,.{max(digits, 0)}f}}" if -20 < digits < 9 else "{:.6g}"
    values = table[["mean", "lower", "upper"]].to_numpy()
    values = values.round(digits) if digits < 0 else values
    rows = [(labels.place(at), *map(style.format, row)) for at, row in zip(x, values, strict=True)]
    lines = [
        f"For {at} the forecast is {mean}, with a {100 * level:g}% interval of {lower} to {upper}."
        for at, mean, lower, upper in dict.fromkeys([rows[0], rows[-1]])
    ]
    lines += ["It takes the drivers' future values as given."] * fits.driven
    headed = (labels.x[0], "mean", "lower", "upper"), rows
    caption = f"The forecast's {len(rows):,} values"
    return [Section("Forecast", [" ".join(lines)], picture, headed, caption)]


def _findings(fits: Fits) -> list[Section]:
    """The cycles, the drivers, the changes and the odd points, where there are any."""
    if fits.columns > 1:
        return []
    sections, changed = [], changes(fits)
    if cycles := profiles(fits):
        text = [words.of_cycle(fits, cycle) for cycle in cycles]
        text.append("Each picture shows the latest turn of a cycle, with its 95% band.")
        sections.append(Section("Cycles", text, _pictures(findings.cycles, fits)))
    if fits.driven:
        text = words.of_effects(fits)
        text.append("Each is with the others held fixed. It need not be cause and effect.")
        sections.append(Section("Drivers", text, _pictures(findings.effects, fits)))
    picture = _pictures(findings.changes, fits) if changed or fits.odd.any() else ()
    if changed:
        sections.append(Section("Changes", [words.of_change(fits, c) for c in changed], picture))
    if len(odd := np.flatnonzero(fits.odd[0] & ~fits.idle[0])):
        odd = odd[np.argsort(fits.data.x[0, odd, 0], kind="stable")]
        x, y = fits.data.x[:, odd], fits.data.y[0, odd]
        usual = forecast.mixture(fits, x, forecast.tails(0.95), outliers=False)[:, 0].T
        rows = [
            (fits.labels.place(at), f"{seen:,.10g}", *to_digits(*own))
            for at, seen, own in zip(
                x[0, :, 0], np.exp(y) if fits.labels.log else y, usual, strict=True
            )
        ]
        table = (fits.labels.x[0], "value", "usual", "lower", "upper"), rows
        text = [*ranking.odd_points(fits), "Intervals allow for more, but for no long episode."]
        caption = "Each beside its usual value" * (len(rows) > 8)
        sections.append(Section("Odd points", text, () if changed else picture, table, caption))
    return sections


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
    return Section("Checks", lines, _pictures(figures.residuals, fits, level, narrow=False))


def _doubts(test: Backtest | None) -> list[str]:
    """What a poor backtest says of the forecast."""
    if test is None or test.table.empty:
        return []
    found, naive = [], min(test.naive_mae, test.seasonal_naive_mae)
    if test.coverage < test.level - _POOR:
        found.append(
            f"In the backtest, the {100 * test.level:g}% intervals held only {test.coverage:.0%} "
            "of what happened. Expect larger errors than they show."
        )
    if test.mae > (1 + _POOR) * naive:
        found.append(
            f"In the backtest, repeating past values did better than the forecast: a mean error of "
            f"{number(naive)} against {number(test.mae)}."
        )
    return found


def _test(fits: Fits, test: Backtest | None) -> list[Section]:
    if test is None or test.table.empty:
        return []
    text = "Each forecast was made afresh from the points before it alone"
    text += ", and the drivers' true values." if fits.driven else "."
    return [Section("Backtest", [str(test), text], _pictures(figures.backtest, fits, test))]


def _candidates(fits: Fits, horizon: int, level: float) -> list[Section]:
    labels = fits.labels
    table = ranking.headings(fits), ranking.single_rows(fits)
    text = ["Each candidate is a Gaussian process. The findings average over them by weight."]
    text += ranking.evidence(fits) + ranking.weighting(fits)
    sections = [Section("Ranking", text, _pictures(figures.ranking, fits), table, "All candidates")]
    if fits.columns == 1:
        centre = number(Fitted.of(fits).centre())
        added = f"Added to the mean of {fits.fitted_labels.fitted}, {centre}, these"
        text = [f"{added if fits.mean[0] else 'These'} parts make up the best candidate's fit."]
        text += ["They are of what the drivers leave."] * fits.driven
        sections.append(Section("Parts", text, _pictures(figures.parts, fits, horizon, level)))
        ahead = forecast.reach(fits, max(horizon, 3 * forecast.default_horizon(fits.n)))
        text = [f"How each candidate continues the series for {ahead} steps, best first."]
        sections.append(
            Section(
                "Completions",
                text,
                _pictures(figures.completions, fits, ahead, level, narrow=False),
            )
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
