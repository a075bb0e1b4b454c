"""Files that releases wrote open whole: format 1 is of 17ff304, and format 2 of 685c17a."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import jaxcomp as jc
from jaxcomp._cli import main

SAVED = Path(__file__).parents[1] / "saved"
TREES = ["LIN", "RBF", "LIN+PER"]


def test_a_discovered_result_keeps_its_weights_and_forecasts():
    result, then = (
        jc.load(SAVED / "discover-1.npz"),
        json.loads((SAVED / "discover-1.json").read_text()),
    )
    np.testing.assert_allclose(result.weights, then["weights"], rtol=1e-12)
    np.testing.assert_allclose(
        result.forecast(3)[["mean", "lower", "upper"]], then["forecast"], 1e-6
    )


@pytest.mark.parametrize("method", ["search", "discover"])
def test_a_checkpoint_resumes_with_nothing_to_fit(method, tmp_path, compilations):
    folder = shutil.copytree(SAVED / f"{method}-job", tmp_path / "job")
    with np.load(SAVED / f"{method}-1.npz") as arrays:
        x, y = arrays["x"][0, :, 0], arrays["y"]
    options = {"candidates": TREES, "criterion": "bic"} if method == "search" else {}
    with compilations() as names:
        resumed = getattr(jc, method)(x, y, checkpoint=folder, **options)
    assert names == []
    assert resumed.to_frame().equals(jc.load(SAVED / f"{method}-1.npz").to_frame())


def test_a_checkpoint_of_another_criterion_names_it(tmp_path):
    folder = shutil.copytree(SAVED / "search-job", tmp_path / "job")
    with np.load(SAVED / "search-1.npz") as arrays, pytest.raises(ValueError, match="was 'bic'"):
        jc.search(arrays["x"][0, :, 0], arrays["y"], TREES, checkpoint=folder)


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
