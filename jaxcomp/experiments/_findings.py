"""The paper's figures and findings on some responses, with their intervals and verdicts."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxcomp.experiments._session import Session
from jaxcomp.experiments._statistics import jackknife
from jaxcomp.experiments._study import Experiment, Figures, slopes

Claims = Mapping[str, Callable[[Figures], float]]
LOWER, UPPER = ["lower", "stimuli_lower"], ["upper", "stimuli_upper"]
_ROUNDING = 1e-12  # A contrast that is nearer to 0 has no sign.


class Measured(NamedTuple):
    figures: pd.DataFrame  # with intervals over participants
    findings: pd.DataFrame  # the claims' contrasts, with intervals over any stimuli too
    regressions: Mapping[str, pd.DataFrame]


def annotated(session: Session, trials: pd.DataFrame, values: np.ndarray) -> pd.DataFrame:
    return trials.assign(**session.design.annotate(trials, values, session.models))


def measured(
    design: Experiment, trials: pd.DataFrame, values: np.ndarray, claims: Claims
) -> Measured:
    """Of `annotated` trials."""
    whole = design.summarise(trials, values)

    def measure(rows: np.ndarray) -> dict[str, float]:
        some = trials[rows].reset_index(drop=True), values[rows]
        figures = (whole if rows.all() else design.summarise(*some)).figures
        known = defaultdict(lambda: np.nan, figures)  # Stimuli need not name a true kernel.
        return figures | {claim: contrast(known) for claim, contrast in claims.items()}

    found = jackknife(measure, trials["participant"], design.shares)
    figures, findings = found.drop(index=list(claims)), found.loc[list(claims)]
    for regression in whole.logistic:
        # At a ceiling, leaving people out moves no weight, though the weight is hardly known.
        for end, wider in ("lower", np.fmin), ("upper", np.fmax):
            ends = pd.Series(slopes(regression, end))
            figures.loc[ends.index, end] = wider(figures.loc[ends.index, end], ends)
    findings = _unanimous(findings, trials["participant"])
    findings = findings.assign(stimuli_lower=np.nan, stimuli_upper=np.nan)
    if column := next((name for name in design.items if name in trials), None):
        ends = _unanimous(jackknife(measure, trials[column]).loc[findings.index], trials[column])
        findings[["stimuli_lower", "stimuli_upper"]] = ends[["lower", "upper"]]
    return Measured(figures, findings.dropna(subset="estimate"), whole.regressions)


def _unanimous(contrasts: pd.DataFrame, units: pd.Series) -> pd.DataFrame:
    """Where all the units agree, others that were not drawn could still give the opposite.

    Their share is bounded as in a sign test, so it takes six units to show a sign.
    """
    contrasts = contrasts.mask(contrasts.abs() < _ROUNDING, 0)
    estimate, lower, upper = (contrasts[name] for name in ("estimate", "lower", "upper"))
    least = (estimate * (2 * 0.025 ** (1 / units.nunique()) - 1)).where(upper - lower < _ROUNDING)
    return contrasts.assign(
        lower=lower.mask(least < lower, least), upper=upper.mask(least > upper, least)
    )


def verdicts(findings: pd.DataFrame) -> list[str]:
    """A contrast has a sign if its interval over participants has, and any over stimuli too."""
    above, below = findings[LOWER].min(axis=1) > 0, findings[UPPER].max(axis=1) < 0
    known = findings["lower"].notna()
    return np.select([known & above, known & below], ["agrees", "disagrees"], "not shown").tolist()


def by_construction(design: Experiment, model: str | None) -> tuple[str, ...]:
    """The findings that this simulated observer is built to show."""
    return design.built_in + design.by_construction * (model == "compositional")
