"""Long series, and cycles below the usual gap."""

import numpy as np
import oracle
import pytest

import jaxcomp as jc
from jaxcomp._bench import workload
from jaxcomp._search import clock
from jaxcomp._search.periodogram import fast_cycles
from jaxcomp._search.runner import Runner


def nightly(seed, hours, n=60):
    rng = np.random.default_rng(seed)
    t = np.sort(rng.choice(700, n, replace=False)) + rng.uniform(-hours, hours, n) / 24
    return t, rng.normal(size=n)


def peaks_of(t, y):
    span = np.ptp(t)
    nyquist = 0.5 * span / np.median(np.diff(t))
    return span / fast_cycles((t - t[0]) / span, y / y.std(), nyquist, nyquist, None).frequency


@pytest.mark.parametrize("period", [0.1134, 0.61, 3.7])
def test_the_periodogram_finds_a_period_below_the_gap(period):
    t, noise = nightly(0, hours=3)
    assert peaks_of(t, np.sin(2 * np.pi * t / period) + 0.3 * noise)[0] == pytest.approx(
        period, 1e-3
    )


def test_the_periodogram_proposes_nothing_in_noise_or_past_a_common_step():
    assert sum(np.isfinite(peaks_of(*nightly(seed, 3))).any() for seed in range(20)) <= 1
    t, noise = nightly(1, hours=0)
    found = peaks_of(t, np.sin(2 * np.pi * t / 3.7) + 0.3 * noise)
    assert found[0] == pytest.approx(3.7, 1e-3) and np.nanmin(found) >= 2


def test_a_slow_cycle_brings_no_fast_rivals_from_the_noise():
    x, y = workload.series(52, 100, uneven=True, seed=3)
    assert sum(np.isfinite(peaks_of(*series)).any() for series in zip(x, y, strict=True)) <= 1


@pytest.mark.slow
def test_a_fast_cycle_changes_nothing_for_the_rest_of_its_batch(monkeypatch):
    t, noise = nightly(0, hours=12)
    y = np.sin(2 * np.pi * t / [[0.61], [150], [90]]) + 0.3 * noise
    scanned, scan = {}, Runner._scan

    def noted(self, tasks, chosen, size):
        scanned[size] = chosen.tolist()
        return scan(self, tasks, chosen, size)

    monkeypatch.setattr(Runner, "_scan", noted)
    found = jc.search(t, y, ["PER"])
    assert [one.cycles[0].period for one in found] == pytest.approx([0.61, 150, 90], 0.02)
    assert scanned[max(scanned)] == [True, False, False]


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


def test_the_clock_leaves_out_compiling_and_refuses_work_that_would_overrun(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(clock.time, "monotonic", lambda: now[0])
    own = clock.Clock()
    own.deadline = 10
    with own.timing(100, scores=20):
        now[0] += 2
        with own.aside():
            now[0] += 60
    assert own.affords(100, 40) == pytest.approx(2) and own.affords(200, 40) == pytest.approx(1)
    with pytest.raises(clock.OutOfTime):
        own.affords(100, 81)
    assert own.hurried
