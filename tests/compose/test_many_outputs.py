"""`concat_output`, and a state that takes its input into one field: what an agent is made of."""

import operator
from collections.abc import AsyncIterator
from typing import Annotated, TypedDict

import anyio
import pytest

from edgewise.compose import (
    END,
    START,
    Chain,
    Context,
    Graph,
    Interrupted,
    NodeStarted,
    NodeStopped,
    Resume,
    Send,
    StateGraph,
)
from edgewise.compose.checkpoint import MemoryCheckpointer


class Chat(TypedDict):
    said: Annotated[str, operator.add]


async def speak(ctx: Context) -> AsyncIterator[str]:
    yield "<"
    await anyio.sleep(0.01 / ctx.visit)
    yield f"{ctx.visit}>"


def is_done(ctx: Context) -> bool:
    return ctx.visit == 3


def loop(g, act, **options):
    g.add_node("speak", speak, **options)
    g.add_node("act", act, **options)
    g.add_node("rest", lambda: "", **options)
    g.add_edges(START, "speak", END)
    g.add_branch("speak", is_done, {True: "rest", False: "act"})
    g.add_edge("act", "speak")
    g.add_edge("act", END)
    g.add_edge("rest", END)
    return g


def chat(act=lambda: "-"):
    return loop(StateGraph[Chat, str](into="said", concat_output=True), act, into="said")


@pytest.mark.parametrize(
    "build", [chat, lambda: loop(Graph[str, str](concat_output=True), lambda: "-")]
)
async def test_every_lap_adds_its_chunks_in_order(build):
    for app in build().compile(), Chain[str]().then(build()).compile():
        assert [c async for c in app.stream("") if c] == ["<", "1>", "-", "<", "2>", "-", "<", "3>"]
        assert await app.invoke("") == "<1>-<2>-<3>"


async def test_a_resumed_run_gives_the_whole_output_and_the_state_remembers_it():
    def ask(ctx: Context) -> str:
        return ctx.interrupt() if ctx.visit == 2 else "-"

    app = chat(ask).compile(checkpointer=MemoryCheckpointer())
    with pytest.raises(Interrupted):
        await app.invoke("hi", thread_id="t")
    assert "".join([c async for c in app.stream(Resume("?"), thread_id="t")]) == "<1>-<2>?<3>"
    assert (await app.threads.get("t")).state == {"said": "hi<1>-<2>?<3>"}


async def test_the_outputs_of_sends_come_in_the_order_sent():
    async def spell(word: str) -> AsyncIterator[str]:
        await anyio.sleep(0.01 / len(word))
        yield word

    g = StateGraph[Chat, str](concat_output=True)
    g.add_node("spell", spell, into="said")
    g.add_branch(START, lambda: [Send("spell", w) for w in ("a", "bb", "a")], ["spell"])
    g.add_edge("spell", END)
    assert await g.compile().invoke({}) == "abba"


def test_options_that_do_not_fit_are_refused():
    for g, code in [
        (Graph[str, str](concat_output=True, trigger="all_predecessor"), "BAD_OPTION"),
        (StateGraph[Chat](concat_output=True), "BAD_OPTION"),
        (StateGraph[Chat](into="sayd"), "UNKNOWN_FIELD"),
    ]:
        g.add_edge(START, END)
        assert [fault.code for fault in g.check()] == [code]
    assert [f.code for f in Chain[int]().then(chat()).check()] == ["TYPE_MISMATCH"]


async def test_every_started_turn_ends_with_an_event_and_names_its_parent():
    def ask(text: str, ctx: Context) -> str:
        return ctx.interrupt()

    events = []
    app = Chain[str]().then(ask).compile(checkpointer=MemoryCheckpointer(), hooks=[events.append])
    with pytest.raises(Interrupted):
        await app.invoke("")
    assert [type(event) for event in events] == [NodeStarted, NodeStarted, NodeStopped, NodeStopped]
    root, inner = events[:2]
    assert (root.parent, inner.parent, inner.node) == (None, root.turn, ask)
    assert [event.turn for event in events[2:]] == [inner.turn, root.turn]


async def test_a_run_sees_what_another_app_did_to_the_thread_since_its_last():
    store = MemoryCheckpointer()
    one, other = (chat().compile(checkpointer=store) for _ in range(2))
    await one.invoke("a", thread_id="t")
    await other.threads.delete("t")
    await other.invoke("b", thread_id="t")
    for text in "cd":
        await one.invoke(text, thread_id="t")
    state = (await other.threads.get("t")).state
    assert state["said"].split("<1>-<2>-<3>") == ["b", "c", "d", ""]
