"""Fits a set of trees to a chunk of series, small trees first, each starting from its relatives."""

import itertools
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxcomp._edits import Edge, as_part_of, parents
from jaxcomp._fitting import mixtures, starts
from jaxcomp._fitting.descent import Outcome
from jaxcomp._fitting.pool import Pool
from jaxcomp._fitting.race import Race, best, better, finish, race
from jaxcomp._fitting.runner import Job, Runner
from jaxcomp._grammar import Kernel, Sum, order

_ALL_PARENTS = 4  # Larger trees have too many relatives to fit them all, and take two.


class Effort(NamedTuple):
    peaks: int  # periods tried from a parent's own scan, and again from the pool
    first: Race
    revisits: int
    again: Race
    shakes: int  # random starts in each revisit
    sweeps: int = 1
    beats: int = 0  # the longest period, in steps, that is tried as an alias of a slow curve


EFFORTS = {
    "low": Effort(2, Race(2, 2, 1, 0, 15, 0.02), 0, Race(1, 2, 1, 2), 0),
    "default": Effort(4, Race(4, 3, 1, 3), 2, Race(2, 3, 1, 3), 0),
    "high": Effort(8, Race(12, 6, 4, 10, 100, 5e-4), 3, Race(8, 6, 3, 10, 100, 5e-4), 40, 2, 14),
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


def fit_family(
    runner: Runner,
    trees: Sequence[Kernel],
    effort: Effort,
    seed: int,
    warm: Mapping[Kernel, np.ndarray],
    tick: Callable[[Mapping[Kernel, Outcome]], object],
    pool: Pool | None = None,
) -> dict[Kernel, Outcome]:
    """Each tree's best fit (series,).

    `warm` holds extra starts. `tick` is given the fits so far, after each of the `stages`.
    """
    family, step = relatives(trees), runner.chunk.table.step
    rows = np.arange(len(step))
    fits: dict[Kernel, Outcome] = {}
    pool = pool or Pool(runner, effort.peaks)

    def run(plans: dict[Kernel, list[np.ndarray]], rules: Race) -> None:
        jobs = [Job(tree, rows, np.concatenate(parts, 1)) for tree, parts in plans.items()]
        jobs = [job for job in jobs if job.theta.size]
        for spectral in (False, True):
            group = [job for job in jobs if mixtures.is_mixture(job.tree) == spectral]
            holders = [fits[job.tree] for job in group if job.tree in fits]
            results = race(runner, group, _widened(rules) if spectral else rules, holders or None)
            fits.update((job.tree, result) for job, result in zip(group, results, strict=True))
        nest(runner, fits, [job.tree for job in jobs], rules)
        tick(fits)

    def shaken(tree: Kernel, turn: int, count: int) -> np.ndarray:
        rng = np.random.default_rng([seed, turn, zlib.crc32(str(tree).encode())])
        return starts.shaken(tree, fits[tree].theta, step, rng, count)

    for _ in range(effort.sweeps):
        for _, level in itertools.groupby(family, lambda tree: len(tree.leaves)):
            plans: dict[Kernel, list[np.ndarray]] = {
                t: [warm[t]] if t in warm else [] for t in level
            }
            edges = [edge for tree in plans for edge in family[tree]]
            for edge, theta, peaks in pool.prepare(edges, fits):
                plans[edge.child].append(starts.births(edge, theta, step, peaks))
                if edge.parent and mixtures.is_mixture(edge.child):
                    plans[edge.child].append(mixtures.splits(edge, theta, runner.columns))
            run(plans, effort.first)
    seen = dict.fromkeys(family, np.inf)
    for turn in range(effort.revisits):
        # Only a fit that has moved since the last turn has anything new to offer.
        news = {
            t: np.where((fits[t].loss < seen[t] - 0.3)[:, None], fits[t].theta, np.nan)
            for t in family
        }
        seen = {tree: fits[tree].loss for tree in family}
        plans = {
            tree: [
                starts.overtones(tree, news[tree], step),
                starts.neighbours(tree, news[tree], runner.columns),
                starts.crossings(tree, news[tree], runner.columns),
                starts.beats(tree, news[tree], step, effort.beats),
                shaken(tree, turn, effort.shakes),
                *(
                    starts.transplant(tree, fits[tree].theta, donor, news[donor], runner.columns)
                    for donor in _donors(tree, list(family))
                ),
            ]
            for tree in family
        }
        for larger in filter(mixtures.is_mixture, family):
            for edge in (edge for edge in family[larger] if edge.parent):
                assert edge.parent is not None
                plans[edge.parent].append(mixtures.drops(larger, news[larger], runner.columns))
                if turn:
                    plans[larger].append(mixtures.splits(edge, news[edge.parent], runner.columns))
        run(plans, effort.again)
    return {tree: fits[tree] for tree in trees}


def _widened(rules: Race) -> Race:
    """The rules for a mixture, whose components take longer to settle among themselves."""
    return rules._replace(tried=rules.tried + 2, steps=rules.steps + 3, margin=rules.margin + 2)


def _donors(tree: Kernel, family: list[Kernel]) -> list[Kernel]:
    """The nearest other trees that have all of this one's base kernels."""
    return [t for t in family if t != tree and set(tree.leaves) <= set(t.leaves)][:8]


def nest(runner: Runner, fits: dict[Kernel, Outcome], trees: list[Kernel], rules: Race) -> None:
    """See that no sum scores below a sum of some of its terms."""
    rows, jobs = np.arange(len(runner.chunk.n)), []
    for tree in (tree for tree in trees if isinstance(tree, Sum)):
        parts = [edge for part in fits if (edge := as_part_of(tree, part))]
        options = [
            np.where(
                (fits[edge.parent].loss < fits[tree].loss - 0.01)[:, None],  # type: ignore[index]
                starts.inherit(edge, fits[edge.parent].theta, runner.columns),  # type: ignore[index]
                np.nan,
            )
            for edge in parts
        ]
        if options:
            jobs.append(Job(tree, rows, np.stack(options, 1)))
    scored = [Outcome(*(a[:, None] for a in best(s))) for s in runner.score(jobs)]
    for job, result in zip(
        jobs, finish(runner, jobs, scored, rules.budget, rules.tolerance), strict=True
    ):
        fits[job.tree] = better(fits[job.tree], result)
