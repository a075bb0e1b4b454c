"""Files that releases wrote open whole: format 1 is of 17ff304, and format 2 of 685c17a."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy.special import softmax

import jaxcomp as jc
from jaxcomp import experiments as ex
from jaxcomp._cli import main

SAVED = Path(__file__).parents[1] / "saved"
TREES = ["LIN", "RBF", "LIN+PER"]


def test_a_discovered_result_keeps_its_weights_and_forecasts(tmp_path):
    then = json.loads((SAVED / "discover-1.json").read_text())
    jc.load(SAVED / "discover-1.npz").save(tmp_path / "again.npz")
    for result in map(jc.load, (SAVED / "discover-1.npz", tmp_path / "again.npz")):
        np.testing.assert_allclose(result.weights, then["weights"], rtol=1e-12)
        np.testing.assert_allclose(result[1].best.weight, max(then["weights"][1]), rtol=1e-12)
        forecast = result.forecast(3)[["mean", "lower", "upper"]]
        np.testing.assert_allclose(forecast, then["forecast"], 1e-6)


def test_tempered_weights_that_were_saved_again_in_format_2_are_kept():
    result = jc.load(SAVED / "discover-1-in-2.npz")
    then = json.loads((SAVED / "discover-1.json").read_text())
    np.testing.assert_allclose(result.weights, then["weights"], rtol=1e-12)


@pytest.mark.parametrize("method", ["search", "discover"])
def test_a_checkpoint_resumes_with_nothing_to_fit(method, tmp_path, compilations):
    folder = shutil.copytree(SAVED / f"{method}-job", tmp_path / "job")
    with np.load(SAVED / f"{method}-1.npz") as arrays:
        x, y = arrays["x"][0, :, 0], arrays["y"]
    options = {"candidates": TREES} if method == "search" else {}
    with pytest.raises(ValueError, match="Its criterion was 'bic'"):
        getattr(jc, method)(x, y, checkpoint=folder, **options)
    with compilations() as names:
        resumed = getattr(jc, method)(x, y, checkpoint=folder, criterion="bic", **options)
    assert names == []
    now, then = resumed.to_frame(), jc.load(SAVED / f"{method}-1.npz").to_frame()
    assert now.drop(columns="weight").equals(then.drop(columns="weight"))
    np.testing.assert_allclose(resumed.weights, softmax(-resumed.bic / 2, axis=1))


def test_a_checkpoint_of_days_too_few_to_show_a_year_resumes(tmp_path, compilations):
    folder = shutil.copytree(SAVED / "discover-job-2", tmp_path / "job")
    then = jc.load(SAVED / "discover-2.npz")
    with np.load(SAVED / "discover-2.npz") as arrays:
        days = pd.Series(arrays["y"][0], pd.date_range("2024-01-01", periods=28))
    options = {"kernels": "LIN,PER", "max_depth": 2, "checkpoint": folder}
    with compilations() as names:
        assert jc.discover(days, **options).to_frame().equals(then.to_frame())
    assert names == []
    with pytest.raises(ValueError, match="other kernels"):
        jc.discover(days, periods=[14], **options)


def test_a_result_of_format_2_keeps_its_weights_and_parameters():
    result, then = (
        jc.load(SAVED / "search-2.npz"),
        json.loads((SAVED / "search-2.json").read_text()),
    )
    np.testing.assert_allclose(result.weights, then["weights"], rtol=1e-12)
    assert result[0].best.params.factors[1]["period"] == then["period"]
    assert np.isnan(result.effective_draws).all()
    # Its forecasts now average over draws about those parameters. The noise's sd is 0.3.
    forecast = result.forecast(3)[["mean", "lower", "upper"]]
    np.testing.assert_allclose(forecast, then["forecast"], atol=0.15)


def test_a_checkpoint_of_format_2_resumes_with_nothing_to_fit(tmp_path, compilations):
    folder = shutil.copytree(SAVED / "search-job-2", tmp_path / "job")
    with np.load(SAVED / "search-2.npz") as arrays, compilations() as names:
        resumed = jc.search(arrays["x"][0, :, 0], arrays["y"], TREES, checkpoint=folder)
    assert names == []
    assert resumed.to_frame().equals(jc.load(SAVED / "search-2.npz").to_frame())


def test_a_bench_record_is_compared():
    record = str(SAVED / "bench-1.json")
    outcome = CliRunner().invoke(main, ["bench", "--compare", record, record])
    assert outcome.exit_code == 0 and "toeplitz float64 32" in outcome.output
    assert "lattice float64 32" in outcome.output


@pytest.mark.parametrize("suffix", ["csv", "json"])
def test_stimuli_open_without_a_version_and_are_saved_with_one(suffix, tmp_path):
    stimuli = ex.Stimuli.load(SAVED / f"stimuli.{suffix}")
    then = pd.read_csv(SAVED / "stimuli.csv", dtype={"stimulus": str})
    pd.testing.assert_frame_equal(stimuli.to_frame(), then)
    stimuli.save(path := tmp_path / f"again.{suffix}")
    assert ex.Stimuli.load(path).to_frame().equals(stimuli.to_frame())
    newer = path.read_text().replace('format": 1', 'format": 2').replace(",1\n", ",2\n")
    path.write_text(newer)
    with pytest.raises(ValueError, match="Upgrade jaxcomp"):
        ex.Stimuli.load(path)


@pytest.mark.slow
def test_a_study_opens_without_a_version_and_is_saved_with_one(tmp_path):
    def analyse(folder, *more):
        return CliRunner().invoke(main, ["analyse", "1b", str(folder / "trials.csv"), *more])

    outcome = analyse(SAVED / "study", "--json", "--out", str(tmp_path))
    then = json.loads((SAVED / "study" / "summary.json").read_text())
    assert json.loads(outcome.stdout)["observed"] == pytest.approx(then["simulated"])
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["jaxcomp_format"] == 1
    (tmp_path / "summary.json").write_text(json.dumps(summary | {"jaxcomp_format": 2}))
    assert "Upgrade jaxcomp" in analyse(tmp_path).stderr
