"""What changed in a single series, and when: from all the candidates, and runs of odd points."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jaxcomp._analysis.drawn import parameters
from jaxcomp._analysis.effects import ASSERTED
from jaxcomp._analysis.odd import odd_runs
from jaxcomp._analysis.sizes import Size, likely
from jaxcomp._analysis.terms import factors_of, summarise
from jaxcomp._data.grid import spacing_of
from jaxcomp._fitting.outliers import LONGEST
from jaxcomp._kernels.params import has_role, index_of
from jaxcomp._kernels.roles import LOCATION
from jaxcomp._records.fits import Fits
from jaxcomp._search.asking import Question, ask
from jaxcomp._search.episodes import densities
from jaxcomp._search.joint import PROBES, Joint

_RUN = 3  # Odd points in a row that make an episode.
_PLAIN = 2.5  # In standard deviations: a smaller jump is no step, where the term has more to it.
_NEAR = 0.03  # Of the span: changes that are closer are one.


@dataclasses.dataclass(frozen=True)
class Change:
    """A change, in the units of x and y.

    Its size is what holds after it less what held before: for a "step" the level; for a "slope"
    the rise in one unit of x; for "noise" the standard deviation; and for a "pattern", which is a
    cycle or a curve that starts or stops, the level again. That of an "episode" is the mean
    departure from the course that the earlier points were on.
    """

    kind: str
    at: float
    size: float
    interval: tuple[float, float]  # 95%
    probability: float
    at_interval: tuple[float, float]
    until: float | None = None  # the last point of one that passes


class _Sighting(NamedTuple):
    kind: str
    slot: int
    at: float
    blur: float  # the doubt about its place
    width: float
    size: float
    sd: float
    until: float | None = None


class _Edge(NamedTuple):
    """One changepoint of a fit, with the terms that it switches."""

    slot: int
    side: int  # 1 if they act after it, −1 if before
    at: float
    blur: float
    width: float
    terms: list[bool]
    white: bool
    until: float | None  # where another switches them off again


def changes(fits: Fits) -> tuple[Change, ...]:
    """Those that are more likely than not, in order of x."""
    if fits.columns > 1 or not fits.weights.any():
        return ()
    x, slots = fits.observed(0, modelled=True)[0][:, 0], likely(fits)
    edges = [edge for slot in slots for edge in _edges(fits, slot, x)]
    questions = [Question(0, e.slot, _probes(fits, e, x), e.terms) for e in edges]
    asked = zip(edges, questions, ask(fits, questions), strict=True)
    left = [s for edge, q, answer in asked for s in _sightings(fits, edge, x, q.x, answer)]
    found = list(_episodes(fits, slots))
    while left:
        first, group = left[0], defaultdict(list)
        reach = max(_NEAR * np.ptp(x), 3 * spacing_of(x), 2 * (first.blur + first.width))
        for seen in [s for s in left if s.kind == first.kind and abs(s.at - first.at) < reach]:
            group[seen.slot].append(seen)
            left.remove(seen)
        weights = [slots[slot] for slot in group]
        sums = [
            (sum(s.size for s in own), np.hypot.reduce([s.sd for s in own]))
            for own in group.values()
        ]
        size = Size.over(sums, weights)
        at = Size.over([own[0][2:4] for own in group.values()], weights)
        if (probability := min(sum(weights), 1.0)) >= ASSERTED:
            span = max(at.low, float(x[0])), min(at.high, float(x[-1]))
            found.append(
                Change(first.kind, at.value, size.value, size[1:], probability, span, first.until)
            )
    return tuple(sorted(found, key=lambda change: change.at))


def _edges(fits: Fits, slot: int, x: np.ndarray) -> Iterator[_Edge]:
    tree, factors = fits.tree(0, slot), fits.params(0, slot).factors
    sides = {
        i: 1 if leaf.kind.name == "AFTER" else -1
        for i, leaf in enumerate(tree.leaves)
        if has_role(leaf, LOCATION) and not leaf.kind.custom
    }
    groups: dict[tuple[int, int | None, bool], list[int]] = defaultdict(list)
    for number, term in enumerate(tree.terms):
        own = sorted((i for i in term if i in sides), key=lambda i: float(factors[i]["location"]))
        white = any(tree.leaves[i].kind.white for i in term)
        opens, closes = [i for i in own if sides[i] > 0][-1:], [i for i in own if sides[i] < 0][:1]
        if own:
            groups[[*opens, *closes][0], closes[0] if opens and closes else None, white].append(
                number
            )
    draws = parameters(fits, [slot])[slot] if groups else np.zeros(0)
    for (leaf, end, white), numbers in groups.items():
        at, width = (float(factors[leaf][name]) for name in ("location", "width"))
        places = draws[:, index_of(tree, 1).of(LOCATION, leaves=[leaf])[0]]
        sd = np.quantile(abs(places - at), 0.68)
        blur = float(np.clip(sd, spacing_of(x) / 4, max(3 * width, spacing_of(x))))
        until = None if end is None else float(factors[end]["location"])
        terms = [number in numbers for number in range(len(tree.terms))]
        if x[0] < at < x[-1] and (until is None or ((x > at) & (x < until)).any()):
            yield _Edge(slot, sides[leaf], at, blur, width, terms, white, until)


def _probes(fits: Fits, edge: _Edge, x: np.ndarray) -> np.ndarray:
    """The change and a point far on the side that acts, then one cycle of the terms from it on."""
    if edge.until is not None:
        inside = x[(x > edge.at) & (x < edge.until)]
        return np.r_[x[0], _thinned(inside, PROBES - 1)]
    if edge.white:
        return edge.at + np.array([-6, 6]) * edge.width
    factors = factors_of(fits.tree(0, edge.slot), fits.params(0, edge.slot))
    terms = [summarise(f, fits) for f, own in zip(factors, edge.terms, strict=True) if own]
    period = max((p for term in terms if term for p in term.periods), default=0)
    cycle = edge.at + edge.side * np.linspace(0, period, PROBES - 2, endpoint=False)
    return np.r_[edge.at, x[-1] if edge.side > 0 else x[0], cycle]


def _sightings(
    fits: Fits, edge: _Edge, x: np.ndarray, probes: np.ndarray, answer: Joint
) -> Iterator[_Sighting]:
    tree, before = fits.tree(0, edge.slot), int(np.sum(x < edge.at))
    counts = (
        before,
        int(np.sum((x > edge.at) & (x < (np.inf if edge.until is None else edge.until)))),
    )

    def seen(kind: str, size: float, sd: float, jump: float = 0.0) -> _Sighting:
        if fits.logs[0]:
            near, half = _heights(fits, edge.at, jump), size / 2 * bool(jump)
            slope = fits.slope(np.append(near - half, near + half)).mean()
            size, sd = float(fits.rise(near - half, size)) if jump else size * slope, sd * slope
        until = edge.until and float(x[x < edge.until][-1])
        return _Sighting(kind, edge.slot, edge.at, edge.blur, edge.width, size, sd, until)

    if edge.white:
        sds = np.sqrt([answer.noise[0], answer.noise[1:].mean()])
        yield seen("noise", sds[1] - sds[0], np.sqrt(np.sum(sds**2 / 2 / np.maximum(counts, 1))))
        return
    if edge.until is not None:
        size, sd = answer.of(np.r_[0, np.ones(len(probes) - 1)] / (len(probes) - 1))
        yield seen("episode", size, sd, size)
        return
    # Dividing by the sigmoid leaves what it switches.
    whole = edge.side * (1 + np.exp(-edge.side * (probes - edge.at) / edge.width))
    jump, sd = answer.of(whole * np.r_[0, 0, np.ones(PROBES - 2)] / (PROBES - 2))
    leaves = [
        tree.leaves[i] for t, own in zip(tree.terms, edge.terms, strict=True) if own for i in t
    ]
    rest = [leaf for leaf in leaves if leaf.kind.parameters and not has_role(leaf, LOCATION)]
    noise, fewer = float(answer.noise[0]), max(min(counts), 1)
    if not rest:
        # The fit has the place and the width as known, and no drift that is too faint to be worth
        # a term. Either moves the size by about as much as a free line would.
        blurred = (
            noise * np.sum(1 / np.maximum(counts, 1)) * 2 * min(1 + edge.width / spacing_of(x), 2)
        )
        step = seen("step", jump, np.sqrt(sd**2 + blurred), jump)
        placed = max(edge.width, spacing_of(x) * 4 * noise / jump**2)
        if placed < spacing_of(x) / 4:  # It lies between two points, and anywhere there.
            ends = x[before - 1 : before + 1]
            yield step._replace(at=ends.mean(), blur=np.ptp(ends) / 4)
        else:
            yield step._replace(blur=min(edge.blur, placed))
    elif all(leaf.kind.additive for leaf in rest):
        # The fit has the line's offset as known, so each size gets a free line's variance besides.
        slope, spread = answer.of(
            whole * np.r_[-1, 1, np.zeros(PROBES - 2)] / (probes[1] - edge.at)
        )
        spread = np.sqrt(spread**2 + 12 * noise / fewer / min(abs(x[[0, -1]] - edge.at)) ** 2)
        sd = np.sqrt(sd**2 + 8 * noise / fewer + slope**2 * (edge.blur**2 + edge.width**2))
        least = min(_PLAIN, max(abs(jump) / sd, abs(slope) / spread))
        yield from [seen("step", jump, sd, jump)] * bool(abs(jump) / sd >= least)
        yield from [seen("slope", slope, spread)] * bool(abs(slope) / spread >= least)
    else:
        cyclic = any(leaf.kind.cyclic for leaf in rest)
        yield seen("step" if abs(jump) > _PLAIN * sd else "pattern", jump, sd, jump)
        yield from [seen("pattern", jump, sd, jump)] * bool(cyclic and abs(jump) > _PLAIN * sd)


def _heights(fits: Fits, at: float, jump: float) -> np.ndarray:
    """Of the nearest fifth of the modelled points, as they would be halfway up a jump."""
    x, y = fits.data.x[0, :, 0], fits.modelled.y[0]
    sides = [np.flatnonzero(~np.isnan(y) & (side * (x - at) > 0)) for side in (-1, 1)]
    count = max(min(*map(len, sides), max(fits.n[0] // 10, 6)), 1)
    near = np.concatenate([own[np.argsort(abs(x[own] - at))[:count]] for own in sides])
    return np.asarray(y[near] - np.sign(x[near] - at) * jump / 2)


def _episodes(fits: Fits, slots: dict[int, float]) -> Iterator[Change]:
    from scipy.special import expit  # Slow to import, and a plain search does without it.

    for run in (run for run in odd_runs(fits) if len(run) >= _RUN):
        points = _thinned(run, PROBES)
        x, y, errors, _, basis = fits.transformed.rows(0)
        x, y, bars = x[points, 0], y[points], 0 if errors is None else errors[points] ** 2
        basis = None if basis is None else basis[points]
        (best,) = ask(fits, [Question(0, next(iter(slots)), x, None, basis)])
        errors, spread = y - fits.mean[0] - best.mean, best.covariance + np.diag(best.noise + bars)
        if abs(errors.sum()) < 0.8 * abs(errors).sum():
            continue
        rest = best.quadratic, int(fits.n[0] - fits.odd[0].sum())
        without, *_, within = densities(errors, spread, *rest)
        # A long one may not be quite over, and a course through the later points would sag with it.
        later = (fits.data.x[..., 0] > x[0]) & (len(run) > LONGEST)
        before = dataclasses.replace(fits, odd=fits.odd | later & ~np.isnan(fits.data.y))
        level, sizes = np.nanmean(before.modelled.y) * fits.settings.center, []
        for answer in ask(before, [Question(0, slot, x, None, basis) for slot in slots]):
            usual, spread = answer.mean + level, answer.covariance + np.diag(answer.noise + bars)
            slopes, gaps = fits.slope(usual) / len(x), fits.to_y(y[None]) - fits.to_y(usual[None])
            sizes.append((gaps.mean(), np.sqrt(slopes @ spread @ slopes)))
        size = Size.over(sizes, [*slots.values()])
        first, last, probability = float(x[0]), float(x[-1]), float(expit(within - without))
        if probability >= ASSERTED:
            yield Change("episode", first, size.value, size[1:], probability, (first, first), last)


def _thinned(values: Sequence[float] | np.ndarray, most: int) -> np.ndarray:
    places = np.linspace(0, len(values) - 1, min(len(values), most))
    return np.asarray(values)[places.round().astype(int)]
