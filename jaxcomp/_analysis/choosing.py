"""Where to measure next."""

import numpy as np

from jaxcomp._analysis import prediction
from jaxcomp._records.fits import Fits
from jaxcomp._support.checks import check_choice

GOALS = ("function", "structure", "maximum", "minimum")
_NODES = 24


def scores(fits: Fits, x_new: np.ndarray, goal: str) -> np.ndarray:
    """What a measurement at each of x_new (batch, m, columns) is worth: (batch, m).

    A series that is modelled as its logarithm is judged on that scale.
    """
    from scipy.stats import norm  # Slow to import.

    check_choice("goal", goal, GOALS)
    if not x_new.shape[1]:
        raise ValueError("Give at least one point to choose from.")
    if goal == "structure" and fits.weights.shape[1] < 2:
        raise ValueError('One candidate leaves no structure to learn. Use the goal "function".')
    wanted = prediction.worthwhile(fits, fits.weights)
    each = prediction.predict_each(fits, x_new, wanted, drivers=False)
    if goal == "function":
        return prediction.mix(each, fits.weights).function_std
    weights = np.where(np.isnan(each.mean), 0, fits.weights[..., None])
    weights /= np.maximum(weights.sum(1, keepdims=True), np.finfo(float).tiny)
    mean, std, function_std = (np.nan_to_num(part, nan=1) for part in each)
    if goal == "structure":
        return np.array([_information(*row) for row in zip(weights, mean, std, strict=True)])
    # The best so far is the fitted function's, since the best measurement is partly noise.
    sign, data = 1 if goal == "maximum" else -1, fits.modelled
    x = np.nan_to_num(np.broadcast_to(data.x, (*data.y.shape, x_new.shape[2])))
    each = prediction.predict_each(fits, x, wanted, drivers=False)
    fitted = sign * prediction.mix(each, fits.weights).mean
    best = np.max(fitted, 1, where=~np.isnan(data.y), initial=-np.inf)
    gain, sd = sign * mean - best[:, None, None], np.maximum(function_std, 1e-12 * std)
    return np.sum(weights * (gain * norm.cdf(gain / sd) + sd * norm.pdf(gain / sd)), 1)


def _information(weights: np.ndarray, mean: np.ndarray, std: np.ndarray) -> np.ndarray:
    """The nats (m,) that a measurement tells about the tree, from (slots, m), by Gauss–Hermite."""
    from scipy.stats import norm

    weights, mean, std = (part[weights.any(1)] for part in (weights, mean, std))
    nodes, shares = np.polynomial.hermite_e.hermegauss(_NODES)
    total = np.zeros(mean.shape[1])
    for weight, centre, sd in zip(weights, mean, std, strict=True):
        y = centre + sd * nodes[:, None]
        mixed = np.sum(weights * norm.pdf(y[:, None], mean, std), 1)
        total += weight * (shares @ (norm.logpdf(y, centre, sd) - np.log(mixed))) / shares.sum()
    return total


def choose(fits: Fits, given: np.ndarray, points: np.ndarray, goal: str) -> np.ndarray:
    """For each series, the one of `given` that is worth most. `points` are those as numbers."""
    place = np.nan_to_num(scores(fits, points, goal), nan=-np.inf).argmax(1)
    if points.shape[2] > 1:
        return points[np.arange(len(place)), place]
    options = np.broadcast_to(given.reshape(-1, points.shape[1]), points.shape[:2])
    return options[np.arange(len(place)), place]
