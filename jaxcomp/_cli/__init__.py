"""The `jaxcomp` command. A subcommand's module is imported only when it is asked for."""

import importlib
import os
import re
import sys
import warnings
from importlib.metadata import version
from typing import Any

import click
import jax
from tqdm import tqdm

from jaxcomp._cli import ending
from jaxcomp._native import library
from jaxcomp._runtime import store
from jaxcomp._support.options import as_flags
from jaxcomp._support.text import printable

# Each command, and the module that defines it under that name.
_COMMANDS = {
    "search": "search",
    "discover": "discover",
    "forecast": "forecast",
    "simulate": "simulate",
    "analyse": "analyse",
    "stimuli": "stimuli",
    "recover": "stimuli",
    "power": "simulate",
    "bench": "bench",
}


class _BadInput(click.ClickException):
    exit_code = 2


class _Group(click.Group):
    """Shows bad input and warnings as plain lines on standard error."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        return getattr(importlib.import_module(f"{__name__}.{_COMMANDS[cmd_name]}"), cmd_name)

    def main(self, *args: Any, **kwargs: Any) -> Any:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            return super().main(*args, **kwargs)

    def invoke(self, ctx: click.Context) -> Any:
        with ending.guarded(ctx), as_flags():
            try:
                return super().invoke(ctx)
            except (ValueError, OSError) as error:
                raise _BadInput(str(error)) from error


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    damaged = re.match(r"Error reading persistent .* entry for '(\w+)'", str(message))
    if damaged and store.discard(damaged[1]):  # JAX would leave it there, and warn on every run.
        return
    tqdm.write(f"Warning: {printable(str(message))}", sys.stderr)  # Clear of any progress bar.


def _show_version(context: click.Context, _: click.Parameter, wanted: bool) -> None:
    if wanted:
        path = f"the native core ({build})" if (build := library.build()) else "the JAX path"
        click.echo(f"jaxcomp, version {version('jaxcomp')}, on {path}")
        context.exit()


@click.group(cls=_Group, context_settings={"help_option_names": ["-h", "--help"]})
@click.option(
    "--version",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_show_version,
    help="Show the version, and whether the native core is in use.",
)
def main() -> None:
    """Find the structure of a function from its points."""
    # The search's programs are in the package's cache. JAX keeps the small ones beside them.
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ and (folder := store.folder()):
        jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
