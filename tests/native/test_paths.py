"""The native path against the JAX path and the oracle, and under JAX's transformations."""

import os
import subprocess
import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import oracle
import pytest

import jaxcomp as jc
from jaxcomp._data.series import Frame
from jaxcomp._fitting import coordinates
from jaxcomp._kernels.covariance import Covariance
from jaxcomp._kernels.layout import alone
from jaxcomp._kernels.params import index_of
from jaxcomp._kernels.roles import OFFSET, Scales
from jaxcomp._native import call
from jaxcomp._solvers.dense import Dense
from jaxcomp._solvers.interface import Points
from jaxcomp._solvers.native import Native

pytestmark = pytest.mark.usefixtures("native", "x64")

N = 60
GRID = np.linspace(0, 1, N)
UNEVEN = np.sort(np.random.default_rng(0).uniform(size=N))


def corners(tree, count, float32):
    """θ with each parameter at one of its bounds, or between them."""
    scales, rng = Scales(np.float64(1 / (N - 1)), float32, True, False), np.random.default_rng(0)
    roles = [entry.role for entry in index_of(tree, 1).entries]
    low, high = np.array([(-1.5707, 1.5707) if r is OFFSET else r.bounds(scales) for r in roles]).T
    return low + (high - low) * rng.choice([0, 0, 1, 1, 0.5, 0.8], (count, len(roles)))


@pytest.mark.slow
@pytest.mark.parametrize(
    "text", ["LIN+RBF*PER", "LIN*RBF*PER", "SM(1)+MAT52*RQ", "MAT12*AFTER+MAT32*BEFORE+LIN*WN"]
)
def test_the_paths_agree_with_the_oracle_and_each_other_at_the_bounds(text, dtype):
    tree, rng, float32 = jc.parse(text), np.random.default_rng(1), dtype == "float32"

    def decode(theta):
        one = np.ones(1, theta.dtype)
        return coordinates.to_values(tree, theta, Frame(0 * one, one), one[0], float32)

    @partial(jax.jit, static_argnums=0)
    def evaluate(solver, theta, x, y):
        def one(theta, y):
            covariance = Covariance(*alone(tree, 1), decode(theta))
            points, directions = Points.of(x[:, None], y, 0 * y), jax.jacfwd(decode)(theta).T
            found = solver.evaluate(covariance, points, directions, curvature=True)
            return found.score.log_likelihood(N), found.gradient, found.information

        return jax.vmap(one)(theta, y)

    theta = corners(tree, 150, float32).astype(dtype)
    fits = [
        oracle.as_json(tree, index_of(tree, 1).unflatten(decode(t))) for t in theta.astype(float)
    ]
    for x, methods in (GRID, call.METHODS), (UNEVEN, ["dense"]):
        matrices = np.array([oracle.signal(f, x, x) + np.diag(oracle.noise(f, x)) for f in fits])
        y = (np.linalg.cholesky(matrices) @ rng.normal(size=(len(fits), N, 1)))[..., 0]
        true = [oracle.log_likelihood(fit, x, own) for fit, own in zip(fits, y, strict=True)]
        # Rounding costs any solver about this, and the JAX solvers are as far from each other.
        allowed = np.finfo(dtype).eps * (100 * np.linalg.cond(matrices) + 3e4)
        # A far offset, or a period of two spacings, costs the derivatives two digits more.
        telling = 100 * allowed < 1
        assert telling.mean() > (0.25 if float32 else 0.9)
        _, gradient, information = evaluate(Dense(), theta, x, y)
        size = 1 + np.sqrt(np.diagonal(information, axis1=1, axis2=2))
        for method in methods:
            found = evaluate(Native(fastest=method), theta, x, y)
            np.testing.assert_array_less(abs(found[0] - np.array(true)), allowed)
            of_gradient = (abs(found[1] - gradient) / size).max(1)
            of_curvature = (abs(found[2] - information) / size[:, None] / size[..., None]).max(
                (1, 2)
            )
            for error in of_gradient, of_curvature:
                np.testing.assert_array_less(error[telling], 100 * allowed[telling])


TREE = jc.LIN + jc.RBF * jc.PER
PARAMS = index_of(TREE, 1).unflatten(np.array([0.05, 0.3, 1.2, -0.4, 0.6, 0.23, 0.9]))
Y = np.sin(27 * GRID) + GRID


def likelihood(params, x, y, **options):
    return jc.log_marginal_likelihood(TREE, params, x, y, **options)


def test_a_batch_is_one_call_of_the_core_and_no_loop():
    both = jax.jit(jax.vmap(jax.value_and_grad(likelihood), (None, 0, 0)))
    text = both.lower(PARAMS, np.tile(GRID, (5, 1)), np.tile(Y, (5, 1))).as_text()
    assert text.count(call.TARGET) == 1 and "lapack" not in text and "while" not in text


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_another_platform_gets_the_jax_path(platform):
    def both(params, x, y):
        return jax.grad(likelihood)(params, x, y), jc.posterior(TREE, params, x, y, x)

    given = jax.tree.map(np.float32, (PARAMS, UNEVEN, Y))
    flat = jax.jit(lambda: jax.tree.leaves(both(*given)))
    text = jax.export.export(flat, platforms=[platform])().mlir_module()
    assert call.TARGET not in text and "lapack" not in text


def test_higher_derivatives_and_those_of_a_posterior_are_autodiffs():
    def in_period(function, period):
        *others, cycle = PARAMS.factors
        return function(PARAMS._replace(factors=(*others, cycle | {"period": period})))

    def mean(params):
        return jc.posterior(TREE, params, UNEVEN, Y, jnp.array([0.4])).mean[0]

    slope = jax.jit(jax.grad(partial(in_period, lambda p: likelihood(p, UNEVEN, Y))))
    for function in slope, jax.jit(partial(in_period, mean)):
        expected = oracle.differences(lambda t, f=function: f(t[0]), np.array([0.23]))
        np.testing.assert_allclose(jax.jit(jax.grad(function))(0.23), expected[0], rtol=1e-6)


CROWDED = """
import jax, jax.numpy as jnp, numpy as np, jaxcomp as jc
from concurrent.futures import ThreadPoolExecutor
from jax.sharding import PartitionSpec as P
x, ys = np.linspace(0, 1, 40) ** 2, np.random.default_rng(0).normal(size=(128, 40))
params = jc.Params([1.0], ({"lengthscale": 0.1},), 0.1)
batch = jax.vmap(lambda y: jc.log_marginal_likelihood(jc.RBF, params, x, y))
# Calls that do not depend on each other run at once, on the very threads that they ask for help.
def several(ys):
    return sum(batch(ys * k) for k in range(1, 9))
mesh = jax.make_mesh((4,), ("lanes",), axis_types=(jax.sharding.AxisType.Auto,))
sharded = jax.shard_map(several, mesh=mesh, in_specs=P("lanes"), out_specs=P("lanes"))
programs, expected = [jax.jit(several), jax.jit(sharded)], several(ys)
with ThreadPoolExecutor(8) as threads:
    for found in threads.map(lambda k: np.asarray(programs[k % 2](ys)), range(200)):
        np.testing.assert_allclose(found, expected, rtol=1e-5)
"""


@pytest.mark.slow
def test_many_calls_at_once_on_many_devices_end():
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "4"}
    subprocess.run([sys.executable, "-c", CROWDED], env=environment, check=True, timeout=600)
