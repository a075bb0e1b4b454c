"""What a search asks of the scan for periods: the peaks against its fits, and any fast cycle."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcomp._data.series import Series, extent_of
from jaxcomp._fitting.model import ROLE_NUMBERS, Bound, Model, Problem, Trees
from jaxcomp._fitting.periods import Band, Peaks, Ruler, Spectrum, bands, narrowest
from jaxcomp._kernels.roles import LENGTH, NOISE, OFF, PERIOD, ROOT12, STIFF, VARIANCE, Scales
from jaxcomp._runtime.lanes import IDLE, Work, map_live
from jaxcomp._solvers.solver import Solver
from jaxcomp._support.numerics import Either

WHITE = -1  # The slot of white noise, which needs no fit.
_FEWEST = 20, 8  # Points that can show a fast cycle: any, and one in a range that is stated.
_PER_PERIOD = 8  # Spacings in a series' fastest cycle, once that has been found.
_CLEAR = 6.5  # Nats, besides log n, that a fast cycle must gain.
_FITTED = 7  # Points of noise that a parabola and the best of so many waves fit away.
_RIVAL = 3.0  # Nats by which it may be behind the best of all cycles.


class Scans(NamedTuple):
    """The scans of a step, (scans, ...). Each is against a fit, along every column asked for."""

    slot: Either  # of the fit
    dropped: Either  # (P,): terms of it that become noise
    stiff: Either  # whether its curves are made too stiff to follow a cycle
    weighted: Either  # whether the cycle is times a line
    sinusoid: Either  # whether it has no harmonics
    codes: Either  # (columns,): of the limits of its frequency; 0 where it is not wanted


def scan(model: Model, problem: Problem, trees: Trees, theta: Array, scans: Scans) -> Peaks:
    """Peaks (scans, columns, peaks), given each slot's θ."""
    trees = jax.tree.map(lambda part: part[jnp.maximum(scans.slot, 0)], trees)
    theta = jax.vmap(_background)(trees.roles, theta[scans.slot], scans)
    fastest = problem.table[scans.codes, 1] * extent_of(problem.series.x)
    live = (scans.codes > 0) & ~jnp.isnan(theta).any(1, keepdims=True)
    choice = trees.solver(problem, live) * len(model.bands) + narrowest(model.bands, fastest)
    works = [
        Work(Bound(_scan, model, solver, band), min(width, _width(band)))
        for solver, width in zip(model.solvers, model.widths, strict=True)
        for band in model.bands
    ]
    operands = (
        jax.tree.map(lambda part: part[None, None], problem),
        *jax.tree.map(lambda part: part[:, None], (trees, theta, scans)),
        jnp.arange(live.shape[1])[None],
    )
    blank = Peaks.none(problem.series.y, *live.shape)
    return map_live(works, jnp.where(live, choice, IDLE), operands, blank)


def _background(roles: Array, fit: Array, scan: Scans) -> Array:
    noise, length, variance = (roles == ROLE_NUMBERS[role] for role in (NOISE, LENGTH, VARIANCE))
    lost = jnp.max(jnp.where(scan.dropped, fit, OFF))
    floor = jnp.where(scan.stiff, jnp.maximum(lost, -1), lost)
    theta = jnp.where(noise, jnp.logaddexp(fit, floor), fit)
    theta = jnp.where(length & scan.stiff, jnp.maximum(theta, STIFF), theta)
    white = jnp.where(variance, OFF, 1.0 - noise).astype(fit.dtype)
    return jnp.where(scan.slot == WHITE, white, jnp.where(scan.dropped, OFF, theta))


def _scan(
    model: Model,
    solver: Solver,
    band: Band,
    live: Array,
    problem: Problem,
    tree: Trees,
    theta: Array,
    scan: Scans,
    column: Array,
) -> Peaks:
    objective, series = model.objective(solver, live, problem, tree, theta), problem.series
    points, (slowest, fastest) = objective.points, problem.table[scan.codes[column], :2]
    ruler = Ruler.of(band, series, column, fastest)
    # Weights come only with white noise or a line, whose S their mean square of 1 leaves alone.
    across = (series.x - series.x.min(0)) / extent_of(series.x)
    weights = jnp.where(scan.weighted, (across[:, column] - 0.5) * ROOT12, 1) * points.seen
    lags = ruler.lags(points.seen.astype(theta.dtype))
    if objective.cells == len(weights):
        lags = lags._replace(cells=None, size=len(weights))
    found = solver.evaluate(objective.covariance(theta), points, lags=lags)
    quadratic = found.score.quadratic
    spectrum = Spectrum.of(ruler, points.seen, found.alpha * weights, quadratic, found.lag_sums)
    peaks = spectrum.peaks(jnp.maximum(slowest, 0.25), fastest, scan.sinusoid)
    return peaks._replace(log_variance=peaks.log_variance + jnp.log(quadratic / points.n))


def _width(band: Band) -> int:
    """As many lanes as have spectra that fit a core's cache."""
    return max((1 << 17) // (band.reach * band.cells * band.density), 1)


def resolved_spacing(codes: tuple[int, ...], problem: Problem) -> Array:
    """The spacing, made fine enough for any cycle that uneven points show below their usual gap.

    `codes` are those of the frequencies that are sought.
    """
    series, limits = problem.series, problem.table[np.array(codes)]
    slowest, fastest = jnp.maximum(limits[:, 0].min(), 0.5), limits[:, 1].max()
    x, spacing, seen = series.x[:, 0], series.grid.spacing, ~jnp.isnan(series.y)
    n, nyquist = seen.sum(), Scales(spacing[0]).nyquist
    stated, y = ~jnp.isclose(fastest, nyquist), _about_a_parabola(x, series.y)
    # A cycle that falls between the points makes even near neighbours unlike each other.
    gaps = jnp.diff(x) / spacing[0]
    near = seen[1:] & (gaps > 0.2) & (gaps < 1.05)
    rough = jnp.sum(jnp.diff(y) ** 2 * near) * n >= 0.6 * jnp.sum(y**2) * near.sum()
    enough = (n >= jnp.where(stated, *_FEWEST[::-1])) & (jnp.sum(y**2) > 1e-12 * n)
    live = ~series.grid.found & enough & jnp.where(stated, fastest > nyquist, rough)
    work = Work(Bound(_fast_cycle, bands(len(x))[-1]), 1)
    operands = series, y, slowest, fastest, stated
    found = map_live([work], jnp.where(live, 0, IDLE), operands, jnp.zeros_like(nyquist))
    return jnp.where(found > 0.7 * nyquist, 1 / (_PER_PERIOD * found), spacing)


def _fast_cycle(
    band: Band, _: Array, series: Series, y: Array, slowest: Array, fastest: Array, stated: Array
) -> Array:
    """The fastest frequency that stands out past the usual limit, or 0."""
    seen, nyquist = ~jnp.isnan(series.y), Scales(series.grid.spacing[0]).nyquist
    reach = jnp.where(stated, fastest, jnp.maximum(256 * seen.sum(), 1 << 15)).astype(y.dtype)
    ruler = Ruler.of(band, series, 0, reach)
    spectrum = Spectrum.of(ruler, seen, y, jnp.sum(y**2), None)
    # Where all x are multiples of one step, faster cycles repeat slower ones exactly.
    frequency = jnp.arange(len(spectrum.aliased)) * (ruler.step / ruler.stride)
    echoes = (ruler.power(seen.astype(y.dtype)) > 0.93 * spectrum.n**2) & (frequency > 4)
    reach = jnp.minimum(reach, jnp.min(jnp.where(echoes & ~stated, frequency, jnp.inf)) / 2)
    gains, places = spectrum.shortlist(slowest, reach, jnp.asarray(False))
    clear = (gains * (1 - _FITTED / spectrum.n) > jnp.log(spectrum.n) + _CLEAR) | stated
    found = jnp.where(clear & (gains >= gains[0] - _RIVAL), places * ruler.step, 0).max()
    return jnp.where(stated | (found > nyquist), found, 0)


@partial(jax.jit, static_argnums=1)
def plain_peaks(series: Series, column: int, slowest: Array, fastest: Array) -> Array:
    """The frequencies of the strongest sinusoids about a parabola, with no fit to scan against."""
    y = _about_a_parabola(series.x[:, column], series.y)
    ruler = Ruler.of(bands(len(y))[0], series, column, fastest)
    spectrum = Spectrum.of(ruler, ~jnp.isnan(series.y), y, jnp.sum(y**2), None)
    gains, places = spectrum.shortlist(jnp.maximum(slowest, 0.25), fastest, jnp.asarray(True))
    return jnp.where(gains > -jnp.inf, places * ruler.step, PERIOD.neutral)


def _about_a_parabola(x: Array, y: Array) -> Array:
    """With 0 where y is missing."""
    seen = ~jnp.isnan(y)
    earlier: list[Array] = []
    y = jnp.where(seen, y, 0)
    for power in range(3):
        basis = jnp.where(seen, (x - 0.5) ** power, 0)
        basis -= sum(other * jnp.sum(other * basis) for other in earlier)
        earlier.append(basis / jnp.maximum(jnp.linalg.norm(basis), 1e-6))
        y -= earlier[-1] * jnp.sum(earlier[-1] * y)
    return y
