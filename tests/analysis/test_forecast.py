"""Forecasts, backtests and updates, against the series' truth and against SciPy."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from made_up import ALL_SALES, MONTHS, SALES, sales_result, with_parameters
from scipy import stats

import jaxcomp as jc


@pytest.fixture(scope="module")
def rivals():
    """Two candidates that disagree about the future, at odds of 7 to 3."""
    x = np.arange(20.0)
    y = np.exp(0.05 * x + 0.1 * np.sin(x))
    fits = {"LIN": ([0.01, 0.01, 9.5], np.log(7)), "RBF": ([0.02, 0.05, 2], np.log(3))}
    return lambda log=False: with_parameters(x, y, fits, log)


def test_a_forecast_falls_on_the_calendar_and_near_the_truth():
    table = sales_result().forecast(12)
    assert list(table) == ["x", "mean", "lower", "upper"]
    assert list(table["x"]) == list(MONTHS[120:])
    assert np.sqrt(np.mean((table["mean"] - ALL_SALES[120:].to_numpy()) ** 2)) < 1.5
    assert 3 < np.mean(table["upper"] - table["lower"]) < 5  # The noise alone gives 3.9.
    np.testing.assert_allclose(sales_result().predict(["2020-03-01"]).mean, table["mean"][2])
    assert sales_result().to_dict()["x_unit"] == "year"


@pytest.mark.parametrize("log", [False, True])
def test_intervals_are_quantiles_of_the_mixture(rivals, log):
    result = rivals(log)
    table = result.forecast(8, level=80, quantiles=[0.5])
    each = result.predict_each(table["x"])
    if log:
        shape = np.sqrt(np.log1p((each.std / each.mean) ** 2))
        parts = stats.lognorm(shape, scale=each.mean * np.exp(-(shape**2) / 2))
    else:
        parts = stats.norm(each.mean, each.std)
    for column, probability in {"lower": 0.1, "q0.5": 0.5, "upper": 0.9}.items():
        np.testing.assert_allclose([0.7, 0.3] @ parts.cdf(table[column]), probability, atol=1e-8)
    np.testing.assert_allclose(table["mean"], [0.7, 0.3] @ parts.mean())
    np.testing.assert_allclose(table["mean"], result.predict(table["x"]).mean)


def test_sample_paths_follow_the_mixture_and_hang_together(rivals):
    table = rivals(True).forecast(8, samples=4000, level=0.8)
    paths = table.filter(like="sample").to_numpy()
    np.testing.assert_allclose(paths.mean(1), table["mean"], rtol=0.03)
    np.testing.assert_allclose((paths < table[["upper"]].to_numpy()).mean(1), 0.9, atol=0.02)
    assert np.corrcoef(paths[-2:])[0, 1] > 0.8
    pd.testing.assert_frame_equal(table, rivals(True).forecast(8, samples=4000, level=0.8))


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ({}, "horizon or x_new"),
        ({"horizon": 0}, "from 1 to"),
        ({"horizon": 2.5}, "from 1 to"),
        ({"horizon": 10**9}, "from 1 to"),
        ({"horizon": 3, "level": 1}, "level"),
        ({"horizon": 3, "quantiles": [50]}, "between 0 and 1"),
        ({"horizon": 3, "samples": 10**8}, "fewer"),
        ({"x_new": ["2020-01-01"]}, "numbers, not dates"),
    ],
)
def test_requests_that_cannot_be_met(rivals, request_, message):
    with pytest.raises(ValueError, match=message):
        rivals().forecast(**request_)


def test_the_mean_is_at_most_twice_the_median_where_the_search_chose_the_logarithm():
    x = np.arange(20.0)
    y = np.exp(np.sin(x))
    asked = with_parameters(x, y, {"RBF": ([0.01, 4, 0.3], 0)}, log=True)
    plain = with_parameters(x, y, {"RBF": ([0.01, 4, 0.3], 0)})._fits
    chosen = jc.Result(replace(plain, shift=np.zeros(1), mean=asked._fits.mean))
    median = np.exp(np.sin(x).mean())  # Far ahead, log y is normal with a variance of 4.01.
    assert asked.predict([99.0]).mean == pytest.approx(median * np.exp(4.01 / 2), rel=1e-3)
    assert chosen.predict([99.0]).mean == pytest.approx(2 * median, rel=1e-3)


def test_a_log_scale_names_the_value_that_it_cannot_take():
    with pytest.raises(ValueError, match="sales is 0 at 2010-04"):
        jc.search(SALES.mask(SALES.index == "2010-04-01", 0), log=True)


def test_a_backtest_equals_separate_searches_on_the_earlier_points():
    test = sales_result().backtest(4, folds=2)
    assert list(test.table["x"]) == list(MONTHS[112:120])
    np.testing.assert_allclose(test.table["actual"], SALES[112:])
    np.testing.assert_allclose(test.table["naive"], np.repeat(SALES.iloc[[111, 115]], 4))
    alone = jc.search(SALES[:112], candidates=jc.COMPOSITIONS).forecast(4)
    np.testing.assert_allclose(test.table[["mean", "upper"]][:4], alone[["mean", "upper"]], 1e-4)
    assert test.mae < test.rmse < 1.5 < test.naive_mae
    with pytest.raises(ValueError, match="needs 128 points"):
        sales_result().backtest(40)


def test_an_update_is_as_good_as_a_fresh_search_and_counts_no_point_twice():
    with pytest.warns(UserWarning, match="20 of these points"):
        grown = sales_result().update(ALL_SALES[100:131])
    grown = grown.update("2020-12-01", ALL_SALES.iloc[-1])
    fresh = jc.search(ALL_SALES, candidates=jc.COMPOSITIONS)
    assert (grown.n, sales_result().n) == (132, 120)
    assert grown.best.bic < fresh.best.bic + 0.1
    assert grown.forecast(1)["x"][0] == pd.Timestamp("2021-01-01")


def test_a_batch_keeps_its_names_and_its_own_ends():
    wide = pd.DataFrame({"north": SALES, "south": 2 * SALES[:110], "shut": np.nan})
    result = jc.search(wide, candidates=jc.COMPOSITIONS)
    table = result.forecast(2).set_index("id")
    assert list(table.loc["south", "x"]) == list(MONTHS[110:112])
    assert table.loc["shut", "mean"].isna().all()
    np.testing.assert_allclose(table.loc["north", "mean"], sales_result().forecast(2)["mean"], 1e-4)
    winners = result.to_frame().query("rank == 1").set_index("id")
    assert winners.loc["south", "kernel"] == str(result["south"].best.kernel)
    assert winners.loc["south", "log_evidence"] == result["south"].log_evidence.max()
    assert winners.loc["shut", "status"] == "failed"
    assert "south" in result[1].describe() and "south" in result._repr_html_()
    grown = result.update(pd.DataFrame({"south": 2 * SALES[110:112], "north": np.nan}))
    assert grown.n.tolist() == [120, 112, 0]
