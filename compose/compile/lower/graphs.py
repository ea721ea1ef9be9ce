"""Lowers whatever can be a node: a function, a component, a builder, `each` or a `Runnable`."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from ...errors import Diagnostic, Path, file_and_line, show_location, suggest
from ...plan.guards import constructor
from ...plan.model import MAX_DEPTH, Arguments, Call, Each, Function, InputSpec, Plan, PlanNode
from ...plan.sources import END, START
from ...settings import check_count
from ...types import ANY, Field, Type, fields, generic, is_mock, parse, record
from ..blueprint import Blueprint, EachBlueprint, NodeSpec, Scope, Site
from ..checks.optional import doubts_of
from ..checks.report import Report, ReportError
from ..checks.stages import bind_entry
from ..checks.streams import concat_faults
from .functions import read_function, stand_in
from .options import lower_options, reporting_bad_number

_Inferred = TypeVar("_Inferred")


class Builder:
    """Anything that can be lowered. A subclass overrides `_blueprint`, or else `_lower`."""

    _name: str | None = None
    _file = ""  # the name of the graph file that it was read from
    _frozen = False

    def _blueprint(self) -> Blueprint | EachBlueprint:
        raise NotImplementedError

    def _lower(
        self,
        lowering: Lowering,
        name: str,
        path: Path,
        report_error: ReportError,
        inherited: Type | None,
    ) -> PlanNode:
        """Return a new node without options. `inherited` is the state that its parent shares."""
        if self not in lowering.blueprints:
            lowering.blueprints[self] = self._blueprint()
        if isinstance(blueprint := lowering.blueprints[self], EachBlueprint):
            return PlanNode(name, lowering.each(blueprint, name, path, report_error))
        return PlanNode(name, lowering.plan(blueprint, path, inherited))


class Detached(Builder):
    """Stands for a compiled builder. It has the same blueprint, but keeps no frame alive."""

    def __init__(self, builder: Builder, blueprint: Blueprint | EachBlueprint) -> None:
        self._name, self._file, self.blueprint = default_name(builder), builder._file, blueprint

    def _blueprint(self) -> Blueprint | EachBlueprint:
        return self.blueprint


class Compiled:
    """Anything that holds a finished node, and in `_spec` the blueprint that it came from."""

    _name: str
    _node: PlanNode
    _spec: NodeSpec
    _recovery_hint = ""  # where `retry` and `fallback` belong, if not on its node

    def _around(self, node: object) -> Compiled:
        """Return a copy that was compiled in the same way, from `node`."""
        raise NotImplementedError


_GRAPHS = Builder, Compiled


def default_name(thing: object) -> str:
    """What a node is called if nobody names it: after its function, or else its class."""
    if isinstance(thing, _GRAPHS) and not is_mock(thing):
        return thing._name or type(thing).__name__
    if isinstance(thing, partial):
        thing = thing.func
    name = getattr(thing, "__name__", None)
    return name if name and isinstance(name, str) else type(thing).__name__


class Lowering:
    """One walk through a graph and all that is nested in it. Each subgraph is compiled once."""

    def __init__(
        self, compile_graph: Callable[[Lowering, Blueprint, Type | None, Report], Plan]
    ) -> None:
        self.compile_graph = compile_graph
        self.found: dict[Diagnostic, None] = {}
        self.blueprints: dict[Builder, Blueprint | EachBlueprint] = {}
        self.plans: dict[tuple[Blueprint, Type | None], Plan] = {}
        self.detached: dict[Builder, Detached] = {}
        self.calls: dict[Hashable, Call] = {}  # the first of each shape of function
        self.open: list[Builder] = []  # the builders being lowered, outermost first

    def diagnostics(self) -> list[Diagnostic]:
        """All that was found, in the order of the user's lines."""
        found: dict[object, Diagnostic] = {}
        for fault in self.found:
            # One line may name an unknown node twice: as a target, and as a source.
            where = fault.path[:-1] if fault.code == "UNKNOWN_NODE" else fault.path
            found.setdefault((fault.code, fault.message, fault.location, where), fault)
        return sorted(found.values(), key=lambda fault: file_and_line(fault.location))

    def root(self, thing: object, name: str, site: Site) -> PlanNode:
        report = Report()
        node = self.node(name, thing, (), site.scope, report.at(None, site.location))
        self.found |= report.found | dict.fromkeys(doubts_of(node))
        return node

    def plan(self, blueprint: Blueprint, path: Path, inherited: Type | None) -> Plan:
        if (blueprint, inherited) not in self.plans:
            report = Report(path)
            plan = self.compile_graph(self, blueprint, inherited, report)
            self.plans[blueprint, inherited] = plan
            self.found |= report.found
        return self.plans[blueprint, inherited]

    def node(
        self, name: str, thing: Any, path: Path, scope: Scope, report_error: ReportError,
        inherited: Type | None = None,
    ) -> PlanNode:  # fmt: skip
        """Whatever `add_node` takes, as a node without options."""
        if not isinstance(thing, _GRAPHS) or is_mock(thing):
            body = read_function(thing, repr(name), scope, report_error, self.calls)
            return PlanNode(name, body, "", thing)
        if thing in self.open:
            message = f"{name!r} is a graph that contains itself"
            report_error("BAD_NODE", message, "repeat with a cycle, or call the Runnable in a node")
            return PlanNode(name, stand_in())
        node = None
        if isinstance(thing, Compiled):
            options = replace(thing._node.options, share_state=False)
            node = PlanNode(name, thing._node.body, user_object=thing, options=options)
        elif len(self.open) < MAX_DEPTH:
            self.open.append(thing)
            node = thing._lower(self, name, path, report_error, inherited)
            self.open.pop()
        if node is None or len(self.open) + _depth(node) > MAX_DEPTH:
            message = f"graphs may nest {MAX_DEPTH} deep, and {name!r} goes deeper"
            report_error("BAD_NODE", message, "put some of the levels side by side in one graph")
            return PlanNode(name, stand_in())
        return node

    def each(self, spec: EachBlueprint, name: str, path: Path, report_error: ReportError) -> Each:
        item = spec.name or default_name(spec.node)
        inner = self.node(item, spec.node, (*path, item), spec.site.scope, report_error)
        inner.output, inner.location = inner.body.output, spec.site.location
        inner.input_binding = bind_entry(inner, repr(item), f"an item of {name!r}")
        limit, takes = 1, inner.input_spec
        with reporting_bad_number(report_error):
            limit = check_count("the limit of each", spec.limit)
        input_spec = _input_of_each(inner, spec.over, report_error)
        if inner.gives_chunks(False, False):
            for fault in concat_faults(None, inner, repr(item), f"an item of {name!r}", each=True):
                report_error(*fault)
        by_name = dict if takes.how == "dict" else Arguments
        bind = by_name if spec.over in takes.parameters else constructor(takes.type, repr(item))
        return Each(inner, limit, spec.over, input_spec, generic(list, inner.output), bind or dict)

    def add_nodes(self, plan: Plan, blueprint: Blueprint, report: Report) -> list[NodeSpec]:
        """Add START, the blueprint's nodes and END. Return the specs whose names were valid."""
        plan.nodes[START] = PlanNode(START, stand_in(), plan.location)
        added = [spec for spec in blueprint.nodes if self._add_node(plan, spec, report)]
        output, index = blueprint.output or parse(_Inferred), len(plan.nodes)
        plan.nodes[END] = PlanNode(END, stand_in(output, output), plan.location, index=index)
        return added

    def _add_node(self, plan: Plan, spec: NodeSpec, report: Report) -> bool:
        name, site = spec.name, spec.site
        if not isinstance(name, str) or name in ("", START, END):
            hint = "a name comes first, and is any text but an empty one, START and END"
            report.add(None, site.location, "BAD_NODE", f"{name!r:.60} is no name", hint)
            plan.excused.add(END)
            return False
        report_error = report.at(name, site.location)
        if name in plan.nodes:
            message = f"{name!r} was already added, at {show_location(plan.nodes[name].location)}"
            hint = "give one of them another name"
            if name == default_name(spec.node):
                hint += f', as in add_node("{name}_2", ...)'
            report_error("DUPLICATE_NODE", message, hint)
            return False
        path = (*report.path, name)
        inherited = plan.state if spec.options.get("share_state") else None
        node = self.node(name, spec.node, path, site.scope, report_error, inherited)
        node.location, node.index = site.location, len(plan.nodes)
        plan.nodes[name] = node
        if "fallback" in spec.options:

            def of_fallback(code: str, message: str, hint: str) -> None:
                message = message.replace(repr(name), f"the fallback of {name!r}", 1)
                report_error(code, message, hint)

            fallback = self.node(name, spec.options["fallback"], path, site.scope, of_fallback)
            node.options = replace(node.options, fallback=fallback)
        if spec.options and spec.options.keys() != {"input"}:
            lower_options(plan, node, spec, report_error)
            _check_recovery(node, report_error)
        if node.options.fallback or type(node.body) is not Function:
            plan.depth = max(plan.depth, _depth(node) + 1)
        return True

    def detach(self, spec: NodeSpec) -> NodeSpec:
        """Return `spec` without the frames that it, or a builder nested in it, refers to."""
        options = spec.options
        if "fallback" in options:
            options = {**options, "fallback": self._detach(options["fallback"])}
        elif spec.site.scope is None and not isinstance(spec.node, Builder):
            return spec
        return NodeSpec(spec.name, self._detach(spec.node), options, spec.site.detached())

    def _detach(self, thing: object) -> object:
        if not isinstance(thing, Builder) or thing not in self.blueprints:
            return thing
        if thing not in self.detached:
            old = self.blueprints[thing]
            new: Blueprint | EachBlueprint
            if isinstance(old, EachBlueprint):
                new = replace(old, node=self._detach(old.node), site=old.site.detached())
            else:
                links = [link.detached() for link in old.links]
                new = replace(old, nodes=list(map(self.detach, old.nodes)), links=links)
            self.detached[thing] = Detached(thing, new)
        return self.detached[thing]


def _check_recovery(node: PlanNode, report_error: ReportError) -> None:
    thing = node.user_object
    if isinstance(thing, Compiled) and not is_mock(thing) and thing._recovery_hint:
        for option in "retry", "fallback":
            if getattr(node.options, option):
                message = (
                    f"once {node.name!r} is under way, {option}= does nothing or repeats its work"
                )
                report_error("OUTER_RECOVERY", message, thing._recovery_hint)


def _input_of_each(inner: PlanNode, over: str | None, report_error: ReportError) -> InputSpec:
    takes = inner.input_spec
    if over is None:
        return InputSpec(generic(Sequence, takes.type if takes.how == "whole" else ANY))
    known = takes.parameters if over in takes.parameters else fields(takes.type) or {}
    if over not in known:
        message = f"each is over {over!r}, but {inner.name!r} has no such field"
        report_error("UNKNOWN_FIELD", message, suggest(over, known or takes.parameters))
        return InputSpec(ANY)
    known = {**known, over: Field(generic(Sequence, known[over].type), True)}
    return InputSpec(record(known), "dict", known)


def _depth(node: PlanNode) -> int:
    """How many graphs, or `each` nodes, lie one inside the other from here down."""
    body = node.body
    own = body.depth if isinstance(body, Plan) else 0
    if isinstance(body, Each):
        own = 1 + _depth(body.inner)
    return max(own, _depth(node.options.fallback)) if node.options.fallback else own
