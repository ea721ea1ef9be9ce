"""What a line from the chat box gives to a graph that takes messages."""

from typing import Any

from ..components import Message
from ..serve.conversation import as_input, takes
from ..serve.graphs import ServedGraph


def is_chat(graph: ServedGraph) -> bool:
    """Whether the graph takes messages."""
    return takes(graph) in ("messages", "field", "message")


async def chat_input(graph: ServedGraph, stored_id: str, text: str) -> Any:
    """Return the input with which the thread's conversation goes on."""
    return as_input(graph, [Message.user(text)])
