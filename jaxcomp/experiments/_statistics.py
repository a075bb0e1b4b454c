"""Correlations, regressions and intervals, from SciPy and statsmodels."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats

_GROUPS = 20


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


def correlation(a: ArrayLike, b: ArrayLike) -> float:
    """Pearson's correlation over the complete pairs; NaN if either side is constant."""
    return _correlate(stats.pearsonr, a, b)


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
    design = pd.DataFrame({"intercept": 1.0}, table.index)
    for term in terms:
        wider = design.assign(**{term: table[term.split(":")].astype(float).prod(axis=1)})
        if len(wider) > wider.shape[1] == np.linalg.matrix_rank(wider):
            design = wider
    found = pd.DataFrame(np.nan, ["intercept", *terms], ["estimate", "lower", "upper", "p"])
    if len(table) < 2:
        return found
    options: dict[str, Any] = {"use_t": True}
    if "participant" in table and table["participant"].nunique() > 1:
        groups = pd.factorize(table["participant"])[0]
        options |= {"cov_type": "cluster", "cov_kwds": {"groups": groups}}
    y = table[outcome].astype(float)
    model = sm.GLM(y, design, sm.families.Binomial()) if logistic else sm.OLS(y, design)
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("error", PerfectSeparationWarning)
        try:
            fit = model.fit(**options)
        except PerfectSeparationWarning:
            return found
        found.loc[design.columns] = np.column_stack([fit.params, fit.conf_int(), fit.pvalues])
    return found


def half_width(deviation: ArrayLike, count: ArrayLike) -> np.ndarray:
    """Half the 95% t interval of a mean of `count` values; NaN for a single value."""
    count = np.asarray(count, float)
    return stats.t.ppf(0.975, count - 1) * np.asarray(deviation) / np.sqrt(count)


def jackknife(measure: Callable[[np.ndarray], Any], participant: ArrayLike) -> pd.DataFrame:
    """The named values of `measure(rows)` on all rows, with 95% intervals over participants.

    The participants are dealt into groups in order of name, and each group is left out in turn.
    """
    group = pd.factorize(pd.Series(participant).astype(str), sort=True)[0] % _GROUPS
    estimate = pd.Series(measure(np.ones(len(group), bool)), dtype=float)
    count, width = group.max() + 1, np.full(len(estimate), np.nan)
    if count > 1:
        others = pd.DataFrame([measure(group != out) for out in range(count)])
        width = half_width((count - 1) * others.std(skipna=False)[estimate.index], count)
    return pd.DataFrame(
        {"estimate": estimate, "lower": estimate - width, "upper": estimate + width}
    )


def share_interval(successes: int, count: int) -> tuple[float, float]:
    """Wilson's 95% interval of a proportion."""
    low, high = stats.binomtest(successes, count).proportion_ci(method="wilson")
    return float(low), float(high)
