"""Checks the types along every edge, `input=` and branch, and makes the plan's input bindings."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from ...errors import Diagnostic, suggest
from ...plan.guards import no_text
from ...plan.model import Each, Function, InputBinding, InputSpec, Link, PlanNode
from ...plan.schema import Schema
from ...plan.sources import END, START, STATE, Adapted, Ref, Source, show_name
from ...types import (
    ANY,
    NEVER,
    Bindings,
    Field,
    Type,
    checker,
    fields,
    fits,
    has_variables,
    is_keyed,
    labels,
    members,
    substitute,
    union,
)
from .connect import Connector
from .hints import uncovered
from .report import Fault, Report
from .routes import Routes, Switches
from .stages import bind_node, check_state, check_wanted_state, item_faults, through_stages
from .topology import Topology

_ROUNDS = 6  # after which a type that still grows around a loop counts as Any


def merge_fields(input_spec: InputSpec) -> dict[str, Field] | None:
    """The fields that several mappings may supply between them."""
    known = fields(input_spec.type) if is_keyed(input_spec.type) else None
    return None if known is None else dict(known)


class Wiring:
    """Three passes, which share what they learn: `find_routes`, `infer_outputs`, `bind_inputs`."""

    def __init__(self, topology: Topology) -> None:
        self.topology = topology
        self.plan = plan = topology.plan
        self.nodes = [plan.nodes[name] for name in topology.order if name != START]
        self.branches = [link for link in plan.links if link.kind != "edge"]
        self.generic: list[PlanNode] = []  # the nodes whose output has type variables
        self.routes: Routes | None = None
        # Faults of a mapping that lacks fields, which count only if it can arrive without others.
        self.if_alone: dict[InputBinding, list[Diagnostic]] = {}
        self.optional_keys: dict[str, frozenset[str]] = {}
        self.switches = Switches(plan, lambda source: self._connector("").type_of(source))
        self.anywhere = any(link.anywhere for link in plan.links)
        self.shared = self._fan_outs() if plan.copy else set()

    def find_routes(self) -> Routes | None:
        """Give each node its declared output type, and work out the routes if there are any."""
        plan = self.plan
        plan.start.output = plan.schema.type if plan.schema else plan.input_spec.type
        for node in self.nodes:
            node.output = (node.options.post or node.body).output
            if has_variables(node.output):
                node.output = NEVER
                self.generic.append(node)
        if any(link.single for link in self.branches):
            for node in self.nodes:  # A trial binding tells which fields are required.
                self._wire(node, Report())
            self.routes = Routes(self.topology)
        return self.routes

    def infer_outputs(self) -> None:
        """Bind type variables from upstream, going round until the loops add nothing."""
        for _ in range(_ROUNDS):
            growing = []
            for node in self.generic:
                output = self._wire(node, Report())
                if set(members(output)) != set(members(node.output)):
                    node.output = output
                    growing.append(node)
            if not growing or not self.plan.looping:
                growing = []
                break
        for node in [*growing, *(node for node in self.generic if node.output is NEVER)]:
            node.output = ANY

    def bind_inputs(self, report: Report) -> None:
        """Bind the input of every node and router for good, and report what does not fit."""
        self.if_alone.clear()
        self.optional_keys = report.optional_keys
        for node in self.nodes:
            self._wire(node, report)
            check_state(self.plan, node, report)
        for link in self.branches:
            self._wire_route(link, report)
        if self.plan.infers_output:
            self.plan.output = self.plan.end.output

    def _fan_outs(self) -> set[str]:
        uses = Counter(
            n for node in self.plan.nodes.values() if node.input for n in node.input.nodes
        )
        for link in self.plan.links:
            count = sum(not self.plan.nodes[target].input for target in link.targets)
            uses.update(dict.fromkeys(link.source.nodes, min(count, 1) if link.single else count))
        uses[START] += 2 * bool(self.plan.schema)
        return {name for name, count in uses.items() if count > 1}

    def _connector(self, consumer: str, type_vars: Bindings | None = None) -> Connector:
        plan = self.plan
        return Connector(
            self._output_of,
            consumer,
            kind=plan.kind,
            skips=plan.mode == "dag",
            copy=plan.copy,
            shared=self.shared,
            optional_keys=self.optional_keys,
            type_vars={} if type_vars is None else type_vars,
        )

    def _output_of(self, name: str) -> Type:
        return self.plan.nodes[name].output

    def _wire(self, node: PlanNode, report: Report) -> Type:
        """Connect all that leads into a node, and return the type that it then gives."""
        name, links = node.name, self.topology.incoming[node.name]
        if len(links) == 1 and self._wire_simple(node, links[0]):
            return node.body.output
        consumer = f"the pre handler of {name!r}" if node.options.pre else show_name(name)
        type_vars: Bindings = {}
        takes = node.input is None
        may_merge = takes and len(links) > 1 and not (name == END and self.plan.concat_output)
        if may_merge:
            whole = Connector(lambda _: ANY, consumer, producer="its merged sources")
            node.merge_binding = bind_node(whole, Ref(name), node)
        node.bindings = []
        for link in links:
            connector = self._connector(consumer, type_vars)
            connector.target, connector.narrow = name, link.narrow
            if link.kind == "switch":
                connector.narrowed = self.switches.narrowed({link: frozenset([name])})
            elif len(links) == 1:
                self._behind_switches(connector, node, link.source)
            if takes:
                binding = bind_node(connector, link.source, node, link)
            else:
                binding = connector.bind(link.source, None, link)
            is_partial = may_merge and connector.faults and is_keyed(binding.type)
            if is_partial and merge_fields(node.input_spec):
                self._defer(node, binding, connector, report)
            report.add_all(name, link.location, connector.faults)
            node.bindings.append(binding)
            link.bindings[name] = binding
        if type_vars and may_merge and _are_distinct_mappings(node.bindings):
            type_vars.update(dict.fromkeys(type_vars, ANY))  # they may come alone, or merged
        if node.input:
            connector = self._connector(consumer, type_vars)
            self._behind_switches(connector, node, node.input)
            node.input_binding = bind_node(connector, node.input, node)
            if self.plan.schema and name != END:
                _wire_sends(node, self.plan.schema, links, self.anywhere, connector)
            report.add_all(name, node.location, connector.faults)
        if isinstance(node.body, Each) and not node.options.pre:
            for binding in [*node.inputs, *([node.send_binding] if node.send_binding else [])]:
                faults = item_faults(name, node.body, binding)
                if binding.type is ANY:
                    check = no_text(str(binding.written), repr(name))
                    binding.rewrite(Adapted(binding.source, check))
                report.add_all(name, (binding.link or node).location, faults)
        return through_stages(self.plan, node, type_vars, report)

    def _wire_simple(self, node: PlanNode, link: Link) -> bool:
        """A shortcut for the commonest node: one plain edge, of the very type that it takes."""
        body, options = node.body, node.options
        source, read = link.source, node.input or link.source
        if link.kind != "edge" or type(source) is not Ref or not isinstance(read, Ref):
            return False
        if self.routes or self.anywhere or self.plan.copy:
            return False
        if type(body) is not Function or options.pre or options.post or options.fallback:
            return False
        actual, wanted = self.plan.nodes[read.name].output, body.input_spec.type
        if body.input_spec.how != "whole" or not (actual is wanted or actual == wanted):
            return False
        if has_variables(wanted) or (body.output is not wanted and has_variables(body.output)):
            return False
        binding = InputBinding(source, source, self._output_of(source.name), link, not node.input)
        node.bindings, link.bindings[node.name] = [binding], binding
        node.input_binding = InputBinding(read, read, actual) if node.input else None
        return True

    def _defer(
        self, node: PlanNode, binding: InputBinding, connector: Connector, report: Report
    ) -> None:
        """Keep a mapping's faults for `Timing`, which knows whether it can arrive alone."""
        assert binding.link and node.merge_binding
        later = Report(report.path)
        for fault in connector.faults:
            if fault[0] != "UNKNOWN_FIELD":
                later.add(node.name, binding.link.location, *fault)
        connector.faults = [fault for fault in connector.faults if fault[0] == "UNKNOWN_FIELD"]
        self.if_alone[binding] = list(later.found)
        if isinstance(merged := node.merge_binding.source, Adapted):
            binding.rewrite(Adapted(binding.written, merged.adapt))

    def _wire_route(self, link: Link, report: Report) -> None:
        name = link.origin
        consumer = f"the router after {link.source}"
        connector = self._connector(consumer)
        connector.copy = connector.copy if link.reads else None
        input_spec = link.router.input_spec if link.router else InputSpec(ANY)
        link.route_input = connector.bind(link.reads or link.source, input_spec)
        report.add_all(name, link.location, connector.faults)
        if link.router and has_variables(link.router.output):
            known = labels(substitute(link.router.output, connector.type_vars))
            if fault := uncovered(consumer, known or (), link.arms):
                report.add(name, link.location, *fault)
        if link.router:
            check_wanted_state(
                self.plan, link.router.states, consumer, report.at(name, link.location)
            )
        elif link.kind == "switch":
            self.switches.check(link, name, report)

    def _behind_switches(self, connector: Connector, node: PlanNode, source: Source) -> None:
        if self.routes:
            connector.may_be_stale = bool(self.plan.schema or self.plan.looping)
            choices = {
                link: targets
                for link, targets in self.routes.choices(node.name).items()
                if self.plan.schema or not set(link.source.nodes).isdisjoint(source.nodes)
            }
            connector.narrowed = self.switches.narrowed(choices)


def _are_distinct_mappings(bindings: list[InputBinding]) -> bool:
    keys = [key for binding in bindings for key in fields(binding.type) or ()]
    return all(is_keyed(binding.type) for binding in bindings) and 0 < len(keys) == len(set(keys))


def _wire_sends(
    node: PlanNode, schema: Schema, links: list[Link], any_goto: bool, by_state: Connector
) -> None:
    """Bind the `Send`s that may stand in for the state. `by_state` collects the faults."""
    assert node.input
    if node.reads_state:
        by_state.faults = [_with_field_hint(fault, node, schema) for fault in by_state.faults]
    sends = [link.sends for link in links if link.sends]
    if not sends and not any_goto:
        return
    if _is_only_sent_to(node, links, by_state.faults):
        by_state.faults = []
    sent, lone = union(sends) if sends else ANY, _lone_field(node)
    connector = replace(
        by_state,
        output_of=lambda name: sent if name == START else by_state.output_of(name),
        producer="a Send" if node.reads_state else None,
        narrow=len(members(sent)) > 1,  # the others may be meant for other targets
        narrowed={},
        is_send=True,
        faults=[],
    )
    by_field = lone in (fields(sent) or ()) and not fits(sent, node.input_spec.type)
    source = STATE if node.reads_state and not by_field else node.input
    node.send_binding = bind_node(connector, source, node)
    for binding in filter(None, [node.send_binding, node.send_binding.fallback_input]):
        if lone and sent is ANY:
            unwrap = partial(_sent_field, lone, node.input_spec.type, binding.source)
            binding.rewrite(Adapted(STATE, unwrap))
    hint = "change the value that is sent, or the node's annotation"
    by_state.faults += [(fault, message, hint) for fault, message, _ in connector.faults]


def _is_only_sent_to(node: PlanNode, links: list[Link], faults: list[Fault]) -> bool:
    """Whether only `Send`s start a node. In doubt, they do if the state cannot be its input."""
    if any(not link.sends or node.name in (link.by_label or ()) for link in links):
        return False
    if links and all(link.by_label is not None for link in links):
        return True
    return node.input is STATE or any(fault[0] != "TYPE_MISMATCH" for fault in faults)


def _with_field_hint(fault: Fault, node: PlanNode, schema: Schema) -> Fault:
    """Improve a fault's hint: a parameter that the state lacks is likely a misspelt field."""
    kind, message, hint = fault
    parameters = node.input_spec.parameters
    strays = [name for name, f in parameters.items() if f.required and name not in schema.fields]
    if strays and (kind == "MISSING_INPUT" or node.input is STATE):
        hint = f"{strays[0]!r} is no field of the state; {suggest(strays[0], schema.fields)}"
        if extra := [name for name in strays if name in ("ctx", "context", "config", "runtime")]:
            hint = f"to get the context, annotate it {extra[0]}: Context; or remove it"
    return kind, message, hint


def _lone_field(node: PlanNode) -> str | None:
    """The name of a node's one required parameter, if that takes a field of the state."""
    if not node.reads_state or node.input is STATE or node.input_spec.how != "whole":
        return None
    return next(name for name, field in node.input_spec.parameters.items() if field.required)


def _sent_field(name: str, wanted: Type, whole: Source, sent: object) -> object:
    """A node that takes one field may be sent its value, or a mapping that holds it."""
    if isinstance(sent, Mapping) and name in sent and (wanted is ANY or not checker(wanted)(sent)):
        sent = sent[name]
    return whole.value({START: sent})
