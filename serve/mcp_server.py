"""The route `/mcp`. The MCP SDK is slow to import, so that waits for the first request."""

import asyncio
from collections.abc import Mapping
from importlib import import_module
from typing import TYPE_CHECKING

from fastapi import FastAPI
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from .graphs import ServedGraph
from .runs import Runs

if TYPE_CHECKING:
    from .mcp_sessions import Sessions


def add_routes(api: FastAPI, graphs: Mapping[str, ServedGraph], runs: Runs) -> None:
    """Serve each graph as an MCP tool."""
    endpoint = _Endpoint(graphs, runs)
    # Without GET there is no idle stream, which would carry nothing and hold up a shutdown.
    api.router.routes.append(Route("/mcp", endpoint, methods=["POST", "DELETE"]))
    runs.after_shut_down.append(endpoint.close)


class _Endpoint:
    def __init__(self, graphs: Mapping[str, ServedGraph], runs: Runs) -> None:
        self._graphs = graphs
        self._runs = runs
        self._sessions: Sessions | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._sessions is None:
            # In a thread, so that the import does not stall the streams of other clients.
            module = await asyncio.to_thread(import_module, ".mcp_sessions", __package__)
            self._sessions = self._sessions or module.Sessions(self._graphs, self._runs)
        await self._sessions.serve(scope, receive, send)

    async def close(self) -> None:
        if self._sessions:
            await self._sessions.close()
