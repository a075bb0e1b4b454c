"""Which findings tell the theories apart: each of them under every family and every null."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from jaxcomp._support.text import printable
from jaxcomp.experiments import _findings
from jaxcomp.experiments._report import Study


@dataclass(frozen=True, eq=False, repr=False)
class Discrimination:
    """`table` has a row for each finding and each model that answered.

    Its columns are the contrast's `estimate`, the 95% intervals over participants (`lower`,
    `upper`) and over stimuli (`stimuli_lower`, `stimuli_upper`), the `verdict`, and whether that
    model is built to show it (`by_construction`).
    """

    experiment: str
    table: pd.DataFrame

    @property
    def supports(self) -> dict[str, str | None]:
        """For each finding, the one model that gives it while all its rivals fail to, or None.

        A rival fails if it does not give the finding, and its intervals lie below that estimate.
        """
        found: dict[str, str | None] = {}
        for finding, rows in self.table.groupby("finding", sort=False):
            gives = rows["verdict"] == "agrees"
            highest = rows.loc[~gives, _findings.UPPER].max(axis=None)
            alone = gives.sum() == 1 and highest < rows.loc[gives, "estimate"].item()
            found[str(finding)] = rows.loc[gives, "model"].item() if alone else None
        return found

    def __repr__(self) -> str:
        lines = [
            f"Experiment {self.experiment}, answered afresh in simulation by each family, and then "
            "by each null.",
            "estimate: the difference or slope that is positive if the finding holds, with its 95% "
            "intervals.",
        ]
        for finding, rows in self.table.groupby("finding", sort=False):
            givers = rows.loc[rows["verdict"] == "agrees", "model"]
            if model := self.supports[str(finding)]:
                verdict = f"It singles out {model}."
            elif len(givers) == 1:
                verdict = f"It does not single out {givers.item()}: a rival could give as much."
            elif len(givers):
                verdict = f"It singles out no model. Given by: {', '.join(givers)}."
            else:
                verdict = "No model gives it."
            built = rows["by_construction"] & (rows["verdict"] == "agrees")
            shown = rows.assign(verdict=rows["verdict"].mask(built, "agrees (by construction)"))
            shown = shown.drop(columns=["finding", "by_construction"]).set_index("model")
            text = shown.rename(printable).rename_axis(None).round(3).to_string(na_rep="-")
            lines += ["", f"{finding} {printable(verdict)}", text]
        return "\n".join(lines)


def discriminate(study: Study, seed: int = 0) -> Discrimination:
    """Let every family and every null answer a study's trials, and test each finding on each.

    The study's fits and response noise are reused. A finding is evidence for a family only if its
    rivals fail to give it.

    Returns:
        A `Discrimination`, with a `table` and the model that each finding `supports`. It prints.

    Examples:
        >>> found = ex.discriminate(study)
        >>> len(found.table), list(found.supports.values())
        (7, [None])
    """
    session, rng = study._session, np.random.default_rng(seed)
    design, parts = session.design, []
    if not design.has_observers:
        raise ValueError(f"Experiment {study.experiment} has no process model, and so no rivals.")
    noise = design.checked_noise(study.settings.get("noise"))
    for model in session.models:
        trials, known = session.answer(study.trials, study._predictions, model, noise, rng)
        trials = _findings.annotated(session, trials, known.values)
        found = _findings.measured(design, trials, known.values, design.claims).findings
        built = found.index.isin(_findings.by_construction(design, model))
        found = found.assign(verdict=_findings.verdicts(found), by_construction=built)
        parts.append(found.reset_index(names="finding").assign(model=model))
    table = pd.concat(parts, ignore_index=True)
    table = table.sort_values(
        "finding", key=lambda c: c.map(list(design.claims).index), kind="stable"
    )
    columns = ["finding", "model", *table.columns[1:-1]]
    return Discrimination(study.experiment, table[columns].reset_index(drop=True))
