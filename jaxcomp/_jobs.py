"""Takes a batch through its chunks: progress, checkpoints, and sharing between hosts."""

import json
import os
import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import jax
import numpy as np
import optax
from tqdm import tqdm

from jaxcomp._blocks import Block, assemble
from jaxcomp._checkpoint import Checkpoint, describe
from jaxcomp._fits import Fits, Settings
from jaxcomp._fitting import batch, chunks, devices
from jaxcomp._fitting.batch import Piece
from jaxcomp._fitting.chunks import Chunk, Data
from jaxcomp._fitting.layout import Layout
from jaxcomp._grammar import Kernel


@dataclass(frozen=True)
class Options:
    """How a search is run, as against what it is: none of this is kept with the result."""

    optimizer: optax.GradientTransformation | None = None
    progress: bool | None = False  # None shows a bar on a terminal
    checkpoint: str | os.PathLike[str] | None = None
    warm: Fits | None = None  # earlier fits of the same series, to start from
    time_budget: float | None = None  # discover: seconds for the whole batch


class Progress:
    """A chunk's share of the progress bar."""

    def __init__(self, bar: tqdm, series: int, left: int) -> None:
        self.bar, self.series, self.end = bar, series, bar.n + series
        self.left = left  # series in this chunk and the later ones
        self.cut_short = False  # A chunk that was interrupted is returned, but not saved.

    def advance(self, fraction: float, note: str = "") -> None:
        self.bar.set_postfix_str(note, refresh=False)
        self.bar.update(min(fraction * self.series, self.end - self.bar.n))


def run(
    data: Data,
    trees: Sequence[Kernel],
    layouts: Iterable[Layout],
    settings: Settings,
    options: Options,
    fit: Callable[[Piece, Chunk, Progress], Block | None],
) -> Fits:
    """Call `fit` on each chunk that is this host's and not yet done, until it returns None."""
    _meet_the_hosts(data, trees, settings)
    groups = chunks.survey(data)
    batch.check_memory(groups, layouts)
    todo = np.arange(len(data.y)) % jax.process_count() == jax.process_index()
    saved = Checkpoint(options.checkpoint, data, trees, settings) if options.checkpoint else None
    blocks = [block for block in saved.read() if todo[block.rows].any()] if saved else []
    for block in blocks:
        todo[block.rows] = False
    plan = batch.pieces(groups, todo)
    left = sum(len(piece.rows) for piece in plan)
    bar = tqdm(
        desc=settings.method,
        total=left,
        disable=None if options.progress is None else not options.progress,
        delay=0 if options.progress else 1,
        leave=False,
        bar_format="{l_bar}{bar}| {n:.0f}/{total} series [{elapsed}<{remaining}{postfix}]",
    )
    with bar, devices.computing(settings.dtype):
        for piece in plan:
            rows, progress = data.rows(piece.rows), Progress(bar, len(piece.rows), left)
            left -= len(piece.rows)
            chunk = chunks.prepare(
                rows, piece.shape, settings.center, settings.dtype, settings.prior
            )
            if (done := fit(piece, chunk, progress)) is None:
                break
            blocks.append(done)
            progress.advance(1)
            if saved and not progress.cut_short:
                saved.write(done)
    return assemble(data, _from_all_hosts(blocks), trees, settings)


def _meet_the_hosts(data: Data, trees: Sequence[Kernel], settings: Settings) -> None:
    """Check that all have the same job. This also connects them, which cannot wait for the end:
    a first collective times out after 30 seconds, and hosts may finish further apart than that.
    """
    if jax.process_count() == 1:
        return
    from jax.experimental.multihost_utils import process_allgather

    mine = zlib.crc32(json.dumps(describe(data, trees, settings)).encode())
    if (process_allgather(np.uint32(mine)) != mine).any():
        raise ValueError(
            "The hosts were given different data or settings. Make the same call on each, with the "
            "whole batch: jaxcomp shares it out."
        )


def _from_all_hosts(blocks: list[Block]) -> list[Block]:
    if jax.process_count() == 1:
        return blocks
    from jax.experimental.multihost_utils import process_allgather

    gathered = []
    for turn in range(process_allgather(np.int32(len(blocks))).max()):
        content = np.frombuffer(blocks[turn].to_bytes() if turn < len(blocks) else b"", np.uint8)
        sizes = process_allgather(np.int32(len(content)))
        contents = process_allgather(np.pad(content, (0, sizes.max() - len(content))))
        pairs = zip(contents, sizes, strict=True)
        gathered += [Block.from_bytes(part[:size].tobytes()) for part, size in pairs if size]
    return gathered
