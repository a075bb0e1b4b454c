"""Kinds of input that trip up Gaussian-process tools, through `search`."""

import tracemalloc

import jax
import numpy as np
import oracle
import pandas as pd
import pytest

import jaxcomp as jc

pytestmark = pytest.mark.slow

X = np.arange(120.0)
NEW = np.array([-3.0, 17.0, 50.5, 125.0])


def series(x=X, period=12, seed=0):
    noise = np.random.default_rng(seed).normal(0, 0.1, len(x))
    return 0.05 * x + np.sin(2 * np.pi * x / period) + noise


Y = series()


@pytest.fixture(scope="module")
def base():
    return jc.search(X, Y)


def assert_period(result, period):
    found = oracle.periods(result.best)
    assert any(p == pytest.approx(period, rel=0.01) for p in found), (result.best.kernel, found)


def assert_same(result, expected, atol=1e-6):
    assert result.best.kernel == expected.best.kernel
    np.testing.assert_allclose(result.log_likelihood, expected.log_likelihood, rtol=0, atol=atol)


def test_the_plain_series(base):
    assert_period(base, 12)
    assert base.best.kernel == jc.LIN + jc.PER
    oracle.assert_likelihoods(base, X, Y)


def test_unix_time(base):
    moved = jc.search(X + 1.7e9, Y)
    assert_same(moved, base)
    assert_period(moved, 12)
    np.testing.assert_allclose(moved.predict(NEW + 1.7e9), base.predict(NEW), rtol=1e-5)


def test_unix_time_in_float32(base):
    moved, plain = (jc.search(x, Y, dtype="float32") for x in (X + 1.7e9, X))
    assert_same(moved, plain)
    assert_period(moved, 12)
    assert moved.best.kernel == base.best.kernel
    assert moved.best.log_likelihood == pytest.approx(base.best.log_likelihood, abs=0.5)
    # Rounding moves the likelihoods of ill-conditioned fits by about a nat in float32.
    oracle.assert_likelihoods(moved, X + 1.7e9, Y, atol=2.5)
    exact = oracle.log_likelihood(moved.best.to_dict(), X + 1.7e9, Y - moved.mean)
    assert moved.best.log_likelihood == pytest.approx(exact, abs=1)
    np.testing.assert_allclose(moved.predict(NEW + 1.7e9), base.predict(NEW), atol=0.01)


@pytest.mark.parametrize(("scale", "shift"), [(1e6, 5), (1e-8, 0)])
def test_the_units_of_y(base, scale, shift):
    scaled = jc.search(X, scale * Y + shift)
    assert scaled.best.kernel == base.best.kernel
    expected = base.log_likelihood - len(X) * np.log(scale)
    np.testing.assert_allclose(scaled.log_likelihood, expected, rtol=0, atol=1e-3)
    found, plain = scaled.predict(NEW), base.predict(NEW)
    np.testing.assert_allclose((found.mean - shift) / scale, plain.mean, rtol=1e-4)
    np.testing.assert_allclose(found.std / scale, plain.std, rtol=1e-4)


def test_integers_lists_pandas_and_columns():
    y = np.round(100 * Y)
    expected = jc.search(X, y, "LIN+PER")
    for given in [
        (X.astype(np.uint8), y.astype(np.int16)),
        (range(120), y.astype(int).tolist()),
        (pd.Series(X), pd.Series(y, dtype="Int64")),
        (X[:, None], y),
        (X[:, None], y[:, None]),
    ]:
        assert_same(jc.search(*given, "LIN+PER"), expected)


def test_shuffled_rows(base):
    order = np.random.default_rng(1).permutation(120)
    shuffled = jc.search(X[order], Y[order])
    assert_same(shuffled, base)
    np.testing.assert_allclose(shuffled.predict(NEW), base.predict(NEW))


def test_every_x_twice():
    x = np.tile(X[:72], 2)
    result = jc.search(x, series(x))
    assert np.isfinite(result.log_likelihood).sum() == 19
    # Here the peak at 24 is the higher, and that at 12 has three times its mass.
    assert_period(result, 12)
    assert [round(cycle.period) for cycle in result.cycles] == [12]
    oracle.assert_likelihoods(result, x, series(x))


def test_a_missing_y_is_a_dropped_row():
    seen = ~np.isin(X, [0, 13, 14, 15, 77, 119])
    masked = jc.search(X, np.where(seen, Y, np.nan))
    assert masked.n == 114
    assert_same(masked, jc.search(X[seen], Y[seen]))
    assert_same(masked, jc.search(X, np.ma.masked_array(Y, ~seen)))
    oracle.assert_likelihoods(masked, X[seen], Y[seen])


@pytest.mark.parametrize(("name", "value"), [("y", np.inf), ("x", -np.inf), ("x", np.nan)])
def test_a_value_that_is_no_number_is_located(name, value):
    data = {"x": X.copy(), "y": Y.copy()}
    data[name][41] = value
    with pytest.raises(ValueError, match=rf"{name}\[41\] is {value}"):
        jc.search(**data)


def test_a_series_with_no_points_harms_no_other(base):
    batch = jc.search(X, [series(seed=1), np.full(120, np.nan), Y])
    assert (batch.status[1] == jc.Status.FAILED).all() and not batch.weights[1].any()
    assert_same(batch[2], base)
    predicted = np.array(batch.predict(NEW))
    assert np.isnan(predicted[:, 1]).all() and np.isfinite(predicted[:, 0]).all()
    np.testing.assert_allclose(predicted[:, 2], base.predict(NEW), rtol=1e-6)


def test_the_same_seed_gives_the_same_result(base):
    assert jc.search(X, Y, seed=0).to_dict() == base.to_dict()


def test_a_constant_is_predicted():
    levels = np.array([0, 0.1, -3e7])[:, None]
    result = jc.search(X, levels * np.ones(120))
    found = result.predict(NEW)
    assert np.isfinite(result.log_likelihood).all()
    np.testing.assert_allclose(found.mean, levels * np.ones(4), rtol=1e-9, atol=1e-9)
    assert (found.std < 1e-3 * np.maximum(np.abs(levels), 1)).all()


@pytest.mark.parametrize("center", [True, False])
def test_there_is_a_prediction_from_the_first_point_on(center):
    prefixes = np.where(np.tri(5, dtype=bool), Y[:5] + 2, np.nan)
    result = jc.search(X[:5], prefixes, center=center)
    found = result.predict(NEW)
    assert np.isfinite(result.log_likelihood).all() and np.isfinite(found).all()
    assert (found.std > 0).all()
    one = jc.search([3], [7.0], center=center).predict(3)
    assert abs(one.mean - 7) < 2 * one.std


def test_a_parabola_with_no_noise():
    result = jc.search(X, X**2)
    new = np.linspace(0, 119, 239)
    each = result.predict_each(new)
    assert np.isfinite(result.log_likelihood).all() and np.isfinite(each).all()
    assert (each.std > 0).all() and (each.function_std >= 0).all()
    np.testing.assert_allclose(result.predict(new).mean, new**2, atol=1)


def test_a_week_with_most_days_missing():
    x = np.sort(np.random.default_rng(2).choice(200, 80, replace=False)).astype(float)
    assert_period(jc.search(x, series(x, 7)), 7)


def test_a_period_of_5_is_no_multiple_or_alias():
    for result in jc.search(X, [series(period=5, seed=seed) for seed in range(6)]):
        assert_period(result, 5)


def test_six_steps_a_cycle_at_any_length():
    xs = [np.arange(float(n)) for n in range(300, 311)]
    ys = [series(x, 6, len(x)) - 0.05 * x for x in xs]
    for result in jc.search(xs, ys, ["RBF", "PER", "LIN+PER"]):
        assert_period(result, 6)
        assert result.best.params.noise_variance < 0.015


def test_memory_is_linear_in_the_number_of_new_points(base):
    new, best = np.linspace(0, 150, 100_000), base.best
    expected = base.predict(new[::333], best.kernel)
    tracemalloc.start()
    found = base.predict(new, best.kernel)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2000 * len(new)
    np.testing.assert_allclose(np.array(found)[:, ::333], expected, rtol=1e-6)
    pure = jax.jit(jc.posterior, static_argnums=0).lower(best.kernel, best.params, X, Y, new)
    assert pure.compile().memory_analysis().temp_size_in_bytes < 40 * len(X) * len(new)


def test_30_lengths_share_their_compilations(base, compilations):
    xs = [np.arange(float(n)) for n in range(60, 150, 3)]
    ys = [series(x, seed=len(x)) for x in xs]
    with compilations() as names:
        result = jc.search(xs, ys, jc.COMPOSITIONS)
    assert len(names) <= 10
    assert result.n.tolist() == [len(x) for x in xs]
    for one, x, y in zip(result, xs, ys, strict=True):
        assert_period(one, 12)
        oracle.assert_likelihoods(one, x, y)


@pytest.mark.parametrize("errors", [0.07, np.where(X % 5 == 0, 1.0, 0.03)], ids=["one", "each"])
def test_error_bars_add_to_the_fitted_noise(errors):
    y = Y + errors * np.random.default_rng(3).normal(size=120)
    result = jc.search(X, y, jc.COMPOSITIONS, criterion="bic", y_error=errors)
    assert np.sqrt(result.best.params.noise_variance) == pytest.approx(0.1, abs=0.025)
    oracle.assert_likelihoods(result, X, y, errors)
    mean, _ = oracle.posterior(result.best.to_dict(), X, y - result.mean, NEW, errors)
    np.testing.assert_allclose(result.predict(NEW, result.best.kernel).mean, mean + result.mean)


def test_a_candidate_has_the_same_interval_alone_as_in_the_whole_report(base):
    assert base.to_dict()["candidates"] == [candidate.to_dict() for candidate in base.ranking]


def test_the_two_variances_differ_by_the_noise(base):
    found = base.predict(NEW, base.best.kernel)
    noise, (low, high) = found.variance - found.function_variance, base.best.interval
    np.testing.assert_allclose(noise, noise[0])
    assert noise[0] == pytest.approx(np.sqrt(low.noise_variance * high.noise_variance), rel=0.05)
