"""A cycle is what the fitted function shows at the points, whatever is beside it in a batch."""

import numpy as np
import pytest

import jaxcomp as jc
from jaxcomp._analysis.harmonics import shown

STEPS = np.arange(120.0)


def noise(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape or 120)


def wave(period, x=STEPS):
    return np.sin(2 * np.pi * x / period + 1)


WEEK = wave(7) + 2 * wave(3.5) + wave(7 / 3) + 0.3 * noise(0)
LONG = np.arange(700.0)
SCATTERED = np.sort(np.random.default_rng(1).uniform(0, 120, 120))


@pytest.mark.parametrize(
    ("x", "y", "period", "lengthscale", "expected"),
    [
        (STEPS, WEEK, 7, 0.5, 7),
        (STEPS, WEEK, 3.5, 0.8, 7),
        (STEPS, WEEK, 7 / 3, 1.0, 7),
        (STEPS, WEEK, 14, 0.3, 7),
        (STEPS, wave(3.5) + 0.1 * noise(2), 3.5, 2.0, 3.5),
        (STEPS, wave(2.4) + 0.1 * noise(3), 12, 0.3, 2.4),
        (LONG, 4.0 * (LONG % 30 == 0) + 0.3 * noise(4, 700), 30 / 7, 0.3, 30),
        (LONG, wave(55, LONG) + noise(5, 700), 3 / (1 + 1 / 55), 0.35, 55),
        # Months in weekly data repeat exactly only after 100 weeks.
        (LONG, np.exp(3 * wave(100 / 23, LONG)) + 0.3 * noise(6, 700), 100 / 23, 0.5, 100 / 23),
        (SCATTERED, wave(9, SCATTERED) + 0.3 * noise(7), 18, 0.4, 9),
        (STEPS[:60], np.sin(2 * np.pi * STEPS[:60] / 7) + 0.2 * noise(0, 60), 14, 0.5, 7),
        (STEPS, noise(8), 9, 0.5, 9),
    ],
)
def test_the_period_that_harmonics_and_their_aliases_amount_to(x, y, period, lengthscale, expected):
    assert shown(period, lengthscale, x, y).period == pytest.approx(expected, 1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("find", [jc.discover, jc.search])
def test_a_week_is_seven_days(find):
    y = np.tile(noise(10, 20, 7), 18)[:, :120] + 0.1 * noise(11, 20, 120)
    periods = [[cycle.period for cycle in one.cycles] for one in find(STEPS, y)]
    assert periods == [[pytest.approx(7, abs=0.05)]] * 20


@pytest.mark.slow
def test_an_alternation_has_a_sharp_period_of_two_and_narrow_intervals():
    found = jc.discover(STEPS, (-1) ** STEPS + 0.1 * noise(12))
    assert found.cycles[0].interval == pytest.approx((2, 2), abs=0.01)
    ahead = found.predict([120.0, 121, 130])
    np.testing.assert_allclose(ahead.mean, [1, -1, 1], atol=0.05)
    np.testing.assert_allclose(ahead.std, 0.1, atol=0.02)


@pytest.mark.slow
def test_monthly_years_have_their_cycle_in_any_company():
    x, y = 1990 + STEPS / 12, 0.5 * wave(12) + noise(13)
    alone = jc.discover(x, y)
    assert alone.cycles[0].period == 1
    for first in (1850 + STEPS, noise(14)), (x, np.full(120, np.nan)):
        beside = jc.discover([first[0], x], [first[1], y])[1]
        assert beside.best.kernel == alone.best.kernel
        assert beside.best.weight == pytest.approx(alone.best.weight, abs=1e-3)


@pytest.mark.slow
def test_monthly_data_beside_daily_data_never_has_a_week():
    days = np.arange("2010-01-01", "2020-01-01", dtype="datetime64[D]")
    firsts, y = days == days.astype("datetime64[M]"), np.full((2, len(days)), np.nan)
    y[0, :120], y[1, firsts] = wave(7) + 0.3 * noise(15), wave(12) + 0.3 * noise(16)
    daily, monthly = jc.discover(days, y)
    assert [one.cycles[0].period for one in (daily, monthly)] == pytest.approx([7, 365.25])
    assert not any("period=7" in str(tree) for tree in monthly.candidates)
