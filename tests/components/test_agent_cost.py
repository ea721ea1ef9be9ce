"""What an agent does for each token and for each earlier message, counted and not timed."""

from pathlib import Path

import anyio
import pytest
from pydantic import ConfigDict, PrivateAttr

from call_counts import counted_calls
from edgewise.components import Message, ReActAgent, ScriptedChat, ToolCall
from edgewise.compose import Retry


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
    # One call for each exchange would add 99. Other tests' finalizers may add a few.
    assert 0 < counts[2] < counts[1] + 20


class Repeater:
    def __init__(self, chunk, times):
        self.chunks = [chunk] * times

    async def stream(self, messages):
        for chunk in self.chunks:
            yield chunk


async def streamed(agent):
    async with agent.stream("hi") as replies:
        return [reply.final async for reply in replies]


async def test_a_token_takes_no_call_of_pydantic():
    agent = ReActAgent(Repeater(Message.assistant("a"), 500))
    await streamed(agent)
    with counted_calls() as calls:
        assert len(await streamed(agent)) == 500
    assert 0 < calls_within("pydantic", calls) < 100


class ToolUser:
    """Calls a tool and then answers, and notes the task in which each part runs."""

    def __init__(self):
        self.tasks, self.finished = [], anyio.Event()

    def with_tools(self, tools):
        return self

    async def look_up(self) -> str:
        """Look it up."""
        self.tasks.append(anyio.get_current_task().id)
        return "found"

    async def stream(self, messages):
        self.tasks.append(anyio.get_current_task().id)
        if messages[-1].role == "user":
            yield Message.assistant(tool_calls=[ToolCall(id="c", name="look_up", arguments="{}")])
            return
        for _ in range(100):
            yield Message.assistant("a")
        self.finished.set()


async def test_a_streamed_turn_with_one_tool_call_runs_in_one_task():
    model = ToolUser()
    said = await streamed(ReActAgent(model, [model.look_up]))
    assert [message.text for message in said] == ["", "found", *"a" * 100]
    assert model.tasks == model.tasks[:1] * 3


async def test_a_turn_goes_on_while_its_caller_does_not_read():
    model = ToolUser()
    async with ReActAgent(model, [model.look_up]).stream("hi") as replies:
        await anext(replies)
        with anyio.fail_after(30):
            await model.finished.wait()
        assert len([reply async for reply in replies]) == 101


class Failing(ToolUser):
    async def stream(self, messages):
        async for chunk in super().stream(messages):
            yield chunk
            if chunk.text:
                raise ConnectionError


async def test_a_chunk_just_before_a_failure_arrives_after_the_result_of_a_tool():
    for _ in range(20):  # trio picks the order of tasks at random.
        model, said = Failing(), []
        with pytest.raises(ConnectionError):
            async for reply in ReActAgent(model, [model.look_up]).stream("hi", hooks=[id]):
                said.append(reply.text)
        assert said == ["", "found", "a"]


async def test_a_chunk_that_is_no_message_fails_the_run_after_those_before_it():
    model, said = Repeater(Message.assistant("a"), 2), []
    model.chunks.append("b")
    with pytest.raises(TypeError, match="gave 'b', and not a Message"):
        async for reply in ReActAgent(model, retry=Retry(3, delay=0)).stream("hi"):
            said.append(reply.text)
    assert said == ["a", "a"]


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
