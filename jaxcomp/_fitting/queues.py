"""Compiles the programs, several at once, and deals queues of lanes to the devices."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, lru_cache
from typing import Any

import jax
import numpy as np

from jaxcomp._fitting import devices
from jaxcomp._fitting.chunks import blocks
from jaxcomp._fitting.devices import Hardware
from jaxcomp._fitting.programs import Lanes, Program


def staged(function: Callable[..., Any], program: Program, where: Hardware, table: Any) -> Any:
    """A jitted program and its arguments: the table on every device, and a queue for each."""
    layout, many = program.layout, len(where.devices)
    total, dtype = many * where.capacity(program.width), jax.tree.leaves(table)[0].dtype

    def queue(kind: Any, *shape: int) -> Any:
        return jax.ShapeDtypeStruct(shape, kind, sharding=where.split)

    def on_device(table: Any, lanes: Lanes, count: Any) -> Any:
        return function(program, table, lanes, count[0])

    lanes = Lanes(
        series=queue(np.int32, total),
        structure=queue(np.int16, total, sum(int(np.prod(shape)) for shape in layout._shapes)),
        codes=queue(np.int16, total, layout.parameters),
        theta=queue(dtype, total, layout.parameters),
        options=queue(dtype, total, 3),
    )
    jitted = where.jit(on_device, function.__name__, shared=1)
    return jitted, (table, lanes, queue(np.int32, many))


def build(function: Callable[..., Any], program: Program, where: Hardware, table: Any) -> Future:
    """The compiled program, to come. It is traced here, once, and compiled on another thread."""
    leaves, structure = jax.tree.flatten(table)
    shapes = tuple(jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=a.sharding) for a in leaves)
    return _build(function, program, where, structure, shapes)


def dispatch(
    run: Callable[..., Any], program: Program, where: Hardware, table: Any, lanes: Lanes
) -> Callable[[], list[np.ndarray]]:
    """Deal the lanes round the devices and start them. The function returned waits for them."""
    many, capacity, calls = len(where.devices), where.capacity(program.width), []
    total = len(lanes.series)
    rounds = -(-total // (many * capacity))
    for part in blocks(total, -(-total // rounds)):
        turn = np.arange(part.stop - part.start)
        place = turn % many * capacity + turn // many

        def dealt(a: np.ndarray, place: np.ndarray = place, part: slice = part) -> np.ndarray:
            queue = np.zeros((many * capacity, *a.shape[1:]), a.dtype)
            queue[place] = a[part]
            return queue

        counts = np.bincount(turn % many, minlength=many).astype(np.int32)
        calls.append((place, run(table, jax.tree.map(dealt, lanes), counts)))

    def collect() -> list[np.ndarray]:
        parts = [[np.asarray(a)[place] for a in outputs] for place, outputs in calls]
        return [np.concatenate(each) for each in zip(*parts, strict=True)]

    return collect


@lru_cache(maxsize=512)
def _build(
    function: Callable[..., Any], program: Program, where: Hardware, structure: Any, shapes: Any
) -> Future:
    jitted, args = staged(function, program, where, jax.tree.unflatten(structure, shapes))
    return _compilers().submit(jitted.lower(*args).compile)


@cache
def _compilers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(min(devices.cores(), 8), "jaxcomp-compile")
