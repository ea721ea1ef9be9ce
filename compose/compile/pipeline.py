"""The passes of `compile()`, in order. Only these assign the fields of a plan.

Every pass runs on a faulty graph too, so that all its errors are found at once and it can be drawn.
"""

import warnings
from dataclasses import replace
from typing import Any

from ..errors import CompileError, Diagnostic, GraphWarning, file_and_line
from ..plan.model import Plan, PlanNode
from ..types import Type, is_mock
from .blueprint import Blueprint, NodeSpec, Site
from .checks.changes import check_changes
from .checks.direct import find_direct_calls
from .checks.drift import check_drift
from .checks.optional import settle_doubts
from .checks.report import Report
from .checks.slips import check_state_readers
from .checks.stages import bind_entry
from .checks.storage import check_storage
from .checks.streams import plan_streams
from .checks.timing import Timing
from .checks.topology import check_topology, index_links
from .checks.wiring import Wiring
from .freezing import freeze_node, freeze_plan
from .lower.graphs import Builder, Compiled, Lowering
from .lower.links import Links
from .lower.options import lower_graph
from .lower.stateful import lower_state, lower_state_nodes
from .replacing import Replacements


def compile_graph(
    lowering: Lowering, blueprint: Blueprint, inherited_state: Type | None, report: Report
) -> Plan:
    """Compile one graph. Each pass's comment says what it reads -> what it produces."""
    # The graph's options -> a plan without nodes.
    plan = lower_graph(blueprint, inherited_state, report)
    # Signatures and node options -> `plan.nodes`. A subgraph goes through all these passes here.
    added = lowering.add_nodes(plan, blueprint, report)
    if plan.kind == "StateGraph":
        # The state's class -> `plan.schema`.
        lower_state(plan, blueprint.into_type, report)
    # Edges, branches, `input=` and `after=` -> `plan.links`, `plan.broken` and `node.input`.
    Links(plan, blueprint.owner, report).lower(blueprint.links, added)
    if plan.schema:
        # Parameters and return types -> the fields that each node reads, and its `goto` link.
        lower_state_nodes(plan, plan.schema, report)

    # Links -> the topology, and what the schedulers follow: triggers, followers and loops.
    topology = index_links(plan)
    wiring = Wiring(topology)
    # Branches -> the routes: which choices each node can only be reached under.
    routes = wiring.find_routes()
    # Annotations and routes -> `node.output`, with its type variables bound.
    wiring.infer_outputs()
    # Output and input types -> every `InputBinding`, with its run-time checks; type errors.
    wiring.bind_inputs(report)
    # The topology and output types -> errors for cycles, dead ends and unreachable nodes.
    check_topology(topology, report)
    if plan.schema:
        # Output types and the schema -> errors for bad changes, and for fields read too early.
        check_changes(topology, plan.schema, report)
        # Parameter names and the schema -> errors for names that just miss a field.
        check_state_readers(topology, plan.schema, report)
    if routes:
        # The routes -> errors for joins whose sources exclude each other.
        routes.check(report)
    # Bindings -> which nodes stream, their reader counts, and which readers may start early.
    streaming_nodes = plan_streams(topology, routes, report)
    # Options, bindings and streams -> the nodes and routers that may take a fast path.
    find_direct_calls(plan, streaming_nodes)
    # The whole plan, in dry runs of its scheduler -> errors of timing.
    Timing(wiring, report).check()
    # Faults that are reads of optional keys, here and in subgraphs -> those that are still open.
    plan.doubts = settle_doubts(topology, report)
    # The finished plan -> the same plan, read-only.
    freeze_plan(plan)
    return plan


def check_root(thing: object, name: str, site: Site) -> tuple[PlanNode, list[Diagnostic]]:
    """Compile anything that can be a node, without raising or warning, and leave it open."""
    lowering = Lowering(compile_graph)
    return lowering.root(thing, name, site), lowering.diagnostics()


def compile_root(
    spec: NodeSpec,
    app: Compiled,
    replacements: Replacements | None = None,
    *,
    is_component: bool,
    **options: Any,
) -> tuple[PlanNode, NodeSpec, list[Diagnostic]]:
    """Compile the root node of `app`, with the `NodeOptions` that `compile()` was given.

    Return the node, the blueprint from which it can be compiled again, and the warnings.
    """
    lowering, original = Lowering(compile_graph), spec.node
    # The graphs on the paths of `replace=` -> copies of them, which hold the replacements.
    thing = replacements.apply(original) if replacements else original
    # A function, component or builder -> a node. Each graph in it goes through `compile_graph`.
    root = lowering.root(thing, spec.name, spec.site)
    root.location, root.output = spec.site.location, root.body.output
    title = root.body.name if isinstance(root.body, Plan) else spec.name
    if replacements:
        # The real nodes and their replacements -> errors for types that differ.
        real, _ = check_root(original, spec.name, spec.site)
        lowering.found |= replacements.report.found
        lowering.found |= check_drift(real, root, replacements.fakes, replacements.site.location)
    # The nodes at every depth -> errors for what the checkpointer, or its absence, rules out.
    lowering.found |= check_storage(root, options["checkpointer"])
    # All diagnostics -> a `CompileError`, or else warnings.
    _raise_or_warn(title, diagnostics := lowering.diagnostics())
    # The arguments of `compile()` -> the root's options. A wrapped `Runnable` keeps its own too.
    for name in "types", "hooks", "migrate":
        options[name] = (*getattr(root.options, name), *options[name])
    for name in "inline", "check_values":
        options[name] = getattr(root.options, name) or options[name]
    root.options = replace(root.options, share_state=True, **options)
    root.user_object = app if is_component or not root.user_object else root.user_object
    if isinstance(thing, Builder | Compiled) and not is_mock(thing):
        root.file = thing._file if isinstance(thing, Builder) else thing._node.file
    # The root's input type -> the check of what callers pass.
    root.input_binding = bind_entry(root, repr(title))
    # The root and the builders -> the same, read-only.
    freeze_node(root)
    for builder in () if replacements else lowering.blueprints:
        builder._frozen = True
    # The blueprints -> copies that keep no frame alive.
    return root, lowering.detach(replace(spec, node=thing)), diagnostics


def _raise_or_warn(title: str, diagnostics: list[Diagnostic]) -> None:
    if errors := [fault for fault in diagnostics if fault.severity == "error"]:
        raise CompileError(title, errors)
    for warning in diagnostics:
        text = f"{warning.code}  {warning.message}; {warning.hint}"
        warnings.warn_explicit(text, GraphWarning, *file_and_line(warning.location))
