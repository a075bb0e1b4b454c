"""The host-level calls: NumPy in, a `Result` out."""

import dataclasses
import os
from collections import Counter
from collections.abc import Iterable
from numbers import Integral

import optax
from numpy.typing import ArrayLike, DTypeLike

from jaxcomp._data.inputs import Inputs, prepare
from jaxcomp._gp.arguments import is_traced
from jaxcomp._grammar.parsing import as_tree
from jaxcomp._grammar.trees import Kernel
from jaxcomp._kernels.base import COMPOSITIONS, SPECTRAL_MIXTURES
from jaxcomp._records.fits import Settings
from jaxcomp._result import Result
from jaxcomp._runtime.devices import widest_dtype
from jaxcomp._search import discover as open_search
from jaxcomp._search import listed
from jaxcomp._search.discover.space import KERNELS, MAX_DEPTH
from jaxcomp._search.jobs import Options
from jaxcomp._search.lineage import EFFORTS
from jaxcomp._support.checks import check_choice, check_flag

MAX_CANDIDATES = 1_000


def search(
    x: Inputs,
    y: ArrayLike | None = None,
    candidates: Iterable[Kernel | str] | Kernel | str | None = None,
    *,
    criterion: str = "bic",
    center: bool = True,
    effort: str = "default",
    y_error: ArrayLike | None = None,
    log: bool = False,
    prior: bool = False,
    dtype: DTypeLike | None = None,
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
        seed: each gives other starts, and so may find other optima.
        optimizer: an optax optimiser to use in place of `damped_newton`.
        progress: show a bar on standard error. By default, only on a terminal.
        checkpoint: a folder for finished chunks. The same call resumes from it.

    Returns:
        A `Result` with every candidate's fit to every series.

    Examples:
        >>> jc.search(x, y, [LIN, LIN + PER])
        <Result: LIN+PER wins, of 2 candidates>
    """
    _refuse_tracers("search", x, y, y_error)
    trees = _check_candidates(
        COMPOSITIONS + SPECTRAL_MIXTURES if candidates is None else candidates
    )
    settings = _settings(
        method="search",
        criterion=criterion,
        center=center,
        effort=effort,
        prior=prior,
        dtype=dtype,
        seed=seed,
    )
    data, batched, labels = prepare(x, y, y_error, log)
    options = Options(optimizer=optimizer, progress=progress, checkpoint=checkpoint)
    fits = listed.search(data, trees, settings, options)
    return Result(dataclasses.replace(fits, labels=labels, batched=batched))


def discover(
    x: Inputs,
    y: ArrayLike | None = None,
    *,
    kernels: Iterable[Kernel | str] | Kernel | str | None = None,
    max_depth: int | None = None,
    time_budget: float | None = None,
    prior: bool = True,
    effort: str = "default",
    center: bool = True,
    y_error: ArrayLike | None = None,
    log: bool = False,
    dtype: DTypeLike | None = None,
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

    Returns:
        A `Result` with the best trees that it met for each series.

    Examples:
        >>> found = jc.discover(x, y)
        >>> PER in found.best.kernel.leaves
        True
    """
    _refuse_tracers("discover", x, y, y_error)
    if isinstance(kernels, Kernel | str):
        kernels = filter(None, str(kernels).split(","))
    bases = dict.fromkeys(map(as_tree, KERNELS if kernels is None else kernels))
    depth = MAX_DEPTH if max_depth is None else max_depth
    if not isinstance(depth, Integral):
        raise ValueError(f"max_depth is a whole number of base kernels; got {depth!r}.")
    if time_budget is not None and not time_budget > 0:
        raise ValueError(f"time_budget is a positive number of seconds; got {time_budget!r}.")
    settings = _settings(
        method="discover",
        criterion="bic",
        center=center,
        effort=effort,
        prior=prior,
        dtype=dtype,
        seed=seed,
    )
    settings = dataclasses.replace(settings, kernels=tuple(map(str, bases)), max_depth=int(depth))
    data, batched, labels = prepare(x, y, y_error, log)
    options = Options(progress=progress, checkpoint=checkpoint, time_budget=time_budget)
    fits = open_search.discover(data, settings, options)
    return Result(dataclasses.replace(fits, labels=labels, batched=batched))


def _refuse_tracers(name: str, *arguments: object) -> None:
    if is_traced(arguments):
        raise TypeError(
            f"{name} takes NumPy arrays, and cannot run under jit, vmap or grad. There, use the "
            f"pure functions, such as jaxcomp.fit. For a batch, give {name} y as (batch, n)."
        )


def _check_candidates(candidates: Iterable[Kernel | str] | Kernel | str) -> tuple[Kernel, ...]:
    given = [candidates] if isinstance(candidates, Kernel | str) else list(candidates)
    if not 1 <= len(given) <= MAX_CANDIDATES:
        raise ValueError(f"Give 1 to {MAX_CANDIDATES:,} candidates; got {len(given):,}.")
    trees = tuple(map(as_tree, given))
    if repeated := [tree for tree, count in Counter(trees).items() if count > 1]:
        raise ValueError(f"{repeated[0]} is given twice, which would double its weight. Drop one.")
    return trees


def _settings(
    *,
    method: str,
    criterion: str,
    center: bool,
    effort: str,
    prior: bool,
    dtype: DTypeLike | None,
    seed: int,
) -> Settings:
    widest = widest_dtype()
    name = widest if dtype is None else getattr(dtype, "__name__", str(dtype))
    if not isinstance(seed, Integral) or seed < 0:
        raise ValueError(f"seed is an integer from 0; got {seed!r}.")
    return Settings(
        method=method,
        criterion=check_choice("criterion", criterion, ("bic", "lml")),
        center=bool(center),
        effort=check_choice("effort", effort, EFFORTS),
        prior=check_flag("prior", prior),
        dtype=check_choice("dtype", name, dict.fromkeys((widest, "float32"))),
        seed=int(seed),
    )
