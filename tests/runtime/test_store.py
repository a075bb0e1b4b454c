"""The cache of compiled programs: what it serves, what it must not, and how it fails."""

import dataclasses
import functools
import os
import subprocess
import sys

import jax
import numpy as np
import optax
import pytest

import jaxcomp as jc
from jaxcomp._fitting.model import Model
from jaxcomp._grammar.trees import KINDS, Leaf
from jaxcomp._kernels.layout import enclosing
from jaxcomp._runtime import programs, store
from jaxcomp._search import stepping, tasks
from jaxcomp._solvers.chooser import SOLVERS

SCRIPT = """
import jax, numpy as np, jaxcomp as jc
lowered, settings = [], dict(jax.config.values)
jax.monitoring.register_event_duration_secs_listener(
    lambda event, _, fun_name="", **__: "to_mlir" in event and lowered.append(fun_name)
)
x = np.linspace(0, 1, 12) ** 2
result = jc.search(x, np.sin(5 * x) + np.cos(90 * x) / 9, ["RBF"])
assert settings.items() <= jax.config.values.items()
print(sum("steps" in name or "answer" in name for name in lowered), result.log_likelihood)
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXCOMP_CACHE_DIR", str(tmp_path))
    monkeypatch.delenv("JAXCOMP_CACHE_MB")
    monkeypatch.setattr(store, "_IMPORTED", store._source())
    return tmp_path / "programs"


def entry(*parts):
    return store.entry(*parts)


def plan(*trees, **more):
    return Model(
        layout=enclosing(trees, 1), solvers=(SOLVERS["dense"],), widths=(1,), cells=0, **more
    )


def doubled(plan, rows):
    return 2 * rows


@pytest.fixture
def run(folder, monkeypatch, compilations):
    """Run a small program as a new process would, and say how many were compiled."""
    monkeypatch.setattr(store, "_is_ours", lambda module: True)

    def run(plan=0):
        programs._compile.cache_clear()
        program = programs.Program(doubled, plan, shared=0)
        with compilations() as names:
            assert program(np.arange(3, dtype=np.int32)).tolist() == [0, 2, 4]
        return sum("doubled" in name for name in names)

    # Other tests' programs stay in memory.
    monkeypatch.setattr(programs, "_compile", functools.cache(programs._compile.__wrapped__))
    return run


@pytest.mark.slow
def test_a_second_process_traces_nothing_even_if_jax_had_cached_the_programs(folder, tmp_path):
    def script(**environment):
        environment |= {"JAX_COMPILATION_CACHE_DIR": str(tmp_path / "jax")}
        words = [sys.executable, "-c", SCRIPT]
        return subprocess.check_output(words, env=os.environ | environment).split(maxsplit=1)

    (off, expected), (first, found), second = script(JAXCOMP_CACHE_MB="0"), script(), script()
    assert int(off) == int(first) == len(list(folder.iterdir())) > 0
    assert second == [b"0", found]
    assert float(found.strip(b"[]\n")) == pytest.approx(float(expected.strip(b"[]\n")))


def test_a_damaged_program_is_replaced(run, folder):
    assert [run(), run(), run(1)] == [1, 0, 1]
    other, path = sorted(folder.iterdir(), key=os.path.getmtime)
    whole = path.read_bytes()
    for damaged in (b"", whole[:-9], whole[:500] + b"?" * 64 + whole[564:], other.read_bytes()):
        path.write_bytes(damaged)
        assert [run(1), run(1)] == [1, 0]


def test_a_file_that_others_could_have_written_is_not_loaded(run, folder):
    assert [run(), run()] == [1, 0]
    folder.chmod(0o755)
    next(folder.iterdir()).chmod(0o666)
    assert [run(), run()] == [1, 0] and folder.stat().st_mode & 0o077 == 0


def test_a_command_mends_a_damaged_file_of_jaxs_own_cache(folder):
    script = """
import jax, warnings
from jaxcomp import _cli
warnings.showwarning = _cli._show_warning
_cli.main.callback()
jax.jit(jax.numpy.sin)(1.0)
"""
    environment = {k: v for k, v in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"}

    def warned():
        words = [sys.executable, "-c", script]
        return subprocess.run(words, env=environment, capture_output=True, check=True).stderr

    warned()
    (path,) = folder.glob("jit_sin-*-cache")
    path.write_bytes(b"damaged")
    assert not warned() and path.read_bytes() != b"damaged"


def test_the_least_recently_used_go_past_the_limit(run, folder, monkeypatch):
    run(0)
    (path,) = folder.iterdir()
    (folder / "notes.txt").write_text("kept")
    monkeypatch.setenv("JAXCOMP_CACHE_MB", str(2.5 * path.stat().st_size / 1e6))
    assert [run(plan) for plan in (1, 0, 2, 0, 1)] == [1, 0, 1, 0, 1]
    assert len(list(folder.iterdir())) == 3 and (folder / "notes.txt").exists()


def test_either_switch_turns_it_off(run, folder, monkeypatch):
    monkeypatch.setenv("JAXCOMP_CACHE_MB", "0")
    assert [run(), run()] == [1, 1]
    monkeypatch.setenv("JAXCOMP_CACHE_MB", "lots")
    with pytest.warns(UserWarning, match="should be a number"):
        assert entry() is None
    monkeypatch.delenv("JAXCOMP_CACHE_MB")
    jax.config.update("jax_enable_compilation_cache", False)  # As `jaxcomp bench` does.
    try:
        assert entry() is None
    finally:
        jax.config.update("jax_enable_compilation_cache", True)
    assert not folder.exists()


def test_it_is_skipped_where_it_cannot_be_written(run, folder, monkeypatch):
    folder.write_text("not a folder")
    assert [run(), run()] == [1, 1]
    folder.unlink()

    def full(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    assert [run(), run()] == [1, 1] and not list(folder.iterdir())


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such modes.")
def test_a_folder_that_others_can_write_is_not_read(run, folder, monkeypatch):
    assert run() == 1 and folder.stat().st_mode & 0o777 == 0o700
    folder.chmod(0o770)
    assert run() == 1
    folder.chmod(0o700)
    assert run() == 0
    monkeypatch.setattr(os, "getuid", lambda: folder.stat().st_uid + 1)
    assert run() == 1


def test_every_built_in_program_has_a_place_of_its_own(folder):
    plans = [plan(Leaf(kind)) for kind in KINDS.values() if not kind.custom]
    plans += [plan(jc.LIN, optimizer=jc.damped_newton(damping)) for damping in (0.5, 1.0)]
    plans += [
        dataclasses.replace(plans[0], **own)
        for own in ({"solvers": (SOLVERS["lattice"],)}, {"widths": (2,)})
    ]
    functions = stepping._steps, stepping._spacings, tasks.answer
    assert len({entry(f, p).path for f in functions for p in plans}) == 3 * len(plans)


def test_users_code_is_never_kept(folder):
    newton = jc.damped_newton()
    disguised = functools.wraps(newton.update)(lambda *a, **k: newton.update(*a, **k))
    for optimizer in (optax.adam(0.1), optax.chain(newton), newton._replace(update=disguised)):
        assert entry(plan(jc.LIN, optimizer=optimizer)) is None
    mine = jc.define_kernel("MINE", lambda a, b: a * b)
    del KINDS["MINE"]
    assert entry(plan(jc.LIN + mine)) is None


def test_the_key_follows_the_surroundings(folder, monkeypatch):
    paths = [entry().path]
    with jax.enable_x64(True):
        paths.append(entry().path)
    with jax.default_matmul_precision("bfloat16"):
        paths.append(entry().path)
    assert entry().path == paths[0]
    monkeypatch.setenv("XLA_FLAGS", "--xla_cpu_enable_fast_math=true")
    paths.append(entry().path)
    monkeypatch.setattr(optax, "__version__", "99")
    paths.append(entry().path)
    monkeypatch.setattr(store, "_processor", lambda: "another")
    paths.append(entry().path)
    edited = store._source()[1:]
    monkeypatch.setattr(store, "_source", lambda: edited)
    assert entry() is None
    monkeypatch.setattr(store, "_IMPORTED", edited)
    assert len({*paths, entry().path}) == 7
