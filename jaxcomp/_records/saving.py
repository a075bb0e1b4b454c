"""A result as a zip of npy arrays and one JSON file. docs/saved-results.md gives the format."""

import dataclasses
import io
import json
import os
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from jaxcomp._data.calendar import Calendar
from jaxcomp._data.labels import Driver, Labels
from jaxcomp._data.series import Data
from jaxcomp._grammar.parsing import parse
from jaxcomp._grammar.trees import Kernel
from jaxcomp._records import migrations
from jaxcomp._records.fits import ARRAYS, Fits, Settings
from jaxcomp._support.files import write_atomically
from jaxcomp._support.status import Status

FORMAT, VERSION = "jaxcomp-result", 3
_DAMAGE = (ValueError, KeyError, TypeError, IndexError, AttributeError, EOFError, MemoryError)
_BAD_ZIP = (zipfile.BadZipFile, zlib.error, RuntimeError, OSError)


def save(path: str | os.PathLike[str], fits: Fits) -> None:
    x, y, y_error, bounds, _ = fits.data
    arrays: dict[str, Any] = fits.arrays | {"x": x[:1] if (x == x[:1]).all() else x, "y": y}
    arrays |= {} if y_error is None else {"y_error": y_error}
    arrays |= {} if bounds is None else {"bounds": bounds}
    arrays |= {"covariates": fits.covariates} if fits.driven else {}
    arrays |= {} if fits.stored_weights is None else {"weights": fits.stored_weights}
    header = {
        "format": FORMAT,
        "version": VERSION,
        "batched": fits.batched,
        "trees": [str(tree) for tree in fits.trees],
        "settings": fits.settings.to_json(),
        "paths": fits.paths,
        "labels": dataclasses.asdict(fits.labels),
    }
    content = io.BytesIO()
    np.savez(content, **arrays)
    with zipfile.ZipFile(content, "a") as archive:
        archive.writestr("result.json", json.dumps(header, indent=1))
    write_atomically(path, content.getvalue())


def is_saved(path: Path) -> bool:
    """Whether a file is a result, of any version. Other zips, such as a workbook, are not."""
    return zipfile.is_zipfile(path) and zipfile.Path(path, "result.json").exists()


def load(path: str | os.PathLike[str]) -> Fits:
    content = Path(path).read_bytes()
    damaged = f"{path} is damaged, or is not a saved jaxcomp result. Restore it, or fit again."
    try:
        archive = zipfile.ZipFile(io.BytesIO(content))
        _require(archive.getinfo("result.json").file_size < 1000 * len(content))
        header = json.loads(archive.read("result.json"))
        _require(header["format"] == FORMAT and header["version"] >= 1)
    except _DAMAGE + _BAD_ZIP as error:
        raise ValueError(damaged) from error
    if header["version"] > VERSION:
        raise ValueError(
            f"{path} has format version {header['version']}, and this jaxcomp reads up to "
            f"{VERSION}. Upgrade jaxcomp."
        )
    try:
        trees = tuple(map(parse, header["trees"]))
    except ValueError as error:
        raise ValueError(
            f"{path} uses a kernel that is unknown here. If it is your own, call define_kernel "
            f"before loading. {error}"
        ) from None
    except _DAMAGE as error:
        raise ValueError(damaged) from error
    try:
        _require(sum(member.file_size for member in archive.infolist()) <= len(content))
        arrays = {
            name.removesuffix(".npy"): np.load(io.BytesIO(archive.read(name)), allow_pickle=False)
            for name in archive.namelist()
            if name.endswith(".npy")
        }
        return _assemble(header, trees, arrays)
    except _DAMAGE + _BAD_ZIP as error:
        raise ValueError(damaged) from error


def _assemble(
    header: dict[str, Any], trees: tuple[Kernel, ...], arrays: dict[str, np.ndarray]
) -> Fits:
    y, y_error, bounds = arrays["y"], arrays.get("y_error"), arrays.get("bounds")
    x = np.broadcast_to(arrays["x"], (*y.shape, arrays["x"].shape[2]))
    calendar = header["labels"]["calendar"] and _record(Calendar, header["labels"]["calendar"])
    drivers = [_record(Driver, driver) for driver in header["labels"].get("drivers", ())]
    labels = _record(Labels, header["labels"] | {"calendar": calendar, "drivers": drivers})
    fits = dataclasses.replace(
        Fits.stored(
            Data(x, y, y_error, bounds), trees, Settings.from_json(header["settings"]), arrays
        ),
        paths=tuple(tuple((tree, bic) for tree, bic in path) for path in header["paths"]),
        labels=labels,
        batched=bool(header["batched"]),
    )
    batch = len(y)
    if drivers:
        _require(arrays["covariates"].shape == (*y.shape, len(drivers)))
        fits = dataclasses.replace(fits, covariates=arrays["covariates"])
    _require(bounds is None or bounds.shape == (batch, 2))
    _require(all(array.dtype.kind in "fib" for array in arrays.values()))
    _require(y.ndim == 2 and (y_error is None or y_error.shape == y.shape))
    _require(all(name in arrays for name, since in ARRAYS.items() if since <= header["version"]))
    _require(np.isin(fits.tree_index, range(-1, len(trees))).all())
    _require(np.isin(fits.status, list(Status)).all() and len(fits.paths) in (0, batch))
    _require((header["batched"] or batch == 1) and (labels.ids is None or len(labels.ids) == batch))
    weights = arrays.get("weights", migrations.stored_weights(header, fits))
    _require(weights is None or weights.shape == fits.status.shape)
    return dataclasses.replace(fits, stored_weights=weights)


def _record(kind: Any, fields: dict[str, Any]) -> Any:
    """A dataclass from JSON. Fields that this version does not know are left out."""
    known = {field.name for field in dataclasses.fields(kind)} & set(fields)
    return kind(
        **{k: tuple(v) if isinstance(v, list) else v for k, v in fields.items() if k in known}
    )


def _require(condition: object) -> None:
    if not condition:
        raise ValueError("its parts do not agree")
