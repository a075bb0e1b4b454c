"""The scan for periods: what a cycle at each frequency would add to a fitted model.

With e the complex sinusoid of frequency ν, let q = |eᴴα|² and S = eᴴC⁻¹e. A periodic term puts a
variance v_k on harmonic k, and gains about
−(n/2) log(1 − 2 Σ_k v_k q_k / (1 + v_k S_k) / yᵀα) − Σ_k log(1 + v_k S_k).
Both q and S come from FFTs, so all frequencies together cost one factorisation.
"""

import math
from typing import Generic, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcomp._fitting.objective import Objective
from jaxcomp._kernels.roles import ROOT12
from jaxcomp._solvers.interface import Lags
from jaxcomp._support.numerics import A

PEAKS = 8
REACH = 32  # Off a grid, the most spacings that are scanned for each point.
FLAT = math.pi / 2  # The angle of a line that weights all points alike.
_PER_CYCLE = 12  # The least number of frequencies for each cycle over the span.
_FINER = 4  # Uneven points are rounded to this fraction of a spacing.
_HARMONICS = 8
_SHAPES = (0.4, 0.8, 1.6, 4.0)
_STRENGTHS = (0.3, 1.5, 8.0, 50.0, 400.0, 5000.0)  # v₁ S₁


class Peaks(NamedTuple, Generic[A]):
    """The best frequencies, first to last, each with its best shape and variance."""

    gain: A
    frequency: A
    log_shape: A
    log_variance: A


class Probe(NamedTuple):
    """The kind of cycle that a scan tries."""

    angle: float | Array = FLAT  # of a line that weights it
    sinusoid: bool | Array = False  # whether it has no harmonics
    column: int | Array = 0  # that it runs along
    code: int | Array = 0  # of the limits of its frequency; 0 for none


def scan(objective: Objective, size: int, theta: Array, probe: Probe, rows: Array) -> Peaks[Array]:
    """Scan against the fit at θ, which must be at its best scale, over `size` spacings of span.

    `rows` is the series' table of limits.
    """
    points, series = objective.points, objective.series
    y, seen, n = points.y, points.seen, points.n
    sinusoid, column = jnp.asarray(probe.sinusoid, bool), jnp.asarray(probe.column, jnp.int32)
    x, spacing = series.x[:, column], series.grid.spacing[column]
    weight = jnp.cos(probe.angle) * (x - 0.5) * ROOT12 - jnp.sin(probe.angle)
    cells: Array | None = series.grid.cells
    finer, code = 1, jnp.asarray(probe.code, jnp.int32)
    slowest, fastest = rows[code, :2]
    if objective.cells == len(y):
        cells = None
    elif not objective.cells:
        finer, spacing = _FINER, jnp.maximum(spacing, 1 / jnp.minimum(size - 1, REACH * n))
        cells = jnp.where(seen, jnp.round(x / spacing * finer), 0).astype(jnp.int32)
    lags = Lags(jnp.where(seen, weight, 0), cells, size * finer)
    solution = objective.solver.evaluate(objective.covariance(theta), points, lags=lags)
    sums = solution.lag_sums
    rows = jnp.stack([solution.alpha * weight, seen.astype(y.dtype)])
    if cells is not None:
        rows = jnp.zeros((2, size * finer), y.dtype).at[:, cells].add(rows)
    length = 1 << math.ceil(math.log2(_PER_CYCLE * size))
    data, window, precision = jnp.fft.rfft(jnp.vstack([rows, sums]), length * finer)
    precision = jnp.maximum(precision.real, 1e-12 * sums[0])
    explained = jnp.abs(data) ** 2 / (precision * solution.score.quadratic)
    # Each series keeps the resolution of its own length, so that padding changes nothing.
    own = jnp.ceil(jnp.log2(_PER_CYCLE / spacing) - 1e-3)
    stride = jnp.maximum(length >> own.astype(jnp.int32), 1)
    index = jnp.arange(length // 2 + 1, dtype=jnp.int32) * stride
    multiples = jnp.arange(1, 2 * _HARMONICS + 1, dtype=jnp.int32)[:, None] * index
    wrapped = multiples & (length * finer - 1)
    folded = jnp.minimum(wrapped, length * finer - wrapped)
    # If r times the frequency aliases to zero, harmonics past r/2 repeat earlier ones, and
    # harmonic r/2 has a cosine but no sine.
    aliased = (jnp.abs(window) > 0.7 * n)[folded]
    repeated = lax.cummax(aliased.astype(jnp.int8), 0)[::2] > 0
    kept = ~repeated & ((finer == 1) | (multiples[:_HARMONICS] <= length))
    kept = (kept & ~sinusoid).at[0].set(True)
    strength = precision[folded[:_HARMONICS]]
    gains = _gains(
        jnp.where(kept, strength / strength[0], 0),
        jnp.where(aliased[1::2], 1, 2) * explained[folded[:_HARMONICS]],
        n,
    )
    frequency = index / (length * spacing)
    slowest = jnp.maximum(slowest, jnp.where(sinusoid, 0.25, jnp.where(code > 0, 0, 1.5)))
    allowed = (frequency >= slowest) & (frequency <= fastest * (1 + 1e-6)) & (index <= length // 2)
    best = jnp.where(allowed, gains.max(0), -jnp.inf)
    # Harmonics that lie on one strong cycle's sidelobes count it twice, so that its subharmonics
    # could take every place. The cycle that gains most as a plain sinusoid therefore comes first.
    plain = jnp.where(jnp.isfinite(best), gains[-len(_STRENGTHS) :].max(0), -jnp.inf).argmax()
    best = best.at[plain].set(best.max() + 1e-3)
    padded = jnp.pad(best, 1, constant_values=-jnp.inf)
    summit = (best > padded[:-2]) & (best >= padded[2:])
    gain, where = lax.top_k(jnp.where(summit, best, -jnp.inf), PEAKS)
    shape, level = jnp.divmod(gains[:, where].argmax(0), len(_STRENGTHS))
    first = jnp.where(sinusoid, 0.5, jnp.asarray(_harmonic_weights()[:, 0], y.dtype)[shape])
    variance = jnp.asarray(_STRENGTHS, y.dtype)[level] / (strength[0, where] * first)
    log_shape = jnp.log(jnp.asarray(_SHAPES, y.dtype))[shape]
    return Peaks(gain.astype(y.dtype), frequency[where], log_shape, jnp.log(variance))


def _harmonic_weights() -> np.ndarray:
    """e^(−z) I_k(z) with z = 1/ℓ², for each shape ℓ: the Fourier coefficients of PER."""
    z = np.array(_SHAPES)[:, None] ** -2
    kernel = np.exp(z * (np.cos(np.linspace(0, 2 * np.pi, 64, endpoint=False)) - 1))
    return np.fft.rfft(kernel).real[:, 1 : _HARMONICS + 1] / 64


def _gains(strength: Array, explained: Array, n: Array) -> Array:
    """The gain (shapes × strengths, frequencies). It only ranks starts, so float32 will do."""
    strength, explained, n = (a.astype(jnp.float32) for a in (strength, explained, n))
    weights = _harmonic_weights()
    grid = (weights / weights[:, :1])[:, None] * np.array(_STRENGTHS)[:, None]
    grid = grid.reshape(-1, _HARMONICS).astype(np.float32)
    share, cost = jnp.float32(0), jnp.float32(1)
    for k in range(_HARMONICS):
        load = grid[:, k, None] * strength[k]
        share += explained[k] * load / (1 + load)
        cost *= 1 + load
    return -0.5 * n * jnp.log(jnp.maximum(1 - share, 1e-3)) - jnp.log(cost)
