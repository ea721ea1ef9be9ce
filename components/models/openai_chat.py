"""Chat models behind OpenAI's two protocols, Responses and Chat Completions."""

from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from typing import Any, Literal, Never

from ..chat import BaseChat, ChatOptions, Request, checked_options
from ..messages import Message
from .completions import Completions
from .remote import Server
from .responses import Responses, takes


class OpenAIChat(BaseChat):
    """A chat model at OpenAI, or at a compatible server such as llama.cpp (extra `openai`).

    `base_url` and `api_key` default to `OPENAI_BASE_URL` and `OPENAI_API_KEY`; a server of your
    own needs no key. The key from the environment goes only to OpenAI or to `OPENAI_BASE_URL`,
    and `api_key=""` sends none. `headers` go with every request. `client` is an async client of
    the SDK, or a function that makes one for each event loop. It replaces those three settings,
    `timeout` and `max_retries`, and is never closed here.

    `api` names the protocol. `"auto"` is Responses at OpenAI's own address, unless a call's options
    need Chat Completions, and Chat Completions at any other.

    A run's `ChatOptions` are laid over `options`. The SDK itself repeats a
    failed request `max_retries` times, and waits `timeout` seconds for each read. Every failure,
    a stream cut short included, is a `ModelError` that never shows the key.
    """

    def __init__(
        self,
        model: str,
        *,
        api: Literal["auto", "chat", "responses"] = "auto",
        base_url: str | None = None,
        api_key: str | None = None,
        headers: Mapping[str, str] | None = None,
        client: object = None,
        options: ChatOptions | None = None,
        timeout: float | None = 600,
        max_retries: int = 2,
        **unknown: Never,
    ) -> None:
        if api not in ("auto", "chat", "responses"):
            raise ValueError(f'api must be "auto", "chat" or "responses", not {api!r:.60}')
        server = _Chat(api, "OpenAIChat", base_url, api_key, timeout, max_retries, headers, client)
        super().__init__(server, Request(model, checked_options(options, unknown)))
        self._shown = server.shown

    def __repr__(self) -> str:
        return f"OpenAIChat({self.model!r}, {self._shown})"


class OpenAIServer(Server):
    """Any endpoint of OpenAI's API."""

    provider = "openai"
    default_url = "https://api.openai.com/v1"
    url_hint = "the base URL, which usually ends in /v1"

    def connect(self, sdk: Any, **settings: Any) -> Any:
        import openai.resources.chat  # noqa: F401  (or its first use would block the loop)

        return sdk.AsyncOpenAI(**settings)


class _Chat(OpenAIServer):
    def __init__(self, api: str, *settings: Any) -> None:
        super().__init__(*settings)
        self._api, self._completions, self._responses = api, Completions(self), Responses(self)

    async def _protocol(self, request: Request) -> Completions | Responses:
        if self._api != "auto":
            return self._responses if self._api == "responses" else self._completions
        await self.client()  # The address may come from a function that makes the client.
        is_fit = self.is_provider() and takes(request.options)
        return self._responses if is_fit else self._completions

    async def answer(self, request: Request) -> Message:
        return await (await self._protocol(request)).answer(request)

    async def chunks(self, request: Request) -> AsyncGenerator[Message, None]:
        async with aclosing((await self._protocol(request)).chunks(request)) as chunks:
            async for chunk in chunks:
                yield chunk
