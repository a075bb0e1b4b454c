"""A batch of any size, fitted chunk by chunk in bounded memory."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxcomp._fitting import coordinates, devices
from jaxcomp._fitting.chunks import Chunk, Shape
from jaxcomp._fitting.descent import Outcome
from jaxcomp._fitting.layout import Layout
from jaxcomp._fitting.objective import Route
from jaxcomp._fitting.race import better, finish
from jaxcomp._fitting.runner import Job, Runner
from jaxcomp._grammar import Kernel


class Piece(NamedTuple):
    """The series of one chunk, and the size that their table is padded to."""

    rows: np.ndarray
    shape: Shape
    size: int


def pieces(groups: Mapping[Shape, np.ndarray], todo: np.ndarray | None = None) -> list[Piece]:
    """The groups of `chunks.survey`, or their rows that are still to do, cut into chunks."""
    where, found = devices.hardware(), []
    for shape, members in groups.items():
        rows = members if todo is None else members[todo[members]]
        size = where.chunk(shape.n, len(rows))
        parts = np.array_split(rows, -(-len(rows) // size)) if len(rows) else []
        found += [Piece(part, shape, size) for part in parts]
    return found


def check_memory(shapes: Iterable[Shape], layouts: Iterable[Layout]) -> None:
    """Refuse at once a job that could not finish."""
    room, layouts = devices.hardware().memory, set(layouts)
    for n, cells in shapes:
        route = Route("grid", cells) if cells else Route("pairwise")
        need = max(devices.lane_bytes(route, layout, n) for layout in layouts)
        if need > room:
            raise ValueError(
                f"Fitting up to {n:,} points needs about {need / 2**30:,.1f} GiB on each device, "
                f"and each has {room / 2**30:,.1f} GiB. Average or thin the points, or use a "
                "machine with more memory."
            )


def settle(
    runner: Runner, fits: Sequence[tuple[Kernel, np.ndarray, Outcome]], slack: float
) -> list[Outcome]:
    """Score fits made at the nearest grid points at the true x, and refit those that it moves."""
    moved = [runner.chunk.rounded[rows] for _, rows, _ in fits]
    jobs = [
        Job(tree, rows, np.where(mask[:, None], fit.theta, np.nan)[:, None])
        for (tree, rows, fit), mask in zip(fits, moved, strict=True)
    ]
    scored = [
        new._replace(converged=np.isclose(new.loss, fit.loss[:, None], 0, slack))
        for (_, _, fit), new in zip(fits, runner.score(jobs), strict=True)
    ]
    return [
        better(fit._replace(loss=np.where(mask, np.inf, fit.loss)), new)
        for (_, _, fit), mask, new in zip(
            fits, moved, finish(runner, jobs, scored, 12, 0.01), strict=True
        )
    ]


def in_data_units(
    chunk: Chunk, tree: Kernel, rows: np.ndarray, fit: Outcome, dtype: Any
) -> tuple[np.ndarray, np.ndarray]:
    """The parameters and the log likelihood of a tree's fits to some series of the chunk."""
    frame = coordinates.Frame(*(part[rows] for part in chunk.table.frame))
    theta = coordinates.with_jitter(fit.theta, len(tree.terms), dtype)
    values = coordinates.to_values(tree, theta, frame, chunk.y_scale[rows])
    density = fit.log_likelihood - chunk.n[rows] * np.log(chunk.y_scale[rows])
    ok = np.isfinite(fit.loss) & np.isfinite(values).all(1)
    return np.where(ok[:, None], values, np.nan), np.where(ok, density, -np.inf)


def in_coordinates(chunk: Chunk, tree: Kernel, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
    frame = coordinates.Frame(*(part[rows] for part in chunk.table.frame))
    return coordinates.to_theta(tree, values, frame, chunk.y_scale[rows])
