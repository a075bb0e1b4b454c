"""The search as a pure function, and the belief that it gives."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from numbers import Integral
from operator import itemgetter

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxcomp._fitting import plan, schedule
from jaxcomp._fitting.limits import PriorTable
from jaxcomp._fitting.prior import Prior
from jaxcomp._fitting.schedule import Lineage
from jaxcomp._fitting.traced import Standard
from jaxcomp._gp.arguments import Mean, as_observed, as_series, mean_at
from jaxcomp._gp.posterior import as_new_points
from jaxcomp._grammar.parsing import as_trees
from jaxcomp._grammar.trees import Kernel
from jaxcomp._kernels.layout import Layout, positions
from jaxcomp._kernels.params import Params, check_columns, index_of
from jaxcomp._kernels.prior import Numbers, as_data, check_trees, filled, free_parameters
from jaxcomp._posterior import weighing
from jaxcomp._posterior.mixture import Mixture, Part
from jaxcomp._posterior.sampler import SEEDS
from jaxcomp._posterior.weighing import Draws, Modes
from jaxcomp._solvers.conditioning import Posterior
from jaxcomp._support.checks import check_choice

_FEW_TREES, _DRAWS_OF_MANY = 4, 32  # With more trees than that, each predicts by only so many.


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Belief:
    """What `infer` makes of some points: a pytree, whose arrays are (trees,).

    Attributes:
        log_likelihood: of each tree's fit, which under the evidence is its most probable one.
        log_evidence: with the parameters integrated out; NaN unless that is the criterion.
        weights: the softmax of the criterion, times any prior on the trees.
        effective_draws: how many independent draws each posterior is worth; NaN if it has none.

    Examples:
        >>> belief = jc.infer([LIN, LIN + PER], x - 1949, y - y.mean())
        >>> belief.trees[belief.weights.argmax()]
        LIN+PER
    """

    log_likelihood: Array
    log_evidence: Array
    weights: Array
    effective_draws: Array
    _values: tuple[Array, ...]  # for each family (slots, its layout's flat vector), in data units
    _draws: tuple[tuple[Array, Array], ...]  # for each family: see `Draws`
    _numbers: Numbers  # of the prior
    _seed: Array
    _data: tuple[Array, Array, Array | None]  # with the mean taken from y
    _mean: Mean
    _priors: PriorTable = field(metadata={"static": True})
    _criterion: str = field(metadata={"static": True})

    @property
    def trees(self) -> tuple[Kernel, ...]:
        """The trees, in the order given.

        Examples:
            >>> jc.infer([LIN, LIN + PER], x - 1949, y - y.mean()).trees
            (LIN, LIN+PER)
        """
        return self._priors.trees

    @property
    def params(self) -> tuple[Params, ...]:
        """Each tree's fitted parameters, in the data's units.

        Examples:
            >>> belief = jc.infer([LIN, LIN + PER], x - 1949, y - y.mean())
            >>> round(float(belief.params[1].factors[1]["period"]), 1)
            1.0
        """
        found = {
            tree: values[..., lineage.slot(tree), positions(layout, tree)]
            for (lineage, layout), values in zip(families(self._priors), self._values, strict=True)
            for tree in lineage.listed
        }
        columns = self._priors.columns
        return tuple(index_of(tree, columns).unflatten(found[tree]) for tree in self.trees)

    def predict(self, x_new: ArrayLike) -> Posterior:
        """The posterior at `x_new`, averaged over the trees and their parameters.

        Returns:
            A `Posterior` of arrays (m,), whose variances include the doubt about both.

        Examples:
            >>> jc.infer([LIN, LIN + PER], x - 1949, y - y.mean()).predict([12.0]).mean.shape
            (1,)
        """
        return _predict(self, as_new_points(x_new, self._data[0]))

    def covariance(self, x_new: ArrayLike) -> Array:
        """The posterior covariance (m, m) of the function at `x_new`, without the noise.

        Returns:
            A matrix whose diagonal is the `function_variance` of `predict`.

        Examples:
            >>> belief = jc.infer([LIN, LIN + PER], x - 1949, y - y.mean())
            >>> belief.covariance([12.0, 12.5]).shape
            (2, 2)
        """
        return _covariance(self, as_new_points(x_new, self._data[0]))

    def sample(
        self, key: Array, x_new: ArrayLike, n_samples: int = 1, *, noisy: bool = False
    ) -> Array:
        """Draws (n_samples, m) of the function at `x_new` or, if `noisy`, of new observations.

        Returns:
            An array with one draw in each row. Each has a tree and parameters of its own.

        Examples:
            >>> belief = jc.infer([LIN, LIN + PER], x - 1949, y - y.mean())
            >>> belief.sample(jax.random.key(0), [12.0, 12.5], 5).shape
            (5, 2)
        """
        return _sample(self, key, as_new_points(x_new, self._data[0]), n_samples, noisy)

    def log_density(
        self, x_new: ArrayLike, y_new: ArrayLike, *, y_error: ArrayLike = 0.0, joint: bool = False
    ) -> Array:
        """The log density of each new observation or, if `joint`, of all of them together.

        Returns:
            An array (m,), or a scalar. A NaN in `y_new` counts as 0.

        Examples:
            >>> belief = jc.infer([LIN, LIN + PER], x - 1949, y - y.mean())
            >>> near, far = belief.log_density([12.0, 12.0], [170.0, 0.0])
            >>> print(near > far)
            True
        """
        new, y = as_new_points(x_new, self._data[0]), jnp.asarray(y_new, self.weights.dtype)
        if y.size != len(new) or y.ndim > 1:
            raise ValueError(f"x_new has {len(new)} points, so y_new must be ({len(new)},).")
        return _log_density(self, new, y.ravel(), jnp.asarray(y_error, y.dtype), joint)

    def update(self, x: ArrayLike, y: ArrayLike, *, y_error: ArrayLike | None = None) -> "Belief":
        """One short round from the present fits. x and y are all the points, the old ones too.

        Returns:
            The new `Belief`. With x and y of the same shapes, it can be the carry of a `scan`.

        Examples:
            >>> belief = jc.infer([LIN, LIN + PER], x - 1949, np.where(x < 1960, y - 280, np.nan))
            >>> belief.trees[belief.update(x - 1949, y - 280).weights.argmax()]
            LIN+PER
        """
        data = as_series(x, y, self._data[2] if y_error is None else y_error)
        if data[0].shape[1] != self._priors.columns or data[1].dtype != self.weights.dtype:
            raise ValueError("The new points must have the columns and the dtype of the old ones.")
        fixed = self._priors, self._criterion, self._numbers, self._seed, self._mean
        return believe(*fixed, self._values, *data)


def infer(
    trees: Iterable[Kernel | str] | Kernel | str,
    x: ArrayLike,
    y: ArrayLike,
    *,
    criterion: str = "evidence",
    prior: bool | Prior = False,
    y_error: ArrayLike | None = None,
    mean: Mean = None,
    seed: int | Array = 0,
) -> Belief:
    """Fit and weigh the trees as `search` does, under your own jit, vmap, scan and grad.

    The `mean` is zero, or a number, or a function of x. NaN in y is a point not seen, and the dtype
    is that of x and y. The trees, `criterion`, `prior` and `seed` are those of `search`. The first
    three are static, but for a `Prior`'s numbers.

    Returns:
        A `Belief`, which predicts and can be updated.

    Examples:
        >>> belief = jc.infer([LIN, LIN + PER], x - 1949, y - y.mean())
        >>> print(belief.log_likelihood[1] > belief.log_likelihood[0])
        True
    """
    data = as_series(x, y, y_error)
    evidence = check_choice("criterion", criterion, ("evidence", "bic", "lml")) == "evidence"
    priors, numbers = as_priors(trees, prior, data[0], evidence)
    return believe(priors, criterion, numbers, as_seed(seed), as_mean(mean, data[0]), None, *data)


def as_priors(
    trees: Iterable[Kernel | str] | Kernel | str, prior: bool | Prior, x: Array, evidence: bool
) -> tuple[PriorTable, Numbers]:
    """The static part of a prior on trees for points like x, and its numbers."""
    listed, (wanted, form, numbers) = as_trees(trees), as_data(prior, x.dtype)
    check_trees(form, listed)
    for tree in listed:
        check_columns(tree, x.shape[1])
    priors = PriorTable(
        trees=listed,
        columns=x.shape[1],
        stated=form,
        float32=x.dtype == jnp.float32,
        prior=wanted or evidence,
        proper=evidence,
    )
    return priors, numbers


def as_seed(seed: int | Array) -> Array:
    if isinstance(seed, Integral) and seed >= 0:
        return jnp.asarray(int(seed) % SEEDS, jnp.int32)
    if not isinstance(seed, Array) or seed.ndim or not jnp.issubdtype(seed.dtype, jnp.integer):
        raise ValueError(f"seed is an integer from 0, and not a key; got {seed!r}.")
    return seed.astype(jnp.int32)


def as_mean(mean: Mean, x: Array) -> Mean:
    """As a pytree."""
    if callable(mean):
        return mean if isinstance(mean, jax.tree_util.Partial) else jax.tree_util.Partial(mean)
    return None if mean is None else mean_at(mean, x)


def log_odds(priors: PriorTable, numbers: Numbers, dtype: np.dtype) -> Array:
    """Of each tree, before any points."""
    stated = filled(priors.stated, list(numbers))
    return jnp.log(jnp.asarray([stated.probability(tree) for tree in priors.trees], dtype))


def families(priors: PriorTable) -> list[tuple[Lineage, Layout]]:
    return [
        (schedule.lineage_of(priors, family.trees), family.layout(priors.columns, shared=False))
        for family in plan.families(priors.trees, priors.columns)
    ]


def in_order(priors: PriorTable, parts: Iterable[Array]) -> Array:
    """From the listed trees' rows of each family, those of all the trees."""
    joined = [tree for lineage, _ in families(priors) for tree in lineage.listed]
    return jnp.concatenate(list(parts))[np.array([joined.index(tree) for tree in priors.trees])]


def _by_family(priors: PriorTable, whole: Array) -> list[Array]:
    """The inverse of `in_order`."""
    places = ([priors.trees.index(tree) for tree in own.listed] for own, _ in families(priors))
    return [whole[np.array(own)] for own in places]


@partial(jax.jit, static_argnums=(0, 1))
def believe(
    priors: PriorTable,
    criterion: str,
    numbers: Numbers,
    seed: Array,
    mean: Mean,
    earlier: tuple[Array, ...] | None,
    x: Array,
    y: Array,
    y_error: Array | None,
) -> Belief:
    y -= mean_at(mean, as_observed(x, y, y_error).x)
    series = Standard.of(priors, numbers, x, y, y_error)
    values, likelihoods, modes = [], [], []
    for number, (lineage, layout) in enumerate(families(priors)):
        if earlier is None:
            effort = schedule.effort_of("default", criterion)
            stages = plan.searching(series.setting, layout, lineage.listed, effort)
        else:
            stages = plan.staged(series.setting, layout, lineage, [schedule.updating(lineage)])
        fits = series.search(stages, None if earlier is None else earlier[number])
        model, trees, _ = stages[-1]
        found = jax.vmap(partial(series.report, model))(trees, fits)
        listed = itemgetter(np.array([lineage.slot(tree) for tree in lineage.listed]))
        values.append(found.values)
        likelihoods.append(listed(found.log_likelihood))
        modes.append(Modes(model, lineage.listed, *jax.tree.map(listed, (trees, fits))))
    likelihood, odds = in_order(priors, likelihoods), log_odds(priors, numbers, y.dtype)
    if criterion == "evidence":
        draws = _posteriors(series, modes, odds, seed)
    else:
        draws = [_the_fits(*own) for own in zip(families(priors), values, strict=True)]
    evidence, effective = (in_order(priors, parts) for parts in [*zip(*draws, strict=True)][2:])
    n = series.heights.n.astype(y.dtype)
    counts = np.array([free_parameters(priors.stated, t, priors.columns) for t in priors.trees])
    score = {
        "evidence": evidence,
        "lml": likelihood,
        "bic": likelihood - counts.astype(y.dtype) * jnp.log(jnp.maximum(n, 1)) / 2,
    }[criterion]
    score = jnp.where(jnp.isnan(score), -jnp.inf, score)
    return Belief(
        log_likelihood=likelihood,
        log_evidence=evidence,
        weights=jax.nn.softmax(jnp.where(n > 0, score, 0) + odds),
        effective_draws=effective,
        _values=tuple(values),
        _draws=tuple((own.values, own.log_shares) for own in draws),
        _numbers=numbers,
        _seed=seed,
        _data=(x, y, y_error),
        _mean=mean,
        _priors=priors,
        _criterion=criterion,
    )


def _posteriors(series: Standard, modes: list[Modes], odds: Array, seed: Array) -> list[Draws]:
    quick = [weighing.quick_evidence(series, own) for own in modes]
    scores = in_order(series.priors, quick) + odds
    each = zip(modes, quick, _by_family(series.priors, scores.max() - scores), strict=True)
    return [weighing.posterior(series, *own, seed) for own in each]


def _the_fits(family: tuple[Lineage, Layout], values: Array) -> Draws:
    """Each fit as its tree's only draw."""
    own = values[np.array([family[0].slot(tree) for tree in family[0].listed]), None]
    unknown = jnp.full_like(own, jnp.nan, shape=len(own))
    return Draws(own, jnp.zeros_like(own[..., 0]), unknown, unknown)


def _mixture(belief: Belief) -> Mixture:
    priors, parts = belief._priors, []
    used = slice(None if len(priors.trees) <= _FEW_TREES else _DRAWS_OF_MANY)
    for (lineage, layout), (values, log_shares), weights in zip(
        families(priors), belief._draws, _by_family(priors, belief.weights), strict=True
    ):
        shares = jax.nn.softmax(jnp.nan_to_num(log_shares[:, used]))
        parts.append(Part(layout, lineage.listed, values[:, used], weights[:, None] * shares))
    return Mixture(parts, as_observed(*belief._data))


@jax.jit
def _predict(belief: Belief, new: Array) -> Posterior:
    found = _mixture(belief).predict(new)
    return found._replace(mean=found.mean + mean_at(belief._mean, new))


@jax.jit
def _covariance(belief: Belief, new: Array) -> Array:
    return _mixture(belief).covariance(new)


@partial(jax.jit, static_argnums=(3, 4))
def _sample(belief: Belief, key: Array, new: Array, count: int, noisy: bool) -> Array:
    return _mixture(belief).sample(key, new, count, noisy) + mean_at(belief._mean, new)


@partial(jax.jit, static_argnums=4)
def _log_density(belief: Belief, new: Array, y: Array, y_error: Array, joint: bool) -> Array:
    return _mixture(belief).log_density(new, y - mean_at(belief._mean, new), y_error**2, joint)
