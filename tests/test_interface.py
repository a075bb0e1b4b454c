"""The names, signatures and flags of the first release still hold. Optional ones may be added."""

import itertools
import json
from pathlib import Path

import interface
import pytest

RELEASED = json.loads((Path(__file__).parent / "saved" / "interface-1.json").read_text("utf-8"))
# The defaults that differ: the evidence is the criterion, and it decides `log`.
_DISCOVER = RELEASED["names"]["jaxcomp.discover"]
_DISCOVER[_DISCOVER.index("log=False")] = "log=None"
for _command in ("search", "discover", "forecast"):
    RELEASED["flags"][f"jaxcomp {_command} --log"]["default"] = "None"
for _name in ("jaxcomp.search", "jaxcomp.sklearn.CompositionalRegressor"):
    _words = RELEASED["names"][_name]
    _words[_words.index("criterion='bic'")] = "criterion='evidence'"
RELEASED["flags"]["jaxcomp search --criterion"]["default"] = "'evidence'"
# The changelog gives the step for the experiments' own Prior, whose place a mapping takes.
RELEASED["names"] = {k: v for k, v in RELEASED["names"].items() if "experiments.Prior" not in k}


def accepts(new, old):
    """Whether each call that suits the parameters `old` means the same under `new`."""
    was, now = (dict(word.partition("=")[::2] for word in words) for words in (old, new))
    before, after = (list(itertools.takewhile(lambda w: w != "*", names)) for names in (was, now))
    kept = all(name in now and was[name] in ("", now[name]) for name in was.keys() - {"*"})
    optional = all(now[name] or name.startswith("*") for name in now.keys() - was.keys())
    return after[: len(before)] == before and kept and optional


def reads_alike(new, old):
    """Whether each command line that suits the flag `old` means the same under `new`."""
    return (
        (new["values"], new["default"]) == (old["values"], old["default"])
        and new["multiple"] >= old["multiple"]
        and new["required"] <= old["required"]
        and (not new["choices"] or set() < set(old["choices"]) <= set(new["choices"]))
    )


def test_every_released_name_takes_the_calls_that_it_took():
    now, released = interface.names(), RELEASED["names"]
    assert "jaxcomp.Result.forecast" in released and released.keys() - now.keys() == set()
    changed = {
        name: (old, now[name])
        for name, old in released.items()
        if old is not None and (now[name] is None or not accepts(now[name], old))
    }
    assert changed == {}


def test_every_released_command_line_still_parses():
    now, released = interface.flags(), RELEASED["flags"]
    assert "jaxcomp bench --core" in released and released.keys() - now.keys() == set()
    assert {
        flag: now[flag] for flag, old in released.items() if not reads_alike(now[flag], old)
    } == {}
    commands = {flag.rpartition(" ")[0] for flag in released}
    added = [flag for flag in now.keys() - released.keys() if flag.rpartition(" ")[0] in commands]
    assert [flag for flag in added if now[flag]["required"]] == []


@pytest.mark.parametrize(
    ("new", "compatible"),
    [
        ("x y=None * seed=0", True),
        ("x=1 y=None z=2 * log=False seed=0", True),
        ("x y=None seed=0", True),
        ("x z=2 y=None * seed=0", False),
        ("x * y=None seed=0", False),
        ("x y * seed=0", False),
        ("x y=None", False),
        ("x y=None * seed=1", False),
        ("x y=None * key seed=0", False),
    ],
)
def test_what_counts_as_compatible(new, compatible):
    assert accepts(new.split(), ["x", "y=None", "*", "seed=0"]) == compatible
