"""What the processes of a distributed job say to each other."""

from collections.abc import Sequence

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather


def is_mine(count: int) -> np.ndarray:
    """Which of so many items fall to this host."""
    return np.arange(count) % jax.process_count() == jax.process_index()


def gather(messages: Sequence[bytes]) -> list[bytes]:
    """The messages of all hosts. Every host must call it."""
    gathered = []
    for turn in range(process_allgather(np.int32(len(messages))).max()):
        content = np.frombuffer(messages[turn] if turn < len(messages) else b"", np.uint8)
        sizes = process_allgather(np.int32(len(content)))
        contents = process_allgather(np.pad(content, (0, sizes.max() - len(content))))
        gathered += [a[:size].tobytes() for a, size in zip(contents, sizes, strict=True) if size]
    return gathered
