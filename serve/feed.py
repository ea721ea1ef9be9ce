"""Handing the events of a run to its readers, in order and in bounded memory."""

import asyncio
import threading
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import suppress

import anyio

from .errors import log
from .events import Kind, RunEvent, data_of, size_of
from .kept import History

AHEAD = 64_000  # how many bytes a run may be ahead of a reader before it waits
MOST_UNREAD = 32_000_000  # how far it may be ahead where it cannot wait
PATIENCE_SECONDS = 2.0  # how long a run waits where it must not wait for ever
_IN_FLIGHT = 8  # emitted values on their way from worker threads


def _notice(event_id: int, count: int) -> RunEvent:
    return RunEvent(event_id, "dropped", None, data_of({"count": count}))


class Reader:
    """The events that one client has yet to read. The run waits without limit for its `owner`."""

    def __init__(self, feed: "Feed", missed: Iterable[RunEvent] | None, *, is_owner: bool) -> None:
        self._feed, self.is_owner = feed, is_owner
        self._queue = deque(missed or ())
        self._wake = asyncio.Event()
        self._has_ending = False
        self.unread = sum(event.size for event in self._queue)
        self.has_gap = missed is None  # so it gets only the ending, and no text with a hole in it
        self.holds_back = not self.has_gap
        self._dropped = self._last_id = 0

    def put(self, event: RunEvent, *, is_last: bool = False) -> None:
        """Queue an event. A reader that the run has left too far behind gets only the last."""
        if is_last and self._dropped:  # Under the id of the last event that it stands for.
            self._queue.append(_notice(self._last_id, self._dropped))
        self._last_id = event.id
        if not (self.holds_back or is_last) and self.unread > MOST_UNREAD:
            self._dropped = len(self._queue)
            self._queue.clear()
            self.unread, self.has_gap = 0, True
        if is_last or not self.has_gap:
            self._queue.append(event)
            self.unread += event.size
            self._has_ending = is_last
            self._wake.set()
        elif self._dropped:
            self._dropped += 1

    async def events(self) -> AsyncIterator[RunEvent]:
        """Yield the events up to the run's last one."""
        while self._queue or not self._has_ending:
            if not self._queue:
                self._wake.clear()
                await self._wake.wait()
                continue
            event = self._queue.popleft()
            self.unread -= event.size
            self._feed.note_room()
            yield event


class Feed:
    """Numbers the events of one run, and gives each to `keep` and to every reader."""

    def __init__(self, keep: Callable[[RunEvent], None]) -> None:
        self.history = History()
        self.chunks_made: Callable[[], int] = lambda: 0
        self._keep = keep
        self._readers: set[Reader] = set()
        self._room = asyncio.Event()
        self._has_ended = self._has_dropped = False
        self._dropped = 0  # emitted values of whose loss the readers have yet to be told
        # An emitted value waits here for the chunks that were made before it.
        self._waiting = deque[tuple[int, object, bytes]]()
        self._waiting_size = self._chunks_sent = 0
        self._loop, self._thread = asyncio.get_running_loop(), threading.get_ident()
        self._permits, self._permits_owed = threading.Semaphore(_IN_FLIGHT), 0
        self._threads_wait = True

    def open(self, missed: Iterable[RunEvent] | None = (), *, is_owner: bool = False) -> Reader:
        """Add a reader that starts with the events that it has missed. None means a gap."""
        self._readers.add(reader := Reader(self, missed, is_owner=is_owner))
        return reader

    def close(self, reader: Reader) -> None:
        """Remove a reader whose client has left."""
        self._readers.discard(reader)
        self.note_room()

    async def send_chunk(self, chunk: object) -> None:
        """Send a chunk, and wait while a reader is too far behind."""
        self._send("chunk", chunk, data_of(chunk))
        self._chunks_sent += 1
        self._send_waiting(self._chunks_sent)
        while self._unread() > AHEAD:
            self._room.clear()
            with anyio.move_on_after(PATIENCE_SECONDS) as patience:
                await self._room.wait()
            if patience.cancelled_caught:
                self._leave_behind(AHEAD)

    def emit(self, value: object) -> None:
        """Send an emitted value from any thread. Only a worker thread can wait for a reader."""
        data = data_of(value, lenient=True)
        if threading.get_ident() == self._thread:
            self._emit(value, data)
        # The wait has an end, since the event loop may itself be blocked on this thread.
        elif self._permits.acquire(timeout=PATIENCE_SECONDS if self._threads_wait else 0):
            self._threads_wait = True
            with suppress(RuntimeError):  # An abandoned thread may outlive the loop.
                self._loop.call_soon_threadsafe(self._emit_with_permit, value, data)
        else:
            self._threads_wait = False
            with suppress(RuntimeError):
                self._loop.call_soon_threadsafe(self._emit, value, data)

    def flush(self) -> None:
        """Send the emitted values whose chunks will never come."""
        self._send_waiting(self.chunks_made())
        self._tell_of_loss()

    def end(self, event: RunEvent) -> None:
        """Send the last event."""
        self._has_ended = True
        for reader in self._readers:
            reader.put(event, is_last=True)
        self._readers.clear()
        self.note_room()

    def note_room(self) -> None:
        """Let the run go on, if its readers have caught up."""
        if self._unread() + self._waiting_size <= AHEAD and self._permits_owed:
            self._permits.release(self._permits_owed)
            self._permits_owed = 0
        if self._unread() <= AHEAD:
            self._room.set()

    def _emit_with_permit(self, value: object, data: bytes) -> None:
        self._emit(value, data)
        self._permits_owed += 1
        self.note_room()

    def _emit(self, value: object, data: bytes) -> None:
        if self._has_ended:
            return
        self._leave_behind(MOST_UNREAD)
        if self._unread() + self._waiting_size > MOST_UNREAD:
            self._dropped += 1
            if not self._has_dropped:
                log.warning("a run emits faster than its client reads, so some values are dropped")
            self._has_dropped = True
            return
        self._tell_of_loss()
        self._waiting.append((self.chunks_made(), value, data))
        self._waiting_size += size_of(data)
        self._send_waiting(self._chunks_sent)

    def _send_waiting(self, chunks: int) -> None:
        while self._waiting and self._waiting[0][0] <= chunks:
            _, value, data = self._waiting.popleft()
            self._waiting_size -= size_of(data)
            self._send("emitted", value, data)

    def _send(self, kind: Kind, value: object, data: bytes) -> None:
        self._deliver(RunEvent(self.history.next_id(), kind, value, data))

    def _tell_of_loss(self) -> None:
        if self._dropped:
            self._deliver(_notice(self.history.next_id(), self._dropped))
            self._dropped = 0

    def _deliver(self, event: RunEvent) -> None:
        self._keep(event)
        for reader in self._readers:
            reader.put(event)

    def _unread(self) -> int:
        return max((reader.unread for reader in self._readers if reader.holds_back), default=0)

    def _leave_behind(self, size: int) -> None:
        """Stop waiting for the readers, other than an owner, that have more than this to read."""
        for reader in self._readers:
            if reader.unread > size and not reader.is_owner:
                reader.holds_back = False
