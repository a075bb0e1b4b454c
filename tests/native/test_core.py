"""The native core's every result against NumPy, and what it promises of lanes."""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import oracle
import pytest

import jaxcomp as jc
from jaxcomp._grammar.trees import KINDS
from jaxcomp._kernels.covariance import Covariance
from jaxcomp._kernels.layout import alone, enclosing, pack
from jaxcomp._kernels.params import index_of
from jaxcomp._native import call
from jaxcomp._solvers.interface import Points
from jaxcomp._solvers.native import lane_of

pytestmark = pytest.mark.usefixtures("native")

TREES = [
    "LIN",
    "LIN+RBF*PER",
    "LIN*RBF*PER",
    "SM(2)+WN+CONST",
    "MAT12+MAT32*MAT52+RQ",
    "BEFORE*PER+AFTER*LIN+LIN*LIN*RQ+LIN*WN",
]
# Short series share a register between lanes, and long ones between their points.
SIZES = 1, 2, 7, 38, 301
LAGS = 50


def inputs(kind, n, rng):
    return np.linspace(2, 5, n) if kind == "grid" else rng.uniform(2, 5, n)


def values_of(tree, rng, columns=1):
    values = rng.uniform(0.5, 1.5, len(index_of(tree, columns)))
    values[0] = 0.05
    return values


def matrix(tree, values, x, known_noise, basis):
    index = index_of(tree, x.shape[1])
    fit = oracle.as_json(tree, index.unflatten(values[: len(index)]))
    noise = np.diag(oracle.noise(fit, x) + known_noise)
    return oracle.signal(fit, x, x) + noise + basis.T * values[len(index) :] @ basis


def lane(tree, values, x, y, known_noise=0.0, basis=None):
    x = x.reshape(len(x), -1)
    points = Points.of(x, y, known_noise + np.zeros_like(y))
    made = lane_of(Covariance(*alone(tree, x.shape[1]), values), points)
    return made if basis is None else made._replace(basis=basis)


@jax.jit
def everything(lane, directions, rows, weights, cells):
    """Outside any vmap, and as one of a batch."""
    request = call.Request(True, directions, True, rows, (weights, cells, LAGS))
    batch = jax.vmap(lambda y: call.evaluate(lane._replace(y=y), request))(lane.y[None])
    return jax.tree.map(lambda a, b: jnp.stack([a, b[0]]), call.evaluate(lane, request), batch)


@jax.jit
def step(lane):
    directions = jnp.eye(len(lane.values), dtype=lane.values.dtype)
    return call.evaluate(lane, call.Request(True, directions, True))


def assert_all_is_true(
    tree, values, x, y, known_noise, basis, rng, weights=None, close=1e-6, cells=None
):
    """Returns the method that was taken."""
    x, n, seen = x.reshape(len(x), -1), len(y), ~np.isnan(y)
    directions, rows = rng.normal(size=(3, len(values))), rng.normal(size=(27, n))
    if cells is None:
        cells = np.arange(n) if weights is None else rng.integers(0, 60, n)
    weights = np.full(n, -2.0) if weights is None else weights
    given = lane(tree, values, x, y, known_noise, basis), directions, rows, weights, cells
    found = jax.device_get(everything(*given))

    def covariance(values):
        return matrix(tree, values, x[seen], known_noise[seen], basis[:, seen])

    whole = covariance(values)
    inverse = np.linalg.inv(whole)
    alpha = inverse @ y[seen]
    changes = oracle.differences(lambda t: covariance(values + t @ directions), np.zeros(3), 1e-7)
    moved, lags = changes @ alpha, abs(cells[seen, None] - cells[seen])
    weighted = inverse * weights[seen, None] * weights[seen]
    expected = {
        "score": [alpha @ y[seen], np.linalg.slogdet(whole)[1]],
        "alpha": alpha,
        "slopes": [moved @ alpha, (changes * inverse).sum((1, 2))],
        "information": moved @ inverse @ moved.T,
        "whitened": np.linalg.solve(np.linalg.cholesky(whole), rows[:, seen].T).T,
        "lag_sums": np.bincount(lags.ravel(), weighted.ravel(), LAGS)[:LAGS],
    }
    for name, true in expected.items():
        own = getattr(found, name)
        if name in ("alpha", "whitened"):
            assert not own[..., ~seen].any()
            own = own[..., seen]
        # Derivatives are only as close as their differences.
        tolerance = max(close, 1e-5) if name in ("slopes", "information") else close
        np.testing.assert_allclose(own, [true] * 2, 0, tolerance * np.abs(true).max(), err_msg=name)
    return call.METHODS[found.method[1]]


@pytest.mark.parametrize("text", TREES)
@pytest.mark.parametrize("n", SIZES)
def test_every_result_by_every_method(text, n, dtype):
    tree, rng, methods = jc.parse(text), np.random.default_rng(n), set()
    close = 1e-9 if dtype == "float64" else 2e-2
    for kind, errors in ("grid", False), ("grid", True), ("uneven", True):
        values = np.append(values_of(tree, rng), [0.7, 2.0])
        x, y, basis = inputs(kind, n, rng), rng.normal(size=n), rng.normal(size=(2, n))
        known_noise = rng.uniform(0, 0.1, n) if errors else np.full(n, 0.01)
        weights = rng.normal(size=n) if errors else None
        methods.add(assert_all_is_true(tree, values, x, y, known_noise, basis, rng, weights, close))
    if n > 2:
        stationary = text in ("LIN", "LIN+RBF*PER", "SM(2)+WN+CONST", "MAT12+MAT32*MAT52+RQ")
        assert methods == set(call.METHODS[not stationary :])


@pytest.mark.parametrize("n", [38, 301])
@pytest.mark.parametrize(
    ("missing", "method"),
    [
        ([0, 1, -1], "toeplitz"),
        (slice(None, None, 2), "toeplitz"),
        ([5, 6, 20], "toeplitz"),
        ([0, 2, -2], "toeplitz"),
        (slice(10, None, 9), "toeplitz"),
        (slice(2, None, 4), "dense"),
    ],
)
def test_missing_points_are_left_out_whatever_is_stored_there(n, missing, method, x64):
    tree, rng = jc.parse("LIN+RBF*PER"), np.random.default_rng(0)
    values, x, y = (
        np.append(values_of(tree, rng), [1, 1]),
        inputs("grid", n, rng),
        rng.normal(size=n),
    )
    known_noise, basis = np.zeros(n), rng.normal(size=(2, n))
    x[missing] = y[missing] = known_noise[missing] = basis[:, missing] = np.nan
    assert_all_is_true(tree, values, x, y, known_noise, basis, rng, close=1e-9)
    assert call.METHODS[step(lane(tree, values, x, y, known_noise, basis)).method] == method


@pytest.mark.parametrize("text", TREES)
@pytest.mark.parametrize("n", [38, 301])
def test_a_grid_with_a_few_empty_cells(text, n, dtype):
    tree, rng = jc.parse(text), np.random.default_rng(n)
    cells = np.sort(rng.choice(np.arange(n + n // 9), n, replace=False))
    values, y = np.append(values_of(tree, rng), [0.7, 2.0]), rng.normal(size=n)
    given = values, 2 + cells / 16, y, np.full(n, 0.01), rng.normal(size=(2, n))
    close = 1e-9 if dtype == "float64" else 2e-2
    method = assert_all_is_true(tree, *given, rng, close=close, cells=cells)
    assert method == ("dense" if "LIN*" in text else "toeplitz")


@pytest.mark.parametrize("scale", [1e-60, 1, 1e60])
def test_a_long_gap_in_a_smooth_curve_with_little_noise(scale, x64):
    x = np.delete(np.arange(300.0), np.arange(100, 135))
    y, values = scale * np.sin(x / 20), np.array([1e-7 * scale**2, scale**2, 25])
    whole = matrix(jc.RBF, values, x[:, None], np.zeros(len(x)), np.zeros((0, len(x))))
    found = step(lane(jc.RBF, values, x, y))
    assert call.METHODS[found.method] == "toeplitz"
    true = y @ np.linalg.solve(whole, y), np.linalg.slogdet(whole)[1]
    np.testing.assert_allclose(found.score, true, 0, 1e-3)


@pytest.mark.parametrize("text", ["LIN*RBF+PER", "LIN*LIN+PER[2]*MAT32[0]+AFTER[1]*RQ+LIN[1]*WN"])
def test_several_columns(text, x64):
    tree, rng, n = jc.parse(text), np.random.default_rng(0), 21
    x, y = rng.uniform(0, 2, (n, 3)), rng.normal(size=n)
    given = values_of(tree, rng, 3), x, y, np.zeros(n), np.zeros((0, n))
    assert assert_all_is_true(tree, *given, rng, close=1e-9) == "dense"


def test_a_leaf_that_is_exactly_zero_keeps_its_derivative(x64):
    tree, rng, x = jc.parse("LIN*SM(1)"), np.random.default_rng(0), np.arange(9.0)
    values = np.array([0.1, 1, 4, 0.25, 0.001])  # A line through a point, a wave of 4 points.
    for own in x, x[[0, 1, 2, 4, 7]]:
        n = len(own)
        assert_all_is_true(
            tree, values, own, rng.normal(size=n), np.zeros(n), np.zeros((0, n)), rng
        )


@pytest.mark.parametrize(("text", "n"), [("LIN", 1), ("LIN+PER", 2)])
@pytest.mark.parametrize("noise", [0, 1e-15])
def test_a_covariance_that_only_its_line_keeps_from_being_singular(text, n, noise, x64):
    tree, rng = jc.parse(text), np.random.default_rng(0)
    values = np.append(noise, np.ones(len(index_of(tree, 1)) - 1))
    x = np.array([2.0, 3.0])[:n]  # A period apart.
    assert_all_is_true(tree, values, x, x**2, np.zeros(n), np.zeros((0, n)), rng)


@cache
def mixed_lanes(dtype, count=300, n=40):
    """Lanes that differ in their trees, parameters, points and missing points."""
    rng, trees = np.random.default_rng(0), (*jc.COMPOSITIONS, jc.parse("RQ*AFTER+WN"))
    layout, lanes = enclosing(trees, 1), []
    for _ in range(count):
        structure = layout.unpack(pack(layout, trees[rng.integers(len(trees))]))
        values = np.append(rng.uniform(0.5, 1.5, len(layout.index)), rng.integers(2))
        x = inputs(rng.choice(["grid", "uneven"]), n, rng)
        y = np.where(np.arange(n) < rng.choice([n, n - 1, n - 2, 9]), rng.normal(size=n), np.nan)
        y[rng.integers(8, n, rng.integers(3))] = np.nan
        points = Points(x[:, None], np.nan_to_num(y), ~np.isnan(y), np.zeros(n))
        lanes.append(lane_of(Covariance(layout, structure, values), points))
    stacked = jax.tree.map(lambda *parts: np.stack(parts), *lanes)
    return jax.tree.map(lambda a: a.astype(dtype) if a.dtype.kind == "f" else a, stacked)


def rows(tree, index):
    return jax.tree.map(lambda a: np.asarray(a)[index], tree)


def assert_same(first, second):
    jax.tree.map(np.testing.assert_array_equal, first, second)


def test_a_lane_gets_the_same_bits_whatever_its_neighbours(dtype):
    lanes, steps = mixed_lanes(dtype), jax.jit(jax.vmap(step))
    together, order = steps(lanes), np.random.default_rng(1).permutation(300)
    assert set(together.method.tolist()) == {0, 1, 2} and np.isfinite(together.score).all()
    assert_same(steps(rows(lanes, order)), rows(together, order))
    for i in range(40):
        assert_same(steps(rows(lanes, [i])), rows(together, [i]))


def test_a_failure_or_a_lane_that_is_not_live_touches_no_other(dtype):
    lanes, steps = mixed_lanes(dtype), jax.jit(jax.vmap(step))
    values, x, live = lanes.values.copy(), lanes.x.copy(), np.arange(300) % 5 != 0
    values[1::5, 0], values[2::10, 0], x[7::10, 3] = -50, np.nan, np.inf
    found, spared = steps(lanes._replace(values=values, x=x, live=live)), np.arange(300) % 5 > 2
    assert_same(rows(found, spared), rows(steps(lanes), spared))
    assert all(np.isnan(part).all() for part in rows(found, ~spared)[1:])


def test_no_points_have_a_likelihood_of_one(x64):
    found = step(lane(jc.RBF, np.ones(3), np.arange(5.0), np.full(5, np.nan)))
    assert not any(part.any() for part in found[1:])


def test_lanes_may_share_any_operand_along_any_axis(x64):
    lanes = mixed_lanes(np.dtype("float64"))

    def one(values, y):
        return step(rows(lanes, 0)._replace(values=values, y=y))

    crossed = jax.jit(jax.vmap(jax.vmap(one, (0, None)), (None, 0)))(lanes.values[:3], lanes.y[:4])
    ys, values = np.indices((4, 3)).reshape(2, -1)
    assert_same(rows(crossed, (ys, values)), jax.vmap(one)(lanes.values[values], lanes.y[ys]))
    assert jax.vmap(step)(rows(lanes, slice(0))).score.shape == (0, 2)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"x": np.zeros((4, 1))}, "x"),
        ({"x": np.zeros((5, 0))}, "x"),
        ({"x": np.zeros(5)}, "lacks an axis"),
        ({"x": np.zeros((5, 1), np.float32)}, "x"),
        ({"seen": np.ones(6, bool)}, "seen"),
        ({"seen": np.ones(5)}, "seen"),
        ({"known_noise": np.zeros(())}, "noise"),
        ({"basis": np.zeros((1, 4))}, "basis"),
        ({"basis": np.zeros((2, 5))}, "values"),
        ({"values": np.ones(2)}, "out of range"),
        ({"factors": np.ones((1, 2), bool)}, "leaves"),
        ({"leaves": np.int32([[99, -1, 2]])}, "out of range"),
        ({"leaves": np.int32([[1, 1, 2]])}, "out of range"),
        ({"leaves": np.int32([[1, -1, -1]])}, "out of range"),
    ],
)
def test_a_wrong_shape_is_an_error(change, named, x64):
    wrong = lane(jc.RBF, np.ones(3), np.arange(5.0), np.ones(5))._replace(**change)
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match=named):
        jax.block_until_ready(step(wrong))


def test_the_core_knows_every_built_in_kind():
    assert set(call.KINDS) == {name for name, kind in KINDS.items() if not kind.custom}
