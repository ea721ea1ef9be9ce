"""From a file to a `Spec` whose every value has a known place."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from pydantic import ValidationError
from ruamel.yaml.nodes import MappingNode, ScalarNode, SequenceNode

from ..components.ingestion.yaml_syntax import explain
from ..compose import Diagnostic
from ..compose.errors import nearest
from .format import Part, Spec
from .spelling import correction
from .syntax import parse

MAX_FILES, MAX_NESTING = 50, 8
Keys = tuple[str | int, ...]


@dataclass
class Source:
    """One graph of a file. A graph and its subgraphs share `found` and `opened`."""

    file: str
    found: list[Diagnostic] = field(default_factory=list)
    opened: list[str] = field(default_factory=list)
    path: tuple[str, ...] = ()
    tree: Any = None
    spec: Spec = field(init=False)
    children: dict[str, Source] = field(default_factory=dict)

    def find(self, keys: Keys) -> tuple[Any, Any]:
        """The YAML nodes of the key and the value at `keys`, or as near as the file goes."""
        key = value = self.tree
        for step in keys:
            if isinstance(value, SequenceNode) and isinstance(step, int):
                key = value = value.value[step]
            elif isinstance(value, MappingNode):
                pairs = (pair for pair in reversed(value.value) if pair[0].value == str(step))
                key, value = next(pairs, (key, value))
        return key, value

    def place(self, keys: Keys, *, of_key: bool = False) -> str:
        key, value = self.find(keys)
        node = value if isinstance(value, ScalarNode) and value.value and not of_key else key
        return self.at(node and node.start_mark)

    def at(self, mark: Any) -> str:
        return f"{self.file}:{mark.line + 1}:{mark.column + 1}" if mark else f"{self.file}:1:1"

    def report(
        self,
        code: str,
        keys: Keys,
        message: str,
        hint: str,
        *,
        warning: bool = False,
        of_key: bool = False,
    ) -> None:
        severity: Literal["error", "warning"] = "warning" if warning else "error"
        path = self.path
        if hasattr(self, "spec") and keys[:1] == ("nodes",) and keys[1:]:
            path += (self.spec.nodes[int(keys[1])].id,)
        place = self.place(keys, of_key=of_key or code == "IGNORED_FIELD")
        self.found.append(Diagnostic(code, severity, message, hint, path, place))


def read(source: Source, parents: tuple[str, ...] = ()) -> bool:
    """Fill in `source` and those of its subgraphs. False if the file gave no `Spec`."""
    source.opened.append(source.file)
    try:
        source.tree, data = parse(source.file)
    except Exception as error:  # ruamel lets through what int() or date() raise, and more
        place = source.at(getattr(error, "problem_mark", None))
        message, hint = explain(error)
        source.found.append(Diagnostic("YAML_SYNTAX", "error", message, hint, source.path, place))
        return False
    if not isinstance(data, dict):
        message = "the file is empty" if data is None else "the file is no mapping of keys"
        source.report("INVALID_FIELD", (), message, "a graph has id, nodes and edges")
        return False
    try:
        source.spec = Spec.model_validate(data)
    except ValidationError as error:
        _report_fields(source, error)
        return False
    _read_children(source, (*parents, os.path.realpath(source.file)))
    return True


def _report_fields(source: Source, error: ValidationError) -> None:
    seen = set()
    for fault in error.errors():
        keys = fault["loc"]
        name = next((key for key in reversed(keys) if isinstance(key, str)), "")
        if union := {"when", "version"}.intersection(keys[-2:-1]):  # one fault for each member
            keys, name = keys[:-1], union.pop()
        if keys in seen:
            continue
        seen.add(keys)
        value = fault["input"]
        if name == "format_version":
            message = f"this edgewise reads format_version 1, not {value!r:.60}"
            hint = "upgrade edgewise, or compile the YAML file again"
        elif fault["type"] == "missing":
            close = nearest(name, value)
            message = f"the key {name!r} is missing"
            hint = f"is {close!r} a misspelling of it?" if close else "add it"
        else:
            message = f"{name!r} cannot be " + ("empty" if value is None else f"{value!r:.60}")
            hint = fault["msg"].removeprefix("Value error, ").replace("Input should", "it should")
            hint = "it should be a mapping of keys" if fault["type"] == "model_type" else hint
            hint = "put the text in quotes" if fault["type"] == "string_type" else hint
        source.report("INVALID_FIELD", keys, message, hint)
        if len(seen) == 20:
            return


def _read_children(source: Source, parents: tuple[str, ...]) -> None:
    for keys, known in _unknown_keys(source.spec, ()):
        message = f"{keys[-1]!r:.60} is not a known key"
        if hint := correction(str(keys[-1]), source.find(keys)[1], known):
            source.report("INVALID_FIELD", keys, f"{message} here", hint, of_key=True)
        else:
            hint = "it has no effect, so correct or remove it"
            source.report("IGNORED_FIELD", keys, message, hint, warning=True)
    for index, node in enumerate(source.spec.nodes):
        if node.kind != "graph":
            continue
        child = Source(source.file, source.found, source.opened, (*source.path, node.id))
        problem = None
        if len(child.path) > MAX_NESTING or len(source.opened) > MAX_FILES:
            problem = f"a graph may have {MAX_FILES} subgraph files, nested {MAX_NESTING} deep"
        elif node.graph:
            child.spec, child.tree = node.graph, source.find(("nodes", index, "graph"))[1]
            _read_children(child, parents)
        elif node.file:
            child.file = str(Path(source.file).parent / node.file)
            if not os.path.isfile(child.file):
                source.opened.append(child.file)  # `edgewise dev` waits for it to be written.
                problem = f"there is no file {child.file!r:.200}"
            elif os.path.realpath(child.file) in parents:
                problem = f"{node.file!r} would contain itself"
            else:
                read(child, parents)
        if problem:
            hint = "name another graph's file, from this file's folder"
            source.report("INVALID_FIELD", ("nodes", index, "file"), problem, hint)
        elif hasattr(child, "spec"):
            source.children[node.id] = child


def _unknown_keys(value: object, keys: Keys) -> Iterator[tuple[Keys, list[str]]]:
    """Each with the keys that are known in its place."""
    if isinstance(value, Part):
        known = {info.alias or name: name for name, info in type(value).model_fields.items()}
        yield from (((*keys, key), list(known)) for key in value.model_extra or ())
        for key, name in known.items():
            if name in value.model_fields_set and name != "graph":
                yield from _unknown_keys(getattr(value, name), (*keys, key))
    elif isinstance(value, list | dict):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _unknown_keys(item, (*keys, step))
