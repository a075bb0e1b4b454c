"""A `Prior` as a pytree of its numbers."""

import jax
import numpy as np
import pytest

import jaxcomp as jc
from jaxcomp._kernels.prior import as_prior

STATED = {"period": 12, "RBF.lengthscale": "0..50", "offset": ("normal", np.array(-3), 2)}
PRIOR = jc.Prior(STATED, trees={"LIN*PER": 4}, leaves={"PER": 0.5}, products=0.1)


def test_its_numbers_are_leaves_and_come_back_as_a_prior_that_search_takes():
    assert jax.tree.leaves(PRIOR) == [50, -3, 2, 12, 4, 0.5, 0.1]
    doubled = as_prior(jax.tree.map(lambda number: np.array(2 * number), PRIOR))[1]
    stated = {"period": 24, "RBF.lengthscale": (None, 100), "offset": "normal(-6, 4)"}
    expected = jc.Prior(stated, trees={"LIN*PER": 8}, leaves={"PER": 1}, products=0.2)
    assert doubled == expected and hash(doubled) == hash(expected)
    with pytest.raises(ValueError, match="is positive"):
        as_prior(jax.tree.map(lambda number: -number, PRIOR))


def test_a_trees_probability_has_a_gradient():
    slopes = jax.grad(lambda prior: prior.probability("LIN*PER*PER+PER"))(PRIOR)
    expected = [0, 0, 0, 0, 0, 3 * 0.5**2 * 0.1**2, 0.5**3 * 2 * 0.1]
    np.testing.assert_allclose(jax.tree.leaves(slopes), expected, rtol=1e-6)
    assert "'period': '0'" in repr(slopes)


@pytest.mark.parametrize(
    ("use", "error", "message"),
    [
        (lambda v: jc.PER(period=v[0]), TypeError, "in a jaxcomp.Prior"),
        (lambda v: jc.search([0, 1], [0, 1], prior=jc.Prior(leaves=v[0])), TypeError, "infer"),
        (lambda v: jc.Prior({"period": ("lognormal", v, 1)}), ValueError, "period takes"),
        (lambda v: jc.Prior({"period": ("lognormal", v[0], -1)}), ValueError, "sd above 0"),
        (lambda v: jc.Prior({"period": ("normal", v[0], 1)}), ValueError, "is positive"),
        (lambda v: jc.Prior({"period": (np.nan, v[0])}), ValueError, "period takes"),
    ],
)
def test_what_cannot_be_traced_or_is_wrong_anyway_is_refused(use, error, message):
    with pytest.raises(error, match=message):
        jax.eval_shape(use, np.ones(2))
