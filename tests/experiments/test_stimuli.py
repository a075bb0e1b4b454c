import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxcomp as jc
from jaxcomp import experiments as ex

X = np.arange(50) / 5


def test_draws_have_the_covariance_of_their_own_parameters():
    drawn = ex.draw([jc.LIN + jc.PER], X, 60, noise=0.1)
    white = []
    for y, params in zip(drawn.y, drawn.params, strict=True):
        line, cycle = params.factors
        trend = params.variances[0] * np.outer(X - line["offset"], X - line["offset"])
        sine = np.sin(np.pi * (X[:, None] - X) / cycle["period"])
        pattern = params.variances[1] * np.exp(-2 * sine**2 / cycle["lengthscale"] ** 2)
        white.append(np.linalg.solve(np.linalg.cholesky(trend + pattern + 0.01 * np.eye(50)), y))
        assert 0.08 <= cycle["period"] / np.ptp(X) <= 0.3
        assert 0.5 <= np.diag(trend + pattern).mean() <= 2
    assert stats.kstest(np.ravel(white), "norm").pvalue > 0.01


def test_a_changed_prior_is_obeyed_and_draws_do_not_depend_on_the_unit_of_x():
    prior = {"period": (10 / 49, 10 / 49)}
    y = ex.draw([jc.PER], X, 3, prior).y
    np.testing.assert_allclose(y[:, 10:], y[:, :-10], atol=1e-3)
    kernels = [*jc.COMPOSITIONS, jc.SM(3)]
    first, moved = (ex.draw(kernels, x, noise=0.1, seed=4).y for x in (X, 1990 + 30 * X))
    np.testing.assert_allclose(first, moved, atol=1e-6)
    assert not np.allclose(first, ex.draw(kernels, X, noise=0.1, seed=5).y)


def test_stimuli_can_come_from_the_observers_own_prior():
    y = ex.draw([jc.PER], X, 3, jc.Prior({"period": 2.0})).y
    np.testing.assert_allclose(y[:, 10:], y[:, :-10], atol=1e-3)
    assert not np.allclose(y[0], y[1], atol=0.01)
    kinds = ex.draw(["LIN", "PER"], X, 9, jc.Prior(trees={"PER": 1e9})).labels["kernel"]
    assert set(kinds) == {"PER"}


def test_the_matched_set_obeys_the_rule():
    matched = ex.matched_set(X, count=4, pool=50)
    omega = ex.forecastability(matched.y)
    assert list(matched.labels["kind"]) == ["compositional"] * 4 + ["spectral"] * 4
    assert ((omega[:4] > 20) & (omega[:4] < 40)).all() and (omega[4:] > 40).all()


def test_the_matched_kinds_are_as_rough_and_the_set_says_so():
    matched = ex.matched_set(X, count=6, pool=60)
    rough = np.diff(matched.y).std(1) / matched.y.std(1)
    assert np.abs(np.log(rough[:6] / rough[6:])).max() <= np.log(1.15)
    table = matched.balance()
    assert table.loc["roughness", "ratio"] == pytest.approx(rough[:6].mean() / rough[6:].mean())
    assert table.loc["amplitude", "spectral"] == pytest.approx(matched.y[6:].std(1).mean())


def test_the_authors_column_names_are_read():
    table = pd.DataFrame({"pattern": 0, "family": "spectral", "x": [0, 1], "y": [3.0, 7]})
    stimuli = ex.Stimuli.from_frame(table).standardised()
    assert stimuli.labels.values.tolist() == [["0", "spectral"]]
    np.testing.assert_array_equal(stimuli.y, [[-1, 1]])


def test_matching_keeps_those_nearest_the_other_kind():
    pool = ex.draw([jc.RBF, jc.SM(2)], X, 200, {"lengthscale": (0.02, 0.04)})
    omega, spectral = ex.forecastability(pool.y), (pool.labels["kind"] == "spectral").to_numpy()
    passed = np.where(spectral, omega > 40, (omega > 20) & (omega < 40))
    across = ex.wavelet_distance(pool.y[passed])[~spectral[passed]][:, spectral[passed]]
    expected = [
        *pool.names[passed & ~spectral][across.min(1).argsort()[:3]],
        *pool.names[passed & spectral][across.min(0).argsort()[:3]],
    ]
    assert set(ex.match(pool, 3).names) == set(expected)


@pytest.mark.parametrize("suffix", ["csv", "json"])
def test_labels_survive_a_file(suffix, tmp_path):
    labels = {"note": ["=1+1", "b"], "code": ["007", "8"], "block": [1, 2], "level": [0.1, np.nan]}
    stimuli = ex.Stimuli.from_arrays([0, 1], [[0, 1], [1, 0]], practice=[True, False], **labels)
    stimuli.save(path := tmp_path / f"stimuli.{suffix}")
    pd.testing.assert_frame_equal(ex.Stimuli.load(path).labels, stimuli.labels)


def test_a_column_that_varies_within_a_stimulus_is_no_label():
    table = pd.DataFrame({"stimulus": "a", "x": [0, 1], "y": [2, 3], "red": [0, 1], "set": "b"})
    labels = ex.Stimuli.from_frame(table.assign(made=pd.Timestamp("2020-01-01"))).labels
    assert labels.to_dict("list") == {"stimulus": ["a"], "set": ["b"]}


def test_ragged_stimuli_survive_every_format(tmp_path):
    y = [[1, 2, 3], [4, 5, np.nan]]
    stimuli = ex.Stimuli.from_arrays([0, 1, 2], y, [r"$\bad$", "b"], kind=["spectral"] * 2)
    for suffix in ("csv", "json", "png", "svg"):
        stimuli.save(tmp_path / f"s.{suffix}")
    back = ex.Stimuli.from_frame(pd.read_csv(tmp_path / "s.csv"))
    np.testing.assert_array_equal(back.y, y)
    pd.testing.assert_frame_equal(back.labels, stimuli.labels)
    second = json.loads((tmp_path / "s.json").read_text())[1]
    assert second.pop("jaxcomp_format") == 1
    assert second == {"stimulus": "b", "kind": "spectral", "x": [0, 1], "y": [4, 5]}
    assert (tmp_path / "s.png").read_bytes().startswith(b"\x89PNG")
    assert stimuli.plot()._repr_png_().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ex.draw([jc.PER], X, prior={"period": (0.3, 0.1)}), "period"),
        (lambda: ex.draw([jc.RBF], X, prior={"lengthscale": (0, 1)}), "positive"),
        (lambda: ex.draw([jc.RQ], X), "give a jaxcomp.Prior"),
        (lambda: ex.draw([jc.RBF], [1, 1, 1]), "distinct"),
        (lambda: ex.match(ex.draw([jc.LIN, jc.SM(2)], X)), "Bring more"),
        (lambda: ex.Stimuli.from_arrays(X, np.ones((2, 50)), ["a", "a"]), "name of its own"),
        (lambda: ex.draw([jc.LIN], X).save("stimuli.docx"), r"\.csv"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
