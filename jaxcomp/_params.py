"""The parameters of a tree, as a pytree and as a flat vector."""

from functools import cache
from typing import Any, NamedTuple

from jaxcomp._grammar import Kernel


class Params(NamedTuple):
    """A tree's parameters, in the data's units, in the order of its ``terms`` and ``leaves``."""

    variances: Any  # (terms,)
    factors: tuple[dict[str, Any], ...]  # one for each leaf of the tree
    noise_variance: Any


class Entry(NamedTuple):
    """What one place of the flat vector holds: the noise, the variances, then leaf by leaf."""

    role: str
    leaf: int = -1
    name: str = ""
    column: int = 0


@cache
def entries(tree: Kernel, columns: int) -> tuple[Entry, ...]:
    own = [
        Entry(role, index, name, column)
        for index, leaf in enumerate(tree.leaves)
        for name, role in leaf.kind.parameters
        for column in (range(columns) if leaf.column is None else [leaf.column])
    ]
    return (Entry("noise"), *[Entry("variance")] * len(tree.terms), *own)


def unflatten(tree: Kernel, values: Any, columns: int) -> Params:
    """Parameters from the last axis of ``values``, which may be padded."""
    place = 1 + len(tree.terms)
    variances, factors = values[..., 1:place], []
    for leaf in tree.leaves:
        width, factor = leaf.width(columns), {}
        for name, _ in leaf.kind.parameters:
            factor[name] = values[..., place] if width == 1 else values[..., place : place + width]
            place += width
        factors.append(factor)
    return Params(variances, tuple(factors), values[..., 0])


def check_params(tree: Kernel, params: Params, columns: int) -> None:
    """Refuse arrays that are not this tree's, which JAX would broadcast or clamp in silence."""
    check_columns(tree, columns)
    if params.variances.shape != (len(tree.terms),) or params.noise_variance.ndim:
        raise ValueError(
            f"{tree} takes variances of shape ({len(tree.terms)},), one for each term, and one "
            f"noise_variance; got shapes {params.variances.shape} and "
            f"{params.noise_variance.shape}. Use jax.vmap for a batch."
        )
    wanted = [sorted(name for name, _ in leaf.kind.parameters) for leaf in tree.leaves]
    if (given := [sorted(factor) for factor in params.factors]) != wanted:
        raise ValueError(
            f"{tree} takes a dict of parameters for each of {tree.leaves}, in that order, with the "
            f"keys {wanted}; got {given}. Start from init_params."
        )
    for leaf, factor in zip(tree.leaves, params.factors, strict=True):
        for name, value in factor.items():
            if value.shape not in ((), (leaf.width(columns),)):
                raise ValueError(
                    f"The {name} of {leaf} is one number, or one for each column that it reads "
                    f"({leaf.width(columns)}); got shape {value.shape}."
                )


def check_columns(tree: Kernel, columns: int) -> None:
    for leaf in tree.leaves:
        if leaf.column is not None and leaf.column >= columns:
            raise ValueError(
                f"{leaf} reads column {leaf.column}, but x has {columns}. Columns count from 0."
            )
