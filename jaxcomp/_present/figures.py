"""The figures of a single series' fits. `jaxcomp.plot` describes each."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxcomp._analysis.backtest import Backtest
from jaxcomp._analysis.checks import check
from jaxcomp._analysis.fitted import Fitted
from jaxcomp._analysis.forecast import check_level, default_horizon, mixture, reach, tails, z_score
from jaxcomp._analysis.parts import decompose
from jaxcomp._analysis.prediction import predict_each
from jaxcomp._present import drawing as draw
from jaxcomp._present.drawing import AHEAD, FAINT, FIT, INK
from jaxcomp._present.ranking import MEASURES, percent
from jaxcomp._records.fits import Fits

_MOST_TREES, _MOST_SERIES = 20, 12


def forecast(fits: Fits, horizon: int | None, level: float, ax: Axes | None) -> Axes:
    labels = draw.single(fits)
    level, (past, ahead) = check_level(level), draw.spans(fits, horizon)
    x = np.concatenate([past, ahead])
    curves = mixture(fits, x[None, :, None], tails(level))[:, 0]
    ax = draw.axis_or_new(ax)
    draw.points(ax, fits, label="data")
    draw.band(ax, draw.along(labels, past), curves[:, : len(past)], FIT, label="fit")
    name = f"forecast, {100 * level:g}% interval"
    draw.band(ax, draw.along(labels, ahead), curves[:, len(past) :], AHEAD, label=name)
    draw.finish(ax, fits)
    draw.note_cut(ax, fits)
    return ax


def ranking(fits: Fits, ax: Axes | None) -> Axes:
    draw.single(fits)
    slots = _leaders(fits)
    by_bic = fits.settings.criterion == "bic"
    gaps = (1 + by_bic) * (fits.score[0, slots[0]] - fits.score[0, slots])
    ax = draw.axis_or_new(ax, 0.9 + 0.22 * len(slots))
    weights = fits.weights[0, slots]
    ax.hlines(range(len(slots)), 0, gaps, "#d5d5d5")
    colours = np.where(weights > 0.005, FIT, FAINT)
    ax.scatter(gaps, range(len(slots)), 25 + 120 * weights, colours, zorder=3, clip_on=False)
    for i in np.flatnonzero(weights > 0.005):
        beside = {"xytext": (9, 0), "textcoords": "offset points", "va": "center", "size": 9}
        ax.annotate(f"weight {weights[i]:.0%}", (gaps[i], i), **beside)  # type: ignore[arg-type]
    ax.set_yticks(range(len(slots)), [str(fits.tree(0, slot)) for slot in slots], size=9)
    ax.set_xscale("symlog", linthresh=10)
    ax.set(ylim=(len(slots) - 0.4, -0.6), xlim=(-0.3, max(1.5 * gaps.max(), 10)))
    ticks = [0, 2, 6, *(tick * 10**power for power in range(1, 9) for tick in (1, 3))]
    ticks = [tick for tick in ticks if tick <= ax.get_xlim()[1]]
    ax.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
    ax.set_xlabel(f"{MEASURES[fits.settings.criterion]} {'above' if by_bic else 'below'} the best")
    draw.tidy(ax)
    draw.note_cut(ax, fits)
    return ax


def parts(fits: Fits, horizon: int | None, level: float, ax: Axes | None) -> list[Axes]:
    labels = draw.single(fits)
    past, ahead = draw.spans(fits, horizon)
    x, z = np.concatenate([past, ahead]), z_score(check_level(level))
    found = sorted(
        decompose(fits, fits.ranked(0)[0], x[:, None]).parts, key=lambda part: -part.share
    )
    panels = draw.divide(draw.axis_or_new(ax, 0.5 + 1.6 * len(found)), len(found), 1, sharex=True)
    for panel, part in zip(panels, found, strict=True):
        curves = part.mean + z * part.std * np.array([[0], [-1], [1]])
        draw.band(panel, draw.along(labels, past), curves[:, : len(past)], FIT)
        draw.band(panel, draw.along(labels, ahead), curves[:, len(past) :], AHEAD)
        scale = ", on the log scale" if labels.log else ""
        title = f"{part.kernel}: {percent(part.share)} of the variance{scale}"
        panel.set_title(title, loc="left", size=10)
        draw.tidy(panel, labels)
    draw.write(panels[-1].set_xlabel, labels.x[0])
    draw.note_cut(panels[0], fits)
    return panels


def completions(fits: Fits, horizon: int | None, level: float, ax: Axes | None) -> list[Axes]:
    labels = draw.single(fits)
    horizon = reach(fits, 3 * default_horizon(fits.n)) if horizon is None else horizon
    past, ahead = draw.spans(fits, horizon)
    slots, z = _leaders(fits), z_score(check_level(level))
    wanted = np.isin(np.arange(fits.weights.shape[1]), slots)[None]
    each = predict_each(fits, np.concatenate([past, ahead])[None, :, None], wanted)
    curves = each.mean[0, slots] + z * each.std[0, slots] * np.array([0, -1, 1])[:, None, None]
    # The scale follows the data and the winner, so that one wild rival does not flatten the rest.
    seen = fits.modelled.y[0]
    seen = np.concatenate([seen[~np.isnan(seen)], curves[:, 0].ravel()])
    curves, seen = fits.to_y(curves[None])[0], fits.to_y(seen[None])[0]
    columns = _columns(fits)
    ax = draw.axis_or_new(ax, 0.4 + 1.6 * math.ceil(len(slots) / columns))
    panels = draw.divide(ax, len(slots), columns, sharex=True, sharey=True)
    for i, (panel, slot) in enumerate(zip(panels, slots, strict=True)):
        draw.points(panel, fits, 2.5)
        panel.plot(draw.along(labels, past), curves[0, i, : len(past)], color=FIT, linewidth=0.7)
        draw.band(panel, draw.along(labels, ahead), curves[:, i, len(past) :], AHEAD)
        draw.write(panel.set_title, f"{fits.tree(0, slot)}", loc="left", size=8.5)
        panel.tick_params(labelsize=8)
        draw.tidy(panel, labels, ticks=5)
    if margin := 0.12 * np.ptp(seen):
        panels[0].set_ylim(seen.min() - margin, seen.max() + margin)
    draw.note_cut(panels[0], fits)
    return panels


def residuals(fits: Fits, level: float, ax: Axes | None) -> list[Axes]:
    labels = draw.single(fits)
    checks = check(Fitted.of(fits), labels, check_level(level))
    z, lags = z_score(checks.level), len(checks.autocorrelation)
    panels = draw.divide(draw.axis_or_new(ax, 2.8), 2 if lags else 1, 2)
    ordered = fits.columns == 1
    x = (
        draw.along(labels, fits.observed(0, modelled=True)[0][:, 0])
        if ordered
        else checks.predicted
    )
    panels[0].scatter(x, checks.residuals, 8, INK, linewidths=0, zorder=3)
    panels[0].axhspan(-z, z, color=FIT, alpha=0.15, linewidth=0)
    panels[0].set_title("Leave-one-out residuals, in standard deviations", loc="left", size=10)
    draw.write(panels[0].set_xlabel, labels.x[0] if ordered else f"predicted {labels.fitted}")
    draw.tidy(panels[0], labels if ordered else None, ticks=7)
    if lags:
        at, limit = np.arange(1, lags + 1), z / math.sqrt(len(checks.residuals))
        panels[1].axhspan(-limit, limit, color=FIT, alpha=0.15, linewidth=0)
        panels[1].bar(at, checks.one_step_autocorrelation, 0.5, color=FIT, label="one step ahead")
        panels[1].scatter(at, checks.autocorrelation, 9, FAINT, label="leave-one-out", zorder=3)
        panels[1].set_title("Autocorrelation of the errors", loc="left", size=10)
        panels[1].set(xlabel="lag", ylim=(-1, 1))
        panels[1].locator_params("x", integer=True)
        panels[1].legend(frameon=False, fontsize=9, ncols=2, loc="upper right")
        draw.tidy(panels[1])
    draw.note_cut(panels[0], fits)
    return panels


def backtest(fits: Fits, test: Backtest, ax: Axes | None) -> Axes:
    labels = draw.single(fits)
    ax = draw.axis_or_new(ax)
    draw.points(ax, fits, label="data")
    for fold, table in test.table.groupby("fold"):
        x = draw.along(labels, np.asarray(labels.to_numbers(table["x"])))
        name = f"forecasts, {100 * test.level:g}% intervals" if fold == 1 else None
        curves = table[["mean", "lower", "upper"]].to_numpy().T
        draw.band(ax, x, curves, AHEAD, label=name, marker=".", markersize=4 * (len(table) < 30))
        naive = "seasonal naive" if fold == 1 else None
        ax.plot(x, table["seasonal_naive"], ":", color=FIT, linewidth=1.2, label=naive)
        if len(table) == 1:
            ax.vlines(x, curves[1], curves[2], AHEAD, alpha=0.5)
    seen = fits.observed(0)[0][-2 * len(test.table) - 10 :, 0]
    ax.set_xlim(*draw.along(labels, seen[[0, -1]] + np.ptp(seen) * np.array([-0.02, 0.02])))
    draw.finish(ax, fits)
    draw.note_cut(ax, fits)
    return ax


def overview(fits: Fits, horizon: int | None, level: float, figure: Figure | None) -> Figure:
    if figure is None:
        from matplotlib import pyplot

        figure = pyplot.figure(layout="constrained")
    if fits.batched:
        shown = np.flatnonzero(fits.weights.any(1))[:_MOST_SERIES]
        figure.set_size_inches(9, 0.5 + 2.4 * len(shown))
        for i, row in enumerate(shown):
            ax = figure.add_subplot(len(shown), 1, i + 1)
            if fits.columns > 1:
                ranking(fits.rows(row), ax)
            else:
                forecast(fits.rows(row), horizon, level, ax).set_ylabel("")
            draw.write(ax.set_title, fits.names[row], loc="left")
        if len(shown) < len(fits):
            figure.suptitle(f"{len(shown)} of {len(fits):,} series")
        return figure
    draw.single(fits)
    ranks = 0.9 + 0.22 * len(_leaders(fits))
    terms = len(Fitted.of(fits).tree.terms)
    heights: Sequence[float] = [3.6, 0.5 + 1.6 * terms, ranks] if fits.columns == 1 else [3, ranks]
    figure.set_size_inches(9, sum(heights))
    grid = figure.add_gridspec(len(heights), height_ratios=heights)
    axes = [figure.add_subfigure(grid[i]).add_subplot() for i in range(len(heights))]
    if fits.columns == 1:
        forecast(fits, horizon, level, axes[0])
        parts(fits, horizon, level, axes[1])
    else:
        residuals(fits, level, axes[0])
    ranking(fits, axes[-1])
    return figure


def _leaders(fits: Fits) -> list[int]:
    return [slot for slot in fits.ranked(0) if np.isfinite(fits.bic[0, slot])][:_MOST_TREES]


def _columns(fits: Fits) -> int:
    """As many panels in a row as leave room for their names."""
    longest = max(len(str(fits.tree(0, slot))) for slot in _leaders(fits))
    return 4 if longest <= 24 else 3 if longest <= 33 else 2
