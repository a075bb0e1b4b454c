"""A lane's tables of lags with their derivatives in θ.

Forward mode would carry every parameter through every product. But a parameter moves one leaf, so
it moves each term that has the leaf by the term times the leaf's logarithmic derivative.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcomp._fitting.model import Model
from jaxcomp._likelihood import factored
from jaxcomp._likelihood.common import matmul
from jaxcomp._likelihood.factored import Factored
from jaxcomp._numerics import stored


def tables(model: Model, theta: Array, size: int) -> tuple[Factored, Factored]:
    """The covariance, and its derivatives with one more axis in front."""
    (x, lags), grouping = model.axes(size), model.structure.grouping
    coordinates, scatter = model.coordinates(theta), model.scatter().T
    # Standing in for a leaf's zeros, this cancels between the term and the derivative.
    tiny = float(jnp.finfo(theta.dtype).tiny) ** (1 / 3)
    banks, values, offsets = [], [], model.layout.offsets
    of_table, of_envelope = (jnp.zeros((len(theta), len(a)), x.dtype) for a in (lags, x))
    for run in model.runs:
        rows = model.rows(run, coordinates)
        banks.append(model.bank(run, rows))
        value, slopes = _with_slopes(model, run, rows, x, lags)
        values.append(stored(jnp.where(jnp.abs(value) < tiny, tiny, value)))
        for k, slope in enumerate(slopes):
            into = scatter[:, offsets[run.start] + k : offsets[run.stop] : len(slopes)]
            logarithmic = _mix(into, slope / values[-1])
            if banks[-1].kind.envelope is None:
                of_table += logarithmic
            else:
                of_envelope += logarithmic
    noise, variances = model.scales(theta)
    of_noise, of_variances = jax.jacfwd(model.scales)(theta)
    terms = factored.terms(banks, values, stored(variances), grouping, len(x), size)
    of_table, of_envelope = stored(of_table), stored(of_envelope)
    scale = of_variances.T / jnp.where(variances > 0, variances, 1)  # (P, terms)
    owners = np.repeat(np.eye(len(model.layout.slots)), np.diff(offsets), 0).astype(x.dtype)
    leaf = matmul(scatter, jnp.asarray(owners))  # (P, slots)
    inside, enveloped = (
        matmul(leaf, a.T.astype(x.dtype)) for a in (grouping.factors, grouping.envelopes)
    )

    def by_group(weights: Array) -> Array:
        return _mix(stored(weights[:, None] * grouping.terms), terms.tables)

    of_noise = jnp.broadcast_to(of_noise[:, None], of_envelope.shape)
    if terms.white is not None:
        of_diagonal = 2 * of_envelope + of_table[:, :1]
        of_noise += _mix(scale, terms.white) + of_diagonal * _mix(inside, terms.white)
    jacobian = Factored(
        stored(by_group(scale) + of_table[:, None] * by_group(inside)),
        enveloped[..., None] * of_envelope[:, None] * terms.envelopes,
        of_noise,
    )
    return factored.combine(terms, noise + model.series.known_noise, grouping), jacobian


def _with_slopes(
    model: Model, run: range, rows: Array, x: Array, lags: Array
) -> tuple[Array, list[Array]]:
    """A run's values, and their derivatives in each of the kind's parameters."""

    def evaluate(rows: Array) -> Array:
        return factored.evaluate(model.bank(run, rows), x, lags)

    value, push = jax.linearize(evaluate, rows)
    directions = np.eye(rows.shape[1], dtype=rows.dtype)
    return value, [push(jnp.broadcast_to(direction, rows.shape)) for direction in directions]


def _mix(weights: Array, rows: Array) -> Array:
    """weights @ rows, for so few rows that one fused loop beats a call of a library."""
    parts = [weights[..., i, None] * row for i, row in enumerate(rows)]
    return sum(parts[1:], parts[0])
