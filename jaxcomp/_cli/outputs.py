"""What the fitting commands share: a fit's settings, the files they write, and the ranking."""

import json
import os
import tempfile
import warnings
from pathlib import Path
from typing import Any

import click
import numpy as np

from jaxcomp._cli import ending
from jaxcomp._cli.source import note, stacked
from jaxcomp._fitting.prior import Prior
from jaxcomp._fitting.schedule import EFFORTS
from jaxcomp._grammar.trees import Kernel
from jaxcomp._present import ranking
from jaxcomp._records.saving import is_saved
from jaxcomp._result import Result
from jaxcomp._support.files import write_atomically

_PICTURES = (".png", ".svg", ".pdf")
_FILE = click.Path(dir_okay=False, writable=True, path_type=Path)
_CHECKED = 20
_FIT = ("log", "effort", "center", "dtype", "seed", "checkpoint", "progress")
_BELIEFS = ("robust", "nonnegative", "periods", "period_range", "holidays", "bounds")
_STATED = ("param", "tree_prior", "leaf_prior", "product_prior")
SETTINGS = (
    *_BELIEFS,
    *_STATED,
    "criterion",
    "prior",
    "log",
    "effort",
    "center",
    "dtype",
    "checkpoint",
)

as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
options = stacked(
    click.option("--plot", type=_FILE, help="Draw the result, as PNG, SVG or PDF."),
    click.option("--report", type=_FILE, help="Write one self-contained HTML page."),
    click.option("--save", type=_FILE, help="Keep the result, for `forecast --load`."),
    click.option(
        "--log/--no-log", default=None, help="Fit log y, or y. The open search weighs the two."
    ),
    click.option("--robust/--no-robust", default=None, help="Leave out odd points, and name them."),
    click.option(
        "--nonnegative/--no-nonnegative", default=None, help="Stop forecasts at 0, as for counts."
    ),
    click.option(
        "--period",
        "periods",
        metavar="LENGTH",
        multiple=True,
        help="A known cycle, in the units of x or as in '12 months'.",
    ),
    click.option(
        "--bounds", type=float, nargs=2, metavar="LOW HIGH", help="What y can be: 0 100, or 5 inf."
    ),
    click.option("--holidays", metavar="COUNTRY", help="Add its holidays, as in US or DE-BY."),
    click.option("--period-range", nargs=2, metavar="LOW HIGH", help="Where to look."),
    click.option(
        "--param",
        multiple=True,
        metavar="NAME=BIAS",
        help="As in period=7, RBF.lengthscale=5..50 or 'period=lognormal(7,0.1)'.",
    ),
    click.option("--tree-prior", multiple=True, metavar="TREE=P", help="As in LIN+PER=4."),
    click.option("--product-prior", type=float, metavar="P", help="For each * in a tree."),
    click.option("--leaf-prior", multiple=True, metavar="[NAME=]P", help="As in 0.5, or PER=0.1."),
    click.option(
        "--effort",
        type=click.Choice(list(EFFORTS)),
        default="default",
        help="More finds better fits, and takes longer.",
    ),
    click.option("--center/--no-center", default=True, help="Remove the mean first (default)."),
    click.option("--dtype", type=click.Choice(["float64", "float32"]), help="The precision."),
    click.option("--seed", type=click.IntRange(0), default=0, metavar="N"),
    click.option("--checkpoint", metavar="FOLDER", help="Keep finished chunks here, to resume."),
    click.option("--progress/--no-progress", default=None, help="By default, a bar on a terminal."),
)


def fit_settings(given: dict[str, Any]) -> dict[str, Any]:
    return {name: given[name] for name in (*_FIT, *_BELIEFS)} | {"prior": _prior(given)}


def _prior(given: dict[str, Any]) -> bool | Prior:
    if not any(given[name] for name in _STATED):
        return bool(given["prior"])
    parameters = {
        name.strip(): bias for name, _, bias in (text.partition("=") for text in given["param"])
    }
    trees, leaves = _odds(given["tree_prior"]), _odds(given["leaf_prior"])
    return Prior(parameters, trees=trees, leaves=leaves, products=given["product_prior"])


def _odds(texts: list[str]) -> dict[Kernel | str, float]:
    pairs = [text.rpartition("=") for text in texts]
    try:
        return {name or "*": float(value) for name, _, value in pairs}
    except ValueError:
        raise ValueError(
            f"A probability is a number, as in PER=0.1; got {', '.join(texts)}."
        ) from None


def check(given: dict[str, Any]) -> None:
    """Refuse now what could not be written after the fit, or would overwrite the data."""
    if given["plot"] and given["plot"].suffix.lower() not in _PICTURES:
        raise ValueError(f"--plot takes a name that ends in {', '.join(_PICTURES)}.")
    taken = {Path(given["file"]).resolve(): "the data"} if given["file"] else {}
    if given.get("load"):
        taken[given["load"].resolve()] = "the loaded result"
    for name in ("save", "plot", "report"):
        if (path := given[name]) is None or (name == "save" and path == given.get("load")):
            continue
        if not os.access(path.parent, os.W_OK) or not path.parent.is_dir():
            raise ValueError(
                f"--{name}: cannot write in {path.parent}. Create it, or choose another."
            )
        if path.exists() and not path.is_file():
            raise ValueError(f"--{name}: {path} is not an ordinary file. Choose another name.")
        for other, content in taken.items():
            # A disk may be blind to letter case, and a file may have several names.
            alike = path.exists() and other.exists() and path.samefile(other)
            if alike or str(path.resolve()).casefold() == str(other).casefold():
                raise ValueError(f"--{name} {path} would overwrite {content}.")
        taken[path.resolve()] = f"the file of --{name}"
    if (path := given["save"]) and path.exists() and path.stat().st_size and not is_saved(path):
        raise ValueError(
            f"--save {path} would overwrite a file that is no saved result. Choose another name, "
            "such as result.npz."
        )


def save(result: Result, given: dict[str, Any]) -> None:
    """Before anything is printed or drawn, so that a long fit outlives any later trouble."""
    if path := given["save"]:
        ending.deliver(path, result.save)
        given["save"] = None


def write(result: Result, given: dict[str, Any]) -> None:
    """The files that were asked for, and are not yet written."""
    shown: dict[str, Any] = {name: given[name] for name in ("horizon", "level") if name in given}
    save(result, given)
    if given["plot"]:
        from jaxcomp import plot
        from jaxcomp._present import drawing

        figure = plot.overview(result, **shown, figure=drawing.blank())
        picture = drawing.render(figure, given["plot"].suffix[1:].lower())
        ending.deliver(given["plot"], lambda path: write_atomically(path, picture))
    if given["report"]:
        folds = 0 if ending.interrupted() else given.get("backtest")
        shown |= {"progress": given["progress"]} | ({} if folds is None else {"folds": folds})
        # Its backtest may be interrupted too, so the page is made before its name is settled.
        with tempfile.TemporaryDirectory(dir=given["report"].parent) as folder:
            result.report(draft := Path(folder, "report.html"), **shown)
            ending.deliver(given["report"], lambda path: write_atomically(path, draft.read_bytes()))


def show(result: Result, as_json: bool) -> None:
    """The ranking, on standard output."""
    fits, batched = result._fits, result._fits.batched
    if not batched:
        text = json.dumps(result.to_dict()) if as_json else ranking.single_text(fits)
    elif as_json:
        pairs = zip(fits.names, result, strict=True)
        text = json.dumps({"series": [{"id": name} | one.to_dict() for name, one in pairs]})
    else:
        text = ranking.batch_text(fits)
    click.echo(text)


def warn_of_misfits(result: Result, level: float = 0.95) -> None:
    """The warnings of `check`, for a series or for the first of a batch."""
    fits, batched = result._fits, result._fits.batched
    rows = [row for row in range(min(len(fits), _CHECKED)) if fits.weights[row].any()]
    for row in np.flatnonzero(fits.odd.any(1))[: _CHECKED * batched].tolist():
        note(f"{fits.names[row]}: {' '.join(ranking.odd_points(fits, row))}")
    for row in rows:
        name = f"{fits.names[row]}: " if batched else ""
        for text in (result[row] if batched else result).check(level).warnings:
            warnings.warn(name + text, stacklevel=2)
    if len(fits) > _CHECKED:
        note(f"The residuals of the first {_CHECKED} series were checked.")


def fitted(result: Result) -> Result:
    """The result, after a word about any series that has no fit."""
    fits = result._fits
    if not fits.weights.any():
        raise ValueError("Nothing was fitted: the search ended before any candidate had a fit.")
    for text in ranking.cut_short(fits) * fits.batched:
        note(text)
    names = fits.names
    if failed := [repr(names[row]) for row in range(len(fits)) if not fits.weights[row].any()]:
        listed = ", ".join(failed[:5]) + (f" and {len(failed) - 5} more" if failed[5:] else "")
        ending.fail_in_part(f"Nothing could be fitted to {listed}.")
    return result
