"""Checks, parts and sample paths: far from the origin, and at many horizons."""

import numpy as np
import pytest
from made_up import with_parameters

from jaxcomp._runtime import devices

T = np.arange(60.0)
Y = 0.1 * T + np.sin(2 * np.pi * T / 7) + np.random.default_rng(0).normal(0, 0.1, 60)


def line_and_cycle(origin):
    return with_parameters(origin + T, Y, {"LIN+PER": ([0.01, 0.01, 1, origin + 30, 7, 1], 0)})


@pytest.mark.slow
def test_checks_and_parts_in_float32_do_not_depend_on_the_origin(monkeypatch):
    def answers(origin):
        result = line_and_cycle(origin)
        parts = result.decompose(origin + T + 20).parts
        return [result.check().predicted, *(part.mean for part in parts)]

    expected = answers(0)
    monkeypatch.setattr(devices, "widest_dtype", lambda: "float32")
    np.testing.assert_allclose(answers(1.7e9), expected, atol=2e-3)


@pytest.mark.slow
def test_a_new_horizon_compiles_nothing_for_its_paths(compilations):
    result = line_and_cycle(0)
    result.forecast(3, samples=4)
    with compilations() as names:
        shapes = [result.forecast(m, samples=4).shape for m in (5, 17, 30)]
    assert names == [] and shapes == [(5, 8), (17, 8), (30, 8)]
