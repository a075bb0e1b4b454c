"""One tree fitted to one series, with the posteriors that only such a fit has."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcomp._data.series import Frame
from jaxcomp._fitting.coordinates import total_variance
from jaxcomp._gp.posterior import condition
from jaxcomp._grammar.trees import Kernel, count_parameters
from jaxcomp._kernels.base import WN
from jaxcomp._kernels.params import Params, index_of
from jaxcomp._records.fits import Fits
from jaxcomp._runtime import devices
from jaxcomp._search.chunks import bucket
from jaxcomp._solvers.conditioning import Conditioned
from jaxcomp._support.compiler import matmul
from jaxcomp._support.numerics import Pytree, slices


@dataclasses.dataclass(frozen=True)
class Fitted:
    """The observed points in order of x, with `mean` already taken from y."""

    tree: Kernel
    params: Params
    mean: float
    x: np.ndarray  # (n, columns)
    y: np.ndarray
    y_error: np.ndarray
    level: float  # the prior variance of what is unknown about the mean
    basis: np.ndarray  # (n, p), times the prior standard deviation of a coefficient
    spread: float  # which is this

    @classmethod
    def of(cls, fits: Fits, row: int = 0, slot: int | None = None) -> "Fitted":
        """The fit in one slot, by default the best."""
        slot = int(fits.score[row].argmax()) if slot is None else slot
        if not np.isfinite(fits.log_likelihood[row, slot]):
            raise ValueError("There is no fit for this series and candidate. See result.status.")
        x, y, y_error = fits.observed(row, modelled=True)
        tree, params, mean = fits.tree(row, slot), fits.params(row, slot), float(fits.mean[row])
        if tree == WN:  # Its two variances are one thing, which is shown as its only part.
            params = Params(params.variances + params.noise_variance, params.factors, 0.0)
        level = 0.0
        if fits.integrates_mean:
            frame, values = Frame(x.min(0), np.ptp(x, axis=0)), fits.values[row, slot]
            level = float(
                total_variance(tree, values[: count_parameters(tree, fits.columns)], frame)
            )
        columns, spread = fits.modelled.basis, float(fits.spread[row])
        basis = x[:, :0] if columns is None else spread * columns[row, fits.order(row, True)]
        return cls(tree, params, mean, x, y - mean, y_error, level, basis, spread)

    def centre(self) -> float:
        """The posterior mean of the level that the terms are added to."""
        return self.mean + (float(self._ask(_compiled, Conditioned.level)) if self.level else 0)

    def coefficients(self) -> np.ndarray:
        """The posterior means (p,) that multiply `basis`."""
        return self._ask(_compiled, _coefficients)

    @property
    def white(self) -> np.ndarray:
        """Which terms are noise."""
        leaves = self.tree.leaves
        return np.array([any(leaves[i].kind.white for i in term) for term in self.tree.terms])

    def terms(self, x_new: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each term's posterior mean and standard deviation, (terms, m). Noise has mean zero."""
        size, found = 512, [np.empty((2, len(self.tree.terms), 0))]
        for part in slices(len(x_new), size):
            new = np.pad(x_new[part], [(0, size - len(x_new[part])), (0, 0)], mode="edge")
            found.append(
                self._ask(_compiled, Conditioned.parts, new)[..., : part.stop - part.start]
            )
        mean, variance = np.concatenate(found, -1)
        return mean, np.sqrt(variance)

    def residuals(self) -> np.ndarray:
        """Leave-one-out means and variances, and standardised one-step errors, (3, n)."""
        return self._ask(_compiled, _residuals)[:, : len(self.y)]

    def sample(self, x_new: np.ndarray, basis: np.ndarray, count: int, seed: int) -> np.ndarray:
        """Joint draws (count, m) of new observations, whose design has the columns `basis`."""

        def draw(known: Conditioned, new: Array) -> Array:
            columns = np.pad(self.spread * basis, [(0, size - m), (0, 0)]).T
            key, more = jax.random.key(seed), 1 << (count - 1).bit_length()
            return known.sample(
                key, new, more, True, jnp.asarray(columns) if columns.size else None
            )

        # Not compiled whole: paths come from many trees, which this way share their operations.
        # JAX keeps those for good, so all horizons share a few sizes.
        m = len(x_new)
        size = min(max(64, 1 << (m - 1).bit_length()), -(-m // 1024) * 1024)
        new = np.pad(x_new, [(0, size - m), (0, 0)], mode="edge")
        return self.mean + self._ask(_answer, draw, new)[:count, :m]

    def _ask(
        self, answer: Callable[..., Pytree], question: Callable[..., Pytree], *new: np.ndarray
    ) -> np.ndarray:
        extra = (0, bucket(len(self.y)) - len(self.y))
        x = np.pad(self.x, [extra, (0, 0)], mode="edge")
        y, errors = np.pad(self.y, extra, constant_values=np.nan), np.pad(self.y_error, extra)
        origin, params = self._shifted()
        basis = np.pad(self.basis, [extra, (0, 0)]).T if self.basis.size else None
        data, moved = (x - origin, y, errors, self.level, None, basis), (p - origin for p in new)
        with devices.computing(devices.widest_dtype()):
            return np.asarray(answer(question, self.tree, params, data, *moved), float)

    def _shifted(self) -> tuple[np.ndarray, Params]:
        """An origin near the data, which float32 needs, and the parameters as seen from it."""
        leaves, columns = self.tree.leaves, self.x.shape[1]
        # A user's kernel may depend on where 0 is.
        movable = not any(leaf.kind.custom and not leaf.kind.stationary for leaf in leaves)
        origin, index = self.x.min(0) * movable, index_of(self.tree, columns)
        moves = index.unflatten(
            np.array([origin[e.column] * e.role.located for e in index.entries])
        )
        return origin, jax.tree.map(np.subtract, self.params, moves)


def _answer(
    question: Callable[..., Pytree],
    tree: Kernel,
    params: Params,
    data: Pytree,
    *new: Array,
) -> Pytree:
    return question(condition(tree, params, *data), *map(jnp.asarray, new))


_compiled = jax.jit(_answer, static_argnums=(0, 1))


def _coefficients(known: Conditioned) -> Array:
    assert known.points.basis is not None
    return matmul(known.points.basis, known.solution.alpha)


def _residuals(known: Conditioned) -> tuple[Array, ...]:
    left_out = known.leave_one_out()
    return left_out.mean, left_out.variance, known.solution.whiten(known.points.y)
