"""From a model's messages to plain text."""

from collections.abc import AsyncIterator

from ..compose import Runnable
from .messages import Message


async def _said(chunks: AsyncIterator[Message]) -> AsyncIterator[str]:
    spoken = turn_ended = False
    turn: str | None = None
    async for chunk in chunks:
        if chunk.role != "assistant" or (chunk.id and turn and chunk.id != turn):
            turn_ended = True
        turn = chunk.id or turn
        if chunk.role == "assistant" and chunk.text:
            yield f"\n\n{chunk.text}" if spoken and turn_ended else chunk.text
            spoken, turn_ended = True, False
        if chunk.finish_reason and not chunk.id:
            turn_ended = True


text: Runnable[Message, str] = Runnable(_said, name="text")
"""A streaming node: all that the assistant said, with a blank line between turns."""
