"""The host-level calls: NumPy in, a `Result` out."""

import dataclasses
import os
from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any

import numpy as np
import optax
from numpy.typing import ArrayLike, DTypeLike

from jaxcomp._data.covariates import attach
from jaxcomp._data.inputs import Inputs, gather, prepare
from jaxcomp._data.labels import Labels
from jaxcomp._data.series import Data
from jaxcomp._data.validation import check_bounds
from jaxcomp._fitting.prior import Prior
from jaxcomp._fitting.schedule import EFFORTS
from jaxcomp._gp.arguments import is_traced
from jaxcomp._grammar.bias import as_bias, split_list
from jaxcomp._grammar.edits import with_period
from jaxcomp._grammar.parsing import as_tree, as_trees
from jaxcomp._grammar.trees import Kernel
from jaxcomp._kernels.base import COMPOSITIONS, PER, SPECTRAL_MIXTURES
from jaxcomp._kernels.prior import as_prior, check_trees, extended
from jaxcomp._records.fits import Settings
from jaxcomp._result import Result
from jaxcomp._runtime.devices import widest_dtype
from jaxcomp._search.discover.defaults import grammar_rule, natural_cycles, speaks_of_y
from jaxcomp._search.jobs import Options
from jaxcomp._search.labelled import search as search_with
from jaxcomp._search.reach import as_periods, check_periods
from jaxcomp._search.space import KERNELS, MAX_DEPTH
from jaxcomp._support.checks import check_choice
from jaxcomp._support.options import option

Bounds = tuple[float | None, float | None]


def search(
    x: Inputs,
    y: ArrayLike | None = None,
    candidates: Iterable[Kernel | str] | Kernel | str | None = None,
    *,
    criterion: str = "evidence",
    center: bool = True,
    effort: str = "default",
    y_error: ArrayLike | None = None,
    log: bool = False,
    prior: bool | Prior = False,
    dtype: DTypeLike | None = None,
    seed: int = 0,
    optimizer: optax.GradientTransformation | None = None,
    progress: bool | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    periods: Iterable[float | str] = (),
    period_range: tuple[float | str, float | str] | None = None,
    robust: bool = False,
    nonnegative: bool | None = None,
    covariates: Inputs = None,
    holidays: str | None = None,
    bounds: Bounds | None = None,
) -> Result:
    """Fit each candidate to each series, and rank them.

    Args:
        x: (n,) or (n, columns); for a batch also (batch, n) or (batch, n, columns). It may hold
            dates. Without y, it is a pandas Series or DataFrame, or what `read` returns.
        y: (n,) or (batch, n). NaN is a missing point.
        candidates: trees or their text. By default the 13 compositions, then SM(1) to SM(6).
        criterion: "evidence" integrates out the parameters and the mean, so that the weights are
            probabilities. "lml" ranks the best fits by likelihood, and "bic" by BIC.
        center: remove the mean of y first, and add it back to predictions.
        effort: "low", "default" or "high": more starts and steps take more time.
        y_error: known standard deviations of y, which add to the fitted noise.
        log: fit log y, for positive data. Predictions and forecasts are still of y.
        prior: a `Prior` of your own. The evidence always has priors; under the other criteria,
            True gives weak ones in place of maximum likelihood.
        dtype: "float64" (the default, except on a TPU) or "float32".
        seed: each gives other starts and other draws.
        optimizer: an optax optimiser to use in place of `damped_newton`.
        progress: show a bar on standard error. By default a terminal gets one, and a log gets an
            occasional line once a job has run for 30 seconds.
        checkpoint: a folder for finished chunks. The same call resumes from it.
        periods: cycles that you know of, in the units of x or, for dates, as in "12 months".
            Each candidate with a PER is also tried with each of these as its period.
        period_range: the shortest and the longest period to look for.
        robust: leave out odd points and short episodes, and name them.
        nonnegative: whether predictions stop at 0. By default those of counts do, and those of a
            series whose least value is 0 more than once.
        covariates: other columns that may drive y: a DataFrame, a dict or an array (n, k) of
            numbers, flags or categories; or, if x is a DataFrame, the names of some of its columns.
        holidays: a country whose public holidays are one more covariate, as in "US" or "DE-BY".
        bounds: the least and the most that y can be, of which either may be None. Predictions
            stay within them, and `discover` weighs the transform that stretches them out.

    Returns:
        A `Result` with every candidate's fit to every series.

    Examples:
        >>> jc.search(x, y, [LIN, LIN + PER])
        <Result: LIN+PER wins, of 2 candidates>
    """
    _refuse_tracers("search", x, y, y_error)
    trees = as_trees(COMPOSITIONS + SPECTRAL_MIXTURES if candidates is None else candidates)
    settings = _settings("search", criterion, center, effort, prior, dtype, seed)
    settings = dataclasses.replace(settings, robust=bool(robust), nonnegative=nonnegative)
    data, others, batched, labels = _inputs(x, y, y_error, log, covariates, holidays, bounds)
    settings = _within(settings, period_range, labels)
    check_periods(data, labels, trees, settings.stated)
    known = [with_period(t, period) for period in as_periods(periods, data, labels) for t in trees]
    trees = tuple(dict.fromkeys([*trees, *known]))
    check_trees(settings.stated, trees)
    options = Options(optimizer=optimizer, progress=progress, checkpoint=checkpoint, shared=True)
    _check_sign(data, labels, nonnegative)
    fits = search_with(data, others, labels, trees, settings, options)
    return Result(dataclasses.replace(fits, batched=batched))


def discover(
    x: Inputs,
    y: ArrayLike | None = None,
    *,
    kernels: Iterable[Kernel | str] | Kernel | str | None = None,
    max_depth: int | None = None,
    time_budget: float | None = None,
    prior: bool | Prior = True,
    effort: str = "default",
    center: bool = True,
    y_error: ArrayLike | None = None,
    log: bool | None = None,
    dtype: DTypeLike | None = None,
    seed: int = 0,
    progress: bool | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    criterion: str | None = None,
    periods: Iterable[float | str] = (),
    period_range: tuple[float | str, float | str] | None = None,
    robust: bool | None = None,
    nonnegative: bool | None = None,
    covariates: Inputs = None,
    holidays: str | None = None,
    bounds: Bounds | None = None,
) -> Result:
    """Search the open grammar for each series' structure, a level of edits at a time.

    Interrupted, it returns the best so far with a warning. `result.path` is the way that it took.

    Args:
        kernels: the base kernels to build from, as in ["LIN", "RBF", "PER"] or "LIN,RBF,PER".
        max_depth: the most base kernels in a tree.
        time_budget: seconds for the whole batch, after which it ends with the best so far.
        prior: True, a `Prior` of your own, or False for maximum likelihood ranked by BIC.
        log: True fits log y, and False fits y. By default the evidence decides, series by series.
        criterion: "evidence", the default, or "bic".
        periods: cycles that you know of. For dates, a day, a week and a year are known already.
        robust: leave out odd points and short episodes. By default, with the evidence.

    The other arguments are those of `search`.

    Returns:
        A `Result` with the best trees that it met for each series.

    Examples:
        >>> found = jc.discover(x, y)
        >>> round(found.cycles[0].period, 1)
        1.0
    """
    _refuse_tracers("discover", x, y, y_error)
    if isinstance(kernels, Kernel | str):
        kernels = split_list(str(kernels))
    bases = dict.fromkeys(map(as_tree, KERNELS if kernels is None else kernels))
    depth = MAX_DEPTH if max_depth is None else max_depth
    if not isinstance(depth, Integral):
        raise ValueError(f"max_depth is a whole number of base kernels; got {depth!r}.")
    time_budget = np.asarray(time_budget).tolist()  # A 0-d array is a number.
    if time_budget is not None and not (isinstance(time_budget, Real) and time_budget > 0):
        raise ValueError(f"time_budget is a positive number of seconds; got {time_budget!r}.")
    usual = "evidence" if as_prior(prior)[0] else "bic"
    criterion = check_choice("criterion", criterion or usual, ("evidence", "bic"))
    settings = _settings("discover", criterion, center, effort, prior, dtype, seed)
    data, others, batched, labels = _inputs(x, y, y_error, bool(log), covariates, holidays, bounds)
    settings = _within(settings, period_range, labels)
    _check_sign(data, labels, nonnegative)
    bayesian, stated = criterion == "evidence", settings.stated
    known = [PER(period=period) for period in as_periods(periods, data, labels)]
    check_periods(data, labels, bases, stated)
    if bayesian:
        known += natural_cycles(labels.natural_periods(), stated) if PER in bases else []
        stated = extended(stated, grammar_rule(stated, known))
    settings = dataclasses.replace(
        settings,
        kernels=tuple(dict.fromkeys(map(str, [*bases, *known]))),
        max_depth=int(depth),
        stated=stated,
        robust=bayesian if robust is None else bool(robust),
        weighs_log=bayesian and log is None and bool(center) and not speaks_of_y(stated, bases),
        nonnegative=nonnegative,
    )
    options = Options(
        progress=progress, checkpoint=checkpoint, time_budget=time_budget, shared=True
    )
    fits = search_with(data, others, labels, (), settings, options)
    return Result(dataclasses.replace(fits, batched=batched))


def _inputs(
    x: Inputs,
    y: Inputs,
    y_error: Inputs,
    log: bool,
    covariates: Inputs,
    holidays: str | None,
    bounds: Bounds | None = None,
) -> tuple[Data, np.ndarray | None, bool, Labels]:
    given = gather(x, y, y_error, covariates)
    data, batched, labels = prepare(given, None, log=log)
    data = check_bounds(data, given.bounds if bounds is None else bounds, labels)
    labels, others = attach(data, labels, given.covariates, holidays)
    return data, others, batched, labels


def _refuse_tracers(name: str, *arguments: object) -> None:
    if is_traced(arguments):
        raise TypeError(
            f"{name} takes NumPy arrays, and cannot run under jit, vmap or grad. There, use "
            f"jaxcomp.infer or jaxcomp.fit. For a batch, give {name} y as (batch, n)."
        )


def _check_sign(data: Data, labels: Labels, nonnegative: bool | None) -> None:
    if nonnegative and not labels.log and (data.y < 0).any():
        remedy = f"Leave out {option('nonnegative', True)}."
        raise ValueError(f"{labels.y} goes down to {np.nanmin(data.y):g}. {remedy}")


def _within(settings: Settings, period_range: Any, labels: Labels) -> Settings:
    if period_range is None:
        return settings
    if isinstance(period_range, tuple | list):
        period_range = tuple(map(labels.length, period_range))
    ends = as_bias("period_range", period_range)
    if not 0 < ends.low < ends.high < np.inf:
        raise ValueError(
            f"period_range is two positive numbers, the lower first; got {period_range!r}."
        )
    bias = Prior({"period": (ends.low, ends.high), "frequency": (1 / ends.high, 1 / ends.low)})
    return dataclasses.replace(settings, stated=extended(settings.stated, bias))


def _settings(
    method: str,
    criterion: str,
    center: bool,
    effort: str,
    prior: bool | Prior,
    dtype: DTypeLike | None,
    seed: int,
) -> Settings:
    priors, stated = as_prior(prior)
    widest = widest_dtype()
    name = widest if dtype is None else getattr(dtype, "__name__", str(dtype))
    if not isinstance(seed, Integral) or seed < 0:
        raise ValueError(f"seed is an integer from 0; got {seed!r}.")
    return Settings(
        method=method,
        criterion=check_choice("criterion", criterion, ("bic", "lml", "evidence")),
        center=bool(center),
        effort=check_choice("effort", effort, EFFORTS),
        prior=priors or criterion == "evidence",
        stated=stated,
        dtype=check_choice("dtype", name, dict.fromkeys((widest, "float32"))),
        seed=int(seed),
    )
