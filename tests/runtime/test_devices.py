"""The platform: containers, callers' meshes, forks, and devices that keep no account."""

import os
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import jaxcomp as jc
from jaxcomp._bench import workload
from jaxcomp._runtime import devices


@pytest.mark.parametrize("stats", [None, {}])
def test_a_device_need_not_state_its_memory(stats, monkeypatch):
    device = SimpleNamespace(platform="gpu", memory_stats=lambda: stats)
    monkeypatch.setattr(jax, "local_devices", lambda: [device])
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert max(devices.capacities(100, 1 << 20)) >= 128


def test_jobs_that_overlap_leave_blas_as_the_user_had_it():
    def threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    with devices.sharing_cores(2):  # It loads every BLAS.
        pass
    with threadpool_limits(3, "blas"):
        first, second = devices.sharing_cores(2), devices.sharing_cores(2)
        first.__enter__(), second.__enter__(), first.__exit__(None, None, None)
        assert threads() == {1}
        second.__exit__(None, None, None)
        assert threads() == {3}


@pytest.mark.slow
def test_eight_workers_share_one_program_and_give_the_result_of_one(monkeypatch, compilations):
    def search():
        return jc.search(*workload.series(40, 16), ["LIN", "RBF", "PER"]).log_likelihood

    expected = search()
    monkeypatch.setattr(devices, "workers", lambda: 8)
    with compilations() as names:
        np.testing.assert_allclose(search(), expected, rtol=1e-9)
    assert names == []


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/", {"cpu.max": "250000 100000", "memory.max": "4096"}),
        (
            "0::/job/step",
            {
                "job/cpu.max": "300000 100000",
                "job/memory.max": "4096",
                "job/step/cpu.max": "max 100000",
                "job/step/memory.max": "max",
            },
        ),
        (
            "4:memory:/job\n3:cpu,cpuacct:/not/mounted",
            {
                "cpu/cpu.cfs_quota_us": "300000",
                "cpu/cpu.cfs_period_us": "100000",
                "memory/job/memory.limit_in_bytes": "4096",
            },
        ),
    ],
)
def test_a_containers_limits_count(tmp_path, monkeypatch, membership, files):
    for name, text in (files | {"own": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(devices, "_GROUPS", tmp_path)
    monkeypatch.setattr(devices, "_MEMBERSHIP", tmp_path / "own")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert (devices.cores(), devices._host_memory.__wrapped__()) == (3, 4096)


def test_cores_and_memory_need_nothing_of_linux(tmp_path, monkeypatch):
    monkeypatch.setattr(devices, "_GROUPS", tmp_path)
    monkeypatch.setattr(devices, "_MEMBERSHIP", tmp_path / "none")
    monkeypatch.delattr(os, "sched_getaffinity", raising=False)
    monkeypatch.delattr(os, "sysconf", raising=False)
    assert devices.cores() == os.cpu_count()
    assert devices._host_memory.__wrapped__() == devices.psutil.virtual_memory().total


@pytest.mark.slow
def test_a_callers_mesh_changes_nothing():
    def answers():
        result = jc.search(*workload.series(2, 16), ["LIN", "RBF"])
        return result.log_likelihood, result.predict(np.array([20.0])).mean

    with jax.set_mesh(jax.make_mesh((1,), ("mine",))):
        inside = answers()
        assert jax.sharding.get_abstract_mesh().axis_names == ("mine",)
    for a, b in zip(inside, answers(), strict=True):
        np.testing.assert_array_equal(a, b)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="There is no fork here.")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_is_refused_with_the_remedy():
    import signal

    with devices.computing("float64"):
        jax.local_devices()
    if not (child := os.fork()):
        signal.alarm(60)
        try:
            jc.search(np.arange(9), np.arange(9) ** 2, ["LIN"])
        except RuntimeError as error:
            os._exit(0 if "spawn" in str(error) else 1)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
