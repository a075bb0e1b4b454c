"""One tree fitted to one series, with the posteriors that only such a fit has."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcomp._covariance import is_white, noise, term_values
from jaxcomp._fits import Fits
from jaxcomp._fitting import chunks, devices
from jaxcomp._grammar import Kernel
from jaxcomp._kernels import WN
from jaxcomp._likelihood import reference
from jaxcomp._params import Params
from jaxcomp._process import condition, leave_one_out, sample_posterior


@dataclasses.dataclass(frozen=True)
class Model:
    """The observed points in order of x, with `mean` already taken from y."""

    tree: Kernel
    params: Params
    mean: float
    x: np.ndarray  # (n, columns)
    y: np.ndarray
    y_error: np.ndarray

    @classmethod
    def of(cls, fits: Fits, row: int, slot: int | None = None) -> "Model":
        """The fit in one slot, by default the best."""
        slot = int(fits.score[row].argmax()) if slot is None else slot
        if not np.isfinite(fits.log_likelihood[row, slot]):
            raise ValueError("There is no fit for this series and candidate. See result.status.")
        x, y, y_error = observed(fits, row)
        tree, params, mean = fits.tree(row, slot), fits.params(row, slot), float(fits.mean[row])
        if tree == WN:  # Its two variances are one thing, which is shown as its only part.
            params = Params(params.variances + params.noise_variance, params.factors, 0.0)
        return cls(tree, params, mean, x, y - mean, y_error)

    def terms(self, x_new: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each term's posterior mean and standard deviation, (terms, m). Noise has mean zero."""
        block, found = 512, [np.empty((2, len(self.tree.terms), 0))]
        for part in chunks.blocks(len(x_new), block):
            new = np.pad(x_new[part], [(0, block - len(x_new[part])), (0, 0)], mode="edge")
            found.append(self._run(_terms, new)[..., : part.stop - part.start])
        mean, variance = np.concatenate(found, -1)
        return mean, np.sqrt(variance)

    def residuals(self) -> np.ndarray:
        """Leave-one-out means and variances, standardised one-step errors and noise, (4, n)."""
        return self._run(_residuals)[:, : len(self.y)]

    def sample(self, x_new: np.ndarray, count: int, seed: int) -> np.ndarray:
        """Joint draws of new observations, (count, m)."""

        # Not compiled whole: paths come from many trees, which this way share their operations.
        def draw(tree: Kernel, params: Params, x: Array, y: Array, errors: Array) -> Array:
            key, padded = jax.random.key(seed), 1 << (count - 1).bit_length()
            return sample_posterior(
                key, tree, params, x, y, x_new, padded, y_error=errors, noisy=True
            )

        return self.mean + self._run(draw)[:count]

    def _run(self, function: Callable[..., Array], *arguments: Any) -> np.ndarray:
        extra = (0, chunks.bucket(len(self.y)) - len(self.y))
        x = np.pad(self.x, [extra, (0, 0)], mode="edge")
        y, errors = np.pad(self.y, extra, constant_values=np.nan), np.pad(self.y_error, extra)
        with devices.computing(devices.widest_dtype()):
            return np.asarray(function(self.tree, self.params, x, y, errors, *arguments), float)


def observed(fits: Fits, row: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """x (n, columns), y and the error bars of one series, in order and without missing points."""
    x, y, errors = fits.data.rows(row)
    seen = np.flatnonzero(~np.isnan(y))
    seen = seen[np.argsort(x[seen, 0], kind="stable")] if fits.columns == 1 else seen
    return x[seen], y[seen], np.zeros(len(seen)) if errors is None else errors[seen]


_compiled = partial(jax.jit, static_argnums=0)


@_compiled
def _terms(tree: Kernel, params: Params, x: Array, y: Array, errors: Array, new: Array) -> Array:
    known = condition(reference.matrix(tree, params, x, ~jnp.isnan(y), errors), y)
    crosses = term_values(tree, params, x[:, None], new[None])
    cross = jnp.stack(
        [k * (not is_white(tree, t)) for k, t in zip(crosses, tree.terms, strict=True)]
    )
    prior = jnp.stack(term_values(tree, params, new, new))
    # The terms stand side by side, as if they were more points to predict.
    parts = known.predict(jnp.concatenate(cross, 1), prior.ravel(), jnp.zeros(()))
    return jnp.stack([parts.mean, parts.function_variance]).reshape(2, *prior.shape)


@_compiled
def _residuals(tree: Kernel, params: Params, x: Array, y: Array, errors: Array) -> Array:
    known = condition(reference.matrix(tree, params, x, ~jnp.isnan(y), errors), y)
    left_out = leave_one_out(tree, params, x, y, y_error=errors)
    return jnp.stack(
        [left_out.mean, left_out.variance, known.white, noise(tree, params, x, errors)]
    )
