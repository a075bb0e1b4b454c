"""A folder of finished chunks, from which a killed job resumes."""

import dataclasses
import hashlib
import io
import json
import os
import warnings
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from jaxcomp._data.series import Data
from jaxcomp._grammar.parsing import parse
from jaxcomp._grammar.trees import Kernel
from jaxcomp._records.fits import Fits, Settings, Share
from jaxcomp._support.files import write_atomically
from jaxcomp._support.numerics import slices

FORMAT = 2


class Checkpoint:
    def __init__(
        self,
        folder: str | os.PathLike[str],
        data: Data,
        trees: Sequence[Kernel],
        settings: Settings,
    ) -> None:
        self.folder, self.data, self.settings = Path(folder), data, settings
        self.folder.mkdir(parents=True, exist_ok=True)
        job = describe(data, trees, settings)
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
        earlier = json.loads(json.dumps(earlier | Settings.from_json(earlier).to_json()))
        # Where forecasts stop has no bearing on the fits.
        if changed := [k for k, v in earlier.items() if job.get(k) != v and k != "nonnegative"]:
            raise ValueError(
                f"{self.folder} holds a job with other {' and '.join(changed)}. Repeat that job's "
                "arguments to resume it, or use another folder."
            )

    def read(self) -> list[Share]:
        found = []
        for path in sorted(self.folder.glob("chunk-*.npz")):
            try:
                found.append(from_bytes(path.read_bytes(), self.data, self.settings))
            except (ValueError, KeyError, EOFError, zipfile.BadZipFile):
                warnings.warn(f"{path} is damaged; its series are fitted again.", stacklevel=2)
        return found

    def write(self, part: Share) -> None:
        write_atomically(self.folder / f"chunk-{part[0][0]:08d}.npz", to_bytes(part))


def to_bytes(part: Share) -> bytes:
    """A chunk's fits without its data, for a file or for another host."""
    rows, fits = part
    text = json.dumps([[str(tree) for tree in fits.trees], fits.paths])
    np.savez(buffer := io.BytesIO(), text=text, rows=rows, **fits.arrays)  # type: ignore[arg-type]
    return buffer.getvalue()


def from_bytes(content: bytes, data: Data, settings: Settings) -> Share:
    arrays = np.load(io.BytesIO(content))
    trees, paths = json.loads(str(arrays["text"]))
    fits = Fits.stored(data.rows(arrays["rows"]), list(map(parse, trees)), settings, arrays)
    steps = tuple(tuple(map(tuple, path)) for path in paths)
    return arrays["rows"], dataclasses.replace(fits, paths=steps)


def is_format_1(folder: str | os.PathLike[str] | None) -> bool:
    """Whether the folder holds a job from before `discover` ranked by evidence."""
    try:
        return bool(folder and json.loads(Path(folder, "job.json").read_bytes())["format"] == 1)
    except (OSError, ValueError, KeyError, TypeError):
        return False  # `Checkpoint` says what is wrong.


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
