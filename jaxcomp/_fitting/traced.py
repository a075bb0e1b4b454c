"""The search under a caller's transformations: from points to fits, both in the data's units."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcomp._data.series import Frame, Heights, Series, standardise
from jaxcomp._fitting import coordinates, implicit, plan, scans, step
from jaxcomp._fitting.descent import Outcome
from jaxcomp._fitting.limits import PriorTable
from jaxcomp._fitting.model import Model, Problem, Trees
from jaxcomp._fitting.objective import Objective
from jaxcomp._fitting.plan import Setting, Stage
from jaxcomp._kernels.prior import Numbers
from jaxcomp._solvers.chooser import EXACT_UP_TO, SOLVERS


class Found(NamedTuple):
    """A fit."""

    values: Array  # the layout's flat vector
    log_likelihood: Array
    converged: Array


class Standard(NamedTuple):
    """A series in standard form, with its limits."""

    priors: PriorTable
    problem: Problem
    heights: Heights
    even_noise: bool

    @classmethod
    def of(
        cls, priors: PriorTable, numbers: Numbers, x: Array, y: Array, y_error: Array | None
    ) -> "Standard":
        series, heights = standardise(x, y, y_error, False, priors.frame(numbers))

        def table(series: Series) -> Array:
            return priors.table(series.grid.spacing, series.frame, heights, numbers)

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

    @property
    def log_jacobian(self) -> Array:
        """What a log density of standard y has over one in the data's units."""
        return self.heights.n.astype(self.heights.scale.dtype) * jnp.log(self.heights.scale)

    def search(self, stages: Sequence[Stage], given: Array | None = None) -> Outcome:
        """The fit in each slot, with no derivative. `given` are values to start from, or NaN."""
        model, trees, _ = stages[-1]
        layout = model.layout

        def start(tree: Trees, values: Array) -> Array:
            structure = layout.unpack(tree.structure)
            placed = coordinates.encode(layout, structure, values, *self._units)
            own = structure.places == np.arange(layout.parameters)[:, None]
            return jnp.sum(jnp.where(own, placed, 0), 1)

        theta = jnp.full_like(self.problem.series.y, jnp.nan, shape=trees.codes.shape)
        if given is not None:
            theta = jax.vmap(start)(trees, given)
        state = step.init(lax.stop_gradient(theta), layout.columns)
        return plan.run(stages, lax.stop_gradient(self.problem), state).fits

    def objective(self, model: Model, tree: Trees, theta: Array) -> Objective:
        """One that autodiff can see through: the reference solver, or a linear one's likelihood."""
        long = len(self.problem.series.y) > EXACT_UP_TO
        plain = next((own for own in model.solvers if own.linear and long), SOLVERS["reference"])
        return model.objective(plain, True, self.problem, tree, lax.stop_gradient(theta))

    def values(self, objective: Objective, theta: Array) -> Array:
        """The layout's flat vector, in the data's units."""
        placed = objective.placed(objective.tied(theta))
        return coordinates.in_data_units(
            objective.layout, objective.structure, placed, *self._units
        )

    def report(self, model: Model, tree: Trees, fit: Outcome) -> Found:
        """One fit in the data's units, with the derivatives of an optimum."""
        objective = self.objective(model, tree, fit.theta)
        fit = implicit.optimum(objective, fit)
        likelihood = fit.log_likelihood - self.log_jacobian
        sound = jnp.isfinite(likelihood)
        likelihood = jnp.where(sound, likelihood, -jnp.inf)
        return Found(self.values(objective, fit.theta), likelihood, fit.converged & sound)

    @property
    def _units(self) -> tuple[Frame, Array, bool]:
        return self.problem.series.frame, self.heights.scale, self.priors.float32
