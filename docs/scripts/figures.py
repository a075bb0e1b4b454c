"""Draws the pictures in docs/figures.

python docs/scripts/figures.py [NAME ...]
"""

import io
import sys
import tomllib
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

import jaxcomp as jc
from jaxcomp import experiments, plot

DOCS = Path(__file__).parents[1]
BLUE = "#1f6fb2"
# What each row of the layers is for. The rows themselves are those that import-linter enforces.
CAPTIONS = {
    "_cli": "the commands",
    "experiments": "built on the public calls",
    "_api": "search and discover",
    "_result": "what they return",
    "_present": "sentences, figures, the report",
    "_analysis": "forecasts, parts, checks",
    "_search": "chunks, jobs, the open search",
    "_posterior": "weighted draws; infer, learn",
    "_records": "fits as data; the search's step",
    "_gp": "likelihood, posterior; devices",
    "_solvers": "one interface, one chooser",
    "_kernels": "covariances; series; the C++ core",
    "_grammar": "trees, without arrays",
    "_support": "small helpers",
}


def compositions():
    """One draw from each of the 13, in a row for each size of tree."""
    x = np.linspace(0, 1, 192)
    prior = dict(
        variance=(1, 1),
        offset=(-0.1, -0.1),
        lengthscale=(0.15, 0.15),
        period=(0.125, 0.125),
        smoothness=(1.2, 1.2),
    )
    draws = experiments.draw(jc.COMPOSITIONS, x, prior=prior, seed=3)
    figure = Figure((9, 3.9), layout="constrained")
    for size, row in enumerate(figure.subplots(3, 6), 1):
        members = [i for i, tree in enumerate(jc.COMPOSITIONS) if len(tree.leaves) == size]
        for ax in row:
            ax.set_axis_off()
        for ax, i in zip(row, members, strict=False):
            ax.plot(x, draws.y[i], color=BLUE, linewidth=1.3)
            ax.set_title(str(jc.COMPOSITIONS[i]), size=10)
    save(figure, "compositions")


def ranking():
    figure = Figure((8, 4.4), layout="constrained")
    plot.ranking(jc.search(*jc.load_example("airline")), ax=figure.subplots())
    save(figure, "ranking")


def forecast():
    result = jc.discover(*jc.load_example("airline"))
    figure = Figure((9, 10))
    # Fixed margins keep the years of all the panels in line.
    figure.subplots_adjust(left=0.08, right=0.99, bottom=0.06, top=0.93, hspace=0.2)
    above, below = figure.subplots(2, height_ratios=(1, 2.4))
    plot.forecast(result, 24, ax=above).set(xlabel="", ylabel="passengers (thousands)")
    plot.parts(result, 24, ax=below)[-1].set_xlabel("year")
    save(figure, "forecast")


def layers():
    settings = tomllib.loads((DOCS.parent / "pyproject.toml").read_text("utf-8"))
    listed = settings["tool"]["importlinter"]["contracts"][0]["layers"]
    rows = [row.split(" | ") for row in listed if row != "__main__"]
    height = 32 * len(rows) + 12
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="790" height="{height}" '
        f'viewBox="0 0 790 {height}" font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<path d="M30 10V{height - 10}m-5 -9l5 9l5 -9" fill="none" stroke="#555"/>',
        f'<text transform="translate(20 {height // 2}) rotate(-90)" text-anchor="middle">'
        "may import</text>",
    ]
    for i, names in enumerate(rows):
        top, width = 8 + 32 * i, 500 / len(names)
        for j, name in enumerate(names):
            left, fill = 46 + j * width, "#dce9f5" if name.startswith("_") else "#fbe3cf"
            parts += [
                f'<rect x="{left:.0f}" y="{top}" width="{width - 4:.0f}" height="28" rx="4" '
                f'fill="{fill}"/>',
                f'<text x="{left + width / 2 - 2:.0f}" y="{top + 18}" text-anchor="middle" '
                f'font-family="monospace">{name}</text>',
            ]
        parts.append(f'<text x="554" y="{top + 18}" fill="#444">{CAPTIONS[names[0]]}</text>')
    (DOCS / "figures" / "layers.svg").write_text("\n".join([*parts, "</svg>\n"]), "utf-8")


def save(figure, name):
    """As a PNG with a palette, which is a third of the size."""
    figure.savefig(content := io.BytesIO(), dpi=110)
    picture = Image.open(content).convert("RGB").quantize(128, Image.Quantize.MAXCOVERAGE)
    picture.save(DOCS / "figures" / f"{name}.png", optimize=True)


if __name__ == "__main__":
    pictures = {draw.__name__: draw for draw in (layers, compositions, ranking, forecast)}
    for name in sys.argv[1:] or pictures:
        pictures[name]()
