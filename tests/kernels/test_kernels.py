import jax
import jax.numpy as jnp
import numpy as np
import oracle
import pytest
from sklearn.gaussian_process import kernels as sk

import jaxcomp as jc
from jaxcomp import LIN, PER, RBF, WN, Params

BASES = "LIN RBF PER SM(1) MAT12 MAT32 MAT52 RQ CONST BEFORE AFTER"
TREES = [*BASES.split(), "SM(3)", "(LIN+RBF)*PER", "LIN*WN+RQ*BEFORE+PER*AFTER"]
gram = jax.jit(jc.gram, static_argnums=0)


def random_params(tree, columns, rng):
    factors = tuple(
        {
            name: rng.uniform(0.5, 2, columns if columns > 1 and leaf.column is None else ())
            for name, _ in leaf.kind.parameters
        }
        for leaf in tree.leaves
    )
    return Params(rng.uniform(0.5, 2, len(tree.terms)), factors, 0.1)


@pytest.mark.parametrize("text", TREES)
def test_the_closed_forms(text, dtype):
    tree, rng = jc.parse(text), np.random.default_rng(0)
    params, a, b = random_params(tree, 1, rng), rng.uniform(-2, 3, 9), rng.uniform(-2, 3, 7)
    found = gram(tree, params, a, b)
    assert found.dtype == dtype
    expected = oracle.signal(oracle.as_json(tree, params), a, b)
    np.testing.assert_allclose(found, expected, atol=500 * np.finfo(dtype).eps)


@pytest.mark.parametrize("text", ["PER", "LIN*RBF+SM(2)", "MAT32+RQ*AFTER", "LIN[2]*PER[0]+RBF"])
def test_several_columns_give_a_positive_semidefinite_matrix(text, x64):
    tree, rng = jc.parse(text), np.random.default_rng(1)
    for _ in range(10):
        params, x = random_params(tree, 3, rng), rng.uniform(-2, 3, (40, 3))
        found = np.asarray(gram(tree, params, x))
        expected = oracle.signal(oracle.as_json(tree, params), x, x)
        np.testing.assert_allclose(found, expected, atol=1e-12)
        assert np.linalg.eigvalsh(found).min() > -1e-12


@pytest.mark.parametrize(
    ("text", "factor", "peer", "columns"),
    [
        ("LIN", {"offset": 0.0}, sk.DotProduct(0), 2),
        ("RBF", {"lengthscale": [0.7, 2]}, sk.RBF([0.7, 2]), 2),
        ("RBF", {"lengthscale": 0.7}, sk.RBF(0.7), 2),
        ("PER", {"period": 1.3, "lengthscale": 0.7}, sk.ExpSineSquared(0.7, 1.3), 1),
        ("MAT12", {"lengthscale": 0.7}, sk.Matern(0.7, nu=0.5), 1),
        ("MAT32", {"lengthscale": 0.7}, sk.Matern(0.7, nu=1.5), 1),
        ("MAT52", {"lengthscale": 0.7}, sk.Matern(0.7, nu=2.5), 1),
        ("RQ", {"lengthscale": 0.7, "alpha": 3}, sk.RationalQuadratic(0.7, 3), 1),
    ],
)
def test_against_scikit_learn(text, factor, peer, columns, x64):
    x = np.random.default_rng(2).normal(size=(9, columns))
    found = jc.gram(jc.parse(text), Params([2.5], (factor,), 0.1), x, x)
    np.testing.assert_allclose(found, 2.5 * peer(x), atol=1e-12)


def test_white_noise_ties_no_two_observations_even_at_one_x():
    params, x = Params([2.0], ({"offset": 0.0}, {}), 0.1), np.array([1.0, 3.0, 3.0])
    np.testing.assert_allclose(gram(LIN * WN, params, x), np.diag([2, 18, 18]))
    np.testing.assert_array_equal(gram(LIN * WN, params, x, x), np.zeros((3, 3)))


def test_a_cycle_keeps_its_phase_far_from_the_origin():
    params, x = Params([1.0], ({"period": 12.0, "lengthscale": 0.5},), 0.1), np.arange(40.0)
    np.testing.assert_allclose(jc.gram(PER, params, x + 1e7), jc.gram(PER, params, x), atol=1e-5)
    with pytest.raises(ValueError, match="Subtract an origin"):
        jc.gram(PER, params, x + 1.7e9)


@pytest.mark.parametrize("text", ["LIN*RBF*PER+SM(1)", "MAT12+MAT32+MAT52+RQ*BEFORE"])
def test_gradients_are_finite_where_points_coincide(text):
    tree, x = jc.parse(text), jnp.array([0.0, 0.0, 1.0])
    params = random_params(tree, 1, np.random.default_rng(3))
    slopes = jax.jit(jax.grad(lambda p, x: jc.gram(tree, p, x).sum(), (0, 1)))(params, x)
    assert all(np.isfinite(slope).all() for slope in jax.tree.leaves(slopes))


@pytest.mark.parametrize(
    ("tree", "params", "shape", "message"),
    [
        (RBF, Params([1, 1], ({"lengthscale": 1},), 0.1), 4, "one for each term"),
        (RBF, Params([1], ({"lengthscale": 1},), np.ones(4)), 4, "one noise_variance"),
        (RBF, Params([1], ({"length": 1},), 0.1), 4, "keys .*lengthscale"),
        (RBF * LIN, Params([1], ({"lengthscale": 1}, {"offset": 0}), 0.1), 4, r"\(LIN, RBF\)"),
        (RBF, Params([1], ({"lengthscale": [1, 2]},), 0.1), (4, 3), "one for each column"),
        (RBF[3], Params([1], ({"lengthscale": 1},), 0.1), (4, 3), "count from 0"),
        (RBF, Params([1], ({"lengthscale": 1},), 0.1), (2, 4, 1), "vmap"),
    ],
)
def test_parameters_that_do_not_fit_are_refused(tree, params, shape, message):
    with pytest.raises(ValueError, match=message):
        jc.gram(tree, params, np.zeros(shape))
