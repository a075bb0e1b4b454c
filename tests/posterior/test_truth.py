"""The evidence and the predictions of `search` and `infer`, against sums over grids."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import quadrature
from scipy import special, stats

import jaxcomp as jc
from jaxcomp import LIN, PER, RBF

pytestmark = pytest.mark.usefixtures("x64")

FIXED = {"variance": 1.0, "PER.lengthscale": 1.0, "noise_variance": 0.05}
FINE = np.linspace(-5, 5, 2001)
X = np.sort(np.random.default_rng(0).uniform(0, 40, 8))
Y = np.sqrt(2) * np.sin(2 * np.pi * X / 12)


def of_period(x, median, sd=0.3):
    periods, log_priors = quadrature.lognormal(median, sd, FINE)
    return [quadrature.per(x, p) + 0.05 * np.eye(len(x)) for p in periods], log_priors


def test_a_stated_prior_reaches_past_the_span_of_the_points():
    x = np.arange(16.0)
    y = np.sqrt(2) * np.sin(2 * np.pi * x / 12)
    prior = jc.Prior(FIXED | {"period": "lognormal(8, 0.3)"})
    found = jc.search(x, y, PER, prior=prior, center=False)
    assert found.best.params.factors[0]["period"] == pytest.approx(12, rel=0.02)
    assert found.log_evidence[0] == pytest.approx(quadrature.evidence(*of_period(x, 8), y), abs=0.1)
    assert found.effective_draws[0] > 100


@pytest.mark.slow
def test_the_evidence_and_its_derivatives_follow_a_prior_that_moves():
    def evidence(median):
        prior = jc.Prior(FIXED | {"period": ("lognormal", median, 0.3)})
        return jc.infer(PER, X, Y, prior=prior).log_evidence[0]

    medians = 8 * 1.01 ** np.arange(-20, 21)
    expected = [quadrature.next_point(*of_period(np.r_[X, 0], m), Y)[0] for m in medians]
    np.testing.assert_allclose(jax.jit(jax.vmap(evidence))(medians), expected, atol=0.2)
    below, here, above = expected[19:22]
    bend = jax.jit(jax.hessian(lambda log: evidence(jnp.exp(log))))(np.log(8))
    assert bend == pytest.approx((below - 2 * here + above) / np.log(1.01) ** 2, rel=0.15)


@pytest.mark.slow
def test_a_belief_has_the_predictions_and_densities_of_the_whole_posterior():
    prior = jc.Prior(FIXED | {"period": "lognormal(13, 0.1)"})
    belief, new = jc.infer(PER, X, Y + 5, prior=prior, mean=5.0), np.array([45.0, 47.0])
    found, results = belief.predict(new), jc.search(X, Y, PER, prior=prior, center=False)
    for i, place in enumerate(new):
        _, mean, variance = quadrature.next_point(*of_period(np.r_[X, place], 13, 0.1), Y)
        for own, level in (found, 5), (results.predict(new), 0):
            assert own.mean[i] == pytest.approx(mean + level, abs=0.1 * variance**0.5)
            assert own.variance[i] == pytest.approx(variance, rel=0.2)
    heights, before = np.sqrt(2) * np.sin(2 * np.pi * new / 12), of_period(X, 13, 0.1)
    joint = quadrature.evidence(*of_period(np.r_[X, new], 13, 0.1), np.r_[Y, heights])
    expected = joint - quadrature.evidence(*before, Y)
    assert belief.log_density(new, heights + 5, joint=True) == pytest.approx(expected, abs=0.15)
    lone = [heights[0] + 5, np.nan]
    assert belief.log_density(new, lone).sum() == pytest.approx(
        float(belief.log_density(new, lone, joint=True))
    )
    covariance = belief.covariance(new)
    np.testing.assert_allclose(np.diag(covariance), found.function_variance, rtol=1e-6)
    paths = belief.sample(jax.random.key(0), new, 4000)
    np.testing.assert_allclose(paths.mean(0), found.mean, atol=0.07 * covariance.max() ** 0.5)
    np.testing.assert_allclose(np.cov(paths.T), covariance, atol=0.15 * covariance.max())


@pytest.mark.parametrize("apart", [0.0, 1.0])
def test_equal_parts_count_once_if_they_look_alike_and_twice_if_not(apart):
    x = np.linspace(0, 30, 30)
    y = apart * (np.sin(2.1 * x) + np.sin(0.8 * x)) + 0.1 * np.cos(x)
    stated = {"variance": 0.5, "bandwidth": 1e-5, "noise_variance": 0.05 if apart else 30.0}
    prior = jc.Prior(stated | {"frequency": (0.05, 0.45)})
    gaps, rates = x[:, None] - x, np.linspace(0.05, 0.45, 161)
    waves = (
        0.5 * np.exp(-2e-5 * np.pi**2 * gaps**2) * np.cos(2 * np.pi * gaps * rates[:, None, None])
    )
    each = [
        quadrature.next_point(
            np.pad(waves + wave + stated["noise_variance"] * np.eye(30), [(0, 0), (0, 1), (0, 1)]),
            np.full(161, -2 * np.log(161)),
            y,
        )[0]
        for wave in waves
    ]
    found = jc.search(x, y, jc.SM(2), prior=prior, center=False).log_evidence[0]
    assert found == pytest.approx(special.logsumexp(each), abs=0.35)


@pytest.mark.slow
def test_the_default_prior_is_unsure_after_a_point_or_two():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, (300, 11))
    matrices = [quadrature.rbf(own, 2) + 0.05 * np.eye(11) for own in x]
    y = (np.linalg.cholesky(matrices) @ rng.normal(size=(300, 11, 1)))[..., 0]
    ahead = jax.jit(jax.vmap(lambda x, y: jc.infer([LIN, RBF], x[:10], y).predict(x[10:])))
    for n in (1, 3, 10):
        mean, _, variance = ahead(x, np.where(np.arange(10) < n, y[:, :10], np.nan))
        assert np.mean(abs(y[:, 10:] - mean) < stats.norm.ppf(0.975) * variance**0.5) > 0.91


def test_a_prior_draws_what_its_density_says():
    prior = jc.Prior({"period": "lognormal(3, 0.4)", "variance": (0.5, 2)}, span=(0, 10), scale=1.5)
    draws = jax.vmap(lambda key: prior.sample(key, PER))(jax.random.split(jax.random.key(0), 2000))
    assert stats.kstest(draws.factors[0]["period"], stats.lognorm(0.4, scale=3).cdf).pvalue > 0.01
    assert 0.5 <= draws.variances.min() < 0.55 and 1.9 < draws.variances.max() <= 2
    noise = stats.lognorm(2, scale=1.5**2 * np.exp(-3))
    assert stats.kstest(draws.noise_variance, noise.cdf).pvalue > 0.01

    def density(period, noise_variance, variance=1.0):
        factors = ({"period": period, "lengthscale": 1.0},)
        return prior.log_density(PER, jc.Params([variance], factors, noise_variance))

    expected = stats.lognorm(0.4, scale=3).logpdf([2, 5]) + noise.logpdf([0.1, 0.7])
    assert density(2.0, 0.1) - density(5.0, 0.7) == pytest.approx(expected[0] - expected[1])
    assert density(2.0, 0.1, variance=3.0) == -np.inf
    whole = jc.Prior({"variance": 1.0, "RBF.lengthscale": 2.0}, span=(0, 10), scale=1.5)
    alone = whole.log_density(RBF, jc.Params([1.0], ({"lengthscale": 2.0},), 0.1))
    assert alone == pytest.approx(noise.logpdf(0.1), abs=1e-4)


def test_a_prior_that_cannot_be_used_is_refused():
    with pytest.raises(ValueError, match="range of x and the size of y"):
        jc.Prior().sample(jax.random.key(0), RBF)
    for call in jc.infer, jc.learn, lambda trees, x, y, prior: jc.search(x, y, trees, prior=prior):
        with pytest.raises(ValueError, match=r"LIN\+PER, which is no candidate"):
            call([LIN, RBF], X, Y, prior=jc.Prior(trees={"LIN+PER": 4}))
