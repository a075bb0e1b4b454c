"""The pure functions with a mean, against a dense Gaussian."""

import jax
import numpy as np
import pytest
from scipy import stats

import jaxcomp as jc

PARAMS = jc.Params([1.0], ({"lengthscale": 1.0},), noise_variance=0.25)
X, Y = np.array([0.0, 1.0]), np.array([11.0, 15.0])
K = np.exp(-0.5 * (X[:, None] - X) ** 2) + 0.25 * np.eye(2)


def line(x):
    return 10 + 3 * x


def test_the_likelihood_and_its_gradient_in_the_mean():
    def density(slope):
        return jc.log_marginal_likelihood(jc.RBF, PARAMS, X, Y, mean=lambda x: 10 + slope * x)

    value, gradient = jax.value_and_grad(density)(3.0)
    assert value == pytest.approx(stats.multivariate_normal(line(X), K).logpdf(Y), rel=1e-5)
    assert gradient == pytest.approx(X @ np.linalg.solve(K, Y - line(X)), rel=1e-4)


def test_posteriors_and_draws_move_with_it():
    found = jc.posterior(jc.RBF, PARAMS, X, Y, [0.5], mean=line).mean
    expected = 11.5 + np.exp(-0.125) * np.linalg.solve(K, Y - line(X)).sum()
    assert found[0] == pytest.approx(expected, rel=1e-5)
    left_out = jc.leave_one_out(jc.RBF, PARAMS, X, Y, mean=line).mean
    assert left_out[0] == pytest.approx(10 + K[0, 1] / K[1, 1] * 2, rel=1e-5)
    key = jax.random.key(0)
    draws = jc.sample_posterior(key, jc.RBF, PARAMS, X, Y, [0.5, 50], 500, mean=line)
    np.testing.assert_allclose(draws.mean(0), [expected, 160], atol=0.2)
    prior = jc.sample_prior(key, jc.RBF, PARAMS, X, 500, mean=7.0)
    np.testing.assert_allclose(prior.mean(0), 7, atol=0.2)


def test_values_for_the_old_points_alone_are_refused():
    with pytest.raises(ValueError, match="one number, or a function"):
        jc.posterior(jc.RBF, PARAMS, X, Y, [0.5, 2.0], mean=line(X))
