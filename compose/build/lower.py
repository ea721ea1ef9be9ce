"""From a blueprint to a checked plan. A faulty blueprint still gives one, so it can be drawn."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from ..check import check_plan
from ..check.hints import code
from ..check.report import Report
from ..errors import Diagnostic, Path, RunError, nearest, show_location, suggest
from ..plan.model import MAX_DEPTH, Call, Intake, Link, Node, Plan
from ..plan.sources import END, START, Const, Derived, Fields, FirstOf, Items, Ref, Source
from ..types import ANY, Type, class_of, fits, parse, signature
from . import handles
from .arms import branch_arms, name_of, switch_arms
from .blueprint import Blueprint, LinkSpec, NodeSpec, Scope
from .functions import Complain, describe, read_call, stand_in

_Inferred = TypeVar("_Inferred")


class Builder:
    """Anything that can write out a blueprint."""

    _name: str | None = None
    _frozen = False

    def _blueprint(self) -> Blueprint:
        raise NotImplementedError


class Compiled:
    """Anything that holds a finished node."""

    _name: str
    _node: Node


def default_name(thing: object) -> str:
    """What a node is called if nobody names it: after its function, or else its class."""
    if isinstance(thing, Builder | Compiled):
        return thing._name or type(thing).__name__
    if isinstance(thing, partial):
        thing = thing.func
    return str(getattr(thing, "__name__", None) or type(thing).__name__)


class Lowering:
    """Lowers a graph and all that is nested in it, each subgraph once."""

    def __init__(self) -> None:
        self.found: dict[Diagnostic, None] = {}
        self.plans: dict[tuple[Builder, Type | None], Plan] = {}
        self.open: list[Builder] = []

    def diagnostics(self) -> list[Diagnostic]:
        """In the order of the user's lines."""

        def place(fault: Diagnostic) -> tuple[str, int]:
            file, _, line = fault.location.rpartition(":")
            return file, int(line) if line.isdigit() else 0

        return sorted(self.found, key=place)

    def plan(self, builder: Builder, path: Path = (), inherited: Type | None = None) -> Plan:
        if (builder, inherited) not in self.plans:
            report = Report(path)
            self.open.append(builder)
            plan = _Graph(self, builder._blueprint(), report, inherited).plan
            self.open.pop()
            check_plan(plan, report)
            self.found |= report.found
            self.plans[builder, inherited] = plan
        return self.plans[builder, inherited]

    def node(
        self, name: str, thing: Any, path: Path, scope: Scope, complain: Complain,
        inherited: Type | None = None,
    ) -> Node:  # fmt: skip
        """Whatever `add_node` takes, as a node without options."""
        if isinstance(thing, Compiled):
            made = thing._node
            node = Node(name, made.body, inline=made.inline, hooks=made.hooks)
            node.check_values = made.check_values
        elif not isinstance(thing, Builder):
            return Node(name, describe(thing, repr(name), scope, complain))
        elif thing in self.open:
            message = f"{name!r} is a graph that contains itself"
            complain("BAD_NODE", message, "repeat with a cycle, or call the Runnable in a node")
            return Node(name, stand_in())
        else:
            too_deep = len(self.open) >= MAX_DEPTH
            node = Node(name, stand_in() if too_deep else self.plan(thing, path, inherited))
        depth = node.body.depth if isinstance(node.body, Plan) else isinstance(thing, Builder)
        if len(self.open) + depth > MAX_DEPTH:
            message = f"graphs may nest {MAX_DEPTH} deep, and {name!r} goes deeper"
            complain("BAD_NODE", message, "put some of the levels side by side in one graph")
            return Node(name, stand_in())
        return node


class _Graph:
    """The lowering of one graph."""

    def __init__(
        self, lowering: Lowering, blueprint: Blueprint, report: Report, inherited: Type | None
    ) -> None:
        self.lowering = lowering
        self.blueprint = b = blueprint
        self.report = report
        self.plan = plan = Plan(
            b.name, b.mode, Intake(b.input), b.output or ANY, b.location, b.kind
        )
        plan.infers_output, plan.end_is_arm = b.output is None, not b.by_data
        for location, *fault in b.faults:
            report.add(None, location, *fault)
            plan.excused.add(END)
        self.settle_options(inherited)
        plan.nodes[START] = Node(START, stand_in(), b.location)
        specs = [spec for spec in b.nodes if self.add_node(spec)]
        output = b.output or parse(_Inferred)
        plan.nodes[END] = Node(END, stand_in(output, output), b.location)
        plan.end.index = len(plan.nodes) - 1
        for link in b.links:
            self.add_link(link)
        led_to = {target for link in [*plan.links, *plan.broken] for target in link.targets}
        for spec in specs:
            self.add_input(spec, spec.name in led_to)
        plan.excused &= plan.nodes.keys()

    def complainer(self, name: object, location: str) -> Complain:
        return partial(self.report.add, name if isinstance(name, str) else None, location)

    def settle_options(self, inherited: Type | None) -> None:
        b, plan = self.blueprint, self.plan
        complain = self.complainer(None, b.location)
        if b.max_steps is not None and b.mode == "dag":
            complain("BAD_OPTION", "max_steps is set, but DAG mode has no steps", "remove it")
        elif b.max_steps is not None and (type(b.max_steps) is not int or b.max_steps < 1):
            complain("BAD_OPTION", f"max_steps is {b.max_steps!r}", "give a whole number from 1 up")
        else:
            plan.max_steps = b.max_steps
        for option, value in ("copy", b.copy), ("state_factory", b.state_factory):
            if value is not None and not callable(value):
                complain("BAD_OPTION", f"{option} is {value!r:.60}", "give a function or a class")
        plan.copy = b.copy if callable(b.copy) else None
        plan.state = b.state or inherited
        if callable(b.state_factory):
            made = signature(b.state_factory).returns
            plan.state, plan.state_factory = b.state or made, b.state_factory
            if not fits(made, plan.state):
                message = f"state_factory gives {made}, but the state is {plan.state}"
                complain("STATE_MISMATCH", message, "change one of them")
        elif b.state:
            plan.state_factory = partial(_fresh_state, b.state, b.name)

    def add_node(self, spec: NodeSpec) -> bool:
        plan, name, options = self.plan, spec.name, spec.options
        complain = self.complainer(name, spec.site.location)
        if not isinstance(name, str) or name in ("", START, END):
            hint = "a name comes first, and is any text but an empty one, START and END"
            self.complainer(None, spec.site.location)("BAD_NODE", f"{name!r:.60} is no name", hint)
            plan.excused.add(END)
            return False
        if name in plan.nodes:
            message = f"{name!r} was already added, at {show_location(plan.nodes[name].location)}"
            complain("DUPLICATE_NODE", message, "give one of them another name")
            return False
        shares = bool(options.get("share_state"))
        path, inherited = (*self.report.path, name), plan.state if shares else None
        node = self.lowering.node(name, spec.node, path, spec.site.scope, complain, inherited)
        node.location, node.index = spec.site.location, len(plan.nodes)
        plan.nodes[name] = node
        if isinstance(node.body, Plan):
            plan.depth = max(plan.depth, node.body.depth + 1)
        if options:
            self.apply_options(node, spec, complain)
        return True

    def apply_options(self, node: Node, spec: NodeSpec, complain: Complain) -> None:
        options, is_graph = spec.options, isinstance(node.body, Plan)
        node.pre = self.handler("pre", spec, complain)
        node.post = self.handler("post", spec, complain)
        node.inline = bool(options.get("inline", node.inline))
        node.share_state = bool(options.get("share_state"))
        if node.share_state and not is_graph:
            message = f"share_state is for subgraphs, and {node.name!r} is none"
            complain("BAD_OPTION", message, "remove it: every node can read ctx.state")
        if "after" in options and not self.blueprint.by_data:
            message = "after= is an option of Workflow nodes"
            complain("BAD_OPTION", message, "add an edge, and say what the node gets with input=")

    def handler(self, role: str, spec: NodeSpec, complain: Complain) -> Call | None:
        fn, who = spec.options.get(role), f"the {role} handler of {spec.name!r}"
        if fn is not None and not callable(fn):
            complain("BAD_OPTION", f"{who} is {fn!r:.60}", "give a function of (value, state)")
        return read_call(fn, who, spec.site.scope, complain, handler=True) if callable(fn) else None

    def add_input(self, spec: NodeSpec, is_led_to: bool) -> None:
        node, location = self.plan.nodes[spec.name], spec.site.location
        if not spec.options:
            return
        complain = self.complainer(node.name, location)
        after = spec.options.get("after", ()) if self.blueprint.by_data else ()
        for other in after if isinstance(after, list | tuple) else [after]:
            if name := self.target(other, complain, node.name):
                node.after += (name,)
        handle = spec.options.get("input")
        if handle is None and after and not is_led_to:
            handle = handles.const(None)
            if node.intake.how != "nothing":
                message = f"{node.name!r} has only after=, but takes {node.intake.type}"
                complain("MISSING_INPUT", message, "say what it gets, with input=")
                node.body, node.pre = stand_in(gives=node.body.output), None
        if handle is None:
            return
        if not is_led_to:
            self.add_link(LinkSpec("edge", handle, node.name, spec.site))
        elif self.is_sound(handle, complain):
            node.input = handle._source
        else:
            self.plan.broken.append(Link("edge", handle._source, (node.name,), location))
            node.body, node.pre = stand_in(gives=node.body.output), None
            node.input = Const(None)

    def add_link(self, spec: LinkSpec) -> None:
        plan, source = self.plan, spec.source._source
        is_edge = spec.kind == "edge"
        about = name_of(spec.targets) if is_edge else (*source.nodes, None)[0]
        complain = self.complainer(about, spec.site.location)
        link = Link(spec.kind, source, (), spec.site.location, narrow=spec.narrow)
        sound = self.is_sound(spec.source, complain)
        if spec.kind == "switch":
            arms = switch_arms(link, spec.targets, complain)
        elif is_edge:
            arms = {None: spec.targets}
        elif callable(spec.router):
            who = f"the router after {source}"
            link.router = read_call(spec.router, who, spec.site.scope, complain)
            arms = branch_arms(link, spec.targets, complain)
        else:
            message = f"the router after {source} is {spec.router!r:.60}, which cannot be called"
            complain("BAD_EDGE", message, "write add_branch(source, router, targets)")
            arms = {}
        named = {label: self.target(target, complain) for label, target in arms.items()}
        if not sound or not named or not all(named.values()):
            plan.excused.update(source.nodes, [END], filter(None, named.values()))
            if not named:  # its targets are anyone's guess
                plan.excused.update(plan.nodes)
            lost = {k: str(name_of(arms[k])) for k, name in named.items() if not (name and sound)}
            targets = tuple(dict.fromkeys(lost.values()))
            plan.broken.append(replace(link, targets=targets, arms={} if is_edge else lost))
            if not sound or not any(named.values()):
                return
        link.targets = tuple(
            name
            for name in dict.fromkeys(named.values())
            if name and (name != END or is_edge or plan.end_is_arm)
        )
        if not is_edge:
            link.arms = {label: name or str(name_of(arms[label])) for label, name in named.items()}
        link.position = len(plan.links)
        plan.links.append(link)

    def target(self, target: object, complain: Complain, waiter: str | None = None) -> str | None:
        """The name of the node that `target` stands for, if there is one."""
        name = name_of(target)
        if not isinstance(name, str):
            hint = "give one name or handle; for several targets, add several edges"
            complain("BAD_EDGE", f"{target!r:.60} cannot be a target", hint)
        elif name == (END if waiter else START):
            complain("BAD_EDGE", "nothing can lead to START, or follow END", "name a node instead")
        elif self.is_own(target, complain) and self.is_known(name, complain):
            return name
        return None

    def is_sound(self, handle: handles.Node[Any, Any], complain: Complain) -> bool:
        source = handle._source
        if handle._slip:
            complain("BAD_EDGE", *handle._slip.rpartition(": ")[::2])
        elif END in source.nodes:
            complain("BAD_EDGE", "END cannot be a source", "swap the source and the target")
        elif self.plan.mode == "pregel" and _has_first_of(source):
            hint = 'use an edge from each source, or DAG mode: trigger="all_predecessor"'
            complain("BAD_EDGE", "first_of needs DAG mode, where nodes are skipped", hint)
        elif self.is_own(handle, complain):
            unknown = [name for name in source.nodes if not self.is_known(name, complain)]
            if not unknown:
                return True
        self.plan.excused.update(source.nodes)
        return False

    def is_own(self, handle: object, complain: Complain) -> bool:
        if isinstance(handle, handles.Node) and handle._owners - {self.blueprint.owner}:
            message = f"{handle._source} is a handle from another graph"
            complain("UNKNOWN_NODE", message, "use the one that this graph's add_node returned")
            return False
        return True

    def is_known(self, name: str, complain: Complain) -> bool:
        if name in self.plan.nodes:
            return True
        known = [other for other in self.plan.nodes if other not in (START, END)]
        hint = suggest(name, known) if known else f"add it: add_node({code(name)}, ...)"
        if name.upper() in ("START", "END"):
            hint = f"import {name.upper()} from edgewise.compose, and use it without quotes"
        complain("UNKNOWN_NODE", f"there is no node {name!r}", hint)
        self.plan.excused.add(nearest(name, known) or END)
        return False


def _has_first_of(source: Source) -> bool:
    if isinstance(source, Ref):
        return False
    if isinstance(source, Derived):
        return _has_first_of(source.base)
    if isinstance(source, Fields | Items):
        items = source.items.values() if isinstance(source, Fields) else source.items
        return any(map(_has_first_of, items))
    return isinstance(source, FirstOf)


def _fresh_state(state: Type, graph: str) -> Any:
    try:
        return (class_of(state) or dict)()
    except (TypeError, ValueError) as error:
        problem = f"graph {graph!r} cannot make its state with {state}()"
        hint = "give its fields defaults, give a state_factory=, or pass state= to the call"
        raise RunError("STATE_MISMATCH", f"{problem}; {hint}") from error
