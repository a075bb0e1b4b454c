"""A set of functions to show, as arrays, as a tidy table and as files."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jaxcomp import Params
from jaxcomp._support.files import write_atomically
from jaxcomp.experiments._formats import KEY, VERSION, check_version
from jaxcomp.experiments._measures import forecastability, roughness
from jaxcomp.experiments._tables import (
    as_written,
    checked,
    label,
    positions,
    read_json,
    read_table,
    records,
    write_csv,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ALIASES = {"pattern": "stimulus", "family": "kind"}  # As in the authors' matched set.
_MOST_PANELS = 100
_PLAIN = ("string", "boolean", "integer", "floating", "mixed-integer-float")  # What JSON can hold.


@dataclass(frozen=True, eq=False)
class Stimuli:
    """Named functions. `x` and `y` are (batch, n), and shorter functions end in NaN.

    `labels` has a row for each function: its name (`stimulus`) and, where known, its `kind`
    ("compositional" or "spectral") and the `kernel` that it was drawn from. After `draw`,
    `params` holds each function's generating parameters.

    Examples:
        >>> stimuli[1], list(stimuli.labels["kernel"])
        (<1 stimuli of up to 20 points>, ['LIN', 'PER'])
    """

    x: np.ndarray
    y: np.ndarray
    labels: pd.DataFrame
    params: tuple[Params, ...] = ()

    @classmethod
    def from_arrays(
        cls, x: ArrayLike, y: ArrayLike, names: Sequence[Any] | None = None, **labels: Any
    ) -> "Stimuli":
        """From `y` (batch, n) and `x` (n,) or (batch, n). Keywords such as `kind` are labels.

        Returns:
            `Stimuli`, named "1", "2" and so on unless `names` are given.

        Examples:
            >>> ex.Stimuli.from_arrays([0, 1, 2], [[0, 1, 2], [0, 1, 0]], names=["ramp", "peak"])
            <2 stimuli of up to 3 points>
        """
        x, y = as_batch(x, y)
        names = [label(name) for name in (range(1, len(y) + 1) if names is None else names)]
        if len(set(names)) != len(y) or len(names) != len(y):
            raise ValueError(f"Give each of the {len(y)} stimuli a name of its own.")
        return cls(np.where(np.isnan(y), np.nan, x), y, pd.DataFrame({"stimulus": names, **labels}))

    @classmethod
    def from_frame(cls, table: pd.DataFrame) -> "Stimuli":
        """From a row per point: `stimulus`, `x`, `y` and, if you have them, `kind` and `kernel`.

        `pattern` is taken for `stimulus`, and `family` for `kind`. Any other column of text or
        numbers is a label too, if it has one value for each stimulus.

        Returns:
            `Stimuli` in order of first appearance, each with its points in order of x.

        Examples:
            >>> ex.Stimuli.from_frame(stimuli.to_frame())
            <2 stimuli of up to 20 points>
        """
        for stated in table[KEY].dropna().unique() if KEY in table else ():
            check_version(stated, "the stimuli")
        table = table.rename(columns={k: v for k, v in _ALIASES.items() if v not in table})
        table = checked(table, {"stimulus": str, "x": float, "y": float}, "stimuli")
        row, names = pd.factorize(table["stimulus"])
        column = table.groupby("stimulus")["x"].rank(method="first").to_numpy(int) - 1
        x, y = np.full((2, len(names), column.max() + 1), np.nan)
        x[row, column], y[row, column] = table["x"], table["y"]
        first = table.drop_duplicates("stimulus").reset_index(drop=True)
        labels = [name for name in table if _is_a_label(table[name], row)]
        return cls(x, y, first[["stimulus", *labels]])

    @classmethod
    def load(cls, path: str | Path, **layout: Any) -> "Stimuli":
        """From a file that `save` wrote, or a table as `from_frame` takes it.

        A CSV file's `sep`, `decimal` and `encoding` are as in `read_responses`.

        Returns:
            `Stimuli`, without the generating `params`.

        Examples:
            >>> stimuli.save("stimuli.json")
            >>> ex.Stimuli.load("stimuli.json")
            <2 stimuli of up to 20 points>
        """
        if Path(path).suffix.lower() != ".json":
            stimuli = cls.from_frame(read_table(path, **layout))
            own = stimuli.labels.drop(columns="stimulus")
            return cls(stimuli.x, stimuli.y, stimuli.labels.assign(**own.apply(as_written)))
        functions = read_json(path, layout.get("encoding"))
        if isinstance(functions, dict):  # A newer format need not be a list.
            check_version(functions.get(KEY, VERSION), path)
        try:
            points = as_points(functions)
        except (KeyError, TypeError, ValueError):
            raise ValueError(
                f"{path} is no list of functions, each with a `stimulus`, and `x` and `y` of one "
                "length. Give a file that `jaxcomp stimuli` wrote, or a table."
            ) from None
        return cls.from_frame(points)

    @classmethod
    def concatenate(cls, parts: Sequence["Stimuli"]) -> "Stimuli":
        """Join sets whose names differ.

        Returns:
            One `Stimuli`, without the generating `params`.

        Examples:
            >>> ramp = ex.Stimuli.from_arrays([0, 1, 2], [0, 1, 2], names=["ramp"])
            >>> ex.Stimuli.concatenate([stimuli, ramp])
            <3 stimuli of up to 20 points>
        """
        labels = pd.concat([part.labels for part in parts], ignore_index=True)
        if len(twice := labels["stimulus"][labels["stimulus"].duplicated()]):
            raise ValueError(f"Two stimuli are named {twice.iloc[0]!r}. Rename one.")
        x, y = (stack_ragged([row for p in parts for row in getattr(p, a)]) for a in "xy")
        return cls(x, y, labels)

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows: Any) -> "Stimuli":
        """A subset, by position, slice or mask."""
        rows = np.atleast_1d(np.arange(len(self))[rows])
        width = np.flatnonzero(~np.isnan(self.y[rows]).all(0)).max(initial=-1) + 1
        labels = self.labels.iloc[rows].reset_index(drop=True)
        params = tuple(self.params[row] for row in rows if self.params)
        return Stimuli(self.x[rows, :width], self.y[rows, :width], labels, params)

    def __repr__(self) -> str:
        return f"<{len(self)} stimuli of up to {self.y.shape[1]} points>"

    @property
    def names(self) -> np.ndarray:
        """The name of each function.

        Examples:
            >>> list(stimuli.names)
            ['1', '2']
        """
        return self.labels["stimulus"].to_numpy(object)

    def standardised(self) -> "Stimuli":
        """Each function about zero, as observers expect it, and with a standard deviation of 1.

        Returns:
            New `Stimuli`, without the generating `params`. A constant function is 0.

        Examples:
            >>> ex.Stimuli.from_arrays([0, 1], [10, 30]).standardised().y
            array([[-1.,  1.]])
        """
        sd = np.nanstd(self.y, 1, keepdims=True)
        y = (self.y - np.nanmean(self.y, 1, keepdims=True)) / np.where(sd > 0, sd, 1)
        return Stimuli(self.x, y, self.labels)

    def balance(self) -> pd.DataFrame:
        """The mean roughness, amplitude and forecastability of each kind of function.

        Roughness is the sd of successive differences over the sd of y, which is the amplitude.
        Dots are taken in order, as if they were evenly spaced.

        Returns:
            A DataFrame with a row for each measure, and a column for each kind. With both kinds it
            also has their `ratio`, compositional over spectral.

        Examples:
            >>> pool = ex.draw([PER, jc.SM(1)], np.arange(20) / 2)
            >>> list(pool.balance())
            ['compositional', 'spectral', 'ratio']
        """
        rows = [y[~np.isnan(y)] for y in self.y]
        each = pd.DataFrame(
            [
                (roughness(y), y.std(), forecastability(y)) if len(y) > 3 else [np.nan] * 3
                for y in rows
            ],
            columns=["roughness", "amplitude", "forecastability"],
            dtype=float,
        )
        kind = self.labels["kind"].to_numpy() if "kind" in self.labels else ["all"] * len(self)
        table = each.groupby(np.array(kind, str)).mean().T
        if {"compositional", "spectral"} <= set(table):
            table["ratio"] = table["compositional"] / table["spectral"]
        return table

    def to_frame(self) -> pd.DataFrame:
        """A tidy table with a row per point.

        Returns:
            A DataFrame of the labels, x and y.

        Examples:
            >>> list(stimuli.to_frame())
            ['stimulus', 'kind', 'kernel', 'x', 'y']
        """
        row, column = np.nonzero(~np.isnan(self.y))
        table = self.labels.iloc[row].reset_index(drop=True)
        return table.assign(x=self.x[row, column], y=self.y[row, column])

    def plot(self) -> "Figure":
        """A sheet with a panel for each function.

        Returns:
            A matplotlib figure.

        Examples:
            >>> stimuli.plot().savefig("sheet.png")
        """
        from jaxcomp.experiments._panels import sheet

        if len(self) > _MOST_PANELS:
            raise ValueError(
                f"A sheet holds {_MOST_PANELS} functions, not {len(self)}. Plot a slice of them."
            )
        return sheet(self.x, self.y, self.labels)

    def save(self, path: str | Path) -> None:
        """Write a tidy .csv, a .json with an object per function, or a .png, .svg or .pdf sheet.

        Examples:
            >>> import pandas as pd
            >>> stimuli.save("stimuli.csv")
            >>> ex.Stimuli.from_frame(pd.read_csv("stimuli.csv"))
            <2 stimuli of up to 20 points>
        """
        path = Path(path)
        suffix = path.suffix.lower()
        if suffix == ".csv":
            write_csv(self.to_frame().assign(**{KEY: VERSION}), path)
        elif suffix == ".json":
            functions = [function | {KEY: VERSION} for function in as_records(self)]
            write_atomically(path, json.dumps(functions).encode())
        elif suffix in (".png", ".svg", ".pdf"):
            self.plot().savefig(path)
        else:
            raise ValueError(f"Cannot write {path}. End it in .csv, .json, .png, .svg or .pdf.")


def _is_a_label(column: pd.Series, stimulus: np.ndarray) -> bool:
    """Whether a column of a table of points says something of each whole function."""
    if column.name in ("stimulus", "x", "y", KEY):
        return False
    if column.name in ("kind", "kernel"):
        return True
    plain = pd.api.types.infer_dtype(column.astype(object)) in _PLAIN
    return plain and column.groupby(stimulus).nunique(dropna=False).max() == 1


def as_records(stimuli: Stimuli) -> list[dict[str, Any]]:
    """Each function's labels, x and y, as plain JSON values."""
    return [
        row | {"x": x[~np.isnan(y)].tolist(), "y": y[~np.isnan(y)].tolist()}
        for row, x, y in zip(records(stimuli.labels), stimuli.x, stimuli.y, strict=True)
    ]


def as_points(curves: list[dict[str, Any]]) -> pd.DataFrame:
    """Such records as a table with a row for each point."""
    return pd.DataFrame(curves).explode(["x", "y"], ignore_index=True)


def rows_of(stimuli: Stimuli, names: pd.Series) -> np.ndarray:
    """The row of `stimuli` for each cell in a column of the responses."""
    return positions(names, stimuli.names, "the name of one of the stimuli")


def shared_inputs(stimuli: Stimuli) -> np.ndarray:
    """The one x that all the stimuli have."""
    if not (stimuli.x == stimuli.x[0]).all():
        raise ValueError("This needs stimuli that all have their points at the same x.")
    return stimuli.x[0]


def as_batch(x: ArrayLike, y: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """`x` and `y` as float arrays of one shape (batch, n)."""
    x, y = np.asarray(x, float), np.atleast_2d(np.asarray(y, float))
    if y.ndim != 2 or not y.size or x.shape not in (y.shape, y.shape[1:]):
        raise ValueError(
            f"y must be (batch, n) and x (n,) or (batch, n), not {y.shape} and {x.shape}."
        )
    return np.broadcast_to(x, y.shape), y


def stack_ragged(rows: Sequence[np.ndarray]) -> np.ndarray:
    """Rows of different lengths as one array, ending in NaN."""
    width = max(map(len, rows))
    return np.array([np.pad(row, (0, width - len(row)), constant_values=np.nan) for row in rows])
