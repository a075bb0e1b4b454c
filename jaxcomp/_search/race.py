"""Many starts, few descents: score them all, try the most promising, finish the best."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jaxcomp._fitting.descent import Outcome
from jaxcomp._grammar.trees import Kernel
from jaxcomp._kernels.params import index_of
from jaxcomp._kernels.roles import CYCLIC
from jaxcomp._search.runner import Runner, Task


@dataclass(frozen=True, kw_only=True)
class Race:
    tried: int  # starts that take the trial steps
    trial_steps: int
    finished: int = 1  # of those, how many go on to convergence
    margin: float = 3  # nats that a finalist may be behind the leader
    steps: int = 40  # the most that a finalist takes
    tolerance: float = 0.005


def race(
    runner: Runner, tasks: Sequence[Task], rules: Race, holders: Sequence[Outcome] | None = None
) -> list[Outcome]:
    """The best fit (series,) of each task. Holders are earlier fits, whose basins are avoided."""
    held: list[Outcome | None] = [*holders] if holders else [None] * len(tasks)
    columns = runner.columns
    trials = [
        task._replace(theta=distinct(task.tree, scored, rules.tried, columns, holder).theta)
        for task, scored, holder in zip(tasks, runner.score(tasks), held, strict=True)
    ]
    leaders = []
    for task, tried, holder in zip(
        tasks, runner.descend(trials, rules.trial_steps, rules.tolerance), held, strict=True
    ):
        bar = np.minimum(tried.loss.min(1), np.inf if holder is None else holder.loss)
        tried = tried._replace(
            loss=np.where(tried.loss <= bar[:, None] + rules.margin, tried.loss, np.inf)
        )
        leaders.append(distinct(task.tree, tried, rules.finished, columns))
    results = finish(runner, tasks, leaders, rules.steps, rules.tolerance)
    return [r if h is None else better(h, r) for r, h in zip(results, held, strict=True)]


def finish(
    runner: Runner, tasks: Sequence[Task], leaders: Sequence[Outcome], steps: int, tolerance: float
) -> list[Outcome]:
    """Descend the leaders (series, starts) that have not converged, and keep each series' best."""
    rest = [
        task._replace(theta=np.where(lead.converged[..., None], np.nan, lead.theta))
        for task, lead in zip(tasks, leaders, strict=True)
    ]
    done = runner.descend(rest, steps, tolerance)
    return [best(better(lead, end, -1e-6)) for lead, end in zip(leaders, done, strict=True)]


def best(outcome: Outcome) -> Outcome:
    """Each series' best start."""
    return Outcome(*(a[np.arange(len(a)), outcome.loss.argmin(1)] for a in outcome))


def better(holder: Outcome, challenger: Outcome, by: float = 1e-3) -> Outcome:
    """The holder, except where the challenger gains more than rounding could explain."""
    wins = challenger.loss < holder.loss - by
    pairs = zip(challenger, holder, strict=True)
    return Outcome(
        *(np.where(wins[..., None] if a.ndim > wins.ndim else wins, a, b) for a, b in pairs)
    )


def distinct(
    tree: Kernel, outcome: Outcome, count: int, columns: int, avoid: Outcome | None = None
) -> Outcome:
    """The best `count` starts of each series that lie in different basins."""
    loss, rows = outcome.loss.copy(), np.arange(len(outcome.loss))
    basin = (index := index_of(tree, columns)).basins
    cycles = np.where(index.mask(*CYCLIC), basin, np.inf)

    def near(theta: np.ndarray, radius: np.ndarray) -> np.ndarray:
        finite = np.flatnonzero(np.isfinite(radius))
        gap = np.abs(outcome.theta[..., finite] - theta[:, None, finite])
        return np.asarray((gap < radius[finite]).all(-1))

    if avoid is not None:
        loss[near(avoid.theta, np.where(np.isfinite(cycles), 0.08, basin))] = np.inf
    # Every other pick must have a period of its own, or variations on one would take all places.
    other = loss.copy()
    picks, alive = [], []
    for turn in range(min(count, loss.shape[1])):
        insist = (turn % 2 == 1) & np.isfinite(other).any(1)
        picks.append(np.where(insist, other.argmin(1), loss.argmin(1)))
        alive.append(np.isfinite(loss[rows, picks[-1]]))
        theta = outcome.theta[rows, picks[-1]]
        loss[near(theta, basin)] = np.inf
        other[np.isinf(loss) | near(theta, cycles)] = np.inf
    chosen, live = (
        Outcome(*(a[rows[:, None], np.stack(picks, 1)] for a in outcome)),
        np.stack(alive, 1),
    )
    return chosen._replace(
        theta=np.where(live[..., None], chosen.theta, np.nan),
        loss=np.where(live, chosen.loss, np.inf),
    )
