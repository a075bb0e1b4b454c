"""Files that release 17ff304 wrote open whole, with the numbers that it gave."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import jaxcomp as jc
from jaxcomp._cli import main

SAVED = Path(__file__).parents[1] / "saved"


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
    trees = [["LIN", "RBF", "LIN+PER"]] * (method == "search")
    with compilations() as names:
        resumed = getattr(jc, method)(x, y, *trees, checkpoint=folder)
    assert names == []
    assert resumed.to_frame().equals(jc.load(SAVED / f"{method}-1.npz").to_frame())


def test_a_bench_record_is_compared():
    record = str(SAVED / "bench-1.json")
    outcome = CliRunner().invoke(main, ["bench", "--compare", record, record])
    assert outcome.exit_code == 0 and "toeplitz float64 32" in outcome.output
