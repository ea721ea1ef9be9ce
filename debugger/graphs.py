"""The graphs of one load of the user's code, and what the debugger's routes share."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..compose import Diagnostic, GraphDescription, NodeDescription, Runnable
from ..serve.errors import Refusal
from ..serve.graphs import ServedGraph
from ..serve.owners import Owner
from ..serve.runs import Runs
from .trace import Traces

USER = "edgewise dev"  # Its threads stay apart from those of a server on the same store.

_MAX_RUNS = 100


@dataclass(frozen=True, slots=True)
class Loaded:
    """One target. `app` has a store, and is `None` if the target does not compile or import."""

    name: str
    app: Runnable[Any, Any] | None = None
    description: GraphDescription | None = None
    diagnostics: Sequence[Diagnostic] = ()
    traceback: str | None = None


class Debugger:
    """The loaded graphs by name, with their runs and the traces of those."""

    def __init__(self, loaded: Sequence[Loaded]) -> None:
        self.runs = Runs(None, _MAX_RUNS)
        self.traces = Traces()
        # By stored thread and question: `None` while an answer's run lasts, then its refusal.
        self.verdicts: dict[tuple[str, str], dict[str, Any] | None] = {}
        self._served: dict[str, ServedGraph] = {}
        self.graphs = {target.name: self._prepared(target) for target in loaded}

    def loaded(self, name: str) -> Loaded:
        """Return a target, or raise a 404 `Refusal`."""
        if name not in self.graphs:
            raise Refusal(404, "NOT_FOUND", f"there is no graph {name!a:.140}; choose another")
        return self.graphs[name]

    def served(self, name: str) -> ServedGraph:
        """Return a graph that can run, or raise a `Refusal`."""
        if self.loaded(name).app is None:
            problem = f"graph {name!r} cannot run; mend its faults, and save the file"
            raise Refusal(409, "NO_THREADS", problem)
        return self._served[name]

    def owner(self, name: str) -> Owner:
        """Return the owner of the debugger's threads of this graph."""
        return Owner(self.served(name), USER)

    def stored_id(self, name: str, thread_id: str) -> str:
        """Return the store's id for the one that the page shows."""
        return self.owner(name).stored_id(thread_id)

    def _prepared(self, target: Loaded) -> Loaded:
        """Serve a target. One that cannot be served is still drawn, with the reason."""
        description = target.description or (target.app.describe() if target.app else None)
        described = description.diagnostics if description else ()
        diagnostics = [*dict.fromkeys([*target.diagnostics, *described])]
        if target.app:
            try:
                self._served[target.name] = ServedGraph(target.name, target.app)
            except (TypeError, ValueError) as error:
                problem, _, hint = str(error).partition("; ")
                location = description.location if description else ""
                diagnostics.append(Diagnostic("BAD_INPUT", "warning", problem, hint, (), location))
                target = replace(target, app=None)
        return replace(target, description=description, diagnostics=diagnostics)


def children(parent: GraphDescription | NodeDescription) -> Sequence[NodeDescription]:
    """Return the nodes that lie directly inside a graph, a subgraph or an `each`."""
    if isinstance(parent, GraphDescription):
        return parent.nodes
    if parent.inner:
        return [parent.inner]
    return parent.graph.nodes if parent.graph else ()


def nodes_in(parent: GraphDescription | NodeDescription) -> Iterator[NodeDescription]:
    """Yield the nodes at every depth."""
    for node in children(parent):
        yield node
        yield from nodes_in(node)
