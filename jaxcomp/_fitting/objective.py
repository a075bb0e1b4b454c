"""What every fit minimises: the loss of one lane, with its gradient and its curvature.

The curvature is the average-information matrix ½ VᵀC⁻¹V, whose columns are V_i = (∂C/∂θ_i) α.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxcomp._data.series import Frame, Series
from jaxcomp._fitting.coordinates import decode, jitter
from jaxcomp._fitting.limits import Limits
from jaxcomp._kernels.covariance import Covariance
from jaxcomp._kernels.layout import Layout, Structure
from jaxcomp._kernels.roles import NOISE, OFF, VARIANCE, Role
from jaxcomp._solvers.interface import Points, Score
from jaxcomp._solvers.solver import Solver
from jaxcomp._support.compiler import matmul


class Value(NamedTuple):
    theta: Array  # moved to the best overall scale
    loss: Array
    log_likelihood: Array


class Evaluation(NamedTuple):
    value: Value
    gradient: Array
    curvature: Array


class Objective(NamedTuple):
    """One tree on one series. Its methods are functions of the tree's θ."""

    layout: Layout
    solver: Solver
    cells: int  # of the grid that the solver works on, if it needs one
    structure: Structure
    series: Series
    limits: Limits
    live: Array | bool = True  # See `Points`.

    @property
    def frame(self) -> Frame | None:
        """The units to compute in, where standard x would change the model.

        A user's kernel need not scale with x, and a dot product weighs its columns by their units.
        A value that columns share is the same only in the data's own.
        """
        kinds, frame = [socket.kind for socket in self.layout.sockets], self.series.frame
        across = self.layout.sharing and self.layout.columns > 1
        if across or any(kind.custom and not kind.stationary for kind in kinds):
            return frame
        if self.layout.columns > 1 or any(kind.custom for kind in kinds):
            return Frame(jnp.zeros_like(frame.shift), frame.scale)
        return None

    def inputs(self, x: Array) -> Array:
        """Standard x in the units of the covariance."""
        return x if (frame := self.frame) is None else frame.shift + frame.scale * x

    @property
    def points(self) -> Points:
        x, y, known_noise, grid = self.series[:4]
        points = Points.of(self.inputs(x), y, known_noise)
        points = points._replace(live=self.live, basis=self.series.basis)
        if not self.solver.needs_grid:
            return points
        spacing = grid.spacing[0] * (1 if self.frame is None else self.frame.scale[0])
        lags = jnp.arange(self.cells, dtype=y.dtype) * spacing
        return points._replace(lags=lags, cells=grid.cells if self.cells > len(y) else None)

    def tied(self, theta: Array) -> Array:
        """With shared parameters made equal."""
        return theta[self.structure.leaders] if self.layout.sharing else theta

    def covariance(self, theta: Array) -> Covariance:
        return Covariance(self.layout, self.structure, self._values(theta))

    def directions(self, theta: Array) -> Array:
        """How the covariance's values move with each coordinate, (P, values)."""
        return jax.jacfwd(self._values)(theta).T

    def value(self, theta: Array) -> Value:
        theta = self.tied(theta)
        return self._profile(theta, self._score(theta))[0]

    def evaluate(self, theta: Array) -> Evaluation:
        points, limits, theta = self.points, self.limits, self.tied(theta)
        found = self.solver.evaluate(
            self.covariance(theta), points, self.directions(theta), curvature=True
        )
        slope, pull, information = found.gradient, found.pull, found.information
        if self.layout.sharing:
            gather = jax.nn.one_hot(self.structure.leaders, len(theta), dtype=theta.dtype, axis=0)
            slope, pull = matmul(gather, slope), matmul(gather, pull)
            information = matmul(matmul(gather, information), gather.T)
        value, scale = self._profile(theta, found.score)
        # Scaling C divides the data's half of the gradient, and the curvature, by the scale.
        slope += 0.5 * (1 / scale - 1) * pull
        gradient = jax.grad(self._penalty)(value.theta) - slope
        curvature = information * (0.5 / scale) + jnp.diag(
            limits.precision * limits.warped(value.theta)[1] ** 2
        )
        sound = jnp.all(jnp.isfinite(gradient)) & jnp.all(jnp.isfinite(curvature))
        return Evaluation(
            value._replace(loss=jnp.where(sound, value.loss, jnp.inf)),
            jnp.where(sound, gradient, 0),
            jnp.where(sound, curvature, 0),
        )

    def log_likelihood(self, theta: Array) -> Array:
        """At θ as it is, with no change of scale."""
        return self._score(self.tied(theta)).log_likelihood(self.points.n)

    def loss(self, theta: Array) -> Array:
        """The same."""
        return self._penalty(self.tied(theta)) - self.log_likelihood(theta)

    def placed(self, theta: Array) -> Array:
        """θ in the order of the layout."""
        places = self.structure.places
        own = theta.at[jnp.maximum(places, 0)].get(mode="promise_in_bounds")
        # An unused term gets no variance, and an unused socket a harmless 1.
        unused = jnp.where(self.layout.index.mask(VARIANCE), -1e3, 1).astype(theta.dtype)
        return jnp.where(places < 0, unused, own)

    def _score(self, theta: Array) -> Score:
        return self.solver.evaluate(self.covariance(theta), self.points).score

    def _values(self, theta: Array) -> Array:
        own, extra = self.placed(theta), jitter(theta.dtype == jnp.float32)
        # The mean may be as far from y's own as the model lets a point be.
        total = sum(jnp.exp(own[place]) for place in self.layout.index.of(NOISE, VARIANCE))
        level = self.series.level * total
        return jnp.append(decode(self.layout, self.structure, own, self.frame, extra), level)

    def _exp(self, theta: Array, *roles: Role) -> Array:
        return jnp.exp(jnp.where(self.has(*roles), theta, -1e3))

    def has(self, *roles: Role) -> Array:
        """Which coordinates have one of these roles."""
        places = jnp.where(self.layout.index.mask(*roles), self.structure.places, -1)
        return jnp.any(jnp.arange(self.layout.parameters)[:, None] == places, 1)

    def _penalty(self, theta: Array) -> Array:
        """What the loss has besides the likelihood."""
        total = self.limits.surprise(theta)
        if theta.dtype != jnp.float32:
            return total
        # Rounding may add about n ε nats for each unit of signal over noise. Unless that is
        # charged, fits drift up flat ridges to huge variances and keep their luckiest error.
        signal, noise = (jnp.sum(self._exp(theta, role)) for role in (VARIANCE, NOISE))
        rounding = self.points.n * jnp.finfo(theta.dtype).eps
        return total + rounding * signal / (noise + jitter(True) * signal)

    def _profile(self, theta: Array, score: Score) -> tuple[Value, Array]:
        """Multiply all variances by their best common factor, which needs no new factorisation."""
        n, limits, scaled = self.points.n, self.limits, self.has(NOISE, VARIANCE)
        pull = jnp.where(scaled, limits.precision, 0)
        quadratic = jnp.maximum(score.quadratic, 1e-30)
        shift = jnp.log(quadratic / n)
        # That is the optimum with no prior. With one, four Newton steps reach it.
        for _ in range(4):
            fit = 0.5 * quadratic * jnp.exp(-shift)
            slope = 0.5 * n - fit + jnp.sum(pull * (theta + shift - limits.centre))
            shift -= slope / (fit + jnp.sum(pull))
        floor = jnp.max(
            jnp.where(scaled & (limits.lower > OFF + 1), limits.lower - theta, -jnp.inf)
        )
        shift = jnp.clip(shift, floor, jnp.min(jnp.where(scaled, limits.upper - theta, jnp.inf)))
        # Error bars and basis columns are parts of C that do not scale.
        basis = self.series.basis
        fixed = jnp.any(self.series.known_noise > 0) | (False if basis is None else basis.any())
        shift = jnp.where(fixed | (n == 0), 0, shift)
        theta = jnp.where(scaled, theta + shift, theta)
        moved = Score(score.quadratic * jnp.exp(-shift), score.log_det + n * shift)
        log_likelihood = moved.log_likelihood(n)
        loss = self._penalty(theta) - log_likelihood
        loss = jnp.where(jnp.isfinite(loss) & (score.quadratic >= 0), loss, jnp.inf)
        return Value(theta, loss, log_likelihood), jnp.exp(shift)
