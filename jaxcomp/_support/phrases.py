"""Lists, and numbers with their intervals, as they stand in a sentence."""

import math
from collections.abc import Sequence

from jaxcomp._support.text import number


def to_digits(value: float, low: float, high: float) -> list[str]:
    """All three, down to the first digit of the interval's half, or the second below 1.5."""
    half = max((high - low) / 2, 1e-6 * abs(value))
    if not 0 < half < math.inf:
        return [number(own) for own in (value, low, high)]
    place, peak = math.floor(math.log10(half / 1.5)), max(abs(low), abs(high))
    rounded = [round(own, -place) + 0.0 for own in (value, low, high)]
    if place < -7 or peak >= 1e15:
        return [f"{own:.{max(math.floor(math.log10(peak)) - place, 0)}e}" for own in rounded]
    scales = (9, " billion"), (6, " million")
    power, word = next((s for s in scales if peak >= 10 ** s[0] <= 10 ** (place + 2)), (0, ""))
    return [f"{own / 10**power:,.{max(power - place, 0)}f}{word * bool(own)}" for own in rounded]


def measured(value: float, low: float, high: float, unit: str = "", mark: str = "") -> str:
    """As in 10.8 years (10.6 to 11.0). A mark, such as %, follows each number."""
    middle, *ends = (text + mark for text in to_digits(value, low, high))
    return f"{middle}{unit} ({' to '.join(ends)})"


def listing(items: Sequence[str]) -> str:
    """a, b and c."""
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))
