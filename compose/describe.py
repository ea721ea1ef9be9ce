"""The public description of a graph: plain, frozen data that is read off its plan.

It holds no object of the user's, so it can be shown, stored or sent as JSON.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields, is_dataclass, replace
from enum import Enum
from functools import partial
from itertools import count
from types import MappingProxyType, NoneType
from typing import Any, Literal

from .compile.lower.graphs import Compiled, default_name
from .control import Cache, Command, Retry
from .errors import Diagnostic
from .plan.model import Call, Each, Function, Link, NodeOptions, Plan, PlanNode, every_node
from .plan.sources import END, START, STATE, Const, Fields, FirstOf, Items, Pick, Ref, Source, walk
from .types import ANY, Type, class_of, literals_in, members, of_value, pick, substitute

NodeKind = Literal["start", "end", "function", "component", "graph", "each"]
EdgeKind = Literal["edge", "branch", "switch", "goto", "send", "read", "after"]
Picks = tuple[str | int, ...]

_LONGEST_CONSTANT = 24
# The option `copy` belongs to the graph, which hands it to some of its nodes.
_OPTIONS = [option.name for option in fields(NodeOptions) if option.name != "copy"]


@dataclass(frozen=True, slots=True)
class NodeDescription:
    """One node. `options` has those that are set, with functions and objects given by name.

    `location` is the `file:line` that added it. A subgraph has its `graph`, and an `each` has the
    `inner` node that it runs on every item.
    """

    name: str
    kind: NodeKind
    input_type: str
    output_type: str
    options: Mapping[str, Any] = field(default_factory=lambda: MappingProxyType({}), hash=False)
    doc: str | None = None
    location: str = ""
    takes_context: bool = False
    graph: GraphDescription | None = field(default=None, repr=False)
    inner: NodeDescription | None = None


@dataclass(frozen=True, slots=True)
class JoinDescription:
    """A join that an edge passes through, at the field or position `key`.

    `picks` are the keys that are then picked from the joined value.
    """

    kind: Literal["dict", "list", "first_of"]
    key: str
    picks: Picks = ()


@dataclass(frozen=True, slots=True)
class EdgeDescription:
    """One way from a node to a node. A join or a choice has several edges, in one `group`.

    `source` is `None` for a `constant`, and `target` is `None` for a `goto` that may lead anywhere.
    `type` is `None` if it is not known, or if the edge only says when its target runs. `label` has
    the labels or classes that choose the edge, or else the field that it fills. The value is the
    source's output after `picks`, and it passes through `joins`, of which the outermost is first.
    A `broken` edge is one that `compile()` refuses, and its ends may name no node.
    """

    source: str | None
    target: str | None
    kind: EdgeKind
    type: str | None = None
    label: str = ""
    picks: Picks = ()
    constant: str | None = None
    joins: tuple[JoinDescription, ...] = ()
    group: int = 0
    location: str = ""
    broken: bool = False


@dataclass(frozen=True, slots=True)
class GraphDescription:
    """What `describe()` gives. Types are text, and `nodes` starts with START and ends with END.

    `kind` names the builder, or is `"node"` for a `Runnable` around a single node, or `"calls"`
    for what a node may call, such as an agent's tools. Only the outermost graph has `diagnostics`,
    which include those of its subgraphs.
    """

    name: str
    kind: Literal["Graph", "Chain", "Workflow", "StateGraph", "node", "calls"]
    mode: Literal["pregel", "dag"]
    input_type: str
    output_type: str
    state_type: str | None
    location: str
    nodes: tuple[NodeDescription, ...]
    edges: tuple[EdgeDescription, ...]
    diagnostics: tuple[Diagnostic, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        """The same fields as plain JSON: dicts, lists, text, numbers, booleans and `None`."""
        plain: dict[str, Any] = _to_json(self)
        return plain


def _to_json(value: Any) -> Any:
    if is_dataclass(value):
        return {part.name: _to_json(getattr(value, part.name)) for part in fields(value)}
    if isinstance(value, Mapping):
        return {key: _to_json(item) for key, item in value.items()}
    return [_to_json(item) for item in value] if isinstance(value, tuple) else value


def describe_root(root: PlanNode, diagnostics: Iterable[Diagnostic]) -> GraphDescription:
    """Describe the root node of a builder or a `Runnable`, faulty or not."""
    # Every root shares its state with the caller, so that is no option of the user's.
    root = replace(root, options=replace(root.options, share_state=False))
    describer = _Describer(root)
    graph = describer.graph(root.body) if isinstance(root.body, Plan) else describer.around(root)
    return replace(graph, diagnostics=tuple(diagnostics))


class _Describer:
    """Describes all that lies under one root. A subgraph that is used twice is described once."""

    def __init__(self, root: PlanNode) -> None:
        self.graphs: dict[Plan, GraphDescription] = {}
        self.hidden = {repr(it) for it in _constant_values(root) if _is_long_literal(it)}

    def text(self, type: Type) -> str:
        """A type that was inferred from a constant spells out its value, which may be secret."""
        text = str(type)
        for literal in self.hidden if "Literal[" in text else ():
            text = text.replace(literal, "...")
        return text

    def graph(self, plan: Plan) -> GraphDescription:
        if plan not in self.graphs:
            takes, gives = self.text(plan.input_spec.type), self.text(plan.output)
            inner = [self.node(node) for node in list(plan.nodes.values())[1:-1]]
            self.graphs[plan] = GraphDescription(
                name=plan.name,
                kind=plan.kind,
                mode=plan.mode,
                input_type=takes,
                output_type=gives,
                state_type=self.text(plan.state) if plan.state else None,
                location=plan.location,
                nodes=_with_terminals(inner, takes, gives, plan.location),
                edges=tuple(_Edges(plan, self.text)),
            )
        return self.graphs[plan]

    def around(self, root: PlanNode) -> GraphDescription:
        """A graph whose only node is `root`."""
        node, name = self.node(root), root.name
        takes, gives = node.input_type, self.text(substitute(root.output, {}))
        nodes = _with_terminals([node], takes, gives, root.location)
        edges = (
            EdgeDescription(
                START, name, "edge", None if root.input_spec.how == "nothing" else takes
            ),
            EdgeDescription(name, END, "edge", gives, group=1),
        )
        return GraphDescription(
            name, "node", "dag", takes, gives, None, root.location, nodes, edges
        )

    def callees(self, caller: PlanNode) -> GraphDescription:
        """What a node may call, as a graph that branches to each."""
        takes, gives = self.text(caller.input_spec.type), self.text(caller.output)
        inner, location = [self.node(node) for node in caller.callees], caller.location
        edges = [EdgeDescription(START, node.name, "branch") for node in inner]
        edges += (EdgeDescription(it.name, END, "edge", group=n) for n, it in enumerate(inner, 1))
        nodes = _with_terminals(inner, takes, gives, location)
        return GraphDescription(
            caller.name, "calls", "dag", takes, gives, None, location, nodes, tuple(edges)
        )

    def node(self, node: PlanNode) -> NodeDescription:
        if node.wraps:
            wrapped, own = self.node(node.wraps), self.node(replace(node, wraps=None))
            options = MappingProxyType({**own.options, **wrapped.options})
            return replace(wrapped, name=own.name, options=options, location=own.location)
        if node.callees:
            own = self.node(replace(node, callees=()))
            return replace(own, kind="graph", graph=self.callees(node))
        body, written = node.body, written_by_user(node.user_object)
        given = {name: getattr(node.options, name) for name in _OPTIONS}
        calls = [node.options.pre, node.options.post]
        kind: NodeKind = "graph"
        if isinstance(body, Each):
            kind = "each"
            given |= {"limit": body.limit, "over": body.over}
        elif isinstance(body, Function):
            kind = "function" if written is None or inspect.isroutine(written) else "component"
            calls += (call for row in body.calls for call in row)
        doc = written.__doc__ if written is not None else None
        return NodeDescription(
            name=node.name,
            kind=kind,
            input_type=self.text(node.input_spec.type),
            output_type=self.text(node.output),
            options=MappingProxyType({name: _option(it) for name, it in given.items() if it}),
            doc=inspect.cleandoc(doc) if isinstance(doc, str) else None,
            location=node.location,
            takes_context=any(call and call.context_name for call in calls),
            graph=self.graph(body) if isinstance(body, Plan) else None,
            inner=self.node(body.inner) if isinstance(body, Each) else None,
        )


def _with_terminals(
    nodes: list[NodeDescription], takes: str, gives: str, location: str
) -> tuple[NodeDescription, ...]:
    start = NodeDescription(START, "start", takes, takes, location=location)
    return start, *nodes, NodeDescription(END, "end", gives, gives, location=location)


def _constant_values(root: PlanNode) -> Iterator[object]:
    """The literals inside every `const` under `root`, and under what its nodes may call."""
    for _, node in every_node(root):
        for callee in node.callees:
            yield from _constant_values(callee)
    for plan in {node.body for _, node in every_node(root) if isinstance(node.body, Plan)}:
        sources = [link.source for link in plan.links]
        sources += (node.input for node in plan.nodes.values() if node.input)
        for part in (part for source in sources for part in walk(source)):
            if isinstance(part, Const):
                yield from literals_in(of_value(part.constant))


def _is_long_literal(value: object) -> bool:
    return not isinstance(value, Enum) and len(repr(value)) > _LONGEST_CONSTANT


def written_by_user(thing: object) -> object:
    """The function or component inside any `partial` or plain `Runnable`. A graph has none."""
    if isinstance(thing, partial):
        return written_by_user(thing.func)
    if isinstance(thing, Compiled) and Compiled in type(thing).__bases__:
        inner = thing._node.user_object
        return None if inner is thing else written_by_user(inner)
    return thing


def _option(value: object) -> object:
    """An option as plain data. An object gives only its name, as it may hold a key."""
    if isinstance(value, tuple):
        return tuple(map(_option, value))
    if isinstance(value, Retry):
        on = _option(value.on if isinstance(value.on, tuple) else (value.on,))
        return MappingProxyType({"attempts": value.attempts, "on": on, "delay": value.delay})
    if isinstance(value, Cache):
        given = {"ttl": value.ttl, "size": value.size, "key": value.key, "version": value.version}
        kept = {name: _option(part) for name, part in given.items() if part is not None}
        return MappingProxyType({"store": "memory" if value.path is None else "file", **kept})
    if isinstance(value, Call):
        return default_name(value.fn)
    if isinstance(value, PlanNode):
        if isinstance(value.body, Each):
            return f"each_{value.body.inner.name}"
        return value.body.name if isinstance(value.body, Plan) else default_name(value.user_object)
    if isinstance(value, Type) or (isinstance(value, float) and math.isinf(value)):
        return str(value)  # JSON has no infinity.
    return value if isinstance(value, str | int | float) else default_name(value)


class _Edges:
    """The edges of one plan: its links, then the broken ones, then what nodes read or wait for."""

    def __init__(self, plan: Plan, text: Callable[[Type], str]) -> None:
        self.plan = plan
        self.text = text
        self.groups = count()

    def __iter__(self) -> Iterator[EdgeDescription]:
        nodes = self.plan.nodes
        for link in self.plan.links:
            if not (_is_nothing(link.source) and all(nodes[n].options.after for n in link.targets)):
                yield from self.of_link(link, broken=False)
        for link in self.plan.broken:
            if link.targets:
                yield from self.of_link(link, broken=True)
        for node in nodes.values():
            yield from self.of_node(node)

    def of_link(self, link: Link, broken: bool) -> Iterator[EdgeDescription]:
        group = next(self.groups)
        base = EdgeDescription(None, None, link.kind, group=group, location=link.location)
        if link.anywhere and Command in map(class_of, members(self.type_of(link.source) or ANY)):
            yield from self.expand(replace(base, label="goto"), link.source, None)
        for target, label in _arms(link).items():
            kind = "send" if _is_sent_to(link, target) else link.kind
            binding = None if broken else link.bindings.get(target)
            edge = replace(base, target=target, kind=kind, label=label, broken=broken)
            carried = binding.type if binding and binding.carries else None
            yield from self.expand(edge, link.source, carried)

    def of_node(self, node: PlanNode) -> Iterator[EdgeDescription]:
        base = EdgeDescription(None, node.name, "read", location=node.location)
        if node.input and not _is_nothing(node.input):
            whole = node.input_binding.type if node.input_binding else None
            for key, source, known in _input_fields(node.input, whole):
                if STATE not in walk(source):  # Every node reads the state, so that says nothing.
                    edge = replace(base, label=key, group=next(self.groups))
                    yield from self.expand(edge, source, known or self.passed_type(source))
        for name in node.options.after:
            yield replace(base, source=name, kind="after", group=next(self.groups))

    def expand(
        self, edge: EdgeDescription, source: Source, carried: Type | None
    ) -> Iterator[EdgeDescription]:
        """Give a copy of `edge` for each node or constant in `source`."""
        shown = self.text(carried) if carried and self.type_of(source) else None
        picks: Picks = ()
        while isinstance(source, Pick):
            picks, source = (source.key, *picks), source.base
        if parts := _join_parts(source, picks):
            for join, part in parts:
                inner = replace(edge, joins=(*edge.joins, join))
                yield from self.expand(inner, part, self.passed_type(part))
            return
        if edge.kind == "edge":
            edge = replace(edge, label=".".join(j.key for j in edge.joins if j.kind == "dict"))
        if isinstance(source, Ref):
            yield replace(edge, source=source.name, type=shown, picks=picks)
        else:  # A join of nothing is a constant too: `{}` or `[]`.
            constant = _short(source.constant) if isinstance(source, Const) else str(source)
            yield replace(edge, constant=constant, picks=picks)

    def passed_type(self, source: Source) -> Type | None:
        """In a `StateGraph`, values pass through the state and not along edges."""
        return None if self.plan.schema else self.type_of(source)

    def type_of(self, source: Source) -> Type | None:
        if isinstance(source, Pick):
            whole = self.type_of(source.base)
            return whole and pick(whole, source.key)
        if isinstance(source, Ref) and source.name in self.plan.nodes:
            return self.plan.nodes[source.name].output
        return None


def _join_parts(join: Source, picks: Picks) -> list[tuple[JoinDescription, Source]]:
    if isinstance(join, Fields):
        return [(JoinDescription("dict", str(k), picks), part) for k, part in join.items.items()]
    if not isinstance(join, Items | FirstOf):
        return []
    kind: Literal["list", "first_of"] = "list" if isinstance(join, Items) else "first_of"
    return [(JoinDescription(kind, str(n), picks), part) for n, part in enumerate(join.items)]


def _input_fields(source: Source, whole: Type | None) -> Iterator[tuple[str, Source, Type | None]]:
    """The parts of an `input=`, each with its field's dotted name, and its type if known."""
    if not isinstance(source, Fields):
        yield "", source, whole
        return
    for key, item in source.items.items():
        for inner, part, known in _input_fields(item, whole and pick(whole, str(key))):
            yield f"{key}.{inner}" if inner else str(key), part, known


def _is_nothing(source: Source) -> bool:
    """Lowering writes `const(None)` for a node that has no input."""
    return isinstance(source, Const) and source.constant is None


def _is_sent_to(link: Link, target: str) -> bool:
    return link.by_label is not None and target not in link.by_label


def _arms(link: Link) -> dict[str, str]:
    """For each target, the labels or classes that lead to it."""
    labels: dict[str, list[str]] = {name: [] for name in link.targets}
    for label, name in link.arms.items():
        if link.kind == "goto":
            text = "goto"
        elif _is_sent_to(link, name):
            text = "Send" if link.sends is ANY else f"Send[{link.sends}]"
        else:
            text = _arm_label(label)
        # END is no target of a workflow's branch, but choosing it is a way out all the same.
        if name in labels or name == END:
            labels.setdefault(name, []).append(text)
    return {name: ", ".join(dict.fromkeys(found)) for name, found in labels.items()}


def _arm_label(label: object) -> str:
    if isinstance(label, tuple):
        return f"({', '.join(map(_arm_label, label))})"
    if isinstance(label, str) and label and not isinstance(label, Enum):
        return {START: "START", END: "END"}.get(label, str(label))
    return _short(label)


def _short(value: object) -> str:
    """A short literal, or else the class: other values may be long, secret or new on each run."""
    if isinstance(value, Enum):
        return f"{type(value).__name__}.{value.name}"
    if isinstance(value, type):
        return "None" if value is NoneType else value.__name__
    if isinstance(value, str | int | float | NoneType) and not _is_long_literal(value):
        return repr(value)
    return type(value).__name__
