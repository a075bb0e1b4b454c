"""Simulating an experiment, and analysing its responses. Both take one path from the table on."""

import dataclasses
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxcomp._fitting.prior import NO_BIASES
from jaxcomp._fitting.prior import Prior as Bias
from jaxcomp.experiments._comparison import compare
from jaxcomp.experiments._designs import find_design
from jaxcomp.experiments._families import FAMILIES, NULLS, Family
from jaxcomp.experiments._observers import Observers
from jaxcomp.experiments._prior import Prior
from jaxcomp.experiments._report import Study
from jaxcomp.experiments._statistics import jackknife
from jaxcomp.experiments._stimuli import Stimuli
from jaxcomp.experiments._study import Experiment, Plan, Predictions, Session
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
    storage_noise: float | None = None,
    inference: str = "auto",
    families: Mapping[str, Family] | None = None,
    bias: Bias = NO_BIASES,
    rivals: Sequence[str] = FAMILIES[:2],
) -> Study:
    """Run "1a", "1b", "2a", "2b", 3 to 8, "active", "bandit" or "diagnostic", by simulation.

    `observer` is the family that responds and `noise` its response noise, in a unit that the
    summary states. `participants` defaults to the paper's number. `memory_noise`, `storage_noise`
    (in 7 and 8), `inference`, `families` and `bias` are those of `Observers`, with both noises as
    shares of the stimuli's standard deviation. "diagnostic" tells the two `rivals` apart.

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
    model = _observers(
        design, memory_noise, storage_noise, None, progress, inference, families, bias
    )
    if observer not in model.names:
        raise ValueError(
            f"There is no observer {observer!r}. Choose from {', '.join(model.names)}."
        )
    if len(rivals) != 2 or len(set(rivals) & set(model.names)) != 2:
        raise ValueError(f"The rivals are two of {', '.join(model.names)}, not {rivals!r}.")
    noise = design.checked_noise(noise)
    if participants is None:
        participants = _QUICK_PARTICIPANTS if quick else design.participants
    if not 1 <= participants <= MOST_PARTICIPANTS:
        raise ValueError(f"Simulate 1 to {MOST_PARTICIPANTS} participants, not {participants}.")
    if not 1 <= lists <= (participants if design.has_lists else 1):
        raise ValueError("Only experiments 3 and 4 take several lists, at most one a participant.")
    # Separate streams, so that the stimuli stay the same when the observer changes.
    for_design, for_responses = np.random.default_rng(seed).spawn(2)
    plan = Plan(participants, quick, prior or Prior(), stimuli, lists, for_design, model, rivals)
    trials, stimuli = design.design(plan)
    session = Session(design, stimuli, design.in_units(model, trials, stimuli))
    settings = {
        "observer": observer if design.has_observers else None,
        "noise": noise,
        "response_model": design.response_model,
        **_described(model),
        "participants": participants,
        "lists": lists,
        "prior": dataclasses.asdict(prior or Prior()),
        "quick": quick,
        "seed": seed,
    }
    answered = session.answer(trials, None, model.names.index(observer), noise, for_responses)
    return _study(experiment, settings, session, *answered, started)


def analyse(
    experiment: str | int,
    responses: pd.DataFrame,
    stimuli: Stimuli | None = None,
    *,
    memory_noise: float = 0.05,
    baseline: float | None = None,
    progress: bool | None = False,
    storage_noise: float | None = None,
    inference: str = "auto",
    families: Mapping[str, Family] | None = None,
    bias: Bias = NO_BIASES,
) -> Study:
    """Compare the families and the nulls on responses, in the form of a simulation's `trials`.

    Observers are fitted to `stimuli`, which experiments 5 and 6 do without. `baseline` is the
    height that observers expect before any data: by default 0, and 50 in experiment 5. The other
    settings are those of `simulate`.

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
    model = _observers(
        design, memory_noise, storage_noise, baseline, progress, inference, families, bias
    )
    session = Session(design, stimuli, design.in_units(model, trials, stimuli))
    settings = _described(model) | {"baseline": baseline}
    return _study(experiment, settings, session, *session.predict(trials), started)


def with_noise(study: Study, noise: float) -> Study:
    """A simulation at another response noise, from the same fits."""
    started, session, settings = time.perf_counter(), study._session, study.settings
    family = session.observers.names.index(settings["observer"] or FAMILIES[0])
    rng = np.random.default_rng(settings["seed"]).spawn(2)[1]
    noise = session.design.checked_noise(noise)
    answered = session.answer(study.trials, study._predictions, family, noise, rng)
    return _study(study.experiment, settings | {"noise": noise}, session, *answered, started)


def _observers(
    design: Experiment,
    memory_noise: float,
    storage_noise: float | None,
    baseline: float | None,
    progress: bool | None,
    inference: str,
    families: Mapping[str, Family] | None,
    bias: Bias,
) -> Observers:
    return Observers(
        memory_noise,
        design.baseline if baseline is None else baseline,
        progress=progress,
        inference=inference,
        families=families,
        bias=bias,
        storage_noise=design.storage_noise if storage_noise is None else storage_noise,
    )


def _described(model: Observers) -> dict[str, Any]:
    return {
        "memory_noise": model.memory_noise,
        "storage_noise": model.storage_noise,
        "inference": model.inference,
        "families": {name: str(trees) for name, trees in (model.families or {}).items()},
        "bias": repr(model.bias),
    }


def _study(
    experiment: str | int,
    settings: dict[str, Any],
    session: Session,
    trials: pd.DataFrame,
    predictions: Predictions,
    started: float,
) -> Study:
    design, values, comparison = session.design, predictions.values, None
    names = (*session.observers.names, *NULLS)
    trials = trials.assign(**design.annotate(trials, values, names))

    def measure(rows: np.ndarray) -> dict[str, float]:
        figures = design.summarise(trials[rows].reset_index(drop=True), values[rows]).figures
        known = defaultdict(lambda: np.nan, figures)  # Stimuli need not name a true kernel.
        return figures | {claim: contrast(known) for claim, contrast in design.claims.items()}

    found = jackknife(measure, trials["participant"])
    if design.has_observers:
        comparison = compare(
            design.likelihood(trials, values), trials["participant"].to_numpy(), names
        )
    return Study(
        experiment=str(experiment).lower(),
        simulated="observer" in settings,
        settings=settings,
        trials=trials,
        stimuli=session.stimuli,
        figures=found.drop(index=list(design.claims)),
        findings=found.loc[list(design.claims)].dropna(subset="estimate"),
        regressions=design.summarise(trials, values).regressions,
        comparison=comparison,
        n_fits=session.observers.tally.fits,
        seconds=time.perf_counter() - started,
        _predictions=predictions,
        _session=session,
    )
