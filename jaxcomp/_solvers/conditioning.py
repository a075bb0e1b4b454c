"""A process conditioned on observations, by any solver."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcomp._kernels.covariance import Covariance
from jaxcomp._solvers.interface import Points, Solution
from jaxcomp._solvers.triangular import cholesky, negative_part
from jaxcomp._support.compiler import in_every_lane, matmul


class Posterior(NamedTuple):
    """The posterior at each of some points.

    Attributes:
        mean: of the function, and so of a new observation.
        function_variance: of the function itself.
        variance: of a new observation, which is the function's variance plus the noise.

    Examples:
        >>> params = jc.Params([1.0], ({"lengthscale": 1.0},), noise_variance=0.25)
        >>> far = jc.posterior(RBF, params, [0.0, 1.0], [1.0, 2.0], [50.0])
        >>> print(far.mean, far.function_variance, far.variance)
        [0.] [1.] [1.25]
    """

    mean: Array
    function_variance: Array
    variance: Array


class Conditioned(NamedTuple):
    """The observations, factorised once for any number of questions about points (m, columns).

    A `basis` (p, m) has the basis columns at those points. Without one they are taken as 0.
    """

    covariance: Covariance
    points: Points
    solution: Solution

    def predict(self, new: Array, basis: Array | None = None) -> Posterior:
        mean, variance = self._function(new, basis)
        return Posterior(mean, variance, variance + self.covariance.noise(new))

    def parts(self, new: Array) -> tuple[Array, Array]:
        """Each term's mean and variance, (terms, m). A term that is noise keeps its prior."""
        covariance, variances = self.covariance, self.covariance.params.variances
        leaves = covariance.leaves(new[:, None], self.points.x[None])
        cross = jnp.stack(covariance.terms(variances * covariance.is_signal, leaves))
        prior = jnp.stack(covariance.terms(variances, covariance.leaves(new, new)))
        cross = jnp.where(self.points.seen, cross, 0).reshape(prior.size, len(self.points.y))
        mean, variance = self._marginals(cross, prior.ravel())
        return mean.reshape(prior.shape), variance.reshape(prior.shape)

    def level(self) -> Array:
        """The posterior mean of the unknown mean."""
        return self.covariance.level * self.solution.alpha.sum()

    def joint(self, new: Array, basis: Array | None = None) -> tuple[Array, Array]:
        """The mean and the covariance of the function."""
        cross, prior = self._cross(new, basis), self.covariance.signal(new[:, None], new[None])
        prior += 0 if basis is None else matmul(basis.T, basis)
        return matmul(cross, self.solution.alpha), prior - self.solution.information(cross)

    def sample(
        self, key: Array, new: Array, count: int, noisy: bool, basis: Array | None = None
    ) -> Array:
        mean, spread = self.joint(new, basis)
        return mean + draw(key, self.covariance, new, spread, count, noisy)

    def leave_one_out(self) -> Posterior:
        """NaN at a missing point."""
        x, y, seen, known_noise = self.points[:4]
        # With P = C⁻¹, point i has mean y_i − α_i / P_ii and variance 1 / P_ii.
        variance = 1 / self._precisions()
        function = jnp.maximum(variance - self.covariance.noise(x) - known_noise, 0)
        parts = (y - self.solution.alpha * variance, function, variance)
        return Posterior(*(jnp.where(seen, part, jnp.nan) for part in parts))

    def _precisions(self) -> Array:
        y = self.points.y
        return jnp.sum(self.solution.whiten(jnp.eye(len(y), dtype=y.dtype)) ** 2, 1)

    def _function(self, new: Array, basis: Array | None = None) -> tuple[Array, Array]:
        prior = self.covariance.signal(new, new) + (0 if basis is None else jnp.sum(basis**2, 0))
        return self._marginals(self._cross(new, basis), prior)

    def _cross(self, new: Array, basis: Array | None) -> Array:
        cross = self.covariance.signal(self.points.x[None], new[:, None])
        if basis is not None and self.points.basis is not None:
            cross += matmul(basis.T, self.points.basis)
        return jnp.where(self.points.seen, cross, 0)

    def _marginals(self, cross: Array, prior: Array) -> tuple[Array, Array]:
        both = self.solution.whiten(jnp.vstack([self.points.y, cross]))
        white_y, white = both[0], both[1:]
        return matmul(white, white_y), jnp.maximum(prior - jnp.sum(white**2, -1), 0)


def draw(
    key: Array, covariance: Covariance, x: Array, spread: Array, count: int, noisy: bool
) -> Array:
    """Draws (count, m) about zero at x, where the function has the covariance matrix `spread`."""
    # Rounding error follows the prior's scale, however small the posterior has become.
    limits = jnp.finfo(spread.dtype)
    rounding = 8 * limits.eps * jnp.nansum(covariance.signal(x, x)) + limits.tiny
    placed = ~jnp.isnan(x).any(1)  # One bad point spoils no other.
    matrix = jnp.where(placed & placed[:, None], spread + jnp.diag(noisy * covariance.noise(x)), 0)
    jitter = rounding * jnp.eye(len(x), dtype=x.dtype)
    lower = cholesky(matrix + jitter + _repair(*lax.stop_gradient((matrix, jitter))))
    paths = matmul(jax.random.normal(key, (count, len(lower)), lower.dtype), lower.T)
    return jnp.where(placed, paths, jnp.nan)


@jax.jit
def _repair(matrix: Array, jitter: Array) -> Array:
    """Conditioning on nearly exact points magnifies rounding, until no such jitter covers it."""
    sound = in_every_lane(~jnp.isnan(cholesky(matrix + jitter)).any())
    return lax.cond(sound, jnp.zeros_like, negative_part, matrix)
