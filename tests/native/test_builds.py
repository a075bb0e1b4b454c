"""Every build of the core, the sanitizers, the switch, and an install with no compiler."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import jax
import numpy as np
import pytest

from jaxcomp._native import library

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
ANSWER = """
import json, numpy as np, jaxcomp as jc
from jaxcomp._native import library
x = np.arange(30.0)
y = np.sin(x) + x / 9 + 0.1 * np.random.default_rng(0).normal(size=30)
found = [jc.search(x, y, [tree]).log_likelihood[0] for tree in ("LIN", "LIN+PER")]
print(json.dumps([library.build(), found]))
"""


def python(*words, cwd=None, **environment):
    environment = os.environ | environment
    done = subprocess.run(
        [sys.executable, *map(str, words)], env=environment, cwd=cwd, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done


@pytest.mark.parametrize("build", library.BUILDS)
def test_each_build_that_this_processor_can_run(build, native):
    if library.BUILDS.index(build) >= library.BUILDS.index(library.build()):
        pytest.skip("This is the build in use, or the processor cannot run it.")
    shown = python(
        "-c", "import jaxcomp._native.library as l; print(l.build())", JAXCOMP_NATIVE=build
    )
    assert shown.stdout.split() == [build]
    python("-m", "pytest", "-q", HERE / "test_core.py", JAXCOMP_NATIVE=build)


@pytest.mark.skipif(
    sys.platform != "linux", reason="The sanitizers are preloaded as Linux does it."
)
def test_under_the_address_and_undefined_behaviour_sanitizers(tmp_path, native):
    def runtime(name):
        return subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip()

    built, wide = tmp_path / "core.so", ["-mavx2", "-mfma"] * (library.build() != "portable")
    flags = "-std=c++17 -O1 -shared -fPIC -fsanitize=address,undefined -fno-sanitize-recover=all"
    source = (
        "-DJAXCOMP_SANITIZED",
        "-isystem",
        jax.ffi.include_dir(),
        ROOT / "jaxcomp/_native/binding.cc",
    )
    subprocess.run(["g++", *flags.split(), *wide, *source, "-o", built], check=True)
    run = f"""
import pathlib, sys, pytest
from jaxcomp._native import library
library.path_of = lambda name: pathlib.Path({str(built)!r})
sys.exit(pytest.main(["-qs", {str(HERE / "test_core.py")!r}]))
"""
    preloaded = f"{runtime('libasan.so')} {runtime('libstdc++.so')}"
    python("-c", run, LD_PRELOAD=preloaded, ASAN_OPTIONS="detect_leaks=0")


def test_with_no_compiler_it_installs_says_so_once_and_gives_the_same_answers(tmp_path, native):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT / "jaxcomp", source / "jaxcomp")
    for name in "pyproject.toml", "README.md", "LICENSE":
        shutil.copy(ROOT / name, source)
    make = "import scikit_build_core.build as backend; backend.build_wheel('..')"
    python("-c", make, cwd=source, CXX=str(tmp_path / "no-such-compiler"))
    (wheel,) = tmp_path.glob("*-py3-none-any.whl")
    zipfile.ZipFile(wheel).extractall(site)

    usual = python("-c", ANSWER, cwd=tmp_path)
    bare = python("-c", ANSWER, cwd=tmp_path, PYTHONPATH=str(site))
    forced = python("-c", ANSWER, cwd=tmp_path, PYTHONPATH=str(site), JAXCOMP_NATIVE="0")
    builds, answers = zip(*(json.loads(done.stdout) for done in (usual, bare, forced)), strict=True)
    assert builds == (library.build(), None, None)
    np.testing.assert_allclose(answers[1:], [answers[0]] * 2, atol=1e-6)
    assert bare.stderr.count("times as long") == 1 and "compiler" in bare.stderr
    assert usual.stderr == forced.stderr == ""


def test_the_pure_functions_pass_their_tests_on_the_jax_path_too(native):
    """That is the path of an accelerator, which CI does not have."""
    tests = "-q", ROOT / "tests/gp", "--ignore", ROOT / "tests/gp/test_vmap.py"
    python("-m", "pytest", *tests, JAXCOMP_NATIVE="0")


def test_the_switch_refuses_what_it_does_not_know(monkeypatch):
    monkeypatch.setenv(library.SWITCH, "maybe")
    with pytest.raises(ValueError, match="JAXCOMP_NATIVE is 0"):
        library.build.__wrapped__()
