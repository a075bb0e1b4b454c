"""The paper's figures and findings on some responses, with their intervals and verdicts."""

from collections import defaultdict
from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd

from jaxcomp.experiments._session import Session
from jaxcomp.experiments._statistics import jackknife
from jaxcomp.experiments._study import Experiment, Figures, slopes

Claims = Mapping[str, Callable[[Figures], float]]
LOWER, UPPER = ["lower", "stimuli_lower"], ["upper", "stimuli_upper"]


def annotated(session: Session, trials: pd.DataFrame, values: np.ndarray) -> pd.DataFrame:
    return trials.assign(**session.design.annotate(trials, values, session.models))


def measured(
    design: Experiment, trials: pd.DataFrame, values: np.ndarray, claims: Claims
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Of `annotated` trials: the figures, and the contrasts of the claims.

    Both have intervals over participants. The contrasts have them over stimuli too, if the trials
    name those.
    """

    def measure(rows: np.ndarray) -> dict[str, float]:
        figures = design.summarise(trials[rows].reset_index(drop=True), values[rows]).figures
        known = defaultdict(lambda: np.nan, figures)  # Stimuli need not name a true kernel.
        return figures | {claim: contrast(known) for claim, contrast in claims.items()}

    found = jackknife(measure, trials["participant"], design.shares)
    figures, findings = found.drop(index=list(claims)), found.loc[list(claims)]
    for regression in design.summarise(trials, values).logistic:
        # At a ceiling, leaving people out moves no weight, though the weight is hardly known.
        for end, wider in ("lower", np.fmin), ("upper", np.fmax):
            ends = pd.Series(slopes(regression, end))
            figures.loc[ends.index, end] = wider(figures.loc[ends.index, end], ends)
    findings = findings.assign(stimuli_lower=np.nan, stimuli_upper=np.nan)
    if column := next((name for name in design.items if name in trials), None):
        ends = jackknife(measure, trials[column]).loc[findings.index, ["lower", "upper"]]
        findings[["stimuli_lower", "stimuli_upper"]] = ends
    return figures, findings.dropna(subset="estimate")


def verdicts(findings: pd.DataFrame) -> list[str]:
    """A contrast has a sign if its interval over participants has, and any over stimuli too."""
    above, below = findings[LOWER].min(axis=1) > 0, findings[UPPER].max(axis=1) < 0
    known = findings["lower"].notna()
    return np.select([known & above, known & below], ["agrees", "disagrees"], "not shown").tolist()


def by_construction(design: Experiment, model: str | None) -> tuple[str, ...]:
    """The findings that this simulated observer is built to show."""
    return design.built_in + design.by_construction * (model == "compositional")
