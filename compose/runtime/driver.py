"""The one async loop: run what the scheduler says is ready, and tell it what finished.

A task goes on with the first job that its own made ready, and starts a task for each other one.
A streaming job reports its stream at once, then fills it for as long as someone may read it.
"""

from functools import partial
from typing import Any

import anyio.lowlevel

from ..errors import RunError
from ..plan.dag import Dag
from ..plan.model import Node, Plan
from ..plan.pregel import Pregel
from ..plan.scheduler import Gather, Job, Question, Ready, Scheduler, Work
from ..plan.sources import END, START
from ..plan.state import StateScheduler
from .calls import begin
from .context import CURRENT, State, Turn
from .group import Group, Halted, is_only
from .inputs import give, has_chunks, origin_of, value_for
from .pipe import Pipe, Stream, hand_out
from .routing import route
from .turn import is_wanted, take_turn

TURNS_PER_YIELD = 32


class Driver(Group):
    """One run of one graph."""

    __slots__ = (
        "busy", "careful", "halted", "out", "pipes", "plan", "result", "scheduler", "state", "turn",
        "want",
    )  # fmt: skip

    def __init__(self, turn: Turn, node: Node, plan: Plan, want: bool, out: Pipe | None) -> None:
        super().__init__()
        self.turn = turn
        self.plan = plan
        self.want = want
        self.out = out
        self.state = turn.state if node.share_state else State.fresh(plan)
        self.scheduler = _scheduler(plan, node, self.state)
        self.busy = 0  # jobs under way, not counting those that only fill their streams
        self.pipes: set[Pipe] = set()
        self.careful = bool(turn.run.hooks) or turn.run.check_values  # or a stream is about
        self.halted: BaseException | None = None
        self.result: list[Any] | None = None

    async def drive(self, value: Any) -> Any:
        if type(value) is Stream:
            value = value.split(self.plan.start.readers)
            self.careful = True
        try:
            async with self:
                self.launch(self.scheduler.start(value))
        finally:
            if type(value) is Stream:
                value.release()
        if self.halted:
            raise self.halted
        if not self.result:
            reason = self.scheduler.why_no_output()
            raise RunError("NO_OUTPUT", f"graph {self.plan.name!r} ended short of END: {reason}")
        return self.result[0]

    def launch(self, ready: Ready) -> None:
        self.busy += len(ready)
        for job in ready:
            self.tasks.start_soon(self.work, job, name="edgewise")

    def rest(self) -> None:
        self.busy -= 1
        if not self.busy:  # so no reader can come for the streams that are left
            for pipe in self.pipes:
                pipe.close()

    async def work(self, job: Work) -> None:
        """Run `job`, then the first one that it makes ready, and so on."""
        parent, scheduler, turns = self.turn, self.scheduler, 0
        try:
            while self.error is None or self.carries_chunks(job):
                if isinstance(job, Question):
                    ready = await self.ask(job)
                elif isinstance(job, Gather):
                    ready = await self.gather(job)
                elif (call := job.node.plain) and not self.careful:
                    # `run` would do the same; this is the commonest turn, without its layers.
                    turn = Turn(parent.run, parent, job.node.name, job.visit, self.state)
                    CURRENT.set(turn)
                    try:
                        output = await begin(turn, call, value_for(job))
                        if job.node.accept:
                            job.node.accept(output)
                    except Exception as error:
                        turn.blame(error)
                        raise
                    finally:
                        turn.over = True
                    ready = scheduler.finished(job, output)
                else:
                    ready = await self.run(job)
                if not ready:
                    break
                job = ready[0]
                if len(ready) > 1:
                    self.launch(ready[1:])
                turns += 1
                if turns % TURNS_PER_YIELD == 0:
                    await anyio.lowlevel.checkpoint()
        except BaseException as error:
            self.let_cancel_through(error)
            self.stop(error, job)
        self.rest()

    def carries_chunks(self, job: Work) -> bool:
        """Whether a job still starts after a failure, to pass on the chunks made before it."""
        if self.tasks.cancel_scope.cancel_called:
            return False
        if not isinstance(job, Job):
            router = job.link.router if isinstance(job, Question) else None
            return bool(router and router.takes_chunks)
        node = job.node
        return node.name == END or (node.name in self.plan.wanted[True] and node.takes_chunks(True))

    def stop(self, error: BaseException, job: Work) -> None:
        if not is_only(error, Halted):
            self.fail(error)
        elif self.error is None:
            self.halted = self.halted or error
        elif isinstance(job, Job) and job.node.name == END:
            self.fail(error)  # the chunks made before the failure have all been passed on

    async def ask(self, question: Question) -> Ready:
        link, parent = question.link, self.turn
        assert link.question
        name = link.triggers[0] if link.triggers else START
        turn = Turn(parent.run, parent, name, question.visit, self.state)
        chunks = bool(link.router and link.router.takes_chunks)
        try:
            consume = partial(route, turn, link)
            targets = await give(link.question, question.outputs, chunks, consume, None)
        except Exception as error:
            turn.blame(error, "the router after")
            raise
        finally:
            turn.over = True
        return self.scheduler.answered(question, targets)

    async def run(self, job: Job) -> Ready:
        node, parent = job.node, self.turn
        if node.name == END:
            await self.finish(job)
            return ()
        turn = Turn(parent.run, parent, node.name, job.visit, self.state)
        want = is_wanted(turn, node, node.name in self.plan.wanted[self.want])
        chunks = node.takes_chunks(want)

        async def perform(out: Pipe | None) -> Any:
            try:
                feed, outputs = turn.origin = await origin_of(job)
                consume = partial(take_turn, turn, node, want, out)
                return await give(feed, outputs, chunks, consume, out)
            except Exception as error:
                turn.blame(error)
                raise

        if node.held or not node.gives_chunks(chunks and has_chunks(job), want):
            return self.scheduler.finished(job, await perform(None))
        pipe = Pipe(repr(node.name), node.output)
        self.careful = True
        self.launch(self.scheduler.streaming(job, pipe.stream(node.readers)))
        await self.produce(job, pipe, perform)
        return ()

    async def produce(self, job: Job, pipe: Pipe, perform: Any) -> None:
        """Fill a stream that was already delivered. One that has readers lives only for them."""
        if job.node.readers:
            self.pipes.add(pipe)
            self.rest()
        else:
            pipe.hurry()
        try:
            await pipe.fill(perform)
        except BaseException as error:
            self.let_cancel_through(error)
            if is_only(error, Halted):
                if not pipe.closed:
                    self.stop(error, job)
            elif self.out and pipe.written and job.node.name in self.plan.wanted[True]:
                self.out.hurry()
                self.fail(error, gently=True)
            else:
                self.fail(error)
        finally:
            self.busy += pipe in self.pipes
            self.pipes.discard(pipe)

    async def finish(self, job: Job) -> None:
        if self.result is not None:
            sources = ", ".join(str(feed.written) for feed, _ in job.arrivals)
            problem = f"END of graph {self.plan.name!r} had its value, and got another: {sources}"
            raise RunError("FAN_IN_CONFLICT", f"{problem}; join its sources, or branch among them")
        self.result = []
        feed, outputs = await origin_of(job)
        out = self.out
        self.result.append(await give(feed, outputs, bool(out), partial(hand_out, out), out))

    async def gather(self, gather: Gather) -> Ready:
        job = gather.job
        try:
            output = await gather.stream.whole()
            if job.node.accept:
                job.node.accept(output)
        except Exception as error:
            Turn(self.turn.run, self.turn, job.node.name, job.visit, None).blame(error)
            raise
        return self.scheduler.finished(job, output)


def _scheduler(plan: Plan, node: Node, state: State | None) -> Scheduler:
    if plan.schema and state:
        return StateScheduler(plan, plan.schema, node, state)
    return Dag(plan) if plan.mode == "dag" else Pregel(plan, node.max_steps)
