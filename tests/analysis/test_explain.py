"""Parts, sentences and checks say what is in series whose contents are known."""

import re

import numpy as np
import pandas as pd
import pytest
from made_up import SALES, sales_result, with_parameters

X = np.arange(120.0)
NOISE = np.random.default_rng(0).normal(size=120)


def figure(pattern, text):
    found = re.search(pattern.replace("#", r"(-?[\d.]*\d)"), text)
    assert found, text
    return float(found[1])


def test_parts_add_up_to_the_prediction_and_match_a_dense_gaussian():
    y = 5 + 0.05 * X + np.sin(2 * np.pi * X / 12) + 0.1 * NOISE
    result = with_parameters(X, y, {"LIN+PER": ([0.01, 0.002, 1.5, 60, 12, 2], 0)})
    new = np.linspace(-5, 140, 30)
    found = result.decompose(new)
    total = found.mean + sum(part.mean for part in found.parts)
    np.testing.assert_allclose(total, result.predict(new).mean, atol=1e-7)

    def line(a, b):
        return 0.002 * np.outer(a - 60, b - 60)

    def cycle(a, b):
        return 1.5 * np.exp(-2 * np.sin(np.pi * (a[:, None] - b) / 12) ** 2 / 2**2)

    inverse = np.linalg.inv(line(X, X) + cycle(X, X) + 0.01 * np.eye(120))
    for part, k in zip(found.parts, (line, cycle), strict=True):
        np.testing.assert_allclose(part.mean, k(new, X) @ inverse @ (y - y.mean()), atol=1e-7)
        variance = np.diag(k(new, new) - k(new, X) @ inverse @ k(X, new))
        np.testing.assert_allclose(part.std**2, variance, atol=1e-8)
    shares = [part.share for part in found.parts] + [found.noise_share]
    np.testing.assert_allclose(shares, np.array([3, 0.5, 0.01]) / 3.51, atol=0.01)
    assert found.to_frame().shape == (30, 5)


@pytest.mark.slow
def test_a_searched_series_is_described_with_its_true_numbers():
    text = sales_result().describe()
    assert figure("rises by # per year", text) == pytest.approx(6, rel=0.03)
    assert "a cycle of 1 year (12 months)" in text and "peaking in April" in text
    assert figure("spans #", text) == pytest.approx(20, rel=0.05)
    assert figure("standard deviation of #", text) == pytest.approx(1, rel=0.2)
    assert isinstance(sales_result().decompose().x, pd.DatetimeIndex)
    assert sales_result().check().warnings == ()


def test_a_growing_cycle():
    y = (1 + X / 20) * np.sin(2 * np.pi * X / 10) + 0.05 * NOISE
    text = with_parameters(X, y, {"LIN*PER": ([0.0025, 0.003, -20, 10, 2], 0)}).describe()
    # It is sampled at a tenth of a turn, which reaches 0.95 of each peak.
    assert figure("grown from #", text) == pytest.approx(1.9 * 1.25, rel=0.05)
    assert figure(r"grown from .*\) to #", text) == pytest.approx(1.9 * 6.7, rel=0.05)


def test_a_product_of_cycles_repeats_at_their_common_multiple():
    y = np.sin(2 * np.pi * X / 6) * np.sin(2 * np.pi * X / 4) + 0.05 * NOISE
    text = with_parameters(X, y, {"PER*PER": ([0.0025, 1, 6, 1, 4, 1], 0)}).describe()
    assert figure("a cycle of #", text) == 12


def test_a_changepoint_and_growing_noise():
    days = pd.date_range("2021-01-01", periods=120)
    y = 0.3 * np.maximum(X - 60, 0) + 0.002 * (X + 10) * NOISE
    flat = [1e-4, 1e3, 4e-6, 0.1, -10, 60, 59.6, 0.5]
    text = with_parameters(days, y, {"CONST+LIN*WN+LIN*AFTER": (flat, 0)}).describe()
    assert figure("up by # per month .* from 2021-03-02", text) == pytest.approx(9.13, rel=0.05)
    assert figure("going from 0.022 to #", text) == 0.26


def test_a_slope_on_a_log_scale_is_a_percentage():
    y = 1.02**X * np.exp(0.01 * NOISE)
    text = with_parameters(X, y, {"LIN": ([1e-4, 4e-4, 59.5], 0)}, log=True).describe()
    assert figure("rises by #% per unit", text) == pytest.approx(2, rel=0.02)


def test_noise_is_called_noise():
    result = with_parameters(X, 50 + 2 * NOISE, {"WN": ([1, 3], 0)})
    assert figure("noise about a level of #", result.describe()) == pytest.approx(50, abs=0.5)
    assert figure("standard deviation of #", result.describe()) == 2
    assert result.decompose().parts[0].share == 1
    assert "may be noise" in result.check().warnings[0]


@pytest.mark.parametrize(("lead", "verdict"), [(1, "close.*LIN .73%.*RBF .27%"), (9, "clear")])
def test_close_evidence_is_said_to_be_close(lead, verdict):
    fits = {"LIN": ([1e-4, 4e-4, 59.5], lead), "RBF": ([1e-4, 1, 50], 0)}
    assert re.search(verdict, with_parameters(X, 0.02 * X, fits)._repr_html_())


def test_leave_one_out_checks_equal_predictions_without_the_point():
    y, fits = 0.05 * X + NOISE, {"LIN": ([1, 0.0025, 59.5], 0)}
    checks = with_parameters(X, y, fits).check(level=0.8)
    matrix, others = 0.0025 * np.outer(X - 59.5, X - 59.5) + np.eye(120), X != 7
    gain = np.linalg.solve(matrix[others][:, others], matrix[others, 7])
    mean, variance = (
        y.mean() + gain @ (y - y.mean())[others],
        matrix[7, 7] - gain @ matrix[others, 7],
    )
    assert checks.predicted[7] == pytest.approx(mean)
    assert checks.residuals[7] == pytest.approx((y[7] - mean) / np.sqrt(variance))
    assert checks.coverage == np.mean(abs(checks.residuals) < 1.281552)
    assert checks.p_value > 0.01 and checks.warnings == ()


def test_a_poor_fit_an_outlier_and_narrow_intervals_draw_warnings():
    assert "No candidate fits well" in sales_result().check(candidate="LIN").warnings[0]
    spiked = pd.Series(X + NOISE + 9 * (X == 14), SALES.index)
    assert (
        "at 2011-03"
        in with_parameters(spiked, None, {"LIN": ([1, 99, 2015], 0)}).check().warnings[0]
    )
    narrow = with_parameters(X, X + NOISE, {"LIN": ([0.1, 1, 59.5], 0)}).check()
    assert any("cover only" in warning for warning in narrow.warnings)
