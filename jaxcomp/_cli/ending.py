"""How a command ends when it is interrupted, or when some of its output has nowhere to go.

Neither loses work that is done: the command goes on, and its exit status tells of the trouble.
"""

import io
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import TextIO

import click

from jaxcomp._support.text import printable

_INTERRUPTED, _UNWRITTEN, _FAILED = "jaxcomp.interrupted", "jaxcomp.unwritten", "jaxcomp.failed"


@contextmanager
def guarded(context: click.Context) -> Iterator[None]:
    """Around a whole command."""

    def on_interrupt(*_: object) -> None:
        context.meta[_INTERRUPTED] = True  # `discover` catches it, and returns the best so far.
        raise KeyboardInterrupt

    if isinstance(sys.stdout, io.TextIOWrapper) and not (sys.stdout.closed or sys.stdout.isatty()):
        sys.stdout.reconfigure(encoding="utf-8")  # A file or a pipe gets data, whatever the locale.
    out = _Forgiving(sys.stdout)
    with redirect_stdout(out), redirect_stderr(_Forgiving(sys.stderr)), ExitStack() as stack:  # type: ignore[type-var]
        usual = signal.getsignal(signal.SIGINT) is signal.default_int_handler
        if usual and threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, on_interrupt))
        try:
            yield
        except KeyboardInterrupt:
            context.meta[_INTERRUPTED] = True
        except click.ClickException as error:
            if not interrupted():
                raise
            error.show()
        finally:
            gone = isinstance(out.error, BrokenPipeError)  # `jaxcomp ... | head`
            if out.error and not gone:
                _say(f"Error: standard output is incomplete ({out.error}).")
        if interrupted():
            _say("Interrupted.")
            context.exit(128 + signal.SIGINT)
        if out.error or context.meta.get(_UNWRITTEN):
            context.exit(1 if gone else 2)
        if context.meta.get(_FAILED):
            context.exit(3)


def interrupted() -> bool:
    return bool(click.get_current_context().meta.get(_INTERRUPTED))


def fail_in_part(text: str) -> None:
    click.get_current_context().meta[_FAILED] = True
    _say(f"Error: {text}")


def deliver(path: Path, write: Callable[[Path], object]) -> None:
    """Write one of a command's files, and say so. If that fails, the other outputs still follow."""
    try:
        if interrupted() and path.exists():
            kept, path = path, path.with_stem(f"{path.stem}.interrupted")
            while path.exists():
                path = path.with_stem(f"{path.stem}_")
            _say(f"{kept} is left as it was, since this run is not whole.")
        write(path)
    except OSError as error:
        click.get_current_context().meta[_UNWRITTEN] = True
        _say(f"Error: {path} could not be written ({error.strerror or error}).")
    else:
        _say(f"Wrote {path}.")


def _say(text: str) -> None:
    click.echo(printable(text), err=True)


class _Forgiving(io.TextIOBase):
    """A stream that escapes what it cannot encode, and keeps a failure to itself until asked."""

    def __init__(self, stream: TextIO | None) -> None:
        self.stream = stream
        self.error: Exception | None = None

    @property
    def encoding(self) -> str:  # type: ignore[override]
        return getattr(self.stream, "encoding", None) or "utf-8"

    def isatty(self) -> bool:
        return bool(self.stream and not self.stream.closed and self.stream.isatty())

    def fileno(self) -> int:
        return self.stream.fileno() if self.stream else super().fileno()

    def write(self, text: str) -> int:
        plain = str.encode(text, self.encoding, "backslashreplace").decode(self.encoding)
        try:
            if plain and not self.error:
                if self.stream is None or self.stream.closed:
                    raise OSError("it is closed")
                self.stream.write(plain)
                self.stream.flush()
        except OSError as error:
            self.error = error
            # Python flushes the stream once more as it exits, and would fail again.
            with suppress(OSError, ValueError), open(os.devnull, "w") as nowhere:
                os.dup2(nowhere.fileno(), self.fileno())
        return len(text)
