"""Takes a batch through its chunks: progress, checkpoints, and sharing between hosts."""

import json
import os
import threading
import warnings
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, replace

import jax
import numpy as np
import optax
from tqdm import tqdm

from jaxcomp._data.series import Data
from jaxcomp._fitting.descent import signature
from jaxcomp._records.checkpoint import Checkpoint, describe, from_bytes, to_bytes
from jaxcomp._records.fits import Fits, Share, merge
from jaxcomp._runtime import devices, hosts
from jaxcomp._search import chunks, stepping
from jaxcomp._search.chunks import Chunk, Job, Shape
from jaxcomp._search.clock import Clock, Stopped
from jaxcomp._search.reach import known_cycle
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
    natural_periods: tuple[float, ...] = ()  # discover: the calendar's, for series that show them
    shared: bool = False  # whether every host makes this call; a result's own refits are local


class Progress:
    """A chunk's share of the progress bar, and of any time budget."""

    def __init__(self, bar: tqdm, series: int, share: float) -> None:
        self.bar, self.series, self.left = bar, series, float(series)
        self.share = share  # of the time that remains when it begins

    def advance(self, fraction: float, note: str = "") -> None:
        with self.bar.get_lock():
            self.left -= (done := min(fraction * self.series, self.left))
            self.bar.set_postfix_str(note, refresh=False)
            self.bar.update(done)


Fitter = Callable[[Chunk, Progress], Fits | None]


def run(job: Job, data: Data, options: Options, fit: Fitter) -> Fits:
    """Call `fit` on each chunk that is this host's and not yet done."""
    trees, settings = job.trees, job.settings
    shared = options.shared and jax.process_count() > 1
    if shared and len({*hosts.gather([json.dumps(describe(data, trees, settings)).encode()])}) > 1:
        raise ValueError(
            "The hosts were given different data or settings. Make the same call on each, with the "
            "whole batch: jaxcomp shares it out."
        )
    devices.refuse_a_fork()
    idle = data.before_launch() if settings.robust else np.zeros(data.y.shape, bool)
    groups = chunks.survey(data.without(idle))
    todo = hosts.is_mine(len(data.y)) if shared else np.ones(len(data.y), bool)
    room = _room(job, groups)
    saved = None
    if options.checkpoint:
        optimizer = signature(job.optimizer)
        calendar = [str(known_cycle(period)) for period in options.natural_periods]
        saved = Checkpoint(options.checkpoint, data, trees, settings, optimizer, calendar)
    parts = [(rows, part) for rows, part in saved.read() if todo[rows].any()] if saved else []
    for rows, _ in parts:
        todo[rows] = False
    portions = list(
        chunks.portions(job, {shape: rows[todo[rows]] for shape, rows in groups.items()})
    )
    workers = min(room, devices.workers())

    def marked(chunk: Chunk, progress: Progress) -> Fits | None:
        found = fit(chunk, progress)
        return found and replace(found, odd=found.odd | idle[chunk.places])

    parts += _fitted(job, data.without(idle), portions, workers, options, marked, saved)
    if shared:
        parts = [
            from_bytes(own, data, settings) for own in hosts.gather(list(map(to_bytes, parts)))
        ]
    return merge(data, sorted(parts, key=lambda part: part[0][0]), trees, settings)


def _fitted(
    job: Job,
    data: Data,
    portions: list[tuple[Shape, int, np.ndarray]],
    workers: int,
    options: Options,
    fit: Fitter,
    saved: Checkpoint | None,
) -> list[Share]:
    """Workers fit and save the chunks, so an interrupt loses none that is done."""
    interrupt, workers = threading.Event(), max(min(workers, len(portions)), 1)
    left = np.cumsum([0, *(len(rows) for _, _, rows in reversed(portions))])[::-1]

    def work(number: int) -> Share | None:
        if interrupt.is_set():
            return None
        rows = portions[number][2]
        progress = Progress(bar, len(rows), min(workers * len(rows) / left[number], 1))
        with devices.computing(job.settings.dtype), suppress(Stopped):
            chunk = replace(chunks.chunk_of(job, data, *portions[number]), clock=Clock(interrupt))
            if (fits := fit(stepping.resolve(chunk), progress)) is not None:
                progress.advance(1)
                if saved and not fits.cut_short.any():
                    saved.write((rows, fits))
                return rows, fits
        return None

    bar = progress_bar(options.progress, job.settings.method, int(left[0]), "series")
    with bar, devices.sharing_cores(workers), ThreadPoolExecutor(workers, "jaxcomp") as pool:
        futures: list[Future] = []
        try:
            futures += (pool.submit(work, number) for number in range(len(portions)))
            wait(futures, return_when=FIRST_EXCEPTION)
        except KeyboardInterrupt:
            if job.settings.method != "discover":
                raise
            warnings.warn("Interrupted: these are the best structures so far.", stacklevel=2)
        finally:
            interrupt.set()
    return [part for future in futures if (part := future.result())]


def _room(job: Job, shapes: Iterable[Shape]) -> int:
    """How many chunks fit in memory at once. A job that could not finish is refused at once."""
    most, room, float32 = 1, devices.memory(), job.settings.dtype == "float32"
    for n, cells in shapes:
        cases = [
            Case(tree, job.layout(tree), n, cells, float32, whitens=True, exact=False)
            for tree in job.trees
        ]
        most = max(most, *(choose(case).cost(case).bytes for case in cases))
        if most > room:
            raise ValueError(
                f"Fitting up to {n:,} points needs about {most / 2**30:,.1f} GiB on each device, "
                f"and each has {room / 2**30:,.1f} GiB. Average or thin the points, or use a "
                "machine with more memory."
            )
    return room // most
