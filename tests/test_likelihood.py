"""The likelihood cores against each other, plain NumPy, scikit-learn and tinygp."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import oracle
import pytest

import jaxcomp as jc
from jaxcomp._fitting import chunks, coordinates, descent, layout, objective
from jaxcomp._fitting.model import Model
from jaxcomp._fitting.objective import Route
from jaxcomp._numerics import sin_cos_pi
from jaxcomp._params import entries, unflatten

pytestmark = pytest.mark.usefixtures("x64")

N = 71  # Odd, and long enough for the dense core to split its matrices twice.
GRID = np.linspace(0, 7, N)
UNEVEN = np.sort(np.random.default_rng(0).uniform(0, 7, N))


def draw(x, seed=0):
    return 0.2 * x + np.sin(4 * x) + 0.2 * np.random.default_rng(seed).normal(size=len(x))


def random_params(tree, lanes):
    values = np.random.default_rng(1).uniform(0.4, 1.5, (lanes, len(entries(tree, 1))))
    values[:, 0] /= 20
    return unflatten(tree, values, 1)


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


def lane_of(tree, x, y):
    """A lane as the search makes it, at a random θ."""
    data = chunks.Data(x[None, :, None], y[None])
    (shape,) = chunks.survey(data)
    chunk = chunks.prepare(data, shape, True, "float64", False)
    series = jax.tree.map(lambda a: jnp.asarray(a[0]), chunk.table)
    places = layout.enclosing([tree], 1)
    model = Model(places, places.unpack(layout.pack(places, tree)), series)
    theta = np.random.default_rng(2).uniform(-1, 0, places.parameters)
    roles = np.array([entry.role for entry in entries(tree, 1)])
    theta[0], theta[roles == "period"] = -3, 4.5
    # These make a leaf exactly 0 somewhere: a line at the middle point, a wave at every other lag.
    theta[roles == "offset"], theta[roles == "frequency"] = 0, (N - 1) / 4
    limits = descent.lane_limits(series, np.array(coordinates.codes(tree, 1)), theta)
    return chunk, model, limits, theta


@pytest.mark.parametrize(
    ("core", "text"),
    [
        ("toeplitz", "LIN+RBF*PER"),
        ("grid", "SM(1)*AFTER+LIN*RQ+LIN*WN"),
        ("gaps", "PER+LIN*RBF"),
        ("pairwise", "PER+LIN*RBF"),
    ],
)
def test_the_optimiser_sees_the_true_gradient_and_curvature(core, text):
    tree = jc.parse(text)
    x = {"gaps": np.delete(GRID, [4, 5, 30]), "pairwise": UNEVEN}.get(core, GRID)
    chunk, model, limits, theta = lane_of(tree, x, draw(x))
    assert bool(chunk.shape.cells > chunk.shape.n) == (core == "gaps")
    route = Route(core, chunk.shape.cells)
    found = jax.jit(partial(objective.derivatives, model, route, limits))(theta)
    scored = jax.jit(partial(objective.value, model, route, limits))(theta)

    points, y = (np.asarray(a)[: len(x)] for a in (model.series.x, model.series.y))
    unit = coordinates.Frame(np.zeros(1), np.ones(1))

    def fit(theta):
        values = coordinates.to_values(tree, theta, unit, 1.0)
        return oracle.as_json(tree, unflatten(tree, values, 1))

    def matrix(theta):
        return oracle.signal(fit(theta), points, points) + np.diag(oracle.noise(fit(theta), points))

    here = np.asarray(found.theta)
    expected = oracle.log_likelihood(fit(here), points, y)
    np.testing.assert_allclose([found.log_likelihood, scored.log_likelihood], expected, rtol=1e-10)
    inverse = np.linalg.inv(matrix(here))
    steps = 1e-6 * np.eye(len(here))
    slopes = np.array([(matrix(here + step) - matrix(here - step)) / 2e-6 for step in steps])
    rows = slopes @ inverse @ y
    gradient = 0.5 * (slopes * inverse).sum((1, 2)) - 0.5 * rows @ inverse @ y
    np.testing.assert_allclose(found.gradient, gradient, rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(found.curvature, 0.5 * rows @ inverse @ rows.T, rtol=1e-5, atol=1e-5)


def test_sine_and_cosine(dtype):
    t = np.concatenate([np.arange(-8, 9) / 4, np.random.default_rng(0).normal(0, 30, 999)])
    t = t.astype(dtype)
    angle = np.pi * np.fmod(t.astype(float), 2)
    values, slopes = jax.jvp(sin_cos_pi, (t,), (np.ones_like(t),))
    tolerance = 8 * np.finfo(dtype).eps
    assert values[0].dtype == slopes[0].dtype == dtype
    np.testing.assert_allclose(values, [np.sin(angle), np.cos(angle)], rtol=0, atol=tolerance)
    expected = np.pi * np.array([np.cos(angle), -np.sin(angle)])
    np.testing.assert_allclose(slopes, expected, rtol=0, atol=4 * tolerance)
