"""Covariates arrive the same from files, tables and arrays, and bad ones are refused by name."""

import io

import holidays
import numpy as np
import pandas as pd
import pytest

import jaxcomp as jc
from jaxcomp._api import _inputs
from jaxcomp._data.design import Design
from jaxcomp._data.labels import Driver

TEXT = """day;sold;price;offer;sky
2024-07-05;7;1,5;yes;rain
2024-07-03;5;2,5;no;sun
2024-07-04;6;2;no;sun
2024-07-06;;3;yes;none
"""
TABLE = pd.DataFrame(
    {
        "day": pd.date_range("2024-07-03", periods=4),
        "sold": [5, 6, 7, np.nan],
        "price": [2.5, 2, 1.5, 3],
        "offer": [False, False, True, True],
        "sky": ["sun", "sun", "rain", "none"],
    }
)
NAMES = ["price", "offer", "sky"]
DATED = TABLE.set_index("day")


def prepared(x, y=None, covariates=None, holidays=None):
    return _inputs(x, y, None, False, covariates, holidays)


@pytest.mark.parametrize(
    "given",
    [
        lambda: (jc.read(io.StringIO(TEXT), y="sold", covariates=NAMES),),
        lambda: (jc.read(TABLE, x=["day", *NAMES], y="sold"),),
        lambda: (TABLE, "sold", NAMES),
        lambda: (DATED, None, NAMES),
        lambda: (DATED["sold"][:3], None, DATED[NAMES]),
        lambda: (DATED["sold"], None, TABLE[NAMES].to_dict("list")),
        lambda: (TABLE["day"], TABLE["sold"], TABLE[NAMES]),
        lambda: (TABLE[["day", *NAMES]], TABLE["sold"]),
    ],
)
def test_every_form_gives_the_same_numbers(given):
    data, values, batched, labels = prepared(*given())
    assert [d.name for d in labels.drivers] == NAMES and labels.unit == "day" and not batched
    np.testing.assert_array_equal(data.x[0, :, 0], range(4))
    np.testing.assert_array_equal(data.y[0], TABLE["sold"])
    np.testing.assert_array_equal(values[0, :, :2], TABLE[NAMES[:2]].astype(float))
    levels = labels.drivers[2].levels
    assert levels[0] == "sun" and [levels[int(i)] for i in values[0, :, 2]] == list(TABLE["sky"])


def test_each_series_of_a_long_table_has_its_own_values():
    long = pd.concat([TABLE.assign(shop="a"), TABLE[:3].assign(shop="b", price=[7, 8, 9])])
    data = jc.read(long, y="sold", id="shop", covariates="price")
    assert "1 of the rows give the covariates' future values." in data.notes
    np.testing.assert_array_equal(prepared(data)[1][:, :3, 0], [[2.5, 2, 1.5], [7, 8, 9]])


def test_holidays_mark_their_day_and_count_in_their_month():
    _, values, _, labels = prepared(DATED["sold"], holidays="us")
    assert labels.drivers[0].name == "holiday" and values.ravel().tolist() == [0, 1, 0, 0]
    months = pd.date_range("2023-01-01", periods=12, freq="ME")
    counts = prepared(months, np.arange(12), holidays="DE-BY")[1][0, :, 0]
    assert counts[:7].tolist() == [2, 0, 0, 2, 3, 1, 0] and counts[11] == 2


@pytest.mark.parametrize("freq", ["W", "W-FRI", "QE", "QS", "YE", "ME"])
def test_holidays_count_in_the_period_that_pandas_has_put_them_in(freq):
    days = pd.date_range("2010-01-01", "2023-12-31")
    marks = pd.Series([*map(holidays.country_holidays("DE").__contains__, days)], days)
    expected = marks.resample(freq).sum()[1:-1]
    counts = prepared(expected.index, np.ones(len(expected)), holidays="DE")[1]
    np.testing.assert_array_equal(counts[0, :, 0], expected)


def test_the_data_show_that_their_weeks_start_on_sunday():
    sundays = pd.date_range("2020-01-05", periods=150, freq="W")
    known = holidays.country_holidays("US")
    ahead = np.array([sum(day in known for day in pd.date_range(s, periods=7)) for s in sundays])
    y = 5 * ahead + np.random.default_rng(0).normal(size=150)
    np.testing.assert_array_equal(prepared(sundays, y, holidays="US")[1][0, :, 0], ahead)


def test_easter_has_an_effect_of_its_own_in_the_month_of_its_sunday():
    months = pd.date_range("2018-01-01", "2024-12-01", freq="MS")
    _, values, _, labels = prepared(months, np.ones(len(months)), holidays="DE")
    easter = values[0, :, [driver.name for driver in labels.drivers].index("Easter")]
    assert months[easter > 0].month.tolist() == [4] * 6 + [3]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (
            (TABLE.assign(price=[1, None, 2, 3]), "sold", NAMES),
            "'price' has no value at 2024-07-04",
        ),
        ((TABLE, "sold", ["cost"]), "no column 'cost'"),
        ((TABLE, "sold", ["sold"]), "named twice"),
        ((range(4), np.ones(4), np.ones((3, 2))), "each of the 4 points"),
        ((range(4), np.ones(4), ["price"]), "need a DataFrame"),
        ((range(4), np.ones(4), {"a": [1, 2, np.inf, 4]}), r"a\[2\] is inf"),
        ((range(4), np.ones(4), TABLE[["day"]]), "holds dates"),
        ((np.eye(4), np.ones(4), range(4)), "x is one column"),
        ((range(99), np.ones(99), {"id": [f"n{i}" for i in range(99)]}), "99 different values"),
        ((range(4), np.ones(4), None, "US"), "need dates"),
        ((pd.date_range("1980", periods=9), np.ones(9), None, "DE"), "known from 1991"),
        ((DATED["sold"], None, None, "Atlantis"), "no holidays for 'Atlantis'"),
    ],
)
def test_refusals(given, message):
    with pytest.raises(ValueError, match=message):
        prepared(*given)


def test_bends_leave_the_average_slope_to_the_first_column():
    z = np.random.default_rng(0).exponential(size=(50, 1))
    design, y = Design([Driver("z")], z), np.sin(z[:, 0])
    assert np.linalg.lstsq(design(z), y)[0][0] * design.units[0] == pytest.approx(
        np.polyfit(z[:, 0], y, 1)[0]
    )
    assert not np.diff(design(np.array([[20.0], [30.0]]))[:, 1:], axis=0).any()
