"""The package as a whole: what importing it does, its layers, and its reference."""

import ast
import graphlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

import jaxcomp as jc

ROOT = Path(__file__).parents[1]
PACKAGE = Path(jc.__file__).parent
# A module imports only from its own layer and those before it. "*" is every module not named.
LAYERS = [
    "_grammar _atomic _numerics",
    "_kernels _parsing _params _edits",
    "_covariance",
    "_likelihood",
    "_process _fitting",
    "_fits _blocks _checkpoint _jobs _search _discover _engine _prediction _validation",
    "*",
    "__init__",
    "experiments _bench",
    "_cli __main__",
]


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
jax.config.update("jax_num_cpu_devices", 3)  # This fails once an array has been made.
print(len(jax.devices("cpu")), *{"pandas", "matplotlib", "sklearn"} & set(sys.modules))
"""
    assert run(code).split() == ["3"]


def imports(lazy):
    """The modules of the package that each one imports; if `lazy`, inside functions too."""
    paths = {
        ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): path
        for path in PACKAGE.rglob("*.py")
    }
    graph = {}
    for module, path in paths.items():
        tree, names = ast.parse(path.read_text(encoding="utf-8")), []
        for node in ast.walk(tree) if lazy else tree.body:
            if isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{module} has a relative import"
                names += [f"{node.module}.{alias.name}" for alias in node.names]
        assert not any(name.startswith("jax._src") for name in names), module
        graph[module] = set()
        for name in (name for name in names if name.split(".")[0] == "jaxcomp"):
            owner = name.rpartition(".")[0]
            options = (name, f"{name}.__init__", owner, f"{owner}.__init__")
            graph[module].add(next(option for option in options if option in paths))
    return graph


def layer(module):
    top = module.split(".")[1]
    named = (i for i, names in enumerate(LAYERS) if top.startswith(tuple(names.split())))
    return next(named, LAYERS.index("*"))


def test_imports_point_one_way():
    edges = [(a, b) for a, targets in imports(lazy=True).items() for b in targets]
    assert ("jaxcomp._kernels", "jaxcomp._grammar") in edges
    assert [(a, b) for a, b in edges if layer(b) > layer(a)] == []
    graphlib.TopologicalSorter(imports(lazy=False)).prepare()  # Raises on a cycle.


def test_every_public_name_is_in_the_reference():
    text = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    mentioned = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`]+)`", text))))
    members = [name for name in dir(jc.Result) if not name.startswith("_")]
    assert {*jc.__all__, *members, *jc.Status.__members__} - mentioned == set()
    functions = [getattr(jc, name) for name in jc.__all__] + [
        getattr(jc.Result, m) for m in members
    ]
    assert [f for f in functions if not f.__doc__] == []


@pytest.mark.parametrize("page", ["kernels", "jax"])
def test_the_examples_in_the_docs_run(page):
    text = (ROOT / "docs" / f"{page}.md").read_text(encoding="utf-8")
    blocks = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    assert any("assert" in block for block in blocks)
    run("\n".join(blocks))


def test_links_between_pages_lead_somewhere():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("benchmarks/*.md")]
    links = [
        page.parent / target
        for page in pages
        for target in re.findall(r"\]\((?!\w+:)([^)#\s]+)[^)]*\)", page.read_text(encoding="utf-8"))
    ]
    assert links and [link for link in links if not link.exists()] == []
