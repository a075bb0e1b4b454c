"""CPU devices that are the package's own.

All of JAX's CPU devices share one pool of threads, which pass each program's tiny tasks from core
to core. That costs half as much again as the work itself. A client has a pool of its own, so with
a client for each core the work stays where it started.
"""

import os
from functools import cache
from threading import Lock
from typing import Any

import jax

_CLIENTS = 8  # Each holds a copy of every program, so further cores share these.
_THREADS = "PJRT_NPROC"  # XLA reads the size of a new client's pool from here.
_STARTING = Lock()


def cpu_devices(count: int) -> tuple[jax.Device, ...]:
    """Up to so many, shared equally between the clients."""
    each = -(-count // _CLIENTS)
    with _STARTING:
        return tuple(device for i in range(count // each) for device in _client(i, each))


@cache
def _client(index: int, devices: int) -> list[jax.Device]:
    from jaxlib.xla_client import make_cpu_client

    before, os.environ[_THREADS] = os.environ.get(_THREADS), str(devices)
    try:
        client: Any = make_cpu_client(num_devices=devices)
        return client.local_devices()
    finally:
        del os.environ[_THREADS]
        os.environ.update({} if before is None else {_THREADS: before})
