"""How to read a messy series: as y or as its logarithm, and without which odd points.

A few plain trees are fitted to each reading, and the one with the most evidence is searched.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

from jaxcomp._data.grid import spacing_of
from jaxcomp._fitting.odd import LONGEST, Oddities
from jaxcomp._grammar.trees import Kernel
from jaxcomp._records.fits import Fits, merge
from jaxcomp._search import episodes, evidence, programs
from jaxcomp._search.lineage import QUICK, fit_lineage, relatives
from jaxcomp._search.runner import Runner, Task

_FEWEST = 12  # With fewer points, a series is taken as it is.
_RETURNS = 3  # Times that an oddity must come round, to be a cycle.
_PAIRED = 12  # The first so many odd points suggest its period.
_SHORTEST = 32  # With fewer, it has no long episode.
_LOOKS = 3  # At a long episode, each with a fit that lacks what the last look found.


class Reading(NamedTuple):
    score: np.ndarray  # (series,): the log evidence, as a density of y itself
    odd: np.ndarray  # (series, n), in the order of the data
    abrupt: (
        np.ndarray
    )  # (series,): where in the sorted points a long episode may have an end, or −1
    models: list[episodes.Model]  # each series' best fit


def read(
    runner: Runner, trees: Sequence[Kernel], fit: Callable[[Runner], Fits | None]
) -> Fits | None:
    """`fit` the best reading of each of the runner's series, as judged by `trees`."""
    chunk, settings, y = runner.chunk, runner.settings, runner.chunk.data.y
    n = chunk.heights.n
    # Where half of the values are one number, such as 0, the others are not oddities.
    rows = np.flatnonzero((n >= _FEWEST) & (2 * (y == np.nanmedian(y, 1)[:, None]).sum(1) < n))
    if not (settings.robust or settings.weighs_log) or not len(rows) or not trees:
        return fit(runner)
    judge = Runner(
        chunk,
        runner.layouts,
        replace(settings, criterion="evidence", prior=True),
        clock=runner.clock,
    )
    shift, odd = np.full(len(y), np.nan), np.zeros(y.shape, bool)
    plain = _judge(judge.revised(rows, shift[rows], odd[rows]), trees)
    odd[rows], added = plain.odd, log_shifts(y[rows])
    if settings.weighs_log and (positive := ~np.isnan(added)).any():
        rows, added = rows[positive], added[positive]
        logs = _judge(judge.revised(rows, added, np.zeros_like(odd[rows])), trees)
        # A wild point is odd on either scale, and is no evidence for the one that tames it more.
        both, scores = odd[rows] & logs.odd, np.array([plain.score[positive], logs.score])
        if len(some := np.flatnonzero(both.any(1))):
            for score, own in zip(scores, (shift[rows], added), strict=True):
                clean = judge.revised(rows[some], own[some], both[some])
                score[some] = _pursue(clean, clean, clean.rows, trees).score
        jacobian = -np.nansum(np.log(y[rows] + added[:, None]) * ~both, 1)
        wins = scores[1] + jacobian > scores[0]
        shift[rows[wins]], odd[rows[wins]] = added[wins], logs.odd[wins]
    for row in np.flatnonzero((odd.sum(1) >= _RETURNS) & (runner.columns == 1)):
        seen = ~np.isnan(y[row])
        odd[row, seen] &= ~_on_schedule(chunk.data.x[row, seen, 0], odd[row, seen])
    # Series with odd points cannot take the Toeplitz solver, so they are fitted apart.
    groups = filter(len, (np.flatnonzero(odd.any(1) == flag) for flag in (False, True)))
    shares = [(rows, fit(runner.revised(rows, shift[rows], odd[rows]))) for rows in groups]
    done = [(rows, fits) for rows, fits in shares if fits]
    listed = done[0][1].trees if done and settings.method == "search" else ()
    return merge(chunk.data, done, listed, settings) if done else None


def log_shifts(y: np.ndarray) -> np.ndarray:
    """For each series, the s with which it may be read as log(y + s), or NaN."""
    least, mean = np.fmin.reduce(y, 1), np.nansum(y, 1) / np.sum(~np.isnan(y), 1).clip(1)
    # With zeros it is log(y + half the mean), which is about as curved as a square root.
    return np.where(least > 0, 0, np.where((least == 0) & (mean > 0), mean / 2, np.nan))


def oddities(runner: Runner, tasks: Sequence[Task]) -> list[Oddities]:
    blank = Oddities._make([-np.inf, np.zeros(runner.chunk.shape.n, bool), -1.0])
    return runner.run(programs.oddities, tasks, blank, whitens=True)


def _on_schedule(x: np.ndarray, odd: np.ndarray) -> np.ndarray:
    """Which odd points come round at a steady interval all through the series, as month ends do."""
    places, step, found = np.unique(x[odd]), spacing_of(x), np.zeros_like(odd)
    for first, second in combinations(places[:_PAIRED], 2):
        turns = (x - first) / (second - first)
        due = abs(turns - turns.round()) * (second - first) < step / 2
        # A few may be evenly spaced by chance, unless they are all that there are.
        enough = _RETURNS + (odd & ~due).any()
        if second - first > LONGEST * step and (odd & due).sum() >= max(enough, 0.75 * due.sum()):
            found |= due
    return found


def _judge(runner: Runner, trees: Sequence[Kernel]) -> Reading:
    found = _pursue(runner, runner, runner.rows, trees)
    if len(rows := np.flatnonzero(found.odd.any(1))):
        # Odd points spoil the fit that finds them, so look again with a fit that lacks them.
        clean = runner.revised(rows, runner.chunk.shift[rows], found.odd[rows])
        found.score[rows], found.odd[rows] = _pursue(clean, runner, rows, trees)[:2]
    # In a series that needs a sketch, one episode matters less than the fits that would find it.
    room = (runner.chunk.heights.n >= _SHORTEST) & (runner.columns == 1) & (runner.scout is runner)
    if len(rows := np.flatnonzero((found.abrupt >= 0) & room)):
        _look_for_episodes(runner, rows, trees, found)
    return found


def _look_for_episodes(
    runner: Runner, rows: np.ndarray, trees: Sequence[Kernel], found: Reading
) -> None:
    """Leave a long episode out of each reading that has more evidence with it."""
    models, odd = [found.models[row] for row in rows], found.odd[rows]
    tried = np.zeros_like(odd)
    for _ in range(_LOOKS):
        masks = episodes.propose(runner, rows, models, found.abrupt[rows], odd)
        if not (new := masks.any(1) & (masks != tried).any(1)).any():
            return
        rows, tried, shift = rows[new], masks[new], runner.chunk.shift[rows[new]]
        clean = runner.revised(rows, shift, tried | odd[new])
        score, odd, _, models = _pursue(
            clean, runner.revised(rows, shift, tried), clean.rows, trees
        )
        score += episodes.weigh(runner, rows, models, tried, odd)
        wins = score > found.score[rows]
        found.score[rows[wins]], found.odd[rows[wins]] = score[wins], (tried | odd)[wins]


def _pursue(fitter: Runner, whole: Runner, rows: np.ndarray, trees: Sequence[Kernel]) -> Reading:
    """Fit the trees to the fitter's series, and judge by them all the points of the same `rows`."""
    fits = fit_lineage(fitter, list(relatives(trees)), QUICK, {}, lambda _: None)
    tasks = [Task(tree, fitter.rows, fit.theta[:, None]) for tree, fit in fits.items()]
    occams = [own.occam for own in evidence.integrate(fitter, tasks)]
    scores = np.array([own - fit.loss for own, fit in zip(occams, fits.values(), strict=True)])
    if not whole.settings.robust:
        best = whole.to_density(rows, np.fmax.reduce(scores))
        return Reading(best, np.zeros_like(whole.chunk.odd[rows]), np.full(len(rows), -1), [])
    values = [(tree, fitter.to_values(tree, fitter.rows, fit.theta)) for tree, fit in fits.items()]
    moved = [Task(tree, rows, whole.to_theta(tree, rows, own)[:, None]) for tree, own in values]
    found = oddities(whole, moved)
    with np.errstate(invalid="ignore"):
        scores += [
            new.score[:, 0] - fit.log_likelihood
            for new, fit in zip(found, fits.values(), strict=True)
        ]
    scores = np.nan_to_num(scores, nan=-np.inf)
    pick = scores.argmax(0), fitter.rows
    odd = whole.chunk.unsorted(rows, np.array([new.odd[:, 0] for new in found])[pick])
    abrupt = np.array([new.abrupt[:, 0] for new in found])[pick].astype(int)
    models = [(values[k][0], values[k][1][i]) for k, i in zip(*pick, strict=True)]
    return Reading(whole.to_density(rows, scores.max(0)), odd, abrupt, models)
