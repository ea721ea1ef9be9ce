"""Sending server-sent events."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable

import anyio
from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from .errors import thread_header
from .events import RunEvent

PING_SECONDS = 15.0


def sse(event: RunEvent) -> bytes:
    """Encode an event as the graph routes send it."""
    return b"id: %d\nevent: %b\ndata: %b\n\n" % (event.id, event.kind.encode(), event.data)


async def disconnection(receive: Receive) -> None:
    """Wait until the client has left. The request's body must have been read, or be unwanted."""
    while (await receive())["type"] != "http.disconnect":
        pass


class EventStream(StreamingResponse):
    """Sends `lines`, each of them whole events, and calls `on_end` however the reply ends."""

    def __init__(
        self, lines: AsyncIterator[bytes], thread_id: str | None, on_end: Callable[[], None]
    ) -> None:
        headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
        super().__init__(lines, 200, headers | thread_header(thread_id), "text/event-stream")
        self._lines, self._on_end = lines, on_end

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def write(body: bytes) -> None:
            await send({"type": "http.response.body", "body": body, "more_body": True})

        async def ping() -> None:  # A proxy drops a reply that stays silent.
            while True:
                await anyio.sleep(PING_SECONDS)
                await write(b": ping\n\n")

        async def watch() -> None:
            await disconnection(receive)
            group.cancel_scope.cancel()

        try:
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            async with anyio.create_task_group() as group:
                group.start_soon(ping)
                group.start_soon(watch)
                async for line in self._lines:
                    await write(line)
                group.cancel_scope.cancel()
            await send({"type": "http.response.body", "body": b"", "more_body": False})
        finally:
            self._on_end()
            if isinstance(self._lines, AsyncGenerator):
                await self._lines.aclose()
