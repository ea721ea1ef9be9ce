"""What all chat models have in common."""

from collections.abc import AsyncIterator, Awaitable, Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

from .messages import Message


class ChatModel(Protocol):
    """Anything that answers a conversation, whole or in chunks. A `str` is one user message."""

    def invoke(self, messages: Sequence[Message] | str, /) -> Awaitable[Message]:
        """The whole answer."""
        ...

    def stream(self, messages: Sequence[Message] | str, /) -> AsyncIterator[Message]:
        """Chunks that concatenate to the whole answer."""
        ...

    def with_tools(self, tools: Iterable[object], /) -> "ChatModel":
        """A new model that is offered these functions, `Runnable`s or tools."""
        ...


@dataclass(frozen=True, kw_only=True)
class ChatOptions:
    """Settings for model calls. A field left `None` comes from wider options, or the provider."""

    temperature: float | None = None
    top_p: float | None = None
    max_tokens: int | None = None
    stop: Sequence[str] | None = None
    seed: int | None = None


def conversation(messages: Sequence[Message] | str) -> list[Message]:
    """A model's input as a list of its own."""
    return [Message.user(messages)] if isinstance(messages, str) else list(messages)
