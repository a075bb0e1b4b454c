"""Every solver, as the optimiser sees it, against NumPy; and the chooser."""

import dataclasses

import jax
import numpy as np
import oracle
import pytest

import jaxcomp as jc
from jaxcomp._data.series import Data, Frame
from jaxcomp._fitting import coordinates
from jaxcomp._kernels.layout import enclosing
from jaxcomp._kernels.params import index_of
from jaxcomp._kernels.roles import FREQUENCY, OFFSET, PERIOD
from jaxcomp._records.fits import Settings
from jaxcomp._search import chunks
from jaxcomp._solvers.chooser import SOLVERS, choose, choose_in_jax
from jaxcomp._solvers.interface import Case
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


@pytest.mark.parametrize(("name", "inputs", "text"), CASES + NATIVE)
@pytest.mark.slow
def test_the_optimiser_sees_the_true_gradient_and_curvature(name, inputs, text, x64, request):
    tree, x = jc.parse(text), INPUTS[inputs]
    y = 0.2 * x + np.sin(4 * x) + 0.2 * np.random.default_rng(0).normal(size=len(x))
    data, index = Data(x[None, :, None], y[None]), index_of(tree, 1)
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
        return oracle.signal(fit(theta), points, points) + np.diag(oracle.noise(fit(theta), points))

    here, own = np.asarray(found.value.theta)[: len(index)], slice(len(index))
    expected = oracle.log_likelihood(fit(here), points, y)
    close = 1e-8 if name == "semiseparable" else 1e-10  # Its RBF is an approximation.
    np.testing.assert_allclose([found.value.log_likelihood, scored.log_likelihood], expected, close)
    inverse, slopes = np.linalg.inv(matrix(here)), oracle.differences(matrix, here)
    rows = slopes @ inverse @ y
    gradient = 0.5 * (slopes * inverse).sum((1, 2)) - 0.5 * rows @ inverse @ y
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
        ("LIN*PER", {"n": 768, "exact": False}, "semiseparable"),
        ("LIN*PER", {"n": 2000}, "dense"),
    ],
)
def test_the_native_core_takes_what_it_is_faster_at(text, known, name, native):
    assert choose(Case(jc.parse(text), enclosing(jc.COMPOSITIONS, 1), **known)).name == name
