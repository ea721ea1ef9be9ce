"""Works out which arms the branches must have chosen for each node to run.

That narrows the types behind a switch, and finds the joins whose arms exclude each other.
"""

from collections.abc import Callable, Iterable
from functools import reduce

from ...plan.model import InputBinding, Link, Plan, PlanNode
from ...plan.sources import STATE, Derived, Fields, FirstOf, Items, Pick, Ref, Source, show_name
from ...types import ANY, NEVER, Type, class_of, members, overlaps, parse, split, union
from .hints import class_code, code
from .report import Report
from .topology import Topology

Choices = dict[Link, frozenset[str]]  # the branch chose one of these; nothing is known of others
Known = Choices | None  # None: not reached, so far as has been worked out

_ROUNDS = 8
_REMEMBERED = 64  # Only so many branches count for each node, which keeps the work linear.


class Routes:
    """The choices that are known to have been made when each node runs."""

    def __init__(self, topology: Topology) -> None:
        self.plan = topology.plan
        self.repeating = topology.in_or_after_loops()
        self.known: dict[str, Known] = {}
        self.clashes: dict[str, tuple[Link, Source, str, bool]] = {}
        for _ in range(_ROUNDS):
            before = dict(self.known)
            self.clashes.clear()
            for name in topology.order:
                self.known[name] = self._of_node(self.plan.nodes[name])
            if not self.plan.looping or self.known == before:
                return
        self.known.clear()
        self.clashes.clear()

    def choices(self, name: str) -> Choices:
        return self.known.get(name) or {}

    def between(self, node: PlanNode, one: InputBinding, other: InputBinding) -> list[Link]:
        """The branches whose choice for one of these two ways into `node` rules out the other."""
        first, second = self._of_binding(node, one) or {}, self._of_binding(node, other) or {}
        return [link for link in first if link in second and first[link].isdisjoint(second[link])]

    def _of_binding(self, node: PlanNode, binding: InputBinding) -> Known:
        link = binding.link
        assert link
        self._place = node.name, binding.written, link.location
        way = self._of_source(binding.source)
        if way is not None and link.kind != "edge" and link.single:
            way = dict([*way.items(), (link, frozenset([node.name]))][-_REMEMBERED:])
        return way

    def _of_node(self, node: PlanNode) -> Known:
        ways: list[Known] = [] if node.bindings else [{}]
        ways += (self._of_binding(node, binding) for binding in node.bindings)
        known = _either(ways)
        if node.input_binding and self.plan.mode == "dag":
            self._place = node.name, node.input_binding.written, node.location
            known = self._both([known, self._of_source(node.input_binding.source)])
        return known

    def _of_source(self, source: Source) -> Known:
        if isinstance(source, Ref):
            known = self.known.get(source.name)
            if known and source.name in self.plan.looping:  # its own branches now choose anew
                return {link: ts for link, ts in known.items() if source.name not in link.triggers}
            return known
        if isinstance(source, Derived):
            return self._of_source(source.base)
        if not isinstance(source, Fields | Items | FirstOf) or not source.nodes:
            return {}
        items = list(source.items.values() if isinstance(source, Fields) else source.items)
        if self.plan.mode == "pregel":
            return self._both(map(self._of_source, items))
        some = _either([self._of_source(item) for item in items if item.nodes])
        if not isinstance(source, Fields):
            return some
        required = (item for key, item in source.items.items() if key in source.required)
        return self._both([some, *map(self._of_source, required)])

    def _both(self, parts: Iterable[Known]) -> Known:
        merged: Choices = {}
        for part in parts:
            if part is None:
                return None
            for link, targets in part.items():
                merged[link] = merged.get(link, targets) & targets
        for link in [link for link, targets in merged.items() if not targets]:
            del merged[link]
            if self.repeating.isdisjoint(link.triggers):  # or a join could collect both arms
                name, source, location = self._place
                self.clashes[name] = link, source, location, isinstance(source, Fields | Items)
        return merged

    def check(self, report: Report) -> None:
        for name, (link, source, location, is_join) in self.clashes.items():
            message = (
                f"{show_name(name)} needs {source}, which takes arms of the branch after "
                f"{link.source} that exclude each other"
            )
            hint = "use an edge from each arm, first_of(...) in DAG mode, or optional fields"
            fault = "JOIN_NEVER_READY" if is_join else "MISSING_INPUT"
            report.add(name, location, fault, message, hint)


def _either(ways: list[Known]) -> Known:
    reached = [way for way in ways if way is not None]
    return reduce(_common, reached) if reached else None


def _common(one: Choices, other: Choices) -> Choices:
    both = {link: targets | other[link] for link, targets in one.items() if link in other}
    return {link: ts for link, ts in both.items() if len(ts) < len(set(link.arms.values()))}


class Switches:
    """How each switch divides the type of its source among its arms."""

    def __init__(self, plan: Plan, type_of: Callable[[Source], Type]) -> None:
        self.plan = plan
        self.type_of = type_of

    def narrowed(self, choices: dict[Link, frozenset[str]]) -> dict[str, Type]:
        """The types, by the text of their sources, once these choices have been made."""
        narrowed = {}
        for link, targets in choices.items():
            if link.kind == "switch":
                arms, _ = self._split(link)
                for source in self._switched(link):
                    narrowed[str(source)] = union(t for target, t in arms if target in targets)
        return narrowed

    def _switched(self, link: Link) -> list[Source]:
        """What a switch tells the type of: its source, and the plain field that it went into."""
        schema = self.plan.schema
        into = self.plan.nodes[link.triggers[0]].options.into if schema and link.triggers else None
        if schema and into in schema.fields and not schema.fields[into].reducer:
            return [link.source, Pick(STATE, into)]
        return [link.source]

    def _split(self, link: Link) -> tuple[list[tuple[str, Type]], Type]:
        """What each arm of a switch gets, and what none does."""
        rest, arms = self.type_of(link.source), []
        for cls, target in link.arms.items():
            taken, rest = split(rest, cls)
            arms.append((target, taken))
        return arms, rest

    def check(self, link: Link, name: str, report: Report) -> None:
        arms, rest = self._split(link)
        actual = union([*(taken for _, taken in arms), rest])
        for cls, (target, taken) in zip(link.arms, arms, strict=True):
            if taken is NEVER and cls is not object:
                message = f"{link.source} gives {actual}, so its {cls.__name__} arm is never taken"
                hint = f"remove the arm to {show_name(target)}, or list it before a wider class"
                report.add(name, link.location, "UNUSED_ROUTE", message, hint)
        link.unused = frozenset(link.targets) - {t for t, taken in arms if taken is not NEVER}
        link.ints_are_floats = _ints_are_floats(dict(zip(link.arms, arms, strict=True)))
        if left := [member for member in members(rest) if member is not ANY]:
            message = f"{link.source} may give {union(left)}, and its switch has no arm for that"
            hint = f"add one: add_switch({code(link.source)}, {{..., {class_code(left[0])}: ...}})"
            report.add(name, link.location, "BRANCH_NOT_COVERED", message, hint)


def _ints_are_floats(arms: dict[type, tuple[str, Type]]) -> bool:
    """Whether `isinstance` would send an int to an arm whose type, as narrowed, has no int."""
    if float not in arms or arms[float][1] is NEVER:
        return False
    taken = next((taken for cls, (_, taken) in arms.items() if isinstance(0, cls)), NEVER)
    return not any(class_of(t) is not bool and overlaps(t, parse(int)) for t in members(taken))
