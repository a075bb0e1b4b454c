"""Saved results come back whole, or with a clear error."""

import io
import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from made_up import ALL_SALES, sales_result

import jaxcomp as jc

VERSION_1 = Path(__file__).parents[1] / "saved" / "version-1.npz"


def rewritten(path, **changes):
    content = io.BytesIO()
    with zipfile.ZipFile(VERSION_1) as old, zipfile.ZipFile(content, "w") as new:
        for name in old.namelist():
            header = name == "result.json" and json.dumps(json.loads(old.read(name)) | changes)
            new.writestr(name, header or old.read(name))
    path.write_bytes(content.getvalue())
    return path


@pytest.mark.slow
def test_a_new_process_predicts_the_same_and_loads_no_heavy_library(tmp_path):
    sales_result().save(tmp_path / "sales.npz")
    program = """
import sys, jaxcomp
assert not {"pandas", "matplotlib", "sklearn"} & set(sys.modules)
print([part.tolist() for part in jaxcomp.load(sys.argv[1]).predict([2020.0, 2021.5])])
"""
    printed = subprocess.check_output([sys.executable, "-c", program, tmp_path / "sales.npz"])
    np.testing.assert_allclose(json.loads(printed), sales_result().predict([2020, 2021.5]), 1e-12)
    loaded = jc.load(tmp_path / "sales.npz")
    assert loaded.to_dict() == sales_result().to_dict()
    pd.testing.assert_frame_equal(loaded.forecast(3), sales_result().forecast(3))
    assert loaded.update(ALL_SALES[120:]).n == 132


@pytest.mark.slow
def test_a_second_value_at_a_known_date_replaces_the_first():
    with pytest.warns(UserWarning, match="1 of these points replace the value"):
        assert sales_result().update(ALL_SALES[119:123] + 1).n == 123


def test_version_1_still_loads_and_predicts_as_its_numbers_imply(tmp_path):
    """Two series of month ends, fitted with LIN and LIN+PER on a log scale."""
    result = jc.load(VERSION_1)
    assert result.ids == ("north", "south") and result.n.tolist() == [30, 28]
    table = result["north"].forecast(1, quantiles=[0.5])
    assert table["x"][0] == pd.Timestamp("2022-07-31")
    with np.load(VERSION_1) as arrays:
        x, y, mean = arrays["x"][0, :, 0], arrays["y"][0], arrays["mean"][0]
        noise, slope, size, offset, period, length = arrays["values"][0, 1]
    at = np.append(x, 2022.5)
    k = slope * np.outer(at - offset, at - offset)
    k += size * np.exp(-2 * np.sin(np.pi * (at[:, None] - at) / period) ** 2 / length**2)
    median = np.exp(mean + k[-1, :-1] @ np.linalg.solve(k[:-1, :-1] + noise * np.eye(30), y - mean))
    assert table["q0.5"][0] == pytest.approx(median, rel=1e-6)
    result.save(tmp_path / "again.npz")
    pd.testing.assert_frame_equal(jc.load(tmp_path / "again.npz").to_frame(), result.to_frame())


def test_damage_anywhere_is_an_error_or_harmless(tmp_path):
    whole, path = VERSION_1.read_bytes(), tmp_path / "damaged.npz"
    expected = jc.load(VERSION_1).to_frame()
    for place in range(0, len(whole), 13):
        path.write_bytes(whole[:place])
        with pytest.raises(ValueError, match="damaged"):
            jc.load(path)
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x55]) + whole[place + 1 :])
        try:
            assert jc.load(path).to_frame().equals(expected)
        except ValueError as error:
            assert "damaged" in str(error)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": 4}, "version 4.*Upgrade"),
        ({"version": 3}, "damaged"),
        ({"version": 2}, "damaged"),
        ({"format": "other"}, "not a saved jaxcomp result"),
        ({"trees": ["LIN", "MINE"]}, "define_kernel"),
        ({"trees": ["LIN"]}, "damaged"),
        ({"batched": False}, "damaged"),
    ],
)
def test_headers_that_cannot_be_followed(tmp_path, changes, message):
    with pytest.raises(ValueError, match=message):
        jc.load(rewritten(tmp_path / "result.npz", **changes))


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def full(_):
        raise OSError("No space left on device")

    (path := tmp_path / "result.npz").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        jc.load(VERSION_1).save(path)
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == b"old"


def test_saving_over_a_link_keeps_the_link_and_the_file_private(tmp_path):
    (real := tmp_path / "real.npz").touch(0o600)
    (link := tmp_path / "latest.npz").symlink_to(real)
    jc.load(VERSION_1).save(link)
    assert link.is_symlink() and len(jc.load(real)) == 2 and real.stat().st_mode & 0o777 == 0o600
    with pytest.raises(ValueError, match="not an ordinary file"):
        jc.load(VERSION_1).save(tmp_path)
