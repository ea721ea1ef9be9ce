"""Running an application on uvicorn until SIGTERM or Ctrl-C."""

import asyncio
import signal
import socket

import uvicorn
from fastapi import FastAPI

from .app import shut_down

_SECONDS_FOR_LAST_REPLIES = 3


class _Server(uvicorn.Server):
    """uvicorn ends the lifespan only after the last reply, which is too late to pause a run."""

    def __init__(self, api: FastAPI, grace: float) -> None:
        config = uvicorn.Config(
            api, log_level="warning", timeout_graceful_shutdown=_SECONDS_FOR_LAST_REPLIES
        )
        super().__init__(config)
        self._api, self._grace = api, grace

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        # A proxy takes a request elsewhere if its connection is refused.
        for listener in self.servers:
            listener.close()
        stopping = asyncio.create_task(shut_down(self._api, self._grace))
        await asyncio.sleep(0.25)  # uvicorn drops a new connection whose request is on its way.
        while not (stopping.done() or self.force_exit):
            await asyncio.wait([stopping], timeout=0.1)
        if self.force_exit:  # a second Ctrl-C
            self.force_exit = False  # uvicorn would drop the last replies, and skip the lifespan.
            await shut_down(self._api, 0)
        await stopping
        await super().shutdown(sockets)


def serve_until_stopped(api: FastAPI, listener: socket.socket, grace: float) -> None:
    """Serve a result of `create_app`. After SIGTERM or Ctrl-C, stop its runs and return."""
    server = _Server(api, grace)
    # uvicorn raises the signal again at its end, which would kill us before the stores are closed.
    before = {
        number: signal.signal(number, server.handle_exit)
        for number in (signal.SIGTERM, signal.SIGINT)
    }
    try:
        server.run([listener])
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
