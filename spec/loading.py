"""Reading, checking and lowering a file, with `compose`'s findings put in the file's terms."""

import os
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..components import ChatModel
from ..components.internal import by_name, check_model
from ..compose import CompileError, Diagnostic, GraphWarning, StateGraph
from ..compose.errors import file_and_line
from .lowering import FileGraph, Lowering
from .reading import Source, read
from .steps import Parts

File = str | os.PathLike[str]
_NAMING = ("UNKNOWN_NODE", "DUPLICATE_NODE", "BAD_NODE", "UNKNOWN_FIELD")
_JOIN = "list the nodes that run side by side in parallel_groups, with their join"
_HINTS = {  # in place of those that speak of Python
    "DEAD_END": "add an edge from it, towards finalize",
    "UNREACHABLE_NODE": "add an edge that leads to it",
    "INTERRUPT_REQUIRES_CHECKPOINTER": "add checkpointer: sqlite to the file",
    "INVALID_CONCURRENT_GRAPH_UPDATE": _JOIN,
    "UNEVEN_JOIN": _JOIN,
    "JOIN_NEVER_READY": "lead to every branch of the group from one node, with the same when",
}


@dataclass
class Loaded:
    source: Source
    graph: FileGraph | None
    diagnostics: list[Diagnostic]

    def sound(self) -> FileGraph:
        """The graph, or else `CompileError`."""
        errors = [fault for fault in self.diagnostics if fault.severity == "error"]
        if errors or not self.graph:
            raise CompileError(self.source.spec.id if self.graph else self.source.file, errors)
        return self.graph


def examine(path: File, parts: Parts) -> Loaded:
    source = Source(os.fspath(path))
    graph = Lowering(source, parts).build() if read(source) else None
    found = list(source.found)
    if graph:
        faulty = any(fault.severity == "error" for fault in found)
        for fault in _wiring_faults(graph, source):
            if not faulty or fault.code in _NAMING:  # the rest would follow from what is known
                code = "FINALIZE_UNREACHABLE" if fault.code == "DEAD_END" else fault.code
                found.append(replace(fault, code=code, hint=_HINTS.get(fault.code, fault.hint)))
    found.sort(key=lambda fault: file_and_line(fault.location))
    return Loaded(source, graph, list(dict.fromkeys(found)))


def _wiring_faults(graph: FileGraph, source: Source) -> list[Diagnostic]:
    if _pauses(source) and not source.spec.checkpointer:
        try:
            graph.compile()  # `check` knows of no checkpointer, so it lets this pass
        except CompileError as error:
            return error.diagnostics
    return graph.check()


def _pauses(source: Source) -> bool:
    own = any(node.interrupt_before or node.interrupt_after for node in source.spec.nodes)
    return own or any(map(_pauses, source.children.values()))


def validate(path: File) -> list[Diagnostic]:
    """Every error and warning of a YAML or compiled JSON file, each at its `file:line:column`."""
    return examine(path, Parts()).diagnostics


def load(
    path: File,
    *,
    model: ChatModel | None = None,
    tools: Iterable[Any] = (),
    nodes: Mapping[str, object] | None = None,
    out_dir: File = ".",
) -> StateGraph[Any, Any]:
    """The builder of a YAML or compiled JSON file. It runs from `{"task": text}` to its state.

    `model` and `tools` serve its `llm` and `judge` nodes, and `nodes` has the functions that its
    `python` nodes name. The artifact goes into `out_dir`. Its `compile()` defaults to the file's
    checkpointer. Raises `CompileError` for a faulty file, and warns with `GraphWarning`.
    """
    check_model(model)
    loaded = examine(path, Parts(model, tuple(by_name(tools).values()), nodes, Path(out_dir)))
    graph = loaded.sound()
    for fault in loaded.source.found:  # those of `compose` come with `compile()`
        warnings.warn(str(fault), GraphWarning, stacklevel=2)
    return graph
