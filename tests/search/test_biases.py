"""Biases that the user states, in both searches, in `fit` and on disk."""

import numpy as np
import oracle
import pandas as pd
import pytest
from scipy import optimize

import jaxcomp as jc
from jaxcomp import LIN, PER, RBF

pytestmark = pytest.mark.slow

X = 100 + 2 * np.arange(120.0)
NOISE = 0.2 * np.random.default_rng(0).normal(size=120)
Y = 2 * np.sin(2 * np.pi * X / 24) + 0.7 * np.sin(2 * np.pi * X / 9.4) + NOISE


def test_fixed_and_bounded_parameters_hold_and_bic_counts_only_the_free(x64):
    tree = jc.parse("PER(period=23.5) * RBF(lengthscale=5..50)")
    found = jc.search(X, Y, tree)
    oracle.assert_likelihoods(found, X, Y)
    assert found.best.n_params == tree.n_params == 4
    traced = jc.fit(tree, X, Y - Y.mean())
    assert traced.log_likelihood == pytest.approx(found.best.log_likelihood, abs=0.5)
    for params in (found.best.params, traced.params, jc.init_params(tree, X, Y)):
        curve, cycle = params.factors
        assert cycle["period"] == pytest.approx(23.5, rel=1e-12)
        assert 5 - 1e-9 <= curve["lengthscale"] <= 50 + 1e-9
    assert [end.factors[1]["period"] for end in found.best.interval] == [23.5, 23.5]


@pytest.mark.parametrize(
    ("text", "name", "low", "high"),
    [
        ("LIN(offset=0)", "offset", 0, 0),
        ("LIN(offset=400..500)", "offset", 400, 500),
        ("PER(period=..12)", "period", 9, 9.5),
        ("PER(period=500..)", "period", 500, np.inf),
        ("PER(period=lognormal(9.5,0.01))", "period", 9.2, 9.8),
        ("LIN(offset=normal(-50,1))", "offset", -53, -47),
        ("SM(1)(frequency=0.08..0.2)", "frequency", 0.1, 0.11),
        ("SM(1)(bandwidth=0.001..)", "bandwidth", 0.001, np.inf),
    ],
)
def test_each_kind_of_statement_holds(text, name, low, high):
    found = jc.search(X, Y, text)
    assert low <= found.best.params.factors[0][name] <= high
    oracle.assert_likelihoods(found, X, Y)


def test_variances_can_be_fixed_and_a_distribution_gives_the_mode_of_its_posterior():
    stated = jc.Prior({"noise_variance": 0.5, "RBF.lengthscale": "lognormal(30, 0.05)"})
    best = jc.search(X, Y, RBF(variance=3), prior=stated).best
    assert (best.params.noise_variance, best.params.variances[0], best.n_params) == (0.5, 3, 1)

    def loss(log):
        params = best.params._replace(factors=({"lengthscale": np.exp(log)},))
        fit = oracle.log_likelihood(oracle.as_json(RBF, params), X, Y - Y.mean())
        return 0.5 * ((log - np.log(30)) / 0.05) ** 2 - fit

    expected = optimize.minimize_scalar(loss, bounds=(0, 5))
    assert loss(np.log(best.params.factors[0]["lengthscale"])) < expected.fun + 0.05


def test_a_shared_period_is_one_parameter_at_its_optimum():
    y = (1 + (X - 100) / 100) * np.sin(2 * np.pi * X / 24) + np.cos(4 * np.pi * X / 24) + NOISE
    tree = PER(period="p") + LIN * PER(period="p")
    found = jc.search(X, y, tree)
    first, _, second = found.best.params.factors
    assert first["period"] == second["period"] == pytest.approx(24, rel=0.01)
    assert found.best.n_params == tree.n_params == 7
    oracle.assert_likelihoods(found, X, y)
    for ratio in (0.999, 1.001):
        moved = [
            f | {"period": f["period"] * ratio} if "period" in f else f
            for f in found.best.params.factors
        ]
        other = oracle.as_json(tree, found.best.params._replace(factors=moved))
        assert oracle.log_likelihood(other, X, y - y.mean()) < found.best.log_likelihood


def test_trees_have_prior_probabilities_which_are_saved(tmp_path):
    trees, y = [LIN, RBF, LIN + RBF], NOISE + X / 500
    plain = jc.search(X, y, trees, criterion="evidence")
    stated = jc.Prior(trees={"rbf": 6, "*": 2}, leaves={"LIN": 0.5})
    jc.search(X, y, trees, criterion="evidence", prior=stated).save(tmp_path / "result.npz")
    found, expected = jc.load(tmp_path / "result.npz"), plain.weights * [1, 6, 1]
    np.testing.assert_allclose(found.weights, expected / expected.sum())
    assert found.best.interval[0].noise_variance < found.best.params.noise_variance
    grown = found.update([340.0], [0.7])
    odds = grown.weights / np.exp(grown.log_evidence - grown.log_evidence.max())
    np.testing.assert_allclose(odds / odds[0], [1, 6, 1])


def test_known_periods_and_a_range():
    assert jc.search(X, Y, [LIN, PER], periods=[24]).candidates == (LIN, PER, PER(period=24))
    known = {cycle.period: cycle for cycle in jc.discover(X, Y, periods=[24]).cycles}
    assert known.pop(24).interval[0] > 23.9 and list(known) == [pytest.approx(9.4, rel=0.01)]
    for found in (
        jc.discover(X, Y, period_range=(5, 15)),
        jc.search(X, Y, PER, period_range=(5, 15)),
    ):
        assert all(
            5 <= f["period"] <= 15 for c in found.ranking for f in c.params.factors if "period" in f
        )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jc.Prior({"perod": 12}), "Choose from"),
        (lambda: jc.Prior({"lengthscale": 12}), "different things"),
        (lambda: jc.Prior({"period": -1}), "is positive"),
        (lambda: jc.Prior({"period": "normal(12, 1)"}), "lognormal"),
        (lambda: jc.Prior({"period": "p"}), "in the tree"),
        (lambda: jc.Prior(trees={"LIN": 0}), "positive number"),
        (lambda: jc.Prior(leaves={"LIN+PER": 2}), "base kernels"),
        (lambda: jc.search(X, Y, "RBF(lengthscale=a)+PER(period=a)"), "its own name"),
        (lambda: jc.discover(X, Y, periods=[-7]), "positive numbers"),
        (lambda: jc.discover(X, Y, period_range=(2, 1)), "lower first"),
        (lambda: jc.discover(X, Y, nonnegative=True), "goes down to"),
    ],
)
def test_a_faulty_statement_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    ("dated", "tree", "options", "message"),
    [
        (True, PER(period=12), {}, "12 is in years here, and not 1 year"),
        (True, PER, {"period_range": (11, 14)}, "11 is in years here. The series spans"),
        (False, PER, {"periods": [1]}, "1 cannot be seen at steps of 2"),
    ],
)
def test_a_period_in_the_wrong_unit_is_refused(dated, tree, options, message):
    x = pd.date_range("2010", periods=len(X), freq="MS") if dated else X
    with pytest.raises(ValueError, match=message):
        jc.search(x, Y, tree, **options)


def test_a_pure_function_says_how_to_turn_text_into_a_tree():
    with pytest.raises(TypeError, match="parse"):
        jc.fit("LIN+PER", X, Y)
