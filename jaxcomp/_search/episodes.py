"""Long episodes: a series jumps away from its usual course, wanders, and comes back.

The departure is a jump followed by a random walk. Its precision is tridiagonal, so one Cholesky
factorisation scores every length of it.
"""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np

from jaxcomp._data.series import sorting
from jaxcomp._fitting.outliers import LONGEST, RARITY
from jaxcomp._grammar.trees import Kernel
from jaxcomp._search.chunks import Chunk
from jaxcomp._search.joint import PROBES, Joint, Probe, probe

Model = tuple[Kernel, np.ndarray]  # A tree, and its values in the data's units.

_JUMPS = (0.3, 3.0, 30.0)  # Variances, over the square of the largest departure.
_WALKS = (1e-4, 3e-3, 0.03, 0.2)  # Of each step, over the jump's.
_SLACK = 7  # Points by which an episode may reach past the abrupt place.
_AROUND = 6  # Ordinary points that must come before it, and after.
_CLEAR = 4.0  # Standard deviations that its mean departure must have.


def densities(errors: np.ndarray, covariance: np.ndarray, rest: float, n: int) -> np.ndarray:
    """The log density of some errors if the first 0, 1, 2... of them are an episode, less its cost.

    They are from a fit to n other points, whose yᵀC⁻¹y is `rest`. The scale of C is profiled.
    """
    return _densities(errors, np.linalg.inv(covariance), rest, n, [0])[0]


def propose(
    chunk: Chunk, rows: np.ndarray, models: Sequence[Model], places: np.ndarray, odd: np.ndarray
) -> np.ndarray:
    """For each series, a mask of the likeliest episode that starts or ends near a place."""
    masks, bests = np.zeros_like(odd), np.zeros(len(rows))
    orders, counts = sorting(*chunk.data.rows(rows)[:2]), chunk.heights.n[rows]
    for way in (1, -1):
        windows = []
        for order, n, place in zip(orders, counts, places, strict=True):
            steps = place + way * (np.arange(min(PROBES, n // 4 + _SLACK)) - _SLACK)
            windows.append(order[steps[(steps >= _AROUND) & (steps < n - _AROUND)]])
        for i, (errors, covariance, *rest) in enumerate(_errors(chunk, rows, models, windows, odd)):
            if len(errors) <= LONGEST or not np.isfinite(covariance).all():
                continue
            starts = range(min(_SLACK + 3, len(errors) - LONGEST))
            scores = _densities(errors, np.linalg.inv(covariance), *rest, starts)  # type: ignore[call-arg, arg-type]
            first, length = np.unravel_index(scores.argmax(), scores.shape)
            if length > LONGEST and (gain := scores.max() - scores[0, 0]) > bests[i]:
                bests[i], masks[i] = gain, False
                masks[i, windows[i][first : first + length]] = True
    return masks


def weigh(
    chunk: Chunk, rows: np.ndarray, models: Sequence[Model], masks: np.ndarray, odd: np.ndarray
) -> np.ndarray:
    """The log density of each episode given the other points; −inf unless it lies to one side."""
    orders, found = sorting(*chunk.data.rows(rows)[:2]), np.full(len(rows), -np.inf)
    windows = [order[mask[order]] for order, mask in zip(orders, masks, strict=True)]
    for i, (errors, covariance, rest, n) in enumerate(_errors(chunk, rows, models, windows, odd)):
        total = abs(errors.sum())
        if total > max(_CLEAR * abs(covariance.sum()) ** 0.5, 0.8 * abs(errors).sum()):
            found[i] = densities(errors, covariance, rest, n)[-1]
    return found


def _errors(
    chunk: Chunk,
    rows: np.ndarray,
    models: Sequence[Model],
    windows: Sequence[np.ndarray],
    odd: np.ndarray,
) -> Iterator[tuple[np.ndarray, np.ndarray, float, int]]:
    """The arguments of `densities` for each window of points, from a fit that lacks them."""
    hidden, edges = odd.copy(), chunk.edges[rows]
    for mask, window in zip(hidden, windows, strict=True):
        mask[window] = True
    without, probes = chunk.revised(rows, edges, hidden), []
    x, y, bars, _, basis = without.data.read_as(edges)
    for i, ((tree, values), window) in enumerate(zip(models, windows, strict=True)):
        theta = without.to_theta(tree, np.array([i]), values[None])[0]
        columns = None if basis is None else basis[i, window]
        probes.append(Probe(tree, i, theta, x[i, window, 0], None, columns))
    joint: Joint
    for i, (joint, window) in enumerate(zip(probe(without, probes), windows, strict=True)):
        noise = joint.noise + (0 if bars is None else bars[i, window] ** 2)
        mean, _, n = (part[i] for part in without.heights)
        errors = y[i, window] - mean - joint.mean
        yield errors, joint.covariance + np.diag(noise), joint.quadratic, int(n)


def _densities(
    errors: np.ndarray, precision: np.ndarray, rest: float, n: int, starts: Sequence[int]
) -> np.ndarray:
    """The same for episodes from each of some starts, (starts, 1 + errors)."""
    from scipy.linalg import solve_triangular  # Slow to import.

    pulls, m, rest = precision @ errors, len(errors), max(rest, 1e-9 * n)
    whole, found = rest + errors @ pulls, np.full((len(starts), 1 + m), -np.inf)
    plain_log_det = -np.linalg.slogdet(precision)[1]

    def density(explained: np.ndarray | float, log_det: np.ndarray | float) -> np.ndarray:
        left = np.maximum(whole - explained, rest) / (n + m)
        scales = (n + m) * np.log(left) - n * np.log(rest / n) + m * np.log(2 * np.pi * np.e)
        return np.asarray(-0.5 * (scales + log_det + plain_log_det))

    found[:, 0] = density(0, 0)
    cost = np.log((n + m) * PROBES * len(_JUMPS) * len(_WALKS)) + RARITY
    differences, peak = 2 * np.eye(m) - np.eye(m, k=1) - np.eye(m, k=-1), np.max(errors**2)
    for (i, first), jump, walk in product(enumerate(starts), _JUMPS, _WALKS):
        size, jump = m - first, jump * peak + 1e-300
        step = jump * walk
        prior = differences[first:, first:] / step
        prior[0, 0] += 1 / jump - 1 / step
        try:
            lower = np.linalg.cholesky(precision[first:, first:] + prior)
        except np.linalg.LinAlgError:  # A fit with next to no noise.
            continue
        # The last point of an episode has no neighbour after it, which alters only its own pivot.
        pivots, parts = (
            np.diag(lower) ** 2,
            solve_triangular(lower, pulls[first:], lower=True, check_finite=False) ** 2,
        )
        lasts = np.maximum(pivots - 1 / step, 1e-12 * pivots)
        explained = np.cumsum(parts) + parts * (pivots / lasts - 1)
        log_det = np.cumsum(np.log(pivots * step)) + np.log(lasts / pivots / walk)
        own = found[i, 1 : 1 + size]
        np.fmax(own, density(explained, log_det) - cost, out=own)
    return found
