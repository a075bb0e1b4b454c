"""A search on series with covariates, by turns.

The trees are fitted to what the covariates leave, and those by generalised least squares under
the best tree. So no solver needs to know of them.
"""

import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jaxcomp._data.design import STRAIGHT, width
from jaxcomp._data.labels import Labels
from jaxcomp._data.series import Data
from jaxcomp._grammar.trees import Kernel
from jaxcomp._kernels.base import WN
from jaxcomp._records.fits import Fits, Settings, merge
from jaxcomp._runtime import devices
from jaxcomp._search import jobs, listed, readings, stepping
from jaxcomp._search.asking import Question, ask, chunks_of
from jaxcomp._search.chunks import Chunk, Job
from jaxcomp._search.discover import discover
from jaxcomp._search.jobs import Options
from jaxcomp._search.placing import Placed, as_tasks, record
from jaxcomp._search.refits import quickly, refitted
from jaxcomp._search.space import judges, space_of
from jaxcomp._search.tasks import score

_SETTLED = 1.0  # Nats that new coefficients must gain, for the trees to be fitted again.
_ANEW = 0.05  # Nats a point, from which the grammar is searched again too.
_TURNS = 3


def search(
    data: Data,
    covariates: np.ndarray | None,
    labels: Labels,
    trees: Sequence[Kernel],
    settings: Settings,
    options: Options,
) -> Fits:
    """Either search, with or without covariates (batch, n, covariates)."""
    options = replace(options, natural_periods=labels.natural_periods())
    if covariates is None:
        return replace(_run(data, trees, settings, options), labels=labels)
    began, inner = time.monotonic(), replace(settings, weighs_log=False)
    blank = replace(Fits.blank(data, [], 1, settings), labels=labels, covariates=covariates)
    start = _first_guess(blank) if settings.method == "discover" else _rough(blank)

    def run(fits: Fits, options: Options) -> Fits:
        if options.time_budget is not None:
            left = options.time_budget - (time.monotonic() - began)
            options = replace(options, time_budget=max(left, 1e-9))
        return _beside(_run(fits.undriven, trees, inner, options), fits)

    fits = run(start, options)
    for turn in range(_TURNS):
        moved, gains, _ = _reweighed(fits)
        if gains.max() < _SETTLED:
            break
        far = not turn and (gains > np.maximum(_ANEW * fits.n, 10) + 1e9 * fits.cut_short).any()
        if far or settings.method == "search":
            fits = run(moved, replace(options, checkpoint=None, warm=fits))
        else:
            fits = _polished(moved)
    return fits


def refit(
    fits: Fits, data: Data, covariates: np.ndarray | None, *, warm: bool, progress: bool | None
) -> Fits:
    """Repeat the search that made `fits`. If `warm`, the series are the same ones, grown."""
    options = Options(progress=progress, warm=fits if warm else None)
    labels = fits.labels if warm else replace(fits.labels, ids=None)
    found = search(data, covariates, labels, fits.trees, fits.settings, options)
    return replace(found, batched=fits.batched or not warm)


def _run(data: Data, trees: Sequence[Kernel], settings: Settings, options: Options) -> Fits:
    if settings.method == "discover":
        return discover(data, settings, options)
    return listed.search(data, trees, settings, options)


def _beside(found: Fits, fits: Fits) -> Fits:
    """Fits to what the covariates leave, as a record of the data themselves."""
    kept = "data", "shift", "labels", "settings", "covariates", "coefficients"
    return replace(found, **{name: getattr(fits, name) for name in kept})


def _rough(fits: Fits) -> Fits:
    """With straight effects, from a regression of differences that wild points do not sway."""
    y = fits.data.read_as(fits.shift).y
    coefficients = np.zeros((len(fits), width(fits.labels.drivers)))
    for row in np.flatnonzero(fits.n > 2 + len(fits.labels.drivers)).tolist():
        design, seen = fits.designs[row], np.flatnonzero(~np.isnan(y[row]))
        order = seen[np.argsort(fits.data.x[row, seen, 0], kind="stable")]
        forms = (design.forms(i)[: STRAIGHT + 1][-1] for i in range(len(design.drivers)))
        unit = np.concatenate(list(forms))
        steps, moves = np.diff(y[row, order]), np.diff(fits.columns_of(row)[order] * unit, axis=0)
        moves, weights = np.column_stack([moves, np.ones(len(steps))]), np.ones(len(steps))
        for _ in range(12):
            weighted = moves.T * weights
            line = np.linalg.lstsq(weighted @ moves, weighted @ steps, rcond=1e-6)[0]
            errors = abs(steps - moves @ line) + 1e-300
            weights = np.minimum(1, 2 * np.median(errors) / errors)
        coefficients[row] = line[:-1] * unit
    return replace(fits, coefficients=_rounded(coefficients))


def _first_guess(blank: Fits) -> Fits:
    """The reading and the coefficients, under the plain trees that judge readings."""
    batch, settings = len(blank), replace(blank.settings, weighs_log=False)
    space = space_of(settings.kernels, settings.max_depth, 1)
    trees, added = judges(space), readings.log_shifts(blank.data.y)
    if not trees:
        return _rough(blank)
    logs = np.flatnonzero(~np.isnan(added) & blank.settings.weighs_log)
    both = blank.rows(np.r_[:batch, logs])
    both = _rough(replace(both, shift=np.r_[blank.shift, added[logs]]))

    def fit(chunk: Chunk) -> Fits:
        found = quickly(chunk, trees)
        placed = {t: Placed(chunk.rows, i, own) for i, (t, own) in enumerate(found.items())}
        return record(chunk, placed, len(placed))

    def read(chunk: Chunk, _: object) -> Fits | None:
        return readings.read(chunk, trees, fit)

    fits = _beside(jobs.run(Job((WN,), settings, 1), both.undriven, Options(), read), both)
    # Evidences are compared on the same points, so only those that are odd either way stay out.
    odd = fits.odd.copy()
    odd[logs] = odd[batch:] = odd[logs] & odd[batch:]
    fits = _polished(replace(_reweighed(fits)[0], odd=odd))
    fits, _, scores = _reweighed(fits)
    scores += _abrupt_gains(fits) if settings.robust and len(logs) else 0
    jacobian = -np.nansum(np.log(blank.data.y[logs] + added[logs, None]) * ~odd[logs], 1)
    chosen, wins = np.arange(batch), scores[batch:] + jacobian > scores[logs]
    chosen[logs[wins]] = batch + np.flatnonzero(wins)
    return replace(blank, shift=fits.shift[chosen], coefficients=fits.coefficients[chosen])


def _abrupt_gains(fits: Fits) -> np.ndarray:
    """What steps and outliers add to each best fit. Else the scale that tames them would win."""
    gains, winners = np.zeros(len(fits)), fits.weights > 0
    winners &= np.arange(winners.shape[1]) == fits.score.argmax(1)[:, None]
    with devices.computing(fits.settings.dtype):
        for chunk in chunks_of(fits, fits.settings):
            tasks = [task for task, _ in as_tasks(chunk, fits, winners)]
            ends = zip(tasks, readings.outliers(chunk, tasks), score(chunk, tasks), strict=True)
            for task, found, plain in ends:
                gains[chunk.places[task.rows]] = (found.score - plain.log_likelihood)[:, 0]
    return np.nan_to_num(gains, posinf=0).clip(0)


def _reweighed(fits: Fits) -> tuple[Fits, np.ndarray, np.ndarray]:
    """With the coefficients under each series' best tree; what they gain; and the log evidence."""
    rows, coefficients = np.flatnonzero(fits.weights.any(1)), fits.coefficients.copy()
    gains, scores = np.zeros(len(fits)), fits.score.max(1)
    questions = [Question(row, int(fits.score[row].argmax())) for row in rows.tolist()]
    for row, answer in zip(rows, ask(fits, questions), strict=True):
        assert answer.regression is not None
        move = answer.regression.mean - coefficients[row]
        gains[row] = abs(move @ answer.gram[1:, 1:] @ move / 2)
        coefficients[row] += move
        scores[row] += answer.regression.gain
    return replace(fits, coefficients=_rounded(coefficients)), gains, scores


def _polished(fits: Fits) -> Fits:
    """The open search's likely trees, fitted again to what the covariates now leave."""
    parts, settings = [], fits.settings
    with devices.computing(settings.dtype):
        for chunk in map(stepping.resolve, chunks_of(fits, settings)):
            found = as_tasks(chunk, fits, fits.weights > 1e-5)
            ends = refitted(chunk, [task for task, _ in found], steps=10, tolerance=0.05)
            placed = {
                task.tree: Placed(task.rows, slots, end)
                for (task, slots), end in zip(found, ends, strict=True)
            }
            parts.append((chunk.places, record(chunk, placed, fits.weights.shape[1])))
    new = _beside(merge(fits.data, parts, [WN], settings), fits)
    paths = []
    for row, path in enumerate(fits.paths):
        slot = int(new.score[row].argmax())
        winner = str(new.tree(row, slot)), float(new.bic[row, slot])
        paths.append(path and (*(step for step in path if step[0] != winner[0]), winner))
    return replace(new, paths=tuple(paths), cut_short=fits.cut_short)


def _rounded(coefficients: np.ndarray) -> np.ndarray:
    """So that a checkpoint, or another host, sees the same series whatever the rounding error."""
    return np.nan_to_num(coefficients).astype(np.float32).astype(float)
