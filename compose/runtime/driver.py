"""The one async loop: run what the scheduler says is ready, and tell it what finished.

A run stays in its caller's task for as long as it has one job at a time. After that, a task goes on
with the first job that becomes ready, and queues the others. While the queue has jobs, another
worker task is about to start. So jobs that wait all run at once, and jobs that do not share a few
tasks. A streaming job reports its stream at once, and then fills it while someone may read it.
"""

from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import anyio
from anyio.lowlevel import checkpoint, checkpoint_if_cancelled

from ..errors import RunError
from ..events import StateChanged
from ..plan.dag import Dag
from ..plan.lookahead import Lookahead
from ..plan.model import Plan, PlanNode
from ..plan.pregel import Pregel
from ..plan.scheduler import Gather, Job, PauseAfter, Ready, RouteJob, Scheduler, Work
from ..plan.schema import Change, Changes, Writer, shown
from ..plan.sources import END, Ref
from ..plan.state import StateScheduler
from ..types import copy_data
from .context import NodeRun
from .direct import JOBS_PER_YIELD, job_count, run_in_thread, run_on_loop
from .group import Group, PausedUnread, Stopped, is_only, is_pause, stop_for
from .inputs import (
    PendingOutput,
    has_chunks,
    main_arrival,
    origin_of,
    pass_input,
    pipes_of,
    value_for,
)
from .intercepting import has_interceptors
from .pipe import Pipe, Producer, Stream, hand_out, join
from .routing import route
from .state import State, check_node, is_altered, lend, own_view, take_back

RunNode = Callable[[NodeRun, PlanNode, bool, Any, Pipe | None], Awaitable[Any]]


class Fill(NamedTuple):
    """The work of running the producer of a stream that the scheduler has already delivered."""

    job: Job
    pipe: Pipe
    produce: Producer


Task = Work | Fill


class Slots:
    """The turns of the jobs of a node with `limit=`. One that has to wait holds no task."""

    __slots__ = ("limit", "running", "waiting")

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.running: set[Job] = set()
        self.waiting = deque[Job]()

    def take(self, job: Job) -> bool:
        """Whether `job` may run now. If not, a later `free` returns it."""
        if job in self.running or len(self.running) < self.limit:
            self.running.add(job)
            return True
        self.waiting.append(job)
        return False

    def free(self, job: Job) -> Job | None:
        """Pass the slot of `job` to the job that has waited longest, and return that."""
        self.running.remove(job)
        if not self.waiting:
            return None
        self.running.add(self.waiting[0])
        return self.waiting.popleft()


class Driver(Group):
    """One run of one graph. `graph` is the node run that it is the body of."""

    __slots__ = (
        "busy", "graph", "has_streams", "in_caller_task", "needs_full_path", "out", "output",
        "pending_workers", "pipes", "plan", "queue", "recorder", "run_node", "scheduler", "slots",
        "state", "stopped", "stream_out",
    )  # fmt: skip

    def __init__(
        self,
        graph: NodeRun,
        node: PlanNode,
        plan: Plan,
        stream_out: bool,
        out: Pipe | None,
        run_node: RunNode,
    ) -> None:
        self.error = self.cancelled = None
        self.graph = graph
        self.plan = plan
        self.stream_out = stream_out
        self.out = out
        self.run_node = run_node
        self.recorder = recorder = graph.run.recorder
        self.state = graph.state if node.options.share_state else State.fresh(plan)
        if recorder and not node.options.share_state:
            self.state = recorder.graph_state(graph, plan, self.state)
        self.scheduler = self.make_scheduler(node)
        self.in_caller_task = True
        self.busy = 1  # the jobs under way, not counting those that only fill their streams
        self.has_streams = False  # Until it has, every input is a whole value.
        # This also becomes true with the first stream.
        self.needs_full_path = bool(graph.run.hooks or graph.run.check_values or recorder)
        if graph.run.options and has_interceptors(graph):
            self.needs_full_path = True
        self.output = GraphOutput(plan, out)

    def make_scheduler(self, node: PlanNode) -> Scheduler:
        plan, max_steps = self.plan, self.graph.max_steps
        if plan.schema and self.state:
            on_step = self.report_step if self.graph.run.hooks or self.recorder else None
            loan = node.parent_schema and self.graph.state and self.graph.state.loan
            outer = loan.instance if loan else None
            return StateScheduler(plan, plan.schema, node, self.state, max_steps, on_step, outer)
        inner = Dag(plan) if plan.mode == "dag" else Pregel(plan, max_steps)
        if plan.early:
            return Lookahead(plan, plan.early, inner, self.stream_out, PendingOutput)
        return inner

    async def drive(self, value: Any) -> Any:
        """Run the graph to its end, and return what reached END unless that went to `out`."""
        start: Callable[[Any], Ready] = self.scheduler.start
        if type(value) is Stream:
            value, start = value.split(self.plan.start.readers), self.scheduler.start_streaming
            self.needs_full_path = self.has_streams = True
        try:
            if not self.graph.parent:
                await checkpoint_if_cancelled()
            ready: Sequence[Task] = start(value)
            if self.recorder:
                await self.recorder.step(self.graph, ready)
            if ready := await self.follow(ready):
                await self.run_in_workers(ready)
        finally:
            if type(value) is Stream:
                value.release()
            if self.recorder and self.state:
                self.state.save()
        if not self.output.count:
            reason = self.scheduler.why_no_output()
            raise RunError("NO_OUTPUT", f"graph {self.plan.name!r} ended short of END: {reason}")
        return self.output.result()

    async def run_in_workers(self, ready: Sequence[Task]) -> None:
        self.in_caller_task, self.busy = False, 0
        self.queue = deque[Task]()
        self.pending_workers = 0
        self.pipes: set[Pipe] = set()
        self.slots: dict[PlanNode, Slots] = {}
        self.stopped: BaseException | None = None
        async with self:
            self.launch(ready)
        if self.stopped:
            raise self.stopped

    def launch(self, ready: Sequence[Task]) -> None:
        self.busy += len(ready)
        self.queue += ready
        self.add_workers()

    def add_workers(self) -> None:
        # Each worker starts two more, so their number doubles while jobs are waiting.
        for _ in range(min(2, len(self.queue) - self.pending_workers)):
            self.pending_workers += 1
            self.tasks.start_soon(self.work, name="edgewise")

    def count_down(self) -> None:
        """Count a job as done. After the last, no reader can come for the streams that are left."""
        self.busy -= 1
        for pipe in () if self.busy else self.pipes:
            if self.stopped and not self.error:
                # Let the producer finish, so that its whole output is saved for the resume.
                pipe.disable_backpressure()
            else:
                pipe.close()

    async def work(self) -> None:
        """Take jobs from the queue until it is empty."""
        self.pending_workers -= 1
        first = True
        while self.queue:
            job = self.queue.popleft()
            try:
                if first:
                    first = False
                    self.add_workers()
                    await checkpoint_if_cancelled()
                await self.follow((job,))
            except BaseException as error:
                self.let_cancel_through(error)
                self.stop(error)
            self.count_down()

    async def follow(self, ready: Sequence[Task]) -> Sequence[Task]:
        """Run a job, then the first that it makes ready, and so on. Return what needs workers."""
        graph, scheduler = self.graph, self.scheduler
        while ready:
            if self.in_caller_task and self.needs_full_path:
                return ready
            if len(ready) > 1:
                if not self.in_caller_task:
                    self.launch(ready[1:])
                elif len(ready) == 2 and (end := self.output.with_room(ready[1])):
                    await self.finish(end)
                else:
                    return ready
            job = ready[0]
            if self.error is not None and not self.carries_chunks(job):
                break
            if self.needs_full_path:
                try:
                    ready = await self.perform(job)
                except BaseException as error:
                    if not isinstance(job, Fill):
                        scheduler.stopped(job, error)
                    raise
                if self.recorder and not await self.shares_next_commit(job, ready):
                    await self.recorder.step(graph, ready)
            elif type(job) is Job and job.node.direct_call:
                state = self.state if self.busy == 1 else self.state_for(job)
                ready = await run_on_loop(graph, state, scheduler, (job,), self.in_caller_task)
            elif type(job) is RouteJob and job.link.is_direct:
                ready = await run_on_loop(graph, self.state, scheduler, (job,), self.in_caller_task)
            elif type(job) is Job and job.node.thread_call and self.busy == 1:
                ready = await run_in_thread(graph, self.state, scheduler, job)
            else:
                ready = await self.perform(job)
            if next(job_count) % JOBS_PER_YIELD == 0:
                await checkpoint()
        return ()

    async def shares_next_commit(self, done: Task, ready: Sequence[Task]) -> bool:
        """Whether another commit follows this work at once, before any node can start."""
        if self.plan.schema and (isinstance(done, Fill) or _is_end(done)):
            return True  # The `Gather` of the same stream reports it.
        if self.graph.parent or self.graph.run.detached:
            return False
        if self.busy == 2 and self.out and not ready:
            await checkpoint()  # The other job may be END, with only a stream's end to see.
        if self.busy > 1 or (not self.in_caller_task and (self.stopped or self.pipes)):
            return False
        # Only the run's end is left to record, unless END has to wait for the caller to read.
        return not ready or (not self.out and all(map(_is_end, ready)))

    def perform(self, work: Task) -> Awaitable[Sequence[Task]]:
        """Do any kind of work on the full path, and return what is ready after it."""
        if isinstance(work, Job):
            if work.node.options.limit and not self.in_caller_task:  # or else it runs alone
                return self.run_in_turn(work, work.node.options.limit)
            return self.finish(work) if work.node.name == END else self.run(work)
        if isinstance(work, RouteJob):
            return self.route(work)
        if isinstance(work, Fill):
            return self.fill(*work)
        return self.gather(work) if isinstance(work, Gather) else self.pause_after(work)

    def node_run_of(self, job: Job) -> NodeRun:
        node_run = NodeRun(self.graph.run, self.graph, job.node.name, job.visit, self.state)
        if job.input_binding and job.input_binding is job.node.send_binding:
            node_run.one_of_many = True
        return node_run

    def state_for(self, job: Job) -> State | None:
        """Give a node of a `StateGraph` its own view, so that no other sees what it assigns."""
        if not (self.state and self.plan.schema):
            return self.state
        state, job.outputs = own_view(self.state, job.outputs)
        if job.node.borrows_state:
            job.outputs = lend(state, job.outputs, job.node)
        return state

    def carries_chunks(self, job: Task) -> bool:
        """Whether a job still starts after a failure, to pass on the chunks made before it."""
        if self.tasks.cancel_scope.cancel_called:
            return False
        if isinstance(job, Fill):
            return True
        if not isinstance(job, Job):
            router = job.link.router if isinstance(job, RouteJob) else None
            return bool(router and router.takes_chunks)
        node = job.node
        return node.name == END or (node.name in self.plan.wanted[True] and node.takes_chunks(True))

    def stop(self, error: BaseException) -> None:
        """A failure cancels the other jobs. After a pause they run on as far as they can."""
        if not is_only(error, Stopped):
            self.fail(error)
        elif self.error is None and not (self.stopped and is_pause(self.stopped)):
            self.stopped = error

    def report_step(self, number: int, writers: list[tuple[Job, Writer]]) -> None:
        """Send `StateChanged`. A step that is only replayed has no writers."""
        if not self.graph.run.hooks:
            return
        step = NodeRun(self.graph.run, self.graph, "", number, self.state)
        recorder = self.recorder if step.run.listeners else None
        if not (recorder and recorder.recall(step, "changed")) and writers:
            changes = shown(Changes([change for _, (_, changes) in writers for change in changes]))
            changes, state = step.copied_with_state(changes)
            by_key = self.changes_by_key(writers, changes) if self.recorder else {}
            path, turn = self.graph.path, self.graph.number
            step.emit(StateChanged(path, changes, state, turn=turn, by_key=by_key))
            if recorder:
                recorder.record(step, "changed", None)

    def changes_by_key(self, writers: list[tuple[Job, Writer]], whole: Any) -> dict[str, Any]:
        """Return a copy of each node's changes. `whole` is a copy of those of all nodes."""
        own: dict[str, list[Change]] = {}
        for job, (_, changes) in writers:
            own.setdefault(self.node_run_of(job).address, []).extend(changes)
        if len(own) == 1:
            return dict.fromkeys(own, whole)
        return {key: copy_data(shown(Changes(changes))) for key, changes in own.items()}

    async def route(self, job: RouteJob) -> Ready:
        return self.scheduler.routed(job, await route(self.graph, self.state, job))

    async def pause_after(self, pause: PauseAfter) -> Ready:
        """Pause after a node that has `interrupt_after`, unless that pause was already resumed."""
        assert self.recorder
        self.recorder.interrupt_after(self.node_run_of(pause.job), pause.job)
        return self.scheduler.released(pause)

    async def run_in_turn(self, job: Job, limit: int) -> Sequence[Task]:
        """Run a node once fewer than `limit` of its jobs are under way."""
        if job.node not in self.slots:
            self.slots[job.node] = Slots(limit)
        if not self.slots[job.node].take(job):
            return ()
        ready: Sequence[Task] = ()
        try:
            ready = await self.run(job)
        finally:
            if not (ready and isinstance(ready[0], Fill)):  # A stream keeps its slot to its end.
                self.end_turn(job)
        return ready

    def end_turn(self, job: Job) -> None:
        slots = self.slots.get(job.node)
        if slots and job in slots.running and (waiting := slots.free(job)):
            self.launch([waiting])

    async def run(self, job: Job) -> Sequence[Task]:
        """Run a node. One that streams is only reported here, and runs later in a `Fill`."""
        node, node_run = job.node, self.node_run_of(job)
        state = node_run.state = self.state_for(job)
        stream_out = node_run.should_stream(node, node.name in self.plan.wanted[self.stream_out])
        chunks = node.takes_chunks(stream_out)

        async def compute(out: Pipe | None) -> Any:
            head = out.tail if out and node.accept else None
            try:
                if self.has_streams or chunks or node.options.fallback:
                    binding, outputs = node_run.origin = await origin_of(job)
                    run = partial(self.run_node, node_run, node, stream_out)
                    output = await pass_input(binding, outputs, chunks, lambda v: run(v, out), out)
                else:
                    output = await self.run_node(node_run, node, stream_out, value_for(job), out)
                if state and state.loan:
                    take_back(state, node, Pipe.since(head) if head else [output])
                if node.accept and state and is_altered(state):
                    check_node(state, node, Pipe.since(head) if head else [output])
                return output
            except Exception as error:
                node_run.annotate_error(error)
                raise

        once = self.recorder.node_once(node_run, node, compute, job) if self.recorder else compute
        if node.joins_output or not node.gives_chunks(chunks and has_chunks(job), stream_out):
            return self.scheduler.finished(job, await once(None))
        pipe = Pipe(repr(node.name), node.output)
        stream = pipe.stream(node.readers)
        ready = self.scheduler.streaming(job, stream)
        if self.in_caller_task and self.out and self.output.takes_at_once(ready, stream):
            if self.plan.concat_output:  # The graph goes on, however slowly its caller reads.
                pipe.disable_backpressure()
            await stream.forward_to(self.out, produce=once)
            return ready[:-1]
        self.needs_full_path = self.has_streams = True
        return Fill(job, pipe, once), *ready

    async def fill(self, job: Job, pipe: Pipe, produce: Producer) -> Ready:
        """Run a producer. If it has readers, it does not keep the graph running by itself."""
        if job.node.readers:
            self.pipes.add(pipe)
            self.count_down()
        else:
            pipe.disable_backpressure()
        try:
            await pipe.fill(produce)
        except BaseException as error:
            self.let_cancel_through(error)
            if is_only(error, Stopped):
                if not pipe.closed or isinstance(error, PausedUnread):
                    self.stop(error)
            elif self.out and pipe.written and job.node.name in self.plan.wanted[True]:
                self.out.disable_backpressure()
                self.fail(error, with_grace=True)
            else:
                self.fail(error)
        finally:
            self.busy += pipe in self.pipes
            self.pipes.discard(pipe)
            self.end_turn(job)
        return ()

    async def finish(self, job: Job) -> Ready:
        """Pass a value that has reached END on to the graph's caller."""
        if self.output.count and not self.plan.concat_output:
            sources = ", ".join(str(binding.written) for binding, _ in job.arrivals)
            problem = f"END of graph {self.plan.name!r} had its value, and got another: {sources}"
            raise RunError("FAN_IN_CONFLICT", f"{problem}; join its sources, or branch among them")
        for pipe in pipes_of(job) if self.recorder else ():
            pipe.hold()  # If the run pauses, the stream is then drained and not cut short.
        try:
            await self.output.receive(job)
        finally:
            # After the last delivery, the chunks made before a failure have all been passed on.
            if self.error and self.output.count <= job.visit and not any(map(_is_end, self.queue)):
                self.fail(self.error)
        return ()

    async def gather(self, gather: Gather) -> Ready:
        """Join a node's stream, and report the whole as its output."""
        job = gather.job
        try:
            output = await gather.stream.whole()
            if job.node.accept:
                job.node.accept(job.node, output)
        except Exception as error:
            self.node_run_of(job).annotate_error(error)
            raise
        return self.scheduler.finished(job, output)


def _is_end(work: Task) -> bool:
    return isinstance(work, Job) and work.node.name == END


class GraphOutput:
    """Collects what reaches END, and passes it on to the graph's caller."""

    __slots__ = ("broken", "count", "delivered", "out", "plan", "values", "waiting")

    def __init__(self, plan: Plan, out: Pipe | None) -> None:
        self.plan = plan
        self.out = out
        self.count = 0  # of deliveries to END
        self.values: list[Any] = []
        self.delivered = 0  # the last visit whose delivery has gone out
        self.waiting: dict[int, anyio.Event] = {}  # by visit, the deliveries that await their turn
        self.broken: BaseException | None = None  # what stopped an earlier delivery

    def takes_at_once(self, ready: Ready, stream: Stream) -> bool:
        """Accept `stream` as the output, if nothing else can happen until it has ended."""
        if not ready or any(type(work) is not Gather for work in ready[:-1]):
            return False
        job = ready[-1]
        if type(job) is not Job or job.node.name != END or len(job.arrivals) != 1:
            return False
        binding, outputs = main_arrival(job)
        if type(binding.source) is not Ref or outputs.get(binding.source.name) is not stream:
            return False
        # Of concatenated outputs, only a state graph's, which has a `Gather`, is known to be alone.
        if self.plan.concat_output and not (len(ready) > 1 and self.is_next(job)):
            return False
        if (self.count and not self.plan.concat_output) or not binding.carries:
            return False
        self.count, self.delivered = self.count + 1, job.visit
        return True

    def is_next(self, job: Job) -> bool:
        return job.visit == self.delivered + 1

    def with_room(self, work: Task) -> Job | None:
        """Return `work` if it adds whole values to the output, and need not wait for the caller."""
        if not (self.plan.concat_output and type(work) is Job and _is_end(work)):
            return None
        is_full = self.out and self.out.is_full(len(work.arrivals))
        return work if self.is_next(work) and not is_full else None

    async def receive(self, job: Job) -> None:
        """Pass on one delivery to END."""
        self.count += 1
        if not self.plan.concat_output:
            await self._hand_out(job)
            return
        # Deliveries go out in the order of their steps, whichever task runs first.
        try:
            if job.visit > self.delivered + 1:
                await self.waiting.setdefault(job.visit, anyio.Event()).wait()
            if self.broken:
                raise stop_for(self.broken)
            for arrival in job.arrivals:
                await self._hand_out(Job(job.node, [arrival], job.outputs, job.visit))
        except BaseException as error:
            self.broken = error
            raise
        finally:
            self.delivered = max(self.delivered, job.visit)
            if following := self.waiting.pop(job.visit + 1, None):
                following.set()

    async def _hand_out(self, job: Job) -> None:
        binding, outputs = await origin_of(job)
        consume = partial(hand_out, self.out)
        value = await pass_input(binding, outputs, bool(self.out), consume, self.out)
        self.values += [] if self.out else [value]

    def result(self) -> Any:
        if len(self.values) < 2:
            return self.values[0] if self.values else None
        return join(self.values, f"graph {self.plan.name!r}", self.plan.output)
