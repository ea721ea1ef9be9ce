"""The SDK clients that edgewise makes itself, and where their credentials may go."""

import importlib
import os
import re
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

import anyio
import anyio.lowlevel
import anyio.to_thread

from ...compose.errors import needs_extra
from ...compose.internal import check_count, check_seconds
from ..errors import ModelError
from ..urls import split_login, split_query
from .error_text import secrets_in, secrets_of_url

_CONNECT_SECONDS = 9  # for all attempts together; the SDK's pauses between them add about one
_LEAST_CONNECT_SECONDS = 3  # for each attempt, so that one lost packet does not fail it
_KEY_HEADERS = ("authorization", "x-api-key", "api-key")
_NO_KEY = "none"  # The SDKs insist on a key.


@dataclass(frozen=True)
class Service:
    """A provider's API, as one of edgewise's classes uses it."""

    user: str  # that class
    provider: str  # also the name of the SDK and its extra, and the prefix of its variables
    default_url: str

    def sdk(self) -> Any:
        with needs_extra(self.provider, self.user):
            return importlib.import_module(self.provider)

    def variable(self, name: str) -> str:
        return f"{self.provider.upper()}_{name}"

    def is_at(self, address: str) -> bool:
        """Whether `address` is the provider's own."""
        given, own = urlsplit(address), urlsplit(self.default_url)
        is_regional = f".{given.hostname}".endswith(f".{own.hostname}")  # as eu.api.openai.com is
        return is_regional and given.scheme == own.scheme and given.port in (own.port, 443)


@dataclass
class _Slot:
    """The client of one event loop."""

    loop: object
    lock: anyio.Lock = field(default_factory=anyio.Lock)
    client: Any = None


class Clients(ABC):
    """A client for each event loop, since its connections are bound to the loop that used them."""

    address: str  # the base URL, fit for a log

    def __init__(self, service: Service) -> None:
        self.service = service
        self._local = threading.local()  # A thread runs one loop at a time.

    @abstractmethod
    async def _new(self) -> Any:
        """A client for the running loop."""

    @abstractmethod
    async def aclose(self) -> None:
        """Close the running loop's client, if edgewise made it."""

    @abstractmethod
    def secrets(self, request: Any) -> Iterator[str]:
        """What no error may show. `request` is the HTTP request that failed, or `None`."""

    @abstractmethod
    def advice(self) -> dict[int, str]:
        """What to do about the HTTP statuses that refuse the credentials."""

    async def current(self) -> Any:
        """The client of the running loop."""
        slot = self._slot()
        if slot.client is None or slot.client.is_closed():
            async with slot.lock:
                if slot.client is None or slot.client.is_closed():
                    slot.client = await self._new()
        return slot.client

    def _slot(self) -> _Slot:
        loop = anyio.lowlevel.current_token()
        slot: _Slot | None = getattr(self._local, "slot", None)
        if slot is None or slot.loop != loop:
            slot = self._local.slot = _Slot(loop)
        return slot


class OwnClients(Clients):
    """Clients made by `connect`, from a model's settings and the environment."""

    def __init__(
        self,
        service: Service,
        connect: Callable[..., Any],
        url: str | None,
        key: str | None,
        headers: Mapping[str, str] | None,
        timeout: float | None,
        retries: int,
    ) -> None:
        super().__init__(service)
        named = os.environ.get(service.variable("BASE_URL"))
        self._url = _checked_url(url or named or service.default_url)
        public_url, self._login = split_login(self._url)
        self.address, self._query = split_query(public_url)
        # What the environment holds is meant for the provider, or for the server that it names.
        self._is_trusted = service.is_at(self.address) or _is_same(self._url, named)
        if key is None:
            key = os.environ.get(service.variable("API_KEY"), "") if self._is_trusted else ""
        self._key = key.strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise ModelError("the API key holds a line break or a non-ASCII character: retype it")
        self._headers = {} if headers is None else checked_headers(headers)
        self._key_headers = {name.lower() for name in self._headers}.intersection(_KEY_HEADERS)
        if self._login and "authorization" in self._key_headers:
            raise ModelError(
                "the user and password in the base URL would replace the Authorization in "
                "headers=: leave out one of the two"
            )
        if timeout is not None:
            timeout = check_seconds("timeout", timeout, forever=True)
        self._timeout, self._retries = timeout, check_count("max_retries", retries, 0)
        self._connect = connect

    def _keyed_as(self) -> object:
        """Credentials count, as a gateway may tell tenants by them. A cache keeps only a digest."""
        names = ("CUSTOM_HEADERS", "ORG_ID", "PROJECT_ID", "AUTH_TOKEN")
        environment = [os.environ.get(self.service.variable(name)) for name in names]
        sent = self._url, self._key, self._headers, self._is_trusted and environment
        return self.service, sent, self._timeout, self._retries

    async def _new(self) -> Any:
        return await anyio.to_thread.run_sync(self._make)  # The import takes seconds.

    def _make(self) -> Any:
        service, sdk = self.service, self.service.sdk()
        if not (self._key or self._key_headers) and service.is_at(self.address):
            raise ModelError(
                f"{service.user} has no key: set {service.variable('API_KEY')}, pass api_key=, "
                "or pass base_url= for a server of your own"
            )
        key = self._key or _NO_KEY
        withheld = {} if self._is_trusted else self._without_environment(sdk, key)
        to_connect = max(_CONNECT_SECONDS / (self._retries + 1), _LEAST_CONNECT_SECONDS)
        return self._connect(
            sdk,
            base_url=self.address,
            api_key=key,
            default_headers=withheld | self._headers,
            timeout=sdk.Timeout(
                self._timeout, connect=min(to_connect, self._timeout or to_connect)
            ),
            max_retries=self._retries,
            # The SDK's own HTTP client would try to close itself on some later loop.
            http_client=sdk.DefaultAsyncHttpxClient(auth=self._authenticator()),
        )

    def _without_environment(self, sdk: Any, key: str) -> dict[str, Any]:
        """Overrides for the headers that the SDK would fill from the environment."""
        names = [*self._environment_headers(), "OpenAI-Organization", "OpenAI-Project"]
        return {
            name: f"Bearer {key}" if name.lower() == "authorization" else sdk.Omit()
            for name in names
        }

    def _environment_headers(self) -> dict[str, str]:
        lines = os.environ.get(self.service.variable("CUSTOM_HEADERS"), "").split("\n")
        pairs = (line.split(":", 1) for line in lines if ":" in line)
        return {name.strip(): value.strip() for name, value in pairs}

    def _authenticator(self) -> Callable[[Any], Any]:
        """A function that adds the base URL's query and login to a request, but to no redirect."""
        import httpx2

        class UnloggedQuery(httpx2.URL):
            """httpx2 logs each URL as text, and sends it from its parts."""

            def __str__(self) -> str:
                return super().__str__().partition("?")[0]

        query, login = self._query, self._login
        # Beside a key in `headers=`, a server might try the dummy key first and refuse it.
        drops_dummy = bool(self._key_headers) and not self._key

        def authenticate(request: httpx2.Request) -> httpx2.Request:
            if query:
                whole = "&".join(filter(None, [query, request.url.query.decode()]))
                request.url = UnloggedQuery(f"{split_query(str(request.url))[0]}?{whole}")
            for name in _KEY_HEADERS:
                if drops_dummy and request.headers.get(name) in (_NO_KEY, f"Bearer {_NO_KEY}"):
                    del request.headers[name]
            return next(httpx2.BasicAuth(*login).auth_flow(request)) if login else request

        return authenticate

    async def aclose(self) -> None:
        if client := self._slot().client:
            self._slot().client = None
            await client.close()

    def secrets(self, request: Any) -> Iterator[str]:
        yield self._key
        yield from secrets_of_url(self._url)
        yield from secrets_in([*self._headers.items(), *self._environment_headers().items()])

    def advice(self) -> dict[int, str]:
        service, variable = self.service, self.service.variable("API_KEY")
        if self._login:
            return {
                401: "check the user and password in the base URL, which are sent in place of a key"
            }
        if self._key_headers:
            return {401: "check the key in headers="}
        if self._key:
            return {401: "check api_key=" + (f" or {variable}" if self._is_trusted else "")}
        no_key = (
            f"{service.user} sent no key, so pass api_key=. {variable} goes only to "
            f"{service.default_url}, or to the server that {service.variable('BASE_URL')} names"
        )
        return {401: no_key, 403: no_key}


def _checked_url(url: str) -> str:
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            if parts.fragment:
                raise ModelError("the base URL cannot have a #: remove it, or write it as %23")
            if not url.isprintable():
                raise ModelError("the base URL holds a line break or a tab: retype it")
            return url
    except ValueError:
        pass
    raise ModelError("the base URL is not an HTTP address such as http://localhost:8080/v1")


def checked_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """The errors show no value, nor a bad name, which may be a whole line with its key."""
    example = 'as in headers={"X-Team": "search"}'
    if not isinstance(headers, Mapping):
        raise ModelError(f"headers= must be a dict, {example}, not a {type(headers).__name__}")
    for number, (name, value) in enumerate(headers.items(), 1):
        if not (isinstance(name, str) and re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII)):
            raise ModelError(f"name {number} in headers= is not a header's name, {example}")
        if not isinstance(value, str):
            raise ModelError(f"the header {name!r} must be a str, not {type(value).__name__}")
        if not (value.isascii() and value.strip().isprintable()):
            raise ModelError(
                f"the header {name!r} holds a line break or a non-ASCII character: retype it"
            )
    return {name: value.strip() for name, value in headers.items()}


def _is_same(url: str, other: str | None) -> bool:
    """Paths and queries count too: a gateway may serve several accounts under one host."""

    def place(url: str) -> tuple[str, str]:
        address, query = split_query(split_login(url)[0])
        return address.rstrip("/"), query

    return other is not None and place(url) == place(other)
