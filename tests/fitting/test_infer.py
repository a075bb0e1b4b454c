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
    assert np.allclose(beliefs.log_likelihood, best.log_likelihood, rtol=0, atol=1e-5)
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


def differentiated(function):
    """At a point: the value, and its slopes along each part by autodiff and by differences."""
    both = jax.jit(jax.jacrev(lambda point: (function(point),) * 2, has_aux=True))

    def at(point, h=1e-4):
        (jacobians, value), rng, slopes = both(point), np.random.default_rng(1), []
        for name, part in point.items():
            step = rng.normal(size=np.shape(part)) if np.ndim(part) else 1.0
            ahead, behind = (both(point | {name: part + s * step})[1] for s in (h, -h))
            slopes.append([np.dot(jacobians[name], step), (ahead - behind) / (2 * h)])
        return value, *np.swapaxes(slopes, 0, 1)

    return at


def test_gradients_through_a_fit_in_the_data_and_the_prior():
    @differentiated
    def found(p):
        noise = ("lognormal", p["median"], p["sd"])
        prior = jc.Prior({"RBF.lengthscale": (p["low"], 50), "noise_variance": noise})
        params, likelihood, _ = jc.fit(RBF, p["x"], p["y"], steps=60, n_starts=2, prior=prior)
        mean = jc.posterior(RBF, params, p["x"], p["y"], [12.3]).mean
        return jnp.hstack([*jax.tree.leaves(params), likelihood, mean])

    point = {"x": X + NOISE[0], "y": np.sin(X / 2) + NOISE[1], "median": 0.2, "sd": 0.5}
    for low, bound in (0.5, False), (5.0, True):
        value, exact, differences = found(point | {"low": low})
        assert (abs(value[1] - low) < 1e-9) == bound
        np.testing.assert_allclose(exact, differences, rtol=0.01, atol=1e-4)
        # The lengthscale follows a bound that holds it, and the prior moves the noise either way.
        assert exact[-1, 1] == pytest.approx(float(bound)) and abs(exact[2:4, 2]).min() > 1e-3


def test_gradients_of_the_evidence_the_weights_and_the_prediction():
    @differentiated
    def found(p):
        stated = {
            "RBF.lengthscale": ("lognormal", p["median"], p["sd"]),
            "variance": (None, p["most"]),
        }
        stated["offset"] = ("normal", p["mean"], 10)
        prior = jc.Prior(stated, trees={LIN: p["odds"]})
        belief = jc.infer([LIN, RBF], X, p["y"], criterion="evidence", prior=prior)
        own = belief.params[1].variances, jnp.log(belief.weights)
        return jnp.hstack([*own, belief.log_evidence, belief.predict([12.3]).mean])

    point = {"y": Y[0], "median": 9.0, "sd": 0.6, "mean": 4.0, "odds": 0.2}
    for most, bound in (5.0, False), (0.2, True):
        value, exact, differences = found(point | {"most": most})
        assert (abs(value[0] - most) < 1e-9) == bound
        np.testing.assert_allclose(exact, differences, rtol=0.02, atol=2e-3)
        assert abs(exact).max(1).min() > 5e-3
        assert exact[4, 1] - exact[4, 2] == pytest.approx(1 / 0.2)


def test_float32_stays_float32():
    def run(x, y):
        belief = jc.infer(TREES, x, y, criterion="evidence").update(x, y)
        return belief, belief.predict(x)

    shapes = jax.eval_shape(run, np.float32(X), np.float32(Y[0]))
    assert {leaf.dtype for leaf in jax.tree.leaves(shapes)} == {np.dtype("float32")}


def test_inside_shard_map():
    def run(y):
        return jc.infer([RBF], X, y).log_likelihood

    mesh, rows = jax.make_mesh((1,), ("rows",), (jax.sharding.AxisType.Auto,)), jax.P("rows")
    found = jax.jit(jax.shard_map(jax.vmap(run), mesh=mesh, in_specs=rows, out_specs=rows))(Y)
    np.testing.assert_allclose(found, jc.search(X, Y, RBF, center=False).log_likelihood, atol=1e-5)
