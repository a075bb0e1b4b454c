"""What `search` promises of any data: its results are checked with plain NumPy."""

import json
from functools import partial

import jax
import numpy as np
import optax
import oracle
import pytest
from scipy.special import softmax

import jaxcomp as jc
from jaxcomp import LIN, PER, RBF, SM

X = np.arange(120.0)
NEW = np.array([-3.0, 17.0, 50.5, 125.0])
NOISE = 0.1 * np.random.default_rng(0).normal(size=(3, 120))
Y = NOISE + np.array([0.05 * X + np.sin(X / 2), X / 50 * np.sin(X), np.sin(X**2 / 900)])
# These are tests of the fits, which under BIC are those of maximum likelihood.
search = partial(jc.search, criterion="bic")


@pytest.fixture(scope="module")
def batch():
    return search(X, Y)


def assert_predictions(result, x, y, new):
    """Each candidate's posterior, and their mixture."""
    moments = []
    for tree in result.candidates:
        fit = result.candidate(tree).to_dict()
        mean, covariance = oracle.posterior(fit, x, y - result.mean, new)
        function = np.diag(covariance)
        moments.append([mean + result.mean, function + oracle.noise(fit, new), function])
    means, *variances = np.moveaxis(moments, 1, 0)
    each, mixed = result.predict_each(new), result.predict(new)
    found = [each.mean, each.variance, each.function_variance]
    np.testing.assert_allclose(found, [means, *variances], rtol=1e-4, atol=1e-5)
    mean = result.weights @ means
    spread = [result.weights @ (variance + (means - mean) ** 2) for variance in variances]
    found = [mixed.mean, mixed.variance, mixed.function_variance]
    np.testing.assert_allclose(found, [mean, *spread], rtol=1e-4, atol=1e-5)


def test_likelihoods_and_predictions_follow_from_the_json(batch):
    assert batch.candidates == jc.COMPOSITIONS + jc.SPECTRAL_MIXTURES
    for result, y in zip(batch, Y, strict=True):
        oracle.assert_likelihoods(result, X, y)
        assert_predictions(result, X, y, NEW)


def test_the_ranking(batch):
    result = batch[0]
    report = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert (report["n"], report["criterion"]) == (120, "bic")
    assert report["mean"] == pytest.approx(Y[0].mean())
    bics = [fit["bic"] for fit in report["candidates"]]
    assert bics == sorted(bics) and jc.parse(report["candidates"][0]["kernel"]) == LIN + PER
    counts = np.array([tree.n_params for tree in result.candidates])
    np.testing.assert_allclose(result.bic, counts * np.log(120) - 2 * result.log_likelihood)
    np.testing.assert_allclose(result.weights, softmax(-result.bic / 2))
    families = {name: best.kernel for name, best in result.families().items()}
    spectral = jc.SPECTRAL_MIXTURES[result.bic[13:].argmin()]
    assert families == {"compositional": LIN + PER, "spectral": spectral, "rbf": RBF, "linear": LIN}


def test_the_papers_rule_and_zero_mean():
    trees = (LIN * PER, PER, LIN * RBF * PER)
    result = search(X, Y[1], ["lin*per", PER, "LIN*RBF*PER"], criterion="lml", center=False)
    assert result.candidates == trees and result.mean == 0
    assert result.best.kernel == trees[result.log_likelihood.argmax()]
    np.testing.assert_allclose(result.weights, softmax(result.log_likelihood))
    oracle.assert_likelihoods(result, X, Y[1])


def test_a_series_fits_alone_as_in_a_batch(batch):
    for i in (1, 2):
        alone = search(X, Y[i])
        np.testing.assert_allclose(alone.log_likelihood, batch.log_likelihood[i], atol=1e-6)
        np.testing.assert_allclose(alone.predict(NEW), batch[i].predict(NEW), rtol=1e-6)


def test_each_series_may_have_its_own_x(batch):
    scales, shifts = np.array([[1], [1e-3], [3600]]), np.array([[0], [-7], [1e6]])
    result = search(scales * X + shifts, Y)
    np.testing.assert_allclose(result.log_likelihood, batch.log_likelihood, atol=1e-3)
    np.testing.assert_allclose(result.predict(scales * NEW + shifts), batch.predict(NEW), atol=1e-3)


def test_padding_changes_nothing():
    lengths, errors = (120, 107), np.full(120, 0.05)
    ragged = [[a[:n] for a, n in zip(rows, lengths, strict=False)] for rows in ([X, X], Y)]
    together = search(*ragged, jc.COMPOSITIONS, y_error=[errors[:n] for n in lengths])
    alone = search(X[:107], Y[1, :107], jc.COMPOSITIONS, y_error=0.05)
    np.testing.assert_allclose(together.log_likelihood[1], alone.log_likelihood, atol=1e-6)


def test_a_bucket_of_lengths_compiles_once(batch, compilations):
    batch.predict(NEW)
    with compilations() as names:
        search(X[:109], Y[:2, :109], seed=3).predict(X[:20])
        search(X[:115], Y[0, :115], [PER + RBF, SM(2)], effort="low", prior=True)
    assert names == []
    with compilations() as names:
        jax.jit(lambda a: a + 1)(X)
    assert len(names) == 1


def test_the_callers_precision_does_not_matter(batch):
    with jax.enable_x64(True):
        result = search(X, Y[0])
    assert not jax.config.jax_enable_x64
    assert type(batch.bic) is np.ndarray and batch.bic.dtype == np.float64
    np.testing.assert_allclose(result.log_likelihood, batch.log_likelihood[0], atol=1e-6)


@pytest.mark.parametrize("optimizer", [optax.adam(0.05), optax.lbfgs()], ids=["adam", "lbfgs"])
@pytest.mark.slow
def test_an_optimiser_of_ones_own(batch, optimizer):
    result = search(X, Y[0], [RBF, LIN + PER], optimizer=optimizer)
    oracle.assert_likelihoods(result, X, Y[0])
    for found in result.ranking:
        expected = batch[0].candidate(found.kernel).log_likelihood
        assert found.log_likelihood == pytest.approx(expected, abs=0.5)


def test_a_lone_candidate_finds_its_period_with_no_help_from_others():
    periods = np.array([3.744, 6.619, 8.493, 11.903, 15.402])
    ys = 0.05 * X + np.sin(2 * np.pi * X / periods[:, None]) + NOISE[0]
    found = [oracle.periods(result.best)[0] for result in search(X, ys, LIN + PER)]
    np.testing.assert_allclose(found, periods, rtol=0.01)


@pytest.mark.slow
def test_uneven_inputs():
    x = np.random.default_rng(1).uniform(0, 30, 32)
    y = 0.2 * x + np.sin(x) + NOISE[0, :32]
    result = search(x, y)
    assert oracle.periods(result.candidate(LIN + PER)) == [pytest.approx(2 * np.pi, rel=0.02)]
    oracle.assert_likelihoods(result, x, y)
    assert_predictions(result, x, y, NEW)


@pytest.mark.slow
def test_several_columns():
    x = np.random.default_rng(2).uniform(0, 1, (60, 2)) * [1000, 20] + [5000, 0]
    y = 0.003 * x[:, 0] + np.sin(x[:, 1]) + NOISE[0, :60]
    result = search(x, y, [LIN, RBF, LIN[0] + PER[1], LIN[1] + PER[0]])
    assert result.best.kernel == LIN[0] + PER[1]
    assert oracle.periods(result.best) == [pytest.approx(2 * np.pi, rel=0.02)]
    wide, narrow = result.candidate(RBF).params.factors[0]["lengthscale"] / [1000, 20]
    assert wide > 3 * narrow and result.candidate(RBF).n_params == 4
    oracle.assert_likelihoods(result, x, y)
    assert_predictions(result, x, y, x[:3] + 0.5)


@pytest.mark.slow
def test_the_further_building_blocks():
    trees = ["LIN+LIN*WN", "CONST+AFTER", "MAT12*BEFORE+PER*AFTER", "MAT32", "MAT52", "RQ"]
    walk = np.cumsum(NOISE[1])
    ys = [
        0.02 * X + 0.05 * (X + 10) * NOISE[0],
        2.0 * (X > 80.5) + NOISE[1],
        np.where(X < 45.5, 3 * walk, np.sin(X)) + 0.3 * NOISE[2],
    ]
    results = search(X, ys, trees, center=False)
    for result, y, tree in zip(results, ys, trees, strict=False):
        assert result.best.kernel == jc.parse(tree)
        oracle.assert_likelihoods(result, X, y)
        assert_predictions(result, X, y, NEW)
    early, late = results[0].predict([10, 110]).std
    assert late / early == pytest.approx(6, rel=0.4)
    assert results[1].best.params.factors[1]["location"] == pytest.approx(80.5, abs=0.5)
    assert oracle.periods(results[2].best) == [pytest.approx(2 * np.pi, rel=0.01)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": X[:-1]}, r"\(119,\) does not match y of shape \(120,\)"),
        ({"y": Y.T}, r"does not match y of shape \(120, 3\)"),
        ({"x": [], "y": []}, "not empty"),
        ({"y": Y[None]}, r"\(n,\) or \(batch, n\)"),
        ({"y": np.full(120, np.nan)}, "at least 1 point"),
        ({"y": ["a"] * 120}, "real numbers"),
        ({"y": Y[0] + 1j}, "complex"),
        ({"y": np.where(X == 7, 1.7e308, Y)}, r"y\[0, 7\] is 1.7e\+308. The limit"),
        ({"y": Y[0] * 1e-200}, "Rescale"),
        ({"x": np.where(X == 5, np.nan, Y), "y": Y}, r"x\[0, 5\] is nan"),
        ({"y": [Y[0], Y[1, :50]]}, "x must be a list of as many"),
        ({"x": [X, X[:51]], "y": [Y[0], Y[1, :50]]}, r"x\[1\] has shape \(51,\)"),
        ({"y_error": np.where(X == 9, -1, 1)}, r"y_error\[9\] is -1"),
        ({"y_error": [1, 2]}, "shape of y"),
        ({"x": np.zeros((120, 33))}, "limit is 32"),
        ({"x": np.arange(300_000), "y": np.zeros(300_000)}, "limit of 200,000.* thin"),
        ({"y": np.broadcast_to(0.0, (20_000_000, 120))}, "Split the batch"),
        ({"candidates": []}, "1 to 1,000 candidates"),
        ({"candidates": ["LIN+PER", PER + LIN]}, "given twice"),
        ({"candidates": "RBF[1]"}, "count from 0"),
        ({"criterion": "aic"}, "'bic', 'lml'"),
        ({"effort": "max"}, "'low', 'default', 'high'"),
        ({"dtype": "float16"}, "'float64', 'float32'"),
        ({"seed": -1}, "integer from 0"),
    ],
)
def test_bad_input_is_refused_with_its_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        search(**{"x": X, "y": Y[0]} | arguments)


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda batch: batch.best, r"result\[i\].best"),
        (lambda batch: batch[0].candidate(SM(7)), "was not fitted"),
        (lambda batch: batch.predict([1, np.nan]), r"x_new\[1\] is nan"),
        (lambda batch: batch.predict(np.ones((2, 4))), "first axis of 3"),
    ],
)
def test_bad_questions_are_refused_with_their_remedy(batch, ask, message):
    with pytest.raises(ValueError, match=message):
        ask(batch)


@pytest.mark.parametrize("prior", [{"period": 12}, lambda params: 0, "yes", 0.5])
def test_a_prior_of_another_kind_is_not_taken_for_true(prior):
    for call in (jc.search, jc.discover, partial(jc.fit, RBF)):
        with pytest.raises(TypeError, match="prior is True"):
            call(X, Y[0], prior=prior)


@pytest.mark.parametrize("call", [jc.search, jc.discover])
def test_tracing_a_search_names_the_pure_functions(call):
    with pytest.raises(TypeError, match=r"cannot run under jit.*jaxcomp\.infer"):
        jax.jit(lambda y: call(X, y))(Y[0])


def test_each_seed_has_its_own_starts_and_finds_the_same_winner(batch):
    first, again, other = (search(X, Y[0], jc.COMPOSITIONS, seed=seed) for seed in (1, 1, 2))
    np.testing.assert_array_equal(first.log_likelihood, again.log_likelihood)
    assert (first.log_likelihood != other.log_likelihood).sum() > 6
    for found in (first, other):
        assert found.best.bic == pytest.approx(batch[0].best.bic, abs=0.1)


@pytest.mark.slow
def test_high_effort_finds_optima_at_least_as_good(batch):
    result = search(X, Y[1:], jc.COMPOSITIONS, effort="high")
    gain = result.log_likelihood - batch.log_likelihood[1:, :13]
    assert gain.min() > -0.5 and gain.max() > 0.1
    oracle.assert_likelihoods(result[1], X, Y[2])
