import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import logsumexp

import jaxcomp as jc
from jaxcomp import experiments as ex
from jaxcomp.experiments._people import evidence
from jaxcomp.experiments._people.sketches import Sketch

pytestmark = pytest.mark.slow

TREES = (jc.LIN, jc.RBF, jc.PER)


@pytest.fixture(scope="module")
def simulated():
    return ex.simulate_people(16, 16, trees=TREES)


@pytest.fixture(scope="module")
def people(simulated):
    drawings = simulated[0]
    return ex.fit_people(drawings.assign(x=1990 + 10 * drawings["x"], y=100 * drawings["y"]), TREES)


def test_a_cells_likelihood_is_that_of_the_drawing_given_the_dots():
    rng, grid = np.random.default_rng(0), evidence.grid_of(TREES)
    x = np.append([0.0, 0.1, 0.2, 0.3], np.linspace(0.35, 1, 9))
    sketches = [Sketch(x, np.sin(4 * x) + rng.normal(3, 0.05, 13), 4) for _ in range(4)]
    found, cell, level = evidence.weigh(grid, sketches), 4, 3
    assert grid.cells[cell].tolist() == [1, 3, -1]  # RBF, in the fourth band
    own, params = grid.cell == cell, grid.draws[1]
    parts = params.factors[0]["lengthscale"], params.variances[:, 0], params.noise_variance
    draws = np.transpose(parts)[own[grid.cells[grid.cell, 0] == 1]], grid.stroke[own]
    differences, both = np.eye(13)[1:] - np.eye(13)[0], []  # Any level is as likely.
    for (lengthscale, variance, in_dots), stroke in zip(*draws, strict=True):
        smooth = np.exp(-((x[:, None] - x) ** 2) / (2 * lengthscale**2))
        noise = np.diag([in_dots] * 4 + [stroke] * 9)
        matrix = (variance * smooth + noise) * evidence.NOISES[level] ** 2 / stroke
        matrix, y = differences @ matrix @ differences.T, differences @ sketches[2].y
        both.append([stats.multivariate_normal.logpdf(y[:n], cov=matrix[:n, :n]) for n in (12, 3)])
    joint, dots = logsumexp(both + grid.log_weight[own, level, None], 0)
    ratio = np.log(found.joint[2, level, cell] / found.dots[2, level, cell]) + found.shift[2]
    assert ratio == pytest.approx(joint - dots, abs=0.01)


def test_each_persons_traits_are_recovered_in_the_datas_units(simulated, people):
    truth = simulated[1] * [1, 1, 1, 10, 100, 1]
    for trait, least in {"noise": 0.8, "cycle": 0.6, "trend": 0.6}.items():
        rows = people.participants.xs(trait, level="quantity").loc[truth.index]
        assert ex.rank_correlation(rows["estimate"], truth[trait]) > least
    rows = people.participants.join(
        truth.stack().rename_axis(["participant", "quantity"]).rename("true")
    )
    assert rows["true"].between(rows["lower"], rows["upper"]).mean() > 0.75
    found = people.population.loc["all"]
    assert found.loc["period", "lower"] < 3.5 and found.loc["period", "upper"] > 2
    assert (
        found.loc["noise", "lower"]
        < truth["noise"].median() * 1.1
        < found.loc["noise", "upper"] * 1.2
    )
    assert found.loc[["LIN", "RBF", "PER"], "estimate"].sum() == pytest.approx(1)


def test_the_prior_predicts_new_drawings_unless_they_follow_a_null(people):
    drawings = ex.simulate_people(16, 4, points=11, dots=5, trees=TREES, seed=1)[0]
    drawings = drawings.assign(x=1990 + 10 * drawings["x"], y=100 * drawings["y"])
    drawings["participant"] += 100  # Strangers get the population's prior.
    found = people.held_out(drawings)
    assert found.comparison.winner == "person"
    assert found.trials["log_likelihood_person"].equals(found.trials["log_likelihood_population"])
    y = drawings["y"].to_numpy().reshape(-1, 16).copy()
    gap = np.sqrt(np.mean((y[:, 5:] - y[:, 4:5]) ** 2, 1))
    np.testing.assert_allclose(np.sort(found.trials["distance_last"]), np.sort(gap), rtol=1e-5)
    y[:, 5:] = np.random.default_rng(0).normal(y[:, :5].mean(1, keepdims=True), 2, (64, 11))
    assert people.held_out(drawings.assign(y=y.ravel()), rivals=False).comparison.winner == "mean"
    with pytest.raises(ValueError, match="a condition that was fitted"):
        people.held_out(drawings.assign(condition="rain"))


def test_a_rival_prior_wins_on_drawings_of_its_own_kind():
    drawings = ex.simulate_people(8, 8, trees=[jc.RBF], seed=2)[0]
    overall = ex.fit_people(drawings, [jc.LIN]).held_out().comparison.overall.set_index("family")
    scores = overall["log_likelihood"]
    assert scores[["rbf", "spectral"]].min() > scores["person"] + 50
    # A slow wave is a smooth curve, so the spectral prior is no straw man.
    assert abs(scores["rbf"] - scores["spectral"]) < 0.5 * len(
        drawings.groupby(["participant", "trial"])
    )


@pytest.mark.parametrize(
    ("changes", "trees", "message"),
    [
        ({"point": "clicked"}, TREES, "shown, drawn"),
        ({"point": "shown"}, TREES, "No trial"),
        ({"x": 1.0}, TREES, "more than one x"),
        ({}, [jc.SM(1)], "plain LIN"),
    ],
)
def test_bad_input(changes, trees, message):
    table = pd.DataFrame({"participant": 1, "trial": 1, "point": "drawn", "x": [0, 1], "y": [2, 3]})
    with pytest.raises(ValueError, match=message):
        ex.fit_people(table.assign(**changes), trees)
