"""The spacing of x that is on no grid."""

import numpy as np
import pytest

import jaxcomp as jc
from jaxcomp._data.grid import spacing_of

RNG = np.random.default_rng(0)
STEPS = np.arange(48.0)


@pytest.mark.parametrize(
    "x",
    [
        np.r_[STEPS, STEPS + 1e-3],
        np.r_[STEPS, STEPS[1:] - 1e-9],
        np.r_[STEPS[:4], STEPS[:4] + 1e-3],
        np.r_[STEPS, STEPS + 1e-3, STEPS + 500, STEPS + 500.001],
        STEPS.repeat(3) + RNG.normal(0, 0.01, 144),
        STEPS.repeat(10) + RNG.normal(0, 0.001, 480),
    ],
)
def test_nearly_repeated_x_keeps_its_step(x):
    assert spacing_of(x) == pytest.approx(1, rel=0.02)


@pytest.mark.parametrize(
    "x",
    [
        *RNG.uniform(size=(3, 30)),
        RNG.uniform(size=5000),
        np.r_[RNG.uniform(size=50), 1000 + RNG.uniform(size=50)],  # two bursts
        np.ravel(365.25 * STEPS[:40, None] + STEPS[:31]),  # every July
    ],
)
def test_close_x_that_are_no_repeats_keep_their_median_gap(x):
    assert spacing_of(x) == pytest.approx(np.median(np.diff(np.sort(x))))


@pytest.mark.slow
def test_nearly_repeated_x_keeps_the_period_and_the_horizon():
    x = np.r_[STEPS[:8], STEPS[:8] + 1e-3]
    y = np.sin(2 * np.pi * x / 3.5) + np.random.default_rng(1).normal(0, 0.02, 16)
    result = jc.search(x, y, ["LIN", "RBF", "PER"])
    assert result.candidate("PER").params.factors[0]["period"] == pytest.approx(3.5, rel=0.02)
    np.testing.assert_allclose(result.forecast(3)["x"], [8, 9, 10], atol=0.01)
