"""Whether a fit's residuals behave as the model says they should."""

import dataclasses

import numpy as np

from jaxcomp._analysis.fitted import Fitted
from jaxcomp._analysis.forecast import z_score
from jaxcomp._data.labels import Labels, Places
from jaxcomp._grammar.trees import Kernel

_FEW = 12
_RARE = 0.001  # A sound model draws each warning about this often.


@dataclasses.dataclass(frozen=True)
class Checks:
    """Diagnostics of one fit. Each point is predicted from all the others, at fixed parameters.

    Attributes:
        kernel: the tree that was checked.
        x: the observed points, in order.
        predicted: each point's mean, given the others.
        residuals: the errors, in standard deviations of the prediction.
        coverage: the share of the points within their intervals.
        level: the probability of those intervals.
        r_squared: the share of the variance that `predicted` explains.
        autocorrelation: of `residuals`, at lags 1, 2, ...
        one_step_autocorrelation: of the errors in predicting each point from earlier ones.
        p_value: of the Ljung-Box test on the one-step errors.
        warnings: a sentence for each sign that the model is wrong.

    Examples:
        >>> checks = result.check()
        >>> checks.residuals.shape, round(checks.r_squared, 1)
        ((144,), 0.9)
    """

    kernel: Kernel
    x: Places
    predicted: np.ndarray
    residuals: np.ndarray
    coverage: float
    level: float
    r_squared: float
    autocorrelation: np.ndarray
    one_step_autocorrelation: np.ndarray
    p_value: float
    warnings: tuple[str, ...]


def check(fitted: Fitted, labels: Labels, level: float) -> Checks:
    from scipy import special  # Slow to import, and a plain search does without it.

    mean, variance, one_step = fitted.residuals()
    n, ordered = len(fitted.y), fitted.x.shape[1] == 1
    residuals = (fitted.y - mean) / np.sqrt(variance)
    covered = int(np.sum(abs(residuals) <= z_score(level)))
    varies = np.ptp(fitted.y) > 0
    r_squared = float(1 - np.mean((fitted.y - mean) ** 2) / np.var(fitted.y)) if varies else np.nan
    # Leave-one-out residuals are correlated even under the true model, since neighbours predict
    # each other. One-step errors are independent under it, so they are the ones to test.
    lags = np.arange(1, 1 + (min(n // 4, 36) if ordered and varies else 0))
    correlation = _autocorrelation(one_step, lags)
    statistic = n * (n + 2) * np.sum(correlation**2 / (n - lags))
    p_value = float(special.chdtrc(len(lags), statistic)) if len(lags) else np.nan

    found = []
    if n < _FEW:
        found.append(f"With so few points ({n}), neither structure nor intervals are reliable.")
    elif r_squared < 0.1:
        found.append(
            f"No candidate fits well: the best predicts {max(r_squared, 0):.0%} of the variance of "
            "points left out. The series may be noise."
        )
    # A noise-free series leaves only rounding error, whose pattern means nothing.
    if n >= _FEW and r_squared < 1 - 1e-6:
        worst = int(abs(residuals).argmax())
        if p_value < _RARE:
            lag = int(abs(correlation).argmax())
            found.append(
                f"No candidate fits well: the best leaves a pattern in its errors (autocorrelation "
                f"{correlation[lag]:.2f} at lag {lag + 1}), so forecasts may be overconfident."
            )
        if special.bdtr(covered, n, level) < _RARE:
            found.append(f"The {level:.0%} intervals cover only {covered / n:.0%} of the points.")
        if 2 * n * special.ndtr(-abs(residuals[worst])) < _RARE:
            place = f"at {labels.place(fitted.x[worst, 0])}" if ordered else f"number {worst + 1}"
            found.append(
                f"The point {place} is {abs(residuals[worst]):.1f} standard deviations from its "
                "prediction: an outlier, or a jump that the candidates cannot follow."
            )
    return Checks(
        kernel=fitted.tree,
        x=labels.to_index(fitted.x[:, 0]) if ordered else fitted.x,
        predicted=mean + fitted.mean,
        residuals=residuals,
        coverage=covered / n,
        level=level,
        r_squared=r_squared,
        autocorrelation=_autocorrelation(residuals, lags),
        one_step_autocorrelation=correlation,
        p_value=p_value,
        warnings=tuple(found),
    )


def _autocorrelation(values: np.ndarray, lags: np.ndarray) -> np.ndarray:
    centred = values - values.mean()
    return np.array([centred[lag:] @ centred[:-lag] / (centred @ centred) for lag in lags])
