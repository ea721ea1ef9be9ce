"""The public names, their parameters, and the command's options: users' programs rest on them.

To write surface.txt again, run `python tests/test_surface.py`, and read the difference. A renamed
name leaves no alias, so each documented name or parameter that it loses needs an upgrade step in
CHANGELOG.md.
"""

import inspect
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from typing import get_args

import pytest
from typer.main import get_command

from edgewise import compose
from edgewise.cli.commands import cli
from edgewise.components import SqliteIndex
from edgewise.compose.checkpoint import MemoryCheckpointer

PACKAGES = (
    "compose",
    "compose.checkpoint",
    "components",
    "visualize",
    "spec",
    "cli",
    "fleet",
    "serve",
    "evals",
)
RECORD = Path(__file__).with_name("surface.txt")
MADE_BY_US = {"Context", "Node", "Snapshot", "Tool"}  # so their constructors are not public


def exported():
    for package in PACKAGES:
        module = import_module(f"edgewise.{package}")
        yield from ((f"{package}.{name}", getattr(module, name)) for name in sorted(module.__all__))


def reached():
    """Classes without a public name, whose instances users get."""
    app = compose.runnable(str.upper, checkpointer=MemoryCheckpointer())
    yield from {
        "app.sync": type(app.sync),
        "app.threads": type(app.threads),
        "app.sync.threads": type(app.sync.threads),
        "app.stream()": type(app.stream("")),
        "app.sync.stream()": type(app.sync.stream("")),
    }.items()
    with SqliteIndex() as index:
        yield "index.sync", type(index.sync)


def is_ours(thing):
    return getattr(thing, "__module__", "").startswith("edgewise.")


def members(cls):
    """Its own, and those of bases that have no line of their own."""
    listed = {b for _, base in exported() if base in cls.__mro__[1:] for b in base.__mro__}
    bases = [base for base in cls.__mro__ if is_ours(base) and base not in listed]
    found = {name: value for base in reversed(bases) for name, value in vars(base).items()}
    return {
        name: getattr(cls, name) if isinstance(value, classmethod) else value
        for name, value in sorted(found.items())
        if name[0] != "_" and not name.startswith("model_")
    }


def parameters(fn):
    """Annotations print differently on each Python, so they are left out."""
    shown = []
    for p in inspect.signature(fn).parameters.values():
        if p.kind is p.VAR_KEYWORD and (keys := options_in(p.annotation, fn)):
            shown.append(f"**{{{', '.join(keys)}}}")
        elif p.name != "self":
            star = "*" if p.kind is p.KEYWORD_ONLY and not any("*" in s for s in shown) else ""
            shown += [*star, re.sub(r" at 0x\w+", "", str(p.replace(annotation=p.empty)))]
    return f"({', '.join(shown)})"


def options_in(annotation, fn):
    if isinstance(annotation, str) and annotation.startswith("Unpack["):
        annotation = eval(annotation, fn.__globals__)
    return sorted(getattr((*get_args(annotation), None)[0], "__optional_keys__", ()))


def describe(name, value, *, made=True):
    if not isinstance(value, type):
        is_function = inspect.isfunction(value) or inspect.ismethod(value)
        waits = "async " if inspect.iscoroutinefunction(value) else ""
        yield f"{waits}{name}{parameters(value) if is_function else ''}"
        return
    has_constructor = is_ours(value.__init__) or hasattr(value, "model_fields")
    is_made = made and has_constructor and value.__name__ not in MADE_BY_US
    bases = [base.__name__ for base in value.__mro__[1:] if base in dict(exported()).values()]
    yield f"{name}{parameters(value) if is_made else ''}{f' < {bases[0]}' if bases else ''}"
    for key, member in members(value).items():
        yield from describe(f"{name}.{key}", None if isinstance(member, type) else member)


def surface():
    lines = [line for name, value in exported() for line in describe(name, value)]
    lines += [line for name, value in reached() for line in describe(name, value, made=False)]
    for name, command in sorted(get_command(cli).commands.items()):
        words = [
            o if o[0] == "-" else o.upper()
            for p in command.params
            for o in p.opts + p.secondary_opts
        ]
        lines.append(" ".join(["edgewise", name, *words]))
    return lines


def test_the_surface_is_as_recorded():
    assert surface() == RECORD.read_text("utf-8").splitlines()


@pytest.mark.parametrize(
    ("name", "value"), list(exported()), ids=lambda it: it if type(it) is str else ""
)
def test_a_public_name_and_its_methods_have_docstrings(name, value):
    assert value.__doc__ and not value.__doc__.startswith(f"{name.rpartition('.')[2]}(")
    for key, member in members(value).items() if isinstance(value, type) else ():
        if inspect.isfunction(member) or isinstance(member, property):
            assert inspect.getdoc(getattr(value, key)), key


def test_the_names_of_the_ends_are_fixed():
    assert (compose.START, compose.END) == ("__start__", "__end__")


def test_importing_compose_loads_no_other_layer_and_no_extra():
    script = "import sys, edgewise.compose.checkpoint; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    others = {"edgewise.components", "edgewise.visualize", "mermaid", "openai", "psycopg"}
    assert others.isdisjoint(loaded)


if __name__ == "__main__":
    RECORD.write_text("".join(f"{line}\n" for line in surface()), "utf-8")
