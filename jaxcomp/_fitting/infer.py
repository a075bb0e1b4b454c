"""The search as a pure function, and the belief that it gives."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxcomp._fitting import plan, schedule
from jaxcomp._fitting.limits import PriorTable
from jaxcomp._fitting.schedule import Lineage
from jaxcomp._fitting.traced import Standard
from jaxcomp._gp.arguments import as_observed, as_series
from jaxcomp._gp.posterior import as_new_points
from jaxcomp._grammar.parsing import as_trees
from jaxcomp._grammar.trees import Kernel
from jaxcomp._kernels.covariance import Covariance
from jaxcomp._kernels.layout import Layout, pack, positions
from jaxcomp._kernels.params import Params, check_columns, index_of
from jaxcomp._kernels.prior import Prior, as_data, filled, free_parameters, symmetries
from jaxcomp._solvers.chooser import EXACT_UP_TO, choose
from jaxcomp._solvers.conditioning import Posterior
from jaxcomp._solvers.interface import Case, Points
from jaxcomp._solvers.solver import Solver
from jaxcomp._support.checks import check_choice


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Belief:
    """What `infer` makes of some points: a pytree, whose arrays are (trees,).

    Attributes:
        log_likelihood: of each tree's fit, under a zero mean.
        log_evidence: with the parameters integrated out; NaN unless that is the criterion.
        weights: the softmax of the criterion, times any prior on the trees.

    Examples:
        >>> belief = jc.infer([LIN, LIN + PER], x - 1949, y - y.mean())
        >>> belief.trees[belief.weights.argmax()]
        LIN+PER
    """

    log_likelihood: Array
    log_evidence: Array
    weights: Array
    _values: tuple[Array, ...]  # for each family (slots, its layout's flat vector), in data units
    _numbers: Array  # of the prior
    _data: tuple[Array, Array, Array | None]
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
            for (lineage, layout), values in zip(_families(self._priors), self._values, strict=True)
            for tree in lineage.listed
        }
        columns = self._priors.columns
        return tuple(index_of(tree, columns).unflatten(found[tree]) for tree in self.trees)

    def predict(self, x_new: ArrayLike) -> Posterior:
        """The posterior at `x_new`, averaged over the trees by weight.

        Returns:
            A `Posterior` of arrays (m,), whose variances include the trees' disagreement.

        Examples:
            >>> jc.infer([LIN, LIN + PER], x - 1949, y - y.mean()).predict([12.0]).mean.shape
            (1,)
        """
        return _predict(self, as_new_points(x_new, self._data[0]))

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
        return _infer(self._priors, self._criterion, self._numbers, self._values, *data)


def infer(
    trees: Iterable[Kernel | str] | Kernel | str,
    x: ArrayLike,
    y: ArrayLike,
    *,
    criterion: str = "bic",
    prior: bool | Prior = False,
    y_error: ArrayLike | None = None,
) -> Belief:
    """Fit and weigh the trees as `search` does, under your own jit, vmap, scan and grad.

    The mean is zero, NaN in y is a point not seen, and the dtype is that of x and y. The trees,
    `criterion` and `prior` are those of `search`. They are static, but for a `Prior`'s numbers.

    Returns:
        A `Belief`, which predicts and can be updated.

    Examples:
        >>> belief = jc.infer([LIN, LIN + PER], x - 1949, y - y.mean())
        >>> print(belief.log_likelihood[1] > belief.log_likelihood[0])
        True
    """
    listed, data = as_trees(trees), as_series(x, y, y_error)
    wanted, form, numbers = as_data(prior, data[1].dtype)
    evidence = check_choice("criterion", criterion, ("bic", "lml", "evidence")) == "evidence"
    for tree in listed:
        check_columns(tree, data[0].shape[1])
    priors = PriorTable(
        trees=listed,
        columns=data[0].shape[1],
        stated=form,
        float32=data[1].dtype == jnp.float32,
        prior=wanted or evidence,
        proper=evidence,
    )
    return _infer(priors, criterion, numbers, None, *data)


def _families(priors: PriorTable) -> list[tuple[Lineage, Layout]]:
    return [
        (schedule.lineage_of(priors, family.trees), family.layout(priors.columns, shared=False))
        for family in plan.families(priors.trees, priors.columns)
    ]


def _in_order(priors: PriorTable, parts: Iterable[Array]) -> Array:
    """From the listed trees' rows of each family, those of all the trees."""
    joined = [tree for lineage, _ in _families(priors) for tree in lineage.listed]
    return jnp.concatenate(list(parts))[np.array([joined.index(tree) for tree in priors.trees])]


def _listed(lineage: Lineage) -> np.ndarray:
    return np.array([lineage.slot(tree) for tree in lineage.listed])


@partial(jax.jit, static_argnums=(0, 1))
def _infer(
    priors: PriorTable,
    criterion: str,
    numbers: Array,
    earlier: tuple[Array, ...] | None,
    x: Array,
    y: Array,
    y_error: Array | None,
) -> Belief:
    series, found, values = Standard.of(priors, numbers, x, y, y_error), [], []
    for number, (lineage, layout) in enumerate(_families(priors)):
        if earlier is None:
            effort = schedule.effort_of("default", criterion)
            own = series.search(plan.searching(series.setting, layout, lineage.listed, effort))
        else:
            stages = plan.staged(series.setting, layout, lineage, [schedule.updating(lineage)])
            own = series.search(stages, earlier[number])
        values.append(own.values)
        found.append(jnp.stack([own.log_likelihood, own.log_evidence], 1)[_listed(lineage)])
    likelihood, evidence = _in_order(priors, found).T
    stated = filled(priors.stated, list(numbers))
    n = series.heights.n.astype(y.dtype)
    evidence += np.log([symmetries(tree) for tree in priors.trees]).astype(y.dtype)
    counts = np.array(
        [free_parameters(priors.stated, t, priors.columns) for t in priors.trees], y.dtype
    )
    scores = {"lml": likelihood, "evidence": jnp.where(jnp.isnan(evidence), -math.inf, evidence)}
    score = scores.get(criterion, likelihood - counts * jnp.log(jnp.maximum(n, 1)) / 2)
    odds = jnp.log(jnp.asarray([stated.probability(tree) for tree in priors.trees], y.dtype))
    weights = jax.nn.softmax(jnp.where(n > 0, score, 0) + odds)
    return Belief(
        likelihood, evidence, weights, tuple(values), numbers, (x, y, y_error), priors, criterion
    )


@jax.jit
def _predict(belief: Belief, new: Array) -> Posterior:
    priors, points = belief._priors, as_observed(*belief._data)
    n, found = len(points.y), []
    for (lineage, layout), values in zip(_families(priors), belief._values, strict=True):
        case = Case(
            lineage.listed[0], layout, n, even_noise=False, whitens=True, exact=n <= EXACT_UP_TO
        )
        case = case._replace(float32=priors.float32)
        solver = min(
            (choose(case._replace(tree=t)) for t in lineage.listed), key=lambda s: s.linear
        )
        packed = np.array([pack(layout, tree) for tree in lineage.listed])
        one = partial(_posterior, solver, layout, points, new)
        together = len(packed) if solver.cost(case).matrix_free else None
        found.append(lax.map(one, (packed, values[_listed(lineage)]), batch_size=together))
    weights = belief.weights[:, None]
    means, *variances = (
        jnp.where(weights > 0, _in_order(priors, parts), 0) for parts in zip(*found, strict=True)
    )
    mean = jnp.sum(weights * means, 0)
    return Posterior(mean, *(jnp.sum(weights * (v + (means - mean) ** 2), 0) for v in variances))


def _posterior(
    solver: Solver, layout: Layout, points: Points, new: Array, fit: tuple[Array, Array]
) -> Posterior:
    covariance = Covariance(layout, layout.unpack(fit[0]), fit[1])
    return solver.condition(covariance, points).predict(new)
