"""Regular dates become a grid, and the grid continues on the same calendar."""

import io

import numpy as np
import pandas as pd
import pytest

import jaxcomp as jc
from jaxcomp._data.calendar import Calendar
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


def stamps(start, end, freq, keep, **options):
    every = pd.date_range(start, end, freq=freq, **options)
    return every[keep(every)]


def in_hours(t):
    return (t.hour >= 8) & (t.hour <= 17)


def in_summer(t):
    return t.month.isin([6, 7, 8])


# Each is the whole pattern, and how many of its stamps are data.
PATTERNS = {
    "opening hours": (stamps("2024-03-04", "2024-03-20", "h", in_hours), 120),
    "and no weekends": (
        stamps("2024-03-04", "2024-04-20", "h", lambda t: in_hours(t) & (t.day_of_week < 5)),
        150,
    ),
    "and a clock change": (
        stamps("2024-03-20", "2024-04-20", "h", in_hours, tz="Europe/Berlin"),
        150,
    ),
    "and a clock change ahead": (
        stamps("2024-03-20", "2024-04-20", "h", in_hours, tz="Europe/Berlin"),
        80,
    ),
    "three times a day": (
        stamps("2024-03-04", "2024-04-20", "h", lambda t: t.hour.isin([7, 12, 19])),
        90,
    ),
    "summer months": (stamps("2015", "2025", "MS", in_summer), 18),
    "summer days": (stamps("2021", "2025", "D", in_summer), 184),
    "summer weekdays": (stamps("2018", "2025", "B", in_summer), 330),
    "semi-monthly": (pd.date_range("2019-01-01", periods=70, freq="SMS"), 48),
    "semi-monthly, to the end": (pd.date_range("2019-01-01", periods=70, freq="SME"), 49),
    "thrice a month": (stamps("2019", "2021", "D", lambda t: t.day.isin([1, 11, 21])), 40),
}


def ahead(data, horizon):
    return data.labels.to_index(data.labels.future(data.x, horizon))


@pytest.mark.parametrize("name", PATTERNS)
def test_forecasts_continue_the_pattern_of_stamps(name):
    dates, n = PATTERNS[name]
    data = jc.read(pd.Series(1.0, dates[:n]))
    assert list(data.labels.to_index(data.x)) == list(dates[:n])
    assert list(ahead(data, len(dates) - n)) == list(dates[n:])


@pytest.mark.parametrize("freq", ["h", "D", "MS"])
@pytest.mark.parametrize("lost", [0.05, 0.3, 0.6, "a run"])
def test_chance_gaps_are_no_pattern(freq, lost):
    n = 60 if freq == "MS" else 600
    dates = pd.date_range("2019-01-01", periods=2 * n, freq=freq)
    for seed in range(5):
        rng = np.random.default_rng(seed)
        keep = abs(np.arange(n) - n // 2) > n // 15 if lost == "a run" else rng.random(n) > lost
        keep[-1] = True
        data = jc.read(pd.Series(rng.normal(size=n).cumsum(), dates[:n])[keep])
        assert list(ahead(data, n)) == list(dates[n:])


def test_a_stray_saturday_is_not_a_working_day_but_new_ones_are():
    days = pd.bdate_range("2023-01-02", "2023-06-16")
    for stray in ("2023-03-04", "2023-06-17"):
        data = jc.read(pd.Series(1.0, days.union([pd.Timestamp(stray)])))
        assert list(ahead(data, 10)) == list(pd.bdate_range("2023-06-19", periods=10))
    data = jc.read(pd.Series(1.0, days.union(pd.to_datetime(["2023-06-03", "2023-06-10"]))))
    assert ahead(data, 1)[0] == pd.Timestamp("2023-06-17")


def test_months_on_a_loose_day_are_months():
    loose = CALENDARS["MS"] + pd.to_timedelta(np.resize([2, 0, 2, 4, 3, 1, 2], 40), "D")
    data = jc.read(pd.Series(1.0, loose))
    np.testing.assert_allclose(data.x, 2019 + np.arange(40) / 12)
    assert list(ahead(data, 2).strftime("%F")) == ["2022-05-03", "2022-06-03"]


@pytest.mark.parametrize("zone", ["Europe/Berlin", "Europe/London", "America/New_York"])
@pytest.mark.parametrize("freq", ["MS", "W", "B"])
def test_local_midnights_stamped_in_utc_do_not_drift(zone, freq):
    dates = pd.date_range("2019-01-01", periods=150, freq=freq, tz=zone).tz_convert("UTC")
    data = jc.read(pd.Series(1.0, dates[:100]))
    np.testing.assert_allclose(np.diff(data.x), data.x[1] - data.x[0])
    assert abs(ahead(data, 50) - dates[100:]).max() <= pd.Timedelta(hours=1)


@pytest.mark.parametrize("start", ["2024-03-27", "2024-10-23"])
@pytest.mark.parametrize("form", ["zone", "offsets", "%z"])
def test_values_that_follow_the_local_clock_are_read_on_it(start, form):
    hours = pd.date_range(start, periods=150, freq="h", tz="Europe/Berlin")
    load = pd.Series(20.0 + 80 * in_hours(hours), hours, name="load")[:120]
    load += np.random.default_rng(0).normal(size=120)
    options = {"date_format": "%Y-%m-%d %H:%M:%S%z"} if form == "%z" else {}
    data = jc.read(load if form == "zone" else io.StringIO(load.to_csv()), **options)
    np.testing.assert_array_equal(data.x % 24, hours[:120].hour)
    np.testing.assert_array_equal(data.labels.to_numbers(hours[:120]), data.x)
    assert list(ahead(data, 30)) == list(hours[120:])


def test_the_local_clock_skips_the_hour_that_does_not_exist():
    calendar = Calendar("hour", "2024-03-31", zone="Europe/Berlin", local=True, pattern=True)
    assert calendar.future(np.arange(-5.0, 1), 3).tolist() == [1, 3, 4]


def test_values_that_repeat_by_the_month_are_read_by_its_days():
    days = pd.date_range("2024-01-01", periods=200)
    noise = np.random.default_rng(0).normal(size=200)
    data = jc.read(pd.Series(noise + 20 * days.is_month_end, days)[:122])
    assert list(ahead(data, 78)) == list(days[122:])
    np.testing.assert_allclose(np.diff(data.labels.to_numbers(days[days.is_month_end])), 1 / 12)
    for period in (7, 27, 29.5, 30, 33, 365):
        wave = 20 * np.sin(2 * np.pi * np.arange(200) / period)
        assert jc.read(pd.Series(noise + wave, days)).labels.unit == "day"


def test_a_calendar_saved_without_a_pattern_goes_on_by_its_step():
    labels = Labels(calendar=Calendar("hour", "2024-03-04T08:00"), unit="hour")
    x = (24.0 * np.arange(12)[:, None] + np.arange(10)).ravel()
    np.testing.assert_allclose(labels.future(x, 2), [274, 275])
