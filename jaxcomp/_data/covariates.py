"""Other columns that may drive y, as numbers: encoded, checked, and looked up by x."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxcomp._data import holidays
from jaxcomp._data.grid import spacing_of
from jaxcomp._data.labels import Driver, Labels
from jaxcomp._data.series import Data
from jaxcomp._data.validation import MAX_COLUMNS, numbers
from jaxcomp._support.phrases import listing

MAX_LEVELS = 60
_FLAGS = {"true": 1, "false": 0, "yes": 1, "no": 0, "y": 1, "n": 0, "on": 1, "off": 0}
_SHOWN = 5


class Covariates(NamedTuple):
    """The drivers' values at some x. A category is the number of its level, and NaN is unknown."""

    x: np.ndarray  # (batch, n)
    values: np.ndarray  # (batch, n, drivers)

    def rows(self, index: np.ndarray | slice) -> "Covariates":
        return Covariates(self.x[index], self.values[index])

    def then(self, later: "Covariates") -> "Covariates":
        return Covariates(*(np.concatenate(pair, 1) for pair in zip(self, later, strict=True)))


def encode(given: Any, known: Sequence[Driver] = ()) -> tuple[tuple[Driver, ...], np.ndarray]:
    """Columns as drivers and their values (..., drivers). With `known`, as those drivers."""
    columns = as_columns(given, [driver.name for driver in known if not driver.country])
    if not 0 < len(columns) <= MAX_COLUMNS:
        raise ValueError(f"Give from 1 to {MAX_COLUMNS} covariates; got {len(columns)}.")
    if len(shapes := {np.shape(column) for column in columns.values()}) > 1:
        raise ValueError(f"The covariates must have one shape; got {sorted(shapes)}.")
    absent = np.full(shapes.pop(), np.nan)
    found = [_encode(d.name, columns.get(d.name, absent), d) for d in known] or [
        _encode(name, column, None) for name, column in columns.items()
    ]
    drivers, values = zip(*found, strict=True)
    return drivers, np.stack(values, -1)


def attach(
    data: Data, labels: Labels, values: np.ndarray | None, country: str | None
) -> tuple[Labels, np.ndarray | None]:
    """The labels with all the drivers, and their values (batch, n, drivers) for these data."""
    if values is None and country is None:
        return labels, None
    if data.x.shape[-1] > 1:
        raise ValueError("With covariates, x is one column. Give the others as covariates too.")
    values = np.empty((*data.y.shape, 0)) if values is None else values
    if values.shape[:-1] not in (data.y.shape, data.y.shape[1:]):
        raise ValueError(
            f"Each covariate needs a value for each of the {data.y.shape[1]:,} points; got shape "
            f"{values.shape[:-1]}. For future values, continue x and give NaN as y."
        )
    x, values = data.x[..., 0], np.broadcast_to(values, (*data.y.shape, values.shape[-1]))
    if country is not None:
        added = holidays.drivers_of(country, data, labels)
        labels = dataclasses.replace(labels, drivers=(*labels.drivers, *added))
        values = np.dstack([values, *(holidays.count(driver, labels, x) for driver in added)])
    gaps = np.isnan(values) & ~np.isnan(data.y)[..., None]
    refuse_gaps(labels, x, gaps, "Fill it in, or leave y empty too.")
    return labels, values


def look_up(table: Covariates, labels: Labels, x: np.ndarray) -> np.ndarray:
    """The values (batch, m, drivers) at x (batch, m): the last that the table has, else NaN."""
    found = np.full((*x.shape, len(labels.drivers)), np.nan)
    in_order = table.x[:, table.x.shape[1] - x.shape[1] :]
    for row, column in np.ndindex(len(x), len(labels.drivers)):
        values = table.values[row, :, column]
        known = np.flatnonzero(~np.isnan(values + table.x[row]))
        if len(known := known[np.argsort(table.x[row, known], kind="stable")]):
            places = table.x[row, known]
            near = 1e-3 * spacing_of(places)
            last = np.searchsorted(places, x[row] + near) - 1
            there = abs(places[last] - x[row]) <= near
            found[row, :, column] = np.where(there, values[known[last]], np.nan)
        if np.array_equal(in_order[row], x[row]):  # Where an x repeats, each keeps its own value.
            own = values[len(values) - x.shape[1] :]
            found[row, :, column] = np.where(np.isnan(own), found[row, :, column], own)
    for column, driver in enumerate(labels.drivers):
        if driver.country:
            found[..., column] = holidays.count(driver, labels, x)
    return found


def refuse_gaps(labels: Labels, x: np.ndarray, gaps: np.ndarray, remedy: str) -> None:
    """Name the columns and the dates of any `gaps` (batch, n, drivers)."""
    if not gaps.any():
        return
    row = int(gaps.any((1, 2)).argmax())
    places = list(map(labels.place, np.unique(x[row, gaps[row].any(1)])))
    names = [repr(d.name) for d, gap in zip(labels.drivers, gaps[row].any(0), strict=True) if gap]
    if len(places) > _SHOWN:
        places = [f"{len(places):,} points from {places[0]} to {places[-1]}"]
    series = f" in series {labels.ids[row] if labels.ids else row!r}" * (len(x) > 1)
    verb = "has" if len(names) == 1 else "have"
    raise ValueError(f"{listing(names)} {verb} no value at {listing(places)}{series}. {remedy}")


def as_columns(given: Any, names: Sequence[str] = ()) -> dict[str, Any]:
    """By name. The columns of a bare array take `names`, or else z1, z2 and so on."""
    if hasattr(given, "columns") or isinstance(given, Mapping):
        return {str(name): column for name, column in given.items()}
    if getattr(given, "name", None) is not None:
        return {str(given.name): given}
    array = np.asarray(given)
    if not array.ndim:
        raise ValueError(f"Give the covariates as a table, a dict or an array; got {given!r}.")
    columns = [array] if array.ndim == 1 else list(np.moveaxis(array, -1, 0))
    if names and len(names) != len(columns):
        raise ValueError(f"The result has the covariates {listing(names)}. Give a column for each.")
    return dict(zip(names or (f"z{i + 1}" for i in range(len(columns))), columns, strict=True))


def _encode(name: str, column: Any, known: Driver | None) -> tuple[Driver, np.ndarray]:
    import pandas as pd

    cells = pd.Series(column if np.ndim(column) == 1 else np.ravel(column)).infer_objects()
    if cells.dtype.kind == "M":
        raise ValueError(f"The covariate {name!r} holds dates. Give those as x.")
    if cells.dtype.kind in "biufm" and not (known and known.levels):
        values = numbers(name, cells, allow_nan=True)
        return known or Driver(name), values.reshape(np.shape(column))
    text = cells.astype(object).map(_as_level, na_action="ignore").astype(object)
    text = text.where(text != "")
    levels = known.levels if known else tuple(text.value_counts().index)
    if not levels or (not known and all(level.casefold() in _FLAGS for level in levels)):
        levels, codes = (), text.map(lambda t: _FLAGS.get(t.casefold()), na_action="ignore")
    else:
        codes = text.map({level: i for i, level in enumerate(levels)})
    if len(levels) > MAX_LEVELS:
        raise ValueError(
            f"The covariate {name!r} is text with {len(levels):,} different values, such as "
            f"{levels[-1]!r}. Group them into at most {MAX_LEVELS}, or give numbers."
        )
    if len(strange := text[text.notna() & codes.isna()]):
        usual = f"one of {listing([*map(repr, levels)])}" if levels else "a number"
        raise ValueError(f"The covariate {name!r} is {strange.iloc[0]!r}. Make it {usual}.")
    values = codes.to_numpy(float, na_value=np.nan).reshape(np.shape(column))
    return known or Driver(name, levels), values


def _as_level(cell: Any) -> str:
    return f"{cell:.15g}" if isinstance(cell, float) else str(cell).strip()
