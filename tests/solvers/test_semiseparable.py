"""The linear-time solver's approximations and posteriors, against NumPy's dense algebra."""

import jax
import numpy as np
import oracle
import pytest

import jaxcomp as jc
from jaxcomp._kernels.covariance import Covariance
from jaxcomp._kernels.layout import alone, enclosing
from jaxcomp._kernels.params import index_of
from jaxcomp._solvers.chooser import choose, choose_in_jax
from jaxcomp._solvers.interface import Case, Points
from jaxcomp._solvers.semiseparable import Semiseparable

N = 700
X = np.sort(np.random.default_rng(0).uniform(0, 1, N))
X[100:103], X[400:] = X[100], X[400:] + 0.3  # Repeats, and a long gap.
SHORTEST, LONGEST = 0.5 / N, 1e3
# Each kernel at the ends of its bounds, and between them.
RANGES = {
    "MAT32": [(SHORTEST,), (0.1,), (LONGEST,)],
    "MAT52": [(SHORTEST,), (0.1,), (LONGEST,)],
    "RBF": [(SHORTEST,), (0.02,), (LONGEST,)],
    "PER": [(2 / N, 0.12), (0.1, 0.12), (0.1, 1.0), (0.66, 30.0)],
    "SM(1)": [(0.0, 1e-8), (30.0, 10.0), (N / 2, 2e5), (N / 2, 1e-8)],
    "RQ": [(length, alpha) for length in (SHORTEST, 0.05, LONGEST) for alpha in (0.12, 1, 30)],
}


def matrix(tree, values, x):
    fit = oracle.as_json(tree, index_of(tree, 1).unflatten(values))
    return fit, oracle.signal(fit, x, x) + np.diag(oracle.noise(fit, x))


@pytest.mark.parametrize("text", RANGES)
@pytest.mark.slow
def test_the_likelihood_is_within_a_hundredth_of_a_nat_for_each_1000_points(text, x64):
    tree = jc.parse(text)
    solver = Semiseparable(choose(Case(tree, alone(tree, 1)[0], N, exact=False)).lengths[-1:])

    @jax.jit
    def ours(values, x, y):
        points = Points.of(x[:, None], y, 0 * y)
        return solver.evaluate(Covariance(*alone(tree, 1), values), points).score.log_likelihood(N)

    for own in RANGES[text]:
        for noise in (1.0, 1e-3):
            fit, covariance = matrix(tree, values := np.array([noise, 1, *own]), X)
            y = np.linalg.cholesky(covariance) @ np.random.default_rng(1).normal(size=N)
            assert abs(ours(values, X, y) - oracle.log_likelihood(fit, X, y)) < 0.007, (own, noise)


@pytest.mark.slow
def test_posteriors_parts_and_draws_are_the_dense_ones(x64):
    tree, rng = jc.parse("LIN*PER+MAT32+AFTER*WN"), np.random.default_rng(2)
    x, new = rng.permutation(X[::6]), np.array([1.4, -0.1, X[102], 0.7, 0.3])
    y, errors = np.sin(20 * x) + 0.1 * rng.normal(size=len(x)), rng.uniform(0, 0.2, len(x))
    y[3], index = np.nan, index_of(tree, 1)
    own = dict(noise=0.02, variance=0.5, offset=-1, period=0.3, shape=1, length=0.2, location=0.5)
    values = np.array([(own | {"width": 0.1})[entry.role.name] for entry in index.entries])

    def ask(solver, values, x, y):
        covariance, m = Covariance(*alone(tree, 1), values), new[:, None]
        known = solver.condition(covariance, Points.of(x[:, None], y, errors**2))
        draws = known.sample(jax.random.key(0), m, 4000, False)
        return known.predict(m), known.leave_one_out(), known.parts(m), draws

    dense = choose(Case(tree, alone(tree, 1)[0], len(x)))
    compiled = jax.jit(ask, static_argnums=0)
    *found, draws = compiled(Semiseparable((16,)), values, x, y)
    for ours, theirs in zip(found, compiled(dense, values, x, y), strict=False):
        np.testing.assert_allclose(ours, theirs, atol=2e-5)
    mean, spread = oracle.posterior(matrix(tree, values, x)[0], x, y, new, errors)
    np.testing.assert_allclose(found[0].mean, mean, atol=2e-5)
    white = np.linalg.solve(np.linalg.cholesky(spread), (draws - mean).T)
    np.testing.assert_allclose(white @ white.T / 4000, np.eye(5), atol=0.08)


@pytest.mark.slow
def test_a_cycle_too_sharp_for_the_modes_falls_back_on_the_dense_solver(x64):
    fit, covariance = matrix(jc.PER, values := np.array([0.01, 1, 0.3, 0.01]), X)
    y = np.linalg.cholesky(covariance) @ np.random.default_rng(1).normal(size=N)
    found = jc.log_marginal_likelihood(jc.PER, index_of(jc.PER, 1).unflatten(values), X, y)
    np.testing.assert_allclose(found, oracle.log_likelihood(fit, X, y), atol=1e-6)


@pytest.mark.parametrize(
    ("text", "known", "name"),
    [
        ("LIN*PER", {"n": 768, "cells": 768}, "semiseparable"),
        ("RBF", {"n": 768, "cells": 768}, "toeplitz"),
        ("RBF", {"n": 4096, "cells": 4096}, "semiseparable"),
        ("RBF", {"n": 576}, "dense"),
        ("RBF", {"n": 768, "float32": True}, "dense"),
        ("RBF*PER*PER", {"n": 768}, "dense"),
    ],
)
def test_the_chooser_takes_it_where_it_is_faster(text, known, name):
    tree = jc.parse(text)
    assert choose_in_jax(Case(tree, enclosing((tree,), 1), exact=False, **known)).name == name


@pytest.mark.slow
def test_a_long_draw_from_the_prior_has_the_mean_that_was_given(x64):
    params, x = jc.Params([1e-4], ({"lengthscale": 0.1},), 1e-4), np.linspace(0, 1, 5000)
    draws = jc.sample_prior(jax.random.key(0), jc.MAT32, params, x, mean=lambda x: 7 * x)
    np.testing.assert_allclose(draws[0], 7 * x, atol=0.1)
