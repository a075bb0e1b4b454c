"""The pure functions, under the caller's jit, vmap and grad, against plain NumPy."""

from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
import oracle
import pytest
from jax.flatten_util import ravel_pytree

import jaxcomp as jc
from jaxcomp import LIN, RBF, WN, Params

TREE = jc.parse("LIN + RBF*PER + LIN*WN")
PARAMS = Params(
    np.array([0.05, 0.002, 1.2]),
    (
        {"offset": 1.0},
        {"offset": -2.0},
        {},
        {"lengthscale": 6.0},
        {"period": 2.5, "lengthscale": 1.0},
    ),
    0.05,
)
MODEL = oracle.as_json(TREE, PARAMS)

rng = np.random.default_rng(0)
X = rng.uniform(0, 10, (3, 20))
X[:, 1] = X[:, 0]
Y = 0.3 * X + np.sin(2.5 * X) + 0.2 * rng.normal(size=X.shape)
Y[1, [0, 7]] = np.nan
ERRORS = np.where(np.isnan(Y), np.nan, rng.uniform(0, 0.3, X.shape))
NEW = np.array([-1.0, X[0, 3], 5.0, 5.2, 13.0])


def close(found, expected, dtype):
    assert found.dtype == dtype
    tolerance = 1e-9 if dtype == np.float64 else 1e-3
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)


@pytest.mark.slow
def test_a_vmapped_batch_with_gaps_and_error_bars(dtype):
    def everything(x, y, errors):
        known = (TREE, PARAMS, x, y)
        return (
            jc.log_marginal_likelihood(*known, y_error=errors),
            jc.posterior(*known, NEW, y_error=errors),
            jc.posterior_covariance(*known, NEW, y_error=errors),
            jc.leave_one_out(*known, y_error=errors),
        )

    values, posteriors, covariances, left_out = jax.jit(jax.vmap(everything))(X, Y, ERRORS)
    for i, (x, y, errors) in enumerate(zip(X, Y, ERRORS, strict=True)):
        mean, covariance = oracle.posterior(MODEL, x, y, NEW, errors)
        close(values[i], oracle.log_likelihood(MODEL, x, y, errors), dtype)
        close(posteriors.mean[i], mean, dtype)
        close(posteriors.function_variance[i], np.diag(covariance), dtype)
        close(posteriors.variance[i], np.diag(covariance) + oracle.noise(MODEL, NEW), dtype)
        close(covariances[i], covariance, dtype)
        expected = np.full((3, len(x)), np.nan)
        for j in np.flatnonzero(~np.isnan(y)):
            others = np.where(np.arange(len(x)) == j, np.nan, y)
            (mean,), ((variance,),) = oracle.posterior(MODEL, x, others, x[[j]], errors)
            expected[:, j] = mean, variance, variance + oracle.noise(MODEL, x)[j] + errors[j] ** 2
        close(np.array(left_out)[:, i], expected, dtype)


@pytest.mark.slow
def test_gradients_equal_finite_differences(dtype):
    """In the parameters, x, y and the new points, one of which is a training point."""
    x, y = X[0], Y[0]
    seen = np.arange(len(y)) != 5

    def ours(params, x, y, new):
        known = (TREE, params, x, jnp.where(seen, y, jnp.nan))
        at = jc.posterior(*known, new)
        left_out = jnp.where(seen, jc.leave_one_out(*known).mean, 0)
        return jc.log_marginal_likelihood(*known) + at.mean.sum() + at.variance.sum() + left_out[2]

    leaves, structure = jax.tree.flatten((PARAMS, x, y, NEW))

    def plain(flat):
        parts = np.split(flat, np.cumsum([np.size(leaf) for leaf in leaves])[:-1])
        params, x, y, new = structure.unflatten([part.squeeze() for part in parts])
        model, y = oracle.as_json(TREE, params), np.where(seen, y, np.nan)
        mean, covariance = oracle.posterior(model, x, y, new)
        left_out = oracle.posterior(model, x, np.where(np.arange(20) == 2, np.nan, y), x[[2]])[0]
        spread = np.trace(covariance) + oracle.noise(model, new).sum()
        return oracle.log_likelihood(model, x, y) + mean.sum() + spread + left_out[0]

    found = jax.jit(lambda *a: ravel_pytree(jax.grad(ours, range(4))(*a))[0])(PARAMS, x, y, NEW)
    tolerance = 1e-6 if dtype == np.float64 else 3e-3
    expected = oracle.differences(plain, np.hstack(leaves))
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("noisy", [False, True])
def test_samples_have_the_right_moments(noisy, dtype):
    @jax.jit
    def draw(key):
        prior = jc.sample_prior(key, TREE, PARAMS, NEW, 40_000, noisy=noisy)
        return prior, jc.sample_posterior(key, TREE, PARAMS, X[1], Y[1], NEW, 40_000, noisy=noisy)

    moments = (0, oracle.signal(MODEL, NEW, NEW)), oracle.posterior(MODEL, X[1], Y[1], NEW)
    for draws, (mean, covariance) in zip(draw(jax.random.key(0)), moments, strict=True):
        assert draws.dtype == dtype
        root = np.linalg.cholesky(covariance + noisy * np.diag(oracle.noise(MODEL, NEW)))
        white = np.linalg.solve(root, (np.asarray(draws) - mean).T)
        np.testing.assert_allclose(white.mean(1), 0, atol=0.025)
        np.testing.assert_allclose(np.cov(white), np.eye(5), atol=0.03)


@pytest.mark.slow
def test_samples_from_a_singular_covariance_are_finite_and_differentiable(dtype):
    fine = np.linspace(0, 10, 300)

    def draws(lengthscale):
        params = Params([1.0, 1.0], ({"offset": 0.0}, {"lengthscale": lengthscale}), 0.01)
        key = jax.random.key(1)
        prior = jc.sample_prior(key, LIN + RBF, params, fine)
        return prior + jc.sample_posterior(key, LIN + RBF, params, X[0], Y[0], fine)

    chex.assert_tree_all_finite(jax.jit(lambda v: jax.jvp(draws, (v,), (1.0,)))(3.0))


def test_float32_inputs_stay_float32_where_float64_is_allowed(x64):
    def everything(x, y):
        params, key = jc.init_params(TREE, x, y), jax.random.key(0)
        found = jc.fit(TREE, x, y, y_error=0.1)
        return (
            (params, found.params, found.log_likelihood, jc.gram(TREE, PARAMS, x)),
            (jc.posterior(TREE, PARAMS, x, y, NEW), jc.leave_one_out(TREE, PARAMS, x, y)),
            jc.sample_posterior(key, TREE, PARAMS, x, y, NEW, noisy=True),
        )

    shapes = jax.eval_shape(everything, np.float32(X[0]), np.float32(Y[0]))
    assert {leaf.dtype for leaf in jax.tree.leaves(shapes)} == {np.dtype("float32")}


def test_lists_integers_and_columns_are_accepted():
    params, y = Params([1], [{"lengthscale": 2}], 1), [1, 0, 2, 5]
    expected, _ = oracle.posterior(oracle.as_json(RBF, params), range(4), y, [1.5])
    for x, new in ([0, 1, 2, 3], [1.5]), (np.arange(4)[:, None], 1.5):
        found = jax.jit(partial(jc.posterior, RBF, params, x, y, new))()
        np.testing.assert_allclose(found.mean, expected, rtol=1e-5)


def test_with_no_observations_the_posterior_is_the_prior():
    found = jax.jit(partial(jc.posterior, TREE))(PARAMS, X[0], np.full(20, np.nan), NEW)
    np.testing.assert_array_equal(found.mean, 0)
    prior = np.diag(oracle.signal(MODEL, NEW, NEW))
    np.testing.assert_allclose(found.function_variance, prior, rtol=1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jc.posterior(TREE, PARAMS, X[0], Y, NEW), "vmap"),
        (lambda: jc.posterior(TREE, PARAMS, X[0], Y[0], np.ones((4, 2))), "x_new has 2"),
        (lambda: jc.leave_one_out(TREE, PARAMS, X[0], Y[0], y_error=NEW), "shape of y"),
        (lambda: jc.log_marginal_likelihood(RBF * WN, PARAMS, X[0], Y[0]), "for each term"),
        (lambda: jc.fit(RBF, X[0], Y[0], steps=0), "at least 1"),
        (lambda: jc.fit(RBF[1], X[0], Y[0]), "count from 0"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_float32_paths_through_nearly_exact_points_stay_near_them():
    x = np.sort(np.random.default_rng(0).uniform(0, 10, 120)).astype(np.float32)
    params = jc.Params([2.4], ({"lengthscale": 2.45},), noise_variance=9e-5)
    paths = jc.sample_posterior(jax.random.key(0), jc.RBF, params, x, np.sin(x), x, 5)
    assert paths.dtype == np.float32 and abs(paths - np.sin(x)).max() < 0.15


def test_a_path_is_nan_only_where_its_x_is():
    params = jc.Params([1.0], ({"lengthscale": 1.0},), noise_variance=0.1)
    paths = jc.sample_posterior(jax.random.key(0), RBF, params, [0.0], [1.0], [1.0, np.nan, 3.0])
    assert np.isnan(paths[0]).tolist() == [False, True, False]


def test_x_that_float32_cannot_hold_is_refused():
    params = jc.Params([1.0], ({"lengthscale": 600.0},), noise_variance=0.1)
    x = 1.7e9 + 60 * np.arange(50.0)
    with pytest.raises(ValueError, match="Subtract an origin"):
        jax.jit(lambda y: jc.log_marginal_likelihood(jc.RBF, params, x, y))(np.ones(50))
    assert np.isfinite(jc.log_marginal_likelihood(jc.RBF, params, x - x[0], np.ones(50)))
