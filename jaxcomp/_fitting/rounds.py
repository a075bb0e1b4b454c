"""The search in rounds of a fixed cost, so that it can be traced.

In a round each tree scans for periods, scores its `proposals`, races the best, and finishes one.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcomp._data.series import Series
from jaxcomp._fitting import descent, limits, periods, proposals
from jaxcomp._fitting.descent import Outcome
from jaxcomp._fitting.limits import Rulebook
from jaxcomp._fitting.newton import damped_newton
from jaxcomp._fitting.objective import Objective
from jaxcomp._fitting.proposals import Traits
from jaxcomp._kernels.layout import Layout, enclosing, pack
from jaxcomp._kernels.roles import CYCLIC, FREQUENCY, OFFSET, ROLES
from jaxcomp._solvers.chooser import choose
from jaxcomp._solvers.interface import Case
from jaxcomp._solvers.solver import Solver
from jaxcomp._support.numerics import Either, Pytree


@dataclass(frozen=True, kw_only=True)
class Budget:
    rounds: int
    scored: int | None  # proposals; None for all. Past the first three they take turns.
    tried: int  # of those, how many take trial steps
    trial_steps: int
    steps: int


class Entrant(NamedTuple):
    """One tree as data or, with an axis in front, all of them."""

    structure: Either
    codes: Either
    traits: Traits


class Field(NamedTuple):
    """The trees of a rulebook on one series."""

    book: Rulebook
    series: Series
    rows: Array  # the table of limits

    @property
    def layout(self) -> Layout:
        return enclosing(self.book.trees, self.book.columns)

    @property
    def entrants(self) -> Entrant:
        book, layout = self.book, self.layout
        codes = [
            np.pad(own, (0, layout.parameters - len(own))) for own in map(book.codes, book.trees)
        ]
        packed = np.array([pack(layout, tree) for tree in book.trees])
        return Entrant(packed, np.array(codes), proposals.traits_of(book.trees, book.columns))

    @property
    def solver(self) -> Solver:
        return choose(Case(self.book.trees[0], self.layout, len(self.series.y)))

    def objective(self, entrant: Entrant, theta: Array) -> Objective:
        layout, series = self.layout, self.series
        structure = layout.unpack(entrant.structure)
        own = limits.of_lane(
            layout, structure, series.grid.spacing, self.rows, entrant.codes, theta
        )
        return Objective(layout, self.solver, 0, structure, series, own)

    def each(self, function: Callable[..., Pytree], *rows: Pytree) -> Pytree:
        """`function(entrant, *row)` for each tree."""
        return _map(self.solver, function, jax.tree.map(jnp.asarray, self.entrants), *rows)


def search(field: Field, theta: Array, budget: Budget) -> Outcome[Array]:
    """Each tree's best fit, from θ (trees, P) and what the rounds find."""
    traits, spacing = field.entrants.traits, field.series.grid.spacing
    # Whose fit is worth taking: a rival that has a parameter in common, besides the noise.
    genes = [set(row[row > 0].tolist()) for row in traits.gene]
    related = np.array([[bool(a & b) and a is not b for b in genes] for a in genes])
    seen = jnp.sum(~jnp.isnan(field.series.y), dtype=jnp.int32)

    def descend(entrant: Entrant, steps: int, theta: Array) -> Outcome[Array]:
        step = partial(descent.step, damped_newton(), field.objective(entrant, theta), 0.005)
        return lax.fori_loop(
            0, steps, lambda _, s: step(s), descent.init(damped_newton(), theta)
        ).best

    def one_round(turn: Array, fits: Outcome[Array]) -> Outcome[Array]:
        cycles = (turn + seen) % np.maximum(traits.cycle.max(1) + 1, 1)
        peaks = field.each(partial(_scan, field), fits.theta, cycles)
        pooled = _strongest(jax.tree.map(lambda a: a[:, :2].ravel(), peaks))
        ranks = jnp.argsort(jnp.where(related, fits.loss, jnp.inf), 1)
        donors = ranks[:, np.arange(proposals.DONORS) % len(related)]

        def race(
            entrant: Entrant, held: Array, own: periods.Peaks, cycle: Array, donors: Array
        ) -> Outcome[Array]:
            inherit = jax.vmap(partial(proposals.inherit, entrant.traits, held))
            inherited = inherit(jnp.asarray(traits.gene)[donors], fits.theta[donors])
            # Later rounds go further down the list of peaks.
            picks = np.arange(proposals.OWN) + (turn // 2 * 2 * (np.arange(proposals.OWN) > 0))
            both = jax.tree.map(lambda a, b: jnp.concatenate([a[picks % len(a)], b]), own, pooled)
            starts = proposals.propose(entrant.traits, spacing, held, inherited, both, cycle, turn)
            if budget.scored:
                rest = budget.scored - 3
                turns = 3 + (seen * rest + np.arange(rest)) % (len(starts) - 3)
                starts = jnp.vstack([starts[:3], starts[turns]])
            scored = _map(field.solver, partial(_score, field, entrant), jnp.vstack([held, starts]))
            # The fit in hand is among them, so no round ends worse than it began.
            chosen = _distinct(entrant.traits, scored, budget.tried)
            if budget.trial_steps:
                tried = _map(field.solver, partial(descend, entrant, budget.trial_steps), chosen)
                chosen = tried.theta[tried.loss.argmin(), None]
            return descend(entrant, budget.steps, chosen[0])

        return field.each(race, fits.theta, peaks, cycles, donors)

    return lax.fori_loop(0, budget.rounds, one_round, descent.unstarted(theta))


def _map(solver: Solver, function: Callable[..., Pytree], *rows: Pytree) -> Pytree:
    """A batch or, where XLA would form each lane's matrices on a CPU, a loop."""
    if jax.default_backend() == "cpu" and solver.name != "native":
        return lax.map(lambda row: function(*row), rows)
    return jax.vmap(function)(*rows)


def _score(field: Field, entrant: Entrant, theta: Array) -> tuple[Array, Array]:
    objective = field.objective(entrant, theta)
    return objective.value(jnp.clip(theta, *objective.limits[:2]))[:2]


def _scan(field: Field, entrant: Entrant, theta: Array, cycle: Array) -> periods.Peaks:
    traits = entrant.traits
    rate = traits.has(*CYCLIC) & (traits.cycle == cycle)
    place, theta = rate.argmax(), proposals.background(traits, theta, cycle)
    code = jnp.where(rate.any(), entrant.codes[place], 0)
    probe = periods.Probe(
        sinusoid=traits.has(FREQUENCY)[place], column=traits.column[place], code=code
    )
    line = traits.has(OFFSET) & (traits.beside == cycle)  # It weights the cycle.
    probe = probe._replace(angle=jnp.where(line.any(), theta[line.argmax()], periods.FLAT))
    objective = field.objective(entrant, theta)
    peaks = periods.scan(objective, 2 * len(field.series.y) + 2, theta, probe, field.rows)
    found = jnp.isfinite(peaks.gain)
    return periods.Peaks(
        *(jnp.where(found, a, blank) for a, blank in zip(peaks, (-jnp.inf, 2, 0, -1), strict=True))
    )


def _strongest(peaks: periods.Peaks) -> periods.Peaks:
    """Those of most gain that are at distinct frequencies."""
    gain, picks = peaks.gain, []
    for _ in range(proposals.POOLED):
        picks.append(gain.argmax())
        gain = jnp.where(abs(peaks.frequency - peaks.frequency[picks[-1]]) < 0.3, -jnp.inf, gain)
    return periods.Peaks(*(part[jnp.stack(picks)] for part in peaks))


def _distinct(traits: Traits, scored: tuple[Array, Array], count: int) -> Array:
    """The best starts that lie in different basins."""
    (theta, loss), picks = scored, []
    basins = jnp.asarray([role.basin for role in ROLES.values()], theta.dtype)[traits.role]
    for _ in range(count):
        picks.append(theta[loss.argmin()])
        near = (abs(theta - picks[-1]) < basins) | (traits.role < 0)
        loss = jnp.where(near.all(1), jnp.inf, loss)
    return jnp.stack(picks)
