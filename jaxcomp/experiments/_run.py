"""Simulating an experiment, and analysing its responses. Both take one path from the table on."""

import dataclasses
import time
from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd

from jaxcomp.experiments._comparison import FAMILIES, compare
from jaxcomp.experiments._designs import find_design
from jaxcomp.experiments._observers import Observers, Tally
from jaxcomp.experiments._prior import Prior
from jaxcomp.experiments._report import Study
from jaxcomp.experiments._statistics import jackknife
from jaxcomp.experiments._stimuli import Stimuli
from jaxcomp.experiments._study import Experiment, Plan, Predictions
from jaxcomp.experiments._tables import checked

MOST_PARTICIPANTS = 2000
_QUICK_PARTICIPANTS = 6


def simulate(
    experiment: str | int,
    *,
    observer: str = "compositional",
    noise: float | None = None,
    participants: int | None = None,
    memory_noise: float = 0.05,
    stimuli: Stimuli | None = None,
    prior: Prior | None = None,
    lists: int = 1,
    quick: bool = False,
    seed: int = 0,
    progress: bool | None = False,
) -> Study:
    """Run experiment "1a", "1b", "2a", "2b" or 3 to 8 with simulated participants.

    `observer` is the family that responds and `noise` its response noise, in a unit that the
    summary states. `participants` defaults to the paper's number. `memory_noise` is how finely
    observers resolve a height, as a share of the stimuli's standard deviation.

    `stimuli` replaces the functions drawn from `prior`, and should lie about zero; in 2b it is
    added to the two bundled series. In 3 and 4, participants take turns through `lists`
    independent lists of stimuli. `quick` makes everything small.

    Returns:
        A `Study` of the simulated responses, which prints as a summary.

    Examples:
        >>> ex.simulate("1b", observer="spectral", quick=True).settings["participants"]
        6
    """
    started, design = time.perf_counter(), find_design(experiment)
    if observer not in FAMILIES:
        raise ValueError(f"There is no observer {observer!r}. Choose from {', '.join(FAMILIES)}.")
    noise = design.noise if noise is None else noise
    if participants is None:
        participants = _QUICK_PARTICIPANTS if quick else design.participants
    if not 1 <= participants <= MOST_PARTICIPANTS:
        raise ValueError(f"Simulate 1 to {MOST_PARTICIPANTS} participants, not {participants}.")
    if not 0 <= noise <= design.most_noise:
        raise ValueError(f"The noise must be from 0 to {design.most_noise:g}, not {noise}.")
    if not 1 <= lists <= (participants if design.has_lists else 1):
        raise ValueError("Only experiments 3 and 4 take several lists, at most one a participant.")
    # Separate streams, so that the stimuli stay the same when the observer changes.
    for_design, for_responses = np.random.default_rng(seed).spawn(2)
    trials, stimuli = design.design(
        Plan(participants, quick, prior or Prior(), stimuli, lists, for_design)
    )
    tally = Tally()
    predictions = _predict(design, trials, stimuli, memory_noise, None, progress, tally)
    own = predictions.values[:, FAMILIES.index(observer)]
    settings = {
        "observer": observer if design.has_observers else None,
        "noise": noise,
        "response_model": design.response_model,
        "memory_noise": memory_noise,
        "participants": participants,
        "lists": lists,
        "prior": dataclasses.asdict(prior or Prior()),
        "quick": quick,
        "seed": seed,
    }
    trials = design.respond(trials, own, noise, for_responses)
    return _study(experiment, settings, trials, stimuli, predictions, tally, started)


def analyse(
    experiment: str | int,
    responses: pd.DataFrame,
    stimuli: Stimuli | None = None,
    *,
    memory_noise: float = 0.05,
    baseline: float | None = None,
    progress: bool | None = False,
) -> Study:
    """Compare the families on responses, given in the form of a simulation's `trials`.

    Observers are fitted to `stimuli`, which experiments 5 and 6 do without. `baseline` is the
    height that observers expect before any data: by default 0, and 50 in experiment 5.

    Returns:
        A `Study` of the responses, which prints as a summary.

    Examples:
        >>> again = ex.analyse("1b", study.trials, study.stimuli)
        >>> again.comparison.winner == study.comparison.winner
        True
    """
    started, design = time.perf_counter(), find_design(experiment)
    trials = checked(responses, {"participant": str, **design.columns}, "responses")
    if stimuli is None and design.needs_stimuli:
        raise ValueError(f"Experiment {experiment} needs the stimuli that the responses name.")
    tally = Tally()
    predictions = _predict(design, trials, stimuli, memory_noise, baseline, progress, tally)
    settings = {"memory_noise": memory_noise, "baseline": baseline}
    return _study(experiment, settings, trials, stimuli, predictions, tally, started)


def _predict(
    design: Experiment,
    trials: pd.DataFrame,
    stimuli: Any,
    memory_noise: float,
    baseline: float | None,
    progress: bool | None,
    tally: Tally,
) -> Predictions:
    observers = Observers(memory_noise, design.baseline if baseline is None else baseline)
    in_units = memory_noise * design.spread(trials, stimuli)
    observers = dataclasses.replace(
        observers, memory_noise=in_units, progress=progress, tally=tally
    )
    return design.predict(trials, stimuli, observers)


def _study(
    experiment: str | int,
    settings: dict[str, Any],
    trials: pd.DataFrame,
    stimuli: Stimuli | None,
    predictions: Predictions,
    tally: Tally,
    started: float,
) -> Study:
    design, comparison = find_design(experiment), None
    values = predictions.values
    trials = trials.assign(**design.annotate(trials, values))

    def measure(rows: np.ndarray) -> dict[str, float]:
        figures = design.summarise(trials[rows].reset_index(drop=True), values[rows]).figures
        known = defaultdict(lambda: np.nan, figures)  # Stimuli need not name a true kernel.
        return figures | {claim: contrast(known) for claim, contrast in design.claims.items()}

    found = jackknife(measure, trials["participant"])
    if design.has_observers:
        likelihood = design.likelihood(trials, values)
        comparison = compare(likelihood, trials["participant"].to_numpy())
    return Study(
        experiment=str(experiment).lower(),
        simulated="observer" in settings,
        settings=settings,
        trials=trials,
        stimuli=stimuli,
        figures=found.drop(index=list(design.claims)),
        findings=found.loc[list(design.claims)].dropna(subset="estimate"),
        regressions=design.summarise(trials, values).regressions,
        comparison=comparison,
        n_fits=tally.fits,
        seconds=time.perf_counter() - started,
        _predictions=predictions,
    )
