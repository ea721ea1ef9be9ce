"""Chat models behind OpenAI's Chat Completions protocol."""

import os
import re
import threading
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import contextmanager
from json import JSONDecodeError
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import anyio.lowlevel
import anyio.to_thread
from pydantic import ValidationError

from ..compose import Context, Runnable
from .chat import ChatOptions, conversation
from .errors import ModelError, needs_extra
from .messages import Message, TextPart, ToolCall, Usage
from .options import overlay

if TYPE_CHECKING:
    from openai import AsyncOpenAI

_OPENAI_URL = "https://api.openai.com/v1"
_URL_HINT = "the base URL, which usually ends in /v1"
_ADVICE = {
    401: "check api_key= or OPENAI_API_KEY",
    403: "check that the key may use this model",
    404: f"check the model's name, and {_URL_HINT}",
    429: "the rate limit or quota is used up, so wait or raise it",
}


class OpenAIChat(Runnable[Sequence[Message] | str, Message]):
    """A chat model at OpenAI, or at a compatible server such as llama.cpp (extra `openai`).

    `base_url` and `api_key` default to `OPENAI_BASE_URL` and `OPENAI_API_KEY`; a server of your
    own needs no key. A run's `ChatOptions` are laid over `options`. The SDK itself repeats a
    failed request `max_retries` times, and waits `timeout` seconds for each read. Every failure,
    a stream cut short included, is a `ModelError` that never shows the key.
    """

    def __init__(
        self,
        model: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        options: ChatOptions | None = None,
        timeout: float = 600,
        max_retries: int = 2,
    ) -> None:
        server = _Server(base_url, api_key, timeout, max_retries)
        super().__init__(_Calls(server, model, options or ChatOptions()))
        self._description = f"OpenAIChat({model!r}, base_url={server.address!r})"

    def __repr__(self) -> str:
        return self._description


class _Server:
    """Where requests go: the clients, and the errors that they can end in."""

    def __init__(self, url: str | None, key: str | None, timeout: float, retries: int) -> None:
        self._url = url or os.environ.get("OPENAI_BASE_URL") or _OPENAI_URL
        self._key = (key or os.environ.get("OPENAI_API_KEY", "")).strip()
        self._timeout = timeout
        self._retries = retries
        self._local = threading.local()
        self.address = _public_address(self._url)
        if not (self._key.isascii() and self._key.isprintable()):
            raise ModelError("the API key holds a line break or a non-ASCII character: retype it")

    async def client(self) -> "AsyncOpenAI":
        # A client is bound to the loop that first used it, and a thread runs one loop at a time.
        loop = anyio.lowlevel.current_token()
        if getattr(self._local, "loop", None) != loop:
            made = await anyio.to_thread.run_sync(self._new_client)  # the import takes seconds
            if getattr(self._local, "loop", None) != loop:
                self._local.loop, self._local.client = loop, made
        client: AsyncOpenAI = self._local.client
        return client

    def _new_client(self) -> "AsyncOpenAI":
        with needs_extra("openai", "OpenAIChat"):
            import openai
            import openai.resources.chat
        if not self._key and self._url == _OPENAI_URL:
            raise ModelError(
                "OpenAIChat has no key: set OPENAI_API_KEY, pass api_key=, "
                "or pass base_url= for a server of your own"
            )
        return openai.AsyncOpenAI(
            base_url=self._url,
            api_key=self._key or "none",  # the SDK insists on one
            timeout=self._timeout,
            max_retries=self._retries,
            # The SDK's own HTTP client would try to close itself on some later loop.
            http_client=openai.DefaultAsyncHttpxClient(),
        )

    def error(self, what: str, status: int | None = None) -> ModelError:
        return ModelError(f"the model server at {self.address} {what}", status)

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Reword the SDK's errors. They are not chained, since a server may echo the key."""
        import openai

        try:
            yield
        except openai.APITimeoutError:
            raise self.error("timed out: check that it is running, or raise timeout=") from None
        except openai.APIConnectionError as error:
            raise self.error(
                f"cannot be reached, or hung up ({self._quote(error.__cause__ or error)}): "
                "check that it is running, and the base URL"
            ) from None
        except openai.APIError as error:
            body = error.body
            said = self._quote(body.get("message", error) if isinstance(body, dict) else error)
            if not isinstance(error, openai.APIStatusError):
                raise self.error(f"failed while answering: {said}") from None
            status = error.status_code
            advice = f"; {_ADVICE[status]}" if status in _ADVICE else ""
            raise self.error(f"answered HTTP {status}: {said}{advice}", status) from None
        except (AttributeError, LookupError, JSONDecodeError, ValidationError):
            # The SDK validates nothing, so a foreign answer fails only as it is read.
            raise self.error(f"did not answer with a chat completion: check {_URL_HINT}") from None

    def _quote(self, said: object) -> str:
        text = str(said) or type(said).__name__
        if self._key:
            # A local server's key is often a dummy such as "x", which many words contain.
            edge = r"\b" if len(self._key) < 8 and self._key.isalnum() else ""
            text = re.sub(f"{edge}{re.escape(self._key)}{edge}", "***", text)
        return " ".join(text.split())[:500]


def _public_address(url: str) -> str:
    """The URL without its password and query, either of which may be secret."""
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
    except ValueError:
        pass
    raise ModelError("the base URL is not an HTTP address such as http://localhost:8080/v1")


class _Calls:
    def __init__(self, server: _Server, model: str, defaults: ChatOptions) -> None:
        self._server = server
        self._model = model
        self._defaults = defaults

    def _request(self, messages: Sequence[Message] | str, ctx: Context) -> dict[str, Any]:
        options = overlay(self._defaults, ctx.options(ChatOptions))
        return _present(
            model=self._model,
            messages=[_to_wire(message) for message in conversation(messages)],
            temperature=options.temperature,
            top_p=options.top_p,
            max_completion_tokens=options.max_tokens,
            stop=options.stop,
            seed=options.seed,
        )

    async def invoke(self, messages: Sequence[Message] | str, ctx: Context) -> Message:
        request = self._request(messages, ctx)
        client = await self._server.client()
        with self._server.explained():
            response = await client.chat.completions.create(**request)
            return _from_wire(response, "message", response.id)

    async def stream(
        self, messages: Sequence[Message] | str, ctx: Context
    ) -> AsyncIterator[Message]:
        request = self._request(messages, ctx)
        client = await self._server.client()
        reply_id: str | None = None
        chunk: Message | None = None
        finished = False
        with self._server.explained():
            events = await client.chat.completions.create(
                **request, stream=True, stream_options={"include_usage": True}
            )
            try:
                async for event in events:
                    reply_id = reply_id or event.id  # some servers give each chunk its own
                    chunk = _from_wire(event, "delta", reply_id)
                    finished = finished or bool(chunk.finish_reason)
                    yield chunk
            finally:
                # Hang up even when cancelled, so that the server stops writing.
                with anyio.move_on_after(5, shield=True):
                    await events.close()
        if not finished:
            advice = "try again" if chunk else f"check {_URL_HINT}"
            raise self._server.error(f"ended its stream before the answer was complete: {advice}")


def _present(**fields: object) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _to_wire(message: Message) -> dict[str, Any]:
    content: object = message.text
    if message.role != "tool" and not isinstance(message.content, str):
        content = [
            {"type": "text", "text": part.text}
            if isinstance(part, TextPart)
            else {"type": "image_url", "image_url": {"url": part.url}}
            for part in message.content
        ]
    calls = [
        {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.arguments}}
        for c in message.tool_calls
    ]
    return _present(
        role=message.role,
        content=content,
        tool_calls=calls or None,
        tool_call_id=message.tool_call_id,
    )


def _from_wire(response: Any, key: str, reply_id: str | None) -> Message:
    """Read a completion, whose choice has a `message`, or a chunk, whose choice has a `delta`."""
    data = response.to_dict(warnings=False)
    # A chunk may hold nothing but usage; a completion without a choice is no answer.
    choice = (data.get("choices") or [{}])[0] if key == "delta" else data["choices"][0]
    said = choice.get(key) or {}
    usage = data.get("usage")
    return Message.assistant(
        said.get("content") or said.get("refusal") or "",
        id=reply_id or None,
        reasoning=said.get("reasoning_content") or said.get("reasoning") or "",
        tool_calls=[
            ToolCall(
                id=call.get("id") or None,
                name=(call.get("function") or {}).get("name") or "",
                arguments=(call.get("function") or {}).get("arguments") or "",
                index=call.get("index"),
            )
            for call in said.get("tool_calls") or ()
        ],
        finish_reason=choice.get("finish_reason") or None,
        usage=Usage(
            input_tokens=usage.get("prompt_tokens") or 0,
            output_tokens=usage.get("completion_tokens") or 0,
        )
        if usage
        else None,
    )
