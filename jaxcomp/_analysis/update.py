"""New points, brought into a result's own units and order, and joined to its data."""

import dataclasses
import warnings

import numpy as np

from jaxcomp._data.calendar import Calendar
from jaxcomp._data.inputs import prepare
from jaxcomp._data.labels import Dataset, Labels
from jaxcomp._data.series import Data
from jaxcomp._data.validation import check_bounds, check_data


def extend(old: Data, labels: Labels, given: Dataset) -> tuple[Data, Labels]:
    new, _, own = prepare(given, None, log=labels.log)
    _check_name(own, labels)
    if own.calendar:  # Inferred from the new dates alone, so not the result's own.
        labels = dataclasses.replace(labels, calendar=_keeping_time(labels, old, given))
        new = new._replace(x=np.broadcast_to(labels.places(given), new.y.shape)[..., None])
    if labels.ids and (own.ids or own.y in labels.ids):
        new = _in_order(new, own.ids or (own.y,), labels.ids)
    if len(new.y) != len(old.y) or new.x.shape[-1] != old.x.shape[-1]:
        raise ValueError(
            f"The result has {len(old.y)} series and {old.x.shape[-1]} input columns, but the new "
            f"points have {len(new.y)} and {new.x.shape[-1]}. Give y as (series, points), with NaN "
            "where a series has nothing new."
        )
    if (old.y_error is None) != (new.y_error is None):
        raise ValueError("Give y_error for the new points if, and only if, the old ones had it.")
    parts = zip(*(own[:3] for own in _reconciled(old, new)), strict=True)
    data = check_data(*(None if a is None else np.concatenate([a, b], 1) for a, b in parts))[0]
    return check_bounds(data, old.bounds, labels), labels


def _check_name(new: Labels, old: Labels) -> None:
    """A series of a batch is called "sales (north)", and may go on under either name."""
    name, known = new.y.casefold(), old.y.casefold()
    unnamed = any(own == "y" or own.startswith("column ") for own in (name, known))
    names = {known, *known.removesuffix(")").split(" (", 1)}
    if not unnamed and name not in names and new.y not in (old.ids or ()):
        raise ValueError(
            f"The result is of {old.y!r}, and the new points are of {new.y!r}. If that is the "
            f"same quantity, rename the column to {old.y!r}."
        )


def _keeping_time(labels: Labels, old: Data, given: Dataset) -> Calendar | None:
    """Only the first change of the clocks shows that a series keeps to local time."""
    calendar = labels.calendar
    if not (calendar and calendar.zone and calendar.elapsed and calendar.unit == "hour"):
        return calendar
    x = np.unique(old.x[~np.isnan(old.y)])
    origin = calendar.to_dates([0.0]).tz_localize(None)[0].isoformat()
    local = dataclasses.replace(calendar, local=True, origin=origin)

    def at_the_usual_hours(own: Calendar) -> bool:
        places = dataclasses.replace(labels, calendar=own).places(given)
        return bool(np.isin(places.round(4) % 24, x.round(4) % 24).all())

    same = np.allclose(local.to_numbers(calendar.to_dates(x)), x, rtol=0, atol=1e-6)
    return (
        local
        if same and at_the_usual_hours(local) and not at_the_usual_hours(calendar)
        else calendar
    )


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


def _reconciled(old: Data, new: Data) -> tuple[Data, Data]:
    """A grown file's old rows do not count twice. Another value corrects one, unless x repeats."""
    known, corrected = np.zeros(new.y.shape, bool), np.zeros(old.y.shape, bool)
    for row in range(len(new.y)):
        had, given = _points(old, row), _points(new, row)
        before, now = ({p[:-1]: p[-1] for p in own if p[-1] != "nan"} for own in (had, given))
        known[row] = [*map(set(had).__contains__, given)]
        if len(before) + len(now) == np.sum(~np.isnan(old.y[row])) + np.sum(~np.isnan(new.y[row])):
            corrected[row] = [p[-1] not in ("nan", now.get(p[:-1], p[-1])) for p in had]
    if count := int((known & ~np.isnan(new.y)).sum()):
        warnings.warn(f"{count:,} of these points are in the result already.", stacklevel=4)
    if count := int(corrected.sum()):
        warnings.warn(f"{count:,} of these points replace the value at their x.", stacklevel=4)
    kept = ~known.all(0)
    errors = None if new.y_error is None else new.y_error[:, kept]
    return old.without(corrected), Data(new.x[:, kept], new.without(known).y[:, kept], errors)


def _points(data: Data, row: int) -> list[tuple[str, ...]]:
    """Each point's x and y, to the digits that survive a trip through a file."""
    points = np.column_stack([data.x[row], data.y[row]]).tolist()
    return [tuple(f"{value:.14g}" for value in point) for point in points]
