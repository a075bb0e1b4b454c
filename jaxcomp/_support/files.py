"""Writing a file so that it is either whole or as it was, and never over someone's data."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

LEDGER = ".jaxcomp-written.json"  # In a folder: the digest of each file that was written there.


def write_atomically(path: str | os.PathLike[str], content: bytes) -> None:
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: its folder does not exist.")
    if target.exists() and not target.is_file():
        raise ValueError(f"Cannot write {path}: it is not an ordinary file. Choose another name.")
    partial = target.with_name(f".{target.name}.{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            if target.exists():
                shutil.copymode(target, partial)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def refuse_to_replace(paths: Iterable[Path]) -> None:
    """Any file that jaxcomp did not write, or that has changed since."""
    for path in paths:
        if path.is_file() and _ledger(path).get(path.name) != _digest(path):
            raise ValueError(
                f"{path} may hold data that jaxcomp did not write, and would be replaced. Move or "
                "delete it, or write elsewhere."
            )


@contextmanager
def replacing_own(*paths: Path) -> Iterator[None]:
    """Around the writing of these files."""
    refuse_to_replace(paths)
    try:
        yield
    finally:
        for path in filter(Path.is_file, paths):
            written = _ledger(path) | {path.name: _digest(path)}
            write_atomically(path.with_name(LEDGER), json.dumps(written, indent=1).encode())


def _ledger(path: Path) -> dict[str, str]:
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads(path.with_name(LEDGER).read_bytes()))
    return {}


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
