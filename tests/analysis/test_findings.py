"""Effects, changes and episodes: against dense Gaussians, and against what was planted."""

import json
from dataclasses import replace

import jax
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from made_up import with_parameters
from scipy import stats

import jaxcomp as jc
from jaxcomp import plot
from jaxcomp._analysis.forecast import planned_horizon
from jaxcomp._analysis.shape import profiles
from jaxcomp._cli import main
from jaxcomp._data.labels import Driver
from jaxcomp._data.returns import on_schedule, with_spikes
from jaxcomp._fitting.outliers import pursue
from jaxcomp._gp.posterior import condition
from jaxcomp._search import episodes
from jaxcomp._search.discover.changes import _scan
from jaxcomp._support.phrases import measured

X = np.arange(120.0)
RANDOM = np.random.default_rng(0)
NOISE = RANDOM.normal(size=(6, 120))
DAYS = pd.date_range("2024-01-01", periods=132)
SHOP = pd.DataFrame(
    {
        "day": DAYS,
        "offer": 1 * (RANDOM.random(132) < 0.2),
        "temp": RANDOM.uniform(5, 25, 132).round(1),
        "junk": RANDOM.normal(size=132),
        "sky": RANDOM.choice(["sun", "rain"], 132, p=[0.7, 0.3]),
    }
)
NAMES = list(SHOP)[1:]
TRUTH = 200 + 20 * np.sin(2 * np.pi * np.arange(132) / 7) + 25 * (DAYS >= "2024-03-01")
TRUTH += 30 * SHOP["offer"] - 0.3 * (SHOP["temp"] - 15) ** 2 - 12 * (SHOP["sky"] == "rain")
SHOP["sold"] = (TRUTH[:120] + 3 * NOISE[0]).round(2)


def holds(finding, value):
    return finding.interval[0] < value < finding.interval[1]


@pytest.mark.parametrize(
    ("numbers", "text"),
    [
        ((10.784, 10.56, 11.02), "10.8 (10.6 to 11.0)"),
        ((-243.2, -311, -172), "-240 (-310 to -170)"),
        ((1234.56, 1233.1, 1236), "1,234.6 (1,233.1 to 1,236.0)"),
        ((4.31e7, 4.02e7, 4.58e7), "43 million (40 million to 46 million)"),
        ((-0.01, -0.52, 0.5), "0.0 (-0.5 to 0.5)"),
        ((2.04e-9, 1.7e-9, 2.3e-9), "2.0e-09 (1.7e-09 to 2.3e-09)"),
    ],
)
def test_digits_follow_the_interval(numbers, text):
    assert measured(*numbers) == text


def test_a_driver_is_integrated_out_as_in_a_dense_gaussian():
    flag, new = 1.0 * (np.arange(123) % 5 == 0), np.arange(120.0, 123)
    y = 0.05 * X + 4 * flag[:120] + NOISE[1]
    fits = with_parameters(X, y, {"LIN": ([1, 0.0025, 59.5], 0)})._fits
    labels = replace(fits.labels, drivers=(Driver("flag"),))
    values = flag[None, :120, None]
    result = jc.Result(replace(fits, labels=labels, covariates=values))

    h, at = flag - flag[:120].mean(), np.arange(123) - 59.5
    prior = y.var() / flag[:120].var()
    k = 0.0025 * np.outer(at, at) + prior * np.outer(h, h) + np.eye(123)
    gain = np.linalg.solve(k[:120, :120], np.c_[k[:120, 120:], prior * h[:120]]).T
    means = gain @ (y - y.mean())
    predicted, effect = result.predict(new, covariates=flag[120:]), result.effects["flag"]
    np.testing.assert_allclose([*predicted.mean - y.mean(), effect.size], means, atol=1e-6)
    variances = np.diag(k[120:, 120:] - gain[:3] @ k[:120, 120:])
    np.testing.assert_allclose(predicted.variance, variances, rtol=1e-6)
    sd = np.sqrt(prior - prior * gain[3] @ h[:120])
    assert np.ptp(effect.interval) == pytest.approx(2 * 1.96 * sd, rel=1e-3)


def test_a_drivers_probability_is_that_of_the_two_evidences():
    flag = 1.0 * (X % 5 == 0)
    y = 0.6 * flag + NOISE[1]
    fits = with_parameters(X, y, {"LIN": ([1, 1e-4, 59.5], 0)})._fits
    labels = replace(fits.labels, drivers=(Driver("flag"),))
    effect = jc.Result(replace(fits, labels=labels, covariates=flag[None, :, None])).effects["flag"]
    h, without = (
        (flag - flag.mean()) / flag.std(),
        1e-4 * np.outer(X - 59.5, X - 59.5) + np.eye(120),
    )
    both = [without, without + y.var() * np.outer(h, h)]
    absent, present = (stats.multivariate_normal(cov=own).pdf(y - y.mean()) for own in both)
    assert effect.probability == pytest.approx(present / (absent + present), abs=1e-5)
    assert 0.05 < effect.probability < 0.95


def test_a_level_that_was_never_seen_has_the_uncertainty_of_its_prior():
    y = np.r_[NOISE[1], np.nan, np.nan]
    fits = with_parameters(np.arange(122), y, {"WN": ([0.5, 0.5], 0)})._fits
    labels = replace(fits.labels, drivers=(Driver("sky", ("sun", "snow")),))
    result = jc.Result(replace(fits, labels=labels, covariates=np.eye(122)[None, :, 121:]))
    np.testing.assert_allclose(
        result.predict([120, 121]).variance, [1, 1 + 4 * NOISE[1].var()], 1e-6
    )


def test_an_episodes_density_is_that_of_a_jump_and_a_walk(monkeypatch):
    monkeypatch.setattr(episodes, "_JUMPS", (2.0,))
    monkeypatch.setattr(episodes, "_WALKS", (0.1,))
    errors, steps = np.array([5, 4, 4.5, 3, 0.2, -0.5]), np.arange(6)
    usual, n = np.eye(6) + 0.5 ** abs(steps[:, None] - steps), 10**7  # So many fix the scale.
    found = episodes.densities(errors, usual, n, n)
    cost = np.log((n + 6) * episodes.PROBES) + episodes.RARITY
    for length in range(7):
        walk = 50 * (1 + 0.1 * np.minimum.outer(steps, steps))
        walk *= np.maximum.outer(steps, steps) < length
        expected = stats.multivariate_normal(cov=usual + walk).logpdf(errors) - cost * bool(length)
        assert found[length] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("shape", [0, 1], ids=["step", "bend"])
def test_the_scan_finds_what_least_squares_finds(shape):
    x = X / 119
    y = np.sin(2 * np.pi * 9 * x) + [x > 0.6, 8 * (x - 0.6).clip(0)][shape] + 0.3 * NOISE[2]
    angles = 2 * np.pi * 9 * np.outer(x, range(1, 7))
    plain, places = np.c_[np.ones(120), x, np.sin(angles), np.cos(angles)], (x[2:-1] + x[1:-2]) / 2

    def left(*columns):
        return np.linalg.lstsq(np.c_[plain, *columns][1:], y[1:])[1][0]

    rests = np.array([left((x > at) * (x - at) ** shape) for at in places])
    expected = 60 * np.log(left() / rests.min()), places[rests.argmin()]
    np.testing.assert_allclose(_scan(x, y, np.array([9.0]), np.zeros(0))[shape, 0, :2], expected)


@pytest.mark.slow
def test_a_long_series_is_lumped_without_losing_its_odd_points(x64):
    x, y = np.arange(480.0), NOISE[:4].flatten()
    y[[0, 200, 201, 202, 479]] += 9
    y[333:] += 5

    @jax.jit
    def oddities(y):
        known = condition(jc.CONST, jc.Params([1.0], ({},), 1.0), x, y, None)
        return pursue(known.solution, known.points)

    found = oddities(y)
    assert np.flatnonzero(found.odd).tolist() == [0, 200, 201, 202, 479] and found.abrupt == 333


def test_oddities_that_keep_a_schedule_are_a_cycle():
    ends = X % 30 == 29
    np.testing.assert_array_equal(on_schedule(X, ends | (X == 40))[0], ends)
    assert not on_schedule(X, np.isin(X, [10, 20, 30, 31, 32, 77]))[0].any()
    twice = np.isin(X, [20, 72])
    np.testing.assert_array_equal(on_schedule(X, twice | (X == 40), [365.25 / 7])[0], twice)
    assert not on_schedule(X, twice)[0].any() and not on_schedule(X, twice, [4])[0].any()


def test_a_spike_on_one_day_of_the_year_keeps_its_date_over_leap_years():
    days = pd.date_range("2017-01-01", "2028-12-31")
    x, christmas = np.arange(len(days)) * 1.0, days.strftime("%m-%d") == "12-25"
    spikes = on_schedule(x[:1500], christmas[:1500], [7, 365.25])[1]
    columns = with_spikes(None, spikes[None], x[None, :, None])[0]
    np.testing.assert_array_equal(columns.any(1), christmas)


@pytest.mark.slow
def test_both_cycles_of_a_product_are_described_and_its_trend_too():
    x = np.arange(700.0)
    slow, fast = np.sin(2 * np.pi * x / 300), np.sin(2 * np.pi * x / 7)
    y = (
        0.02 * x
        + 3 * slow
        + fast * (1 + slow / 2)
        + 0.1 * np.random.default_rng(0).normal(size=700)
    )
    result = with_parameters(x, y, {"LIN+PER*PER": ([0.01, 1e-4, 30, 350, 300, 2, 7, 2], 0)})
    assert sorted(cycle.period for cycle in result.cycles) == pytest.approx([7, 300])
    swings = {round(own.cycle.period): own.swing.value for own in profiles(result._fits)}
    assert swings == pytest.approx({300: 6, 7: 2 + slow[-4]}, rel=0.05)
    assert "rises by 0.020" in result.describe()


def test_a_series_that_rests_on_zero_is_not_forecast_below_it():
    fits = with_parameters(X, NOISE[0].clip(0), {"WN": ([0.1, 0.2], 0)})._fits
    result = jc.Result(replace(fits, settings=replace(fits.settings, nonnegative=None)))
    assert result.forecast(2)["lower"].tolist() == [0, 0]


@pytest.fixture(scope="module")
def found():
    after, dip = X > 70.5, (X >= 50) & (X < 70)
    y = 0.02 * X + 4 * np.sin(2 * np.pi * X / 9) + NOISE[:5]
    y[1] -= 5 * after
    y[2] += 0.5 * (X - 70.5) * after
    y[3] -= np.linspace(30, 12, 120)[::-1] * dip
    y[4] += 4 * NOISE[4] * after
    return jc.discover(X, y)


@pytest.mark.slow
class TestChanges:
    def test_a_plain_series_has_none(self, found):
        assert found[0].changes == () and found[0].to_dict()["effects"] == {}

    @pytest.mark.parametrize(
        ("row", "kind", "at", "size"),
        [
            (1, "step", 70.5, -5),
            (2, "slope", 70.5, 0.5),
            (3, "episode", 50, -21),
            (4, "noise", 70.5, 4),
        ],
    )
    def test_each_is_reported_as_what_it_is(self, found, row, kind, at, size):
        (change,) = found[row].changes
        assert (change.kind, change.at) == (kind, pytest.approx(at, abs=4)) and holds(change, size)
        assert np.ptp(change.interval) < 0.6 * abs(size)
        assert found[row].cycles[0].period == pytest.approx(9, rel=0.01)

    def test_an_episode_is_left_out_of_the_forecast(self, found):
        assert np.flatnonzero(found.odd[3]).tolist() == list(range(50, 70))
        assert found[3].changes[0].until == 69 and "from 50 to 69" in found[3].describe()
        table = found[3].forecast(9)
        assert (table["upper"] - table["lower"]).max() < 5


@pytest.fixture(scope="module")
def shop():
    return jc.discover(jc.read(SHOP, y="sold", covariates=NAMES))


@pytest.mark.slow
class TestDrivers:
    def test_effects_and_the_step_hold_the_truth(self, shop):
        effects, (step,) = shop.effects, shop.changes
        assert holds(effects["offer"], 30) and np.ptp(effects["offer"].interval) < 4
        assert holds(effects["sky=rain"], -12) and effects["sky=rain"].against == "sun"
        assert holds(effects["junk"], 0) and effects["junk"].probability < 0.2
        assert effects["temp"].curved > 0.99 and holds(step, 25)

    def test_text_json_and_charts_have_the_same_numbers(self, shop):
        plain, text = json.loads(json.dumps(shop.to_dict(), allow_nan=False)), shop.describe()
        offer, (step,) = plain["effects"]["offer"], plain["changes"]
        assert f"{measured(offer['size'], *offer['interval'])} higher with offer" in text
        assert f"{measured(step['size'], *step['interval'])} from 2024-03-01 on" in text
        assert step["date"] == "2024-03-01" and "highest at about 15" in text
        assert "peaking on Wednesdays" in text and "PER" not in text
        panel = plot.effects(shop)[0]
        np.testing.assert_allclose(panel.collections[0].get_segments()[1][:, 1], offer["interval"])
        (week,) = plot.cycles(shop)
        assert [tick.get_text() for tick in week.get_xticklabels()][::6] == ["Mon", "Sun"]
        wave = 20 * np.sin(2 * np.pi * np.arange(7) / 7)
        np.testing.assert_allclose(week.lines[1].get_ydata(), wave, atol=2)

    def test_forecasts_take_the_future_rows_or_other_values(self, shop):
        table = shop.forecast(12, samples=200)
        assert abs(table["mean"] - TRUTH[120:].to_numpy()).mean() < 2
        np.testing.assert_allclose(table.filter(like="sample").mean(axis=1), table["mean"], atol=1)
        other = shop.forecast(12, covariates={"offer": np.ones(12)})["mean"] - table["mean"]
        np.testing.assert_allclose(
            other, shop.effects["offer"].size * (1 - SHOP["offer"][120:]), atol=0.01
        )
        with pytest.raises(ValueError, match=r"'offer', .* no value at 2024-05-12 and 2024-05-13"):
            shop.forecast(14)

    def test_no_plan_for_the_future_is_ignored(self, shop):
        with pytest.raises(ValueError, match=r"no covariate 'ofer'.* offer"):
            shop.forecast(12, covariates={"ofer": np.ones(12)})
        offers = shop.forecast(12, covariates={"offer": 1})["mean"]
        with pytest.warns(UserWarning, match="in the result already"):
            plan = SHOP.assign(offer=np.where(np.arange(len(SHOP)) < 120, SHOP["offer"], 1))
            changed = shop.update(plan).forecast(12)["mean"]
        np.testing.assert_allclose(changed, offers, atol=1)
        values = shop._fits.covariates.copy()
        values[0, 124, 0] = np.nan
        assert planned_horizon(replace(shop._fits, covariates=values)) == 12

    def test_parts_and_checks_include_them(self, shop):
        whole = shop.decompose()
        total = whole.mean + whole.drivers + sum(part.mean for part in whole.parts)
        np.testing.assert_allclose(total, shop.predict(DAYS[:120], whole.kernel).mean, atol=1.5)
        assert abs(shop.check().predicted - TRUTH[:120]).mean() < 2

    def test_saving_updating_and_backtesting(self, shop, tmp_path):
        shop.save(tmp_path / "shop.npz")
        loaded = jc.load(tmp_path / "shop.npz")
        assert loaded.to_dict() == shop.to_dict()
        grown = loaded.update(SHOP[120:125].assign(sold=TRUTH, sky="rain"))
        assert grown.n == 125 and grown.forecast(7)["x"].iloc[-1] == DAYS[-1]
        assert grown._fits.covariates[0, -5:, 3].tolist() == [1] * 5
        test = shop.backtest(7, folds=1)
        np.testing.assert_allclose(test.table["seasonal_naive"], SHOP["sold"][106:113])
        assert test.mae < 4 < test.seasonal_naive_mae

    def test_the_command_goes_from_a_file_to_a_page(self, shop, tmp_path):
        SHOP.to_csv(tmp_path / "shop.csv", index=False)
        flags = [
            f"--covariates={','.join(NAMES)}",
            f"--report={tmp_path}/shop.html",
            "--backtest=0",
        ]
        outcome = CliRunner().invoke(main, ["forecast", f"{tmp_path}/shop.csv", *flags])
        assert len(outcome.stdout.splitlines()) == 13 and shop.describe() in outcome.stderr
        page = (tmp_path / "shop.html").read_text("utf-8")
        titles = ["Findings", "Forecast", "Cycles", "Drivers", "Changes", "How this was found"]
        places = [page.index(f"<h2>{title}</h2>") for title in titles]
        assert places == sorted(places) and places[-1] < page.index("PER(")


def test_the_command_asks_for_future_covariates_before_it_searches(tmp_path, monkeypatch):
    monkeypatch.setattr("jaxcomp._api.search_with", lambda *_: pytest.fail("It searched."))
    SHOP.to_csv(tmp_path / "shop.csv", index=False)
    words = ["forecast", f"{tmp_path}/shop.csv", "--covariates=temp", "--y=sold", "--horizon=13"]
    outcome = CliRunner().invoke(main, words)
    assert outcome.exit_code == 2 and "temp" in outcome.stderr and "2024-05-12" in outcome.stderr


def test_a_search_that_was_cut_short_says_so_everywhere(tmp_path):
    whole = with_parameters(X, 0.05 * X + NOISE[1], {"LIN": ([1, 0.0025, 59.5], 0)})
    jc.Result(replace(whole._fits, cut_short=np.ones(1, bool))).save(tmp_path / "cut.npz")
    cut = jc.load(tmp_path / "cut.npz")
    assert cut.to_dict()["cut_short"] and not whole.to_dict()["cut_short"]
    for text in (
        cut.describe(),
        repr(cut),
        cut._repr_html_(),
        plot.ranking(cut).texts[-1].get_text(),
    ):
        assert "cut short" in text
    assert "cut short" not in whole.describe()
