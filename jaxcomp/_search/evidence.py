"""The evidence of fits, and the uncertainty about their parameters."""

import math
from collections.abc import Sequence

import numpy as np

from jaxcomp._fitting.descent import Outcome
from jaxcomp._fitting.laplace import Laplace, laplace
from jaxcomp._fitting.limits import FOLLOWS, HELD, Limits
from jaxcomp._grammar.trees import Kernel
from jaxcomp._kernels.params import index_of
from jaxcomp._kernels.prior import symmetries
from jaxcomp._kernels.roles import CYCLIC, Warp
from jaxcomp._search.chunks import Chunk
from jaxcomp._search.tasks import Task, score

_ELSEWHERE = 24  # Values that are tried for a parameter which may lie far from its mode.
_ASIDE = 0.03  # In cycles over the span: how far from a mode its curvature is measured.
_PINNED = 0.1  # Of its basin: with a smaller standard deviation, it does not.


def integrate(chunk: Chunk, tree: Kernel, rows: np.ndarray, modes: Outcome) -> Laplace:
    """The approximation (series, ...) about each series' mode."""
    free, limits = chunk.job.priors.codes(tree) > FOLLOWS, chunk.limits(tree, rows)
    with np.errstate(invalid="ignore", divide="ignore"):  # A failed fit is NaN.
        occam, root = laplace(modes.theta, modes.curvature, limits, free)
    return Laplace(occam + np.log(symmetries(tree)), root[:, index_of(tree, chunk.columns).leaders])


def measured_at_the_fold(
    chunk: Chunk, tasks: Sequence[Task], modes: Sequence[Outcome]
) -> list[Outcome]:
    """With the true curvature in any frequency that is at half a cycle a step.

    The likelihood is symmetric about that frequency. So ∂C vanishes there, and the average
    information with it, however sharp the peak is.
    """
    probes = []
    for tree, rows, theta, *_ in tasks:
        places, grid = index_of(tree, chunk.columns).of(*CYCLIC), chunk.series.grid
        gaps = 0.5 / grid.spacing[rows, :1] - theta[:, 0, places]
        moved = np.repeat(theta, len(places), 1) - _ASIDE * np.eye(theta.shape[-1])[places]
        at_fold = (abs(gaps) < _ASIDE) & grid.found[rows, None]
        probes.append(Task(tree, rows, np.where(at_fold[..., None], moved, np.nan)))
    found = []
    for task, mode, scored in zip(tasks, modes, score(chunk, probes), strict=True):
        places, curvature = index_of(task.tree, chunk.columns).of(*CYCLIC), mode.curvature.copy()
        rise = np.where(scored.loss < np.inf, scored.loss, 0) - np.nan_to_num(mode.loss[:, None])
        measured = np.where(scored.loss < np.inf, 2 * rise / _ASIDE**2, 0)
        curvature[:, places, places] = np.maximum(curvature[:, places, places], measured)
        found.append(mode._replace(curvature=curvature))
    return found


def occam_factors(
    chunk: Chunk, rows: np.ndarray, trees: Sequence[Kernel], modes: Sequence[Outcome]
) -> np.ndarray:
    """Those of `integrate`, for fits that are each of another tree."""
    size = max(len(mode.theta) for mode in modes)
    codes, theta = np.full((len(rows), size), HELD), np.zeros((len(rows), size))
    curvature = np.zeros((len(rows), size, size))
    for k, (tree, mode) in enumerate(zip(trees, modes, strict=True)):
        own = slice(len(mode.theta))
        codes[k, own], theta[k, own] = chunk.job.priors.codes(tree), mode.theta
        curvature[k, own, own] = mode.curvature
    limits = Limits(*np.moveaxis(chunk.table[rows[:, None], codes], -1, 0))
    with np.errstate(invalid="ignore", divide="ignore"):
        occam = laplace(theta, curvature, limits, codes > FOLLOWS).occam
    return occam + np.log([symmetries(tree) for tree in trees])


def odds_elsewhere(
    chunk: Chunk, tasks: Sequence[Task], roots: Sequence[np.ndarray]
) -> list[np.ndarray]:
    """The posterior odds (series, P) that each parameter lies away from its mode.

    A faint cycle or changepoint has many modes, which together outweigh the best. So such a
    parameter is integrated on a grid over its whole range, with the others at the mode.
    """
    sweeps, owners = [], []
    for number, ((tree, rows, theta, *_), root) in enumerate(zip(tasks, roots, strict=True)):
        index, limits = index_of(tree, chunk.columns), chunk.limits(tree, rows)
        for place, entry in enumerate(index.entries):
            if not entry.role.many_modes or index.leaders[place] != place:
                continue
            sd, mode = np.linalg.norm(root[:, place], axis=-1)[:, None], theta[..., place]
            lower, upper = limits.lower[:, place], limits.upper[:, place]
            logs = (limits.warp[:, place] == Warp.LOG).all()
            edges = (np.geomspace if logs else np.linspace)(lower, upper, _ELSEWHERE + 1, axis=1)
            middles = (edges[:, 1:] + edges[:, :-1]) / 2
            far = (abs(middles - mode) > 2.5 * sd) & (sd > _PINNED * entry.role.basin)
            moved = theta.repeat(_ELSEWHERE + 1, 1)
            moved[:, 1:, place] = np.where(far, middles, np.nan)
            moved[~far.any(1)] = np.nan
            sweeps.append(Task(tree, rows, moved))
            owners.append((number, place, np.diff(edges) / (math.sqrt(2 * math.pi) * sd + 1e-300)))
    odds = [np.zeros(task.theta[:, 0].shape) for task in tasks]
    for (number, place, widths), scored in zip(owners, score(chunk, sweeps), strict=True):
        gain = np.nan_to_num(scored.loss[:, :1], posinf=0) - scored.loss[:, 1:]
        odds[number][:, place] = np.nansum(widths * np.exp(np.minimum(gain, 0)), 1)
    return odds
