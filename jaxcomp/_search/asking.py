"""Questions to finished fits, answered with the covariates' coefficients integrated out."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxcomp._grammar.trees import count_parameters
from jaxcomp._records.fits import Fits, Settings
from jaxcomp._runtime import devices
from jaxcomp._search.chunks import Chunk, Job, cut
from jaxcomp._search.joint import Joint, Probe, probe
from jaxcomp._search.regression import Regression, regress


class Question(NamedTuple):
    """The posterior of one fit at a few points: see `Probe`."""

    row: int
    slot: int
    x: np.ndarray = np.zeros(0)
    terms: Sequence[bool] | None = None
    columns: np.ndarray | None = None  # (m, p): the covariates' at x, if their effects are wanted


class Answer(NamedTuple):
    mean: np.ndarray  # (m,), without the mean of y
    covariance: np.ndarray  # (m, m)
    noise: np.ndarray  # (m,)
    shift: np.ndarray  # (m,): what the covariates add to the mean of the fit to the rest
    leverage: np.ndarray  # (m, p): how the mean moves with their coefficients
    regression: Regression | None
    gram: np.ndarray

    def of(self, weights: np.ndarray) -> tuple[float, float]:
        """The mean and the standard deviation of a weighted sum of the points."""
        return weights @ self.mean, max(weights @ self.covariance @ weights, 0) ** 0.5


def ask(fits: Fits, questions: Sequence[Question]) -> list[Answer]:
    if not questions:
        return []
    by_row, found, solved = defaultdict(list), {}, {}
    for number, question in enumerate(questions):
        by_row[question.row].append(number)
    settings = replace(fits.settings, dtype=devices.widest_dtype())
    with devices.computing(settings.dtype):
        for chunk in chunks_of(fits, settings):
            rows, numbers, probes, thetas = chunk.places.tolist(), [], [], {}
            for place, row in enumerate(rows):
                for number in by_row[row]:
                    _, slot, x, terms, _ = questions[number]
                    tree = fits.tree(row, slot)
                    if (row, slot) not in thetas:
                        values = fits.values[row, slot, None, : count_parameters(tree, 1)]
                        thetas[row, slot] = chunk.to_theta(tree, np.array([place]), values)[0]
                    numbers.append(number)
                    probes.append(Probe(tree, place, thetas[row, slot], x, terms))
            columns = np.array([fits.columns_of(row) for row in rows]) if fits.driven else None
            for number, joint in zip(numbers, probe(chunk, probes, columns), strict=True):
                row, slot, _, _, new = questions[number]
                if (row, slot) not in solved:
                    solved[row, slot] = _regress(fits, row, joint.gram) if fits.driven else None
                found[number] = _answer(joint, solved[row, slot], fits.coefficients[row], new)
    return [found[number] for number in range(len(questions))]


def chunks_of(fits: Fits, settings: Settings) -> Iterator[Chunk]:
    """The series as the trees were fitted to them, in the shapes that the search had."""
    for chunk in cut(Job(fits.trees, settings, fits.columns), fits.undriven):
        yield chunk.revised(chunk.rows, chunk.shift, fits.odd[chunk.places])


def _regress(fits: Fits, row: int, gram: np.ndarray) -> Regression:
    y = fits.modelled.y[row] + fits.offsets[row]
    n = int(np.sum(~np.isnan(y)))
    return regress(gram, fits.coefficients[row], fits.designs[row], float(np.nanstd(y)), n)


def _answer(
    joint: Joint, fit: Regression | None, removed: np.ndarray, columns: np.ndarray | None
) -> Answer:
    mean, covariance, noise, coupling, gram = joint
    shift, leverage = np.zeros_like(mean), (0 if columns is None else columns) - coupling.T
    if fit:
        shift = leverage @ fit.mean + removed @ coupling
        covariance = covariance + leverage @ fit.covariance @ leverage.T
    return Answer(mean + shift, covariance, noise, shift, leverage, fit, gram)
