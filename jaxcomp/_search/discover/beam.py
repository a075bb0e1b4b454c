"""Best-first search on a chunk of series. In a step, each series fits the edits of one tree."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache

import jax
import numpy as np

from jaxcomp._fitting import schedule
from jaxcomp._fitting.descent import Outcome, unstarted
from jaxcomp._fitting.periods import Peaks
from jaxcomp._fitting.schedule import Effort
from jaxcomp._fitting.step import Race, State
from jaxcomp._grammar.edits import parents
from jaxcomp._grammar.trees import Kernel
from jaxcomp._kernels.base import WN
from jaxcomp._kernels.params import has_role, index_of
from jaxcomp._kernels.prior import free_parameters
from jaxcomp._kernels.roles import LOCATION
from jaxcomp._records.fits import Settings
from jaxcomp._search import evidence, refits, stepping
from jaxcomp._search.chunks import Chunk
from jaxcomp._search.clock import Stopped
from jaxcomp._search.discover import aliases, changes, edits
from jaxcomp._search.space import Space, seeds
from jaxcomp._search.tasks import Task


@dataclass(frozen=True, kw_only=True)
class Breadth:
    seeds: Effort
    race: Race  # between the edits of a tree
    margin: float  # nats that a tree may be behind the best, and be edited
    patience: int  # trees that are edited with no gain before the search ends


_QUICK = Race(tried=1, trial_steps=2, steps=10, tolerance=0.05, slack=3.0, lead=-0.1)
BREADTHS = {
    "low": Breadth(
        seeds=replace(schedule.QUICK, restarts=0),
        race=_QUICK._replace(trees_tried=6, trees_finished=2),
        margin=0,
        patience=1,
    ),
    "default": Breadth(
        seeds=schedule.QUICK,
        race=_QUICK._replace(trees_tried=10, trees_finished=3),
        margin=4,
        patience=2,
    ),
    "high": Breadth(
        seeds=schedule.EFFORTS["default"],
        race=Race(tried=1, trial_steps=4, slack=3.0, trees_tried=32, trees_finished=8),
        margin=15,
        patience=12,
    ),
}
_COARSE = 0.3  # Nats left to gain at which a fit to a long series stops.
_BEHIND = 8  # Nats by which an edit of such a fit may be behind it, and be kept.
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


_Found = tuple[int, Kernel, Outcome, Node | None]  # a row, a fit, and what it is an edit of


def _best_parent(nodes: Mapping[Kernel, Node], tree: Kernel) -> Node | None:
    smaller = (edge.parent or WN for edge in parents(tree) if tree != WN)
    return min((nodes[t] for t in smaller if t in nodes), key=lambda n: n.cost, default=None)


class Beam:
    def __init__(
        self, chunk: Chunk, space: Space, breadth: Breadth, report: Callable[[float, str], object]
    ) -> None:
        self.chunk, self.space, self.breadth, self.report = chunk, space, breadth, report
        self.long = chunk.setting.subsamples([WN], space.layout)
        self.nodes: list[dict[Kernel, Node]] = [{} for _ in chunk.rows]
        self.aliases: list[list[Node]] = [[] for _ in chunk.rows]  # other modes of the best trees
        self.pool = Peaks.none(chunk.padded(chunk.series.y), chunk.capacity, chunk.columns)
        self.changes = changes.changepoints(chunk)

    def ranked(self, row: int) -> list[Node]:
        return sorted(self.nodes[row].values(), key=lambda node: node.cost)

    def kept(self, row: int) -> list[Node]:
        nodes = sorted([*self.ranked(row), *self.aliases[row]], key=lambda node: node.cost)
        return nodes[: _KEPT_OF_LONG if self.long else KEPT]

    def resume(self, tasks: Sequence[Task]) -> None:
        with self.chunk.clock.unhurried():
            ends = refits.refitted(self.chunk, tasks, steps=20, tolerance=0.02, exact=self.long)
        self._record(_each(tasks, ends))

    def run(self) -> None:
        self._seed()
        idle = np.zeros(len(self.nodes), int)
        for _ in range(4 * self.space.depth):
            before, waiting = self._costs(), np.flatnonzero(idle < self.breadth.patience)
            chosen = {row: node for row in waiting.tolist() if (node := self._next(row))}
            if not chosen:
                break
            self._compete(chosen)
            idle = np.where(self._costs() < before - 0.1, 0, idle + 1)
            leader = self.ranked(0)[:1] if len(self.nodes) == 1 else []
            self.report(0.06, "".join(str(node.tree) for node in leader))
        if self.chunk.fast.any():
            self._weigh_aliases()

    def _seed(self) -> None:
        """The single kernels are fitted however short time is, and on all of a long series."""
        chunk, setting, (layout, like) = self.chunk, self.chunk.setting, self.chunk.job.program(WN)
        trees = [t for t in seeds(self.space) if setting.is_linear(t, layout) or not self.long]
        listed = tuple(schedule.relatives([WN, *trees]))
        search = stepping.Search(chunk, layout, listed, self.breadth.seeds, like)
        first, *later = search.exploring
        search.compile(search.exploring)
        edits.compile_ahead(chunk, self.space, self.breadth.race)
        with chunk.clock.unhurried():
            search.run([first])
        with suppress(Stopped):  # The next step is then refused too.
            search.run(later, lambda: self.report(0.06, ""))
        self.pool, fits = search.state.pool, dict(search.fits())
        if self.long:
            race = self.breadth.race._replace(
                steps=0 if chunk.clock.hurried else 10, tolerance=_COARSE
            )
            with chunk.clock.unhurried():
                whole = refits.completed(chunk, {t: f for t, f in fits.items() if t != WN}, 2, race)
                fits = whole | refits.completed(chunk, {WN: fits[WN]}, 1, race)
        fits = {WN: fits[WN]} | fits  # Every path begins there.
        self._record(_each([Task(t, chunk.rows, f.theta) for t, f in fits.items()], fits.values()))

    def _next(self, row: int) -> Node | None:
        """The best tree that has not been edited yet, if it is near enough to the best of all."""
        ranked = self.ranked(row)
        close = (node for node in ranked if node.cost <= ranked[0].cost + self.breadth.margin)
        return next((node for node in close if not node.edited), None)

    def _compete(self, chosen: Mapping[int, Node]) -> None:
        """Race the edits of each series' chosen tree, and keep the finalists."""
        chunk, race, rows = self.chunk, self.breadth.race, np.array(list(chosen))
        trees = [chosen[row].tree if row in chosen else WN for row in range(chunk.capacity)]
        broods = {row: edits.brood_of(chunk.setting, self.space, trees[row]) for row in chosen}
        stage = edits.editing(chunk.setting, self.space, trees, race, whole=False)
        start = self._state(chosen, broods, stage.trees.codes.shape[1:])
        if self.long:
            # A subsample shows only a part of what an edit gains, and no fit's own loss.
            prices = np.where(start.fits.loss < np.inf, np.inf, start.prices / 2)
            draft = start._replace(fits=unstarted(start.fits.theta), prices=prices)
            draft = jax.device_get(stepping.advance(chunk, stage, draft, rows))
            theta = np.where(draft.fits.loss[..., None] < np.inf, draft.fits.theta, np.nan)
            theta[:, 0] = start.fits.theta[:, 0]
            # An edit that cannot come near to its parent is not worth the steps.
            bar = start.fits.loss[:, :1] + start.prices[:, :1] - start.prices + _BEHIND
            held = start.fits._replace(theta=theta, loss=np.fmin(start.fits.loss, bar))
            start = start._replace(fits=held, pool=draft.pool)
            race = race._replace(trees_tried=race.trees_finished, trees_finished=2)
            race = race._replace(trial_steps=1, tolerance=_COARSE, slack=np.inf)
            stage = edits.editing(chunk.setting, self.space, trees, race, whole=True)
        end = jax.device_get(stepping.advance(chunk, stage, start, rows))
        self.pool, found = end.pool, []
        for row, slot in np.argwhere(end.fits.loss < start.fits.loss).tolist():
            tree = broods[row].trees[slot]
            fit = stepping.unpadded(end.fits, tree, row, slot, chunk.columns)
            found.append((row, tree, fit, chosen[row]))
        for node in chosen.values():
            node.edited = True
        self._record(found)

    def _state(
        self, chosen: Mapping[int, Node], broods: Mapping[int, edits.Brood], shape: tuple[int, ...]
    ) -> State:
        """Each parent's fit, the starts of its changes, and the losses of the known trees."""
        chunk = self.chunk
        state = stepping.start(chunk, np.full((len(self.nodes), *shape), np.nan))
        state.changes[:] = np.nan
        for row, node in chosen.items():
            trees, added, theta = broods[row].trees, broods[row].changes, node.fit.theta
            starts = [theta, *changes.starts(chunk, row, node.tree, theta, added)]
            for slot, own in zip(
                [0, *range(len(trees) - len(starts) + 1, len(trees))], starts, strict=True
            ):
                state.fits.theta[row, slot] = stepping.widened(own, shape[1])
            known = self.nodes[row]
            state.fits.loss[row, : len(trees)] = [
                known[t].fit.loss if t in known else np.inf for t in trees
            ]
            state.prices[row, : len(trees)] = self._guessed_prices(trees, row)
            own = theta[index_of(node.tree, chunk.columns).of(LOCATION)]
            places = np.vstack([self.changes[row], own[:, None].repeat(chunk.columns, 1)])
            state.changes[row, :, : len(places)] = places[: state.changes.shape[-1]].T
        return state._replace(pool=self.pool)

    def _weigh_aliases(self) -> None:
        """Fit each series' best trees at the rival periods too, so that each has its weight."""
        chunk, pool = self.chunk, jax.device_get(self.pool)
        rivals = [
            (node, Task(node.tree, np.array([row]), start[None, None]))
            for row in np.flatnonzero(chunk.fast).tolist()
            for node in self.ranked(row)[:_WITH_ALIASES]
            for start in aliases.rivals(
                node.tree, node.fit.theta, Peaks(*(a[row, 0] for a in pool))
            )
        ]
        tasks = [task for _, task in rivals]
        ends = _each(tasks, refits.refitted(chunk, tasks, 15, self.breadth.race.tolerance))
        ends = [(*end[:3], node) for end, (node, _) in zip(ends, rivals, strict=True)]
        for cost, (row, tree, fit, node) in sorted(
            zip(self._costs_of(ends), ends, strict=True), key=lambda pair: pair[0]
        ):
            assert node is not None
            known = [node.fit, *(other.fit for other in self.aliases[row] if other.tree == tree)]
            if np.isfinite(cost) and aliases.is_new(tree, fit, known):
                self.aliases[row].append(Node(tree, fit, cost, node.parent))

    def _costs(self) -> np.ndarray:
        return np.array([min((n.cost for n in own.values()), default=0) for own in self.nodes])

    def _guessed_prices(self, trees: tuple[Kernel, ...], row: int) -> np.ndarray:
        """What trees cost besides their losses: by BIC, or a guess at the evidence's charge."""
        log_n = np.log(max(self.chunk.heights.n[row], 1))
        count, places, surprise = _sizes(self.chunk.settings, self.chunk.columns, trees)
        if self.chunk.settings.criterion != "evidence":
            return count * log_n / 2 + surprise
        # A period or a changepoint is pinned to one of about n places.
        return count + places * (log_n - 2) + surprise

    def _costs_of(self, found: Sequence[_Found]) -> np.ndarray:
        """Of fitted trees, whose evidence can be known."""
        if not found:
            return np.zeros(0)
        rows, trees, fits, _ = zip(*found, strict=True)
        losses, settings = np.array([fit.loss for fit in fits]), self.chunk.settings
        if settings.criterion != "evidence":
            prices = [
                self._guessed_prices((t,), row)[0] for row, t in zip(rows, trees, strict=True)
            ]
            return losses + prices
        occams = evidence.occam_factors(self.chunk, np.array(rows), trees, fits)
        return losses - occams - np.log([settings.stated.probability(tree) for tree in trees])

    def _record(self, found: Iterable[_Found]) -> None:
        """Keep the fits that are news. Where they name no origin, that is the best parent."""
        found = [own for own in found if own[2].loss < np.inf]
        if self.chunk.columns == 1:
            x = self.chunk.series.x
            found = [own for own in found if changes.repeats(own[1], own[2].theta, x[own[0]])]
        for (row, tree, fit, origin), cost in zip(found, self._costs_of(found), strict=True):
            nodes = self.nodes[row]
            origin, old = origin or _best_parent(nodes, tree), nodes.get(tree)
            if cost < (old.cost if old else np.inf):
                origin = origin.parent if origin and origin.tree == tree else origin
                edited = old is not None and old.edited and cost > old.cost - 1
                nodes[tree] = Node(tree, fit, cost, origin, edited)


def _each(tasks: Iterable[Task], ends: Iterable[Outcome]) -> list[_Found]:
    return [
        (row, task.tree, Outcome(*(part[i] for part in end)), None)
        for task, end in zip(tasks, ends, strict=True)
        for i, row in enumerate(task.rows.tolist())
    ]


@lru_cache(maxsize=1 << 12)
def _sizes(settings: Settings, columns: int, trees: tuple[Kernel, ...]) -> np.ndarray:
    """The trees' free parameters, their periods and changepoints, and −log of their priors."""
    counts = [free_parameters(settings.stated, tree, columns) for tree in trees]
    places = [sum(f.seeks_cycle or has_role(f, LOCATION) for f in tree.leaves) for tree in trees]
    return np.array([counts, places, -np.log([*map(settings.stated.probability, trees)])])
