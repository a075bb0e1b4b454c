"""Checks of single arguments."""

from collections.abc import Collection

import numpy as np


def check_flag(name: str, value: object) -> bool:
    """True or False. Anything else would pass for one of them in silence."""
    if not isinstance(value, int | np.integer | np.bool_ | None) or value not in (0, 1, None):
        raise TypeError(f"{name} is True or False; got {value!r}.")
    return bool(value)


def check_choice(name: str, value: str, allowed: Collection[str]) -> str:
    if value not in allowed:
        raise ValueError(f"{name} is one of {', '.join(map(repr, allowed))}; got {value!r}.")
    return value
