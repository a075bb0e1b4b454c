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
        belief = jc.infer(TREES, X, y, criterion="bic")
        return belief, belief.predict(np.array([7.5, 33.0]))

    y = np.where(X == 4, np.nan, Y)
    beliefs, predicted = jax.jit(jax.vmap(run))(y)
    best = jc.search(X, y, TREES, criterion="bic", center=False)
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

    first = jc.infer(TREES, X, seen(0))
    np.testing.assert_allclose(first.weights, 1 / 3)
    last, ahead = jax.lax.scan(trial, first, jnp.arange(1.0, 31))
    assert abs(ahead.mean[1, 0] - Y[2, 2]) < 3 * np.sqrt(ahead.variance[1, 0])
    assert last.weights[2] > 0.99
    assert last.params[2].factors[1]["period"] == pytest.approx(5.5, rel=0.02)
    expected = jc.search(X, Y[2], TREES, center=False).log_evidence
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


def test_gradients_of_the_evidence_the_weights_and_the_prediction_in_the_prior():
    @differentiated
    def found(p):
        stated = {
            "RBF.lengthscale": ("lognormal", p["median"], p["sd"]),
            "offset": ("normal", p["mean"], 10),
        }
        belief = jc.infer([LIN, RBF], X, Y[0], prior=jc.Prior(stated, trees={LIN: p["odds"]}))
        return jnp.hstack(
            [jnp.log(belief.weights), belief.log_evidence, belief.predict([40.0]).mean]
        )

    _, exact, differences = found({"median": 9.0, "sd": 0.6, "mean": 4.0, "odds": 0.2})
    np.testing.assert_allclose(exact, differences, rtol=1e-3, atol=1e-5)
    assert abs(exact).max(1).min() > 5e-3
    assert exact[3, 0] - exact[3, 1] == pytest.approx(1 / 0.2)


def test_gradients_of_the_evidence_in_y_and_in_a_bound_are_those_of_an_integral():
    x, y = X[:12], Y[1, 8:20] * 2

    def drawn(y, most):
        stated = {"RBF.lengthscale": 3.0, "noise_variance": 0.16, "variance": (0.1, most)}
        return jc.infer(RBF, x, y, prior=jc.Prior(stated, scale=1.0)).log_evidence[0]

    def integral(y, most):
        logs = jnp.log(0.1) + (np.arange(400) + 0.5) / 400 * jnp.log(most / 0.1)
        params = jax.vmap(lambda v: jc.Params(v[None], ({"lengthscale": 3.0},), 0.16))(
            jnp.exp(logs)
        )
        each = jax.vmap(lambda own: jc.log_marginal_likelihood(RBF, own, x, y))(params)
        return jax.nn.logsumexp(each + jax.nn.log_softmax(-0.5 * ((logs + 1) / 1.8) ** 2))

    both = [jax.jit(jax.value_and_grad(f, (0, 1))) for f in (drawn, integral)]
    for most in 5.0, 0.6:
        found, expected = (jax.device_get(f(y, most)) for f in both)
        assert found[0] == pytest.approx(expected[0], abs=0.05)
        np.testing.assert_allclose(found[1][0], expected[1][0], rtol=0.02, atol=0.03)
        assert most * found[1][1] == pytest.approx(most * expected[1][1], rel=0.2, abs=0.03)


def test_float32_stays_float32():
    def run(x, y):
        belief = jc.infer(TREES, x, y, criterion="evidence").update(x, y)
        return belief, belief.predict(x)

    shapes = jax.eval_shape(run, np.float32(X), np.float32(Y[0]))
    assert {leaf.dtype.name for leaf in jax.tree.leaves(shapes)} == {"float32", "int32"}


def test_inside_shard_map():
    def run(y):
        return jc.infer([RBF], X, y).log_evidence

    mesh, rows = jax.make_mesh((1,), ("rows",), (jax.sharding.AxisType.Auto,)), jax.P("rows")
    found = jax.jit(jax.shard_map(jax.vmap(run), mesh=mesh, in_specs=rows, out_specs=rows))(Y)
    np.testing.assert_allclose(found, jc.search(X, Y, RBF, center=False).log_evidence, atol=0.1)
