"""Choice rules, drawings and statistics."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from scipy.interpolate import CubicHermiteSpline
from scipy.special import softmax

from jaxcomp import experiments as ex
from jaxcomp.experiments import _comparison, _findings, _nulls, _statistics


def folds(count):
    return _comparison.folds(pd.Series(np.arange(count) % 8))


def test_luce_and_barker_by_hand():
    np.testing.assert_allclose(ex.luce(np.log([1, 3, 4]) - 1e4), [1 / 8, 3 / 8, 1 / 2])
    np.testing.assert_allclose(ex.luce([0, -1e9], lapse=0.2), [0.9, 0.1])
    np.testing.assert_allclose(ex.barker(np.log([3, 1]), 0.0), [0.75, 0.5])
    with pytest.raises(ValueError, match="lapse"):
        ex.luce([0, 1], lapse=1.5)


def test_long_chains_converge_to_the_belief():
    belief = np.random.default_rng(0).dirichlet(np.ones(13))
    chain = ex.barker_chain(np.tile(np.log(belief), (200, 1)), 1500, seed=1)
    shares = np.bincount(chain.chosen[:, 100:].ravel()) / chain.chosen[:, 100:].size
    assert np.abs(shares - belief).sum() / 2 < 0.015
    assert np.abs(1 / 13 - belief).sum() / 2 > 0.2
    assert ((chain.chosen == chain.current) | (chain.chosen == chain.proposed)).all()
    np.testing.assert_array_equal(chain.current[:, 1:], chain.chosen[:, :-1])


def test_bezier_is_the_catmull_rom_spline_through_shuffled_and_repeated_clicks():
    x, y = np.array([0.0, 1, 3, 4]), np.array([1.0, 2, -1, 5])
    expected = CubicHermiteSpline(x, y, [1, -2 / 3, 1, 6], extrapolate=False)
    new = np.linspace(-1, 5, 61)
    curve = ex.bezier([3, 0, 1, 4, 1], [-1, 1, 1.5, 5, 2.5], new)
    np.testing.assert_allclose(curve, expected(new), atol=1e-12)
    assert np.isnan(curve[[0, -1]]).all()
    np.testing.assert_allclose(ex.bezier(x, [y, 2 * y], new), [curve, 2 * curve], atol=1e-12)
    with pytest.raises(ValueError, match="two or more"):
        ex.bezier([1, 1], [0, 2], new)


def test_distance_counts_only_what_was_drawn_in_the_part():
    drawn, models = [3, 4, np.nan, 9], [[0, 0, 0, 0], [3, 4, 0, 0]]
    distance = ex.drawing_distance(drawn, models, [True, True, True, False])
    np.testing.assert_allclose(distance, [12.5**0.5, 0])
    assert np.isnan(ex.drawing_distance(drawn, models, [False, False, True, False])).all()


def test_correlations_by_hand():
    assert ex.rank_correlation([1, 2, 3, 4, np.nan], [1, 30, 2, 400, 5]) == pytest.approx(0.8)
    assert ex.point_biserial([0, 0, 1, 1], [1, 2, 3, 4]) == pytest.approx(2 / 5**0.5)
    assert np.isnan(ex.point_biserial([0, 1], [1, 1]))
    with pytest.raises(ValueError, match="0 and 1"):
        ex.point_biserial([0, 2], [1, 2])


def test_regression_has_the_sandwich_interval_and_leaves_out_what_it_cannot_know():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(120, 3)), columns=["a", "b", "y"])
    table = table.assign(participant=np.arange(120) % 10, same=2.0)
    found = ex.regress(table, "y", ["a", "same", "a:b"])
    design = np.column_stack([np.ones(120), table["a"], table["a"] * table["b"]])
    estimate = np.linalg.lstsq(design, table["y"])[0]
    scores = (design * (table["y"].to_numpy() - design @ estimate)[:, None]).reshape(12, 10, 3)
    root = scores.sum(0) @ np.linalg.inv(design.T @ design)
    error = np.sqrt((root**2).sum(0) * 10 / 9 * 119 / 117)
    assert found.loc["same"].isna().all()
    np.testing.assert_allclose(found.dropna()["estimate"], estimate)
    np.testing.assert_allclose(found.dropna()["upper"], estimate + stats.t.ppf(0.975, 9) * error)


def test_logistic_regression_gives_the_log_odds_ratio_or_nothing_when_separated():
    table = pd.DataFrame({"a": [0] * 4 + [1] * 5, "y": [1, 0, 0, 0, 1, 1, 1, 1, 0]})
    found = ex.regress(table, "y", ["a"], logistic=True)["estimate"]
    np.testing.assert_allclose(found, [np.log(1 / 3), np.log(12)], atol=1e-6)
    assert ex.regress(table.assign(y=table["a"]), "y", ["a"], logistic=True).isna().all(axis=None)


@pytest.mark.parametrize("people", [1, 8, 40])
def test_a_condition_at_its_ceiling_is_not_significant(people):
    table = pd.DataFrame({"a": np.arange(80) // 40, "y": np.arange(80) >= 5})
    table["participant"] = np.arange(80) % people
    found = ex.regress(table, "y", ["a"], logistic=True).loc["a"]
    # For a table of two by two, Firth's estimate adds a half to each cell.
    assert found["estimate"] == pytest.approx(np.log(40.5 / 0.5 / (35.5 / 5.5)), abs=1e-6)
    assert stats.fisher_exact([[35, 5], [40, 0]]).pvalue < found["p"] < 0.2 and found["lower"] < 0


def test_a_constant_has_no_slope_and_a_logistic_outcome_is_0_or_1():
    table = pd.DataFrame({"a": np.arange(30) % 7, "y": 0.3, "kind": "spectral"})
    assert ex.regress(table, "y", ["a"])["estimate"].tolist() == [0.3, 0]
    with pytest.raises(ValueError, match="Recode y"):
        ex.regress(table.assign(y=1 + table["a"] % 2), "y", ["a"], logistic=True)
    with pytest.raises(ValueError, match="kind is not numbers"):
        ex.regress(table, "y", ["kind"])


@pytest.mark.parametrize("right", [0, 1, 10, 19, 20])
def test_the_interval_of_a_proportion_is_wilsons(right):
    correct = np.arange(20) < right
    found = _statistics.jackknife(lambda rows: {"p": correct[rows].mean()}, np.arange(20), ("p",))
    assert 0 <= found.loc["p", "lower"] < found.loc["p", "upper"] <= 1
    expected = stats.binomtest(right, 20).proportion_ci(method="wilson")
    np.testing.assert_allclose(found.loc["p", ["lower", "upper"]], expected, atol=0.03)


def test_each_persons_correlation_is_pearsons():
    table = np.random.default_rng(0).normal(size=(30, 3))
    table[:10, 2] = 0.1
    found = _statistics.correlations(
        pd.Series(table[:, 0]), table[:, 1:], pd.Series(range(30)) // 10
    )
    assert found.loc[1, 2] == pytest.approx(stats.pearsonr(*table[10:20, ::2].T).statistic)
    assert found.isna().to_numpy().sum() == 1 and np.isnan(found.loc[0, 2])


def test_choice_model_reaches_the_likelihood_of_a_general_optimiser():
    rng = np.random.default_rng(0)
    belief = 3 * rng.normal(size=(600, 4, 3))
    chosen = rng.multinomial(1, ex.luce(belief[:, 1], 0.3)).argmax(1)

    def loss(theta):
        p = softmax(theta[0] * belief[:, 1], -1)[range(600), chosen]
        return -np.log((1 - theta[1]) * p + theta[1] / 3).sum()

    best = -optimize.minimize(loss, [1, 0.3], bounds=[(0, 10), (1e-3, 1)]).fun
    everything = np.ones((1, 600), bool)
    found = _comparison.choice_likelihood(belief, chosen, everything).sum(0)
    assert best - 2 < found[1] <= best + 1e-6
    assert _comparison.choice_likelihood(belief, chosen, folds(600)).sum(0).argmax() == 1


def test_a_family_gains_nothing_by_predicting_the_opposite():
    rng = np.random.default_rng(0)
    signal = rng.normal(size=(200, 1)) * [1, -1, 0, 0]
    response = rng.normal(signal[:, 0])
    for likelihood in (
        _comparison.yes_no_likelihood(signal, response > 0, folds(200)),
        _comparison.rating_likelihood(signal, response, np.arange(200) % 5, folds(200)),
    ):
        np.testing.assert_allclose(likelihood[:, 1], likelihood[:, 2])
        assert likelihood[:, 0].sum() > likelihood[:, 1].sum() + 20


def test_each_fold_is_scored_by_a_fit_to_the_others():
    rng, train = np.random.default_rng(0), folds(400)
    assert ((~train).sum(0) == 1).all() and (train[:, :8] == train[:, 8:16]).all()
    evidence = rng.normal(size=(400, 1))
    yes = rng.logistic(evidence[:, 0]) > 0
    distances = _comparison.distance_likelihood(np.abs(evidence), train)[:, 0]
    answers = _comparison.yes_no_likelihood(evidence, yes, train)[:, 0]
    for used in train:
        laplace = stats.laplace(scale=np.abs(evidence[used]).mean())
        np.testing.assert_allclose(distances[~used], laplace.logpdf(evidence[~used, 0]))
        table = pd.DataFrame({"yes": yes, "e": evidence[:, 0]})[used]
        level, slope = ex.regress(table, "yes", ["e"], logistic=True)["estimate"]
        expected = stats.bernoulli.logpmf(yes, stats.logistic.cdf(level + slope * evidence[:, 0]))
        np.testing.assert_allclose(answers[~used], expected[~used], atol=0.02)


def test_the_nulls_by_hand():
    x, y = np.array([[4.0, 0, 2, 9]]), np.array([[6.0, 0, 3, np.nan]])
    found = _nulls.null_curves(x, y, np.array([[-1, 3, 7.0]]))[0]
    np.testing.assert_allclose(found, [[0, 3, 6], [3, 3, 3], [0, 4.5, 6]])
    found = _nulls.null_trials(x, y, x[..., None], baseline=50)[0, :, :, 0]
    np.testing.assert_allclose(found, [[50, 50, 50], [6, 6, 6], [0, 3, 3], [3, 3, 6]])


def test_comparison_has_paired_t_intervals():
    likelihood = np.random.default_rng(0).normal(size=(8, 25, 4)) + np.array([0, 2, 1, -3])
    found = _comparison.compare(
        likelihood.reshape(-1, 4), np.repeat(list("abcdefgh"), 25), ex.FAMILIES
    )
    means = likelihood.mean(1)
    assert (found.winner, found.decisive) == ("spectral", True)
    overall = stats.ttest_rel(means[:, 1], means[:, 2]).confidence_interval()
    np.testing.assert_allclose(found.overall.loc[0, ["lower", "upper"]].astype(float), overall)
    own = found.participants.query("participant == 'c' and family == 'linear'")
    expected = stats.ttest_rel(likelihood[2, :, 3], likelihood[2, :, 1]).confidence_interval()
    np.testing.assert_allclose(own[["lower", "upper"]].iloc[0], expected)


@pytest.mark.parametrize(("people", "verdict"), [(5, "not shown"), (6, "agrees")])
def test_people_who_all_agree_show_a_finding_only_as_a_sign_test_would(people, verdict):
    trials = pd.DataFrame(
        [
            {"participant": person, "kind": kind, "number": number, "response": number - bias}
            for person in range(people)
            for kind, bias in [("compositional", 2), ("spectral", 1)]
            for number in (6, 9, 12)
        ]
    )
    findings = ex.analyse("6", trials).findings
    # The bias does not grow with the number, so the first contrast is 0 but for rounding.
    assert _findings.verdicts(findings) == ["not shown", verdict]
    assert findings["estimate"].tolist() == pytest.approx([0, 1])
    assert (findings["upper"] - findings["lower"]).iloc[1] > 0.5
