"""The Toeplitz core: O(n²) for a stationary kernel on a full grid, plus a term of rank one.

The Schur recursion gives log|T| and a, the first column of T⁻¹ scaled to start with 1. The
Gohberg–Semencul formula then gives T⁻¹ = (AAᵀ − BBᵀ) / σ², where Aᵀv is the correlation of a with v
and Bᵀv the entries of their convolution past the n-th. The term of rank one, w e eᵀ, enters by
Sherman–Morrison. Missing points may only pad the end of the series.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcomp._likelihood.common import Score, convolution, fold, matmul, spectrum
from jaxcomp._likelihood.factored import Factored
from jaxcomp._numerics import stored


class Solution(NamedTuple):
    score: Score
    alpha: Array  # C⁻¹y
    seen: Array
    predictor: Array  # a
    response: Array  # its spectrum
    innovation: Array  # σ²
    update: Array  # z = T⁻¹e, with C⁻¹ = T⁻¹ − gain z zᵀ
    gain: Array

    def information(self, rows: Array) -> Array:
        """rows C⁻¹ rowsᵀ."""
        along = matmul(rows, self.update)
        plain = _form(_filter(self.response, rows, self.seen), self.seen) / self.innovation
        return plain - self.gain * along[:, None] * along

    def lag_sums(self, less: Array | None = None) -> Array:
        """The sum at each lag of C⁻¹, or of C⁻¹ − less lessᵀ."""
        n, a = len(self.seen), self.predictor
        lag, count = jnp.arange(n, dtype=a.dtype), self.seen.sum(dtype=a.dtype)
        plain, ramped = self.response, spectrum((count - 2 * lag) * a, n)
        update, *rest = (spectrum(v, n) for v in (self.update, less) if v is not None)
        # Diagonal k of T⁻¹ sums to Σ_j (count − k − 2j) a_j a_{j+k} / σ².
        power = (plain.conj() * ramped).real / self.innovation - self.gain * _power(update)
        return fold(convolution(power - sum(map(_power, rest)), n)[:n])


def solve(cov: Factored, y: Array, seen: Array) -> Solution:
    return substitute(cov, factorise(cov, seen), y, seen)


def factorise(cov: Factored, seen: Array) -> tuple[Array, Array, Array]:
    with jax.named_scope("cholesky"):
        return recursion(cov.tables[0].at[0].add(cov.noise[0]), seen)


def substitute(cov: Factored, factor: tuple[Array, ...], y: Array, seen: Array) -> Solution:
    n, (a, innovation, log_det) = len(y), factor
    with jax.named_scope("solves"):
        weight, envelope = _rank_one(cov, seen)
        response = spectrum(a, n)
        sides = jnp.stack([y, envelope]) if len(cov.envelopes) else y[None]
        filtered = _filter(response, sides, seen)
        products = _form(filtered, seen) / innovation
        # With no term of rank one the weight is 0, and the last side may as well be y.
        growth = 1 + weight * products[-1, -1]
        gain = weight / growth
        total = Score(products[0, 0] - gain * products[0, -1] ** 2, log_det + jnp.log(growth))
        early = _early(filtered, seen)
        head, tail = (spectrum(jnp.where(part, filtered, 0), n) for part in (early, ~early))
        solved = convolution(response * head - response.conj() * tail, n)[:, :n]
        solved = stored(jnp.where(seen, solved / innovation, 0))
        alpha = stored(solved[0] - gain * products[0, -1] * solved[-1])
        return Solution(total, alpha, seen, a, response, innovation, solved[-1], gain)


def recursion(column: Array, seen: Array) -> tuple[Array, Array, Array]:
    """a, σ² and log|T| from T's first column.

    At order k the predictors fill places 0 to k and Schur's generators the places after. Both
    follow the same update, so one pair of vectors holds them, and no step needs an inner product.
    """
    place = jnp.arange(len(column), dtype=jnp.int32)
    count = seen.sum(dtype=jnp.int32)

    def step(state: Any, _: None) -> tuple[Any, Array]:
        k, forward, backward, variance = state
        residual = lax.dynamic_index_in_dim(forward, k, 0, False, allow_negative_indices=False)
        reflection = jnp.where(k < count, -residual / variance, 0)
        shifted = lax.pad(backward, jnp.zeros((), column.dtype), [(1, -1, 0)])
        backward = jnp.where(place == k, 1, shifted + reflection * forward)
        forward = jnp.where(place == k, reflection, forward + reflection * shifted)
        variance *= (1 - reflection) * (1 + reflection)
        return (k + 1, forward, backward, variance), variance

    start = jnp.where(place == 0, 1, column)
    state = (jnp.int32(1), start, start, column[0])
    (_, a, _, last), variances = lax.scan(step, state, length=len(column) - 1, unroll=2)
    return a, last, jnp.log(column[0]) + jnp.sum(jnp.where(seen[1:], jnp.log(variances), 0))


def pull_back(cov: Factored, solution: Solution) -> Factored:
    """The derivative of the log likelihood in the factored covariance."""
    alpha = solution.alpha
    sums = -0.5 * solution.lag_sums(alpha)
    tables = jnp.zeros_like(cov.tables).at[0].set(sums)
    envelopes = jnp.zeros_like(cov.envelopes)
    if len(envelopes):
        weight, envelope = _rank_one(cov, solution.seen)
        solved = solution.update / (1 + weight * jnp.sum(envelope * solution.update))  # C⁻¹e
        along = 0.5 * (alpha * jnp.sum(alpha * envelope) - solved)
        tables = tables.at[1, 0].set(jnp.sum(along * envelope))
        envelopes = envelopes.at[0].set(2 * weight * along)
    return Factored(tables, envelopes, jnp.zeros_like(cov.noise).at[0].set(sums[0]))


def push_forward(cov: Factored, jacobian: Factored, alpha: Array) -> Array:
    """(∂C/∂θ_i) α for each parameter."""
    n = len(alpha)
    # A table's circulant has the eigenvalues 2 Re(spectrum) − table[0]; the last part is diagonal.
    product = spectrum(jacobian.tables[:, 0], n).real * spectrum(2 * alpha, n)
    diagonal = jacobian.noise[:, :1] - jacobian.tables[:, 0, :1]
    rows = convolution(product, n)[:, :n] + diagonal * alpha
    if len(cov.envelopes):
        weight, envelope, slopes = cov.tables[1, 0], cov.envelopes[0], jacobian.envelopes[:, 0]
        along = jnp.sum(envelope * alpha)
        scale = jacobian.tables[:, 1, 0] * along + weight * matmul(slopes, alpha)
        rows += scale[:, None] * envelope + weight * along * slopes
    return rows


def _rank_one(cov: Factored, seen: Array) -> tuple[Array, Array]:
    if len(cov.envelopes):
        return cov.tables[1, 0], jnp.where(seen, cov.envelopes[0], 0)
    return jnp.zeros((), cov.noise.dtype), jnp.zeros_like(cov.noise)


def _filter(response: Array, rows: Array, seen: Array) -> Array:
    """Aᵀv and then Bᵀv for each row v, from the spectrum of a."""
    n = len(seen)
    spectra = spectrum(rows, n)
    head, tail = convolution(response.conj() * spectra, n), convolution(response * spectra, n)
    return jnp.where(_early(head, seen), head, tail)


def _form(filtered: Array, seen: Array) -> Array:
    """vᵀ(AAᵀ − BBᵀ)w for each pair of rows."""
    signed = jnp.where(_early(filtered, seen), filtered, -filtered)
    return matmul(signed, filtered.T)


def _early(filtered: Array, seen: Array) -> Array:
    return jnp.arange(filtered.shape[-1], dtype=jnp.int32) < seen.sum(dtype=jnp.int32)


def _power(z: Array) -> Array:
    return z.real**2 + z.imag**2
