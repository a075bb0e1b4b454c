"""What the processes of a distributed job say to each other."""

from collections.abc import Sequence

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec


def is_mine(count: int) -> np.ndarray:
    """Which of so many items fall to this host."""
    return np.arange(count) % jax.process_count() == jax.process_index()


def gather(messages: Sequence[bytes]) -> list[bytes]:
    """The messages of all hosts. Every host must call it, however late."""
    _meet()
    gathered = []
    for turn in range(_stacked(np.array([len(messages)], np.int32)).max()):
        content = np.frombuffer(messages[turn] if turn < len(messages) else b"", np.uint8)
        sizes = _stacked(np.array([len(content)], np.int32))[:, 0]
        contents = _stacked(np.pad(content, (0, sizes.max() - len(content))))
        gathered += [a[:size].tobytes() for a, size in zip(contents, sizes, strict=True) if size]
    return gathered


def _meet() -> None:
    """Wait for all hosts at the coordinator, since a collective would time out.

    A host that dies does not leave the others here: the coordinator misses its heartbeat.
    """
    from jax.experimental import multihost_utils

    if jax.distributed.is_initialized():
        with multihost_utils.live_devices(jax.devices()):
            pass


def _stacked(own: np.ndarray) -> np.ndarray:
    """Every host's vector. One device speaks for each, so they need not have as many."""
    speakers = {device.process_index: device for device in jax.devices()}
    mesh = Mesh(np.array([speakers[host] for host in sorted(speakers)]), ("hosts",))
    with jax.set_mesh(mesh):
        whole = jax.make_array_from_single_device_arrays(
            (len(speakers), len(own)),
            NamedSharding(mesh, PartitionSpec("hosts")),
            [jax.device_put(own[None], speakers[jax.process_index()])],
        )
        return np.asarray(jax.jit(_same, out_shardings=PartitionSpec())(whole).addressable_data(0))


def _same(array: jax.Array) -> jax.Array:
    return array
