"""`infer` inside jit, vmap and scan, and gradients through fits against finite differences."""

import jax
import jax.numpy as jnp
import numpy as np
import oracle
import pytest
from scipy.special import softmax

import jaxcomp as jc
from jaxcomp import LIN, PER, RBF

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("x64")]

TREES, X = (LIN, RBF, LIN + PER), np.arange(30.0)
NOISE = 0.2 * np.random.default_rng(0).normal(size=(3, 30))
Y = NOISE + np.array([0.1 * X - 1, np.sin(X**2 / 90), 0.05 * X + np.sin(2 * np.pi * X / 5.5)])


def test_a_batch_under_vmap_has_the_optima_of_search_and_the_predictions_of_numpy():
    def run(y):
        belief = jc.infer(TREES, X, y)
        return belief, belief.predict(np.array([7.5, 33.0]))

    y = np.where(X == 4, np.nan, Y)
    beliefs, predicted = jax.jit(jax.vmap(run))(y)
    best = jc.search(X, y, TREES, center=False)
    assert beliefs.weights.argmax(1).tolist() == [0, 1, 2]
    assert np.mean(beliefs.log_likelihood > best.log_likelihood - 0.5) > 0.85
    counts = np.array([tree.n_params for tree in TREES])
    np.testing.assert_allclose(
        beliefs.weights, softmax(beliefs.log_likelihood - counts * np.log(29) / 2, 1)
    )
    one = jax.tree.map(lambda a: a[2], beliefs)
    fits = [oracle.as_json(*pair) for pair in zip(TREES, one.params, strict=True)]
    expected = [oracle.log_likelihood(fit, X, y[2]) for fit in fits]
    np.testing.assert_allclose(one.log_likelihood, expected, atol=1e-5)
    means = np.array([oracle.posterior(fit, X, y[2], [7.5, 33.0])[0] for fit in fits])
    np.testing.assert_allclose(predicted.mean[2], one.weights @ means, atol=1e-6)


def test_a_learner_in_a_scan_is_unsure_at_first_and_finds_a_cycle_that_shows_late():
    def seen(count):
        return jnp.where(count > X, Y[2], jnp.nan)

    def trial(belief, count):
        belief = belief.update(X, seen(count))
        return belief, belief.predict(count[None])

    first = jc.infer(TREES, X, seen(0), criterion="evidence")
    np.testing.assert_allclose(first.weights, 1 / 3)
    last, ahead = jax.lax.scan(trial, first, jnp.arange(1.0, 31))
    assert abs(ahead.mean[1, 0] - Y[2, 2]) < 3 * np.sqrt(ahead.variance[1, 0])
    assert last.weights[2] > 0.99
    assert last.params[2].factors[1]["period"] == pytest.approx(5.5, rel=0.02)
    expected = jc.search(X, Y[2], TREES, criterion="evidence", center=False).log_evidence
    np.testing.assert_allclose(last.log_evidence[::2], expected[::2], atol=0.3)


def along(function, y, h=1e-4):
    """The derivative in one direction, by autodiff and by finite differences."""
    direction = np.random.default_rng(1).normal(size=y.shape)
    jacobian = jax.jit(jax.jacrev(function))(y)
    return jacobian @ direction, (function(y + h * direction) - function(y - h * direction)) / (
        2 * h
    )


@pytest.mark.parametrize("tree", [RBF, RBF(lengthscale=(5, 50))], ids=["free", "at a bound"])
def test_gradients_through_a_fit(tree):
    def found(data):
        params, likelihood, _ = jc.fit(tree, data[:30], data[30:], steps=60, n_starts=2)
        mean = jc.posterior(tree, params, data[:30], data[30:], [12.3]).mean
        return jnp.hstack([*jax.tree.leaves(params), likelihood, mean])

    data = np.hstack([X + NOISE[0], np.sin(X / 2) + NOISE[1]])
    assert (abs(found(data)[1] - 5) < 1e-9) == (tree != RBF)
    np.testing.assert_allclose(*along(found, data), rtol=0.01, atol=1e-4)


def test_gradients_of_the_evidence_and_the_prediction():
    def found(y):
        belief = jc.infer([LIN, RBF], X, y, criterion="evidence")
        return jnp.hstack([belief.log_evidence, belief.predict([12.3]).mean])

    np.testing.assert_allclose(*along(found, Y[1], h=1e-3), rtol=0.02, atol=1e-3)


def test_float32_stays_float32():
    def run(x, y):
        belief = jc.infer(TREES, x, y, criterion="evidence").update(x, y)
        return belief, belief.predict(x)

    shapes = jax.eval_shape(run, np.float32(X), np.float32(Y[0]))
    assert {leaf.dtype for leaf in jax.tree.leaves(shapes)} == {np.dtype("float32")}
