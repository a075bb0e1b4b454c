"""Posteriors at m points in O(n + m): they join the n observations as points that are not seen."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcomp._kernels.covariance import Covariance
from jaxcomp._solvers import sweeps
from jaxcomp._solvers.conditioning import Conditioned
from jaxcomp._solvers.interface import Points
from jaxcomp._solvers.listed import Fineness, Listed, Swept
from jaxcomp._solvers.sweeps import Blocks, Factor, Inverse, Modes, Step
from jaxcomp._support.compiler import matmul


class Joined(NamedTuple):
    """The observations, and then the new points."""

    listed: Listed
    n: int

    @classmethod
    def of(cls, fineness: Fineness, covariance: Covariance, points: Points, new: Array) -> "Joined":
        blank = Points.of(new, jnp.full(len(new), jnp.nan, new.dtype), jnp.zeros_like(new[:, 0]))
        both = Points(*map(jnp.concatenate, zip(points[:4], blank[:4], strict=True)))  # type: ignore[arg-type]
        return cls(Listed.of(fineness, covariance, both, None), len(points.y))

    def marginals(self, rows: Array, term: Array | None = None) -> tuple[Array, Array]:
        """The means (k, m) given each row of observations (k, n), and the variance (m,).

        They are those of the function, or of one of its terms.
        """
        listed, n = self.listed, self.n
        rows = jnp.pad(rows, [(0, 0), (0, len(listed.order) - n)])

        def forth(step: Step) -> tuple[Factor, Array, tuple[Array, ...]]:
            # Each point is conditioned on the earlier blocks and then on its own.
            white = matmul(step.schur, step.root)
            mean = step.expected + matmul(step.white, white.T)
            variance = step.schur.diagonal() - jnp.sum(white**2, 1)
            onward = step.onward - matmul(white, step.white_onward)
            return Factor.of(step), step.white, (mean, variance, onward)

        def back(inverse: Inverse, onward: Array) -> Array:
            return jnp.sum(matmul(onward, inverse.after) * onward, 1)

        def work(modes: Modes, blocks: Blocks) -> Array:
            blocks = blocks._replace(noise=blocks.noise * blocks.seen)
            if term is not None:  # The new points get groups of their own, with the term's modes.
                own = listed.allotment.term[: len(modes.decay)] == term
                modes = modes._replace(groups=jnp.vstack([modes.groups, modes.groups * own]))
                sides = [blocks.envelopes * s[..., None] for s in (blocks.seen, ~blocks.seen)]
                blocks = blocks._replace(envelopes=jnp.concatenate(sides, -1))
            factor, white, (mean, variance, onward) = sweeps.forward(
                modes, blocks, listed.blocked(rows, blocks), forth
            )
            mean += matmul(factor.unwhiten(white)[1], onward.mT)
            variance -= factor.backward(onward, back)
            return listed.flat(jnp.concatenate([mean, variance[:, None]], 1))

        found = listed.sweep(work)[:, n:]
        return found[:-1], jnp.maximum(found[-1], 0)

    def draw(self, key: Array, count: int, noisy: bool) -> Array:
        """Draws (count, n + m) from the prior, with noise at the new points only if `noisy`."""
        listed = self.listed
        white = jax.random.normal(key, (count, len(listed.order)), listed.points.y.dtype)
        # This much noise outweighs what the modes leave out.
        least = 1e-11 * len(listed.order) * jnp.max(self._variances()) + 1e-300

        def work(modes: Modes, blocks: Blocks) -> Array:
            noise = jnp.maximum(blocks.noise * (blocks.seen | noisy), least)
            blocks = blocks._replace(noise=noise, seen=blocks.seen | True)
            given = listed.blocked(white, blocks)
            factor, schur = sweeps.forward(
                modes, blocks, given[:, :1], lambda step: (Factor.of(step), step.schur)
            )
            return listed.flat(factor.colour(schur, given))

        return listed.sweep(work)

    def _variances(self) -> Array:
        x = self.listed.points.x
        return self.listed.covariance.signal(x, x)


class Smoothed(Conditioned):
    """A conditioned process that answers with no array of n × m numbers. It has no basis."""

    solution: Swept

    def parts(self, new: Array) -> tuple[Array, Array]:
        covariance, joined, y = self.covariance, self._joined(new), self.points.y[None]
        means, variances = lax.map(
            partial(joined.marginals, y), jnp.arange(len(covariance.is_signal))
        )
        prior = jnp.stack(
            covariance.terms(covariance.params.variances, covariance.leaves(new, new))
        )
        return means[:, 0], jnp.where(covariance.is_signal[:, None], variances, prior)

    def sample(
        self, key: Array, new: Array, count: int, noisy: bool, basis: Array | None = None
    ) -> Array:
        # A draw from the prior, moved by the posterior mean of what it misses of y.
        joined = self._joined(new)
        old, fresh = jnp.split(joined.draw(key, count, noisy), [joined.n], 1)
        return fresh + joined.marginals(self.points.y - old)[0]

    def _precisions(self) -> Array:
        return self.solution.precisions()

    def _function(self, new: Array, basis: Array | None = None) -> tuple[Array, Array]:
        means, variance = self._joined(new).marginals(self.points.y[None])
        return means[0], variance

    def _joined(self, new: Array) -> Joined:
        return Joined.of(self.solution.listed.fineness, self.covariance, self.points, new)
