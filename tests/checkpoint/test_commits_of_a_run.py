"""A run commits once for each step, and never keeps a finished step waiting for its caller."""

from collections.abc import AsyncIterator

import anyio
import pytest

from edgewise.components import Message, ReActAgent, ScriptedChat, ToolCall
from edgewise.compose import Chain
from edgewise.compose.checkpoint import MemoryCheckpointer


async def test_the_last_step_is_committed_with_the_end():
    store, seen = MemoryCheckpointer(), []

    async def count(number: int) -> int:
        seen.append(len(store.read("t")))
        return number + 1

    chain = Chain[int]().then(count, name="one").then(count, name="two")
    assert await chain.compile(checkpointer=store).invoke(0, thread_id="t") == 2
    assert (seen, len(store.read("t"))) == ([1, 2], 3)


async def test_a_streamed_answer_is_committed_with_its_step(anyio_backend):
    store, seen = MemoryCheckpointer(), []

    async def look() -> str:
        """Look."""
        seen.append("".join(store.read("t")))
        return "found"

    asks = Message.assistant("Wait.", tool_calls=[ToolCall(id="c", name="look", arguments="{}")])
    app = ReActAgent(ScriptedChat([asks, "It is found."]), [look]).compile(checkpointer=store)
    async for _ in app.stream([Message.user("Where?")], thread_id="t"):
        pass
    assert "Wait." in seen[0]
    assert len(store.read("t")) <= (4 if anyio_backend == "asyncio" else 5)  # trio shuffles tasks


@pytest.mark.parametrize("waiter", ["another call", "around_tool"])
async def test_a_tools_result_is_committed_while_other_work_waits(waiter):
    store = MemoryCheckpointer()

    async def look() -> str:
        """Look."""
        return "found"

    async def wait() -> str:
        """Wait."""
        with anyio.fail_after(10):
            while "found" not in "".join(store.read("t")):
                await anyio.sleep(0.01)
        return "waited"

    async def around(call, run):
        result = await run(call)
        await wait()
        return result

    names = ["look", "wait"] if waiter == "another call" else ["look"]
    asks = Message.assistant(tool_calls=[ToolCall(id=n, name=n, arguments="{}") for n in names])
    options = {"around_tool": around} if waiter == "around_tool" else {}
    agent = ReActAgent(ScriptedChat([asks, "Done."]), [look, wait], **options)
    reply = await agent.compile(checkpointer=store).invoke("Where?", thread_id="t")
    assert reply.text == "Done."


@pytest.mark.parametrize("graph", ["chain", "agent"])
async def test_a_finished_stream_is_committed_while_its_caller_is_away(graph):
    store, answer = MemoryCheckpointer(), "a " * 20 + "omega"

    async def speak(messages: list[Message]) -> AsyncIterator[str]:
        for word in answer.split():
            yield word

    chain = Chain[list[Message]]().then(speak)
    builder = chain if graph == "chain" else ReActAgent(ScriptedChat([answer]), [])
    app = builder.compile(checkpointer=store)
    async with app.stream([Message.user("Speak.")], thread_id="t") as chunks:
        await anext(chunks)
        with anyio.fail_after(30):
            while "omega" not in "".join(store.read("t")):
                await anyio.sleep(0.01)
