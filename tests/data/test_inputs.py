"""Arrays and pandas objects become the numbers that they stand for, or are refused."""

import numpy as np
import pandas as pd
import pytest

from jaxcomp._data.inputs import prepare
from jaxcomp._data.validation import check_new_points

X = np.arange(20.0)


def test_a_list_of_masked_arrays_keeps_its_masks():
    data = prepare(X, [np.ma.masked_equal(X, 3), np.ma.masked_equal(X, 5)])[0]
    assert np.argwhere(np.isnan(data.y)).tolist() == [[0, 3], [1, 5]]


@pytest.mark.parametrize(
    "y",
    [
        X + 1j,
        pd.Series(X + 1j),
        pd.DataFrame({"a": X, "b": X + 1j}),
        np.full(20, "NaT", "datetime64[D]"),
        pd.Series(pd.date_range("2020", periods=20)),
        [*X[1:], np.datetime64("NaT", "D")],
        [*X[1:], pd.NaT],
    ],
)
def test_y_that_is_not_real_is_refused(y):
    with pytest.raises(ValueError, match="real numbers"):
        prepare(X, y)


def test_durations_are_seconds_in_every_container():
    hours = pd.to_timedelta(X, "h")
    forms = hours, pd.Series(hours), hours.to_numpy("timedelta64[h]"), list(hours)
    for given in (pd.Series(X, hours), None), *((x, X) for x in forms):
        data, _, labels = prepare(*given)
        np.testing.assert_array_equal(data.x.ravel(), 3600 * X)
        for x in forms:
            points = check_new_points(labels.to_numbers(x), data, False)
            np.testing.assert_array_equal(points, data.x)
    assert prepare(hours, X)[2].duration(86400).startswith("1 day")
    with pytest.raises(ValueError, match=r"x\[3\] is nan"):
        prepare(hours.where(X != 3), X)


def test_a_series_of_tiny_values_is_named_and_fails_alone():
    with pytest.warns(UserWarning, match="Series 'b' has every y below"):
        data = prepare(X, pd.DataFrame({"a": X, "b": X * 1e-200}))[0]
    np.testing.assert_array_equal(data.y, [X, X * np.nan])


def test_one_stray_x_is_refused(recwarn):
    prepare(2.0**X, X)
    assert not recwarn
    with pytest.raises(ValueError, match=r"x is -1e\+07 at position 4 of series 1"):
        prepare([X, np.where(X == 4, -1e7, X)], [X, X])
