"""Regular dates become a grid, and the grid continues on the same calendar."""

import io

import numpy as np
import pandas as pd
import pytest

import jaxcomp as jc
from jaxcomp._data.grid import spacing_of
from jaxcomp._data.labels import Labels

CALENDARS = {
    **{
        freq: pd.date_range("2019-01-01", periods=40, freq=freq)
        for freq in (
            "MS",
            "ME",
            "BME",
            "BMS",
            "QS",
            "QE",
            "YS",
            "YE",
            "W",
            "D",
            "B",
            "28D",
            "15min",
        )
    },
    "mid-month": pd.date_range("2019-01-01", periods=40, freq="MS") + pd.Timedelta(days=14),
    "the 30th": pd.DatetimeIndex(
        [pd.Timestamp("2019-01-30") + pd.DateOffset(months=i) for i in range(40)]
    ),
    "Sunday to Thursday": pd.bdate_range(
        "2019-01-01", periods=40, freq="C", weekmask="Sun Mon Tue Wed Thu"
    ),
    "hours over a clock change": pd.date_range(
        "2021-10-30", periods=40, freq="h", tz="Europe/Berlin"
    ),
    "days over a clock change": pd.date_range("2021-02-25 09:00", periods=40, tz="Europe/Berlin"),
    "milliseconds": pd.date_range("2023-11-14 22:13", periods=40, freq="5ms"),
}


@pytest.mark.parametrize("name", CALENDARS)
@pytest.mark.parametrize("gaps", [False, True])
def test_forecast_dates_continue_the_calendar(name, gaps):
    dates = CALENDARS[name]
    seen = np.delete(np.arange(30), [3, 4, 17] if gaps else [])
    data = jc.read(pd.Series(1.0, dates[seen]))
    np.testing.assert_allclose((data.x - data.x[0]) / (data.x[1] - data.x[0]), seen, atol=1e-8)
    future = data.labels.future(data.x, 10)
    assert list(data.labels.to_index(future)) == list(dates[30:])
    np.testing.assert_allclose(data.labels.to_numbers(dates[30:]), future)


@pytest.mark.parametrize("start", ["2021-03-27", "2021-10-30"])
def test_offsets_in_a_file_lose_and_double_no_hour(start):
    hours = pd.date_range(start, periods=48, freq="h", tz="Europe/Berlin")
    data = jc.read(io.StringIO(pd.Series(range(48), hours, name="load").to_csv()))
    np.testing.assert_array_equal(data.x, np.arange(48))
    assert list(data.labels.to_index(data.x)) == list(hours)


def test_dates_off_the_calendar_map_there_and_back():
    labels = jc.read(pd.Series(1.0, CALENDARS["ME"])).labels
    dates = pd.DatetimeIndex(["2018-07-04", "2020-02-15", "2031-12-30"])
    assert list(labels.to_index(labels.to_numbers(dates)).round("min")) == list(dates)


def test_spacing_of_rounded_years_and_sparse_grids():
    assert spacing_of(np.round(1990 + np.arange(100) / 12, 2)) == pytest.approx(1 / 12, rel=1e-3)
    assert spacing_of(np.sort(np.random.default_rng(0).choice(200, 80, replace=False))) == 1


@pytest.mark.parametrize(
    ("unit", "length", "text"),
    [
        ("year", 1.002, "1 year (12 months)"),
        ("year", 0.25, "3 months"),
        ("year", 10.9, "10.9 years"),
        ("day", 7, "1 week (7 days)"),
        ("day", 365.2, "1 year (365 days)"),
        ("day", 29.5, "29.5 days"),
        ("hour", 24, "1 day (24 hours)"),
        ("hour", 0.5, "30 minutes"),
        (None, 12.004, "12"),
    ],
)
def test_durations_are_in_calendar_units(unit, length, text):
    assert Labels(unit=unit).duration(length) == text


@pytest.mark.parametrize(
    ("freq", "periods"),
    [("MS", (1,)), ("D", (7, 365.25)), ("B", (5, 260.893)), ("15min", (24, 168, 8766))],
)
def test_natural_periods(freq, periods):
    labels = jc.read(pd.Series(1.0, CALENDARS[freq])).labels
    assert labels.natural_periods() == pytest.approx(periods, rel=1e-5)
    assert Labels().natural_periods() == ()
