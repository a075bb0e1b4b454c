"""The package as a whole: what importing it does, and its reference."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from public import exported

import jaxcomp as jc

ROOT = Path(__file__).parents[1]


def run(code):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_importing_has_no_side_effects():
    code = """
import os, sys, jax
before = dict(jax.config.values), dict(os.environ)
import jaxcomp
jaxcomp.define_kernel("DOT", lambda a, b: a * b)
assert before == ({name: jax.config.values[name] for name in before[0]}, dict(os.environ))
late = {"pandas", "matplotlib", "sklearn", "scipy.stats", "jaxcomp._search", "jaxcomp._result"}
print(*late & set(sys.modules))
assert set(jaxcomp.__all__) <= set(dir(jaxcomp)) and not hasattr(jaxcomp, "serach")
from jaxcomp import *
assert search is jaxcomp.search
jax.config.update("jax_num_cpu_devices", 3)  # This fails once an array has been made.
print(len(jax.devices("cpu")), *{"pandas", "matplotlib", "sklearn"} & set(sys.modules))
"""
    assert run(code).split() == ["3"]


def test_no_module_reaches_into_jax():
    sources = [path.read_text(encoding="utf-8") for path in Path(jc.__file__).parent.rglob("*.py")]
    assert len(sources) > 50 and not any("jax._src" in source for source in sources)


def test_every_public_name_is_in_the_overview():
    text = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    mentioned = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`]+)`", text))))
    members = [name for name in dir(jc.Result) if not name.startswith("_")]
    assert {*jc.__all__, *members, *jc.Status.__members__} - mentioned == set()


def test_every_public_name_is_in_the_reference():
    """A module's entry there brings in all of its `__all__`."""
    pages = [page.read_text(encoding="utf-8") for page in ROOT.glob("docs/reference/*.md")]
    entries = set(re.findall(r"^::: (\S+)", "\n".join(pages), re.MULTILINE))
    assert [name for name in exported() if not {name, name.rpartition(".")[0]} & entries] == []


@pytest.mark.parametrize("page", ["architecture", "extending"])
def test_the_developers_pages_name_files_that_exist(page):
    text = (ROOT / "docs" / f"{page}.md").read_text(encoding="utf-8")
    paths = re.findall(r"`(\w+/[\w/.]*)`", text)
    missing = [p for p in paths if not (ROOT / p).exists() and not (ROOT / "jaxcomp" / p).exists()]
    assert paths and missing == []


@pytest.mark.parametrize("page", ["kernels", "jax", "evidence", "recipes"])
@pytest.mark.slow
def test_the_examples_in_the_docs_run(page):
    text = (ROOT / "docs" / f"{page}.md").read_text(encoding="utf-8")
    blocks = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    assert any("assert" in block for block in blocks)
    run("\n".join(blocks))


def test_links_between_pages_lead_somewhere():
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("benchmarks/*.md")]
    links = [
        page.parent / target
        for page in pages
        for prose in [re.sub(r"`[^`\n]+`", "", page.read_text(encoding="utf-8"))]
        for target in re.findall(r"\]\((?!\w+:)([^)#\s]+)[^)]*\)", prose)
    ]
    assert links and [link for link in links if not link.exists()] == []
