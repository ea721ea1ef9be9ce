"""Pregel mode over one shared state, for `StateGraph`.

The state takes the place of a `Graph`'s input. Every node reads it as its `input=`, so edges only
decide when nodes run. At the end of a step, their outputs are folded into the state as changes.
"""

from collections.abc import Callable, Collection, Mapping
from operator import is_
from typing import Any, Protocol

from ..control import Command, Overwrite, Send
from ..errors import RunError
from ..types import Contents
from .class_schema import ClassSchema
from .model import InputBinding, Link, Plan, PlanNode
from .pending import Update, Visit, in_order
from .pregel import Pregel
from .scheduler import Arrival, Gather, Job, Ready, RouteJob, Work
from .schema import Change, Changes, Schema, Values, Writer, change_of
from .sources import END, START, STATE

_NO_ARRIVALS: list[Arrival] = []


class StateHolder(Protocol):
    """What the scheduler needs of `runtime.state.State`, which nodes and checkpoints also read."""

    value: Any
    schema: Schema | None
    baseline: Values  # the fields of `value`, kept to detect an assignment to it
    is_checkpointed: bool  # if so, `folded` is called after each round of changes
    folds: int  # how many rounds of changes `value` already has in it
    pending: dict[Visit, list[Update]] | None  # the changes from work inside the nodes

    def folded(self, folds: int, values: Values) -> None: ...


class StateScheduler(Pregel):
    """A `Pregel` that applies each step's outputs to the state, and runs `Send`s."""

    __slots__ = (
        "early", "folds", "gives_state", "history", "holder", "on_step", "outer", "reached",
        "schema", "sends", "shared", "values",
    )  # fmt: skip

    def __init__(
        self,
        plan: Plan,
        schema: Schema,
        node: PlanNode,
        holder: StateHolder,
        max_steps: int | None,
        on_step: Callable[[int, list[tuple[Job, Writer]]], None] | None,
        outer: Any = None,
    ) -> None:
        super().__init__(plan, max_steps)
        self.schema = holder.schema = schema
        self.holder = holder
        self.on_step = on_step  # set if the run has listeners or a recorder
        self.shared = node.parent_schema  # the parent's state, if it wants changes and not a value
        self.outer = outer  # that state as an instance, if it is one
        self.gives_state = bool(plan.end.input or self.shared)
        self.history: list[Change] = []
        self.folds = 1  # the input, and each step
        self.sends: list[Job] = []
        self.early: tuple[Link, ...] = ()  # edges by which END already has a stream of this step
        self.reached = False

    def start(self, value: Any) -> Ready:
        schema, earlier = self.schema, self.holder.value
        value = {self.plan.into: value} if self.plan.into else value
        if not schema.is_whole(value) and not isinstance(value, (dict, Mapping)):
            problem = f"the input is {type(value).__name__} {value!r:.40}, but must be"
            raise RunError("TYPE_MISMATCH", f"{problem} a {schema.type} or a mapping of its fields")
        if not isinstance(schema, ClassSchema):
            changes: list[Change] = list(value.items())
            if self.shared:
                changes = [(key, Overwrite(field)) for key, field in changes]
            schema.check(changes, "the input", None)
            self.values = schema.empty_values() | (earlier or {})
            self.apply([] if self.holder.folds else [("the input", changes)])
        elif self.holder.folds:
            self.set_instance(schema, schema.constructor.contents(earlier), is_new=False)
        else:
            self.set_instance(schema, schema.started(value, earlier, self.shared), self.outer)
        return super().start(self.holder.value)

    def apply(self, writers: list[Writer]) -> None:
        holder, schema = self.holder, self.schema
        if not schema.is_dict:
            assert isinstance(schema, ClassSchema)
            old = schema.constructor.contents(holder.value)._replace(fields=self.values)
            return self.set_instance(schema, schema.applied(old, writers))
        self.values = holder.baseline = values = schema.fold(self.values, writers)
        self.latest[START] = holder.value = values.copy()
        if holder.is_checkpointed and writers:
            holder.folded(max(self.folds, holder.folds), values)
        return None

    def set_instance(
        self, schema: ClassSchema, contents: Contents, outer: Any = None, *, is_new: bool = True
    ) -> None:
        """Give the nodes a new instance. What they assign to it leaves `values` as they are."""
        holder = self.holder
        self.values = holder.baseline = contents.fields
        self.latest[START] = holder.value = schema.constructor.instance(contents)
        if outer is not None:
            schema.share_hidden(outer, holder.value)
        if holder.is_checkpointed and is_new:
            holder.folded(max(self.folds, holder.folds), self.values)

    def streaming(self, job: Job, stream: Any) -> Ready:
        """Pass the chunks to END at once, and gather the whole stream for the state."""
        ready: list[Work] = [Gather(job, stream)]
        outputs = {job.node.name: stream}
        # Beside other nodes, its chunks would reach a concatenated output in the order of starting.
        waits = self.shared or (self.plan.concat_output and len(self.jobs) > 1)
        for binding in () if waits else self.plan.end.inputs:
            link = binding.link
            if link and link.kind == "edge" and binding.source.nodes == (job.node.name,):
                self.early += (link,)
                visit = self.visits[END] = self.visits.get(END, 0) + 1
                ready.append(Job(self.plan.end, [(binding, outputs)], outputs, visit))
        return ready

    def settle(self) -> None:
        self.folds += 1
        if len(self.jobs) == 1 and not (self.on_step or self.shared or self.holder.pending):
            job = self.jobs[0]  # Only a recorded run replays, and that has `on_step`.
            self.apply([(job.node.label, job.node.changes_in(self.schema, job.output))])
            return
        authors, writers = [], []
        for job in self.jobs:
            changes = job.node.changes_in(self.schema, job.output)
            inner = self.made_inside(job) if self.holder.pending else None
            if self.shared:
                self.history += [*inner[1], *changes] if inner else changes
            # In a resumed run the state is ahead of the steps, until they catch up with it.
            if job.replayed and self.folds <= self.holder.folds:
                continue
            if inner:
                authors.append(job)
                writers.append(inner)
            authors.append(job)
            writers.append((job.node.label, changes))
        if writers:
            self.apply(writers)
        if self.on_step:
            self.on_step(self.folds, list(zip(authors, writers, strict=True)))

    def made_inside(self, job: Job) -> Writer | None:
        """Take the changes that work inside a node has made. They come before the node's own."""
        assert self.holder.pending
        updates = in_order(self.holder.pending.pop((job.node.name, job.visit), []))
        changes = [change for update in updates for change in update.changes.items()]
        who = " and ".join(dict.fromkeys(update.who for update in updates))
        who += f" in {job.node.label}"
        if job.node.options.writes is not None:
            self.schema.check(changes, who, job.node.options.writes)
        return (who, changes) if changes else None

    def fire(self, link: Link, outputs: dict[str, Any]) -> None:
        if link.kind == "branch":
            # A router sees only the state, so it runs once however often its node ran in the step.
            if not (self.route_jobs and any(each.link is link for each in self.route_jobs)):
                self.add_route_job(link, outputs)
        elif link.kind == "edge":
            target = link.targets[0]
            if link in self.early:
                return
            if target not in self.inbox:
                self.inbox[target] = [(link.bindings[target], outputs)]
            elif not _repeats(self.inbox[target], link):
                self.inbox[target].append((link.bindings[target], outputs))
        elif link.kind == "switch":
            self.add_route_job(link, outputs)
        elif name := self.named_target(link, outputs[link.origin]):
            self.inbox.setdefault(name, []).append((link.bindings[name], outputs))
        elif type(outputs[link.origin]) is Command:
            self.add_route_job(link, outputs)

    def named_target(self, link: Link, output: Any) -> str | None:
        """A choice that is reported or recorded needs its `RouteJob`."""
        if link.kind != "goto" or type(output) is not Command or self.on_step:
            return None
        name = output.goto
        return name if type(name) is str and name in link.bindings else None

    def follow(self, route_job: RouteJob) -> None:
        for target in route_job.targets:
            if type(target) is Send:
                node = self.plan.nodes[str(target.node)]
                job = Job(node, _NO_ARRIVALS, {**self.latest, START: self.sent(target.value)}, 0)
                job.input_binding = node.send_binding
                self.sends.append(job)
            elif target in route_job.link.bindings:
                arrival = (route_job.link.bindings[target], route_job.outputs)
                self.inbox.setdefault(target, []).append(arrival)
            else:  # a `goto` that no annotation declared
                self.inbox.setdefault(target, [])

    def sent(self, value: Any) -> Any:
        """Swap a router's view of the state for the state, so that each node gets its own view."""
        state, baseline = self.holder.value, self.holder.baseline
        if type(value) is not type(state):
            return value
        fields = self.schema.values_of(value)
        same = list(fields) == list(baseline) and all(map(is_, fields.values(), baseline.values()))
        return state if same else value

    def collect(self) -> list[Job]:
        """Return the next step with its `Send`s, or END with the state if nothing is left."""
        self.early = ()
        if END in self.inbox:
            self.reached = True
            if self.gives_state or not self.inbox[END]:
                del self.inbox[END]
        jobs = Pregel.collect(self)
        if self.sends:
            for job in self.sends:
                job.visit = self.visits[job.node.name] = self.visits.get(job.node.name, 0) + 1
            before_end = sum(job.node.name != END for job in jobs)
            jobs[before_end:before_end], self.sends = self.sends, []
        if not jobs and self.gives_state and (self.reached or not self.held):
            job = Job(self.plan.end, [], {START: self.result()}, 1)
            job.input_binding = InputBinding(STATE, STATE, self.schema.type)
            return [job]
        return jobs

    def result(self) -> Any:
        """Return the final state, or the changes if a parent graph shares the state."""
        if not self.shared:
            return self.latest[START]
        shared = self.shared.fields
        valid: Collection[str] = ()
        if isinstance(self.schema, ClassSchema):
            valid = self.schema.shared_rules(self.shared)
            if self.outer is not None:
                self.schema.share_hidden(self.holder.value, self.outer)
        changes = [change for change in self.history if change[0] in shared]
        replaced = {key: self.values[key] for key, _ in changes if not shared[key].reducer}
        # A value that was validated here is valid for the parent only by the same validators.
        handed = [change_of(key, value, key in valid) for key, value in replaced.items()]
        handed += [c if c[0] in valid else (c[0], c[1]) for c in changes if c[0] not in replaced]
        return Changes.of(handed)


def _repeats(earlier: list[Arrival], link: Link) -> bool:
    """Whether an edge that carries no value has just fired for another `Send` of its node."""
    return bool(earlier) and earlier[-1][0].link is link and not earlier[-1][0].carries
