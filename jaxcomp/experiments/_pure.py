"""The engine's pure functions on batches, with NumPy arrays in float64 going in and coming out."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import jaxcomp as jc
from jaxcomp._runtime.devices import compiler_options
from jaxcomp._support.numerics import slices

MOST_DRAWS = 256  # Of one tree.
_LEARNERS = 8  # At once, so that batches of all sizes share a program.


class Sample(NamedTuple):
    """Draws of a prior's parameters, as covariances at some inputs."""

    signal: np.ndarray  # (draws, n, n)
    noise: np.ndarray  # (draws, n)


def run(function: Callable[..., Any], fixed: Any, *arguments: Any, optimised: bool = True) -> Any:
    """`function(fixed, *arguments)`, compiled once for each `fixed` and shape."""
    with jax.enable_x64(True):
        return jax.device_get(_compiled(function, optimised)(fixed, *arguments))


@cache
def _compiled(function: Callable[..., Any], optimised: bool) -> Callable[..., Any]:
    hurried = {} if optimised else {"xla_backend_optimization_level": 0}
    return jax.jit(function, static_argnums=0, compiler_options=compiler_options() | hurried)


def parameters(tree: jc.Kernel, prior: jc.Prior, seed: int = 0) -> jc.Params:
    """MOST_DRAWS draws from a pinned prior."""
    # They take a millisecond, and to optimise that would double the compile time.
    return run(_parameters, tree, prior, seed, optimised=False)


def _parameters(tree: jc.Kernel, prior: jc.Prior, seed: Array) -> jc.Params:
    keys = jax.random.split(jax.random.key(seed, impl="rbg"), MOST_DRAWS)
    return jax.vmap(lambda key: prior.sample(key, tree))(keys)


def sample(tree: jc.Kernel, prior: jc.Prior, x: np.ndarray, count: int) -> Sample:
    return covariances(tree, jax.tree.map(lambda a: a[:count], parameters(tree, prior)), x)


def covariances(tree: jc.Kernel, draws: jc.Params, x: np.ndarray) -> Sample:
    return run(_covariances, tree, draws, x)


def _covariances(tree: jc.Kernel, draws: jc.Params, x: Array) -> Sample:
    has_white = any(leaf.kind.white for leaf in tree.leaves)

    def one(params: jc.Params) -> Any:
        signal = jc.gram(tree, params, x, x)
        white = jnp.diagonal(jc.gram(tree, params, x) - signal) if has_white else jnp.zeros_like(x)
        return Sample._make([signal, white + params.noise_variance])

    return jax.vmap(one)(draws)


def learned(
    trees: Sequence[jc.Kernel], prior: jc.Prior, x: np.ndarray, y: np.ndarray, floor: float
) -> np.ndarray:
    """Each tree's evidence before each trial, and its prediction: (2, blocks, trials, trees).

    `floor` is an sd.
    """
    rows = np.resize(np.arange(len(y)), len(y) + -len(y) % _LEARNERS)
    blocks = [(x[rows[some]], y[rows[some]]) for some in slices(len(rows), _LEARNERS)]
    parts = [run(_learners, tuple(trees), prior, *own, float(floor)) for own in blocks]
    return np.concatenate(parts, 1)[:, : len(y)]


def _learners(
    trees: tuple[jc.Kernel, ...], prior: jc.Prior, x: Array, y: Array, floor: Array
) -> Array:
    def learner(x: Array, y: Array) -> Array:
        seen = jc.learn(trees, x, y, prior=prior, y_error=floor)
        return jnp.stack([seen.each_log_evidence, seen.each_mean])

    return jax.vmap(learner, out_axes=1)(x, y)
