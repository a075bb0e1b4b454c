"""The open search. All series have 120 points on a grid, so that they share programs."""

import signal
import threading

import numpy as np
import oracle
import pytest
from scipy.special import softmax

import jaxcomp as jc
from jaxcomp import AFTER, LIN, PER, RBF, WN
from jaxcomp._kernels.params import index_of, sources
from jaxcomp._search.discover import beam, moves
from jaxcomp._search.space import KERNELS, MAX_DEPTH, space_of

pytestmark = pytest.mark.slow

X = np.arange(120.0)
NOISE = 0.2 * np.random.default_rng(0).normal(size=(4, 120))
TRUTH = {
    "cycle": lambda x: 0.03 * x + np.sin(2 * np.pi * x / 11.3),
    "two cycles": lambda x: np.sin(2 * np.pi * x / 7) + np.sin(2 * np.pi * x / 30.4),
    "step": lambda x: 2.0 * (x > 70.5) + np.sin(2 * np.pi * x / 9),
    "noise": lambda x: 0 * x,
}
Y = np.stack([f(X) for f in TRUTH.values()]) + NOISE


@pytest.fixture(scope="module")
def found():
    return jc.discover(X, Y)


def values(result, name):
    return sorted(float(f[name]) for f in result.best.params.factors if name in f)


def test_finds_two_planted_periods(found):
    np.testing.assert_allclose(values(found[1], "period"), [7, 30.4], rtol=0.02)


def test_parts_two_periods_that_one_sharp_cycle_could_explain():
    periods = np.array([[8.03, 31.2], [5.92, 32.7], [8.48, 29.4], [4.01, 25.0]])
    y = np.sin(2 * np.pi * X[:, None] / periods[:, None]).sum(-1) + NOISE
    for result, planted in zip(jc.discover(X, y), periods, strict=True):
        np.testing.assert_allclose(values(result, "period"), planted, rtol=0.02)


def test_finds_a_planted_changepoint(found):
    assert values(found[2], "location") == [pytest.approx(70.5, abs=1.5)]


def test_reports_noise_as_noise_with_one_parameter(found):
    best = found[3].best
    assert (best.kernel, best.n_params) == (WN, 1)
    exact = -60 * (np.log(2 * np.pi * Y[3].var()) + 1)
    assert best.log_likelihood == pytest.approx(exact, abs=0.01)
    many = jc.discover(X, np.random.default_rng(1).normal(size=(20, 120)))
    assert sum(one.best.kernel == WN for one in many) >= 18


def test_forecasts_follow_the_truth(found):
    ahead = np.arange(120.0, 132)
    truth, predicted = np.stack([f(ahead) for f in TRUTH.values()]), found.predict(ahead)
    assert np.abs(predicted.mean - truth).mean(1).max() < 0.15
    np.testing.assert_allclose(predicted.std, 0.22, atol=0.08)


@pytest.mark.parametrize("row", range(4))
def test_every_likelihood_can_be_recomputed(found, row):
    oracle.assert_likelihoods(found[row], X, Y[row])


def test_weights_are_the_evidence_times_the_rule_of_the_grammar():
    one = jc.discover(X, Y[0], prior=jc.Prior(leaves=0.3))
    sizes = np.array([len(tree.leaves) for tree in one.candidates])
    np.testing.assert_allclose(one.weights, softmax(one.log_evidence + sizes * np.log(0.3)))


def test_the_path_leads_from_noise_to_the_winner(found):
    path, best = found[2].path, found[2].best
    assert (path[0][0], path[-1][0]) == ("WN", str(best.kernel))
    assert path[-1][1] == pytest.approx(best.bic)
    assert path[0][1] > best.bic + 100


def test_no_path_visits_a_tree_twice():
    for one in jc.discover(X, np.stack([X**2, X**3, np.exp(X / 30), np.sqrt(X)])):
        assert len(dict(one.path)) == len(one.path) > 1


@pytest.mark.parametrize("kernels", [[], ["LIN+PER"], ""])
def test_kernels_must_be_base_kernels(kernels):
    with pytest.raises(ValueError, match="kernels lists base kernels"):
        jc.discover(X, Y[0], kernels=kernels)


def test_a_series_alone_is_as_in_a_batch_and_new_trees_compile_nothing(found, compilations):
    found.predict(X[:5])
    with compilations() as names:
        alone = jc.discover(X, Y[0])
        jc.discover(X, X * np.sin(X) + 20 * NOISE[0]).predict(X[:5])
    assert names == []
    assert alone.best.kernel == found[0].best.kernel
    assert alone.best.bic == pytest.approx(found[0].best.bic, abs=1e-3)


def test_a_spent_time_budget_ends_with_the_best_so_far_and_no_checkpoint(found, tmp_path):
    early = jc.discover(X, Y[1], time_budget=np.array(1e-6), checkpoint=tmp_path)
    assert not list(tmp_path.glob("chunk-*"))
    assert max(len(tree.leaves) for tree in early.candidates) == 1
    assert found[1].best.bic < early.best.bic < np.inf


def test_an_interrupt_returns_the_best_so_far_and_no_checkpoint(found, monkeypatch, tmp_path):
    compete = beam.Beam._compete
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.

    def interrupt(own, chosen):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        assert own.chunk.clock.interrupt.wait(60)
        compete(own, chosen)

    with monkeypatch.context() as patch, pytest.warns(UserWarning, match="Interrupted"):
        patch.setattr(beam.Beam, "_compete", interrupt)
        early = jc.discover(X, Y[2], checkpoint=tmp_path)
    assert found[2].best.bic < early.best.bic < np.inf
    resumed = jc.discover(X, Y[2], checkpoint=tmp_path)
    assert resumed.best.kernel == found[2].best.kernel


def test_an_empty_series_harms_no_other(found):
    result = jc.discover(X, np.stack([Y[0], np.full(120, np.nan)]))
    assert result[0].best.kernel == found[0].best.kernel
    assert jc.Status.FAILED in result.status[1] and not result.weights[1].any()


def test_each_column_gets_its_own_kernel_from_the_allowed_list():
    rng = np.random.default_rng(2)
    x = rng.uniform(0, 5, (32, 2))
    y = x[:, 0] + 2 * np.sin(1.5 * x[:, 1]) + 0.05 * rng.normal(size=32)
    result = jc.discover(x, y, kernels="LIN, RBF", max_depth=2)
    assert result.best.kernel == LIN[0] + RBF[1]
    assert max(len(tree.leaves) for tree in result.candidates) == 2


def test_the_edits_add_multiply_swap_and_drop():
    children = {e.child for e in moves.edges(space_of(KERNELS, MAX_DEPTH, 1), LIN + RBF * PER)}
    added = LIN + RBF * PER
    assert {added + PER, added + AFTER, added + LIN * WN} <= children
    assert {LIN + LIN * RBF * PER, LIN * PER + RBF * PER, added * AFTER} <= children
    assert {RBF + RBF * PER, LIN + jc.MAT12 * PER, LIN + PER, RBF * PER} <= children
    assert not {added + LIN, LIN + RBF * RBF * PER, added + WN} & children


def test_an_edit_keeps_the_parameters_of_the_leaves_that_it_leaves_alone():
    rng, space = np.random.default_rng(3), space_of(KERNELS, MAX_DEPTH, 1)
    tree = LIN + PER
    for _ in range(30):
        edges = moves.edges(space, tree)
        edge, theta = edges[rng.integers(len(edges))], rng.normal(size=tree.n_params)
        old = index_of(tree, 1).unflatten(theta).factors
        new = index_of(edge.child, 1).unflatten(theta[sources(edge, 1)]).factors
        for leaf, origin in enumerate(edge.origins):
            if leaf not in edge.newcomers:
                assert new[leaf] == old[origin]
        tree = edge.child


def test_an_update_goes_on_from_its_trees_and_finds_what_is_new():
    early = jc.discover(X[:108], Y[0, :108])
    y = Y[0] + 3 * (X > 110.5)
    grown = early.update(X[108:], y[108:])
    assert (early.n, grown.n) == (108, 120)
    assert values(grown, "period") == [pytest.approx(11.3, rel=0.02)]
    assert grown.predict([121.0]).mean == pytest.approx(TRUTH["cycle"](121) + 3, abs=0.5)


def test_high_effort_ends_no_worse(found):
    thorough = jc.discover(X, Y[1], effort="high")
    assert thorough.best.log_evidence > found[1].best.log_evidence - 1
    np.testing.assert_allclose(values(thorough, "period"), [7, 30.4], rtol=0.02)
