"""What a result needs in order to use the engine again, whichever search made it."""

from jaxcomp._kernels.layout import assign
from jaxcomp._records.fits import Fits
from jaxcomp._search.discover.space import space_of
from jaxcomp._search.runner import Layouts


def layouts_of(fits: Fits) -> Layouts:
    """Layouts that hold the trees, and that other results of the same kind share."""
    if fits.settings.method == "discover":
        return space_of(fits.settings.kernels, fits.settings.max_depth, fits.columns).layout
    return assign(fits.trees, fits.columns)
