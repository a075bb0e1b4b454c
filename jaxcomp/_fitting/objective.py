"""What the optimiser sees of a lane: the loss, its gradient and its curvature, by any core.

The curvature is the average-information matrix ½ VᵀC⁻¹V, whose columns are V_i = (∂C/∂θ_i) α.
"""

from functools import partial
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcomp._fitting import jacobian
from jaxcomp._fitting.coordinates import Limits
from jaxcomp._fitting.model import Model
from jaxcomp._likelihood import dense, lattice, toeplitz
from jaxcomp._likelihood.common import Score, matmul
from jaxcomp._numerics import stored


class Route(NamedTuple):
    """Which core a lane takes. "grid" and "gaps" are dense, on tables of `size` lags."""

    core: Literal["toeplitz", "grid", "gaps", "pairwise"]
    size: int = 0


class Evaluation(NamedTuple):
    theta: Array  # moved to the best overall scale
    loss: Array
    log_likelihood: Array
    gradient: Any = None
    curvature: Any = None


def observed(model: Model) -> tuple[Array, Array]:
    seen = ~jnp.isnan(model.series.y)
    return jnp.where(seen, model.series.y, 0), seen


def cells(model: Model, route: Route) -> Array | None:
    return model.series.cells if route.core == "gaps" else None


def matrix(model: Model, route: Route, theta: Array) -> Array:
    seen, x = observed(model)[1], model.series.x
    if route.core == "pairwise":
        return _assemble(model, theta, model.leaves(theta, x[:, None], x[None]))
    return lattice.matrix(model.factored(theta, route.size), cells(model, route), seen)


def value(model: Model, route: Route, limits: Limits, theta: Array) -> Evaluation:
    y, seen = observed(model)
    if route.core == "toeplitz":
        score = toeplitz.solve(model.factored(theta, route.size), y, seen).score
    else:
        score = dense.score(matrix(model, route, theta), y)
    return _profile(model, limits, theta, score)[0]


def derivatives(model: Model, route: Route, limits: Limits, theta: Array) -> Evaluation:
    y, seen = observed(model)
    core = {"toeplitz": _toeplitz, "pairwise": _pairwise}.get(route.core, _lattice)
    solution, slope, rows = core(model, route, theta, y, seen)
    with jax.named_scope("curvature"):
        rows = stored(jnp.where(seen, rows, 0))
        information = solution.information(rows)
    result, scale = _profile(model, limits, theta, solution.score)
    # Scaling C divides the data's half of the gradient, and the curvature, by the scale.
    slope += 0.5 * (1 / scale - 1) * matmul(rows, solution.alpha)
    gradient = limits.precision * (result.theta - limits.centre) - slope
    if theta.dtype == jnp.float32:
        gradient += jax.grad(_doubt, 1)(model, result.theta)
    curvature = information * (0.5 / scale) + jnp.diag(limits.precision)
    sound = jnp.all(jnp.isfinite(gradient)) & jnp.all(jnp.isfinite(curvature))
    return result._replace(
        loss=jnp.where(sound, result.loss, jnp.inf),
        gradient=jnp.where(sound, gradient, 0),
        curvature=jnp.where(sound, curvature, 0),
    )


def _profile(model: Model, limits: Limits, theta: Array, score: Score) -> tuple[Evaluation, Array]:
    """Multiply all variances by their best common factor, which needs no new factorisation."""
    n = observed(model)[1].sum(dtype=theta.dtype)
    scaled = jnp.pad(model.used, (1, len(theta) - 1 - len(model.used))).at[0].set(True)
    pull = jnp.where(scaled, limits.precision, 0)
    shift = jnp.log(jnp.maximum(score.quadratic, 1e-30) / n)
    # That is the optimum with no prior. With one, two Newton steps get close enough.
    for _ in range(2):
        fit = 0.5 * jnp.maximum(score.quadratic, 1e-30) * jnp.exp(-shift)
        slope = 0.5 * n - fit + jnp.sum(pull * (theta + shift - limits.centre))
        shift -= slope / (fit + jnp.sum(pull))
    room = jnp.min(jnp.where(scaled, limits.upper - theta, jnp.inf))
    shift = jnp.clip(shift, limits.lower[0] - theta[0], room)
    shift = jnp.where(jnp.any(model.series.known_noise > 0), 0, shift)
    theta = jnp.where(scaled, theta + shift, theta)
    moved = Score(score.quadratic * jnp.exp(-shift), score.log_det + n * shift)
    log_likelihood = moved.log_likelihood(n)
    loss = 0.5 * jnp.sum(limits.precision * (theta - limits.centre) ** 2) - log_likelihood
    if theta.dtype == jnp.float32:
        loss += _doubt(model, theta)
    loss = jnp.where(jnp.isfinite(loss) & (score.quadratic >= 0), loss, jnp.inf)
    return Evaluation(theta, loss, log_likelihood), jnp.exp(shift)


def _doubt(model: Model, theta: Array) -> Array:
    """The nats that rounding may add to the likelihood, at about n ε for each unit of signal/noise.

    Unless that is charged, fits drift up flat ridges to huge variances and keep their luckiest
    rounding error.
    """
    noise, terms = model.variances(theta)
    n = observed(model)[1].sum(dtype=theta.dtype)
    return n * jnp.finfo(theta.dtype).eps * jnp.sum(terms) / noise


def _toeplitz(model: Model, route: Route, theta: Array, y: Array, seen: Array) -> Any:
    with jax.named_scope("gram"):
        cov, slopes = jacobian.tables(model, theta, route.size)
        # The core reads group 0's table, and the weight and the envelope of group 1.
        cov = cov._replace(tables=cov.tables[:2], envelopes=cov.envelopes[:1])
        slopes = slopes._replace(tables=slopes.tables[:, :2], envelopes=slopes.envelopes[:, :1])
    solution = toeplitz.solve(cov, y, seen)
    with jax.named_scope("gradient"):
        pairs = zip(slopes, toeplitz.pull_back(cov, solution), strict=True)
        slope = sum(jnp.sum(j * b, range(1, j.ndim)) for j, b in pairs if b.size)
    with jax.named_scope("curvature"):
        return solution, slope, toeplitz.push_forward(cov, slopes, solution.alpha)


def _lattice(model: Model, route: Route, theta: Array, y: Array, seen: Array) -> Any:
    with jax.named_scope("gram"):
        cov, slopes = jacobian.tables(model, theta, route.size)
    places = cells(model, route)
    solution = dense.solve(lattice.matrix(cov, places, seen), y)
    with jax.named_scope("gradient"):
        sensitivity = dense.sensitivity(solution, seen)
        totals = matmul(slopes.noise, jnp.diagonal(sensitivity)), slopes.noise * solution.alpha

    def add(group: int, slope: Array, rows: Array) -> tuple[Array, Array]:
        with jax.named_scope("gradient"):
            table, *envelope = lattice.pull_back(cov, group, sensitivity, places)
            slope += matmul(slopes.tables[:, group], table)
            slope += matmul(slopes.envelopes[:, group - 1], *envelope) if group else 0
        with jax.named_scope("curvature"):
            return slope, rows + lattice.push_forward(cov, group, slopes, solution.alpha, places)

    # A lane on its own skips the groups that its tree leaves empty.
    for group, terms in enumerate(model.structure.grouping.terms):
        totals = lax.cond(jnp.any(terms), partial(add, group), lambda *same: same, *totals)
    return solution, *totals


def _assemble(model: Model, theta: Array, leaves: list[Array]) -> Array:
    with jax.named_scope("gram"):
        noise = model.noise(theta, model.series.x) + model.series.known_noise
        return dense.assemble(model.signal(theta, leaves), noise, observed(model)[1])


def _pairwise(model: Model, route: Route, theta: Array, y: Array, seen: Array) -> Any:
    x = model.series.x
    a, b = x[:, None], x[None]
    leaves = model.leaves(theta, a, b)
    solution = dense.solve(_assemble(model, theta, leaves), y)
    with jax.named_scope("gradient"):
        sensitivity = dense.sensitivity(solution, seen)
        # Everything is elementwise, so one reverse pass gives what multiplies each leaf.
        signal, back = jax.vjp(lambda values: model.signal(theta, values), leaves)
        (cofactors,) = back(jnp.ones_like(signal))
        changes = model.terms(stored(model.signal_variances(theta)), leaves)
        coordinates = model.coordinates(theta)
        for index, cofactor in enumerate(cofactors):
            own = model.own(index, coordinates)
            changes += [cofactor * _leaf_slope(model, index, own, i) for i in range(len(own))]
        into = jnp.eye(len(theta), dtype=theta.dtype)[1 : 1 + model.layout.terms]
        into = jnp.concatenate([into, model.scatter()]).T
        slope = matmul(into, jnp.stack([jnp.sum(change * sensitivity) for change in changes]))
        noise = jax.jacfwd(model.noise)(theta, x).T
        slope += matmul(noise, jnp.diagonal(sensitivity))
    with jax.named_scope("curvature"):
        rows = matmul(into, jnp.stack([matmul(change, solution.alpha) for change in changes]))
    return solution, slope, rows + noise * solution.alpha


def _leaf_slope(model: Model, index: int, own: list[Array], place: int) -> Array:
    x = model.series.x

    def leaf(value: Array) -> Array:
        return model.leaf(index, [*own[:place], value, *own[place + 1 :]], x[:, None], x[None])

    return jax.jvp(leaf, (own[place],), (jnp.ones_like(own[place]),))[1]
