"""`learn`, against sums over grids, and under the transformations that simulations use."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import quadrature
from scipy import special

import jaxcomp as jc
from jaxcomp import LIN, PER, RBF

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("x64")]

RNG = np.random.default_rng(0)
X = RNG.uniform(0, 10, 14)
Y = np.sin(2 * np.pi * X / 4) + 0.2 * RNG.normal(size=14)
STATED = {"variance": 1.0, "PER.lengthscale": 1.0, "noise_variance": 0.05}
PINS = {"span": (0, 10), "scale": 1.0}


def prior_of(period=4.5, length=1.5, odds=2.0):
    shapes = {"period": ("lognormal", period, 0.3), "RBF.lengthscale": ("lognormal", length, 0.5)}
    return jc.Prior(STATED | shapes, trees={"PER": odds}, **PINS)


def learner(x, y, prior=None):
    return jc.learn([RBF, PER], x, y, prior=prior or prior_of())


def test_every_trial_has_the_weights_prediction_and_density_of_the_true_posterior():
    scores, seen = np.linspace(-5, 5, 801), learner(X, Y)
    grids = [
        (np.array([kernel(X, value) + 0.05 * np.eye(14) for value in values]), log_priors)
        for kernel, (values, log_priors) in (
            (quadrature.rbf, quadrature.lognormal(1.5, 0.5, scores)),
            (quadrature.per, quadrature.lognormal(4.5, 0.3, scores)),
        )
    ]
    for t in range(14):
        each = [quadrature.next_point(m[:, : t + 1, : t + 1], p, Y[:t]) for m, p in grids]
        evidence, means, variances = np.transpose(each)
        weights = special.softmax(evidence + np.log([1, 2]))
        mean = weights @ means
        variance = weights @ (variances + (means - mean) ** 2)
        np.testing.assert_allclose(seen.weights[t], weights, atol=0.05)
        assert seen.mean[t] == pytest.approx(mean, abs=0.1 * variance**0.5)
        np.testing.assert_allclose(seen.each_log_evidence[t], evidence, atol=0.3)
        assert np.all(abs(seen.each_mean[t] - means) < 0.15 * variances**0.5)
        assert seen.variance[t] == pytest.approx(variance, rel=0.15)
    whole = special.logsumexp([quadrature.evidence(*grid, Y) for grid in grids], b=[1 / 3, 2 / 3])
    assert seen.log_density.sum() == pytest.approx(whole, abs=0.25)


def test_no_trial_depends_on_a_later_one():
    seen = learner(X, Y)
    other = learner(np.r_[X[:9], X[9:][::-1]], np.r_[Y[:8], 5 - Y[8:]])
    for name in ("mean", "variance", "weights"):
        np.testing.assert_allclose(getattr(other, name)[:9], getattr(seen, name)[:9], rtol=1e-9)
    assert abs(other.mean[9:] - seen.mean[9:]).min() > 1e-3


def test_a_trial_with_no_feedback_is_predicted_and_teaches_nothing():
    seen, blind = learner(X, Y), learner(X, np.where(np.arange(14) < 6, Y, np.nan))
    np.testing.assert_allclose(blind.mean[:7], seen.mean[:7], atol=1e-6)
    np.testing.assert_allclose(blind.variance[:7], seen.variance[:7], atol=1e-6)
    np.testing.assert_allclose(blind.weights[6:], np.tile(seen.weights[6], (8, 1)), atol=0.05)
    assert not blind.log_density[6:].any()


@pytest.mark.parametrize("bad", [(X[5], np.inf), (X[5], 1e200), (np.nan, Y[5])])
def test_a_point_that_cannot_be_used_spoils_only_what_follows(bad):
    seen = learner(X, Y)
    spoilt = learner(*(np.r_[a[:5], own, a[6:]] for a, own in zip((X, Y), bad, strict=True)))
    for found, expected in zip(spoilt, seen, strict=True):
        np.testing.assert_allclose(found[:5], expected[:5], rtol=1e-9)
        assert np.isnan(found[6:]).all()


@pytest.mark.parametrize("gap", [False, True])
def test_learners_who_share_x_learn_what_each_would_alone(gap):
    y = np.array([Y, -Y, Y[::-1]])
    y[1, 4] = np.nan if gap else y[1, 4]
    together = jax.vmap(partial(learner, X))(y)
    alone = jax.tree.map(lambda *parts: np.stack(parts), *(learner(X, own) for own in y))
    for found, expected in zip(together, alone, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-9)


def test_each_learner_may_have_a_prior_of_its_own_and_it_can_be_learned():
    def score(numbers):
        seen = learner(X, Y, prior_of(*numbers))
        return seen.log_density.sum() + seen.mean[-1]

    point, steps = np.array([4.4, 1.4, 2.0]), 1e-6 * np.eye(3)
    both = jax.jit(jax.vmap(jax.value_and_grad(score)))
    values, slopes = both(jnp.vstack([point, point + steps, point - steps]))
    np.testing.assert_allclose(slopes[0], (values[1:4] - values[4:]) / 2e-6, rtol=1e-4, atol=1e-6)
    assert abs(slopes[0]).min() > 1e-4


def test_with_nothing_to_infer_it_is_the_likelihood_with_its_gradient():
    prior = jc.Prior(STATED | {"period": 4.0}, **PINS)
    params = jc.Params([1.0], ({"period": 4.0, "lengthscale": 1.0},), 0.05)
    options = {"y_error": np.linspace(0, 0.3, 14), "mean": lambda x: 0.1 * x}

    def learned(x, y):
        return jc.learn(PER, x, y, prior=prior, **options).log_density.sum()

    exact = partial(jc.log_marginal_likelihood, PER, params, **options)
    found, expected = (jax.value_and_grad(f, (0, 1))(X, Y) for f in (learned, exact))
    np.testing.assert_allclose(*(np.hstack(jax.tree.leaves(a)) for a in (found, expected)), 1e-5)


def test_a_prior_that_follows_the_points_is_that_of_infer_at_each_trial():
    seen = jc.learn([LIN, RBF], X[:6], Y[:6])
    belief = jc.infer([LIN, RBF], X[:6], np.r_[Y[:5], np.nan])
    np.testing.assert_allclose(seen.weights[::5], [[0.5, 0.5], belief.weights], atol=1e-6)
    assert seen.mean[5] == pytest.approx(float(belief.predict(X[5:6]).mean[0]))
    np.testing.assert_allclose(
        seen.each_log_evidence[::5], [[0, 0], belief.log_evidence], atol=1e-6
    )
    np.testing.assert_allclose(np.sum(seen.weights * seen.each_mean, 1), seen.mean, atol=1e-9)
    assert np.isfinite(seen.log_density).all()


def test_float32_stays_float32_and_agrees():
    single = learner(np.float32(X), np.float32(Y))
    assert {part.dtype for part in single} == {np.dtype("float32")}
    np.testing.assert_allclose(single.weights, learner(X, Y).weights, atol=0.05)
