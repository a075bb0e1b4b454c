"""Whether the series could show the periods that a user states."""

import warnings
from collections.abc import Iterable

import numpy as np

from jaxcomp._data.grid import grid_of
from jaxcomp._data.labels import Labels
from jaxcomp._data.series import Data
from jaxcomp._grammar.trees import Kernel
from jaxcomp._kernels.base import PER
from jaxcomp._kernels.prior import Prior, bias_of


def warn_of_periods(data: Data, labels: Labels, trees: Iterable[Kernel], stated: Prior) -> None:
    """A period that the longest series cannot show is most often in the wrong unit."""
    row = int(np.isnan(data.y).sum(1).argmin())
    x = data.x[row, ~np.isnan(data.y[row]), 0]
    if len(x) < 3 or data.x.shape[-1] > 1:
        return
    grid, unit = grid_of(x), f"{labels.unit}s" if labels.unit else "the units of x"
    leaves = {leaf for tree in trees for leaf in tree.leaves if leaf.kind == PER.kind}
    for bias in {bias_of(stated, leaf, "period") for leaf in leaves}:
        low, high = (bias.centre,) * 2 if bias.family else (bias.low, bias.high)
        if labels.unit and low > np.ptp(x):
            trouble = f"{low:g} is longer than the series, which spans {np.ptp(x):.3g}"
        elif grid.found and grid.deviation < 0.01 and high < 1.99 * grid.spacing[0]:
            trouble = f"{high:g} cannot be seen at steps of {grid.spacing[0]:.3g}"
        else:
            continue
        warnings.warn(f"A period of {trouble}. State periods in {unit}.", stacklevel=3)
