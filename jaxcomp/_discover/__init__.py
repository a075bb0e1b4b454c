"""Open-ended search of the grammar, for a batch of series."""

import time
import warnings
from collections import defaultdict

import numpy as np

from jaxcomp import _jobs
from jaxcomp._blocks import Block, Placed, collect
from jaxcomp._discover.beam import BREADTHS, KEPT, Beam, Node, OutOfTime
from jaxcomp._fits import Fits, Settings, bic, free_parameters
from jaxcomp._fitting import batch
from jaxcomp._fitting.chunks import Chunk, Data
from jaxcomp._fitting.descent import Outcome
from jaxcomp._fitting.runner import Runner
from jaxcomp._fitting.space import KERNELS, MAX_DEPTH, space_of
from jaxcomp._grammar import Kernel
from jaxcomp._jobs import Options, Progress
from jaxcomp._kernels import LIN, RBF, WN
from jaxcomp._search import as_jobs

__all__ = ["KERNELS", "MAX_DEPTH", "discover"]

_SLACK = 2.0  # Nats that a fit may lose between the grid and the true x before it is refitted.


def discover(data: Data, settings: Settings, options: Options) -> Fits:
    space = space_of(settings.kernels, settings.max_depth, data.x.shape[-1])
    budget = np.inf if options.time_budget is None else options.time_budget
    end, interrupted = time.monotonic() + budget, False

    def fit(piece: batch.Piece, chunk: Chunk, progress: Progress) -> Block | None:
        nonlocal interrupted
        if interrupted:
            return None
        now = time.monotonic()
        deadline = now + (end - now) * len(piece.rows) / progress.left
        runner = Runner(chunk, space.layout, settings.dtype, piece.size, options.optimizer)
        runner.expect([WN, LIN * RBF])  # One tree for each core.
        beam = Beam(runner, space, BREADTHS[settings.effort], deadline, progress.advance)
        try:
            if options.warm:
                likely = options.warm.weights[piece.rows] > 1e-4
                beam.resume([job for job, _ in as_jobs(options.warm, chunk, piece.rows, likely)])
            beam.run(settings.seed)
        except OutOfTime:
            pass
        except KeyboardInterrupt:
            interrupted = progress.cut_short = True
            warnings.warn("Interrupted: these are the best structures so far.", stacklevel=2)
        return _block(beam, piece.rows, settings.dtype) if any(beam.nodes) else None

    return _jobs.run(data, [WN], [space.layout], settings, options, fit)


def _block(beam: Beam, rows: np.ndarray, dtype: str) -> Block:
    chunk = beam.runner.chunk
    members: dict[Kernel, list[tuple[int, int, Node]]] = defaultdict(list)
    for row in range(len(rows)):
        for slot, node in enumerate(beam.kept(row)):
            members[node.tree].append((row, slot, node))
    placed = {}
    for tree, found in members.items():
        series, slots, nodes = zip(*found, strict=True)
        fit = Outcome(*map(np.array, zip(*(node.fit for node in nodes), strict=True)))
        placed[tree] = Placed(np.array(series), np.array(slots), fit)
    if chunk.rounded.any():
        fits = [(tree, series, fit) for tree, (series, _, fit) in placed.items()]
        settled = batch.settle(beam.runner.off_the_grid(), fits, _SLACK)
        placed = {t: p._replace(fit=f) for (t, p), f in zip(placed.items(), settled, strict=True)}
    block = collect(chunk, rows, placed, KEPT, dtype)
    return block._replace(paths=tuple(_path(beam, block, row) for row in range(len(rows))))


def _path(beam: Beam, block: Block, row: int) -> tuple[tuple[str, float], ...]:
    """The trees that led to the winner, each with its BIC in the data's units."""
    chunk = beam.runner.chunk
    steps: dict[str, float] = {}
    n, columns = chunk.n[row], beam.runner.columns
    ranked = beam.kept(row)
    if not ranked:
        return ()
    sizes = np.array([free_parameters(node.tree, columns) for node in ranked])
    final = bic(block.log_likelihood[row, : len(ranked)], sizes, n)
    kept = {id(node): value for node, value in zip(ranked, final, strict=True)}
    node: Node | None = ranked[final.argmin()]
    while node:
        density = node.fit.log_likelihood - n * np.log(chunk.y_scale[row])
        value = kept.get(id(node), bic(density, free_parameters(node.tree, columns), n))
        if (name := str(node.tree)) in steps:  # A detour that came back to this tree is cut out.
            while next(reversed(steps)) != name:
                steps.popitem()
        else:
            steps[name] = float(value)
        node = node.parent
    return tuple(reversed(steps.items()))
