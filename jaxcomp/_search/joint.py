"""What a fit says jointly of a few points, and of its basis columns' coefficients.

Every size that has an interval is made of this on the host.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxcomp._fitting.objective import Objective
from jaxcomp._grammar.trees import Kernel
from jaxcomp._kernels.params import index_of
from jaxcomp._search.chunks import Chunk
from jaxcomp._search.tasks import Lane, Task, run
from jaxcomp._support.compiler import matmul
from jaxcomp._support.numerics import Either

PROBES = 64


class Joint(NamedTuple):
    """Of the function, or some of its terms, at m points."""

    mean: Either  # (m,), without the mean of y
    covariance: Either  # (m, m)
    noise: Either  # (m,): the variance of an observation about the function
    quadratic: Either  # yᵀC⁻¹y
    coefficients: Either  # (p,): their posterior mean, where their prior is standard normal
    uncertainty: Either  # (p, p): and their covariance

    def of(self, weights: np.ndarray) -> tuple[float, float]:
        """The mean and the standard deviation of a weighted sum of the points."""
        return weights @ self.mean, max(weights @ self.covariance @ weights, 0) ** 0.5


class Probe(NamedTuple):
    tree: Kernel
    row: int  # in the chunk
    theta: np.ndarray
    x: np.ndarray  # up to PROBES points, in the data's units
    terms: Sequence[bool] | None = None  # By default all, with the unknown mean.
    basis: np.ndarray | None = None  # (m, p): the columns there, if their effects are wanted


def probe(chunk: Chunk, probes: Sequence[Probe]) -> list[Joint]:
    """In the data's units."""
    tasks, p = [], 0 if chunk.data.basis is None else chunk.data.basis.shape[-1]
    for tree, row, theta, x, terms, basis in probes:
        shift, span = (part[row, 0] for part in chunk.series.frame)
        kept, columns = np.ones(chunk.job.layout(tree).parameters + 1), np.zeros((PROBES, p))
        if terms is not None:
            kept[[*index_of(tree, 1).variances, -1]] = [*terms, False]
        columns[: len(x)] = 0 if basis is None else basis
        options = np.concatenate([np.resize((x - shift) / span, PROBES), kept, columns.ravel()])
        tasks.append(Task(tree, np.array([row]), theta[None, None], options=options))
    shapes = (PROBES,), (PROBES, PROBES), (PROBES,), (), (p,), (p, p)
    outputs, found = run(_joint, chunk, tasks, Joint(*(np.full(s, np.nan) for s in shapes))), []
    for own, output in zip(probes, outputs, strict=True):
        mean, covariance, noise, *rest = (part[0, 0] for part in output)
        scale, m = chunk.heights.scale[own.row], slice(len(own.x))
        found.append(
            Joint(mean[m] * scale, covariance[m, m] * scale**2, noise[m] * scale**2, *rest)
        )
    return found


def _joint(objective: Objective, lane: Lane) -> Joint:
    places = np.cumsum([PROBES, len(lane.theta), 1])
    new, kept, level, columns = jnp.split(lane.options, places)
    points, whole = objective.points, objective.covariance(lane.theta)
    basis = points.y[None][:0] if points.basis is None else points.basis
    new, columns = objective.inputs(new[:, None]), columns.reshape(PROBES, len(basis))
    part = whole.at(whole.values * jnp.append(jnp.clip(objective.placed(kept), 0, 1), level))
    cross = part.signal(points.x[None], new[:, None]) + matmul(columns, basis)
    prior = part.signal(new[:, None], new[None]) + matmul(columns, columns.T)
    rows = jnp.where(points.seen, jnp.concatenate([points.y[None], cross, basis]), 0)
    products = objective.solver.condition(whole, points).solution.information(rows)
    probes, others = slice(1, 1 + PROBES), slice(1 + PROBES, None)
    return Joint(
        mean=products[0, probes],
        covariance=prior - products[probes, probes],
        noise=whole.noise(new),
        quadratic=products[0, 0],
        coefficients=products[0, others],
        uncertainty=jnp.eye(len(basis), dtype=basis.dtype) - products[others, others],
    )
