"""The drivers' values at new points: given, looked up, and added by an update."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from jaxcomp._data.covariates import Covariates, as_columns, attach, encode, look_up, refuse_gaps
from jaxcomp._data.inputs import gather, prepare
from jaxcomp._data.labels import Dataset, is_dates
from jaxcomp._data.series import Data
from jaxcomp._records.fits import Fits, Settings
from jaxcomp._support.phrases import listing


def unfitted(given: Dataset) -> Fits:
    """A record of the data and their drivers, to check a request against before any search."""
    data, _, labels = prepare(given, None)
    labels, values = attach(data, labels, given.covariates, None)
    blank = Fits.blank(data, [], 1, Settings())
    return blank if values is None else replace(blank, labels=labels, covariates=values)


def given(fits: Fits, x: np.ndarray, covariates: Any) -> Fits:
    """With the drivers' values at x (batch, m, 1): by date if they have dates, else in order."""
    if covariates is None:
        return fits
    if not fits.driven:
        raise ValueError("This result was fitted without covariates. Leave them out, or fit again.")
    names = [driver.name for driver in fits.labels.drivers]
    others = [name for name in as_columns(covariates, _columns(fits)) if name not in names]
    # A table may have columns to spare, but a name that matches nothing is a slip.
    if others and (isinstance(covariates, Mapping) or len(others) == len(as_columns(covariates))):
        raise ValueError(f"There is no covariate {others[0]!r}. Give any of {listing(names)}.")
    if isinstance(covariates, Mapping):
        covariates = {k: v if np.ndim(v) else [v] * x.shape[1] for k, v in covariates.items()}
    places, values = x[..., 0], encode(covariates, fits.labels.drivers)[1]
    index = covariates.index if hasattr(covariates, "iloc") else None
    if index is not None and fits.labels.calendar and is_dates(index):
        places = np.broadcast_to(fits.labels.to_numbers(index), (len(fits), len(index)))
    if values.shape[:-1] not in (places.shape, places.shape[1:]):
        raise ValueError(
            f"Each covariate needs a value for each of the {places.shape[1]:,} points; got shape "
            f"{values.shape[:-1]}."
        )
    values = np.broadcast_to(values, (*places.shape, values.shape[-1]))
    return replace(fits, ahead=Covariates(places, values))


def _columns(fits: Fits) -> list[str]:
    """The drivers that the user gives."""
    return [driver.name for driver in fits.labels.drivers if not driver.country]


def values_at(fits: Fits, x: np.ndarray) -> np.ndarray:
    """The drivers' values (batch, m, drivers) at x (batch, m, 1), with NaN where there are none."""
    table = Covariates(fits.data.x[..., 0], fits.covariates)
    return look_up(table.then(fits.ahead) if fits.ahead else table, fits.labels, x[..., 0])


def required_at(fits: Fits, x: np.ndarray) -> np.ndarray:
    """The same values, or an error that names those that are missing."""
    values = values_at(fits, x)
    remedy = f"Add rows with their values and no {fits.labels.y}, or in Python pass covariates=."
    refuse_gaps(fits.labels, x[..., 0], np.isnan(values) & (fits.n > 0)[:, None, None], remedy)
    return values


def columns_at(fits: Fits, x: np.ndarray) -> np.ndarray:
    """The basis columns (batch, m, p) there, of which there may be none."""
    basis = fits.basis_at(x, required_at(fits, x) if fits.driven else x)
    return x[..., :0] if basis is None else basis


def as_dataset(fits: Fits, x: Any, y: Any, y_error: Any, covariates: Any) -> Dataset:
    """The arguments of an update. A DataFrame's columns are matched by name."""
    names, columns = _columns(fits), getattr(x, "columns", ())
    if covariates is not None and not fits.driven:
        raise ValueError("This result was fitted without covariates. Leave them out.")
    if y is None and covariates is None and fits.driven and len(columns) and {*names} <= {*columns}:
        covariates, y = names, fits.labels.y if fits.labels.y in columns else None
    elif y is not None and not isinstance(y, str) and not hasattr(y, "iloc"):
        x, y = x if np.ndim(x) else [x], np.atleast_1d(y)
    if fits.columns > 1 and len(columns):
        x = fits.labels.to_numbers(x)
    if covariates is not None and covariates is not names and not hasattr(covariates, "iloc"):
        covariates = {k: np.atleast_1d(v) for k, v in as_columns(covariates, names).items()}
    return gather(x, y, y_error, covariates)


def grown(fits: Fits, data: Data, new: Dataset) -> np.ndarray:
    """The drivers' values for the data of an update, which `new` has added to."""
    drivers, table = fits.labels.drivers, Covariates(fits.data.x[..., 0], fits.covariates)
    if new.covariates is not None:
        x = prepare(new, None)[0].x[..., 0]
        x = np.broadcast_to(fits.labels.places(new), x.shape) if new.labels.calendar else x
        values = np.broadcast_to(encode(_decoded(new), drivers)[1], (*x.shape, len(drivers)))
        ids, rows = fits.labels.ids or (), np.arange(len(x))
        place = {name: i for i, name in enumerate(new.labels.ids or (new.labels.y,))}
        rows = np.array([place.get(name, -1) for name in ids]) if place.keys() & set(ids) else rows
        values = np.where(rows[:, None, None] < 0, np.nan, values[rows])
        table = table.then(Covariates(x[rows], values))
    added = look_up(table, fits.labels, data.x[:, fits.covariates.shape[1] :, 0])
    values = np.concatenate([fits.covariates, added], 1)
    # Rows with no y are plans for the future, which the new rows may have changed.
    latest = look_up(table, fits.labels, data.x[..., 0])
    values = np.where(np.isnan(data.y)[..., None], latest, values)
    gaps = np.isnan(values) & ~np.isnan(data.y)[..., None]
    refuse_gaps(fits.labels, data.x[..., 0], gaps, "Give the covariates with the new points.")
    return values


def _decoded(new: Dataset) -> dict[str, np.ndarray]:
    """Its covariates with their own levels' names, which the result may number otherwise."""
    found = {}
    for driver, values in zip(new.labels.drivers, np.moveaxis(new.covariates, -1, 0), strict=True):
        names, codes = np.array([*driver.levels, None]), np.nan_to_num(values, nan=-1)
        found[driver.name] = names[codes.astype(int)] if driver.levels else values
    return found
