"""Plain panels that several figures share. matplotlib loads only when one is drawn."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from jaxcomp._support.text import printable
from jaxcomp.experiments._comparison import Comparison
from jaxcomp.experiments._statistics import half_width

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = {
    "compositional": "#0072B2",
    "spectral": "#D55E00",
    "rbf": "#009E73",
    "linear": "#CC79A7",
}


def new_figure(width: float, height: float) -> "Figure":
    """A figure that needs no display and touches none of pyplot's state."""
    from jaxcomp.experiments._figure import ShownFigure

    return ShownFigure((width, height), dpi=110, layout="constrained")


def sheet(x: np.ndarray, y: np.ndarray, labels: pd.DataFrame) -> "Figure":
    """A small panel for each function."""
    columns = min(len(y), 5 if len(y) <= 40 else 10)
    rows = -(-len(y) // columns)
    figure = new_figure(2.4 * columns, 1.5 * rows)
    for row, own in enumerate(labels.to_dict("records")):
        ax = figure.add_subplot(rows, columns, row + 1)
        ax.plot(x[row], y[row], ".", markersize=3, color=COLOURS.get(own.get("kind"), "0.2"))
        title = ": ".join(str(own[name]) for name in ("stimulus", "kernel") if name in own)
        ax.set_title(printable(title), fontsize=9, parse_math=False)
        ax.tick_params(labelsize=7)
    return figure


def lines_by_kind(ax: "Axes", trials: pd.DataFrame, x: object, y: object) -> None:
    """The mean of `y` at each `x` for each kind of stimulus, with intervals over participants."""
    table = trials.filter(["kind", "participant"]).assign(x=x, y=np.asarray(y, float))
    table["kind"] = table.get("kind", "all")
    shares = table["y"].isin([0, 1]).all()
    for kind, rows in table.groupby("kind"):
        people = rows.groupby(["x", "participant"])["y"].mean().groupby("x")
        mean, width = people.mean(), half_width(people.std(), people.size())
        ax.plot(mean, "o-", color=COLOURS.get(kind, "0.3"), markersize=4, label=f"{kind} functions")
        ends = np.clip([mean - width, mean + width], *((0, 1) if shares else (None, None)))
        ax.fill_between(mean.index, *ends, color=COLOURS.get(kind, "0.3"), alpha=0.15)
    if len(table):
        ax.locator_params("x", integer=True)
        ax.legend()


def beside_published(ax: "Axes", table: pd.DataFrame, relative: bool) -> None:
    """Rows of `Study.table` as pairs of bars. If `relative`, each source has its own scale."""
    place, ours, published = np.arange(len(table)), table.iloc[:, 0], table["published"]
    for shift, values, width, colour, label in [
        (
            -0.2,
            ours,
            np.nan_to_num(abs(table[["lower", "upper"]].T - ours)),
            "0.6",
            f"{ours.name} (95%)",
        ),
        (0.2, published, 0 * published, "#E69F00", "published (people)"),
    ]:
        if values.isna().all():
            continue
        unit = (values.iloc[0] or 1) if relative else 1
        errors = width / abs(unit) if width.any() else None
        bars = ax.barh(place + shift, values / unit, 0.4, xerr=errors, color=colour, label=label)
        ax.bar_label(bars, [f"{value:.2f}" for value in values], padding=2, fontsize=8)
    if relative:
        ax.set_xlabel("relative to the first, as the units differ")
    ax.set_yticks(place, [name.replace("_", " ") for name in table.index])
    ax.axvline(0, color="black", linewidth=0.6)
    ax.use_sticky_edges = False
    ax.margins(x=0.22)
    ax.set_ylim(len(table) - 0.4 + (len(table) == 1), -0.6 - (len(table) == 1))


def family_leads(ax: "Axes", comparison: Comparison) -> None:
    """Each model's lead over the best of the others."""
    overall = comparison.overall.set_index("family")
    models = comparison.participants.groupby("family", sort=False)["lead"]
    for place, (family, each) in enumerate(models):
        jitter = np.linspace(-0.25, 0.25, len(each))
        ax.plot(place + jitter, each, ".", color=COLOURS.get(family, "0.5"), alpha=0.5)
        row = overall.loc[family]
        ax.errorbar(place, row["lead"], row["upper"] - row["lead"], fmt="ko", capsize=5)
    ax.axhline(0, color="black", linewidth=0.6)
    names = [printable(str(name)) for name, _ in models]
    ax.set_xticks(range(len(names)), names, rotation=30, ha="right", parse_math=False)
    ax.set(title="Each participant, and overall (95%)", ylabel="lead in held-out nats a trial")


def confusion(table: pd.DataFrame, title: str) -> "Figure":
    """A matrix of shares, with what generated the data in the rows."""
    figure = new_figure(3 + 0.42 * table.shape[1], 2.5 + 0.38 * len(table))
    ax = figure.add_subplot()
    ax.imshow(table, cmap="Blues", vmin=0, vmax=1)
    for (row, column), share in np.ndenumerate(table.to_numpy()):
        if share >= 0.005:
            colour = "white" if share > 0.55 else "black"
            ax.text(column, row, f"{100 * share:.0f}", ha="center", va="center", color=colour)
    ax.set_xticks(range(table.shape[1]), table.columns, rotation=45, ha="right")
    ax.set_yticks(range(len(table)), table.index)
    ax.set(title=title, xlabel=table.columns.name, ylabel=table.index.name)
    return figure
