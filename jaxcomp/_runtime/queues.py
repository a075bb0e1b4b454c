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
        self, table: Pytree, lanes: Pytree, tag: str = ""
    ) -> tuple[jax.stages.Wrapped, Pytree]:
        """The jitted program, and the shapes of its arguments for lanes like these."""

        def on_device(table: Pytree, lanes: Pytree, count: jax.Array) -> Pytree:
            return self.function(self.plan, table, lanes, count[0])

        jitted = self.hardware.jit(on_device, self.function.__name__ + tag, shared=1)
        return jitted, self._shapes(table, lanes)

    def compiled(self, table: Pytree, lanes: Pytree) -> Future:
        """The program, to come. It is loaded, or traced here and compiled on another thread."""
        leaves, structure = jax.tree.flatten(self._shapes(table, lanes)[:2])
        return _compile(self, structure, tuple(leaves))

    def start(self, table: Pytree, lanes: Pytree) -> Callable[[int], np.ndarray]:
        """Start the lanes, dealt round the devices. The function returned waits for an output."""
        run, many, calls = self.compiled(table, lanes).result(), len(self.hardware.devices), []
        total = len(jax.tree.leaves(lanes)[0])
        rounds = -(-total // (many * self.capacity))
        for part in slices(total, -(-total // rounds)):
            counts = [len(range(part.start + d, part.stop, many)) for d in range(many)]
            queues = jax.tree.map(partial(self._deal, part), lanes)
            calls.append((sum(counts), run(table, queues, np.array(counts, np.int32))))
        return lambda i: np.concatenate([self._gather(n, outputs[i]) for n, outputs in calls])

    def _deal(self, part: slice, lanes: np.ndarray) -> np.ndarray:
        many, rest = len(self.hardware.devices), lanes.shape[1:]
        queues = np.zeros((many, self.capacity, *rest), lanes.dtype)
        for device, queue in enumerate(queues):
            own = lanes[part][device::many]
            queue[: len(own)] = own
        return queues.reshape(many * self.capacity, *rest)

    def _gather(self, count: int, output: jax.Array) -> np.ndarray:
        many, rest = len(self.hardware.devices), output.shape[1:]
        queues = np.asarray(output).reshape(many, self.capacity, *rest)[:, : -(-count // many)]
        return queues.swapaxes(0, 1).reshape(-1, *rest)[:count]

    def _shapes(self, table: Pytree, lanes: Pytree) -> Pytree:
        many, split, shaped = len(self.hardware.devices), self.hardware.split, jax.ShapeDtypeStruct
        size = many * self.capacity
        return (
            jax.tree.map(lambda a: shaped(a.shape, a.dtype, sharding=a.sharding), table),
            jax.tree.map(lambda a: shaped((size, *a.shape[1:]), a.dtype, sharding=split), lanes),
            shaped((many,), np.int32, sharding=split),
        )


@lru_cache(maxsize=512)
def _compile(
    program: Program, structure: jax.tree_util.PyTreeDef, shapes: tuple[jax.ShapeDtypeStruct, ...]
) -> Future:
    arguments = str(structure), str(shapes)
    entry = store.entry(program.hardware, program.function, program.plan, arguments)
    if entry and (loaded := entry.load()):
        ready: Future = Future()
        ready.set_result(loaded)
        return ready
    # A program out of JAX's cache is broken once it is saved again. A new name is never in there.
    hidden = entry and jax.config.values["jax_compilation_cache_dir"]
    tag = f"_{uuid.uuid4().hex[:12]}" if hidden else ""
    table, lanes = structure.unflatten(shapes)
    jitted, args = program.staged(table, lanes, tag)
    return _compilers().submit(_build, jitted.lower(*args), entry)


def _build(lowered: jax.stages.Lowered, entry: store.Entry | None) -> jax.stages.Compiled:
    compiled = lowered.compile()
    if entry:
        entry.save(compiled)
    return compiled


@cache
def _compilers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(min(devices.cores(), 8), "jaxcomp-compile")
