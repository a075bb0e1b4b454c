"""Inputs for which a warning is not enough: they are read rightly, or refused with a remedy."""

import io
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from made_up import SALES, with_parameters

import jaxcomp as jc
from jaxcomp._analysis.driven import as_dataset
from jaxcomp._analysis.forecast import future
from jaxcomp._analysis.update import extend
from jaxcomp._api import _inputs
from jaxcomp._data.inputs import prepare
from jaxcomp._records.fits import Fits, Settings
from jaxcomp._search.reach import as_periods


def read(table, **options):
    return jc.read(io.StringIO(table.to_csv(index=False)), **options)


def unfitted(given):
    data, _, labels = prepare(given, None)
    return replace(Fits.blank(data, [], 1, Settings()), labels=labels)


def long_table(**dates):
    parts = [pd.DataFrame({"id": name, "date": own, "y": 1.0}) for name, own in dates.items()]
    return read(pd.concat(parts), id="id")


def test_each_series_of_a_batch_goes_on_by_its_own_calendar():
    months = pd.date_range("2020-01-01", periods=26, freq="MS")
    for given in (
        long_table(a=months[:24], b=months[23:24]),
        long_table(a=pd.date_range("2020", periods=700), b=months[:24]),
    ):
        fits = unfitted(given)
        assert fits.labels.to_index(future(fits, 2)[1, :, 0]).tolist() == months[24:].tolist()


def test_weekly_series_on_different_days_make_no_working_week():
    sundays = pd.date_range("2020-01-05", periods=40, freq="W")
    assert long_table(a=sundays, b=sundays + pd.Timedelta(days=1)).labels.unit == "day"
    assert long_table(a=sundays, b=pd.bdate_range("2020", periods=9)).labels.unit != "year"
    assert long_table(a=pd.bdate_range("2020", periods=60)).labels.unit == "weekday"


def test_periods_take_units_and_a_count_of_steps_is_not_taken_for_years():
    data, _, labels = prepare(SALES, None)
    assert as_periods(["12 months", "quarter", 2, "12 years"], data, labels) == [1, 0.25, 2, 12]
    days, _, daily = prepare(pd.bdate_range("2020", periods=60), np.ones(60))
    assert as_periods(pd.Timedelta(days=14), days, daily) == [10]
    for search in jc.search, jc.discover:
        with pytest.raises(ValueError, match=r"in years here, and not 1 year.*'12 months'"):
            search(SALES, periods=[12])
    with pytest.raises(ValueError, match="x is not dates"):
        jc.discover(np.arange(30), np.ones(30), periods="1 week")


def test_percentages_have_a_ceiling_unless_they_pass_it():
    table = pd.DataFrame(
        {"x": [1, 2, 3], "full": ["5%", "50%", "100%"], "index": ["5%", "6%", "120%"]}
    )
    bounds = _inputs(read(table, y=["full", "index"]), None, None, False, None, None)[0].bounds
    np.testing.assert_array_equal(bounds, [[np.nan, 100], [np.nan, np.nan]])


@pytest.mark.parametrize(
    "form", [lambda e: e.name, lambda e: e, lambda e: e.to_numpy(), lambda e: e[::-1].rename(None)]
)
def test_error_bars_follow_their_rows(form):
    frame = pd.DataFrame({"date": pd.date_range("2020", periods=5)[::-1], "v": [5.0, 4, 3, 2, 1]})
    frame["e"] = frame["v"] / 10
    data = prepare(frame, "v", form(frame["e"]))[0]
    np.testing.assert_array_equal(data.y_error, data.y / 10)
    assert data.y.tolist() == [[1, 2, 3, 4, 5]]


def test_a_dataframe_keeps_its_numbers_and_what_reading_changes_is_said():
    frame = pd.DataFrame({"day": 58000 + np.arange(6), "flux": [20, 21, -999, 20, 22, 19.0]})
    with pytest.warns(UserWarning, match="-999.*taken as missing"):
        data, _, labels = prepare(frame, None)
    assert labels.calendar is None and data.x[0, 0, 0] == 58000 and np.isnan(data.y[0, 2])
    assert jc.read(frame, missing="NA").y[2] == -999


def test_two_shops_are_not_pooled_unless_the_shop_is_a_covariate():
    table = pd.DataFrame({"t": [*range(6)] * 2, "shop": [*"aaaaaabbbbbb"], "sold": range(12)})
    with pytest.raises(ValueError, match=r"id='shop'.*covariates='shop'"):
        read(table, x="t", y="sold")
    assert read(table, x="t", y="sold", covariates="shop").y.shape == (12,)


def test_a_first_row_with_only_a_time_is_skipped_and_named():
    days = pd.bdate_range("2022-03-01", periods=9).strftime("%Y/%m/%d")[::-1]
    data = read(pd.DataFrame({"date": ["15:30", *days], "close": np.arange(10) + 0.5}))
    assert len(data.y) == 9 and any(note.startswith("Skipped line 2") for note in data.notes)


def test_the_advice_for_counted_years_works():
    table = pd.DataFrame(
        {"Month": [f"{1 + i // 12}-{1 + i % 12:02}" for i in range(30)], "Units": 1.5}
    )
    with pytest.raises(ValueError, match=r"x='row'.*x='Month'.*date_format='%y-%m'"):
        read(table)
    np.testing.assert_allclose(np.diff(read(table, x="Month", date_format="%y-%m").x), 1 / 12)


def updated(fits, *new):
    return extend(fits.data, fits.labels, as_dataset(fits, *new, None, None))


def test_an_update_corrects_a_value_unless_the_series_repeats_its_x():
    once, twice = (
        with_parameters(x, [1.0, 2, 3], {"WN": ([1, 1], 0)})._fits for x in ([0, 1, 2], [0, 1, 1])
    )
    with pytest.warns(UserWarning, match="1 of these points replace"):
        np.testing.assert_array_equal(updated(once, [1], [7.0])[0].y, [[1, np.nan, 3, 7]])
    np.testing.assert_array_equal(updated(twice, [1], [7.0])[0].y, [[1, 2, 3, 7]])


def test_a_batch_takes_one_new_row_for_each_series():
    days = pd.date_range("2024-04-20", periods=11)
    data, _ = updated(
        unfitted(long_table(a=days[:10], b=days[:10])), long_table(a=days[10:], b=days[10:]), None
    )
    np.testing.assert_array_equal(data.x[..., 0], [range(11)] * 2)


def test_every_code_is_found_and_so_is_one_in_a_covariate():
    table = pd.DataFrame(
        {"t": range(6), "y": [20, -999, 21, -9999, 19, 22], "z": [1, 2, 999.9, 4, 5, 6]}
    )
    data = read(table, x="t", y="y", covariates="z")
    assert np.flatnonzero(np.isnan(data.y)).tolist() == [1, 3] and np.isnan(data.covariates[2, 0])


def test_an_update_of_another_quantity_is_refused():
    with pytest.raises(ValueError, match="is of 'sales', and the new points are of 'cost'"):
        updated(unfitted(jc.read(SALES[:100])), SALES[100:].rename("cost"), None)


@pytest.mark.parametrize("hours", [[0], [0, 6, 12, 18], range(9, 17)])
@pytest.mark.parametrize("first", ["2021-09-01", "2022-02-01"], ids=["changed before", "not yet"])
@pytest.mark.parametrize("until", ["2022-03-20", "2022-03-27"])
def test_an_update_across_a_clock_change_stays_on_the_local_grid(hours, first, until):
    stamps = pd.date_range(first, "2022-04-03", freq="h", tz="Europe/Berlin")
    stamps = stamps[stamps.hour.isin(hours)]
    table = pd.DataFrame({"time": stamps.map(pd.Timestamp.isoformat), "y": np.arange(len(stamps))})
    old = stamps.tz_localize(None) < until
    x = updated(unfitted(read(table[old])), read(table[~old]), None)[0].x[0, :, 0]
    np.testing.assert_allclose(x, read(table).x, atol=1e-6)
