"""The observers against dense Gaussian algebra written out here, from their fitted parameters."""

import numpy as np
import pytest
from scipy.special import log_softmax
from scipy.stats import multivariate_normal, norm

import jaxcomp as jc
from jaxcomp import experiments as ex

pytestmark = pytest.mark.slow

X = np.arange(50) / 5
NEW = np.linspace(10, 12, 15)
MEMORY, BASELINE = 0.1, 3.0
OBSERVERS = ex.Observers(MEMORY, BASELINE)  # On 50 dots, the paper's.


def gram(kernel, params, a, b):
    d = a[:, None] - b
    formulas = {
        "LIN": lambda offset: np.outer(a - offset, b - offset),
        "RBF": lambda lengthscale: np.exp(-(d**2) / (2 * lengthscale**2)),
        "PER": lambda period, lengthscale: np.exp(
            -2 * np.sin(np.pi * d / period) ** 2 / lengthscale**2
        ),
        "SM": lambda frequency, bandwidth: (
            np.exp(-2 * np.pi**2 * d**2 * bandwidth) * np.cos(2 * np.pi * d * frequency)
        ),
    }
    leaves = [
        formulas[leaf.kind.name](**factor)
        for leaf, factor in zip(kernel.leaves, params.factors, strict=True)
    ]
    terms = zip(params.variances, kernel.terms, strict=True)
    return sum(variance * np.prod([leaves[i] for i in term], 0) for variance, term in terms)


def marginal(member, y):
    noise = (member[1].noise_variance + MEMORY**2) * np.eye(len(X))
    return multivariate_normal.logpdf(y - BASELINE, cov=gram(*member, X, X) + noise)


@pytest.fixture(scope="module")
def y():
    return BASELINE + ex.draw([jc.LIN + jc.PER, jc.SM(2), jc.RBF], X).y


@pytest.fixture(scope="module")
def percept(y):
    return OBSERVERS.fit(X, y)


def test_each_family_is_its_likeliest_member(y, percept):
    each = percept.result.log_likelihood
    expected = [each[:, :13].max(1), each[:, 13:].max(1), each[:, 1], each[:, 0]]
    np.testing.assert_array_equal(percept.log_likelihood.T, expected)
    np.testing.assert_allclose(percept.log_posterior, log_softmax(each[:, :13], 1))
    for row, family in np.ndindex(3, 4):
        recomputed = marginal(percept.member(row, family), y[row])
        assert percept.log_likelihood[row, family] == pytest.approx(recomputed, abs=1e-4)


def test_completions_their_posterior_and_generalisation_error(y, percept):
    curves = percept.complete(NEW)
    belief, expected_error = percept.judge(NEW, curves), percept.generalisation_error(NEW)
    for row, family in np.ndindex(3, 4):
        member = percept.member(row, family)
        noise = member[1].noise_variance + MEMORY**2
        cross = gram(*member, X, NEW)
        weights = np.linalg.solve(gram(*member, X, X) + noise * np.eye(50), cross)
        mean = BASELINE + (y[row] - BASELINE) @ weights
        variance = np.diag(gram(*member, NEW, NEW) - cross.T @ weights)
        density = norm.logpdf(curves[row], mean, np.sqrt(variance + noise)).sum(1)
        np.testing.assert_allclose(curves[row, family], mean, atol=1e-6)
        np.testing.assert_allclose(belief[row, family], log_softmax(density), 1e-5, 1e-5)
        assert expected_error[row, family] == pytest.approx(variance.mean(), rel=1e-5)
    np.testing.assert_allclose(percept.generalisation_error(NEW, curves[:, 0] + 2)[:, 0], 4)


def test_refitting_each_term_tells_the_same_line_from_another():
    x = X[::2]
    first, second = np.array([x, x]), np.array([x, 10 - x])
    few = ex.Observers(0.1, compositions=[jc.LIN], mixtures=[jc.RBF], inference="ml")
    found = few.change(x, first, second, refit=True).log_odds
    assert (found[0] < 0).all() and (found[1] > 0).all()
    alone = few.fit(x, [x, 10 - x]).log_likelihood.sum(0)
    joint = few.fit(np.tile(x, 2), np.hstack([x, 10 - x])).log_likelihood[0]
    np.testing.assert_allclose(found[1], alone - joint, atol=0.05)


def test_equal_displays_are_fitted_once(y, percept):
    observers = ex.Observers(MEMORY, BASELINE)
    again = observers.fit(X, y[[2, 0, 2, 1, 0]])
    assert observers.tally.fits == 3 * 19
    np.testing.assert_allclose(again.complete(NEW), percept.complete(NEW)[[2, 0, 2, 1, 0]], 0, 1e-6)


def test_the_papers_observer_predicts_each_trial_from_those_before_it():
    x = np.array([3.0, 9, 1, 6, 4, 8])
    y = np.array([BASELINE + 2 * x] * 2)
    y[1, 4:] = -50
    observers = ex.Observers(MEMORY, BASELINE, [jc.LIN], [jc.RBF], inference="ml")
    found = observers.predict_trials(x, y)
    assert np.isfinite(found).all() and (found[..., 0] == BASELINE).all()
    np.testing.assert_array_equal(found[0, :, :5], found[1, :, :5])
    np.testing.assert_allclose(found[0, 3, 3:], y[0, 3:], atol=0.3)
    assert abs(found[1, 3, 5] - y[0, 5]) > 5


def test_design_picks_where_the_families_part(percept):
    pair, inputs = ["compositional", "rbf"], np.linspace(5, 15, 15)
    gap = np.abs(percept.complete(inputs)[:, 0] - percept.complete(inputs)[:, 2])
    np.testing.assert_array_equal(percept.next_input(inputs, pair), inputs[gap.argmax(1)])
    assert percept.next_input(inputs, pair)[0] > 10  # Among the dots, both follow the data.
    assert percept.most_diagnostic(inputs, 1, pair) == [(gap**2).mean(1).argmax()]


def test_chains_converge_to_a_fitted_posterior(percept):
    chain = ex.barker_chain(np.tile(percept.log_posterior, (100, 1, 1)), 1200)
    shares = (chain.chosen[..., 200:, None] == np.arange(13)).mean((0, 2))
    assert np.abs(shares - np.exp(percept.log_posterior)).sum(1).max() / 2 < 0.03


def test_structure_recovery_beats_chance_and_reaches_the_generating_likelihood():
    found = ex.recover_structures(x=X, draws=2)
    assert list(found.confusion) == [str(kernel) for kernel in jc.COMPOSITIONS]
    np.testing.assert_allclose(found.confusion.sum(axis=1), 1)
    assert found.accuracy > 4 / 13
    assert (found.draws["surplus"] >= 0).mean() > 0.85
    assert (
        (found.draws["margin"] == 0) == (found.draws["found"] == found.draws["generating"])
    ).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ex.Observers(-1), "memory noise"),
        (lambda: ex.Observers(storage_noise=-1), "storage noise"),
        (lambda: ex.Observers(inference="map"), "bayes"),
        (lambda: ex.Observers(families={"mean": [jc.LIN]}), "another name"),
        (lambda: ex.Observers(families={"own": {jc.LIN: 0}}), "positive weights"),
        (lambda: OBSERVERS.fit(X, X + np.inf), "finite"),
        (lambda: ex.Observers(0).change(X, X, X), "above 0"),
        (lambda: OBSERVERS.fit(X, X * np.nan), "no dots"),
        (lambda: OBSERVERS.fit(X, X[1:]), r"\(batch, n\)"),
        (lambda: OBSERVERS.recognise(X, X[None], X), "items"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
