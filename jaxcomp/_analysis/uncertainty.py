"""The doubt about fitted parameters: their intervals, and the cycles that the fits agree on."""

import dataclasses
from typing import NamedTuple

import numpy as np

from jaxcomp._analysis.forecast import mixture_quantile, tails, z_score
from jaxcomp._analysis.sizes import LEVEL
from jaxcomp._analysis.terms import factors_of, summarise
from jaxcomp._kernels.params import Params, index_of
from jaxcomp._kernels.roles import CYCLIC, FAR, OFFSET
from jaxcomp._records.fits import Fits
from jaxcomp._search.chunks import Job, cut

_NEAR = 0.5  # In cycles over the span: frequencies that are closer are one cycle.
_WORTH_NAMING = 0.25
_HARMONICS = 12
# A higher harmonic that has a kernel of its own is a cycle of its own, as the day is in the week.
_SHAPING = 6
_STRONG = 4  # The same, for a harmonic that is stronger than its fundamental.
_DRAWS = 2000


@dataclasses.dataclass(frozen=True)
class Cycle:
    """A cycle, over all the candidates by weight, in the units of x."""

    period: float
    interval: tuple[float, float] | None  # 95%; None for a result saved in format 1
    probability: float


class _Sighting(NamedTuple):
    """One fit's cycle, in cycles over the span."""

    frequency: float
    sd: float
    slot: int
    weight: float  # the probability of the tree, and that its cycle is here


def interval(fits: Fits, slot: int) -> tuple[Params, Params] | None:
    """Both ends of each parameter of one fit to a single series."""
    tree, index = fits.tree(0, slot), index_of(fits.tree(0, slot), fits.columns)
    size, rows = len(index), np.zeros(1, int)
    reach = z_score(LEVEL) * fits.sd[0, slot, :size]
    if np.isnan(reach).any() or not np.isfinite(fits.log_likelihood[0, slot]):
        return None
    (chunk,) = cut(Job(fits.trees, fits.settings, fits.columns), fits.modelled)
    values = fits.values[0, slot, :size]
    (mode,) = chunk.to_theta(tree, rows, values[None])
    # A parameter that may well be far from its mode could be anywhere within its bounds.
    reach = np.where(fits.astray[0, slot, :size] > 1 - LEVEL, FAR, reach)
    ends = chunk.within_limits(tree, rows, mode[None, None], np.array([-reach, reach]))[0]
    moved = np.where(np.eye(size, dtype=bool), ends[:, None], mode).reshape(-1, size)
    found = chunk.to_values(tree, rows.repeat(len(moved)), moved).reshape(2, size, size)
    own = np.sort(np.einsum("kii->ki", found), 0)
    if index.of(OFFSET):
        # The variance of a term with a line in it moves with the offset too, so it takes draws.
        root = fits.spread[0, slot, :size, :size].astype(float)
        root = root if root.shape[1] == size else np.diag(root[:, 0])
        moves = np.random.default_rng(0).normal(size=(_DRAWS, size)) @ root.T
        draws = chunk.within_limits(tree, rows, mode[None, None], moves)[0]
        spans = np.quantile(chunk.to_values(tree, rows.repeat(_DRAWS), draws), tails(LEVEL), 0)
        lined = [bool(index.of(OFFSET, leaves=term)) for term in tree.terms]
        own[:, np.compress(lined, index.variances)] = spans[:, np.compress(lined, index.variances)]
    # A line that may be flat has its offset anywhere.
    own[:, index.mask(OFFSET) & (abs(ends).max(0) >= np.pi / 2)] = [[-np.inf], [np.inf]]
    low, high = map(index.unflatten, np.where(reach == 0, values, own))
    return low, high


def cycles(fits: Fits) -> tuple[Cycle, ...]:
    """Those of a single series, the most probable first."""
    if fits.columns > 1 or not fits.weights.any():
        return ()
    x, weights = fits.observed(0, modelled=True)[0], fits.weights[0]
    span = float(np.ptp(x))
    left = [
        seen
        for slot in fits.ranked(0)
        if weights[slot] > 1e-4
        for seen in _sightings(fits, slot, x)
    ]
    groups: list[list[_Sighting]] = []
    while left:
        near = [
            abs(s.frequency - left[0].frequency) < _NEAR + 2 * min(np.nan_to_num(left[0].sd), 1)
            for s in left
        ]
        same = {s.slot: s for s, close in reversed(list(zip(left, near, strict=True))) if close}
        groups.append(list(same.values()))
        left = [s for s, close in zip(left, near, strict=True) if not close]
    found: list[Cycle] = []
    for group in sorted(groups, key=lambda group: -sum(s.weight for s in group)):
        frequency, sd, _, shares = (np.array(part) for part in zip(*group, strict=True))
        parts = frequency[None, :, None], np.nan_to_num(sd)[None, :, None], shares[None]
        middle, high, low = (
            span / max(mixture_quantile(*parts, p).item(), 1e-9) for p in (0.5, *tails(LEVEL))
        )
        middle, high, low = (float(f"{end:.12g}") for end in (middle, high, low))
        probability = min(float(shares.sum()), 1.0)
        rates = [sorted((span / middle, span / other.period)) for other in found]
        rival = any(
            _is_harmonic(fast, slow) and other.probability + probability < 1.001
            for (slow, fast), other in zip(rates, found, strict=True)
        )
        if probability >= _WORTH_NAMING and not rival:
            found.append(Cycle(middle, None if np.isnan(sd).any() else (low, high), probability))
    return tuple(found)


def _sightings(fits: Fits, slot: int, x: np.ndarray) -> list[_Sighting]:
    """A fit's cycles, without those that are harmonics of another."""
    tree, params, span = fits.tree(0, slot), fits.params(0, slot), float(np.ptp(x))
    index, found = index_of(tree, 1), []
    each = zip(tree.terms, factors_of(tree, params), params.variances, strict=True)
    for term, factors, variance in each:
        summary, places = summarise(factors, fits), index.of(*CYCLIC, leaves=term)
        rates = span * fits.values[0, slot, places] ** [
            -index.entries[i].role.x_power for i in places
        ]
        if summary is None:
            continue
        for period in summary.periods:
            nearest = abs(rates - span / period).argmin()
            # A product of two cycles may repeat at a multiple of both.
            leverage = summary.leverages.get(period, span / period / rates[nearest])
            sd = fits.sd[0, slot, places[nearest]] * leverage
            weight = fits.weights[0, slot] * (1 - fits.astray[0, slot, places[nearest]])
            found.append((_Sighting(span / period, float(sd), slot, float(weight)), variance))
    return [
        seen
        for seen, own in found
        if not any(
            _is_harmonic(seen.frequency, other.frequency, _SHAPING if own < size else _STRONG)
            for other, size in found
        )
    ]


def _is_harmonic(frequency: float, fundamental: float, most: int = _HARMONICS) -> bool:
    multiple = round(frequency / fundamental)
    return 2 <= multiple <= most and abs(frequency - multiple * fundamental) < min(
        _NEAR, 0.02 * frequency
    )
