"""Starting values and a fit of fixed cost, as pure functions for use inside jit, vmap and grad."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax
from jax.typing import ArrayLike

from jaxcomp._data.series import Series, standardise
from jaxcomp._fitting import coordinates, descent, implicit, limits, periods
from jaxcomp._fitting.limits import Rulebook
from jaxcomp._fitting.newton import damped_newton
from jaxcomp._fitting.objective import Objective
from jaxcomp._gp.arguments import as_covariance, as_series
from jaxcomp._gp.likelihood import log_marginal_likelihood
from jaxcomp._grammar.trees import Kernel
from jaxcomp._kernels.layout import alone
from jaxcomp._kernels.params import Params, check_columns, index_of
from jaxcomp._kernels.prior import NO_PRIOR, Prior, as_data
from jaxcomp._kernels.roles import CYCLIC, NOISE, PERIOD, VARIANCE, Scales
from jaxcomp._solvers.chooser import EXACT_UP_TO, choose
from jaxcomp._solvers.interface import Case

_TOLERANCE = 0.005


class Fit(NamedTuple):
    """What `fit` found.

    Attributes:
        params: the best parameters, in the data's units.
        log_likelihood: the log density of y under them.
        converged: whether their descent had nothing more to gain.

    Examples:
        >>> params, log_likelihood, converged = jc.fit(RBF, x[:24], y[:24] - y[:24].mean())
        >>> list(params.factors[0]), log_likelihood.shape
        (['lengthscale'], ())
    """

    params: Params
    log_likelihood: Array
    converged: Array


def init_params(tree: Kernel, x: ArrayLike, y: ArrayLike) -> Params:
    """Sensible parameters for the data, with any periods at the data's strongest cycles.

    Returns:
        `Params` in the data's units.

    Examples:
        >>> params = jc.init_params(PER, x, np.sin(2 * np.pi * x / 3))
        >>> round(float(params.factors[0]["period"]))
        3
    """
    points, values, _ = as_series(x, y, None)
    check_columns(tree, points.shape[1])
    return _init_params(tree, points, values)


def fit(
    tree: Kernel,
    x: ArrayLike,
    y: ArrayLike,
    *,
    y_error: ArrayLike | None = None,
    steps: int = 25,
    n_starts: int = 6,
    optimizer: optax.GradientTransformation | None = None,
    prior: bool | Prior = False,
    start: Params | None = None,
) -> Fit:
    """Maximise a zero-mean process's likelihood with exactly ``n_starts`` × ``steps`` evaluations.

    The parameters and the likelihood can be differentiated in x, y, `y_error` and the numbers of
    a `Prior`, as those of the optimum. `search` is more thorough, but cannot be traced. `prior` is
    that of `search`, and `start` takes the place of the first of the starts.

    Returns:
        A `Fit` of `params`, `log_likelihood` and `converged`.

    Examples:
        >>> t, heights = x[:24], y[:24] - y[:24].mean()
        >>> first = jc.fit(RBF, t, heights)
        >>> again = jc.fit(RBF, t, heights, start=first.params, n_starts=1, steps=3)
        >>> print(abs(again.log_likelihood - first.log_likelihood) < 0.1)
        True
    """
    if steps < 1 or n_starts < 1:
        raise ValueError(f"steps and n_starts must be at least 1; got {steps} and {n_starts}.")
    data = as_series(x, y, y_error)
    check_columns(tree, data[0].shape[1])
    first = None if start is None else as_covariance(tree, start, data[0]).values
    chosen = optimizer or damped_newton()
    priors, form, numbers = as_data(prior, data[1].dtype)
    book = _rulebook(tree, data[0], priors, form)
    return _fit(book, steps, n_starts, chosen, numbers, first, *data)


def _rulebook(tree: Kernel, x: Array, prior: bool, stated: Prior) -> Rulebook:
    float32 = x.dtype == jnp.float32
    return Rulebook(trees=(tree,), columns=x.shape[1], stated=stated, float32=float32, prior=prior)


@partial(jax.jit, static_argnums=0)
def _init_params(tree: Kernel, x: Array, y: Array) -> Params:
    series, heights = standardise(*lax.stop_gradient((x, y)), None, center=False)
    book = _rulebook(tree, x, False, NO_PRIOR)
    rows = book.table(series.grid.spacing, series.frame, heights.scale)
    (theta,) = _starts(book, series, rows, 1)
    objective = _objective(book, series, rows, theta)
    theta = objective.tied(jnp.clip(theta, *objective.limits[:2]))
    return _params(tree, series, heights.scale, theta)


@partial(jax.jit, static_argnums=(0, 1, 2, 3))
def _fit(
    book: Rulebook,
    steps: int,
    count: int,
    optimizer: optax.GradientTransformation,
    numbers: Array,
    first: Array | None,
    x: Array,
    y: Array,
    y_error: Array | None,
) -> Fit:
    series, heights = standardise(x, y, y_error, center=False)
    (tree,) = book.trees
    rows = book.table(series.grid.spacing, series.frame, heights.scale, numbers)
    moving = series, rows
    series, rows = lax.stop_gradient(moving)

    def descend(theta: Array) -> descent.Outcome[Array]:
        step = partial(descent.step, optimizer, _objective(book, series, rows, theta), _TOLERANCE)
        return lax.fori_loop(0, steps, lambda _, s: step(s), descent.init(optimizer, theta)).best

    starts = _starts(book, series, rows, count)
    if first is not None:
        own = coordinates.to_theta(tree, first, series.frame, heights.scale, y.dtype == "float32")
        starts = jnp.vstack([lax.stop_gradient(own), starts[:-1]])
    ends = jax.vmap(descend)(starts)
    winner = jnp.argmin(ends.loss)
    theta = implicit.optimum(_objective(book, *moving, starts[winner]), ends.theta[winner])
    params = _params(tree, moving[0], heights.scale, theta)
    value = log_marginal_likelihood(tree, params, x, y, y_error=y_error, core="dense")
    return Fit(params, value, ends.converged[winner] & jnp.isfinite(value))


def _objective(book: Rulebook, series: Series, rows: Array, theta: Array) -> Objective:
    (tree,), (n, columns) = book.trees, series.x.shape
    (layout, structure), codes = alone(tree, columns), jnp.array(book.codes(tree))
    own = limits.of_lane(layout, structure, series.grid.spacing, rows, codes, theta)
    case = Case(tree, layout, n, float32=theta.dtype == jnp.float32, exact=n <= EXACT_UP_TO)
    return Objective(layout, choose(case), 0, structure, series, own)


def _params(tree: Kernel, series: Series, y_scale: Array, theta: Array) -> Params:
    values = coordinates.to_values(tree, theta, series.frame, y_scale, theta.dtype == jnp.float32)
    return index_of(tree, series.x.shape[1]).unflatten(values)


def _starts(book: Rulebook, series: Series, rows: Array, count: int) -> Array:
    """Starts (count, P) that take turns over each role's own starts and the peaks of a scan."""
    (tree,), turn, dtype = book.trees, np.arange(count), series.y.dtype
    index, codes = index_of(tree, book.columns), book.codes(tree).tolist()
    cycles = list(dict.fromkeys(index.entries[place].leaf for place in index.of(*CYCLIC)))
    sinusoid, columns = not index.of(PERIOD), [entry.column for entry in index.entries]
    probes = {
        i: periods.Probe(sinusoid=sinusoid, column=columns[i], code=codes[i])
        for i in index.of(*CYCLIC)
    }
    peaks = {probe: _peaks(book, series, rows, probe) for probe in dict.fromkeys(probes.values())}
    shares = {NOISE: -2.3, VARIANCE: -np.log(len(tree.terms))}
    values = []
    for place, entry in enumerate(index.entries):
        if entry.role in CYCLIC:
            choices, pick = peaks[probes[place]], turn // 2 + cycles.index(entry.leaf)
        else:
            listed = entry.role.starts(Scales(series.grid.spacing[entry.column], brief=True))
            choices = jnp.array(listed or [shares.get(entry.role, entry.role.neutral)], dtype)
            pick = turn + max(entry.leaf - 2, 0)
        values.append(choices[pick % len(choices)])
    return jnp.stack(values, 1)


def _peaks(book: Rulebook, series: Series, rows: Array, probe: periods.Probe) -> Array:
    """The frequencies of the strongest cycles about a parabola."""
    index, seen = index_of(book.trees[0], book.columns), ~jnp.isnan(series.y)
    y, u = jnp.where(seen, series.y, 0), series.x[:, probe.column] - 0.5
    for power in range(3):
        basis = jnp.where(seen, u**power, 0)
        basis -= seen * (power > 0) * basis.sum() / seen.sum(dtype=y.dtype)
        y -= basis * jnp.nan_to_num(jnp.sum(basis * y) / jnp.sum(basis**2))
    white = jnp.asarray(index.neutral, y.dtype)
    flat = _objective(book, series._replace(y=jnp.where(seen, y, jnp.nan)), rows, white)
    peaks = periods.scan(flat, 2 * len(y) + 2, white, probe, rows)
    return jnp.where(jnp.isfinite(peaks.gain), peaks.frequency, PERIOD.neutral)
