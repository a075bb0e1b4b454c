"""What experiments 7 and 8 share: a yes-or-no answer, predicted by posterior log odds."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, ndtri
from scipy.stats import rankdata

from jaxcomp.experiments._comparison import FAMILIES, yes_no_likelihood
from jaxcomp.experiments._statistics import point_biserial, regress
from jaxcomp.experiments._study import Experiment, Summary, per_family


class Detection(Experiment):
    noise = 0.5
    response_model = (
        "A logistic function of the observer's evidence, which is the normal score of its log odds "
        "among all trials; noise is the logistic's scale, in standard deviations of evidence."
    )
    answers: tuple[str, str]  # No, then yes.

    def respond(
        self, trials: pd.DataFrame, own: np.ndarray, noise: float, rng: np.random.Generator
    ) -> pd.DataFrame:
        yes = rng.logistic(_evidence(own), noise) > 0
        return trials.assign(response=np.where(yes, self.answers[1], self.answers[0]))

    def likelihood(self, trials: pd.DataFrame, values: np.ndarray) -> np.ndarray:
        return yes_no_likelihood(_evidence(values), self._yes(trials))

    def annotate(self, trials: pd.DataFrame, values: np.ndarray) -> dict[str, Any]:
        return {
            "correct": trials["response"] == trials["truth"],
            **per_family(f"p_{self.answers[1]}", expit(values)),
            **per_family("log_odds", values),
        }

    def against_families(self, trials: pd.DataFrame, log_odds: np.ndarray) -> Summary:
        """The paper's correlation and logistic regression, on each family's probability."""
        yes, probability = self._yes(trials), expit(log_odds)
        table = pd.DataFrame(probability, columns=FAMILIES)
        table = table.assign(yes=yes, participant=trials["participant"])
        slopes = [regress(table, "yes", [name], logistic=True).loc[name] for name in FAMILIES]
        return Summary(
            per_family("correlation", [point_biserial(yes, p) for p in probability.T]),
            {f"the response on each family's P({self.answers[1]})": pd.DataFrame(slopes)},
        )

    def _yes(self, trials: pd.DataFrame) -> np.ndarray:
        return (trials["response"] == self.answers[1]).to_numpy()


def _evidence(log_odds: np.ndarray) -> np.ndarray:
    """Probabilities saturate and log odds run to thousands, so only their order is used.

    Half of the trials then lie above zero. Rounding keeps the ties between equal trials.
    """
    return ndtri((rankdata(log_odds.round(6), axis=0) - 0.5) / len(log_odds))
