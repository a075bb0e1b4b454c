"""A folder of finished chunks, from which a killed job resumes."""

import dataclasses
import hashlib
import json
import os
import warnings
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxcomp._atomic import write_atomically
from jaxcomp._blocks import Block
from jaxcomp._fits import Settings
from jaxcomp._fitting.chunks import Data, blocks
from jaxcomp._grammar import Kernel

FORMAT = 1


class Checkpoint:
    def __init__(
        self,
        folder: str | os.PathLike[str],
        data: Data,
        trees: Sequence[Kernel],
        settings: Settings,
    ) -> None:
        self.folder = Path(folder)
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
        if changed := [key for key, value in earlier.items() if job.get(key) != value]:
            raise ValueError(
                f"{self.folder} holds a job with other {' and '.join(changed)}. Repeat that job's "
                "arguments to resume it, or use another folder."
            )

    def read(self) -> list[Block]:
        found = []
        for path in sorted(self.folder.glob("chunk-*.npz")):
            try:
                found.append(Block.from_bytes(path.read_bytes()))
            except (ValueError, KeyError, EOFError, zipfile.BadZipFile):
                warnings.warn(f"{path} is damaged; its series are fitted again.", stacklevel=2)
        return found

    def write(self, block: Block) -> None:
        write_atomically(self.folder / f"chunk-{block.rows[0]:08d}.npz", block.to_bytes())


def describe(data: Data, trees: Sequence[Kernel], settings: Settings) -> dict[str, Any]:
    """What makes two jobs the same, as it reads back from JSON."""
    job = {"data": _digest(data), "candidates": [str(tree) for tree in trees]}
    return json.loads(json.dumps(job | dataclasses.asdict(settings)))


def _digest(data: Data) -> str:
    digest = hashlib.sha256(str(data.x.shape).encode())
    for array in (a for a in data if a is not None):
        for rows in blocks(len(array), 4096):
            digest.update(np.where(np.isnan(array[rows]), np.nan, array[rows]).tobytes())
    return digest.hexdigest()
