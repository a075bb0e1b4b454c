"""An option in a message, spelt as its reader would type it: a keyword, or a command's flag."""

import contextlib
import contextvars
import shlex
from collections.abc import Iterator

_AS_FLAGS = contextvars.ContextVar("as_flags", default=False)
_FLAGS = {"periods": "period"}
_OPPOSITES = {"dayfirst": "monthfirst"}


@contextlib.contextmanager
def as_flags() -> Iterator[None]:
    """Within this, messages are for the command line."""
    token = _AS_FLAGS.set(True)
    try:
        yield
    finally:
        _AS_FLAGS.reset(token)


def option(keyword: str, *values: object) -> str:
    """`sep=';'` or `--sep ';'`. Several values are a list, or a repeated flag."""
    if not _AS_FLAGS.get():
        shown = repr(values[0] if len(values) == 1 else list(values)) if values else "..."
        return f"{keyword}={shown}"
    if values and values[0] is False:
        keyword = _OPPOSITES.get(keyword, f"no_{keyword}")
    flag = "--" + _FLAGS.get(keyword, keyword).replace("_", "-")
    typed = [shlex.quote(str(value)) for value in values if not isinstance(value, bool)]
    return " ".join(f"{flag} {value}" for value in typed) or flag
