"""Whether the series could show a period."""

import warnings
from collections.abc import Iterable

import numpy as np

from jaxcomp._data.grid import grid_of
from jaxcomp._data.labels import Labels
from jaxcomp._data.series import Data
from jaxcomp._grammar.bias import NO_BIAS
from jaxcomp._grammar.trees import Kernel
from jaxcomp._kernels.base import PER
from jaxcomp._kernels.prior import Stated, bias_of

FEWEST_STEPS = 1.99  # In a cycle that a grid can show: two, but for rounding.


def longest_x(data: Data) -> np.ndarray:
    """The x of the series with most points. It is empty where x has several columns."""
    row = int(np.isnan(data.y).sum(1).argmin())
    return data.x[row, ~np.isnan(data.y[row]), 0] if data.x.shape[-1] == 1 else np.empty(0)


def warn_of_periods(data: Data, labels: Labels, trees: Iterable[Kernel], stated: Stated) -> None:
    """A period that the longest series cannot show is most often in the wrong unit."""
    leaves = {leaf for tree in trees for leaf in tree.leaves if leaf.kind == PER.kind}
    biases = {bias_of(stated, leaf, "period") for leaf in leaves} - {NO_BIAS}
    if not biases or len(x := longest_x(data)) < 3:
        return
    grid, unit = grid_of(x), f"{labels.unit}s" if labels.unit else "the units of x"
    for bias in biases:
        low, high = (bias.centre,) * 2 if bias.family else (bias.low, bias.high)
        if labels.unit and low > np.ptp(x):
            trouble = f"{low:g} is longer than the series, which spans {np.ptp(x):.3g}"
        elif grid.found and grid.deviation < 0.01 and high < FEWEST_STEPS * grid.spacing[0]:
            trouble = f"{high:g} cannot be seen at steps of {grid.spacing[0]:.3g}"
        else:
            continue
        warnings.warn(f"A period of {trouble}. State periods in {unit}.", stacklevel=3)
