"""What y can be: its bounds, and the transform that stretches them to infinity.

`edges` (batch, 2) are a low and a high end, of which either may be NaN. The model is of
z = log(y − low) − log(high − y) without the term of any such end, or with neither of y itself.
"""

import numpy as np


def no_edges(batch: int) -> np.ndarray:
    return np.full((batch, 2), np.nan)


def edges_for(y: np.ndarray, bounds: np.ndarray | None) -> np.ndarray:
    """Those to weigh against none: the stated bounds, and else 0 below a series that allows it."""
    least, most = np.fmin.reduce(y, 1), np.fmax.reduce(y, 1)
    low, high = (no_edges(len(y)) if bounds is None else bounds).T
    low = np.where(np.isnan(low) & (least >= 0), 0, low)
    mean = np.nansum(y, 1) / np.sum(~np.isnan(y), 1).clip(1)
    # An edge that a value touches moves out by half its distance from the mean. The logarithm is
    # then about as curved as a square root.
    low = np.where(least == low, low - (mean - low) / 2, low)
    high = np.where(most == high, high + (high - mean) / 2, high)
    return np.where((least < most)[:, None], np.column_stack([low, high]), np.nan)


def forward(edges: np.ndarray, y: np.ndarray) -> np.ndarray:
    """z, of y (batch, ...)."""
    low, high = _ends(edges, y)
    above, below = np.where(np.isnan(low), 1, y - low), np.where(np.isnan(high), 1, high - y)
    return np.where(np.isnan(low) & np.isnan(high), y, np.log(above) - np.log(below))


def inverse(edges: np.ndarray, z: np.ndarray) -> np.ndarray:
    if np.isnan(edges).all():
        return z
    (low, high), odds = _ends(edges, z), np.exp(np.clip(z, -300, 300))
    below_high = np.where(np.isnan(low), high - 1 / odds, low + (high - low) * (odds / (1 + odds)))
    return np.where(np.isnan(high), np.where(np.isnan(low), z, low + odds), below_high)


def jacobian(edges: np.ndarray, y: np.ndarray) -> np.ndarray:
    """dz/dy."""
    low, high = _ends(edges, y)
    with np.errstate(divide="ignore"):
        slope = np.where(np.isnan(low), 0, 1 / (y - low))
        slope += np.where(np.isnan(high), 0, 1 / (high - y))
    return np.where(np.isnan(low) & np.isnan(high), 1, slope)


def _ends(edges: np.ndarray, like: np.ndarray) -> np.ndarray:
    return edges.T.reshape(2, len(edges), *[1] * (like.ndim - 1))
