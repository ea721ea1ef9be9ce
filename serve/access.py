"""Who may call, from where, and with how large a body.

This is middleware because FastAPI's dependencies run after a body is parsed, and guard neither the
OpenAPI document nor a route of another library.
"""

from collections.abc import Awaitable, Callable, Iterable
from typing import cast

from starlette.requests import ClientDisconnect, HTTPConnection, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ..compose import RunError
from ..compose.internal import check_limit
from .callbacks import Callback
from .errors import Refusal, log
from .hosts import Hosts

Auth = Callable[[Request], str | Awaitable[str | None] | None]

_USER = "edgewise.user"  # a key of the ASGI scope


def user_of(request: HTTPConnection) -> str | None:
    """Return the id that `auth` gave for this request, or None if there is no `auth`."""
    return cast(str | None, request.scope[_USER])


class Access:
    """ASGI middleware that refuses a foreign site, an unknown user and too large a body."""

    def __init__(
        self,
        app: ASGIApp,
        auth: Auth | None,
        allowed_hosts: Iterable[str] | None,
        max_body_size: int,
    ) -> None:
        if auth is not None and not callable(auth):
            hint = "give a function that takes the request, and returns a user's id or None"
            raise RunError("BAD_OPTION", f"auth is of type {type(auth).__name__}; {hint}")
        self._app = app
        self._auth = None if auth is None else Callback(auth)
        checks_hosts = auth is None or allowed_hosts is not None
        self._hosts = Hosts(allowed_hosts or ()) if checks_hosts else None
        self._max_body_size = check_limit("max_body_size", max_body_size)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or _is_health_check(scope):
            await self._app(scope, receive, send)
            return
        is_http = scope["type"] == "http"
        # This request has no `receive`, so `auth` cannot read a body of unchecked size.
        request = Request(scope) if is_http else cast(Request, HTTPConnection(scope))
        try:
            if self._hosts:
                self._hosts.check(request.headers)
            scope[_USER] = None if self._auth is None else await self._user(self._auth, request)
            if is_http:
                receive = await self._read_body(request, receive)
        except Refusal as refusal:
            headers = {"x-should-retry": "false"}  # OpenAI's SDK would repeat a 500.
            if refusal.status == 401:
                headers["www-authenticate"] = "Bearer"
            await refusal.response(headers)(scope, receive, send)
        except ClientDisconnect:
            pass
        else:
            await self._app(scope, receive, send)

    async def _user(self, auth: Callback, request: Request) -> str:
        try:
            user = await auth(request)
            if not isinstance(user, str | None) and user is not False:
                # Its text could be the same for two users, as that of True is.
                problem = f"auth returned a value of type {type(user).__name__}"
                raise TypeError(f"{problem}; return the user's id as a str, or None to refuse")
        except Exception:
            log.exception("auth failed, so the request was refused")
            message = "the server could not check who is calling; its log has the cause"
            raise Refusal(500, "AUTH_FAILED", message) from None
        if not user:
            raise Refusal(401, "UNAUTHORIZED", "the request's credentials are missing or wrong")
        return user

    async def _read_body(self, request: Request, receive: Receive) -> Receive:
        """Read the whole body, and return a `receive` that gives it again.

        A refusal from inside a route's own read would be caught by its library, and reworded.
        """
        declared = request.headers.get("content-length", "")
        if declared.isdecimal():
            self._check_size(int(declared))
        body, has_more = bytearray(), True
        while has_more:
            message = await receive()
            if message["type"] == "http.disconnect":
                raise ClientDisconnect
            body += message.get("body", b"")
            self._check_size(len(body))
            has_more = message.get("more_body", False)
        unread: list[Message] = [{"type": "http.request", "body": bytes(body), "more_body": False}]

        async def receive_again() -> Message:
            return unread.pop() if unread else await receive()

        return receive_again

    def _check_size(self, size: int) -> None:
        if size > self._max_body_size:
            problem = f"the body has more than {self._max_body_size:,} bytes"
            hint = "send less, or raise the server's max_body_size"
            raise Refusal(413, "BODY_TOO_LARGE", f"{problem}; {hint}")


def _is_health_check(scope: Scope) -> bool:
    path = scope["path"].removeprefix(scope.get("root_path", ""))
    return path == "/health" and scope.get("method") in ("GET", "HEAD")
