"""Base kernels that are added from outside the package."""

import jax.numpy as jnp
import numpy as np
import oracle
import pytest

import jaxcomp as jc
from jaxcomp import LIN, RBF
from jaxcomp._grammar.trees import KINDS

pytestmark = pytest.mark.slow

FORMULAS = {
    "COS": lambda xp, a, b, period: xp.cos(2 * xp.pi * (a - b) / period),
    "WALK": lambda xp, a, b: xp.minimum(a, b),
    "ROOT": lambda xp, a, b: xp.sqrt((a - 1000) * (b - 1000)),
}
X = 500 + 0.5 * np.arange(64)
NOISE = 0.1 * np.random.default_rng(0).normal(size=64)


@pytest.fixture(autouse=True)
def registry():
    """Leave no name behind for other tests."""
    before = dict(KINDS)
    yield
    KINDS.clear()
    KINDS.update(before)


@pytest.fixture
def define(monkeypatch):
    def both(name, *roles, **traits):
        formula = FORMULAS[name]
        monkeypatch.setitem(oracle.FORMULAS, name, lambda a, b, **p: formula(np, a, b, **p))
        return jc.define_kernel(name, lambda a, b, **p: formula(jnp, a, b, **p), *roles, **traits)

    return both


def test_a_stationary_kernel_is_composed_parsed_and_fitted(define):
    cos = define("COS", {"period": "period"}, stationary=True, description="a pure wave")
    assert jc.parse("cos + lin") == LIN + cos
    assert (LIN + cos).describe() == "a linear trend, plus a pure wave"
    y = 0.1 * X + np.sin(2 * np.pi * X / 4.3) + NOISE
    result = jc.search(X, y, [cos, "LIN+COS"], criterion="bic")
    assert result.best.kernel == LIN + cos
    assert oracle.periods(result.best) == [pytest.approx(4.3, rel=0.01)]
    oracle.assert_likelihoods(result, X, y)
    mean, _ = oracle.posterior(result.best.to_dict(), X, y - result.mean, [540.0])
    np.testing.assert_allclose(result.predict([540.0]).mean, mean + result.mean)
    traced = jc.fit(LIN + cos, X, y - y.mean())
    assert traced.log_likelihood == pytest.approx(result.best.log_likelihood, abs=0.5)


def test_any_other_kernel_sees_x_in_the_datas_units(define):
    walk = define("WALK")
    y = np.cumsum(10 * NOISE)
    for x in (X, 1.7e9 + 86400 * X, 1e-3 * X):
        result = jc.search(x, y, walk)
        oracle.assert_likelihoods(result, x, y)
        assert result.best.params.variances[0] * (x[1] - x[0]) == pytest.approx(1, rel=0.4)


def test_a_fit_that_fails_harms_no_other(define):
    root = define("ROOT")  # Its square root is NaN where points lie on both sides of 1000.
    xs, y = np.array([X + 490, X + 600]), np.sin(X) + NOISE
    result = jc.search(xs, [y, y], [root, RBF + root, RBF])
    assert (result.status == jc.Status.FAILED).tolist() == [[True, True, False], [False] * 3]
    assert result.weights[0].tolist() == [0, 0, 1] and np.isfinite(result.predict(xs)).all()
    assert result[0].to_dict()["candidates"][-1]["log_likelihood"] is None
    oracle.assert_likelihoods(result[1], xs[1], y)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("rbf", jnp.minimum), "built in"),
        (("my kernel", jnp.minimum), "letters, digits"),
        (("K", lambda a, b, p: a * b, {"p": "size"}), "Choose from"),
        (("K", lambda a, b, kind: a * b, {"kind": "shape"}), "Rename"),
        (("K", lambda a, b: a * b, {"p": "shape"}), r"covariance\(x1, x2, p\)"),
        (("K", lambda a, b: np.exp(a - b)), "jax.numpy"),
        (("K", lambda a, b: jnp.sum(a * b)), "elementwise"),
    ],
)
def test_a_faulty_definition_is_refused_at_once(arguments, message):
    with pytest.raises(ValueError, match=message):
        jc.define_kernel(*arguments)
    assert "K" not in KINDS
