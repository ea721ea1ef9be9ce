"""The events that a server keeps for clients that reconnect, within fixed bounds."""

import asyncio
import time
from collections import deque
from dataclasses import replace

from .events import RunEvent

KEPT_FOR_A_RUN = 4_000_000  # bytes
KEPT_IN_ALL = 100_000_000  # bytes
KEPT_SECONDS = 300.0
_RUN_OVERHEAD = 2_000  # the bytes that an ended run takes, beside its events

ThreadKey = tuple[str, str | None, str]  # the graph's name, the user, and the client's thread id


def microseconds() -> int:
    """Return the time. Event ids count on from it, so they rise across runs and across servers."""
    return time.time_ns() // 1_000


class History:
    """The latest events of one run, without their values."""

    def __init__(self) -> None:
        self.events = deque[RunEvent]()
        self.size = 0
        self.last_id = microseconds()
        self.forgotten_id = 0  # of the latest event that is no longer kept
        self.ending: RunEvent | None = None
        self.ended_at = 0.0

    def next_id(self) -> int:
        """Take the id of a new event."""
        self.last_id += 1
        return self.last_id

    def missed(self, last_seen: int) -> list[RunEvent] | None:
        """Return the events after that id, without the ending, or None if some are forgotten."""
        if last_seen > self.last_id:  # It is of another run, on a server whose clock is ahead.
            last_seen = 0
        if last_seen < self.forgotten_id:
            return None
        return [event for event in self.events if event.id > last_seen]


class Kept:
    """The history of the latest run of each thread. When room is short, ended runs go first."""

    def __init__(self) -> None:
        self._histories: dict[ThreadKey, History] = {}
        self._expiries: dict[ThreadKey, asyncio.TimerHandle] = {}  # of ended runs, oldest first
        self._size = 0

    def get(self, key: ThreadKey) -> History | None:
        """Return what is kept of this thread's latest run here."""
        return self._histories.get(key)

    def begin(self, key: ThreadKey, history: History) -> None:
        """Keep a new run in place of the thread's earlier one."""
        self.drop(key)
        self._histories[key] = history

    def add(self, key: ThreadKey, history: History, event: RunEvent) -> None:
        """Keep a chunk or an emitted value, and forget what no longer fits."""
        if self.get(key) is history:
            history.events.append(RunEvent(event.id, event.kind, None, event.data))
            self._grow(history, event.size)
            while history.events and (history.size > KEPT_FOR_A_RUN or self._size > KEPT_IN_ALL):
                oldest = history.events.popleft()
                history.forgotten_id = oldest.id
                history.size -= oldest.size
                self._size -= oldest.size

    def end(self, key: ThreadKey, history: History, ending: RunEvent) -> None:
        """Keep a run's last event, and drop the whole run once its time is up."""
        if self.get(key) is not history:
            return
        if ending.size > KEPT_FOR_A_RUN:
            self.drop(key)
            return
        history.ending, history.ended_at = replace(ending, value=None), time.time()
        self._expiries[key] = asyncio.get_running_loop().call_later(KEPT_SECONDS, self.drop, key)
        self._grow(history, ending.size + _RUN_OVERHEAD)

    def drop(self, key: ThreadKey) -> None:
        """Forget a thread's events."""
        if history := self._histories.pop(key, None):
            self._size -= history.size
        if expiry := self._expiries.pop(key, None):
            expiry.cancel()

    def _grow(self, history: History, size: int) -> None:
        history.size += size
        self._size += size
        while self._size > KEPT_IN_ALL and self._expiries:
            self.drop(next(iter(self._expiries)))
