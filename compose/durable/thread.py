"""One thread of a checkpointer, owned for the length of an `async with` block."""

import os
import threading
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from typing import Any, Literal, Self, TypeVar

import anyio
from anyio.lowlevel import cancel_shielded_checkpoint, checkpoint_if_cancelled

from ..checkpoint.log import Log
from ..checkpoint.rows import ThreadRow
from ..checkpoint.store import Checkpointer
from ..errors import RunError
from ..forks import PerProcess
from ..runtime.loops import Loop
from ..waiting import Locked, retry, retry_blocking
from . import records
from .metadata import merged
from .recent import Recent
from .records import Record
from .thread_state import ThreadState

T = TypeVar("T")

_OPEN = PerProcess[set["Thread"]](set)
# These are separate from the nodes' threads, which may all be waiting for a store. Each class of
# store has its own, so a server that is away does not hold up a local file.
_POOLS = PerProcess[dict[type, ThreadPoolExecutor]](
    lambda: defaultdict(partial(ThreadPoolExecutor, 16, "edgewise-store"))
)
# These only say that work has begun, so they wait for the next record that is worth a commit.
_CAN_WAIT = frozenset(["begin", "caching", "call", "shape", "withheld"])
_CHANGE_ROW = frozenset(["run", "resume", "ticket", "end"])
_BRIEF_SECONDS = 0.002
_LAST_WRITE_SECONDS = 0.25


async def off_loop(store: Checkpointer, fn: Callable[[], T]) -> T:
    """Run `fn`, which calls `store`, and run it again for as long as the store is locked.

    Only the wait between two tries can be cancelled, so what `fn` did is always known.
    """
    return await retry(store, fn, partial(_in_thread, _POOLS.get()[type(store)]))


async def _in_thread(pool: ThreadPoolExecutor, fn: Callable[[], T]) -> T:
    await checkpoint_if_cancelled()
    future = pool.submit(copy_context().run, fn)
    if len(_OPEN.get()) == 1:
        # With no other stored run to serve, waiting here for a quick write is much cheaper than
        # putting the loop to sleep and waking it.
        with suppress(TimeoutError):
            future.exception(_BRIEF_SECONDS)
    if future.done():
        await cancel_shielded_checkpoint()
    else:
        loop, done = Loop(), anyio.Event()
        future.add_done_callback(lambda _: loop.call_soon(done.set))
        with anyio.CancelScope(shield=True):
            await done.wait()
    return future.result()


class Thread:
    """A claimed thread. `add` gathers records, and `flush` makes them durable as one entry."""

    def __init__(
        self,
        store: Checkpointer,
        thread_id: str,
        recent: Recent | None = None,
        *,
        load: bool = True,
    ) -> None:
        self._recent = recent or Recent()
        self._load = load
        self.store = store
        self.id = check_thread_id(thread_id)
        self.owner = os.urandom(12).hex()
        self.log = Log(thread_id)
        self.state = ThreadState()
        self.added = self.saved = 0  # how many calls of `add` were made, and are durable
        self._due = 0  # how many of them a flush must make durable
        self._unsent: list[tuple[str, ThreadRow | None]] = []  # entries that met a locked store
        self.metadata: dict[str, Any] = {}
        self.nodes: tuple[str, ...] = ()  # as in its row
        self.created_at = 0  # of a new thread; by default, the time of its first run
        self._is_row_due = False
        self.failure: BaseException | None = None
        self.on_first_flush: Callable[[], object] | None = None
        self._claimed = self._left = False
        self._adding = threading.Lock()  # Nodes in worker threads add records too.
        self._writing = threading.Lock()

    async def __aenter__(self) -> Self:
        _OPEN.get().add(self)
        try:
            await off_loop(self.store, self._open)
        except BaseException:
            await self.__aexit__()
            raise
        return self

    def _open(self) -> None:
        with self._writing:
            self._claimed = not self._left and self.store.claim(self.id, self.owner)
            if not self._claimed:
                problem = f"another run owns thread {self.id!r:.80}; wait until it pauses or ends"
                raise RunError("THREAD_BUSY", problem)
            if self._load:
                self.log, self.state = self._recent.take(self.store, self.id)
                if row := self.state.row:
                    self.metadata, self.nodes = dict(row.metadata), row.nodes

    async def __aexit__(self, *exception: object) -> None:
        _OPEN.get().discard(self)
        with anyio.CancelScope(shield=True):
            await off_loop(self.store, self._leave)

    def _leave(self) -> None:
        with self._writing:
            with self._adding:
                self._left = True
            if self.saved == self.added:
                self._recent.keep(self.log, self.state)
            if self._claimed:
                self.store.release(self.id, self.owner)

    def add(self, *added: Record) -> None:
        """Add records to the next entry. Those of one call are never split between entries."""
        with self._adding:
            if self._left:  # An abandoned worker thread may outlive its run.
                problem = f"the run that owned thread {self.id!r:.80} has ended"
                raise RunError("THREAD_BUSY", problem)
            self.added += 1
            if not added or not all(record["kind"] in _CAN_WAIT for record in added):
                self._due = self.added
            for record in added:
                self.log.add(record)
                self.state.add(record)
                self._is_row_due |= record["kind"] in _CHANGE_ROW

    def merge_metadata(self, given: object) -> None:
        """Add to the thread's metadata, which is stored with the next entry."""
        if given is not None:
            with self._adding:
                self.metadata, self._is_row_due = merged(self.metadata, given), True

    def write(self) -> None:
        """Flush from a worker thread. After a failure nothing is written, so the log has no gap."""
        try:
            retry_blocking(self.store, self._write)
        except RunError as error:  # such as a store that stayed locked
            self.failure = error
            raise

    async def flush(self) -> None:
        """Store the added records. If this is cancelled, the next flush stores them."""
        if self.saved < self._due:
            try:
                await off_loop(self.store, self._write)
            except RunError as error:
                self.failure = error
                raise
        if notify := self.on_first_flush:
            self.on_first_flush = None
            notify()

    async def flush_last(self, *, cancelled: bool) -> None:
        """Flush even in a cancelled run, which waits only briefly for a locked store.

        asyncio delivers a cancellation only once, so the caller must say if it has seen one.
        """
        with anyio.move_on_after(_LAST_WRITE_SECONDS, shield=True):
            await self.flush()
        if not cancelled:
            await self.flush()

    def _write(self) -> None:
        """Append the unsent entries to the store. This blocks, and may raise `Locked`."""
        with self._writing:
            if self.failure:
                raise self.failure
            with self._adding:
                count = self.added
                if entry := self.log.take():
                    self._unsent.append((entry, self._take_row()))
            try:
                while self._unsent:
                    self.store.append(self.id, self.owner, *self._unsent[0])
                    del self._unsent[0]
            except Locked:
                raise
            except BaseException as error:
                self.failure = error
                raise
            self.saved = count

    def _take_row(self) -> ThreadRow | None:
        """Return the row that goes with the next entry, unless it is as it was."""
        stored = self.state
        if not (self._is_row_due and stored.owner):
            return None
        self._is_row_due, earlier = False, stored.row
        created_at = earlier.created_at if earlier else self.created_at or stored.time
        stored.row = ThreadRow(
            self.id,
            stored.owner["graph"],
            stored.status or ("submitted" if stored.submission else "running"),
            created_at,
            max(stored.time, earlier.updated_at if earlier else created_at),
            self.metadata,
            stored.owner.get("file", ""),
            self.nodes,
        )
        return stored.row

    async def delete(self) -> None:
        await off_loop(self.store, lambda: self.store.delete(self.id, self.owner))
        self.log = Log(self.id)  # An empty log takes no place among the recent threads.

    async def close_submission(
        self, submission: str, status: Literal["failed", "cancelled"]
    ) -> None:
        """End a run that is on the fleet and that no worker has, unless it has ended."""
        if self.state.open_submission == submission:
            self.add(records.end(status, self.state.next))
            await self.flush()

    def must_not_be_queued(self) -> None:
        if self.state.open_submission:
            problem = f"thread {self.id!r:.80} has a run on the fleet"
            raise RunError("THREAD_BUSY", f"{problem}; wait for it with Resume(), or abandon it")

    def must_exist(self) -> ThreadState:
        return must_exist(self.state, self.id)


def must_exist(stored: ThreadState, thread_id: str) -> ThreadState:
    if not stored.run:
        problem = f"there is no thread {thread_id!r:.80}; app.threads.list() has those that exist"
        raise RunError("UNKNOWN_THREAD", problem)
    return stored


def check_thread_id(thread_id: object) -> str:
    if not isinstance(thread_id, str) or not thread_id:
        raise RunError("BAD_OPTION", f"thread_id is {thread_id!r:.60}; give some text")
    return thread_id
