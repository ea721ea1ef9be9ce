"""OpenAI's Chat Completions protocol, which many other services speak too."""

import warnings
from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import partial
from typing import Any, ClassVar

from ..chat import Request
from ..errors import ModelError
from ..messages import Message
from .completions_reader import Reader
from .completions_request import Quirks, body_of, has_left_out, quirks_in
from .remote import Server


class Completions:
    """Asks `server` through Chat Completions, and learns its quirks from what it refuses."""

    # Left out of a cache's key, as it is learned from the server.
    _unkeyed: ClassVar[tuple[str, ...]] = ("_quirks",)

    def __init__(self, server: Server) -> None:
        self._server, self._quirks = server, Quirks(0)

    async def answer(self, request: Request) -> Message:
        create, quirks = await self._prepare()
        while True:
            body = body_of(request, quirks)
            try:
                with self._server.explained():
                    message = Reader(self._server, request).whole(await create(**body))
            except ModelError as error:
                quirks = _adapted(request, quirks, error)
            else:
                self._note_taken(request, quirks)
                return message

    async def chunks(self, request: Request) -> AsyncGenerator[Message, None]:
        create, quirks = await self._prepare()
        began = False
        while not began:
            body, reader = body_of(request, quirks), Reader(self._server, request)
            start = partial(create, **body, stream=True, stream_options={"include_usage": True})
            try:
                async with aclosing(self._server.streamed(start, reader.chunk)) as chunks:
                    async for chunk in chunks:
                        if not began:
                            began = True
                            self._note_taken(request, quirks)
                        yield chunk
            except ModelError as error:
                if began:
                    raise
                quirks = _adapted(request, quirks, error)
        if last := reader.last_chunk():
            yield last

    async def _prepare(self) -> tuple[Any, Quirks]:
        """The SDK's `create`, and the quirks that are known so far."""
        client = await self._server.client()
        if self._server.is_provider():
            self._quirks |= Quirks.NEW_LIMIT_FIELD | Quirks.OPENAI_SCHEMAS | Quirks.SHORT_CALL_IDS
        return client.chat.completions.create, self._quirks

    def _note_taken(self, request: Request, quirks: Quirks) -> None:
        """Keep the quirks of a request that the service took, so that it refuses each only once."""
        self._quirks |= quirks
        if has_left_out(request, quirks):
            warnings.warn(
                f"{request.model} refuses the images or files in a tool's result, so it got only "
                "the text: have the tool give text, or use a model that reads them",
                stacklevel=1,
            )


def _adapted(request: Request, quirks: Quirks, error: ModelError) -> Quirks:
    """The quirks to try next. Raises `error` if they would not change the request."""
    more = quirks | quirks_in(str(error))
    if more == quirks or body_of(request, more) == body_of(request, quirks):
        raise error
    return more
