"""Runs that a caller submits through the store, and a worker in another process continues.

A submission is a record that hands a run, as its log then stands, to whichever worker comes. It is
open until the log has an `end`, so a worker that comes twice, or late, runs nothing.
"""

import os
from collections.abc import Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Literal, Protocol, cast

import anyio

from ..checkpoint.log import Log
from ..control import Resume
from ..errors import Interrupted, RemoteError, RunError, note
from ..plan.model import Arguments
from ..runtime.context import Context, NodeRun, Run, error_path, widest_first
from ..runtime.entry import Entry, RunFunction
from ..runtime.group import is_cancel
from ..runtime.intercepting import Interceptor
from ..runtime.pipe import Pipe
from . import records
from .journal import Journal
from .metadata import merged
from .records import Outcome, Record
from .remote_threads import delete_remote_threads
from .signatures import fingerprint
from .snapshot import Snapshot
from .stops import StopListener
from .storage import Storage
from .thread import Thread, check_thread_id, off_loop
from .thread_state import ThreadState

# The ids of a worker's own options, which its runs must not pass on to other workers.
_WORKER_OPTIONS = ContextVar[frozenset[int]]("edgewise.options", default=frozenset())
_CLOSING_SECONDS = 8  # for a cancelled worker to let go, or a dead one's claim to run out


class Queue(Protocol):
    """Brings the submissions of one graph to a worker, which calls `continue_run`."""

    def check_caller(self) -> None:
        """Raise `RunError` if the current task cannot use this queue."""

    async def run(self, fingerprint: str, thread_id: str, submission: str) -> list[str]:
        """Wait for a worker. Return a code and a message if none took the run to an end."""

    async def cancel(self, submission: str) -> None:
        """Stop the worker that has this submission, even if the current task is cancelled."""


class CallerStorage(Storage):
    """The storage of a remote `Runnable`. It serves `threads`, and the workers record the runs."""

    def __init__(self, storage: Storage, queue: Queue) -> None:
        super().__init__(storage.store, storage.node)
        self.queue, self.fingerprint = queue, fingerprint(storage.node)

    async def run(
        self, root: NodeRun, run: RunFunction, value: Any, chunks: bool, out: Pipe | None
    ) -> Any:
        if root.state:
            raise RunError("BAD_OPTION", "state= does not travel; put it in the input")
        return await run(value, chunks and not isinstance(value, Resume), out)

    async def invoke(self, value: Any, ctx: Context) -> Any:
        """Have a worker run on `value`, and return the output. This is the remote node's body."""
        self.queue.check_caller()
        call = _RemoteCall(self, ctx, dict(value) if type(value) is Arguments else value)
        if recorder := call.node_run.run.recorder:
            # The output is recorded first, since a rerun could not find a deleted thread.
            output = await recorder.once(
                call.node_run, "remote", lambda _: call.in_stored_run(), of=self.node.output
            )
        else:
            output = await call.alone()
        if not call.is_named:
            with suppress(RunError):
                async with Thread(self.store, call.thread_id, self.recent) as thread:
                    await delete_remote_threads(thread, self.node)
                    await thread.delete()
        return output


class _Answers(list[Record]):
    """Stands in for a `Resume`: answers that an outer graph has already stored."""


class _RemoteCall:
    """One call of a remote `Runnable`, on one thread."""

    def __init__(self, storage: CallerStorage, ctx: Context, value: Any) -> None:
        self.storage, self.node_run, self.value = storage, ctx._node_run, value
        self.options = [
            option
            for option in ctx.options(object)
            if id(option) not in _WORKER_OPTIONS.get()
            and not (isinstance(option, Interceptor) and option._stays_local)
        ]
        self.is_named = not self.node_run.parent and ctx.thread_id is not None
        if self.is_named:
            self.thread_id = check_thread_id(ctx.thread_id)
        elif isinstance(value, Resume):
            raise RunError("UNKNOWN_THREAD", "Resume needs the thread_id= of the paused run")
        else:  # With `ctx.key`, a rerun finds its thread again.
            self.thread_id = ctx.key if self.node_run.run.recorder else os.urandom(12).hex()
        self.metadata = None if self.node_run.parent else self.node_run.run.metadata
        self.hint = f"Go on with invoke(Resume(), thread_id={self.thread_id!r:.80})"

    async def alone(self) -> Any:
        """Run where no outer graph records the call."""
        only_waits = isinstance(self.value, Resume) and self.value == Resume()
        if only_waits and (submission := (stored := await self._latest()).open_submission):
            known = stored.row.metadata if stored.row else {}
            if self.metadata and merged(known, self.metadata) != known:
                problem = f"thread {self.thread_id!r:.80} is running, so takes no new metadata"
                raise RunError("THREAD_BUSY", f"{problem}; wait for it with Resume() alone")
            stored = await self._wait(submission)  # The run is another caller's to cancel.
        else:
            stored = await self._run(self.value)
        self.is_named = not stored.run.get("unnamed")
        return self._output(stored)

    async def in_stored_run(self) -> Any:
        """Run as a node of a stored run, which takes over the remote graph's interrupts."""
        journal = cast(Journal, self.node_run.run.recorder)
        interrupts = journal.interrupts
        # This is durable before the remote thread exists, so that a deletion always finds that.
        if not journal.recall(self.node_run, "remote call"):
            journal.record(self.node_run, "remote call", self.node_run.key)
        await journal.flush()
        stored, refusal = await self._latest(), None
        if stored.status in (None, "failed", "cancelled"):
            # The outer run has checked its options, and may have dropped some.
            resume = Resume(drop_options=[name for name, *_ in stored.options])
            stored = await self._run(resume if stored.run else self.value, stored.open_submission)
        while stored.status == "paused":
            payloads = [each.payload for each in self.storage.interrupts(stored, {})]
            answers = interrupts.relay(self.node_run, stored.open, payloads, refusal)
            stored = await self._run(_Answers(answers))
            refusal = (stored.end or {}).get("message")
        return self._output(stored)

    async def _run(self, value: Any, submitted: str | None = None) -> ThreadState:
        """Have the run taken to its next pause or its end, and return the thread as it is then."""
        submission = submitted or os.urandom(12).hex()
        try:
            if not submitted:
                await self._submit(submission, value)
            return await self._wait(submission)
        except anyio.get_cancelled_exc_class():
            await self.storage.queue.cancel(submission)
            await self._close(submission, "cancelled")
            raise

    async def _submit(self, submission: str, value: Any) -> None:
        """Store an input, a `Resume` or `_Answers` under a new submission."""
        storage = self.storage
        run = Run(thread_id=self.thread_id, options=tuple(((), o) for o in self.options))
        run.metadata = self.metadata
        root = NodeRun(run, None, storage.node.name, 1, None)
        async with Thread(storage.store, self.thread_id, storage.recent) as thread:
            thread.must_not_be_queued()
            if isinstance(value, _Answers):
                thread.add(records.resume(), *value)
            elif isinstance(value, Resume):
                storage.resume(thread, root, value)
            else:
                if thread.state.root_state:  # The worker starts from it, and reads nothing older.
                    thread.log.may_restart()
                    thread.add(thread.state.root_state)
                await storage.begin(thread, root, value, False, self.is_named)
            caller = self.node_run.run  # A graph around this node keeps its own breakpoints.
            pause_before = caller.pause_before if caller.call is self.node_run else frozenset()
            thread.add(records.submission(submission, self._encoded_options(), pause_before))
            await thread.flush()

    def _encoded_options(self) -> list[object]:
        try:
            return [self.storage.codec.encode(each, "an option") for each in self.options]
        except RunError as error:
            hint = (
                "Options reach a worker through the store. Declare a class of data in "
                "compile(types=[...]). Give a live object, such as a connection, a meter or a "
                "rate limit, to worker(options=[...]), and aim yours elsewhere"
            )
            raise RunError(error.code, f"{error.args[1]}. {hint}") from None

    async def _wait(self, submission: str) -> ThreadState:
        storage = self.storage
        refusal: list[str] = []
        try:
            with StopListener(storage.store, self.thread_id, submission) as stops:
                if not self.node_run.parent and (on_start := self.node_run.run.on_start):
                    on_start()
                refusal = await storage.queue.run(storage.fingerprint, self.thread_id, submission)
            if stops.was_cancelled:  # No worker may have the run yet.
                await storage.queue.cancel(submission)
                await self._close(submission, "cancelled")
            stored = await self._outcome(submission)
        except RunError as error:  # The submission stays open, as the run may well be going on.
            raise RunError(error.code, f"{error.args[1]}. {self.hint}") from None
        if stored and stored.end and _is_from_worker(stored.end):
            return stored
        await self._close(submission, "failed")
        code, problem = refusal or ("RUN_STOPPED", "the run was stopped from elsewhere")
        raise RunError(code, f"{problem}. {self.hint}")

    async def _latest(self) -> ThreadState:
        store = self.storage.store
        return await off_loop(store, lambda: self.storage.recent.read(store, self.thread_id))

    async def _outcome(self, submission: str) -> ThreadState | None:
        """Return the thread as the submission left it, though another run may have begun since."""
        if _submission_of(stored := await self._latest()) == submission:
            return stored if stored.end else None
        store, stored = self.storage.store, ThreadState()

        def has_ended() -> bool:
            return bool(stored.end) and _submission_of(stored) == submission

        def add(record: Record) -> None:
            if not has_ended():
                stored.add(record)

        await off_loop(store, lambda: Log.load(store, self.thread_id, add, whole=True))
        return stored if has_ended() else None

    async def _close(self, submission: str, status: Literal["failed", "cancelled"]) -> None:
        """End the run with `status`, unless it has ended. `Resume()` then goes on with it."""
        with anyio.move_on_after(_CLOSING_SECONDS, shield=True), suppress(RunError):
            is_open = (await self._latest()).open_submission == submission
            while is_open:
                try:
                    async with Thread(self.storage.store, self.thread_id) as thread:
                        await thread.close_submission(submission, status)
                    return
                except RunError as error:
                    if error.code != "THREAD_BUSY":
                        raise
                await anyio.sleep(0.05)

    def _output(self, stored: ThreadState) -> Any:
        if stored.end and "message" in stored.end:
            raise self._error(stored.end)
        if stored.status == "paused":
            raise Interrupted(self.thread_id, self.storage.interrupts(stored, {}))
        return Snapshot(self.storage, self.thread_id, stored, "finished").output

    def _error(self, end: Record) -> RunError:
        """Rebuild the error that `WorkerStorage.failure` recorded."""
        node_run = self.node_run
        if "code" in end:
            error = RunError(end["code"], end["message"])
        else:
            error = RemoteError(end["error"], end["message"])
        # A stored run around this call finds the thread again by itself.
        if end["status"] != "paused" and not node_run.run.recorder:
            kept = f"The remote graph keeps this run as thread {self.thread_id!r:.80}"
            note(error, kept if node_run.parent else self.hint)
        for name in end["path"]:
            node_run = NodeRun(node_run.run, node_run, name, 1, None)
        node_run.annotate_error(error)
        return error


def _is_from_worker(end: Record) -> bool:
    return "message" in end or (end["status"] in ("paused", "finished") and "abandoned" not in end)


def _submission_of(stored: ThreadState) -> str | None:
    return stored.submission["id"] if stored.submission else None


@dataclass
class _Submitted:
    """Stands in for the input of a worker's run, which is in the log."""

    submission: str
    thread: Thread | None = None  # once the submission is found in it


class _AlreadyEnded(Exception):
    """The submitted run ended before this worker came."""


class WorkerStorage(Storage):
    """The storage of a graph on a worker, which only continues submitted runs."""

    def __init__(self, storage: Storage, options: Sequence[object]) -> None:
        super().__init__(storage.store, storage.node)
        self.options, self.fingerprint = options, fingerprint(storage.node)

    async def continue_run(self, thread_id: str, submission: str) -> list[str]:
        """Take a submitted run to its next pause or its end, and leave the outcome in its log.

        Return a code and a message if the run cannot be served. Raise only if the store fails.
        """
        _WORKER_OPTIONS.set(frozenset(map(id, self.options)))
        while True:
            submitted = _Submitted(submission)
            try:
                entry = Entry(self.node, self, thread_id=thread_id, options=self.options)
                await entry.from_value(submitted, None)
                return []
            except Exception as error:
                thread = submitted.thread
                if thread and thread.failure:
                    raise thread.failure from None
                if thread and thread.state.end:
                    return []  # The run paused or failed, which the log says.
                code = error.code if isinstance(error, RunError) else "BAD_OPTION"
                if code == "CHECKPOINT_FAILED":
                    raise
                if code != "THREAD_BUSY" or thread:
                    return [code, str(error).removeprefix(f"{code}: ")]
            await anyio.sleep(0.2)  # A lost worker's claim is running out.

    async def enter(
        self, thread: Thread, root: NodeRun, value: Any, chunks: bool, is_named: bool
    ) -> tuple[Journal, Any, bool]:
        stored = thread.state
        if not stored.submission or _submission_of(stored) != value.submission:
            problem = f"the worker does not find this run in thread {thread.id!r:.80}"
            hint = "it has another database than the caller, or another call took the thread"
            raise RunError("UNKNOWN_THREAD", f"{problem}: {hint}")
        value.thread = thread
        if stored.end:
            raise _AlreadyEnded
        options = cast("list[object]", self.codec.decode(stored.submission["value"]))
        aimed = [*root.run.options, *(((), option) for option in options)]
        root.run.options = widest_first(aimed)
        root.run.pause_before = records.breakpoints(stored.submission)
        journal = self.reopen(thread, root)
        thread.add()  # This has the first step recorded, unless it is only replayed.
        if stored.signatures:
            journal.resumed()
        return journal, *self.input(thread)

    def failure(self, thread: Thread, error: BaseException) -> Outcome | None:
        """A cancelled worker leaves the submission open, for the next one or for the caller."""
        if is_cancel(error):
            return None
        record: Outcome = {"error": type(error).__name__, "path": list(error_path(error))}
        if isinstance(error, RemoteError):
            return record | {"error": error.type_name, "message": error.message}
        if isinstance(error, RunError):
            return record | {"code": error.code, "message": str(error.args[1])}
        return record | {"message": str(error)}
