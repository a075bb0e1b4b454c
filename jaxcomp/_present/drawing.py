"""What the plots share: colours, axes of dates, users' text, and the curves that they draw."""

import io
import math
import warnings
from collections.abc import Callable
from typing import Any

import matplotlib
import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, ScalarFormatter

from jaxcomp._analysis import forecast
from jaxcomp._data.grid import grid_of
from jaxcomp._data.labels import Labels
from jaxcomp._records.fits import Fits
from jaxcomp._support.text import printable

INK, FIT, AHEAD, FAINT = "#222222", "#1f6fb2", "#d9650b", "#8a8a8a"
_MOST_POINTS = 2000  # On a curve.
_LONGEST = 60  # Characters of a name.


class Sheet(Figure):
    """A figure for one plot, which sets its height."""


def blank(width: float = 9, height: float = 3.6, kind: type[Figure] = Figure) -> Figure:
    """A figure that pyplot knows nothing of, so that it needs no display."""
    return kind(figsize=(width, height), layout="constrained")


def render(figure: Figure, kind: str) -> bytes:
    """A figure as PNG, PDF or SVG. In SVG text stays text, which the viewer's own fonts draw."""
    content = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        if kind == "svg":
            warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure.savefig(content, format=kind, dpi=130)
    return content.getvalue()


def axis_or_new(ax: Axes | None, height: float = 3.6) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.figure(figsize=(9, height), layout="constrained").add_subplot()
    elif isinstance(ax.figure, Sheet):
        ax.figure.set_figheight(height)
    return ax


def divide(ax: Axes, count: int, columns: int, **shared: Any) -> list[Axes]:
    """Panels that take an axis' place in its figure."""
    place = ax.get_subplotspec()
    if place is None:
        raise ValueError("This plot divides its axis into panels. Give one made by subplots().")
    grid = place.subgridspec(math.ceil(count / columns), min(columns, count))
    ax.remove()
    panels = np.ravel(grid.subplots(squeeze=False, **shared))
    for i in range(count, len(panels)):
        panels[i].remove()
        panels[i - columns].tick_params(labelbottom=True)
    return list(panels[:count])


def write(setter: Callable[..., object], text: str, **style: Any) -> None:
    """Set a title or a label to users' text, in which a dollar sign is not mathematics."""
    setter(shortened(text, _LONGEST), parse_math=False, usetex=False, **style)


def shortened(text: str, longest: int) -> str:
    return printable(text if len(text) <= longest else text[: longest - 1] + "…")


def single(fits: Fits) -> Labels:
    """The labels of a series that can be drawn."""
    if fits.batched:
        raise ValueError("This result holds a batch. Plot one series, such as result[0].")
    if not fits.weights.any():
        raise ValueError("There is no fit for this series. See result.status.")
    return fits.fitted_labels


def finish(ax: Axes, fits: Fits) -> None:
    """The names and the legend of a plot of y against x."""
    write(ax.set_xlabel, fits.labels.x[0])
    write(ax.set_ylabel, fits.labels.y)
    above: dict[str, Any] = {"loc": "lower right", "bbox_to_anchor": (1, 1), "borderpad": 0}
    ax.legend(frameon=False, fontsize=9, ncols=2, handlelength=1.2, columnspacing=1, **above)
    tidy(ax, fits.labels)


def tidy(ax: Axes, labels: Labels | None = None, ticks: int = 9) -> None:
    """A plain frame. With labels, the horizontal axis is x."""
    ax.spines[["top", "right"]].set_visible(False)
    if isinstance(ax.yaxis.get_major_formatter(), ScalarFormatter):
        ax.yaxis.set_major_formatter(FuncFormatter(_tick))
    if labels and labels.calendar:
        zone = ax.xaxis.get_units() if labels.calendar.zone else None
        locator = dates.AutoDateLocator(zone, minticks=2 if ticks < 9 else 4, maxticks=ticks)
        ax.xaxis.set_major_locator(locator)
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, zone))
    elif labels:
        ax.locator_params("x", nbins=ticks - 1)
        ax.ticklabel_format(axis="x", useOffset=False, scilimits=(-6, 12))


def _tick(value: float, _: object) -> str:
    """In full, with no factor or offset in a corner to be overlooked."""
    sizes = (1e9, " billion"), (1e6, " million")
    size, word = next((own for own in sizes if own[0] <= abs(value) < 1e12), (1, ""))
    return f"{value / size + 0:,.10g}{word}".replace("-", "−")


def along(labels: Labels, x: np.ndarray) -> np.ndarray:
    """x as matplotlib should show it."""
    return labels.calendar.to_dates(x).to_pydatetime() if labels.calendar else x


def points(ax: Axes, fits: Fits, size: float = 10, **style: Any) -> None:
    x, y, _ = fits.observed(0)
    many, labels = len(y) > 400, fits.labels
    style |= {"linewidths": 0, "zorder": 3, "rasterized": len(y) > _MOST_POINTS}
    shown = np.exp(y) if labels.log else y
    ax.scatter(along(labels, x[:, 0]), shown, size / (1 + 2 * many), INK, **style)
    if (odd := fits.odd[0]).any():
        heights = np.exp(fits.data.y[0, odd]) if labels.log else fits.data.y[0, odd]
        name = "left out" if "label" in style else None
        places = along(labels, fits.data.x[0, odd, 0])
        ax.scatter(places, heights, 6 * size, "none", edgecolors=AHEAD, label=name)


def band(ax: Axes, x: np.ndarray, curves: np.ndarray, colour: str, **style: Any) -> None:
    """A mean between its lower and upper limits."""
    if not len(x):
        return
    ax.fill_between(x, curves[1], curves[2], color=colour, alpha=0.22, linewidth=0)
    ax.plot(x, curves[0], color=colour, linewidth=1.2, **style)


def note_cut(ax: Axes, fits: Fits) -> None:
    if fits.cut_short.any():
        place: dict[str, Any] = {"transform": ax.transAxes, "va": "top", "zorder": 5}
        ax.text(0.01, 0.99, "The search was cut short.", color=AHEAD, size=9, **place)


def spans(fits: Fits, horizon: int | None) -> tuple[np.ndarray, np.ndarray]:
    """Where to draw a series' fit and forecast: at its own step, finer if it is short or uneven."""
    forecast.check_one_column(fits.columns)
    x = fits.observed(0)[0][:, 0]
    horizon = forecast.usual_horizon(fits) if horizon is None else horizon
    if fits.driven:  # Only there are the drivers known.
        ahead = np.r_[x[-1], forecast.future(fits, horizon)[0, :, 0]] if horizon else x[:0]
        return np.unique(x)[:: -(-len(x) // _MOST_POINTS)], ahead
    end = forecast.future(fits, horizon)[0, -1, 0] if horizon else x[-1]
    grid = grid_of(x)
    steps, regular = round(np.ptp(x) / grid.spacing[0]), bool(grid.found)
    finer = (
        1 if regular and (fits.labels.calendar or steps > 60) else math.ceil(300 / max(steps, 1))
    )
    past = np.linspace(x[0], x[-1], min(steps * finer, _MOST_POINTS) + 1)
    return past, np.linspace(x[-1], end, min(horizon * finer, _MOST_POINTS) + 1)[: horizon and None]
