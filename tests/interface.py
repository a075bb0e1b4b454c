"""Lists what programs and command lines can rely on, in whichever jaxcomp is imported.

    PYTHONPATH=RELEASE python tests/interface.py > tests/saved/interface-1.json

A name maps to its parameters in order, or to None if it is not called. A flag maps to its traits.
"""

import dataclasses
import enum
import importlib
import inspect
import json
import sys

import click

MODULES = ("jaxcomp", "jaxcomp.plot", "jaxcomp.sklearn", "jaxcomp.tinygp", "jaxcomp.experiments")
# Users are handed these, and no module exports them.
RETURNED = (
    *("Backtest", "Checks", "Dataset", "Decomposition", "Part"),
    *("Belief", "Chain", "Comparison", "Percept", "Recovery"),
)
PRIVATE_CONSTRUCTORS = ("Result", "Study", *RETURNED)
_PROTOCOLS = ("__add__", "__mul__", "__getitem__", "__iter__", "__len__", "_repr_html_")


def exported():
    """Each object in a public module's `__all__`, by its dotted name."""
    modules = map(importlib.import_module, MODULES)
    return {f"{m.__name__}.{name}": getattr(m, name) for m in modules for name in m.__all__}


def names():
    found, listed = exported(), {}
    loaded = [module for name, module in sys.modules.items() if name.startswith("jaxcomp.")]
    loaded.sort(key=lambda module: "experiments" not in module.__name__)  # It has its own Belief.
    for name in RETURNED:
        found[name] = next(getattr(module, name) for module in loaded if hasattr(module, name))
    for name, thing in found.items():
        listed[name] = None if name.split(".")[-1] in PRIVATE_CONSTRUCTORS else parameters(thing)
        if inspect.isclass(thing):
            listed |= {f"{name}.{own}": shape for own, shape in _members(thing).items()}
    return listed


def parameters(function):
    """As they are written in a signature, without the annotations."""
    if not callable(function) or isinstance(function, enum.EnumType):
        return None
    written = []
    for p in inspect.signature(function).parameters.values():
        if p.kind == p.KEYWORD_ONLY and not any(word.startswith("*") for word in written):
            written.append("*")
        written.append(str(p.replace(annotation=p.empty)))
    return written


def _members(cls):
    if issubclass(cls, enum.Enum):
        return {f"{member.name}={member.value}": None for member in cls}
    ours = [base for base in cls.__mro__ if base.__module__.startswith("jaxcomp")]
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    found = {
        name: parameters(getattr(cls, name)) for b in ours for name in vars(b) if _is_public(name)
    }
    found |= {field.name: None for field in fields if _is_public(field.name)}
    found |= {name: None for name in _PROTOCOLS if any(vars(base).get(name) for base in ours)}
    if issubclass(cls, tuple):  # One more field would break unpacking.
        found[f"({', '.join(cls._fields)})"] = None
    return dict(sorted(found.items()))


def _is_public(name):
    return not name.startswith("_") and not name.endswith("_request")  # scikit-learn adds those.


def flags():
    from jaxcomp._cli import main

    context, listed = click.Context(main), {}
    commands = {f"jaxcomp {c}": main.get_command(context, c) for c in main.list_commands(context)}
    for name, command in ({"jaxcomp": main} | commands).items():
        places = [p for p in command.params if isinstance(p, click.Argument)]
        for p in command.params:
            info = p.to_info_dict()
            traits = {
                "values": 0 if info.get("is_flag") else p.nargs,
                "multiple": p.multiple,
                "required": p.required,
                "default": repr(info["default"]),
                "choices": list(map(str, info["type"].get("choices", ()))),
            }
            spellings = [f"#{places.index(p) + 1}"] if p in places else p.opts + p.secondary_opts
            listed |= {f"{name} {spelling}": traits for spelling in spellings}
    return listed


def _lines(listed):
    return ",\n".join(f"{json.dumps(key)}: {json.dumps(value)}" for key, value in listed.items())


if __name__ == "__main__":
    print(f'{{"names": {{\n{_lines(names())}\n}}, "flags": {{\n{_lines(flags())}\n}}}}')
