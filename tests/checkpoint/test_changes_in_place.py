"""What is stored is what the run had, whatever is changed in place."""

import operator
import random
from collections import OrderedDict, deque
from collections.abc import AsyncIterator
from copy import deepcopy
from dataclasses import dataclass, field
from functools import wraps
from string import ascii_letters
from typing import Annotated, Any, TypedDict

import anyio
import pytest
from pydantic import BaseModel

from checkpoint.stopping import go, kept, pause, refusal
from edgewise.components import Message, ReActAgent, ScriptedChat, add_messages
from edgewise.compose import (
    END,
    START,
    Chain,
    Context,
    Graph,
    Resume,
    Send,
    StateGraph,
    Workflow,
    each,
)


def tick(old: list[dict[str, Any]], new: list[dict[str, Any]]) -> list[dict[str, Any]]:
    for item in old:
        item["done"] = True
    return old + new


class Todo(TypedDict, total=False):
    items: Annotated[list[dict[str, Any]], tick]
    answer: str


def ask(ctx: Context) -> Todo:
    return {"answer": ctx.interrupt()}


def mark(items: list[dict[str, Any]]) -> None:
    items[0]["marks"] = items[0].get("marks", 0) + 1


def marking(value: Any, state: Todo) -> Any:
    mark(state["items"])
    return value


def marking_router(items: list[dict[str, Any]]) -> str:
    mark(items)
    return "ask"


@pytest.mark.parametrize("who", ["reducer", "node", "pre", "post", "router", "held node"])
async def test_an_item_that_is_changed_in_place_is_stored_changed(store, who):
    node = {"reducer": lambda: {"items": []}, "node": mark, "held node": mark}.get(
        who, lambda: None
    )
    options = {who: marking} if who in ("pre", "post") else {}
    g = StateGraph[Todo]()
    g.add_edge(START, g.add_node("work", node, interrupt_after=who == "held node", **options))
    g.add_edge(g.add_node("ask", ask), END)
    g.add_branch("work", marking_router if who == "router" else lambda: "ask", ["ask"])
    app = kept(g, store)
    await pause(app, {"items": [{"done": False}]})
    if who == "held node":
        await pause(app, Resume())
    item = {"done": True} if who == "reducer" else {"done": False, "marks": 1}
    assert (await app.threads.get("t")).state == {"items": [item]}
    assert await go(app, Resume("ok")) == {"items": [item], "answer": "ok"}


async def test_a_node_that_changes_an_item_and_then_asks_changes_it_once():
    def work(items: list[dict[str, Any]], ctx: Context) -> Todo:
        mark(items)
        return ask(ctx)

    g = StateGraph[Todo]()
    g.add_branch(g.add_node("first", lambda: None), lambda: "work", ["work"])
    g.add_edge(START, "first")
    g.add_edge(g.add_node("work", work), END)
    app = kept(g)
    await pause(app, {"items": [{}]})
    assert (await go(app, Resume("ok")))["items"] == [{"marks": 1}]


@pytest.mark.parametrize("how", ["sibling", "send", "nested"])
async def test_a_change_that_cannot_be_traced_to_one_node_is_not_guessed(how):
    g = StateGraph[Todo]()
    if how == "nested":
        inner = StateGraph[Todo]()
        inner.add_edges(START, inner.add_node("mark", mark), inner.add_node("ask", ask), END)
        g.add_edges(START, g.add_node("inner", inner), END)
    else:
        g.add_edges(START, g.add_node("ask", ask), END)
        g.add_edge(g.add_node("mark", mark), END)
        route = (lambda items: Send("mark", {"items": items})) if how == "send" else lambda: "mark"
        g.add_branch(START, route, ["mark"])
    app = kept(g)
    await pause(app, {"items": [{}]})
    assert "in place" in await refusal(go(app, Resume("ok")), "STATE_MISMATCH")


class Box(BaseModel, validate_assignment=True):
    content: Any = None


@dataclass(slots=True)
class Slot:
    content: Any = None


@dataclass
class Plain:
    content: Any = None


def random_value(rng, depth=0):
    if depth > 3 or (depth and rng.random() < 0.2):
        return rng.choice([0, 1, 1.0, True, "a", None, {1}, bytearray(b"a")])
    parts = [random_value(rng, depth + 1) for _ in range(2)]
    makers = list, tuple, deque, lambda p: dict(zip("ab", p, strict=True)), Slot, Plain
    return rng.choice([*makers, lambda p: Box(content=p)])(parts)


def change_in_place(rng, value):
    """Change one part of `value`, often to something that is equal."""
    parts = [value]
    for part in parts:
        if isinstance(part, list | tuple | deque | dict):
            parts += part.values() if isinstance(part, dict) else part
        elif isinstance(part, Box | Slot | Plain):
            parts.append(part.content)
    new = rng.choice([1, 1.0, True, [0]])
    match part := rng.choice(parts):
        case list() | deque() if part:
            rng.choice([part.reverse, part.pop, lambda: part.append(new)])()
        case dict() if part:
            part[rng.choice("abc")] = part.pop(next(iter(part))) if rng.random() < 0.5 else new
        case set():
            part.add(rng.randrange(9))
        case bytearray():
            part[0] ^= 1
        case Box() | Slot() | Plain():
            part.content = new


class Heap(TypedDict):
    items: Annotated[list[Any], operator.add]
    whole: Any


async def test_every_stored_state_equals_the_state_of_the_run():
    for seed in range(30):
        rng, had = random.Random(seed), []

        def step(items: list[Any], whole: Any, rng=rng, had=had) -> dict[str, Any]:
            had.append(repr(deepcopy([items, whole])))
            change_in_place(rng, rng.choice([*items, whole]))
            return {"items": [random_value(rng)] * (rng.random() < 0.3)}

        g = StateGraph[Heap]()
        g.add_edge(START, g.add_node("step", lambda items, whole, step=step: step(items, whole)))
        g.add_branch("step", lambda *, had=had: "step" if len(had) < 12 else END, ["step", END])
        app = kept(g, types=[Box, Slot, Plain])
        await go(app, {"items": [random_value(rng)], "whole": random_value(rng)})
        states = [past.state for past in await app.threads.history("t")]
        assert [repr([s["items"], s["whole"]]) for s in states[:12]] == had, f"seed {seed}"


async def test_a_users_wrapper_of_add_messages_is_watched():
    @wraps(add_messages)
    def tally(old, new):
        for message in old:
            message.metadata["later"] = message.metadata.get("later", 0) + 1
        return add_messages(old, new)

    class Chat(TypedDict):
        messages: Annotated[list[Message], tally]

    async def speak(state: Chat) -> AsyncIterator[list[Message]]:
        yield [Message.assistant("Hello")]

    graph = StateGraph[Chat]()
    graph.add_edges(START, graph.add_node("speak", speak, into="messages"), END)
    app = kept(graph)
    state = await app.invoke({"messages": [Message.user("Hi")]}, thread_id="t")
    assert state["messages"][0].metadata == {"later": 1}
    assert (await app.threads.get("t")).state == state


@pytest.mark.parametrize("streams", [False, True])
async def test_what_an_agents_model_changes_in_place_is_stored(streams):
    def mark(messages):
        messages[0].metadata["seen"] = True
        return "Hello"

    app = kept(ReActAgent(ScriptedChat(mark), []))
    if streams:
        assert [chunk async for chunk in app.stream("Hi", thread_id="t")]
    else:
        await app.invoke("Hi", thread_id="t")
    assert (await app.threads.get("t")).state["messages"][0].metadata == {"seen": True}


async def rows(text: str) -> AsyncIterator[list[str]]:
    for letter in text:
        yield [letter]


async def test_a_chunk_is_stored_as_it_was_written():
    async def spoil(chunks: AsyncIterator[list[str]], ctx: Context) -> list[str]:
        seen = []
        async for chunk in chunks:
            chunk.append("!")
            seen += chunk
        ctx.interrupt()
        return seen

    app = kept(Chain[str]().then(rows).then(spoil))
    await pause(app, "a" * 40)
    assert await go(app, Resume(1)) == ["a", "!"] * 40


async def test_the_caller_cannot_change_the_stored_output():
    app = kept(rows)
    async for chunk in app.stream("a" * 40, thread_id="t"):
        chunk.clear()
    assert (await app.threads.get("t")).output == ["a"] * 40


@pytest.mark.parametrize("depth", [0, 2])
async def test_a_chunk_that_is_reused_while_it_waits_is_stored_as_it_was_written(depth):
    async def reuse(text: str) -> AsyncIterator[list[str]]:
        row = [""]
        for row[0] in text:
            yield row

    node = reuse
    for _ in range(depth):
        node = Chain[str]().then(node)
    graph = Workflow[str, Any]()
    letters = graph.add_node("letters", node, input=graph.start)
    graph.set_output({"first": letters, "second": letters})  # The second reads from the buffer.
    app = kept(graph)
    assert [chunk async for chunk in app.stream(ascii_letters, thread_id="t")]
    expected = [*ascii_letters]
    assert (await app.threads.get("t")).output == {"first": expected, "second": expected}


@dataclass
class Seen:
    items: list[int] = field(default_factory=list)


async def test_what_items_do_to_a_graphs_state_is_kept():
    async def item(number: int, ctx: Context[Seen]) -> int:
        if number == 7:
            ctx.interrupt()
        if number > 2:
            ctx.state.items.append(number)
        else:
            assert ctx.state.items == []
        return number

    g = Graph[list[int], list[int], Seen]()
    g.add_edges(START, g.add_node("each", each(item, limit=1)), END)
    app = kept(g)
    await pause(app, list(range(8)))
    await go(app, Resume(1))
    assert (await app.threads.get("t")).state == Seen([3, 4, 5, 6, 7])


async def test_a_change_by_a_paused_node_is_not_stored_with_its_sibling():
    asked = anyio.Event()

    async def writer(text: str, ctx: Context[Seen]) -> str:
        ctx.state.items.append(1)
        asked.set()
        return ctx.interrupt()

    async def sibling(text: str) -> str:
        await asked.wait()
        return text

    g = Graph[str, list[str], Seen]()
    for node in writer, sibling:
        g.add_edge(START, g.add_node(node.__name__, node))
    g.add_edge(["writer", "sibling"], END)
    app = kept(g)
    await pause(app)
    await go(app, Resume("ok"))
    assert (await app.threads.get("t")).state == Seen([1])


def rename(held):
    held["b"] = held.pop("a")


@pytest.mark.parametrize(
    ("held", "change"),
    [
        ({"a": None}, rename),
        ({"a": 1}, lambda held: held.update(a=True)),
        ([[1, 1], [1]], lambda held: held[1].append(held[0].pop())),
        ([[1], [1, 1]], lambda held: held[0].append(held[1].pop())),
        (([], {}), lambda held: held[1].update(a=1)),
        (OrderedDict(a=0, b=0), lambda held: held.move_to_end("a")),
        ({1, 2}, lambda held: held.symmetric_difference_update({2, 3})),
        (deque([1, 2]), deque.rotate),
        (bytearray(b"ab"), bytearray.reverse),
        (Seen(), lambda held: held.items.append(1)),
    ],
)
async def test_the_slightest_change_to_a_restored_item_is_stored(held, change):
    class Box(TypedDict):
        items: Annotated[list[Any], operator.add]

    def touch(items: list[Any]) -> dict:
        if len(items) == 2:
            change(items[0])
        return {}

    graph = StateGraph[Box]()
    graph.add_edges(START, graph.add_node("touch", touch), END)
    app = kept(graph, types=[Seen])
    await go(app, {"items": [held]})
    state = await go(app, {"items": [None]})
    assert repr((await app.threads.get("t")).state) == repr(state) != repr({"items": [held, None]})
