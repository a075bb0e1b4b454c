"""The searches behind one call, so that a result can repeat its own on other data."""

from jaxcomp._discover import discover
from jaxcomp._fits import Fits
from jaxcomp._fitting.chunks import Data
from jaxcomp._jobs import Options
from jaxcomp._search import search


def refit(fits: Fits, data: Data, *, warm: bool = False, progress: bool | None = False) -> Fits:
    """Repeat the search that made `fits`. If `warm`, the series are the same ones, grown."""
    options = Options(progress=progress, warm=fits if warm else None)
    if fits.settings.method == "discover":
        return discover(data, fits.settings, options)
    return search(data, fits.trees, fits.settings, options)
