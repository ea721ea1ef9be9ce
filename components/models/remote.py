"""What the providers' SDKs have in common: their errors and streams."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, ClassVar

import anyio

from ..errors import ModelError
from ..messages import Message
from .clients import Clients, OwnClients, Service
from .error_text import is_error, without, words_of
from .user_clients import UserClients


class Server(ABC):
    """Where requests go: the clients, and the errors that they can end in."""

    provider: str  # also the name of the SDK and its extra, and the prefix of its variables
    default_url: ClassVar[str]
    url_hint: ClassVar[str]

    def __init__(
        self,
        user: str,
        url: str | None,
        key: str | None,
        timeout: float | None,
        retries: int,
        headers: Mapping[str, str] | None = None,
        client: object = None,
    ) -> None:
        self._user, self._service = user, Service(user, self.provider, self.default_url)
        self._clients: Clients
        if client is None:
            self._clients = OwnClients(
                self._service, self.connect, url, key, headers, timeout, retries
            )
            return
        for name, clients_name, is_set in [
            ("base_url", "base_url", url is not None),
            ("api_key", "api_key", key is not None),
            ("headers", "default_headers", bool(headers)),
            ("timeout", "timeout", timeout != 600),
            ("max_retries", "max_retries", retries != 2),
        ]:
            if is_set:
                raise ModelError(
                    f"{user} cannot take {name}= beside client=, which has its own settings: "
                    f"pass {clients_name}= where you make the client"
                )
        self._clients = UserClients(self._service, client)

    @abstractmethod
    def connect(self, sdk: Any, **settings: Any) -> Any:
        """A new async client."""

    @property
    def address(self) -> str:
        """The base URL, without secrets. Await `client()` first: a user's function decides it."""
        return self._clients.address

    @property
    def shown(self) -> str:
        """The argument that names this server in a `repr`."""
        return f"base_url={self.address!r}" if self.address else "client=..."

    def is_provider(self) -> bool:
        return self._service.is_at(self.address)

    async def client(self) -> Any:
        """The SDK client for the running event loop."""
        return await self._clients.current()

    async def aclose(self) -> None:
        await self._clients.aclose()

    def error(self, what: str, status: int | None = None) -> ModelError:
        return ModelError(f"the model server at {self.address} {what}", status)

    def failed(self, body: object, request: Any = None) -> ModelError:
        """The error to raise for a failure that came under HTTP 200, or in a stream's event.

        `body` is the server's JSON: the error itself, or a dict that holds it under `error`.
        """
        said = self._quote(words_of(body) or "it gave no reason", request)
        return self.error(f"failed while answering: {said}; try again")

    def checked(self, response: Any) -> Any:
        """Return the SDK's whole `response`, unless it is an error that came under HTTP 200."""
        # The SDK keeps unknown fields apart, and makes an object of each item of a list.
        items = response if isinstance(response, list) else [response]
        body = [getattr(item, "model_extra", item) for item in items]
        if any(body) and is_error(body):
            raise self.failed(body)
        return response

    @contextmanager
    def explained(self, expected: str = "a chat completion") -> Iterator[None]:
        """Reword the SDK's errors. They are not chained, since a server may echo the key."""
        import httpx2  # An SDK may let its errors through in the middle of a stream.

        sdk = self._service.sdk()
        try:
            yield
        except (sdk.APIConnectionError, httpx2.RequestError) as error:
            cause = (error.__cause__ or error) if isinstance(error, sdk.APIError) else error
            if type(cause).__name__ == "ConnectTimeout":  # A user's client may use the old httpx.
                cause = "no connection opened in time"
            elif isinstance(error, sdk.APITimeoutError | httpx2.TimeoutException):
                raise self.error("timed out: check that it is running, or raise timeout=") from None
            raise self.error(
                f"cannot be reached, or hung up ({self._quote(cause)}): "
                "check that it is running, and the base URL"
            ) from None
        except sdk.APIError as error:
            status, body = getattr(error, "status_code", 200), error.body
            if status == 200:
                raise self.failed(body, error.request) from None
            with suppress(ValueError, RuntimeError):
                body = error.response.json()  # OpenAI's SDK keeps only what is under `error`.
            said = self._quote(words_of(body) or error, error.request)
            advice = self._advice(status)
            raise self.error(f"answered HTTP {status}: {said}; {advice}", status) from None
        except UnicodeEncodeError:
            raise ModelError(
                f"{self._user} cannot send text that holds half a surrogate pair: "
                "decode its source again with the right encoding"
            ) from None
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            # The SDK validates nothing, so a foreign answer fails only as it is read.
            problem = f"did not answer with {expected}: check {self.url_hint}"
            if isinstance(self._clients, UserClients):  # It may have found no credentials.
                problem += f", and client= ({type(error).__name__}: {self._quote(error)})"
            raise self.error(problem) from None

    def _advice(self, status: int) -> str:
        known = {
            403: "check that the key may use this model",
            404: f"check the model's name, and {self.url_hint}",
            429: "the rate limit or quota is used up, so wait or raise it",
        } | self._clients.advice()
        other = "try again later" if status >= 500 else "change the request as it says"
        return known.get(status, other)

    def _quote(self, said: object, request: Any = None) -> str:
        text = without(self._clients.secrets(request), str(said) or type(said).__name__)
        return " ".join(text.split())[:500]

    async def streamed(
        self, start: Callable[[], Any], read: Callable[[Any], Message | None]
    ) -> AsyncGenerator[Message, None]:
        """The chunks that `read` makes of the events of the SDK stream that `start` opens."""
        began = finished = False
        with self.explained():
            events = await start()
            try:
                await self._refuse_error_body(events.response)
                async for event in events:
                    if chunk := read(event):
                        began, finished = True, finished or bool(chunk.finish_reason)
                        yield chunk
            finally:
                # Hang up even when cancelled, so that the server stops writing.
                with anyio.move_on_after(5, shield=True):
                    await events.close()
        if not finished:
            advice = "try again" if began else f"check {self.url_hint}"
            raise self.error(f"ended its stream before the answer was complete: {advice}")

    async def _refuse_error_body(self, response: Any) -> None:
        """Raise an error that came as plain JSON in place of a stream, which the SDKs skip."""
        if response.headers.get("content-type", "").startswith("application/json"):
            await response.aread()
            with suppress(ValueError):
                if is_error(body := response.json()):
                    raise self.failed(body, response.request)
