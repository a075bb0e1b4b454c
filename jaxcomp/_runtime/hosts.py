"""What the processes of a distributed job say to each other."""

import itertools
import time
from collections.abc import Sequence

import jax
import numpy as np
from jax._src.distributed import global_state  # JAX has no public way to its coordinator.
from jax.sharding import Mesh, NamedSharding, PartitionSpec

_MEETINGS = itertools.count()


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
    if (client := global_state.client) is None:
        return
    place, pause = f"jaxcomp/{next(_MEETINGS)}/", 0.01
    client.key_value_set(f"{place}{jax.process_index()}", "here")
    while len(client.key_value_dir_get(place)) < jax.process_count():
        time.sleep(pause := min(2 * pause, 1))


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
