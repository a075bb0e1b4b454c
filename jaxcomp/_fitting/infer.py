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

from jaxcomp._data.series import standardise
from jaxcomp._fitting import coordinates, implicit, proposals, rounds
from jaxcomp._fitting.laplace import laplace
from jaxcomp._fitting.limits import FOLLOWS, Rulebook
from jaxcomp._fitting.rounds import Budget, Entrant, Field
from jaxcomp._gp.arguments import as_observed, as_series
from jaxcomp._gp.posterior import as_new_points
from jaxcomp._grammar.parsing import as_trees
from jaxcomp._grammar.trees import Kernel
from jaxcomp._kernels.covariance import Covariance
from jaxcomp._kernels.layout import enclosing, pack
from jaxcomp._kernels.params import Params, check_columns, index_of
from jaxcomp._kernels.prior import Prior, as_data, filled, free_parameters, symmetries
from jaxcomp._solvers.chooser import choose
from jaxcomp._solvers.conditioning import Posterior
from jaxcomp._solvers.interface import Case
from jaxcomp._support.checks import check_choice

_UPDATE = Budget(rounds=1, scored=5, tried=1, trial_steps=0, steps=5)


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
    _values: Array  # (trees, the layout's flat vector), in the data's units
    _numbers: Array  # of the prior
    _data: tuple[Array, Array, Array | None]
    _book: Rulebook = field(metadata={"static": True})
    _criterion: str = field(metadata={"static": True})

    @property
    def trees(self) -> tuple[Kernel, ...]:
        """The trees, in the order given.

        Examples:
            >>> jc.infer([LIN, LIN + PER], x - 1949, y - y.mean()).trees
            (LIN, LIN+PER)
        """
        return self._book.trees

    @property
    def params(self) -> tuple[Params, ...]:
        """Each tree's fitted parameters, in the data's units.

        Examples:
            >>> belief = jc.infer([LIN, LIN + PER], x - 1949, y - y.mean())
            >>> round(float(belief.params[1].factors[1]["period"]), 1)
            1.0
        """
        columns = self._book.columns
        positions = proposals.traits_of(self.trees, columns).position
        return tuple(
            index_of(tree, columns).unflatten(self._values[..., i, positions[i]])
            for i, tree in enumerate(self.trees)
        )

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
        if data[0].shape[1] != self._book.columns or data[1].dtype != self._values.dtype:
            raise ValueError("The new points must have the columns and the dtype of the old ones.")
        return _infer(self._book, self._criterion, _UPDATE, self._numbers, self._values, *data)


def infer(
    trees: Iterable[Kernel | str] | Kernel | str,
    x: ArrayLike,
    y: ArrayLike,
    *,
    criterion: str = "bic",
    prior: bool | Prior = False,
    y_error: ArrayLike | None = None,
) -> Belief:
    """Fit and weigh the trees at a fixed cost, under your own jit, vmap, scan and grad.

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
    priors, form, numbers = as_data(prior, data[1].dtype)
    evidence = check_choice("criterion", criterion, ("bic", "lml", "evidence")) == "evidence"
    for tree in listed:
        check_columns(tree, data[0].shape[1])
    book = Rulebook(
        trees=listed,
        columns=data[0].shape[1],
        stated=form,
        float32=data[1].dtype == jnp.float32,
        prior=priors or evidence,
        proper=evidence,
    )
    cycles = max(sum(leaf.seeks_cycle for leaf in tree.leaves) for tree in listed)
    budget = Budget(rounds=3 + max(cycles, 1), scored=None, tried=3, trial_steps=4, steps=7)
    return _infer(book, criterion, budget, numbers, None, *data)


@partial(jax.jit, static_argnums=(0, 1, 2))
def _infer(
    book: Rulebook,
    criterion: str,
    budget: Budget,
    numbers: Array,
    earlier: Array | None,
    x: Array,
    y: Array,
    y_error: Array | None,
) -> Belief:
    series, heights = standardise(x, y, y_error, center=False)
    rows = book.table(series.grid.spacing, series.frame, heights.scale, numbers)
    moving, stated = Field(book, series, rows), filled(book.stated, list(numbers))
    fixed, layout = Field(book, *lax.stop_gradient(moving[1:])), moving.layout
    units = series.frame, heights.scale, book.float32

    def start(entrant: Entrant, values: Array | None) -> Array:
        fresh = proposals.first(entrant.traits, series.grid.spacing)
        if values is None:
            return fresh
        own = coordinates.encode(layout, layout.unpack(entrant.structure), values, *units)
        theta = own[entrant.traits.position]
        return jnp.where(jnp.isfinite(theta) & (entrant.traits.role >= 0), theta, fresh)

    def finish(entrant: Entrant, found: Array) -> tuple[Array, Array, Array]:
        objective = moving.objective(entrant, found)
        theta, plain = implicit.optimum(objective, found), implicit.plainly(objective)
        own = objective.placed(theta)
        values = coordinates.in_data_units(layout, objective.structure, own, *units)
        likelihood = plain.log_likelihood(theta)
        evidence = jnp.nan * lax.stop_gradient(likelihood)
        if book.proper:
            free, curvature = entrant.codes > FOLLOWS, plain.evaluate(theta).curvature
            occam = laplace(theta, curvature, objective.limits, free).occam
            evidence = likelihood - objective.limits.surprise(theta) + occam
        return values, likelihood, evidence

    fits = rounds.search(fixed, lax.stop_gradient(fixed.each(start, earlier)), budget)
    values, likelihood, evidence = moving.each(finish, fits.theta)
    n = heights.n.astype(y.dtype)
    copies = np.log([symmetries(tree) for tree in book.trees]).astype(y.dtype)
    likelihood = jnp.nan_to_num(
        likelihood - n * jnp.log(heights.scale), nan=-math.inf, neginf=-math.inf
    )
    evidence += copies - n * jnp.log(heights.scale)
    counts = np.array([free_parameters(book.stated, t, book.columns) for t in book.trees], y.dtype)
    scores = {"lml": likelihood, "evidence": jnp.where(jnp.isnan(evidence), -math.inf, evidence)}
    score = scores.get(criterion, likelihood - counts * jnp.log(jnp.maximum(n, 1)) / 2)
    odds = jnp.log(jnp.asarray([stated.probability(tree) for tree in book.trees], y.dtype))
    weights = jax.nn.softmax(jnp.where(n > 0, score, 0) + odds)
    return Belief(likelihood, evidence, weights, values, numbers, (x, y, y_error), book, criterion)


@jax.jit
def _predict(belief: Belief, new: Array) -> Posterior:
    book, points = belief._book, as_observed(*belief._data)
    layout = enclosing(book.trees, book.columns)
    solver = choose(Case(book.trees[0], layout, len(points.y), even_noise=False, whitens=True))

    def one(row: tuple[Array, Array]) -> Posterior:
        covariance = Covariance(layout, layout.unpack(row[0]), row[1])
        return solver.condition(covariance, points).predict(new)

    packed = np.array([pack(layout, tree) for tree in book.trees])
    weights = belief.weights[:, None]
    means, *variances = (
        jnp.where(weights > 0, a, 0) for a in lax.map(one, (packed, belief._values))
    )
    mean = jnp.sum(weights * means, 0)
    return Posterior(mean, *(jnp.sum(weights * (v + (means - mean) ** 2), 0) for v in variances))
