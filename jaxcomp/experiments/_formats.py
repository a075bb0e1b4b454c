"""The version of study folders and stimulus files. Those that state none are of version 1."""

import json
from contextlib import suppress
from pathlib import Path

KEY, VERSION = "jaxcomp_format", 1


def check_version(stated: object, what: str | Path) -> None:
    try:
        newer = float(str(stated)) > VERSION
    except ValueError:
        raise ValueError(f"{KEY} is {stated!r} in {what}. Remove it, or restore it.") from None
    if newer:
        raise ValueError(
            f"{KEY} is {stated} in {what}, and this jaxcomp reads up to {VERSION}. Upgrade jaxcomp."
        )


def check_folder(folder: Path) -> None:
    """If it is a study's, which says so in its summary."""
    stated = VERSION
    with suppress(OSError, ValueError, LookupError, TypeError):
        stated = json.loads((folder / "summary.json").read_bytes())[KEY]
    check_version(stated, folder / "summary.json")
