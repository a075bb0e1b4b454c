"""One step of the search: scan, propose, score, keep the distinct, and take Newton steps.

It is a pure function of fixed shapes, for one series. Trees are data, each in a slot, and a
`Round` says which fits are offered to which trees. Lanes with nothing to do are masked.
"""

from functools import partial
from types import ModuleType
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcomp._data.series import Series
from jaxcomp._fitting import descent, periods, scans
from jaxcomp._fitting.descent import Descent, Outcome
from jaxcomp._fitting.model import ROLE_NUMBERS, Model, Problem, Trees
from jaxcomp._fitting.moves import MOVES, ZEROS, Origin, Relation
from jaxcomp._fitting.periods import PEAKS, Peaks
from jaxcomp._fitting.scans import Scans
from jaxcomp._kernels.roles import CYCLIC, OFFSET, ROLES
from jaxcomp._runtime.lanes import IDLE, map_live
from jaxcomp._solvers.solver import Solver
from jaxcomp._support.compiler import in_every_lane
from jaxcomp._support.numerics import A, Either, Pytree

NEUTRAL, OWN = -1, -2  # The sources of a coordinate that the donor does not give.
_ROUNDING = 1e-3  # A fit keeps its place against one that is no more nats better.
_HOPE = 3  # Times what a racer expects of its next step: what it may yet gain.
_NEWS = 0.3  # Nats that a fit must gain, to have anything new to offer.
_SAME_CYCLE = 0.08  # A start this near a fit's frequency, and in its basin, leads back to it.
_CHANGES = np.array([4, 2, 6, 1, 5, 3, 7], np.float32) / 8  # Where changepoints start, by default.
_TURNS = (0, 1, 4, 2, 3, 5)  # The order in which a scan's best four, and the pool's two, come.


class Offers(NamedTuple):
    """Fits that one move makes starts of, (slots, offers, ...)."""

    donor: Either  # the slot of the fit
    scan: Either  # whose peaks it takes
    sources: Either  # (P,): the donor's place for each of the tree's coordinates
    parts: Either  # (P,): see `Relation`
    wanted: Either  # (starts,): which of the move's starts it makes


class Race(NamedTuple):
    """Many starts, few descents: score them all, try the most promising, finish the best."""

    tried: Either = 4  # starts of a tree that take the trial steps
    spare: Either = 0  # of those, how many are for the aliases of a grid, and left out off one
    trial_steps: Either = 3
    finished: Either = 1  # of those, how many go on
    margin: Either = 3.0  # nats that one may be behind the tree's best racer, and go on
    lead: Either = 1.0  # the same, behind the tree's fit
    steps: Either = 40  # the most that one takes in all
    tolerance: Either = 0.005  # nats left to gain at which it stops
    slack: Either = np.inf  # nats that a start may be behind the tree's fit, and be tried
    trees_tried: Either = 1 << 15  # Those are the trees with the least loss + price,
    trees_finished: Either = 1 << 15  # and so are these.


class Round(NamedTuple):
    """What a step is to do."""

    offers: dict[str, Offers]  # by move
    scans: Scans
    race: Race
    dice: Either  # (2, starts, P): uniform draws
    exact: Either = False  # see `Model.view`
    rescore: Either = (
        False  # whether the losses in hand are of other points, and so count for nothing
    )
    only_news: Either = False  # whether a fit that the last step did not improve is left out
    skipped: Either = 0  # the peaks of each scan that are passed over
    jitter: Either = 0.0  # the share of its basin by which a move's focus is shifted at random


class State(NamedTuple):
    fits: Outcome  # (slots, ...): θ is NaN where there is none, and the loss inf until it is scored
    news: Either  # (slots,): whether the last step improved the fit
    prices: Either  # (slots,): what each tree costs besides its loss
    pool: Peaks  # (columns, peaks): the best of all the scans so far
    changes: Either  # (columns, guesses): where changepoints start


def init(theta: A, columns: int) -> State:
    """From starts (..., slots, P), which may be NaN."""
    xp: ModuleType = theta.__array_namespace__()
    slots = theta[..., 0]
    series: tuple[int, ...] = theta.shape[:-2]
    changes = xp.zeros_like(theta, shape=(*series, columns, 1)) + _CHANGES
    news, prices = xp.ones_like(slots, bool), xp.zeros_like(slots)
    return State(
        descent.unstarted(theta), news, prices, Peaks.none(theta, *series, columns), changes
    )


@partial(jax.jit, static_argnums=0)
def step(
    model: Model,
    problem: Problem,
    trees: Trees,
    todo: Round,
    state: State,
    live: Array | bool = True,
) -> State:
    """A series that is not `live` costs no evaluation, and its fits mean nothing afterwards."""
    problem, held = model.view(problem, todo.exact), state.fits
    trees = trees._replace(solvers=jnp.where(live, trees.solvers, IDLE))
    state = state._replace(fits=held._replace(loss=jnp.where(todo.rescore, jnp.inf, held.loss)))
    peaks, pool = None, state.pool
    if len(todo.scans.slot):
        peaks, pool = _shared(scans.scan(model, problem, trees, held.theta, todo.scans), todo, pool)
    starts, inherited = _propose(problem.series, trees, todo, state, peaks)
    loss = _score(model, problem, trees, starts)
    loss = jnp.where(loss <= state.fits.loss[:, None] + todo.race.slack, loss, jnp.inf)
    distinct = jax.vmap(partial(_distinct, model.racers, inherited))
    starts, loss = distinct(trees.roles, held.theta, starts, loss)
    # Only so many trees race: those whose starts have the least loss + price.
    cut = model.entrants < len(loss)
    slots = jnp.argsort(loss.min(1) + state.prices)[: model.entrants] if cut else slice(None)
    own = jax.tree.map(lambda a: a[slots], (trees, state.fits, state.prices, starts, loss))
    found = _race(model, problem, todo.race, *own)
    gain = own[1].loss - found.loss
    found = jax.vmap(_either)(gain > _ROUNDING, found, own[1])
    fits = jax.tree.map(lambda a, b: a.at[slots].set(b, unique_indices=True), state.fits, found)
    news = jnp.zeros_like(state.news).at[slots].set(gain > _NEWS)
    return state._replace(fits=fits, news=news, pool=pool)


def _either(condition: Array, chosen: Pytree, other: Pytree) -> Pytree:
    return jax.tree.map(partial(jnp.where, condition), chosen, other)


def _shared(peaks: Peaks, todo: Round, pool: Peaks) -> tuple[Peaks, Peaks]:
    """Each scan's peaks mixed with the pool's, and the pool with the best of theirs."""

    def along(own: Peaks, pool: Peaks) -> tuple[Peaks, Peaks]:
        # A sinusoid's peaks are for spectral mixtures, and would mislead a cycle with harmonics.
        given = own._replace(gain=jnp.where(todo.scans.sinusoid[:, None], -jnp.inf, own.gain))
        pool = periods.strongest(
            jax.tree.map(lambda a, b: jnp.append(a, b[:, :4]), pool, given), PEAKS
        )

        def mixed(own: Peaks, sinusoid: Array) -> Peaks:
            first = jax.tree.map(lambda a: lax.dynamic_slice_in_dim(a, todo.skipped, 4), own)
            known = jnp.any(abs(pool.frequency[:, None] - first.frequency) < 0.3, 1)
            order = jnp.argsort(known, stable=True)[:2]
            both = jax.tree.map(lambda a, b: jnp.append(a, b[order])[np.array(_TURNS)], first, pool)
            alone = jax.tree.map(lambda a: jnp.pad(a, (0, 2), constant_values=-jnp.inf), first)
            return _either(sinusoid, alone, both)

        return jax.vmap(mixed)(own, todo.scans.sinusoid), pool

    return jax.vmap(along, (1, 0), (1, 0))(peaks, pool)


def _propose(
    series: Series, trees: Trees, todo: Round, state: State, peaks: Peaks | None
) -> tuple[Array, np.ndarray]:
    """Every move's starts (slots, starts, P), and which of them are fits as they were."""
    fits, (slots, size) = state.fits.theta, state.fits.theta.shape
    counts = {name: offers.donor.shape[1] for name, offers in todo.offers.items()}
    # The offers of all the moves are looked up together, as (slots, offers, ...).
    tables = (own._replace(wanted=None) for own in todo.offers.values())
    offers = jax.tree.map(lambda *parts: jnp.concatenate(parts, 1), *tables)
    neutral, basins = (
        _of_roles(name, trees.roles, fits.dtype)[:, None] for name in ("neutral", "basin")
    )
    kept = jnp.where(offers.sources == OWN, fits[:, None], neutral)
    theta = jnp.where(offers.sources >= 0, fits[offers.donor[..., None], offers.sources], kept)
    news = state.news[offers.donor] | ~todo.only_news
    reach = todo.jitter * jnp.where(
        (offers.parts == Relation.FOCUS) & (basins < jnp.inf), basins, 0
    )
    made, first = [], 0

    def by_coordinate(by_column: Array) -> Array:
        """From (..., columns, k) to (slots, offers, k, P). One column serves them all as it is."""
        by_column = by_column.reshape((1,) * (4 - by_column.ndim) + by_column.shape).mT
        if by_column.shape[-1] == 1:
            return by_column
        return jnp.take_along_axis(by_column, trees.columns[:, None, None].astype(jnp.int32), -1)

    origin = Origin(
        theta=theta[:, :, None],
        roles=trees.roles[:, None, None],
        parts=offers.parts[:, :, None],
        spacing=by_coordinate(series.grid.spacing[:, None]),
        on_grid=series.grid.found,
        peaks=jax.tree.map(lambda part: by_coordinate(part[offers.scan]), peaks),
        stiff=peaks and todo.scans.stiff[offers.scan][..., None, None],
        changes=by_coordinate(state.changes),
        zeros=_zeros(series),
        dice=todo.dice,
    )
    for name, count in counts.items():
        own, wanted = slice(first, first := first + count), todo.offers[name].wanted
        k = np.arange(wanted.shape[-1])[:, None]
        starts = MOVES[name].make(origin.of_offers(own), k).astype(fits.dtype)
        starts += reach[:, own, None] * (2 * todo.dice[0, k[:, 0] % todo.dice.shape[1]] - 1)
        starts = jnp.where((news[:, own, None] & wanted)[..., None], starts, jnp.nan)
        made.append(starts.reshape(slots, -1, size))
    inherited = [
        np.full(own.shape[1], name == "inherit") for name, own in zip(counts, made, strict=True)
    ]
    return jnp.concatenate(made, 1), np.concatenate(inherited)


def _of_roles(name: str, roles: Array, dtype: np.dtype) -> Array:
    """An attribute of each coordinate's role. Padding, whose role is −1, has the noise's."""
    values = [getattr(role, name) for role in ROLES.values()]
    return jnp.asarray([*values, values[0]], dtype)[roles]


def _zeros(series: Series) -> Array:
    """Offsets where y changes sign in earnest: where its running sum turns, in each quarter."""
    x, y = series.x[:, 0], jnp.nan_to_num(series.y)
    quarters = jnp.minimum(x * (ZEROS // 2), ZEROS // 2 - 1).astype(int)
    inside, total = quarters == np.arange(ZEROS)[:, None] // 2, jnp.cumsum(y)
    turns = jnp.where(inside, total * np.resize([1, -1], (ZEROS, 1)), -jnp.inf).argmax(1)
    after = jnp.minimum(turns + 1, len(x) - 1)
    share = y[turns] / (y[turns] - y[after])
    roots = jnp.where(
        (share >= 0) & (share <= 1), x[turns] + (x[after] - x[turns]) * share, jnp.nan
    )
    return OFFSET.transform.encode(jnp, roots)[:, None]


def _lanes(problem: Problem, trees: Trees) -> tuple[Problem, Trees]:
    """As operands of the lanes (slots, starts)."""
    return jax.tree.map(lambda a: a[None, None], problem), jax.tree.map(lambda a: a[:, None], trees)


def _score(model: Model, problem: Problem, trees: Trees, starts: Array) -> Array:
    """The loss of each start, at its best scale."""
    choice = trees.solver(problem, ~jnp.isnan(starts).any(-1))
    blank = jnp.full_like(starts[..., 0], jnp.inf)
    return map_live(model.works(_score_one), choice, (*_lanes(problem, trees), starts), blank)


def _score_one(
    model: Model, solver: Solver, live: Array, problem: Problem, tree: Trees, theta: Array
) -> Array:
    objective = model.objective(solver, live, problem, tree, theta)
    return objective.value(jnp.clip(theta, *objective.limits[:2])).loss


def _distinct(
    count: int, inherited: np.ndarray, roles: Array, fit: Array, starts: Array, loss: Array
) -> tuple[Array, Array]:
    """The best starts of one tree that lie in different basins, and not in that of its fit."""
    basins = _of_roles("basin", roles, starts.dtype)
    cyclic = jnp.isin(roles, np.array([ROLE_NUMBERS[role] for role in CYCLIC]))

    def near(theta: Array, radius: Array) -> Array:
        return jnp.all(abs(starts - theta) < radius, 1)

    loss = jnp.where(near(fit, jnp.where(cyclic, _SAME_CYCLE, basins)) & ~inherited, jnp.inf, loss)

    # Every other pick must have a period of its own, or variations on one would take all places.
    def pick(left: tuple[Array, Array], insist: Array) -> tuple[Pytree, Pytree]:
        any_period, new_period = left
        best = jnp.where(insist & (new_period.min() < jnp.inf), new_period, any_period).argmin()
        taken = near(starts[best], basins)
        same_period = near(starts[best], jnp.where(cyclic, basins, jnp.inf))
        left = jnp.where(taken, jnp.inf, any_period), jnp.where(same_period, jnp.inf, new_period)
        return left, (starts[best], any_period[best])

    return lax.scan(pick, (loss, loss), np.arange(count) % 2 == 1)[1]


class _Laps(NamedTuple):
    racers: Descent  # (slots, racers, ...)
    running: Array
    until: Array  # the evaluations that each will have taken after the next lap
    places: Array  # for a tree's racers. They are halved after each lap.


def _race(
    model: Model,
    problem: Problem,
    race: Race,
    trees: Trees,
    fits: Outcome,
    prices: Array,
    starts: Array,
    loss: Array,
) -> Outcome:
    """Each tree's best end, of descents from its starts (slots, racers, P). They go in laps."""

    def leading(loss: Array, expected: Array, racers: Array, rivals: Array) -> Array:
        best = expected.min(1) + prices
        return (_ranks(loss) < racers) & (_ranks(best) < rivals)[:, None] & (expected < jnp.inf)

    def lap(carry: _Laps) -> _Laps:
        racers, running, until, places = carry
        limits = jax.tree.map(lambda a: a[None, None], (until, race.tolerance))
        operands = *_lanes(problem, trees), racers, *limits
        racers = map_live(
            model.works(_descend, narrower=2), trees.solver(problem, running), operands, racers
        )
        (_, loss, *_, gain), places = racers.best, jnp.maximum(places // 2, race.finished)
        bar = jnp.minimum(loss.min(1) + race.margin, fits.loss + race.lead)[:, None]
        expected = jnp.where(loss - _HOPE * gain <= bar, loss - gain, jnp.inf)
        kept = leading(loss, expected, places, race.trees_finished)
        racers = racers._replace(best=racers.best._replace(loss=jnp.where(kept, loss, jnp.inf)))
        running = kept & ~descent.finished(racers, race.steps + 1, race.tolerance)
        return _Laps(racers, running, jnp.minimum(2 * until, race.steps + 1), places)

    tried = race.tried - race.spare * ~problem.series.grid.found
    running = leading(loss, loss, tried, race.trees_tried)
    racers = jax.vmap(jax.vmap(partial(descent.init, model.optimizer)))(starts)
    first = _Laps(racers, running, jnp.minimum(race.trial_steps, race.steps) + 1, tried)
    ends = lax.while_loop(lambda laps: ~in_every_lane(~laps.running.any()), lap, first).racers.best
    return jax.tree.map(lambda part: part[jnp.arange(len(part)), ends.loss.argmin(1)], ends)


def _ranks(values: Array) -> Array:
    """Along the last axis, from 0 for the least. Of equals, the first is the lower."""
    own, others, earlier = values[..., None], values[..., None, :], np.tri(values.shape[-1], k=-1)
    return jnp.sum((others < own) | ((others == own) & (earlier > 0)), -1)


def _descend(
    model: Model,
    solver: Solver,
    live: Array,
    problem: Problem,
    tree: Trees,
    racer: Descent,
    until: Array,
    tolerance: Array,
) -> Descent:
    objective = model.objective(solver, live, problem, tree, racer.start)

    def going(racer: Descent) -> Array:
        return live & ~descent.finished(racer, until, tolerance)

    def advance(racer: Descent) -> Descent:
        return descent.step(model.optimizer, objective._replace(live=going(racer)), racer)

    return lax.while_loop(going, advance, racer)
