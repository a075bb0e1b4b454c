"""Correlations, regressions and intervals, from SciPy and statsmodels."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats
from scipy.special import expit

_GROUPS = 20
_NORMAL = 1.959963984540054  # The 97.5% point.
_UNBOUNDED = 50  # A logistic weight has no estimate if its error is so many log odds for each sd.


def rank_correlation(a: ArrayLike, b: ArrayLike) -> float:
    """Spearman's correlation over the complete pairs; NaN if either side is constant.

    Returns:
        A coefficient from −1 to 1.

    Examples:
        >>> round(ex.rank_correlation([1, 2, 3, 4], [1, 10, 1000, 100]), 2)
        0.8
    """
    return _correlate(stats.spearmanr, a, b)


def point_biserial(binary: ArrayLike, values: ArrayLike) -> float:
    """The correlation of a yes-or-no response with a number; NaN if either is constant.

    Returns:
        A coefficient from −1 to 1.

    Examples:
        >>> round(ex.point_biserial([0, 0, 1, 1], [1, 2, 3, 4]), 2)
        0.89
    """
    if not np.isin(np.asarray(binary, float), [0, 1]).all():
        raise ValueError("The first argument must hold only 0 and 1, or False and True.")
    return _correlate(stats.pointbiserialr, binary, values)


def correlations(response: pd.Series, values: np.ndarray, person: pd.Series) -> pd.DataFrame:
    """Pearson's, of each person's responses with each column; NaN if either is constant."""
    table, group = pd.DataFrame(np.column_stack([response, values])), person.to_numpy()
    grouped = table.groupby(group)
    varies = grouped.transform("max") > grouped.transform("min")
    scores = ((table - grouped.transform("mean")) / grouped.transform("std", ddof=0)).where(varies)
    return scores.iloc[:, 1:].mul(scores[0], axis=0).groupby(group).mean()


def _correlate(measure: Callable[..., Any], a: ArrayLike, b: ArrayLike) -> float:
    pairs = np.array([a, b], float)
    pairs = pairs[:, np.isfinite(pairs).all(0)]
    if pairs.shape[1] < 2 or not np.ptp(pairs, axis=1).all():
        return np.nan
    return float(measure(*pairs).statistic)


def regress(
    table: pd.DataFrame, outcome: str, terms: Sequence[str], *, logistic: bool = False
) -> pd.DataFrame:
    """Regress one column on others, with an intercept. The term "a:b" is an interaction.

    If the table has several values of `participant`, the intervals are clustered by participant.
    A term that earlier ones determine is NaN, as are all terms if they separate a binary outcome.
    If only some rows are at their ceiling or floor, the estimates are Firth's.

    Returns:
        A DataFrame with a row per term, of `estimate`, its 95% interval (`lower`, `upper`) and `p`.

    Examples:
        >>> import pandas as pd
        >>> table = pd.DataFrame({"dots": [0, 1, 2, 3], "rating": [1.1, 2.9, 4.9, 7.1]})
        >>> ex.regress(table, "rating", ["dots"])["estimate"].round(2).to_dict()
        {'intercept': 1.0, 'dots': 2.0}
    """
    import statsmodels.api as sm  # A second to import, and most callers never regress.
    from statsmodels.tools.sm_exceptions import PerfectSeparationWarning

    used = [outcome, *(name for term in terms for name in term.split(":"))]
    if missing := sorted(set(used) - set(table)):
        raise ValueError(f"The table has no column {', '.join(missing)}.")
    table = table.dropna(subset=used)
    if text := [name for name in used if pd.to_numeric(table[name], "coerce").isna().any()]:
        raise ValueError(f"{text[0]} is not numbers. Code a condition as 0 and 1, in a new column.")
    if logistic and not table[outcome].astype(float).isin([0, 1]).all():
        raise ValueError(f"A logistic regression takes an outcome of 0 and 1. Recode {outcome}.")
    design = pd.DataFrame({"intercept": 1.0}, table.index)
    for term in terms:
        wider = design.assign(**{term: table[term.split(":")].astype(float).prod(axis=1)})
        if len(wider) > wider.shape[1] == np.linalg.matrix_rank(wider):
            design = wider
    found = pd.DataFrame(np.nan, ["intercept", *terms], ["estimate", "lower", "upper", "p"])
    if len(table) < 2:
        return found
    y, columns = table[outcome].to_numpy(float), design.to_numpy()
    clustered = "participant" in table and table["participant"].nunique() > 1
    groups = pd.factorize(table["participant"])[0] if clustered else np.arange(len(y))
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        warnings.simplefilter("error", PerfectSeparationWarning)
        if logistic:
            try:
                estimate = sm.GLM(y, columns, sm.families.Binomial()).fit().params
            except PerfectSeparationWarning:
                return found
            estimate, error = _logistic(columns, y, groups, estimate)
        else:
            options = {"cov_type": "cluster", "cov_kwds": {"groups": groups}} if clustered else {}
            fit = sm.OLS(y - y[0], columns).fit(**options)  # A constant then has no slope at all.
            estimate, error = fit.params + y[0] * (design.columns == "intercept"), fit.bse
        freedom = groups.max() if clustered else len(y) - len(estimate)
        width = stats.t.ppf(0.975, freedom) * error
        p = 2 * stats.t.sf(abs(estimate / error), freedom)
    found.loc[design.columns] = np.column_stack([estimate, estimate - width, estimate + width, p])
    return found


def _logistic(
    design: np.ndarray, y: np.ndarray, groups: np.ndarray, likeliest: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The weights and their standard errors."""
    bounded = np.diag(_logistic_covariance(design, likeliest)) * design.var(0) < _UNBOUNDED**2
    weights = likeliest if bounded.all() else _firth(design, y)
    covariance = _logistic_covariance(design, weights)
    pulls = pd.DataFrame((y - expit(design @ weights))[:, None] * design @ covariance)
    clustered = np.sum(pulls.groupby(groups).sum().to_numpy() ** 2, 0) * (1 + 1 / groups.max())
    # People who are all at the ceiling agree, and clustering would take that for certainty.
    return weights, np.sqrt(np.fmax(clustered, np.diag(covariance)))


def _logistic_covariance(design: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Of the weights, if the trials are independent."""
    p = expit(design @ weights)
    ridge = 1e-10 * np.diag(np.sum(design**2, 0))
    return np.linalg.inv((design.T * p * (1 - p)) @ design + ridge)


def _firth(design: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The logistic weights under Jeffreys' prior, which are always finite (Firth, 1993)."""
    weights = np.zeros(design.shape[1])
    for _ in range(100):
        p, inverse = expit(design @ weights), _logistic_covariance(design, weights)
        leverage = p * (1 - p) * np.sum(design @ inverse * design, 1)
        weights += inverse @ design.T @ (y - p + leverage * (0.5 - p)) / 2
    return weights


def half_width(deviation: ArrayLike, count: ArrayLike) -> np.ndarray:
    """Half the 95% t interval of a mean of `count` values; NaN for a single value."""
    count = np.asarray(count, float)
    return stats.t.ppf(0.975, count - 1) * np.asarray(deviation) / np.sqrt(count)


def jackknife(
    measure: Callable[[np.ndarray], Any], units: ArrayLike, shares: tuple[str, ...] = ()
) -> pd.DataFrame:
    """The named values of `measure(rows)` on all rows, with 95% intervals over the rows' `units`.

    The units are dealt into groups in order of name, and each group is left out in turn. A value
    whose name starts with one of `shares` is a proportion.
    """
    unit = pd.factorize(pd.Series(units).astype(str), sort=True)[0]
    group, estimate = unit % _GROUPS, pd.Series(measure(np.ones(len(unit), bool)), dtype=float)
    count, error = group.max() + 1, estimate * np.nan
    if count > 1:
        others = pd.DataFrame([measure(group != out) for out in range(count)])
        error = (count - 1) * others.std(skipna=False)[estimate.index] / np.sqrt(count)
    score = stats.t.ppf(0.975, count - 1)
    found = pd.DataFrame(
        {"estimate": estimate, "lower": estimate - score * error, "upper": estimate + score * error}
    )
    if (share := estimate.index.str.startswith(shares)).any():
        p, doubt = estimate[share], error[share]
        # Wilson's interval, for as many independent trials as would give that error. Where there
        # is none, each unit counts as one.
        trials = (p * (1 - p) / doubt**2).mask(doubt < 1e-12, unit.max() + 1)
        found.loc[share, "lower"], found.loc[share, "upper"] = wilson(p, trials, score)
    return found


def wilson(share: Any, trials: Any, score: float = _NORMAL) -> tuple[Any, Any]:
    """Wilson's 95% interval of a proportion."""
    pull = score**2 / trials
    width = np.sqrt(pull * (share * (1 - share) + pull / 4))
    low, high = ((share + pull / 2 + side * width) / (1 + pull) for side in (-1, 1))
    return np.clip(low, 0, share), np.clip(high, share, 1)
