"""Following a thread's latest run: from its kept events if they are here, else from the store."""

from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from functools import partial

import anyio
from starlette.responses import Response

from ..compose import Snapshot
from .errors import known_refusal, refusal_for, refusing, run_failed, shutting_down
from .events import Ending, Finished, Paused, RunEvent, last_event
from .feed import Feed
from .graphs import ServedGraph
from .inputs import bad_input
from .kept import History, Kept, ThreadKey, microseconds
from .owners import Owner
from .sse import EventStream, sse

_POLL_SECONDS = 0.5


class Following:
    """One client's request for the events after `last_event_id`."""

    def __init__(
        self, graph: ServedGraph, user: str | None, thread_id: str, last_event_id: str | int | None
    ) -> None:
        self._graph, self._thread_id = graph, thread_id
        self._key = graph.name, user, thread_id
        self._stored_id = Owner(graph, user).stored_id(thread_id)
        text = str(last_event_id or 0)
        if not (text.isascii() and text.isdigit() and len(text) < 20):
            problem = "Last-Event-ID: give the id of an event from this server, or leave it out"
            raise bad_input(problem)
        self._last_seen = int(text)

    async def response(
        self, kept: Kept, feeds: Mapping[ThreadKey, Feed], is_closing: Callable[[], bool]
    ) -> Response:
        """Return the stream, or raise a 404 if the user has no such thread."""
        snapshot = None
        if self._graph.is_stored and not self._is_live(kept, feeds):
            snapshot = await self._snapshot()
        history = kept.get(self._key)
        if history and self._is_live(kept, feeds):
            feed = feeds[self._key]
            reader = feed.open(history.missed(self._last_seen))
            lines = (sse(event) async for event in reader.events())
            return EventStream(lines, self._thread_id, partial(feed.close, reader))
        if history and _is_latest(history, snapshot):
            return EventStream(_lines(self._replay(history)), self._thread_id, lambda: None)
        if not snapshot:
            raise known_refusal("UNKNOWN_THREAD", self._thread_id)
        return EventStream(self._outcome(snapshot, is_closing), self._thread_id, lambda: None)

    def _is_live(self, kept: Kept, feeds: Mapping[ThreadKey, Feed]) -> bool:
        feed = feeds.get(self._key)
        return feed is not None and feed.history is kept.get(self._key)

    def _replay(self, history: History) -> list[RunEvent]:
        assert history.ending
        if self._last_seen == history.ending.id:
            return []
        return [*(history.missed(self._last_seen) or ()), history.ending]

    async def _snapshot(self) -> Snapshot:
        with refusing(self._thread_id):
            return await self._graph.app.threads.get(self._stored_id)

    async def _outcome(
        self, snapshot: Snapshot, is_closing: Callable[[], bool]
    ) -> AsyncIterator[bytes]:
        """Wait until the run stops, wherever it is, and send how it ended."""
        try:
            while snapshot.status == "running" and not is_closing():
                await anyio.sleep(_POLL_SECONDS)
                snapshot = await self._snapshot()
            event = last_event(self._next_id(), self._ending(snapshot))
        except Exception as error:
            event = last_event(self._next_id(), refusal_for(error, self._thread_id))
        yield sse(event)

    def _next_id(self) -> int:
        return max(microseconds(), self._last_seen + 1)

    def _ending(self, snapshot: Snapshot) -> Ending:
        match snapshot.status:
            case "finished":
                return Finished(snapshot.output, self._thread_id)
            case "paused":
                return Paused(snapshot.interrupts, self._thread_id)
            case "cancelled":
                return known_refusal("RUN_STOPPED", self._thread_id)
            case "failed":
                return run_failed(self._thread_id)
            case "running":
                return shutting_down(self._thread_id)


def _is_latest(history: History, snapshot: Snapshot | None) -> bool:
    """Whether a run has ended here, and no other server has used its thread since."""
    if not history.ending or not snapshot:
        return bool(history.ending)
    return snapshot.status != "running" and snapshot.updated_at.timestamp() <= history.ended_at


async def _lines(events: Iterable[RunEvent]) -> AsyncIterator[bytes]:
    for event in events:
        yield sse(event)
