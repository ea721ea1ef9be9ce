"""Lowers the edges, branches and `input=`s of a blueprint to links, and checks their names.

A link that names an unknown node goes into `plan.broken`, so that it can be drawn. The nodes that
it cuts off go into `plan.excused`, so that later checks do not report the same fault again.
"""

from collections import abc
from dataclasses import replace
from enum import Enum
from types import NoneType
from typing import Any

from ...control import Send, name_of
from ...errors import listing, nearest, suggest
from ...plan.model import Link, Plan, PlanNode
from ...plan.sources import END, START, Const, FirstOf, walk
from ...types import ANY, Type, arguments, checker, class_of, labels, members, parse, union
from .. import handles
from ..blueprint import LinkSpec, NodeSpec
from ..checks.hints import code, uncovered
from ..checks.report import Report, ReportError
from .functions import read_call, stand_in
from .stateful import lower_state_link

_MANY = (list, set, frozenset, abc.Sequence, abc.Set, abc.Collection, abc.Iterable)


class Links:
    """Adds the links of one builder, whose handles have `owner`, to its plan."""

    def __init__(self, plan: Plan, owner: object, report: Report) -> None:
        self.plan = plan
        self.owners = frozenset([owner])
        self.report = report

    def lower(self, links: list[LinkSpec], nodes: list[NodeSpec]) -> None:
        plan = self.plan
        for link in links:
            self.add_link(link)
        with_edge = {target for link in [*plan.links, *plan.broken] for target in link.targets}
        for spec in nodes:
            if spec.options:
                self.add_input(spec, bool(plan.schema) or spec.name in with_edge)
        plan.excused &= plan.nodes.keys()

    def add_input(self, spec: NodeSpec, has_edge: bool) -> None:
        node, location = self.plan.nodes[spec.name], spec.site.location
        report_error = self.report.at(node.name, location)
        after = spec.options.get("after", ()) if self.plan.kind == "Workflow" else ()
        for other in after if isinstance(after, (list, tuple)) else [after]:
            if name := self.target(other, report_error, banned=END):
                node.options = replace(node.options, after=(*node.options.after, name))
        handle = spec.options.get("input")
        if handle is None and after and not has_edge:
            handle = handles.const(None)
            if node.input_spec.how != "nothing":
                message = f"{node.name!r} has only after=, but takes {node.input_spec.type}"
                report_error("MISSING_INPUT", message, "say what it gets, with input=")
                _take_anything(node)
        if handle is None:
            return
        if not has_edge:
            self.add_link(LinkSpec("edge", handle, node.name, spec.site))
        elif self.is_valid(handle, report_error):
            node.input = handle._source
        else:
            self.plan.broken.append(Link("edge", handle._source, (node.name,), location))
            _take_anything(node)
            node.input = Const(None)

    def add_link(self, spec: LinkSpec) -> None:
        plan, source, location = self.plan, spec.source._source, spec.site.location
        is_edge = spec.kind == "edge"
        about = name_of(spec.targets) if is_edge else (*source.nodes, None)[0]
        report_error = self.report.at(about, location)
        link = Link(spec.kind, source, (), location, {}, None, spec.narrow)
        valid = self.is_valid(spec.source, report_error)
        if is_edge and valid and (target := self.target(spec.targets, report_error)):
            link.targets = (target,)
        elif not self.add_arms(link, spec, valid, report_error):
            return
        if plan.schema:
            lower_state_link(link, plan, plan.schema, report_error)
        elif link.by_label is not None:
            hint = "to map over a list here, use each()"
            report_error("BAD_EDGE", "Send needs a StateGraph", hint)
        link.position = len(plan.links)
        plan.links.append(link)

    def add_arms(self, link: Link, spec: LinkSpec, valid: bool, report_error: ReportError) -> bool:
        """Set a link's targets, and put the unknown ones in `plan.broken`. False if all are."""
        plan, arms = self.plan, _arms(link, spec, report_error)
        named = {label: self.target(target, report_error) for label, target in arms.items()}
        if not valid or not named or not all(named.values()):
            plan.excused.update(link.source.nodes, [END], filter(None, named.values()))
            if not named:  # Any node may have been meant as a target.
                plan.excused.update(plan.nodes)
            lost = {k: str(name_of(arms[k])) for k, name in named.items() if not (name and valid)}
            broken = replace(link, targets=tuple(dict.fromkeys(lost.values())))
            broken.arms = {} if link.kind == "edge" else lost
            plan.broken.append(broken)
            if not valid or not any(named.values()):
                return False
        found = dict.fromkeys(filter(None, named.values()))
        link.targets = tuple(name for name in found if name != END or plan.kind != "Workflow")
        link.arms = {label: name or str(name_of(arms[label])) for label, name in named.items()}
        return True

    def target(self, target: object, report_error: ReportError, banned: str = START) -> str | None:
        """The name of the node that `target` stands for, if there is one and it is not `banned`."""
        name = name_of(target)
        if not isinstance(name, str):
            hint = "give one name or handle; for several targets, add several edges"
            report_error("BAD_EDGE", f"{target!r:.60} cannot be a target", hint)
        elif name == banned:
            message = "nothing can lead to START, or follow END"
            report_error("BAD_EDGE", message, "name a node instead")
        elif self.is_own(target, report_error) and self.is_known(name, report_error):
            return name
        return None

    def is_valid(self, handle: handles.Node[Any, Any], report_error: ReportError) -> bool:
        source = handle._source
        if handle._problem:
            report_error("BAD_EDGE", *handle._problem.rpartition(": ")[::2])
        elif END in source.nodes:
            hint = "remove this link, or if it is reversed, swap the source and the target"
            report_error("BAD_EDGE", "END cannot be a source", hint)
        elif handle._depth and self.plan.mode == "pregel" and FirstOf in map(type, walk(source)):
            hint = 'use an edge from each source, or DAG mode: trigger="all_predecessor"'
            report_error("BAD_EDGE", "first_of needs DAG mode, where nodes are skipped", hint)
        elif self.is_own(handle, report_error):
            are_known = True
            for name in source.nodes:  # Each unknown one is reported.
                are_known &= self.is_known(name, report_error)
            if are_known:
                return True
        self.plan.excused.update(source.nodes)
        return False

    def is_own(self, handle: object, report_error: ReportError) -> bool:
        if isinstance(handle, handles.Node) and not handle._owners <= self.owners:
            message = f"{handle._source} is a handle from another graph"
            report_error("UNKNOWN_NODE", message, "use the one that this graph's add_node returned")
            return False
        return True

    def is_known(self, name: str, report_error: ReportError) -> bool:
        if name in self.plan.nodes:
            return True
        known = [other for other in self.plan.nodes if other not in (START, END)]
        hint = suggest(name, known) if known else f"add it: add_node({code(name)}, ...)"
        if name.upper() in ("START", "END"):
            hint = f"import {name.upper()} from edgewise.compose, and use it without quotes"
        report_error("UNKNOWN_NODE", f"there is no node {name!r}", hint)
        self.plan.excused.add(nearest(name, known) or END)
        return False


def _arms(link: Link, spec: LinkSpec, report_error: ReportError) -> dict[Any, Any]:
    if spec.kind == "edge":
        return {None: spec.targets}
    if spec.kind == "switch":
        return _switch_arms(link, spec.targets, report_error)
    who = f"the router after {link.source}"
    if not callable(spec.router):
        message = f"{who} is {spec.router!r:.60}, which cannot be called"
        report_error("BAD_EDGE", message, "write add_branch(source, router, targets)")
        return {}
    link.router = read_call(spec.router, who, spec.site.scope, report_error)
    return _branch_arms(link, spec.targets, report_error)


def _take_anything(node: PlanNode) -> None:
    """Keep a node whose input is already reported as faulty from being reported again."""
    node.body, node.options = stand_in(gives=node.body.output), replace(node.options, pre=None)


def _switch_arms(link: Link, targets: object, report_error: ReportError) -> dict[Any, Any]:
    if not isinstance(targets, abc.Mapping) or not targets:
        message = f"the switch after {link.source} has no arms"
        report_error("BAD_EDGE", message, 'map classes to nodes, as in {Weather: "forecast"}')
        return {}
    arms = {NoneType if key is None else key: target for key, target in targets.items()}
    untestable = [cls for cls in arms if not _is_testable(cls)]
    for key in untestable:
        message = f"a switch routes by class, and isinstance cannot test for {parse(key)}"
        hint = "use a plain class or None (a TypedDict is just a dict), or route with add_branch"
        report_error("BAD_EDGE", message, hint)
    return {} if untestable else arms


def _is_testable(cls: object) -> bool:
    try:
        return isinstance(cls, type) and isinstance(isinstance(None, cls), bool)
    except TypeError:
        return False


def _branch_arms(link: Link, targets: object, report_error: ReportError) -> dict[Any, Any]:
    """Return the targets by label, and note in `link` what the router's annotation promises."""
    assert link.router
    label_type, link.single = _label_type(link.router.output)
    sends = [t for t in members(label_type) if class_of(t) is Send]
    label_type = union(t for t in members(label_type) if t not in sends)
    if sends or label_type is ANY:
        link.sends = union((arguments(t, Send) or (ANY,))[0] for t in sends or [ANY])
    known, who = labels(label_type), f"the router after {link.source}"
    if isinstance(targets, abc.Mapping):
        arms = dict(targets)
    elif isinstance(targets, list | tuple):
        arms = {str(name_of(target)): target for target in targets}
    elif targets is None and known and not sends:
        arms = {label: label for label in known if isinstance(name_of(label), str)}
    else:
        hint = "pass targets as a dict or a list, or annotate it with a Literal of node names"
        report_error("BAD_EDGE", f"{who} gives {link.router.output}, which names no targets", hint)
        return {}
    for label in known or ():
        if isinstance(label, Enum) and label not in arms and label.value in arms:
            arms[label] = arms.pop(label.value)
    if missing := uncovered(who, known or (), arms):
        report_error(*missing)
    if sends:
        link.single = False
        if known is not None:
            link.by_label = frozenset(str(name_of(arms[key])) for key in known if key in arms)
        return arms
    possible = checker(label_type)
    unused = [label for label in arms if not possible(label)]
    if unused and len(unused) == len(arms) and not missing:
        message = f"{who} gives {label_type}, but its labels are {listing(arms)}"
        report_error("TYPE_MISMATCH", message, "change its annotation or the labels")
    elif unused:
        report_error("UNUSED_ROUTE", f"{who} never gives {listing(unused)}", "remove that arm")
    used = {str(name_of(target)) for label, target in arms.items() if label not in unused}
    link.unused = frozenset(str(name_of(arms[label])) for label in unused) - used
    return arms


def _label_type(output: Type) -> tuple[Type, bool]:
    """The type of one label, and whether the router always gives just one."""
    each, single = [], True
    for member in members(output):
        cls = class_of(member)
        many = cls in _MANY or (cls is tuple and str(member).endswith("...]"))
        each.append((arguments(member, abc.Iterable) or (ANY,))[0] if many else member)
        single = single and not many and cls not in (None, object)
    return union(each), single
