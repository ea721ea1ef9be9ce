"""Types inside one node: between its handlers, body, fallback and items, and of its state."""

from collections.abc import Sequence
from dataclasses import replace

from ...plan.model import (
    NO_OPTIONS,
    Body,
    Call,
    Each,
    Function,
    InputBinding,
    InputSpec,
    Link,
    Plan,
    PlanNode,
)
from ...plan.sources import START, Ref, Source
from ...types import (
    ANY,
    OBJECT,
    Bindings,
    Type,
    arguments,
    class_of,
    fits,
    members,
    pick,
    substitute,
    union,
)
from .connect import Connector
from .report import Fault, Report, ReportError


def bind_entry(node: PlanNode, consumer: str, producer: str = "the caller") -> InputBinding:
    """Bind an input that comes by no edge, and so is checked at run time."""
    return Connector(lambda _: ANY, consumer, producer=producer).bind(Ref(START), node.input_spec)


def bind_node(
    connector: Connector, source: Source, node: PlanNode, link: Link | None = None
) -> InputBinding:
    """Bind `source` to a node's input, and to that of its fallback."""
    binding = connector.bind(source, node.input_spec, link)
    if (fallback := node.options.fallback) and not node.options.pre:
        name = f"the fallback of {node.name!r}"
        connector = replace(connector, consumer=name, type_vars={}, target=None)
        own = None if connector.is_send else fallback.input
        binding.fallback_input = connector.bind(own or source, fallback.input_spec)
    return binding


def through_stages(plan: Plan, node: PlanNode, type_vars: Bindings, report: Report) -> Type:
    """Connect `pre`, the body, its fallback and `post`, and return what the last gives."""
    pre, post, fallback = node.options.pre, node.options.post, node.options.fallback
    name, fallback_name = repr(node.name), f"the fallback of {node.name!r}"

    def connect(
        actual: Type, producer: str, stage: Call | Body, consumer: str, hint: str = ""
    ) -> tuple[InputBinding, Type]:
        connector = Connector(lambda _: actual, consumer, producer=producer)
        binding = connector.bind(Ref(node.name), stage.input_spec)
        for code, message, usual in connector.faults:
            report.add(node.name, node.location, code, message, hint or usual)
        return binding, substitute(stage.output, connector.type_vars)

    output = substitute((pre or node.body).output, type_vars)
    if pre:
        actual, producer = output, f"the pre handler of {name}"
        node.into_body, output = connect(actual, producer, node.body, name)
        if fallback:
            node.into_body.fallback_input, _ = connect(
                actual, producer, fallback.body, fallback_name
            )
    if fallback:
        # In a StateGraph its output is checked as changes, like the node's own.
        wanted = ANY if plan.schema and not post else output
        actual = fallback.output = substitute(fallback.body.output, {})
        stage = Call(id, "plain", InputSpec(wanted), wanted)
        hint = f"give them one return type, such as {union([wanted, actual])}"
        node.from_fallback, _ = connect(actual, fallback_name, stage, f"the output of {name}", hint)
    if post:
        node.into_post, output = connect(output, name, post, f"the post handler of {name}")
    return output


def item_faults(name: str, each: Each, binding: InputBinding) -> list[Fault]:
    """Check what `each` gets: no text, and items that have the fields that its node takes."""
    actual = binding.type if each.over is None else pick(binding.type, each.over) or ANY
    faults: list[Fault] = []
    for member in members(actual):
        if class_of(member) in (str, bytes):
            message = f"{binding.written} gives {member}, but {name!r} takes a list of items"
            faults.append(("TYPE_MISMATCH", message, "split it first, or leave out each()"))
        elif each.over is None and each.inner.input_spec.how != "whole":
            (item,) = arguments(member, Sequence) or (ANY,)
            producer = f"an item of {binding.written}"
            connector = Connector(
                {START: item}.__getitem__, repr(each.inner.name), producer=producer
            )
            connector.into(Ref(START), each.inner.input_spec)
            faults += connector.faults
    return faults


def check_state(plan: Plan, node: PlanNode, report: Report) -> None:
    """Check that the graph has the state that each part of a node asks for."""
    name, body, options = node.name, node.body, node.options
    if type(body) is Function and options is NO_OPTIONS:
        (invoke, stream), (collect, transform) = body.calls
        if not (invoke.states or stream.states or collect.states or transform.states):
            return
    report_error = report.at(name, node.location)
    for role, handler in ("pre", options.pre), ("post", options.post):
        if handler:
            who = f"the {role} handler of {name!r}"
            check_wanted_state(plan, handler.states, who, report_error)
    if options.fallback:
        check_state(plan, options.fallback, report)
    if isinstance(body, Each):
        check_state(plan, replace(body.inner, name=name, location=node.location), report)
    elif isinstance(body, Function):
        for call in body.calls[False] + body.calls[True]:
            if call.states:
                check_wanted_state(plan, call.states, repr(name), report_error)
    elif options.share_state:
        check_wanted_state(plan, [body.state or ANY], f"subgraph {name!r}", report_error)


def check_wanted_state(
    plan: Plan, states: Sequence[Type], who: str, report_error: ReportError
) -> None:
    for wanted in states:
        if plan.state is None:
            shown = "S" if wanted in (ANY, OBJECT) else wanted
            message = f"{who} wants a state, but graph {plan.name!r} has none"
            hint = f"declare it as Graph[I, O, {shown}], or give a state_factory="
            report_error("STATE_MISMATCH", message, hint)
        elif not fits(plan.state, wanted):
            message = f"{who} wants the state {wanted}, but graph {plan.name!r} has {plan.state}"
            report_error("STATE_MISMATCH", message, f"write {plan.state} in place of {wanted}")
