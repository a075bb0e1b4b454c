"""What a user states about one parameter, in the data's units, and its text."""

import math
import re
from dataclasses import dataclass
from numbers import Real

_NUMBER = r"[-+]?(?:\d+(?:\.\d+)?|\.\d+)(?:e[-+]?\d+)?"
_FORMS = (
    "a number (12), a range (5..50, 5.. or ..50), a name that it shares with another parameter, "
    "normal(mean, sd) or lognormal(median, sd of the logarithm)"
)
BiasLike = float | str | tuple[float | None, float | None]


@dataclass(frozen=True, kw_only=True)
class Bias:
    low: float = -math.inf
    high: float = math.inf
    shared: str = ""  # Parameters of a tree that have the same name here are one parameter.
    family: str = ""  # "normal" or "lognormal"
    centre: float = 0
    sd: float = 0

    @property
    def fixed(self) -> bool:
        return self.low == self.high

    def __or__(self, general: "Bias") -> "Bias":
        """This, with a more general statement filling in what it leaves open."""
        bounds = self if math.isfinite(self.low) or math.isfinite(self.high) else general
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


def as_bias(name: str, given: BiasLike) -> Bias:
    """From a number, a pair of bounds, or text. `name` is the parameter's."""
    if isinstance(given, tuple | list) and len(given) == 2:
        text = "..".join("" if end is None else _text(end) for end in given)
    else:
        text = _text(float(given)) if isinstance(given, Real) else re.sub(r"\s", "", str(given))
    text = text.lower()
    if re.fullmatch(_NUMBER, text):
        bias = Bias(low=float(text), high=float(text))
    elif (ends := re.fullmatch(rf"({_NUMBER})?\.\.({_NUMBER})?", text)) and any(ends.groups()):
        bias = Bias(low=float(ends[1] or "-inf"), high=float(ends[2] or "inf"))
    elif parts := re.fullmatch(rf"(normal|lognormal)\(({_NUMBER}),({_NUMBER})\)", text):
        bias = Bias(family=parts[1], centre=float(parts[2]), sd=float(parts[3]))
    elif isinstance(given, str) and re.fullmatch(r"[a-z]\w*", text):
        bias = Bias(shared=text)
    else:
        raise ValueError(f"{name} takes {_FORMS}; got {given!r}.")
    if bias.low > bias.high or math.inf in (bias.low, -bias.high, abs(bias.centre), bias.sd):
        raise ValueError(f"{name}={text} allows no value. Give finite numbers, the lower first.")
    if bias.family and not bias.sd > 0:
        raise ValueError(f"{name}={text} needs an sd above 0. To fix it, give the number alone.")
    return bias


def check_bias(name: str, role: str, bias: Bias) -> None:
    """Refuse what a parameter of this role cannot have."""
    signed = role in ("offset", "location")
    if bias.family and (bias.family == "normal") != signed:
        kind, family = ("has either sign", "normal") if signed else ("is positive", "lognormal")
        raise ValueError(f"{name} {kind}, so its distribution is {family}(...); got {bias}.")
    if not signed and (bias.high <= 0 or (bias.family and bias.centre <= 0)):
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


def _text(value: float) -> str:
    return "" if math.isinf(value) else repr(float(value)).removesuffix(".0")
