"""What experiments 7 and 8 share: a yes-or-no answer about displays that were remembered."""

from abc import abstractmethod
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from jaxcomp.experiments._comparison import folds, yes_no_likelihood
from jaxcomp.experiments._families import FAMILIES, NULLS
from jaxcomp.experiments._observers import Observers
from jaxcomp.experiments._statistics import point_biserial, regress
from jaxcomp.experiments._stimuli import Stimuli
from jaxcomp.experiments._study import KINDS, Experiment, Names, Summary, per_family

CLAIMS = {
    "Responses correlate better with the compositional family than the spectral.": (
        lambda f: f["correlation_compositional"] - f["correlation_spectral"]
    ),
    "In one regression, the compositional family weighs more than the spectral.": (
        lambda f: f["weight_compositional"] - f["weight_spectral"]
    ),
}


class Detection(Experiment):
    noise = 0.5
    response_model = (
        "Displays are stored with noise, and the answer is a logistic function of the observer's "
        "log odds given those traces; noise is the logistic's scale, in nats."
    )
    by_construction = tuple(CLAIMS)
    shares = ("hits_", "correct_")
    is_process = True
    answers: tuple[str, str]  # No, then yes.

    @abstractmethod
    def log_odds(
        self, trials: pd.DataFrame, stimuli: Stimuli, observer: Observers, rng: np.random.Generator
    ) -> np.ndarray:
        """For yes, from a fresh trace of each display: (trials, families)."""

    @abstractmethod
    def null_evidence(
        self, trials: pd.DataFrame, stimuli: Stimuli, observers: Observers, rng: np.random.Generator
    ) -> np.ndarray:
        """The same in any unit, for the nulls: (trials, nulls)."""

    def play(
        self,
        trials: pd.DataFrame,
        stimuli: Stimuli,
        observers: Observers,
        model: str,
        noise: float,
        rng: np.random.Generator,
    ) -> pd.DataFrame:
        if model in NULLS:  # It says yes to half of the trials, and counts a deviation as a nat.
            evidence = self.null_evidence(trials, stimuli, observers, rng)[:, NULLS.index(model)]
            log_odds = (evidence - np.median(evidence)) / (evidence.std() or 1)
        else:
            alone = observers._only(observers.names.index(model))
            log_odds = self.log_odds(trials, stimuli, alone, rng)[:, 0]
        yes = rng.logistic(log_odds, noise) > 0
        return trials.assign(response=np.where(yes, self.answers[1], self.answers[0]))

    def likelihood(self, trials: pd.DataFrame, values: np.ndarray) -> np.ndarray:
        # Log odds can run to thousands, and beyond a few they hardly matter.
        evidence = np.arcsinh(values)
        return yes_no_likelihood(evidence, self._yes(trials), folds(trials["participant"]))

    def annotate(self, trials: pd.DataFrame, values: np.ndarray, names: Names) -> dict[str, Any]:
        families = names[: -len(NULLS)]
        return {
            "correct": trials["response"] == trials["truth"],
            **per_family(f"p_{self.answers[1]}", expit(values), families),
            **per_family("log_odds", values, families),
        }

    def against_families(self, trials: pd.DataFrame, log_odds: np.ndarray) -> Summary:
        """The paper's correlations, and its one regression on both models' percentages."""
        yes, percent = self._yes(trials), 100 * expit(log_odds[:, : len(FAMILIES)])
        table = pd.DataFrame(percent, columns=FAMILIES)
        table = table.assign(yes=yes, participant=trials["participant"])
        both = regress(table, "yes", KINDS, logistic=True)
        figures = per_family("correlation", [point_biserial(yes, p) for p in percent.T])
        figures |= per_family("weight", both["estimate"][list(KINDS)], KINDS)
        return Summary(figures, {f"the response on P({self.answers[1]}) in percent": both})

    def _yes(self, trials: pd.DataFrame) -> np.ndarray:
        return (trials["response"] == self.answers[1]).to_numpy()


def of_the_models(correlations: list[float], weights: list[float]) -> dict[str, float]:
    """The published figures that `against_families` recomputes."""
    return per_family("correlation", correlations, KINDS) | per_family("weight", weights, KINDS)
