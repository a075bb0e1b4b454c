"""Compiles the host's programs, several at once, and each only once."""

import threading
import time
import uuid
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, lru_cache, partial
from typing import NamedTuple

import jax
import numpy as np

from jaxcomp._runtime import devices, store
from jaxcomp._support.numerics import Pytree

# Each loaded program takes a few hundred memory maps, of the 65,530 that Linux allows.
_LOADED = 64
_TRACING, _WAITED = threading.Lock(), threading.local()


class Program(NamedTuple):
    """`function(fixed, *args)`. The devices share the rows of all but the first `shared` args."""

    function: Callable[..., Pytree]
    fixed: Hashable
    shared: int

    def __call__(self, *args: Pytree) -> Pytree:
        start = time.monotonic()
        compiled = self.compiled(*args).result()
        _WAITED.seconds = seconds_compiling() + time.monotonic() - start
        return compiled(*args)

    def compiled(self, *args: Pytree) -> Future:
        """The executable for arguments like these: loaded, or compiling on another thread."""
        leaves, structure = jax.tree.flatten(args)
        with _TRACING:
            return _compile(self, structure, tuple((np.shape(a), a.dtype) for a in leaves))

    def jitted(self, tag: str = "") -> jax.stages.Wrapped:
        name = self.function.__name__.strip("_") + tag
        return devices.jit(partial(self.function, self.fixed), name, self.shared)


def seconds_compiling() -> float:
    """How long this thread has waited for programs."""
    return getattr(_WAITED, "seconds", 0.0)


@lru_cache(maxsize=_LOADED)
def _compile(
    program: Program, structure: jax.tree_util.PyTreeDef, shapes: tuple[Pytree, ...]
) -> Future:
    entry = store.entry(program, str(structure), str(shapes))
    if entry and (content := entry.read()) and (loaded := store.thaw(content)):
        return _compilers().submit(lambda: loaded)
    # A program out of JAX's cache is broken once it is frozen. A new name is never in there.
    jitted = program.jitted(f"_{uuid.uuid4().hex[:12]}" if entry else "")
    args = structure.unflatten([jax.ShapeDtypeStruct(*shape) for shape in shapes])
    return _compilers().submit(_build, jitted.lower(*args), entry)


def _build(lowered: jax.stages.Lowered, entry: store.Entry | None) -> jax.stages.Compiled:
    compiled = lowered.compile()
    if entry and (content := store.freeze(compiled)):
        entry.save(content)
    return compiled


@cache
def _compilers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(min(devices.cores(), 8), "jaxcomp-compile")
