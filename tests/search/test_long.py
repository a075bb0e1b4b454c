"""Long series, and cycles below the usual gap."""

import jax
import numpy as np
import oracle
import pytest

import jaxcomp as jc
from jaxcomp._bench import workload
from jaxcomp._data.series import Data
from jaxcomp._records.fits import Settings
from jaxcomp._runtime import devices
from jaxcomp._search import chunks, clock, stepping


def nightly(seed, hours, n=60):
    rng = np.random.default_rng(seed)
    t = np.sort(rng.choice(700, n, replace=False)) + rng.uniform(-hours, hours, n) / 24
    return t, rng.normal(size=n)


def are_fast(t, y):
    """For each series, whether the scan finds a cycle below its usual gap."""
    data = Data(np.broadcast_to(t, np.shape(y))[..., None], np.array(y))
    with devices.computing("float64"):
        found = map(stepping.resolve, chunks.cut(chunks.Job((jc.PER,), Settings(), 1), data))
        return np.hstack([chunk.fast for chunk in found])


@pytest.mark.slow
def test_periods_below_the_gap_are_found_but_none_past_a_common_step():
    (t, noise), periods = nightly(0, hours=3), [0.1134, 0.61, 3.7]
    y = [np.sin(2 * np.pi * t / period) + 0.3 * noise for period in periods]
    whole, noise = nightly(1, hours=0)
    found = jc.search([t, t, t, whole], [*y, np.sin(2 * np.pi * whole / 3.7) + 0.3 * noise], "PER")
    assert [oracle.periods(one.best)[0] for one in found] == pytest.approx([*periods, 3.7], 1e-3)


def test_the_scan_finds_nothing_fast_in_noise():
    assert are_fast(*zip(*(nightly(seed, 3) for seed in range(20)), strict=True)).sum() <= 1


def test_a_slow_cycle_brings_no_fast_rivals_from_the_noise():
    assert are_fast(*workload.series(52, 100, uneven=True, seed=3)).sum() <= 1


@pytest.mark.slow
def test_a_fast_cycle_changes_nothing_for_the_rest_of_its_batch():
    t, noise = nightly(0, hours=12)
    y = np.sin(2 * np.pi * t / [[0.61], [150], [90]]) + 0.3 * noise
    found = jc.search(t, y, ["PER"])
    assert [one.cycles[0].period for one in found] == pytest.approx([0.61, 150, 90], 0.02)
    np.testing.assert_allclose(
        found.log_likelihood[1:], jc.search(t, y[1:], ["PER"]).log_likelihood, atol=1e-6
    )


@pytest.mark.slow
def test_fit_finds_a_period_below_the_gap(x64):
    t, noise = nightly(0, hours=3)
    found = jc.fit(jc.PER, t, np.sin(2 * np.pi * t / 0.61) + 0.3 * noise)
    assert found.params.factors[0]["period"] == pytest.approx(0.61, 1e-3)


@pytest.mark.slow
def test_a_cycle_too_faint_for_a_subsample_is_found_on_all_the_points():
    rng, t = np.random.default_rng(0), np.arange(2000.0)
    periods = rng.uniform(5, 60, 6)
    y = 0.25 * np.sin(2 * np.pi * t / periods[:, None]) + rng.normal(size=(6, len(t)))
    found = [one.cycles[0].period for one in jc.search(t, y, ["LIN", "PER"])]
    assert found == pytest.approx(periods, 0.01)


@pytest.mark.slow
def test_a_fit_of_50_000_points_and_its_gradient_hold_no_matrix(x64):
    def fitted(x, y):
        return jc.fit(jc.MAT32, x, y).log_likelihood

    rng, n = np.random.default_rng(0), 50_000
    x = np.sort(rng.uniform(0, 500, n))
    noise = 0.2 * rng.normal(size=n)
    program = jax.jit(jax.value_and_grad(fitted, 1)).lower(x, noise).compile()
    assert program.memory_analysis().temp_size_in_bytes < n**2 // 4
    value, slopes = program(x, np.sin(x) + noise)
    # The curve is known almost exactly, which leaves the likelihood of the noise and its slope.
    assert value / n == pytest.approx(-0.5 * np.log(2 * np.pi * np.e * 0.04), abs=0.06)
    assert np.corrcoef(slopes, -noise)[0, 1] > 0.97


@pytest.mark.slow
def test_aliases_that_the_data_cannot_tell_apart_share_the_probability():
    t, noise = nightly(2, hours=3, n=30)
    clear = jc.discover(t, np.sin(2 * np.pi * t / 0.41) + 0.1 * noise)
    (cycle,) = clear.cycles
    assert cycle.interval[0] < 0.41 < cycle.interval[1] and cycle.probability > 0.95
    # Seen at one hour to within seconds, a cycle has aliases, and the prior favours the slower.
    t, noise = nightly(2, hours=0.002, n=30)
    found = jc.discover(t, np.sin(2 * np.pi * t / 0.41) + 0.1 * noise, period_range=(0.4, 0.65))
    slower, true = (
        sum(c.weight for c in found.ranking if np.isclose(oracle.periods(c), period, 1e-3).any())
        for period in (1 / (4 - 1 / 0.41), 0.41)
    )
    assert slower + true > 0.98 and 0.15 < true < slower
    assert found.cycles[0].probability == pytest.approx(slower, abs=0.01)


@pytest.mark.slow
def test_a_long_uneven_series_is_fitted_on_all_its_points():
    rng = np.random.default_rng(0)
    x = np.sort(rng.uniform(0, 400, 1200))
    y = np.sin(2 * np.pi * x / 7) + 0.2 * rng.normal(size=len(x))
    result = jc.search(x, y, ["PER+MAT12"])
    assert result.cycles[0].period == pytest.approx(7, 1e-3)
    oracle.assert_likelihoods(result, x, y, atol=0.012)
    new = np.array([-3.0, 200.0, 410.0])
    np.testing.assert_allclose(result.predict(new).mean, np.sin(2 * np.pi * new / 7), atol=0.1)


def test_the_clock_leaves_out_compiling_and_refuses_a_step_that_would_overrun(monkeypatch):
    now = {"all": 0.0, "compiling": 0.0}
    monkeypatch.setattr(clock.time, "monotonic", lambda: now["all"])
    monkeypatch.setattr(clock, "seconds_compiling", lambda: now["compiling"])
    own = clock.Clock()
    own.deadline = 9
    with own.step("long"):
        now.update(all=64, compiling=60)
    with own.step("long"):
        now["all"] += 4
    assert not own.hurried
    with pytest.raises(clock.Stopped), own.step("long"):
        pytest.fail("It would end 3 s late, where leaving it out ends 1 s early.")
    with own.step("another"), own.unhurried(), own.step("long"):
        assert own.hurried
