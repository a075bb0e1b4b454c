"""Messy series: odd points, logarithms, counts and zeros."""

import re

import numpy as np
import oracle
import pandas as pd
import pytest
from scipy.special import expit

import jaxcomp as jc

pytestmark = pytest.mark.slow

K, DATES = np.arange(132), pd.date_range("2001-01", periods=120, freq="MS")
NOISE = np.random.default_rng(0).normal(size=(3, 120))
TRUTH = 300 + 0.8 * K + 40 * np.sin(2 * np.pi * K / 12)
CLEAN = TRUTH[:120] + 5 * NOISE[0]
ODD = {"clean": [], "spikes": [17, 40, 41, 95], "dip": [70, 71, 72, 73], "last": [119], "step": []}


@pytest.fixture(scope="module")
def found():
    y = np.tile(CLEAN, (len(ODD), 1))
    for row, places, factor in zip(y, ODD.values(), [1, [4, 900, 3, 2], 0.6, 0.5, 1], strict=True):
        row[places] *= factor
    y[-1, 80:] += 90
    order = np.random.default_rng(1).permutation(120)
    return jc.discover(DATES[order], y[:, order]), order, y


@pytest.mark.parametrize("row", range(len(ODD)), ids=ODD)
def test_odd_points_are_named_and_the_forecast_is_the_clean_one(found, row):
    (result, order, y), (name, places) = found, list(ODD.items())[row]
    assert sorted(order[result.odd[row]]) == places
    one = result[row]
    assert abs(one.forecast(12)["mean"] - TRUTH[120:] - 90 * (name == "step")).mean() < 4
    assert all(f"{DATES[i]:%Y-%m}" in one.describe() for i in places)
    assert [cycle.period for cycle in one.cycles] == [1]
    oracle.assert_likelihoods(
        one, 2001 + K[:120] / 12, np.where(np.isin(K[:120], places), np.nan, y[row])
    )


def test_search_leaves_odd_points_out_on_request_and_a_file_keeps_them(found, tmp_path):
    y = found[2][1]
    assert not jc.search(DATES, y, "LIN+PER").odd.any()
    result = jc.search(DATES, y, "LIN+PER", robust=True)
    assert np.flatnonzero(result.odd).tolist() == ODD["spikes"]
    result.save(tmp_path / "result.npz")
    assert jc.load(tmp_path / "result.npz").to_dict() == result.to_dict()


def test_each_series_is_read_on_its_own_scale(tmp_path):
    growth = np.exp(3 + K / 40 + 0.3 * np.sin(2 * np.pi * K / 12))
    y = np.array([growth[:120] * np.exp(0.05 * NOISE[1]), TRUTH[:120] - 250 + 3 * NOISE[2]])
    jc.discover(DATES, y).save(tmp_path / "result.npz")
    result = jc.load(tmp_path / "result.npz")
    np.testing.assert_array_equal(result.log_shift, [0, np.nan])
    assert [one.to_dict().get("log") for one in result] == [True, None]
    oracle.assert_likelihoods(result[0], 2001 + K[:120] / 12, np.log(y[0]))
    means = result.forecast(12)["mean"].to_numpy().reshape(2, 12)
    np.testing.assert_allclose(means, [growth[120:], TRUTH[120:] - 250], rtol=0.06)
    np.testing.assert_allclose(result.predict(2001 + K[120:] / 12).mean, means)
    assert np.isnan(jc.discover(DATES, y[0], log=False).log_shift)


def test_counts_get_no_negative_bound_and_mostly_zeros_keep_an_interval():
    rng = np.random.default_rng(2)
    rates = [
        np.exp(1 + 2 * np.sin(2 * np.pi * K / 12)),
        np.linspace(9, 0.1, 132),
        np.full(132, 0.1),
    ]
    y = rng.poisson(rates)
    table = jc.discover(DATES, y[:, :120]).forecast(12, quantiles=[0.01], samples=3)
    assert (table.iloc[:, 2:] >= 0).all(axis=None)
    lower, upper = (table[end].to_numpy().reshape(3, 12) for end in ("lower", "upper"))
    assert np.mean((lower <= y[:, 120:]) & (y[:, 120:] <= upper)) > 0.85 and upper[2].min() > 0.5


def test_what_has_not_repeated_is_no_cycle_and_zeros_before_a_launch_are_no_data():
    spike, launched = 100 + 8 * NOISE[1], np.where(K[:120] < 70, 0, CLEAN)
    spike[-2:] = 410, 380
    result = jc.discover(DATES, np.array([spike, launched]))
    assert result[0].cycles == () and [cycle.period for cycle in result[1].cycles] == [1]
    np.testing.assert_array_equal(result.odd[1], K[:120] < 70)
    assert abs(result[1].forecast(12)["mean"] - TRUTH[120:]).mean() < 6
    assert "first 70 zeros" in result[1].describe() and result[1].changes == ()


def test_a_peak_that_came_in_both_years_is_forecast_for_the_third():
    weeks = pd.date_range("2019-08-04", periods=120, freq="W")
    y = 500 + 50 * np.sin(2 * np.pi * K[:120] / 52.18) + 12 * NOISE[2] + 500 * (K[:120] % 52 == 20)
    result = jc.discover(weeks, y)
    assert not result.odd.any() and [cycle.period for cycle in result.cycles] == [365.25]
    assert result.forecast(5)["mean"].iloc[-1] == pytest.approx(1035, abs=30)
    said = re.search(
        r"as at 2019-12-22, weekly y has a spike of \d+ \((\d+) to (\d+)", result.describe()
    )
    assert 400 < int(said[1]) <= 500 <= int(said[2]) < 600


def test_two_christmases_53_weeks_apart_are_one_spike():
    weeks = pd.date_range("2021-06-06", periods=130, freq="W")
    y = (
        500
        + np.resize(10 * NOISE, 130)
        + 500 * weeks.isin(pd.to_datetime(["2021-12-19", "2022-12-25"]))
    )
    result = jc.discover(weeks, y)
    assert result.cycles == result.changes == ()
    np.testing.assert_allclose(result.forecast(5)["mean"], [500, 500, 500, 1000, 500], atol=25)


def test_shares_are_read_on_the_scale_of_their_bounds(tmp_path):
    logit = -3 + K / 20 + 0.6 * np.sin(2 * np.pi * K / 12)
    y = 100 * expit(logit[:120] + 0.1 * NOISE[0])
    jc.discover(DATES, y, bounds=(0, 100)).save(tmp_path / "result.npz")
    result = jc.load(tmp_path / "result.npz")
    assert result.to_dict()["ceiling"] == 100
    oracle.assert_likelihoods(result, 2001 + K[:120] / 12, np.log(y / (100 - y)))
    table = result.forecast(12, samples=50)
    np.testing.assert_allclose(table["mean"], 100 * expit(logit[120:]), atol=0.5)
    assert (table.iloc[:, 1:] < 100).all(axis=None)
    with pytest.raises(ValueError, match="is 101 at 2011-01, which is beyond its bounds"):
        result.update(["2011-01-01"], [101])


def test_a_forecast_that_leaves_the_sign_warns_unless_it_is_told_to_stop():
    y = np.linspace(12, 0.5, 120) + 0.1 * NOISE[0]
    with pytest.warns(UserWarning, match="past 0.*nonnegative=True"):
        assert jc.search(DATES, y, "LIN").forecast(24)["mean"].min() < -1
    assert jc.search(DATES, y, "LIN", nonnegative=True).forecast(24)["lower"].min() == 0
