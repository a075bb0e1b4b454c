"""Every solver, as the optimiser sees it, against NumPy; and the chooser."""

import dataclasses

import jax
import numpy as np
import oracle
import pytest
from scipy import stats

import jaxcomp as jc
from jaxcomp._data.series import Data, Frame
from jaxcomp._fitting import coordinates
from jaxcomp._kernels.covariance import Covariance
from jaxcomp._kernels.layout import enclosing
from jaxcomp._kernels.params import index_of
from jaxcomp._kernels.roles import FREQUENCY, OFFSET, PERIOD
from jaxcomp._records.fits import Settings
from jaxcomp._search import chunks
from jaxcomp._solvers.chooser import SOLVERS, choose, choose_in_jax
from jaxcomp._solvers.interface import Case, Points
from jaxcomp._solvers.native import Native
from jaxcomp._solvers.semiseparable import Semiseparable

N = 71  # Odd, and long enough for a Cholesky solver to split its matrices twice.
GRID = np.linspace(0, 7, N)
INPUTS = {
    "grid": GRID,
    "gaps": np.delete(GRID, [4, 5, 30]),
    "uneven": np.sort(np.random.default_rng(0).uniform(0, 7, N)),
}
CASES = [
    ("toeplitz", "grid", "LIN+RBF*PER"),
    ("lattice", "grid", "SM(1)*AFTER+LIN*RQ+LIN*WN"),
    ("lattice", "gaps", "PER+LIN*RBF"),
    ("dense", "uneven", "PER+LIN*RBF+AFTER*WN"),
    ("reference", "uneven", "LIN*RBF"),
    ("semiseparable", "uneven", "LIN*PER+RBF+AFTER+LIN*WN"),
]
NATIVE = [("native", inputs, text) for _, inputs, text in CASES]


def test_every_solver_has_a_case_here():
    assert {name for name, _, _ in CASES} == set(SOLVERS)


WITH_BASIS = [(*case, 3) for case in (CASES[0], CASES[2], CASES[5], NATIVE[0], NATIVE[3])]


@pytest.mark.parametrize(
    ("name", "inputs", "text", "columns"), [(*case, 0) for case in CASES + NATIVE] + WITH_BASIS
)
@pytest.mark.slow
def test_the_optimiser_sees_the_true_gradient_and_curvature(
    name, inputs, text, columns, x64, request
):
    tree, x = jc.parse(text), INPUTS[inputs]
    y = 0.2 * x + np.sin(4 * x) + 0.2 * np.random.default_rng(0).normal(size=len(x))
    basis = np.random.default_rng(1).normal(size=(len(x), columns)) * [1, 0.1, 0][:columns]
    data = Data(x[None, :, None], y[None], basis=basis[None] if columns else None)
    index = index_of(tree, 1)
    layout = enclosing((tree, jc.parse("LIN*MAT12+PER")), 1)  # Some sockets stay empty.
    chunk = next(chunks.cut(chunks.Job((tree,), Settings(), 1), data))
    theta = np.random.default_rng(2).uniform(-1, 0, len(index))
    theta[index.noise], theta[index.of(PERIOD)] = -3, 4.5
    # These make a leaf exactly 0 somewhere: a line at the middle point, a wave at every other lag.
    theta[index.of(OFFSET)], theta[index.of(FREQUENCY)] = 0, (N - 1) / 4
    if name == "native":
        request.getfixturevalue("native")
    solvers = SOLVERS | {"semiseparable": Semiseparable((32,), tolerance=1e-12), "native": Native()}
    model, trees = chunk.setting.model(layout, [tree])
    model = dataclasses.replace(model, cells=chunk.shape.cells)
    assert (chunk.shape.cells > chunk.shape.n) == (inputs == "gaps")

    @jax.jit
    def evaluate(problems, trees, theta):
        problem, tree = jax.tree.map(lambda a: a[0], (problems, trees))
        objective = model.objective(solvers[name], True, model.view(problem, True), tree, theta)
        return objective.evaluate(theta), objective.value(theta)

    found, scored = evaluate(
        chunk.problems, trees, np.pad(theta, (0, layout.parameters - len(theta)))
    )
    points, y = (a[0, : len(x)] for a in chunk.series[:2])
    unit = Frame(np.zeros(1), np.ones(1))

    def fit(theta):
        values = coordinates.to_values(tree, theta, unit, np.ones(()), float32=False)
        return oracle.as_json(tree, index.unflatten(values))

    def matrix(theta):
        noise = np.diag(oracle.noise(fit(theta), points))
        return oracle.signal(fit(theta), points, points) + noise + basis @ basis.T

    here, own = np.asarray(found.value.theta)[: len(index)], slice(len(index))
    expected = stats.multivariate_normal(cov=matrix(here)).logpdf(y)
    close = 1e-8 if name == "semiseparable" else 1e-10  # Its RBF is an approximation.
    np.testing.assert_allclose([found.value.log_likelihood, scored.log_likelihood], expected, close)
    inverse, slopes = np.linalg.inv(matrix(here)), oracle.differences(matrix, here)
    rows = slopes @ inverse @ y
    # The semiseparable solver's trace leaves the basis out.
    traced = np.linalg.inv(matrix(here) - basis @ basis.T * (name == "semiseparable"))
    gradient = 0.5 * (slopes * traced).sum((1, 2)) - 0.5 * rows @ inverse @ y
    np.testing.assert_allclose(found.gradient[own], gradient, rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(found.curvature[own, own], 0.5 * rows @ inverse @ rows.T, 1e-5, 1e-5)


@pytest.mark.parametrize(
    ("text", "known", "name"),
    [
        ("LIN+RBF*PER", {"cells": 64}, "toeplitz"),
        ("LIN*PER", {"cells": 64}, "lattice"),
        ("RBF", {"cells": 128}, "lattice"),
        ("RBF", {"cells": 64, "float32": True}, "lattice"),
        ("RBF", {"cells": 64, "even_noise": False}, "lattice"),
        ("RBF", {"cells": 64, "whitens": True}, "lattice"),
        ("RBF", {}, "dense"),
    ],
)
def test_the_chooser_takes_the_fastest_that_is_exact(text, known, name):
    assert (
        choose_in_jax(Case(jc.parse(text), enclosing(jc.COMPOSITIONS, 1), 64, **known)).name == name
    )


@pytest.mark.parametrize(
    ("text", "known", "name"),
    [
        ("LIN*PER", {"n": 64}, "native"),
        ("LIN*PER", {"n": 64, "float32": True, "whitens": True}, "native"),
        ("LIN*PER", {"n": 64, "cpu": False}, "dense"),
        ("LIN*PER", {"n": 768, "exact": False}, "native"),
        ("LIN*PER", {"n": 1024, "exact": False}, "semiseparable"),
        ("LIN*PER", {"n": 2000}, "dense"),
    ],
)
def test_the_native_core_takes_what_it_is_faster_at(text, known, name, native):
    assert choose(Case(jc.parse(text), enclosing(jc.COMPOSITIONS, 1), **known)).name == name


@pytest.mark.slow
@pytest.mark.parametrize("name", ["dense", "semiseparable", "native"])
def test_a_posterior_with_basis_columns_is_that_of_the_dense_gaussian(name, x64, request):
    if name == "native":
        request.getfixturevalue("native")
    solver = {"dense": SOLVERS["dense"], "native": Native()}.get(name, Semiseparable((4,), 1e-12))
    random, x = np.random.default_rng(0), np.r_[INPUTS["uneven"][:30], 1.5, 3.5, 4.0]
    y, basis, old, new = (
        random.normal(size=30),
        random.normal(size=(2, 33)),
        slice(30),
        slice(30, 33),
    )
    signal = 2 * np.exp(-abs(x[:, None] - x) / 1.5)
    whole = signal + basis.T @ basis + 0.3 * np.eye(33)
    params = jc.Params(np.array([2.0]), ({"lengthscale": np.array(1.5)},), np.array(0.3))

    @jax.jit
    def answers(x, y, basis):
        points = Points.of(x[old, None], y, 0 * y)._replace(basis=basis[:, old])
        known = solver.condition(Covariance.of(jc.MAT12, params, 1), points)
        paths = known.sample(jax.random.key(0), x[new, None], 4000, True, basis[:, new])
        white = known.solution.whiten(jax.numpy.eye(30))
        asked = known.predict(x[new, None], basis[:, new]), known.parts(x[new, None])
        return *asked, known.leave_one_out(), paths, white

    predicted, parts, left_out, paths, white = answers(x, y, basis)
    inverse = np.linalg.inv(whole[old, old])
    spread = whole[new, new] - whole[new, old] @ inverse @ whole[old, new]
    np.testing.assert_allclose(predicted.mean, whole[new, old] @ inverse @ y, atol=1e-8)
    np.testing.assert_allclose(predicted.variance, np.diag(spread), atol=1e-8)
    gain = signal[new, old] @ inverse
    expected = gain @ y, np.diag(signal[new, new] - gain @ signal[old, new])
    np.testing.assert_allclose(np.squeeze(parts), expected, atol=1e-8)
    np.testing.assert_allclose(left_out.variance, 1 / np.diag(inverse), atol=1e-8)
    np.testing.assert_allclose(white @ white.T, inverse, atol=1e-8)
    np.testing.assert_allclose(paths.mean(0), predicted.mean, atol=0.08)
    np.testing.assert_allclose(np.cov(paths.T), spread, atol=0.15)
