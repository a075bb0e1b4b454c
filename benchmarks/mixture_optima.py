"""Whether SM(Q) reaches its optimum, on 40 draws from spectral mixtures.

    python benchmarks/mixture_optima.py

The reference is the best of 100 random restarts, each run to convergence by the same optimiser
with none of the search's guesses. The generating likelihood is computed with SciPy.
"""

import jax
import numpy as np
from scipy.stats import multivariate_normal

import jaxcomp as jc

DRAWS, RESTARTS, NOISE = 40, 100, 0.01


def draw(rng: np.random.Generator, x: np.ndarray, components: int) -> tuple[np.ndarray, float]:
    """A series, and its likelihood under the parameters that made it."""
    lag = (x[:, None] - x)[..., None]
    frequency = 0.5 * rng.random(components) ** 2 / (x[1] - x[0])
    length = np.exp(rng.uniform(np.log(0.3), np.log(10), components))
    parts = np.exp(-0.5 * (lag / length) ** 2) * np.cos(2 * np.pi * frequency * lag)
    covariance = parts @ rng.dirichlet(np.ones(components)) + NOISE * np.eye(len(x))
    y = rng.multivariate_normal(np.zeros(len(x)), covariance)
    return y, multivariate_normal(cov=covariance).logpdf(y)


def restarts(rng: np.random.Generator, x: np.ndarray, y: np.ndarray, q: int) -> np.ndarray:
    def descend(y: np.ndarray, start: jc.Params) -> jax.Array:
        return jc.fit(jc.SM(q), x, y, start=start, n_starts=1, steps=200).log_likelihood

    size, span, power = (len(y), RESTARTS), np.ptp(x), np.mean(y**2, 1, keepdims=True)
    factors = tuple(
        {
            "frequency": len(x) / 2 * rng.random(size) ** 2 / span,
            "bandwidth": (2 * np.pi * span * 0.01 ** rng.random(size)) ** -2,
        }
        for _ in range(q)
    )
    variances = power[..., None] * np.exp(rng.normal(-np.log(q), 1, (*size, q)))
    starts = jc.Params(variances, factors, power * np.exp(rng.uniform(-6, -1, size)))
    return np.max(jax.jit(jax.vmap(jax.vmap(descend, (None, 0))))(y, starts), 1)


def main() -> None:
    jax.config.update("jax_enable_x64", True)
    rng, x = np.random.default_rng(0), np.arange(100) / 10
    sizes = 1 + np.arange(DRAWS) % 6
    y, generating = map(np.array, zip(*(draw(rng, x, q) for q in sizes), strict=True))
    reference = np.empty(DRAWS)
    for q in range(1, 7):
        reference[sizes == q] = restarts(rng, x, y[sizes == q], q)
    for effort in ("default", "high"):
        result = jc.search(x, y, jc.SPECTRAL_MIXTURES, criterion="bic", center=False, effort=effort)
        found = result.log_likelihood[np.arange(DRAWS), sizes - 1]
        print(
            f"{effort}: reaches the generating likelihood {np.mean(found >= generating):.1%}, "
            f"within 2 nats of {RESTARTS} restarts {np.mean(found >= reference - 2):.1%}, "
            f"over 1 nat above them {np.mean(found > reference + 1):.1%}"
        )


if __name__ == "__main__":
    main()
