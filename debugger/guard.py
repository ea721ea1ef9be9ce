"""Who may use the debugger: its own page, at its own address, with the token."""

import secrets
from collections.abc import Collection

from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ..serve.access import Auth
from ..serve.errors import Refusal
from ..serve.hosts import Hosts
from .graphs import USER

_POLICY = [
    "default-src 'self'",
    "img-src 'self' data:",
    "object-src 'none'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
]
_HEADERS = {
    "content-security-policy": "; ".join(_POLICY),
    "x-frame-options": "DENY",
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",  # The first address holds the token.
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "cache-control": "no-store",
}


def token_auth(token: str, open_paths: Collection[str]) -> Auth:
    """Make an `auth` that asks for the token everywhere but at `open_paths`."""
    if not token:
        raise ValueError("the debugger's token is empty; give secrets.token_urlsafe()")
    expected = f"Bearer {token}".encode()

    async def auth(request: Request) -> str | None:
        given = request.headers.get("authorization", "").encode()
        is_allowed = request.scope["path"] in open_paths or secrets.compare_digest(given, expected)
        return USER if is_allowed else None

    return auth


class Guard:
    """ASGI middleware that refuses a foreign `Host` or `Origin`, and sets each reply's policy."""

    def __init__(self, app: ASGIApp, port: int) -> None:
        self._app = app
        self._hosts = Hosts((), port)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
            return

        async def send_with_policy(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        try:
            self._hosts.check(Headers(scope=scope))
        except Refusal as refusal:
            await refusal.response()(scope, receive, send_with_policy)
        else:
            await self._app(scope, receive, send_with_policy)
