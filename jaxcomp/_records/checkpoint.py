"""A folder of finished chunks, from which a killed job resumes."""

import dataclasses
import hashlib
import io
import json
import os
import warnings
import zipfile
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np

from jaxcomp._data.series import Data
from jaxcomp._grammar.parsing import parse
from jaxcomp._grammar.trees import Kernel
from jaxcomp._records import migrations
from jaxcomp._records.fits import Fits, Settings, Share
from jaxcomp._support.files import write_atomically
from jaxcomp._support.numerics import slices
from jaxcomp._support.status import Status

FORMAT = 3


class Checkpoint:
    def __init__(
        self,
        folder: str | os.PathLike[str],
        data: Data,
        trees: Sequence[Kernel],
        settings: Settings,
        optimizer: str = "",
        calendar: Collection[str] = (),
    ) -> None:
        """The `calendar` is those of the kernels that are known cycles because x holds dates."""
        self.folder, self.data, self.settings = Path(folder), data, settings
        self.folder.mkdir(parents=True, exist_ok=True)
        job = describe(data, trees, settings) | {"optimizer": optimizer}
        manifest = self.folder / "job.json"
        if not manifest.exists():
            write_atomically(manifest, json.dumps({"format": FORMAT, "job": job}).encode())
        try:
            stored = json.loads(manifest.read_bytes())
            version, earlier = stored["format"], stored["job"]
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(f"{manifest} is not a jaxcomp job. Use an empty folder.") from error
        if version > FORMAT:
            raise ValueError(f"{self.folder} was written by a newer jaxcomp. Upgrade to resume it.")
        self.job, self.sealed = json.dumps(earlier, sort_keys=True), version > 1
        self.trees, self.failed = tuple(trees), False
        earlier = json.loads(json.dumps(migrations.job_of(earlier, version, job, calendar)))
        # Where forecasts stop has no bearing on the fits.
        if changed := [k for k, v in earlier.items() if job.get(k) != v and k != "nonnegative"]:
            # These two have defaults that differ between releases.
            named = [key for key in ("criterion", "candidates") if key in changed]
            hint = "".join(f" Its {key} was {earlier[key]!r}." for key in named)
            raise ValueError(
                f"{self.folder} holds a job with other {' and '.join(changed)}. Repeat that job's "
                f"arguments to resume it, or use another folder.{hint}"
            )

    def read(self) -> list[Share]:
        found = []
        for path in sorted(self.folder.glob("chunk-*.npz")):
            try:
                found.append(self._verified(path.read_bytes()))
            except Exception:  # Damage can show as any error of zipfile, zlib, NumPy or JSON.
                warnings.warn(
                    f"{path} is damaged, or is another job's; its series are fitted again.",
                    stacklevel=2,
                )
        return found

    def write(self, part: Share) -> None:
        """A failure only warns, since the fits are still in memory."""
        try:
            write_atomically(self.folder / f"chunk-{part[0][0]:08d}.npz", to_bytes(part, self.job))
        except (OSError, ValueError) as error:
            if not self.failed:
                warnings.warn(
                    f"A chunk could not be saved in {self.folder} ({error}). The job goes on, but "
                    "a resume would fit such chunks again.",
                    stacklevel=2,
                )
            self.failed = True

    def _verified(self, content: bytes) -> Share:
        arrays = dict(np.load(io.BytesIO(content)))
        if "seal" in arrays or self.sealed:
            sound = str(arrays.pop("seal")) == _seal(self.job, arrays)
        else:
            intact = zipfile.ZipFile(io.BytesIO(content)).testzip() is None
            sound = intact and self._is_plausible(*from_bytes(content, self.data, self.settings))
        if not sound:
            raise ValueError("its contents are not this job's")
        return from_bytes(content, self.data, self.settings)

    def _is_plausible(self, rows: np.ndarray, fits: Fits) -> bool:
        """Chunks of format 1 have no seal, so they are judged by what they hold."""
        y = fits.data.y
        return bool(
            rows.min() >= 0
            and np.isin(fits.tree_index, range(-1, len(fits.trees))).all()
            and np.isin(fits.status, list(Status)).all()
            and (self.settings.method != "search" or fits.trees == self.trees)
            and np.all(
                abs(fits.mean - np.nanmean(y, 1) * self.settings.center)
                <= 1e-9 * np.nanmax(abs(y), 1)
            )
        )


def to_bytes(part: Share, job: str = "") -> bytes:
    """A chunk's fits without its data, for a file or for another host."""
    rows, fits = part
    text = json.dumps([[str(tree) for tree in fits.trees], fits.paths])
    arrays = {"text": np.array(text), "rows": rows} | fits.arrays
    np.savez(buffer := io.BytesIO(), seal=_seal(job, arrays), **arrays)  # type: ignore[arg-type]
    return buffer.getvalue()


def _seal(job: str, arrays: Mapping[str, np.ndarray]) -> str:
    """Ties a chunk's contents to its job."""
    digest = hashlib.sha256(job.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode() + array.tobytes())
    return digest.hexdigest()


def from_bytes(content: bytes, data: Data, settings: Settings) -> Share:
    arrays = np.load(io.BytesIO(content))
    trees, paths = json.loads(str(arrays["text"]))
    fits = Fits.stored(data.rows(arrays["rows"]), list(map(parse, trees)), settings, arrays)
    steps = tuple(tuple(map(tuple, path)) for path in paths)
    return arrays["rows"], dataclasses.replace(fits, paths=steps)


def describe(data: Data, trees: Sequence[Kernel], settings: Settings) -> dict[str, object]:
    """What makes two jobs the same, as it reads back from JSON."""
    job = {"data": _digest(data), "candidates": [str(tree) for tree in trees]}
    return json.loads(json.dumps(job | settings.to_json()))


def _digest(data: Data) -> str:
    digest = hashlib.sha256(str(data.x.shape).encode())
    for array in (a for a in data if a is not None):
        for rows in slices(len(array), 4096):
            digest.update(np.where(np.isnan(array[rows]), np.nan, array[rows]).tobytes())
    return digest.hexdigest()
