"""The public names of the package, each with its docstring."""

import ast
import functools
import importlib
import inspect
import itertools
from pathlib import Path

import jaxcomp
from jaxcomp._analysis.backtest import Backtest
from jaxcomp._analysis.checks import Checks
from jaxcomp._analysis.parts import Decomposition, Part

MODULES = ("jaxcomp", "jaxcomp.plot", "jaxcomp.sklearn", "jaxcomp.tinygp", "jaxcomp.experiments")
RETURNED = (Backtest, Checks, Decomposition, Part)  # Users get these, and never name them.


def exported():
    """Each object in a public module's `__all__`, or in RETURNED, by its dotted name."""
    modules = map(importlib.import_module, MODULES)
    found = {f"{m.__name__}.{name}": getattr(m, name) for m in modules for name in m.__all__}
    return found | {f"{cls.__module__}.{cls.__name__}": cls for cls in RETURNED}


def members(cls):
    """The public methods and properties written in a class, without those that others add."""
    found = {}
    for name, member in vars(cls).items():
        function = member.fget if isinstance(member, property) else getattr(cls, name, None)
        if not name.startswith("_") and str(getattr(function, "__module__", "")).startswith("jaxc"):
            found[name] = function
    return {name: function for name, function in found.items() if inspect.isroutine(function)}


@functools.cache
def callables():
    """The exported functions and classes, and the members of those classes."""
    found = {name: thing for name, thing in exported().items() if callable(thing)}
    found = {name: f for name, f in found.items() if not isinstance(f, jaxcomp.Kernel)}
    for name, cls in list(found.items()):
        if inspect.isclass(cls):
            found |= {f"{name}.{own}": member for own, member in members(cls).items()}
    return found


@functools.cache
def docstrings():
    constants = _docstrings_of_constants()
    found = {name: constants.get(name.rpartition(".")[2], "") for name in exported()}
    return found | {name: inspect.cleandoc(f.__doc__ or "") for name, f in callables().items()}


def _docstrings_of_constants():
    """Python drops the string after an assignment, so it is read from the source."""
    found = {}
    for path in Path(jaxcomp.__file__).parent.rglob("*.py"):
        for pair in itertools.pairwise(ast.parse(path.read_text(encoding="utf-8")).body):
            match pair:
                case (
                    ast.Assign([ast.Name(name)]) | ast.AnnAssign(ast.Name(name)),
                    ast.Expr(ast.Constant(str(text))),
                ):
                    found[name] = text
    return found
