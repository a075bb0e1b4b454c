"""The options that say which data a command fits, and how to read them."""

import json
from collections.abc import Callable
from typing import Any

import click

from jaxcomp._data.calendar import Calendar
from jaxcomp._data.examples import EXAMPLES, load_example
from jaxcomp._data.inputs import read
from jaxcomp._data.labels import Dataset, Labels
from jaxcomp._support.text import printable

Command = Callable[..., None]

_READING: dict[str, dict[str, Any]] = {
    "--x": {"multiple": True, "metavar": "COLUMN", "help": "The input: a name, or a position."},
    "--y": {"multiple": True, "metavar": "COLUMN", "help": "The values. Repeat it for a batch."},
    "--id": {"metavar": "COLUMN", "help": "Which series each row of a long file belongs to."},
    "--y-error": {"metavar": "COLUMN", "help": "Known standard deviations of the values."},
    "--covariates": {
        "multiple": True,
        "metavar": "COLUMNS",
        "help": "Columns that may drive y, as in price,offer.",
    },
    "--missing": {"multiple": True, "metavar": "CODE", "help": "A code for a missing value."},
    "--dayfirst/--monthfirst": {"default": None, "help": "How to read 03/04/2020."},
    "--date-format": {"metavar": "FORMAT", "help": "As in '%d.%m.%Y %H:%M'."},
    "--sep": {"metavar": "CHAR", "help": "The separator, or tab, space or none."},
    "--decimal": {"metavar": "[.|,]", "help": "The decimal mark."},
    "--encoding": {"metavar": "NAME", "help": "Of a text file that is not UTF-8."},
    "--sheet": {"metavar": "NAME", "help": "Of an xlsx file."},
}
_KEYWORDS = [flag.split("/")[0][2:].replace("-", "_") for flag in _READING]


def stacked(*decorators: Callable[[Command], Command]) -> Callable[[Command], Command]:
    """Several options as one decorator. Help lists them in this order."""

    def apply(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


options = stacked(
    click.argument("file", required=False, type=click.Path(True, dir_okay=False, allow_dash=True)),
    click.option("--example", type=click.Choice(list(EXAMPLES)), help="Use a bundled series."),
    *(click.option(flag, **settings) for flag, settings in _READING.items()),
)


def dataset(given: dict[str, Any], like: Labels | None = None) -> Dataset:
    """The data that `options` name, read by default as those were that they are `like`.

    What was read is stated on standard error.
    """
    if (given["file"] is None) == (given["example"] is None):
        raise click.UsageError("Give either a FILE (- for standard input) or --example airline.")
    if name := given["example"]:
        calendar = Calendar("year", "1970-01-01", "1")
        return Dataset(
            *load_example(name), Labels(("month",), EXAMPLES[name], None, calendar, "year")
        )
    names = [name.strip() for text in given["covariates"] for name in text.split(",")]
    keywords: dict[str, Any] = {keyword: given[keyword] for keyword in _KEYWORDS} | {
        "covariates": names
    }
    for keyword, earlier in json.loads(like.reading if like else "{}").items():
        if keyword in keywords and keywords[keyword] in (None, (), []):
            keywords[keyword] = earlier
    data = read(given["file"], **keywords)
    for text in data.notes:
        note(text)
    return data


def note(text: str) -> None:
    click.echo(printable(text), err=True)
