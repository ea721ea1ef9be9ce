"""The traces of the threads that were run or opened lately, kept in step with their stores."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from time import monotonic

import anyio

from ..compose import Event, NodeStarted, RunError, Snapshot
from ..serve.graphs import ServedGraph
from .trace_timeline import Trace

_MAX_IDLE_THREADS = 16
_REREAD_SECONDS = 2.0  # for a thread that another process is running


@dataclass(slots=True)
class _Kept:
    """A trace, and what is known of how it stands to its thread."""

    trace: Trace = field(default_factory=Trace)
    is_watched: bool = False  # Its latest events came from a run in this process.
    stored_as: tuple[str, datetime] | None = None  # the thread's status and time of change
    read_at: float = 0.0
    lock: anyio.Lock = field(default_factory=anyio.Lock)

    @property
    def is_live(self) -> bool:
        return self.is_watched and self.trace.run is not None and self.trace.run.status == "running"


class Traces:
    """Follows this process's runs by a hook, and reads everything else from the store."""

    def __init__(self) -> None:
        self._kept: dict[tuple[str, str], _Kept] = {}  # least recently used first

    async def hook(self, graph: ServedGraph, stored_id: str) -> Callable[[Event], None]:
        """The hook for one run, which adds to what the thread's earlier runs did."""
        kept = self._use(graph, stored_id)
        await _catch_up(kept, graph, stored_id)

        def listen(event: Event) -> None:
            if isinstance(event, NodeStarted) and event.parent is None:
                kept.is_watched, kept.stored_as = True, None
                self._kept[graph.name, stored_id] = kept  # It may have been dropped meanwhile.
            kept.trace.add(event, is_live=True)

        return listen

    async def of(self, graph: ServedGraph, stored_id: str) -> Trace:
        """A thread's trace, which is empty if the thread is missing or cannot be read."""
        kept = self._use(graph, stored_id)
        await _catch_up(kept, graph, stored_id)
        return kept.trace

    def _use(self, graph: ServedGraph, stored_id: str) -> _Kept:
        key = graph.name, stored_id
        kept = self._kept.pop(key, None) or _Kept()
        idle = [other for other, each in self._kept.items() if not each.is_live]
        for other in idle[:-_MAX_IDLE_THREADS]:
            del self._kept[other]
        self._kept[key] = kept
        return kept


async def _catch_up(kept: _Kept, graph: ServedGraph, stored_id: str) -> None:
    """Read the thread again if the store knows more than the trace does."""
    async with kept.lock:
        if kept.is_live:
            return
        revision, threads = kept.trace.revision, graph.app.threads
        try:
            snapshot = await threads.get(stored_id)
            if kept.trace.revision != revision or _is_current(kept, snapshot):
                return
            events = await threads.events(stored_id)
        except RunError:  # The thread's own route says what is wrong with it.
            if revision and kept.trace.revision == revision:
                kept.trace, kept.is_watched, kept.stored_as = Trace(), False, None
            return
        trace = await anyio.to_thread.run_sync(_folded, events, snapshot.status)
        if kept.trace.revision == revision:  # Or else a run has begun here meanwhile.
            kept.trace, kept.is_watched, kept.read_at = trace, False, monotonic()
            kept.stored_as = snapshot.status, snapshot.updated_at


def _is_current(kept: _Kept, snapshot: Snapshot) -> bool:
    stored_as, run = (snapshot.status, snapshot.updated_at), kept.trace.run
    if kept.is_watched and kept.stored_as is None:
        if snapshot.status == "running":  # The run's end is still being written.
            return True
        if run and run.status == snapshot.status:
            kept.stored_as = stored_as
    if snapshot.status == "running" and monotonic() - kept.read_at > _REREAD_SECONDS:
        return False
    return kept.stored_as == stored_as


def _folded(events: list[Event], status: str) -> Trace:
    trace = Trace()
    for event in events:
        trace.add(event, is_live=False)
    if status not in ("running", "paused"):
        trace.close("failed" if status == "failed" else "cancelled")
    return trace
