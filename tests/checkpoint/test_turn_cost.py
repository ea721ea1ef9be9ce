"""What a stored agent's turn costs, counted in bytes and in calls."""

import random
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any

import pytest

from call_counts import counted_calls
from checkpoint.stopping import go, kept, pause
from edgewise.components import Message, ReActAgent, ScriptedChat, ToolCall
from edgewise.compose import Chain, Context, Resume, register_codec
from edgewise.compose.checkpoint import MemoryCheckpointer


async def weather(city: str) -> str:
    """The weather in a city."""
    return "rain"


def script(turns):
    rng = random.Random(0)
    for turn in range(turns):
        call = ToolCall(id=f"call_{turn}", name="weather", arguments='{"city": "Oslo"}')
        yield Message.assistant(tool_calls=[call])
        yield " ".join(rng.randbytes(2).hex() for _ in range(200))


async def chat(app, messages):
    return [chunk async for chunk in app.stream(messages, thread_id="t")]


async def test_a_later_turn_with_an_answer_of_1_kb_stores_under_6_kb():
    store = MemoryCheckpointer()
    app = ReActAgent(ScriptedChat([*script(3)]), [weather]).compile(checkpointer=store)
    sizes = []
    for turn in range(3):
        await chat(app, f"Question {turn}")
        sizes.append(sum(map(len, store.read("t"))))
    assert sizes[2] - sizes[1] < 5600


async def test_an_earlier_message_costs_a_turn_few_calls():
    async def cost(size):
        app = ReActAgent(ScriptedChat([*script(2)]), [weather])
        app = app.compile(checkpointer=MemoryCheckpointer())
        await chat(app, [Message.user(f"Question {number}") for number in range(size)])
        with counted_calls() as calls:
            await chat(app, "And now?")
        return calls.total()

    await cost(1)
    assert await cost(1100) - await cost(100) < 1000 * 25


class Probe:
    """A value with a codec, which is encoded each time that the state is checked for changes."""

    looks = 0

    def encode(self):
        Probe.looks += 1
        return 0


register_codec(Probe, encode=Probe.encode, decode=lambda _: Probe())


async def test_the_history_is_checked_only_after_the_model_and_the_tools():
    app = kept(ReActAgent(ScriptedChat([*script(2)]), [weather]))
    await chat(app, [Message.user("Where?", metadata={"probe": Probe()})])
    Probe.looks = 0
    await chat(app, "And now?")
    assert Probe.looks == 1 + 3  # The first is as it is restored.


@dataclass
class Token:
    text: str
    notes: list[str]


async def test_a_graph_around_a_stream_does_not_take_its_chunks_apart_again():
    async def cost(depth, size):
        async def tokens(text: str) -> AsyncIterator[Any]:
            for number in range(size):
                yield Token(str(number), [])

        node = tokens
        for level in range(depth):
            node = Chain[str](name=f"level_{level}").then(node)
        with counted_calls() as calls:
            await chat(kept(node, types=[Token]), "x")
        return calls.total()

    await cost(1, 3)
    shallow, deep = [await cost(depth, 1100) - await cost(depth, 100) for depth in (1, 3)]
    assert deep - shallow < 1000 * 2 * 5


@pytest.mark.parametrize("depth", [1, 3])
async def test_a_chunk_that_its_producer_uses_again_is_stored_as_it_was_each_time(depth):
    texts, seen = ["a", "b", "", "c" * 35, "d" * 36, "e"] * 5, []

    async def tokens(text: str) -> AsyncIterator[Any]:
        token = Token("", [])
        for number, token.text in enumerate(texts):
            token.notes[:] = ["new"] * (number % 7 == 6)
            yield token

    async def read(chunks: AsyncIterator[Any], ctx: Context) -> None:
        seen[:] = [chunk async for chunk in chunks]
        ctx.interrupt()

    node = tokens
    for level in range(depth):
        node = Chain[str](name=f"level_{level}").then(node)
    app = kept(Chain[str]().then(node).then(read), types=[Token])
    await pause(app)
    await go(app, Resume(1))
    assert seen == [Token(text, ["new"] * (n % 7 == 6)) for n, text in enumerate(texts)]
