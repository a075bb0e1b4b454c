"""Before a study is run: can its data tell structures and families apart?"""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.stats import multivariate_normal
from tqdm import tqdm

import jaxcomp as jc
from jaxcomp import Kernel
from jaxcomp.experiments import _findings
from jaxcomp.experiments._comparison import compare
from jaxcomp.experiments._panels import confusion
from jaxcomp.experiments._prior import StimulusPrior, covariance, draw
from jaxcomp.experiments._report import Study
from jaxcomp.experiments._run import MOST_PARTICIPANTS, simulate, with_noise
from jaxcomp.experiments._study import Figures, Predictions

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Contrast = str | int | Callable[[Figures], float]


@dataclass(frozen=True, eq=False)
class Recovery:
    """What generated each simulated data set, and what was found in it: a row each in `draws`."""

    draws: pd.DataFrame

    @property
    def confusion(self) -> pd.DataFrame:
        """The share of each row's data sets in which each column won. A null has one if it won."""
        table = pd.crosstab(self.draws["generating"], self.draws["found"], normalize="index")
        order = self.draws["generating"].unique()
        columns = list(dict.fromkeys([*order, *table.columns]))
        return table.reindex(index=order, columns=columns, fill_value=0.0)

    @property
    def accuracy(self) -> float:
        """The share of data sets in which their generator won."""
        return float((self.draws["generating"] == self.draws["found"]).mean())

    def plot(self) -> "Figure":
        """The confusion matrix, in percent."""
        return confusion(self.confusion, "Recovery from simulated data (% of each row)")


def recover_structures(
    kernels: Sequence[Kernel] = jc.COMPOSITIONS,
    x: ArrayLike | None = None,
    draws: int = 20,
    noise: float = 0.1,
    prior: StimulusPrior = None,
    criterion: str = "bic",
    seed: int = 0,
    progress: bool | None = False,
) -> Recovery:
    """Draw noisy functions from each of `kernels`, and let all the kernels compete for them.

    `x` defaults to 0, 0.1, ..., 10. In `draws`, `surplus` is the log likelihood of the generating
    kernel's fit less that of the generating parameters: below 0, the optimiser is at fault.
    `margin` is how far the generating kernel's BIC lies above the lowest.

    Returns:
        A `Recovery`, with `draws`, `confusion`, `accuracy` and `plot()`.

    Examples:
        >>> ex.recover_structures([LIN, PER], np.arange(20) / 2, draws=3).confusion.shape
        (2, 2)
    """
    if draws < 1 or not 0 < noise < np.inf:
        raise ValueError(f"Recovery needs 1 or more draws and noise above 0, not {draws}, {noise}.")
    x = np.arange(101) / 10 if x is None else np.asarray(x, float)
    own = [k for k in range(len(kernels)) for _ in range(draws)]
    stimuli = draw([kernels[k] for k in own], x, prior=prior, noise=noise, seed=seed)
    result = jc.search(
        x, stimuli.y, candidates=kernels, criterion=criterion, center=False, progress=progress
    )
    white = noise**2 * np.eye(len(x))
    generating = [
        multivariate_normal.logpdf(y, cov=covariance(kernels[k], params, x) + white)
        for k, params, y in zip(own, stimuli.params, stimuli.y, strict=True)
    ]
    names, rows = np.array([str(kernel) for kernel in kernels]), np.arange(len(own))
    table = {
        "generating": names[own],
        "found": names[result.weights.argmax(1)],
        "surplus": result.log_likelihood[rows, own] - generating,
        "margin": result.bic[rows, own] - result.bic.min(1),
    }
    return Recovery(pd.DataFrame(table))


def recover_families(
    study: Study,
    participants: int | None = None,
    trials: int | None = None,
    noise: float | None = None,
    repeats: int = 20,
    seed: int = 0,
) -> Recovery:
    """Let each family answer a study's trials `repeats` times, and compare the models on them.

    The study's fits are reused, but memories and choices are simulated afresh. Each simulated
    participant takes the first `trials` trials of one of the study's. In `draws`, `decisive` says
    whether the winner's interval excluded zero.

    Returns:
        A `Recovery`, with `draws`, `confusion`, `accuracy` and `plot()`.

    Examples:
        >>> ex.recover_families(study, repeats=2).confusion.index.tolist()
        ['compositional', 'spectral', 'rbf', 'linear']
    """
    session, rng, found = study._session, np.random.default_rng(seed), []
    for name in session.observers.names:
        for table, values in _replications(study, name, participants, trials, noise, repeats, rng):
            likelihood = session.design.likelihood(table, values)
            comparison = compare(likelihood, table["participant"].to_numpy(), session.models)
            found.append((name, comparison.winner, comparison.decisive))
    return Recovery(pd.DataFrame(found, columns=["generating", "found", "decisive"]))


def _replications(
    study: Study,
    model: str,
    participants: int | None,
    trials: int | None,
    noise: float | None,
    repeats: int,
    rng: np.random.Generator,
) -> Iterator[tuple[pd.DataFrame, np.ndarray]]:
    """Tables of a model's answers to some of a study's trials, each with its predictions."""
    lists = [rows[:trials] for rows in study.trials.groupby("participant").indices.values()]
    participants = len(lists) if participants is None else participants
    if not 2 <= participants <= MOST_PARTICIPANTS or repeats < 1:
        raise ValueError(f"Ask for 2 to {MOST_PARTICIPANTS} participants, and 1 or more repeats.")
    longest = study.trials["participant"].value_counts().max()
    if trials is not None and not 1 <= trials <= longest:
        raise ValueError(f"A participant of this study has 1 to {longest} trials, not {trials}.")
    session, (values, held) = study._session, (study._predictions.values, study._predictions.held)
    noise = session.design.checked_noise(study.settings.get("noise") if noise is None else noise)
    for _ in range(repeats):
        taken = [lists[i] for i in np.resize(rng.permutation(len(lists)), participants)]
        rows, person = np.concatenate(taken), np.arange(participants).repeat([*map(len, taken)])
        table = study.trials.iloc[rows].reset_index(drop=True).assign(participant=person)
        known = Predictions(values[rows], held=None if held is None else held[rows])
        table, known = session.answer(table, known, model, noise, rng)
        yield table, known.values


def power(
    study: Study,
    participants: Sequence[int] = (5, 10, 20, 40),
    trials: Sequence[int] | None = None,
    noise: float | None = None,
    repeats: int = 20,
    seed: int = 0,
    progress: bool | None = False,
    contrast: Contrast | None = None,
) -> pd.DataFrame:
    """How often a study of each size finds the generating family, with an interval above zero.

    With a `contrast`, it is how often that lies above zero, over participants and over stimuli,
    when the study's observer responds. A contrast is a finding, by its words or its number from 1,
    or a figure that is no proportion, or a function of the figures. A study's `population` is kept.

    Returns:
        A DataFrame with a row for each number of participants and of trials a participant (by
        default a quarter, half and all of the study's), and a column for each generating family
        or, with a contrast, one for the observer.

    Examples:
        >>> ex.power(study, participants=[5, 10], trials=[2], repeats=2).shape
        (2, 4)
        >>> gap = lambda figures: figures["chosen_compositional"] - figures["chosen_spectral"]
        >>> list(ex.power(study, participants=[10], trials=[8], repeats=2, contrast=gap))
        ['compositional']
    """
    longest = int(study.trials["participant"].value_counts().max())
    trials = sorted({-(-longest // part) for part in (4, 2, 1)}) if trials is None else trials
    sizes = pd.MultiIndex.from_product([participants, trials], names=["participants", "trials"])
    observer, rows = study.settings.get("observer") or "compositional", []
    claims = {} if contrast is None else {"the contrast": _as_contrast(study, contrast)}
    for people, length in tqdm(sizes, "power", disable=None if progress is None else not progress):
        if claims:
            rng = np.random.default_rng(seed)
            studies = _replications(study, observer, people, length, noise, repeats, rng)
            rows.append({observer: np.mean([_holds(study, claims, *own) for own in studies])})
        else:
            draws = recover_families(study, people, length, noise, repeats, seed).draws
            right = draws["decisive"] & (draws["found"] == draws["generating"])
            rows.append(right.groupby(draws["generating"], sort=False).mean().to_dict())
    return pd.DataFrame(rows, sizes)


def _as_contrast(study: Study, given: Contrast) -> Callable[[Figures], float]:
    if callable(given):
        given(study.figures["estimate"].to_dict())  # A figure that is not there fails now.
        return given
    claims = study._session.design.claims
    known = {str(number): claim for number, claim in enumerate(claims.values(), 1)} | dict(claims)
    # A proportion is above zero by chance alone.
    figures = [
        name for name in study.figures.index if not name.startswith(study._session.design.shares)
    ]
    known |= {name: itemgetter(name) for name in figures}
    if str(given) not in known:
        findings = "; ".join(f"{number}, {claim}" for number, claim in enumerate(claims, 1))
        raise ValueError(
            f"There is no contrast {given!r}. The findings are {findings} The figures that may be "
            f"tested against zero are: {', '.join(figures) or 'none'}. In Python, a function of "
            "the figures can set a proportion against chance."
        )
    return known[str(given)]


def _holds(
    study: Study, claims: _findings.Claims, trials: pd.DataFrame, values: np.ndarray
) -> bool:
    trials = _findings.annotated(study._session, trials, values)
    found = _findings.measured(study._session.design, trials, values, claims).findings
    return _findings.verdicts(found) == ["agrees"]


def sensitivity(
    experiment: str | int, ranges: Mapping[str, Sequence[Any] | Mapping[str, Any]], **settings: Any
) -> pd.DataFrame:
    """Over which settings each finding holds: `simulate` at each value in `ranges`, one at a time.

    `ranges` maps arguments of `simulate` to values to try, or to a mapping that names them. The
    other arguments keep `settings`. A range of `noise` reuses the fits.

    Returns:
        A DataFrame with a row for each finding at each value, the first being at `settings`: its
        `verdict`, and the `estimate`, `lower` and `upper` of its contrast.

    Examples:
        >>> found = ex.sensitivity("1b", {"noise": [0, 1]}, quick=True, participants=12)
        >>> list(found["verdict"])
        ['agrees', 'agrees', 'not shown']
    """
    if unknown := set(ranges) - set(inspect.signature(simulate).parameters):
        raise ValueError(f"simulate has no setting {min(unknown)!r}. Name one of its arguments.")
    first = simulate(experiment, **settings)

    def rows(study: Study, setting: str, value: Any) -> pd.DataFrame:
        table = study.findings.assign(verdict=pd.Series(study.agreement, dtype=str))
        table = table.assign(by_construction=table.index.isin(study.by_construction))
        return table.reset_index(names="finding").assign(setting=setting, value=str(value))

    found = [rows(first, "as given", "")]
    for setting, values in ranges.items():
        named = values.items() if isinstance(values, Mapping) else ((v, v) for v in values)
        for name, value in named:
            if setting == "noise":
                study = with_noise(first, value)
            else:
                study = simulate(experiment, **settings | {setting: value})
            found.append(rows(study, setting, name))
    table = pd.concat(found, ignore_index=True)
    return table[["setting", "value", *table.columns[:-2]]]
