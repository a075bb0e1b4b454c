"""What a user states about one parameter, in the data's units, and its text."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, NamedTuple

from jax.core import Tracer

_NUMBER = r"[-+]?(?:\d+(?:\.\d+)?|\.\d+)(?:e[-+]?\d+)?"
_FORMS = (
    "a number (12), a range (5..50, 5.. or ..50), a name that it shares with another parameter, "
    "normal(mean, sd) or lognormal(median, sd of the logarithm)"
)
# A float or, in a `Prior`, a traced scalar or the `Place` that stands for one.
Number = Any
BiasLike = float | str | tuple[Number, Number] | tuple[str, Number, Number]


class Place(NamedTuple):
    """Stands for a number that a program takes as data: its place in a vector."""

    at: int


@dataclass(frozen=True, kw_only=True)
class Bias:
    low: Number = -math.inf
    high: Number = math.inf
    shared: str = ""  # Parameters of a tree that have the same name here are one parameter.
    family: str = ""  # "normal" or "lognormal"
    centre: Number = 0.0
    sd: Number = 0.0

    @property
    def fixed(self) -> bool:
        return self.low is self.high or known(self.low) == known(self.high)

    @property
    def bounded(self) -> bool:
        return (known(self.low), known(self.high)) != (-math.inf, math.inf)

    def map(self, change: Callable[[Number], Number]) -> "Bias":
        """With each number that it states changed. A fixed value is one number."""
        if self.fixed:
            return replace(self, low=(value := change(self.low)), high=value)
        names = [name for name in ("low", "high") if not math.isinf(known(getattr(self, name)))]
        names += ["centre", "sd"] if self.family else []
        return replace(self, **{name: change(getattr(self, name)) for name in names})

    def __or__(self, general: "Bias") -> "Bias":
        """This, with a more general statement filling in what it leaves open."""
        bounds = self if self.bounded else general
        prior = self if self.family else general
        return Bias(
            low=bounds.low,
            high=bounds.high,
            shared=self.shared or general.shared,
            family=prior.family,
            centre=prior.centre,
            sd=prior.sd,
        )

    def __str__(self) -> str:
        if self.family:
            return f"{self.family}({_text(self.centre)},{_text(self.sd)})"
        if self.fixed:
            return _text(self.low)
        return self.shared or f"{_text(self.low)}..{_text(self.high)}"


NO_BIAS = Bias()


def as_number(given: object) -> Number | None:
    """A real scalar as a float, or as it is if it is traced. None for anything else."""
    dtype = getattr(given, "dtype", None)
    if isinstance(given, Real) or (dtype is not None and dtype.kind in "fiu" and not given.shape):  # type: ignore[attr-defined]
        return given if isinstance(given, Tracer) else float(given)  # type: ignore[arg-type]
    return None


def known(number: Number) -> float:
    """NaN for a number that is not known yet, so that every comparison with it is false."""
    return number if isinstance(number, float) else math.nan


def as_bias(name: str, given: BiasLike, traced: bool = False) -> Bias:
    """From a number, a pair of bounds, a distribution or text. `name` is the parameter's."""
    bias = _of_text(given) if isinstance(given, str) else _of_numbers(given)
    if bias is None or not (bias.bounded or bias.family or bias.shared):
        raise ValueError(f"{name} takes {_FORMS}; got {given!r}.")
    numbers = bias.low, bias.high, bias.centre, bias.sd
    if not traced and any(isinstance(number, Tracer) for number in numbers):
        raise TypeError(f"{name} cannot be traced here. State it in a jaxcomp.Prior instead.")
    low, high, centre, sd = map(known, numbers)
    if low > high or math.inf in (low, -high, abs(centre), sd):
        raise ValueError(f"{name}={given} allows no value. Give finite numbers, the lower first.")
    if bias.family and sd <= 0:
        raise ValueError(f"{name}={bias} needs an sd above 0. To fix it, give the number alone.")
    return bias


def _of_text(given: str) -> Bias | None:
    text = re.sub(r"\s", "", given).lower()
    if re.fullmatch(_NUMBER, text):
        return _of_numbers(float(text))
    if ends := re.fullmatch(rf"({_NUMBER})?\.\.({_NUMBER})?", text):
        return _of_numbers([float(end) if end else None for end in ends.groups()])
    if parts := re.fullmatch(rf"(\w+)\(({_NUMBER}),({_NUMBER})\)", text):
        return _of_numbers((parts[1], float(parts[2]), float(parts[3])))
    return Bias(shared=text) if re.fullmatch(r"[a-z]\w*", text) else None


def _of_numbers(given: object) -> Bias | None:
    match given:
        case (str(family), centre, sd) if family in ("normal", "lognormal"):
            stated = {"centre": centre, "sd": sd}
        case (low, high):
            family = ""
            stated = {name: end for name, end in (("low", low), ("high", high)) if end is not None}
        case _:
            family, stated = "", {"low": given, "high": given}
    numbers: dict[str, Number] = {name: as_number(value) for name, value in stated.items()}
    if any(n is None or (isinstance(n, float) and math.isnan(n)) for n in numbers.values()):
        return None
    return Bias(family=family, **numbers)


def check_bias(name: str, role: str, bias: Bias) -> None:
    """Refuse what a parameter of this role cannot have."""
    signed = role in ("offset", "location")
    if bias.family and (bias.family == "normal") != signed:
        kind, family = ("has either sign", "normal") if signed else ("is positive", "lognormal")
        raise ValueError(f"{name} {kind}, so its distribution is {family}(...); got {bias}.")
    if not signed and (known(bias.high) <= 0 or (bias.family and known(bias.centre) <= 0)):
        raise ValueError(f"{name} is positive; got {bias}.")
    if bias.shared and role in ("variance", "noise"):
        raise ValueError(f"{name} cannot be shared. Fix it, or give it bounds or a distribution.")


def split_list(text: str) -> list[str]:
    """The parts between the commas that are outside brackets."""
    parts, depth = [""], 0
    for char in text:
        depth += (char == "(") - (char == ")")
        if char == "," and not depth:
            parts.append("")
        else:
            parts[-1] += char
    return [part.strip() for part in parts if part.strip()]


def _text(value: Number) -> str:
    if (value := as_number(value)) is None or isinstance(value, Tracer):
        return "?"
    return "" if math.isinf(value) else repr(float(value)).removesuffix(".0")
