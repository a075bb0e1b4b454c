"""How to read a messy series: as y or under a transform, and without which outliers.

A few plain trees are fitted to each reading, and the one with the most evidence is searched.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxcomp._data import returns, transform
from jaxcomp._fitting.model import WHOLE
from jaxcomp._fitting.objective import Objective
from jaxcomp._fitting.outliers import Outliers, pursue
from jaxcomp._grammar.trees import Kernel
from jaxcomp._records.fits import Fits, merge
from jaxcomp._search import episodes, evidence
from jaxcomp._search.chunks import Chunk
from jaxcomp._search.refits import quickly
from jaxcomp._search.tasks import Lane, Task, run

_FEWEST = 12  # With fewer points, a series is taken as it is.
_SHORTEST = 32  # With fewer, it has no long episode.
_JUDGES = 4  # The trees of a series under which outliers are sought.
_LOOKS = 3  # At a long episode, each with a fit that lacks what the last look found.


class Reading(NamedTuple):
    score: np.ndarray  # (series,): the log evidence, as a density of y itself
    odd: np.ndarray  # (series, n), in the order of the data
    abrupt: (
        np.ndarray
    )  # (series,): where in the sorted points a long episode may have an end, or −1
    models: list[episodes.Model]  # each series' best fit
    values: dict[Kernel, np.ndarray]  # every tree's, (series, P) in the data's units

    def warm(self, rows: np.ndarray) -> dict[Kernel, np.ndarray]:
        return {tree: own[rows] for tree, own in self.values.items()}


def read(
    chunk: Chunk,
    trees: Sequence[Kernel],
    periods: Collection[float],
    fit: Callable[[Chunk], Fits | None],
) -> Fits | None:
    """`fit` the best reading of each series, as judged by `trees`. The `periods` are known."""
    settings, n, (x, y, _, bounds, _) = chunk.settings, chunk.heights.n, chunk.data
    # Where half of the values are one number, such as 0, the others are not outliers.
    rows = np.flatnonzero((n >= _FEWEST) & (2 * (y == np.nanmedian(y, 1)[:, None]).sum(1) < n))
    if not (settings.robust or settings.weighs_log) or not len(rows) or not trees:
        return fit(chunk)
    judge = chunk.under(replace(settings, criterion="evidence", prior=True))
    edges, odd = transform.no_edges(len(y)), np.zeros(y.shape, bool)
    plain = _judge(judge.revised(rows, edges[rows], odd[rows]), trees)
    odd[rows], tried = plain.odd, transform.edges_for(y, bounds)[rows]
    if settings.weighs_log and (bounded := ~np.isnan(tried).all(1)).any():
        rows, tried = rows[bounded], tried[bounded]
        bent = _judge(judge.revised(rows, tried, np.zeros_like(odd[rows])), trees)
        # A wild point is odd on either scale, and is no evidence for the one that tames it more.
        both, scores = odd[rows] & bent.odd, np.array([plain.score[bounded], bent.score])
        if len(some := np.flatnonzero(both.any(1))):
            starts = plain.warm(np.flatnonzero(bounded)[some]), bent.warm(some)
            for score, own, warm in zip(scores, (edges[rows], tried), starts, strict=True):
                clean = judge.revised(rows[some], own[some], both[some])
                score[some] = _pursue(clean, clean, clean.rows, trees, warm).score
        jacobian = np.nansum(np.log(transform.jacobian(tried, y[rows])) * ~both, 1)
        wins = scores[1] + jacobian > scores[0]
        edges[rows[wins]], odd[rows[wins]] = tried[wins], bent.odd[wins]
    spikes = np.full((len(y), returns.MOST, 3), np.nan)
    for row in np.flatnonzero((n >= _FEWEST) & (chunk.columns == 1) & settings.robust):
        seen = ~np.isnan(y[row])
        places, suspects = x[row, seen, 0], odd[row, seen]
        if periods:  # A judge's own cycle can have an alias that passes through the spikes.
            suspects |= returns.standing_out(places, y[row, seen])
        if suspects.sum() > 1:
            due, spikes[row] = returns.on_schedule(places, suspects, periods)
            odd[row, seen] &= ~due
    # Series with outliers or spikes need other programs, so they are fitted apart.
    kinds, done = odd.any(1) + 2 * ~np.isnan(spikes[:, 0, 0]), []
    for rows in (np.flatnonzero(kinds == kind) for kind in np.unique(kinds)):
        own = chunk.revised(rows, edges[rows], odd[rows])
        if fits := fit(own.with_basis(returns.with_spikes(own.data.basis, spikes[rows], x[rows]))):
            done.append((rows, replace(fits, spikes=spikes[rows])))
    listed = done[0][1].trees if done and settings.method == "search" else ()
    return merge(chunk.data, done, listed, settings) if done else None


def _pursued(chunk: Chunk, tasks: Sequence[Task]) -> list[Outliers]:
    blank = Outliers._make([-np.inf, np.zeros(chunk.shape.n, bool), -1.0])
    return run(_outliers, chunk, tasks, blank)


def _outliers(objective: Objective, lane: Lane) -> Outliers:
    known = objective.solver.condition(objective.covariance(lane.theta), objective.points)
    return pursue(known.solution, known.points)


def _judge(chunk: Chunk, trees: Sequence[Kernel]) -> Reading:
    found = _pursue(chunk, chunk, chunk.rows, trees)
    if len(rows := np.flatnonzero(found.odd.any(1))):
        # Outliers spoil the fit that finds them, so look again with a fit that lacks them.
        clean = chunk.revised(rows, chunk.edges[rows], found.odd[rows])
        again = _pursue(clean, chunk, rows, trees)
        found.score[rows], found.odd[rows] = again.score, again.odd
        for tree, values in again.values.items():
            found.values[tree][rows] = values
    # In a series that needs a subsample, one episode matters less than the fits that would find it.
    room = (chunk.heights.n >= _SHORTEST) & (chunk.columns == 1) & (chunk.shape.n <= WHOLE)
    if len(rows := np.flatnonzero((found.abrupt >= 0) & room)):
        _look_for_episodes(chunk, rows, trees, found)
    return found


def _look_for_episodes(
    chunk: Chunk, rows: np.ndarray, trees: Sequence[Kernel], found: Reading
) -> None:
    """Leave a long episode out of each reading that has more evidence with it."""
    models, odd = [found.models[row] for row in rows], found.odd[rows]
    tried = np.zeros_like(odd)
    for _ in range(_LOOKS):
        masks = episodes.propose(chunk, rows, models, found.abrupt[rows], odd)
        if not (new := masks.any(1) & (masks != tried).any(1)).any():
            return
        rows, tried, edges = rows[new], masks[new], chunk.edges[rows[new]]
        clean = chunk.revised(rows, edges, tried | odd[new])
        whole = chunk.revised(rows, edges, tried)
        score, odd, _, models, _ = _pursue(clean, whole, clean.rows, trees, found.warm(rows))
        score += episodes.weigh(chunk, rows, models, tried, odd)
        wins = score > found.score[rows]
        found.score[rows[wins]], found.odd[rows[wins]] = score[wins], (tried | odd)[wins]


def _pursue(
    fitter: Chunk,
    whole: Chunk,
    rows: np.ndarray,
    trees: Sequence[Kernel],
    warm: Mapping[Kernel, np.ndarray] = {},
) -> Reading:
    """Fit the trees to the fitter's series, and judge by them all the points of the same `rows`."""
    starts = {tree: fitter.to_theta(tree, fitter.rows, own) for tree, own in warm.items()}
    fits = quickly(fitter, trees, starts)
    values = [(tree, fitter.to_values(tree, fitter.rows, fit.theta)) for tree, fit in fits.items()]
    occams = [evidence.integrate(fitter, t, fitter.rows, fit).occam for t, fit in fits.items()]
    scores = np.array([own - fit.loss for own, fit in zip(occams, fits.values(), strict=True)])
    if not whole.settings.robust:
        best = whole.to_density(rows, np.fmax.reduce(scores))
        return Reading(
            best, np.zeros_like(whole.outliers[rows]), np.full(len(rows), -1), [], dict(values)
        )
    moved = [Task(tree, rows, whole.to_theta(tree, rows, own)[:, None]) for tree, own in values]
    # The trees with the least evidence would take long to show the same outliers.
    hopeful = np.argsort(np.argsort(-np.nan_to_num(scores, nan=-np.inf), 0), 0) < _JUDGES
    moved = [
        t._replace(theta=np.where(own[:, None, None], t.theta, np.nan))
        for t, own in zip(moved, hopeful, strict=True)
    ]
    found = _pursued(whole, moved)
    with np.errstate(invalid="ignore"):
        scores += [
            new.score[:, 0] - fit.log_likelihood
            for new, fit in zip(found, fits.values(), strict=True)
        ]
    scores = np.nan_to_num(scores, nan=-np.inf)
    pick = scores.argmax(0), fitter.rows
    odd = whole.unsorted(rows, np.array([new.odd[:, 0] for new in found])[pick])
    abrupt = np.array([new.abrupt[:, 0] for new in found])[pick].astype(int)
    models = [(values[k][0], values[k][1][i]) for k, i in zip(*pick, strict=True)]
    return Reading(whole.to_density(rows, scores.max(0)), odd, abrupt, models, dict(values))
