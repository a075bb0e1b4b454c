"""The likelihood's solvers against each other, plain NumPy, scikit-learn and tinygp."""

from functools import partial

import jax
import numpy as np
import oracle
import pytest

import jaxcomp as jc
from jaxcomp._kernels.params import index_of

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("x64")]

N = 71  # Odd, and long enough for the dense core to split its matrices twice.
GRID = np.linspace(0, 7, N)
UNEVEN = np.sort(np.random.default_rng(0).uniform(0, 7, N))


def draw(x, seed=0):
    return 0.2 * x + np.sin(4 * x) + 0.2 * np.random.default_rng(seed).normal(size=len(x))


def random_params(tree, lanes):
    values = np.random.default_rng(1).uniform(0.4, 1.5, (lanes, tree.n_params))
    values[:, 0] /= 20
    return index_of(tree, 1).unflatten(values)


def lane(params, index):
    return jax.tree.map(lambda a: a[index], params)


@pytest.mark.parametrize(
    ("text", "x", "missing"),
    [
        ("LIN+RBF*PER", GRID, []),
        ("SM(2)", GRID, [3, 40]),
        ("PER+LIN*RBF+LIN*WN", GRID, [0, 70]),
        ("LIN*RBF*PER", UNEVEN, [5]),
    ],
    ids=["toeplitz", "toeplitz-with-gaps", "lattice", "pairwise"],
)
def test_value_and_gradient_under_vmap(text, x, missing):
    tree, y = jc.parse(text), np.stack([draw(x, seed) for seed in range(3)])
    y[1, missing] = np.nan
    params = random_params(tree, 3)

    def both(core):
        def value(p, v):
            return jc.log_marginal_likelihood(tree, p, x, v, core=core)

        return jax.jit(jax.vmap(jax.value_and_grad(value, (0, 1))))(params, y)

    values, gradient = both("auto")
    for i in range(3):
        expected = oracle.log_likelihood(oracle.as_json(tree, lane(params, i)), x, y[i])
        np.testing.assert_allclose(values[i], expected, rtol=1e-9)
    close = partial(np.testing.assert_allclose, rtol=1e-7, atol=1e-7)
    jax.tree.map(close, gradient, both("reference")[1])


@pytest.mark.parametrize("core", ["auto", "dense"])
def test_agrees_with_scikit_learn_and_tinygp(core):
    tinygp = pytest.importorskip("tinygp")
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    y = draw(GRID)
    factors = ({"lengthscale": 3.0}, {"period": 1.6, "lengthscale": 0.9})

    def ours(params):
        return jc.log_marginal_likelihood(jc.RBF * jc.PER, params, GRID, y, core=core)

    evaluate = jax.jit(jax.value_and_grad(ours))
    value, slope = evaluate(jc.Params(np.array([1.3]), factors, 0.05))
    kernel = 1.3 * kernels.RBF(3.0) * kernels.ExpSineSquared(0.9, 1.6) + kernels.WhiteKernel(0.05)
    peer = GaussianProcessRegressor(kernel, alpha=0, optimizer=None).fit(GRID[:, None], y)
    expected, in_logs = peer.log_marginal_likelihood(kernel.theta, eval_gradient=True)
    smooth, cycle = slope.factors
    slopes = [slope.variances[0], smooth["lengthscale"], cycle["lengthscale"], cycle["period"]]
    np.testing.assert_allclose(value, expected, rtol=1e-10)
    np.testing.assert_allclose([*slopes, slope.noise_variance], in_logs / np.exp(kernel.theta))
    other = tinygp.kernels.ExpSquared(3.0) * tinygp.kernels.ExpSineSquared(1.6, gamma=2 / 0.9**2)
    process = tinygp.GaussianProcess(1.3 * other, GRID, diag=0.05)
    np.testing.assert_allclose(value, process.log_probability(y), rtol=1e-10)

    # At the noise floor the condition number is 1e10, and the recursion has to hold there too.
    floor = jc.Params(np.array([1.3]), factors, 1e-8)
    expected = oracle.log_likelihood(oracle.as_json(jc.RBF * jc.PER, floor), GRID, y)
    np.testing.assert_allclose(evaluate(floor)[0], expected, rtol=1e-5)


def test_a_bad_new_point_spoils_no_other_and_half_precision_is_widened():
    params, x = jc.Params([1.0], ({"lengthscale": 1.0},), 0.25), np.float32([0, 1])
    beside, alone = (jc.posterior(jc.RBF, params, x, x, new) for new in ([np.nan, 0.5], [0.5]))
    assert beside.variance[1] == pytest.approx(float(alone.variance[0]))
    values = [jc.log_marginal_likelihood(jc.RBF, params, a, a) for a in (x, np.float16(x))]
    assert values[0] == values[1]
    with pytest.raises(ValueError, match="x is empty"):
        jc.log_marginal_likelihood(jc.RBF, params, [], [])
