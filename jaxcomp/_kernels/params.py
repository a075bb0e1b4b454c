"""The parameters of a tree, as a pytree and as a flat vector.

Only this file knows the order of the flat vector: the noise, each term's variance, then leaf by
leaf each parameter, column by column. Everything else asks an `Index` for places.
"""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcomp._grammar.edits import Edge
from jaxcomp._grammar.trees import Kernel, Leaf
from jaxcomp._kernels.roles import NOISE, PERIOD, ROLES, SHAPE, VARIANCE, Role
from jaxcomp._support.numerics import A


class Params(NamedTuple):
    """A tree's parameters, in the data's units, in the order of its ``terms`` and ``leaves``.

    Attributes:
        variances: one for each term.
        factors: for each leaf, its parameters by name.
        noise_variance: of an observation about the function.

    Examples:
        >>> factors = {"offset": 0.0}, {"period": 12.0, "lengthscale": 1.0}
        >>> params = jc.Params(variances=[0.5, 2.0], factors=factors, noise_variance=0.1)
        >>> print(jc.gram(LIN + PER, params, [2.0]))
        [[4.]]
    """

    # Users fill these with numbers, lists, or arrays of either kind.
    variances: Any  # (terms,)
    factors: tuple[dict[str, Any], ...]  # one for each leaf of the tree
    noise_variance: Any


class Entry(NamedTuple):
    """What one place of the flat vector holds."""

    role: Role
    term: int = -1
    leaf: int = -1
    name: str = ""
    column: int = 0


@dataclass(frozen=True, eq=False)
class Index:
    """The places of the flat vector of some terms and leaves, on inputs of some columns."""

    terms: int
    leaves: tuple[Leaf, ...]
    columns: int
    noise = 0

    @cached_property
    def entries(self) -> tuple[Entry, ...]:
        own = [
            Entry(ROLES[role], leaf=i, name=name, column=column)
            for i, leaf in enumerate(self.leaves)
            for name, role in leaf.kind.parameters
            for column in (range(self.columns) if leaf.column is None else [leaf.column])
        ]
        return Entry(NOISE), *(Entry(VARIANCE, term=t) for t in range(self.terms)), *own

    def __len__(self) -> int:
        return len(self.entries)

    @cached_property
    def variances(self) -> list[int]:
        """The place of each term's variance."""
        return self.of(VARIANCE)

    @cached_property
    def factors(self) -> list[dict[str, list[int]]]:
        """For each leaf, the places of each of its parameters."""
        found: list[dict[str, list[int]]] = [{} for _ in self.leaves]
        for place, entry in enumerate(self.entries):
            if entry.name:
                found[entry.leaf].setdefault(entry.name, []).append(place)
        return found

    def of(self, *roles: Role, leaves: Collection[int] | None = None) -> list[int]:
        """The places that have one of these roles (any, if none is given), in these leaves."""
        return [
            place
            for place, entry in enumerate(self.entries)
            if (not roles or entry.role in roles) and (leaves is None or entry.leaf in leaves)
        ]

    def mask(self, *roles: Role) -> np.ndarray:
        return np.array([entry.role in roles for entry in self.entries])

    @cached_property
    def cycles(self) -> list[tuple[int, int]]:
        """The place of each period, with that of each shape of its leaf on its column."""
        return [
            (period, shape)
            for period in self.of(PERIOD)
            for shape in self.of(SHAPE, leaves=[self.entries[period].leaf])
            if self.entries[shape].column == self.entries[period].column
        ]

    @cached_property
    def neutral(self) -> np.ndarray:
        """The θ with every term switched off."""
        return np.array([entry.role.neutral for entry in self.entries], float)

    @cached_property
    def basins(self) -> np.ndarray:
        return np.array([entry.role.basin for entry in self.entries])

    @cached_property
    def leaders(self) -> np.ndarray:
        """For each place, the first that has the same value: itself, unless it is shared."""
        first: dict[str, int] = {}
        found = np.arange(len(self))
        for place, entry in enumerate(self.entries):
            bias = dict(self.leaves[entry.leaf].biases).get(entry.name) if entry.name else None
            if bias and bias.shared:
                # A leaf that reads all the columns has a value for each, and shares each apart.
                column = entry.column if self.leaves[entry.leaf].column is None else 0
                found[place] = first.setdefault(f"{bias.shared} {column}", place)
                if self.entries[found[place]].role is not entry.role:
                    raise ValueError(
                        f"{bias.shared} is shared by a {self.entries[found[place]].role} and a "
                        f"{entry.role}, which differ in kind. Give each its own name."
                    )
        return found

    def run(self, flat: Array, leaves: range) -> Array:
        """The values (..., leaves, parameters) of neighbouring leaves of one kind."""
        places = self.of(leaves=leaves)
        return _take(flat, places).reshape(
            *flat.shape[:-1], len(leaves), len(places) // len(leaves)
        )

    def level(self, flat: Array) -> Array:
        """The value that may follow the parameters, or 0."""
        return flat[..., len(self) :].sum(-1)

    def flatten(self, params: Params) -> Array:
        parts = [params.noise_variance[None], params.variances]
        for leaf, factor in zip(self.leaves, params.factors, strict=True):
            width = leaf.width(self.columns)
            parts += [jnp.broadcast_to(factor[name], width) for name, _ in leaf.kind.parameters]
        return jnp.concatenate(parts)

    def unflatten(self, flat: A) -> Params:
        """Parameters from the last axis, which may be padded."""

        factors = tuple(
            {k: flat[..., at[0]] if len(at) == 1 else _take(flat, at) for k, at in own.items()}
            for own in self.factors
        )
        return Params(_take(flat, self.variances), factors, flat[..., self.noise])


def _take(flat: A, places: list[int]) -> A:
    """Neighbouring places as a slice, which compiles to less than a gather."""
    return flat[..., places[0] : places[-1] + 1] if places else flat[..., :0]


@lru_cache(maxsize=1 << 16)
def index_of(tree: Kernel, columns: int) -> Index:
    return Index(len(tree.terms), tree.leaves, columns)


@lru_cache(maxsize=1 << 16)
def sources(edge: Edge, columns: int) -> np.ndarray:
    """For each of the child's places, the parent's place that it continues, or −1."""
    known = index_of(edge.parent, columns).entries if edge.parent else [Entry(NOISE)]
    old, terms = {entry: place for place, entry in enumerate(known)}, edge.term_origins()

    def source(entry: Entry) -> int:
        term = terms[entry.term] if entry.term >= 0 else -1
        leaf = edge.origins[entry.leaf] if entry.leaf >= 0 else -1
        if term is None or leaf is None:
            return -1
        return old.get(entry._replace(term=term, leaf=leaf), -1)

    return np.array([source(entry) for entry in index_of(edge.child, columns).entries])


def has_role(leaf: Leaf, *roles: Role) -> bool:
    return any(ROLES[role] in roles for _, role in leaf.kind.parameters)


def check_columns(tree: Kernel, columns: int) -> None:
    if not isinstance(tree, Kernel):
        raise TypeError(f"Give a tree, such as LIN + PER or parse('LIN+PER'); got {tree!r}.")
    for leaf in tree.leaves:
        if leaf.column is not None and leaf.column >= columns:
            raise ValueError(
                f"{leaf} reads column {leaf.column}, but x has {columns}. Columns count from 0."
            )
