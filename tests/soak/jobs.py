"""What a seed runs: a random graph, or a chat of several turns with an agent."""

import random

from edgewise.compose import CompileError
from random_graphs import Link, RandomGraph, Tally, echo_agent


class GraphJob:
    """One run of a random graph."""

    def __init__(self, graph, rng):
        self.graph, self.steps, self.inputs = graph, graph.steps, ["the input"]
        stops = rng.choices(graph.paths, k=rng.choice([0, 0, 0, 1, 2]))
        self._stops = {
            p: {rng.choice(["interrupt_before", "interrupt_after"]): True} for p in stops
        }

    def __str__(self):
        return f"{self.graph}\nstops {self._stops}"

    def builder(self, log, pauses):
        return self.graph.builder(log, self._stops if pauses else {})

    def whole_source(self, path):
        """The node whose whole output the node at `path` must wait for, if there is just one."""
        layout = self.steps[path[:-1]].inner if path[:-1] else self.graph.layout
        match [link for link in layout.links if path[-1] in link.targets]:
            case [Link("edge", str(name))] if name in layout.steps:
                source = layout.steps[name]
                if source.kind in ("invoke", "collect") and source.post != "chunks":
                    return name
        return None

    def turns_begun(self, thread):
        return 1

    def output(self, value):
        return value

    def state(self, thread):
        return thread.state

    def without_handler(self, state):
        """The state as it would be if one handler fewer had run."""
        return Tally(state.handled - 1, [{"handled": state.rows[0]["handled"] - 1}])

    def expected(self):
        return self.graph.expect(self.inputs[0]).value


class ChatJob:
    """A conversation, whose agent is the root graph and so keeps it in its state."""

    def __init__(self, rng):
        self.steps = {}
        turns = range(rng.randint(2, 4))
        self.inputs = [rng.randbytes(rng.randint(1, 8)).hex() for _ in turns]

    def __str__(self):
        return f"a chat of {self.inputs}"

    def builder(self, log, pauses):
        return echo_agent(log)

    def turns_begun(self, thread):
        return sum(message.role == "user" for message in thread.state["messages"])

    def output(self, reply):
        return reply.final.text.rpartition("\n")[2]

    def state(self, thread):
        return [message.model_dump(exclude={"id"}) for message in thread.state["messages"]]

    def expected(self):
        return self.inputs[-1]


def job_for(seed):
    rng = random.Random(seed)
    if rng.random() < 0.2:
        return ChatJob(rng)
    while True:
        graph = RandomGraph(
            rng.getrandbits(32), busy=True, streams=rng.random() < 0.8, composites=True
        )
        job = GraphJob(graph, rng)
        if graph.expect(job.inputs[0]).faults:
            continue
        try:
            graph.compile()
        except CompileError:
            continue
        return job
