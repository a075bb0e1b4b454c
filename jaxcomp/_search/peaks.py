"""A cycle's fit is the peak that has most of its posterior, which need not be the highest.

The peak at twice a period is half as wide, and so twice as high for its mass.
"""

from collections.abc import Callable, Sequence

import jax
import numpy as np

from jaxcomp._fitting.descent import Outcome
from jaxcomp._grammar.trees import Kernel
from jaxcomp._kernels.params import index_of
from jaxcomp._kernels.roles import PERIOD
from jaxcomp._search.chunks import Chunk
from jaxcomp._search.draws import Modes, Scores, likelihoods_of
from jaxcomp._search.tasks import Task

Descend = Callable[[Sequence[Task]], list[Outcome]]  # (series,), from each task's one start

DRAWS = 32  # Of each fit, by which its peaks are weighed.
_NEAR = 0.5  # In cycles over the span: draws that are closer are on one peak.
_TRUSTED = 4  # Effective draws.


def on_the_heaviest(
    chunk: Chunk, modes: Modes, scores: dict[Kernel, Scores], descend: Descend
) -> tuple[Modes, dict[Kernel, Scores]]:
    """The fits, each moved if need be, and their scores. A move changes no evidence."""
    tasks, moving = [], {}
    for tree, (rows, fit) in modes.items():
        if places := index_of(tree, chunk.columns).of(PERIOD):
            starts, elsewhere = _heavier(fit.theta, scores[tree], places)
            if elsewhere.any():
                moving[tree] = np.flatnonzero(elsewhere)
                tasks.append(Task(tree, rows[elsewhere], starts[elsewhere, None]))
    if not tasks:
        return modes, scores
    ends = {task.tree: (task.rows, end) for task, end in zip(tasks, descend(tasks), strict=True)}
    modes, scores = dict(modes), dict(scores)
    for tree, likelihood in zip(ends, likelihoods_of(chunk, ends), strict=True):
        (rows, fit), end = modes[tree], ends[tree][1]
        fit, known = jax.tree.map(np.copy, (fit, scores[tree].log_likelihood))
        sound = np.isfinite(end.loss) & np.isfinite(likelihood)
        for whole, part in zip((*fit, known), (*end, likelihood), strict=True):
            whole[moving[tree][sound]] = part[sound]
        modes[tree], scores[tree] = (rows, fit), scores[tree]._replace(log_likelihood=known)
    return modes, scores


def _heavier(mode: np.ndarray, scores: Scores, places: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """The draw of the median frequency, and whether most are on its peak while the mode is not."""
    draws = scores.theta[..., : mode.shape[1]]
    gaps = abs(draws[..., places] - np.median(draws[..., places], 1, keepdims=True)).max(-1)
    middle = draws[np.arange(len(draws)), gaps.argmin(1)]
    apart = abs(middle - mode)[:, places].max(1) > 2 * _NEAR
    return middle, apart & (np.mean(gaps < _NEAR, 1) > 0.5) & (scores.effective > _TRUSTED)
