"""Curves through clicked points, and their distance from a model."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.interpolate import BPoly


def bezier(clicked_x: ArrayLike, clicked_y: ArrayLike, x: ArrayLike) -> np.ndarray:
    """The height at `x` of a smooth chain of cubic Bézier segments through the clicks.

    Clicks may come in any order, and those at one x are averaged. The tangent at a click is
    parallel to the chord between its neighbours (Catmull and Rom). Beyond the first and the last
    click nothing was drawn, and the height is NaN. `clicked_y` is (k,), or (batch, k) for several
    drawings with clicks at the same x.

    Returns:
        Heights (m,), or (batch, m).

    Examples:
        >>> ex.bezier([0, 1, 2], [0, 2, 4], x=[0.5, 1.5, 3])
        array([ 1.,  3., nan])
    """
    clicked_x, clicked_y = np.asarray(clicked_x, float), np.asarray(clicked_y, float)
    if clicked_x.ndim != 1 or clicked_x.shape != clicked_y.shape[-1:]:
        raise ValueError(
            f"A drawing needs one y for each x, not shapes {clicked_x.shape} and {clicked_y.shape}."
        )
    order = np.argsort(clicked_x)
    knots, first, count = np.unique(clicked_x[order], return_index=True, return_counts=True)
    if len(knots) < 2 or not np.isfinite(clicked_x + clicked_y).all():
        raise ValueError("A drawing needs finite clicks at two or more different x.")
    index = np.arange(len(knots))
    height = np.add.reduceat(clicked_y[..., order], first, axis=-1) / count
    before, after = np.maximum(index - 1, 0), np.minimum(index + 1, index[-1])
    slope = (height[..., after] - height[..., before]) / (knots[after] - knots[before])
    # With the handles at thirds of the width, a segment's x is linear in its parameter.
    third = np.diff(knots) / 3
    start, end = height[..., :-1], height[..., 1:]
    controls = [start, start + third * slope[..., :-1], end - third * slope[..., 1:], end]
    curve = BPoly(np.stack(controls, -2), knots, extrapolate=False, axis=height.ndim - 1)
    return curve(np.asarray(x, float))


def drawing_distance(drawn: ArrayLike, model: ArrayLike, where: ArrayLike = True) -> np.ndarray:
    """The root mean squared distance along the last axis, over what was drawn within `where`.

    `drawn` is NaN where nothing was drawn, as `bezier` gives it. The arguments broadcast. Where
    no part of a drawing lies within `where`, its distance is NaN.

    Returns:
        One distance for each drawing, in the units of y.

    Examples:
        >>> print(ex.drawing_distance([2, 2, np.nan], model=[0, 4, 9]))
        2.0
    """
    drawn = np.asarray(drawn, float)
    squares, counted = np.broadcast_arrays(
        (drawn - np.asarray(model, float)) ** 2, np.isfinite(drawn) & np.asarray(where, bool)
    )
    with np.errstate(invalid="ignore"):
        return np.sqrt(np.sum(squares, -1, where=counted) / counted.sum(-1))
