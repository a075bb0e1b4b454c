"""Beam search on a chunk of series. Each level's candidates, for all series, are one batch."""

import itertools
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxcomp._discover import moves, pairs
from jaxcomp._discover.changes import changepoints
from jaxcomp._edits import parents
from jaxcomp._fits import bic, free_parameters
from jaxcomp._fitting import family, starts
from jaxcomp._fitting.descent import Outcome
from jaxcomp._fitting.family import Effort
from jaxcomp._fitting.periods import FLAT, Peaks
from jaxcomp._fitting.pool import Pool, strongest
from jaxcomp._fitting.race import Race, best, finish
from jaxcomp._fitting.runner import Job, Runner
from jaxcomp._fitting.space import Space
from jaxcomp._grammar import Kernel
from jaxcomp._kernels import WN


class Breadth(NamedTuple):
    seeds: Effort
    width: int  # trees that are edited at each level
    peaks: int  # periods tried from each one's scan
    tried: int  # edits that take trial steps
    steps: int
    finished: int  # of those, how many go on to convergence
    margin: float  # nats that a tree may be behind the best, and still be edited
    patience: int  # levels with no gain before the search ends


_SEEDS = Effort(3, Race(2, 2, 1, 3, 10, 0.05), 1, Race(1, 2, 1, 3, 10, 0.05), 0)
BREADTHS = {
    "low": Breadth(_SEEDS._replace(revisits=0), 1, 2, 6, 2, 2, 0, 1),
    "default": Breadth(_SEEDS, 2, 2, 14, 2, 4, 4, 1),
    "high": Breadth(family.EFFORTS["default"], 4, 6, 64, 4, 12, 15, 3),
}
KEPT = 24  # The trees that a result holds for each series.
# A period or a changepoint is the best of about n places, so noise gains more from one than BIC
# allows for. Each counts as this much more than one parameter.
_SURCHARGE = 0.5


class OutOfTime(Exception):
    pass


@dataclass(eq=False)
class Node:
    tree: Kernel
    fit: Outcome
    cost: float  # in nats: half the BIC, with the prior's share and the surcharge
    parent: "Node | None"
    edited: bool = False


class _Batch(NamedTuple):
    """Edits of some series' trees that all give one tree."""

    job: Job
    parents: list[Node | None]


class Beam:
    def __init__(
        self,
        runner: Runner,
        space: Space,
        breadth: Breadth,
        deadline: float,
        report: Callable[[float, str], object],
    ) -> None:
        self.runner, self.space, self.breadth = runner, space, breadth
        self.deadline, self.report = deadline, report
        self.rows, self.step = np.arange(len(runner.chunk.n)), runner.chunk.table.step
        self.nodes: list[dict[Kernel, Node]] = [{} for _ in self.rows]
        self.pool = Pool(runner, breadth.seeds.peaks)
        self.changes = changepoints(runner.chunk.exact_x, runner.chunk.table.y)

    def ranked(self, row: int) -> list[Node]:
        return sorted(self.nodes[row].values(), key=lambda node: node.cost)

    def kept(self, row: int) -> list[Node]:
        """A series' best trees, without any that BIC prefers only for want of the surcharge."""
        nodes, n = self.ranked(row), self.runner.chunk.n[row]
        searched = [self._searched(node.tree) for node in nodes]
        scores = [
            bic(node.fit.log_likelihood, free_parameters(node.tree, self.runner.columns), n)
            for node in nodes
        ]
        honest = [s <= searched[0] or b > scores[0] for s, b in zip(searched, scores, strict=True)]
        return list(itertools.compress(nodes, honest))[:KEPT]

    def resume(self, jobs: Sequence[Job]) -> None:
        for job, fit in zip(jobs, self.runner.descend(jobs, 20, 0.02), strict=True):
            self._record(job.tree, job.rows, best(fit), [None] * len(job.rows))

    def run(self, seed: int) -> None:
        noise = Job(WN, self.rows, np.tile([0.0, starts.OFF], (len(self.rows), 1, 1)), held=(1,))
        fit = best(self.runner.score([noise])[0])
        self._record(WN, self.rows, fit._replace(converged=self.rows >= 0), [None] * len(self.rows))
        if trees := moves.seeds(self.space):
            effort = self.breadth.seeds
            family.fit_family(self.runner, trees, effort, seed, {}, self._seeded, self.pool)
        idle, active = np.zeros(len(self.rows), int), self.rows
        for level in range(2 * self.space.depth):
            before = self._costs()
            self._level(list(self._propose(active, first=level == 0)))
            idle = np.where(self._costs() < before - 0.1, 0, idle + 1)
            active = self.rows[idle < self.breadth.patience]
            if not len(active):
                break
            self._pause()

    def _costs(self) -> np.ndarray:
        return np.array([min((n.cost for n in own.values()), default=0) for own in self.nodes])

    def _pause(self) -> None:
        leader = self.ranked(0)[:1] if len(self.rows) == 1 else []
        self.report(0.08, "".join(str(node.tree) for node in leader))
        if time.monotonic() > self.deadline:
            raise OutOfTime

    def _seeded(self, fits: Mapping[Kernel, Outcome]) -> None:
        for tree, fit in fits.items():
            smaller = [edge.parent or WN for edge in parents(tree)]
            origins = [
                min((own[t] for t in smaller if t in own), key=lambda n: n.cost, default=None)
                for own in self.nodes
            ]
            self._record(tree, self.rows, fit, origins)
        self._pause()

    def _searched(self, tree: Kernel) -> int:
        return len(starts.places(tree, self.runner.columns, "period", "frequency", "location"))

    def _price(self, tree: Kernel, rows: np.ndarray) -> np.ndarray:
        count = free_parameters(tree, self.runner.columns) + _SURCHARGE * self._searched(tree)
        return bic(0, count, self.runner.chunk.n[rows]) / 2

    def _record(
        self, tree: Kernel, rows: np.ndarray, fit: Outcome, origins: Sequence[Node | None]
    ) -> None:
        costs = fit.loss + self._price(tree, rows)
        for i in np.flatnonzero(np.isfinite(costs)).tolist():
            old, origin = self.nodes[rows[i]].get(tree), origins[i]
            if old is None or costs[i] < old.cost - 1e-3:
                origin = origin.parent if origin and origin.tree == tree else origin
                edited = old is not None and old.edited and costs[i] > old.cost - 1
                own = Outcome(*(part[i] for part in fit))
                self.nodes[rows[i]][tree] = Node(tree, own, costs[i], origin, edited)

    def _level(self, batches: Sequence[_Batch]) -> None:
        runner, breadth = self.runner, self.breadth
        scored = runner.score([job for job, _ in batches])
        batches = self._select(batches, scored, breadth.tried)[0]
        tried = runner.descend(
            [job for job, _ in batches], breadth.steps, breadth.seeds.first.tolerance
        )
        batches, leaders = self._select(batches, tried, breadth.finished)
        fits = finish(runner, [job for job, _ in batches], leaders, *breadth.seeds.first[-2:])
        for (job, origins), fit in zip(batches, fits, strict=True):
            self._record(job.tree, job.rows, fit, origins)

    def _select(
        self, batches: Sequence[_Batch], outcomes: Sequence[Outcome], count: int
    ) -> tuple[list[_Batch], list[Outcome]]:
        """The best start of the `count` most promising edits of each series."""
        if not batches:
            return [], []
        leaders = [best(outcome) for outcome in outcomes]
        rows = np.concatenate([job.rows for job, _ in batches])
        both = zip(batches, leaders, strict=True)
        cost = np.concatenate([fit.loss + self._price(j.tree, j.rows) for (j, _), fit in both])
        known = [self.nodes[row].get(job.tree) for job, _ in batches for row in job.rows]
        # A tree that is fitted already needs a start that is nearly as good as that fit.
        cost[cost > [node.cost + 3 if node else np.inf for node in known]] = np.inf
        order = np.lexsort((cost, rows))
        rank = np.empty(len(rows), int)
        rank[order] = np.arange(len(rows)) - np.searchsorted(rows[order], rows[order])
        ends = np.cumsum([len(job.rows) for job, _ in batches])
        masks = np.split((rank < count) & np.isfinite(cost), ends[:-1])
        kept, fits = [], []
        for (job, origins), fit, mask in zip(batches, leaders, masks, strict=True):
            if len(index := np.flatnonzero(mask)):
                fits.append(Outcome(*(part[index, None] for part in fit)))
                chosen = Job(job.tree, job.rows[index], fits[-1].theta)
                kept.append(_Batch(chosen, [origins[i] for i in index]))
        return kept, fits

    def _propose(self, active: np.ndarray, first: bool) -> Iterator[_Batch]:
        """Every edit of each series' best trees that have not been edited yet."""
        groups: dict[Kernel, dict[int, Node]] = defaultdict(dict)
        for row in active:
            ranked = self.ranked(row)
            close = [n for n in ranked if n.cost <= ranked[0].cost + self.breadth.margin]
            for node in [n for n in close if not n.edited][: self.breadth.width]:
                node.edited, groups[node.tree][row] = True, node
        jobs = [
            Job(tree, np.array(list(nodes)), np.stack([n.fit.theta[None] for n in nodes.values()]))
            for tree, nodes in groups.items()
        ]
        for job, peaks in zip(jobs, self._scan(jobs), strict=True):
            tree, rows, theta = job.tree, job.rows, job.theta[:, 0]
            origins: list[Node | None] = list(groups[tree].values())
            step, own = self.step[rows], starts.places(tree, self.runner.columns, "location")
            places = np.concatenate(
                [self.changes[rows], theta[:, own, None].repeat(step.shape[1], 2)], 1
            )
            guesses = starts.BRIEF._replace(locations=list(places.transpose(1, 2, 0)))
            for edge in moves.edges(self.space, tree):
                proposed = starts.births(edge, theta, step, peaks, guesses)
                yield _Batch(Job(edge.child, rows, proposed), origins)
            if (retuned := starts.overtones(tree, theta, step)).size:
                yield _Batch(Job(tree, rows, retuned), origins)
        if not first:
            return
        edits = [
            (edge, job)
            for job in jobs
            for edge in moves.edges(self.space, job.tree)
            if pairs.parts_a_cycle(edge, self.runner.columns)
        ]
        for (_, job), child in zip(edits, pairs.parted(self.runner, edits), strict=True):
            yield _Batch(child, list(groups[job.tree].values()))

    def _scan(self, jobs: Sequence[Job]) -> list[dict[int, Peaks]]:
        """For each fit, the periods that it leaves unexplained, then the seeds' best."""
        cycles = [base for base in self.space.bases if starts.is_cycle(base)]
        columns = sorted({base.column or 0 for base in cycles})
        if not columns:
            return [{} for _ in jobs]
        sinusoid = not any(starts.has_role(base, "period") for base in cycles)
        options = [(FLAT, sinusoid, column) for column in columns]
        scans = [j._replace(theta=j.theta.repeat(len(columns), 1), options=options) for j in jobs]
        found = []
        for job, peaks in zip(jobs, self.runner.scan(scans), strict=True):
            own = [Peaks(*(part[:, i] for part in peaks)) for i in range(len(columns))]
            own = [strongest([part], self.breadth.peaks) for part in own]
            found.append(
                {c: self.pool.with_shared(own[i], c, job.rows) for i, c in enumerate(columns)}
            )
        return found
