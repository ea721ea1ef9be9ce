"""Reads of a `NotRequired` key, which are faults unless an earlier node may have written it.

That node may be in an outer graph. So a graph hands its open doubts to the graph around it, and
those that are left at the root are reported. Each such read is also checked at run time.
"""

from collections.abc import Iterator, Mapping

from ...errors import Diagnostic
from ...plan.model import Each, Function, Plan, PlanNode, every_node
from ...plan.sources import END, START
from ...types import Type, fields, members
from .changes import writes
from .report import Report
from .topology import Topology

Doubts = Mapping[Diagnostic, frozenset[str]]  # each with the keys that would settle it


def doubts_of(node: PlanNode) -> Iterator[Diagnostic]:
    """The open doubts of the graphs that a node runs."""
    if isinstance(node.body, Plan):
        yield from node.body.doubts
    elif isinstance(node.body, Each):
        yield from doubts_of(node.body.inner)
    if node.options.fallback:
        yield from doubts_of(node.options.fallback)


def settle_doubts(topology: Topology, report: Report) -> Doubts:
    """Drop the doubts that this graph settles, and return those that an outer one may."""
    plan = topology.plan
    outer = [n for n in plan.nodes.values() if type(n.body) is not Function or n.options.fallback]
    nested = [(node, fault) for node in outer for fault in doubts_of(node)]
    if not nested and not report.optional_keys:
        return {}
    earlier, doubts = _Earlier(topology), {}
    for fault in [fault for fault in report.found if fault.message in report.optional_keys]:
        del report.found[fault]
        name = fault.path[-1] if len(fault.path) > len(report.path) else START
        keys = report.optional_keys[fault.message]
        routers = (link.location for link in plan.nodes[name].links if link.router)
        if fault.location in routers:  # A router runs after its node.
            keys = frozenset(key for key in keys if name not in earlier.writers.get(key, ()))
        # A `StateGraph` has already looked at the order of its own reads.
        is_judged = plan.schema and fault.code == "MISSING_INPUT"
        doubts[fault] = keys if is_judged else earlier.unwritten(keys, name)
    for node, fault in nested:
        graphs = (part.body for part in (node, node.options.fallback) if part)
        inner = next((g for g in graphs if isinstance(g, Plan) and fault in g.doubts), None)
        if inner is None:  # It reads an item of `each`.
            report.found[fault] = None
            continue
        keys = frozenset(key for key in inner.doubts[fault] if not _is_given(plan, node, key))
        doubts[fault] = doubts.get(fault, frozenset()) | earlier.unwritten(keys, node.name)
    takes = {key for member in members(plan.input_spec.type) for key in fields(member) or ()}
    report.found |= {fault: None for fault, keys in doubts.items() if not keys <= takes}
    return {fault: keys for fault, keys in doubts.items() if keys and keys <= takes}


def _is_given(plan: Plan, node: PlanNode, key: str) -> bool:
    """Whether the type of a node's input promises a key, or says nothing of its keys."""
    if node.options.pre:
        return _has(node.options.pre.output, key)
    if not (plan.schema and node.reads_state):
        return all(_has(binding.type, key) for binding in node.inputs)
    sent = [binding.link.sends for binding in node.bindings if binding.link and binding.link.sends]
    return any(_has(actual, key) for actual in [plan.schema.type, *sent])


def _has(actual: Type, key: str) -> bool:
    known = map(fields, members(actual))
    return all(each is None or (key in each and each[key].required) for each in known)


class _Earlier:
    """Which keys of a state may have been written before a node runs."""

    def __init__(self, topology: Topology) -> None:
        self.topology = topology
        self.writers: dict[str, list[str]] = {}
        plan = topology.plan
        for node in list(plan.nodes.values())[1:-1]:
            keys = writes(node, plan.schema, surely=False) if plan.schema else _written_in(node)
            for key in keys:
                self.writers.setdefault(key, []).append(node.name)

    def unwritten(self, keys: frozenset[str], name: str) -> frozenset[str]:
        return frozenset(key for key in keys if not self._is_written(key, name))

    def _is_written(self, key: str, name: str) -> bool:
        writers = self.writers.get(key, [])
        return bool(writers) and self.topology.may_precede(writers, name, on_any_lap=False)


def _written_in(node: PlanNode) -> set[str]:
    """The fields that the `StateGraph`s in a node may write."""
    graphs = (inner.body for _, inner in every_node(node) if isinstance(inner.body, Plan))
    return {
        key
        for graph in graphs
        if graph.schema
        for name, writer in graph.nodes.items()
        if name not in (START, END)
        for key in writes(writer, graph.schema, surely=False)
    }
