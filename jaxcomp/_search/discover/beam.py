"""Beam search on a chunk of series. Each level's candidates, for all series, are one batch."""

import itertools
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from jaxcomp._fitting.descent import Outcome
from jaxcomp._fitting.periods import Peaks, Probe
from jaxcomp._grammar.edits import parents
from jaxcomp._grammar.trees import Kernel
from jaxcomp._kernels.base import WN
from jaxcomp._kernels.params import has_role, index_of
from jaxcomp._kernels.roles import CYCLIC, LOCATION, PERIOD
from jaxcomp._records.fits import bic, free_parameters
from jaxcomp._search import lineage, revisits, starts
from jaxcomp._search.discover import moves, pairs
from jaxcomp._search.discover.changes import changepoints
from jaxcomp._search.discover.space import Space
from jaxcomp._search.lineage import Effort
from jaxcomp._search.pool import Pool, strongest
from jaxcomp._search.race import Race, best, finish
from jaxcomp._search.runner import Runner, Task


@dataclass(frozen=True, kw_only=True)
class Breadth:
    seeds: Effort
    width: int  # trees that are edited at each level
    peaks: int = 2  # periods tried from each one's scan
    race: Race  # between the edits; its margin is how far behind a tree may be, and be edited
    patience: int = 1  # levels with no gain before the search ends


_QUICK = Race(tried=2, trial_steps=2, steps=10, tolerance=0.05)
_SEEDS = Effort(peaks=3, first=_QUICK, revisits=1, again=replace(_QUICK, tried=1))
BREADTHS = {
    "low": Breadth(
        seeds=replace(_SEEDS, revisits=0),
        width=1,
        race=replace(_QUICK, tried=6, finished=2, margin=0),
    ),
    "default": Breadth(seeds=_SEEDS, width=2, race=replace(_QUICK, tried=14, finished=4, margin=4)),
    "high": Breadth(
        seeds=lineage.EFFORTS["default"],
        width=4,
        peaks=6,
        race=Race(tried=64, trial_steps=4, finished=12, margin=15),
        patience=3,
    ),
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


class _Edits(NamedTuple):
    """Edits of some series' trees that all give one tree."""

    task: Task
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
        self.rows, self.counts = runner.rows, runner.chunk.heights.n
        self.nodes: list[dict[Kernel, Node]] = [{} for _ in self.rows]
        self.pool = Pool(runner, breadth.seeds.peaks)
        self.changes = changepoints(runner.chunk.series.x, runner.chunk.series.y)

    def ranked(self, row: int) -> list[Node]:
        return sorted(self.nodes[row].values(), key=lambda node: node.cost)

    def kept(self, row: int) -> list[Node]:
        """A series' best trees, without any that BIC prefers only for want of the surcharge."""
        nodes, n = self.ranked(row), self.counts[row]
        searched = [self._searched(node.tree) for node in nodes]
        scores = [
            bic(node.fit.log_likelihood, free_parameters(node.tree, self.runner.columns), n)
            for node in nodes
        ]
        honest = [s <= searched[0] or b > scores[0] for s, b in zip(searched, scores, strict=True)]
        return list(itertools.compress(nodes, honest))[:KEPT]

    def resume(self, tasks: Sequence[Task]) -> None:
        for task, fit in zip(
            tasks, self.runner.descend(tasks, steps=20, tolerance=0.02), strict=True
        ):
            self._record(task.tree, task.rows, best(fit), [None] * len(task.rows))

    def run(self) -> None:
        index = index_of(WN, self.runner.columns)
        noise = Task(WN, self.rows, np.tile(index.neutral, (len(self.rows), 1, 1)), index.variances)
        fit = best(self.runner.score([noise])[0])
        self._record(WN, self.rows, fit._replace(converged=self.rows >= 0), [None] * len(self.rows))
        if trees := moves.seeds(self.space):
            effort = self.breadth.seeds
            lineage.fit_lineage(self.runner, trees, effort, {}, self._seeded, self.pool)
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
        return len(index_of(tree, self.runner.columns).of(*CYCLIC, LOCATION))

    def _price(self, tree: Kernel, rows: np.ndarray) -> np.ndarray:
        count = free_parameters(tree, self.runner.columns) + _SURCHARGE * self._searched(tree)
        return bic(0, count, self.counts[rows]) / 2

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

    def _level(self, edits: Sequence[_Edits]) -> None:
        runner, race = self.runner, self.breadth.race
        scored = runner.score([task for task, _ in edits])
        edits = self._select(edits, scored, race.tried)[0]
        tried = runner.descend([task for task, _ in edits], race.trial_steps, race.tolerance)
        edits, leaders = self._select(edits, tried, race.finished)
        fits = finish(runner, [task for task, _ in edits], leaders, race.steps, race.tolerance)
        for (task, origins), fit in zip(edits, fits, strict=True):
            self._record(task.tree, task.rows, fit, origins)

    def _select(
        self, edits: Sequence[_Edits], outcomes: Sequence[Outcome], count: int
    ) -> tuple[list[_Edits], list[Outcome]]:
        """The best start of the `count` most promising edits of each series."""
        if not edits:
            return [], []
        leaders = [best(outcome) for outcome in outcomes]
        rows = np.concatenate([task.rows for task, _ in edits])
        both = zip(edits, leaders, strict=True)
        cost = np.concatenate([fit.loss + self._price(j.tree, j.rows) for (j, _), fit in both])
        known = [self.nodes[row].get(task.tree) for task, _ in edits for row in task.rows]
        # A tree that is fitted already needs a start that is nearly as good as that fit.
        cost[cost > [node.cost + 3 if node else np.inf for node in known]] = np.inf
        order = np.lexsort((cost, rows))
        rank = np.empty(len(rows), int)
        rank[order] = np.arange(len(rows)) - np.searchsorted(rows[order], rows[order])
        ends = np.cumsum([len(task.rows) for task, _ in edits])
        masks = np.split((rank < count) & np.isfinite(cost), ends[:-1])
        kept, fits = [], []
        for (task, origins), fit, mask in zip(edits, leaders, masks, strict=True):
            if len(index := np.flatnonzero(mask)):
                fits.append(Outcome(*(part[index, None] for part in fit)))
                chosen = Task(task.tree, task.rows[index], fits[-1].theta)
                kept.append(_Edits(chosen, [origins[i] for i in index]))
        return kept, fits

    def _propose(self, active: np.ndarray, first: bool) -> Iterator[_Edits]:
        """Every edit of each series' best trees that have not been edited yet."""
        columns, seed = self.runner.columns, self.runner.settings.seed
        groups: dict[Kernel, dict[int, Node]] = defaultdict(dict)
        for row in active:
            ranked = self.ranked(row)
            close = [n for n in ranked if n.cost <= ranked[0].cost + self.breadth.race.margin]
            for node in [n for n in close if not n.edited][: self.breadth.width]:
                node.edited, groups[node.tree][row] = True, node
        tasks = [
            Task(tree, np.array(list(nodes)), np.stack([n.fit.theta[None] for n in nodes.values()]))
            for tree, nodes in groups.items()
        ]
        for task, peaks in zip(tasks, self._scan(tasks), strict=True):
            tree, rows, theta = task.tree, task.rows, task.theta[:, 0]
            origins: list[Node | None] = list(groups[tree].values())
            spacing, own = self.runner.spacing[rows], index_of(tree, columns).of(LOCATION)
            places = np.concatenate([self.changes[rows], theta[:, own, None].repeat(columns, 2)], 1)
            for edge in moves.edges(self.space, tree):
                proposed = starts.births(edge, theta, spacing, peaks, seed=seed, changes=places)
                yield _Edits(Task(edge.child, rows, proposed), origins)
            if (retuned := revisits.overtones(tree, theta, spacing)).size:
                yield _Edits(Task(tree, rows, retuned), origins)
        if not first:
            return
        edits = [
            (edge, task)
            for task in tasks
            for edge in moves.edges(self.space, task.tree)
            if pairs.parts_a_cycle(edge, columns)
        ]
        for (_, task), child in zip(edits, pairs.parted(self.runner, edits), strict=True):
            yield _Edits(child, list(groups[task.tree].values()))

    def _scan(self, tasks: Sequence[Task]) -> list[dict[int, Peaks]]:
        """For each fit, the periods that it leaves unexplained, then the seeds' best."""
        cycles = [base for base in self.space.bases if base.kind.cyclic]
        columns = sorted({base.column or 0 for base in cycles})
        if not columns:
            return [{} for _ in tasks]
        sinusoid = not any(has_role(base, PERIOD) for base in cycles)
        options = [Probe(sinusoid=sinusoid, column=column) for column in columns]
        scans = [j._replace(theta=j.theta.repeat(len(columns), 1), options=options) for j in tasks]
        found = []
        for task, peaks in zip(tasks, self.runner.scan(scans), strict=True):
            own = [Peaks(*(part[:, i] for part in peaks)) for i in range(len(columns))]
            own = [strongest([part], self.breadth.peaks) for part in own]
            found.append(
                {c: self.pool.with_shared(own[i], c, task.rows) for i, c in enumerate(columns)}
            )
        return found
