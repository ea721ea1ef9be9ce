"""A stand-in model for tests."""

import re
from collections import deque
from collections.abc import AsyncGenerator, Callable, Iterable
from typing import ClassVar

from ..chat import BaseChat, ChatOptions, Request
from ..errors import ModelError
from ..messages import Message

Responder = Callable[[list[Message]], Message | str]


class ScriptedChat(BaseChat):
    """A chat model for tests, which answers from a script and streams word by word.

    `replies` holds texts or messages, one for each call in order, or is a quick function from
    the conversation to one. `calls` records the conversation of every call. What `with_tools`
    and `structured` give shares both; for `structured`, a reply is the value's JSON text.
    """

    # Left out of a cache's key.
    _unkeyed: ClassVar[tuple[str, ...]] = ("calls",)

    def __init__(self, replies: Iterable[Message | str] | Responder) -> None:
        script = _Script(replies)
        super().__init__(script, Request("scripted", ChatOptions()))
        self.calls: list[list[Message]] = script.calls


class _Script:
    # Left out of a cache's key, which has the whole script however much of it is used.
    _unkeyed: ClassVar[tuple[str, ...]] = ("calls", "_left")

    provider = "scripted"

    def __init__(self, replies: Iterable[Message | str] | Responder) -> None:
        self.calls: list[list[Message]] = []
        self._left: deque[Message | str] = deque()
        self._respond: Responder = self._next
        if isinstance(replies, Message | str):
            self._left.append(replies)
        elif callable(replies):
            self._respond = replies
        else:
            self._left.extend(replies)
        self._script = tuple(self._left)

    def _next(self, messages: list[Message]) -> Message | str:
        try:
            return self._left.popleft()
        except IndexError:
            raise ModelError(
                f"ScriptedChat has no reply left for call {len(self.calls)}: "
                "add one to its script, or give it a function"
            ) from None

    async def answer(self, request: Request) -> Message:
        self.calls.append(list(request.messages))
        reply: object = self._respond(list(request.messages))
        if isinstance(reply, str):
            return Message.assistant(reply, finish_reason="stop")
        if isinstance(reply, Message):
            return reply
        raise TypeError(f"a scripted reply must be a str or a Message, not {type(reply).__name__}")

    async def chunks(self, request: Request) -> AsyncGenerator[Message, None]:
        reply = await self.answer(request)
        if isinstance(reply.content, str) and reply.content:
            *words, last = re.findall(r"\S+\s*|\s+", reply.content)
            for word in words:
                yield Message(role=reply.role, id=reply.id, content=word)
            reply = reply.model_copy(update={"content": last})
        yield reply

    async def aclose(self) -> None:
        """A script holds no connection."""
