"""What a result needs in order to use the engine again, whichever search made it."""

from dataclasses import replace

from jaxcomp._data.series import Data
from jaxcomp._kernels.layout import assign
from jaxcomp._records.fits import Fits
from jaxcomp._search.discover import discover
from jaxcomp._search.discover.space import space_of
from jaxcomp._search.jobs import Options
from jaxcomp._search.listed import search
from jaxcomp._search.runner import Layouts


def refit(fits: Fits, data: Data, *, warm: bool = False, progress: bool | None = False) -> Fits:
    """Repeat the search that made `fits`. If `warm`, the series are the same ones, grown."""
    options = Options(progress=progress, warm=fits if warm else None)
    if fits.settings.method == "discover":
        found = discover(data, fits.settings, options)
    else:
        found = search(data, fits.trees, fits.settings, options)
    labels = fits.labels if warm else replace(fits.labels, ids=None)
    return replace(found, labels=labels, batched=fits.batched or not warm)


def layouts_of(fits: Fits) -> Layouts:
    """Layouts that hold the trees, and that other results of the same kind share."""
    if fits.settings.method == "discover":
        return space_of(fits.settings.kernels, fits.settings.max_depth, fits.columns).layout
    return assign(fits.trees, fits.columns)
