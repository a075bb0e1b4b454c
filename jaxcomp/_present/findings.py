"""The figures of a single series' cycles, drivers and changes. `jaxcomp.plot` describes each."""

import math

import numpy as np
from matplotlib.axes import Axes

from jaxcomp._analysis import changes as changed
from jaxcomp._analysis.effects import curves
from jaxcomp._analysis.forecast import check_one_column
from jaxcomp._analysis.shape import profiles
from jaxcomp._present import drawing as draw
from jaxcomp._present import seasons, words
from jaxcomp._present.drawing import AHEAD, FAINT, FIT
from jaxcomp._records.fits import Fits


def cycles(fits: Fits, ax: Axes | None) -> list[Axes]:
    labels = draw.single(fits)
    check_one_column(fits.columns)
    if not (found := profiles(fits)):
        raise ValueError("No cycle was found in this series. See result.cycles.")
    panels = draw.divide(draw.axis_or_new(ax, 2.3 * len(found)), len(found), 1)
    for panel, profile in zip(panels, found, strict=True):
        _, phases, ticks = seasons.fold(labels, profile.x, profile.cycle.period)
        unit, length = ("", 1.0) if ticks else labels.unit_for(profile.cycle.period)
        order, heights = np.argsort(phases, kind="stable"), profile.heights
        heights, mark = words.relative(fits, heights)
        marker = "o" if len(order) <= 31 else ""
        panel.axhline(0, color=FAINT, linewidth=0.6)
        draw.band(panel, phases[order] / length, heights[:, order], FIT, marker=marker, ms=3)
        if ticks:
            panel.set_xticks(list(ticks), list(ticks.values()), size=8)
        else:
            panel.set_xlabel(f"{unit}s into the cycle" if unit else "distance into the cycle")
        period = words.period_of(labels, profile.cycle).partition(",")[0]
        draw.write(panel.set_title, f"The cycle of {period}", loc="left", size=10)
        panel.set_ylabel(f"{mark} above its mean".strip())
        draw.tidy(panel)
    draw.note_cut(panels[0], fits)
    return panels


def effects(fits: Fits, ax: Axes | None) -> list[Axes]:
    labels = draw.single(fits)
    if not fits.driven:
        raise ValueError("This result was fitted without covariates, so it has no effects.")
    count = len(labels.drivers)
    panels = draw.divide(draw.axis_or_new(ax, 2.3 * math.ceil(count / 2)), count, 2, sharey=True)
    seen = fits.covariates[0, ~np.isnan(fits.data.y[0])].T
    for panel, driver, curve, values in zip(
        panels, labels.drivers, curves(fits), seen, strict=True
    ):
        panel.axhline(0, color=FAINT, linewidth=0.6)
        if curve.discrete:
            places = range(len(curve.values))
            names = [driver.levels[int(v)] if driver.levels else f"{v:g}" for v in curve.values]
            panel.vlines(places, curve.effect[1], curve.effect[2], FIT)
            panel.plot(places, curve.effect[0], "o", color=FIT)
            names, turn = (
                [draw.shortened(name, 16) for name in names],
                90 * (len("".join(names)) > 24),
            )
            panel.set_xticks(places, names, parse_math=False, size=8, rotation=turn)
            panel.set_xlim(-0.5, len(names) - 0.5)
        else:
            draw.band(panel, curve.values, curve.effect, FIT)
            rug = np.quantile(values, np.linspace(0, 1, 100), method="nearest")
            panel.plot(rug, 0 * rug, "|", color=FAINT, transform=panel.get_xaxis_transform())
        draw.write(panel.set_xlabel, driver.name)
        draw.tidy(panel)
    for panel in panels[::2]:
        draw.write(panel.set_ylabel, f"change in {labels.y}")
    draw.note_cut(panels[0], fits)
    return panels


def changes(fits: Fits, ax: Axes | None) -> Axes:
    labels = draw.single(fits)
    check_one_column(fits.columns)
    ax = draw.axis_or_new(ax, 2.8)
    draw.points(ax, fits, label="data")
    for change in changed.changes(fits):
        ends = change.at_interval if change.until is None else (change.at, change.until)
        at, start, end = draw.along(labels, np.array([change.at, *ends]))
        ax.axvspan(start, end, color=AHEAD, alpha=0.18, linewidth=0)
        ax.axvline(at, color=AHEAD, linewidth=1)
        place = {"xycoords": ax.get_xaxis_transform(), "ha": "right", "va": "top", "rotation": 90}
        ax.annotate(change.kind, (at, 1), color=AHEAD, size=9, **place)  # type: ignore[arg-type]
    draw.finish(ax, fits)
    draw.note_cut(ax, fits)
    return ax
