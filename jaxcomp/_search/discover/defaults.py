"""What the open search believes before the data, where the user has not said."""

from collections.abc import Iterable, Sequence

import numpy as np

from jaxcomp._data.grid import spacing_of
from jaxcomp._grammar.trees import Kernel, Leaf
from jaxcomp._kernels.base import PER
from jaxcomp._kernels.prior import Stated, bias_of
from jaxcomp._search.reach import FEWEST_STEPS, FEWEST_TURNS, known_cycle

# What each base kernel multiplies a tree's probability by. "*" is any other.
_LEAVES = {"*": 0.5, "LIN": 1.5, "MAT32": 1.0, "PER": 0.1, "BEFORE": 0.15, "AFTER": 0.15}
_KNOWN = 1.0  # The same for a cycle that the user or the calendar knows of,
_OTHER = 0.03  # for any other cycle where there is such a one,
_PRODUCT = 0.3  # and for each *.
_NOISE = 10  # Noise alone is the empty tree, and the most probable.


def grammar_rule(stated: Stated, known: Sequence[Leaf]) -> Stated:
    """The usual probabilities of trees, unless the user has given one for all base kernels."""
    leaves: dict[Kernel | str, float] = dict.fromkeys(known, _KNOWN)
    if "*" in dict(stated.leaves):
        return Stated(leaves=leaves)
    usual = _LEAVES | ({"PER": _OTHER} if known else {})
    return Stated(leaves=leaves | usual, products=_PRODUCT, trees={"WN": _NOISE})


def natural_cycles(periods: Sequence[float], stated: Stated) -> list[Leaf]:
    """Those of the calendar's periods that the user allows."""
    bounds = bias_of(stated, PER, "period")
    return [known_cycle(period) for period in periods if bounds.low <= period <= bounds.high]


def out_of_reach(x: np.ndarray, periods: Sequence[float]) -> frozenset[Leaf]:
    """Those of the calendar's periods that a series at x could not show."""
    least, most = (
        (FEWEST_STEPS * spacing_of(x), np.ptp(x) / FEWEST_TURNS) if len(x) > 1 else (np.inf, 0)
    )
    return frozenset(known_cycle(period) for period in periods if not least <= period <= most)


def speaks_of_y(stated: Stated, bases: Iterable[Kernel]) -> bool:
    """Whether a variance is stated. It is in the units of y, so y cannot be read as a logarithm."""
    own = [name for base in bases for leaf in base.leaves for name, _ in leaf.biases]
    return any(name.endswith("variance") for name in [*own, *dict(stated.parameters)])
