"""The Toeplitz solver: O(n²) for a stationary kernel on a full grid, plus a term of rank one.

The Schur recursion gives log|T| and a, the first column of T⁻¹ scaled to start with 1. The
Gohberg–Semencul formula then gives T⁻¹ = (AAᵀ − BBᵀ) / σ², where Aᵀv is the correlation of a with v
and Bᵀv the entries of their convolution past the n-th. The term of rank one, w e eᵀ, enters by
Sherman–Morrison. Missing points may only pad the end of the series.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxcomp._grammar.trees import Kernel
from jaxcomp._kernels.covariance import Covariance
from jaxcomp._kernels.tables import Tables, can_tabulate, tabulate
from jaxcomp._solvers.interface import Case, Cost, Points, Score
from jaxcomp._solvers.phased import Derivatives, Phased
from jaxcomp._solvers.semiseparable import Semiseparable
from jaxcomp._support.compiler import matmul
from jaxcomp._support.numerics import fold

_LONGEST = 2048  # Past this the semiseparable solver is faster.


class Parts(NamedTuple):
    """C = T + weight e eᵀ or, with one more axis in front, its derivatives."""

    column: Array  # T's first
    weight: Array | None  # None where the layout has no envelope
    envelope: Array | None  # e


class Recursion(NamedTuple):
    predictor: Array  # a
    innovation: Array  # σ²
    log_det: Array


class Filtered(NamedTuple):
    """A `Solution` that applies C⁻¹ by FFT."""

    score: Score
    alpha: Array
    seen: Array
    recursion: Recursion
    response: Array  # the spectrum of a
    update: Array  # z = T⁻¹e, with C⁻¹ = T⁻¹ − gain z zᵀ
    gain: Array

    def information(self, rows: Array) -> Array:
        along = matmul(rows, self.update)
        plain = _form(_filter(self.response, rows, self.seen), self.seen)
        return plain / self.recursion.innovation - self.gain * along[:, None] * along

    def whiten(self, rows: Array) -> Array:
        raise NotImplementedError("The Toeplitz solver serves no case that whitens.")

    def lag_sums(self, weights: Array, cells: Array | None, size: int) -> Array:
        return self.sums_less()

    def sums_less(self, *vectors: Array) -> Array:
        """The sum at each lag of C⁻¹ − Σ v vᵀ."""
        n, (a, innovation, _) = len(self.seen), self.recursion
        lag, count = jnp.arange(n, dtype=a.dtype), self.seen.sum(dtype=a.dtype)
        update, *rest = (_power(_spectrum(v, n)) for v in (self.update, *vectors))
        # Diagonal k of T⁻¹ sums to Σ_j (count − k − 2j) a_j a_{j+k} / σ².
        plain = (self.response.conj() * _spectrum((count - 2 * lag) * a, n)).real / innovation
        return fold(_convolution(plain - self.gain * update - sum(rest), n)[:n])


class Toeplitz(Phased[tuple[Parts, Parts | None], Recursion, Filtered]):
    name = "toeplitz"
    needs_grid = True

    def suited(self, case: Case) -> "Toeplitz | None":
        # The recursion is too ill-conditioned for float32.
        suits = case.cells == case.n and case.even_noise and case.serial and not case.float32
        suits &= case.n <= _LONGEST or not Semiseparable().suited(case)
        suits &= not case.whitens and can_tabulate(case.layout)
        return self if suits and _is_toeplitz(case.tree) else None

    def cost(self, case: Case) -> Cost:
        n, fft = case.n, 5 * case.n * math.log2(2 * case.n)
        return Cost(
            bytes=8 * n * 16 * (case.layout.parameters + 4),
            # Wide layouts serve `discover`, whose batches often have only a few lanes.
            lanes=2 if case.layout.groups > 2 else 16 if n <= 256 else 4,
            matrix_free=True,
            flops=(20 * n, 4 * n**2, 13 * fft, 4 * fft),
        )

    def gram(
        self, covariance: Covariance, points: Points, directions: Array | None
    ) -> tuple[Parts, Parts | None]:
        assert points.lags is not None
        tables, slopes = tabulate(covariance, points.x[:, 0], points.lags, directions)
        tables = tables._replace(noise=tables.noise + points.known_noise)
        return _parts(tables, points.seen), slopes and _parts(slopes, points.seen)

    def factorise(self, gram: tuple[Parts, Parts | None], points: Points) -> Recursion:
        return _schur(gram[0].column, points.seen)

    def substitute(
        self, gram: tuple[Parts, Parts | None], factor: Recursion, points: Points
    ) -> Filtered:
        (_, weight, envelope), y, seen, n = gram[0], points.y, points.seen, len(points.y)
        response = _spectrum(factor.predictor, n)
        # With no term of rank one the weight is 0, and the last side may as well be y.
        weight = jnp.zeros((), y.dtype) if weight is None else weight
        sides = y[None] if envelope is None else jnp.stack([y, envelope])
        filtered = _filter(response, sides, seen)
        products = _form(filtered, seen) / factor.innovation
        growth = 1 + weight * products[-1, -1]
        gain = weight / growth
        score = Score(
            products[0, 0] - gain * products[0, -1] ** 2, factor.log_det + jnp.log(growth)
        )
        early = _early(filtered, seen)
        head, tail = (_spectrum(jnp.where(part, filtered, 0), n) for part in (early, ~early))
        solved = _convolution(response * head - response.conj() * tail, n)[:, :n]
        solved = jnp.where(seen, solved / factor.innovation, 0)
        alpha = solved[0] - gain * products[0, -1] * solved[-1]
        return Filtered(score, alpha, seen, factor, response, solved[-1], gain)

    def differentiate(
        self, gram: tuple[Parts, Parts | None], solution: Filtered, points: Points
    ) -> Derivatives:
        ((_, weight, envelope), slopes), alpha, n = gram, solution.alpha, len(points.y)
        assert slopes is not None
        gradient = -0.5 * jnp.sum(slopes.column * solution.sums_less(alpha), 1)
        # A column's circulant has the eigenvalues 2 Re(spectrum) − column[0].
        product = _spectrum(slopes.column, n).real * _spectrum(2 * alpha, n)
        rows = _convolution(product, n)[:, :n] - slopes.column[:, :1] * alpha
        if weight is None or envelope is None or slopes.weight is None or slopes.envelope is None:
            return Derivatives(gradient, rows)
        along = jnp.sum(envelope * alpha)
        scale = slopes.weight * along + weight * jnp.sum(slopes.envelope * alpha, 1)
        rows += scale[:, None] * envelope + weight * along * slopes.envelope
        solved = solution.update / (1 + weight * jnp.sum(envelope * solution.update))  # C⁻¹e
        pull = 0.5 * (alpha * along - solved)
        moves = slopes.weight[:, None] * envelope + 2 * weight * slopes.envelope
        return Derivatives(gradient + jnp.sum(moves * pull, 1), rows)


@lru_cache(maxsize=1 << 16)
def _is_toeplitz(tree: Kernel) -> bool:
    """Whether C is a Toeplitz matrix on a full grid, plus at most one of rank one."""
    kinds = [[tree.leaves[i].kind for i in term] for term in tree.terms]
    others = [term for term in kinds if not all(kind.stationary for kind in term)]
    return len(others) <= 1 and all(kind.envelope for term in others for kind in term)


def _parts(tables: Tables, seen: Array) -> Parts:
    first = jnp.arange(len(seen)) == 0
    column = tables.lags[..., 0, :] + jnp.where(first, tables.noise[..., :1], 0)
    if not tables.envelopes.shape[-2]:
        return Parts(column, None, None)
    return Parts(column, tables.lags[..., 1, 0], jnp.where(seen, tables.envelopes[..., 0, :], 0))


def _schur(column: Array, seen: Array) -> Recursion:
    """From T's first column.

    At order k the predictors fill places 0 to k and Schur's generators the places after. Both
    follow the same update, so one pair of vectors holds them, and no step needs an inner product.
    """
    place = jnp.arange(len(column), dtype=jnp.int32)
    count = seen.sum(dtype=jnp.int32)

    def step(state: tuple[Array, ...], _: None) -> tuple[tuple[Array, ...], Array]:
        k, forward, backward, variance = state
        residual = lax.dynamic_index_in_dim(forward, k, 0, False, allow_negative_indices=False)
        reflection = jnp.where(k < count, -residual / variance, 0)
        shifted = lax.pad(backward, jnp.zeros((), column.dtype), [(1, -1, 0)])
        backward = jnp.where(place == k, 1, shifted + reflection * forward)
        forward = jnp.where(place == k, reflection, forward + reflection * shifted)
        variance *= (1 - reflection) * (1 + reflection)
        return (k + 1, forward, backward, variance), variance

    start = jnp.where(place == 0, 1, column)
    state: tuple[Array, ...] = (jnp.int32(1), start, start, column[0])
    (_, a, _, last), variances = lax.scan(step, state, length=len(column) - 1, unroll=2)
    log_det = jnp.log(column[0]) + jnp.sum(jnp.where(seen[1:], jnp.log(variances), 0))
    return Recursion(a, last, log_det)


def _filter(response: Array, rows: Array, seen: Array) -> Array:
    """Aᵀv and then Bᵀv for each row v, from the spectrum of a."""
    n = len(seen)
    spectra = _spectrum(rows, n)
    head, tail = _convolution(response.conj() * spectra, n), _convolution(response * spectra, n)
    return jnp.where(_early(head, seen), head, tail)


def _form(filtered: Array, seen: Array) -> Array:
    """vᵀ(AAᵀ − BBᵀ)w for each pair of rows."""
    signed = jnp.where(_early(filtered, seen), filtered, -filtered)
    return matmul(signed, filtered.T)


def _early(filtered: Array, seen: Array) -> Array:
    return jnp.arange(filtered.shape[-1], dtype=jnp.int32) < seen.sum(dtype=jnp.int32)


def _spectrum(v: Array, n: int) -> Array:
    """The FFT of vectors of length n, padded so that convolutions do not wrap round."""
    return jnp.fft.rfft(v, _padded(n))


def _convolution(product: Array, n: int) -> Array:
    return jnp.fft.irfft(product, _padded(n))


def _padded(n: int) -> int:
    sizes = (m << k for m in (8, 10, 12, 15, 27) for k in range(n.bit_length() + 1))
    return min(size for size in sizes if size >= 2 * n and size % 2 == 0)


def _power(z: Array) -> Array:
    return z.real**2 + z.imag**2
