"""What a new observation can be: within its bounds, with an error bar, and perhaps an outlier."""

from dataclasses import replace

import numpy as np
import pytest
from made_up import with_parameters
from scipy import stats

import jaxcomp as jc
from jaxcomp._data import transform

X = np.arange(120.0)
NOISE = np.random.default_rng(0).normal(size=120)
NOISE -= NOISE.mean()


def noise_about(y, nonnegative=None, odd=(), **data):
    """The result that has y as unit noise about its mean."""
    fits = with_parameters(X, y, {"WN": ([0.5, 0.5], 0)})._fits
    odd, settings = np.isin(X, odd)[None], replace(fits.settings, nonnegative=nonnegative)
    changes = {"data": fits.data._replace(**data), "mean": y[None].mean(1, where=~odd)}
    return jc.Result(replace(fits, settings=settings, odd=odd, **changes))


@pytest.mark.parametrize("edges", [(np.nan, np.nan), (0, np.nan), (np.nan, 9), (-1, 9)])
def test_a_transform_has_its_inverse_and_its_jacobian(edges):
    edges, y = np.array([edges], float), np.array([[0.5, 3, 8.5]])
    np.testing.assert_allclose(transform.inverse(edges, transform.forward(edges, y)), y)
    slope = (transform.forward(edges, y + 1e-6) - transform.forward(edges, y - 1e-6)) / 2e-6
    np.testing.assert_allclose(transform.jacobian(edges, y), slope, rtol=1e-6)
    assert (slope > 0).all()


@pytest.mark.parametrize("side", [1, -1], ids=["a floor", "a ceiling"])
def test_predictions_forecasts_and_paths_are_censored_alike(side):
    bounds = None if side > 0 else np.array([[np.nan, 0]])
    result = noise_about(side * (0.3 + NOISE / 100), nonnegative=side > 0, bounds=bounds)
    table, predicted = result.forecast(1, samples=4000), result.predict([120])
    mean = 0.3 * stats.norm.cdf(0.3) + stats.norm.pdf(0.3)
    square = 1.09 * stats.norm.cdf(0.3) + 0.3 * stats.norm.pdf(0.3)
    paths = side * table.filter(like="sample").to_numpy()
    assert side * predicted.mean == pytest.approx(mean, abs=0.005)
    assert predicted.std == pytest.approx(np.sqrt(square - mean**2), abs=0.005)
    assert table["mean"][0] == predicted.mean[0] and paths.mean() == pytest.approx(mean, abs=0.04)
    assert table["lower" if side > 0 else "upper"][0] == paths.min() == 0


def test_a_running_total_is_not_forecast_to_fall_and_a_smooth_rise_may():
    total = np.cumsum(np.random.default_rng(1).exponential(size=120))
    assert noise_about(total).forecast(2)["lower"].tolist() == [total[-1]] * 2
    wide = with_parameters(X, total, {"WN": ([1e4, 1e4], 0)})._fits
    wide = jc.Result(replace(wide, settings=replace(wide.settings, nonnegative=None)))
    steps = np.diff(wide.forecast(3, samples=9).filter(like="sample"), axis=0)
    assert steps.min() == 0 < steps.max()
    assert noise_about(total).predict([50]).mean == pytest.approx(total.mean())
    assert noise_about(10 + np.sin(X / 80)).forecast(1)["lower"][0] < 10


def test_a_series_was_zero_before_its_launch():
    result = noise_about(np.where(X < 30, 0, 50 + NOISE), odd=X[:30])
    np.testing.assert_allclose(result.predict([29, 30]).mean, [0, 50], atol=0.3)


def test_a_new_observation_has_a_typical_error_bar():
    result = noise_about(NOISE, y_error=np.resize([1.0, 2.0, 9.0], (1, 120)))
    assert result.predict([120]).variance == pytest.approx(1 + 4)
    table = result.forecast(1, samples=4000)
    assert table["upper"][0] == pytest.approx(1.96 * 5**0.5, rel=1e-3)
    assert table.filter(like="sample").to_numpy().var() == pytest.approx(5, rel=0.1)


def test_intervals_and_paths_allow_for_outliers_at_the_rate_seen():
    y = np.where(np.isin(X, [30, 119]), 50.0, 0) + NOISE / 1000
    table = noise_about(y, odd=[30, 119]).forecast(1, quantiles=[0.99], samples=4000)
    assert table["mean"][0] == pytest.approx(0, abs=1e-3)
    assert table["upper"][0] == pytest.approx(stats.norm.ppf(0.975 * 120 / 118), abs=0.01)
    assert table["q0.99"][0] == pytest.approx(50 + stats.norm.ppf(0.4), abs=0.01)
    assert (table.filter(like="sample") > 40).mean(axis=None) == pytest.approx(2 / 120, abs=0.007)


@pytest.mark.parametrize("bounds", [5, (1, 0), (0, 1, 2), ("a", 1)])
def test_bounds_that_are_none_are_refused(bounds):
    with pytest.raises(ValueError, match=r"bounds is \(low, high\)"):
        jc.discover(X, NOISE, bounds=bounds)
