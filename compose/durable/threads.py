"""`app.threads`: looking at stored runs, and changing them."""

from __future__ import annotations

import builtins
import os
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from datetime import datetime
from functools import partial
from typing import Any

import anyio

from ..checkpoint.delta import Json, apply, diff
from ..checkpoint.log import Log
from ..checkpoint.rows import ThreadRow, now
from ..errors import RunError
from ..events import Event
from . import records
from .past import PastEvents
from .records import Record
from .remote_threads import delete_remote_threads
from .search import query_for, search
from .signatures import telling_nodes
from .snapshot import Snapshot, Status, ThreadInfo, as_datetime
from .state import replaced_fields, replacing, update_records
from .stops import POLL_SECONDS, Stop, request_stop
from .storage import Storage
from .thread import Thread, check_thread_id, must_exist, off_loop
from .thread_state import ThreadState

_WHOLE_EVERY = 128  # A history keeps one in this many states whole, to rebuild the rest quickly.


class Threads:
    """The threads in a `Runnable`'s checkpointer. One that a run owns cannot be changed."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._store = storage.store

    async def list(self) -> builtins.list[str]:
        """The ids of all threads, sorted."""
        return await off_loop(self._store, self._store.threads)

    async def search(
        self,
        metadata: Mapping[str, Any] | None = None,
        status: Status | None = None,
        updated_before: datetime | None = None,
        limit: int = 100,
        after: str | None = None,
    ) -> builtins.list[ThreadInfo]:
        """A page of this graph's threads that meet every condition, newest created first.

        A thread must have each item of `metadata`. `after` is the last id of the page before.
        """
        root = self._storage.node
        query = query_for(root, metadata, status, updated_before, limit)
        after = None if after is None else check_thread_id(after)
        return await off_loop(self._store, partial(search, self._store, root, query, after))

    async def get(self, thread_id: str) -> Snapshot:
        """The thread as it is now."""
        stored, status = await self._latest(thread_id)
        snapshot = Snapshot(self._storage, thread_id, stored, status)
        if stored.row:  # That of a fork is later than its last record.
            snapshot.updated_at = as_datetime(stored.row.updated_at)
        return snapshot

    async def cancel(self, thread_id: str) -> bool:
        """Ask the run on this thread to stop at once, in any process. False if none is running.

        Its caller gets `RUN_STOPPED`, and `Resume()` goes on from its last finished nodes.
        """
        stored = await self._request_stop(thread_id, "cancel")
        if stored and (submission := stored.open_submission):
            await self._close_unheard(thread_id, submission)
        return bool(stored)

    async def pause(self, thread_id: str) -> bool:
        """Ask the run on this thread to start no more nodes. False if none is running.

        Its caller gets `Interrupted` once the running nodes have finished, and `Resume()` goes on.
        """
        return bool(await self._request_stop(thread_id, "pause"))

    async def history(self, thread_id: str) -> builtins.list[Snapshot]:
        """The thread before each step of the root graph and at each stop, oldest first."""
        stored, states, found = ThreadState(), StateHistory(), []

        def on_record(record: Record) -> None:
            stored.add(record)
            if record["kind"] in ("step", "end"):
                found.append(Snapshot(self._storage, thread_id, stored, stored.status or "running"))
                found[-1]._state = states.add(stored.root_state)

        stored.row = await self._row(thread_id)
        await self._read(thread_id, on_record)
        refusal = self._storage.refusal_of(must_exist(stored, thread_id), thread_id)
        for snapshot in found:  # The past of a thread belongs to whoever has the thread now.
            snapshot._foreign = refusal
        return found

    async def events(self, thread_id: str) -> builtins.list[Event]:
        """The events of the thread's recorded runs, at every depth. No node runs again."""
        stored, past = ThreadState(), PastEvents(self._storage)

        def on_record(record: Record) -> None:
            stored.add(record)
            past.add(record)

        await self._read(thread_id, on_record)
        if refusal := self._storage.refusal_of(must_exist(stored, thread_id), thread_id):
            raise refusal
        return past.events

    async def update(self, thread_id: str, changes: Mapping[str, Any]) -> None:
        """Change fields of the state. In a `StateGraph` the changes go through the reducers."""
        async with Thread(self._store, thread_id, self._storage.recent) as thread:
            self._storage.check_owner(thread)
            thread.must_not_be_queued()
            self._add_update(thread, changes, _last_end(thread.must_exist()))
            await thread.flush()

    def _add_update(self, thread: Thread, changes: Mapping[str, Any], end: Record) -> None:
        stored, storage = thread.state, self._storage
        states = update_records(stored, storage.node, storage.codec, changes)
        replaced = replaced_fields(storage.node, changes)
        if replaced and stored.is_cut_short:  # What the run left must not come back into these.
            end["overwritten"] = sorted(replaced)
        thread.add(*states, end)

    async def fork(
        self, thread_id: str, *, at: Snapshot | int | None = None, to: str | None = None
    ) -> str:
        """Copy a thread to the new id `to`, or to one that is made, and return that id.

        `at` is a snapshot of it, or an index into its `history`; by default all is copied. A copy
        from the middle of a run is paused there, and goes on with `Resume()`.
        """
        async with self._copying(thread_id, at, to) as copy:
            return copy.id

    async def _fork_with_state(
        self,
        at: Snapshot,
        to: str,
        values: Mapping[str, Any],
        check: Callable[[Any], None],
        metadata: Mapping[str, Any],
    ) -> None:
        """See `internal.fork_with_state`."""
        storage = self._storage

        def edit(copy: Thread) -> None:
            storage.check_owner(copy)
            copy.merge_metadata(metadata)
            if values:
                self._add_update(copy, replacing(storage.node, values), _end_of_copy(copy.state))
                assert copy.state.root_state
                check(storage.state(copy.state.root_state))

        async with self._copying(at.thread_id, at, to) as copy:
            await anyio.to_thread.run_sync(edit, copy)

    @asynccontextmanager
    async def _copying(
        self, thread_id: str, at: Snapshot | int | None, to: str | None
    ) -> AsyncIterator[Thread]:
        """Give the copy of a thread, which is stored only if the block does not raise."""
        if isinstance(at, int):
            history = await self.history(thread_id)
            if isinstance(at, bool) or not -len(history) <= at < len(history):
                problem = f"at is {at}, but the history has {len(history)} items"
                raise RunError("BAD_OPTION", problem)
            at = history[at]
        if at is not None and getattr(at, "thread_id", None) != thread_id:
            problem = f"at is {at!r:.80}; give a snapshot of thread {thread_id!r:.80}"
            raise RunError("BAD_OPTION", f"{problem}, or an index into its history")
        async with Thread(self._store, os.urandom(12).hex() if to is None else to) as copy:
            if copy.state.run:
                raise RunError("BAD_OPTION", f"thread {to!r:.80} exists; fork to another id")

            def is_there() -> bool:
                return isinstance(at, Snapshot) and at._position == copy.state.position

            def on_record(record: Record) -> None:
                if not is_there():
                    copy.add({key: part for key, part in record.items() if key != "unnamed"})

            await self._read(thread_id, on_record)
            if at is not None and must_exist(copy.state, thread_id) and not is_there():
                problem = f"thread {thread_id!r:.80} was deleted after that snapshot was taken"
                raise RunError("BAD_OPTION", f"{problem}; take a new one with threads.get")
            if any("relayed" in interrupt for interrupt in copy.state.open):
                problem = "the thread waits inside a remote graph, whose run cannot be copied"
                raise RunError("BAD_OPTION", f"{problem}; fork from before that node, with at=")
            must_exist(copy.state, thread_id)
            copy.created_at = now()
            if row := await self._row(thread_id):
                copy.metadata, copy.nodes = dict(row.metadata), row.nodes
            yield copy
            if not copy.state.end:
                copy.add(_end_of_copy(copy.state))
            await copy.flush()

    async def abandon(self, thread_id: str) -> None:
        """Drop a run that has not finished, and keep the state. The thread counts as finished."""
        async with Thread(self._store, thread_id, self._storage.recent) as thread:
            self._storage.check_owner(thread)
            if thread.must_exist().status != "finished":
                thread.add(records.end("finished", [], open=[], abandoned=True))
                await thread.flush()

    async def adopt(self, thread_id: str) -> None:
        """Make a thread this graph's, as after the graph or its file was renamed."""
        async with Thread(self._store, thread_id, self._storage.recent) as thread:
            thread.must_not_be_queued()
            stored = thread.must_exist()
            thread.nodes = telling_nodes(self._storage.node)
            thread.add(records.adopt(self._storage.node), _last_end(stored))
            await thread.flush()

    async def delete(self, thread_id: str) -> None:
        """Remove a thread with all its history, even a damaged one. An unknown id is no error.

        The threads in which its remote nodes ran go too, at any depth.
        """
        async with Thread(self._store, thread_id, load=False) as thread:
            await delete_remote_threads(thread, self._storage.node)
            await thread.delete()

    async def _latest(self, thread_id: str) -> tuple[ThreadState, str]:
        """Return a thread's latest run, and its status."""

        def read() -> tuple[ThreadState, bool]:
            # The claim is checked on both sides, as a run may begin or end during the read.
            owned = self._store.is_claimed(check_thread_id(thread_id))
            stored = self._storage.recent.read(self._store, thread_id)
            return stored, owned or self._store.is_claimed(thread_id)

        stored, owned = await off_loop(self._store, read)
        status = "running" if must_exist(stored, thread_id).open_submission or owned else "failed"
        return stored, stored.status or status

    async def _request_stop(self, thread_id: str, stop: Stop) -> ThreadState | None:
        """Return the run that was asked to stop, or None if the thread is not running."""
        if not await self._row(thread_id):
            return None
        stored, status = await self._latest(thread_id)
        if refusal := self._storage.refusal_of(stored, thread_id):
            raise refusal
        if status != "running":
            return None
        ask = partial(request_stop, self._store, thread_id, stored.stretch, stop)
        await off_loop(self._store, ask)
        return stored

    async def _close_unheard(self, thread_id: str, submission: str) -> None:
        """Cancel a queued run here if no caller or worker is there to do it."""
        is_claimed = partial(self._store.is_claimed, thread_id)
        for _ in range(12):
            row = await self._row(thread_id)
            if not row or row.status != "submitted" or await off_loop(self._store, is_claimed):
                return
            await anyio.sleep(POLL_SECONDS / 4)
        with suppress(RunError):  # If a worker has come by now, it obeys the request.
            async with Thread(self._store, thread_id, self._storage.recent) as thread:
                await thread.close_submission(submission, "cancelled")

    async def _row(self, thread_id: str) -> ThreadRow | None:
        return await off_loop(self._store, partial(self._store.row, check_thread_id(thread_id)))

    async def _read(self, thread_id: str, on_record: Callable[[Record], None]) -> None:
        """Call `on_record` with every record of a thread, oldest first."""
        load = partial(Log.load, self._store, check_thread_id(thread_id), on_record, whole=True)
        await off_loop(self._store, load)


def _last_end(stored: ThreadState) -> Record:
    """The record that closes a change to a thread. A run that never ended has crashed."""
    return stored.end | {"time": now()} if stored.end else records.end("failed", stored.next)


def _end_of_copy(stored: ThreadState) -> Record:
    """The record that closes a fork. One from the middle of a run is paused there."""
    return _last_end(stored) if stored.end else records.end("paused", stored.next)


class StateHistory:
    """The states of a thread's history, kept as differences so that they take linear space."""

    def __init__(self) -> None:
        self._records: list[Record] = []  # each with a patch for its value
        self._last: Json = None

    def add(self, state: Record | None) -> Callable[[], Record | None]:
        """Keep a state record, and return the function that rebuilds it."""
        if state is None:
            return lambda: None
        if not self._records or state["value"] is not self._last:
            is_whole = len(self._records) % _WHOLE_EVERY == 0
            patch = [state["value"]] if is_whole else diff(self._last, state["value"])
            self._records.append(state | {"value": patch})
            self._last = state["value"]
        return partial(self._rebuilt, len(self._records) - 1)

    def _rebuilt(self, index: int) -> Record:
        value = None
        for record in self._records[index - index % _WHOLE_EVERY : index + 1]:
            value = apply(value, record["value"])
        return self._records[index] | {"value": value}
