"""Numbers and users' text, made fit to show."""

import re


def number(value: float) -> str:
    """Three significant digits, without an exponent for everyday sizes."""
    return f"{float(f'{value:.3g}'):,.0f}" if 1e3 <= abs(value) + 0.5 < 1e13 else f"{value:.3g}"


def printable(text: str) -> str:
    """Users' text without the control characters that terminals and SVG would act on."""
    return "".join(char if char.isprintable() else " " for char in text)


def as_text_cell(text: str) -> str:
    """Users' text for a CSV file, marked so that a spreadsheet does not run it as a formula."""
    text = printable(text)
    formula = text.lstrip().startswith(("=", "+", "-", "@")) and not re.fullmatch(r"-[\d.]+", text)
    return f"'{text}" if formula else text
