"""Several devices, several processes, checkpoints, limits, and lowering for accelerators."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from functools import partial
from pathlib import Path

import jax
import numpy as np
import optax
import pytest

import jaxcomp as jc
from jaxcomp._analysis import prediction
from jaxcomp._bench import workload
from jaxcomp._data.series import Data
from jaxcomp._fitting.descent import signature
from jaxcomp._fitting.schedule import EFFORTS
from jaxcomp._records.checkpoint import Checkpoint
from jaxcomp._records.fits import Settings
from jaxcomp._records.saving import load
from jaxcomp._runtime import devices
from jaxcomp._runtime.programs import Program
from jaxcomp._search import chunks, stepping, tasks
from jaxcomp._solvers.conditioning import Posterior
from jaxcomp._support import progress

pytestmark = pytest.mark.slow

CANDIDATES = ["LIN", "RBF", "PER"]
SEARCH = f"""
import numpy as np, jaxcomp as jc
from jaxcomp._bench import workload
result = jc.search(*workload.series(int(sys.argv[2]), 16), {CANDIDATES}, **options)
np.save(sys.argv[1], result.log_likelihood)
"""


def start(setup, *arguments, **environment):
    code = f"import sys, jax\noptions = {{}}\n{setup}\n{SEARCH}"
    words = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.Popen(words, env=os.environ | environment, stderr=subprocess.PIPE, text=True)


def finish(*processes, status=0):
    try:
        for process in processes:
            errors = process.communicate(timeout=900)[1]
            assert process.returncode == status, errors
    finally:
        for process in processes:
            process.kill()


def search(count, **options):
    return jc.search(*workload.series(count, 16), CANDIDATES, **options).log_likelihood


def test_three_devices_give_the_result_of_one(tmp_path):
    setup = "assert len(jax.devices('cpu')) == 3"
    finish(start(setup, tmp_path / "out.npy", 7, JAX_NUM_CPU_DEVICES="3", JAX_PLATFORMS="cpu"))
    np.testing.assert_allclose(np.load(tmp_path / "out.npy"), search(7), rtol=1e-9)


def test_two_unlike_hosts_share_the_series_and_both_get_every_result(tmp_path):
    with socket.socket() as spare:
        spare.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{spare.getsockname()[1]}"
    setup = f"""
import jaxcomp, pathlib, pytest, time
from jaxcomp._bench import workload
from jaxcomp._runtime import hosts
jax.distributed.initialize(
    "{address}", 2, int(sys.argv[3]),
    cluster_detection_method="deactivate", coordinator_bind_address="{address}",
)
options["checkpoint"] = sys.argv[4]
assert (jax.local_device_count(), jax.device_count()) == (1 + 2 * jax.process_index(), 4)

# A collective times out, so none may begin until the slower host is ready for it.
ready, stacked = pathlib.Path(sys.argv[4] + ".ready"), hosts._stacked
hosts._stacked = lambda own: stacked(own) if ready.exists() else sys.exit("too early")
if jax.process_index():
    time.sleep(2)
    ready.touch()
with pytest.raises(ValueError, match="different data"):
    jaxcomp.search([0, 1, 2], [0, 1, 5 + jax.process_index()])

# One host may refit a result by itself.
old = jaxcomp.search(*workload.series(2, 16), {CANDIDATES})[0]
if not jax.process_index():
    assert len(old.backtest(2, folds=2).table.dropna()) == 4
"""
    paths, folder = [tmp_path / f"{rank}.npy" for rank in (0, 1)], tmp_path / "job"
    own = [{"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": count} for count in "13"]
    finish(*(start(setup, paths[rank], 7, rank, folder, **own[rank]) for rank in (0, 1)))
    for path in paths:
        np.testing.assert_allclose(np.load(path), search(7), rtol=1e-9)
    shares = [np.load(path)["rows"].tolist() for path in sorted(folder.glob("chunk-*.npz"))]
    assert shares == [[0, 2, 4, 6], [1, 3, 5]]


@pytest.fixture
def fitted(monkeypatch):
    """The size of each chunk that is fitted."""
    sizes, resolve = [], stepping.resolve
    monkeypatch.setattr(
        stepping, "resolve", lambda own: sizes.append(len(own.rows)) or resolve(own)
    )
    return sizes


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="An accelerator takes it as one chunk.")
def test_a_killed_job_resumes_with_nothing_lost_or_repeated(tmp_path, fitted):
    setup = """
import os, signal
options["checkpoint"] = sys.argv[3]
replace = os.replace
def die_while_saving_the_second_chunk(source, target):
    if "chunk-" in str(target) and "chunk-00000000" not in str(target):
        os.kill(os.getpid(), signal.SIGKILL)
    replace(source, target)
os.replace = die_while_saving_the_second_chunk
"""
    folder = tmp_path / "job"
    finish(start(setup, tmp_path / "never.npy", 300, folder), status=-signal.SIGKILL)
    (first,) = folder.glob("chunk-*.npz")
    saved = len(np.load(first)["rows"])
    resumed = search(300, checkpoint=folder)
    assert 0 < saved < 300 and sum(fitted) == 300 - saved
    np.testing.assert_array_equal(search(300, checkpoint=folder), resumed)
    assert sum(fitted) == 300 - saved
    np.testing.assert_allclose(resumed, search(300), rtol=1e-9)


def test_an_interrupt_stops_within_a_step_and_keeps_the_chunks_that_are_done(
    tmp_path, fitted, monkeypatch
):
    whole, advance, steps = search(96), stepping.advance, []
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.

    def interrupted(chunk, *rest):
        if chunk.places[0] and not steps:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            assert chunk.clock.interrupt.wait(60)
            steps.append(chunk.places[0])
        return advance(chunk, *rest)

    fitted.clear()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(stepping, "advance", interrupted)
        search(96, checkpoint=tmp_path)
    assert fitted == [32, 32] and len(list(tmp_path.glob("chunk-*.npz"))) == 1
    np.testing.assert_array_equal(search(96, checkpoint=tmp_path), whole)
    assert fitted == [32] * 4


def test_a_damaged_chunk_is_fitted_again_and_another_job_is_refused(tmp_path, fitted):
    whole = search(7, checkpoint=tmp_path)
    (path,) = tmp_path.glob("chunk-*.npz")
    content = path.read_bytes()
    arrays, kinds = dict(np.load(path)), [content[:200], b""]
    kinds.append(content[:900] + bytes(64) + content[964:])
    # Another method of compression, and a lock, in the zip's directory.
    entry = content.index(b"PK\x01\x02")
    kinds += [content[:at] + b"\x09" + content[at + 1 :] for at in (entry + 10, entry + 8)]
    for name in "rows", "tree_index", "log_likelihood":
        np.savez(path, **arrays | {name: arrays[name] + 50})
        kinds.append(path.read_bytes())
    np.savez(path, **{name: array for name, array in arrays.items() if name != "seal"})
    kinds.append(path.read_bytes())
    jc.search(*workload.series(7, 16, seed=1), CANDIDATES, checkpoint=tmp_path / "other")
    for damaged in (*kinds, (tmp_path / "other" / path.name).read_bytes()):
        path.write_bytes(damaged)
        fitted.clear()
        with pytest.warns(UserWarning, match="damaged, or is another job's"):
            np.testing.assert_array_equal(search(7, checkpoint=tmp_path), whole)
        assert fitted == [7]
    with pytest.raises(ValueError, match="other data"):
        search(8, checkpoint=tmp_path)
    with pytest.raises(ValueError, match="other effort"):
        search(7, checkpoint=tmp_path, effort="low")
    with pytest.raises(ValueError, match="other optimizer"):
        search(7, checkpoint=tmp_path, optimizer=optax.adam(0.1))
    with pytest.raises(ValueError, match="other data"):
        search(7, checkpoint=tmp_path, covariates=np.arange(16) % 2)
    assert path.read_bytes() == content


def test_an_optimiser_is_known_by_what_it_does():
    made = optax.adam(0.1), optax.adam(0.2), optax.sgd(0.1), optax.lbfgs(), jc.damped_newton(), None
    assert len(set(map(signature, made))) == len(made)
    assert signature(optax.adam(0.1)) == signature(made[0])


def test_a_search_with_covariates_resumes_with_nothing_to_fit(tmp_path, fitted):
    options = {"checkpoint": tmp_path, "covariates": np.arange(16) % 2}
    np.testing.assert_array_equal(search(3, **options), search(3, **options))
    assert fitted == [3]


def test_a_chunk_of_the_first_release_is_not_taken_for_that_of_other_data(tmp_path):
    saved = Path(__file__).parents[1] / "saved"
    folder = shutil.copytree(saved / "search-job", tmp_path / "job")
    old = load(saved / "search-1.npz")
    checkpoint = Checkpoint(folder, old.data, old.trees, old.settings)
    assert len(checkpoint.read()) == 1
    arrays = dict(np.load(path := folder / "chunk-00000000.npz"))
    for name in "mean", "rows", "tree_index", "status":
        np.savez(path, **arrays | {name: arrays[name] - 2})
        with pytest.warns(UserWarning, match="another job's"):
            assert checkpoint.read() == []


def test_a_full_checkpoint_disk_loses_no_fit(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    whole = search(7, checkpoint=tmp_path)
    (tmp_path / "chunk-00000000.npz").unlink()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.warns(UserWarning, match="could not be saved.*No space left"):
        np.testing.assert_array_equal(search(7, checkpoint=tmp_path), whole)
    assert [path.name for path in tmp_path.iterdir()] == ["job.json"]


def test_only_a_long_job_writes_its_progress_to_a_log(capsys, monkeypatch):
    search(7, progress=False)  # It compiles.
    search(7)
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(progress, "PAUSE", 0)
    monkeypatch.setattr(stepping.Search, "compile", lambda *_: time.sleep(0.15))
    search(7, progress=False)
    assert capsys.readouterr().err == ""
    search(7)
    assert re.fullmatch(r"(search: \d+%, \d/7 series \[.*\]\n){2,}", capsys.readouterr().err)


def test_a_job_past_the_memory_is_refused_before_any_work(monkeypatch, compilations):
    monkeypatch.setattr(devices, "memory", lambda: 1 << 30)
    with compilations() as names, pytest.raises(ValueError, match=r"needs about [\d.]+ GiB"):
        jc.search(np.arange(9000), np.sin(np.arange(9000)), dtype="float32")
    assert names == []


def test_a_batch_past_the_limit_is_refused_with_its_memory():
    with pytest.raises(ValueError, match=r"limit of 10,000,000.* GiB"):
        jc.search(np.arange(100), np.broadcast_to(0.0, (20_000_000, 100)))


def test_short_series_are_not_padded_to_one_long_one_past_the_memory():
    x = [np.arange(3.0)] * 20_000 + [np.arange(100_000.0)]
    with pytest.raises(ValueError, match=r"20,001 series .* 100,000 points.* GiB"):
        jc.search(x, x)


class Lowered(Exception):
    """The text of a program, which stops the search that would have run it."""


@pytest.mark.parametrize(
    ("platform", "precision", "n", "kind"),
    [
        ("cuda", "float64", 100, "grid"),
        ("cuda", "float64", 100, "gaps"),
        ("cuda", "float64", 2500, "uneven"),
        ("tpu", "float32", 100, "grid"),
        ("tpu", "float32", 100, "uneven"),
    ],
)
def test_the_programs_lower_for_accelerators(platform, precision, n, kind, monkeypatch):
    """This proves that they lower, not that they run."""

    def lower(program, *arguments):
        raise Lowered(
            jax.export.export(program.jitted(), platforms=[platform])(*arguments).mlir_module()
        )

    x, y = workload.series(300, n, uneven=kind == "uneven")
    y[:, 5:40:3] *= np.nan if kind == "gaps" else 1
    monkeypatch.setattr(Program, "__call__", lower)
    monkeypatch.setattr(devices, "on_a_cpu", lambda: False)
    job = chunks.Job(jc.COMPOSITIONS, Settings(dtype=precision), 1)
    chunk, layout = next(chunks.cut(job, Data(x[..., None], y))), job.layout(jc.LIN)
    search = stepping.Search(chunk, layout, job.trees, EFFORTS["default"])
    task, new = (
        tasks.Task(jc.LIN, chunk.rows[:1], np.zeros((1, 1, 3))),
        np.zeros((len(chunk.rows), 8, 1)),
    )
    calls = [
        partial(search.run, search.stages[-1:]),
        partial(tasks.run, prediction._posterior, chunk, [task], Posterior(*np.zeros((3, 8))), new),
    ]
    if kind == "uneven":
        calls.append(partial(stepping.resolve, chunk))
    for call in calls:
        with devices.computing(precision), pytest.raises(Lowered) as caught:
            call()
        (text,) = caught.value.args
        assert "lapack" not in text and "jaxcomp_evaluate" not in text
        assert ("f64" in text) == (precision == "float64")
        # Accelerators multiply float32 with fewer digits unless told not to.
        products = re.findall(r"stablehlo\.dot_general.*", text)
        assert all("HIGHEST" in line for line in products)
        assert products or call.func is stepping.resolve


@pytest.mark.parametrize(("platform", "precision"), [("cuda", "float64"), ("tpu", "float32")])
def test_infer_lowers_for_accelerators(platform, precision):
    def run(x, y):
        return jc.infer(["LIN+PER"], x, y).predict(x).mean

    with jax.enable_x64(precision == "float64"):
        arrays = [jax.ShapeDtypeStruct((4, 40), precision)] * 2
        text = jax.export.export(jax.jit(jax.vmap(run)), platforms=[platform])(
            *arrays
        ).mlir_module()
    assert "lapack" not in text and "jaxcomp_evaluate" not in text
    assert ("f64" in text) == (precision == "float64")
