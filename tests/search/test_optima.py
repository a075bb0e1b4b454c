"""The search reaches at least the likelihood of the parameters that made the data."""

import numpy as np
import pytest
from scipy.stats import multivariate_normal

import jaxcomp as jc

X = np.arange(120) / 12
LAG = X[:, None] - X


def leaf_covariance(name, rng):
    if name == "LIN":
        line = X - rng.uniform(0, 10)
        return np.outer(line, line) / 10
    if name == "PER":
        sine = np.sin(np.pi * LAG / rng.uniform(0.7, 3))
        return np.exp(-2 * sine**2 / rng.uniform(0.6, 2) ** 2)
    smooth = np.exp(-0.5 * (LAG / rng.uniform(0.5, 4)) ** 2)
    return smooth if name == "RBF" else smooth * np.cos(2 * np.pi * rng.uniform(0, 3) * LAG)


@pytest.mark.parametrize("family", [jc.COMPOSITIONS, jc.SPECTRAL_MIXTURES], ids=["13", "SM"])
@pytest.mark.slow
def test_fits_reach_the_generating_likelihood(family):
    rng, own = np.random.default_rng(0), np.arange(39) % len(family)
    draws, generating = [], []
    for tree in (family[i] for i in own):
        leaves = [leaf_covariance(leaf.kind.name, rng) for leaf in tree.leaves]
        signal = sum(np.prod([leaves[i] for i in term], 0) for term in tree.terms)
        covariance = signal + 0.02 * np.eye(len(X))
        draws.append(np.linalg.cholesky(covariance) @ rng.normal(size=len(X)))
        generating.append(multivariate_normal(cov=covariance).logpdf(draws[-1]))
    result = jc.search(X, np.array(draws), family, center=False)
    assert np.mean(result.log_likelihood[np.arange(39), own] >= generating) >= 0.94


def test_the_airline_cycle_is_a_year_and_not_an_alias_of_it():
    result = jc.search(*jc.load_example("airline"), jc.COMPOSITIONS, criterion="bic")
    assert result.best.kernel in (jc.parse("LIN*RBF*PER"), jc.parse("LIN+RBF*PER"))
    assert result.best.params.factors[-1]["period"] == pytest.approx(1, rel=0.01)
    assert result.candidate("LIN*RBF*PER").log_likelihood == pytest.approx(-603, abs=0.5)
    assert result.candidate("LIN+RBF*PER").log_likelihood == pytest.approx(-601, abs=0.5)


def test_periods_reach_down_to_two_steps():
    steps, rng = np.arange(120.0), np.random.default_rng(1)
    periods = np.array([2, 2.4, 2.8])
    y = np.cos(2 * np.pi * steps / periods[:, None]) + 0.2 * rng.normal(size=(3, 120))
    found = [one.best.params.factors[0]["period"] for one in jc.search(steps, y, ["PER"])]
    np.testing.assert_allclose(found, periods, rtol=0.01)


def test_a_line_that_scales_a_curve_crosses_zero_where_the_series_does():
    rng = np.random.default_rng(0)
    zeros = rng.uniform(1, 9, (8, 1))
    y = (X - zeros) * (3 + np.sin(X / 2 + rng.uniform(0, 7, (8, 1))))
    found = jc.search(X, y + 0.01 * rng.normal(size=y.shape), "LIN*RBF", center=False)
    offsets = [one.best.params.factors[0]["offset"] for one in found]
    np.testing.assert_allclose(offsets, zeros[:, 0], atol=0.05)
