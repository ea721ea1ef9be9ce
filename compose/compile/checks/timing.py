"""Faults of timing, found by dry runs of the real scheduler.

The first run takes, at every branch, the arm nearest to END. Each branch that a run meets for
the first time then gets one more run for each of its other arms, taken once.
"""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial, reduce
from operator import or_

from ...errors import listing
from ...plan.dag import Dag
from ...plan.model import InputBinding, Link, Plan, PlanNode
from ...plan.pregel import Pregel
from ...plan.scheduler import Gather, Job, PauseAfter, RouteJob
from ...plan.schema import Schema
from ...plan.sources import END, START, show_name
from ...types import OBJECT, Field, class_of, fields, fits, is_keyed, members
from .changes import CONFLICT, claims, sets
from .hints import code, reducer_hint
from .report import Fault, Report
from .topology import dead_end
from .wiring import Wiring, merge_fields

MAX_JOBS = 100_000  # over all dry runs; what they have not met by then is checked at run time
_MAX_VISITS = 4

Choices = dict[tuple[Link, int], str]


@dataclass(frozen=True, slots=True)
class _Token:
    """Stands for an output: the nodes that it came through, as bits, and how often it looped."""

    lineage: int = 0
    laps: int = 0


@dataclass(slots=True)
class _DryRun:
    choices: Choices
    sure: bool  # nothing that it leaves out could have run
    idle: bool = False  # whatever may pick no arm picks none
    fails: bool = False
    last: dict[str, tuple[Job, _Token]] = field(default_factory=dict)
    uneven: list[tuple[Job, Job]] = field(default_factory=list)
    ends: list[Job] = field(default_factory=list)
    fired: set[Link | None] = field(default_factory=set)


class Timing:
    """The dry runs of one plan. `check` makes them, and reports what they met."""

    def __init__(self, wiring: Wiring, report: Report) -> None:
        self.plan = wiring.plan
        self.if_alone = wiring.if_alone
        self.topology = wiring.topology
        self.report = report
        self.merged: set[InputBinding] = set()
        self.varied: set[Link] = set()
        self.pending: deque[Choices] = deque([{}])
        self.uneven: dict[str, tuple[Job, Job, bool]] = {}
        self.stranded: dict[str, bool] = {}  # last nodes of runs that miss END, and if surely
        self.failures: dict[tuple[str, str, str, str, str], None] = {}
        self.may_pass = False  # some run met none of the failures
        self.jobs = 0

    def check(self) -> None:
        if _has_timing(self.plan) or self.topology.side_ends:
            self.distances = self.topology.distances()
            while self.pending and (not self.jobs or self.jobs < MAX_JOBS):
                self.run(_DryRun(self.pending.popleft(), sure=not self.plan.excused))
        self.report_failures()
        for first, second, is_error in self.uneven.values():
            self.report_uneven(first, second, is_error)
        for name, is_error in self.stranded.items():
            node = self.plan.nodes[name]
            fault = dead_end(self.topology, node)
            self.report.add(name, node.location, *fault, warning=not is_error)
        for binding, faults in self.if_alone.items():
            if binding not in self.merged:
                self.report.found.update(dict.fromkeys(faults))

    def report_failures(self) -> None:
        """In a `StateGraph`, a failure that some route avoids is a warning. The run checks it."""
        if self.plan.schema and self.failures and not self.may_pass:
            self.run(_DryRun({}, sure=False, idle=True))
        for failure in self.failures:
            self.report.add(*failure, warning=self.may_pass and bool(self.plan.schema))

    def fail(self, run: _DryRun, node: str, location: str, fault: Fault) -> None:
        run.fails = True
        self.failures[node, location, *fault] = None

    def run(self, run: _DryRun) -> None:
        plan = self.plan
        scheduler = Dag(plan) if plan.mode == "dag" else Pregel(plan, max_steps=-1)
        ready = deque(scheduler.start(_Token()))
        while ready:
            job = ready.popleft()
            assert not isinstance(job, Gather)
            if plan.schema and isinstance(scheduler, Pregel) and scheduler.jobs[:1] == [job]:
                self.check_writers(run, plan.schema, scheduler.jobs)
            self.jobs += 1
            if isinstance(job, RouteJob):
                run.fired.add(job.link)
                ready += scheduler.routed(job, self.choose(run, job))
            elif isinstance(job, PauseAfter):
                ready += scheduler.released(job)
            elif job.visit > _MAX_VISITS:
                run.sure = False
                break
            else:
                token = self.visit(run, job)
                ready += scheduler.finished(job, token) if job.node.name != END else ()
        else:
            for name in () if run.ends or run.idle else self.topology.side_ends & run.last.keys():
                self.stranded[name] = run.sure or self.stranded.get(name, False)
        self.conclude(run, scheduler.held if isinstance(scheduler, Pregel) else {})
        self.may_pass |= not run.fails

    def check_writers(self, run: _DryRun, schema: Schema, step: list[Job]) -> None:
        nodes = [job.node for job in step if len(step) > 1]
        clashing = set()
        for first, node, key in _clashes(nodes, partial(sets, schema=schema)):
            message = f"{first.name!r} and {node.name!r} both set {key!r} in one step"
            hint = reducer_hint(schema.fields[key].type)
            self.fail(run, node.name, node.location, (CONFLICT, message, hint))
            clashing.add(node)
        for first, node, key in _clashes(nodes, partial(claims, schema=schema)):
            if node not in clashing:
                clashing.add(node)
                message = (
                    f"{first.name!r} and {node.name!r} run in one step, and may both set {key!r}, "
                    f"as -> {schema.type} allows any field"
                )
                hint = 'list the fields that each changes, with writes=["field"]'
                self.report.add(node.name, node.location, CONFLICT, message, hint, warning=True)

    def choose(self, run: _DryRun, route_job: RouteJob) -> list[str]:
        link = route_job.link
        if run.idle and not link.single:
            return []
        arms = [target for target in dict.fromkeys(link.arms.values()) if target not in link.unused]
        arms.sort(key=lambda target: self.distances.get(target, len(self.plan.nodes)))
        run.sure = run.sure and (link.single or (link.kind == "goto" and not arms))
        key = (link, route_job.visit)
        if link not in self.varied:
            self.varied.add(link)
            self.pending += ({**run.choices, key: arm} for arm in arms[1:])
        chosen = [run.choices[key]] if key in run.choices else arms[:1]
        return [target for target in chosen if target in link.bindings]

    def visit(self, run: _DryRun, job: Job) -> _Token:
        node = job.node
        tokens = [o[name] for b, o in job.arrivals for name in b.written.nodes if name in o]
        lineage, bit = reduce(or_, (token.lineage for token in tokens), 0), 1 << node.index
        laps = max((token.laps for token in tokens), default=0) + bool(lineage & bit)
        token = _Token(bit if lineage & bit else lineage | bit, laps)
        run.fired.update(binding.link for binding, _ in job.arrivals)
        takes_many = node.name == END and (node.input or self.plan.concat_output)
        if node.name in run.last and not takes_many:
            first, first_token = run.last[node.name]
            if first_token.laps == laps and _links(first) != _links(job):
                run.uneven.append((first, job))
        run.last[node.name] = job, token
        if node.name == END and not (takes_many and run.ends):
            run.ends.append(job)
        bindings = [binding for binding, _ in job.arrivals if binding.carries]
        if len(bindings) > 1 and not takes_many:
            self.check_merge(run, node, sorted(bindings, key=_line))
        elif bindings and run.sure:
            self.report.found.update(dict.fromkeys(self.if_alone.get(bindings[0], ())))
        lacking = node.input_binding and node.input_binding.source.lacks(job.outputs)
        if lacking and run.sure:
            message = f"{node.name!r} reads {lacking!r} by input=, but can start before it"
            hint = f"lead to it through {lacking!r}, or give that field a default"
            self.report.add(node.name, node.location, "MISSING_INPUT", message, hint)
        return token

    def check_merge(self, run: _DryRun, node: PlanNode, bindings: list[InputBinding]) -> None:
        self.merged.update(bindings)
        name, location = node.name, _line(bindings[-1])[1]
        offered: dict[str, tuple[InputBinding, Field]] = {}
        clash = "" if all(map(_may_be_mapping, bindings)) else "only mappings merge"
        for binding in bindings:
            for key, actual in (fields(binding.type) or {}).items():
                if key in offered and actual.required and offered[key][1].required:
                    clash = clash or f"two of them give {key!r}"
                offered[key] = binding, actual
        if clash:
            sources = " and ".join(str(binding.written) for binding in bindings)
            message = f"{sources} reach {show_name(name)} together, and {clash}"
            self.report.add(name, location, "FAN_IN_CONFLICT", message, _join_hint(bindings, name))
            return
        keys_known = all(fields(binding.type) is not None for binding in bindings)
        for key, wanted in (merge_fields(node.input_spec) or {}).items():
            consumer = f"field {key!r} of {show_name(name)}"
            if key in offered and not fits((actual := offered[key][1]).type, wanted.type):
                source, (_, place) = offered[key][0].written, _line(offered[key][0])
                message = f"{source} gives {actual.type}, but {consumer} takes {wanted.type}"
                self.report.add(name, place, "TYPE_MISMATCH", message, "change one of them")
            elif key not in offered and wanted.required and run.sure and keys_known:
                hint = "add it to one of the mappings that merge there"
                self.report.add(name, location, "MISSING_INPUT", f"nothing gives {consumer}", hint)

    def conclude(self, run: _DryRun, half_filled: dict[Link, dict[str, object]]) -> None:
        twice = len(run.ends) > 1
        explained = False
        for first, second in run.uneven:
            name = first.node.name
            is_error = twice and name in self.distances
            explained |= is_error
            if name not in self.uneven or is_error:
                self.uneven[name] = first, second, is_error
        if twice and not explained:
            binding = run.ends[1].arrivals[0][0]
            message = f"END can get a second value, from {binding.written}"
            hint = "END takes one value in a run: reach it from a loop by a branch, not an edge"
            self.report.add(END, _line(binding)[1], "FAN_IN_CONFLICT", message, hint)
        for link, arrived in half_filled.items():
            if run.sure and not run.ends and link in run.fired and link.targets:
                late = listing(name for name in link.triggers if name not in arrived)
                message = f"on a second lap, the join {link.source} waits in vain for {late}"
                hint = "lead to the node by an edge, and read the other sources with input="
                self.fail(run, link.targets[0], link.location, ("JOIN_NEVER_READY", message, hint))

    def report_uneven(self, first: Job, second: Job, is_error: bool) -> None:
        name = first.node.name
        bindings = [binding for job in (first, second) for binding, _ in job.arrivals]
        sources = " and ".join(str(binding.written) for binding in bindings)
        message = f"{sources} reach {show_name(name)} in different steps, so it would run twice"
        hint = _join_hint(bindings, name)
        # DAG mode makes the values arrive together, which helps only if they can merge.
        if not self.plan.schema and (first.node.input or all(is_keyed(b.type) for b in bindings)):
            hint += ', or use DAG mode: trigger="all_predecessor"'
        location = _line(bindings[-1])[1]
        self.report.add(name, location, "UNEVEN_JOIN", message, hint, warning=not is_error)


def _has_timing(plan: Plan) -> bool:
    """Whether anything runs side by side, or reads what may not be there."""
    if plan.mode == "dag":
        merges = (len(node.bindings) > 1 and len(node.inputs) > 1 for node in plan.nodes.values())
        return not plan.looping and any(merges)
    for node in plan.nodes.values():
        if len(node.links) > 1 and sum(bool(link.targets) for link in node.links) > 1:
            return True
        if node.input and node.input.nodes not in ((), (START,)):
            return True
    return any(len(link.triggers) > 1 for link in plan.links)


def _clashes(
    nodes: list[PlanNode], keys_of: Callable[[PlanNode], set[str]]
) -> Iterator[tuple[PlanNode, PlanNode, str]]:
    """Each node that has a key of an earlier one, after that one and before the key."""
    firsts: dict[str, PlanNode] = {}
    for node in nodes:
        for key in sorted(keys_of(node)):
            if firsts.setdefault(key, node) is not node:
                yield firsts[key], node, key


def _links(job: Job) -> set[Link | None]:
    return {binding.link for binding, _ in job.arrivals}


def _line(binding: InputBinding) -> tuple[int, str]:
    assert binding.link
    return binding.link.position, binding.link.location


def _may_be_mapping(binding: InputBinding) -> bool:
    return any(is_keyed(t) or class_of(t) is None or t is OBJECT for t in members(binding.type))


def _join_hint(bindings: list[InputBinding], target: str) -> str:
    sources = ", ".join(dict.fromkeys(code(binding.written) for binding in bindings))
    join = f"add_edge([{sources}], {code(target)})"
    gives = ", which gives a list" if any(binding.carries for binding in bindings) else ""
    return f"in place of these edges, wait for all with one join{gives}: {join}"
