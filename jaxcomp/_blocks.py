"""The fits of one chunk of series: what a checkpoint holds and what hosts send each other."""

import io
import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxcomp._fits import Fits, Settings, Status
from jaxcomp._fitting import batch
from jaxcomp._fitting.chunks import Chunk, Data
from jaxcomp._fitting.descent import Outcome
from jaxcomp._grammar import Kernel, count_parameters
from jaxcomp._parsing import parse


class Placed(NamedTuple):
    """A tree's fits to some series of a chunk, and the slot that each goes in."""

    rows: np.ndarray
    slots: np.ndarray | int
    fit: Outcome


class Block(NamedTuple):
    rows: np.ndarray  # in the whole batch
    mean: np.ndarray
    tree_index: np.ndarray
    values: np.ndarray
    log_likelihood: np.ndarray
    status: np.ndarray
    trees: tuple[Kernel, ...]
    paths: tuple[tuple[tuple[str, float], ...], ...] = ()

    def to_bytes(self) -> bytes:
        arrays = self._asdict()
        text = json.dumps([[str(tree) for tree in arrays.pop("trees")], arrays.pop("paths")])
        np.savez(buffer := io.BytesIO(), text=text, **arrays)
        return buffer.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> "Block":
        arrays = dict(np.load(io.BytesIO(content)))
        trees, paths = json.loads(str(arrays.pop("text")))
        steps = tuple(tuple(map(tuple, path)) for path in paths)
        return cls(**arrays, trees=tuple(map(parse, trees)), paths=steps)  # type: ignore[arg-type]


def collect(
    chunk: Chunk, rows: np.ndarray, placed: Mapping[Kernel, Placed], slots: int, dtype: str
) -> Block:
    """A chunk's fits in the data's units."""
    width = max((fit.theta.shape[-1] for _, _, fit in placed.values()), default=1)
    block = _empty(rows, slots, width, tuple(placed))
    for index, (tree, (series, where, fit)) in enumerate(placed.items()):
        values, log_likelihood = batch.in_data_units(chunk, tree, series, fit, dtype)
        status = np.where(fit.converged, Status.CONVERGED, Status.STEP_LIMIT)
        block.tree_index[series, where] = index
        block.values[series, where, : values.shape[1]] = values
        block.log_likelihood[series, where] = log_likelihood
        block.status[series, where] = np.where(np.isfinite(log_likelihood), status, Status.FAILED)
    return block._replace(mean=chunk.mean)


def assemble(
    data: Data, blocks: Sequence[Block], trees: Sequence[Kernel], settings: Settings
) -> Fits:
    """All the blocks as one record. A series that is in none has failed with each of `trees`."""
    known = tuple(dict.fromkeys([*trees, *(tree for block in blocks for tree in block.trees)]))
    number = {tree: i for i, tree in enumerate(known)}
    slots = max([len(trees), *(block.status.shape[1] for block in blocks)])
    width = max(count_parameters(tree, data.x.shape[-1]) for tree in known)
    whole = _empty(np.arange(len(data.y)), slots, width, known)
    whole.tree_index[:, : len(trees)], whole.status[:, : len(trees)] = (
        range(len(trees)),
        Status.FAILED,
    )
    paths: list = [()] * len(data.y)
    for block in blocks:
        rows, (_, used, parameters) = block.rows, block.values.shape
        renumber = np.array([*(number[tree] for tree in block.trees), -1])
        whole.mean[rows], whole.tree_index[rows, :used] = block.mean, renumber[block.tree_index]
        whole.values[rows, :used, :parameters] = block.values
        whole.log_likelihood[rows, :used] = block.log_likelihood
        whole.status[rows, :used] = block.status
        for row, path in zip(rows, block.paths, strict=False):
            paths[row] = path
    return Fits(known, data, *whole[1:6], settings, tuple(paths) if any(paths) else ())  # type: ignore[call-arg]


def _empty(rows: np.ndarray, slots: int, width: int, trees: tuple[Kernel, ...]) -> Block:
    shape = (len(rows), slots)
    return Block(
        rows,
        np.full(len(rows), np.nan),
        np.full(shape, -1, np.int32),
        np.full((*shape, width), np.nan),
        np.full(shape, -np.inf),
        np.full(shape, Status.NOT_FITTED, np.int8),
        trees,
    )
