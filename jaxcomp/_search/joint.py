"""What a fit says jointly of a few points and of some other columns, by any solver.

Least squares on covariates, and every size that has an interval, are made of this on the host.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxcomp._data.series import sorting
from jaxcomp._fitting.objective import Objective
from jaxcomp._grammar.trees import Kernel
from jaxcomp._kernels.params import index_of
from jaxcomp._search.chunks import Chunk
from jaxcomp._search.tasks import Lane, Task, run
from jaxcomp._support.numerics import Either

PROBES = 64
_COLUMNS = 8  # Their number is padded to this times a power of two.


class Joint(NamedTuple):
    """Of the function f, or some of its terms, at m points. H (p, n) are the other columns."""

    mean: Either  # (m,)
    covariance: Either  # (m, m)
    noise: Either  # (m,): the variance of an observation about the function
    coupling: Either  # (p, m): H C⁻¹ cov(y, f), which is the mean if a column were y
    gram: Either  # (1 + p, 1 + p): [y; H] C⁻¹ [y; H]ᵀ


class Probe(NamedTuple):
    tree: Kernel
    row: int  # in the chunk
    theta: np.ndarray
    x: np.ndarray  # up to PROBES points, in the data's units
    terms: Sequence[bool] | None = None  # By default all, with the unknown mean.


def probe(chunk: Chunk, probes: Sequence[Probe], columns: np.ndarray | None = None) -> list[Joint]:
    """In the data's units, about y's mean. `columns` (series, n, p) is in the data's order."""
    tasks = []
    columns = np.zeros((*chunk.data.y.shape, 0)) if columns is None else columns
    count, order = columns.shape[-1], sorting(*chunk.data[:2])[:, : chunk.shape.n, None]
    size = _COLUMNS << (max(count - 1, 0) // _COLUMNS).bit_length()
    extra = np.zeros((len(order), size, chunk.shape.n))
    extra[:, :count, : order.shape[1]] = np.take_along_axis(columns, order, 1).swapaxes(1, 2)
    for tree, row, theta, x, terms in probes:
        shift, span = (part[row, 0] for part in chunk.series.frame)
        kept = np.ones(chunk.job.layout(tree).parameters + 1)
        if terms is not None:
            kept[[*index_of(tree, 1).variances, -1]] = [*terms, False]
        options = np.concatenate([np.resize((x - shift) / span, PROBES), kept])
        tasks.append(Task(tree, np.array([row]), theta[None, None], options=options))
    shapes = (PROBES,), (PROBES, PROBES), (PROBES,), (count, PROBES), (count + 1, count + 1)
    blank = Joint(*(np.full(shape, np.nan) for shape in shapes))
    outputs, found = run(_joint, chunk, tasks, blank, extra), []
    for (_, row, _, x, _), output in zip(probes, outputs, strict=True):
        mean, covariance, noise, coupling, gram = (part[0, 0] for part in output)
        scale, m = chunk.heights.scale[row], slice(len(x))
        unit = np.r_[1, np.full(count, 1 / scale)]
        spread = covariance[m, m] * scale**2, noise[m] * scale**2
        found.append(Joint(mean[m] * scale, *spread, coupling[:, m], gram * unit * unit[:, None]))
    return found


def _joint(objective: Objective, lane: Lane) -> Joint:
    new, kept, level = jnp.split(lane.options, [PROBES, PROBES + len(lane.theta)])
    points, whole = objective.points, objective.covariance(lane.theta)
    new, split = objective.inputs(new[:, None]), 1 + len(lane.extra)
    part = whole.at(whole.values * jnp.append(jnp.clip(objective.placed(kept), 0, 1), level))
    rows = jnp.concatenate([points.y[None], lane.extra, part.signal(points.x[None], new[:, None])])
    solution = objective.solver.condition(whole, points).solution
    products = solution.information(jnp.where(points.seen, rows, 0))
    return Joint(
        mean=products[0, split:],
        covariance=part.signal(new[:, None], new[None]) - products[split:, split:],
        noise=whole.noise(new),
        coupling=products[1:split, split:],
        gram=products[:split, :split],
    )
