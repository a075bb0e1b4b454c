"""Users' own base kernels."""

import re
from collections.abc import Callable, Iterable, Mapping

import jax
from jax import Array

from jaxcomp._grammar.trees import KINDS, Kind, Leaf
from jaxcomp._kernels.roles import CYCLIC, ROLES

_USER_ROLES = ("length", "period", "frequency", "location", "shape")


def define_kernel(
    name: str,
    covariance: Callable[..., Array],
    parameters: Mapping[str, str] | None = None,
    *,
    stationary: bool = False,
    description: str | None = None,
) -> Leaf:
    """Add a base kernel, which can then be composed, parsed and fitted like the others.

    ``covariance(x1, x2, **parameters)`` works elementwise on JAX arrays, in the data's units.
    ``parameters`` gives each parameter's role, which sets its bounds and starts: "length",
    "period", "frequency", "location" or "shape" (positive, with no unit). Set ``stationary``
    if it depends on x1 - x2 alone: that opens the fast paths for grids.

    Returns:
        The new kernel, as a tree of one leaf.

    Examples:
        >>> def cauchy(x1, x2, scale):
        ...     return 1 / (1 + ((x1 - x2) / scale) ** 2)
        >>> CAUCHY = jc.define_kernel("CAUCHY", cauchy, {"scale": "length"}, stationary=True)
        >>> jc.parse("LIN + CAUCHY") == LIN + CAUCHY
        True
    """
    name, parameters = name.upper(), dict(parameters or {})
    if not re.fullmatch(r"[A-Z][A-Z0-9_]*", name):
        raise ValueError(f"Name a kernel with letters, digits and underscores; got {name!r}.")
    if name in KINDS and not KINDS[name].custom:
        raise ValueError(f"{name} is built in. Choose another name.")
    for parameter, role in parameters.items():
        if role not in _USER_ROLES:
            raise ValueError(f"{parameter} has the role {role!r}. Choose from {_USER_ROLES}.")
        if parameter in ("kind", "column"):
            raise ValueError(f"A result's JSON has its own use for {parameter!r}. Rename it.")
    _check_formula(name, covariance, parameters)
    noun = description or f"a function drawn from {name}"
    KINDS[name] = Kind(
        name=name,
        covariance=covariance,
        parameters=tuple(parameters.items()),
        noun=noun,
        modifier=f"scaled by {noun}",
        stationary=stationary,
        cyclic=any(ROLES[role] in CYCLIC for role in parameters.values()),
    )
    return Leaf(KINDS[name])


def _check_formula(name: str, covariance: Callable[..., Array], parameters: Iterable[str]) -> None:
    """Trace a user's formula now, where a fault would otherwise surface deep inside a search."""
    x1, x2, scalar = (jax.ShapeDtypeStruct(shape, "float32") for shape in ((3, 1), (1, 2), ()))
    call = f"covariance({', '.join(['x1', 'x2', *parameters])})"
    try:
        shape = jax.eval_shape(covariance, x1, x2, **dict.fromkeys(parameters, scalar)).shape
    except TypeError as error:
        raise ValueError(
            f"{name} must be a function {call}, written with jax.numpy. Calling it gave: {error}"
        ) from error
    if shape != (3, 2):
        raise ValueError(
            f"{name}'s {call} must work elementwise: x1 of shape (3, 1) and x2 of shape (1, 2) "
            f"should give (3, 2), but gave {shape}."
        )
