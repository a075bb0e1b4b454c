"""A table of drawings as arrays, on a standard canvas."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxcomp.experiments._nulls import null_curves
from jaxcomp.experiments._tables import checked

MOST_DOTS, MOST_DRAWN = 40, 24
_KEYS = ["participant", "condition", "trial"]


class Canvas(NamedTuple):
    """x is taken from 0 to 1 over all drawings, and y in their standard deviations."""

    left: float
    width: float
    middle: float
    height: float


class Sketch(NamedTuple):
    """The dots that were shown, then the points that were drawn."""

    x: np.ndarray
    y: np.ndarray
    shown: int

    @property
    def given(self) -> int:
        """The points that are not predicted. On a blank chart the first drawn sets the level."""
        return max(self.shown, 1)

    def about(self, null: int) -> "Sketch":
        """The drawing less a null model's curve, which is right at the dots by definition."""
        x, y = self.x[None], self.y[None]
        rest = self.y - null_curves(x[:, : self.given], y[:, : self.given], x)[0, null]
        return self._replace(y=np.where(np.arange(len(rest)) < self.given, 0, rest))


def read(
    drawings: pd.DataFrame, canvas: Canvas | None = None
) -> tuple[pd.DataFrame, Sequence[Sketch], Canvas]:
    """A row and a sketch for each drawing that has something to predict."""
    keys = [key for key in _KEYS if key != "condition" or key in drawings]
    columns = dict.fromkeys(keys, str) | {"point": ("shown", "drawn"), "x": float, "y": float}
    table = checked(drawings, columns, "drawings")
    table = table.assign(condition=table.get("condition", "all"))
    x, y = table["x"], table["y"]
    canvas = canvas or Canvas(x.min(), x.max() - x.min(), y.mean(), y.std())
    if not (canvas.width > 0 and canvas.height > 0):
        raise ValueError("The drawings need points at more than one x, and of more than one y.")
    table = table.assign(x=(x - canvas.left) / canvas.width, y=(y - canvas.middle) / canvas.height)
    points = table.groupby([*_KEYS, "point", "x"], as_index=False)["y"].mean()  # Sorted by x.
    values, shown = points[["x", "y"]].to_numpy(), (points["point"] == "shown").to_numpy()
    found = {}
    for key, rows in points.groupby(_KEYS).indices.items():
        dots, drawn = rows[shown[rows]], rows[~shown[rows]]
        if len(dots) > MOST_DOTS:
            raise ValueError(
                f"Trial {key[2]!r} of participant {key[0]!r} shows {len(dots)} dots. A prior shows "
                f"only where they are few: keep the trials that have up to {MOST_DOTS}."
            )
        kept = np.linspace(0, len(drawn) - 1, min(len(drawn), MOST_DRAWN)).round().astype(int)
        own = values[np.concatenate([dots, drawn[kept]])]
        sketch = Sketch(own[:, 0], own[:, 1], len(dots))
        if len(sketch.x) > sketch.given:
            found[key] = sketch
    if not found:
        raise ValueError('No trial has a "drawn" point beside dots, or two on a blank chart.')
    return pd.DataFrame(list(found), columns=_KEYS), list(found.values()), canvas
