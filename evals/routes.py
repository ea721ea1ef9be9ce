"""Scorers of the way that a run took: the nodes that it visited, and the tools that it called."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from .. import components
from ..components import Tool, Tools
from ..compose import Event, GraphDescription, NodeStarted, Runnable, at
from ..compose.errors import suggest
from ..compose.internal import check_options, parts_of


@dataclass(frozen=True)
class RouteScorer:
    """Whether any node that `matches` started. `check` refuses a graph in which none could."""

    matches: Callable[[NodeStarted], bool]
    check: Callable[[Runnable[Any, Any]], None]

    def __call__(self, events: Iterable[Event]) -> bool:
        return any(isinstance(event, NodeStarted) and self.matches(event) for event in events)


def visited(path: object) -> RouteScorer:
    """Make a scorer that tells whether the node at `path`, written as for `at`, was started.

    `evaluate` refuses a path that the graph does not have, before it runs a case.
    """
    aimed = at(path)
    if not aimed.path:
        raise ValueError("visited has an empty path; give a node's name, or a tuple of names")
    return RouteScorer(
        matches=lambda event: event.path == aimed.path,
        check=lambda app: check_options(app, [aimed]),
    )


def called(tool: str | Callable[..., object] | Runnable[Any, Any]) -> RouteScorer:
    """Make a scorer that tells whether a tool was started, at any depth.

    Give the tool, its function or its name. `evaluate` refuses a name that no agent or `Tools`
    node of the graph has, before it runs a case.
    """
    name = tool if isinstance(tool, str) else components.tool(tool).name

    def matches(event: NodeStarted) -> bool:
        return isinstance(event.node, Tool) and event.node.name == name

    def check(app: Runnable[Any, Any]) -> None:
        if isinstance(tool, str) and name not in (known := sorted(set(_tool_names(app)))):
            raise ValueError(
                f"called({name!r}): {app.name!r} has no such tool; {suggest(name, known)} "
                "(for a tool that is called inside a function, give the tool and not its name)"
            )

    return RouteScorer(matches, check)


def _tool_names(app: Runnable[Any, Any]) -> Iterator[str]:
    for part in parts_of(app):
        if isinstance(part, Tools):
            yield from part._names
        elif isinstance(part, Tool):
            yield part.name
    yield from _agents_tools(app.describe())


def _agents_tools(graph: GraphDescription) -> Iterator[str]:
    for node in graph.nodes:
        if graph.kind == "calls" and node.kind not in ("start", "end"):
            yield node.name
        while node.inner:
            node = node.inner
        if node.graph:
            yield from _agents_tools(node.graph)
