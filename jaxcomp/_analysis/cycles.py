"""The cycles that a series' posterior has, judged against a rough function with no cycle."""

import dataclasses
import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from jaxcomp._analysis.drawn import parameters
from jaxcomp._analysis.forecast import tails
from jaxcomp._analysis.sizes import LEVEL
from jaxcomp._analysis.terms import factors_of, summarise
from jaxcomp._grammar.trees import Kernel
from jaxcomp._kernels.base import MAT12, ROUGH
from jaxcomp._kernels.params import Index, index_of
from jaxcomp._kernels.prior import Stated, extended
from jaxcomp._kernels.roles import BANDWIDTH, CYCLIC, LENGTH, PERIOD
from jaxcomp._records.fits import Fits
from jaxcomp._search import listed
from jaxcomp._search.jobs import Options

_NULLS = ROUGH[:2]  # Those with no cycle.
_NEAR = 0.5  # In cycles over the span: frequencies that are closer are one cycle.
_WORTH_NAMING = 0.25
_LEAST = 1e-3  # The weight that a tree needs in order to be asked.
_HARMONICS = 12
# A higher harmonic that has a kernel of its own is a cycle of its own, as the day is in the week.
_SHAPING = 6
_STRONG = 4  # The same, for a harmonic that is stronger than its fundamental.


@dataclasses.dataclass(frozen=True)
class Cycle:
    """A cycle, over all the candidates by weight, in the units of x."""

    period: float
    interval: tuple[float, float]  # 95%
    probability: float  # NaN unless the criterion is the evidence

    @property
    def likely(self) -> bool:
        """Whether it has most of the weight."""
        return math.isnan(self.probability) or self.probability >= 0.5


class _Sighting(NamedTuple):
    """One tree's cycle, in cycles over the span."""

    frequency: float  # at the mode
    draws: np.ndarray  # those that have this cycle
    weight: float  # the probability of the tree, and that its cycle is here
    slot: int


@lru_cache(maxsize=4)
def cycles(fits: Fits) -> tuple[Cycle, ...]:
    """Those of a single series, the most probable first."""
    if fits.columns > 1 or not fits.weights.any():
        return ()
    sightings = _sightings(fits, fits.weights[0])
    bayesian = fits.settings.criterion == "evidence"
    found = _named(fits, sightings, [], 1)
    if found and bayesian and str(MAT12) not in fits.settings.kernels:
        rough, weights = _rivals(fits, _NULLS)
        if weights.sum() > _LEAST:  # Otherwise there is no doubt for the others to remove.
            rough, weights = _rivals(fits, ROUGH)
        found = _named(fits, sightings, _sightings(rough, weights), max(1 - weights.sum(), 0))
    if bayesian:
        return found
    return tuple(dataclasses.replace(c, probability=math.nan) for c in found if c.likely)


def _rivals(fits: Fits, rivals: tuple[Kernel, ...]) -> tuple[Fits, np.ndarray]:
    """Some rough trees and their weights. All four start out as probable as the candidates."""
    # Its memory may be a few steps or the whole span, where the default prior expects the latter.
    span = float(np.ptp(fits.observed(0, modelled=True)[0]))
    memory = Stated({"MAT12.lengthscale": ("lognormal", span / 6, 2.0)})
    settings = dataclasses.replace(
        fits.settings,
        method="search",
        kernels=(),
        stated=extended(fits.settings.stated, memory),
        robust=False,
        weighs_log=False,
    )
    rough = listed.search(fits.modelled, rivals, settings, Options())
    trees = [fits.tree(0, slot) for slot in fits.ranked(0)]
    own = np.logaddexp.reduce(fits.score[0]) - math.log(
        sum(map(settings.stated.probability, trees))
    )
    scores = rough.log_evidence[0] - math.log(len(ROUGH))
    weights = np.exp(scores - np.logaddexp.reduce([own, *scores]))
    return dataclasses.replace(rough, labels=dataclasses.replace(fits.labels, drivers=())), weights


def _named(
    fits: Fits, sightings: list[_Sighting], rough: list[_Sighting], share: float
) -> tuple[Cycle, ...]:
    """The candidates' cycles that are probable enough, when they have this share of the weight.

    The rough trees add to the probability of a cycle that they have too, and name none.
    """
    span, left = float(np.ptp(fits.observed(0, modelled=True)[0])), sightings
    groups: list[tuple[float, list[_Sighting]]] = []
    while left := sorted(left, key=lambda seen: -seen.weight):
        centre, reach = left[0].frequency, _NEAR + 2 * min(left[0].draws.std(), 1)
        (group, left), (backing, rough) = (_split(own, centre, reach) for own in (left, rough))
        weight = share * sum(s.weight for s in group) + sum(s.weight for s in backing)
        groups.append((min(float(weight), 1.0), group))
    found: list[Cycle] = []
    for probability, group in sorted(groups, key=lambda pair: -pair[0]):
        if probability < _WORTH_NAMING:
            break
        draws = np.concatenate([seen.draws for seen in group])
        shares = np.concatenate([np.full(len(s.draws), s.weight / len(s.draws)) for s in group])
        ends = np.quantile(draws, [0.5, *tails(LEVEL)], weights=shares, method="inverted_cdf")
        mode = max(group, key=lambda seen: seen.weight).frequency
        ends[1:] = min(ends[1], mode), max(ends[2], mode)
        middle, high, low = (float(f"{span / max(end, 1e-9):.12g}") for end in ends)
        rates = [sorted((span / middle, span / other.period)) for other in found]
        rival = any(
            _is_harmonic(fast, slow) and other.probability + probability < 1.001
            for (slow, fast), other in zip(rates, found, strict=True)
        )
        if not rival:
            found.append(Cycle(middle, (low, high), probability))
    return tuple(found)


def _split(
    sightings: list[_Sighting], centre: float, reach: float
) -> tuple[list[_Sighting], list[_Sighting]]:
    """Each tree's first sighting near a frequency, and those that are not near it."""
    near = {s.slot: s for s in reversed(sightings) if abs(s.frequency - centre) < reach}
    return list(near.values()), [s for s in sightings if abs(s.frequency - centre) >= reach]


def _sightings(fits: Fits, weights: np.ndarray) -> list[_Sighting]:
    cyclic = [
        slot
        for slot in fits.ranked(0)
        if weights[slot] > _LEAST and index_of(fits.tree(0, slot), 1).of(*CYCLIC)
    ]
    return [
        seen._replace(weight=seen.weight * float(weights[slot]))
        for slot, draws in (parameters(fits, cyclic) if cyclic else {}).items()
        for seen in _of_one_tree(fits, slot, draws)
    ]


def _of_one_tree(fits: Fits, slot: int, draws: np.ndarray) -> list[_Sighting]:
    """The cycles that its mode shows, without those that are harmonics of another."""
    tree, params, mode = fits.tree(0, slot), fits.params(0, slot), fits.values[0, slot]
    index, span, found = index_of(tree, 1), float(np.ptp(fits.observed(0, modelled=True)[0])), []
    each = zip(tree.terms, factors_of(tree, params), params.variances, strict=True)
    for term, factors, variance in each:
        if (summary := summarise(factors, fits)) is None:
            continue
        places = index.of(*CYCLIC, leaves=term)
        powers = np.array([-index.entries[place].role.x_power for place in places])
        rates, drawn = (span * values[..., places] ** powers for values in (mode, draws))
        for period in summary.periods:
            own = abs(rates - span / period).argmin()
            # A product of two cycles may repeat at a multiple of both.
            leverage = summary.leverages.get(period, span / period / rates[own])
            # A sharp PER of two or three times the period can have the same cycle.
            multiples = np.arange(1, 4 if index.entries[places[own]].role is PERIOD else 2)
            each_multiple = np.outer(drawn[:, own], multiples)
            from_mode, from_shown = each_multiple - rates[own], each_multiple - span / period
            nearest = np.arange(len(draws)), abs(np.hstack([from_mode, from_shown])).argmin(1)
            gaps = np.hstack([from_mode, from_shown])[nearest]
            agree = abs(gaps) < max(1, rates[own] / 10)
            agree &= period < 2 * _reach(index, term, draws)
            agree |= fits.settings.criterion != "evidence"  # There the fit alone decides.
            slips = np.hstack([leverage * from_mode, bool(leverage) * from_shown])[nearest]
            frequencies = span / period + slips[agree]
            seen = _Sighting(span / period, frequencies, float(agree.mean()), slot)
            found += [(seen, variance)] * bool(agree.any())
    return [
        seen
        for seen, own in found
        if not any(
            _is_harmonic(seen.frequency, other.frequency, _SHAPING if own < size else _STRONG)
            for other, size in found
        )
    ]


def _reach(index: Index, term: tuple[int, ...], draws: np.ndarray) -> np.ndarray:
    """For each draw, the distance over which a term keeps its shape."""
    rates = np.sum(draws[:, index.of(LENGTH, leaves=term)] ** -2, 1)
    rates += 4 * np.pi**2 * np.sum(draws[:, index.of(BANDWIDTH, leaves=term)], 1)
    return np.maximum(rates, 1e-300) ** -0.5


def _is_harmonic(frequency: float, fundamental: float, most: int = _HARMONICS) -> bool:
    multiple = round(frequency / fundamental)
    return 2 <= multiple <= most and abs(frequency - multiple * fundamental) < min(
        _NEAR, 0.02 * frequency
    )
