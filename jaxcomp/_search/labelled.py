"""Either search, on series that have names, dates and perhaps covariates."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jaxcomp._data.labels import Labels
from jaxcomp._data.series import Data
from jaxcomp._grammar.trees import Kernel
from jaxcomp._records.fits import Fits, Settings
from jaxcomp._search import listed
from jaxcomp._search.discover import discover
from jaxcomp._search.jobs import Options


def search(
    data: Data,
    covariates: np.ndarray | None,
    labels: Labels,
    trees: Sequence[Kernel],
    settings: Settings,
    options: Options,
) -> Fits:
    """Any covariates are (batch, n, drivers)."""
    options, whole = replace(options, natural_periods=labels.natural_periods()), data
    if covariates is not None:
        blank = replace(Fits.blank(data, [], 1, settings), labels=labels, covariates=covariates)
        whole = blank.transformed
    if settings.method == "discover":
        found = discover(whole, settings, options)
    else:
        found = listed.search(whole, trees, settings, options)
    covariates = found.covariates if covariates is None else covariates
    return replace(found, data=data, labels=labels, covariates=covariates)


def refit(
    fits: Fits, data: Data, covariates: np.ndarray | None, *, warm: bool, progress: bool | None
) -> Fits:
    """Repeat the search that made `fits`. If `warm`, the series are the same ones, grown."""
    options = Options(progress=progress, warm=fits if warm else None)
    labels = fits.labels if warm else replace(fits.labels, ids=None)
    found = search(data, covariates, labels, fits.trees, fits.settings, options)
    return replace(found, batched=fits.batched or not warm)
