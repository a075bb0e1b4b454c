"""The host-level calls: NumPy in, a `Result` out."""

import os
from collections.abc import Iterable
from typing import Any

import optax

from jaxcomp import _search
from jaxcomp._grammar import Kernel
from jaxcomp._jobs import Options
from jaxcomp._kernels import COMPOSITIONS, SPECTRAL_MIXTURES
from jaxcomp._result import Result
from jaxcomp._validation import check_candidates, check_data, check_settings


def search(
    x: Any,
    y: Any,
    candidates: Iterable[Kernel | str] | Kernel | str | None = None,
    *,
    criterion: str = "bic",
    center: bool = True,
    effort: str = "default",
    y_error: Any = None,
    prior: bool = False,
    dtype: Any = None,
    seed: int = 0,
    optimizer: optax.GradientTransformation | None = None,
    progress: bool | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
) -> Result:
    """Fit each candidate to each series, and rank them.

    Args:
        x: (n,) or (n, columns); for a batch also (batch, n) or (batch, n, columns).
        y: (n,) or (batch, n). NaN is a missing point.
        candidates: trees or their text. By default the 13 compositions, then SM(1) to SM(6).
        criterion: "bic", or "lml" to rank by the likelihood alone.
        center: remove the mean of y first, and add it back to predictions.
        effort: "low", "default" or "high": more starts and steps take more time.
        y_error: known standard deviations of y, which add to the fitted noise.
        prior: fit under weak log-normal priors, where the default is maximum likelihood.
        dtype: "float64" (the default, except on a TPU) or "float32".
        seed: seeds the random starts.
        optimizer: an optax optimiser to use in place of `damped_newton`.
        progress: show a bar on standard error. By default, only on a terminal.
        checkpoint: a folder for finished chunks. The same call resumes from it.
    """
    trees = check_candidates(COMPOSITIONS + SPECTRAL_MIXTURES if candidates is None else candidates)
    settings = check_settings("search", criterion, center, effort, prior, dtype, seed)
    data, batched = check_data(x, y, y_error)
    options = Options(optimizer, progress, checkpoint)
    return Result(_search.search(data, trees, settings, options), batched)
