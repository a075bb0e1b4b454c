"""Series and results that the tests of answers, files and pictures share."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd

import jaxcomp as jc
from jaxcomp._data.inputs import prepare
from jaxcomp._records.fits import Fits, Settings

MONTHS = pd.date_range("2010-01-01", periods=132, freq="MS")
_T = np.arange(132)
# It rises by 6 a year, and peaks in April, 20 above its trough.
ALL_SALES = pd.Series(
    100 + 0.5 * _T + 10 * np.sin(2 * np.pi * _T / 12) + np.random.default_rng(1).normal(size=132),
    MONTHS.rename("month"),
    name="sales",
)
SALES = ALL_SALES[:120]


@cache
def sales_result():
    return jc.search(SALES, candidates=jc.COMPOSITIONS)


def with_parameters(x, y, fits, log=False):
    """A result for one series without a search: {tree: (flat parameters, log likelihood)}."""
    data, _, labels = prepare(x, y, log=log)
    values = np.full((1, len(fits), max(len(flat) for flat, _ in fits.values())), np.nan)
    for slot, (flat, _) in enumerate(fits.values()):
        values[0, slot, : len(flat)] = flat
    arrays = {
        "mean": np.nanmean(data.y, 1),
        "tree_index": np.arange(len(fits))[None],
        "values": values,
        "log_likelihood": np.array([[score for _, score in fits.values()]], float),
        "status": np.zeros((1, len(fits)), np.int8),
    }
    record = Fits.stored(data, list(map(jc.parse, fits)), Settings(criterion="lml"), arrays)
    record = replace(record, labels=labels, batched=False)
    return jc.Result(record)
