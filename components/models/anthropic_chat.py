"""Chat models behind Anthropic's Messages protocol."""

import warnings
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from functools import partial
from typing import Any, ClassVar, Never

from ...compose import concat
from ..chat import BaseChat, ChatOptions, Request, checked_options
from ..errors import ModelError
from ..messages import Message
from ..options import overlay
from .anthropic_reader import Reader
from .anthropic_request import Quirks, body_of, quirks_in
from .remote import Server
from .wire import refuse_images


class AnthropicChat(BaseChat):
    """A Claude model (extra `anthropic`), with the settings and errors of `OpenAIChat`.

    `base_url` and `api_key` default to `ANTHROPIC_BASE_URL` and `ANTHROPIC_API_KEY`. It always
    streams underneath, since the SDK refuses a long answer otherwise. Of `ChatOptions`, it lacks
    `temperature`, `top_p` and `seed`; `reasoning_effort` turns on adaptive thinking. Without
    `max_tokens` it asks for at most 8192, and `text` refuses an answer that is cut off there.

    It caches the prompt whenever it is offered tools. `prompt_cache` decides for every call.
    """

    def __init__(
        self,
        model: str,
        max_tokens: int | None = None,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        headers: Mapping[str, str] | None = None,
        client: object = None,
        options: ChatOptions | None = None,
        prompt_cache: bool | None = None,
        timeout: float | None = 600,
        max_retries: int = 2,
        **unknown: Never,
    ) -> None:
        if not isinstance(prompt_cache, bool | None):
            raise ValueError(f"prompt_cache must be True, False or None, not {prompt_cache!r:.60}")
        settings = base_url, api_key, timeout, max_retries, headers, client
        server = _Messages("AnthropicChat", *settings, prompt_cache=prompt_cache)
        defaults = overlay(ChatOptions(max_tokens=max_tokens), [checked_options(options, unknown)])
        super().__init__(server, Request(model, defaults))
        self._shown = server.shown

    def __repr__(self) -> str:
        return f"AnthropicChat({self.model!r}, {self._shown})"


class _Messages(Server):
    # Left out of a cache's key, as it is learned from the server.
    _unkeyed: ClassVar[tuple[str, ...]] = ("_quirks",)

    provider = "anthropic"
    default_url = "https://api.anthropic.com"
    url_hint = "the base URL, which does not end in /v1"

    def __init__(self, *settings: Any, prompt_cache: bool | None) -> None:
        super().__init__(*settings)
        self._prompt_cache, self._quirks = prompt_cache, Quirks(0)

    def connect(self, sdk: Any, **settings: Any) -> Any:
        import anthropic.resources.messages  # noqa: F401  (or its first use would block the loop)

        return sdk.AsyncAnthropic(**settings, open_telemetry=False)  # otel_hook makes the spans

    async def answer(self, request: Request) -> Message:
        whole: Message = concat([chunk async for chunk in self.chunks(request)])
        return whole

    async def chunks(self, request: Request) -> AsyncGenerator[Message, None]:
        refuse_images(request, "system", "assistant")
        for name in ("temperature", "top_p", "seed"):
            if getattr(request.options, name) is not None:
                warnings.warn(f"AnthropicChat ignores {name}, which Anthropic lacks", stacklevel=1)
        create, quirks = (await self.client()).messages.create, self._quirks
        while True:
            body, prefix = body_of(request, quirks, self._prompt_cache)
            start, reader = (
                partial(create, **body, stream=True),
                Reader(self, request, quirks, prefix),
            )
            try:
                async with aclosing(self.streamed(start, reader.read)) as chunks:
                    async for chunk in chunks:
                        self._quirks |= quirks & ~Quirks.OF_ONE_REQUEST
                        yield chunk
                return
            except ModelError as error:
                if error.status != 400:  # A status of 400 can only come before the first chunk.
                    raise
                quirks |= quirks_in(str(error))
                if body_of(request, quirks, self._prompt_cache)[0] == body:
                    raise
