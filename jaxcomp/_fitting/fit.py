"""The search for one tree, as pure functions for use inside jit, vmap and grad."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

from jaxcomp._fitting import plan, schedule
from jaxcomp._fitting.descent import slowness
from jaxcomp._fitting.limits import PriorTable
from jaxcomp._fitting.prior import Prior
from jaxcomp._fitting.schedule import Effort
from jaxcomp._fitting.traced import Standard
from jaxcomp._gp.arguments import as_covariance, as_series
from jaxcomp._grammar.trees import Kernel
from jaxcomp._kernels.layout import enclosing, positions
from jaxcomp._kernels.params import Params, check_columns, index_of
from jaxcomp._kernels.prior import Numbers, as_data
from jaxcomp._support.status import Status

_TIGHT = 1e-12  # A gradient through the fit is that at the optimum, so it goes all the way.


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

    @property
    def status(self) -> Array:
        """How it ended, as the number of a `Status`. It has failed if x or y is infinite.

        Examples:
            >>> print(jc.fit(RBF, x[:24], np.full(24, np.inf)).status == jc.Status.FAILED)
            True
        """
        ended = jnp.where(self.converged, Status.CONVERGED, Status.STEP_LIMIT)
        return jnp.where(jnp.isfinite(self.log_likelihood), ended, Status.FAILED)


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
    """Maximise a zero-mean process's likelihood, by the search that `infer` makes for one tree.

    In each round the best ``n_starts`` starts race, and none takes over ``steps`` steps. `start`
    takes the place of the first, so with ``n_starts=1`` it is the only one. `prior` is that of
    `search`. The parameters and the likelihood can be differentiated in x, y, `y_error` and the
    numbers of a `Prior`, as those of the optimum.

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
    usual, most = schedule.EFFORTS["default"], -(-steps // slowness(optimizer))
    effort = replace(
        usual,
        birth=usual.birth._replace(tried=n_starts, steps=most),
        restart=usual.restart._replace(tried=min(n_starts, usual.restart.tried), steps=most),
        closing=usual.closing._replace(steps=most, tolerance=_TIGHT),
    )
    data = as_series(x, y, y_error)
    columns, float32 = data[0].shape[1], data[1].dtype == jnp.float32
    check_columns(tree, columns)
    first = None if start is None else as_covariance(tree, start, data[0]).values
    wanted, form, numbers = as_data(prior, data[1].dtype)
    priors = PriorTable(trees=(tree,), columns=columns, stated=form, float32=float32, prior=wanted)
    return _fit(priors, effort, optimizer, numbers, first, *data)


@partial(jax.jit, static_argnums=(0, 1, 2))
def _fit(
    priors: PriorTable,
    effort: Effort,
    optimizer: optax.GradientTransformation | None,
    numbers: Numbers,
    first: Array | None,
    x: Array,
    y: Array,
    y_error: Array | None,
) -> Fit:
    (tree,), series = priors.trees, Standard.of(priors, numbers, x, y, y_error)
    setting = series.setting._replace(optimizer=optimizer)
    lineage = schedule.lineage_of(priors, priors.trees)
    layout, given = enclosing(lineage.trees, priors.columns), None
    places, slot = positions(layout, tree), lineage.slot(tree)
    if first is not None:
        given = jnp.full((len(lineage.trees), len(layout.index)), jnp.nan, y.dtype)
        given = given.at[slot].set(1).at[slot, places].set(first)
    if first is not None and effort.birth.tried == 1:
        drafts = list(schedule.closing(lineage, effort, rescan=False))
        stages = plan.staged(setting, layout, lineage, drafts[:1])
    else:
        stages = plan.searching(setting, layout, priors.trees, effort)
    fits, (model, trees, _) = series.search(stages, given), stages[-1]
    found = series.report(model, *jax.tree.map(lambda a: a[slot], (trees, fits)))
    params = index_of(tree, priors.columns).unflatten(found.values[places])
    return Fit(params, found.log_likelihood, found.converged)
