"""DAG mode. Each node and branch counts down its prerequisites, then runs or is skipped."""

from collections.abc import Iterable
from typing import Any

from .model import Link, Node, Plan
from .scheduler import Arrival, Hold, Job, Question, Ready, Scheduler, Targets
from .sources import START, show_name


class Dag(Scheduler):
    __slots__ = ("chosen", "outputs", "plan", "waiting")

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.waiting = plan.waiting.copy()
        self.outputs: dict[str, Any] = {}  # a skipped node has no entry
        self.chosen: dict[Link, Targets] = {}

    def start(self, value: Any) -> Ready:
        self.outputs[START] = value
        return self.release(self.plan.start.followers)

    def finished(self, job: Job, output: Any) -> Ready:
        self.outputs[job.node.name] = output
        if job.node.interrupt_after:
            job.output = output
            return [Hold(job)]
        return self.release(job.node.followers)

    def released(self, hold: Hold) -> Ready:
        return self.release(hold.job.node.followers)

    def answered(self, question: Question, targets: Targets) -> Ready:
        self.chosen[question.link] = targets
        return self.release(question.link.followers)

    def release(self, followers: Iterable[Node | Link]) -> Ready:
        ready: list[Job | Question] = []
        waiting, outputs = self.waiting, self.outputs
        queue = list(followers)
        for follower in queue:  # grows as skips spread
            waiting[follower.index] -= 1
            if waiting[follower.index]:
                continue
            if isinstance(follower, Node):
                arrivals: list[Arrival] = []
                for feed in follower.feeds:
                    link = feed.link
                    assert link
                    taken = link.kind == "edge" or follower.name in self.chosen.get(link, ())
                    if taken and feed.source.present(outputs):
                        arrivals.append((feed, outputs))
                reading = follower.reading
                if arrivals and (not reading or reading.source.present(outputs)):
                    ready.append(Job(follower, arrivals, outputs, 1))
                    continue
            elif follower.question and follower.question.source.present(outputs):
                ready.append(Question(follower, outputs, 1))
                continue
            queue += follower.followers
        return ready

    def why_no_output(self) -> str:
        reasons: list[str] = []
        node: Node | None = self.plan.end
        while node and len(reasons) < 5:
            reason, node = self.why_skipped(node)
            reasons.append(reason)
        return "; ".join(reasons)

    def why_skipped(self, node: Node) -> tuple[str, Node | None]:
        """The reason, and the skipped node that it lies with."""
        for feed in [*node.feeds, *filter(None, [node.reading])]:
            if feed.link in self.chosen and node.name not in self.chosen[feed.link]:
                return f"the router after {feed.written} did not pick {show_name(node.name)}", None
            absent = [name for name in feed.source.nodes if name not in self.outputs]
            if absent:
                name = feed.source.lacks(self.outputs) or absent[0]
                reason = f"{show_name(node.name)} waited for {name!r}, which was skipped"
                return reason, self.plan.nodes[name]
        return f"{show_name(node.name)} was skipped", None
