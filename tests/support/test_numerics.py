"""The numerical helpers, against NumPy."""

import jax
import numpy as np

from jaxcomp._support.numerics import sin_cos_pi


def test_sine_and_cosine(dtype):
    t = np.concatenate([np.arange(-8, 9) / 4, np.random.default_rng(0).normal(0, 30, 999)])
    t = t.astype(dtype)
    angle = np.pi * np.fmod(t.astype(float), 2)
    values, slopes = jax.jvp(sin_cos_pi, (t,), (np.ones_like(t),))
    tolerance = 8 * np.finfo(dtype).eps
    assert values[0].dtype == slopes[0].dtype == dtype
    np.testing.assert_allclose(values, [np.sin(angle), np.cos(angle)], rtol=0, atol=tolerance)
    expected = np.pi * np.array([np.cos(angle), -np.sin(angle)])
    np.testing.assert_allclose(slopes, expected, rtol=0, atol=4 * tolerance)
