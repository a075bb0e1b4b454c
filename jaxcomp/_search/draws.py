"""The posteriors of a chunk's fits: their evidence, and draws of their parameters.

A result stores no draws. They follow from the mode and the seed, and are made again when needed.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxcomp._fitting.descent import Outcome
from jaxcomp._fitting.model import WHOLE, Bound
from jaxcomp._fitting.objective import Objective
from jaxcomp._grammar.trees import Kernel, count_parameters
from jaxcomp._kernels.params import index_of
from jaxcomp._posterior import sampler
from jaxcomp._posterior.proposals import Support, standard_normals
from jaxcomp._posterior.symmetry import swaps
from jaxcomp._search.chunks import Chunk
from jaxcomp._search.evidence import integrate
from jaxcomp._search.tasks import Lane, Task, prepare, run
from jaxcomp._support.numerics import Either

MOST = 256  # Draws of one fit.
Modes = dict[Kernel, tuple[np.ndarray, Outcome]]  # Each tree's rows in a chunk, and its fits there.


class Scores(NamedTuple):
    """Of standard y."""

    log_likelihood: Either  # at the mode, with the mean known
    log_evidence: Either
    effective: Either
    theta: Either


def scores_of(chunk: Chunk, modes: Modes, count: int) -> dict[Kernel, Scores]:
    """With so many draws. The modes are all the fits that their series have."""
    quick = [
        np.nan_to_num(integrate(chunk, tree, rows, fit).occam - fit.loss, nan=-np.inf)
        for tree, (rows, fit) in modes.items()
    ]
    odds = np.log([chunk.settings.stated.probability(tree) for tree in modes])
    best = np.full(len(chunk.rows), np.finfo(float).min)
    for (rows, _), evidence, prior in zip(modes.values(), quick, odds, strict=True):
        np.maximum.at(best, rows, evidence + prior)
    tasks = [
        _task(chunk, tree, rows, fit.theta, best[rows] - evidence - prior)
        for (tree, (rows, fit)), evidence, prior in zip(modes.items(), quick, odds, strict=True)
    ]
    found = {}
    for task, own, evidence in zip(tasks, _sampled(chunk, tasks, count), quick, strict=True):
        # A tree that is listed once for each alias has one peak in each place, and not them all.
        drawn = np.isfinite(own.log_evidence) & (np.bincount(task.rows)[task.rows] == 1)
        evidence = np.where(drawn, own.log_evidence, evidence)
        effective = np.where(drawn, own.effective, np.nan)
        found[task.tree] = own._replace(log_evidence=evidence, effective=effective)
    return found


def likelihoods_of(chunk: Chunk, modes: Modes) -> list[np.ndarray]:
    """Those of `Scores`."""
    tasks = [
        _task(chunk, tree, rows, fit.theta, np.full(len(rows), np.inf))
        for tree, (rows, fit) in modes.items()
    ]
    return [own.log_likelihood for own in _sampled(chunk, tasks, 0)]


def compile_ahead(chunk: Chunk) -> None:
    """Begin to compile the sampler for the listed trees, on a core that would be idle."""
    tasks = [
        _task(
            chunk, tree, chunk.rows[:1], np.zeros((1, count_parameters(tree, chunk.columns))), None
        )
        for tree in chunk.job.trees
    ]
    prepare(_sampling(chunk), chunk, tasks, whitens=False, narrower=sampler.TOGETHER)


def draws_of(chunk: Chunk, modes: Sequence[Task], count: int) -> list[np.ndarray]:
    """θ (series, count, P) of equal weight. Where there are no rounds, they are Laplace's."""
    found = [np.full((len(t.rows), count, t.theta.shape[-1]), np.nan) for t in modes]
    if chunk.settings.criterion == "evidence" and chunk.heights.n.min() <= WHOLE:
        tasks = [_task(chunk, t.tree, t.rows, t.theta[:, 0], None) for t in modes]
        for theta, own, task in zip(found, _sampled(chunk, tasks, count), tasks, strict=True):
            drawn = np.isfinite(own.log_evidence)
            theta[drawn] = own.theta[drawn][..., index_of(task.tree, chunk.columns).leaders]
    missing = [np.isnan(theta[:, 0, 0]) for theta in found]
    rest = [
        t._replace(rows=t.rows[m], theta=t.theta[m]) for t, m in zip(modes, missing, strict=True)
    ]
    for theta, own, normal in zip(found, missing, _normal(chunk, rest, count), strict=True):
        theta[own] = normal
    return found


def _task(
    chunk: Chunk, tree: Kernel, rows: np.ndarray, theta: np.ndarray, behind: np.ndarray | None
) -> Task:
    """Draws that are wanted for themselves, with no `behind`, get the most rounds that any has."""
    peaked = behind is None or sampler.is_peaked(tree, chunk.columns)
    behind = np.zeros(len(rows)) if behind is None else behind
    rounds = sampler.rounds_for(chunk.heights.n[rows], behind, peaked)
    shared = [chunk.settings.seed % sampler.SEEDS, *swaps(tree, chunk.layout(tree)).ravel()]
    options = np.column_stack([rounds, np.tile(shared, (len(rows), 1))])
    return Task(tree, rows, theta[:, None], options=options)


def _sampled(chunk: Chunk, tasks: Sequence[Task], count: int) -> list[Scores]:
    size = max((task.theta.shape[-1] for task in tasks), default=0)
    blank = Scores._make([-np.inf, np.nan, np.nan, np.zeros((count, size))])
    found = run(_sampling(chunk), chunk, tasks, blank, whitens=False, narrower=sampler.TOGETHER)
    return [Scores(*(part[:, 0] for part in own)) for own in found]


def _sampling(chunk: Chunk) -> Bound:
    return Bound(_posterior, int(sampler.rounds_for(chunk.heights.n, np.zeros(1), True).max()))


def _posterior(room: int, objective: Objective, lane: Lane) -> Scores:
    known = objective.series._replace(level=0 * objective.series.level)
    likelihood = objective._replace(series=known).log_likelihood(lane.theta)
    if not room:
        return Scores(likelihood, likelihood * jnp.nan, likelihood * jnp.nan, lane.theta[None])
    options = lane.options.astype(jnp.int32)
    orders = options[2:].reshape(-1, len(lane.theta))
    start = sampler.Start(lane.theta, lane.tree.codes, orders, options[0], options[1])
    support = Support.of(objective.limits, start.codes, start.theta)
    return Scores(
        likelihood,
        *sampler.weigh(sampler.sample(objective, start, room), support, MOST, start.seed),
    )


class _Curvature(NamedTuple):
    matrix: Either


def _normal(chunk: Chunk, modes: Sequence[Task], count: int) -> list[np.ndarray]:
    size = max((task.theta.shape[-1] for task in modes), default=0)
    curved = run(_curvature, chunk, modes, _Curvature(np.zeros((size, size))), whitens=False)
    found = []
    for (tree, rows, theta, *_), (matrix,) in zip(modes, curved, strict=True):
        own = theta.shape[-1]
        mode = Outcome._make([theta[:, 0], None, None, matrix[:, 0, :own, :own], None])
        moves = standard_normals(count, own) @ integrate(chunk, tree, rows, mode).root.mT
        found.append(chunk.within_limits(tree, rows, theta, moves))
    return found


def _curvature(objective: Objective, lane: Lane) -> _Curvature:
    return _Curvature(objective.evaluate(lane.theta).curvature)
