"""`threads.events` gives the events that a listener got, from the records alone."""

import operator
import threading
from collections import Counter
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Annotated, Literal, TypedDict

import anyio
import pytest

from checkpoint.stopping import go, kept, pause, refusal
from edgewise.compose import (
    END,
    START,
    Chain,
    Chunk,
    Command,
    Context,
    NodeFailed,
    NodeFinished,
    NodeStarted,
    NodeStopped,
    Resume,
    Retry,
    Routed,
    Send,
    StateChanged,
    StateGraph,
    const,
    each,
    runnable,
)


class Essay(TypedDict):
    text: str
    notes: Annotated[list[str], operator.add]


@dataclass
class Word:
    text: str


def split(text: str) -> list[Word]:
    return [Word(word) for word in text.split()]


def measure(word: Word) -> int:
    return len(word.text)


async def spell(text: str) -> AsyncIterator[str]:
    for letter in text:
        yield letter


def essay_graph():
    shout = runnable(str.upper)

    async def call(state: Essay) -> Command[Literal["count"]]:
        return Command(update={"notes": [await shout.invoke(state["text"])]}, goto="count")

    def spread(text: str) -> list[Send[str]]:
        return [Send("note", word) for word in text.split()]

    def note(word: str) -> dict[str, list[str]]:
        return {"notes": [word]}

    def report(sizes: list[int]) -> list[str]:
        return [str(sizes)]

    g = StateGraph[Essay](name="essay")
    g.add_edges(START, g.add_node("spell", spell, into="text"), g.add_node("call", call))
    sizes = Chain[str]().then(split).then(each(measure)).then(report)
    g.add_node("count", sizes, input=g.state["text"], into="notes")
    g.add_edge(g.add_node("note", note), END)
    g.add_branch("count", spread, ["note"])
    return g


def summary(events):
    """Each event without its time, with the path and input of the node run around it."""
    starts = {event.turn: event for event in events if type(event) is NodeStarted}
    found = Counter()
    for event in events:
        if type(event) is NodeFinished:
            found[repr((event.path, starts[event.turn].input, event.output))] += 1
        elif type(event) is NodeStarted:
            around = event.parent and starts[event.parent].path
            found[repr((event.path, event.input, event.path and event.state, around))] += 1
        elif type(event) is not Chunk:
            found[repr(event)] += 1
    return found


async def test_they_are_those_that_a_hook_got_in_each_run(store):
    live, app = [], essay_graph().compile(checkpointer=store)
    for text in "owls hoot", "at night":
        await go(app, {"text": text}, hooks=[live.append])
    past = await essay_graph().compile(checkpointer=store).threads.events("t")
    assert summary(past) == summary(live)
    assert len(past) == 60
    assert (past[0].path, past[-1].path, type(past[-1])) == ((), (), NodeFinished)
    assert summary(app.sync.threads.events("t")) == summary(past)


async def test_attempts_errors_and_times(store):
    async def flaky(text: str, ctx: Context) -> str:
        raise ConnectionError(f"attempt {ctx.attempt}")

    async def wait(text: str) -> str:
        await anyio.sleep(0.02)
        return text

    inner = Chain[str](name="inner").then(flaky, retry=Retry(2, delay=0))
    app = kept(Chain[str]().then(wait).then(inner), store)
    with pytest.raises(ConnectionError):
        await go(app, "x")
    events = await app.threads.events("t")
    failures = [event for event in events if type(event) is NodeFailed]
    assert [(event.path, str(event.error), event.final) for event in failures] == [
        (("inner", "flaky"), "ConnectionError: attempt 1", False),
        (("inner", "flaky"), "ConnectionError: attempt 2", True),
        (("inner",), "ConnectionError: attempt 2", True),
        ((), "ConnectionError: attempt 2", True),
    ]
    assert "in flaky" in failures[1].error.__notes__[0]
    [finished] = [event for event in events if type(event) is NodeFinished]
    assert finished.seconds >= 0.015
    assert (await app.threads.get("t")).error == "ConnectionError: attempt 2"


async def test_a_pause_and_its_resume_show_no_replayed_node_twice(store):
    def ask(text: str, ctx: Context) -> str:
        return ctx.interrupt()

    app = kept(Chain[str]().then(str.upper).then(ask), store)
    await pause(app)
    assert (await app.threads.get("t")).error is None
    await go(app, Resume("yes"))
    events = await app.threads.events("t")
    assert [(type(event), *event.path) for event in events] == [
        (NodeStarted,),
        (NodeStarted, "upper"),
        (NodeFinished, "upper"),
        (NodeStarted, "ask"),
        (NodeStopped, "ask"),
        (NodeStopped,),
        (NodeStarted,),
        (NodeStarted, "ask"),
        (NodeFinished, "ask"),
        (NodeFinished,),
    ]
    assert (events[4].reason, events[7].input, events[8].output) == ("paused", "X", "yes")


async def test_an_input_that_cannot_be_stored_is_none_and_fails_nothing(store):
    def use(lock: object) -> str:
        return "used"

    app = kept(Chain[str]().then(use, input=const(threading.Lock())), store)
    assert await go(app, "x") == "used"
    assert (await app.threads.events("t"))[1].input is None


async def test_a_changed_graph_still_looks_back_and_another_graph_does_not(store):
    await go(kept(Chain[str](name="app").then(split), store), "owls")
    changed = kept(Chain[str](name="app").then(str.upper), store)
    assert (await changed.threads.events("t"))[2].output == [{"text": "owls"}]
    await refusal(kept(str.upper, store).threads.events("t"), "GRAPH_CHANGED")
    await refusal(changed.threads.events("none"), "UNKNOWN_THREAD")


@pytest.mark.parametrize("retry", [None, Retry(attempts=2, delay=0)], ids=["once", "retried"])
async def test_what_happens_in_concurrent_subgraphs_names_its_own_one(retry):
    words, begun, failed = ["owls", "hoot"], anyio.Event(), set()

    async def first(text: str) -> dict[str, list[str]]:
        if retry and text not in failed:
            failed.add(text)
            raise ConnectionError(text)
        if text == words[-1]:
            begun.set()
        await begun.wait()
        return {"notes": [text]}

    inner = StateGraph[Essay]()
    inner.add_edge(START, inner.add_node("first", first))
    for word in words:
        inner.add_edge(inner.add_node(word, lambda text: {"notes": [text.upper()]}), END)
    inner.add_branch("first", lambda text: text, words)
    app = kept(Chain[list[Essay]]().then(each(Chain[Essay]().then(inner, retry=retry))))
    await go(app, [{"text": word, "notes": []} for word in words])

    events = await app.threads.events("t")
    inputs = {event.turn: event.input for event in events if type(event) is NodeStarted}
    routes = [(inputs[e.turn]["text"], *e.targets) for e in events if type(e) is Routed]
    assert sorted(routes) == [("hoot", "hoot"), ("owls", "owls")]
    steps = [
        (inputs[e.turn]["text"], *e.changes["notes"]) for e in events if type(e) is StateChanged
    ]
    assert sorted(steps) == sorted((word, note) for word in words for note in (word, word.upper()))
