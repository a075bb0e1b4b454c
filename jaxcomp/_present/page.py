"""The HTML templates. They escape all text that is put into them."""

import base64
import hashlib
from functools import cache
from importlib import resources

import jinja2

from jaxcomp._present import ranking
from jaxcomp._records.fits import Fits
from jaxcomp._support.text import printable

_NOTEBOOK_ROWS = 20


def fill(template: str, **values: object) -> str:
    return _environment().get_template(template).render(**values)


def script(name: str) -> tuple[str, str]:
    """Its text, and the hash by which a page allows it and no other."""
    text = resources.files(__package__).joinpath("templates", name).read_text("utf-8")
    return text, "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()


def notebook_html(fits: Fits) -> str:
    if fits.batched:
        rows = ranking.batch_rows(fits, _NOTEBOOK_ROWS)
        lines = [f"The winners of {len(rows)} of {len(fits):,} series.", *ranking.cut_short(fits)]
    else:
        rows = ranking.single_rows(fits)[:_NOTEBOOK_ROWS]
        lines = ranking.verdict(fits)
    return fill("notebook.html", headings=ranking.headings(fits), rows=rows, lines=lines)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["printable"] = printable
    environment.globals["WORDY"] = ranking.WORDY
    return environment
