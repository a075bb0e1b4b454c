"""New points, brought into a result's own units and order, and joined to its data."""

import warnings

import numpy as np
from numpy.typing import ArrayLike

from jaxcomp._data.inputs import Inputs, prepare
from jaxcomp._data.labels import Labels
from jaxcomp._data.series import Data
from jaxcomp._data.validation import check_data


def extend(
    old: Data, labels: Labels, x: Inputs, y: ArrayLike | None, y_error: ArrayLike | None
) -> Data:
    if y is not None and not hasattr(y, "iloc"):
        x, y = x if np.ndim(x) else [x], np.atleast_1d(y)
    if len(labels.x) > 1 and hasattr(x, "columns"):
        x = labels.to_numbers(x)
    new, _, given = prepare(x, y, y_error, labels.log)
    if given.calendar:  # Inferred from the new dates alone, so not the result's own.
        points = labels.to_numbers(given.calendar.to_dates(new.x.ravel()))
        new = new._replace(x=points.reshape(new.x.shape))
    if labels.ids and (given.ids or given.y in labels.ids):
        new = _in_order(new, given.ids or (given.y,), labels.ids)
    if len(new.y) != len(old.y) or new.x.shape[-1] != old.x.shape[-1]:
        raise ValueError(
            f"The result has {len(old.y)} series and {old.x.shape[-1]} input columns, but the new "
            f"points have {len(new.y)} and {new.x.shape[-1]}. Give y as (series, points), with NaN "
            "where a series has nothing new."
        )
    if (old.y_error is None) != (new.y_error is None):
        raise ValueError("Give y_error for the new points if, and only if, the old ones had it.")
    new = _without_repeats(new, old)
    joined = [
        None if a is None else np.concatenate([a, b], 1) for a, b in zip(old, new, strict=True)
    ]
    return check_data(*joined)[0]


def _in_order(new: Data, ids: tuple[str, ...], wanted: tuple[str, ...]) -> Data:
    """The new series in the result's order; one that is absent gets only missing points."""
    if ids == wanted:
        return new
    if unknown := set(ids) - set(wanted):
        raise ValueError(f"The result has no series {min(unknown)!r}. Fit that one apart.")
    place = {name: i for i, name in enumerate(ids)}
    rows = np.array([place.get(name, -1) for name in wanted])
    new = new.rows(rows)
    return new._replace(y=np.where(rows[:, None] < 0, np.nan, new.y))


def _without_repeats(new: Data, old: Data) -> Data:
    """A file that has grown still holds its old rows, which must not count twice."""
    known, measured = np.zeros((2, *new.y.shape), bool)
    for row in range(len(new.y)):
        had, given = set(_points(old, row)), _points(new, row)
        places = {point[:-1] for point in had if point[-1] != "nan"}
        known[row] = [point in had for point in given]
        measured[row] = [point[:-1] in places for point in given]
    if count := int((known & ~np.isnan(new.y)).sum()):
        warnings.warn(f"{count:,} of these points are in the result already.", stacklevel=4)
    if count := int((measured & ~known & ~np.isnan(new.y)).sum()):
        warnings.warn(
            f"{count:,} of these points give another value at an x that the result has. Both are "
            "kept, as repeated measurements. If they are corrections, fit the data afresh.",
            stacklevel=4,
        )
    kept = ~known.all(0)
    errors = None if new.y_error is None else new.y_error[:, kept]
    return Data(new.x[:, kept], np.where(known, np.nan, new.y)[:, kept], errors)


def _points(data: Data, row: int) -> list[tuple[str, ...]]:
    """Each point's x and y, to the digits that survive a trip through a file."""
    points = np.column_stack([data.x[row], data.y[row]]).tolist()
    return [tuple(f"{value:.14g}" for value in point) for point in points]
