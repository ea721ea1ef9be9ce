"""What `compile(replace=)` does to an agent's tools."""

from collections.abc import Iterator, Mapping
from typing import Any

from ...compose import Runnable, runnable
from ...compose.internal import Replacements, is_mock
from ..tools import Tool, tool

_REMARKS = ("title", "description", "default", "examples")


def replaced_tool(real: Tool, wanted: Replacements) -> Tool:
    """A tool that the model and the approver take for `real`, and that runs its replacement."""
    if not wanted:
        return real
    fake = wanted.apply(real._source or real)
    if fake is real or fake is real._source:
        return real
    is_node = real._source or not callable(fake)
    if is_node and not isinstance(fake, Runnable) and not is_mock(fake):
        fake = runnable(fake, name=real.name)
    made = tool(fake, name=real.name)
    for difference in _differences(real.parameters, made.parameters):
        message = f"the replacement of the tool {real.name!r} {difference}"
        wanted.refuse("TYPE_MISMATCH", message, "give it the real one's parameters")
    made.description, made.parameters = real.description, real.parameters
    made.approve, made.when, made.return_direct = real.approve, real.when, real.return_direct
    return made


def _differences(real: Mapping[str, Any], fake: Mapping[str, Any]) -> Iterator[str]:
    """How the schema `fake` refuses arguments that `real` allows."""
    offered, taken = real.get("properties", {}), fake.get("properties", {})
    for name, schema in offered.items():
        if name not in taken and not fake.get("additionalProperties"):
            yield f"has no parameter {name!r}"
        elif name in taken and not _allows(taken[name], schema):
            yield f"takes {name!r} as {_rules(taken[name])}, but the real one as {_rules(schema)}"
    for name in fake.get("required", ()):
        if name not in real.get("required", ()):
            yield f"needs {name!r}, which a call may leave out"


def _allows(fake: Any, real: Any) -> bool:
    """Whether every rule of the schema `fake` is one of `real` too."""
    if not isinstance(fake, dict) or not isinstance(real, dict):
        return fake is True or bool(fake == real)
    if "anyOf" in real:
        return all(_allows(fake, member) for member in real["anyOf"])
    if "anyOf" in fake:
        return any(_allows(member, real) for member in fake["anyOf"])
    return all(_allows(rule, real.get(key)) for key, rule in _rules(fake).items())


def _rules(schema: Mapping[str, Any]) -> dict[str, Any]:
    return {key: rule for key, rule in schema.items() if key not in _REMARKS}
