"""One lane's covariance, from its θ, its structure and its series."""

import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxcomp._covariance import leaf_values
from jaxcomp._fitting.coordinates import Frame, decode, line_variance
from jaxcomp._fitting.layout import Layout, Structure
from jaxcomp._grammar import Leaf
from jaxcomp._likelihood import factored
from jaxcomp._likelihood.factored import Bank
from jaxcomp._numerics import stored


class Series(NamedTuple):
    """A standardised series, padded at its end. A table of them has one more axis, in front."""

    x: Any  # (n, columns)
    y: Any  # (n,), NaN in the padding
    known_noise: Any  # (n,)
    cells: Any  # (n,): places on the grid, where there is one
    step: Any  # (columns,)
    frame: Frame
    limits: Any  # (columns × roles, Limits)


class Model(NamedTuple):
    """A lane's structure and series. Its methods are functions of θ."""

    layout: Layout
    structure: Structure
    series: Series
    jitter: float = 0.0

    @property
    def used(self) -> Array:
        """Which terms of the layout the tree has."""
        return jnp.any(self.structure.grouping.factors, 1)

    @property
    def frame(self) -> Frame | None:
        """The units to compute in, where standardised x would change the model.

        A user's kernel need not scale with x, and a dot product weighs its columns by their units.
        """
        kinds = [slot.kind for slot in self.layout.slots]
        frame = self.series.frame
        if any(kind.custom and not kind.stationary for kind in kinds):
            return frame
        if self.layout.columns > 1 or any(kind.custom for kind in kinds):
            return Frame(jnp.zeros_like(frame.shift), frame.scale)
        return None

    def inputs(self, x: Array) -> Array:
        return x if (frame := self.frame) is None else frame.shift + frame.scale * x

    def coordinates(self, theta: Array) -> Array:
        """θ in the order of the slots' parameters. Unused slots get a harmless 1."""
        padded = jnp.concatenate([theta, jnp.ones(1, theta.dtype)])
        return padded.at[self.structure.places].get(mode="promise_in_bounds")

    def variances(self, theta: Array) -> tuple[Array, Array]:
        """The noise, jitter included, and the terms' variances."""
        terms = jnp.where(self.used, jnp.exp(theta[1 : 1 + self.layout.terms]), 0)
        return jnp.exp(theta[0]) + self.jitter * jnp.sum(terms), terms

    def own(self, index: int, coordinates: Array) -> list[Array]:
        """One slot's coordinates, as scalars."""
        return [coordinates[i] for i in range(*self.layout.offsets[index : index + 2])]

    def factor(self, index: int, own: list[Array]) -> tuple[dict[str, Array], Array | float]:
        """A slot's parameters, and the variance that its formula has to be divided by."""
        kind, width = self.layout.slots[index]
        frame = self.frame or Frame(0.0, 1.0)
        if self.frame is not None and width == 1:
            frame = Frame(*(part[self.structure.columns[index]] for part in frame))
        values: dict[str, Array] = {}
        size: Array | float = 1.0
        for i, (name, role) in enumerate(kind.parameters):
            theta = own[i] if width == 1 else jnp.stack(own[i * width : (i + 1) * width])
            values[name] = decode(role, theta, frame)
            if role == "offset":
                size = jnp.sum(line_variance(theta, frame.scale))
        return values, size

    def leaf(self, index: int, own: list[Array], a: Array, b: Array) -> Array:
        """A slot's covariance between points that broadcast. WN is 1: its terms become noise."""
        kind, width = self.layout.slots[index]
        if kind.white:
            return jnp.ones(jnp.broadcast_shapes(a.shape, b.shape)[:-1], a.dtype)
        a, b = self.inputs(a), self.inputs(b)
        if width < self.layout.columns:
            a, b = (v[..., self.structure.columns[index], None] for v in (a, b))
        values, size = self.factor(index, own)
        values, share = jax.tree.map(stored, (values, jnp.asarray(1 / size, a.dtype)))
        return leaf_values(Leaf(kind), values, a, b) * share

    def leaves(self, theta: Array, a: Array, b: Array) -> list[Array]:
        coordinates = self.coordinates(theta)
        slots = range(len(self.layout.slots))
        return [self.leaf(i, self.own(i, coordinates), a, b) for i in slots]

    def terms(self, variances: Array, leaves: list[Array]) -> list[Array]:
        if self.layout.diagonal:
            return [variances[t] * leaves[t] for t in range(self.layout.terms)]
        products = []
        for t in range(self.layout.terms):
            product = variances[t]
            for i, leaf in enumerate(leaves):
                product = product * jnp.where(self.structure.grouping.factors[t, i], leaf, 1)
            products.append(product)
        return products

    def signal_variances(self, theta: Array) -> Array:
        """The terms' variances, with 0 for those that are noise."""
        return jnp.where(jnp.any(self.structure.grouping.terms, 0), self.variances(theta)[1], 0)

    def signal(self, theta: Array, leaves: list[Array]) -> Array:
        first, *rest = self.terms(stored(self.signal_variances(theta)), leaves)
        return sum(rest, first)

    def noise(self, theta: Array, x: Array) -> Array:
        """The fitted noise at each point of x."""
        level, variances = self.variances(theta)
        total = jnp.broadcast_to(level, x.shape[:1])
        if any(slot.kind.white for slot in self.layout.slots):
            white = variances - self.signal_variances(theta)
            total = sum(self.terms(white, self.leaves(theta, x, x)), total)
        return total

    def factored(self, theta: Array, size: int) -> factored.Factored:
        """The covariance as tables of `size` lags."""
        noise, variances = self.scales(theta)
        coordinates, grouping = self.coordinates(theta), self.structure.grouping
        banks = [self.bank(run, self.rows(run, coordinates)) for run in self.runs]
        return factored.build(
            banks, stored(variances), noise + self.series.known_noise, grouping, *self.axes(size)
        )

    @property
    def runs(self) -> list[range]:
        """The runs of slots that have one kind."""
        slots = self.layout.slots
        runs = (list(run) for _, run in itertools.groupby(range(len(slots)), slots.__getitem__))
        return [range(run[0], run[-1] + 1) for run in runs]

    def rows(self, run: range, coordinates: Array) -> Array:
        """The coordinates (slots, parameters) of a run."""
        offsets = self.layout.offsets
        return coordinates[offsets[run.start] : offsets[run.stop]].reshape(len(run), -1)

    def bank(self, run: range, rows: Array) -> Bank:
        values = jax.vmap(lambda row: self.factor(run.start, list(row))[0])(rows)
        return Bank(self.layout.slots[run.start].kind, len(run), jax.tree.map(stored, values))

    def scales(self, theta: Array) -> tuple[Array, Array]:
        """The noise, and what multiplies the formulas of each term."""
        noise, variances = self.variances(theta)
        coordinates = self.coordinates(theta)
        for i, slot in enumerate(self.layout.slots):
            if slot.kind.additive:
                line = self.factor(i, self.own(i, coordinates))[1]
                variances /= jnp.where(self.structure.grouping.factors[:, i], line, 1)
        return noise, variances

    def axes(self, size: int) -> tuple[Array, Array]:
        """x and the lags, on a grid."""
        step = self.series.step[0] * (1 if self.frame is None else self.frame.scale[0])
        return self.inputs(self.series.x)[:, 0], jnp.arange(size, dtype=step.dtype) * step

    def scatter(self) -> Array:
        """The matrix (slot parameters, P) that adds derivatives into their places in θ."""
        places, dtype = self.structure.places, self.series.x.dtype
        return jax.nn.one_hot(places, self.layout.parameters, dtype=dtype)
