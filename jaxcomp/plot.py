"""Pictures of a result. Each function draws on the axis that it is given, or on a new figure.

A plot of several panels divides its axis and returns the panels. `horizon` is in steps, and by
default a tenth of the series. All but `overview` take a single series, such as `result[0]`.
"""

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxcomp._analysis.backtest import Backtest
from jaxcomp._present import figures, findings
from jaxcomp._result import Result

__all__ = [
    "backtest",
    "changes",
    "completions",
    "cycles",
    "effects",
    "forecast",
    "overview",
    "parts",
    "ranking",
    "residuals",
]


def forecast(
    result: Result, horizon: int | None = None, *, level: float = 0.95, ax: Axes | None = None
) -> Axes:
    """The data, the averaged fit and its forecast, with intervals for new observations.

    Returns:
        The axis.

    Examples:
        >>> from jaxcomp import plot
        >>> plot.forecast(result, 12).figure.savefig("forecast.png")
    """
    return figures.forecast(result._fits, horizon, level, ax)


def cycles(result: Result, *, ax: Axes | None = None) -> list[Axes]:
    """The latest turn of each cycle, with its 95% band: Monday to Sunday, or January to December.

    Returns:
        A panel for each cycle.

    Examples:
        >>> from jaxcomp import plot
        >>> (year,) = plot.cycles(result)
    """
    return findings.cycles(result._fits, ax)


def effects(result: Result, *, ax: Axes | None = None) -> list[Axes]:
    """What each covariate adds to y over its range, with a 95% band.

    Returns:
        A panel for each covariate.

    Examples:
        >>> from jaxcomp import plot
        >>> offer = np.arange(144) % 5 == 0
        >>> sales = jc.search(x, y + 100 * offer, [LIN, LIN + PER], covariates={"offer": offer})
        >>> (panel,) = plot.effects(sales)
    """
    return findings.effects(result._fits, ax)


def changes(result: Result, *, ax: Axes | None = None) -> Axes:
    """The data, with each change and the doubt about its place, and the odd points.

    Returns:
        The axis.

    Examples:
        >>> from jaxcomp import plot
        >>> plot.changes(result).figure.savefig("changes.png")
    """
    return findings.changes(result._fits, ax)


def ranking(result: Result, *, ax: Axes | None = None) -> Axes:
    """How far each of the 20 best candidates trails the winner, with its weight.

    Returns:
        The axis.

    Examples:
        >>> from jaxcomp import plot
        >>> plot.ranking(result).figure.savefig("ranking.png")
    """
    return figures.ranking(result._fits, ax)


def parts(
    result: Result, horizon: int | None = None, *, level: float = 0.95, ax: Axes | None = None
) -> list[Axes]:
    """Each additive part of the best candidate, with its band and its share of the variance.

    Returns:
        A panel for each part.

    Examples:
        >>> from jaxcomp import plot
        >>> trend, cycle = plot.parts(result, 12)
    """
    return figures.parts(result._fits, horizon, level, ax)


def completions(
    result: Result, horizon: int | None = None, *, level: float = 0.95, ax: Axes | None = None
) -> list[Axes]:
    """How each of the 20 best candidates continues the series: side by side, on one scale.

    Returns:
        A panel for each candidate, best first.

    Examples:
        >>> from jaxcomp import plot
        >>> winner, runner_up = plot.completions(result, 12)
    """
    return figures.completions(result._fits, horizon, level, ax)


def residuals(result: Result, *, level: float = 0.95, ax: Axes | None = None) -> list[Axes]:
    """The best candidate's leave-one-out residuals, and the autocorrelation of its errors.

    Returns:
        The panels, in that order.

    Examples:
        >>> from jaxcomp import plot
        >>> errors, autocorrelation = plot.residuals(result)
    """
    return figures.residuals(result._fits, level, ax)


def backtest(result: Result, test: Backtest, *, ax: Axes | None = None) -> Axes:
    """The forecasts of `result.backtest`, each from its origin, against what happened.

    Returns:
        The axis.

    Examples:
        >>> from jaxcomp import plot
        >>> plot.backtest(result, result.backtest(12, folds=2)).figure.savefig("backtest.png")
    """
    return figures.backtest(result._fits, test, ax)


def overview(
    result: Result,
    horizon: int | None = None,
    *,
    level: float = 0.95,
    figure: Figure | None = None,
) -> Figure:
    """What `--plot` draws: the forecast, parts and ranking, or a batch's first 12 forecasts.

    Returns:
        The figure.

    Examples:
        >>> from jaxcomp import plot
        >>> plot.overview(result, 12).savefig("overview.png")
    """
    return figures.overview(result._fits, horizon, level, figure)
