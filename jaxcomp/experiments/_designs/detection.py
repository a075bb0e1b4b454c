"""What experiments 7 and 8 share: a yes-or-no answer, predicted by posterior log odds."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from jaxcomp.experiments._comparison import yes_no_likelihood
from jaxcomp.experiments._statistics import point_biserial
from jaxcomp.experiments._study import Experiment, per_family, standardised


class Detection(Experiment):
    noise = 0.5
    response_model = (
        "A logistic function of the observer's evidence (asinh of the log odds), with the "
        "criterion at its mean; noise is the logistic's scale, in standard deviations of evidence."
    )
    answers: tuple[str, str]  # No, then yes.

    def respond(
        self, trials: pd.DataFrame, own: np.ndarray, noise: float, rng: np.random.Generator
    ) -> pd.DataFrame:
        yes = rng.logistic(standardised(_evidence(own)), noise) > 0
        return trials.assign(response=np.where(yes, self.answers[1], self.answers[0]))

    def likelihood(self, trials: pd.DataFrame, values: np.ndarray) -> np.ndarray:
        return yes_no_likelihood(_evidence(values), self._yes(trials))

    def correlations(self, trials: pd.DataFrame, log_odds: np.ndarray) -> dict[str, float]:
        """Of the responses with each family's probability, and with its evidence."""
        yes = self._yes(trials)
        return per_family("correlation", [point_biserial(yes, v) for v in expit(log_odds).T]) | (
            per_family(
                "evidence_correlation", [point_biserial(yes, v) for v in _evidence(log_odds).T]
            )
        )

    def model_columns(self, trials: pd.DataFrame, log_odds: np.ndarray) -> dict[str, Any]:
        return {
            "correct": trials["response"] == trials["truth"],
            **per_family(f"p_{self.answers[1]}", expit(log_odds)),
            **per_family("log_odds", log_odds),
        }

    def _yes(self, trials: pd.DataFrame) -> np.ndarray:
        return (trials["response"] == self.answers[1]).to_numpy()


def _evidence(log_odds: np.ndarray) -> np.ndarray:
    """Log odds run to thousands. This keeps their order and sign, and leaves small ones alone."""
    return np.arcsinh(log_odds)
