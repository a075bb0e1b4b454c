"""Starting values and a fit of fixed cost, as pure functions for use inside jit, vmap and grad."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax
from jax.typing import ArrayLike

from jaxcomp._covariance import as_series
from jaxcomp._fitting import coordinates, descent, objective, periods, starts
from jaxcomp._fitting.coordinates import CYCLIC, Frame
from jaxcomp._fitting.layout import enclosing, pack
from jaxcomp._fitting.model import Model, Series
from jaxcomp._fitting.newton import damped_newton
from jaxcomp._fitting.objective import Route
from jaxcomp._grammar import Kernel
from jaxcomp._likelihood.auto import log_marginal_likelihood
from jaxcomp._params import Params, check_columns, entries, unflatten

_ROUTE = Route("pairwise")


class Fit(NamedTuple):
    """What `fit` found."""

    params: Params
    log_likelihood: Array
    converged: Array


def init_params(tree: Kernel, x: ArrayLike, y: ArrayLike) -> Params:
    """Sensible parameters for the data, with any periods at the data's strongest cycles."""
    return _init_params(tree, *as_series(x, y, None)[:2])


def fit(
    tree: Kernel,
    x: ArrayLike,
    y: ArrayLike,
    *,
    y_error: ArrayLike | None = None,
    steps: int = 25,
    n_starts: int = 6,
    optimizer: optax.GradientTransformation | None = None,
) -> Fit:
    """Maximise a zero-mean process's likelihood with exactly ``n_starts`` × ``steps`` evaluations.

    The parameters carry no gradient. The likelihood's gradient in x and y is that of the optimum,
    by the envelope theorem. `search` is more thorough, but cannot be traced.
    """
    if steps < 1 or n_starts < 1:
        raise ValueError(f"steps and n_starts must be at least 1; got {steps} and {n_starts}.")
    return _fit(tree, steps, n_starts, optimizer or damped_newton(), *as_series(x, y, y_error))


@partial(jax.jit, static_argnums=0)
def _init_params(tree: Kernel, x: Array, y: Array) -> Params:
    model, y_scale = _standardise(tree, x, y, None)
    return _params(tree, model, _starts(tree, model, 1)[0], y_scale)


@partial(jax.jit, static_argnums=(0, 1, 2, 3))
def _fit(
    tree: Kernel,
    steps: int,
    count: int,
    optimizer: optax.GradientTransformation,
    x: Array,
    y: Array,
    y_error: Array | None,
) -> Fit:
    model, y_scale = _standardise(tree, x, y, y_error)
    codes = jnp.array(coordinates.codes(tree, x.shape[1]))

    def descend(theta: Array) -> descent.Outcome:
        limits = descent.lane_limits(model.series, codes, theta)
        evaluate = partial(objective.derivatives, model, _ROUTE, limits)
        step = partial(descent.step, optimizer, evaluate, limits, 0.005)
        return lax.fori_loop(0, steps, lambda _, s: step(s), descent.init(optimizer, theta)).best

    ends = jax.vmap(descend)(_starts(tree, model, count))
    winner = jnp.argmin(ends.loss)
    theta = coordinates.with_jitter(ends.theta[winner], len(tree.terms), y.dtype)
    params = _params(tree, model, theta, y_scale)
    value = log_marginal_likelihood(tree, params, x, y, y_error=y_error, core="dense")
    return Fit(params, value, ends.converged[winner] & jnp.isfinite(value))


def _standardise(tree: Kernel, x: Array, y: Array, y_error: Array | None) -> tuple[Model, Array]:
    check_columns(tree, x.shape[1])
    x, y, y_error = lax.stop_gradient((x, y, y_error))
    shift, span = x.min(0), jnp.ptp(x, axis=0)
    frame = Frame(shift, jnp.where(span > 0, span, 1))
    x = (x - shift) / frame.scale
    gaps = jnp.diff(jnp.sort(x, 0), axis=0, prepend=jnp.zeros_like(x[:1]))
    step = jnp.nan_to_num(jnp.nanmedian(jnp.where(gaps > 0, gaps, jnp.nan), 0), nan=1)
    y_scale = jnp.sqrt(jnp.nanmean(y**2))
    y_scale = jnp.where(y_scale > 0, y_scale, 1)
    limits = coordinates.limits(step, y.dtype, False)
    limits = limits.reshape(-1, limits.shape[-1])
    known = jnp.where(jnp.isnan(y), 0, 0 if y_error is None else y_error / y_scale) ** 2
    series = Series(x, y / y_scale, known.astype(y.dtype), None, step, frame, limits)
    layout = enclosing([tree], x.shape[1])
    structure = layout.unpack(jnp.asarray(pack(layout, tree)))
    return Model(layout, structure, series, coordinates.jitter(y.dtype)), y_scale


def _params(tree: Kernel, model: Model, theta: Array, y_scale: Array) -> Params:
    values = coordinates.to_values(tree, theta, model.series.frame, y_scale)
    return unflatten(tree, values, model.layout.columns)


def _starts(tree: Kernel, model: Model, count: int) -> Array:
    """Starts (count, P) that take turns over lengthscales, offsets and the peaks of a scan."""
    layout, turn = entries(tree, model.layout.columns), np.arange(count)
    dtype, step = model.series.y.dtype, model.series.step
    cycles = list(dict.fromkeys(e.leaf for e in layout if e.role in CYCLIC))
    peaks = {c: _peaks(tree, model, c) for c in {e.column for e in layout if e.role in CYCLIC}}
    values = []
    for entry, neutral in zip(layout, starts.neutral(tree, model.layout.columns), strict=True):
        match entry.role:
            case "noise" | "variance":
                value = -2.3 if entry.role == "noise" else -np.log(len(tree.terms))
            case "length" | "bandwidth":
                reach = np.array([0.75, 0.4, 1.0])[(turn + max(entry.leaf - 2, 0)) % 3]
                value = jnp.log(step[entry.column]) * jnp.asarray(1 - reach, dtype)
            case "offset":
                value = np.array([0.3, -1.2, 1.2, -0.5])[turn % 4]
            case "location":
                value = np.array([0.5, 0.25, 0.75, 0.12, 0.62, 0.38, 0.88])[turn % 7]
            case "period" | "frequency":
                value = peaks[entry.column][(turn // 2 + cycles.index(entry.leaf)) % periods.PEAKS]
            case _:
                value = neutral
        values.append(jnp.broadcast_to(jnp.asarray(value, dtype), count))
    return jnp.stack(values, 1)


def _peaks(tree: Kernel, model: Model, column: int) -> Array:
    """The frequencies of the strongest cycles about a parabola."""
    y, seen = objective.observed(model)
    u = model.series.x[:, column] - 0.5
    for power in range(3):
        basis = jnp.where(seen, u**power, 0)
        basis -= seen * (power > 0) * basis.sum() / seen.sum(dtype=y.dtype)
        y -= basis * jnp.nan_to_num(jnp.sum(basis * y) / jnp.sum(basis**2))
    flat = model._replace(series=model.series._replace(y=jnp.where(seen, y, jnp.nan)))
    white = jnp.asarray(starts.neutral(tree, model.layout.columns), y.dtype)
    sinusoid = not starts.places(tree, model.layout.columns, "period")
    options = jnp.array([periods.FLAT, sinusoid, column], y.dtype)
    peaks = periods.scan(flat, _ROUTE, 2 * len(y) + 2, white, options)
    return jnp.where(jnp.isfinite(peaks.gain), peaks.frequency, 2)
