"""Checks of the arguments that host-level calls take, and the limits on their size."""

import datetime
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxcomp._data.labels import Labels
from jaxcomp._data.series import Data
from jaxcomp._support.options import option

MAX_POINTS = 200_000
MAX_SERIES = 10_000_000
MAX_VALUES = 1_500_000_000  # The series of a batch times the points of the longest.
MAX_COLUMNS = 32
MAX_MAGNITUDE = 1e100  # Variances are in units of y² or (y/x)², which must fit a float64.
_STRAY_DATES = 3


def numbers(name: str, values: Any, allow_nan: bool = False) -> np.ndarray:
    """An array of float64, in which every value is finite or, if allowed, missing."""
    try:
        array = _floats(values)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of real numbers ({error}).") from error
    if not allow_nan:
        _refuse(name, array, ~np.isfinite(array), "Remove that point, or give it a number.")
    if array.size and _peak(array, None) > MAX_MAGNITUDE:
        _refuse(name, array, np.isinf(array), "Use NaN for a missing point.")
        remedy = f"The limit is {MAX_MAGNITUDE:g}: rescale {name}, or use NaN for a missing point."
        _refuse(name, array, np.abs(array) > MAX_MAGNITUDE, remedy)
    return array


def check_data(
    x: Any, y: Any, y_error: Any = None, *, ids: Sequence[str] | None = None
) -> tuple[Data, bool]:
    """The data as a batch, and whether they were given as one."""
    _check_size(getattr(y, "shape", ()))
    if len(set(lengths := _lengths(y))) > 1:
        _check_size((len(y), max(lengths)))
        x, y = _padded("x", x, lengths), _padded("y", y, lengths)
        y_error = _padded("y_error", y_error, lengths) if _lengths(y_error) else y_error
    values, points = numbers("y", y, allow_nan=True), numbers("x", x, allow_nan=True)
    column = values.shape[1:] == (1,) and ids is None
    if column and points.ndim in (1, 2) and len(values) == len(points) > 1:
        values = values[:, 0]  # A column is one series, not many series of one point.
    if values.ndim not in (1, 2) or not values.size:
        raise ValueError(f"y must be (n,) or (batch, n), and not empty; got {values.shape}.")
    _check_size(values.shape)
    batched, given = values.ndim == 2, points
    values = np.atleast_2d(values)
    batch, n = values.shape
    if points.shape == (n,) or (batched and points.shape == (batch, n)):
        points = points[..., None]
    if points.shape[:-1] not in ((n,), (batch, n)) or not points.size:
        raise ValueError(
            f"x of shape {given.shape} does not match y of shape {np.shape(y)}. Give x as (n,) or "
            "(n, columns), or for a batch also as (batch, n) or (batch, n, columns)."
        )
    if points.shape[-1] > MAX_COLUMNS:
        raise ValueError(
            f"x has {points.shape[-1]} columns; the limit is {MAX_COLUMNS}. Use fewer."
        )
    if points.ndim == 2:
        numbers("x", given)
    else:
        # A batch's padding has no y, and needs no x.
        lost = np.isnan(points) & ~np.isnan(values)[..., None]
        _refuse("x", given, lost.reshape(given.shape), "Give it a number, or make its y NaN too.")
    values = values.copy()
    for name, peaks in ("x", _peak(points, -2)), ("y", _peak(values, -1)):
        if len(rows := np.nonzero((peaks > 0) & (peaks < 1 / MAX_MAGNITUDE))[0]):
            row = repr(ids[rows[0]]) if ids else rows[0]
            which = (
                f"Series {row}" if batched and (name == "y" or points.ndim > 2) else "The series"
            )
            text = f"{which} has every {name} below {1 / MAX_MAGNITUDE:g}. Rescale it."
            if name == "x" or len(rows) == batch:
                raise ValueError(text)
            warnings.warn(
                f"{text} Such series ({len(rows):,}) are left out, and fail.", stacklevel=4
            )
            values[rows] = np.nan
    if not batched and np.isnan(values).all():
        raise ValueError("Every y is missing. A fit needs at least 1 point.")
    errors = None if y_error is None else _check_errors(y_error, values)
    points = np.broadcast_to(points.copy(), (batch, n, points.shape[-1]))
    return Data(points, values, errors), batched


def check_bounds(data: Data, bounds: Any, labels: Labels) -> Data:
    """With bounds (2,) or (batch, 2), of which either end may be None."""
    if bounds is None:
        return data
    try:
        ends = np.broadcast_to(np.array(bounds, float, ndmin=1), (len(data.y), 2))
    except (TypeError, ValueError):
        ends = None
    if ends is None or np.shape(bounds)[-1:] != (2,) or (ends[:, 0] >= ends[:, 1]).any():
        raise ValueError(f"bounds is (low, high), of which either may be None; got {bounds!r}.")
    y = np.exp(data.y) if labels.log else data.y
    slack = 1e-12 * abs(y) * labels.log  # For the way through a logarithm and back.
    if (beyond := (y + slack < ends[:, :1]) | (y - slack > ends[:, 1:])).any():
        row, i = np.argwhere(beyond)[0]
        raise ValueError(
            f"{labels.ids[row] if labels.ids else labels.y} is {y[row, i]:g} at "
            f"{labels.place(data.x[row, i, 0])}, which is beyond its bounds. Correct it, or fit "
            f"with wider {option('bounds')}"
        )
    return data._replace(bounds=np.where(np.isinf(ends), np.nan, ends))


def check_new_points(x_new: ArrayLike, data: Data, batched: bool) -> np.ndarray:
    """Points to predict at, as (batch, m, columns)."""
    points = np.atleast_1d(numbers("x_new", x_new))
    batch, columns = len(data.y), data.x.shape[-1]
    if columns == 1 and (points.ndim == 1 or (batched and points.shape[:-1] == (batch,))):
        points = points[..., None]
    points = np.atleast_2d(points)
    if points.shape[-1] != columns or points.shape[:-2] not in ((), (batch,)):
        one = "(m,)" if columns == 1 else f"(m, {columns})"
        each = f", or with a first axis of {batch} to give each series its own" if batched else ""
        raise ValueError(f"Give x_new as {one}{each}; got {np.shape(x_new)}.")
    return np.broadcast_to(points, (batch, *points.shape[-2:]))


def find_stray(x: np.ndarray, dated: bool) -> tuple[int, int] | None:
    """A place in x (series, n) that is three times as far from the rest as they span.

    A few far numbers may be there by design. Dates are not, so there up to three count, which
    would otherwise hide each other.
    """
    ordered, n = np.sort(x, -1), np.sum(~np.isnan(x), -1)

    def at(places: np.ndarray) -> np.ndarray:
        return np.take_along_axis(ordered, np.clip(places, 0, x.shape[1] - 1)[:, None], 1)[:, 0]

    for count in range(1, 1 + (_STRAY_DATES if dated else 1)):
        for below in range(count + 1):
            first, last = np.full(len(x), below), n - 1 - (count - below)
            span = at(last) - at(first)
            alone = (n >= 11 * count) & (span > 0)
            alone &= (below == 0) | (at(first) - at(first - 1) > 3 * span)
            alone &= (below == count) | (at(last + 1) - at(last) > 3 * span)
            if len(rows := np.flatnonzero(alone)):
                return int(rows[0]), int((np.nanargmin if below else np.nanargmax)(x[rows[0]]))
    return None


def _floats(values: Any) -> np.ndarray:
    """Masked values become NaN, and durations seconds."""
    if hasattr(values, "iloc"):
        kinds = {dtype.kind for dtype in np.ravel([values.dtypes])}
        if kinds <= set("biuf"):
            return values.to_numpy(float, na_value=np.nan)
        if values.ndim == 2:
            return np.column_stack([_floats(column) for _, column in values.items()])
        values = values.to_numpy(na_value=np.nan) if kinds == {"O"} else values
    elif isinstance(values, list | tuple) and any(map(np.ma.isMaskedArray, values)):
        values = [_floats(row) for row in values]
    array = np.asarray(values)
    if array.dtype == object:
        types = set(map(type, array.flat))
        if any(issubclass(kind, datetime.timedelta) for kind in types):
            array = array.astype("timedelta64[us]")
        elif types & {np.datetime64, np.timedelta64, np.complex64, np.complex128}:
            raise TypeError("it holds dates or complex numbers")
    if array.dtype.kind in "cM":
        raise TypeError("it is complex" if array.dtype.kind == "c" else "it holds dates")
    array = (
        array / np.timedelta64(1, "s")
        if array.dtype.kind == "m"
        else array.astype(float, copy=False)
    )
    return np.where(values.mask, np.nan, array) if np.ma.isMaskedArray(values) else array


def _peak(array: np.ndarray, axis: int | None) -> np.ndarray:
    """The largest magnitude that is not missing, found without copying the array."""
    return np.fmax(-np.fmin.reduce(array, axis), np.fmax.reduce(array, axis))


def _lengths(values: Any) -> list[int]:
    """The length of each series, if `values` is a list of series."""
    listed = isinstance(values, list | tuple) and all(hasattr(v, "__len__") for v in values)
    return [len(v) for v in values] if listed and values and np.ndim(values[0]) else []


def _padded(name: str, series: Any, lengths: list[int]) -> np.ndarray:
    given = _lengths(series)
    if len(given) != len(lengths):
        raise ValueError(
            f"y is a list of {len(lengths)} series of different lengths, so {name} must be a list "
            "of as many. Or pad the series to one length, with NaN in y."
        )
    rows = [numbers(f"{name}[{i}]", row, allow_nan=True) for i, row in enumerate(series)]
    table = np.full((len(rows), max(lengths), *rows[0].shape[1:]), np.nan)
    for i, (row, n) in enumerate(zip(rows, lengths, strict=True)):
        if row.shape != (shape := (n, *table.shape[2:])):
            raise ValueError(f"{name}[{i}] has shape {row.shape}, but its series needs {shape}.")
        table[i, :n] = row
    return table


def _check_size(shape: tuple[int, ...]) -> None:
    if len(shape) == 2 and shape[0] > MAX_SERIES:
        need = shape[0] * (16 * shape[1] + 3500) / 2**30
        raise ValueError(
            f"{shape[0]:,} series are past the limit of {MAX_SERIES:,}: their data and results "
            f"would need about {need:,.0f} GiB. Split the batch."
        )
    if shape and shape[-1] > MAX_POINTS:
        raise ValueError(
            f"A series of {shape[-1]:,} points is past the limit of {MAX_POINTS:,}. "
            "Average or thin the points."
        )
    if len(shape) == 2 and shape[0] * shape[1] > MAX_VALUES:
        raise ValueError(
            f"{shape[0]:,} series of up to {shape[1]:,} points would need about "
            f"{32 * shape[0] * shape[1] / 2**30:,.0f} GiB, since each is padded to the longest. "
            f"The limit is {MAX_VALUES:,} values. Split the batch, by length if lengths differ."
        )


def _check_errors(y_error: ArrayLike, y: np.ndarray) -> np.ndarray:
    errors = numbers("y_error", y_error, allow_nan=True)
    if len(y) == 1 and errors.shape == y.T.shape:
        errors = errors.T
    if errors.shape not in ((), y.shape[1:], y.shape):
        raise ValueError(f"y_error must be one number or have the shape of y; got {errors.shape}.")
    errors = np.broadcast_to(errors.copy(), y.shape)
    bad = ~(errors >= 0) & ~np.isnan(y)
    index = 0 if len(y) == 1 else slice(None)
    _refuse("y_error", errors[index], bad[index], "Give a standard deviation of 0 or more.")
    return errors


def _refuse(name: str, array: np.ndarray, bad: np.ndarray, remedy: str) -> None:
    if bad.any():
        place = np.unravel_index(bad.argmax(), bad.shape)
        raise ValueError(f"{name}[{', '.join(map(str, place))}] is {array[place]}. {remedy}")
