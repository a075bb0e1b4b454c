"""`fit`, under the caller's jit, vmap and grad, against plain NumPy."""

from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import oracle
import pytest
from jax.flatten_util import ravel_pytree
from scipy.optimize import minimize

import jaxcomp as jc
from jaxcomp import AFTER, LIN, PER, RBF

pytestmark = pytest.mark.slow


def polished(params, x, y):
    """The optimum of LIN + PER that is nearest to `params`, by SciPy."""
    start, unravel = ravel_pytree(params)

    def model(logs):
        return oracle.as_json(LIN + PER, unravel(start * np.exp(logs)))

    def loss(logs):
        return -oracle.log_likelihood(model(logs), x, y)

    slope = partial(oracle.differences, loss, h=1e-5)
    return model(minimize(loss, np.zeros(len(start)), jac=slope, tol=1e-7).x)


class TestFit:
    x = np.arange(48.0)
    periods = np.array([5.0, 7.3, 12.0])
    noise = 0.1 * np.random.default_rng(1).normal(size=(3, 48))
    y = 0.05 * x + np.sin(2 * np.pi * x / periods[:, None]) + noise
    y[1, 10:14] = np.nan

    def test_inside_jit_vmap_and_grad(self, dtype):
        def best(y):
            found = jc.fit(LIN + PER, self.x, y)
            return found.log_likelihood, (found, jc.init_params(LIN + PER, self.x, y))

        slopes, (found, starts) = jax.jit(jax.vmap(jax.grad(best, has_aux=True)))(self.y)
        assert found.log_likelihood.dtype == dtype and found.converged.all()
        np.testing.assert_allclose(found.params.factors[1]["period"], self.periods, rtol=0.01)
        # A start is on the likelihood's peak if it drifts by under half a cycle over the data.
        np.testing.assert_allclose(48 / starts.factors[1]["period"], 48 / self.periods, atol=0.5)
        for i, y in enumerate(self.y):
            params = jax.tree.map(lambda a, i=i: np.asarray(a)[i], found.params)
            model = oracle.as_json(LIN + PER, params)
            likelihood = partial(oracle.log_likelihood, model, self.x)
            # At these optima the covariance's condition number leaves float32 two digits.
            exact = dtype == np.float64
            assert found.log_likelihood[i] == pytest.approx(
                likelihood(y), abs=1e-4 if exact else 0.3
            )
            # The fit's slopes are those at the optimum, which its last step falls short of.
            optimum = polished(params, self.x, y) if exact else model
            expected = oracle.differences(partial(oracle.log_likelihood, optimum, self.x), y)
            atol = (1e-5 if exact else 1e-2) * max(abs(likelihood(y)), *abs(expected))
            np.testing.assert_allclose(slopes[i], expected, atol=atol)
            assert 0.05 < np.sqrt(params.noise_variance) < 0.15

    def test_an_optimiser_of_ones_own_with_error_bars(self, x64):
        errors = np.linspace(0.02, 0.1, 48)
        known = {"x": self.x, "y": self.y[2], "y_error": errors}
        found = jc.fit(RBF, **known, optimizer=optax.adam(0.1), steps=200, n_starts=2)
        model = oracle.as_json(RBF, found.params)
        assert found.log_likelihood == pytest.approx(oracle.log_likelihood(model, **known))
        flat, unravel = ravel_pytree(found.params)

        def likelihood(logs):
            return oracle.log_likelihood(oracle.as_json(RBF, unravel(np.exp(logs))), **known)

        assert np.abs(oracle.differences(likelihood, np.log(flat))).max() < 0.05

    def test_a_changepoint_in_one_of_two_columns(self):
        x = np.random.default_rng(2).uniform(0, 10, (48, 2))
        y = 0.4 * x[:, 0] + 3 * (x[:, 1] > 7) + self.noise[0]
        found = jc.fit(LIN[0] + AFTER[1], x, y)
        assert found.params.factors[1]["location"] == pytest.approx(7, abs=0.3)
        assert found.params.noise_variance < 0.03

    def test_the_x_of_a_missing_point_changes_nothing(self, x64):
        y, fit = self.y[1], jax.jit(partial(jc.fit, LIN + PER))
        expected = fit(self.x, y)
        for padding in (0.0, -1e6, 11.0001, np.nan):
            found = fit(np.where(np.isnan(y), padding, self.x), y)
            chex.assert_trees_all_close(found, expected, rtol=1e-9)

    def test_a_start_leads_to_its_own_optimum_and_a_prior_is_that_of_search(self, x64):
        y = self.y[2] - self.y[2].mean()
        best = jc.search(self.x, y, LIN + PER, criterion="bic", prior=True, center=False).best
        found = jc.fit(LIN + PER, self.x, y, prior=True, start=best.params, n_starts=1, steps=2)
        assert found.log_likelihood == pytest.approx(best.log_likelihood, abs=0.05)
        elsewhere = best.params._replace(factors=({"offset": 0}, {"period": 3.1, "lengthscale": 1}))
        lost = jc.fit(LIN + PER, self.x, y, prior=True, start=elsewhere, n_starts=1, steps=2)
        assert lost.params.factors[1]["period"] == pytest.approx(3.1, abs=0.2)

    def test_the_newton_step_can_be_chained(self, x64):
        chained = optax.chain(jc.damped_newton(), optax.scale(1.0))
        found = jc.fit(RBF, self.x, self.y[2], optimizer=chained)
        chex.assert_trees_all_close(found, jc.fit(RBF, self.x, self.y[2]))


@pytest.mark.slow
def test_second_derivatives_through_a_fit_are_those_of_differences(x64):
    x = np.arange(24.0)
    y = np.sin(x / 3) + 0.2 * np.random.default_rng(0).normal(size=24)

    def found(size):
        fit = jc.fit(jc.RBF, x, y + size * np.cos(x / 2), steps=60, n_starts=2)
        return jnp.stack([fit.log_likelihood, fit.params.factors[0]["lengthscale"]])

    slopes = jax.jit(jax.jacfwd(found))
    expected = (slopes(0.101) - slopes(0.099)) / 0.002
    np.testing.assert_allclose(jax.jacfwd(slopes)(0.1), expected, rtol=0.01)


@pytest.mark.slow
def test_a_fit_to_an_infinite_value_has_failed():
    x = np.arange(24.0)
    good, bad = (jc.fit(jc.RBF, x, np.where(x == 3, v, np.sin(x) + x % 2)) for v in (0, np.inf))
    assert (good.status, bad.status) == (jc.Status.CONVERGED, jc.Status.FAILED)
    assert bad.log_likelihood == -np.inf and not bad.converged


@pytest.mark.slow
def test_a_lengthscale_that_columns_share_is_one_number_in_the_units_of_the_data(x64):
    x = np.random.default_rng(0).uniform(0, [3, 12], (40, 2))
    y = np.sin(x[:, 0]) * np.cos(x[:, 1]) + 0.05 * np.cos(50 * x.sum(1))
    tree = jc.RBF[0](lengthscale="l") * jc.RBF[1](lengthscale="l")
    best = jc.search(x, y, tree, criterion="lml", center=False).best
    for params, likelihood in jc.fit(tree, x, y)[:2], (best.params, best.log_likelihood):
        first, second = (float(factor["lengthscale"]) for factor in params.factors)
        assert first == pytest.approx(second, rel=1e-12)
        assert likelihood == pytest.approx(float(jc.log_marginal_likelihood(tree, params, x, y)))
