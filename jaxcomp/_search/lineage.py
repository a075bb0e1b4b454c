"""Fits a set of trees to a chunk of series, small trees first, each starting from its relatives."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from jaxcomp._fitting.descent import Outcome
from jaxcomp._grammar.edits import Edge, as_part_of, parents
from jaxcomp._grammar.trees import Kernel, Sum, order
from jaxcomp._search import mixtures, revisits, starts
from jaxcomp._search.clock import OutOfTime
from jaxcomp._search.pool import Pool
from jaxcomp._search.race import Race, best, better, finish, race
from jaxcomp._search.runner import Runner, Task

_ALL_PARENTS = 4  # Larger trees have too many relatives to fit them all, and take two.


@dataclass(frozen=True, kw_only=True)
class Effort:
    peaks: int  # periods tried from a parent's own scan, and again from the pool
    first: Race
    revisits: int
    again: Race  # the race of a revisit
    shakes: int = 0  # random starts in each revisit
    sweeps: int = 1
    after: "Effort | None" = None  # whose fits it goes on from, so that it ends no worse
    finalists: int = 1000  # of the trees on the sketch of a long series, that go on to all of it
    beats: int = 0  # the longest period, in spacings, that is tried as an alias of a slow curve


_BRIEF = Race(tried=2, trial_steps=2, margin=0, steps=15, tolerance=0.02)
_WIDE = Race(tried=12, trial_steps=6, finished=4, margin=10, steps=100, tolerance=5e-4)
_QUICK = Race(tried=2, trial_steps=2, steps=10, tolerance=0.05)
# For fits that a wider search goes on from.
QUICK = Effort(peaks=3, first=_QUICK, revisits=1, again=replace(_QUICK, tried=1), finalists=1)
_USUAL = Effort(
    peaks=4, first=Race(tried=4, trial_steps=3), revisits=2, again=Race(tried=2, trial_steps=3)
)
EFFORTS = {
    "low": Effort(peaks=2, first=_BRIEF, revisits=0, again=_BRIEF),
    "default": _USUAL,
    "high": Effort(
        peaks=8,
        first=_WIDE,
        revisits=3,
        again=replace(_WIDE, tried=8, finished=3),
        shakes=40,
        sweeps=2,
        after=_USUAL,
        beats=14,
    ),
}


def relatives(trees: Sequence[Kernel]) -> dict[Kernel, tuple[Edge, ...]]:
    """The trees and all that they descend from, smallest first, with the edges that lead in."""
    found: dict[Kernel, tuple[Edge, ...]] = {}
    waiting = list(trees)
    while waiting:
        if (tree := waiting.pop()) not in found:
            edges = parents(tree)
            if len(tree.leaves) > _ALL_PARENTS:
                edges = edges[: 2 if tree in trees else 1]
            found[tree] = edges
            waiting += [edge.parent for edge in edges if edge.parent]
    return dict(sorted(found.items(), key=lambda item: order(item[0])))


def stages(trees: Sequence[Kernel], effort: Effort) -> int:
    return effort.sweeps * max(len(tree.leaves) for tree in trees) + effort.revisits


def fit_lineage(
    runner: Runner,
    trees: Sequence[Kernel],
    effort: Effort,
    warm: Mapping[Kernel, np.ndarray],
    tick: Callable[[Mapping[Kernel, Outcome]], object],
    pool: Pool | None = None,
) -> dict[Kernel, Outcome]:
    """Each tree's best fit (series,).

    `warm` holds extra starts. `tick` is given the fits so far, after each of the `stages`.
    """
    if runner.scout is not runner:
        return _by_sketch(runner, trees, effort, warm, tick, pool)
    lineage, spacing, rows = relatives(trees), runner.spacing, runner.rows
    seed = runner.settings.seed
    fits: dict[Kernel, Outcome] = {}
    if effort.after:
        fits = fit_lineage(runner, list(lineage), effort.after, warm, lambda _: None)
    pool = pool or Pool(runner, effort.peaks)

    def run(plans: dict[Kernel, list[np.ndarray]], rules: Race) -> None:
        tasks = [Task(tree, rows, np.concatenate(parts, 1)) for tree, parts in plans.items()]
        tasks = [task for task in tasks if task.theta.size]
        for spectral in (False, True):
            group = [task for task in tasks if mixtures.is_mixture(task.tree) == spectral]
            holders = [fits[task.tree] for task in group if task.tree in fits]
            results = race(runner, group, _widened(rules) if spectral else rules, holders or None)
            fits.update((task.tree, result) for task, result in zip(group, results, strict=True))
        if not runner.book.proper:  # There a term that is switched off costs its prior.
            nest(runner, fits, [task.tree for task in tasks], rules)
        tick(fits)

    for _ in range(effort.sweeps):
        for _, alike in itertools.groupby(lineage, lambda tree: len(tree.leaves)):
            plans: dict[Kernel, list[np.ndarray]] = {
                t: [warm[t]] if t in warm else [] for t in alike
            }
            edges = [edge for tree in plans for edge in lineage[tree]]
            for edge, theta, peaks in pool.prepare(edges, fits):
                plans[edge.child].append(starts.births(edge, theta, spacing, peaks, seed=seed))
                if edge.parent and mixtures.is_mixture(edge.child):
                    plans[edge.child].append(mixtures.splits(edge, theta, runner.columns))
            run(plans, effort.first)
    seen, zeros = dict.fromkeys(lineage, np.inf), revisits.zeros(runner.chunk.series)
    for turn in range(effort.revisits):
        # Only a fit that has moved since the last turn has anything new to offer.
        news = {
            t: np.where((fits[t].loss < seen[t] - 0.3)[:, None], fits[t].theta, np.nan)
            for t in lineage
        }
        seen = {tree: fits[tree].loss for tree in lineage}
        plans = {
            tree: [
                revisits.overtones(tree, news[tree], spacing),
                revisits.neighbours(tree, news[tree], runner.columns),
                revisits.crossings(tree, news[tree], runner.columns, zeros),
                revisits.beats(tree, news[tree], spacing, effort.beats),
                revisits.shaken(tree, fits[tree].theta, spacing, [seed, turn], effort.shakes),
                *(
                    revisits.transplant(tree, fits[tree].theta, donor, news[donor], runner.columns)
                    for donor in _donors(tree, list(lineage))
                ),
            ]
            for tree in lineage
        }
        for larger in filter(mixtures.is_mixture, lineage):
            for edge in (edge for edge in lineage[larger] if edge.parent):
                assert edge.parent is not None
                plans[edge.parent].append(mixtures.drops(larger, news[larger], runner.columns))
                if turn:
                    plans[larger].append(mixtures.splits(edge, news[edge.parent], runner.columns))
        run(plans, effort.again)
    return {tree: fits[tree] for tree in trees}


def _by_sketch(
    runner: Runner,
    trees: Sequence[Kernel],
    effort: Effort,
    warm: Mapping[Kernel, np.ndarray],
    tick: Callable[[Mapping[Kernel, Outcome]], object],
    pool: Pool | None,
) -> dict[Kernel, Outcome]:
    """Fit a sketch of long series, and take the finalists on to all the points."""
    drafts: dict[Kernel, Outcome] = {}

    def note(fits: Mapping[Kernel, Outcome]) -> None:
        drafts.update(fits)
        tick({})

    def completed(among: Sequence[Kernel], finalists: int, steps: int) -> dict[Kernel, Outcome]:
        costs = np.array([drafts[tree].loss + drafts[tree].theta.shape[1] for tree in among])
        tasks = [
            Task(tree, runner.rows, np.where(chosen[:, None], drafts[tree].theta, np.nan)[:, None])
            for tree, chosen in zip(among, costs.argsort(0).argsort(0) < finalists, strict=True)
        ]
        ends = runner.descend(tasks, steps, effort.first.tolerance)
        return dict(zip(among, map(best, ends), strict=True))

    try:
        fit_lineage(runner.scout, trees, effort, warm, note, pool)
        found = completed(trees, effort.finalists, effort.first.steps)
    except OutOfTime:
        tick(completed(list(drafts), 1, 0) if drafts else {})
        raise
    tick(found)
    return found


def _widened(rules: Race) -> Race:
    """The rules for a mixture, whose components take longer to settle among themselves."""
    return replace(
        rules, tried=rules.tried + 2, trial_steps=rules.trial_steps + 3, margin=rules.margin + 2
    )


def _donors(tree: Kernel, lineage: list[Kernel]) -> list[Kernel]:
    """The nearest other trees that have all of this one's base kernels."""
    return [t for t in lineage if t != tree and set(tree.leaves) <= set(t.leaves)][:8]


def nest(runner: Runner, fits: dict[Kernel, Outcome], trees: list[Kernel], rules: Race) -> None:
    """See that no sum scores below a sum of some of its terms."""
    rows, tasks = runner.rows, []
    for tree in (tree for tree in trees if isinstance(tree, Sum)):
        parts = [(fit, edge) for part, fit in fits.items() if (edge := as_part_of(tree, part))]
        options = [
            np.where(
                (fit.loss < fits[tree].loss - 0.01)[:, None],
                starts.inherit(edge, fit.theta, runner.columns),
                np.nan,
            )
            for fit, edge in parts
        ]
        if options:
            tasks.append(Task(tree, rows, np.stack(options, 1)))
    scored = [Outcome(*(a[:, None] for a in best(s))) for s in runner.score(tasks)]
    for task, result in zip(
        tasks, finish(runner, tasks, scored, rules.steps, rules.tolerance), strict=True
    ):
        fits[task.tree] = better(fits[task.tree], result)
