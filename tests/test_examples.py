"""Every public name has an example in its docstring, and every example gives what it shows."""

import ast
import doctest
import functools
import inspect
import re

import pytest
from matplotlib import pyplot
from public import callables, docstrings

import jaxcomp
import jaxcomp.experiments
from jaxcomp._grammar.trees import KINDS

PARSER = doctest.DocTestParser()
PREAMBLE = PARSER.get_examples(f"{jaxcomp.__doc__}\n{jaxcomp.experiments.__doc__}")
# An example is slow if it compiles a search of its own, beyond the one behind `result`.
SLOW = re.compile(
    r"\b(discover|optimizer|batch|table, cand\w+|backtest|update|report|jc\.(fit|infer|learn)"
    r"|study|simulate|observers|Observers|recover_structures|matched_set"
    r"|people|fit_people|sensitivity)\b"
)


def examples():
    for name, text in docstrings().items():
        if code := "".join(example.source for example in PARSER.get_examples(text)):
            yield pytest.param(
                name, code, id=name, marks=[pytest.mark.slow] * bool(SLOW.search(code))
            )


@pytest.fixture(scope="module")
def given():
    """The names of the packages' docstrings. One that is assigned is made when first needed."""
    names = {}

    @functools.cache
    def run(line):
        exec(line, names)

    def needed_by(code):
        used = {node.id for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Name)}
        for line in (example.source for example in PREAMBLE):
            assigned = re.match(r"(\w+) = ", line)
            if not assigned or assigned[1] in used:
                run(line)
        return dict(names)

    return needed_by


@pytest.mark.parametrize(("name", "code"), list(examples()))
def test_example_gives_what_it_shows(name, code, given, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    kinds = dict(KINDS)
    request.addfinalizer(lambda: [KINDS.pop(new) for new in set(KINDS) - set(kinds)])
    request.addfinalizer(lambda: pyplot.close("all"))
    test, report = PARSER.get_doctest(docstrings()[name], given(code), name, None, 0), []
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS)
    if runner.run(test, out=report.append).failed:
        pytest.fail("".join(report), pytrace=False)


def test_every_public_name_has_an_example():
    assert {"jaxcomp.LIN", "jaxcomp.Result.best", "jaxcomp.plot.parts"} <= set(docstrings())
    assert [name for name, text in docstrings().items() if ">>>" not in text] == []


def test_every_public_function_says_what_it_returns():
    def gives_something(name, function):
        owner, _, own = name.rpartition(".")
        is_property = isinstance(getattr(callables().get(owner), own, None), property)
        returns = inspect.signature(function).return_annotation
        return not (is_property or inspect.isclass(function) or returns in (None, "None"))

    functions = [name for name, f in callables().items() if gives_something(name, f)]
    assert "jaxcomp.search" in functions
    assert [name for name in functions if "Returns:" not in docstrings()[name]] == []
