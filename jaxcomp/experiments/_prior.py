"""Drawing stimuli from the grammar and from spectral mixtures, and matching the two kinds."""

import dataclasses
from collections.abc import Mapping, Sequence

import jax
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

import jaxcomp as jc
from jaxcomp import Kernel, Params
from jaxcomp.experiments import _pure
from jaxcomp.experiments._choice import Seed
from jaxcomp.experiments._families import as_tree
from jaxcomp.experiments._measures import forecastability, roughness, wavelet_distance
from jaxcomp.experiments._stimuli import Stimuli, as_batch

Range = tuple[float, float]

_MOST_POOLS = 50
_CALIPER = 1.15  # The most by which a pair may differ in roughness, and in amplitude.


@dataclasses.dataclass(frozen=True)
class Ranges:
    """The ranges of the stimuli's parameters. Lengths and places are shares of the span of x.

    `offset` and `cycles` are drawn uniformly, and the others log-uniformly.
    """

    variance: Range = (0.5, 2.0)  # Of a term, averaged over x, times the number of terms.
    offset: Range = (-0.5, 1.5)  # Where LIN crosses zero.
    lengthscale: Range = (0.03, 0.3)  # Of RBF.
    period: Range = (0.08, 0.3)  # Of PER.
    smoothness: Range = (0.5, 2.0)  # PER's lengthscale, which has no unit.
    cycles: Range = (0.0, 10.0)  # Of a spectral component, over the span.
    coherence: Range = (0.05, 0.5)  # The lengthscale over which a component keeps its phase.

    def __post_init__(self) -> None:
        for name, (low, high) in dataclasses.asdict(self).items():
            floor = -np.inf if name in ("offset", "cycles") else 0
            if not floor < low <= high < np.inf:
                need = "finite" if floor else "positive"
                raise ValueError(
                    f"{name} needs a {need} range from low to high, not {low}, {high}."
                )
            object.__setattr__(self, name, (low, high))  # Hashable, if it came as a list.

    def sample(self, kernel: Kernel, x: ArrayLike, seed: Seed = 0) -> Params:
        """Parameters for a noise-free function on `x`, in the units of `x`."""
        rng, x = np.random.default_rng(seed), np.asarray(x, float)
        span = np.ptp(x)

        def scale(limits: Range) -> float:
            return np.exp(rng.uniform(*np.log(limits)))

        factors = []
        for leaf in kernel.leaves:
            match leaf.kind.name:
                case "LIN":
                    factor = {"offset": x.min() + span * rng.uniform(*self.offset)}
                case "RBF" | "MAT12" | "MAT32" | "MAT52":
                    factor = {"lengthscale": span * scale(self.lengthscale)}
                case "PER":
                    period = span * scale(self.period)
                    factor = {"period": period, "lengthscale": scale(self.smoothness)}
                case "SM":
                    bandwidth = (2 * np.pi * span * scale(self.coherence)) ** -2
                    factor = {"frequency": rng.uniform(*self.cycles) / span, "bandwidth": bandwidth}
                case other:
                    raise ValueError(
                        f"The ranges cover LIN, RBF, the Matérn kernels, PER and SM, not {other}. "
                        "For other kernels, give a jaxcomp.Prior as the prior."
                    )
            factors.append(factor)
        # All factors but LIN have a variance of 1 everywhere.
        heights = np.array([(x - f["offset"]) ** 2 if "offset" in f else x**0 for f in factors])
        sizes = [heights[list(term)].prod(0).mean() * len(kernel.terms) for term in kernel.terms]
        variances = np.array([scale(self.variance) / size for size in sizes])
        return Params(variances, tuple(factors), np.float64(0))


StimulusPrior = jc.Prior | Mapping[str, Range] | Ranges | None


def as_stimulus_prior(given: StimulusPrior) -> jc.Prior | Ranges:
    if isinstance(given, jc.Prior | Ranges):
        return given
    names = [field.name for field in dataclasses.fields(Ranges)]
    if not isinstance(given, Mapping | None):
        raise TypeError(f"prior is a jaxcomp.Prior, or ranges by name; got {given!r}.")
    if unknown := [name for name in given or () if name not in names]:
        raise ValueError(f"The prior has no {unknown[0]!r}. Choose from {', '.join(names)}.")
    if single := [name for name, ends in (given or {}).items() if np.shape(ends) != (2,)]:
        raise ValueError(f"{single[0]} needs a range (low, high). To fix it, give one value twice.")
    return Ranges(**given or {})


def _parameters(
    prior: jc.Prior | Ranges, kernel: Kernel, x: np.ndarray, rng: np.random.Generator
) -> Params:
    if isinstance(prior, Ranges):
        return prior.sample(kernel, x, rng)
    draws = _pure.parameters(
        kernel, prior.pinned((x.min(), x.max()), 1), int(rng.integers(1 << 31))
    )
    return jax.tree.map(lambda values: values[0], draws)


def covariance(kernel: Kernel, params: Params, x: np.ndarray) -> np.ndarray:
    """The Gram matrix in float64, on the host."""
    padded = np.pad(x, (0, -len(x) % 64))  # Nearby lengths share a compilation.
    matrix = _pure.run(jc.gram, kernel, jax.tree.map(np.float64, params), padded, padded)
    return matrix[: len(x), : len(x)]


def draw(
    kernels: Sequence[Kernel],
    x: ArrayLike,
    count: int | None = None,
    prior: StimulusPrior = None,
    noise: ArrayLike = 0.0,
    seed: Seed = 0,
) -> Stimuli:
    """Draw one function from each of `kernels`, or `count` from kernels picked uniformly.

    `x` is (n,), or (functions, n) with shorter rows ending in NaN. Functions have a variance of
    about 1, and `noise` is a standard deviation, for all or for each. The result keeps each
    function's kind, kernel and generating parameters. The `prior` changes some of the usual ranges,
    as `{"period": (0.1, 0.2)}` does, in shares of the span. Or it is a `jaxcomp.Prior`, in the
    units of x, that takes their place and says how often each kernel is picked.

    Returns:
        The functions as `Stimuli`.

    Examples:
        >>> ex.draw([LIN, PER], np.arange(20) / 2, count=5, noise=0.1)
        <5 stimuli of up to 20 points>
        >>> slow = ex.draw([PER], np.arange(11), prior={"period": (0.5, 0.5)})
        >>> print(slow.params[0].factors[0]["period"])
        5.0
    """
    rng, prior = np.random.default_rng(seed), as_stimulus_prior(prior)
    if not len(kernels) or (count is not None and count < 1):
        raise ValueError("Give at least one kernel, and a count of 1 or more.")
    kernels = list(map(as_tree, kernels))
    if count is not None:
        odds = np.array([*map(prior.probability, kernels)]) if isinstance(prior, jc.Prior) else None
        chances = None if odds is None else odds / odds.sum()
        kernels = [kernels[i] for i in rng.choice(len(kernels), count, p=chances)]
    x = np.atleast_2d(np.asarray(x, float))
    if x.ndim > 2 or len(x) not in (1, len(kernels)) or not all(np.nanstd(x, 1) > 0):
        raise ValueError(
            f"x must be (n,) or ({len(kernels)}, n), with two or more distinct values."
        )
    x = np.broadcast_to(x, (len(kernels), x.shape[1]))
    y, generating = np.full(x.shape, np.nan), []
    deviations = np.asarray(noise, float)
    if deviations.shape not in ((), (len(x),)) or not np.all(
        (deviations >= 0) & (deviations < np.inf)
    ):
        raise ValueError(f"The noise must be 0 or more: one value, or {len(x)} of them.")
    for row, (kernel, deviation) in enumerate(
        zip(kernels, np.resize(deviations, len(x)), strict=True)
    ):
        here = ~np.isnan(x[row])
        params = _parameters(prior, kernel, x[row, here], rng)._replace(noise_variance=deviation**2)
        matrix = covariance(kernel, params, x[row])[np.ix_(here, here)]
        # Rounding leaves a smooth kernel's matrix just short of positive definite.
        diagonal = deviation**2 + 1e-12 * np.trace(matrix)
        lower = np.linalg.cholesky(matrix + diagonal * np.eye(len(matrix)))
        y[row, here] = lower @ rng.standard_normal(len(matrix))
        generating.append(params)
    spectral = [all(leaf.kind.name == "SM" for leaf in kernel.leaves) for kernel in kernels]
    kinds = np.where(spectral, "spectral", "compositional")
    drawn = Stimuli.from_arrays(x, y, kind=kinds, kernel=[str(kernel) for kernel in kernels])
    return dataclasses.replace(drawn, params=tuple(generating))


def matched_set(
    x: ArrayLike | None = None,
    count: int = 20,
    pool: int = 500,
    prior: StimulusPrior = None,
    seed: Seed = 0,
) -> Stimuli:
    """`count` compositional and `count` spectral functions that look alike, and are as rough.

    Draws `pool` of each kind on the even grid `x` (by default 0, 0.1, ..., 9.9), scales each to a
    mean square of 1, and applies `match` with `balanced`. Where too few pair up, further pools are
    added.

    Returns:
        `Stimuli` of 2 × `count` functions, the compositional ones first.

    Examples:
        >>> list(ex.matched_set(np.arange(50) / 5, count=2, pool=50).labels["kind"])
        ['compositional', 'compositional', 'spectral', 'spectral']
    """
    rng, x = np.random.default_rng(seed), np.arange(100) / 10 if x is None else x
    parts = []
    for _ in range(_MOST_POOLS):
        for kernels in (jc.COMPOSITIONS, jc.SPECTRAL_MIXTURES[1:]):
            drawn = draw(kernels, x, pool, prior, seed=rng)
            parts.append(drawn[_passes(drawn)])
        if not (parts := [part for part in parts if len(part)]):
            continue
        y = np.concatenate([part.y for part in parts])
        labels = pd.concat([part.labels for part in parts], ignore_index=True)
        kept = Stimuli(*as_batch(x, y / np.sqrt(np.mean(y**2, 1))[:, None]), labels)
        if len(_pairs(kept, count)) == count:
            break
    else:
        raise ValueError(
            f"Fewer than {count} pairs among {_MOST_POOLS * pool} draws of each kind have the "
            "forecastability that the rule asks for, and are as rough. Widen the prior, or raise "
            "`pool`."
        )
    chosen = match(kept, count, balanced=True)
    names = [str(number + 1) for number in range(len(chosen))]
    return Stimuli(chosen.x, chosen.y, chosen.labels.assign(stimulus=names))


def match(stimuli: Stimuli, count: int = 20, balanced: bool = False) -> Stimuli:
    """Apply the paper's rule to functions of both kinds on one even grid.

    Compositional functions need a forecastability of 20 to 40%, and spectral ones over 40%. Of
    those, the `count` of each kind are kept whose wavelet distance to the nearest function of
    the other kind is least. The labels gain both measures.

    That rule alone keeps rough compositional functions and smooth spectral ones. With `balanced`,
    functions are kept in the nearest pairs that are within 15% in roughness and in amplitude.

    Returns:
        The `Stimuli` that were kept, the compositional ones first.

    Examples:
        >>> grid = np.arange(50) / 5
        >>> pool = ex.draw([PER, RBF * PER, jc.SM(2)], grid, count=200)
        >>> len(ex.match(pool, count=2))
        4
    """
    if "kind" not in stimuli.labels:
        raise ValueError('Label each stimulus with a `kind`: "compositional" or "spectral".')
    kept = stimuli[_passes(stimuli)]
    spectral = (kept.labels["kind"] == "spectral").to_numpy()
    if min(spectral.sum(), (~spectral).sum()) < max(count, 1):
        raise ValueError(
            f"Only {(~spectral).sum()} compositional and {spectral.sum()} spectral functions have "
            f"the forecastability that the rule asks for, not {count} each. Bring more."
        )
    distance = np.where(spectral[:, None] != spectral, wavelet_distance(kept.y), np.inf).min(1)
    labels = kept.labels.assign(forecastability=forecastability(kept.y), distance=distance)
    rows = labels.sort_values(["kind", "distance"]).groupby("kind").head(count).index
    if balanced:
        if len(pairs := _pairs(kept, count)) < count:
            raise ValueError(f"Only {len(pairs)} pairs are as rough, not {count}. Bring more.")
        rows = np.transpose(pairs).ravel()
    return dataclasses.replace(kept, labels=labels)[rows]


def _pairs(stimuli: Stimuli, count: int) -> list[tuple[int, int]]:
    """Up to `count` pairs of a compositional and a spectral function, the nearest first."""
    spectral = (stimuli.labels["kind"] == "spectral").to_numpy()
    traits = np.log([roughness(stimuli.y), stimuli.y.std(1)])
    alike = np.abs(traits[:, :, None] - traits[:, None]).max(0) <= np.log(_CALIPER)
    distance = np.where(alike & ~spectral[:, None] & spectral, wavelet_distance(stimuli.y), np.inf)
    pairs: list[tuple[int, int]] = []
    while len(pairs) < count and distance.min() < np.inf:
        row, column = divmod(int(distance.argmin()), len(distance))
        distance[row], distance[:, column] = np.inf, np.inf
        pairs.append((row, column))
    return pairs


def _passes(stimuli: Stimuli) -> np.ndarray:
    omega = forecastability(stimuli.y)
    return np.where(stimuli.labels["kind"] == "spectral", omega > 40, (omega > 20) & (omega < 40))
