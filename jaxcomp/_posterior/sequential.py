"""The posterior at every trial of a sequence, under a prior that is fixed before it.

Draws come from the prior, and then at some trials from about the draw that weighs most by then:
in turn a tree's own, and the leading tree's.
A trial uses only the draws that were made before it, so nothing depends on later points.
"""

import math
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcomp._data.series import Series
from jaxcomp._fitting.limits import Limits, PriorTable
from jaxcomp._fitting.objective import Objective
from jaxcomp._grammar.trees import Kernel
from jaxcomp._kernels.layout import Layout, Structure, pack
from jaxcomp._kernels.params import index_of
from jaxcomp._kernels.roles import Warp
from jaxcomp._posterior.borrowing import FAINT, sources
from jaxcomp._posterior.proposals import Student, Support, levels, log_sum, standard_students
from jaxcomp._posterior.reweighting import as_computed_by, under
from jaxcomp._posterior.symmetry import copies, swaps
from jaxcomp._posterior.trials import Steps, shared_steps_of, steps_of
from jaxcomp._solvers.dense import Dense
from jaxcomp._solvers.interface import Case
from jaxcomp._solvers.native import Native
from jaxcomp._support.numerics import Pytree

_FROM_PRIOR, _PER_STOP = 192, 16  # Draws of each tree.
_FIRST_STOP = 3
_NEWTON_STEPS = 2
_TREES = "trees"  # The name of their axis.


class Record(NamedTuple):
    """What one tree makes of each trial of standard y, from those before. Arrays are (trials,)."""

    log_evidence: Array  # of those before, with one more at the end for all the points
    error: Array  # see `Steps`
    variance: Array
    concentration: Array  # the sum of the squares of its draws' weights


class _Tree(NamedTuple):
    structure: Structure
    support: Support
    neutral: Array  # see `Index.neutral`
    swaps: Array  # see `symmetry.swaps`
    sources: Array  # see `borrowing.sources`


def stops(trials: int) -> np.ndarray:
    """The numbers of points after which draws are added. They thin out as the posterior settles."""
    found = [_FIRST_STOP]
    while found[-1] <= trials:
        found.append(found[-1] + max(1, found[-1] // 12))
    return np.array(found[:-1], np.int32)


def follow(
    priors: PriorTable,
    layout: Layout,
    trees: tuple[Kernel, ...],
    table: Array,
    series: Series,
    seed: Array,
) -> Record:
    """For each of the trees. The series is in the order seen, and `table` has its limits."""
    n, size, dtype = len(series.y), layout.parameters, series.y.dtype
    case = Case(trees[0], layout, n, cpu=None if jax.default_backend() == "cpu" else False)
    native = Native(elsewhere=Dense(), fastest="dense").suited(case)
    each, given = _as_data(priors, layout, trees, table), lax.stop_gradient(series)
    guides = lax.stop_gradient(jax.vmap(Support.rounded)(each.support))
    first = jax.vmap(Support.draw)(guides, levels(seed, len(trees), _FROM_PRIOR, size, dtype))

    def of_tree(tree: _Tree, guide: Support, first: Array, steps: Steps) -> Record:
        objective = Objective(layout, native or Dense(), 0, tree.structure, given, guide.limits)
        theta, steps, density = _drawn(
            objective, native, tree._replace(support=guide), seed, first, steps
        )
        theta, log_prior = under(priors, tree.support, theta)
        steps = as_computed_by(
            partial(steps_of, None, layout), steps, tree.structure, series, theta
        )
        latest = np.searchsorted(stops(n), np.arange(n + 1), side="right")
        return _record(
            Steps(*(part.T for part in steps)),
            (log_prior - guide.typical - jnp.log(density))[latest],
        )

    steps = shared_steps_of(native, layout, each.structure, given, first)
    return jax.vmap(of_tree, axis_name=_TREES)(each, guides, first, steps)


def _as_data(priors: PriorTable, layout: Layout, trees: tuple[Kernel, ...], table: Array) -> _Tree:
    def padded(rows: list[np.ndarray]) -> Array:
        return jnp.array([np.pad(row, (0, layout.parameters - len(row))) for row in rows])

    codes = padded([priors.codes(tree) for tree in trees])
    neutral = padded([index_of(tree, layout.columns).neutral for tree in trees]).astype(table.dtype)
    return _Tree(
        jax.vmap(layout.unpack)(np.array([pack(layout, tree) for tree in trees])),
        jax.vmap(Support.of_prior)(Limits(*jnp.moveaxis(table[codes], -1, 0)), codes, neutral),
        neutral,
        jnp.asarray(np.array([swaps(tree, layout) for tree in trees]), jnp.int32),
        jnp.asarray(sources(trees, layout)),
    )


class _Pool(NamedTuple):
    """The draws so far, with room for the rest."""

    theta: Array  # (P, draws)
    log_likelihood: Array  # (stops, draws)
    log_prior: Array
    density: Array  # the sum of all the densities, each times its number of draws
    students: Student


def _drawn(
    objective: Objective,
    native: Native | None,
    tree: _Tree,
    seed: Array,
    first: Array,
    first_steps: Steps,
) -> tuple[Array, Steps, Array]:
    """All the draws, and the density (1 + stops, draws) that they have at first and at each stop.

    A draw that is not yet made, or is beyond the prior's ends, is as if infinitely common.
    """
    series, guide, marks = objective.series, tree.support, stops(len(objective.series.y))
    y, total = series.y, _FROM_PRIOR + len(marks) * _PER_STOP

    typical = guide.typical

    def of_prior(log_prior: Array) -> Array:
        return _FROM_PRIOR * jnp.exp(log_prior - typical) + jnp.finfo(y.dtype).tiny

    def add(pool: _Pool, stop: Pytree) -> tuple[_Pool, tuple[Steps, Array]]:
        turn, mark, standard = stop
        so_far = objective._replace(
            series=series._replace(y=jnp.where(jnp.arange(len(y)) < mark, y, jnp.nan))
        )
        log_weights = pool.log_likelihood[turn] + pool.log_prior - jnp.log(pool.density) - typical
        anchor = pool.theta[:, log_weights.argmax()]
        anchor = jnp.where(turn % 2 == 1, _borrowed(tree, anchor, log_weights), anchor)
        for _ in range(_NEWTON_STEPS):
            student = Student.near(guide, anchor, so_far.evaluate(anchor))
            anchor = student.centre
        distances = student.distance(student.centre[tree.swaps.T])
        student = student._replace(peak=_PER_STOP * student.peak / copies(tree.swaps, distances))
        new = student.draw(standard)
        log_prior, new = guide.log_density(new), guide.clip(new)
        steps = steps_of(native, objective.layout, objective.structure, series, new)
        earlier = jax.vmap(lambda own: own.density(new.T, guide.free))(pool.students)
        density = jnp.where(log_prior > -jnp.inf, of_prior(log_prior) + earlier.sum(0), jnp.inf)
        put = partial(lax.dynamic_update_slice_in_dim, start_index=_FROM_PRIOR + turn * _PER_STOP)
        theta, density = put(pool.theta, new.T, axis=1), put(pool.density, density, axis=0)
        pool = _Pool(
            theta,
            put(pool.log_likelihood, steps.log_likelihood[:, marks - 1].T, axis=1),
            put(pool.log_prior, log_prior, axis=0),
            density + student.density(theta, guide.free),
            jax.tree.map(lambda whole, own: whole.at[turn].set(own), pool.students, student),
        )
        return pool, (steps, pool.density)

    def widened(part: Array, filling: float) -> Array:
        spare = [(0, 0)] * (part.ndim - 1) + [(0, total - _FROM_PRIOR)]
        return jnp.pad(part, spare, constant_values=filling)

    log_prior = guide.log_density(first)
    density = widened(of_prior(log_prior), math.inf)
    if not len(marks):
        return first, first_steps, density[None]
    pool = _Pool(
        widened(first.T, 0),
        widened(first_steps.log_likelihood[:, marks - 1].T, 0),
        widened(log_prior, 0),
        density,
        Student.nowhere(first[0], len(marks)),
    )
    standard = standard_students(seed, len(marks), _PER_STOP, first.shape[1], first.dtype)
    pool, added = lax.scan(add, pool, (jnp.arange(len(marks)), marks, standard))
    steps = jax.tree.map(
        lambda old, new: jnp.vstack([old, new.reshape(-1, len(y))]), first_steps, added[0]
    )
    return pool.theta.T, steps, jnp.vstack([density, added[1]])


def _borrowed(tree: _Tree, anchor: Array, log_weights: Array) -> Array:
    """The heaviest draw of the leading tree, with the least effect of all that it lacks."""
    anchors, evidences = lax.all_gather((anchor, log_sum(log_weights)), _TREES)
    donor, limits = evidences.argmax(), tree.support.limits
    source = tree.sources[donor]
    low, high = (limits.quantile(jnp.full_like(anchor, level)) for level in (0.05, 0.95))
    # A cycle that the donor lacks keeps its own period.
    lacking = jnp.where(limits.warp == Warp.LOG, anchor, jnp.clip(tree.neutral, low, high))
    lacking = jnp.where(source == FAINT, jnp.minimum(lacking, anchors[donor, 0]), lacking)
    return tree.support.clip(jnp.where(source < 0, lacking, anchors[donor, source]))


def _record(steps: Steps, log_ratios: Array) -> Record:
    """From each draw's prior over its density after each number of points, (1 + trials, draws)."""
    log_weights = log_ratios + jnp.pad(steps.log_likelihood, [(1, 0), (0, 0)])
    peak = lax.stop_gradient(log_weights.max(1, keepdims=True))
    weights = jnp.exp(log_weights - peak)
    total = weights.sum(1, keepdims=True)
    weights = weights[:-1] / total[:-1]
    error = jnp.sum(weights * steps.error, 1)
    variance = jnp.sum(weights * (steps.variance + (steps.error - error[:, None]) ** 2), 1)
    return Record((peak + jnp.log(total))[:, 0], error, variance, jnp.sum(weights**2, 1))
