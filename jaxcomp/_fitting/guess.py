"""A first guess at a tree's parameters, which fits nothing and so compiles quickly."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxcomp._data.series import standardise
from jaxcomp._fitting import coordinates, scans
from jaxcomp._fitting.limits import Limits, PriorTable
from jaxcomp._gp.arguments import as_series
from jaxcomp._grammar.trees import Kernel
from jaxcomp._kernels.params import Params, check_columns, index_of
from jaxcomp._kernels.prior import NO_PRIOR
from jaxcomp._kernels.roles import CYCLIC, NOISE, VARIANCE, Scales


def init_params(tree: Kernel, x: ArrayLike, y: ArrayLike) -> Params:
    """Sensible parameters for the data, with any periods at the data's strongest cycles.

    Returns:
        `Params` in the data's units.

    Examples:
        >>> params = jc.init_params(PER, x, np.sin(2 * np.pi * x / 3))
        >>> round(float(params.factors[0]["period"]))
        3
    """
    points, values, _ = as_series(x, y, None)
    check_columns(tree, points.shape[1])
    return _init_params(tree, points, values)


@partial(jax.jit, static_argnums=0)
def _init_params(tree: Kernel, x: Array, y: Array) -> Params:
    series, heights = standardise(*lax.stop_gradient((x, y)), None, center=False)
    index, float32 = index_of(tree, x.shape[1]), y.dtype == jnp.float32
    priors = PriorTable(
        trees=(tree,), columns=x.shape[1], stated=NO_PRIOR, float32=float32, prior=False
    )
    limits = Limits(*priors.table(series.grid.spacing, series.frame, heights)[priors.codes(tree)].T)
    cycles = list(dict.fromkeys(index.entries[place].leaf for place in index.of(*CYCLIC)))
    shares, theta = {NOISE: -2.3, VARIANCE: -np.log(len(tree.terms))}, []
    for place, (role, _, leaf, _, column) in enumerate(index.entries):
        if role in CYCLIC:
            bounds = limits.lower[place], limits.upper[place]
            peaks = scans.plain_peaks(series, column, *bounds)
            theta.append(peaks[cycles.index(leaf) % len(peaks)])
        else:
            starts = role.starts(Scales(series.grid.spacing[column])) or [
                shares.get(role, role.neutral)
            ]
            theta.append(starts[max(leaf - 2, 0) % len(starts)])
    chosen = jnp.clip(jnp.array(theta, y.dtype), limits.lower, limits.upper)[
        np.int32(index.leaders)
    ]
    return index.unflatten(
        coordinates.to_values(tree, chosen, series.frame, heights.scale, float32)
    )
