"""The engine's pure functions on batches, with NumPy arrays in float64 going in and coming out."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

import jaxcomp as jc
from jaxcomp._runtime.devices import compiler_options
from jaxcomp._support.numerics import slices

MOST_DRAWS = 256  # Of one tree.
_LEARNERS = 8  # At once, so that batches of all sizes share a program.


class Sample(NamedTuple):
    """Draws of a prior's parameters, as covariances at some inputs."""

    signal: np.ndarray  # (draws, n, n)
    noise: np.ndarray  # (draws, n)


def run(function: Callable[..., Any], fixed: Any, *arguments: Any) -> Any:
    """`function(fixed, *arguments)`, compiled once for each `fixed` and shape."""
    with jax.enable_x64(True):
        return jax.device_get(_compiled(function)(fixed, *arguments))


@cache
def _compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    return jax.jit(function, static_argnums=0, compiler_options=compiler_options())


def parameters(tree: jc.Kernel, prior: jc.Prior, seed: int = 0) -> jc.Params:
    """MOST_DRAWS draws from a pinned prior."""
    return run(_parameters, tree, prior, seed)


def _parameters(tree: jc.Kernel, prior: jc.Prior, seed: Array) -> jc.Params:
    keys = jax.random.split(jax.random.key(seed, impl="rbg"), MOST_DRAWS)
    return jax.vmap(lambda key: prior.sample(key, tree))(keys)


def sample(tree: jc.Kernel, prior: jc.Prior, x: np.ndarray, count: int) -> Sample:
    return covariances(tree, jax.tree.map(lambda a: a[:count], parameters(tree, prior)), x)


def covariances(tree: jc.Kernel, draws: jc.Params, x: np.ndarray) -> Sample:
    return run(_covariances, tree, draws, x)


def _covariances(tree: jc.Kernel, draws: jc.Params, x: Array) -> Sample:
    def one(params: jc.Params) -> Any:
        def white(at: Array) -> Array:
            return (jc.gram(tree, params, at) - jc.gram(tree, params, at, at))[0, 0]

        noise = jax.vmap(white)(x[:, None]) + params.noise_variance
        return Sample._make([jc.gram(tree, params, x, x), noise])

    return jax.vmap(one)(draws)


def trial_by_trial(
    trees: Sequence[jc.Kernel], prior: jc.Prior | None, x: np.ndarray, y: np.ndarray, floor: float
) -> np.ndarray:
    """Each tree's score before each trial, and its prediction: (2, blocks, trials, trees).

    The score is the evidence under a prior, or else the best likelihood. `floor` is an sd.
    """
    rows = np.resize(np.arange(len(y)), len(y) + -len(y) % _LEARNERS)
    blocks = [(x[rows[some]], y[rows[some]]) for some in slices(len(rows), _LEARNERS)]
    parts = [run(_learners, tuple(trees), prior, *own, float(floor)) for own in blocks]
    return np.concatenate(parts, 1)[:, : len(y)]


def _learners(
    trees: tuple[jc.Kernel, ...], prior: jc.Prior | None, x: Array, y: Array, floor: Array
) -> Array:
    def averaging(x: Array, y: Array) -> Array:
        assert prior is not None
        seen = jc.learn(trees, x, y, prior=prior, y_error=floor)
        return jnp.stack([seen.each_log_evidence, seen.each_mean])

    def refitting(x: Array, y: Array) -> Array:
        def before(t: Array | int) -> Array:
            return jnp.where(jnp.arange(len(y)) < t, y, jnp.nan)

        def trial(belief: jc.Belief, t: Array) -> tuple[jc.Belief, Array]:
            belief = belief.update(x, before(t))

            def alone(weights: Array) -> Array:
                return replace(belief, weights=weights).predict(x[t, None]).mean[0]

            return belief, jnp.stack([belief.log_likelihood, jax.vmap(alone)(jnp.eye(len(trees)))])

        first = jc.infer(trees, x, before(1), criterion="lml", y_error=floor)
        later = lax.scan(trial, first, jnp.arange(1, len(y)))[1]
        return jnp.pad(later, [(1, 0), (0, 0), (0, 0)]).swapaxes(0, 1)

    return jax.vmap(refitting if prior is None else averaging, out_axes=1)(x, y)
