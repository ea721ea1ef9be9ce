"""Starting, resuming and ending a run that has a checkpointer."""

import os
from collections.abc import Awaitable
from contextlib import suppress
from typing import Any, Literal

from ..checkpoint.codec import Codec
from ..checkpoint.migrations import Migrations
from ..checkpoint.store import Checkpointer
from ..control import Command, Overwrite, Resume, Send
from ..errors import Interrupt, Interrupted, RunError, note
from ..plan.model import Plan, PlanNode, declared_types, keeps_state
from ..plan.schema import Changes
from ..runtime.context import NodeRun
from ..runtime.entry import RunFunction
from ..runtime.group import Stopped, is_cancel, is_only
from ..runtime.output import close_detached
from ..runtime.pipe import Pipe
from ..runtime.tasks import task_types
from ..types import ANY, Type, parse
from ..usage_hints import RESUME
from . import records
from .interrupts import answer_records, schema_of
from .journal import Journal
from .migrating import OldChanges, declared_migrations, read_value, stamped
from .recent import Recent
from .records import ROOT, Outcome, Record
from .remote_threads import delete_remote_threads
from .salvage import keepers_of, salvaged
from .shown import Audience
from .signatures import check_options, classes_of, owner_error, telling_nodes
from .state import restore, update_records
from .stops import StopListener
from .streams import CallerStream
from .thread import Thread
from .thread_state import ThreadState
from .timeline import text_of

_Ending = Literal["failed", "cancelled"]


class Storage:
    """A `Runnable`'s checkpointer, and the classes that it may store."""

    def __init__(self, store: Checkpointer, node: PlanNode) -> None:
        self.store = store
        self.node = node
        self._types = [*declared_types(node), *map(parse, (Changes, Command, Overwrite, Send))]
        self._migrations = Migrations(declared_migrations(node))
        self.recent = Recent()
        self._made: tuple[list[Type], Codec] | None = None

    @property
    def codec(self) -> Codec:
        tasks = task_types()
        if not self._made or self._made[0] != tasks:
            self._made = tasks, Codec([*self._types, *tasks], self._migrations)
        return self._made[1]

    def interrupts(self, stored: ThreadState, payloads: dict[str, Any]) -> list[Interrupt]:
        """The open interrupts. `payloads` has those that need no decoding, by id.

        A payload whose class only a call inside a node declares is decoded as a dict.
        """
        found = []
        for record in stored.open:
            key, tree = record["id"], record["value"]
            payload = payloads[key] if key in payloads else self.codec.decode(tree, lenient=True)
            details = record.get("expect"), "stop" not in record, record.get("reason")
            found.append(
                Interrupt(key, tuple(record["path"]), payload, *details, schema_of(record))
            )
        return found

    def refusal_of(self, stored: ThreadState, thread_id: str) -> RunError | None:
        """The error to raise if another graph began this thread."""
        return owner_error(stored, self.node, thread_id, self._migrations)

    def check_owner(self, thread: Thread) -> None:
        if refusal := self.refusal_of(thread.state, thread.id):
            raise refusal

    def state(self, record: Record) -> Any:
        plan = self.node.body if isinstance(self.node.body, Plan) else None
        schema, value = plan and plan.schema, restore(record, plan, self.codec)
        return schema.empty_values() | value if schema and schema.is_dict else value

    def output(self, end: Record) -> Any:
        """The output that an `end` record holds, or else its chunks."""
        return read_value(end, self.codec, self.node.output)

    async def run(
        self, root: NodeRun, run: RunFunction, value: Any, chunks: bool, out: Pipe | None
    ) -> Any:
        """Run in a claimed thread. A failure before the first flush leaves the thread unchanged."""
        is_named = root.run.thread_id is not None
        if isinstance(value, Resume) and not is_named:
            raise RunError("UNKNOWN_THREAD", "Resume needs the thread_id= of the paused run")
        if root.run.thread_id is None:
            root.run.thread_id = os.urandom(12).hex()
        async with Thread(self.store, root.run.thread_id, self.recent) as thread:
            root.run.codec = self.codec
            journal, value, chunks = await self.enter(thread, root, value, chunks, is_named)
            root.run.recorder, root.run.calls = journal, journal.calls
            thread.on_first_flush = root.run.on_start
            if isinstance(self.node.body, Plan):
                root.state = journal.graph_state(root, self.node.body, root.state)
            stream = self._stream(thread, root, out) if out and not self._gives_state else None
            audience = self._audience(root, stream, out)
            on_pause = journal.interrupts.pause_soon
            stops = StopListener(self.store, thread.id, thread.state.stretch, on_pause)
            try:
                with stops:
                    if thread.state.submission:  # A request may have come while it was queued.
                        await stops.check()
                    work = run(value, chunks, stream.pipe if stream else out)
                    result = await _run_and_drain(root, journal, work)
                if stops.was_cancelled:
                    problem = f"the run on thread {thread.id!r:.80} was stopped by threads.cancel"
                    raise RunError("RUN_STOPPED", f"{problem}; Resume() goes on with it")
                end = self._output(result, stream)
            except BaseException as error:
                if thread.saved and not is_named and isinstance(error, Exception):
                    note(error, f"to go on, call Resume() with thread_id={thread.id!r}")
                is_delivered = stream and not root.run.eager and is_only(error, Stopped)
                if stream and is_delivered and (delivered := stream.delivered()):
                    thread.add(records.delivered(delivered))
                is_cancelled = stops.was_cancelled or _is_cancelled(error, out)
                status: _Ending = "cancelled" if is_cancelled else "failed"
                await self._stop(journal, error, status, audience)
                raise
            if thread.state.run.get("unnamed") and not thread.state.submission:
                await thread.flush()  # After a crash, a resume must not need what is deleted.
                with suppress(RunError):  # The run has succeeded, whatever it leaves behind.
                    await delete_remote_threads(thread, self.node)
                await thread.delete()
            else:
                end |= {"open": [], "seed": root.run.seed, "seconds": journal.timeline.seconds()}
                record = records.end("finished", [], **end)
                if "value" in record:
                    record = stamped(record, self.codec, self.node.output)
                await _end(thread, record)
            return result

    async def enter(
        self, thread: Thread, root: NodeRun, value: Any, chunks: bool, is_named: bool
    ) -> tuple[Journal, Any, bool]:
        """Begin or resume a run. Return its journal, its input, and whether that is chunks."""
        if isinstance(value, Resume):
            return self.resume(thread, root, value), *self.input(thread)
        return await self.begin(thread, root, value, chunks, is_named), value, chunks

    async def begin(
        self, thread: Thread, root: NodeRun, value: Any, chunks: bool, is_named: bool
    ) -> Journal:
        self.check_owner(thread)
        thread.must_not_be_queued()
        if thread.state.status == "paused":
            problem = f"thread {thread.id!r:.80} is paused, and takes no new input"
            hint = "answer with Resume(...), or drop the pause with app.threads.abandon"
            if value is None:
                hint = f"None is an input too, so {RESUME}, or Resume(answer) to answer"
            raise RunError("THREAD_PAUSED", f"{problem}; {hint}")
        is_whole, run = not chunks or isinstance(value, list | tuple), root.run
        known = [self.codec.encode([*value] if chunks else value, "the input")] if is_whole else []
        options, unnamed = classes_of(run.options), not is_named
        thread.merge_metadata(run.metadata)
        thread.nodes = telling_nodes(self.node)
        has_own_state = root.state_value is not None
        kept = None if has_own_state else await salvaged(thread, self.node, self.codec, value)
        restarts = thread.log.may_restart()
        if state := kept or (restarts and thread.state.root_state):
            thread.add(state)  # It must outlive a run that ends before a step.
        record = records.run(self.node, run.seed, known, options, chunks=chunks, unnamed=unnamed)
        thread.add(stamped(record, self.codec, self._input_type))
        return Journal(thread)

    def resume(self, thread: Thread, root: NodeRun, resume: Resume) -> Journal:
        stored = thread.must_exist()
        self.check_owner(thread)
        if stored.status == "finished":
            problem = f"thread {thread.id!r:.80} has finished, so there is nothing to resume"
            raise RunError("ALREADY_FINISHED", f"{problem}; threads.get has its output")
        check_options(stored, root.run.options, resume.drop_options)
        journal = self.reopen(thread, root)
        update, options = resume.update, classes_of(root.run.options)
        states = update_records(stored, self.node, self.codec, update) if update else []
        answers = answer_records(stored, resume, self.codec)
        changed_options = None if options == stored.options else options
        thread.merge_metadata(root.run.metadata)
        thread.add(records.resume(changed_options), *answers, *states)
        journal.resumed()
        return journal

    def reopen(self, thread: Thread, root: NodeRun) -> Journal:
        """Return a journal for the thread's latest run, unless the graph has changed too much."""
        root.run.seed, root.run.codec = thread.state.run["seed"], self.codec
        journal = Journal(thread)
        journal.signatures.verify(root, self.node)
        return journal

    def input(self, thread: Thread) -> tuple[Any, bool]:
        """Return the recorded input of the latest run, and whether that is chunks."""
        run = thread.state.run
        record = run if "value" in run else thread.state.results.get(("input", ROOT))
        if record is None:
            problem = "this run stopped before the chunks of its input had ended"
            raise RunError("MISSING_INPUT", f"{problem}; start it again with the whole input")
        plan, stored, chunks = self.node.body, thread.state, bool(run.get("chunks"))
        value = read_value(record | {"chunks": chunks}, self.codec, self._input_type)
        if isinstance(plan, Plan) and plan.schema and self._migrations.is_behind(record):
            state, exact = stored.state_beside(record, ROOT), ROOT not in stored.states
            old = OldChanges(plan, self.codec, record, state, exact=exact)
            value = [*map(old.input, value)] if chunks else old.input(value)
        return value, chunks

    @property
    def _input_type(self) -> Type:
        """What a stored input is read as. That of a `StateGraph` is read as changes instead."""
        return ANY if keeps_state(self.node) else self.node.input_spec.type

    @property
    def _gives_state(self) -> bool:
        body = self.node.body
        return isinstance(body, Plan) and body.end.input is not None

    def _stream(self, thread: Thread, root: NodeRun, out: Pipe) -> CallerStream:
        # Under `events`, no caller reads the output's chunks.
        earlier = None if root.run.eager else thread.state.results.get(("delivered", ROOT))
        return CallerStream(out, earlier and earlier["value"], self.codec)

    def _audience(
        self, root: NodeRun, stream: CallerStream | None, out: Pipe | None
    ) -> Audience | None:
        """What the caller has read matters only to a state that would keep it."""
        plan = self.node.body
        if (stream or root.run.pace) and isinstance(plan, Plan) and keepers_of(self.node):
            return Audience(root, plan, stream, out)
        return None

    def _output(self, result: Any, stream: CallerStream | None) -> Outcome:
        if self._gives_state:  # The state is stored already.
            return {}
        if not stream:
            return {"value": self.codec.encode(result, "the output"), "chunks": False}
        stream.check_complete()
        return {"value": stream.encoded.tree("the output"), "chunks": True}

    def failure(self, thread: Thread, error: BaseException) -> Outcome | None:
        """Return what to record of an error, or None to leave the thread unchanged."""
        return {"error": type(error).__name__} if thread.saved else None

    async def _stop(
        self, journal: Journal, error: BaseException, status: _Ending, audience: Audience | None
    ) -> None:
        """Record a pause, or else that the run ends with `status`."""
        thread, refusal = journal.thread, journal.interrupts.refusal
        lapsed = journal.interrupts.lapsed()
        if is_only(error, Stopped) and len(lapsed) < len(thread.state.unanswered):
            outcome = (self.failure(thread, refusal) if refusal else None) or Outcome()
            outcome["lapsed"] = lapsed
            await _end(thread, records.end("paused", journal.next, **outcome))
            interrupts = self.interrupts(thread.state, journal.interrupts.payloads)
            raise refusal or Interrupted(thread.id, interrupts) from None
        if why := self.failure(thread, error):
            try:
                if isinstance(error, Exception):
                    why["text"] = text_of(error)
                for shown in audience.records() if audience else ():
                    thread.add(shown)
                end = records.end(status, journal.next, **why)
                await _end(thread, end, cancelled=not isinstance(error, Exception))
            except Exception as second:
                if second is not error:
                    note(error, f"and the checkpointer could not record this: {second}")


def _is_cancelled(error: BaseException, out: Pipe | None) -> bool:
    """Whether the caller ended the run: by a cancellation, by Ctrl-C, or by leaving its stream."""
    has_left = bool(out and out.closed) and is_only(error, Stopped)
    return has_left or is_cancel(error) or is_only(error, KeyboardInterrupt)


async def _run_and_drain(root: NodeRun, journal: Journal, work: Awaitable[Any]) -> Any:
    """Await the run, and then the streams that its nodes left open."""
    try:
        return await work
    except BaseException as stop:
        if is_only(stop, Stopped):
            await journal.streams.drain()
        raise
    finally:
        if root.run.detached:
            await close_detached(root.run)


async def _end(thread: Thread, end: Record, *, cancelled: bool = False) -> None:
    thread.add(end)
    await thread.flush_last(cancelled=cancelled)
