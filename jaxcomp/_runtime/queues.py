"""Compiles programs, several at once, and deals queues of lanes to the devices.

A program is `function(plan, table, lanes, count)`. Every device has the whole table and a queue of
its own, of which the first `count` lanes are real. The plan is what is fixed at compilation.
"""

import uuid
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, lru_cache, partial
from typing import NamedTuple

import jax
import numpy as np

from jaxcomp._runtime import devices, store
from jaxcomp._runtime.devices import Hardware
from jaxcomp._support.numerics import Pytree, slices


class Program(NamedTuple):
    function: Callable[..., Pytree]
    plan: Hashable
    hardware: Hardware
    capacity: int  # lanes in one device's queue

    def staged(
        self, table: Pytree, lanes: Pytree, team: int = 0, tag: str = ""
    ) -> tuple[jax.stages.Wrapped, Pytree]:
        """The jitted program for one team, and the shapes of its arguments for lanes like these."""

        def on_device(table: Pytree, lanes: Pytree, count: jax.Array) -> Pytree:
            return self.function(self.plan, table, lanes, count[0])

        own = self.hardware.teams[team]
        jitted = own.jit(on_device, self.function.__name__ + tag, shared=1)
        return jitted, self._shapes(own, table, lanes)

    def compiled(self, table: Pytree, lanes: Pytree) -> Future:
        """The teams' copies, to come: loaded, or traced here and compiled on another thread."""
        leaves, structure = jax.tree.flatten(self._shapes(self.hardware.teams[0], table, lanes)[:2])
        return _compile(self, structure, tuple(leaves))

    def start(self, table: Pytree, lanes: Pytree) -> Callable[[int], np.ndarray]:
        """Start the lanes, dealt round the devices. The function returned waits for an output."""
        copies, size = self.compiled(table, lanes).result(), len(self.hardware.teams[0].devices)
        total, many, calls = len(jax.tree.leaves(lanes)[0]), size * len(copies), []
        rounds = -(-total // (many * self.capacity))
        for part in slices(total, -(-total // rounds)):
            places = [np.arange(part.start + d, part.stop, many) for d in range(many)]
            for run, team in zip(copies, slices(many, size), strict=True):
                if (counts := np.array([*map(len, places[team])], np.int32)).any():
                    queues = jax.tree.map(partial(self._deal, places[team]), lanes)
                    calls.append((places[team], run(table, queues, counts)))
        return lambda i: self._gather(total, [(places, outputs[i]) for places, outputs in calls])

    def _deal(self, places: list[np.ndarray], lanes: np.ndarray) -> np.ndarray:
        queues = np.zeros((len(places), self.capacity, *lanes.shape[1:]), lanes.dtype)
        for queue, own in zip(queues, places, strict=True):
            queue[: len(own)] = lanes[own]
        return queues.reshape(len(places) * self.capacity, *lanes.shape[1:])

    def _gather(self, total: int, calls: list[tuple[list[np.ndarray], jax.Array]]) -> np.ndarray:
        whole = np.empty((total, *calls[0][1].shape[1:]), calls[0][1].dtype)
        for places, output in calls:
            for own, queue in zip(places, np.split(np.asarray(output), len(places)), strict=True):
                whole[own] = queue[: len(own)]
        return whole

    def _shapes(self, team: Hardware, table: Pytree, lanes: Pytree) -> Pytree:
        many, whole, split = len(team.devices), team.whole, team.split
        size, shaped = many * self.capacity, jax.ShapeDtypeStruct
        return (
            jax.tree.map(lambda a: shaped(a.shape, a.dtype, sharding=whole), table),
            jax.tree.map(lambda a: shaped((size, *a.shape[1:]), a.dtype, sharding=split), lanes),
            shaped((many,), np.int32, sharding=split),
        )


@lru_cache(maxsize=512)
def _compile(
    program: Program, structure: jax.tree_util.PyTreeDef, shapes: tuple[jax.ShapeDtypeStruct, ...]
) -> Future:
    def lowered(team: int, tag: str = "") -> jax.stages.Lowered:
        table, lanes = structure.unflatten(shapes)
        jitted, args = program.staged(table, lanes, team, tag)
        return jitted.lower(*args)

    teams, arguments = program.hardware.teams, (str(structure), str(shapes))
    entry = store.entry(program.hardware, program.function, program.plan, arguments)
    if entry and (content := entry.read()) and (first := store.thaw(content, teams[0])):
        return _compilers().submit(_copies, first, content, teams[1:])
    # A program out of JAX's cache is broken once it is frozen. So either every team takes it from
    # there, or it gets a new name, which is never in there.
    if not entry and (len(teams) == 1 or jax.config.values["jax_compilation_cache_dir"]):
        each = [*map(lowered, range(len(teams)))]
        return _compilers().submit(lambda: [own.compile() for own in each])
    return _compilers().submit(_build, lowered(0, f"_{uuid.uuid4().hex[:12]}"), entry, teams[1:])


def _build(
    lowered: jax.stages.Lowered, entry: store.Entry | None, others: list[Hardware]
) -> list[jax.stages.Compiled]:
    compiled = lowered.compile()
    if not (content := store.freeze(compiled)):
        return [compiled]
    if entry:
        entry.save(content)
    return _copies(compiled, content, others)


def _copies(
    first: jax.stages.Compiled, content: bytes, others: list[Hardware]
) -> list[jax.stages.Compiled]:
    """A team that cannot have a copy is given no work."""
    return [first, *filter(None, (store.thaw(content, team) for team in others))]


@cache
def _compilers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(min(devices.cores(), 8), "jaxcomp-compile")
