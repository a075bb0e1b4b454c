"""Simulating an experiment, and analysing its responses. Both take one path from the table on."""

import dataclasses
import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxcomp import Prior
from jaxcomp.experiments import _findings
from jaxcomp.experiments._comparison import compare
from jaxcomp.experiments._designs import find_design
from jaxcomp.experiments._families import FAMILIES, NO_BIASES, Family
from jaxcomp.experiments._observers import Observers
from jaxcomp.experiments._prior import StimulusPrior, as_stimulus_prior
from jaxcomp.experiments._report import Study
from jaxcomp.experiments._responses import naming_sources
from jaxcomp.experiments._session import Session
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
    prior: StimulusPrior = None,
    lists: int = 1,
    quick: bool = False,
    seed: int = 0,
    progress: bool | None = False,
    storage_noise: float | None = None,
    inference: str = "auto",
    families: Mapping[str, Family] | None = None,
    bias: Prior = NO_BIASES,
    rivals: Sequence[str] = FAMILIES[:2],
    population: Sequence[Prior] = (),
    carry_over: bool = True,
) -> Study:
    """Run "1a", "1b", "2a", "2b", 3 to 8, "active", "bandit" or "diagnostic", by simulation.

    `observer` is the family or null that responds and `noise` its response noise, in a unit that
    the summary states. `participants` defaults to the paper's number. `memory_noise`,
    `storage_noise` (in 7 and 8), `inference`, `families`, `bias` and `carry_over` are those of
    `Observers`, with both noises as shares of the stimuli's standard deviation. "diagnostic" tells
    the two `rivals` apart.

    Participants take turns through the priors of a `population`, and each answers as a Bayesian who
    holds that one. The analysis knows only `bias`.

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
        design,
        design.baseline,
        memory_noise,
        storage_noise,
        progress,
        inference,
        families,
        bias,
        carry_over,
    )
    if observer not in (models := (*model.names, *design.nulls)):
        raise ValueError(f"There is no observer {observer!r}. Choose from {', '.join(models)}.")
    if not isinstance(population, Sequence) or not all(isinstance(p, Prior) for p in population):
        raise TypeError(f"population is a list of jaxcomp.Prior; got {population!r}.")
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
    ranges = as_stimulus_prior(prior)
    plan = Plan(participants, quick, ranges, stimuli, lists, for_design, model, rivals)
    trials, stimuli = design.design(plan)
    designed, observers = tuple(trials), design.in_units(model, trials, stimuli)
    members = [dataclasses.replace(observers, bias=own, inference="bayes") for own in population]
    if members:
        trials["prior"] = (trials["participant"] - 1) % len(members) + 1
    session = Session(design, stimuli, observers, population=tuple(members))
    settings = {
        "observer": observer if design.has_observers else None,
        "noise": noise,
        "response_model": design.response_model,
        **_described(model),
        "participants": participants,
        "lists": lists,
        "prior": repr(ranges) if isinstance(ranges, Prior) else dataclasses.asdict(ranges),
        "population": list(map(repr, population)),
        "quick": quick,
        "seed": seed,
    }
    answered = session.answer(trials, None, observer, noise, for_responses)
    return _study(experiment, settings, session, *answered, started, designed)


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
    bias: Prior = NO_BIASES,
    completions: pd.DataFrame | None = None,
    carry_over: bool = True,
) -> Study:
    """Compare the families and the nulls on responses, in the form of a simulation's `trials`.

    Observers are fitted to `stimuli`, which experiments 5 and 6 do without, as "bandit" can.
    `baseline` is the height that observers expect before any data: by default 0, 50 in experiment
    5, and the mean of the rounds' first rewards in such a bandit. In 1 and 2, `completions` are
    those that people saw; without them they are computed again. The other settings are those of
    `simulate`.

    Returns:
        A `Study` of the responses, which prints as a summary.

    Examples:
        >>> again = ex.analyse("1b", study.trials, study.stimuli)
        >>> again.comparison.winner == study.comparison.winner
        True
    """
    started, design = time.perf_counter(), find_design(experiment)
    if stimuli is None:
        if (bare := design.without_stimuli()) is None:
            raise ValueError(f"Experiment {experiment} needs the stimuli that the responses name.")
        design = bare
    with naming_sources(responses):
        trials = checked(responses, {"participant": str, **design.columns}, "responses")
        level = design.level(trials) if baseline is None else baseline
        model = _observers(
            design,
            level,
            memory_noise,
            storage_noise,
            progress,
            inference,
            families,
            bias,
            carry_over,
        )
        session = Session(design, stimuli, design.in_units(model, trials, stimuli), completions)
        settings = _described(model) | {"baseline": baseline}
        return _study(experiment, settings, session, *session.predict(trials), started)


def with_noise(study: Study, noise: float) -> Study:
    """A simulation at another response noise, from the same fits."""
    started, session, settings = time.perf_counter(), study._session, study.settings
    rng = np.random.default_rng(settings["seed"]).spawn(2)[1]
    noise, model = session.design.checked_noise(noise), settings["observer"] or FAMILIES[0]
    answered = session.answer(study.trials, study._predictions, model, noise, rng)
    settings = settings | {"noise": noise}
    return _study(study.experiment, settings, session, *answered, started, study._designed)


def _observers(
    design: Experiment,
    baseline: float,
    memory_noise: float,
    storage_noise: float | None,
    progress: bool | None,
    inference: str,
    families: Mapping[str, Family] | None,
    bias: Prior,
    carry_over: bool,
) -> Observers:
    return Observers(
        memory_noise,
        baseline,
        progress=progress,
        inference=inference,
        families=families,
        bias=bias,
        storage_noise=design.storage_noise if storage_noise is None else storage_noise,
        carry_over=carry_over,
    )


def _described(model: Observers) -> dict[str, Any]:
    return {
        "memory_noise": model.memory_noise,
        "storage_noise": model.storage_noise,
        "inference": model.inference,
        "families": {name: str(trees) for name, trees in (model.families or {}).items()},
        "bias": repr(model.bias),
        "carry_over": model.carry_over,
    }


def _study(
    experiment: str | int,
    settings: dict[str, Any],
    session: Session,
    trials: pd.DataFrame,
    predictions: Predictions,
    started: float,
    designed: tuple[str, ...] = (),
) -> Study:
    design, values, comparison = session.design, predictions.values, None
    trials = _findings.annotated(session, trials, values)
    figures, findings, regressions = _findings.measured(design, trials, values, design.claims)
    if design.has_observers:
        likelihood, people = design.likelihood(trials, values), trials["participant"].to_numpy()
        comparison = compare(likelihood, people, session.models, design.options(values))
    return Study(
        experiment=str(experiment).lower(),
        simulated="observer" in settings,
        settings=settings,
        trials=trials,
        stimuli=session.stimuli,
        figures=figures,
        findings=findings,
        regressions=dict(regressions),
        comparison=comparison,
        n_fits=session.observers.tally.fits,
        seconds=time.perf_counter() - started,
        _predictions=predictions,
        _session=session,
        _designed=designed,
    )
