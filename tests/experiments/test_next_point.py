"""Where to measure next, against numerical integrals over each candidate's prediction."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import entr

import jaxcomp as jc
from jaxcomp._analysis import choosing

pytestmark = pytest.mark.slow

X, NEW = np.arange(50) / 5, np.array([2.0, 5, 11, 14, -3])
Y = np.random.default_rng(0).normal(0.1 * X + 0.2 * np.sin(X / 2), 0.3)


@pytest.fixture(scope="module")
def result():
    return jc.search(X, Y, [jc.LIN, jc.RBF], criterion="lml")


def scores(result, goal):
    return choosing.scores(result._fits, NEW[None, :, None], goal)[0]


def test_the_function_is_least_certain_far_from_the_data(result):
    np.testing.assert_allclose(scores(result, "function"), result.predict(NEW).function_std)


def test_information_about_the_structure_is_the_drop_in_entropy(result):
    each, y = result.predict_each(NEW), np.linspace(-10, 10, 4001)[:, None, None]
    mixed = result.weights @ stats.norm.pdf(y, each.mean, each.std)
    expected = entr(mixed).sum(0) * 0.005 - result.weights @ stats.norm.entropy(scale=each.std)
    assert expected.max() > 0.01
    np.testing.assert_allclose(scores(result, "structure"), expected, atol=1e-3)


@pytest.mark.parametrize(("goal", "sign"), [("maximum", 1), ("minimum", -1)])
def test_expected_improvement_is_over_the_best_fitted_value(result, goal, sign):
    each, y = result.predict_each(NEW), np.linspace(-10, 10, 20001)[:, None]
    density = result.weights @ stats.norm.pdf(y[..., None], each.mean, each.function_std)
    gain = np.maximum(sign * y - np.max(sign * result.predict(X).mean), 0)
    np.testing.assert_allclose(scores(result, goal), (gain * density).sum(0) * 0.001, atol=1e-4)


def test_the_choice_comes_back_as_it_was_given(result):
    names = np.array(list("abcde"))
    assert choosing.choose(result._fits, names, NEW[None, :, None], "minimum") == ["e"]
    with pytest.raises(ValueError, match="maximum"):
        scores(result, "best")
