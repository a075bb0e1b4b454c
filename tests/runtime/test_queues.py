"""Lanes dealt round teams of devices come back whole and in order."""

import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxcomp._runtime import clients, devices, queues, store

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="These are CPU clients.")


def looked_up(plan, table, lanes, count):
    return table[lanes], jnp.full(len(lanes), count)


def called_back(plan, table, lanes, count):
    return (jax.pure_callback(np.negative, lanes, lanes),)


@pytest.fixture(params=["no cache", "JAX's cache", "our cache"])
def caches(request, tmp_path, monkeypatch):
    if request.param == "our cache":
        monkeypatch.setenv("JAXCOMP_CACHE_DIR", str(tmp_path))
        monkeypatch.delenv("JAXCOMP_CACHE_MB")
        monkeypatch.setattr(store, "_is_ours", lambda module: True)
        monkeypatch.setattr(store, "_IMPORTED", store._source())
    folder = jax.config.values["jax_compilation_cache_dir"]
    if request.param == "no cache":
        jax.config.update("jax_compilation_cache_dir", None)
    yield request.param
    jax.config.update("jax_compilation_cache_dir", folder)


@pytest.fixture
def four(monkeypatch):
    """Two teams of two."""
    monkeypatch.setattr(clients, "_CLIENTS", 2)
    return devices.Hardware(clients.cpu_devices(4))


def test_every_device_takes_a_share_and_the_order_is_kept(four, caches, monkeypatch):
    assert [len(team.devices) for team in four.teams] == [2, 2]
    table = np.arange(50, dtype=np.float32) ** 2
    program = queues.Program(looked_up, caches, four, 3)
    monkeypatch.setattr(queues, "_compile", queues._compile.__wrapped__)
    for seed in range(2):  # The second reads whichever cache is on.
        lanes = np.random.default_rng(seed).permutation(23).astype(np.int32)
        output = program.start(table, lanes)
        np.testing.assert_array_equal(output(0), table[lanes])
        assert output(1).tolist() == [3] * 12 + [3, 3, 3, 2] * 2 + [3, 3, 3]


def test_fewer_lanes_than_devices(four):
    output = queues.Program(looked_up, 0, four, 3).start(np.int32([5, 6]), np.int32([1]))
    assert output(0).tolist() == [6]


def test_a_program_that_cannot_be_copied_still_runs(four, caches):
    output = queues.Program(called_back, caches, four, 2).start((), np.arange(9, dtype=np.int32))
    assert output(0).tolist() == [*range(0, -9, -1)]


def test_each_core_is_a_client_as_far_as_the_memory_goes(monkeypatch):
    monkeypatch.setattr(devices, "_counted", lambda: False)
    monkeypatch.setattr(devices, "cores", lambda: 3)
    monkeypatch.setattr(devices, "_host_memory", lambda: 1000)
    before = dict(os.environ)
    assert [len(devices.hardware(need).teams) for need in (1, 400, 900, 2000)] == [3, 2, 1, 1]
    assert devices.hardware(900).memory == 1000
    assert not set(devices.hardware().devices) & set(jax.devices()) and os.environ == before
