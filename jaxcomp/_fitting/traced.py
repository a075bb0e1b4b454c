"""The search under a caller's transformations: from points to fits, both in the data's units."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcomp._data.series import Heights, Series, standardise
from jaxcomp._fitting import coordinates, implicit, plan, scans, step
from jaxcomp._fitting.descent import Outcome
from jaxcomp._fitting.laplace import laplace
from jaxcomp._fitting.limits import FOLLOWS, PriorTable
from jaxcomp._fitting.model import Problem, Trees
from jaxcomp._fitting.plan import Setting, Stage
from jaxcomp._solvers.chooser import EXACT_UP_TO, SOLVERS


class Found(NamedTuple):
    """The fit in each slot."""

    values: Array  # (slots, the layout's flat vector)
    log_likelihood: Array
    log_evidence: Array  # but for the tree's symmetries; NaN unless the priors are proper
    converged: Array


class Standard(NamedTuple):
    """A series in standard form, with its limits."""

    priors: PriorTable
    problem: Problem
    heights: Heights
    even_noise: bool

    @classmethod
    def of(
        cls, priors: PriorTable, numbers: Array, x: Array, y: Array, y_error: Array | None
    ) -> "Standard":
        series, heights = standardise(x, y, y_error, center=False)

        def table(series: Series) -> Array:
            return priors.table(series.grid.spacing, series.frame, heights.scale, numbers)

        if priors.cycle_codes and priors.columns == 1:
            fixed = lax.stop_gradient(Problem(series, table(series)))
            spacing = scans.resolved_spacing(priors.cycle_codes, fixed)
            spacing = jnp.where(spacing < fixed.series.grid.spacing, spacing, series.grid.spacing)
            series = series._replace(grid=series.grid._replace(spacing=spacing))
        even_noise = y_error is None or not y_error.ndim
        return cls(priors, Problem(series, table(series)), heights, even_noise)

    @property
    def setting(self) -> Setting:
        return plan.traced_setting(self.priors, len(self.problem.series.y), self.even_noise)

    def search(self, stages: Sequence[Stage], given: Array | None = None) -> Found:
        """`given` are values to start from, like those that are found. They may be NaN."""
        (model, trees, _), series = stages[-1], self.problem.series
        layout, units = model.layout, (series.frame, self.heights.scale, self.priors.float32)
        offset = self.heights.n.astype(series.y.dtype) * jnp.log(self.heights.scale)
        # Autodiff can see through the reference solver, and a linear one's likelihood alone.
        long = len(series.y) > EXACT_UP_TO and not self.priors.proper
        plain = next((own for own in model.solvers if own.linear and long), SOLVERS["reference"])

        def start(tree: Trees, values: Array) -> Array:
            structure = layout.unpack(tree.structure)
            placed = coordinates.encode(layout, structure, values, *units)
            own = structure.places == np.arange(layout.parameters)[:, None]
            return jnp.sum(jnp.where(own, placed, 0), 1)

        def report(tree: Trees, fit: Outcome) -> Found:
            objective = model.objective(
                plain, True, self.problem, tree, lax.stop_gradient(fit.theta)
            )
            fit = implicit.optimum(objective, fit, curved=self.priors.proper)
            placed = objective.placed(fit.theta)
            values = coordinates.in_data_units(layout, objective.structure, placed, *units)
            evidence = jnp.full_like(fit.loss, jnp.nan)
            if self.priors.proper:
                free = tree.codes > FOLLOWS
                evidence = (
                    laplace(fit.theta, fit.curvature, objective.limits, free).occam - fit.loss
                )
            return Found(values, fit.log_likelihood - offset, evidence - offset, fit.converged)

        theta = jnp.full_like(series.y, jnp.nan, shape=trees.codes.shape)
        if given is not None:
            theta = jax.vmap(start)(trees, given)
        state = step.init(lax.stop_gradient(theta), layout.columns)
        fits = plan.run(stages, lax.stop_gradient(self.problem), state).fits
        return jax.vmap(report)(trees, fits)
