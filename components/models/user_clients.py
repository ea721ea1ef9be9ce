"""The SDK clients that a user hands over as `client=`."""

import importlib
import inspect
import sys
from collections.abc import Iterator
from typing import Any
from uuid import uuid4
from weakref import WeakKeyDictionary

import anyio.lowlevel
import anyio.to_thread

from ...compose.internal import PerProcess
from ..errors import ModelError
from ..urls import split_login, split_query
from .clients import Clients, Service
from .error_text import secrets_in, secrets_of_url

# For each SDK: its usual client, the classes that take it, and the module that they need.
_SDKS = {
    "openai": ("AsyncOpenAI", "OpenAIChat or OpenAIEmbedder", "openai.resources.chat"),
    "anthropic": ("AsyncAnthropic", "AnthropicChat", "anthropic.resources.messages"),
}
_KEY_ATTRIBUTES = (
    "api_key",
    "auth_token",
    "access_token",
    "aws_secret_key",
    "aws_session_token",
    "_azure_ad_token",
)
# The event loop of each HTTP client. Several models, and copies of an SDK client, may share one.
_LOOPS = WeakKeyDictionary[object, object]()


class UserClients(Clients):
    """One client, or a function that makes one for each event loop. None is ever closed here.

    With a function, `address` is empty until the first client is made.
    """

    def __init__(self, service: Service, given: object) -> None:
        super().__init__(service)
        self._given, self.address = given, ""
        if not callable(given):
            self._accept(given, "client= is")
        self._token = PerProcess(uuid4)

    def _keyed_as(self) -> object:
        """A client may add credentials in ways that cannot be read, so it shares with no other."""
        settings = [getattr(self._given, name, None) for name in ("base_url", "api_key")]
        return self._token.get(), [*map(str, settings)]

    async def _new(self) -> Any:
        client, origin = self._given, "client= is"
        if callable(make := client):
            origin = "the client= function gave"
            # It may import the SDK or fetch credentials. trio refuses a bare coroutine as a result.
            [client] = await anyio.to_thread.run_sync(lambda: [make()])
            if inspect.isawaitable(client):
                client = await client
            self._accept(client, origin)
        self._claim(client, origin)
        # The SDK would import this on first use, and block the loop.
        await anyio.to_thread.run_sync(importlib.import_module, _SDKS[self.service.provider][2])
        return client

    def _accept(self, client: Any, origin: str) -> None:
        """Take the address of `client`, or say why it is of the wrong kind."""
        provider, name = self.service.provider, type(client).__name__
        sdk = next((sdk for sdk in _SDKS if _is_client(client, sdk, "BaseClient")), None)
        wanted = f"{self.service.user} needs one such as {provider}.{_SDKS[provider][0]}()"
        if sdk is None:
            raise ModelError(f"{origin} a {name}, which is no SDK client: {wanted}")
        if sdk != provider:
            raise ModelError(
                f"{origin} an {name}, a client of the {sdk} SDK: {wanted}. "
                f"Pass this one to {_SDKS[sdk][1]}"
            )
        if not _is_client(client, sdk, "AsyncAPIClient"):
            twin = f"Async{name}" if hasattr(sys.modules[sdk], f"Async{name}") else _SDKS[sdk][0]
            raise ModelError(
                f"{origin} a blocking {name}: use {sdk}.{twin}, which also serves .sync calls"
            )
        self.address = split_query(split_login(str(client.base_url))[0])[0].rstrip("/")

    def _claim(self, client: Any, origin: str) -> None:
        """Bind `client` to the running loop. On another, its open connections fail or hang."""
        name, loop = type(client).__name__, anyio.lowlevel.current_token()
        fix = f"pass a function that makes a new one, as in client=lambda: {name}(...)"
        if client.is_closed():
            raise ModelError(f"{origin} a closed client: keep it open, or {fix}")
        if _LOOPS.setdefault(_http_client(client), loop) != loop:
            raise ModelError(f"{origin} a client that another event loop has used: {fix}")

    async def aclose(self) -> None:
        """The clients are the user's to close."""

    def secrets(self, request: Any) -> Iterator[str]:
        if request is not None:  # It has what the client added, less what the SDK removed.
            yield from secrets_in([*request.headers.items(), *request.url.params.multi_items()])
        if (client := self._slot().client) is None:
            return
        keys = [getattr(client, name, None) for name in _KEY_ATTRIBUTES]
        keys.append(getattr(getattr(client, "credentials", None), "token", None))
        yield from (key for key in keys if isinstance(key, str))
        yield from secrets_of_url(str(client.base_url))
        http = _http_client(client)
        for fields in client.default_headers, client.default_query, http.headers, http.params:
            yield from secrets_in(fields.items())

    def advice(self) -> dict[int, str]:
        return {401: "check the credentials of client="}


def _is_client(client: object, sdk: str, base: str) -> bool:
    """The Bedrock and Vertex clients share only these private bases with the usual one."""
    return any(
        cls.__name__ == base and cls.__module__.partition(".")[0] == sdk
        for cls in type(client).__mro__
    )


def _http_client(client: Any) -> Any:
    return client._client  # Neither SDK has a public name for it.
