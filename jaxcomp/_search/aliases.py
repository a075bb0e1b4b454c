"""Series whose uneven sampling shows a cycle below its usual gap, and the aliases of that cycle."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from jaxcomp._fitting.descent import Outcome
from jaxcomp._fitting.periods import REACH, Peaks
from jaxcomp._grammar.trees import Kernel
from jaxcomp._kernels.params import index_of
from jaxcomp._kernels.roles import CYCLIC, SHAPE, Scales
from jaxcomp._runtime import devices
from jaxcomp._search.periodogram import fast_cycles, no_peaks
from jaxcomp._search.runner import Runner, Task

_PER_PERIOD = 8  # Spacings in the fastest of a series' cycles, once it has been resolved.
_SAME = 0.5  # In cycles over the span.
_THREADS = 8  # Each may hold an FFT of 100 MB.


def resolve(runner: Runner) -> Runner:
    """With each series' fast cycles noted, and its spacing made fine enough to allow them."""
    chunk, (x, y, _, grid) = runner.chunk, runner.chunk.series[:4]
    leaves = {leaf for tree in runner.book.trees for leaf in tree.leaves if leaf.seeks_cycle}
    if runner.columns > 1 or not leaves or grid.found.all():
        return runner
    limits = [
        np.array(runner.limits(leaf, runner.rows)[:2])[..., index_of(leaf, 1).of(*CYCLIC)]
        for leaf in leaves
    ]
    lower, upper = np.concatenate(limits, -1)
    nyquists, longest = Scales(grid.spacing[:, 0]).nyquist, runner.scout.chunk.shape.n

    def peaks(row: int) -> Peaks:
        if grid.found[row]:
            return no_peaks()
        seen, nyquist = ~np.isnan(y[row]), float(nyquists[row])
        scanned = min(nyquist, REACH / 2 * min(int(seen.sum()), longest))
        usual = np.isclose(upper[row], nyquist).any()
        stated = None if usual else (max(lower[row].min(), 0.5), upper[row].max())
        return fast_cycles(x[row, seen, 0], y[row, seen], scanned, nyquist, stated)

    with ThreadPoolExecutor(min(devices.cores(), _THREADS)) as pool:
        fast = Peaks(*map(np.array, zip(*pool.map(peaks, runner.rows), strict=True)))
    if np.isnan(fast.frequency).all():
        return runner
    finest = 1 / (_PER_PERIOD * np.fmax.reduce(fast.frequency, 1, keepdims=True))
    series = chunk.series._replace(grid=grid._replace(spacing=np.fmin(grid.spacing, finest)))
    return runner.on(chunk._replace(series=series, fast=fast))


def rivals(runner: Runner, tree: Kernel, row: int, theta: np.ndarray) -> Task:
    """A fit, with the cycle that is nearest to one of the series' peaks moved to each of them."""
    assert runner.chunk.fast is not None
    index, peaks = index_of(tree, 1), Peaks(*(part[row] for part in runner.chunk.fast))
    sought = [i for i in index.of(*CYCLIC) if tree.leaves[index.entries[i].leaf].seeks_cycle]
    starts = np.tile(theta if sought else theta * np.nan, (len(peaks.frequency), 1))
    if sought:
        gaps = np.fmin.reduce(abs(theta[sought, None] - peaks.frequency), 1, initial=np.inf)
        place = sought[gaps.argmin()]
        starts[:, place] = peaks.frequency
        starts[:, index.of(SHAPE, leaves=[index.entries[place].leaf])] = peaks.log_shape[:, None]
        starts[abs(peaks.frequency - theta[place]) < _SAME] = np.nan
    return Task(tree, np.array([row]), starts[None])


def new_modes(tree: Kernel, fit: Outcome, ends: Outcome) -> Iterator[Outcome]:
    """The ends (1, starts) whose cycles differ from the fit's and from each other's."""
    cycles = index_of(tree, 1).of(*CYCLIC)
    known = [np.sort(fit.theta[cycles])]
    for start in np.argsort(ends.loss[0]):
        end = Outcome(*(part[0, start] for part in ends))
        rates = np.sort(end.theta[cycles])
        if np.isfinite(end.loss) and all(abs(rates - other).max() > _SAME for other in known):
            known.append(rates)
            yield end
