"""Bayesian observers against dense Gaussian algebra, and against quadrature over the prior."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp, softmax

import jaxcomp as jc
from jaxcomp import experiments as ex
from jaxcomp.experiments._memory import _JITTERS

X = np.array([3.0, 9, 1, 6, 0, 8])
Y = np.array([0.4, -1.1, 1.0, 0.2, 0.7, -0.6])
GRID = np.arange(50) / 5
LENGTHS, ODDS = (1.0, 4.0), np.array([0.25, 0.75])
# With all parameters stated, a family is a mixture of two known Gaussians.
KNOWN = {jc.RBF(lengthscale=s, variance=1): p for s, p in zip(LENGTHS, ODDS, strict=True)}
SMALL = {"compositions": [jc.LIN], "mixtures": [jc.RBF], "scale": 1.0}


def known(memory_noise, **settings):
    bias = jc.Prior({"noise_variance": 0.01})
    return ex.Observers(memory_noise, families={"known": KNOWN}, bias=bias, **SMALL, **settings)


def rbf(a, b, lengthscale):
    return np.exp(-((a[:, None] - b) ** 2) / (2 * lengthscale**2))


def by_hand(x, y, new):
    """The log evidence, and the mean and the variance at `new`, at a noise variance of 0.05."""
    scores, means, variances = [], [], []
    for lengthscale in LENGTHS:
        matrix, cross = rbf(x, x, lengthscale) + 0.05 * np.eye(len(x)), rbf(x, new, lengthscale)
        weights = np.linalg.solve(matrix, cross)
        scores.append(stats.multivariate_normal.logpdf(y, cov=matrix))
        means.append(y @ weights)
        variances.append(1 - np.sum(cross * weights, 0))
    share = softmax(scores + np.log(ODDS))
    mean = share @ means
    return logsumexp(scores, b=ODDS), mean, share @ (variances + (means - mean) ** 2)


def test_a_family_averages_its_trees_by_their_posterior():
    new, y = np.array([2.0, 12]), np.where(np.arange(6) == 2, np.nan, Y)
    percept = known(0.2, baseline=5).fit(X, [5 + Y, 5 + y])
    for row, kept in enumerate([np.isfinite(Y), np.isfinite(y)]):
        evidence, mean, variance = by_hand(X[kept], Y[kept], new)
        assert percept.log_likelihood[row, 4] == pytest.approx(evidence, abs=1e-5)
        np.testing.assert_allclose(percept.complete(new)[row, 4], 5 + mean, atol=1e-6)
        assert percept.generalisation_error(new)[row, 4] == pytest.approx(variance.mean(), 1e-5)


def test_the_draws_integrate_a_stated_prior():
    tree = jc.parse("RBF(lengthscale=lognormal(2, 0.5), variance=lognormal(1, 0.7))")
    observers = ex.Observers(0.2, families={"own": [tree]}, bias=known(0.2).bias, **SMALL)
    nodes, shares = np.polynomial.hermite_e.hermegauss(20)
    scores = [
        stats.multivariate_normal.logpdf(Y, cov=v * rbf(X, X, s) + 0.05 * np.eye(6))
        for s in 2 * np.exp(0.5 * nodes)
        for v in np.exp(0.7 * nodes)
    ]
    expected = logsumexp(scores, b=np.outer(shares, shares).ravel() / (2 * np.pi))
    assert observers.fit(X, Y).log_likelihood[0, 4] == pytest.approx(expected, abs=0.02)


def test_five_dots_on_a_slope_are_no_cycle():
    percept = ex.Observers().fit(np.arange(5.0), [-1.0, -0.3, -0.1, 0.6, 0.9])
    assert percept.bayesian and "PER" not in percept.kernels[0, 0]
    assert percept.complete([6.0])[0, 0, 0] > 0.7


def test_trials_and_choices_are_predicted_from_those_before_them():
    observers, options = known(0.2), np.arange(10.0)
    predicted = observers.predict_trials(X, Y)[0, 4]
    push = np.where(X[None, None, :, None] == options, np.inf, 0)
    walk = observers._explore("known", options, np.broadcast_to(Y[:, None], push.shape), push, 0.0)
    assert predicted[0] == 0 and (walk.chosen == X).all()
    for t in range(1, 6):
        _, mean, variance = by_hand(X[:t], Y[:t], options)
        assert predicted[t] == pytest.approx(mean[int(X[t])], abs=1e-6)
        np.testing.assert_allclose(walk.mean[0, 0, t], mean, atol=1e-6)
        np.testing.assert_allclose(walk.sd[0, 0, t] ** 2, variance, atol=1e-6)


def marginal(displays, noises, pool):
    x = np.tile(X, len(displays))
    scores = [
        stats.multivariate_normal.logpdf(
            np.hstack(displays), cov=rbf(x, x, s) + np.diag(np.repeat(noises, 6) + jitter)
        )
        for s in LENGTHS
        for jitter in _JITTERS
    ]
    return pool(scores)


def average(scores):
    return logsumexp(scores, b=np.repeat(ODDS, len(_JITTERS)) / len(_JITTERS))


@pytest.mark.parametrize(("inference", "pool"), [("bayes", average), ("ml", max)])
def test_recognition_is_bayes_rule_with_parameters_of_its_own_in_each_term(inference, pool):
    items, probe = np.array([Y, -Y[::-1], np.full(6, np.nan)]), Y + 0.1 * np.sin(X)
    stored, floor = 0.2**2 + 2 * 0.3**2, 0.2**2
    ratios = [
        marginal([item, probe], [stored, floor], pool)
        - marginal([item], [stored], pool)
        - marginal([probe], [floor], pool)
        for item in items[:2]
    ]
    found = known(0.2, storage_noise=0.3, inference=inference).recognise(X, [items], probe)
    assert found.log_odds[0, 4] == pytest.approx(logsumexp(ratios) - np.log(2), abs=0.005)


def test_recall_is_the_posterior_mean_of_the_display():
    scores, means = [], []
    for lengthscale in LENGTHS:
        for jitter in _JITTERS:
            matrix = rbf(X, X, lengthscale) + (0.25 + jitter) * np.eye(6)
            scores.append(stats.multivariate_normal.logpdf(Y, cov=matrix))
            means.append(Y - 0.25 * np.linalg.solve(matrix, Y))
    expected = softmax(scores + np.log(ODDS).repeat(len(_JITTERS))) @ means
    np.testing.assert_allclose(
        known(0.3, storage_noise=0.4).recall(X, Y)[0, 4], expected, atol=0.05
    )


@pytest.mark.parametrize("pair", [(10, 35), (20, 22)])
def test_two_dots_swapped_on_a_straight_line_are_seen(pair):
    line, swapped = GRID - 5, GRID - 5
    swapped[list(pair)] = line[list(pair[::-1])]
    found = ex.Observers(0.05).change(GRID, [line, line], [line, swapped]).probability
    assert (found[0] < 0.05).all() and (found[1] > 0.95).all()
