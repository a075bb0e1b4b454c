"""The evidence of fits, and the doubt about their parameters."""

import math
from collections.abc import Sequence

import numpy as np

from jaxcomp._fitting.laplace import Laplace, laplace
from jaxcomp._fitting.limits import FOLLOWS
from jaxcomp._kernels.params import index_of
from jaxcomp._kernels.prior import symmetries
from jaxcomp._kernels.roles import Warp
from jaxcomp._search.runner import Runner, Task

_ELSEWHERE = 24  # Values that are tried for a parameter which may lie far from its mode.
_PINNED = 0.1  # Of its basin: with a smaller standard deviation, it does not.


def integrate(runner: Runner, tasks: Sequence[Task]) -> list[Laplace]:
    """For tasks whose one start is a mode, the approximation (series, ...) about it."""
    found = []
    for (tree, rows, theta, *_), curvature in zip(tasks, runner.curvatures(tasks), strict=True):
        free = runner.book.codes(tree) > FOLLOWS
        with np.errstate(invalid="ignore", divide="ignore"):  # A failed fit is NaN.
            occam, root = laplace(theta[:, 0], curvature[:, 0], runner.limits(tree, rows), free)
        leaders = index_of(tree, runner.columns).leaders
        found.append(Laplace(occam + np.log(symmetries(tree)), root[:, leaders]))
    return found


def odds_elsewhere(
    runner: Runner, tasks: Sequence[Task], roots: Sequence[np.ndarray]
) -> list[np.ndarray]:
    """The posterior odds (series, P) that each parameter lies away from its mode.

    A faint cycle or changepoint has many modes, which together outweigh the best. So such a
    parameter is integrated on a grid over its whole range, with the others at the mode.
    """
    sweeps, owners = [], []
    for number, ((tree, rows, theta, *_), root) in enumerate(zip(tasks, roots, strict=True)):
        index, limits = index_of(tree, runner.columns), runner.limits(tree, rows)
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
    for (number, place, widths), scored in zip(owners, runner.score(sweeps), strict=True):
        gain = np.nan_to_num(scored.loss[:, :1], posinf=0) - scored.loss[:, 1:]
        odds[number][:, place] = np.nansum(widths * np.exp(np.minimum(gain, 0)), 1)
    return odds
