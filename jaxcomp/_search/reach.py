"""Stated periods: in the units of x, and whether the series could show them."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from jaxcomp._data.grid import grid_of
from jaxcomp._data.labels import Labels
from jaxcomp._data.series import Data
from jaxcomp._grammar.bias import NO_BIAS
from jaxcomp._grammar.trees import Kernel, Leaf
from jaxcomp._kernels.base import PER
from jaxcomp._kernels.prior import Stated, bias_of
from jaxcomp._support.options import option

FEWEST_STEPS = 1.99  # In a cycle that a grid can show: two, but for rounding.
FEWEST_TURNS = 1.2  # That show a cycle to have come round.
MAX_PERIODS = 8


def as_periods(given: Any, data: Data, labels: Labels) -> list[float]:
    """From numbers in the units of x, durations, or text such as "12 months"."""
    listed = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    periods = [labels.length(period) for period in listed]
    if len(periods) > MAX_PERIODS or not all(0 < period < np.inf for period in periods):
        raise ValueError(
            f"periods is up to {MAX_PERIODS} positive numbers in the units of x or, for dates, "
            f"lengths in seconds, hours, days, weeks, months or years; got {given!r}."
        )
    for period, text in zip(periods, map(str, listed), strict=True):
        _check(period, period, data, labels, bare=not re.search("[a-df-z:]", text))
    return periods


def known_cycle(period: float) -> Leaf:
    return PER(period=float(f"{period:.7g}"))


def known_periods(trees: Iterable[Kernel], stated: Stated) -> set[float]:
    biases = {bias_of(stated, f, "period") for t in trees for f in t.leaves if f.kind == PER.kind}
    return {float(bias.low) for bias in biases if bias.fixed}


def check_periods(data: Data, labels: Labels, trees: Iterable[Kernel], stated: Stated) -> None:
    biases = {bias_of(stated, f, "period") for t in trees for f in t.leaves if f.kind == PER.kind}
    for bias in biases - {NO_BIAS}:
        if not bias.family:  # A distribution reaches everywhere.
            _check(bias.low, bias.high, data, labels, bare=True)


def _check(low: float, high: float, data: Data, labels: Labels, bare: bool) -> None:
    """By the series with most points. A `bare` number may have been meant in another unit."""
    row = int(np.isnan(data.y).sum(1).argmin())
    x = data.x[row, ~np.isnan(data.y[row]), 0]
    if data.x.shape[-1] > 1 or len(np.unique(x)) < 3:
        return
    grid, unit = grid_of(x), f"{labels.unit}s" if labels.unit else "the units of x"
    step, natural = float(grid.spacing[0]), np.array(labels.natural_periods())
    if grid.found and grid.deviation < 0.01 and high < FEWEST_STEPS * step:
        raise ValueError(
            f"A period of {labels.duration(high)} cannot be seen at steps of "
            f"{labels.duration(step)}. Give two steps or more, in {unit}."
        )
    if not (bare and labels.unit):
        return
    in_steps = low == high and any(abs(low * step / natural - 1) < 0.01)
    if (in_steps or low > np.ptp(x)) and not any(abs(low / natural - 1) < 0.01):
        other = f", and not {labels.duration(low * step)}" * bool(in_steps)
        raise ValueError(
            f"A period of {low:g} is in {unit} here{other}. The series spans "
            f"{labels.duration(np.ptp(x))}. State it with its unit, as in "
            f"{option('periods', '12 months')}"
        )
