"""The host-level calls: NumPy in, a `Result` out."""

import dataclasses
import os
from collections.abc import Iterable
from numbers import Integral
from typing import Any

import optax

from jaxcomp import _discover, _search
from jaxcomp._grammar import Kernel
from jaxcomp._inputs import prepare
from jaxcomp._jobs import Options
from jaxcomp._kernels import COMPOSITIONS, SPECTRAL_MIXTURES
from jaxcomp._parsing import as_tree
from jaxcomp._result import Result
from jaxcomp._validation import check_candidates, check_settings


def search(
    x: Any,
    y: Any = None,
    candidates: Iterable[Kernel | str] | Kernel | str | None = None,
    *,
    criterion: str = "bic",
    center: bool = True,
    effort: str = "default",
    y_error: Any = None,
    log: bool = False,
    prior: bool = False,
    dtype: Any = None,
    seed: int = 0,
    optimizer: optax.GradientTransformation | None = None,
    progress: bool | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
) -> Result:
    """Fit each candidate to each series, and rank them.

    Args:
        x: (n,) or (n, columns); for a batch also (batch, n) or (batch, n, columns). It may hold
            dates. Without y, it is a pandas Series or DataFrame, or what `read` returns.
        y: (n,) or (batch, n). NaN is a missing point.
        candidates: trees or their text. By default the 13 compositions, then SM(1) to SM(6).
        criterion: "bic", or "lml" to rank by the likelihood alone.
        center: remove the mean of y first, and add it back to predictions.
        effort: "low", "default" or "high": more starts and steps take more time.
        y_error: known standard deviations of y, which add to the fitted noise.
        log: fit log y, for positive data. Predictions and forecasts are still of y.
        prior: fit under weak log-normal priors, where the default is maximum likelihood.
        dtype: "float64" (the default, except on a TPU) or "float32".
        seed: seeds the random starts.
        optimizer: an optax optimiser to use in place of `damped_newton`.
        progress: show a bar on standard error. By default, only on a terminal.
        checkpoint: a folder for finished chunks. The same call resumes from it.
    """
    trees = check_candidates(COMPOSITIONS + SPECTRAL_MIXTURES if candidates is None else candidates)
    settings = check_settings("search", criterion, center, effort, prior, dtype, seed)
    data, batched, labels = prepare(x, y, y_error, log)
    options = Options(optimizer, progress, checkpoint)
    return Result(_search.search(data, trees, settings, options), batched, labels)


def discover(
    x: Any,
    y: Any = None,
    *,
    kernels: Iterable[Kernel | str] | Kernel | str | None = None,
    max_depth: int | None = None,
    time_budget: float | None = None,
    prior: bool = True,
    effort: str = "default",
    center: bool = True,
    y_error: Any = None,
    log: bool = False,
    dtype: Any = None,
    seed: int = 0,
    progress: bool | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
) -> Result:
    """Search the open grammar for each series' structure, a level of edits at a time.

    Interrupted, it returns the best so far with a warning. `result.path` is the way that it took.

    Args:
        kernels: the base kernels to build from, as in ["LIN", "RBF", "PER"] or "LIN,RBF,PER".
        max_depth: the most base kernels in a tree.
        time_budget: seconds for the whole batch, after which it ends with the best so far.
        prior: fit under weak log-normal priors. False is maximum likelihood.

    The other arguments are those of `search`.
    """
    if isinstance(kernels, Kernel | str):
        kernels = filter(None, str(kernels).split(","))
    bases = dict.fromkeys(map(as_tree, _discover.KERNELS if kernels is None else kernels))
    depth = _discover.MAX_DEPTH if max_depth is None else max_depth
    if not isinstance(depth, Integral):
        raise ValueError(f"max_depth is a whole number of base kernels; got {depth!r}.")
    if time_budget is not None and not time_budget > 0:
        raise ValueError(f"time_budget is a positive number of seconds; got {time_budget!r}.")
    settings = check_settings("discover", "bic", center, effort, prior, dtype, seed)
    settings = dataclasses.replace(settings, kernels=tuple(map(str, bases)), max_depth=int(depth))
    data, batched, labels = prepare(x, y, y_error, log)
    options = Options(progress=progress, checkpoint=checkpoint, time_budget=time_budget)
    return Result(_discover.discover(data, settings, options), batched, labels)
