"""The MCP SDK's HTTP transport: its lifetime, whose session is whose, and clients that leave."""

import asyncio
import contextvars
import sys
from collections.abc import Mapping
from typing import Any

from fastapi import Request
from mcp import types
from mcp.server import Server, ServerRequestContext
from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.auth.provider import AccessToken
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.server.transport_security import TransportSecuritySettings
from starlette.types import Message, Receive, Scope, Send

from .access import user_of
from .graphs import ServedGraph
from .mcp_tools import Reply, Tools, failure
from .runs import Runs

MAX_SESSIONS = 10_000
IDLE_SECONDS = 30 * 60

_CALLER = "edgewise.mcp_caller"


class Sessions:
    """Serves MCP requests. It starts by itself, since a mounted application has no lifespan."""

    def __init__(self, graphs: Mapping[str, ServedGraph], runs: Runs) -> None:
        self._tools = Tools(graphs, runs)
        self._server = Server(
            "edgewise", on_list_tools=self._tools.describe, on_call_tool=self._call_tool
        )
        self._start()

    def _start(self) -> None:
        self._manager = StreamableHTTPSessionManager(
            self._server,
            # `Access` has checked the host, the origin and the size by the application's settings.
            security_settings=TransportSecuritySettings(enable_dns_rebinding_protection=False),
            max_request_body_size=sys.maxsize,
            max_sessions=MAX_SESSIONS,
            session_idle_timeout=IDLE_SECONDS,
        )
        self._ready = asyncio.Event()
        self._closing = asyncio.Event()
        # The task outlives this request, so it must not keep the request's context variables.
        self._task = asyncio.create_task(self._keep_open(), context=contextvars.Context())

    async def _keep_open(self) -> None:
        async with self._manager.run():
            self._ready.set()
            await self._closing.wait()

    async def close(self) -> None:
        """End every session, and with it each call that still waits for an answer."""
        self._closing.set()
        await self._task

    async def serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Answer one HTTP request."""
        if self._task.done():  # A manager runs once, and an application may be served again.
            self._start()
        await self._ready.wait()
        request = Request(scope)
        left: asyncio.Future[None] = asyncio.get_running_loop().create_future()

        async def watched() -> Message:
            message = await receive()
            if message["type"] == "http.disconnect" and not left.done():
                left.set_result(None)
            return message

        # The SDK ties a session to its user only if that user is of its own class.
        token = AccessToken(token="", client_id=ascii(user_of(request)), scopes=[])
        own = {**scope, "user": AuthenticatedUser(token), _CALLER: (request, left)}
        await self._manager.handle_request(own, watched, send)

    async def _call_tool(
        self, ctx: ServerRequestContext[Any, Request], params: types.CallToolRequestParams
    ) -> Reply:
        assert ctx.request is not None
        request, left = ctx.request.scope[_CALLER]
        # The SDK cancels at every await, which would cut short the run's own clean-up. And in a
        # session it lets a call go on after its client has left, though no reply can reach it.
        call = asyncio.create_task(self._tools.call(request, ctx, params))
        left.add_done_callback(lambda _: call.cancel())
        try:
            await asyncio.wait([call])
        finally:
            if not left.done():
                left.set_result(None)
        return failure("The call was cancelled.") if call.cancelled() else call.result()
