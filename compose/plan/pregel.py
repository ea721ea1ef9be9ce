"""Pregel mode. A step runs its nodes and then their routers, which decide the next step.

Deliveries are made at the end of a step, in the order the nodes were added, so nothing depends
on which of them finished first.
"""

from typing import Any

from ..errors import RunError, listing
from .model import DEFAULT_MAX_STEPS, Link, Plan
from .scheduler import Arrival, Job, PauseAfter, Ready, RouteJob, Scheduler, Targets
from .sources import END, START, Outputs, show_name


class Pregel(Scheduler):
    """Runs a graph in steps. A step starts only when all work of the one before has reported."""

    __slots__ = (
        "fired", "held", "inbox", "jobs", "latest", "limit", "open", "plan", "route_jobs", "step",
        "unrouted", "visits",
    )  # fmt: skip

    def __init__(self, plan: Plan, max_steps: int | None = None) -> None:
        self.plan = plan
        # Without a cycle no route is longer than the graph, unless an undeclared `goto` makes one.
        default = DEFAULT_MAX_STEPS + (0 if plan.looping else len(plan.nodes))
        self.limit = max_steps or plan.max_steps or default
        self.step = 0
        self.open = 0  # how many jobs of this step have not reported
        self.jobs: list[Job] = []
        self.route_jobs: list[RouteJob] = []
        self.inbox: dict[str, list[Arrival]] = {}
        self.latest: dict[str, Any] = {}  # only what an `input` or a join may read
        self.held: dict[Link, dict[str, Any]] = {}  # the joins that are half filled
        self.visits: dict[str, int] = {}
        self.fired: dict[Link, int] = {}
        self.unrouted: Link | None = None  # the last router that picked nothing

    def start(self, value: Any) -> Ready:
        self.latest[START] = value
        for link in self.plan.start.links:
            self.fire(link, {START: value})
        self.open = len(self.route_jobs)
        return self.route_jobs or self.advance()

    def finished(self, job: Job, output: Any) -> Ready:
        job.output = output
        if len(self.jobs) == 1 and (link := job.node.only_link):
            self.settle()
            outputs = {link.origin: output}
            if link.router:  # The step stays open for it.
                self.add_route_job(link, outputs)
                return self.route_jobs
            if link.kind == "edge":
                return self.step_to(link, link.targets[0], outputs)
            if target := self.named_target(link, output):
                return self.step_to(link, target, outputs)
            return self.deliver()
        self.open -= 1
        if self.open:
            return ()
        self.settle()
        if not self.plan.pauses_after:
            return self.deliver()
        pauses = [PauseAfter(job) for job in self.jobs if job.node.options.interrupt_after]
        self.open = len(pauses)
        return pauses or self.deliver()

    def settle(self) -> None:
        """Called when a step has all its outputs, before any is delivered."""

    def named_target(self, link: Link, output: Any) -> str | None:
        """The target that a `Command` names, if that needs no `RouteJob`."""
        return None

    def released(self, pause: PauseAfter) -> Ready:
        self.open -= 1
        return () if self.open else self.deliver()

    def routed(self, route_job: RouteJob, targets: Targets) -> Ready:
        if len(self.route_jobs) == 1 and len(targets) == 1 and not self.inbox:
            (target,) = targets
            if type(target) is str and target in route_job.link.bindings:
                self.route_jobs = []
                return self.step_to(route_job.link, target, route_job.outputs)
        route_job.targets = targets
        self.open -= 1
        if self.open:
            return ()
        route_jobs, self.route_jobs = self.route_jobs, []
        for route_job in route_jobs:
            self.follow(route_job)
        return self.advance()

    def deliver(self) -> Ready:
        """Send the step's outputs along their links. Return the routers, or else the next step."""
        filling: dict[Link, None] | None = None
        for job in self.jobs:
            node = job.node
            if node.is_read:
                self.latest[node.name] = job.output
            for link in node.links:
                if len(link.source.nodes) == 1:
                    self.fire(link, {node.name: job.output})
                else:
                    self.held.setdefault(link, {})[node.name] = job.output
                    filling = filling or {}
                    filling[link] = None
        # Joins fire last, so that they see this step's deliveries and not older ones.
        for link in filling or ():
            if len(self.held[link]) == len(link.triggers):
                self.fire(link, {START: self.latest[START], **self.held.pop(link)})
        self.open = len(self.route_jobs)
        return self.route_jobs or self.advance()

    def fire(self, link: Link, outputs: dict[str, Any]) -> None:
        """Deliver along an edge, or queue the `RouteJob` of any other link."""
        if link.kind == "edge":
            target = link.targets[0]
            self.inbox.setdefault(target, []).append((link.bindings[target], outputs))
        else:
            self.add_route_job(link, outputs)

    def add_route_job(self, link: Link, outputs: dict[str, Any]) -> None:
        if link.reads:
            outputs[START] = self.latest[START]
        visit = self.fired[link] = self.fired.get(link, 0) + 1
        self.route_jobs.append(RouteJob(link, outputs, visit))

    def follow(self, route_job: RouteJob) -> None:
        for target in route_job.targets:
            arrival = (route_job.link.bindings[target], route_job.outputs)
            self.inbox.setdefault(target, []).append(arrival)
        if not route_job.targets:
            self.unrouted = route_job.link

    def collect(self) -> list[Job]:
        """Empty the inbox, and return the jobs of the next step."""
        inbox, self.inbox = self.inbox, {}
        jobs = []
        for name, arrivals in inbox.items():
            jobs.append(self.next_job(name, arrivals))
        if len(jobs) > 1:
            jobs.sort(key=_position)
        return jobs

    def next_job(self, name: str, arrivals: list[Arrival]) -> Job:
        """Count a visit to a node, and return its job."""
        node, read = self.plan.nodes[name], self.latest
        visit = self.visits[name] = self.visits.get(name, 0) + 1
        if not node.reads_state and node.input:
            # A streaming job reports before it takes its input, and `latest` may change in
            # between. So a job gets its own copy of the entries that it reads.
            read = {n: self.latest[n] for n in node.input.nodes if n in self.latest}
        return Job(node, arrivals, read, visit)

    def decided(self) -> list[Job]:
        """Return the jobs of the next step that no choice of this step's routers can change.

        With a concatenated output, END is always among them, as a router can only append to it.
        """
        open_to = {target for route_job in self.route_jobs for target in route_job.link.bindings}
        if self.plan.concat_output:
            open_to.discard(END)
        jobs = []
        for name, arrivals in self.inbox.items():
            if name not in open_to:
                visit = self.visits.get(name, 0) + 1
                jobs.append(Job(self.plan.nodes[name], [*arrivals], {**self.latest}, visit))
        return jobs

    def advance(self) -> Ready:
        jobs = self.collect()
        self.jobs = running = jobs[:-1] if jobs and jobs[-1].node.name == END else jobs
        self.open = len(running)
        if running:
            self.count_step()
        return jobs

    def step_to(self, link: Link, name: str, outputs: Outputs) -> Ready:
        """Advance by a step's only delivery, which need not wait in the inbox for others."""
        if name == END:
            self.inbox[name] = [(link.bindings[name], outputs)]
            return self.advance()
        self.jobs = [self.next_job(name, [(link.bindings[name], outputs)])]
        self.open = 1
        self.count_step()
        return self.jobs

    def count_step(self) -> None:
        if self.step == self.limit:
            raise self.out_of_steps()
        self.step += 1

    def out_of_steps(self) -> RunError:
        repeated = [name for name, count in self.visits.items() if count > 1]
        looping = [name for name in repeated if name in self.plan.looping]
        names = listing(looping or [job.node.name for job in self.jobs])
        return RunError(
            "MAX_STEPS",
            f"graph {self.plan.name!r} was still running {names} after {self.limit} steps; "
            "check the loop's exit, or raise max_steps",
        )

    def why_no_output(self) -> str:
        reasons = [
            f"the join into {', '.join(map(show_name, link.targets))} still waits for "
            + listing(name for name in link.triggers if name not in held)
            for link, held in self.held.items()
        ]
        if self.unrouted:
            reasons.append(f"the router after {self.unrouted.source} picked no label")
        return "; ".join(reasons) or f"the route ended at {listing(list(self.visits)[-1:])}"


def _position(job: Job) -> int:
    return job.node.index
