"""The process that is killed. It takes a job's threads from wherever they are to their end."""

import random
import traceback
from contextlib import contextmanager
from dataclasses import dataclass

import anyio

from edgewise.components import ToolCall
from edgewise.compose import Interrupted, Resume, RunError, concat
from edgewise.compose.runtime.context import CURRENT
from edgewise.compose.runtime.pipe import Pipe
from random_graphs import Log, checksum, echoes

from .stores import PATIENCE


@dataclass(frozen=True)
class Orders:
    """What one worker is to do. `stop` happens at the `stop_at`-th point of its work."""

    seed: int = 0
    backend: str = "asyncio"
    stop: str | None = None  # cancel, pause, or "wait" for another process to cancel
    stop_at: int = 0
    finishes_streams: bool = False  # even those that nothing can read any more


class Reporter(Log):
    """Tells the trial of each piece of work as it begins, by the `at` that its record will have.

    It also asks questions, at about one in `asks` of its points, and always at the same ones.
    """

    def __init__(self, job, asks):
        super().__init__()
        self.job, self.asks = job, asks
        self.echoes = echoes(self)  # They are compiled once, and not in every worker.
        self.send, self.orders, self.app = None, Orders(), None  # A worker sets these.
        self.turns = {}  # by thread id, the number of its current run
        self._points, self._tasks, self._first_visits = 0, {}, {}

    def began(self, kind):
        here = CURRENT.get()
        thread_id = here.run.thread_id
        # All attempts share the record of a task, and that of the node that retries.
        at = here.key if kind == "task" or here.path in self.job.steps else here.address
        work = thread_id, self.turns[thread_id], kind, at
        self.send(("began", work, here.path))
        if kind == "task":
            self._tasks[thread_id, here.parent.key] = work
        return work

    def task_returned(self):
        here = CURRENT.get()
        if work := self._tasks.pop((here.run.thread_id, here.key), None):
            self.send(("used", work, here.path))

    @contextmanager
    def turn(self, step, ctx):
        graph = ctx.thread_id, CURRENT.get().parent.address
        source = self.job.whole_source(ctx.path)
        if used := self._first_visits.get((graph, source)):
            self.send(("used", used, ctx.path))
        work = self.began("node")
        yield ctx.visit
        if ctx.visit == 1:
            self._first_visits[graph, step.name] = work

    def is_first_attempt(self, ctx):
        # `ctx.attempt` starts again on a resume, and a second failure would add work to the run.
        return CURRENT.get().attempt_id == 0

    def needs_approval(self, words):
        return bool(self.asks) and checksum(words) % 3 == 0

    async def point(self, ctx, label):
        self._points += 1
        if self._points == self.orders.stop_at:
            await self._stop(ctx.thread_id)
        question = f"{ctx.path} {ctx.visit} {label}"
        if self.asks and checksum(question) % self.asks == 0:
            assert ctx.interrupt(question) == question, "the answer to another question"

    async def _stop(self, thread_id):
        if self.orders.stop == "wait":
            self.send(("cancel me", thread_id))
            await anyio.sleep(PATIENCE / 2)
            raise AssertionError("the cancel from another process never came")
        if self.orders.stop:
            await getattr(self.app.threads, self.orders.stop)(thread_id)


def work(builder, log, open_store, thread_ids, orders, send):
    """Send the final output and state of each thread, unless this process is killed first."""

    async def main():
        async with anyio.create_task_group() as group:
            for thread_id in thread_ids:
                group.start_soon(_finish, log, store, thread_id)
        # Another compilation remembers no thread, so these come from the store.
        threads = builder.compile(checkpointer=store).threads
        found = {thread_id: await threads.get(thread_id) for thread_id in thread_ids}
        return {key: (log.job.output(t.output), log.job.state(t)) for key, t in found.items()}

    if orders.finishes_streams:  # No option does this, and the process ends with its work.
        Pipe.close = Pipe.disable_backpressure
    try:
        with open_store() as store:
            log.send, log.orders, log.app = send, orders, builder.compile(checkpointer=store)
            results = anyio.run(main, backend=orders.backend)
        send(("results", results))
    except BaseException:
        send(("error", traceback.format_exc()))


async def _finish(log, store, thread_id):
    app, job, rng = log.app, log.job, random.Random(f"{log.orders.seed} {thread_id}")
    for _ in range(1000):
        # A claim that was released while PostgreSQL was away lasts until its lease runs out.
        while store.is_claimed(thread_id):
            await anyio.sleep(0.2)
        thread = await _get(app, thread_id)
        turns = job.turns_begun(thread) if thread else 0
        if thread and thread.status != "finished":
            given = _resume(thread)
        elif turns < len(job.inputs):
            given, turns = job.inputs[turns], turns + 1
        else:
            return
        log.turns[thread_id] = turns
        try:
            await _call(app, job, given, thread_id, streams=rng.random() < 0.5)
        except Interrupted:
            pass
        except RunError as error:
            if error.code != "RUN_STOPPED":
                raise
    raise AssertionError("the run never ends")


async def _get(app, thread_id):
    try:
        return await app.threads.get(thread_id)
    except RunError as error:
        if error.code != "UNKNOWN_THREAD":
            raise


def _resume(thread):
    answers = {
        asked.id: isinstance(asked.payload, ToolCall) or asked.payload
        for asked in thread.interrupts
        if asked.takes_answer
    }
    return Resume(answers=answers) if answers else Resume()


async def _call(app, job, given, thread_id, streams):
    if streams:
        async with app.stream(given, thread_id=thread_id) as output:
            chunks = [chunk async for chunk in output]
        if isinstance(given, Resume):  # It leaves out what an earlier stream gave.
            return
        result = concat(chunks)
    else:
        result = await app.invoke(given, thread_id=thread_id)
    stored = (await app.threads.get(thread_id)).output
    assert job.output(result) == job.output(stored), "the caller's result is not the stored one"


def cancel(builder, open_store, thread_id):
    with open_store() as store:
        builder.compile(checkpointer=store).sync.threads.cancel(thread_id)
