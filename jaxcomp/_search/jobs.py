"""Takes a batch through its chunks: progress, checkpoints, and sharing between hosts."""

import json
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import jax
import numpy as np
import optax
from tqdm import tqdm

from jaxcomp._data.series import Data
from jaxcomp._grammar.trees import Kernel
from jaxcomp._kernels.layout import Layout
from jaxcomp._records.checkpoint import Checkpoint, describe, from_bytes, to_bytes
from jaxcomp._records.fits import Fits, Settings, merge
from jaxcomp._runtime import devices, hosts
from jaxcomp._search import chunks
from jaxcomp._search.runner import Layouts, Runner
from jaxcomp._solvers.chooser import choose
from jaxcomp._solvers.interface import Case
from jaxcomp._support.progress import progress_bar


@dataclass(frozen=True, kw_only=True)
class Options:
    """How a search is run, as against what it is: none of this is kept with the result."""

    optimizer: optax.GradientTransformation | None = None
    progress: bool | None = False  # None shows a bar on a terminal, and lines in a log
    checkpoint: str | os.PathLike[str] | None = None
    warm: Fits | None = None  # earlier fits of the same series, to start from
    time_budget: float | None = None  # discover: seconds for the whole batch
    shared: bool = False  # whether every host makes this call; a result's own refits are local


class Progress:
    """A chunk's share of the progress bar."""

    def __init__(self, bar: tqdm, series: int, left: int) -> None:
        self.bar, self.series, self.end = bar, series, bar.n + series
        self.left = left  # series in this chunk and the later ones
        self.cut_short = False  # A chunk that was cut short is returned, but not saved.

    def advance(self, fraction: float, note: str = "") -> None:
        self.bar.set_postfix_str(note, refresh=False)
        self.bar.update(min(fraction * self.series, self.end - self.bar.n))


def run(
    data: Data,
    trees: Sequence[Kernel],
    layouts: Layouts,
    settings: Settings,
    options: Options,
    fit: Callable[[Runner, Progress], Fits | None],
) -> Fits:
    """Call `fit` on each chunk that is this host's and not yet done, until it returns None."""
    shared = options.shared and jax.process_count() > 1
    if shared and len({*hosts.gather([json.dumps(describe(data, trees, settings)).encode()])}) > 1:
        raise ValueError(
            "The hosts were given different data or settings. Make the same call on each, with the "
            "whole batch: jaxcomp shares it out."
        )
    groups = chunks.survey(data)
    todo = hosts.is_mine(len(data.y)) if shared else np.ones(len(data.y), bool)
    _check_memory(groups, trees, layouts, settings.dtype == "float32")
    saved = Checkpoint(options.checkpoint, data, trees, settings) if options.checkpoint else None
    parts = [(rows, part) for rows, part in saved.read() if todo[rows].any()] if saved else []
    for rows, _ in parts:
        todo[rows] = False
    groups = {shape: rows[todo[rows]] for shape, rows in groups.items()}
    left = sum(map(len, groups.values()))
    bar = progress_bar(options.progress, settings.method, left, "series")
    with bar, devices.computing(settings.dtype):
        for chunk in chunks.cut(data, groups, settings.center):
            progress = Progress(bar, len(chunk.rows), left)
            left -= len(chunk.rows)
            if (done := fit(Runner(chunk, layouts, settings, options.optimizer), progress)) is None:
                break
            parts.append((chunk.rows, done))
            progress.advance(1)
            if saved and not progress.cut_short:
                saved.write(parts[-1])
    if shared:
        parts = [
            from_bytes(own, data, settings) for own in hosts.gather(list(map(to_bytes, parts)))
        ]
    return merge(data, parts, trees, settings)


def _check_memory(
    shapes: Iterable[chunks.Shape], trees: Sequence[Kernel], layouts: Layouts, float32: bool
) -> None:
    """Refuse at once a job that could not finish."""
    for n, cells in shapes:
        each = ((tree, layouts if isinstance(layouts, Layout) else layouts[tree]) for tree in trees)
        cases = [
            Case(tree, layout, n, cells, float32, whitens=True, exact=False)
            for tree, layout in each
        ]
        need = max(choose(case).cost(case).bytes for case in cases)
        if need > (room := devices.hardware(need).memory):
            raise ValueError(
                f"Fitting up to {n:,} points needs about {need / 2**30:,.1f} GiB on each device, "
                f"and each has {room / 2**30:,.1f} GiB. Average or thin the points, or use a "
                "machine with more memory."
            )
