"""A design with its stimuli and observers, ready for any table of trials."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from jaxcomp.experiments._observers import Observers
from jaxcomp.experiments._study import Experiment, Predictions


@dataclass(frozen=True, eq=False)
class Session:
    design: Experiment
    stimuli: Any  # None only where the design needs none.
    observers: Observers
    completions: pd.DataFrame | None = None  # those that were offered, if they are given
    population: tuple[Observers, ...] = ()  # who answer the trials, by the column `prior`

    @property
    def models(self) -> tuple[str, ...]:
        """The families, then the nulls."""
        return (*self.observers.names, *self.design.nulls)

    def predict(self, trials: pd.DataFrame) -> tuple[pd.DataFrame, Predictions]:
        if self.completions is None:
            found = self.design.predict(trials, self.stimuli, self.observers)
        else:
            found = self.design.judge(trials, self.stimuli, self.observers, self.completions)
        return trials.assign(**found.columns), found

    def answer(
        self,
        trials: pd.DataFrame,
        known: Predictions | None,
        model: str,
        noise: float,
        rng: np.random.Generator,
    ) -> tuple[pd.DataFrame, Predictions]:
        """The trials as one model answers them. `known` predictions are reused where they hold."""
        design = self.design
        if design.is_process:
            played = [
                design.play(own, self.stimuli, observers, model, noise, rng).set_axis(rows)
                for observers, rows, own in self._groups(trials)
            ]
            trials = pd.concat(played).sort_index()
        if known is None or design.is_interactive:
            trials, known = self.predict(trials)
        if not design.is_process:
            if self.population and known.held is None:
                known = replace(known, held=self._held(trials, known))
            values = known.values if known.held is None else known.held
            trials = design.respond(trials, values[:, self.models.index(model)], noise, rng)
        return trials, known

    def _groups(self, trials: pd.DataFrame) -> list[tuple[Observers, np.ndarray, pd.DataFrame]]:
        """The participants of each prior: their observers, their rows, and those as a table."""
        if not self.population:
            return [(self.observers, np.arange(len(trials)), trials)]
        return [
            (self.population[number - 1], rows, trials.iloc[rows].reset_index(drop=True))
            for number, rows in trials.groupby("prior").indices.items()
        ]

    def _held(self, trials: pd.DataFrame, common: Predictions) -> np.ndarray:
        """Whatever their priors, all are offered the same completions."""
        held = np.empty_like(common.values)
        for observers, rows, own in self._groups(trials):
            session = Session(self.design, self.stimuli, observers, common.completions)
            held[rows] = session.predict(own)[1].values
        return held
