"""The scan for periods: what a cycle at each frequency would add to a fitted model.

With e the complex sinusoid of frequency ν, let q = |eᴴα|² and S = eᴴC⁻¹e. A periodic term puts a
variance v_k on harmonic k, and gains about
−(n/2) log(1 − 2 Σ_k v_k q_k / (1 + v_k S_k) / yᵀα) − Σ_k log(1 + v_k S_k).
Both q and S come from FFTs, so all frequencies together cost one factorisation. Frequencies are in
cycles over the span. One past n pays log(ν / n), since there are so many more of those.
"""

import math
from typing import Generic, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcomp._data.series import Series, extent_of
from jaxcomp._solvers.interface import Lags
from jaxcomp._support.numerics import A, Either, power_of_two

PEAKS = 8
_SHORTLIST = 12
_HARMONICS = 8
_SHAPES = (0.4, 0.8, 1.6, 4.0)
_STRENGTHS = (0.3, 1.5, 8.0, 50.0, 400.0, 5000.0)  # v₁ S₁
_DISTINCT = 0.3  # Peaks that are nearer are one.
_BLOCKS = 1 << 12  # Sorting all the frequencies would take longer than the FFT.
_LONGEST_FFT = 1 << 23


class Peaks(NamedTuple, Generic[A]):
    """The best frequencies, first to last, each with its best shape and variance."""

    gain: A  # −inf where there is no peak
    frequency: A
    log_shape: A
    log_variance: A

    @classmethod
    def none(cls, like: A, *shape: int) -> "Peaks[A]":
        full = like.__array_namespace__().full_like
        return Peaks(*(full(like, value, shape=(*shape, PEAKS)) for value in (-np.inf, 2, 0, -1)))


class Band(NamedTuple):
    """The frequencies from 0 to `reach` that one size of FFT covers."""

    reach: int
    cells: int  # for each cycle at the reach, into which x is rounded
    density: int  # frequencies for each cycle over the span


def bands(n: int, cells: int = 0) -> tuple[Band, ...]:
    """For n points on a grid of so many cells or, without one, anywhere. The cheapest is first."""
    if cells:
        return (Band(power_of_two(cells - 1), 2, 8),)
    # A few points out of a hundred can show 50 cycles, and the next band costs 100 times as much.
    near = max(2 * power_of_two(n - 1), 64)
    # Uneven sampling can resolve cycles far below its usual gap.
    far = Band(int(np.clip(256 * near, 1 << 15, _LONGEST_FFT // 16)), 4, 4)
    return (Band(near, 8, 8), far) if 64 * near <= _LONGEST_FFT else (far,)


def narrowest(choices: tuple[Band, ...], fastest: Either) -> Either:
    """The place of the first band that reaches a frequency, or else of the last."""
    return sum((fastest > band.reach * 1.001 for band in choices[:-1]), 0 * (fastest > 0))


class Ruler(NamedTuple):
    """How one series uses a band. It has its own resolution, so that padding changes nothing."""

    band: Band
    cells: Array  # (n,): each point's
    on_grid: Array
    stride: Array  # between its frequencies, in the FFT
    step: Array  # the same, in cycles over the span

    @classmethod
    def of(cls, band: Band, series: Series, column: Array | int, fastest: Array) -> "Ruler":
        grid, x, extent = series.grid, series.x[:, column], extent_of(series.x)[column]
        x = (x - x.min()) / extent
        on_grid = grid.found & (grid.cells[-1] < band.reach * band.cells)
        wanted = jnp.where(on_grid, (grid.cells[-1] + 1) / band.cells, fastest * extent)
        coarser = jnp.floor(jnp.log2(band.reach / jnp.maximum(wanted, 1)) + 1e-4).astype(jnp.int32)
        stride = 1 << jnp.maximum(coarser, 0)
        last = jnp.where(on_grid, grid.cells[-1], band.reach * band.cells // stride - 1)
        cells = jnp.where(on_grid, grid.cells, jnp.round(x * last).astype(jnp.int32))
        stride = jnp.where(on_grid, _grid_stride(band, last), stride)
        step = last.astype(x.dtype) * stride / (band.reach * band.cells * band.density)
        return cls(band, cells, on_grid, stride, step / extent)

    def lags(self, weights: Array) -> Lags:
        return Lags(weights, self.cells, self.band.reach * self.band.cells)

    def spectrum(self, by_cell: Array) -> Array:
        """It only ranks starts, so float32 will do."""
        return jnp.fft.rfft(by_cell.astype(jnp.float32), math.prod(self.band))

    def power(self, values: Array) -> Array:
        by_cell = jnp.zeros_like(values, shape=self.band.reach * self.band.cells)
        spectrum = self.spectrum(by_cell.at[self.cells].add(values))
        return spectrum.real**2 + spectrum.imag**2


def _grid_stride(band: Band, last: Array) -> Array:
    spare = jnp.log2(band.reach * band.cells / (last.astype(jnp.float32) + 1))
    return 1 << jnp.maximum(jnp.floor(spare + 1e-6), 0).astype(jnp.int32)


class Spectrum(NamedTuple):
    """What the fit leaves at each frequency of an FFT."""

    ruler: Ruler
    n: Array
    precision: Array  # S
    explained: Array  # the share of yᵀα that its cosine and sine explain
    aliased: Array  # whether the points cannot tell it from a constant

    @classmethod
    def of(
        cls, ruler: Ruler, seen: Array, alpha: Array, quadratic: Array, lag_sums: Array | None
    ) -> "Spectrum":
        """Without `lag_sums`, C is the identity."""
        n, power = seen.sum(dtype=jnp.float32), ruler.power(alpha / jnp.sqrt(quadratic))
        precision = jnp.broadcast_to(n, power.shape)
        if lag_sums is not None:
            precision = ruler.spectrum(lag_sums).real
            precision = jnp.maximum(precision, 1e-6 * lag_sums[0].astype(jnp.float32))
        aliased = ruler.power(seen.astype(jnp.float32)) > 0.5 * n**2
        # Where twice the frequency aliases to zero, it has a cosine but no sine.
        no_sine = jnp.concatenate([aliased[::2], aliased[-3::-2]])
        return cls(ruler, n, precision, jnp.where(no_sine, 1, 2) * power / precision, aliased)

    def harmonics(self, values: Array, places: Array, count: int, sinusoid: Array) -> Array:
        """Values (count, ...) at so many harmonics of some places; 0 for one that adds nothing."""
        ruler, length = self.ruler, math.prod(self.ruler.band)
        orders = np.arange(1, 2 * count + 1, dtype=np.int32).reshape(-1, *[1] * places.ndim)
        multiples = jnp.round(orders * places).astype(jnp.int32) * ruler.stride
        wrapped = multiples & (length - 1)
        folded = jnp.minimum(wrapped, length - wrapped)

        def read(array: Array, where: Array) -> Array:
            return array.at[where].get(mode="promise_in_bounds", wrap_negative_indices=False)

        # If r times the frequency aliases to zero, harmonics past r/2 repeat earlier ones.
        first = jnp.min(jnp.where(read(self.aliased, folded), orders, 2 * count), 0)
        kept = (2 * orders[:count] <= first) & (ruler.on_grid | (4 * multiples[:count] <= length))
        return jnp.where(
            (kept & ~sinusoid) | (orders[:count] == 1), read(values, folded[:count]), 0
        )

    def shortlist(self, slowest: Array, fastest: Array, sinusoid: Array) -> tuple[Array, Array]:
        """The gains and places of the summits of a rough score, in which each harmonic is alone."""
        band = self.ruler.band
        places = jnp.arange(band.reach * band.density + 1, dtype=jnp.int32)
        alone = -0.5 * self.n * jnp.log(jnp.maximum(1 - self.explained, 1e-3))
        best, total = jnp.float32(-jnp.inf), jnp.float32(0)
        for count, gain in enumerate(self.harmonics(alone, places, band.density, sinusoid), 1):
            total += gain
            if count == power_of_two(count):
                best = jnp.maximum(best, total - count * (1 + jnp.log(1 + total / count)))
        best = self.charged(best, places, slowest, fastest)
        padded = jnp.pad(best, 1, constant_values=-jnp.inf)
        summits = jnp.where((best > padded[:-2]) & (best >= padded[2:]), best, -jnp.inf)
        return _largest(summits[1:], _SHORTLIST, offset=1)

    def charged(self, gains: Array, places: Array, slowest: Array, fastest: Array) -> Array:
        frequency = (places * self.ruler.step).astype(jnp.float32)
        allowed = (frequency >= slowest) & (frequency <= fastest * (1 + 1e-6))
        allowed &= 2 * places * self.ruler.stride <= math.prod(self.ruler.band)
        return jnp.where(allowed, gains - jnp.log(jnp.maximum(frequency / self.n, 1)), -jnp.inf)

    def peaks(self, slowest: Array, fastest: Array, sinusoid: Array) -> Peaks[Array]:
        """For a C at its best scale."""
        rough, summits = self.shortlist(slowest, fastest, sinusoid)
        places = summits[:, None].astype(jnp.float32) + np.linspace(-1, 1, 7, dtype=np.float32)
        precision, shares = (
            self.harmonics(own, abs(places), _HARMONICS, sinusoid)
            for own in (self.precision, self.explained)
        )
        gains = _gains(precision / precision[0], shares, self.n)
        gains = self.charged(gains, places, slowest, fastest).transpose(1, 0, 2)
        gains = gains.reshape(len(summits), -1)
        best, rows = gains.argmax(1), np.arange(len(summits))
        shape, strength, place = jnp.unravel_index(best, (len(_SHAPES), len(_STRENGTHS), 7))
        first = jnp.where(sinusoid, 0.5, jnp.asarray(_harmonic_weights()[:, 0])[shape])
        variance = jnp.asarray(_STRENGTHS)[strength] / (precision[0, rows, place] * first)
        # Harmonics that lie on one strong cycle's sidelobes count it twice, so that its
        # subharmonics could take every place. The rough score does not, so its best comes first.
        gain = jnp.where(jnp.isfinite(rough), gains.max(1), -jnp.inf)
        found = Peaks(
            gain.at[0].set(gain.max() + 1e-3),
            places[rows, place] * self.ruler.step,
            jnp.log(jnp.asarray(_SHAPES))[shape],
            jnp.log(variance),
        )
        return strongest(Peaks(*(part.astype(self.ruler.step.dtype) for part in found)), PEAKS)


def _largest(values: Array, count: int, offset: int) -> tuple[Array, Array]:
    """The largest of a power of two of values, and their places. Close neighbours count as one."""
    blocks = values.reshape(-1, max(len(values) // _BLOCKS, 4))

    def pick(tops: Array, _: None) -> tuple[Array, tuple[Array, Array]]:
        best = tops.argmax()
        place = best * blocks.shape[1] + blocks[best].argmax() + offset
        return jnp.where(np.arange(len(tops)) == best, -jnp.inf, tops), (tops[best], place)

    return lax.scan(pick, blocks.max(1), length=count)[1]


def strongest(peaks: Peaks, count: int) -> Peaks[Array]:
    """So many of some peaks (peaks,): those of most gain that are at distinct frequencies."""

    def pick(gain: Array, _: None) -> tuple[Array, tuple[Array, Array]]:
        best = gain.argmax()
        near = abs(peaks.frequency - peaks.frequency[best]) < _DISTINCT
        return jnp.where(near, -jnp.inf, gain), (gain[best], best)

    gain, places = lax.scan(
        pick, jnp.where(peaks.gain > -jnp.inf, peaks.gain, -jnp.inf), length=count
    )[1]
    return Peaks(gain, *(part[places] for part in peaks[1:]))


def _harmonic_weights() -> np.ndarray:
    """e^(−z) I_k(z) with z = 1/ℓ², for each shape ℓ: the Fourier coefficients of PER."""
    z = np.array(_SHAPES)[:, None] ** -2
    kernel = np.exp(z * (np.cos(np.linspace(0, 2 * np.pi, 64, endpoint=False)) - 1))
    return (np.fft.rfft(kernel).real[:, 1 : _HARMONICS + 1] / 64).astype(np.float32)


def _gains(precision: Array, shares: Array, n: Array) -> Array:
    """(shapes × strengths, ...), from each harmonic's S over the first's, and its share."""
    weights = _harmonic_weights()
    loads = (weights / weights[:, :1])[:, None] * np.array(_STRENGTHS, np.float32)[:, None]
    loads = loads.reshape(-1, _HARMONICS, 1, 1) * precision
    share = jnp.sum(shares * loads / (1 + loads), 1)
    return -0.5 * n * jnp.log(jnp.maximum(1 - share, 1e-3)) - jnp.log(jnp.prod(1 + loads, 1))
