"""A mixture of Gaussian processes, one for each draw, conditioned on the same points."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import logsumexp
from jax.scipy.stats import norm

from jaxcomp._grammar.trees import Kernel
from jaxcomp._kernels.covariance import Covariance
from jaxcomp._kernels.layout import Layout, pack
from jaxcomp._solvers.chooser import EXACT_UP_TO, choose
from jaxcomp._solvers.conditioning import Conditioned, Posterior
from jaxcomp._solvers.interface import Case, Points
from jaxcomp._solvers.triangular import inverse_root
from jaxcomp._support.compiler import matmul
from jaxcomp._support.numerics import Pytree

_ENTRIES = 1 << 20  # Of the matrices of the draws that are asked at once.


class Part(NamedTuple):
    """The draws of one family of trees."""

    layout: Layout
    trees: tuple[Kernel, ...]
    values: Array  # (trees, draws, the layout's flat vector)
    weights: Array  # (trees, draws)


class Mixture(NamedTuple):
    parts: list[Part]
    points: Points

    @property
    def weights(self) -> Array:
        return jnp.concatenate([part.weights.ravel() for part in self.parts])

    def predict(self, new: Array) -> Posterior:
        means, *variances = self._each(lambda known: known.predict(new), len(new))
        mean = matmul(self.weights, means)
        return Posterior(mean, *(matmul(self.weights, v + (means - mean) ** 2) for v in variances))

    def covariance(self, new: Array) -> Array:
        total, means = jnp.zeros_like(self.weights, shape=(len(new), len(new))), []
        for part in self.parts:

            def add(total: Array, draw: Pytree, part: Part = part) -> tuple[Array, Array]:
                weight, (mean, spread) = draw[0], self._known(part, *draw[1:]).joint(new)
                mean, spread = (jnp.where(weight > 0, own, 0) for own in (mean, spread))
                return total + weight * spread, mean

            total, mean = lax.scan(add, total, (part.weights.ravel(), *_flat(part)))
            means.append(mean)
        gaps = jnp.concatenate(means) - matmul(self.weights, jnp.concatenate(means))
        return total + matmul(gaps.T * self.weights, gaps)

    def log_density(self, new: Array, y: Array, known_noise: Array, joint: bool) -> Array:
        """A NaN in y is no point, and has 0."""
        seen, y = ~jnp.isnan(y), jnp.nan_to_num(y)

        def apart(known: Conditioned) -> Array:
            mean, _, variance = known.predict(new)
            return seen * norm.logpdf(y, mean, jnp.sqrt(variance + known_noise))

        def together(known: Conditioned) -> Array:
            mean, spread = known.joint(new)
            spread = jnp.where(seen & seen[:, None], spread, 0)
            noise = jnp.where(seen, known.covariance.noise(new) + known_noise, 1)
            root = inverse_root(spread + jnp.diag(noise))
            each = norm.logpdf(matmul(seen * (y - mean), root)) + jnp.log(jnp.diagonal(root))
            return jnp.sum(seen * each, keepdims=True)

        each = self._each(together if joint else apart, len(new))
        found = logsumexp(each, 0, b=self.weights[:, None])
        return found[0] if joint else jnp.where(seen, found, 0)

    def sample(self, key: Array, new: Array, count: int, noisy: bool) -> Array:
        choosing, drawing = jax.random.split(key)
        picks = jax.random.choice(choosing, len(self.weights), (count,), p=self.weights)
        keys, paths = jax.random.split(drawing, count), jnp.zeros((count, len(new)), new.dtype)
        for part in self.parts:

            def path(draw: Pytree, part: Part = part) -> Array:
                return self._known(part, *draw[1:]).sample(draw[0], new, 1, noisy)[0]

            own = [jnp.asarray(a)[picks.clip(0, len(a) - 1)] for a in _flat(part)]
            paths = jnp.where(picks[:, None] >= 0, lax.map(path, (keys, *own)), paths)
            picks -= part.weights.size
        return paths

    def _each(self, question: Callable[[Conditioned], Pytree], m: int) -> Pytree:
        """Each draw's answer, of arrays (m,). One with no weight may be NaN, and gets 0."""
        found, n = [], len(self.points.y)
        for part in self.parts:

            def answer(draw: Pytree, part: Part = part) -> Pytree:
                return question(self._known(part, *draw))

            count = part.weights.size
            sizes = [
                k for k in range(2, count + 1) if count % k == 0 and k * (n + m) ** 2 <= _ENTRIES
            ]
            found.append(lax.map(answer, _flat(part), batch_size=max(sizes, default=None)))
        joined = jax.tree.map(lambda *parts: jnp.concatenate(parts), *found)
        return jax.tree.map(lambda own: jnp.where(self.weights[:, None] > 0, own, 0), joined)

    def _known(self, part: Part, structure: Array, values: Array) -> Conditioned:
        layout, n = part.layout, len(self.points.y)
        case = Case(
            part.trees[0], layout, n, even_noise=False, whitens=True, exact=n <= EXACT_UP_TO
        )
        case = case._replace(float32=values.dtype == jnp.float32)
        solver = min((choose(case._replace(tree=t)) for t in part.trees), key=lambda s: s.linear)
        return solver.condition(Covariance(layout, layout.unpack(structure), values), self.points)


def _flat(part: Part) -> tuple[np.ndarray, Array]:
    """Each draw's tree and values."""
    packed = np.array([pack(part.layout, tree) for tree in part.trees])
    return packed.repeat(part.values.shape[1], 0), part.values.reshape(-1, part.values.shape[2])
