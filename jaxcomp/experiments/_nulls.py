"""The null models, which hold no belief about functions. Their axis is in the order of NULLS."""

import numpy as np

from jaxcomp.experiments._families import NULLS


def null_curves(x: np.ndarray, y: np.ndarray, x_new: np.ndarray) -> np.ndarray:
    """Each null's height (displays, nulls, m) at `x_new` (displays, m), from dots (displays, n).

    The last value is that of the nearest dot on the left. The lines stay level beyond the dots.
    """
    curves = np.empty((len(y), len(NULLS), x_new.shape[1]))
    for row, (places, heights, new) in enumerate(zip(x, y, x_new, strict=True)):
        order = np.argsort(np.where(np.isnan(heights), np.inf, places), kind="stable")
        places, heights = (a[order[: np.isfinite(heights).sum()]] for a in (places, heights))
        left = np.maximum(np.searchsorted(places, new, "right") - 1, 0)
        curves[row] = np.broadcast_arrays(
            heights[left], heights.mean(), np.interp(new, places, heights)
        )
    return np.where(np.isnan(x_new)[:, None], np.nan, curves)


def null_trials(x: np.ndarray, y: np.ndarray, x_new: np.ndarray, baseline: float) -> np.ndarray:
    """The same before each trial of each block (blocks, trials), at `x_new` (blocks, trials, m).

    The last value is the latest feedback. The answer is (blocks, trials, nulls, m).
    """
    curves = np.full((*y.shape, len(NULLS), x_new.shape[-1]), float(baseline))
    for t in range(1, y.shape[1]):
        curves[:, t] = null_curves(x[:, :t], y[:, :t], x_new[:, t])
        curves[:, t, 0] = y[:, t - 1, None]
    return curves


def null_errors(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Each null's mean squared error (displays, nulls) on every second dot, from the others."""
    guess = null_curves(x[:, ::2], y[:, ::2], x[:, 1::2])
    squares = (guess - y[:, None, 1::2]) ** 2
    return np.nansum(squares, -1) / np.maximum(np.isfinite(squares).sum(-1), 1)


def null_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """How far apart (..., nulls) two displays are in their last dot, their mean and their lines."""
    gap = first - second
    return np.abs(np.stack([gap[..., -1], gap.mean(-1), np.sqrt((gap**2).mean(-1))], -1))
