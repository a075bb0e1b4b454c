"""What each product of base kernels in a fit amounts to."""

import dataclasses
import math

import numpy as np

from jaxcomp._analysis.harmonics import Shown, shown
from jaxcomp._data.labels import Labels
from jaxcomp._grammar.trees import Kernel, Leaf
from jaxcomp._kernels.params import Params
from jaxcomp._records.fits import Fits

Factors = list[tuple[Leaf, dict[str, float]]]

_TEXTURES = {"MAT12": "jagged", "MAT32": "rough", "MAT52": "fairly smooth", "RQ": "many-scaled"}


@dataclasses.dataclass(frozen=True)
class Term:
    """What a product of base kernels amounts to, on inputs of one column."""

    start: float  # of the stretch of x in which it acts
    end: float
    window: str
    periods: list[float]
    length: float  # the distance over which it changes; infinite if it does not
    texture: str
    degree: int
    white: bool
    leverages: dict[float, float]  # of those periods that are `Shown`


def factors_of(tree: Kernel, params: Params) -> list[Factors]:
    """Each term's base kernels, with their parameters."""
    return [[(tree.leaves[i], params.factors[i]) for i in term] for term in tree.terms]


def summarise(factors: Factors, fits: Fits, row: int = 0) -> Term | None:
    """None on several columns, and for a user's own kernel."""
    (x, y, _), labels, leverages = fits.observed(row, modelled=True), fits.labels, {}
    if x.shape[1] > 1 or any(leaf.kind.custom for leaf, _ in factors):
        return None
    if fits.modelled.basis is not None:
        basis = fits.modelled.basis[row, fits.order(row, modelled=True)]
        y = y - basis @ np.linalg.lstsq(basis, y - y.mean())[0]
    start, end = float(x.min()), float(x.max())
    span, window, periods, lengths, texture = end - start, "", [], [], "smooth"
    for leaf, values in factors:
        kind = leaf.kind.name
        if kind == "PER" and values["period"] < span:
            own = Shown(float(values["period"]), 1.0)
            if leaf.seeks_cycle and sum(other.kind.cyclic for other, _ in factors) == 1:
                own = shown(own.period, float(values["lengthscale"]), x[:, 0], y)
                leverages[own.period] = own.leverage
            periods.append(own.period)
        elif kind == "PER":  # It never repeats within the data, where it acts as an RBF.
            lengths.append(float(values["lengthscale"] * values["period"]) / (2 * math.pi))
        elif kind == "SM":
            lengths.append(1 / (2 * math.pi * math.sqrt(values["bandwidth"])))
            periods += [1 / float(values["frequency"])] if values["frequency"] * span > 1 else []
        elif kind in ("AFTER", "BEFORE"):
            place, margin = float(values["location"]), 2 * float(values["width"])
            window += _window(kind, place, x, labels)
            # Measure the part where the change is over, if that leaves enough of it.
            if kind == "AFTER":
                start = max(start, min(place + margin, (min(place, end) + end) / 2))
            else:
                end = min(end, max(place - margin, (max(place, start) + start) / 2))
        elif "lengthscale" in values:
            lengths.append(float(values["lengthscale"]))
            texture = _TEXTURES.get(kind, texture)
    length = sum(length**-2 for length in lengths) ** -0.5 if lengths else math.inf
    degree = sum(leaf.kind.name == "LIN" for leaf, _ in factors)
    white = any(leaf.kind.white for leaf, _ in factors)
    # A cycle that loses its shape well before it comes round is no cycle.
    # Nor is one that a changepoint leaves no room to.
    longest = min(2 * length, end - start if window else math.inf)
    periods = _main_period_first([p for p in periods if p < longest], end - start)
    return Term(
        start, end, window, [] if white else periods, length, texture, degree, white, leverages
    )


def _window(kind: str, place: float, x: np.ndarray, labels: Labels) -> str:
    """When a part acts. On a calendar, that is from its first date or until its last."""
    within = x[x >= place] if kind == "AFTER" else x[x <= place]
    if labels.calendar and len(within):
        place = within[abs(within - place).argmin()]
    return f" {'from' if kind == 'AFTER' else 'until'} {labels.place(place)}"


def _main_period_first(periods: list[float], span: float) -> list[float]:
    """A product repeats at a common multiple of its periods, if a small one is seen three times.

    Failing that, it is measured over the longest of them that is seen so often.
    """
    periods = sorted(periods, key=lambda period: -period if 3 * period < span else period)
    for whole in periods[0] * np.arange(1, 5) if periods else ():
        counts = whole / np.array(periods)
        misses = abs(counts - counts.round().clip(1, 12))
        if 3 * whole < span and misses.max() < 0.03:
            return [float(whole)]
    return periods
