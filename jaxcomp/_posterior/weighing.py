"""From the modes of a traced search to the posterior: each tree's evidence, and its draws."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import logsumexp

from jaxcomp._data.series import Series
from jaxcomp._fitting.descent import Outcome
from jaxcomp._fitting.laplace import laplace, sharpened
from jaxcomp._fitting.limits import FOLLOWS, Limits
from jaxcomp._fitting.model import WHOLE, Model, Problem, Trees
from jaxcomp._fitting.objective import Objective
from jaxcomp._fitting.traced import Standard
from jaxcomp._grammar.trees import Kernel
from jaxcomp._kernels.layout import Layout, Structure
from jaxcomp._kernels.prior import symmetries
from jaxcomp._kernels.roles import CYCLIC
from jaxcomp._posterior import sampler
from jaxcomp._posterior.proposals import Support
from jaxcomp._posterior.reweighting import as_computed_by, under
from jaxcomp._posterior.sampler import Start, Weighed
from jaxcomp._posterior.symmetry import swaps
from jaxcomp._runtime.lanes import map_live
from jaxcomp._solvers.solver import Solver

_KEPT = 64  # Draws of each tree.


class Modes(NamedTuple):
    """The fits of one family's listed trees. Arrays are (trees, ...)."""

    model: Model
    listed: tuple[Kernel, ...]
    trees: Trees
    fits: Outcome


class Draws(NamedTuple):
    """Arrays are (trees, ...)."""

    values: Array  # (trees, draws, the layout's flat vector), in the data's units
    log_shares: Array  # (trees, draws): their weights within the tree, but for a constant
    log_evidence: Array
    effective: Array


def quick_evidence(series: Standard, modes: Modes) -> Array:
    """Laplace's, of standard y."""

    def one(tree: Trees, fit: Outcome) -> Array:
        objective = series.objective(modes.model, tree, fit.theta)
        cyclic, grid = objective.has(*CYCLIC), objective.series.grid
        curvature = sharpened(fit.curvature, fit.theta, cyclic, grid)
        limits = Limits(*series.problem.table[tree.codes].T)
        return laplace(fit.theta, curvature, limits, tree.codes > FOLLOWS).occam - fit.loss

    found = lax.stop_gradient(jax.vmap(one)(modes.trees, modes.fits))
    found += np.log([symmetries(tree) for tree in modes.listed]).astype(found.dtype)
    return jnp.where(jnp.isnan(found), -jnp.inf, found)


def posterior(series: Standard, modes: Modes, quick: Array, behind: Array, seed: Array) -> Draws:
    """Where there are no draws, the `quick` evidence stands, and the mode stands for the draws."""
    model, listed, trees, fits = modes
    long = len(series.problem.series.y) > WHOLE
    theta = jnp.repeat(fits.theta[:, None], 1 if long else _KEPT, 1)
    found = Weighed(quick * jnp.nan, quick * jnp.nan, theta)
    if not long:
        problem = model.view(series.problem, True)
        peaked = np.array([sampler.is_peaked(tree, model.layout.columns) for tree in listed])
        rounds = sampler.rounds_for(series.heights.n, behind, peaked)
        orders = jnp.asarray(np.array([swaps(tree, model.layout) for tree in listed]), jnp.int32)
        start = Start(fits.theta, trees.codes, orders, rounds, seed[None])
        choice = trees.solver(problem, ((rounds > 0) & jnp.isfinite(fits.theta).all(1))[:, None])
        operands = jax.tree.map(lambda a: jnp.asarray(a)[None], problem), trees, start
        found = map_live(model.works(_guided, sampler.TOGETHER), choice[:, 0], operands, found)
    drawn = jnp.isfinite(found.log_evidence)
    found = Weighed(
        jnp.where(drawn, found.log_evidence, quick),
        jnp.where(drawn, found.effective, jnp.nan),
        jnp.where(drawn[:, None, None], found.theta, theta),
    )
    return jax.vmap(partial(_reweighed, series, model))(trees, fits.theta, drawn, found)


def _guided(
    model: Model, solver: Solver, live: Array, problem: Problem, tree: Trees, start: Start
) -> Weighed:
    """The posterior under the rounded prior."""
    objective = model.objective(solver, live, problem, tree, start.theta)
    guide = Support.of(objective.limits, start.codes, start.theta).rounded()
    return sampler.weigh(sampler.sample(objective, start), guide, _KEPT, start.seed)


def _reweighed(
    series: Standard, model: Model, tree: Trees, mode: Array, drawn: Array, guided: Weighed
) -> Draws:
    objective = series.objective(model, tree, mode)
    support = Support.of(objective.limits, tree.codes, mode)
    theta, log_prior = under(series.priors, support, guided.theta)
    log_guide = support.rounded().limits.log_density(guided.theta, support.free)
    log_shares = log_prior - lax.stop_gradient(jnp.where(drawn, log_guide, log_prior))
    log_shares += as_computed_by(
        partial(_change_in_likelihood, objective.layout, objective.solver),
        jnp.zeros_like(log_shares),
        objective.structure,
        objective.series,
        theta,
    )
    evidence = guided.log_evidence + logsumexp(log_shares, b=1 / len(theta)) - series.log_jacobian
    values = jax.vmap(partial(series.values, objective))(theta)
    return Draws(values, log_shares, evidence, guided.effective)


def _change_in_likelihood(
    layout: Layout, solver: Solver, structure: Structure, series: Series, theta: Array
) -> Array:
    """0 for each draw, with the derivatives of its log likelihood."""
    objective = Objective(layout, solver, 0, structure, series, None)  # type: ignore[arg-type]
    likelihood = lax.map(jax.checkpoint(objective.log_likelihood), theta)
    return likelihood - lax.stop_gradient(likelihood)
