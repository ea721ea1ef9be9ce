"""What lowering adds for a `StateGraph`: its schema, what each node reads, and `goto` links."""

import inspect
from collections.abc import Callable
from types import MethodType

from ...control import Command, Send, name_of
from ...errors import suggest
from ...plan.class_schema import ClassSchema
from ...plan.guards import check_output
from ...plan.model import InputSpec, Link, Plan, PlanNode
from ...plan.schema import Schema
from ...plan.sources import END, START, STATE, Fields, Items, Pick, Ref, Source, walk
from ...types import (
    ANY,
    Field,
    Type,
    arguments,
    class_of,
    fields,
    is_keyed,
    labels,
    members,
    overlaps,
    record,
    union,
    unresolved,
)
from ..checks.changes import required_reads
from ..checks.report import Report, ReportError
from ..checks.topology import gives_nothing
from .functions import stand_in


def lower_state(plan: Plan, into_type: Type | None, report: Report) -> None:
    state, report_error = plan.input_spec.type, report.at(None, plan.location)
    declared = fields(state)
    if declared is None:
        message = f"the state of a StateGraph is {state}, which has no fields"
        hint = "write StateGraph[S], with a TypedDict, dataclass or model"
        report_error("STATE_MISMATCH", message, hint)
    kind = Schema if declared is None or is_keyed(state) else ClassSchema
    plan.schema = schema = kind(state, declared or {})
    plan.input_spec, plan.state_factory = InputSpec(state, "changes", schema=schema), lambda: None
    if plan.into is not None:
        field = schema.fields.get(plan.into) if isinstance(plan.into, str) else None
        plan.input_spec = InputSpec(into_type or (field.change if field else ANY))
        if not field:
            message = f"the input goes into {plan.into!r}, but the state has no such field"
            report_error("UNKNOWN_FIELD", message, suggest(plan.into, schema.fields))
    for name, text in unresolved(state).items():
        message = f"the annotation of the field {name!r} cannot be resolved: {text}"
        may_hide_reducer = "Annotated[" in text and not schema.fields[name].reducer
        code = "STATE_MISMATCH" if may_hide_reducer else "UNRESOLVED_TYPE"
        report_error(code, message, "import or define it")
    for name, field in schema.fields.items():
        if field.reducer and not _takes_two(field.reducer):
            message = f"the reducer of {name!r} does not take two values"
            report_error("STATE_MISMATCH", message, "write it as a function of (old, change)")
    if plan.infers_output:
        plan.output, plan.infers_output = state, False
        plan.end.body, plan.end.input = stand_in(state, state), STATE


def _takes_two(fn: Callable[..., object]) -> bool:
    try:
        inspect.signature(fn).bind(None, None)
    except (NameError, TypeError, ValueError) as error:
        return not isinstance(error, TypeError)  # a builtin, or an annotation that is not defined
    return True


def lower_state_nodes(plan: Plan, schema: Schema, report: Report) -> None:
    every = {name: name for name in plan.nodes if name != START}
    accept = MethodType(check_output, schema)  # Python calls this faster than a `partial`.
    links = [] if plan.end.input else plan.links
    to_end = {name for link in links if END in link.targets for name in link.source.nodes}
    last = set() if plan.end.input else _leading_only_to_end(plan)
    for node in list(plan.nodes.values())[1:-1]:
        report_error = report.at(node.name, node.location)
        _read_and_write(node, schema, report_error)
        node.gives_result = node.name in last
        node.dict_is_changes = not (node.options.into or node.gives_result or schema.named)
        node.may_goto = _add_goto(plan, node, every, report_error) or bool(node.options.into)
        node.label, node.accept = repr(node.name), accept
        if isinstance(schema, ClassSchema):
            # Where END takes a node's output, that must stay as the node gave it.
            node.may_give_state = node.name not in to_end and _may_give_state(node, schema)
            node.borrows_state = node.may_give_state or schema.constructor.has_hooks
    if plan.paths_may_end:
        _end_last_nodes(plan)


def _end_last_nodes(plan: Plan) -> None:
    """Where the output is the state, a node that leads nowhere gets an edge to END."""
    links = [link for link in [*plan.links, *plan.broken] if link.targets]
    used = {name for link in links for name in link.source.nodes} | plan.excused
    used |= {name for node in plan.nodes.values() if node.input for name in node.input.nodes}
    has_end = any(END in link.targets for link in links)
    for node in list(plan.nodes.values())[1:-1]:
        is_effect = has_end and gives_nothing((node.options.post or node.body).output)
        if node.name not in used and not is_effect:
            link = Link("edge", Ref(node.name), (END,), node.location, implied=True)
            link.position = len(plan.links)
            plan.links.append(link)


def _outputs(node: PlanNode) -> tuple[Type, ...]:
    outputs = members((node.options.post or node.body).output)
    if node.options.fallback and not node.options.post:
        outputs += members(node.options.fallback.body.output)
    return outputs


def _may_give_state(node: PlanNode, schema: Schema) -> bool:
    if node.options.into or (node.parent_schema and not node.options.fallback):
        return False
    updates = (
        (arguments(t, Command) or (ANY, ANY))[1] if class_of(t) is Command else t
        for t in _outputs(node)
    )
    return any(overlaps(update, schema.type) for update in updates)


def _leading_only_to_end(plan: Plan) -> set[str]:
    to_end, elsewhere = set[str](), set[str]()
    for link in plan.links:
        if link.targets:
            (to_end if link.targets == (END,) else elsewhere).update(link.source.nodes)
    return to_end - elsewhere


def _read_and_write(node: PlanNode, schema: Schema, report_error: ReportError) -> None:
    options, fallback = node.options, node.options.fallback
    for key in (*options.writes, options.into) if options.writes else (options.into,):
        if key is not None and key not in schema.fields:
            message = f"{node.name!r} writes {key!r}, but the state has no such field"
            report_error("UNKNOWN_FIELD", message, suggest(key, schema.fields))
    parts = (node, fallback) if fallback else (node,)
    for part in () if options.into or options.post else parts:
        if isinstance(inner := part.body, Plan):
            if inner.schema and not inner.into:
                part.parent_schema, part.shared_fields = schema, _fields_of(inner, inner.schema)
        elif inner.input_spec.schema:
            message = f"{node.name!r} is a remote StateGraph, which cannot hand back its changes"
            hint = "store its whole result with into=, or pick with post="
            report_error("BAD_NODE", message, hint)
    if node.input is None:
        node.reads_state = True
        node.input = state_source(node.input_spec, schema)
        if fallback and not options.pre:
            fallback.input = state_source(fallback.input_spec, schema)
    elif any(type(leaf) is Ref and leaf.name == START for leaf in walk(node.input)):
        message = "the input of a StateGraph goes into its state, so input= cannot read START"
        report_error("BAD_EDGE", message, 'read the field, as in g.state["question"]')


def _fields_of(plan: Plan, inner: Schema) -> InputSpec:
    """The fields that a nested graph takes. It requires those that its first nodes or class do."""
    edges = [link for link in plan.start.links if link.kind == "edge"]
    firsts = [plan.nodes[link.targets[0]].input_binding for link in edges]
    needed = set().union(*(required_reads(binding.source) for binding in firsts if binding))
    needed |= {name for name, field in inner.fields.items() if field.promised and not inner.is_dict}
    known = {
        name: Field(
            field.type if field.reducer else field.change,
            name in needed and not field.reducer and name not in inner.defaults,
        )
        for name, field in inner.fields.items()
    }
    return InputSpec(record(known), "dict", known)


def state_source(input_spec: InputSpec, schema: Schema) -> Source:
    """The state, or the fields of it that are named as parameters."""
    if input_spec.how == "whole":
        if input_spec.type is schema.type or input_spec.type == schema.type:
            return STATE
        if not any(f.required and key in schema.fields for key, f in input_spec.parameters.items()):
            return STATE
    names = input_spec.schema.fields if input_spec.schema else input_spec.parameters
    picks = {name: Pick(STATE, name) for name in names if name in schema.fields}
    return Fields(picks) if picks or input_spec.how in ("dict", "changes") else STATE


def _add_goto(plan: Plan, node: PlanNode, every: dict[str, str], report_error: ReportError) -> bool:
    """Add a link if the node may return a `Command`. Without a `Literal` it leads anywhere."""
    outputs = _outputs(node)
    may_be_command = Command in map(class_of, outputs) or ANY in outputs
    if node.options.into or node.parent_schema or not may_be_command:
        return False
    gotos = [(arguments(t, Command) or (ANY,))[0] for t in outputs if class_of(t) is Command]
    link = Link("goto", Ref(node.name), (), node.location, single=False, sends=ANY)
    known = labels(union(t for goto in gotos for t in members(goto) if class_of(t) is not Send))
    link.anywhere = None if known and ANY not in outputs else every
    names = [str(name_of(label)) for label in known or () if label is not None]
    for name in names:
        if name not in every:
            message = f"there is no node {name!r}"
            report_error("UNKNOWN_NODE", message, suggest(name, every))
    link.arms = {name: name for name in names if name in every}
    if (gotos and not known) or len(link.arms) < len(names):
        plan.excused.update(every)  # any of them may be reached, and may reach END
    link.targets, link.position = tuple(link.arms), len(plan.links)
    plan.links.append(link)
    return True


def lower_state_link(link: Link, plan: Plan, schema: Schema, report_error: ReportError) -> None:
    """A link comes from a node or a list of them, and a router reads the state as a node does."""
    if link.router:
        link.reads = state_source(link.router.input_spec, schema)
    if link.kind == "edge" and type(link.source) is Ref:
        return
    parts = link.source.items if isinstance(link.source, Items) else [link.source]
    if set(map(type, parts)) != {Ref}:
        message = f"a link of a StateGraph carries only order, so it cannot come from {link.source}"
        hint = "name a node or a list of them; say what is read with input="
        report_error("BAD_EDGE", message, hint)
    elif link.kind == "switch" and not plan.nodes[parts[0].nodes[0]].options.into:
        message = f"a switch looks at what a node stores with into=, and {link.source} has none"
        report_error("BAD_EDGE", message, "add the node with into=, or route with add_branch")
