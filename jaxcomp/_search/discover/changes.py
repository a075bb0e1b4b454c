"""Where a changepoint is worth trying."""

import numpy as np


def changepoints(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Places (series, 4, columns): the largest jump, two shifts of level, and one of roughness."""
    places = [
        [_along(column, values) for column in points.T] for points, values in zip(x, y, strict=True)
    ]
    return np.array(places).transpose(0, 2, 1)


def _along(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    order = np.argsort(np.where(np.isnan(y), np.inf, x))[: np.sum(~np.isnan(y))]
    x, y, n = x[order], y[order], len(order)
    if n < 6:
        return np.full(4, 0.5)
    left = np.arange(1, n)  # The points before each gap.
    sums = np.concatenate([[0], np.cumsum(y)])

    def shift(window: int) -> np.ndarray:
        a, b = np.minimum(left, window), np.minimum(n - left, window)
        change = (sums[left + b] - sums[left]) / b - (sums[left] - sums[left - a]) / a
        return np.asarray(np.abs(change) / np.sqrt(1 / a + 1 / b))

    squares = np.cumsum(np.diff(y) ** 2 + 1e-12)
    before, after = squares / left, (squares[-1] - squares + 1e-12) / (n - left)
    roughness = -left * np.log(before) - (n - left) * np.log(after)
    evidence = np.stack([shift(2), shift(max(3, n // 10)), shift(n), roughness])
    gap = evidence[:, 2:-2].argmax(1) + 2
    return np.asarray((x[gap] + x[gap + 1]) / 2)
