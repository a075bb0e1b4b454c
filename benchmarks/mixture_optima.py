"""Whether SM(Q) reaches its optimum, on 40 draws from spectral mixtures.

    python benchmarks/mixture_optima.py

The reference is the best of 100 random restarts, each run to convergence by the same optimiser
with none of the search's guesses. The generating likelihood is computed with SciPy.
"""

import numpy as np
from scipy.stats import multivariate_normal

import jaxcomp as jc
from jaxcomp._data.series import Data
from jaxcomp._kernels.layout import assign
from jaxcomp._records.fits import Settings
from jaxcomp._runtime import devices
from jaxcomp._search import chunks
from jaxcomp._search.runner import Runner, Task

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
    data, tree = Data(np.tile(x[:, None], (len(y), 1, 1)), y), jc.SM(q)
    chunk, size = next(chunks.cut(data, chunks.survey(data), False)), (len(y), RESTARTS)
    theta = [rng.uniform(-6, -1, size), *rng.normal(-np.log(q), 1, (q, *size))]
    for _ in range(q):
        theta += [len(x) / 2 * rng.random(size) ** 2, rng.uniform(np.log(0.01), 0, size)]
    with devices.computing("float64"):
        runner = Runner(chunk, assign([tree], 1), Settings())
        (fits,) = runner.descend([Task(tree, np.arange(len(y)), np.stack(theta, -1))], 200, 1e-3)
    return runner.to_density(runner.rows, fits.log_likelihood.max(1))


def main() -> None:
    rng, x = np.random.default_rng(0), np.arange(100) / 10
    sizes = 1 + np.arange(DRAWS) % 6
    y, generating = map(np.array, zip(*(draw(rng, x, q) for q in sizes), strict=True))
    reference = np.empty(DRAWS)
    for q in range(1, 7):
        reference[sizes == q] = restarts(rng, x, y[sizes == q], q)
    for effort in ("default", "high"):
        result = jc.search(x, y, jc.SPECTRAL_MIXTURES, center=False, effort=effort)
        found = result.log_likelihood[np.arange(DRAWS), sizes - 1]
        print(
            f"{effort}: reaches the generating likelihood {np.mean(found >= generating):.1%}, "
            f"within 2 nats of {RESTARTS} restarts {np.mean(found >= reference - 2):.1%}, "
            f"over 1 nat above them {np.mean(found > reference + 1):.1%}"
        )


if __name__ == "__main__":
    main()
