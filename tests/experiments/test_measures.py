import importlib.metadata
import tarfile

import numpy as np
import pandas as pd
import pytest
import pywt

from jaxcomp.experiments import forecastability, wavelet_distance


@pytest.fixture(scope="module")
def r_datasets():
    """R's own data sets. Importing pydataset would unpack them into the home folder."""
    path = importlib.metadata.distribution("pydataset").locate_file("pydataset/resources.tar.gz")
    with tarfile.open(path) as archive:
        yield lambda name: pd.read_csv(
            archive.extractfile(f"resources/rdata/csv/datasets/{name}.csv")
        )


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("AirPassengers", 48.904949),
        ("co2", 62.884597),
        ("nottem", 75.388123),
        ("lynx", 39.142113),
        ("sunspot.year", 35.139136),
    ],
)
def test_forecastability_of_r_series(r_datasets, name, reference):
    assert forecastability(r_datasets(name)[name]) == pytest.approx(reference, abs=1e-4)


def test_forecastability_is_batched_and_ignores_units():
    y = np.random.default_rng(0).normal(size=(2, 3, 41)).cumsum(-1)
    each = [[forecastability(row) for row in rows] for rows in y]
    np.testing.assert_allclose(forecastability(7 - 1e6 * y), each)


def test_forecastability_of_a_flat_spectrum_and_of_none():
    assert forecastability(np.eye(64)[3]) == pytest.approx(0, abs=1e-9)
    assert np.isnan(forecastability(np.full(30, 0.1)))


def test_wavelet_distance_agrees_with_pywavelets_at_many_levels():
    rng, levels_seen = np.random.default_rng(0), set()
    for n in (2, 3, 16, 37, 64, 100, 101):
        for width in (1, 2, 4, 8, 16):
            t = np.arange(n)
            y = rng.normal(size=(5, 1)) * (-1) ** (t // width)
            y = y + rng.normal(size=(5, n)) * rng.choice([0.1, 3])
            top = int(np.ceil(np.log2(n)))
            padded = np.pad(y, [(0, 0), (0, 2**top - n)])
            energy = [np.sum(d**2) for d in pywt.wavedec(padded, "haar", level=top)[:0:-1]]
            level = next((j for j in range(1, top) if energy[j - 1] < energy[j]), top)
            smooth = pywt.wavedec(padded, "haar", level=level)[0]
            expected = np.linalg.norm(smooth[:, None] - smooth, axis=-1)
            np.testing.assert_allclose(wavelet_distance(y), expected, atol=1e-10)
            levels_seen.add(level)
    assert len(levels_seen) >= 5


@pytest.mark.parametrize("measure", [forecastability, wavelet_distance])
def test_a_missing_value_is_located(measure):
    y = np.ones((2, 8))
    y[1, 5] = np.nan
    with pytest.raises(ValueError, match=r"y\[1, 5\]"):
        measure(y)
