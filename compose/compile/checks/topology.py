"""The shape of a graph: reach, dead ends and cycles. Every walk is linear and iterative."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from itertools import chain
from types import NoneType

from ...errors import listing
from ...plan.model import Link, Plan, PlanNode
from ...plan.sources import END, START
from ...types import NEVER, Type, class_of
from .gotos import Gotos
from .hints import code
from .report import Fault, Report

Edges = Mapping[str, list[str]]
_Waiter = PlanNode | Link


@dataclass
class Topology:
    """Which nodes lead to which."""

    plan: Plan
    incoming: Mapping[str, list[Link]]
    leads: Edges  # by a link
    serves: Edges  # by a link, `input=` or `after=`
    order: list[str]  # sources before their targets, but for cycles
    # The last nodes of paths that miss END, which is a fault only if no other path gets there.
    side_ends: set[str] = field(default_factory=set)
    dead_parts: dict[str, list[str]] = field(default_factory=dict)  # by their last nodes

    def in_or_after_loops(self) -> set[str]:
        return set(_reach(self.leads, self.plan.looping))

    def leading_to(self, name: str) -> set[str]:
        """A node, and all from which links lead to it."""
        return set(_reach(_reversed(self.leads), [name]))

    def may_precede(self, names: list[str], node: str, *, on_any_lap: bool) -> bool:
        """Whether one of `names` can have run before `node` first does, or before a later visit."""
        steps = self._steps_from_start
        if node not in steps or any(steps.get(name, steps[node]) < steps[node] for name in names):
            return True
        before = set(_reach(_reversed(self.leads), [node])[1:]) | ({node} & self.plan.looping)
        if not on_any_lap:
            before &= set(_reach(self.leads, [START], {node}))
        return not before.isdisjoint(names)

    @cached_property
    def gotos(self) -> Gotos:
        return Gotos(self.plan)

    @cached_property
    def _steps_from_start(self) -> dict[str, int]:
        return _steps(self.leads, START)

    def distances(self) -> dict[str, int]:
        """Steps to END, for the nodes that lead there."""
        return _steps(_reversed(self.leads), END)


def index_links(plan: Plan) -> Topology:
    """Give each link and node its place in the schedulers, and return the graph's topology."""
    incoming: dict[str, list[Link]] = {name: [] for name in plan.nodes}
    leads: dict[str, list[str]] = {name: [] for name in plan.nodes}
    for link in plan.links:
        names = link.source.nodes
        link.triggers = tuple(n for n in names if n != START) if START in names else names
        link.origin = link.triggers[0] if link.triggers else START
        for name in link.triggers or (START,):
            plan.nodes[name].links.append(link)
            leads[name] += link.targets
        for target in link.targets:
            incoming[target].append(link)
    serves = dict(leads)  # A list is copied only if it grows.
    for node in plan.nodes.values():
        routes = 0
        for link in node.links:
            if link.kind != "edge":
                link.call_id, routes = f"route{routes}", routes + 1
        for name in _reads(node):
            if serves[name] is leads[name]:
                serves[name] = leads[name].copy()
            serves[name].append(node.name)
            plan.nodes[name].is_read = True
    forward = serves if plan.mode == "dag" else leads
    order = _reverse_postorder(forward)
    plan.looping = frozenset(name for cycle in _cycles(forward, order) for name in cycle)
    if plan.mode == "dag":
        _count_prerequisites(plan, incoming)
    return Topology(plan, incoming, leads, serves, order)


def _steps(edges: Edges, root: str) -> dict[str, int]:
    """The fewest steps from `root` to each node that it leads to."""
    found = {root: 0}
    for name in _reach(edges, [root]):
        for target in edges[name]:
            found.setdefault(target, found[name] + 1)
    return found


def _reads(node: PlanNode) -> tuple[str, ...]:
    return (*node.input.nodes, *node.options.after) if node.input else node.options.after


def _count_prerequisites(plan: Plan, incoming: Mapping[str, list[Link]]) -> None:
    followers: dict[_Waiter, list[_Waiter]] = {node: [] for node in plan.nodes.values()}
    for link in plan.links:
        if link.kind != "edge":
            link.index = len(followers)
            followers[link] = []
    plan.waiting = [0] * len(followers)
    for waiter in followers:
        needs: dict[_Waiter, None] = {}
        for name in _reads(waiter) if isinstance(waiter, PlanNode) else ():
            needs[plan.nodes[name]] = None
        for link in incoming[waiter.name] if isinstance(waiter, PlanNode) else [waiter]:
            if link.kind == "edge" or link is waiter:
                for name in link.triggers or (START,):
                    needs[plan.nodes[name]] = None
            else:
                needs[link] = None
        plan.waiting[waiter.index] = len(needs)
        for need in needs:
            followers[need].append(waiter)
    for need, waiters in followers.items():
        need.followers = tuple(waiters)


def _reversed(edges: Edges) -> Edges:
    back: dict[str, list[str]] = {name: [] for name in edges}
    for name, targets in edges.items():
        for target in targets:
            back[target].append(name)
    return back


def _reach(edges: Edges, roots: Iterable[str], seen: set[str] | None = None) -> list[str]:
    """The nodes that `roots` lead to, nearest first. Those in `seen` are skipped; it grows."""
    seen = set() if seen is None else seen
    found = [root for root in dict.fromkeys(roots) if root not in seen]
    seen.update(found)
    for name in found:
        for target in edges[name]:
            if target not in seen:
                seen.add(target)
                found.append(target)
    return found


def _reverse_postorder(edges: Edges) -> list[str]:
    done: list[str] = []
    seen: set[str] = set()
    for root in edges:
        stack = [] if root in seen else [(root, iter(edges[root]))]
        seen.add(root)
        while stack:
            for target in stack[-1][1]:
                if target not in seen:
                    seen.add(target)
                    stack.append((target, iter(edges[target])))
                    break
            else:
                done.append(stack.pop()[0])
    return done[::-1]


def _cycles(edges: Edges, order: list[str]) -> list[list[str]]:
    """The strongly connected parts that hold a cycle, by Kosaraju's method."""
    position = {name: index for index, name in enumerate(order)}
    if all(position[name] < position[target] for name in edges for target in edges[name]):
        return []
    back, seen = _reversed(edges), set[str]()
    parts = (_reach(back, [name], seen) for name in order)
    return [part for part in parts if len(part) > 1 or (part and part[0] in edges[part[0]])]


def _one_cycle(edges: Edges, names: Iterable[str]) -> list[str]:
    inside = dict.fromkeys(names)
    try:
        TopologicalSorter({n: [t for t in edges[n] if t in inside] for n in inside}).prepare()
    except CycleError as error:
        return list(error.args[1])[::-1]
    raise AssertionError("no cycle")


def check_topology(topology: Topology, report: Report) -> None:
    plan = topology.plan
    stuck = _check_cycles(topology, report)
    unreached = _check_reach(topology, report)
    _check_dead_ends(topology, report, stuck | unreached)
    if plan.mode == "pregel" and plan.looping:
        _check_self_waiting_joins(topology, report, unreached)
    for node in () if plan.concat_output else plan.nodes.values():
        if len(node.links) > 1 and any(link.arms for link in node.links):
            for link in node.links:
                if link.kind == "edge" and link.targets == (END,) and plan.kind != "Workflow":
                    message = f"{link.source} has a branch, and also always goes to END"
                    hint = "make END one of the branch's targets"
                    hint = topology.gotos.for_edge_to_end(node.name, hint)
                    hint = f"an edge is not a default: remove it, and {hint}"
                    report.add(node.name, link.location, "EDGE_AND_BRANCH", message, hint)


def _check_cycles(topology: Topology, report: Report) -> set[str]:
    plan = topology.plan
    if not plan.looping:
        return set()
    edges: Edges
    if plan.mode == "dag":
        edges, fault = topology.serves, "CYCLE_IN_DAG"
        problem, hint = "DAG mode allows no cycle", "remove a link, or use a Graph in Pregel mode"
    else:
        edges, fault = _endless(topology), "ENDLESS_CYCLE"
        problem = "nothing can stop the cycle"
        hint = "turn one edge into add_branch, with a way out"
    stuck: set[str] = set()
    parts = _cycles(edges, _reverse_postorder(edges))
    avoidable = bool(parts and plan.schema and _can_avoid(topology, chain(*parts)))
    for part in parts:
        cycle = _one_cycle(edges, part)
        closing = [link for link in topology.incoming[cycle[-1]] if cycle[-2] in link.source.nodes]
        location = (closing[0] if closing else plan.nodes[cycle[-1]]).location
        shown = [*map(repr, cycle)]
        shown[6:-2] = [f"{len(shown) - 8} more"] if len(shown) > 10 else shown[6:-2]
        message = f"{problem}: {' -> '.join(shown)}"
        report.add(cycle[0], location, fault, message, hint, warning=avoidable)
        stuck.update(part)
    return stuck


def _can_avoid(topology: Topology, endless: Iterable[str]) -> bool:
    """Whether the routers can keep a run out of the endless cycles."""
    plan = topology.plan
    doomed = {*_unstoppable(topology, plan.nodes, _joins(plan)), *endless}
    certain = _started(plan, [START], lambda link: link.kind == "edge")
    return doomed.isdisjoint(certain)


def _joins(plan: Plan) -> set[Link]:
    return {link for link in plan.links if len(link.triggers) > 1}


def _endless(topology: Topology) -> Edges:
    """The links of what never stops. A join fires on each lap only if all its sources loop too."""
    joins, stalling = _joins(topology.plan), set[Link]()
    while True:
        edges = _unstoppable(topology, topology.plan.looping, stalling)
        parts = _cycles(edges, _reverse_postorder(edges))
        part_of = {name: index for index, part in enumerate(parts) for name in part}
        live = (join for join in joins - stalling if not edges.keys().isdisjoint(join.triggers))
        found = {join for join in live if len(set(map(part_of.get, join.triggers))) > 1}
        if not found:
            return edges
        stalling |= found


def _unstoppable(topology: Topology, among: Iterable[str], ignored: set[Link]) -> Edges:
    """The links among the nodes that, whatever any router says, always lead to one of them."""
    alive = set(among)

    def is_sure(link: Link) -> bool:
        if link in ignored:
            return False
        targets = set(link.arms.values() or link.targets) - link.unused
        if not link.single or (link.source.nodes and not alive.issuperset(link.triggers)):
            return False
        return bool(targets) and alive.issuperset(targets)

    doubtful = list(alive)
    while doubtful:
        name = doubtful.pop()
        node = topology.plan.nodes[name]
        if name in alive and not any(map(is_sure, node.links)):
            alive.remove(name)
            for link in [*topology.incoming[name], *node.links]:
                doubtful += link.triggers or [START]
    return {
        name: [t for link in node.links if is_sure(link) for t in link.targets if t in alive]
        for name, node in topology.plan.nodes.items()
        if name in alive
    }


def _check_reach(topology: Topology, report: Report) -> set[str]:
    """Report only the first node of each part that is cut off."""
    plan, seen = topology.plan, set[str]()
    _reach(topology.leads, [START, *plan.excused], seen)
    unreached = plan.nodes.keys() - seen - {END}
    for name in topology.order:
        if name not in seen and name != END and _reach(topology.leads, [name], seen):
            message = f"nothing leads from START to {name!r}"
            source = "..." if plan.start.links else "START"
            way = "input=" if plan.kind == "Workflow" else f"add_edge({source}, {code(name)})"
            hint = f"give it a source, as with {way}, or remove it"
            hint = topology.gotos.for_unreachable(name, hint)
            location, doubtful = plan.nodes[name].location, topology.gotos.may_lead_anywhere
            report.add(name, location, "UNREACHABLE_NODE", message, hint, warning=doubtful)
    return unreached


def gives_nothing(output: Type) -> bool:
    return output is NEVER or class_of(output) is NoneType


def _check_dead_ends(topology: Topology, report: Report, excused: set[str]) -> None:
    """Report only the last node of each part that leads nowhere."""
    plan, back, seen = topology.plan, _reversed(topology.serves), set[str]()
    sinks = [name for name, node in plan.nodes.items() if gives_nothing(node.output)]
    _reach(back, [END, *sinks, *plan.excused, *excused], seen)
    last = [link.origin for link in plan.links if link.implied and link.origin not in excused]
    for name in reversed(topology.order):
        if name not in seen and name != START:
            topology.dead_parts[name] = _reach(back, [name], seen)
            last.append(name)
    for name in last:
        if plan.schema and not plan.end.input and topology.incoming[END]:
            topology.side_ends.add(name)
        else:
            node = plan.nodes[name]
            report.add(name, node.location, *dead_end(topology, node), warning=plan.paths_may_end)
    if not (topology.incoming[END] or last or plan.excused or excused):
        hint = "call set_output(...)" if plan.kind == "Workflow" else "call add_edge(..., END)"
        can_run = plan.paths_may_end and bool(plan.start.links)
        report.add(None, plan.location, "DEAD_END", "nothing leads to END", hint, warning=can_run)


def dead_end(topology: Topology, node: PlanNode) -> Fault:
    plan = topology.plan
    name, is_workflow = node.name, plan.kind == "Workflow"
    way = "input= or set_output" if is_workflow else f"add_edge({code(name)}, END)"
    message = f"{name!r} gives {node.output}, but nothing leads from it to END"
    hint = f"use its output, as with {way}"
    if topology.incoming[END] and not plan.schema:  # Otherwise the run would still miss END.
        hint += ", or annotate it -> None"
    if plan.paths_may_end:
        message = f"nothing leads from {name!r} to END, so its path ends there"
        hint = f"if that is meant, say so with {way}"
    part = topology.dead_parts.get(name, [name])
    return "DEAD_END", message, topology.gotos.for_dead_end(part, hint)


def _started(plan: Plan, roots: list[str], follows: Callable[[Link], bool]) -> set[str]:
    """The nodes that `roots` lead to, where a join needs all of its sources."""
    running, arrived = list(dict.fromkeys(roots)), Counter[Link]()
    seen = set(running)
    for name in running:
        for link in filter(follows, plan.nodes[name].links):
            arrived[link] += 1
            if arrived[link] >= len(link.triggers):
                running += [target for target in link.targets if target not in seen]
                seen.update(link.targets)
    return seen


def _check_self_waiting_joins(topology: Topology, report: Report, unreached: set[str]) -> None:
    """A Pregel join waits for all, so it may wait for a node that only it can start."""
    plan = topology.plan
    seen = _started(plan, [START, *plan.excused, *unreached], lambda link: True)
    for link in plan.links:
        late = [name for name in link.triggers if name not in seen and name in plan.looping]
        stuck = [name for name in link.targets if name not in seen and name in plan.looping]
        if late and stuck and not seen.isdisjoint(link.source.nodes):
            message = f"the join {link.source} waits for {listing(late)}, which it must start"
            hint = "lead to the node by separate edges, and say what it gets with input="
            report.add(stuck[0], link.location, "JOIN_NEVER_READY", message, hint)
