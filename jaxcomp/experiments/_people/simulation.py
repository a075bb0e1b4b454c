"""Simulated people with known priors, who draw on blank charts or on from dots."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

from jaxcomp import COMPOSITIONS, Kernel
from jaxcomp.experiments._people.evidence import DOT_NOISE, SHAPES, parts_of
from jaxcomp.experiments._people.people import checked_trees
from jaxcomp.experiments._people.population import TRAITS
from jaxcomp.experiments._people.sketches import MOST_DOTS, MOST_DRAWN
from jaxcomp.experiments._prior import Ranges, covariance


def simulate_people(
    participants: int = 40,
    trials: int = 24,
    points: int = 16,
    dots: int = 0,
    trees: Iterable[Kernel | str] = COMPOSITIONS,
    seed: int = 0,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Drawings by simulated people who differ in all six traits, to see what a study can recover.

    Each draws `points` points across x from 0 to 1, on from `dots` dots. Their parameters are
    continuous, and share nothing with the draws over which `fit_people` averages.

    Returns:
        The drawings as `fit_people` takes them, and each participant's true traits.

    Examples:
        >>> drawings, truth = ex.simulate_people(participants=3, trials=2, trees=[LIN, RBF, PER])
        >>> drawings.shape, truth.shape
        ((96, 5), (3, 6))
    """
    if (
        min(participants, trials, points - 1) < 1
        or points > MOST_DRAWN
        or not 0 <= dots <= MOST_DOTS
    ):
        raise ValueError(
            f"Ask for 1 or more participants and trials, 2 to {MOST_DRAWN} points, and 0 to "
            f"{MOST_DOTS} dots."
        )
    listed, rng = checked_trees(trees), np.random.default_rng(seed)
    # On an even grid, a fast cycle would look just like a slow one.
    parts, x = parts_of(listed), rng.uniform(0.5, 1.5, dots + points).cumsum()
    x = (x - x[0]) / np.ptp(x)
    shown, own = np.arange(len(x)) < dots, rng.normal(size=(len(TRAITS), participants))
    odds = softmax(1.2 * own[:3].T @ parts.T, 1)
    length, noise, lapse = (
        0.15 * np.exp(0.5 * own[3]),
        0.1 * np.exp(0.6 * own[4]),
        expit(own[5] - 3),
    )
    y = np.empty((participants, trials, len(x)))
    for person, trial in np.ndindex(participants, trials):
        tree = listed[rng.choice(len(listed), p=odds[person])]
        band = length[person] * np.exp([-0.5, 0.5])
        params = Ranges(lengthscale=tuple(band), period=(0.2, 0.35), **SHAPES).sample(tree, x, rng)
        matrix = covariance(tree, params, x) + 1e-9 * np.eye(len(x))
        jitter = np.exp(rng.uniform(*np.log(DOT_NOISE))) * rng.normal(size=len(x)) * shown
        curve = np.linalg.cholesky(matrix) @ rng.normal(size=len(x)) + jitter
        curve = rng.normal(0.5 * np.exp(rng.normal(0, 0.5)) * curve, noise[person] * ~shown)
        stray = ~shown & (rng.random() < lapse[person])
        y[person, trial] = np.where(stray, rng.normal(size=len(x)), curve + rng.normal(0, 0.6))
    person, trial, point = np.indices(y.shape).reshape(3, -1)
    table = {
        "participant": person + 1,
        "trial": trial + 1,
        "point": np.where(shown, "shown", "drawn")[point],
    }
    names = pd.Index([str(number + 1) for number in range(participants)], name="participant")
    truth = pd.DataFrame(np.column_stack([odds @ parts, length, noise, lapse]), names, TRAITS)
    return pd.DataFrame(table | {"x": x[point], "y": y.ravel()}), truth
