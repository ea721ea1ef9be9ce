"""A thread as a conversation, for a graph that takes messages."""

from typing import Any

from ..components import Message
from ..compose import NodeFinished, NodeStarted, Snapshot
from ..serve.conversation import Answer, as_input, field_of, kept_messages, takes
from ..serve.graphs import ServedGraph


def is_chat(graph: ServedGraph) -> bool:
    """Whether the graph takes messages."""
    return takes(graph) in ("messages", "field", "message")


async def conversation(graph: ServedGraph, thread: Snapshot) -> list[Message]:
    """Return the messages of the thread's state, or else those that its runs took and gave."""
    if kept := kept_messages(graph, thread):
        return kept
    said: list[Message] = []
    for event in await graph.app.threads.events(thread.thread_id):
        if isinstance(event, NodeStarted) and not event.path:
            asked = _messages_in(event.input)
            if takes(graph) != "message":  # Each input holds the whole conversation.
                said = asked or said
            elif said[-1:] != asked:  # A resumed run starts with its input again.
                said += asked
        elif isinstance(event, NodeFinished) and not event.path:
            said += Answer(graph, said).messages_of(event.output)
    return said


async def chat_input(graph: ServedGraph, stored_id: str, text: str) -> Any:
    """Return the input with which the thread's conversation goes on."""
    thread = await graph.find_thread(stored_id)
    is_repeated = thread is not None and not kept_messages(graph, thread)
    earlier = await conversation(graph, thread) if thread and is_repeated else []
    return as_input(graph, [*map(_as_from_client, earlier), Message.user(text)])


def _messages_in(given: object) -> list[Message]:
    if isinstance(given, Message):
        return [given]
    listed = given if isinstance(given, list | tuple) else field_of(given, "messages")
    return [each for each in listed or () if isinstance(each, Message)]


def _as_from_client(message: Message) -> Message:
    """An input may hold no provider data."""
    calls = [call.model_copy(update={"provider_data": {}}) for call in message.tool_calls]
    return message.model_copy(update={"provider_data": {}, "tool_calls": calls})
