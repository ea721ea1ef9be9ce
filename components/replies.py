"""An agent's reply, and the plain text of what a model or an agent said."""

from collections.abc import AsyncIterator, Iterator, Sequence
from typing import ClassVar

from pydantic import BaseModel, ConfigDict

from ..compose import Runnable, concat, register_concat
from .cutoffs import check_complete
from .messages import Message


class Reply(BaseModel):
    """What an agent added to a conversation in one run, tool results included, or a chunk of it."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    messages: list[Message]

    __text_hint__: ClassVar[str] = Message.__text_hint__

    @property
    def final(self) -> Message:
        """The last message: the model's answer, or the result of a `return_direct` tool."""
        return self.messages[-1]

    @property
    def text(self) -> str:
        """The text of the final message."""
        return self.final.text if self.messages else ""


class _Turns:
    """Tells, chunk by chunk, where one message ends and the next begins."""

    def __init__(self) -> None:
        self._id: str | None = None
        self._open = self._finished = False

    def begins_with(self, chunk: Message) -> bool:
        own_id = chunk.id
        if not self._open or chunk.role != "assistant":
            begins = True
        elif own_id and self._id:
            begins = own_id != self._id
        else:  # usage may follow the finish reason
            begins = self._finished and bool(chunk.content or chunk.tool_calls or chunk.reasoning)
        if begins:
            self._id, self._open, self._finished = None, chunk.role == "assistant", False
        self._id = own_id or self._id
        if chunk.finish_reason:
            self._finished = True
        return begins


def _join_replies(chunks: Sequence[Reply]) -> Reply:
    turns = _Turns()
    groups: list[list[Message]] = []
    for chunk in chunks:
        for message in chunk.messages:
            if turns.begins_with(message):
                groups.append([])
            groups[-1].append(message)
    return Reply(messages=[concat(group) for group in groups])


register_concat(Reply, _join_replies)


def complete_text(answer: Message | Reply) -> str:
    """The text of a message, or of a reply's final one. Raises `ModelError` as `text` does."""
    for message in answer.messages[-1:] if isinstance(answer, Reply) else [answer]:
        check_complete(message)
    return answer.text


class Speech:
    """Turns chunks into what the assistant said, with a blank line between turns."""

    def __init__(self) -> None:
        self._turns = _Turns()
        self._spoken = self._new_turn = False
        self._pieces: list[str] = []  # of this turn, which an error may have to quote

    def text_of(self, chunk: Message | Reply) -> Iterator[str]:
        for message in chunk.messages if isinstance(chunk, Reply) else [chunk]:
            if self._turns.begins_with(message):
                self._new_turn, self._pieces = True, []
            check_complete(message, self._pieces)
            if message.role == "assistant" and message.text:
                self._pieces.append(message.text)
                yield f"\n\n{message.text}" if self._spoken and self._new_turn else message.text
                self._spoken, self._new_turn = True, False


async def _said(chunks: AsyncIterator[Message | Reply]) -> AsyncIterator[str]:
    speech = Speech()
    async for chunk in chunks:
        for piece in speech.text_of(chunk):
            yield piece


text: Runnable[Message | Reply, str] = Runnable(_said, name="text")
"""A streaming node: all that the assistant said, with a blank line between turns.

It raises `ModelError` for an answer that was refused, filtered, or cut off by anything but the
user's own `max_tokens`. In a stream, the error follows the chunks that came before it.
"""
