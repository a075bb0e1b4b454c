"""The posterior of a tree's parameters as a normal about its mode, and the evidence under it."""

import math
from types import ModuleType
from typing import NamedTuple

import numpy as np
from jax.scipy import special as traced

from jaxcomp._data.grid import Grid
from jaxcomp._fitting.limits import Limits
from jaxcomp._kernels.roles import FAR
from jaxcomp._solvers.triangular import inverse_root
from jaxcomp._support.numerics import A, Either

_FOLD = 0.03  # In cycles over the span: the width that is given to a peak at half a cycle a step.


class Laplace(NamedTuple):
    occam: Either  # The log evidence is this less the loss at the mode.
    root: Either  # (..., P, P): times its transpose, the covariance of θ


def sharpened(curvature: A, theta: A, cyclic: A, grid: Grid) -> A:
    """With some curvature in any frequency that is at half a cycle a step.

    The likelihood is symmetric about that frequency. So ∂C vanishes there, and the average
    information with it, however sharp the peak is.
    """
    xp: ModuleType = theta.__array_namespace__()
    at_fold = cyclic & grid.found[..., None] & (abs(0.5 / grid.spacing[..., :1] - theta) < _FOLD)
    return curvature + xp.eye(theta.shape[-1], dtype=theta.dtype) * at_fold[..., None] / _FOLD**2


def laplace(theta: Either, curvature: Either, limits: Limits, free: Either) -> Laplace:
    """From the mode (..., P) and the loss's curvature there. Only the `free` are integrated."""
    xp: ModuleType = theta.__array_namespace__()
    free, normal = free & (limits.lower < limits.upper), limits.precision > 0
    # An angle with no bounds comes round after π.
    width = xp.where(free & (limits.upper < FAR), limits.upper - limits.lower, math.pi)
    # With this much curvature, a flat likelihood under a flat prior integrates to 1, as it should.
    ridge = xp.where(free, xp.where(normal, 0, 2 * math.pi / width**2), 1)
    eye = xp.eye(theta.shape[-1], dtype=theta.dtype)
    matrix = curvature * (free[..., None] & free[..., None, :]) + ridge[..., None] * eye
    unit = xp.sum(matrix * eye, axis=-1) ** -0.5
    scaled = xp.nan_to_num(matrix * unit[..., None] * unit[..., None, :])
    if xp is np:
        from scipy.special import ndtr  # Slow to import, and the pure functions do without it.

        sizes, axes = np.linalg.eigh(scaled)
        spreads = np.maximum(sizes, 1e-12) ** -0.5
        root = axes * spreads[..., None, :]
    else:
        ndtr, root = traced.ndtr, inverse_root(scaled + 100 * xp.finfo(theta.dtype).eps * eye)
        spreads = xp.diagonal(root)
    sd = unit * xp.linalg.norm(root, axis=-1)

    def within(lower: Either, upper: Either, centre: Either, sd: Either) -> Either:
        flip = xp.where(lower > centre, -1, 1)  # The lower tail keeps its digits.
        mass = ndtr(flip * (upper - centre) / sd) - ndtr(flip * (lower - centre) / sd)
        return xp.log(xp.maximum(abs(xp.where(normal & free, mass, 1)), 1e-30))

    prior_sd = xp.where(normal, limits.precision, 1) ** -0.5
    lower, upper = (limits.warped(end)[0] for end in (limits.lower, limits.upper))
    kept = within(limits.lower, limits.upper, theta, sd) - within(
        lower, upper, limits.centre, prior_sd
    )
    each = xp.where(normal, kept - xp.log(prior_sd), xp.log(math.sqrt(2 * math.pi) / width))
    occam = xp.sum((each + xp.log(unit)) * free + xp.log(spreads), axis=-1)
    return Laplace(occam, (unit * free)[..., None] * root)
