"""Keeps compiled programs on disk, so that a new process neither traces nor compiles them.

JAX's own cache is keyed on the traced program. This one is keyed on all that goes into a trace, so
it takes only programs whose every part is the package's own code.
"""

import dataclasses
import hashlib
import os
import pickle
import platform
import sys
import time
import warnings
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple

import jax
import platformdirs
from jax.experimental.serialize_executable import deserialize_and_load, serialize

from jaxcomp._support.files import write_atomically

_MEGABYTES = 1000
_LIBRARIES = ("jax", "jaxlib", "numpy", "optax")
# Programs, those left half written, and what the command has JAX keep here.
_FILES = ("*.program", ".*.program.*.partial", "jit_*-cache")


class Entry(NamedTuple):
    """The place of one program. Its file is a digest and then what `freeze` gives."""

    path: Path

    def read(self) -> bytes | None:
        with suppress(OSError):
            content = self.path.read_bytes()
            if content[:32] == self._digest(content[32:]):
                with suppress(OSError):
                    os.utime(self.path, ns=(time.time_ns(),) * 2)  # Finer than a write's.
                return content[32:]
        return None

    def save(self, content: bytes) -> None:
        with suppress(OSError):
            write_atomically(self.path, self._digest(content) + content)
            _trim(self.path.parent)

    def _digest(self, content: bytes) -> bytes:
        return hashlib.sha256(self.path.name.encode() + content).digest()


def freeze(compiled: jax.stages.Compiled) -> bytes | None:
    """A program as bytes, unless the backend cannot give them or it calls back into Python."""
    with suppress(Exception):
        return pickle.dumps(serialize(compiled))
    return None


def thaw(content: bytes) -> jax.stages.Compiled | None:
    with suppress(Exception):  # Whatever is wrong, the program can be compiled afresh.
        _start_lapack()
        code, inputs, outputs = pickle.loads(content)
        devices = jax.local_devices()
        return deserialize_and_load(code, inputs, outputs, devices[0].client, devices)
    return None


def entry(*parts: object) -> Entry | None:
    """Where the program that is made of these parts is kept, if it may be."""
    try:
        described = _describe(parts)
    except _ForeignError:
        return None
    # Once the source is edited, there is no telling which version of it this process runs.
    if (place := folder()) is None or not _IMPORTED or _source() != _IMPORTED:
        return None
    key = repr((described, _IMPORTED, _surroundings()))
    return Entry(place / f"{hashlib.sha256(key.encode()).hexdigest()}.program")


def folder() -> Path | None:
    """The cache's folder, unless it is switched off, cannot be written, or is not private."""
    if _limit() <= 0 or not jax.config.values["jax_enable_compilation_cache"]:
        return None
    with suppress(OSError, RuntimeError):
        root = os.environ.get("JAXCOMP_CACHE_DIR") or platformdirs.user_cache_dir("jaxcomp")
        place = Path(root).expanduser().resolve() / "programs"
        place.mkdir(0o700, parents=True, exist_ok=True)
        status = place.lstat()
        # Loading a program runs its code. Windows gives each user's cache folder to them alone.
        private = os.name == "nt" or (status.st_uid == os.getuid() and not status.st_mode & 0o022)
        if private and os.access(place, os.W_OK):
            if os.name != "nt" and status.st_mode & 0o077:  # Others could reach its files.
                for path in place.iterdir():
                    if path.lstat().st_mode & 0o022 or path.lstat().st_uid != os.getuid():
                        path.unlink()
                place.chmod(0o700)
            return place
    return None


def discard(name: str) -> bool:
    """Remove what JAX keeps here under a program's name, and say whether there was any."""
    found = list(place.glob(f"{name}-*-cache")) if (place := folder()) else []
    for path in found:
        path.unlink(missing_ok=True)
    return bool(found)


def _limit() -> float:
    given = os.environ.get("JAXCOMP_CACHE_MB") or _MEGABYTES
    try:
        return 1e6 * float(given)
    except ValueError:
        warnings.warn(
            f"JAXCOMP_CACHE_MB should be a number; got {given!r}. The cache is off.", stacklevel=1
        )
        return 0


def _trim(place: Path) -> None:
    """Keep the most recently used files that fit in the limit."""
    files, room = {path: path.stat() for name in _FILES for path in place.glob(name)}, _limit()
    for path in sorted(files, key=lambda path: -files[path].st_mtime_ns):
        if (room := room - files[path].st_size) < 0:
            path.unlink(missing_ok=True)


class _ForeignError(Exception):
    """A value whose behaviour the package's source does not settle."""


def _describe(value: Any) -> object:
    """Plain data that settle what the value does, given the package's source."""
    kind = type(value)
    if value is None or kind in (bool, int, float, str):
        return value
    if isinstance(value, tuple):
        return kind.__qualname__, [*map(_describe, value)]
    if kind is partial:
        return _describe((value.func, value.args, *value.keywords.items()))
    if kind is FunctionType and _is_ours(value.__globals__.get("__name__", "")):
        code, held = value.__code__, [cell.cell_contents for cell in value.__closure__ or ()]
        defaults = value.__defaults__, *(value.__kwdefaults__ or {}).items()
        return code.co_filename, code.co_firstlineno, code.co_code, _describe((*held, defaults))
    if not _is_ours(kind.__module__):
        raise _ForeignError
    names = [f.name for f in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else None
    state = [(name, getattr(value, name)) for name in names or vars(value)]
    return kind.__module__, kind.__qualname__, _describe(tuple(state))


def _is_ours(module: str) -> bool:
    return module.startswith("jaxcomp.")


def _source() -> list[tuple[str, int, int]]:
    with suppress(OSError):
        files = {str(path): path.stat() for path in Path(__file__).parents[1].rglob("*.py")}
        return sorted((name, status.st_size, status.st_mtime_ns) for name, status in files.items())
    return []


_IMPORTED = _source()


def _surroundings() -> object:
    return (
        sys.version,
        [getattr(sys.modules.get(name), "__version__", None) for name in _LIBRARIES],
        [os.environ.get(name, "") for name in ("XLA_FLAGS", "LIBTPU_INIT_ARGS")],
        sorted(item for item in jax.config.values.items() if "cache" not in item[0]),
        [
            (d.id, d.process_index, d.device_kind, d.client.platform_version)
            for d in jax.local_devices()
        ],
        _processor(),
    )


@cache
def _processor() -> object:
    """The CPU's model and instructions, or failing those the machine's name."""
    with suppress(OSError):
        lines = Path("/proc/cpuinfo").read_text().partition("\n\n")[0].splitlines()
        if found := [s for s in lines if s.startswith(("model", "flags", "Features", "CPU part"))]:
            return found
    return platform.node(), platform.machine(), platform.processor()


@cache
def _start_lapack() -> None:
    """jaxlib finds LAPACK when it first lowers a call of it. A program loaded earlier crashes."""
    jax.jit(jax.lax.linalg.cholesky).lower(jax.ShapeDtypeStruct((2, 2), "float32"))
