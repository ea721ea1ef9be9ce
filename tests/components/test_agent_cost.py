"""What an agent does for each token and for each earlier message, counted and not timed."""

import sys
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import pytest
from pydantic import ConfigDict, PrivateAttr

from edgewise.components import Message, ReActAgent, ScriptedChat, ToolCall


@contextmanager
def counted_calls():
    """Counts the calls of Python functions, by file and name."""
    calls, earlier = Counter(), sys.getprofile()

    def count(frame, event, argument):
        if event == "call":
            calls[frame.f_code.co_filename, frame.f_code.co_name] += 1

    sys.setprofile(count)
    try:
        yield calls
    finally:
        sys.setprofile(earlier)


def calls_within(package, calls):
    return sum(count for (file, _), count in calls.items() if package in Path(file).parts)


def exchange(number):
    call = ToolCall(id=f"call {number}", name="look_up")
    return [
        Message.user("question"),
        Message.assistant(tool_calls=[call], name="agent"),
        Message.tool("result", call.id),
        Message.assistant("answer", id=f"answer {number}", name="agent"),
    ]


async def test_an_ordinary_history_takes_no_call_for_each_message():
    agent, counts = ReActAgent(ScriptedChat(lambda messages: "done")), []
    for length in 1, 1, 100:  # The first run also fills caches.
        history = [message for number in range(length) for message in exchange(number)]
        with counted_calls() as calls:
            await agent.invoke([*history, Message.user("hi")])
        counts.append(calls_within("components", calls))
    assert 0 < counts[2] <= counts[1]


class Repeater:
    def __init__(self, chunk, times):
        self.chunks = [chunk] * times

    async def stream(self, messages):
        for chunk in self.chunks:
            yield chunk


async def streamed(agent):
    async with agent.stream("hi") as replies:
        return [reply.final async for reply in replies]


async def test_a_token_takes_one_call_of_pydantic():
    agent = ReActAgent(Repeater(Message.assistant("a"), 500))
    await streamed(agent)
    with counted_calls() as calls:
        assert len(await streamed(agent)) == 500
    assert 0 < calls_within("pydantic", calls) < 600


class Scored(Message):
    model_config = ConfigDict(extra="allow")

    score: int = 0
    _note: str = PrivateAttr("")


@pytest.mark.parametrize("kind", [Message, Scored])
async def test_a_signed_chunk_is_the_copy_that_pydantic_would_make(kind):
    chunk = kind.assistant("a", id="m", **({"score": 3, "more": 4} if kind is Scored else {}))
    if kind is Scored:
        chunk._note = "kept"
    before = chunk.model_copy(deep=True)
    [signed] = await streamed(ReActAgent(Repeater(chunk, 1), name="helper"))
    assert type(signed) is kind
    assert signed.__getstate__() == chunk.model_copy(update={"name": "helper"}).__getstate__()
    if kind is Scored:
        signed._note = "changed"
    assert chunk.__getstate__() == before.__getstate__()
