"""The evidence, the intervals and the cycles, against integrals done in plain NumPy."""

import json

import numpy as np
import oracle
import pytest
from scipy import special, stats

import jaxcomp as jc
from jaxcomp import LIN, PER, RBF

X = np.arange(120.0)
NOISE = np.random.default_rng(0).normal(size=(4, 120))
Y = 0.03 * X + np.sin(2 * np.pi * X / 11.3) + 0.3 * NOISE[0]


@pytest.fixture(scope="module")
def result():
    return jc.search(X, Y, jc.COMPOSITIONS, criterion="evidence")


def test_a_series_has_the_same_posterior_alone_and_in_a_batch(result):
    """Alone it is fitted in the one layout of small jobs, and in the batch in its family's."""
    batch = jc.search(X, [*NOISE, Y], jc.COMPOSITIONS)[4]
    np.testing.assert_allclose(batch.weights, result.weights, atol=0.01)
    new = [60.5, 130.0]
    np.testing.assert_allclose(batch.predict(new).mean, result.predict(new).mean, atol=0.01)


def log_density(y, correlation, variance, noise):
    """On a grid of both variances, with a mean whose own variance is their sum."""
    sizes, axes = np.linalg.eigh(correlation)
    spectrum, level = variance[..., None] * sizes + noise[..., None], variance + noise
    ones, values = axes.sum(0), y @ axes
    own, cross, along = (
        (a * b / spectrum).sum(-1) for a, b in ((values, values), (values, ones), (ones, ones))
    )
    quadratic = own - level * cross**2 / (1 + level * along)
    return -0.5 * (quadratic + np.log(2 * np.pi * spectrum).sum(-1) + np.log1p(level * along))


def test_the_evidence_and_the_intervals_are_those_of_an_integral_on_a_grid():
    y = 7 * (np.sin(X / 6) + 0.5 * NOISE[1]) + 100
    stated = {
        "RBF.lengthscale": "lognormal(10, 0.5)",
        "variance": "lognormal(30, 1)",
        "noise_variance": "lognormal(10, 1)",
    }
    found = jc.search(X, y, RBF, criterion="evidence", prior=jc.Prior(stated)).best
    axes = [
        np.log(median) + sd * np.linspace(-4, 4, 81) for median, sd in ((10, 0.5), (30, 1), (10, 1))
    ]
    weights = special.softmax(-0.5 * np.linspace(-4, 4, 81) ** 2)
    variance, noise = np.exp(np.meshgrid(*axes[1:], indexing="ij"))
    shapes = (np.exp(-0.5 * ((X[:, None] - X) / np.exp(log)) ** 2) for log in axes[0])
    joint = np.array([log_density(y - y.mean(), shape, variance, noise) for shape in shapes])
    joint += np.log(np.einsum("i,j,k->ijk", weights, weights, weights))
    assert found.log_evidence == pytest.approx(special.logsumexp(joint), abs=0.5)
    mass = special.softmax(joint).sum((0, 1))
    # Each cell's mass is all below its upper edge.
    expected = np.exp(np.interp([0.025, 0.975], mass.cumsum(), axes[2] + 0.05))
    np.testing.assert_allclose([end.noise_variance for end in found.interval], expected, rtol=0.06)


def test_the_weights_are_the_posterior_and_the_released_fields_stay(result):
    np.testing.assert_allclose(result.weights, special.softmax(result.log_evidence))
    assert result.best.kernel == LIN + PER and result.criterion == "evidence"
    oracle.assert_likelihoods(result, X, Y)
    counts = np.array([tree.n_params for tree in result.candidates])
    np.testing.assert_allclose(result.bic, counts * np.log(120) - 2 * result.log_likelihood)
    assert np.isnan(jc.search(X, Y, [LIN, RBF], criterion="bic").log_evidence).all()


def test_the_evidence_follows_the_units(result):
    moved = jc.search(1.7e9 + 3600 * X, 1e4 * Y - 5e6, jc.COMPOSITIONS, criterion="evidence")
    np.testing.assert_allclose(
        moved.log_evidence, result.log_evidence - 120 * np.log(1e4), atol=0.01
    )


def test_a_cycle_is_reported_once_with_the_interval_of_a_sine_in_noise(result):
    (cycle,) = json.loads(json.dumps(result.to_dict(), allow_nan=False))["cycles"]
    low, high = cycle["interval"]
    assert low < 11.3 < high and cycle["probability"] > 0.95
    # The Cramér–Rao bound of a sinusoid's angular frequency is sd × √(24 / n³) / amplitude.
    bound = 0.3 * np.sqrt(24 / 120**3) * 11.3**2 / (2 * np.pi)
    assert 1 < (high - low) / (2 * 1.96 * bound) < 1.5


def test_without_the_evidence_a_cycle_has_no_probability():
    found = jc.search(X, Y, [LIN, LIN + PER], criterion="bic")
    (cycle,) = found.cycles
    assert np.isnan(cycle.probability) and cycle.interval[0] < 11.3 < cycle.interval[1]
    assert found.to_dict()["cycles"][0]["probability"] is None
    assert "is best fitted with a cycle" in found.describe()


def test_the_13_alone_find_no_cycle_in_a_random_walk_and_keep_one_that_is_in_it():
    walks = np.random.default_rng(3).normal(size=(4, 120)).cumsum(1)
    found = jc.search(X, np.vstack([walks, walks[:1] + 3 * np.sin(X)]), jc.COMPOSITIONS)
    *plain, (cycle,) = ([c for c in one.cycles if c.likely] for one in found)
    assert not any(plain) and cycle.period == pytest.approx(2 * np.pi, rel=0.01)


@pytest.mark.slow
def test_a_few_uneven_points_of_noise_show_no_cycle_below_their_gaps():
    rng = np.random.default_rng(0)
    found = jc.search(rng.uniform(0, 10, (60, 20)), rng.normal(size=(60, 20)), PER)
    assert sum(one.best.params.factors[0]["period"] < 0.2 for one in found) <= 3


def test_the_harmonics_of_a_mixture_are_one_cycle():
    y = np.sin(2 * np.pi * X / 12) + 0.8 * np.sin(2 * np.pi * X / 6) + 0.2 * NOISE[0]
    (cycle,) = jc.search(X, y, [jc.SM(2)]).cycles
    assert cycle.period == pytest.approx(12, rel=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("call", [jc.discover, jc.search])
def test_noise_and_random_walks_have_no_cycle(call):
    steps = np.random.default_rng(1).normal(size=(20, 120))
    found = call(X, np.vstack([steps[:10], steps[10:].cumsum(1)]), criterion="evidence")
    assert sum(any(cycle.probability > 0.5 for cycle in one.cycles) for one in found) <= 1


@pytest.mark.slow
def test_a_weekly_pattern_is_seven_days_and_not_three_and_a_half():
    y = np.resize([150, 100, 95, 100, 130, 70, 60], 120) + 5 * NOISE[2]
    (cycle,) = jc.discover(X, y).cycles
    assert cycle.period == pytest.approx(7, rel=0.005)


def test_predictions_hold_the_doubt_about_the_period():
    y = np.sin(2 * np.pi * X / 11.3) + 0.3 * NOISE[0]
    found, far = jc.search(X, y, PER, criterion="evidence"), np.arange(1000.0, 1023)
    (cycle,), predicted = found.cycles, found.predict(far)
    # A sine whose phase has a standard deviation d has a variance of (1 − exp(−d²)) / 2 on average.
    slip = 2 * np.pi * 950 * np.ptp(cycle.interval) / (2 * stats.norm.ppf(0.975)) / 11.3**2
    expected = np.sqrt(-np.expm1(-(slip**2)) / 2)
    assert np.sqrt(predicted.function_variance.mean()) == pytest.approx(expected, rel=0.25)


def test_the_parts_add_up_with_the_mean_that_was_integrated_out():
    y = 5 + X / 40 * np.sin(X) + 0.1 * NOISE[0]
    found = jc.search(X, np.where(X > 100, y + 1, y), [LIN * PER + RBF], criterion="evidence")
    parts = found.decompose(X[::9])
    total = parts.mean + sum(part.mean for part in parts.parts)
    np.testing.assert_allclose(total, found.predict(X[::9]).mean, atol=1e-5)
    assert parts.mean != pytest.approx(found.mean, abs=1e-3)
