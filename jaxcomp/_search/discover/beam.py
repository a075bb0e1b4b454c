"""Beam search on a chunk of series. Each generation's edits, for all series, are one batch."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from jaxcomp._fitting.descent import Outcome
from jaxcomp._fitting.periods import Peaks
from jaxcomp._grammar.edits import parents
from jaxcomp._grammar.trees import Kernel
from jaxcomp._kernels.base import WN
from jaxcomp._kernels.params import has_role, index_of
from jaxcomp._kernels.prior import free_parameters
from jaxcomp._kernels.roles import LOCATION, PERIOD
from jaxcomp._records.fits import bic
from jaxcomp._search import aliases, lineage, revisits, starts
from jaxcomp._search.discover import changes, moves, pairs
from jaxcomp._search.discover.space import Space
from jaxcomp._search.evidence import integrate
from jaxcomp._search.lineage import Effort
from jaxcomp._search.pool import Pool, strongest
from jaxcomp._search.race import Race, best, finish
from jaxcomp._search.runner import Runner, Task


@dataclass(frozen=True, kw_only=True)
class Breadth:
    seeds: Effort
    width: int  # trees that are edited in each generation
    peaks: int = 2  # periods tried from each one's scan
    race: Race  # between the edits; its margin is how far behind a tree may be, and be edited
    patience: int = 1  # generations with no gain before the search ends


_QUICK, _SEEDS = lineage.QUICK.first, replace(lineage.QUICK, finalists=2)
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
_COARSE = 0.3  # Nats left to gain at which a fit to a long series stops.
_BEHIND = 40  # Nats that such a fit may be behind the best after one step, and go on.
_WITH_ALIASES = 3  # The trees of each series that are fitted at rival periods.
KEPT = 24  # The trees that a result holds for each series,
_KEPT_OF_LONG = 6  # and for a long one, whose posterior is on fewer.


@dataclass(eq=False)
class Node:
    tree: Kernel
    fit: Outcome
    cost: float  # in nats: −log of the tree's posterior, or half its BIC with the prior's share
    parent: "Node | None"
    edited: bool = False


class _Edits(NamedTuple):
    """Edits of some series' trees that all give one tree."""

    task: Task
    parents: list[Node | None]


_Found = tuple[Kernel, np.ndarray, Outcome, Sequence[Node | None] | None]  # rows, fits, origins


def _best_parent(nodes: Mapping[Kernel, Node], tree: Kernel) -> Node | None:
    smaller = (edge.parent or WN for edge in parents(tree) if tree != WN)
    return min((nodes[t] for t in smaller if t in nodes), key=lambda n: n.cost, default=None)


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
        self.scout, self.deadline, self.report = runner.scout, deadline, report
        self.rows, self.counts = runner.rows, runner.chunk.heights.n
        self.nodes: list[dict[Kernel, Node]] = [{} for _ in self.rows]
        self.aliases: list[list[Node]] = [[] for _ in self.rows]  # other modes of the best trees
        self.pool = Pool(self.scout, breadth.seeds.peaks)
        self.changes = changes.changepoints(runner.chunk.series.x, runner.chunk.series.y)

    def ranked(self, row: int) -> list[Node]:
        return sorted(self.nodes[row].values(), key=lambda node: node.cost)

    def kept(self, row: int) -> list[Node]:
        nodes = sorted([*self.ranked(row), *self.aliases[row]], key=lambda node: node.cost)
        return nodes[: KEPT if self.scout is self.runner else _KEPT_OF_LONG]

    def resume(self, tasks: Sequence[Task]) -> None:
        ends = zip(tasks, self.runner.descend(tasks, steps=20, tolerance=0.02), strict=True)
        self._record([(task.tree, task.rows, best(end), None) for task, end in ends])

    def run(self) -> None:
        index = index_of(WN, self.runner.columns)
        self.resume([Task(WN, self.rows, np.tile(index.neutral, (len(self.rows), 1, 1)))])
        if trees := list(filter(self._takes, moves.seeds(self.space))):
            effort = self.breadth.seeds
            lineage.fit_lineage(self.runner, trees, effort, {}, self._seeded, self.pool)
        idle, active = np.zeros(len(self.rows), int), self.rows
        for generation in range(2 * self.space.depth):
            before = self._costs()
            self._compete(list(self._propose(active, first=generation == 0)))
            idle = np.where(self._costs() < before - 0.1, 0, idle + 1)
            active = self.rows[idle < self.breadth.patience]
            if not len(active):
                break
            self._pause()
        if self.runner.chunk.fast is not None:
            self._weigh_aliases()

    def _weigh_aliases(self) -> None:
        """Fit each series' best trees at the rival periods too, so that each has its weight."""
        nodes = [
            (row, node)
            for row in range(len(self.rows))
            for node in self.ranked(row)[:_WITH_ALIASES]
        ]
        tasks = [aliases.rivals(self.runner, n.tree, row, n.fit.theta) for row, n in nodes]
        ends = self.runner.descend(tasks, steps=15, tolerance=self.breadth.race.tolerance)
        found = [
            (node, Task(node.tree, np.array([row]), fit.theta[None, None]), fit)
            for (row, node), end in zip(nodes, ends, strict=True)
            for fit in aliases.new_modes(node.tree, node.fit, end)
        ]
        prices = self._prices([task for _, task, _ in found])
        for (node, task, fit), price in zip(found, prices, strict=True):
            if np.isfinite(cost := fit.loss + price[0]):
                self.aliases[task.rows[0]].append(Node(node.tree, fit, cost, node.parent))

    def _costs(self) -> np.ndarray:
        return np.array([min((n.cost for n in own.values()), default=0) for own in self.nodes])

    def _pause(self) -> None:
        leader = self.ranked(0)[:1] if len(self.rows) == 1 else []
        self.report(0.08, "".join(str(node.tree) for node in leader))
        clock, n = self.runner.clock, self.runner.chunk.shape.n
        # The clock runs from the first pause, so that the single kernels are always fitted.
        if self.deadline < np.inf:
            kept = sum(len(self.kept(row)) + 2 for row in range(len(self.rows)))
            clock.deadline = self.deadline - kept * (1 + clock.STEP) * clock.scores.get(n, 0)

    def _seeded(self, fits: Mapping[Kernel, Outcome]) -> None:
        self._record([(tree, self.rows, fit, None) for tree, fit in fits.items()])
        self._pause()

    def _price(self, tree: Kernel, rows: np.ndarray) -> np.ndarray:
        """What a tree costs besides its loss: by BIC, or a guess at its evidence's charge."""
        settings, n = self.runner.settings, self.counts[rows]
        count, odds = (
            free_parameters(settings.stated, tree, self.runner.columns),
            settings.stated.probability(tree),
        )
        if settings.criterion != "evidence":
            return bic(0, count, n) / 2 - np.log(odds)
        # A period or a changepoint is pinned to one of about n places.
        places = sum(leaf.seeks_cycle or has_role(leaf, LOCATION) for leaf in tree.leaves)
        return count + places * (np.log(n) - 2) - np.log(odds)

    def _prices(self, modes: Sequence[Task]) -> list[np.ndarray]:
        """The same for fitted trees, whose evidence can be known."""
        settings = self.runner.settings
        if settings.criterion != "evidence":
            return [self._price(task.tree, task.rows) for task in modes]
        each = zip(modes, integrate(self.runner, modes), strict=True)
        return [-own.occam - np.log(settings.stated.probability(t.tree)) for t, own in each]

    def _record(self, found: Sequence[_Found]) -> None:
        """Keep the fits that are news. Where they name no origins, those are the best parents."""
        news = []
        for tree, rows, fit, _ in found:
            known = [self.nodes[row].get(tree) for row in rows]
            new = fit.loss < [node.fit.loss - 1e-3 if node else np.inf for node in known]
            news.append(Task(tree, rows, np.where(new[:, None], fit.theta, np.nan)[:, None]))
        wanted = [i for i, task in enumerate(news) if not np.isnan(task.theta).all()]
        tasks = [news[i] for i in wanted]
        for k, task, price in zip(wanted, tasks, self._prices(tasks), strict=True):
            tree, rows, fit, origins = found[k]
            costs = np.where(np.isnan(task.theta).any((1, 2)), np.inf, fit.loss + price)
            for i in np.flatnonzero(np.isfinite(costs)).tolist():
                nodes = self.nodes[rows[i]]
                origin, old = origins[i] if origins else _best_parent(nodes, tree), nodes.get(tree)
                if old is None or costs[i] < old.cost:
                    origin = origin.parent if origin and origin.tree == tree else origin
                    edited = old is not None and old.edited and costs[i] > old.cost - 1
                    nodes[tree] = Node(
                        tree, Outcome(*(part[i] for part in fit)), costs[i], origin, edited
                    )

    def _compete(self, edits: Sequence[_Edits]) -> None:
        runner, race = self.runner, self.breadth.race
        edits = [edit for edit in edits if self._takes(edit.task.tree)]
        scored = self.scout.score([task for task, _ in edits])
        edits = self._select(edits, scored, race.tried)[0]
        tried = self.scout.descend([task for task, _ in edits], race.trial_steps, race.tolerance)
        edits, leaders = self._select(edits, tried, race.finished)
        tasks = [task for task, _ in edits]
        if self.scout is runner:
            fits = finish(runner, tasks, leaders, race.steps, race.tolerance)
        else:
            fits = self._completed(tasks)
        self._record(
            [(t.tree, t.rows, fit, origins) for (t, origins), fit in zip(edits, fits, strict=True)]
        )

    def _completed(self, tasks: Sequence[Task]) -> list[Outcome]:
        """A sketch's finalists, on all the points. Those that are behind after a step stop."""
        race = self.breadth.race
        tried = self.runner.descend(tasks, 1, _COARSE)
        costs = [
            fit.loss + self._price(t.tree, t.rows)[:, None]
            for t, fit in zip(tasks, tried, strict=True)
        ]
        bar = self._costs() + _BEHIND
        for task, cost in zip(tasks, costs, strict=True):
            bar[task.rows] = np.minimum(bar[task.rows], cost[:, 0] + race.margin + _COARSE)
        leaders = [
            fit._replace(
                theta=np.where((cost <= bar[task.rows, None])[..., None], fit.theta, np.nan),
                loss=np.where(cost <= bar[task.rows, None], fit.loss, np.inf),
            )
            for task, fit, cost in zip(tasks, tried, costs, strict=True)
        ]
        return finish(self.runner, tasks, leaders, race.steps, _COARSE)

    def _takes(self, tree: Kernel) -> bool:
        """A search that runs in linear time leaves out the trees that would not."""
        return self.runner.is_linear(tree) or not self.runner.is_linear(WN)

    def _select(
        self, edits: Sequence[_Edits], outcomes: Sequence[Outcome], count: int
    ) -> tuple[list[_Edits], list[Outcome]]:
        """The best start of the `count` most promising edits of each series."""
        if not edits:
            return [], []
        leaders = [best(outcome) for outcome in outcomes]
        rows = np.concatenate([task.rows for task, _ in edits])
        # A sketch shows only a part of what an edit gains.
        whole = self.scout is self.runner
        prices = [self._price(task.tree, task.rows) * (1 if whole else 0.5) for task, _ in edits]
        loss = np.concatenate([fit.loss for fit in leaders])
        cost = loss + np.concatenate(prices)
        known = [self.nodes[row].get(task.tree) for task, _ in edits for row in task.rows]
        # A tree that is fitted already needs a start that is nearly as good as that fit.
        slack = 3 if whole else -np.inf
        cost[loss > [node.fit.loss + slack if node else np.inf for node in known]] = np.inf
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
            for changed in changes.edits(self.runner, self.space, task):
                yield _Edits(changed, origins)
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
        for (_, task), child in zip(edits, pairs.parted(self.scout, edits), strict=True):
            yield _Edits(child, list(groups[task.tree].values()))

    def _scan(self, tasks: Sequence[Task]) -> list[dict[int, Peaks]]:
        """For each fit, the periods that it leaves unexplained, then the seeds' best."""
        # Where there is a choice, the scan is for a cycle with harmonics.
        sought = sorted(
            (b for b in self.space.bases if b.seeks_cycle), key=lambda b: has_role(b, PERIOD)
        )
        cycles = {base.column or 0: base for base in sought}
        if not (columns := sorted(cycles)):
            return [{} for _ in tasks]
        options = [self.runner.probe(cycles[column], column) for column in columns]
        scans = [j._replace(theta=j.theta.repeat(len(columns), 1), options=options) for j in tasks]
        found = []
        for task, peaks in zip(tasks, self.scout.scan(scans), strict=True):
            own = [Peaks(*(part[:, i] for part in peaks)) for i in range(len(columns))]
            own = [strongest([part], self.breadth.peaks) for part in own]
            found.append(
                {c: self.pool.with_shared(own[i], c, task.rows) for i, c in enumerate(columns)}
            )
        return found
