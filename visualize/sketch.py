"""What a diagram shows: the boxes and arrows of a graph, in no particular syntax."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from operator import attrgetter
from typing import Literal

from ..compose import END, START, Diagnostic, EdgeDescription, GraphDescription, NodeDescription
from ..compose.errors import Path

# A subgraph is drawn wherever it is used, so a small graph can have a huge picture.
MAX_BOXES = 100_000

BoxKind = Literal["node", "terminal", "graph", "join", "constant", "note"]
ArrowKind = Literal["edge", "arm", "read"]
Progress = Literal["", "ran", "next", "waiting"]

# These are marked on the arrow at fault, if there is one; all others, on a node.
_OF_VALUES = {"TYPE_MISMATCH", "UNKNOWN_FIELD", "MISSING_INPUT", "NO_CONCAT", "JOIN_NEVER_READY"}
_OF_BROKEN_LINKS = {"UNKNOWN_NODE", "BAD_EDGE"}
_ARROWS: dict[str, ArrowKind] = {"edge": "edge", "after": "edge", "read": "read"}
_TERMINALS = {START: "START", END: "END"}
_MARKS = {"interrupt_before": "pause before", "interrupt_after": "pause after", "cache": "cached"}


@dataclass(slots=True, eq=False)
class Box:
    """A shape; or, with boxes `inside`, a frame around them. `faults` are error codes."""

    id: str
    kind: BoxKind
    text: str
    inside: list[Box] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    marks: list[str] = field(default_factory=list)
    progress: Progress = ""


@dataclass(slots=True)
class Arrow:
    kind: ArrowKind
    source: Box
    target: Box
    text: str
    faults: list[str] = field(default_factory=list)


class Sketch:
    """A whole diagram. In `boxes`, a frame comes before what is inside it."""

    def __init__(self, graph: GraphDescription, *, depth: int | None, types: bool) -> None:
        self.depth = depth
        self.types = types
        self.boxes: list[Box] = []
        self.outermost: list[Box] = []
        self.arrows: list[Arrow] = []
        self.at_path: dict[Path, Box] = {}
        self._errors: dict[tuple[Path, str], list[Diagnostic]] = {}
        self._claimed: set[Diagnostic] = set()
        errors = [fault for fault in graph.diagnostics if fault.severity == "error"]
        for error in errors:
            self._errors.setdefault((error.path, error.location), []).append(error)
        _Level(self, graph, (), self.outermost)
        for error in errors:
            if error not in self._claimed:
                self._mark_nearest_box(error, graph.name)

    def add_box(self, siblings: list[Box], kind: BoxKind, text: str) -> Box:
        if len(self.boxes) == MAX_BOXES:
            raise ValueError(
                f"the diagram would have more than {MAX_BOXES:,} nodes: "
                "open fewer levels of subgraphs with depth="
            )
        box = Box(f"n{len(self.boxes)}", kind, text)
        self.boxes.append(box)
        siblings.append(box)
        return box

    def claim(self, path: Path, location: str, codes: set[str]) -> list[str]:
        """Which of `codes` were reported at this place. The caller will show them."""
        found = [error for error in self._errors.get((path, location), ()) if error.code in codes]
        self._claimed.update(found)
        return list(dict.fromkeys(error.code for error in found))

    def mark(self, paths: Iterable[Path], progress: Progress) -> None:
        """A path that is not drawn, such as one in a closed subgraph, is passed over."""
        for path in paths:
            if (box := self.at_path.get(path)) and box.kind not in ("terminal", "note"):
                box.progress = progress

    def _mark_nearest_box(self, error: Diagnostic, graph: str) -> None:
        path = error.path
        while path and path not in self.at_path:
            path = path[:-1]
        if path not in self.at_path:
            self.at_path[path] = self.add_box(self.outermost, "note", graph)
        if error.code not in self.at_path[path].faults:
            self.at_path[path].faults.append(error.code)


class _Level:
    """Draws one graph. Arrows enter a node at `entries[name]`, and leave it at `exits[name]`."""

    def __init__(
        self, sketch: Sketch, graph: GraphDescription, path: Path, boxes: list[Box], level: int = 0
    ) -> None:
        self.level = level
        self.sketch = sketch
        self.graph = graph
        self.path = path
        self.boxes = boxes
        self.entries: dict[str, Box] = {}
        self.exits: dict[str, Box] = {}
        for node in graph.nodes:
            self.add_node(node)
        for _, edges in groupby(graph.edges, attrgetter("group")):
            self.add_group(list(edges))

    def add_node(self, node: NodeDescription) -> None:
        name, sketch = node.name, self.sketch
        body, path = node, (*self.path, name)
        while body.inner:
            path, body = (*path, body.inner.name), body.inner
        if name in _TERMINALS:
            box = self.add_box("terminal", _TERMINALS[name])
        else:
            title = f"{name} (each)" if node.inner else name
            box = self.add_box("graph" if body.graph else "node", title)
        box.marks += (text for option, text in _MARKS.items() if option in node.options)
        sketch.at_path[*self.path, name] = self.entries[name] = self.exits[name] = box
        if body.graph and (sketch.depth is None or self.level < sketch.depth):
            inner = _Level(sketch, body.graph, path, box.inside, self.level + 1)
            self.entries[name], self.exits[name] = inner.entries[START], inner.exits[END]

    def add_group(self, edges: list[EdgeDescription]) -> None:
        """Draw the sources that the edges share once, and then one arrow to each target."""
        by_target = [list(same) for _, same in groupby(edges, attrgetter("target"))]
        tail = self.tail(by_target[0])
        for edge, *_ in by_target:
            if edge.target is None:
                arrow = Arrow("arm", tail, self.add_box("constant", "any node"), edge.label)
            else:
                head = self.find(self.entries, edge.target)
                text = _keyed(self.label(edge), self.caption(edge, 0))
                arrow = Arrow(_ARROWS.get(edge.kind, "arm"), tail, head, text)
                if edge.broken:
                    arrow.faults = self.faults_of_broken(edges)
                elif edge.kind not in ("read", "after"):
                    path = (*self.path, edge.target)
                    arrow.faults = self.sketch.claim(path, edge.location, _OF_VALUES)
            self.sketch.arrows.append(arrow)

    def faults_of_broken(self, edges: list[EdgeDescription]) -> list[str]:
        """They are reported at an edge's target, and at the first source of a choice."""
        first = edges[0]
        names = [first.target] if first.kind == "edge" else [edge.source for edge in edges]
        about = next((name for name in names if name is not None), START)
        path = self.path if about == START else (*self.path, about)
        return self.sketch.claim(path, first.location, _OF_BROKEN_LINKS) or ["BAD_EDGE"]

    def tail(self, edges: list[EdgeDescription], depth: int = 0) -> Box:
        """The box that `edges` come out of, `depth` joins in. It draws joins and constants."""
        first = edges[0]
        if depth == len(first.joins):
            if first.source is not None:
                return self.find(self.exits, first.source)
            if first.constant in ("{}", "[]"):
                return self.add_box("join", "join")
            return self.add_box("constant", str(first.constant))
        kind = first.joins[depth].kind
        join = self.add_box("join", "first of" if kind == "first_of" else "join")
        only_waits = self.graph.kind == "StateGraph" and kind == "list"  # So order means nothing.
        for key, same in groupby(edges, lambda edge: edge.joins[depth].key):
            part = list(same)
            text = _keyed("" if only_waits else key, self.caption(part[0], depth + 1))
            self.sketch.arrows.append(Arrow("edge", self.tail(part, depth + 1), join, text))
        return join

    def find(self, ends: dict[str, Box], name: str) -> Box:
        """One end of a node. A name that is not in the graph gets a box too."""
        if name not in ends:
            # It may be the text of an object that was given in place of a name.
            box = self.add_box("node", re.sub(r" at 0x[0-9a-fA-F]+", "", name))
            box.faults.append("UNKNOWN_NODE")
            self.entries[name] = self.exits[name] = box
        return ends[name]

    def label(self, edge: EdgeDescription) -> str:
        if edge.kind == "send" and not self.sketch.types:
            return "Send"
        # A plain edge's label names a field, which is shown on the arrow into its join.
        return {"edge": "", "after": "after"}.get(edge.kind, edge.label)

    def caption(self, edge: EdgeDescription, depth: int) -> str:
        """The picks and the type, `depth` joins in. A join has its types on the arrows into it."""
        if depth < len(edge.joins):
            return _picks(edge.joins[depth].picks)
        named_by_class = edge.kind == "switch" and not edge.joins
        typed = self.sketch.types and not named_by_class
        return _keyed(_picks(edge.picks), edge.type if typed and edge.type else "")

    def add_box(self, kind: BoxKind, text: str) -> Box:
        return self.sketch.add_box(self.boxes, kind, text)


def _picks(keys: Sequence[str | int]) -> str:
    return "".join(f"[{key!r}]" for key in keys)


def _keyed(key: str, text: str) -> str:
    """`key: type`, or `key = ['field']: type`, or whichever of them there is."""
    return (" = " if text.startswith("[") else ": ").join(filter(None, [key, text]))
