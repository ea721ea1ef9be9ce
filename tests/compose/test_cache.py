"""Nodes with a `Cache`: what hits, what must not, and equal calls that overlap."""

import operator
import threading
from collections import UserDict
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Annotated, TypedDict

import anyio
import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from edgewise.components import Message, Meter, ReActAgent, Usage, otel_hook
from edgewise.compose import (
    END,
    START,
    Cache,
    Chain,
    CompileError,
    Context,
    Graph,
    Interrupted,
    NodeFinished,
    Resume,
    Retry,
    StateGraph,
    at,
    each,
)
from edgewise.compose.checkpoint import MemoryCheckpointer
from edgewise.serve.usage import UsageHook
from edgewise.visualize import to_mermaid

pytestmark = pytest.mark.anyio

# The nodes use these globals, since a closure's values and a global dict are part of a key.
CALLS: list[object] = []
WORLD = UserDict[str, object]()


@pytest.fixture(autouse=True)
def _fresh():
    CALLS.clear()
    WORLD.clear()


def cached(node, takes=str, checkpointer=None, cache=None, **options):
    chain = Chain[takes]().then(node, name="n", cache=cache or Cache(), **options)
    return chain.compile(checkpointer=checkpointer)


def hits(events):
    return [event.path for event in events if isinstance(event, NodeFinished) and event.cached]


async def split(text: str) -> list[str]:
    CALLS.append(text)
    return text.split()


async def letters(text: str) -> AsyncIterator[str]:
    CALLS.append(text)
    for letter in text:
        yield letter


async def gated(text: str) -> str:
    CALLS.append(text)
    is_first = len(CALLS) == 1
    await WORLD["gate"].wait()
    if is_first and WORLD.get("fails"):
        raise OSError("down")
    return text.upper()


@pytest.mark.parametrize("in_file", [False, True])
async def test_a_hit_is_reported_and_is_a_copy(in_file, tmp_path):
    app, events = cached(split, cache=Cache(path=tmp_path / "c.db" if in_file else None)), []
    for _ in range(3):
        result = await app.invoke("a b", hooks=[events.append])
        assert result == ["a", "b"]
        result.clear()
    assert await app.invoke("c") == ["c"]
    assert (CALLS, hits(events)) == (["a b", "c"], [("n",), ("n",)])


async def test_a_key_stands_for_the_input():
    app = cached(split, cache=Cache(key=str.lower))
    assert [await app.invoke(text) for text in "Aa"] == [["A"], ["A"]]


async def test_a_hit_streams_whichever_call_made_the_entry():
    app = cached(letters)
    assert await app.invoke("abc") == "abc"
    assert [chunk async for chunk in app.stream("abc")] == ["a", "b", "c"]
    assert [chunk async for chunk in app.stream("de")] == ["d", "e"]
    assert await app.invoke("de") == "de"
    assert CALLS == ["abc", "de"]


async def test_a_stream_that_was_left_is_not_kept():
    app, text = cached(letters), "x" * 500
    async with app.stream(text) as chunks:
        await anext(chunks)
    assert await app.invoke(text) == text
    assert len(CALLS) == 2


@pytest.mark.parametrize("call", ["stream", "events"])
async def test_a_slow_reader_holds_up_no_equal_call(call):
    app, text = cached(letters), "x" * 500
    async with getattr(app, call)(text) as slow:
        while not CALLS:
            await anext(slow)
        assert await app.invoke(text) == text
    assert len(CALLS) == 1


@pytest.mark.parametrize("fate", ["finishes", "fails", "is cancelled"])
async def test_equal_calls_run_once_and_survive_their_leader(fate):
    app, results, scope = cached(gated), [], anyio.CancelScope()
    WORLD.update(gate=anyio.Event(), fails=fate == "fails")

    async def lead():
        with scope:
            if fate == "fails":
                with pytest.raises(OSError, match="down"):
                    await app.invoke("a")
            else:
                await app.invoke("a")

    async def follow():
        results.append(await app.invoke("a"))

    async with anyio.create_task_group() as group:
        group.start_soon(lead)
        while not CALLS:
            await anyio.sleep(0.001)
        for _ in range(5):
            group.start_soon(follow)
        await anyio.sleep(0.05)  # They make their keys in threads.
        if fate == "is cancelled":
            scope.cancel()
            await anyio.wait_all_tasks_blocked()
        WORLD["gate"].set()
    assert results == ["A"] * 5
    assert len(CALLS) == (1 if fate == "finishes" else 2)


def blocked(text: str) -> str:
    CALLS.append(text)
    WORLD["gate"].wait()
    return text.upper()


def test_equal_calls_on_several_loops_run_once():
    app, started = cached(blocked), threading.Semaphore(0)
    WORLD["gate"] = threading.Event()

    async def call():
        async with anyio.create_task_group() as group:
            group.start_soon(app.invoke, "a")
            await anyio.sleep(0.05)
            started.release()
        return await app.invoke("a")

    with ThreadPoolExecutor(4) as pool:
        runs = [pool.submit(anyio.run, call, backend=name) for name in ["asyncio", "trio"] * 2]
        for _ in runs:
            started.acquire()
        WORLD["gate"].set()
    assert ([run.result() for run in runs], CALLS) == (["A"] * 4, ["a"])


async def flaky(text: str) -> str:
    CALLS.append(text)
    if len(CALLS) == 1:
        raise OSError("down")
    return "real"


async def backup(text: str) -> str:
    return "backup"


@pytest.mark.parametrize("is_inside", [False, True])
async def test_the_result_of_a_fallback_is_not_kept(is_inside):
    inside = Chain[str]().then(flaky, fallback=backup)
    app = cached(inside) if is_inside else cached(flaky, fallback=backup)
    assert [await app.invoke("a") for _ in range(3)] == ["backup", "real", "real"]
    assert len(CALLS) == 2


async def test_the_result_of_a_retry_is_kept():
    app = cached(flaky, retry=Retry(2, delay=0))
    assert [await app.invoke("a") for _ in range(2)] == ["real", "real"]
    assert len(CALLS) == 2


async def whose(text: str, ctx: Context) -> str:
    return getattr(ctx, text)


@pytest.mark.parametrize("fact", ["thread_id", "key"])
@pytest.mark.parametrize("node", [whose, Chain[str]().then(whose, cache=Cache())])
async def test_a_fact_of_one_run_reaches_no_other(node, fact):
    app = cached(node, checkpointer=MemoryCheckpointer())
    assert await app.invoke(fact, thread_id="a") != await app.invoke(fact, thread_id="b")


async def ask(text: str, ctx: Context) -> str:
    return ctx.interrupt(text, expect=str)


async def test_an_answer_reaches_no_other_run_even_once_it_is_replayed():
    inside = Chain[str]().then(ask).then(flaky, name="after")
    app = cached(inside, checkpointer=MemoryCheckpointer())
    with pytest.raises(Interrupted):
        await app.invoke("may I?", thread_id="a")
    with pytest.raises(OSError, match="down"):
        await app.invoke(Resume("yes"), thread_id="a")
    assert await app.invoke(Resume(), thread_id="a") == "real"
    with pytest.raises(Interrupted):
        await app.invoke("may I?", thread_id="b")


async def test_equal_calls_that_pause_each_get_their_own_answer():
    app, answers = cached(ask, checkpointer=MemoryCheckpointer()), {}

    async def converse(thread):
        with pytest.raises(Interrupted):
            await app.invoke("who?", thread_id=thread)
        answers[thread] = await app.invoke(Resume(thread), thread_id=thread)

    async with anyio.create_task_group() as group:
        for thread in "abc":
            group.start_soon(converse, thread)
    assert answers == {"a": "a", "b": "b", "c": "c"}


class Paid:
    model, provider = "m", "p"

    async def invoke(self, messages: list[Message] | str) -> Message:
        CALLS.append(messages)
        return Message(role="assistant", content="hi", usage=Usage(input_tokens=3, output_tokens=2))

    def with_tools(self, tools):
        return self


@pytest.mark.parametrize("kind", ["model", "agent's model", "agent"])
async def test_a_hit_spends_no_tokens(kind):
    app = {
        "model": lambda: cached(Paid()),
        "agent's model": lambda: ReActAgent(Paid(), cache=Cache()),
        "agent": lambda: cached(ReActAgent(Paid())),
    }[kind]()
    meter, usage = Meter(max_calls=1), UsageHook()
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    for _ in range(3):
        await app.invoke("x", options=[meter], hooks=[usage, otel_hook(provider)])
    spans = [span.attributes for span in exporter.get_finished_spans()]
    assert (len(CALLS), meter.usage.total_tokens, usage.total.total_tokens) == (1, 5, 5)
    assert sum(span.get("gen_ai.usage.input_tokens", 0) for span in spans) == 3
    assert sum(span.get("edgewise.cached", 0) for span in spans) == 2


def test_a_description_and_a_diagram_show_the_cache():
    app = cached(split, cache=Cache(ttl=60))
    [options] = [node.options for node in app.describe().nodes if node.name == "n"]
    assert options["cache"] == {"store": "memory", "ttl": 60, "size": 1024}
    assert "cached" in to_mermaid(app)


async def test_a_hit_passes_no_breakpoint():
    app = cached(Chain[str]().then(split), checkpointer=MemoryCheckpointer())
    await app.invoke("a")
    with pytest.raises(Interrupted):
        await app.invoke("a", pause_before=[("n", "split")])


async def test_a_stored_run_remembers_a_hit():
    app = cached(split, checkpointer=MemoryCheckpointer())
    for thread in "ab":
        await app.invoke("x", thread_id=thread)
    assert hits(await app.threads.events("a")) == []
    assert hits(await app.threads.events("b")) == [("n",)]


@dataclass
class Tenant:
    name: str


async def greet(text: str, ctx: Context) -> str:
    CALLS.append(text)
    return ctx.option(Tenant).name


async def test_an_option_aimed_inside_a_subgraph_is_in_its_key():
    app = cached(Chain[str]().then(greet))
    for name in "abab":
        assert await app.invoke("x", options=[at(("n", "greet"), Tenant(name))]) == name
    assert len(CALLS) == 2


async def test_each_is_cached_whole_or_by_item():
    whole = cached(each(split), list[str])
    items = Chain[list[str]]().then(each(Chain[str]().then(split, cache=Cache()))).compile()
    for app, calls in (whole, 3), (items, 2):
        CALLS.clear()
        for _ in range(2):
            assert await app.invoke(["a", "b", "a"]) == [["a"], ["b"], ["a"]]
        assert len(CALLS) == calls


async def test_a_subgraph_may_be_given_chunks():
    app = Chain[str]().then(letters).then(Chain[str]().then(shout), cache=Cache()).compile()
    for _ in range(2):
        assert [chunk async for chunk in app.stream("ab")] == ["A", "B"]
    assert CALLS.count("shout") == 1


async def shout(chunks: AsyncIterator[str]) -> AsyncIterator[str]:
    CALLS.append("shout")
    async for chunk in chunks:
        yield chunk.upper()


class Notes(TypedDict):
    topic: str
    notes: Annotated[list[str], operator.add]


@dataclass
class Desk:
    topic: str
    notes: Annotated[list[str], operator.add] = field(default_factory=list)


async def by_field(topic: str) -> dict:
    CALLS.append(topic)
    return {"notes": [topic]}


async def by_state(state: Desk) -> Desk:
    CALLS.append(state.topic)
    state.notes.append(state.topic)
    return state


def state_graph(state, node, **options):
    graph = StateGraph[state]()
    graph.add_edges(START, graph.add_node("n", node, **options), END)
    return graph


@pytest.mark.parametrize(
    ("state", "node"), [(Notes, by_field), (Desk, by_state), (Notes, state_graph(Notes, by_field))]
)
async def test_a_hit_makes_the_same_changes_to_a_state(state, node):
    app = state_graph(state, node, cache=Cache()).compile()
    for _ in range(2):
        assert await app.invoke(state(topic="a", notes=["old"])) == state(
            topic="a", notes=["old", "a"]
        )
    assert CALLS == ["a"]


async def peek(text: str, ctx: Context) -> str:
    return ctx.state.name


async def test_a_node_that_reads_the_state_unannounced_just_runs():
    graph = Graph[str, str, Tenant]()
    graph.add_edges(START, graph.add_node(peek, cache=Cache()), END)
    app = graph.compile()
    assert [await app.invoke("x", state=Tenant(name)) for name in "ab"] == ["a", "b"]


async def typed_peek(text: str, ctx: Context[Tenant]) -> str:
    return ctx.state.name


async def locks(lock: threading.Thread) -> str:
    return ""


@pytest.mark.parametrize(
    ("node", "cache", "says"),
    [
        (typed_peek, Cache(), "uses the graph's state"),
        (shout, Cache(), "takes chunks"),
        (locks, Cache(), "cannot be part of a key"),
        (backup, True, "write Cache"),
        (backup, Cache(ttl=-1), "ttl"),
        (backup, Cache(size=0), "size"),
        (backup, Cache(key="text"), "key"),
        (backup, Cache(path=""), "path"),
        (backup, Cache(path="redis://localhost/0"), "a URL or a database address"),
        (backup, Cache(path="$HOME/cache.db"), "cannot expand"),
    ],
)
def test_compile_refuses(node, cache, says):
    graph = Graph[str, str, Tenant]()
    graph.add_edges(START, graph.add_node(node, cache=cache), END)
    with pytest.raises(CompileError, match=says):
        graph.compile()
