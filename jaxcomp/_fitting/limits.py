"""What holds a fit in: bounds, the longest step, and the prior.

A series has a table with a row for each role on each column, and a lane has a code for each of its
parameters, which is a row of that table.
"""

import itertools
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcomp._grammar.trees import Kernel
from jaxcomp._kernels.layout import Layout, Structure
from jaxcomp._kernels.params import index_of
from jaxcomp._kernels.roles import FAR, ROLES, Coordinate, Scales
from jaxcomp._support.numerics import A

HELD = 0  # The code of a parameter that stays where it starts.
_FAST = 0.7  # Of the Nyquist frequency.


class Limits(NamedTuple):
    """Of each parameter, in θ. The prior is normal, or flat where its precision is 0."""

    lower: Array
    upper: Array
    cap: Array
    centre: Array
    precision: Array


def table(spacing: A, float32: bool, prior: bool) -> A:
    """(..., codes, the fields of Limits), for series whose spacing is (..., columns)."""
    xp, rows = (
        spacing.__array_namespace__(),
        [(-FAR, FAR, 1, 0, 0), *_rows(spacing, float32, prior)],
    )
    cells = [xp.zeros_like(spacing[..., 0]) + cell for row in rows for cell in row]
    return xp.stack(cells, axis=-1).reshape(*spacing.shape[:-1], len(rows), len(Limits._fields))


def _rows(
    spacing: np.ndarray | Array, float32: bool, prior: bool
) -> Iterator[tuple[Coordinate, ...]]:
    for column, role in itertools.product(range(spacing.shape[-1]), ROLES.values()):
        normal = (role.prior.centre, role.prior.sd**-2) if prior and role.prior else (0, 0)
        yield *role.bounds(Scales(spacing[..., column], float32, prior)), role.cap, *normal


@lru_cache(maxsize=1 << 16)
def codes(tree: Kernel, columns: int) -> np.ndarray:
    roles, entries = list(ROLES.values()), index_of(tree, columns).entries
    return np.array([1 + e.column * len(roles) + roles.index(e.role) for e in entries], np.int16)


def of_lane(
    layout: Layout, structure: Structure, spacing: Array, rows: Array, own: Array, theta: Array
) -> Limits:
    """From the series' table of `rows`, for the codes `own` and a start at θ."""
    limits = Limits(*rows[own].T)
    lower = limits.lower
    if layout.index.cycles:
        # All the harmonics of a cycle of under 3 spacings fall between the points. Their aliases
        # can mimic any longer cycle, and would report a year of monthly data as 12/5 months. So
        # such a cycle is kept near a sinusoid.
        periods, shapes = np.transpose(layout.index.cycles)
        nyquist = Scales(spacing[layout.columns_of(structure)[periods]]).nyquist
        fast = theta[structure.places[periods]] > _FAST * nyquist
        mild = jnp.any((jnp.arange(len(theta))[:, None] == structure.places[shapes]) & fast, 1)
        lower = jnp.where(mild, 0, lower)
    held = own == HELD
    return limits._replace(
        lower=jnp.where(held, theta, lower), upper=jnp.where(held, theta, limits.upper)
    )
